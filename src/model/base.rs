//! The paths of a pool's base, the config that `join` generates.
//!
//! They are kubeadm's where it has one, so an agent must know them: a node that kubeadm set up keeps its own.

pub(crate) const KUBELET_UNIT: &str = "kubelet.service";
pub(crate) const KUBELET_UNIT_FILE: &str = "/etc/systemd/system/kubelet.service";
pub(crate) const KUBELET: &str = "/opt/pilotlight/bin/kubelet";
pub(crate) const KUBELET_SOURCE: &str = "/etc/kubernetes/pilotlight-kubelet.source";
pub(crate) const KUBELET_FETCH: &str = "/etc/kubernetes/pilotlight-fetch-kubelet.sh";
pub(crate) const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub(crate) const AUTHORITY: &str = "/etc/kubernetes/pki/ca.crt";
pub(crate) const CONTAINERD: &str = "/etc/containerd/pilotlight.toml";
pub(crate) const CONTAINERD_DROP_IN: &str =
    "/etc/systemd/system/containerd.service.d/50-pilotlight-join.conf";
pub(crate) const CRIO: &str = "/etc/crio/crio.conf.d/10-pilotlight-join.conf";
pub(crate) const SYSCTLS: &str = "/etc/sysctl.d/50-pilotlight-join.conf";
pub(crate) const ZINCATI: &str = "/etc/zincati/config.d/50-pilotlight-join.toml";
/// Every base has this one, and nothing else does.
pub(crate) const MODULES: &str = "/etc/modules-load.d/pilotlight-join.conf";

pub(crate) const PATHS: [&str; 12] = [
    KUBELET_UNIT_FILE,
    KUBELET,
    KUBELET_SOURCE,
    KUBELET_FETCH,
    KUBELET_CONFIG,
    AUTHORITY,
    CONTAINERD,
    CONTAINERD_DROP_IN,
    CRIO,
    SYSCTLS,
    ZINCATI,
    MODULES,
];

/// The server adds these two, and they are in no rendered config. The first shows that a machine was provisioned to join.
pub(crate) const REGISTRATION: &str =
    "/etc/kubernetes/kubelet.conf.d/10-pilotlight-registration.conf";
pub(crate) const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
