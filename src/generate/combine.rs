//! Combines the KubeletConfigs that select a pool into one MachineConfig, and likewise the
//! ContainerRuntimeConfigs.
//!
//! The objects combine in the order of their names, and a later one overrides an earlier one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::object::POOL_SELECTOR;
use super::{GENERATED_FROM, GeneratedFrom, Generator, crio, kubelet, kubelet_files};
use crate::api::Kind;
use crate::api::openshift::config::GENERATED_BY;
use crate::api::openshift::generator_kinds::{CONTAINER_RUNTIME, KUBELET};
use crate::api::openshift::{CONFIG, ROLE, read_config};
use crate::document::{self, FieldPath, quoted};
use crate::model::{Config, Diagnostic, Origin, Pool, Strictness};

/// A generated MachineConfig, for a controller to store.
#[derive(Debug, Clone)]
pub(crate) struct GeneratedManifest {
    pub name: String,
    pub manifest: Value,
    /// The kind of the objects that it was generated from.
    pub kind: &'static Kind,
    /// The names of those objects, in the order in which they combine.
    pub sources: Vec<String>,
}

/// A generated config in the model's form, with what it depends on.
#[derive(Debug, Clone)]
pub(crate) struct GeneratedConfig {
    pub config: Arc<Config>,
    pub manifest: Value,
    /// The objects that contribute, and the pool whose labels they match.
    pub inputs: Vec<Origin>,
    /// The specs that those objects had, for a later load to fall back on.
    pub generated_from: GeneratedFrom,
}

/// What to say in the status of a KubeletConfig or a ContainerRuntimeConfig.
#[derive(Debug, Clone)]
pub(crate) struct GeneratorOutcome {
    pub kind: &'static Kind,
    pub name: String,
    /// Why the object does not apply as it is written, in one line.
    pub problem: Option<String>,
}

/// The result of [`generate`].
#[derive(Default)]
pub(crate) struct Generation {
    pub manifests: Vec<GeneratedManifest>,
    pub configs: Vec<GeneratedConfig>,
    pub outcomes: Vec<GeneratorOutcome>,
    pub diagnostics: Vec<Diagnostic>,
}

/// An object that may contribute to generated configs.
#[derive(Clone)]
pub(crate) struct Candidate<'a> {
    pub generator: &'a Generator,
    /// The first reason why the object does not apply as it is written.
    pub problem: Option<Diagnostic>,
}

/// Generates one config for each pool and kind that any candidate contributes to.
///
/// `records` say what earlier configs were generated from. `taken_names` are the names of configs
/// that must not be replaced.
pub(crate) fn generate(
    candidates: &[Candidate<'_>],
    pools: &[Arc<Pool>],
    records: &[&GeneratedFrom],
    taken_names: &BTreeSet<&str>,
) -> Generation {
    // If several pools have the same name, the first counts.
    let mut pools_by_name = BTreeMap::new();
    for pool in pools {
        pools_by_name.entry(pool.name()).or_insert(pool.as_ref());
    }
    let inputs = Inputs {
        candidates,
        pools: pools_by_name,
        records,
        taken_names,
    };
    let mut generation = Generation::default();
    generation.add_kind(&KUBELET, "kubelet", &inputs);
    generation.add_kind(&CONTAINER_RUNTIME, "containerruntime", &inputs);
    generation
}

/// The arguments of [`generate`].
struct Inputs<'a> {
    candidates: &'a [Candidate<'a>],
    pools: BTreeMap<&'a str, &'a Pool>,
    records: &'a [&'a GeneratedFrom],
    taken_names: &'a BTreeSet<&'a str>,
}

impl Generation {
    /// Adds the configs and outcomes for the objects of one kind. `suffix` ends the configs' names.
    fn add_kind(&mut self, kind: &'static Kind, suffix: &str, inputs: &Inputs<'_>) {
        let candidates = self.check_candidates(kind, inputs);
        let mut name_errors = BTreeMap::new();
        for pool in inputs.pools.values() {
            let name = format!("99-{}-generated-{suffix}", pool.name());
            let record = inputs
                .records
                .iter()
                .rfind(|record| record.config_name == name);
            let sources: Vec<Generator> = candidates
                .values()
                .filter_map(|candidate| candidate.contribution(pool, record.copied()))
                .collect();
            if inputs.taken_names.contains(name.as_str()) {
                for source in sources {
                    let error = name_is_taken(&source, &name);
                    self.diagnostics.push(error.clone());
                    name_errors.insert(source.origin.name, error);
                }
            } else if !sources.is_empty() {
                self.add_config(kind, name, pool, &sources);
            }
        }
        for (name, candidate) in candidates {
            let problem = candidate.problem.or_else(|| name_errors.remove(name));
            self.outcomes.push(GeneratorOutcome {
                kind,
                name: name.to_owned(),
                problem: problem.map(|problem| format!("{problem:#}")),
            });
        }
    }

    /// Returns the candidates of one kind by name, after checking the valid ones against the pools.
    fn check_candidates<'a>(
        &mut self,
        kind: &Kind,
        inputs: &Inputs<'a>,
    ) -> BTreeMap<&'a str, Candidate<'a>> {
        let mut by_name = BTreeMap::new();
        for candidate in inputs.candidates {
            let generator = candidate.generator;
            if generator.kind.name != kind.name {
                continue;
            }
            let mut problem = candidate.problem.clone();
            if problem.is_none() {
                problem = check_against_pools(generator, &inputs.pools);
                self.diagnostics.extend(problem.clone());
            }
            by_name.insert(
                generator.origin.name.as_str(),
                Candidate { generator, problem },
            );
        }
        by_name
    }

    fn add_config(
        &mut self,
        kind: &'static Kind,
        name: String,
        pool: &Pool,
        sources: &[Generator],
    ) {
        let settings = sources.iter().map(|source| &source.settings);
        let storage = if kind.name == KUBELET.name {
            kubelet_files::storage(pool.name(), settings)
        } else {
            crio::storage(pool.name(), settings)
        };
        let generated_from = GeneratedFrom::new(&name, sources);
        let manifest = json!({
            "apiVersion": CONFIG.api_version(),
            "kind": CONFIG.name,
            "metadata": {
                "name": name,
                "labels": {ROLE: pool.name()},
                "annotations": {
                    GENERATED_BY: "pilotlight",
                    GENERATED_FROM: generated_from.to_annotation(),
                },
            },
            "spec": {"config": {"ignition": {"version": "3.2.0"}, "storage": storage}},
        });
        let Ok(node) = document::from_value(&manifest) else {
            let error = Diagnostic::error(
                "the generated config is too large",
                "set less in the pool's objects",
            );
            let location = pool.origin.location(&FieldPath::default());
            self.diagnostics.push(error.at(location));
            return;
        };
        let parsed = read_config(&node, None, Strictness::Strict);
        self.diagnostics.extend(parsed.diagnostics);

        let mut inputs: Vec<Origin> = sources.iter().map(|source| source.origin.clone()).collect();
        inputs.push(pool.origin.clone());
        self.configs.push(GeneratedConfig {
            config: Arc::new(parsed.object),
            manifest: manifest.clone(),
            inputs,
            generated_from,
        });
        let source_names = sources.iter().map(|source| source.origin.name.clone());
        self.manifests.push(GeneratedManifest {
            name,
            manifest,
            kind,
            sources: source_names.collect(),
        });
    }
}

impl Candidate<'_> {
    /// Returns what the object gives to this pool, whose last generated config has `record`.
    ///
    /// An invalid object's selector cannot be trusted either. So such an object stays in the pools
    /// that have a record of it, with the spec that is recorded there.
    fn contribution(&self, pool: &Pool, record: Option<&GeneratedFrom>) -> Option<Generator> {
        let generator = self.generator;
        if self.problem.as_ref().is_some_and(Diagnostic::is_error) {
            let last_valid = record?.recorded_generator(generator.kind, &generator.origin.name)?;
            return Some(Generator {
                origin: generator.origin.clone(),
                ..last_valid
            });
        }
        generator.selects(pool).then(|| generator.clone())
    }
}

/// Returns a problem that shows only when the object is compared with the pools.
fn check_against_pools(generator: &Generator, pools: &BTreeMap<&str, &Pool>) -> Option<Diagnostic> {
    if !pools.values().any(|pool| generator.selects(pool)) {
        let help = "give the pool this label; only `master` and `worker` have \
                    `pools.operator.machineconfiguration.openshift.io/NAME` by themselves";
        let field = FieldPath::new("spec").key(POOL_SELECTOR);
        let warning = Diagnostic::warning("the selector matches no pool", help);
        return Some(warning.at(generator.origin.location(&field)));
    }
    let selects_master = pools
        .get("master")
        .is_some_and(|pool| generator.selects(pool));
    if selects_master && generator.settings.contains_key(kubelet::STATIC_POD_PATH) {
        let field = FieldPath::new("spec.kubeletConfig").key(kubelet::STATIC_POD_PATH);
        let error = Diagnostic::error(
            "the control plane needs its static pods",
            "remove the field, or do not select `master`",
        );
        return Some(error.at(generator.origin.location(&field)));
    }
    None
}

fn name_is_taken(source: &Generator, name: &str) -> Diagnostic {
    let message = format!(
        "a MachineConfig that was not generated has the name {}",
        quoted(name)
    );
    let location = source.origin.location(&FieldPath::new("spec"));
    Diagnostic::error(message, "rename or remove that config").at(location)
}
