//! The configs and pools of one installation, with the rules of its dialect.

use std::sync::Arc;

use super::{Config, Content, Diagnostic, Diagnostics, Policy, Pool, Timings};

/// Configs and pools that have been read and checked. [`read_manifests`](crate::read_manifests) makes one.
#[derive(Debug, Clone)]
pub struct Manifests {
    pub(crate) configs: Vec<Arc<Config>>,
    pub(crate) pools: Vec<Arc<Pool>>,
    pub(crate) policies: Vec<Arc<Policy>>,
    pub(crate) rules: Rules,
    pub(crate) diagnostics: Diagnostics,
}

/// What rendering needs to know of a dialect.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules {
    pub overlap: Overlap,
    /// A SHA-256 of the content, in hex.
    pub hash: fn(&Content) -> String,
    /// How many of its digits go into a rendered name.
    pub name_digits: usize,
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
        self.diagnostics.iter().filter(|diagnostic| !diagnostic.is_error())
    }

    /// The pool's own timings, and its policy's where it has none.
    pub(crate) fn timings(&self, pool: &Pool) -> Timings {
        let policy = self.policies.iter().find(|policy| policy.origin.name == pool.name());
        policy.map_or(pool.timings, |policy| pool.timings.or(policy.timings))
    }

    pub(crate) fn selected_by(&self, pool: &Pool) -> Vec<Arc<Config>> {
        self.configs.iter().filter(|config| pool.selects(config)).cloned().collect()
    }
}
