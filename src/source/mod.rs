//! Turns a directory or a cluster into snapshots of what the server should serve.
//!
//! Each source watches its input, and publishes a whole new [`Snapshot`] after every change. A
//! pool whose input is broken keeps its last good config. A source never writes anything.

pub(crate) mod cluster;
pub(crate) mod directory;
pub(crate) mod mcs_compat;

mod dir_watcher;
mod host_index;
mod snapshot;

pub(crate) use self::host_index::HostIndex;
pub(crate) use self::snapshot::{AccessMode, PoolState, Publisher, Snapshot, SnapshotReceiver};
