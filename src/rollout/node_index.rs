//! An index of one pool's nodes, grouped by state and sorted in the order in which they update.
//!
//! The index is updated as each node changes, so a decision costs the same in a pool of five
//! thousand nodes as in a pool of five.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::node::{Node, Phase, ZONE};
use super::outage::OutageQueue;

/// Where a node stands in its pool's rollout. Each node is in exactly one class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NodeClass {
    /// Holds a slot: its update is in progress, or has failed.
    Updating,
    /// Holds a slot: it has been given a revision, but no agent has ever reported.
    Offered,
    /// Holds a slot: it is out of service for another reason than its config, or is coming back.
    InOutage,
    /// Is drained for maintenance or retirement. The pool's counts leave it out.
    SetAside,
    /// Is NotReady, or has been cordoned by someone else.
    OutOfService,
    /// Its agent reports a failure, with no update in progress.
    Drifted,
    /// Its agent requests a drain, and it holds no slot.
    DrainRequested,
    /// Is outdated, and waits for a slot.
    Waiting,
    /// No agent has reported, and the target has been offered already.
    NoAgent,
    Paused,
    /// Its Host keeps it from updating.
    Blocked,
    UpToDate,
}

impl NodeClass {
    /// The classes that count against `maxUnavailable`.
    pub const UNAVAILABLE: [Self; 5] = [
        Self::Updating,
        Self::Offered,
        Self::InOutage,
        Self::OutOfService,
        Self::Drifted,
    ];

    /// Returns the class of a node in a pool with this target. The first rule that applies wins.
    pub fn classify(node: &Node, target: Option<&str>) -> Self {
        let is_outdated = node.is_outdated(target);
        let has_no_agent = node.agent.phase == Phase::Silent;
        let has_failed = node.agent.phase == Phase::Failed;
        let ignored_revision = node.desired.ignored_revision.as_deref();

        if node.is_set_aside() {
            Self::SetAside
        } else if node.desired.outage.is_some() {
            Self::InOutage
        } else if has_no_agent && node.has_pending_update() {
            Self::Offered
        } else if node.holds_slot() {
            Self::Updating
        } else if !node.is_in_service() {
            Self::OutOfService
        } else if node.is_paused && (is_outdated || has_failed) {
            Self::Paused
        } else if node.requests_drain_unprompted() && node.must_not_reboot() {
            Self::Blocked
        } else if node.requests_drain_unprompted() {
            Self::DrainRequested
        } else if node.is_blocked() && is_outdated {
            Self::Blocked
        } else if has_failed {
            Self::Drifted
        } else if has_no_agent && (!is_outdated || node.should_run(ignored_revision, target)) {
            Self::NoAgent
        } else if node.is_blocked() {
            Self::Blocked
        } else if is_outdated {
            Self::Waiting
        } else {
            Self::UpToDate
        }
    }
}

/// Sorts nodes in the order in which they update: zone by zone, the oldest first.
///
/// The order of the fields is the order of comparison.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueKey {
    /// A node with no agent may never respond, so nodes with an agent go first.
    has_no_agent: bool,
    /// The controller's node goes late, so that the controller is interrupted only once.
    runs_controller: bool,
    has_no_zone: bool,
    zone: String,
    created: Timestamp,
    pub name: String,
}

impl QueueKey {
    pub fn new(node: &Node, runs_controller: bool) -> Self {
        let zone = node.labels.get(ZONE);
        Self {
            has_no_agent: node.agent.phase == Phase::Silent,
            runs_controller,
            has_no_zone: zone.is_none(),
            zone: zone.cloned().unwrap_or_default(),
            created: node.created,
            name: node.name.clone(),
        }
    }
}

/// How many nodes are in each state. One node can be counted in several fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub all: usize,
    /// Nodes that run the target, with the right overlay.
    pub on_target: usize,
    /// Nodes in `on_target` whose agent is done, and that have no other revision to apply.
    pub done: usize,
    /// Nodes in `done` that are Ready and not cordoned.
    pub ready: usize,
    /// Nodes that run the target with any overlay, or have been told to.
    pub assigned: usize,
    /// Nodes in `assigned` that are done and Ready. A node whose reboot is pending is left out,
    /// since it has proved nothing yet.
    pub healthy: usize,
    /// Nodes that count against `maxUnavailable`.
    pub unavailable: usize,
    /// Nodes where no agent has reported, other than those that count against `maxUnavailable`.
    pub no_agent: usize,
    pub working: usize,
    pub failed: usize,
    pub cordoned: usize,
    pub draining: usize,
    pub awaiting_reboot: usize,
    pub on_trial: usize,
    /// Nodes whose agent could not make some change, and keeps trying.
    pub with_unapplied_change: usize,
    /// Nodes that are drained for maintenance or retirement. No other field counts them.
    pub set_aside: usize,
    /// Nodes in `unavailable` that still serve, since their drain has not begun.
    pub awaiting_drain: usize,
    /// Nodes in `unavailable` that have no part in the rollout, and so hold up only drains.
    pub bystanders: usize,
    /// Nodes in `bystanders` that are NotReady with the target, which may be the cause.
    pub unready_on_target: usize,
    /// Nodes whose outage is wanted and has not begun.
    pub awaiting_outage: usize,
    /// Nodes whose last OS update has failed.
    pub failed_os_updates: usize,
}

impl Counts {
    /// Returns the counts of a single node, each of which is 0 or 1.
    fn for_node(node: &Node, class: NodeClass, target: Option<&str>) -> Self {
        if class == NodeClass::SetAside {
            return Self {
                set_aside: 1,
                ..Self::default()
            };
        }
        let phase = node.agent.phase;
        let is_bystander = matches!(class, NodeClass::OutOfService | NodeClass::InOutage)
            && phase != Phase::Failed
            && !node.has_pending_update();
        let runs_target = target.is_some_and(|target| node.runs(target));
        let is_unavailable = NodeClass::UNAVAILABLE.contains(&class);
        let is_on_target = node.should_run(node.agent.current.as_deref(), target);
        let is_idle = !node.has_pending_update() && phase == Phase::Done;
        let is_done = is_on_target && is_idle;
        let is_healthy = runs_target && is_idle && node.is_ready && !node.agent.awaits_reboot;
        Self {
            all: 1,
            on_target: is_on_target.into(),
            done: is_done.into(),
            ready: (is_done && node.is_in_service()).into(),
            assigned: target.is_some_and(|target| node.is_assigned(target)).into(),
            healthy: is_healthy.into(),
            unavailable: is_unavailable.into(),
            no_agent: (phase == Phase::Silent && !is_unavailable).into(),
            working: (phase == Phase::Working).into(),
            failed: (phase == Phase::Failed).into(),
            cordoned: (node.is_cordoned || node.desired.cordoned_by_us).into(),
            draining: node.desired.drain_since.is_some().into(),
            awaiting_reboot: node.agent.awaits_reboot.into(),
            on_trial: node.agent.is_on_trial.into(),
            with_unapplied_change: node.agent.owed.is_some().into(),
            set_aside: 0,
            awaiting_drain: (class == NodeClass::Updating && node.serves_until_its_drain()).into(),
            bystanders: is_bystander.into(),
            unready_on_target: (is_bystander
                && runs_target
                && !node.is_ready
                && !node.holds_slot())
            .into(),
            awaiting_outage: (node.desired.outage.is_none() && node.wanted_outage().is_some())
                .into(),
            failed_os_updates: node.agent.failed_os_update.is_some().into(),
        }
    }

    /// Combines two sets of counts, field by field.
    pub fn combine(self, other: Self, operation: fn(usize, usize) -> usize) -> Self {
        Self {
            all: operation(self.all, other.all),
            on_target: operation(self.on_target, other.on_target),
            done: operation(self.done, other.done),
            ready: operation(self.ready, other.ready),
            assigned: operation(self.assigned, other.assigned),
            healthy: operation(self.healthy, other.healthy),
            unavailable: operation(self.unavailable, other.unavailable),
            no_agent: operation(self.no_agent, other.no_agent),
            working: operation(self.working, other.working),
            failed: operation(self.failed, other.failed),
            cordoned: operation(self.cordoned, other.cordoned),
            draining: operation(self.draining, other.draining),
            awaiting_reboot: operation(self.awaiting_reboot, other.awaiting_reboot),
            on_trial: operation(self.on_trial, other.on_trial),
            with_unapplied_change: operation(
                self.with_unapplied_change,
                other.with_unapplied_change,
            ),
            set_aside: operation(self.set_aside, other.set_aside),
            awaiting_drain: operation(self.awaiting_drain, other.awaiting_drain),
            bystanders: operation(self.bystanders, other.bystanders),
            unready_on_target: operation(self.unready_on_target, other.unready_on_target),
            awaiting_outage: operation(self.awaiting_outage, other.awaiting_outage),
            failed_os_updates: operation(self.failed_os_updates, other.failed_os_updates),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct NodeIndex {
    by_class: BTreeMap<NodeClass, BTreeSet<Arc<QueueKey>>>,
    /// The nodes whose outage could begin, by their queue and by whether they need a slot.
    by_outage: BTreeMap<(OutageQueue, bool), BTreeSet<Arc<QueueKey>>>,
    pub counts: Counts,
    /// How many nodes run each rendered config.
    pub running: NameCounts,
}

impl NodeIndex {
    pub fn insert(&mut self, node: &Node, key: &Arc<QueueKey>, target: Option<&str>) {
        let class = NodeClass::classify(node, target);
        self.by_class.entry(class).or_default().insert(key.clone());
        if let Some(queue) = node.outage_queue() {
            let queue = (queue, node.is_in_service());
            self.by_outage.entry(queue).or_default().insert(key.clone());
        }
        let added = Counts::for_node(node, class, target);
        self.counts = self.counts.combine(added, |total, added| total + added);
        if let Some(rendered) = node.current_rendered() {
            self.running.add(rendered);
        }
    }

    /// Removes a node. The arguments must be those that it was inserted with.
    pub fn remove(&mut self, node: &Node, key: &Arc<QueueKey>, target: Option<&str>) {
        let class = NodeClass::classify(node, target);
        self.by_class.entry(class).or_default().remove(key);
        for keys in self.by_outage.values_mut() {
            keys.remove(key);
        }
        let removed = Counts::for_node(node, class, target);
        self.counts = self
            .counts
            .combine(removed, |total, removed| total - removed);
        if let Some(rendered) = node.current_rendered() {
            self.running.remove(rendered);
        }
    }

    /// Returns the names of the nodes in a class, in queue order.
    pub fn names(&self, class: NodeClass) -> impl Iterator<Item = &str> {
        let keys = self.by_class.get(&class).into_iter().flatten();
        keys.map(|key| key.name.as_str())
    }

    /// Returns the names of the nodes in several classes, one class after another.
    pub fn names_in(&self, classes: &[NodeClass]) -> impl Iterator<Item = &str> {
        classes.iter().flat_map(|class| self.names(*class))
    }

    /// Returns each queue for an outage, whether its nodes need a slot, and their names in order.
    pub fn outage_queues(
        &self,
    ) -> impl Iterator<Item = (OutageQueue, bool, impl Iterator<Item = &str>)> {
        self.by_outage.iter().map(|(&(queue, needs_slot), keys)| {
            (queue, needs_slot, keys.iter().map(|key| key.name.as_str()))
        })
    }

    pub fn all_names(&self) -> impl Iterator<Item = &str> {
        let keys = self.by_class.values().flatten();
        keys.map(|key| key.name.as_str())
    }

    pub fn count(&self, class: NodeClass) -> usize {
        self.by_class.get(&class).map_or(0, BTreeSet::len)
    }
}

/// A reference count for each name. A name is dropped when its count reaches zero.
#[derive(Debug, Default)]
pub(super) struct NameCounts(BTreeMap<String, usize>);

impl NameCounts {
    pub fn add(&mut self, name: &str) {
        *self.0.entry(name.to_owned()).or_default() += 1;
    }

    pub fn remove(&mut self, name: &str) {
        match self.0.get_mut(name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.0.remove(name);
            }
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.iter().map(|(name, count)| (name.as_str(), *count))
    }
}
