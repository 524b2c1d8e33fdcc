//! Builds the message that says what a pool's rollout is waiting for, one clause for each cause.

use jiff::Timestamp;

use super::evaluate::RolloutPhase;
use super::fleet::Fleet;
use super::node::{Node, Request};
use super::node_index::{NodeClass, NodeIndex};
use super::pool::IndexedPool;
use super::quorum::QUORUM_MESSAGE;
use super::summary::{Summary, join_first, list_nodes, list_nodes_where};

impl Fleet {
    /// Returns the message, which is empty if the rollout waits for nothing.
    ///
    /// `summary` supplies the pool's failures, drain blockers and overlaps.
    pub(super) fn describe_waiting(&self, pool: &IndexedPool, summary: &Summary) -> String {
        let Some(target) = pool.target() else {
            return "the pool has no revision yet".to_owned();
        };
        let mut clauses = self.pool_clauses(pool, target);
        if !summary.drain_blockers.is_empty() {
            clauses.push(summary.drain_blockers.clone());
        }
        if !summary.failures.is_empty() {
            clauses.push(summary.describe_failures());
        }
        clauses.extend(self.node_clauses(&pool.members, target));
        clauses.extend(queue_clause(pool));
        if !summary.overlap.is_empty() {
            clauses.push(summary.overlap.clone());
        }
        clauses.join("; ")
    }

    /// Describes what holds up the whole pool: a pause, the canary, a window or etcd's quorum.
    fn pool_clauses(&self, pool: &IndexedPool, target: &str) -> Vec<String> {
        let mut clauses = Vec::new();
        let all = pool.members.counts.all;
        let outdated = all - pool.members.counts.on_target;
        if pool.spec.is_paused && outdated > 0 {
            clauses.push(format!(
                "the pool is paused, and {outdated} of {all} nodes wait for {target}"
            ));
        }
        clauses.extend(pool.spec.phase.describe());
        if let Some(opening) = pool.spec.closed_until {
            let names = pool
                .members
                .names_in(&[NodeClass::Updating, NodeClass::DrainRequested]);
            if self.nodes_named(names).any(Node::awaits_drain_start) {
                clauses.push(window_clause(opening));
            }
        }
        if self
            .etcd_members
            .iter()
            .any(|name| self.waits_for_quorum(name, pool))
        {
            clauses.push(QUORUM_MESSAGE.to_owned());
        }
        clauses
    }

    /// Whether the named node is in the pool, and etcd's quorum keeps it from its next step.
    fn waits_for_quorum(&self, name: &str, pool: &IndexedPool) -> bool {
        let Some(member) = self.members.get(name) else {
            return false;
        };
        let members_pool = self.pool_for(&member.membership);
        if members_pool.is_none_or(|members_pool| members_pool.spec != pool.spec) {
            return false;
        }
        match NodeClass::classify(&member.node, pool.target()) {
            NodeClass::Waiting => {
                let has_free_slot = pool.members.counts.unavailable < pool.max_unavailable();
                has_free_slot && !self.quorum_allows_slot(name, &[])
            }
            NodeClass::Updating => {
                self.draining().contains_key(name) && !self.quorum_allows_reboot(name, &[])
            }
            _ => false,
        }
    }

    /// Names the nodes that the rollout waits for, grouped by cause.
    fn node_clauses(&self, members: &NodeIndex, target: &str) -> Vec<String> {
        let updating = || self.nodes_named(members.names(NodeClass::Updating));
        let list_classes = |classes: &[NodeClass]| {
            let total = classes.iter().map(|class| members.count(*class)).sum();
            list_nodes(members.names_in(classes), total)
        };
        let has_unknown_request = |node: &Node| node.pending_request() == Some(Request::Unknown);

        let mut clauses = Vec::new();
        if let Some(nodes) = list_nodes_where(updating(), |node| node.agent.awaits_reboot) {
            clauses.push(format!("waiting for a reboot of {nodes}"));
        }
        if let Some(nodes) = list_nodes_where(updating(), has_unknown_request) {
            clauses.push(format!(
                "the agent of {nodes} asks for neither a drain nor an uncordon"
            ));
        }
        if let Some(nodes) = list_classes(&[NodeClass::Updating]) {
            clauses.push(format!("waiting for {nodes} to reach {target}"));
        }
        if let Some(nodes) = list_classes(&[NodeClass::InOutage]) {
            clauses.push(format!("waiting for {nodes} to be back in service"));
        }
        if let Some(nodes) = list_classes(&[NodeClass::OutOfService]) {
            clauses.push(format!("waiting for {nodes} to be Ready and uncordoned"));
        }
        if let Some(nodes) = list_classes(&[NodeClass::Offered, NodeClass::NoAgent]) {
            clauses.push(format!("the agent has not reported on {nodes}"));
        }
        if let Some(nodes) = list_classes(&[NodeClass::Paused]) {
            clauses.push(format!("waiting for {nodes} to be unpaused"));
        }
        let blocked = members.count(NodeClass::Blocked);
        if blocked > 0 {
            let reasons = members.names(NodeClass::Blocked).filter_map(|name| {
                let reason = self.node(name)?.blocked_reason()?;
                Some(format!("node {name} is not updated, since {reason}"))
            });
            clauses.push(join_first(reasons, blocked, "; "));
        }
        clauses
    }
}

/// Says how many nodes wait for a slot, if the rollout is moving.
fn queue_clause(pool: &IndexedPool) -> Option<String> {
    let members = &pool.members;
    let queued = members.count(NodeClass::Waiting) + members.count(NodeClass::DrainRequested);
    if queued == 0 || pool.spec.is_paused || pool.spec.phase == RolloutPhase::Halted {
        return None;
    }
    let budget = pool.max_unavailable();
    let mut clause = format!("{queued} more to go, with at most {budget} unavailable at once");
    if pool.spec.one_zone_at_a_time {
        clause.push_str(", all in one zone");
    }
    Some(clause)
}

pub(super) fn window_clause(opening: Timestamp) -> String {
    format!("the next window opens at {opening:.0}")
}
