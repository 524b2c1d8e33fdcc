//! A PoolPolicy: the settings of a pool that its dialect's MachineConfigPool has no fields for.

use std::sync::Arc;

use serde::Deserialize;

use super::network::Network;
use super::{
    Access, Drift, InstallDisk, Origin, OsUpdates, RebootSettings, Registration, RolloutGuards,
    Rule, Vars,
};

/// Where a policy's `agent` installs this program. The path is writable on every CoreOS, and
/// SELinux lets systemd run programs there.
pub(crate) const AGENT_PATH: &str = "/opt/pilotlight/bin/pilotlight";

/// A PoolPolicy. It has the name of its pool.
#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    pub origin: Origin,
    pub timings: Timings,
    pub guards: RolloutGuards,
    pub drift: Drift,
    /// The disruption rules. The first that matches a change wins.
    pub rules: Vec<Rule>,
    pub reboot: RebootSettings,
    /// `None` if the policy does not say.
    pub access: Option<Access>,
    pub provisioning: Arc<Provisioning>,
    pub vars: Vars,
    pub network: Option<Network>,
}

/// The settings that affect only new machines.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Provisioning {
    pub boot: Option<Boot>,
    pub agent: AgentMode,
    /// A pattern for the hostnames of machines that have no Host.
    pub hostname: Option<String>,
    pub join: Option<Join>,
    /// A new machine is set up for this, and a running one gets it through its `UpdatePolicy`.
    pub os_updates: Option<OsUpdates>,
    /// How long each stage of an install may take before its Host counts as stuck.
    pub stage_timeout_seconds: Option<u32>,
    #[serde(flatten)]
    pub registration: Registration,
}

impl Provisioning {
    /// Whether a new machine gets more than its rendered config.
    pub fn adds_anything(&self) -> bool {
        self.agent != AgentMode::None
            || self.hostname.is_some()
            || self.join.is_some()
            || self.os_updates.is_some()
    }
}

/// Which agent is installed on a new machine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum AgentMode {
    #[default]
    None,
    /// The agent runs `converge` against the server, without Kubernetes.
    Converge,
    /// The agent takes its desired config from the cluster.
    Cluster,
}

/// How new machines join a kubeadm cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Join {
    pub api_server: String,
    pub runtime: Runtime,
    /// Where to download the kubelet. `None` if the OS image has one.
    pub kubelet: Option<Download>,
    /// Where to download an archive of CNI plugins. `None` if something else installs them.
    pub cni_plugins: Option<Download>,
}

/// The container runtime that the kubelet uses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Runtime {
    #[default]
    Containerd,
    #[serde(alias = "cri-o")]
    Crio,
}

/// The URL of a file, and the hash that the file must have.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct Download {
    pub source: String,
    pub hash: String,
}

/// What a pool's machines boot from the network. Each file is an asset's name or a URL.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Boot {
    pub kernel: String,
    pub initrd: Vec<String>,
    pub rootfs: Option<String>,
    pub args: Vec<String>,
    pub install_disk: Option<InstallDisk>,
    /// For Flatcar, a directory that has each release's signed image below its version.
    pub install_mirror: Option<String>,
    /// For Flatcar, the disk image to install, in place of a release.
    pub install_image: Option<String>,
}

/// The timings and limits of a pool's rollouts. Each comes from the pool, else from its policy,
/// else from the dialect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Timings {
    pub debounce_seconds: Option<u32>,
    pub apply_timeout_seconds: Option<u32>,
    pub drain_timeout_seconds: Option<u32>,
    pub drain_retry_seconds: Option<u32>,
    /// How many old rendered configs to keep. 0 keeps all.
    pub history_limit: Option<u32>,
}

impl Timings {
    /// Returns these timings, with each unset one taken from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            debounce_seconds: self.debounce_seconds.or(other.debounce_seconds),
            apply_timeout_seconds: self.apply_timeout_seconds.or(other.apply_timeout_seconds),
            drain_timeout_seconds: self.drain_timeout_seconds.or(other.drain_timeout_seconds),
            drain_retry_seconds: self.drain_retry_seconds.or(other.drain_retry_seconds),
            history_limit: self.history_limit.or(other.history_limit),
        }
    }
}
