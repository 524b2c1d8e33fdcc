//! Collects what a pool's nodes report about its target, for `RolloutState::evaluate` to act on.

use super::fleet::Fleet;
use super::node::{Node, Phase, rendered_name};
use super::node_index::NodeClass;

/// How a pool's target is doing on the pool's nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Health {
    pub members: usize,
    /// Nodes that run the target or have been told to, except unavailable ones with no agent.
    pub assigned: usize,
    /// Nodes that run the target, and are done and Ready.
    pub healthy: usize,
    /// Nodes where a check has failed, and may yet pass.
    pub on_trial: usize,
    pub waiting: usize,
    pub updating: usize,
    /// A node whose agent reports that the target has failed.
    pub failed_node: Option<FailedNode>,
    /// A node that has finished updating to the target, and is not Ready.
    pub unready_node: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct FailedNode {
    pub name: String,
    pub reason: String,
}

impl Fleet {
    /// Returns the health of `target` in a pool, or None if the pool has another target.
    pub fn health(&self, pool: &str, target: &str) -> Option<Health> {
        let pool = self.pools.get(pool)?;
        if pool.target() != Some(target) {
            return None;
        }
        let members = &pool.members;
        let unavailable = || self.nodes_named(members.names_in(&NodeClass::UNAVAILABLE));
        let assigned_with_no_agent = unavailable()
            .filter(|node| node.agent.phase == Phase::Silent && node.is_assigned(target))
            .count();
        let failed = unavailable().find(|node| reports_failure_of(node, target));
        let unready =
            unavailable().find(|node| node.runs(target) && !node.holds_slot() && !node.is_ready);
        Some(Health {
            members: members.counts.all,
            assigned: members
                .counts
                .assigned
                .saturating_sub(assigned_with_no_agent),
            healthy: members.counts.healthy,
            on_trial: members.counts.on_trial,
            waiting: members.count(NodeClass::Waiting),
            updating: members.count(NodeClass::Updating) + members.count(NodeClass::DrainRequested),
            failed_node: failed.map(|node| FailedNode {
                name: node.name.clone(),
                reason: node.agent.reason.clone(),
            }),
            unready_node: unready.map(|node| node.name.clone()),
        })
    }
}

/// Whether the node's agent reports a failure that this rendered config is the cause of.
fn reports_failure_of(node: &Node, rendered: &str) -> bool {
    let Some(failed) = node.agent.failed_revision.as_deref() else {
        return false;
    };
    if node.agent.phase != Phase::Failed
        || rendered_name(failed) != rendered
        || node.target_revision() != Some(failed)
    {
        return false;
    }
    if node.has_pending_update() {
        // If the node ran the rendered config already, then its Host's overlay is what failed.
        !node.runs(rendered)
    } else {
        node.desired.is_canary
    }
}
