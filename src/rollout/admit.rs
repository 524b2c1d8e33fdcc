//! Decides what the controller writes next.
//!
//! A node gets a slot for an update here, and one for an outage in `admit_outage`. That is within
//! the pool's `maxUnavailable`, the size of its canary, its zone limit, and etcd's quorum. Steps
//! that need no new slot follow.

use std::collections::{BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::evaluate::RolloutPhase;
use super::fleet::{Fleet, Member};
use super::node::Node;
use super::node_index::NodeClass;
use super::pool::IndexedPool;
use super::step::{Change, Step};

/// How long a node with no sign of an agent may keep a slot that another node is waiting for.
const OFFER_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);

/// What is left of a pool's limits, while its nodes are admitted one by one.
struct Allowance<'a> {
    max_unavailable: usize,
    /// The nodes that count against `max_unavailable`, other than those in `drifted`.
    disrupted: usize,
    /// The drifted nodes that have no slot. They count as unavailable, but still serve.
    drifted: usize,
    /// The nodes in `disrupted` that hold up only drains.
    bystanders: usize,
    /// The bystanders that are NotReady with the target. It goes no further while they may be its victims.
    unready_on_target: usize,
    /// How many more nodes may be given the target. There is no limit outside the canary phase.
    canary_slots: usize,
    /// The zones with a disrupted node, if the pool updates one zone at a time.
    busy_zones: Option<BTreeSet<&'a str>>,
}

impl<'a> Allowance<'a> {
    /// Whether the budget has a slot for a node of this class.
    fn has_slot_for(&self, class: NodeClass, is_assigned_target: bool) -> bool {
        let mut updating = self.disrupted - self.bystanders;
        if !is_assigned_target {
            updating += self.unready_on_target;
        }
        // Drifted nodes hold up the waiting ones. They do not hold up each other until they get a
        // slot, so they can be repaired, and yet are not all drained at once.
        let unavailable = match class {
            NodeClass::Waiting => updating + self.drifted,
            NodeClass::DrainRequested => self.disrupted,
            _ => updating,
        };
        unavailable < self.max_unavailable
    }

    fn is_another_zone_busy(&self, node: &Node) -> bool {
        let mut zones = self.busy_zones.iter().flatten();
        zones.any(|zone| *zone != node.zone())
    }

    fn take_slot(&mut self, node: &'a Node, class: NodeClass) {
        self.disrupted += 1;
        if class == NodeClass::Drifted {
            self.drifted -= 1;
        }
        if let Some(zones) = &mut self.busy_zones {
            zones.insert(node.zone());
        }
    }
}

impl Fleet {
    /// Returns at most `limit` changes, the most urgent first.
    ///
    /// `capacity` is how many writes the caller can have in flight, and `limit` is how many of
    /// those are free. Taints leave half of `capacity` unused, so they never delay other steps.
    pub fn decide(&self, now: Timestamp, limit: usize, capacity: usize) -> Vec<Change> {
        let mut changes = Vec::new();
        for pool in self.pools.values() {
            let spec = &pool.spec;
            if spec.target.is_some() && !spec.is_paused && spec.phase != RolloutPhase::Halted {
                self.admit(pool, now, limit, &mut changes);
            }
            self.admit_outages(pool, now, limit, &mut changes);
        }
        let admitted: HashSet<String> = changes
            .iter()
            .map(|change| change.before.name.clone())
            .collect();

        for (step, key) in &self.pending_steps {
            let reserved = match step {
                Step::Untaint | Step::Taint => capacity / 2,
                _ => 0,
            };
            if changes.len() + reserved >= limit {
                break;
            }
            if admitted.contains(&key.name) {
                continue;
            }
            if let Some(member) = self.writable_member(&key.name, now)
                && let Some(change) = self.change_if_allowed(*step, member, &changes, now)
            {
                changes.push(change);
            }
        }
        changes
    }

    /// Returns the change of a step, unless the step takes its node down and must wait for that.
    fn change_if_allowed(
        &self,
        step: Step,
        member: &Member,
        earlier: &[Change],
        now: Timestamp,
    ) -> Option<Change> {
        let node = &member.node;
        let is_down_already = step == Step::ConfirmOutage && !node.is_ready;
        if step.confirms() && !is_down_already && !self.quorum_allows_reboot(&node.name, earlier) {
            return None;
        }
        let pool = self.pool_for(&member.membership);
        let mut change = step.to_change(member, pool, now);
        if step == Step::Cordon
            && node.serves_until_its_drain()
            && let Some(pool) = pool
        {
            if self.slot_wait(pool, node, earlier, now).is_some() {
                return None;
            }
            change.takes_slot_of = Some(pool.name.clone());
        }
        Some(change)
    }

    /// Gives slots to a pool's nodes in queue order, and appends the writes to `changes`.
    fn admit(&self, pool: &IndexedPool, now: Timestamp, limit: usize, changes: &mut Vec<Change>) {
        let reserved = self.nodes_with_reserved_slot(&pool.name, now);
        let mut allowance = self.allowance(pool, &reserved);
        let has_open_offers = pool.members.count(NodeClass::Offered) > 0;

        for (class, node) in self.candidates(pool) {
            if changes.len() >= limit {
                return;
            }
            let name = node.name.as_str();
            let is_reserved = reserved.contains(name);
            let is_assigned = pool.target().is_some_and(|target| node.is_assigned(target));
            let has_slot = matches!(class, NodeClass::Updating | NodeClass::InOutage);
            let needs_slot = !is_reserved && !has_slot;
            let needs_canary_slot =
                !is_reserved && class != NodeClass::DrainRequested && !is_assigned;

            let is_budget_full = needs_slot && !allowance.has_slot_for(class, is_assigned);
            let is_canary_full = needs_canary_slot && allowance.canary_slots == 0;
            if is_budget_full || (is_canary_full && has_open_offers) {
                changes.extend(self.withdraw_expired_offer(pool, now));
                return;
            }
            if is_canary_full {
                continue;
            }
            if needs_slot
                && (allowance.is_another_zone_busy(node) || !self.quorum_allows_slot(name, changes))
            {
                continue;
            }
            if class == NodeClass::DrainRequested
                && self.slot_wait(pool, node, changes, now).is_some()
            {
                continue;
            }

            // A node that cannot be written to must not hold up the nodes behind it.
            if !self.was_recently_rejected(name, now) {
                if needs_slot {
                    allowance.take_slot(node, class);
                }
                if needs_canary_slot {
                    allowance.canary_slots -= 1;
                }
            }
            if let Some(member) = self.writable_member(name, now) {
                let step = match class {
                    NodeClass::DrainRequested if self.is_single_node() => Step::ConfirmDrain,
                    NodeClass::DrainRequested => Step::Cordon,
                    _ => Step::SetDesired,
                };
                let mut change = step.to_change(member, Some(pool), now);
                change.takes_slot_of = Some(pool.name.clone());
                changes.push(change);
            }
        }
    }

    /// Returns the nodes that want to be admitted, in the order in which they are considered.
    fn candidates<'a>(
        &'a self,
        pool: &'a IndexedPool,
    ) -> impl Iterator<Item = (NodeClass, &'a Node)> {
        let mut classes = Vec::new();
        // With no canary, `next_step` moves a node that holds a slot to a newer target.
        if pool.spec.phase != RolloutPhase::Open {
            classes.extend([NodeClass::Updating, NodeClass::InOutage]);
        }
        if pool.spec.closed_until.is_none() {
            classes.push(NodeClass::DrainRequested);
        }
        classes.push(NodeClass::Drifted);
        classes.push(NodeClass::Waiting);

        let queue = classes.into_iter().flat_map(|class| {
            let nodes = self.nodes_named(pool.members.names(class));
            nodes.map(move |node| (class, node))
        });
        queue.filter(|(class, node)| match class {
            NodeClass::DrainRequested => true,
            NodeClass::InOutage if !node.is_catching_up() => false,
            _ => node.can_update_to(pool.target()),
        })
    }

    /// Works out what is left of a pool's limits. The nodes in `reserved` count as having a slot.
    fn allowance(&self, pool: &IndexedPool, reserved: &HashSet<&str>) -> Allowance<'_> {
        let members = &pool.members;
        let drifted = members.count(NodeClass::Drifted);
        let reserved_drifted = members
            .names(NodeClass::Drifted)
            .filter(|name| reserved.contains(name))
            .count();
        let canary_slots = match pool.spec.phase {
            RolloutPhase::Canary { nodes, .. } => {
                nodes.saturating_sub(members.counts.assigned + reserved.len())
            }
            RolloutPhase::Open | RolloutPhase::Halted => usize::MAX,
        };
        let busy_zones = if pool.spec.one_zone_at_a_time {
            let mut zones = self.busy_zones(pool);
            zones.extend(self.nodes_named(reserved.iter().copied()).map(Node::zone));
            Some(zones)
        } else {
            None
        };
        Allowance {
            max_unavailable: pool.max_unavailable(),
            disrupted: members.counts.unavailable - drifted
                + pool.overlapping.counts.unavailable
                + reserved.len(),
            drifted: drifted - reserved_drifted,
            bystanders: members.counts.bystanders + pool.overlapping.counts.bystanders,
            unready_on_target: members.counts.unready_on_target,
            canary_slots,
            busy_zones,
        }
    }

    /// Returns the zones that the pool's updates keep to: those where a node is updating. With none,
    /// that is a zone where a node is out of service, since a drain anywhere else would have to wait.
    pub(super) fn busy_zones(&self, pool: &IndexedPool) -> BTreeSet<&str> {
        let updating = self.nodes_named(pool.members.names(NodeClass::Updating));
        let zones: BTreeSet<&str> = updating.map(Node::zone).collect();
        let out_of_service = self.zones_out_of_service(pool);
        if !zones.is_empty() || out_of_service.is_empty() {
            return zones;
        }
        let waiting = self.nodes_named(pool.members.names(NodeClass::Waiting));
        let first = waiting
            .map(Node::zone)
            .find(|zone| out_of_service.contains(zone));
        first.into_iter().collect()
    }

    /// Returns the nodes whose pending writes may have taken one of the pool's slots.
    ///
    /// A node that has changed pools since the write counts in both.
    pub(super) fn nodes_with_reserved_slot(&self, pool: &str, now: Timestamp) -> HashSet<&str> {
        let mut names = HashSet::new();
        for (name, write) in &self.pending_writes {
            let Some(slot) = &write.slot else {
                continue;
            };
            let is_member = self
                .membership(name)
                .is_some_and(|membership| membership.is_in(pool));
            if (slot.pool == pool || is_member) && now < slot.until {
                names.insert(name.as_str());
            }
        }
        names
    }

    /// Returns the named node, unless a pending write keeps it from being written now.
    pub(super) fn writable_member(&self, name: &str, now: Timestamp) -> Option<&Member> {
        match self.pending_writes.get(name) {
            Some(write) if write.blocks_writes(now) => None,
            _ => self.members.get(name),
        }
    }

    fn was_recently_rejected(&self, name: &str, now: Timestamp) -> bool {
        let write = self.pending_writes.get(name);
        write.is_some_and(|write| write.was_rejected() && write.blocks_writes(now))
    }

    /// Frees the slot of the first node that has shown no sign of an agent for `OFFER_TIMEOUT`.
    pub(super) fn withdraw_expired_offer(
        &self,
        pool: &IndexedPool,
        now: Timestamp,
    ) -> Option<Change> {
        let has_expired = |member: &&Member| {
            let since = member.node.desired.since;
            since.is_none_or(|since| now.duration_since(since) >= OFFER_TIMEOUT)
        };
        let expired = pool
            .members
            .names(NodeClass::Offered)
            .filter_map(|name| self.writable_member(name, now))
            .find(has_expired)?;
        Some(Step::Withdraw.to_change(expired, Some(pool), now))
    }
}
