//! The order in which a rollout would update the nodes of a pool, and what it would do to each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::preview::{plan_for_machine, rollout_action, with_optional_overlay};
use crate::api::HOST_PART;
use crate::api::pilotlight::host_part;
use crate::k8s::reader::ClusterReader;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Action, HostOverlay, Rendered, UpdatePolicy, split_revision};
use crate::plan::Plan;
use crate::render::overlay::OverlayBuilder;
use crate::render::secrets::mark_overlay;
use crate::rollout::drain::DrainBlocker;
use crate::rollout::view::NodeView;
use crate::rollout::{Fleet, Node, Phase};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Schedule {
    pub waves: usize,
    /// The nodes that would be updated, in order.
    pub nodes: Vec<NodeUpdate>,
    /// The nodes that the rollout would not start on yet.
    pub left_out: Vec<NodeView>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeUpdate {
    pub name: String,
    pub wave: usize,
    /// What the rollout does to the node, which leaves out a reboot that stays pending. None if it is
    /// not known what the node runs.
    pub action: Option<Action>,
    pub blocked_by: Vec<String>,
}

/// What the agent of one node does with its next config.
enum Outcome {
    Applies(Action),
    /// The agent refuses the config for this reason, and disrupts nothing.
    Refuses(String),
}

impl Outcome {
    fn new(plan: &Plan, policy: &UpdatePolicy) -> Self {
        match plan.refusal() {
            Some(reason) => Self::Refuses(reason.to_owned()),
            None => Self::Applies(rollout_action(plan, policy)),
        }
    }
}

/// Makes schedules. It caches what it reads and plans, since thousands of nodes share a few configs.
pub(super) struct Scheduler<'a> {
    reader: &'a ClusterReader,
    /// The rendered configs that nodes run or pools target, by name.
    rendered: HashMap<String, Arc<Rendered>>,
    /// The stored overlays of Hosts, by name.
    overlays: HashMap<String, HostOverlay>,
    /// The plans between two rendered configs, by the names of the old and the new one, and by
    /// whether the node takes the base.
    plans: HashMap<(String, String, bool), Plan>,
    /// What would block the drain of each node. It is read only if some node is to be drained.
    drain_blockers: Option<BTreeMap<String, Vec<DrainBlocker>>>,
}

impl<'a> Scheduler<'a> {
    /// Reads the configs that these nodes run, and those named in `targets`.
    pub async fn new(reader: &'a ClusterReader, nodes: &[Node], targets: &[&str]) -> Result<Self> {
        let running = nodes.iter().filter_map(starting_revision);
        let mut names: BTreeSet<&str> =
            running.map(|revision| split_revision(revision).0).collect();
        names.extend(targets);
        let mut rendered = HashMap::new();
        for name in names {
            if let Some((config, _)) = reader.rendered(name).await? {
                rendered.insert(name.to_owned(), Arc::new(config));
            }
        }
        let mut overlays = HashMap::new();
        for object in reader.objects(&HOST_PART).await? {
            if let Ok(overlay) = host_part::from_object(&serde_json::to_value(object)?) {
                overlays.insert(overlay.name.clone(), overlay);
            }
        }
        Ok(Self {
            reader,
            rendered,
            overlays,
            plans: HashMap::new(),
            drain_blockers: None,
        })
    }

    /// Returns a rendered config that `new` has read.
    pub fn stored_config(&self, name: &str) -> Option<&Arc<Rendered>> {
        self.rendered.get(name)
    }

    /// Schedules the rollout of `wanted` through its pool.
    pub async fn schedule(
        &mut self,
        fleet: &Fleet,
        pool: &str,
        wanted: &Rendered,
        loaded: &LoadedManifests,
    ) -> Result<Schedule> {
        let policy = loaded.manifests.update_policy(pool);
        let builder = OverlayBuilder::for_rendered(wanted);
        let outcome_for = |scheduler: &mut Self, node: &Node| {
            let host = loaded.hosts.all.get(&node.name);
            let overlay = host.and_then(|host| builder.build(host).ok());
            let marks = &loaded.manifests.secret_marks;
            let overlay = overlay.map(|overlay| mark_overlay(overlay, marks));
            scheduler.outcome(node, wanted, overlay.as_ref(), &policy)
        };
        // Nodes that are out of service hold up only drains.
        let now = Timestamp::now();
        let (mut waves, mut left_out) = fleet.waves(pool, false, now);
        let needs_drain = waves
            .iter()
            .flatten()
            .any(|node| match outcome_for(self, node) {
                Some(Outcome::Applies(action)) => action >= Action::Drain,
                Some(Outcome::Refuses(_)) => false,
                None => true,
            });
        if needs_drain {
            (waves, left_out) = fleet.waves(pool, true, now);
        }
        let mut updates = Vec::new();
        for (index, wave) in waves.iter().enumerate() {
            for node in wave {
                let mut blocked_by = Vec::new();
                let action = match outcome_for(self, node) {
                    None => None,
                    Some(Outcome::Applies(action)) => Some(action),
                    Some(Outcome::Refuses(reason)) => {
                        blocked_by.push(format!("refused: {reason}"));
                        Some(Action::None)
                    }
                };
                let may_drain = action.is_none_or(|action| action >= Action::Drain);
                if may_drain && !fleet.is_single_node() {
                    blocked_by = self.describe_drain_blockers(&node.name).await?;
                }
                updates.push(NodeUpdate {
                    name: node.name.clone(),
                    wave: index + 1,
                    action,
                    blocked_by,
                });
            }
        }
        Ok(Schedule {
            waves: waves.len(),
            nodes: updates,
            left_out,
        })
    }

    async fn describe_drain_blockers(&mut self, node: &str) -> Result<Vec<String>> {
        let by_node = match &mut self.drain_blockers {
            Some(by_node) => by_node,
            unread => unread.insert(self.reader.drain_blockers().await?),
        };
        let blockers = by_node.get(node).into_iter().flatten();
        Ok(blockers
            .map(|blocker| format!("the drain {blocker}"))
            .collect())
    }

    /// Returns what the update does to this node, or None if what it runs is not stored any more.
    fn outcome(
        &mut self,
        node: &Node,
        wanted: &Rendered,
        wanted_overlay: Option<&HostOverlay>,
        policy: &UpdatePolicy,
    ) -> Option<Outcome> {
        let (current_name, current_overlay_name) = split_revision(starting_revision(node)?);
        let current = self.rendered.get(current_name)?;
        let pool_plan = self
            .plans
            .entry((
                current_name.to_owned(),
                wanted.name.clone(),
                node.takes_base,
            ))
            .or_insert_with(|| plan_for_machine(current, wanted, node.takes_base, policy));

        // The pool's plan holds for a node whose overlay stays, and sets nothing that the pool changes.
        let keeps_overlay =
            current_overlay_name == wanted_overlay.map(|overlay| overlay.name.as_str());
        let mut overlay_entries = wanted_overlay
            .iter()
            .flat_map(|overlay| &overlay.config.entries);
        let overlaps = overlay_entries
            .any(|(entry, _)| pool_plan.changes().any(|change| change.entry() == entry));
        if keeps_overlay && !overlaps {
            return Some(Outcome::new(pool_plan, policy));
        }

        let current_overlay = match current_overlay_name {
            Some(name) => Some(self.overlays.get(name)?),
            None => None,
        };
        let old = with_optional_overlay(current, current_overlay)?;
        let new = with_optional_overlay(wanted, wanted_overlay)?;
        let plan = plan_for_machine(&old, &new, node.takes_base, policy);
        Some(Outcome::new(&plan, policy))
    }
}

/// Returns the revision from which the node's next update starts. A failed node has rolled back.
fn starting_revision(node: &Node) -> Option<&str> {
    match &node.agent.current {
        Some(current) if node.agent.phase == Phase::Failed => Some(current),
        _ => node.target_revision(),
    }
}
