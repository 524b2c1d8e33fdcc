//! The server that hands Ignition configs to booting machines.
//!
//! A request is a lookup and a write: whenever the source changes, a whole new catalog of ready
//! bytes replaces the old one.

mod accept;
mod body;
mod catalog;
mod config;
mod lifecycle;
mod routes;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwapOption;

use self::catalog::Catalog;
pub(crate) use self::lifecycle::{Ports, run};
use crate::net::identity::Identity;

/// What requests read.
struct State {
    /// None until the source has been read.
    catalog: ArcSwapOption<Catalog>,
    identity: Arc<Identity>,
    is_stopping: AtomicBool,
}
