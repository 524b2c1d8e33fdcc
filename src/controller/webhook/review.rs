//! Whether one change to one object is refused, and what it would cost. It renders and plans as a rollout would.
//!
//! Only a fault that the change brings is held against it, and a deletion is never refused, so anything can be mended.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::api::Dialect;
use crate::controller::objects::{Body, Objects};
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Action, Diagnostic, Diagnostics, Host, Rendered};
use crate::plan::{self, Plan};
use crate::render;

/// The API server cuts longer warnings off once there are many.
const MAX_WARNINGS: usize = 12;

#[derive(Default)]
pub(super) struct Verdict {
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
}

/// All else that is in the cluster.
pub(super) struct Case {
    dialect: Dialect,
    /// None until the cluster has been read. The object is then judged alone.
    others: Option<Vec<Arc<ParsedFile>>>,
    /// By pool.
    nodes: BTreeMap<String, u64>,
}

impl Case {
    pub fn of(objects: &Objects, request: &Value) -> Self {
        let dialect = objects.dialect;
        let others = objects.inputs().filter(|(it, _)| {
            request["kind"]["kind"] != it.kind.name || request["name"] != it.name()
        });
        let readings = others.filter_map(|(object, _)| {
            if let Body::Input(it, _) = &object.body {
                Some(it.clone())
            } else {
                None
            }
        });
        let is_read = [dialect.config_kind(), dialect.pool_kind()]
            .iter()
            .all(|kind| objects.listed.contains(kind.name));
        let pools = objects.of(dialect.pool_kind());
        let nodes = pools.map(|pool| {
            (
                pool.name().to_owned(),
                pool.value["status"]["machineCount"].as_u64().unwrap_or(0),
            )
        });
        Self {
            dialect,
            others: is_read.then(|| readings.collect()),
            nodes: nodes.collect(),
        }
    }

    pub fn verdict(&self, request: &Value, facts: &[ParsedFile]) -> Verdict {
        let old = &request["oldObject"];
        let new = &request["object"];
        // A finalizer must come off even a broken object.
        if old["spec"] == new["spec"]
            && old["metadata"]["labels"] == new["metadata"]["labels"]
            && !old.is_null()
        {
            return Verdict::default();
        }
        let [old, new] = [old, new].map(|it| it.is_object().then(|| ParsedFile::from_object(&it)));
        let mut found: Vec<Diagnostic> = new
            .iter()
            .flat_map(ParsedFile::all_diagnostics)
            .cloned()
            .collect();
        let mut warnings = Vec::new();
        if let Some(others) = self
            .others
            .as_ref()
            .filter(|_| !found.iter().any(Diagnostic::is_error))
        {
            let host = new.iter().chain(&old).find_map(ParsedFile::host);
            // Of ten thousand Hosts, only one that claims the same machine matters here.
            let is_rival = |other: &Host| {
                host.is_some_and(|own| {
                    own.identifiers
                        .iter()
                        .any(|it| other.identifiers.contains(it))
                })
            };
            let others = others
                .iter()
                .map(Arc::as_ref)
                .filter(|other| other.host().is_none_or(is_rival));
            let [before, after] = [&old, &new].map(|own| {
                LoadedManifests::from_cluster(others.clone().chain(own), Some(self.dialect))
                    .with_bases(facts.iter())
                    .warn_of_unselected()
            });
            let is_new = |it: &&Diagnostic| {
                before
                    .manifests
                    .diagnostics
                    .iter()
                    .all(|known| known != *it)
            };
            found.extend(after.manifests.diagnostics.iter().filter(is_new).cloned());
            for pool in after.manifests.pools() {
                let had_configs = before
                    .manifests
                    .pools()
                    .any(|known| known.name() == pool.name())
                    && before.manifests.require_configs(pool.name()).is_ok();
                if had_configs && after.manifests.require_configs(pool.name()).is_err() {
                    let name = pool.name();
                    warnings.push(format!(
                        "this leaves pool {name} with no config, so it keeps its last good one"
                    ));
                }
            }
            for (subject, [then, now]) in self.subjects(host, [&before, &after]) {
                match (then, now) {
                    (Some(Ok(then)), Some(Ok(now))) if then.name != now.name => {
                        let cost = cost(&plan::between(&then, &now, &after.manifests));
                        warnings.extend(subject.zip(cost).map(|(subject, (verb, why))| {
                            format!("this {verb} {subject} ({why})")
                        }));
                    }
                    (Some(Err(_)), _) => {}
                    (_, Some(Err(errors))) => found.extend(errors.errors().cloned()),
                    _ => {}
                }
            }
        }
        let found = Diagnostics::of(found);
        let (errors, doubts): (Vec<_>, Vec<_>) =
            found.iter().partition(|it| it.is_error() && new.is_some());
        warnings.extend(
            doubts
                .into_iter()
                .map(|doubt| format!("{doubt:#}").replace(char::is_control, " ")),
        );
        warnings.truncate(MAX_WARNINGS);
        let errors = Diagnostics::of(errors.into_iter().cloned());
        errors.has_errors().then(|| format!("\n{errors}")).map_or(
            Verdict {
                refusal: None,
                warnings,
            },
            Verdict::refusing,
        )
    }

    /// The nodes that the change may concern, if there are any, each with what they run before and after it.
    fn subjects(
        &self,
        host: Option<&Host>,
        inventories: [&LoadedManifests; 2],
    ) -> Vec<(Option<String>, [Outcome; 2])> {
        let pool = |inventory: &LoadedManifests, name: &str| {
            let is_usable = inventory.manifests.pools().any(|it| it.name() == name)
                && !inventory.broken_pools.contains_key(name)
                && inventory.manifests.require_configs(name).is_ok();
            is_usable.then(|| render::pool(&inventory.valid_only(), name))
        };
        if let Some(host) = host {
            let of_host = |inventory: &LoadedManifests| match (
                inventory.hosts.all.get(host.name()),
                pool(inventory, &host.pool)?.ok()?,
            ) {
                (Some(own), rendered) => Some(render::host::apply_overlay(&rendered, &own.part)),
                (None, rendered) => Some(Ok(rendered)),
            };
            return vec![(
                Some(format!("the node {}, if it has joined", host.name())),
                inventories.map(of_host),
            )];
        }
        let of_pool = |name: &str| {
            let count = self.nodes.get(name).copied().filter(|count| *count > 0);
            let nodes = count.map(|count| {
                format!(
                    "{count} node{} of pool {name}",
                    if count == 1 { "" } else { "s" }
                )
            });
            (nodes, inventories.map(|inventory| pool(inventory, name)))
        };
        inventories[1]
            .manifests
            .pools()
            .map(|pool| of_pool(pool.name()))
            .collect()
    }
}

/// None where there is no such pool, or it is broken by itself, or it selects no config.
type Outcome = Option<Result<Rendered, Diagnostics>>;

/// None for a change that disturbs no pod.
fn cost(plan: &Plan) -> Option<(&'static str, String)> {
    if let Some(refusal) = plan.refusal() {
        return Some(("will not reach", refusal.to_owned()));
    }
    let cause = plan
        .cause()
        .filter(|cause| cause.action() >= Action::Drain)?;
    Some((
        if cause.action() == Action::Reboot {
            "reboots"
        } else {
            "drains"
        },
        format!("{}: {}", cause.entry(), cause.reason()),
    ))
}

impl Verdict {
    fn refusing(message: String) -> Self {
        Self {
            refusal: Some(message),
            warnings: Vec::new(),
        }
    }
}
