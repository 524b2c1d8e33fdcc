//! One row for each node of a pool, for `status` and the fleet page: what the node is doing, since
//! when, and what it waits for.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::admit_outage::OutageWait;
use super::evaluate::RolloutPhase;
use super::fleet::Fleet;
use super::node::{Node, Phase, ZONE};
use super::node_index::NodeClass;
use super::outage::{HostOutage, Outage, OutageCause};
use super::pool::IndexedPool;
use super::quorum::QUORUM_MESSAGE;
use super::waiting::window_clause;

/// What a node is doing, the most serious first. Users see the names of the variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Failed,
    Draining,
    Applying,
    Rebooting,
    /// The node's update is on trial, or the node is a canary.
    Proving,
    Unavailable,
    /// The node is drained for maintenance or retirement, and its pool goes on without it.
    Maintenance,
    /// The node is paused, is blocked by its Host, or matches several pools.
    #[serde(rename = "held")]
    Blocked,
    /// No agent has reported.
    Silent,
    Waiting,
    /// The node has the target and serves, but a reboot or a change is still to be made.
    Pending,
    Done,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeView {
    pub name: String,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The revision that the node runs. It is left out for a node that is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<String>,
    #[serde(flatten)]
    pub versions: Versions,
}

/// What a machine runs besides its config, as far as that is known.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Versions {
    /// The name and version of the OS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<String>,
}

impl Node {
    pub fn versions(&self) -> Versions {
        let known = |text: &String| (!text.is_empty()).then(|| text.clone());
        Versions {
            os: known(&self.os),
            kubelet: known(&self.kubelet_version),
        }
    }
}

/// A node's state, and what keeps it there.
struct Activity {
    state: State,
    blocked_by: Option<String>,
}

impl Activity {
    fn new(state: State, blocked_by: Option<String>) -> Self {
        Self { state, blocked_by }
    }

    fn blocked(state: State, reason: &str) -> Self {
        Self::new(state, Some(reason.to_owned()))
    }
}

impl Fleet {
    /// Returns the pool's nodes sorted by state, and within a state in queue order.
    ///
    /// `target_since` is when the pool got its target.
    pub fn node_views(
        &self,
        pool: &str,
        target_since: Option<Timestamp>,
        now: Timestamp,
    ) -> Vec<NodeView> {
        let Some(pool) = self.pools.get(pool) else {
            return Vec::new();
        };
        let busy_zones = if pool.spec.one_zone_at_a_time {
            self.busy_zones(pool)
        } else {
            BTreeSet::new()
        };
        let mut views = Vec::new();
        for node in self.nodes_named(pool.members.all_names()) {
            let activity = self.activity_in_pool(node, pool, &busy_zones, now);
            views.push(node_view(node, activity, target_since));
        }
        for node in self.nodes_named(pool.overlapping.all_names()) {
            let activity = Activity::new(State::Blocked, self.describe_overlap(&node.name));
            views.push(node_view(node, activity, target_since));
        }
        views.sort_by_key(|view| view.state);
        views
    }

    /// Returns a node's activity, including the causes that lie in the pool or in other nodes.
    fn activity_in_pool(
        &self,
        node: &Node,
        pool: &IndexedPool,
        busy_zones: &BTreeSet<&str>,
        now: Timestamp,
    ) -> Activity {
        if node.desired.outage.is_none()
            && let Some(cause) = node.wanted_outage()
            && (node.outage_queue().is_some() || !node.holds_slot())
            && node.agent.phase != Phase::Failed
        {
            let mut reason = format!("it is due for {}", cause.noun());
            if let Some(wait) = self.describe_outage_wait(pool, node, now) {
                reason += &format!(": {wait}");
            }
            return Activity::new(State::Waiting, Some(reason));
        }
        if let Some(opening) = pool.spec.closed_until
            && node.awaits_drain_start()
        {
            return Activity::new(State::Waiting, Some(window_clause(opening)));
        }
        if node.serves_until_its_drain() {
            let paused = pool.spec.is_paused.then_some(OutageWait::Paused);
            if let Some(wait) = paused.or_else(|| self.slot_wait(pool, node, &[], now)) {
                return Activity::new(State::Waiting, Some(wait.describe()));
            }
        }
        let mut activity = node_activity(node, pool);
        if activity.state == State::Waiting && activity.blocked_by.is_none() {
            activity.blocked_by = self.reason_for_no_slot(node, pool, busy_zones);
        }
        if activity.state == State::Draining && !self.quorum_allows_reboot(&node.name, &[]) {
            activity.blocked_by = Some(QUORUM_MESSAGE.to_owned());
        }
        activity
    }

    fn reason_for_no_slot(
        &self,
        node: &Node,
        pool: &IndexedPool,
        busy_zones: &BTreeSet<&str>,
    ) -> Option<String> {
        let budget = pool.max_unavailable();
        let unavailable = pool.members.counts.unavailable + pool.overlapping.counts.unavailable;
        let wait = if pool.spec.is_paused {
            OutageWait::Paused
        } else if pool.spec.phase != RolloutPhase::Open {
            return pool.spec.phase.describe();
        } else if unavailable >= budget {
            OutageWait::Budget(budget)
        } else if busy_zones.iter().any(|zone| *zone != node.zone()) {
            OutageWait::Zone
        } else if !self.quorum_allows_slot(&node.name, &[]) {
            OutageWait::Quorum
        } else {
            return None;
        };
        Some(wait.describe())
    }
}

fn node_view(node: &Node, activity: Activity, target_since: Option<Timestamp>) -> NodeView {
    let revision = match activity.state {
        State::Done => None,
        _ => node.agent.current.clone(),
    };
    let since = match activity.state {
        State::Draining => node.desired.drain_since.or(node.desired.since),
        State::Waiting => target_since,
        State::Done | State::Pending | State::Unavailable | State::Blocked => None,
        _ if node.holds_slot() => node.desired.since,
        _ => None,
    };
    NodeView {
        name: node.name.clone(),
        state: activity.state,
        zone: node.labels.get(ZONE).cloned(),
        revision,
        since,
        blocked_by: activity.blocked_by,
        versions: node.versions(),
    }
}

/// Returns a node's activity, as far as it can be told without looking at other nodes.
fn node_activity(node: &Node, pool: &IndexedPool) -> Activity {
    if let Some(outage) = node.active_outage() {
        return outage_activity(outage);
    }
    if node.agent.phase == Phase::Failed {
        return Activity::blocked(State::Failed, &node.agent.reason);
    }
    if let Some(reason) = &node.agent.failed_os_update {
        return Activity::blocked(State::Failed, reason);
    }
    match NodeClass::classify(node, pool.target()) {
        NodeClass::Updating => updating_activity(node),
        NodeClass::InOutage | NodeClass::SetAside => returning_activity(node, pool),
        NodeClass::Offered | NodeClass::NoAgent => {
            Activity::blocked(State::Silent, "its agent has not reported")
        }
        NodeClass::OutOfService if node.is_cordoned => {
            Activity::blocked(State::Unavailable, "someone else has cordoned it")
        }
        NodeClass::OutOfService => not_ready_activity(node),
        NodeClass::Paused => Activity::blocked(State::Blocked, "it is paused"),
        NodeClass::Blocked => {
            Activity::new(State::Blocked, node.blocked_reason().map(str::to_owned))
        }
        NodeClass::DrainRequested | NodeClass::Waiting | NodeClass::Drifted => {
            Activity::new(State::Waiting, None)
        }
        NodeClass::UpToDate => up_to_date_activity(node, pool),
    }
}

fn not_ready_activity(node: &Node) -> Activity {
    let reason = match &node.not_ready_message {
        Some(message) => format!("it is not Ready: {message}"),
        None => "it is not Ready".to_owned(),
    };
    Activity::new(State::Unavailable, Some(reason))
}

fn outage_activity(outage: &Outage) -> Activity {
    match outage.cause {
        _ if !outage.is_drained => Activity::new(State::Draining, None),
        OutageCause::Reboot(_) | OutageCause::Host(HostOutage::OsUpdate) => {
            Activity::new(State::Rebooting, None)
        }
        OutageCause::Host(cause) if cause.frees_slot() => {
            Activity::blocked(State::Maintenance, cause.describe())
        }
        OutageCause::Host(cause) => Activity::blocked(State::Unavailable, cause.describe()),
    }
}

/// Returns the activity of a node whose outage is no longer wanted, and has not ended.
fn returning_activity(node: &Node, pool: &IndexedPool) -> Activity {
    if !node.is_ready {
        return not_ready_activity(node);
    }
    if node.has_pending_update() || node.agent.phase == Phase::Working {
        return updating_activity(node);
    }
    let mut reason = "it stays cordoned until it has the target revision".to_owned();
    let paused = pool.spec.is_paused.then(|| OutageWait::Paused.describe());
    let blocked = node.blocked_reason().map(str::to_owned);
    if let Some(cause) = blocked.or(paused).or(pool.spec.phase.describe()) {
        reason += &format!(": {cause}");
    }
    Activity::new(State::Waiting, Some(reason))
}

fn updating_activity(node: &Node) -> Activity {
    if node.requests_drain() {
        Activity::new(State::Draining, None)
    } else if node.agent.awaits_reboot {
        let reason =
            "the pool's `reboot` setting or its windows delay the reboot; see `force-reboot`";
        Activity::blocked(State::Rebooting, reason)
    } else if node.agent.is_on_trial {
        Activity::blocked(State::Proving, "it is on trial until it is Ready")
    } else if node.agent.is_rebooting {
        Activity::new(State::Rebooting, None)
    } else if node.has_pending_update() && node.agent.phase != Phase::Working {
        Activity::blocked(State::Applying, "its agent has not started the update")
    } else {
        Activity::new(State::Applying, None)
    }
}

fn up_to_date_activity(node: &Node, pool: &IndexedPool) -> Activity {
    if pool.target().is_none() {
        return Activity::blocked(State::Waiting, "the pool has no revision");
    }
    if matches!(pool.spec.phase, RolloutPhase::Canary { .. }) {
        return Activity::new(State::Proving, pool.spec.phase.describe());
    }
    let mut pending = Vec::new();
    if let Some(reason) = &node.agent.owed {
        pending.push(format!("a change is still owed: {reason}"));
    }
    if node.has_pending_reboot() {
        pending.push("a reboot is pending; reboot the node, or see `force-reboot`".to_owned());
    }
    if let Some(reason) = &node.agent.refused_reboot {
        pending.push(describe_refused_reboot(reason));
    }
    if pending.is_empty() {
        Activity::new(State::Done, None)
    } else {
        Activity::new(State::Pending, Some(pending.join("; ")))
    }
}

pub(crate) fn describe_refused_reboot(reason: &str) -> String {
    format!("its agent refuses the requested reboot, since {reason}")
}
