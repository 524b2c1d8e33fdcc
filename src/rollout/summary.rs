//! Sums up a pool's rollout for its status, events and metrics: counts, failures and stuck drains.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::evaluate::RolloutPhase;
use super::fleet::{Fleet, Member};
use super::node::{Node, Phase};
use super::node_index::{Counts, NodeClass, NodeIndex};
use super::pool::{IndexedPool, Membership};

/// A message lists this many nodes, and only counts the rest.
const MAX_LISTED: usize = 3;

/// The state of a pool's rollout. The `String` fields are messages, and are empty if there is
/// nothing to report.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    pub target: Option<String>,
    pub is_paused: bool,
    pub phase: RolloutPhase,
    /// When the next maintenance window opens, if none is open now.
    pub closed_until: Option<Timestamp>,
    pub members: Counts,
    /// The nodes that also match another pool of the same rank.
    pub overlapping: Counts,
    /// The rendered config that most nodes run. A tie goes to the target, then to the first name.
    pub most_common_config: Option<String>,
    /// The name of each node whose agent failed or timed out, with the reason.
    pub failures: Vec<(String, String)>,
    /// The nodes whose agent has passed the apply timeout.
    pub timed_out: Vec<String>,
    /// The nodes whose drain has passed the drain timeout.
    pub stuck_drains: Vec<String>,
    /// What blocks the drains in progress.
    pub drain_blockers: String,
    /// Which nodes match several pools.
    pub overlap: String,
    /// Everything that the rollout waits for.
    pub waiting: String,
    /// Which nodes serve while their reboot is pending. The rollout does not wait for them.
    pub pending_reboots: String,
    /// Which changes agents could not make. The rollout does not wait for them.
    pub owed_changes: String,
}

impl Summary {
    /// Whether every node runs the target and is in service, and no canary is soaking.
    pub fn is_finished(&self) -> bool {
        self.target.is_some()
            && self.members.ready == self.members.all
            && self.members.unavailable == 0
            && self.phase == RolloutPhase::Open
    }

    /// Returns `failures` as a message.
    pub fn describe_failures(&self) -> String {
        let clauses = self
            .failures
            .iter()
            .map(|(node, reason)| format!("node {node} reports: {reason}"));
        join_first(clauses, self.failures.len(), "; ")
    }
}

impl Fleet {
    /// Returns the summary of the named pool, if it exists.
    pub fn summary(&self, pool: &str, now: Timestamp) -> Option<Summary> {
        let pool = self.pools.get(pool)?;
        let timed_out = self.timed_out_nodes(pool, now);
        let mut summary = Summary {
            target: pool.spec.target.clone(),
            is_paused: pool.spec.is_paused,
            phase: pool.spec.phase,
            closed_until: pool.spec.closed_until,
            members: pool.members.counts,
            overlapping: pool.overlapping.counts,
            most_common_config: most_common_config(pool).map(str::to_owned),
            failures: self.failures(&pool.members, &timed_out),
            timed_out,
            stuck_drains: self.nodes_with_stuck_drain(pool, now),
            drain_blockers: self.describe_drain_blockers(pool),
            overlap: self.describe_overlaps(&pool.overlapping),
            waiting: String::new(),
            pending_reboots: self.describe_pending_reboots(&pool.members),
            owed_changes: self.describe_unapplied_changes(&pool.members),
        };
        summary.waiting = self.describe_waiting(pool, &summary);
        Some(summary)
    }

    fn timed_out_nodes(&self, pool: &IndexedPool, now: Timestamp) -> Vec<String> {
        let Some(timeout) = pool.spec.apply_timeout else {
            return Vec::new();
        };
        let has_timed_out = |node: &&Node| {
            // Time spent waiting for a drain, or for an administrator's reboot, does not count.
            let is_applying = node.agent.phase == Phase::Working
                && !node.agent.awaits_reboot
                && node.pending_request().is_none();
            is_applying
                && node.desired.scale_down_lock.is_some()
                && has_expired(node.desired.since, timeout, now)
        };
        self.nodes_named(pool.members.names(NodeClass::Updating))
            .filter(has_timed_out)
            .map(|node| node.name.clone())
            .collect()
    }

    fn failures(&self, members: &NodeIndex, timed_out: &[String]) -> Vec<(String, String)> {
        /// The classes that a node with a failed agent can be in.
        const CLASSES: [NodeClass; 7] = [
            NodeClass::Updating,
            NodeClass::InOutage,
            NodeClass::OutOfService,
            NodeClass::Drifted,
            NodeClass::DrainRequested,
            NodeClass::Paused,
            NodeClass::Blocked,
        ];
        let mut failures = Vec::new();
        for name in timed_out {
            let reason = "it has not finished applying in time".to_owned();
            failures.push((name.clone(), reason));
        }
        if members.counts.failed_os_updates > 0 {
            for node in self.nodes_named(members.all_names()) {
                if let Some(reason) = &node.agent.failed_os_update
                    && !node.is_set_aside()
                {
                    failures.push((node.name.clone(), reason.clone()));
                }
            }
        }
        if members.counts.failed == 0 {
            return failures;
        }
        for node in self.nodes_named(members.names_in(&CLASSES)) {
            if node.agent.phase == Phase::Failed {
                failures.push((node.name.clone(), node.agent.reason.clone()));
            }
        }
        failures
    }

    fn draining_members(&self, pool: &IndexedPool) -> impl Iterator<Item = &Member> {
        self.draining()
            .keys()
            .filter_map(|name| self.members.get(name))
            .filter(|member| member.membership.is_in(&pool.name))
    }

    fn nodes_with_stuck_drain(&self, pool: &IndexedPool, now: Timestamp) -> Vec<String> {
        self.draining_members(pool)
            .map(|member| &member.node)
            .filter(|node| has_expired(node.desired.drain_since, pool.spec.drain_timeout, now))
            .map(|node| node.name.clone())
            .collect()
    }

    fn describe_drain_blockers(&self, pool: &IndexedPool) -> String {
        let describe = |member: &Member| {
            let blocker = member.drain.as_ref()?.progress.blocker.as_ref()?;
            Some(format!("the drain of node {} {blocker}", member.node.name))
        };
        let clauses: Vec<String> = self.draining_members(pool).filter_map(describe).collect();
        let total = clauses.len();
        join_first(clauses.into_iter(), total, "; ")
    }

    fn describe_overlaps(&self, overlapping: &NodeIndex) -> String {
        let clauses = overlapping
            .all_names()
            .filter_map(|name| self.describe_overlap(name));
        join_first(clauses, overlapping.counts.all, "; ")
    }

    /// Says which pools the named node matches, if it matches several of equal rank.
    pub(super) fn describe_overlap(&self, name: &str) -> Option<String> {
        let Membership::Multiple(pools) = self.membership(name)? else {
            return None;
        };
        let pools = pools.join(" and ");
        Some(format!(
            "node {name} matches the pools {pools}, and is not updated"
        ))
    }

    fn describe_pending_reboots(&self, members: &NodeIndex) -> String {
        if members.counts.awaiting_reboot == 0 {
            return String::new();
        }
        let nodes = self.nodes_named(members.all_names());
        match list_nodes_where(nodes, Node::has_pending_reboot) {
            Some(nodes) => format!("a reboot is pending on {nodes}"),
            None => String::new(),
        }
    }

    fn describe_unapplied_changes(&self, members: &NodeIndex) -> String {
        let total = members.counts.with_unapplied_change;
        if total == 0 {
            return String::new();
        }
        let clauses = members.all_names().filter_map(|name| {
            let reason = self.node(name)?.agent.owed.as_ref()?;
            Some(format!("node {name} still owes a change: {reason}"))
        });
        join_first(clauses, total, "; ")
    }
}

fn has_expired(since: Option<Timestamp>, timeout: SignedDuration, now: Timestamp) -> bool {
    since.is_some_and(|since| now.duration_since(since) > timeout)
}

/// Returns the rendered config that most of the pool's nodes run, or else the pool's target.
fn most_common_config(pool: &IndexedPool) -> Option<&str> {
    let most_common = pool.members.running.iter().max_by_key(|&(name, count)| {
        let is_target = pool.target() == Some(name);
        (count, is_target, Reverse(name))
    });
    most_common.map(|(name, _)| name).or(pool.target())
}

/// Formats `total` names as "node a" or "nodes a, b, c, and 2 more". None if there are none.
pub(super) fn list_nodes<'a>(names: impl Iterator<Item = &'a str>, total: usize) -> Option<String> {
    let noun = match total {
        0 => return None,
        1 => "node",
        _ => "nodes",
    };
    let names = join_first(names.map(str::to_owned), total, ", ");
    Some(format!("{noun} {names}"))
}

/// Formats the names of the nodes that pass a test, as `list_nodes` does.
pub(super) fn list_nodes_where<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    test: impl Fn(&Node) -> bool,
) -> Option<String> {
    let names: Vec<&str> = nodes
        .filter(|node| test(node))
        .map(|node| node.name.as_str())
        .collect();
    list_nodes(names.iter().copied(), names.len())
}

/// Joins the first `MAX_LISTED` of `total` items, and says how many more there are.
pub(crate) fn join_first(
    items: impl Iterator<Item = String>,
    total: usize,
    separator: &str,
) -> String {
    let mut shown: Vec<String> = items.take(MAX_LISTED).collect();
    if total > MAX_LISTED {
        shown.push(format!("and {} more", total - MAX_LISTED));
    }
    shown.join(separator)
}
