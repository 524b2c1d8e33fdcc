//! Switches machines on and off through their BMCs, by Redfish.
//!
//! `machine` applies the rules of `lifecycle::power` to each command. `redfish` knows the protocol
//! and its vendors' quirks. `connection` sends one request, to a BMC that `trust` has accepted.

mod connection;
mod error;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod machine;
mod redfish;
mod trust;

pub(crate) use self::machine::{Machine, Shutdown};
