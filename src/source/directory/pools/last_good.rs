//! Decides, for one pool, whether the current files may replace the config that it is served.
//!
//! A pool must never get a smaller config because a file is broken. So it is held at its last good
//! config while any of these is true:
//! - the pool is invalid, or selects an invalid config, or did so last time;
//! - a file that the pool or one of its inputs came from is unreadable;
//! - the pool would lose a config that an unreadable file may hold;
//! - the pool has lost all its configs;
//! - any config or policy belongs to no pool.
//!
//! A pool that is held and has no last good config is not served.
//!
//! An invalid KubeletConfig or ContainerRuntimeConfig holds no pool, because its last valid spec
//! stands in for it. A server that has just started knows no such spec, and serves no pool until
//! the object is valid.

use std::collections::HashSet;
use std::sync::Arc;

use super::load::Load;
use crate::api::Dialect;
use crate::model::{Config, Diagnostic, Diagnostics, Origin, Pool, Rendered, UpdatePolicy};
use crate::render;

/// A pool's last good render, and what went into it.
pub(super) struct LastGood {
    pub pool: Arc<Pool>,
    pub configs: Vec<Arc<Config>>,
    pub rendered: Arc<Rendered>,
    pub dialect: Dialect,
    pub update_policy: UpdatePolicy,
    /// The pool has never selected a config, and is not served.
    pub is_unused: bool,
    /// The objects that the pool's generated configs came from.
    generator_inputs: Vec<Origin>,
    /// The objects that `update_policy` came from.
    policy_origins: Vec<Origin>,
}

/// Returns a pool's new good state, or None if the pool was removed on purpose. An error says why
/// the pool is held at `last`. `pool` is None if the manifests no longer declare the pool.
pub(super) fn rerender(
    name: &str,
    pool: Option<&Arc<Pool>>,
    last: Option<&LastGood>,
    load: &Load,
) -> Result<Option<LastGood>, Diagnostics> {
    let candidate = Candidate::new(name, pool, last, load);
    if let Some(reason) = candidate.reason_to_hold() {
        return Err(reason.clone().into());
    }
    match pool {
        Some(pool) => candidate.accept(pool).map(Some),
        None => Ok(None),
    }
}

/// A pool as the current files describe it, beside its last good state.
struct Candidate<'a> {
    name: &'a str,
    pool: Option<&'a Arc<Pool>>,
    configs: Vec<Arc<Config>>,
    generator_inputs: Vec<Origin>,
    last: Option<&'a LastGood>,
    load: &'a Load,
}

impl<'a> Candidate<'a> {
    fn new(
        name: &'a str,
        pool: Option<&'a Arc<Pool>>,
        last: Option<&'a LastGood>,
        load: &'a Load,
    ) -> Self {
        let mut configs = Vec::new();
        let mut generator_inputs = Vec::new();
        if let Some(pool) = pool {
            configs = load.loaded.manifests.selected_by(pool);
            for generated in &load.loaded.generated_configs {
                if pool.selects(&generated.config) {
                    generator_inputs.extend_from_slice(&generated.inputs);
                }
            }
        }
        Self {
            name,
            pool,
            configs,
            generator_inputs,
            last,
            load,
        }
    }

    /// Returns the first reason why the pool must keep its last good config.
    fn reason_to_hold(&self) -> Option<&'a Diagnostic> {
        self.invalid_object()
            .or_else(|| self.unreadable_source())
            .or_else(|| self.hidden_object())
            .or_else(|| self.hidden_generator_input())
            .or_else(|| self.hidden_policy())
            .or_else(|| self.load.directory_error())
            .or_else(|| self.invalid_generator_without_fallback())
    }

    fn new_and_old_configs(&self) -> impl Iterator<Item = &Arc<Config>> {
        let old_configs = self.last.into_iter().flat_map(|last| &last.configs);
        self.configs.iter().chain(old_configs)
    }

    /// Finds an error in the manifests as a whole, in the pool, or in one of its configs.
    fn invalid_object(&self) -> Option<&'a Diagnostic> {
        let loaded = &self.load.loaded;
        if let Some(error) = &loaded.global_error {
            return Some(error);
        }
        if let Some(error) = loaded.broken_pools.get(self.name) {
            return Some(error);
        }
        self.new_and_old_configs()
            .find_map(|config| loaded.broken_configs.get(config.name()))
    }

    /// Finds an unreadable file that the pool or one of its configs came from.
    fn unreadable_source(&self) -> Option<&'a Diagnostic> {
        let old_pool = self.last.map(|last| &last.pool);
        let pools = self.pool.into_iter().chain(old_pool);
        self.new_and_old_configs()
            .map(|config| &config.origin)
            .chain(pools.map(|pool| &pool.origin))
            .find_map(|origin| self.load.unreadable.find_source(origin))
    }

    /// Finds an unreadable file that may hold the pool, or a config that the pool would lose.
    fn hidden_object(&self) -> Option<&'a Diagnostic> {
        let unreadable = &self.load.unreadable;
        let Some(last) = self.last else {
            // With nothing to compare to, any file may hold one of the pool's configs.
            return unreadable.find_not_only_hosts();
        };
        let Some(pool) = self.pool else {
            return unreadable.find_mention(self.name);
        };
        let selected: HashSet<&str> = self.configs.iter().map(|config| config.name()).collect();
        let mut lost_names: Vec<&str> = last
            .configs
            .iter()
            .map(|config| config.name())
            .filter(|name| !selected.contains(name))
            .collect();
        let fell_back_to_built_in = last.pool.origin.file.is_some() && pool.origin.file.is_none();
        if fell_back_to_built_in {
            lost_names.push(self.name);
        }
        lost_names
            .into_iter()
            .find_map(|name| unreadable.find_mention(name))
    }

    /// Finds an unreadable file that may hold an input of one of the pool's generated configs.
    fn hidden_generator_input(&self) -> Option<&'a Diagnostic> {
        let (Some(last), Some(_)) = (self.last, self.pool) else {
            return None;
        };
        self.load
            .unreadable
            .find_hidden_input(&last.generator_inputs, &self.generator_inputs)
    }

    /// Finds an unreadable file that may hold the policy whose settings the pool was rendered with.
    fn hidden_policy(&self) -> Option<&'a Diagnostic> {
        let last = self.last?;
        let inputs = self.load.loaded.manifests.pool_inputs(self.name);
        if last.rendered.has_inputs(&inputs) {
            return None;
        }
        let origins = self.load.loaded.policy_origins(self.name);
        self.load
            .unreadable
            .find_hidden_input(&last.policy_origins, &origins)
    }

    /// Finds an invalid KubeletConfig or ContainerRuntimeConfig, if the pool has never rendered.
    fn invalid_generator_without_fallback(&self) -> Option<&'a Diagnostic> {
        match self.last {
            Some(_) => None,
            None => self.load.loaded.generator_problems().next(),
        }
    }

    /// Renders the pool. Fails if it has lost all its configs, or if they do not merge.
    fn accept(self, pool: &Arc<Pool>) -> Result<LastGood, Diagnostics> {
        let loaded = &self.load.loaded;
        // Every directory has the pool `master`, so having no configs is fine. Losing all is not.
        if self.last.is_some_and(|last| !last.is_unused) {
            loaded.manifests.require_configs(self.name)?;
        }
        let mut good = LastGood {
            rendered: self.render(pool)?,
            pool: pool.clone(),
            configs: self.configs,
            dialect: loaded.dialect,
            update_policy: loaded.manifests.update_policy(self.name),
            is_unused: !loaded.manifests.has_configs(pool),
            generator_inputs: self.generator_inputs,
            policy_origins: loaded.policy_origins(self.name),
        };
        // Without its update policy, a change would reboot machines that it should not.
        let unreadable = &self.load.unreadable;
        if let Some(last) = self.last
            && unreadable
                .find_hidden_input(&last.policy_origins, &good.policy_origins)
                .is_some()
        {
            good.dialect = last.dialect;
            good.update_policy = last.update_policy.clone();
            good.policy_origins = last.policy_origins.clone();
        }
        Ok(good)
    }

    /// Merges the pool's configs. Returns the last allocation if the result is the same, and skips
    /// the merge if the inputs are.
    fn render(&self, pool: &Pool) -> Result<Arc<Rendered>, Diagnostics> {
        let manifests = &self.load.loaded.manifests;
        let inputs = manifests.pool_inputs(self.name);
        if let Some(last) = self.last
            && last.rendered.has_inputs(&inputs)
            && are_same_allocations(&last.configs, &self.configs)
            && last.pool.configs == pool.configs
        {
            return Ok(last.rendered.clone());
        }
        let mut rendered = render::configs(self.name, &self.configs, inputs, &manifests.rules)?;
        // A server never says which config set an entry, and that record is a tenth of a pool's memory.
        rendered.provenance.clear();
        match self.last {
            Some(last) if *last.rendered == rendered => Ok(last.rendered.clone()),
            _ => Ok(Arc::new(rendered)),
        }
    }
}

/// Compares configs by address. A config keeps its allocation until its file is parsed again.
fn are_same_allocations(left: &[Arc<Config>], right: &[Arc<Config>]) -> bool {
    let left_addresses = left.iter().map(Arc::as_ptr);
    left_addresses.eq(right.iter().map(Arc::as_ptr))
}
