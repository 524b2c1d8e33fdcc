//! Decides when a node may be cordoned: for an outage, or for the drain that its update needs.
//!
//! `admit` hands out updates whether or not other nodes are cordoned or NotReady, since most updates
//! take nothing out of service. So it is here that those nodes count against `maxUnavailable`.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::fleet::Fleet;
use super::node::Node;
use super::node_index::NodeClass;
use super::outage::OutageQueue;
use super::pool::IndexedPool;
use super::quorum::QUORUM_MESSAGE;
use super::step::{Change, Step};
use super::waiting::window_clause;

/// Why a node is not taken out of service now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OutageWait {
    Paused,
    Window(Timestamp),
    FailedOsUpdate,
    Budget(usize),
    Zone,
    Quorum,
}

impl OutageWait {
    pub fn describe(self) -> String {
        match self {
            Self::Paused => "the pool is paused".to_owned(),
            Self::Window(opening) => window_clause(opening),
            Self::FailedOsUpdate => "an OS update has failed on another node".to_owned(),
            Self::Budget(budget) => {
                format!("a free slot, with at most {budget} unavailable at once")
            }
            Self::Zone => "a node in another zone is unavailable".to_owned(),
            Self::Quorum => QUORUM_MESSAGE.to_owned(),
        }
    }
}

/// Returns what holds up a whole queue of the pool. Its nodes are in service if `needs_slot` is true.
pub(super) fn queue_wait(
    pool: &IndexedPool,
    queue: OutageQueue,
    needs_slot: bool,
) -> Option<OutageWait> {
    let is_removal = queue == OutageQueue::Removal;
    if pool.spec.is_paused && (needs_slot || !is_removal) {
        return Some(OutageWait::Paused);
    }
    if queue == OutageQueue::OsUpdate && pool.members.counts.failed_os_updates > 0 {
        return Some(OutageWait::FailedOsUpdate);
    }
    if is_removal {
        return None;
    }
    pool.spec.closed_until.map(OutageWait::Window)
}

impl Fleet {
    /// Begins the outages that the pool's limits allow, and appends the writes to `changes`.
    pub(super) fn admit_outages(
        &self,
        pool: &IndexedPool,
        now: Timestamp,
        limit: usize,
        changes: &mut Vec<Change>,
    ) {
        let step = Step::first_of_outage(self.is_single_node());
        let mut is_slot_wanted = pool.members.counts.awaiting_drain > 0;
        for (queue, needs_slot, names) in pool.members.outage_queues() {
            if queue_wait(pool, queue, needs_slot).is_some() {
                continue;
            }
            for name in names {
                if changes.len() >= limit {
                    return;
                }
                let is_written = changes.iter().any(|change| change.before.name == name);
                let member = self.writable_member(name, now);
                let Some(member) = member.filter(|_| !is_written) else {
                    continue;
                };
                let mut change = step.to_change(member, Some(pool), now);
                if needs_slot {
                    match self.slot_wait(pool, &member.node, changes, now) {
                        None if self.quorum_allows_slot(name, changes) => {}
                        Some(OutageWait::Budget(_)) => {
                            is_slot_wanted = true;
                            break;
                        }
                        _ => continue,
                    }
                    change.takes_slot_of = Some(pool.name.clone());
                }
                changes.push(change);
            }
        }
        if is_slot_wanted
            && changes.len() < limit
            && let Some(withdrawal) = self.withdraw_expired_offer(pool, now)
        {
            let name = &withdrawal.before.name;
            if changes.iter().all(|change| change.before.name != *name) {
                changes.push(withdrawal);
            }
        }
    }

    /// Returns why the budget or the zone limit keeps a node in service. `changes` were decided
    /// earlier in the same pass.
    pub(super) fn slot_wait(
        &self,
        pool: &IndexedPool,
        node: &Node,
        changes: &[Change],
        now: Timestamp,
    ) -> Option<OutageWait> {
        let mut reserved = self.nodes_with_reserved_slot(&pool.name, now);
        for change in changes {
            if change.takes_slot_of.as_ref() == Some(&pool.name) {
                reserved.insert(&change.before.name);
            }
        }
        reserved.remove(node.name.as_str());

        // A node that has drifted, or that waits for its own drain, still serves.
        let members = &pool.members;
        let mut serving = members.count(NodeClass::Drifted) + members.counts.awaiting_drain;
        if node.holds_slot() && !node.awaits_drain_start() {
            // The node's own update does not hold up its outage.
            serving += 1;
        }
        let unavailable = members.counts.unavailable - serving
            + pool.overlapping.counts.unavailable
            + reserved.len();
        let budget = pool.max_unavailable();
        if unavailable >= budget {
            return Some(OutageWait::Budget(budget));
        }
        if pool.spec.one_zone_at_a_time {
            let mut zones = self.zones_out_of_service(pool);
            zones.extend(self.nodes_named(reserved.into_iter()).map(Node::zone));
            if zones.iter().any(|zone| *zone != node.zone()) {
                return Some(OutageWait::Zone);
            }
        }
        None
    }

    /// Returns the zones where a node of the pool is out of service, or is applying an update.
    pub(super) fn zones_out_of_service(&self, pool: &IndexedPool) -> BTreeSet<&str> {
        let names = pool.members.names_in(&[
            NodeClass::Updating,
            NodeClass::InOutage,
            NodeClass::OutOfService,
        ]);
        let nodes = self.nodes_named(names);
        let nodes = nodes.filter(|node| !node.serves_until_its_drain());
        nodes.map(Node::zone).collect()
    }

    /// Says why the outage that a node wants has not begun. None if nothing holds it up.
    pub(super) fn describe_outage_wait(
        &self,
        pool: &IndexedPool,
        node: &Node,
        now: Timestamp,
    ) -> Option<String> {
        let Some(queue) = node.outage_queue() else {
            let reason = if !node.is_ready {
                "it is not Ready"
            } else if node.is_paused {
                "it is paused"
            } else {
                node.blocked_reason().unwrap_or("its update goes first")
            };
            return Some(reason.to_owned());
        };
        let needs_slot = node.is_in_service();
        let mut wait = queue_wait(pool, queue, needs_slot);
        if needs_slot {
            wait = wait.or_else(|| self.slot_wait(pool, node, &[], now));
            if !self.quorum_allows_slot(&node.name, &[]) {
                wait.get_or_insert(OutageWait::Quorum);
            }
        }
        wait.map(OutageWait::describe)
    }

    /// Says what the outage that the named node wants is waiting for.
    pub fn describe_outage_progress(&self, name: &str, now: Timestamp) -> Option<String> {
        let member = self.members.get(name)?;
        let node = &member.node;
        if node.active_outage().is_none() {
            let wait = match self.pool_for(&member.membership) {
                Some(pool) => self.describe_outage_wait(pool, node, now)?,
                None => self.describe_overlap(name)?,
            };
            return Some(format!("its drain waits: {wait}"));
        }
        let progress = &member.drain.as_ref()?.progress;
        match &progress.blocker {
            Some(blocker) => Some(format!("its drain {blocker}")),
            None if !self.quorum_allows_reboot(name, &[]) => Some(QUORUM_MESSAGE.to_owned()),
            None => None,
        }
    }
}
