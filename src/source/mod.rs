//! A directory or a cluster, watched. Each change gives a whole new [`Snapshot`].

pub(crate) mod cluster;
pub(crate) mod directory;
pub(crate) mod drop_in;
pub(crate) mod files;
pub(crate) mod kubernetes;
mod snapshot;

pub use files::read_manifests;
pub(crate) use snapshot::{Feed, PoolState, Publisher, Snapshot};
