//! A directory or a cluster, watched. Each change gives a whole new [`Snapshot`].
//!
//! The calls and watches that the controller and the agent have in common are here too.

pub(crate) mod calls;
pub(crate) mod census;
pub(crate) mod cluster;
pub(crate) mod directory;
pub(crate) mod drop_in;
pub(crate) mod events;
pub(crate) mod files;
pub(crate) mod keys;
mod kubeconfig;
pub(crate) mod kubernetes;
pub(crate) mod overview;
pub(crate) mod reader;
pub(crate) mod records;
pub(crate) mod rivals;
mod roll;
pub(crate) mod shared_ca;
mod snapshot;
pub(crate) mod state_dir;

pub use files::read_manifests;
pub(crate) use roll::Roll;
pub(crate) use snapshot::{Feed, Gate, PoolState, Publisher, Snapshot};
