//! The configs and pools of one installation, with the rules of its dialect.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{
    Action, Config, Diagnostic, Diagnostics, Family, Policy, Pool, PoolInputs, RolloutGuards, Rule,
    SecretMarks, Strategy, Timings, UpdatePolicy,
};
use crate::ignition::secret::SecretError;

/// Configs and pools that have been read and checked. [`read_manifests`](crate::read_manifests) makes one.
#[derive(Debug, Clone)]
pub struct Manifests {
    pub(crate) configs: Vec<Arc<Config>>,
    pub(crate) pools: Vec<Arc<Pool>>,
    pub(crate) policies: Vec<Arc<Policy>>,
    /// The join config of each pool whose policy has `join`, by pool name.
    pub(crate) join_configs: BTreeMap<String, Arc<Config>>,
    /// The names of the pools in which some Host has `network`.
    pub(crate) pools_with_host_networks: BTreeSet<String>,
    /// The disruption rules that apply to every pool.
    pub(crate) cluster_rules: Vec<Rule>,
    pub(crate) rules: DialectRules,
    /// Empty unless the reader knows the secrets, or what a server or a controller found of them.
    pub(crate) secret_marks: Arc<SecretMarks>,
    /// Why a controller has no marks for some secrets that may well exist.
    pub(crate) secrets_problem: Option<String>,
    pub(crate) diagnostics: Diagnostics,
}

/// What rendering and planning need to know about a dialect.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DialectRules {
    pub overlap: Overlap,
    /// How the hash in a rendered name is computed.
    pub hash: HashScheme,
    /// How many hex digits of the hash go into a rendered name.
    pub name_digits: usize,
    /// Whether the dialect's rendered object can contain all of Ignition. Otherwise it has only
    /// text files and the states of units.
    pub supports_ignition: bool,
    /// The action for a change that no disruption rule covers.
    pub default_action: Action,
    /// The default reboot strategy, and the default minimum number of seconds between reboots.
    pub reboot_defaults: (Strategy, u32),
}

/// How the hash in a rendered name is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HashScheme {
    /// A hash of the content's canonical form.
    Canonical,
    /// A hash of the text files, the units' states and the reboot flag, as MCO Lite computes it.
    FilesAndUnits,
}

/// What happens to a file or unit that a later config sets too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overlap {
    /// The two are merged field by field, by Ignition's rules.
    Merged,
    /// The later one replaces the earlier one.
    Replaced,
}

impl Manifests {
    /// Says that a secret is missing, and what else may be the cause.
    pub(crate) fn describe_missing_secret(&self, error: &SecretError) -> String {
        match &self.secrets_problem {
            Some(problem) => format!("{error}, or the controller cannot use it: {problem}"),
            None => error.to_string(),
        }
    }

    /// Every config, in the order in which they merge.
    pub fn configs(&self) -> impl Iterator<Item = &Config> {
        self.configs.iter().map(Arc::as_ref)
    }

    /// Every pool, sorted by name. `master` and `worker` are there even if no manifest declares
    /// them.
    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().map(Arc::as_ref)
    }

    /// What looked wrong in the manifests and did not stop them from being read.
    pub fn warnings(&self) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics
            .iter()
            .filter(|diagnostic| !diagnostic.is_error())
    }

    /// Returns the pool's timings, with its policy's for those that the pool does not set.
    pub(crate) fn timings(&self, pool: &Pool) -> Timings {
        match self.policy(pool.name()) {
            Some(policy) => pool.timings.or(policy.timings),
            None => pool.timings,
        }
    }

    /// Returns the rollout guards from the pool's policy. A pool without a policy has the defaults.
    pub(crate) fn guards(&self, pool: &str) -> RolloutGuards {
        self.policy(pool)
            .map(|policy| policy.guards.clone())
            .unwrap_or_default()
    }

    /// Returns how the pool's machines are updated. Neither the pool nor its policy has to exist.
    ///
    /// A reboot setting comes from the pool, else from its policy, else from the dialect.
    pub(crate) fn update_policy(&self, pool_name: &str) -> UpdatePolicy {
        let policy = self.policy(pool_name).cloned().unwrap_or_default();
        let pool = self.pools().find(|pool| pool.name() == pool_name);
        let from_pool = pool.map(|pool| pool.reboot).unwrap_or_default();
        let from_policy = policy.reboot;
        let strategy = from_pool.strategy.or(from_policy.strategy);
        let interval = from_pool
            .min_interval_seconds
            .or(from_policy.min_interval_seconds);
        let (default_strategy, default_interval) = self.rules.reboot_defaults;
        UpdatePolicy {
            os_updates: policy.provisioning.os_updates,
            guards: policy.guards,
            drift: policy.drift,
            rules: policy.rules,
            cluster_rules: self.cluster_rules.clone(),
            default_action: self.rules.default_action,
            strategy: strategy.unwrap_or(default_strategy),
            min_interval_seconds: interval.unwrap_or(default_interval),
        }
    }

    /// Returns the settings for the pool's new machines, if it has a PoolPolicy.
    pub(crate) fn provisioning(&self, pool: &str) -> Option<&super::Provisioning> {
        Some(&self.policy(pool)?.provisioning)
    }

    /// Returns the PoolPolicy of the pool of this name.
    pub(crate) fn policy(&self, pool: &str) -> Option<&Policy> {
        self.policies
            .iter()
            .map(Arc::as_ref)
            .find(|policy| policy.origin.name == pool)
    }

    /// Returns what rendering the pool of this name needs besides its configs.
    pub(crate) fn pool_inputs(&self, pool: &str) -> PoolInputs {
        let policy = self.policy(pool);
        let network = policy.and_then(|policy| policy.network.clone());
        let has_networks = network.is_some() || self.pools_with_host_networks.contains(pool);
        PoolInputs {
            network,
            is_flatcar: has_networks && self.is_flatcar(pool),
            vars: policy.map(|policy| policy.vars.clone()).unwrap_or_default(),
        }
    }

    /// Whether the pool's `boot`, or one of its configs, says that its machines run Flatcar.
    fn is_flatcar(&self, name: &str) -> bool {
        let policy = self.policy(name);
        let boot = policy.and_then(|policy| policy.provisioning.boot.as_ref());
        if boot.and_then(Family::shown_by) == Some(Family::Flatcar) {
            return true;
        }
        let Some(pool) = self.pools().find(|pool| pool.name() == name) else {
            return false;
        };
        self.configs()
            .any(|config| config.is_for_flatcar && pool.selects(config))
    }

    /// Whether the pool selects any config. The join config does not count.
    pub(crate) fn has_configs(&self, pool: &Pool) -> bool {
        self.configs().any(|config| pool.selects(config))
    }

    /// Fails if the pool exists and selects no config. The cause is far more often a deleted file
    /// or a missing volume than an intent to undo everything on the pool's machines.
    pub(crate) fn require_configs(&self, pool: &str) -> Result<(), Diagnostic> {
        let is_empty = self
            .pools()
            .any(|candidate| candidate.name() == pool && !self.has_configs(candidate));
        if is_empty {
            return Err(Diagnostic::error(
                format!("pool {pool} selects no MachineConfig"),
                "restore its configs, or give it one with `spec: {}` to empty it on purpose",
            ));
        }
        Ok(())
    }

    /// Returns the pool's configs in merge order, starting with its join config if it has one.
    pub(crate) fn selected_by(&self, pool: &Pool) -> Vec<Arc<Config>> {
        let selected = self.configs.iter().filter(|config| pool.selects(config));
        let join_config = self.join_configs.get(pool.name());
        join_config.into_iter().chain(selected).cloned().collect()
    }
}
