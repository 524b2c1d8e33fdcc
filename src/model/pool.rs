//! One MachineConfigPool.

use super::{Config, Labels, Origin, RebootSettings, Selector, Timings};

/// A MachineConfigPool of either dialect: machines that share a rendered config.
#[derive(Debug, Clone)]
pub struct Pool {
    pub(crate) origin: Origin,
    pub(crate) labels: Labels,
    pub(crate) configs: Selector,
    pub(crate) nodes: Selector,
    /// A node that several pools match belongs to the one of the highest rank; if two share a rank, to none.
    pub(crate) rank: u8,
    pub(crate) is_paused: bool,
    pub(crate) budget: Budget,
    /// Those that the pool itself sets.
    pub(crate) timings: Timings,
    pub(crate) rebooting: RebootSettings,
}

/// How many of a pool's nodes may be out at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Budget {
    Nodes(usize),
    PercentRoundedDown(usize),
    PercentRoundedUp(usize),
}

impl Pool {
    /// Its `metadata.name`.
    pub fn name(&self) -> &str {
        &self.origin.name
    }

    /// Whether the pool's `machineConfigSelector` matches the config.
    pub fn selects(&self, config: &Config) -> bool {
        self.configs.matches(&config.labels)
    }
}

impl Budget {
    /// Never 0, since nothing would ever move; a pool is stopped by pausing it.
    pub fn of(self, members: usize) -> usize {
        let nodes = match self {
            Self::Nodes(nodes) => nodes,
            Self::PercentRoundedDown(percent) => members * percent.min(100) / 100,
            Self::PercentRoundedUp(percent) => (members * percent.min(100)).div_ceil(100),
        };
        nodes.max(1)
    }
}
