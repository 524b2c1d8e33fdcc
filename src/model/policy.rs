//! A pool's settings beyond those of its dialect.

use std::sync::Arc;

use serde::Deserialize;

use super::{Access, Drift, Origin, RebootSettings, Registration, RolloutGuards, Rule};

/// Where `agent` puts this program. Every CoreOS can write there, and SELinux lets systemd run it.
pub(crate) const AGENT_PATH: &str = "/opt/pilotlight/bin/pilotlight";

/// A PoolPolicy. It has the name of its pool.
#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    pub origin: Origin,
    pub timings: Timings,
    pub safety: RolloutGuards,
    pub drift: Drift,
    pub rules: Vec<Rule>,
    pub rebooting: RebootSettings,
    /// None if the policy does not say.
    pub access: Option<Access>,
    pub provisioning: Arc<Provisioning>,
}

/// What concerns only new machines.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct Provisioning {
    pub boot: Option<Boot>,
    pub agent: AgentMode,
    /// A pattern, for machines that have no Host.
    pub hostname: Option<String>,
    pub join: Option<Join>,
    #[serde(flatten)]
    pub registration: Registration,
}

impl Provisioning {
    /// Whether a new machine gets more than its rendered config.
    pub fn adds_anything(&self) -> bool {
        self.agent != AgentMode::None || self.hostname.is_some() || self.join.is_some()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum AgentMode {
    #[default]
    None,
    Converge,
    Cluster,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Join {
    pub api_server: String,
    pub runtime: Runtime,
    /// Unset, the image has one.
    pub kubelet: Option<Download>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Runtime {
    #[default]
    Containerd,
    #[serde(alias = "cri-o")]
    Crio,
}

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
    pub install_disk: Option<String>,
}

/// Each is taken from the pool, else from its policy, else from the dialect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Timings {
    pub debounce_seconds: Option<u32>,
    pub apply_timeout_seconds: Option<u32>,
    pub drain_timeout_seconds: Option<u32>,
    pub drain_retry_seconds: Option<u32>,
    /// 0 keeps all.
    pub history_limit: Option<u32>,
}

impl Timings {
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
