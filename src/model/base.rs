//! The paths of a pool's join config, which a PoolPolicy's `join` generates.
//!
//! They are kubeadm's paths wherever kubeadm has one. The agent must know them, because a node that
//! kubeadm set up keeps its own files there.

pub(crate) const KUBELET_UNIT: &str = "kubelet.service";
pub(crate) const KUBELET_UNIT_FILE: &str = "/etc/systemd/system/kubelet.service";
/// The kubelet program, if the policy has it downloaded.
pub(crate) const KUBELET: &str = "/opt/pilotlight/bin/kubelet";
/// The hash and the URL of the kubelet, for a dialect that cannot make Ignition download it.
pub(crate) const KUBELET_SOURCE: &str = "/etc/kubernetes/pilotlight-kubelet.source";
/// The script that downloads the kubelet in such a dialect.
pub(crate) const KUBELET_FETCH: &str = "/etc/kubernetes/pilotlight-fetch-kubelet.sh";
pub(crate) const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// The cluster's CA certificate.
pub(crate) const CA_CERTIFICATE: &str = "/etc/kubernetes/pki/ca.crt";
pub(crate) const CONTAINERD: &str = "/etc/containerd/pilotlight.toml";
pub(crate) const CONTAINERD_DROP_IN: &str =
    "/etc/systemd/system/containerd.service.d/50-pilotlight-join.conf";
pub(crate) const CRIO: &str = "/etc/crio/crio.conf.d/10-pilotlight-join.conf";
pub(crate) const SYSCTLS: &str = "/etc/sysctl.d/50-pilotlight-join.conf";
/// Turns off Fedora CoreOS's automatic updates.
pub(crate) const ZINCATI: &str = "/etc/zincati/config.d/50-pilotlight-join.toml";
/// The kernel modules to load. Every join config has this file, and no other config does.
pub(crate) const MODULES: &str = "/etc/modules-load.d/pilotlight-join.conf";

/// Every file that a join config may have.
pub(crate) const PATHS: [&str; 12] = [
    KUBELET_UNIT_FILE,
    KUBELET,
    KUBELET_SOURCE,
    KUBELET_FETCH,
    KUBELET_CONFIG,
    CA_CERTIFICATE,
    CONTAINERD,
    CONTAINERD_DROP_IN,
    CRIO,
    SYSCTLS,
    ZINCATI,
    MODULES,
];

/// The kubelet's drop-in for registering a new Node. The server adds it, so it is in no rendered
/// config. It shows that a machine was provisioned to join.
pub(crate) const REGISTRATION: &str =
    "/etc/kubernetes/kubelet.conf.d/10-pilotlight-registration.conf";
/// The kubeconfig with the bootstrap token. The server adds it, so it is in no rendered config.
pub(crate) const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
