//! The files of an installation, taken together: one dialect, unique names, the built-in pools,
//! and the configs that other objects generate.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::file::{Body, Object, ParsedFile};
use super::hosts::Hosts;
use crate::api::Dialect;
use crate::api::core::bootstrap::Tokens;
use crate::document::{FieldPath, nearest, quoted};
use crate::generate::cluster_info::ClusterInfo;
use crate::generate::{Generated, GeneratedConfig, Generator, GeneratorOutcome, generate, join};
use crate::model::{
    Config, Diagnostic, Diagnostics, Manifests, Origin, Pool, Rendered, SourceFormat, UpdatePolicy,
};
use crate::render;

pub(crate) struct LoadedManifests {
    pub dialect: Dialect,
    /// With the broken objects too, since their labels tell which pools they concern.
    pub manifests: Manifests,
    /// By name, each with its first error.
    pub broken_configs: BTreeMap<String, Diagnostic>,
    /// A pool is broken by its policy too.
    pub broken_pools: BTreeMap<String, Diagnostic>,
    pub broken_policies: BTreeSet<String>,
    /// A fault that concerns every pool.
    pub broken_whole: Option<Diagnostic>,
    /// They are among `manifests.configs` too.
    pub generated: Vec<Generated>,
    /// The same configs, with what each depends on.
    pub products: Vec<GeneratedConfig>,
    /// One for each object that generates configs. A fault in one breaks no pool.
    pub generators: Vec<GeneratorOutcome>,
    pub hosts: Hosts,
    /// Those that a directory has copies of.
    pub bootstrap_tokens: Tokens,
    /// The files and folders that Butane files take contents from.
    pub embedded: Vec<PathBuf>,
    cluster_rules: Vec<Origin>,
    pub(crate) controller_config: Option<serde_json::Value>,
}

impl LoadedManifests {
    /// With no dialect given, the files must agree on one.
    pub fn of<'a>(
        files: impl Iterator<Item = &'a ParsedFile> + Clone,
        chosen: Option<Dialect>,
    ) -> Self {
        Self::reload(files, chosen, &[])
    }

    /// Loads a directory again. `previous` has the configs that the last load generated, to which
    /// an object that has become invalid goes on contributing its last valid spec.
    pub fn reload<'a>(
        files: impl Iterator<Item = &'a ParsedFile> + Clone,
        chosen: Option<Dialect>,
        previous: &[&GeneratedConfig],
    ) -> Self {
        Self::with_pools(
            &Vec::from_iter(files.clone()),
            previous,
            chosen,
            Dialect::built_in_pools,
        )
        .with_bases(files)
    }

    /// A cluster has only the pools that are stored in it. Their bases are left to whoever renders.
    pub fn from_cluster<'a>(
        files: impl Iterator<Item = &'a ParsedFile>,
        chosen: Option<Dialect>,
    ) -> Self {
        Self::with_pools(&Vec::from_iter(files), &[], chosen, |_| Vec::new())
    }

    /// It takes a slice so that the program holds one copy of it, and not one for each kind of iterator.
    fn with_pools(
        files: &[&ParsedFile],
        previous: &[&GeneratedConfig],
        chosen: Option<Dialect>,
        built_in_pools: fn(Dialect) -> Vec<Pool>,
    ) -> Self {
        let objects = || files.iter().flat_map(|file| &file.objects);
        let dialect = chosen
            .or(objects().find_map(|object| object.dialect))
            .unwrap_or(Dialect::OpenShift);
        let mut diagnostics: Vec<_> = files
            .iter()
            .flat_map(|file| file.diagnostics.clone())
            .collect();
        let (ours, others): (Vec<&Object>, Vec<&Object>) =
            objects().partition(|object| object.dialect.is_none_or(|its| its == dialect));
        let stray = others.first().map(|stray| {
            other_dialect(
                stray,
                ours.iter().copied().find(|object| object.dialect.is_some()),
                chosen.is_some(),
            )
        });
        diagnostics.extend(stray.clone());

        let mut configs = Named::default();
        let mut pools = Named::default();
        let mut policies = Named::default();
        let mut generators: BTreeMap<&str, Named<'_, _>> = BTreeMap::new();
        let mut cluster_rules = Named::default();
        let mut hosts = Hosts::default();
        let mut written = BTreeSet::new();
        let mut clashes = Vec::new();
        let (bare, ours): (Vec<&Object>, Vec<_>) = ours
            .into_iter()
            .partition(|it| matches!(it.body, Body::Bare(_)));
        for object in ours {
            diagnostics.extend_from_slice(&object.diagnostics);
            diagnostics.extend(match &object.body {
                Body::Config(config) => {
                    written.insert(config.name());
                    configs.add(config, object)
                }
                Body::Inherited(config) => configs.add(config, object),
                Body::Bare(_) => None,
                Body::Generator(it) => generators
                    .entry(it.origin.kind)
                    .or_default()
                    .add(it, object),
                Body::Pool(pool) => pools.add(pool, object),
                Body::Policy(policy) => policies.add(policy, object),
                Body::ClusterRules(rules) => cluster_rules.add(rules, object),
                Body::Host(host) => {
                    clashes.extend(
                        hosts.add(host, object.diagnostics.iter().find(|it| it.is_error())),
                    );
                    None
                }
            });
        }
        diagnostics.extend(clashes);
        let undeclared = built_in_pools(dialect)
            .into_iter()
            .filter(|pool| !pools.first.contains_key(pool.name()));
        pools
            .all
            .extend(undeclared.map(Arc::new).collect::<Vec<_>>());
        pools.all.sort_by(|a, b| a.name().cmp(b.name()));

        diagnostics.extend(configs.add_bare(bare, &pools.all, dialect));

        let candidates: Vec<_> = generators.values().flat_map(Named::with_errors).collect();
        let memories: Vec<_> = files
            .iter()
            .flat_map(|file| &file.memories)
            .chain(previous.iter().map(|config| &config.generated_from))
            .collect();
        let mut generation = generate(&candidates, &pools.all, &memories, |name| {
            written.contains(name)
        });
        for new in &mut generation.products {
            if let Some(old) = previous.iter().find(|old| old.manifest == new.manifest) {
                new.config = old.config.clone();
            }
        }
        diagnostics.extend(generation.diagnostics);
        diagnostics.extend(
            generation
                .products
                .iter()
                .filter_map(|product| configs.replace(&product.config)),
        );
        configs
            .all
            .sort_by(|a, b| (a.priority, a.name()).cmp(&(b.priority, b.name())));
        let diagnostics = Diagnostics::of(diagnostics);
        Self {
            dialect,
            manifests: Manifests {
                configs: configs.all,
                pools: pools.all,
                policies: policies.all,
                bases: BTreeMap::new(),
                cluster_rules: cluster_rules
                    .all
                    .iter()
                    .flat_map(|policy| policy.rules.clone())
                    .collect(),
                rules: dialect.rules(),
                diagnostics,
            },
            broken_configs: configs.broken,
            broken_policies: policies.broken.keys().cloned().collect(),
            broken_pools: policies.broken.into_iter().chain(pools.broken).collect(),
            broken_whole: stray
                .filter(Diagnostic::is_error)
                .or(cluster_rules.broken.into_values().next()),
            cluster_rules: cluster_rules
                .all
                .iter()
                .map(|policy| policy.origin.clone())
                .collect(),
            generated: generation.generated,
            products: generation.products,
            generators: generation.outcomes,
            hosts,
            bootstrap_tokens: Tokens::default(),
            embedded: files
                .iter()
                .flat_map(|file| file.embedded.clone())
                .collect(),
            controller_config: files.iter().find_map(|file| file.controller_config.clone()),
        }
    }

    /// Adds what each policy's `join` generates. A pool is broken without it, and never merely smaller.
    pub fn with_bases<'a>(mut self, files: impl Iterator<Item = &'a ParsedFile>) -> Self {
        let facts: Vec<&ClusterInfo> = files.flat_map(|file| &file.facts).collect();
        let Manifests {
            policies,
            bases,
            rules,
            diagnostics,
            ..
        } = &mut self.manifests;
        for policy in policies
            .iter()
            .filter(|policy| !self.broken_policies.contains(&policy.origin.name))
        {
            let Some(settings) = &policy.provisioning.join else {
                continue;
            };
            match join::generate(policy, settings, &facts, rules) {
                Ok(base) => _ = bases.insert(policy.origin.name.clone(), base),
                Err(error) => {
                    *diagnostics = Diagnostics::of(diagnostics.iter().chain([&error]).cloned());
                    self.broken_pools
                        .entry(policy.origin.name.clone())
                        .or_insert(error);
                }
            }
        }
        let tokens = facts.iter().filter_map(|fact| {
            if let ClusterInfo::Token(pool, it) = fact {
                Some((pool, it))
            } else {
                None
            }
        });
        let mut tokens: Vec<_> = tokens
            .map(|(pool, token)| (pool.clone(), token.clone()))
            .collect();
        tokens.sort_by_key(|(_, token)| (token.expires.is_none(), token.expires));
        self.bootstrap_tokens = tokens.into_iter().collect();
        self
    }

    /// The objects that a pool's conduct comes from, besides the pool.
    pub fn policy_origins(&self, pool: &str) -> Vec<Origin> {
        let own = self
            .manifests
            .policies
            .iter()
            .map(|policy| &policy.origin)
            .filter(|origin| origin.name == pool);
        own.chain(&self.cluster_rules).cloned().collect()
    }

    /// A pool's conduct, from its own object and its policies as the API server sends them.
    pub fn conduct_in_cluster<'a>(
        dialect: Dialect,
        pool: &str,
        objects: impl Iterator<Item = &'a ParsedFile> + Clone,
    ) -> Result<UpdatePolicy, String> {
        let inventory = Self::from_cluster(objects.clone(), Some(dialect));
        let unreadable = || {
            objects
                .filter(|object| object.mentions(pool))
                .find_map(ParsedFile::fault)
        };
        match inventory
            .broken_pools
            .get(pool)
            .or(inventory.broken_whole.as_ref())
            .or_else(unreadable)
        {
            Some(fault) => Err(format!("{fault:#}")),
            None => Ok(inventory.manifests.conduct(pool)),
        }
    }

    /// Fails also if the pool is broken, or anything that it is made of.
    pub fn render_sound(&self, pool: &str) -> Result<Rendered, Diagnostics> {
        let declared = self.manifests.pools().filter(|it| it.name() == pool);
        let mut configs = declared.flat_map(|pool| self.manifests.selected_by(pool));
        let broken = configs.find_map(|config| self.broken_configs.get(config.name()));
        match broken
            .or(self.broken_pools.get(pool))
            .or(self.broken_whole.as_ref())
        {
            Some(fault) => Err(fault.clone().into()),
            None => render::pool(&self.manifests, pool),
        }
    }

    /// What the Host's machine runs.
    pub fn render_host(&self, manifests: &Manifests, name: &str) -> Result<Rendered, Diagnostics> {
        let help = || match nearest(name, self.hosts.all.keys().map(String::as_str)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "declare it, or check the paths".to_owned(),
        };
        let host = self.hosts.all.get(name);
        let host = host.ok_or_else(|| {
            Diagnostic::error(format!("there is no Host {}", quoted(name)), help())
        })?;
        match self.hosts.broken.get(name) {
            Some(fault) => Err(fault.clone().into()),
            None => render::host::apply_overlay(&render::pool(manifests, &host.pool)?, &host.part),
        }
    }

    /// The manifests without the broken configs, to look for further faults in the same run.
    pub fn valid_only(&self) -> Manifests {
        let mut manifests = self.manifests.clone();
        manifests
            .configs
            .retain(|config| !self.broken_configs.contains_key(config.name()));
        manifests
    }
}

impl Object {
    pub(crate) fn origin(&self) -> &Origin {
        match &self.body {
            Body::Bare(bare) => &bare.config.origin,
            Body::Config(config) | Body::Inherited(config) => &config.origin,
            Body::Generator(generator) => &generator.origin,
            Body::Pool(pool) => &pool.origin,
            Body::Host(host) => host.origin(),
            Body::Policy(policy) | Body::ClusterRules(policy) => &policy.origin,
        }
    }
}

fn other_dialect(stray: &Object, ours: Option<&Object>, was_chosen: bool) -> Diagnostic {
    let place = |object: &Object| object.origin().place(&FieldPath::of("apiVersion"));
    if was_chosen {
        return Diagnostic::warning(
            "this object and all others of its dialect are passed over",
            "--api, or the cluster, has the other dialect",
        )
        .at(place(stray));
    }
    let mut mixed = Diagnostic::error(
        "the manifests are in two dialects",
        "keep one, or choose with --api openshift|lite",
    );
    mixed.places = [Some(stray), ours]
        .into_iter()
        .flatten()
        .map(place)
        .collect();
    mixed
}

/// Objects of one kind, whose names must differ.
struct Named<'a, T> {
    all: Vec<Arc<T>>,
    first: BTreeMap<&'a str, &'a Origin>,
    broken: BTreeMap<String, Diagnostic>,
}

impl<T> Default for Named<'_, T> {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            first: BTreeMap::new(),
            broken: BTreeMap::new(),
        }
    }
}

impl<'a> Named<'a, Config> {
    /// Butane's output is often kept beside its source, and then it counts.
    fn add_bare(
        &mut self,
        mut objects: Vec<&'a Object>,
        pools: &[Arc<Pool>],
        dialect: Dialect,
    ) -> Vec<Diagnostic> {
        let is_butane = |origin: &Origin| origin.spelling == SourceFormat::Butane;
        objects.sort_by_key(|object| is_butane(object.origin()));
        let mut diagnostics = Vec::new();
        for object in objects {
            let (Body::Bare(bare), origin) = (&object.body, object.origin()) else {
                continue;
            };
            let is_sound = !object.diagnostics.iter().any(Diagnostic::is_error);
            if is_butane(origin)
                && self
                    .first
                    .get(&*origin.name)
                    .is_some_and(|first| !is_butane(first))
            {
                let output = self.all.iter().find(|config| config.name() == origin.name);
                diagnostics.extend(output.and_then(|output| bare.staleness(output, is_sound)));
                continue;
            }
            // A link has led to the same file again, and it names itself.
            if self
                .all
                .iter()
                .any(|it| it.name() == origin.name && bare.is_the_same_as(it))
            {
                continue;
            }
            let (config, faults) = bare.among(pools, dialect);
            let faults = if is_sound { faults } else { Vec::new() };
            diagnostics.extend(
                object
                    .diagnostics
                    .iter()
                    .chain(&faults)
                    .cloned()
                    .chain(self.add(&config, object)),
            );
            self.broken.extend(
                faults
                    .into_iter()
                    .find(Diagnostic::is_error)
                    .map(|fault| (origin.name.clone(), fault)),
            );
        }
        diagnostics
    }

    /// Adds a generated config. Returns a warning if it takes the place of another.
    fn replace(&mut self, generated: &Arc<Config>) -> Option<Diagnostic> {
        self.all.retain(|config| config.name() != generated.name());
        self.all.push(generated.clone());
        self.broken.remove(generated.name());
        let place = self
            .first
            .get(generated.name())?
            .place(&FieldPath::of("metadata.name"));
        let help = "the kubelet and CRI-O must read their drop-ins; this config can be removed";
        Some(
            Diagnostic::warning(
                "another controller's config is replaced by the one generated here",
                help,
            )
            .at(place),
        )
    }
}

impl Named<'_, Generator> {
    fn with_errors(&self) -> impl Iterator<Item = (&Generator, Option<Diagnostic>)> {
        self.all.iter().map(|object| {
            (
                object.as_ref(),
                self.broken.get(&object.origin.name).cloned(),
            )
        })
    }
}

impl<'a, T> Named<'a, T> {
    /// Returns an error if the name is taken.
    fn add(&mut self, body: &Arc<T>, object: &'a Object) -> Option<Diagnostic> {
        self.all.push(body.clone());
        let origin = object.origin();
        let first = *self.first.entry(&origin.name).or_insert(origin);
        let clash = (!std::ptr::eq(first, origin)).then(|| {
            let field = FieldPath::of("metadata.name");
            let message = format!(
                "more than one {} is named {}",
                origin.kind,
                quoted(&origin.name)
            );
            Diagnostic::error(message, "rename or remove one")
                .at(origin.place(&field))
                .at(first.place(&field))
        });
        if let Some(error) = object
            .diagnostics
            .iter()
            .chain(&clash)
            .find(|diagnostic| diagnostic.is_error())
        {
            self.broken
                .entry(origin.name.clone())
                .or_insert_with(|| error.clone());
        }
        clash
    }
}
