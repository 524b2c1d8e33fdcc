//! An installation's manifests taken together, with a record of which ones are broken.
//!
//! Loading never fails, because an error in one pool's configs must not stop the other pools.
//! The `broken_*` fields say what each error affects.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::file::ParsedFile;
use super::hosts::Hosts;
use super::loader::{BuiltInPools, load};
use crate::api::Dialect;
use crate::api::core::bootstrap::Tokens;
use crate::document::{nearest, quoted};
use crate::generate::cluster_info::ClusterInfo;
use crate::generate::{GeneratedConfig, GeneratedManifest, GeneratorOutcome, join};
use crate::model::{Diagnostic, Diagnostics, Manifests, Origin, Rendered, UpdatePolicy};
use crate::render;

/// Everything that was loaded from a directory or a cluster.
pub(crate) struct LoadedManifests {
    pub dialect: Dialect,
    /// Includes the broken objects, since their labels tell which pools they affect.
    pub manifests: Manifests,
    /// The first error of each broken config, by name.
    pub broken_configs: BTreeMap<String, Diagnostic>,
    /// The first error of each broken pool, by name. An error in its policy breaks a pool too.
    pub broken_pools: BTreeMap<String, Diagnostic>,
    /// The names of the PoolPolicies that have an error.
    pub broken_policies: BTreeSet<String>,
    /// An error that affects every pool.
    pub global_error: Option<Diagnostic>,
    /// The generated configs, as manifests for a controller to store.
    pub generated_manifests: Vec<GeneratedManifest>,
    /// The generated configs, with what each depends on. They are in `manifests.configs` too.
    pub generated_configs: Vec<GeneratedConfig>,
    /// The outcome of each KubeletConfig and ContainerRuntimeConfig. Their errors break no pool.
    pub generators: Vec<GeneratorOutcome>,
    pub hosts: Hosts,
    /// A warning for each `hosts/NAME.bu` whose Host does not exist. They are in `manifests` too.
    pub files_without_a_host: Vec<Diagnostic>,
    /// The bootstrap tokens whose Secrets are among the files.
    pub bootstrap_tokens: Tokens,
    /// The files and folders that Butane files take contents from.
    pub embedded: Vec<PathBuf>,
    /// OpenShift's ControllerConfig, from which a bootstrap directory takes its CAs.
    pub controller_config: Option<serde_json::Value>,
    /// Where the disruption rules for the whole cluster were written.
    pub(super) cluster_rule_origins: Vec<Origin>,
}

impl LoadedManifests {
    /// Loads the files of a directory. If no dialect is given, the files must agree on one.
    pub fn from_files<'a>(
        files: impl Iterator<Item = &'a ParsedFile> + Clone,
        dialect: Option<Dialect>,
    ) -> Self {
        Self::reload(files, dialect, &[])
    }

    /// Loads files that may be meant for a cluster, so that `join` needs no copies of its
    /// ConfigMaps. The result is for checks, and must never reach a machine.
    pub fn for_checks(files: &[ParsedFile], dialect: Option<Dialect>) -> Self {
        let copies = files.iter().flat_map(|file| &file.cluster_info);
        let cluster_info = Vec::from_iter(copies.chain([&ClusterInfo::Unknown]));
        load(files.iter(), dialect, BuiltInPools::Implied, &[])
            .with_join_configs_from(&cluster_info)
    }

    /// Loads the files of a directory again. `previous` has the configs that the last load generated.
    ///
    /// An object that has become invalid goes on contributing what it gave to those configs. A
    /// generated config that has not changed keeps its `Arc`.
    pub fn reload<'a>(
        files: impl Iterator<Item = &'a ParsedFile> + Clone,
        dialect: Option<Dialect>,
        previous: &[&GeneratedConfig],
    ) -> Self {
        load(files.clone(), dialect, BuiltInPools::Implied, previous).with_join_configs(files)
    }

    /// Loads the objects of a cluster, which has only the pools that are stored in it.
    ///
    /// The result has no join configs yet. A caller that renders must add them.
    pub fn from_cluster<'a>(
        files: impl Iterator<Item = &'a ParsedFile>,
        dialect: Option<Dialect>,
    ) -> Self {
        load(files, dialect, BuiltInPools::OnlyIfDeclared, &[])
    }

    /// Adds the config that each policy's `join` generates from the kubeadm objects in `files`.
    ///
    /// If that config cannot be generated, the pool is broken. It is never rendered without it.
    pub fn with_join_configs<'a>(self, files: impl Iterator<Item = &'a ParsedFile>) -> Self {
        let cluster_info: Vec<&ClusterInfo> = files.flat_map(|file| &file.cluster_info).collect();
        self.with_join_configs_from(&cluster_info)
    }

    fn with_join_configs_from(mut self, cluster_info: &[&ClusterInfo]) -> Self {
        let manifests = &mut self.manifests;
        for policy in &manifests.policies {
            let pool = &policy.origin.name;
            if self.broken_policies.contains(pool) {
                continue;
            }
            let Some(settings) = &policy.provisioning.join else {
                continue;
            };
            match join::generate(policy, settings, cluster_info, &manifests.rules) {
                Ok(config) => {
                    manifests.join_configs.insert(pool.clone(), config);
                }
                Err(error) => {
                    manifests.diagnostics.add_all([error.clone()]);
                    self.broken_pools.entry(pool.clone()).or_insert(error);
                }
            }
        }
        self.bootstrap_tokens = bootstrap_tokens(cluster_info);
        self
    }

    /// Returns the objects that a pool's update policy comes from, besides the pool itself.
    pub fn policy_origins(&self, pool: &str) -> Vec<Origin> {
        let mut origins = Vec::new();
        for policy in &self.manifests.policies {
            if policy.origin.name == pool {
                origins.push(policy.origin.clone());
            }
        }
        origins.extend_from_slice(&self.cluster_rule_origins);
        origins
    }

    /// Works out a pool's update policy from a cluster's pool and policy objects.
    ///
    /// Fails if one of those is broken, or an unreadable object mentions the pool.
    pub fn update_policy_in_cluster<'a>(
        dialect: Dialect,
        pool: &str,
        objects: impl Iterator<Item = &'a ParsedFile> + Clone,
    ) -> Result<UpdatePolicy, String> {
        let loaded = Self::from_cluster(objects.clone(), Some(dialect));
        let error = loaded.pool_error(pool).or_else(|| {
            objects
                .filter(|object| object.mentions(pool))
                .find_map(ParsedFile::error)
        });
        match error {
            Some(error) => Err(format!("{error:#}")),
            None => Ok(loaded.manifests.update_policy(pool)),
        }
    }

    /// Renders a pool. Fails if the pool is broken, or any config that it selects.
    pub fn render_if_valid(&self, pool: &str) -> Result<Rendered, Diagnostics> {
        let config_error = self
            .manifests
            .pools()
            .filter(|candidate| candidate.name() == pool)
            .flat_map(|pool| self.manifests.selected_by(pool))
            .find_map(|config| self.broken_configs.get(config.name()));
        match config_error.or(self.pool_error(pool)) {
            Some(error) => Err(error.clone().into()),
            None => render::pool(&self.manifests, pool),
        }
    }

    /// Renders what a Host's machine runs: its pool from `manifests`, with the Host's overlay.
    pub fn render_host(&self, manifests: &Manifests, name: &str) -> Result<Rendered, Diagnostics> {
        let Some(host) = self.hosts.all.get(name) else {
            return Err(self.no_such_host(name).into());
        };
        if let Some(error) = self.hosts.broken.get(name) {
            return Err(error.clone().into());
        }
        let pool = render::pool(manifests, &host.pool)?;
        render::host::for_host(&pool, host, &manifests.secret_marks)
    }

    /// Returns an error for each file that cannot be read. Such a file may have configs or Hosts of
    /// any pool, which are missing here.
    pub fn unreadable_files(&self) -> impl Iterator<Item = &Diagnostic> {
        let errors = self.manifests.diagnostics.errors();
        errors.filter(|error| error.object().is_none())
    }

    /// Returns the pools whose `join` was checked without the cluster's ConfigMaps.
    pub fn pools_without_cluster_info(&self) -> impl Iterator<Item = &str> {
        let configs = self.manifests.join_configs.iter();
        let incomplete = configs.filter(|(_, config)| !join::has_cluster_info(config));
        incomplete.map(|(pool, _)| pool.as_str())
    }

    pub fn refers_to_secrets(&self) -> bool {
        let of_hosts = self
            .hosts
            .all
            .values()
            .map(|host| &*host.own_overlay.config);
        let mut configs = self.manifests.configs().chain(of_hosts);
        configs.any(|config| !config.content.ignition.secret_references().is_empty())
    }

    /// Returns the manifests without the broken configs, so that rendering can find further errors.
    pub fn valid_only(&self) -> Manifests {
        let mut manifests = self.manifests.clone();
        manifests
            .configs
            .retain(|config| !self.broken_configs.contains_key(config.name()));
        manifests
    }

    /// Returns the error in the pool or its policy, or else one that affects every pool.
    fn pool_error(&self, pool: &str) -> Option<&Diagnostic> {
        self.broken_pools.get(pool).or(self.global_error.as_ref())
    }

    fn no_such_host(&self, name: &str) -> Diagnostic {
        let help = match nearest(name, self.hosts.all.keys().map(String::as_str)) {
            Some(similar) => format!("did you mean `{similar}`?"),
            None => "declare it, or check the paths".to_owned(),
        };
        Diagnostic::error(format!("there is no Host {}", quoted(name)), help)
    }
}

/// Collects the bootstrap tokens in the order of their expiry, with those that never expire last.
fn bootstrap_tokens(cluster_info: &[&ClusterInfo]) -> Tokens {
    let mut tokens = Vec::new();
    for info in cluster_info {
        if let ClusterInfo::Token(pool, token) = info {
            tokens.push((pool.clone(), token.clone()));
        }
    }
    tokens.sort_by_key(|(_, token)| (token.expires.is_none(), token.expires));
    tokens.into_iter().collect()
}
