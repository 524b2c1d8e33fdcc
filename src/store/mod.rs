//! State that outlives a process and that replicas share: the state of Hosts, rollout slots, the
//! keys for tokens, and the CA.
//!
//! A server of a directory keeps its state in files. A server of a cluster keeps it in Kubernetes
//! objects. `HostStore` and `KeyStore` offer the same methods for both.

pub(crate) mod hosts;
pub(crate) mod keys;
pub(crate) mod shared_ca;
pub(crate) mod state_dir;

mod host_objects;
mod state_file;
mod update;
