//! Decides whether one change to one object is denied, and warns of the disruption it would cause.
//!
//! The review renders and plans as a rollout would, before and after the change. Only an error that
//! the change introduces counts against it, and a deletion is never denied. So a broken cluster can
//! always be fixed.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::json;

use super::Request;
use crate::api::Dialect;
use crate::api::meta::TEMPLATE_ANNOTATION;
use crate::controller::objects::Objects;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Action, Diagnostic, Diagnostics, Host, Rendered, UpdatePolicy};
use crate::plan::{Machines, Plan};
use crate::render;

/// The API server cuts longer warnings off once there are many.
const MAX_WARNINGS: usize = 12;

pub(super) enum ReviewResult {
    Allow { warnings: Vec<String> },
    Deny { message: String },
}

/// What the cluster has besides the object under review.
pub(super) struct ReviewContext {
    dialect: Dialect,
    /// The other inputs of rendering. None until they have been listed; the object is then
    /// reviewed alone.
    others: Option<Vec<Arc<ParsedFile>>>,
    /// By pool.
    node_counts: BTreeMap<String, u64>,
    /// The ConfigMaps from which a join config is generated.
    pub cluster_info: Vec<ParsedFile>,
}

/// What a review has found so far.
#[derive(Default)]
struct Findings {
    diagnostics: Vec<Diagnostic>,
    /// Sentences on what the change would do to pools and nodes.
    effects: Vec<String>,
}

/// What a pool or a Host's node runs before and after the change.
struct Comparison {
    /// Names the nodes in a warning. None if there are no nodes.
    nodes: Option<String>,
    before: RenderResult,
    after: RenderResult,
}

/// None if there is no such pool, or the pool itself is invalid, or it selects no config.
type RenderResult = Option<Result<Rendered, Diagnostics>>;

impl ReviewContext {
    pub fn new(objects: &Objects, request: &Request) -> Self {
        let dialect = objects.dialect;
        let has_synced =
            objects.has_synced(dialect.config_kind()) && objects.has_synced(dialect.pool_kind());
        let others = objects
            .inputs()
            .filter(|(object, _)| {
                object.kind.name != request.kind.kind || object.name() != request.name
            })
            .map(|(_, file)| file.clone());
        let node_counts = objects
            .pools()
            .map(|pool| (pool.name().to_owned(), pool.status.node_count.unwrap_or(0)));
        Self {
            dialect,
            others: has_synced.then(|| others.collect()),
            node_counts: node_counts.collect(),
            cluster_info: Vec::new(),
        }
    }

    pub fn review(&self, request: &Request) -> ReviewResult {
        // It must be possible to remove a finalizer even from a broken object.
        if keeps_spec_and_labels(request) {
            return ReviewResult::Allow {
                warnings: Vec::new(),
            };
        }
        let parse = |object: &DynamicObject| ParsedFile::from_object(&json!(object));
        let old = request.old_object.as_ref().map(parse);
        let new = request.object.as_ref().map(parse);

        let mut findings = Findings::default();
        if let Some(new) = &new {
            findings.diagnostics.extend(new.all_diagnostics().cloned());
        }
        let is_valid_alone = !findings.diagnostics.iter().any(Diagnostic::is_error);
        if is_valid_alone && let Some(others) = &self.others {
            self.check_with_others(old.as_ref(), new.as_ref(), others, &mut findings);
        }

        let diagnostics = Diagnostics::new(findings.diagnostics);
        let is_deletion = new.is_none();
        if diagnostics.has_errors() && !is_deletion {
            let errors = Diagnostics::new(diagnostics.errors().cloned());
            let message = format!("\n{errors}");
            return ReviewResult::Deny { message };
        }
        let mut warnings = findings.effects;
        for diagnostic in diagnostics.iter() {
            warnings.push(format!("{diagnostic:#}").replace(char::is_control, " "));
        }
        warnings.truncate(MAX_WARNINGS);
        ReviewResult::Allow { warnings }
    }

    /// Compares the cluster that has the `old` object with the cluster that has the `new` one.
    fn check_with_others(
        &self,
        old: Option<&ParsedFile>,
        new: Option<&ParsedFile>,
        others: &[Arc<ParsedFile>],
        findings: &mut Findings,
    ) {
        let host = new.into_iter().chain(old).find_map(ParsedFile::host);
        // Of ten thousand other Hosts, only one that claims the same machine matters here.
        let others = others
            .iter()
            .map(Arc::as_ref)
            .filter(|other| match other.host() {
                Some(other_host) => host.is_some_and(|host| share_an_identifier(host, other_host)),
                None => true,
            });
        let before = self.load(others.clone().chain(old));
        let after = self.load(others.chain(new));

        findings.add_new_diagnostics(&before, &after);
        findings.add_emptied_pools(&before, &after);
        let comparisons = match host {
            Some(host) => vec![compare_host(host, &before, &after)],
            None => self.compare_pools(&before, &after),
        };
        for comparison in comparisons {
            findings.add_comparison(comparison, &after);
        }
    }

    fn load<'a>(&self, files: impl Iterator<Item = &'a ParsedFile>) -> LoadedManifests {
        LoadedManifests::from_cluster(files, Some(self.dialect))
            .with_join_configs(self.cluster_info.iter())
            .with_reference_warnings()
    }

    fn compare_pools(&self, before: &LoadedManifests, after: &LoadedManifests) -> Vec<Comparison> {
        let mut comparisons = Vec::new();
        for pool in after.manifests.pools() {
            let name = pool.name();
            let nodes = match self.node_counts.get(name) {
                None | Some(0) => None,
                Some(1) => Some(format!("1 node of pool {name}")),
                Some(count) => Some(format!("{count} nodes of pool {name}")),
            };
            comparisons.push(Comparison {
                nodes,
                before: render_pool(name, before),
                after: render_pool(name, after),
            });
        }
        comparisons
    }
}

impl Findings {
    fn add_new_diagnostics(&mut self, before: &LoadedManifests, after: &LoadedManifests) {
        for diagnostic in after.manifests.diagnostics.iter() {
            let mut known = before.manifests.diagnostics.iter();
            if !known.any(|known| known == diagnostic) {
                self.diagnostics.push(diagnostic.clone());
            }
        }
    }

    /// Warns of each pool that loses its last config.
    fn add_emptied_pools(&mut self, before: &LoadedManifests, after: &LoadedManifests) {
        for pool in after.manifests.pools() {
            let name = pool.name();
            let had_configs =
                has_pool(name, before) && before.manifests.require_configs(name).is_ok();
            if had_configs && after.manifests.require_configs(name).is_err() {
                self.effects.push(format!(
                    "this leaves pool {name} with no config, so it keeps serving its last good revision"
                ));
            }
        }
    }

    /// Adds the disruption that a changed config causes, or the errors of one that stops rendering.
    fn add_comparison(&mut self, comparison: Comparison, loaded: &LoadedManifests) {
        match (comparison.before, comparison.after) {
            (Some(Ok(before)), Some(Ok(after))) if before.name != after.name => {
                if let Some(nodes) = &comparison.nodes {
                    let policy = loaded.manifests.update_policy(after.pool());
                    self.effects
                        .extend(describe_effects(&before, &after, &policy, nodes));
                }
            }
            // The config did not render before either, so the change is not to blame.
            (Some(Err(_)), _) => {}
            (_, Some(Err(errors))) => self.diagnostics.extend(errors.errors().cloned()),
            _ => {}
        }
    }
}

/// Returns true if the request changes neither the spec nor the labels of an existing object.
fn keeps_spec_and_labels(request: &Request) -> bool {
    let Some(old) = &request.old_object else {
        return false;
    };
    let new = request.object.as_ref();
    let new_spec = new.and_then(|new| new.data.get("spec"));
    let new_labels = new.and_then(|new| new.metadata.labels.as_ref());
    old.data.get("spec") == new_spec
        && old.metadata.labels.as_ref() == new_labels
        && template_annotation(old) == new.and_then(template_annotation)
}

fn template_annotation(object: &DynamicObject) -> Option<&String> {
    let annotations = object.metadata.annotations.as_ref()?;
    annotations.get(TEMPLATE_ANNOTATION)
}

fn share_an_identifier(one: &Host, other: &Host) -> bool {
    let mut identifiers = one.identifiers.iter();
    identifiers.any(|identifier| identifier.is_among(&other.identifiers))
}

fn has_pool(name: &str, loaded: &LoadedManifests) -> bool {
    loaded.manifests.pools().any(|pool| pool.name() == name)
}

fn compare_host(host: &Host, before: &LoadedManifests, after: &LoadedManifests) -> Comparison {
    Comparison {
        nodes: Some(format!("the node {}, if it has joined", host.name())),
        before: render_host(host, before),
        after: render_host(host, after),
    }
}

fn render_pool(name: &str, loaded: &LoadedManifests) -> RenderResult {
    let is_usable = has_pool(name, loaded)
        && !loaded.broken_pools.contains_key(name)
        && loaded.manifests.require_configs(name).is_ok();
    is_usable.then(|| render::pool(&loaded.valid_only(), name))
}

/// Renders the pool of `host`, with the overlay that `loaded` has for a Host of that name, if any.
fn render_host(host: &Host, loaded: &LoadedManifests) -> RenderResult {
    let rendered = render_pool(&host.pool, loaded)?.ok()?;
    match loaded.hosts.all.get(host.name()) {
        Some(version) => {
            let marks = &loaded.manifests.secret_marks;
            Some(render::host::for_host(&rendered, version, marks))
        }
        None => Some(Ok(rendered)),
    }
}

/// Says what a change does to `nodes`, and what more it does to those that `join` provisioned. The
/// webhook reads no Nodes, so it cannot tell which those are.
fn describe_effects(
    before: &Rendered,
    after: &Rendered,
    policy: &UpdatePolicy,
    nodes: &str,
) -> Vec<String> {
    let plan = Machines::one(false).plan(before, after, policy);
    let mut effects = Vec::from_iter(describe_disruption(&plan, nodes));
    if !render::has_join_config(before) {
        return effects;
    }
    let with_base = Machines::one(true).plan(before, after, policy);
    let does_more = with_base.action() > plan.action() || with_base.refusal() != plan.refusal();
    if does_more && let Some(effect) = describe_disruption(&with_base, nodes) {
        effects.push(format!("where `join` provisioned the machine, {effect}"));
    }
    effects
}

/// Says what `plan` does to `nodes`. Returns None if it disturbs no pod.
fn describe_disruption(plan: &Plan, nodes: &str) -> Option<String> {
    if let Some(refusal) = plan.refusal() {
        return Some(format!("this will not reach {nodes} ({refusal})"));
    }
    let cause = plan.cause()?;
    if cause.action() < Action::Drain {
        return None;
    }
    let verb = if cause.action() == Action::Reboot {
        "reboots"
    } else {
        "drains"
    };
    Some(format!(
        "this {verb} {nodes} ({}: {})",
        cause.entry(),
        cause.reason()
    ))
}
