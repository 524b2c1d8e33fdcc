//! One MachineConfigPool.

use super::{Config, Origin, Selector};

/// A MachineConfigPool of either dialect: machines that share a rendered config.
#[derive(Debug, Clone)]
pub struct Pool {
    pub(crate) origin: Origin,
    pub(crate) configs: Selector,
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
