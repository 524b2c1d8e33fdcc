//! Joining a kubeadm cluster: what the cluster says of itself, the base config made from that, and the credentials.

mod base;
pub(crate) mod bootstrap;
mod certificate_request;
mod facts;
mod record;

pub(super) use base::generate;
pub(crate) use certificate_request::{CertificateRequest, Kubelet, RequestState};
pub(crate) use facts::CONFIG_MAPS;
pub(super) use facts::Fact;
pub(crate) use record::{Applied, Approval, JoinRecord, StoredRecord};

/// The key of the label that a Node gets when it joins the pool. A kubelet cannot set it.
pub(crate) fn role_label(pool: &str) -> String {
    format!("node-role.kubernetes.io/{pool}")
}
