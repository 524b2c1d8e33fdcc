//! Joining a kubeadm cluster: what the cluster says of itself, the base config made from that, and the credentials.

mod base;
pub(crate) mod bootstrap;
mod facts;

pub(super) use base::generate;
pub(crate) use facts::CONFIG_MAPS;
pub(super) use facts::Fact;
