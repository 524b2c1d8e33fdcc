//! Checks of the objects against one another: configs that no pool selects, policies and Hosts
//! whose pool does not exist, and policies that would open another pool's configs.

use std::collections::BTreeSet;

use super::loaded::LoadedManifests;
use crate::document::{FieldPath, nearest, quoted};
use crate::model::{
    Access, Config, Diagnostic, Diagnostics, PoolContents, SourceFormat, inherited_pools,
};

impl LoadedManifests {
    /// Adds the findings as warnings. This is for a cluster, where objects arrive in any order, and for
    /// manifests that may be only a part of an installation.
    pub fn warn_of_unselected(self) -> Self {
        let findings = [
            self.unattached(),
            self.hosts_without_a_pool(),
            self.access_conflicts(),
        ]
        .concat();
        self.with_diagnostics(findings)
    }

    /// Adds the findings as errors. This is for a directory, which holds the whole installation.
    pub fn refuse_unattached(mut self) -> Self {
        let mut errors = self.unattached_errors();
        errors.extend(
            self.access_conflicts()
                .into_iter()
                .map(Diagnostic::into_error),
        );
        let is_replaced = |warning: &Diagnostic| errors.contains(&warning.clone().into_error());
        let others = self
            .manifests
            .diagnostics
            .iter()
            .filter(|diagnostic| !is_replaced(diagnostic));
        self.manifests.diagnostics = Diagnostics::of(others.cloned());
        errors.extend(self.hosts_without_a_pool());
        self.with_diagnostics(errors)
    }

    /// Returns an error for each object that was meant for some pool and reaches none. In a directory, these hold
    /// every pool, since nobody can tell which one is now missing something.
    pub fn unattached_errors(&self) -> Vec<Diagnostic> {
        let unmatched_generators = self
            .generator_faults()
            .filter(|fault| !fault.is_error())
            .cloned();
        self.unattached()
            .into_iter()
            .chain(unmatched_generators)
            .map(Diagnostic::into_error)
            .collect()
    }

    /// Why each KubeletConfig or ContainerRuntimeConfig does not apply as it is written: an error if it is
    /// invalid, and a warning if its selector matches no pool.
    pub fn generator_faults(&self) -> impl Iterator<Item = &Diagnostic> {
        let faults: BTreeSet<&String> = self
            .generators
            .iter()
            .filter_map(|outcome| outcome.fault.as_ref())
            .collect();
        self.manifests
            .diagnostics
            .iter()
            .filter(move |diagnostic| faults.contains(&format!("{diagnostic:#}")))
    }

    /// Adds the findings for the manifests that a command was given. A directory is taken to hold the whole
    /// installation. Single files may be a part of one, whose pools are declared elsewhere.
    pub fn check_references(self, has_directory: bool) -> Self {
        if has_directory {
            self.refuse_unattached()
        } else {
            self.warn_of_unselected()
        }
    }

    /// Returns a warning for each config that no pool selects, and each policy whose pool does not exist.
    pub fn unattached(&self) -> Vec<Diagnostic> {
        let names = self.pool_names();
        let mut warnings = Vec::new();
        for config in self.manifests.configs() {
            if !self.manifests.pools().any(|pool| pool.selects(config)) {
                let warning = Diagnostic::warning(
                    "no pool selects this config",
                    self.help_to_select(config, &names),
                );
                warnings.push(warning.at(config.origin.place(&FieldPath::of("metadata.labels"))));
            }
        }
        for policy in &self.manifests.policies {
            let name = policy.origin.name.as_str();
            if !names.contains(name) {
                let warning = Diagnostic::warning(
                    "no pool has this policy's name",
                    did_you_mean(name, &names),
                );
                warnings.push(warning.at(policy.origin.place(&FieldPath::of("metadata.name"))));
            }
        }
        warnings
    }

    /// Returns a warning for each Host whose pool does not exist. Only that Host's machine is affected.
    pub fn hosts_without_a_pool(&self) -> Vec<Diagnostic> {
        let names = self.pool_names();
        let mut warnings = Vec::new();
        for host in self.hosts.all.values() {
            if !host.pool.is_empty() && !names.contains(host.pool.as_str()) {
                let message = format!("there is no pool {}", quoted(&host.pool));
                let warning = Diagnostic::warning(message, did_you_mean(&host.pool, &names));
                warnings.push(warning.at(host.origin().place(&FieldPath::of("spec.pool"))));
            }
        }
        warnings
    }

    /// Returns a warning for each policy whose `access` is weaker than that of a pool whose configs it inherits.
    pub fn access_conflicts(&self) -> Vec<Diagnostic> {
        let manifests = &self.manifests;
        let mut contents = Vec::new();
        for pool in manifests.pools().filter(|pool| manifests.has_configs(pool)) {
            let selected = manifests.configs().filter(|config| pool.selects(config));
            contents.push(PoolContents {
                pool,
                config_names: selected.map(Config::name).collect(),
            });
        }
        let mut warnings = Vec::new();
        for (pool, parents) in inherited_pools(&contents, self.dialect.pool_label()) {
            let Some(policy) = manifests.policy(&pool) else {
                continue;
            };
            let Some(access) = policy.access else {
                continue;
            };
            for parent in parents {
                let parents_access = manifests
                    .policy(&parent)
                    .and_then(|policy| policy.access)
                    .unwrap_or_default();
                if access < parents_access {
                    let warning = access_conflict(&pool, access, &parent);
                    warnings.push(warning.at(policy.origin.place(&FieldPath::of("spec.access"))));
                }
            }
        }
        warnings
    }

    fn with_diagnostics(mut self, more: Vec<Diagnostic>) -> Self {
        self.manifests.diagnostics =
            Diagnostics::of(self.manifests.diagnostics.iter().cloned().chain(more));
        self
    }

    fn pool_names(&self) -> BTreeSet<&str> {
        self.manifests.pools().map(|pool| pool.name()).collect()
    }

    fn help_to_select(&self, config: &Config, pool_names: &BTreeSet<&str>) -> String {
        let label = self.dialect.pool_label();
        match config.label(label) {
            // `worker-rt` is a pool of its own, whose configs must not go to all workers.
            Some(role)
                if let Some(near) = nearest(role, pool_names.iter().copied())
                    && near != role
                    && !role.starts_with(&format!("{near}-")) =>
            {
                format!("did you mean the role `{near}`?")
            }
            Some(role) if !pool_names.contains(role) => {
                format!("declare a MachineConfigPool that selects {}", quoted(role))
            }
            None if config.origin.spelling != SourceFormat::Manifest => {
                "move the file into a folder that is named for its pool, such as worker/".to_owned()
            }
            _ => format!(
                "give it a label that a pool's machineConfigSelector matches, such as `{label}: worker`"
            ),
        }
    }
}

/// The warning that `pool` says `access`, although it hands out the configs of the stricter pool `parent`.
pub(crate) fn access_conflict(pool: &str, access: Access, parent: &str) -> Diagnostic {
    Diagnostic::warning(
        format!(
            "pool {pool} has `access: {access}`, but inherits the configs of pool {parent}, which needs a token"
        ),
        format!(
            "remove `access` from the PoolPolicy {pool}, or give the PoolPolicy {parent} the same"
        ),
    )
}

fn did_you_mean(pool: &str, pools: &BTreeSet<&str>) -> String {
    match nearest(pool, pools.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "declare the pool, or name another".to_owned(),
    }
}
