//! A directory or a cluster, watched. Each change gives a whole new [`Snapshot`].
//!
//! The calls and watches that the controller and the agent have in common are here too.

pub(crate) mod cluster;
pub(crate) mod directory;
mod host_index;
pub(crate) mod mcs_compat;
mod snapshot;

pub(crate) use self::host_index::HostIndex;
pub(crate) use self::snapshot::{AccessMode, PoolState, Publisher, Snapshot, SnapshotReceiver};
