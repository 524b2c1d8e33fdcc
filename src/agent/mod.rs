//! Brings a running machine to its config and keeps it there.
//!
//! `layout` and `system` work out what is to change, `update` prices it, and `transaction` does it.
//! `trial` holds it open until the machine has proved itself.
//! `node` takes the orders from a cluster, and `converge` from manifests or a server.

pub(crate) mod converge;
mod drift;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod grub;
mod host;
mod inherit;
mod keeper;
mod layout;
mod machine;
pub(crate) mod node;
mod owed;
mod pending;
pub(crate) mod recover;
mod retry;
mod state;
mod system;
mod transaction;
mod trial;
mod undo;
mod update;
mod words;

pub(crate) use self::host::fetch::Client;
pub(crate) use self::update::Target;
