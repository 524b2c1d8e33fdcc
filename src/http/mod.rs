//! TODO-HEADER

pub(crate) mod address;
pub(crate) mod admin;
pub(crate) mod client;
mod connection;
pub(crate) mod listener;
