//! A pool's settings beyond those of its dialect.

use serde::Deserialize;

use super::{Drift, Origin, Rebooting, Rule};

/// A PoolPolicy. It has the name of its pool.
#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    pub origin: Origin,
    pub timings: Timings,
    pub drift: Drift,
    pub rules: Vec<Rule>,
    pub rebooting: Rebooting,
    pub needs_token: bool,
    pub boot: Option<Boot>,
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
