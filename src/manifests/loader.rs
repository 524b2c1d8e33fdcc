//! Puts parsed files together into [`LoadedManifests`].
//!
//! The steps are in [`load`]: settle on one dialect, collect the objects by kind and name, add the
//! built-in pools, give Butane and Ignition files their pools, and generate configs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::by_name::ByName;
use super::file::{Body, Object, ParsedFile, first_error};
use super::host_files::HostFiles;
use super::hosts::Hosts;
use super::loaded::LoadedManifests;
use super::raw_config::RawConfigFile;
use crate::api::Dialect;
use crate::api::core::bootstrap::Tokens;
use crate::document::FieldPath;
use crate::generate::{Candidate, GeneratedConfig, Generation, Generator, generate};
use crate::model::{Config, Diagnostic, Diagnostics, Manifests, Policy, Pool, SourceFormat};

/// Whether `master` and `worker` exist even if no manifest declares them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BuiltInPools {
    Implied,
    OnlyIfDeclared,
}

/// Loads the files as one installation, without the configs that `join` generates.
///
/// If no dialect is chosen, the first object that has one decides. `previous` has the configs that
/// the last load generated.
pub(super) fn load<'a>(
    files: impl Iterator<Item = &'a ParsedFile>,
    chosen_dialect: Option<Dialect>,
    built_in_pools: BuiltInPools,
    previous: &[&GeneratedConfig],
) -> LoadedManifests {
    // The files are walked several times.
    let files: Vec<&ParsedFile> = files.collect();
    let objects: Vec<&Object> = files.iter().flat_map(|file| &file.objects).collect();
    let first_dialect = objects.iter().find_map(|object| object.dialect);
    let dialect = chosen_dialect.or(first_dialect).unwrap_or(Dialect::DEFAULT);

    let mut loader = Loader {
        host_files: HostFiles::new(&files),
        ..Loader::default()
    };
    for file in &files {
        loader.diagnostics.extend_from_slice(&file.diagnostics);
    }
    if let Some(other) = objects.iter().find(|object| !object.is_read_in(dialect)) {
        if chosen_dialect.is_some() {
            loader.warn_of_ignored_dialect(other);
        } else {
            loader.reject_mixed_dialects(other, &objects, dialect);
        }
    }
    for object in objects {
        if object.is_read_in(dialect) {
            loader.add_object(object);
        }
    }
    loader.diagnostics.append(&mut loader.host_conflicts);
    if built_in_pools == BuiltInPools::Implied {
        loader.add_built_in_pools(dialect);
    }
    loader.pools.all.sort_by(|a, b| a.name().cmp(b.name()));
    loader.add_raw_configs(dialect);
    let generation = loader.generate_configs(&files, previous);
    loader.finish(&files, dialect, generation)
}

/// The objects that have been collected so far.
#[derive(Default)]
struct Loader<'a> {
    configs: ByName<'a, Config>,
    /// The names of the configs that users wrote. No generated config may replace one of these.
    user_config_names: BTreeSet<&'a str>,
    /// Butane and Ignition files, which wait here until the pools are known.
    raw_configs: Vec<(&'a RawConfigFile, &'a Object)>,
    pools: ByName<'a, Pool>,
    policies: ByName<'a, Policy>,
    cluster_rules: ByName<'a, Policy>,
    generators_by_kind: BTreeMap<&'static str, ByName<'a, Generator>>,
    hosts: Hosts,
    host_files: HostFiles<'a>,
    host_conflicts: Vec<Diagnostic>,
    mixed_dialects_error: Option<Diagnostic>,
    diagnostics: Vec<Diagnostic>,
}

impl<'a> Loader<'a> {
    fn warn_of_ignored_dialect(&mut self, ignored: &Object) {
        let warning = Diagnostic::warning(
            "this object and all others of its dialect are ignored",
            "--api, or the cluster, selects the other dialect",
        );
        let location = ignored.origin().location(&FieldPath::new("apiVersion"));
        self.diagnostics.push(warning.at(location));
    }

    /// Adds an error that names `other` and the first object of `dialect`.
    fn reject_mixed_dialects(&mut self, other: &Object, objects: &[&Object], dialect: Dialect) {
        let field = FieldPath::new("apiVersion");
        let mut error = Diagnostic::error(
            "the manifests are in two dialects",
            "keep one, or choose with --api openshift|lite",
        )
        .at(other.origin().location(&field));
        if let Some(first) = objects
            .iter()
            .find(|object| object.dialect == Some(dialect))
        {
            error = error.at(first.origin().location(&field));
        }
        self.diagnostics.push(error.clone());
        self.mixed_dialects_error = Some(error);
    }

    fn add_object(&mut self, object: &'a Object) {
        let name_conflict = match &object.body {
            Body::RawConfig(raw) => {
                if !self.host_files.owns(raw) {
                    self.raw_configs.push((raw, object));
                }
                return;
            }
            Body::Config(config) => {
                self.user_config_names.insert(config.name());
                self.configs.add(config, object)
            }
            Body::Inherited(config) => self.configs.add(config, object),
            Body::Generator(generator) => {
                let generators = self.generators_by_kind.entry(generator.origin.kind);
                generators.or_default().add(generator, object)
            }
            Body::Pool(pool) => self.pools.add(pool, object),
            Body::Policy(policy) => self.policies.add(policy, object),
            Body::ClusterRules(rules) => self.cluster_rules.add(rules, object),
            Body::Host(host) => {
                let (host, from_file) = self.host_files.give_to(host);
                let error = first_error(&object.diagnostics).or(first_error(&from_file));
                let conflicts = self.hosts.add(&host, error);
                self.diagnostics.extend(from_file);
                self.host_conflicts.extend(conflicts);
                None
            }
        };
        self.diagnostics.extend_from_slice(&object.diagnostics);
        self.diagnostics.extend(name_conflict);
    }

    fn add_built_in_pools(&mut self, dialect: Dialect) {
        for pool in dialect.built_in_pools() {
            if self.pools.first_origin(pool.name()).is_none() {
                self.pools.all.push(Arc::new(pool));
            }
        }
    }

    /// Adds the Ignition files, and then the Butane files, which give way to their own output.
    fn add_raw_configs(&mut self, dialect: Dialect) {
        let mut raw_configs = std::mem::take(&mut self.raw_configs);
        raw_configs.sort_by_key(|(raw, _)| raw.is_butane());
        for (raw, object) in raw_configs {
            self.add_raw_config(raw, object, dialect);
        }
    }

    fn add_raw_config(&mut self, raw: &RawConfigFile, object: &'a Object, dialect: Dialect) {
        let name = raw.config.name();
        let is_valid = first_error(&object.diagnostics).is_none();
        let first = self.configs.first_origin(name);
        let mut same_name = self
            .configs
            .all
            .iter()
            .filter(|config| config.name() == name);

        // Butane's output is often kept beside its source. The output is then the one that counts.
        if raw.may_have_output() && first.is_some_and(|first| first.format != SourceFormat::Butane)
        {
            if let Some(output) = same_name.next() {
                self.diagnostics.extend(raw.check_output(object, output));
            }
            return;
        }
        // A link has led a second time to a file that sets its own name.
        if first.is_some() && same_name.any(|config| raw.is_duplicate_of(config)) {
            return;
        }

        let (config, dialect_diagnostics) = raw.to_config(&self.pools.all, dialect);
        let name_conflict = self.configs.add(&config, object);
        self.diagnostics.extend_from_slice(&object.diagnostics);
        if is_valid {
            if let Some(error) = first_error(&dialect_diagnostics) {
                self.configs.broken.insert(name.to_owned(), error.clone());
            }
            self.diagnostics.extend(dialect_diagnostics);
        }
        self.diagnostics.extend(name_conflict);

        // A file that may be meant for one Host must not reach a whole pool.
        if let Some(host) = &raw.host
            && (raw.names_its_pool() || self.hosts.all.contains_key(host))
            && let Some(error) = self.host_files.check_placement(raw)
        {
            self.configs.broken.insert(name.to_owned(), error.clone());
            self.diagnostics.push(error);
        }
    }

    /// Generates the configs that KubeletConfigs and ContainerRuntimeConfigs ask for, and adds them.
    fn generate_configs(
        &mut self,
        files: &[&ParsedFile],
        previous: &[&GeneratedConfig],
    ) -> Generation {
        let mut candidates = Vec::new();
        for generators in self.generators_by_kind.values() {
            for generator in &generators.all {
                let problem = generators.broken.get(&generator.origin.name).cloned();
                candidates.push(Candidate { generator, problem });
            }
        }
        // The last record of a config counts, so the previous load's beats a stored copy.
        let mut records: Vec<_> = files.iter().flat_map(|file| &file.generated_from).collect();
        records.extend(previous.iter().map(|config| &config.generated_from));

        let mut generation = generate(
            &candidates,
            &self.pools.all,
            &records,
            &self.user_config_names,
        );
        self.diagnostics.append(&mut generation.diagnostics);
        for generated in &mut generation.configs {
            // An unchanged config keeps its address, by which callers know not to render it again.
            if let Some(unchanged) = previous
                .iter()
                .find(|old| old.manifest == generated.manifest)
            {
                generated.config = unchanged.config.clone();
            }
            self.add_generated_config(&generated.config);
        }
        generation
    }

    /// Adds a generated config, with a warning if it replaces one from another controller.
    fn add_generated_config(&mut self, generated: &Arc<Config>) {
        let name = generated.name();
        self.configs.all.retain(|config| config.name() != name);
        self.configs.all.push(generated.clone());
        self.configs.broken.remove(name);
        if let Some(replaced) = self.configs.first_origin(name) {
            let warning = Diagnostic::warning(
                "another controller's config is replaced by the one generated here",
                "the kubelet and CRI-O must read their drop-ins; this config can be removed",
            );
            let location = replaced.location(&FieldPath::new("metadata.name"));
            self.diagnostics.push(warning.at(location));
        }
    }

    fn finish(
        mut self,
        files: &[&ParsedFile],
        dialect: Dialect,
        generation: Generation,
    ) -> LoadedManifests {
        let (diagnostics, files_without_a_host) = self.host_files.leftovers(&self.hosts);
        self.diagnostics.extend(diagnostics);
        self.diagnostics.extend_from_slice(&files_without_a_host);

        let mut configs = self.configs.all;
        configs.sort_by(|a, b| (a.priority, a.name()).cmp(&(b.priority, b.name())));

        let mut cluster_rules = Vec::new();
        let mut cluster_rule_origins = Vec::new();
        for policy in &self.cluster_rules.all {
            cluster_rules.extend_from_slice(&policy.rules);
            cluster_rule_origins.push(policy.origin.clone());
        }
        let cluster_rules_error = self.cluster_rules.broken.into_values().next();

        let broken_policies = self.policies.broken.keys().cloned().collect();
        // A pool's own error replaces that of its policy.
        let mut broken_pools = self.policies.broken;
        broken_pools.extend(self.pools.broken);

        LoadedManifests {
            dialect,
            manifests: Manifests {
                configs,
                pools: self.pools.all,
                policies: self.policies.all,
                join_configs: BTreeMap::new(),
                pools_with_host_networks: self.hosts.pools_with_networks(),
                cluster_rules,
                rules: dialect.rules(),
                secret_marks: Arc::default(),
                secrets_problem: None,
                diagnostics: Diagnostics::new(self.diagnostics),
            },
            broken_configs: self.configs.broken,
            broken_pools,
            broken_policies,
            global_error: self.mixed_dialects_error.or(cluster_rules_error),
            generated_manifests: generation.manifests,
            generated_configs: generation.configs,
            generators: generation.outcomes,
            hosts: self.hosts,
            files_without_a_host,
            bootstrap_tokens: Tokens::default(),
            embedded: files
                .iter()
                .flat_map(|file| file.embedded.clone())
                .collect(),
            controller_config: files.iter().find_map(|file| file.controller_config.clone()),
            cluster_rule_origins,
        }
    }
}
