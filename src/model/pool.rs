//! One MachineConfigPool, in the form that both dialects are translated to.

use super::{Config, Labels, Origin, RebootSettings, Selector, Timings};

/// A MachineConfigPool of either dialect: machines that share a rendered config.
#[derive(Debug, Clone)]
pub struct Pool {
    pub(crate) origin: Origin,
    pub(crate) labels: Labels,
    /// Selects the pool's MachineConfigs.
    pub(crate) configs: Selector,
    /// Selects the pool's Nodes.
    pub(crate) nodes: Selector,
    /// A node that several pools match belongs to the one with the highest rank. If two share that
    /// rank, it belongs to neither.
    pub(crate) rank: u8,
    pub(crate) is_paused: bool,
    pub(crate) budget: Budget,
    /// The timings that the pool itself sets, without its policy's.
    pub(crate) timings: Timings,
    pub(crate) reboot: RebootSettings,
}

/// How many of a pool's nodes may be unavailable at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Budget {
    Nodes(usize),
    PercentRoundedDown(usize),
    PercentRoundedUp(usize),
}

impl Pool {
    /// Returns the pool's `metadata.name`.
    pub fn name(&self) -> &str {
        &self.origin.name
    }

    /// Whether the pool's `machineConfigSelector` matches the config.
    pub fn selects(&self, config: &Config) -> bool {
        self.configs.matches(&config.labels)
    }
}

impl Budget {
    /// Returns the budget as a number of nodes, for a pool of this size. It is at least 1, since
    /// with 0 no node would ever be updated. To stop a rollout, pause the pool.
    pub fn node_count(self, pool_size: usize) -> usize {
        let nodes = match self {
            Self::Nodes(nodes) => nodes,
            Self::PercentRoundedDown(percent) => pool_size * percent.min(100) / 100,
            Self::PercentRoundedUp(percent) => (pool_size * percent.min(100)).div_ceil(100),
        };
        nodes.max(1)
    }
}
