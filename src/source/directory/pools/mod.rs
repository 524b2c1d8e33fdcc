//! Turns a directory's parsed files into a snapshot, in which no pool gets a smaller config because
//! a file is broken.
//!
//! Each update takes three steps:
//! 1. `unreadable` notes which files cannot be read.
//! 2. `load` hands the files to `manifests`, once, and gets the loaded manifests.
//! 3. For each pool, `last_good` renders a new config or holds the pool at its last good one, and
//!    `policy` decides who may fetch the config.

mod last_good;
mod load;
mod policy;
mod unreadable;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use self::last_good::LastGood;
use self::load::{Load, Loader};
use self::policy::LastPolicy;
use crate::api::Dialect;
use crate::manifests::file::ParsedFile;
use crate::model::{Diagnostic, Diagnostics, Pool};
use crate::source::{PoolState, Snapshot};

const POOL_MAY_BE_HIDDEN: &str =
    "the pool is unknown while a manifest is missing or broken; the server's log says which";

/// What is remembered about a directory's pools from one update to the next.
pub(super) struct Pools {
    loader: Loader,
    last_good: BTreeMap<String, LastGood>,
    last_policies: BTreeMap<String, LastPolicy>,
    /// The diagnostics of the last update, which are not logged again.
    logged: HashSet<Diagnostic>,
}

impl Pools {
    pub fn new(dialect: Option<Dialect>) -> Self {
        Self {
            loader: Loader::new(dialect),
            last_good: BTreeMap::new(),
            last_policies: BTreeMap::new(),
            logged: HashSet::new(),
        }
    }

    /// Returns the snapshot for the directory's current files, and logs each new diagnostic.
    pub fn update(&mut self, files: &[Arc<ParsedFile>]) -> Snapshot {
        let load = self.loader.load(files);
        let manifests = &load.loaded.manifests;
        let mut diagnostics = load.diagnostics();
        let mut snapshot = Snapshot {
            wait_for_unlisted: load.may_hide_a_pool().then_some(POOL_MAY_BE_HIDDEN),
            hosts: load.host_index.clone(),
            bootstrap_tokens: Arc::new(load.loaded.bootstrap_tokens.clone()),
            ..Snapshot::default()
        };

        let declared: BTreeMap<&str, &Arc<Pool>> = manifests
            .pools
            .iter()
            .map(|pool| (pool.name(), pool))
            .collect();
        // A pool that is no longer declared may be hidden in an unreadable file.
        let mut names: BTreeSet<String> = self.last_good.keys().cloned().collect();
        names.extend(declared.keys().map(|name| (*name).to_owned()));
        for name in names {
            let pool = declared.get(name.as_str()).copied();
            if let Some(state) = self.update_pool(&name, pool, &load, &mut diagnostics) {
                snapshot.pools.insert(name, state);
            }
        }
        snapshot.compute_inheritance(load.loaded.dialect);

        for policy in &manifests.policies {
            diagnostics.extend(policy::warn_of_cluster_only_settings(policy));
        }
        self.log_new(&Diagnostics::new(diagnostics));
        snapshot
    }

    /// Returns what a pool is served now, or None if it has been removed. `pool` is None if the
    /// manifests no longer declare it. Adds the pool's errors and warnings to `diagnostics`.
    fn update_pool(
        &mut self,
        name: &str,
        pool: Option<&Arc<Pool>>,
        load: &Load,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<PoolState> {
        let mut state = PoolState::default();
        match last_good::rerender(name, pool, self.last_good.get(name), load) {
            Ok(Some(good)) => {
                diagnostics.extend(good.rendered.warnings().cloned());
                self.last_good.insert(name.to_owned(), good);
            }
            Ok(None) => {
                self.last_good.remove(name);
                return None;
            }
            Err(errors) => {
                state.error = Some(errors.summary());
                diagnostics.extend(errors.iter().cloned());
            }
        }

        if let Some(good) = self.last_good.get(name) {
            let config_names = good.configs.iter().map(|config| config.name().to_owned());
            state.config_names = Arc::new(config_names.collect());
            state.pool = Some(good.pool.clone());
            if !good.is_unused {
                state.rendered = Some(good.rendered.clone());
                state.update_policy = Some((good.dialect, good.update_policy.clone()));
            }
        }

        let last_policy = self.last_policies.entry(name.to_owned()).or_default();
        let settings = last_policy.update(name, load);
        state.access = settings.access;
        state.provisioning = settings.provisioning;
        Some(state)
    }

    fn log_new(&mut self, diagnostics: &Diagnostics) {
        for diagnostic in diagnostics.iter() {
            if self.logged.contains(diagnostic) {
                continue;
            }
            if diagnostic.is_error() {
                tracing::error!("{diagnostic:#}");
            } else {
                tracing::warn!("{diagnostic:#}");
            }
        }
        self.logged = diagnostics.iter().cloned().collect();
    }
}

#[cfg(test)]
mod tests;
