//! The objects of one kind that select a pool, into one MachineConfig.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::object::SELECTOR;
use super::{GENERATED_FROM, GeneratedFrom, Generator, crio, kubelet};
use crate::api::Kind;
use crate::api::openshift::config::GENERATED_BY;
use crate::api::openshift::generator_kinds::{CONTAINER_RUNTIME, KUBELET};
use crate::api::openshift::{CONFIG, ROLE, read_config};
use crate::document::{self, FieldPath, quoted};
use crate::model::{Config, Diagnostic, Origin, Pool, Strictness};

/// A MachineConfig for a controller to store.
#[derive(Debug, Clone)]
pub(crate) struct Generated {
    pub name: String,
    pub manifest: Value,
    pub kind: &'static Kind,
    /// The names of the objects that contribute, in the order in which they combine.
    pub sources: Vec<String>,
}

/// What to say in the status of a KubeletConfig or a ContainerRuntimeConfig.
#[derive(Debug, Clone)]
pub(crate) struct GeneratorOutcome {
    pub kind: &'static Kind,
    pub name: String,
    pub fault: Option<String>,
}

/// A generated config, and what it depends on.
#[derive(Debug, Clone)]
pub(crate) struct GeneratedConfig {
    pub config: Arc<Config>,
    pub manifest: Value,
    /// The objects that contribute, and the pool whose labels they match.
    pub inputs: Vec<Origin>,
    pub generated_from: GeneratedFrom,
}

#[derive(Default)]
pub(crate) struct Generation {
    pub generated: Vec<Generated>,
    pub products: Vec<GeneratedConfig>,
    pub outcomes: Vec<GeneratorOutcome>,
    pub diagnostics: Vec<Diagnostic>,
}

/// An object, with the first reason why it does not apply as written.
type Candidate<'a> = (&'a Generator, Option<Diagnostic>);

/// `objects` come with their first errors. `is_taken` tells the names of configs that must not be replaced.
pub(crate) fn generate(
    objects: &[Candidate<'_>],
    pools: &[Arc<Pool>],
    memories: &[&GeneratedFrom],
    is_taken: impl Fn(&str) -> bool,
) -> Generation {
    let mut generation = Generation::default();
    let pools: BTreeMap<&str, &Pool> = pools
        .iter()
        .rev()
        .map(|pool| (pool.name(), pool.as_ref()))
        .collect();
    for (kind, suffix) in [
        (&KUBELET, "kubelet"),
        (&CONTAINER_RUNTIME, "containerruntime"),
    ] {
        let mut by_name = BTreeMap::new();
        for (object, error) in objects
            .iter()
            .filter(|(object, _)| object.kind.name == kind.name)
        {
            let fault = error
                .clone()
                .or_else(|| generation.note(misfit(object, &pools)));
            by_name.insert(object.origin.name.as_str(), (*object, fault));
        }
        let mut faults = BTreeMap::new();
        for pool in pools.values() {
            let name = format!("99-{}-generated-{suffix}", pool.name());
            let memory = memories
                .iter()
                .rfind(|memory| memory.config == name)
                .copied();
            let sources: Vec<_> = by_name
                .values()
                .filter_map(|object| contribution(object, pool, memory))
                .collect();
            if is_taken(&name) {
                for source in &sources {
                    faults.insert(
                        source.origin.name.clone(),
                        generation.note(Some(name_is_taken(source, &name))),
                    );
                }
            } else if !sources.is_empty() {
                generation.add(kind, name, pool, &sources);
            }
        }
        generation
            .outcomes
            .extend(by_name.into_iter().map(|(name, (_, fault))| {
                let fault = fault.or_else(|| faults.remove(name).flatten());
                GeneratorOutcome {
                    kind,
                    name: name.to_owned(),
                    fault: fault.map(|fault| format!("{fault:#}")),
                }
            }));
    }
    generation
}

impl Generation {
    fn note(&mut self, diagnostic: Option<Diagnostic>) -> Option<Diagnostic> {
        self.diagnostics.extend(diagnostic.clone());
        diagnostic
    }

    fn add(&mut self, kind: &'static Kind, name: String, pool: &Pool, sources: &[Generator]) {
        let settings = sources.iter().map(|source| &source.settings);
        let storage = match kind.name == KUBELET.name {
            true => kubelet::storage(pool.name(), settings),
            false => crio::storage(pool.name(), settings),
        };
        let manifest = json!({
            "apiVersion": CONFIG.api_version(),
            "kind": CONFIG.name,
            "metadata": {
                "name": name,
                "labels": {ROLE: pool.name()},
                "annotations": {GENERATED_BY: "pilotlight", GENERATED_FROM: GeneratedFrom::new(&name, sources).to_annotation()},
            },
            "spec": {"config": {"ignition": {"version": "3.2.0"}, "storage": storage}},
        });
        let text = manifest.to_string();
        let nodes = document::parse(&text).unwrap_or_default();
        let Some(node) = nodes.first() else {
            let error = Diagnostic::error(
                "the generated config is too large",
                "set less in the pool's objects",
            );
            return self
                .diagnostics
                .push(error.at(pool.origin.place(&FieldPath::default())));
        };
        let read = read_config(node, None, Strictness::Strict);
        self.diagnostics.extend(read.diagnostics);
        let inputs = sources
            .iter()
            .map(|source| &source.origin)
            .chain([&pool.origin])
            .cloned()
            .collect();
        self.products.push(GeneratedConfig {
            config: Arc::new(read.object),
            manifest: manifest.clone(),
            inputs,
            generated_from: GeneratedFrom::new(&name, sources),
        });
        let sources = sources
            .iter()
            .map(|source| source.origin.name.clone())
            .collect();
        self.generated.push(Generated {
            name,
            manifest,
            kind,
            sources,
        });
    }
}

/// An invalid object's selector cannot be trusted either, so it stays in the pools that remember it.
fn contribution(
    (object, fault): &Candidate<'_>,
    pool: &Pool,
    memory: Option<&GeneratedFrom>,
) -> Option<Generator> {
    if fault.as_ref().is_some_and(Diagnostic::is_error) {
        let last_good = memory?.recall(object.kind, &object.origin.name)?;
        return Some(Generator {
            origin: object.origin.clone(),
            ..last_good
        });
    }
    object
        .pools
        .matches(&pool.labels)
        .then(|| (*object).clone())
}

/// A fault that shows only beside the pools.
fn misfit(object: &Generator, pools: &BTreeMap<&str, &Pool>) -> Option<Diagnostic> {
    let selects = |pool: &&Pool| object.pools.matches(&pool.labels);
    if !pools.values().any(selects) {
        let help = "give the pool this label; only `master` and `worker` have `pools.operator.machineconfiguration.openshift.io/NAME` by themselves";
        let place = object.origin.place(&FieldPath::of("spec").key(SELECTOR));
        return Some(Diagnostic::warning("the selector matches no pool", help).at(place));
    }
    (object.settings.contains_key(kubelet::STATIC_PODS) && pools.get("master").is_some_and(selects))
        .then(|| {
            Diagnostic::error(
                "the control plane needs its static pods",
                "remove the field, or do not select `master`",
            )
            .at(object
                .origin
                .place(&FieldPath::of("spec.kubeletConfig").key(kubelet::STATIC_PODS)))
        })
}

fn name_is_taken(source: &Generator, name: &str) -> Diagnostic {
    let message = format!(
        "a MachineConfig that was not generated has the name {}",
        quoted(name)
    );
    Diagnostic::error(message, "rename or remove that config")
        .at(source.origin.place(&FieldPath::of("spec")))
}
