//! The configs and pools of one installation, with the rules of its dialect.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{
    Action, Config, Content, Diagnostic, Diagnostics, Policy, Pool, RolloutGuards, Rule, Strategy,
    Timings, UpdatePolicy,
};

/// Configs and pools that have been read and checked. [`read_manifests`](crate::read_manifests) makes one.
#[derive(Debug, Clone)]
pub struct Manifests {
    pub(crate) configs: Vec<Arc<Config>>,
    pub(crate) pools: Vec<Arc<Pool>>,
    pub(crate) policies: Vec<Arc<Policy>>,
    /// By pool, the config that its policy's `join` generates.
    pub(crate) bases: BTreeMap<String, Arc<Config>>,
    /// On what a change costs, for every pool.
    pub(crate) cluster_rules: Vec<Rule>,
    pub(crate) rules: DialectRules,
    pub(crate) diagnostics: Diagnostics,
}

/// What rendering and planning need to know of a dialect.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DialectRules {
    pub overlap: Overlap,
    /// A SHA-256 of the content, in hex.
    pub hash: fn(&Content) -> String,
    /// How many of its digits go into a rendered name.
    pub name_digits: usize,
    /// Its rendered object takes all of Ignition, and not only texts and the states of units.
    pub holds_ignition: bool,
    /// The cost of a change that no rule covers.
    pub otherwise: Action,
    /// The default strategy, and the least seconds between reboots.
    pub rebooting: (Strategy, u32),
}

/// How the hash in a rendered name is computed.
pub(crate) struct HashScheme;

#[allow(non_upper_case_globals, reason = "these become an enum's variants")]
impl HashScheme {
    pub const Canonical: fn(&Content) -> String = crate::render::canonical_hash;
    pub const FilesAndUnits: fn(&Content) -> String = crate::render::files_and_units_hash;
}

/// What becomes of an entry that a later config sets too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overlap {
    Merged,
    Replaced,
}

impl Manifests {
    /// Every config, in the order in which they merge.
    pub fn configs(&self) -> impl Iterator<Item = &Config> {
        self.configs.iter().map(Arc::as_ref)
    }

    /// Every pool by name. `master` and `worker` are there even if no manifest declares them.
    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().map(Arc::as_ref)
    }

    /// What looked wrong in the manifests and did not stop them from being read.
    pub fn warnings(&self) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics
            .iter()
            .filter(|diagnostic| !diagnostic.is_error())
    }

    /// The pool's own timings, and its policy's where it has none.
    pub(crate) fn timings(&self, pool: &Pool) -> Timings {
        self.policy(pool.name())
            .map_or(pool.timings, |policy| pool.timings.or(policy.timings))
    }

    pub(crate) fn safety(&self, pool: &str) -> RolloutGuards {
        self.policy(pool)
            .map(|policy| policy.safety.clone())
            .unwrap_or_default()
    }

    /// Neither the pool nor its policy has to exist.
    pub(crate) fn conduct(&self, pool: &str) -> UpdatePolicy {
        let policy = self.policy(pool).cloned().unwrap_or_default();
        let own = self
            .pools()
            .find(|each| each.name() == pool)
            .map(|pool| pool.rebooting)
            .unwrap_or_default();
        let (strategy, interval) = self.rules.rebooting;
        UpdatePolicy {
            safety: policy.safety,
            drift: policy.drift,
            rules: policy.rules,
            cluster_rules: self.cluster_rules.clone(),
            otherwise: self.rules.otherwise,
            strategy: own
                .strategy
                .or(policy.rebooting.strategy)
                .unwrap_or(strategy),
            min_interval_seconds: own
                .min_interval_seconds
                .or(policy.rebooting.min_interval_seconds)
                .unwrap_or(interval),
        }
    }

    pub(crate) fn policy(&self, pool: &str) -> Option<&Policy> {
        self.policies
            .iter()
            .map(Arc::as_ref)
            .find(|policy| policy.origin.name == pool)
    }

    /// Whether the pool selects any config. The base that `join` generates does not count.
    pub(crate) fn has_configs(&self, pool: &Pool) -> bool {
        self.configs().any(|config| pool.selects(config))
    }

    /// Fails if the pool exists and selects no config. That is far more often a deleted file or a missing
    /// volume than a wish to undo everything on the pool's machines.
    pub(crate) fn require_configs(&self, pool: &str) -> Result<(), Diagnostic> {
        if self
            .pools()
            .any(|each| each.name() == pool && !self.has_configs(each))
        {
            return Err(Diagnostic::error(
                format!("pool {pool} selects no MachineConfig"),
                "restore its configs, or give it one with `spec: {}` to empty it on purpose",
            ));
        }
        Ok(())
    }

    pub(crate) fn selected_by(&self, pool: &Pool) -> Vec<Arc<Config>> {
        let selected = self.configs.iter().filter(|config| pool.selects(config));
        self.bases
            .get(pool.name())
            .into_iter()
            .chain(selected)
            .cloned()
            .collect()
    }
}
