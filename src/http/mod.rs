//! HTTP plumbing that the server, the controller and the agent share: the listener with its limits
//! and timeouts, the admin port, and the one outgoing client.

pub(crate) mod address;
pub(crate) mod admin;
pub(crate) mod client;
mod connection;
pub(crate) mod listener;
