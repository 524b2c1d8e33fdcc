//! A pool's nodes, sorted by how they stand. It is kept up as nodes change, so that a decision
//! costs the same in a pool of five thousand as in one of five.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::node::{Node, Phase};
use crate::model::split_revision;

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    /// It holds a slot: it is on its way to a revision, or failed on the way.
    Updating,
    /// It holds a slot, and its agent has never reported.
    Offered,
    /// NotReady, or cordoned by someone else.
    Unavailable,
    /// Its agent reports a failure, with no update under way.
    Drifted,
    /// It wants a drain, and holds no slot.
    Asking,
    Waiting,
    /// It did not take up the target when that was offered.
    Silent,
    Paused,
    /// What it should run cannot be told.
    Held,
    Settled,
}

impl Standing {
    /// Those that count against the budget.
    pub const OUT: [Self; 4] = [
        Self::Updating,
        Self::Offered,
        Self::Unavailable,
        Self::Drifted,
    ];

    pub fn of(node: &Node, target: Option<&str>) -> Self {
        let is_behind = node.is_behind(target);
        match node.agent.phase {
            Phase::Silent if node.has_order() => Self::Offered,
            _ if node.holds_slot() => Self::Updating,
            _ if !node.is_in_service() => Self::Unavailable,
            phase if node.is_paused && (is_behind || phase == Phase::Failed) => Self::Paused,
            _ if node.asks_unbidden() && node.must_not_reboot() => Self::Held,
            _ if node.asks_unbidden() => Self::Asking,
            _ if node.is_held() && is_behind => Self::Held,
            Phase::Failed => Self::Drifted,
            Phase::Silent
                if !is_behind || node.wants(node.orders.unanswered.as_deref(), target) =>
            {
                Self::Silent
            }
            _ if node.is_held() => Self::Held,
            _ if is_behind => Self::Waiting,
            _ => Self::Settled,
        }
    }
}

/// A node's place in the queue: zone by zone, the oldest first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    /// A node with no agent may never answer, so those with one go before it.
    is_silent: bool,
    /// The controller's own node goes late, so that the controller is interrupted once.
    runs_controller: bool,
    has_no_zone: bool,
    zone: String,
    created: Timestamp,
    pub name: String,
}

impl Turn {
    pub fn of(node: &Node, runs_controller: bool) -> Self {
        let zone = node.labels.get(ZONE);
        Self {
            is_silent: node.agent.phase == Phase::Silent,
            runs_controller,
            has_no_zone: zone.is_none(),
            zone: zone.cloned().unwrap_or_default(),
            created: node.created,
            name: node.name.clone(),
        }
    }
}

/// How many nodes are in each state. A node can be in several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub all: usize,
    /// The target is what they run.
    pub on_target: usize,
    /// Of those, the ones that are done and are going nowhere else.
    pub done: usize,
    /// Of those, the ones in service.
    pub ready: usize,
    /// They have its rendered config, with any Host's part, or are on their way to it.
    pub reached: usize,
    /// Of those, the ones that are done and Ready. A node whose reboot is pending has proved nothing yet.
    pub healthy: usize,
    /// They count against the budget.
    pub out: usize,
    /// Their agent has not reported, and they are not out.
    pub silent: usize,
    pub working: usize,
    pub failed: usize,
    pub cordoned: usize,
    pub draining: usize,
    pub awaiting_reboot: usize,
    pub on_trial: usize,
    /// Their agent could not make some change, and keeps trying.
    pub owing: usize,
}

impl Counts {
    fn of(node: &Node, standing: Standing, target: Option<&str>) -> Self {
        let phase = node.agent.phase;
        let is_out = Standing::OUT.contains(&standing);
        let is_on_target = node.wants(node.agent.current.as_deref(), target);
        let is_at_rest = !node.has_order() && phase == Phase::Done;
        let is_done = is_on_target && is_at_rest;
        let is_well = is_at_rest && node.is_ready && !node.agent.awaits_reboot;
        Self {
            all: 1,
            on_target: is_on_target.into(),
            done: is_done.into(),
            ready: (is_done && node.is_in_service()).into(),
            reached: target.is_some_and(|target| node.has_reached(target)).into(),
            healthy: (target.is_some_and(|target| node.runs(target)) && is_well).into(),
            out: is_out.into(),
            silent: (phase == Phase::Silent && !is_out).into(),
            working: (phase == Phase::Working).into(),
            failed: (phase == Phase::Failed).into(),
            cordoned: (node.is_cordoned || node.orders.cordoned).into(),
            draining: node.orders.drain_since.is_some().into(),
            awaiting_reboot: node.agent.awaits_reboot.into(),
            on_trial: node.agent.is_on_trial.into(),
            owing: node.agent.owed.is_some().into(),
        }
    }

    pub fn with(self, other: Self, combine: fn(usize, usize) -> usize) -> Self {
        macro_rules! each {
            ($($count:ident),*) => { Self { $($count: combine(self.$count, other.$count)),* } };
        }
        each!(
            all,
            on_target,
            done,
            ready,
            reached,
            healthy,
            out,
            silent,
            working,
            failed,
            cordoned,
            draining,
            awaiting_reboot,
            on_trial,
            owing
        )
    }
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    by_standing: BTreeMap<Standing, BTreeSet<Arc<Turn>>>,
    pub counts: Counts,
    /// How many nodes run each rendered config.
    pub revisions: Tally,
}

impl Roster {
    pub fn enter(&mut self, node: &Node, turn: &Arc<Turn>, target: Option<&str>) {
        let standing = Standing::of(node, target);
        self.by_standing
            .entry(standing)
            .or_default()
            .insert(turn.clone());
        self.counts = self
            .counts
            .with(Counts::of(node, standing, target), |all, one| all + one);
        self.revisions.add(rendered_config(node));
    }

    /// With the same arguments as it was entered with.
    pub fn leave(&mut self, node: &Node, turn: &Arc<Turn>, target: Option<&str>) {
        let standing = Standing::of(node, target);
        self.by_standing.entry(standing).or_default().remove(turn);
        self.counts = self
            .counts
            .with(Counts::of(node, standing, target), |all, one| all - one);
        self.revisions.remove(rendered_config(node));
    }

    /// In turn.
    pub fn names(&self, standing: Standing) -> impl Iterator<Item = &str> + Clone {
        self.by_standing
            .get(&standing)
            .into_iter()
            .flatten()
            .map(|turn| turn.name.as_str())
    }

    pub fn all_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.by_standing
            .values()
            .flatten()
            .map(|turn| turn.name.as_str())
    }

    pub fn count(&self, standing: Standing) -> usize {
        self.by_standing.get(&standing).map_or(0, BTreeSet::len)
    }
}

fn rendered_config(node: &Node) -> Option<&str> {
    node.agent
        .current
        .as_deref()
        .map(|revision| split_revision(revision).0)
}

#[derive(Debug, Default)]
pub(super) struct Tally(pub BTreeMap<String, usize>);

impl Tally {
    pub fn add(&mut self, name: Option<&str>) {
        if let Some(name) = name {
            *self.0.entry(name.to_owned()).or_default() += 1;
        }
    }

    pub fn remove(&mut self, name: Option<&str>) {
        let Some(name) = name else { return };
        match self.0.get_mut(name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.0.remove(name),
        }
    }
}
