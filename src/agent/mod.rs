//! Brings a running machine to its config and keeps it there.
//!
//! `layout` and `system` work out what is to change, `update` prices it, and `transaction` does it.
//! `trial` holds it open until the machine has proved itself.
//! `node` takes the orders from a cluster, and `converge` from manifests or a server.

mod adopt;
pub(crate) mod cluster;
mod desired;
mod drift;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod monitor;
mod os;
pub(crate) mod standalone;
mod state;
pub(crate) mod update;

pub(crate) use self::os::fetch::HttpClient;
pub(crate) use self::update::prepare::Target;
