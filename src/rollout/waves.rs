//! Predicts the waves in which a pool's nodes would update, for `plan` to show.
//!
//! The prediction assumes that every update takes equally long. The controller does not use it:
//! it gives out each slot as soon as it is free.

use std::collections::HashSet;

use jiff::Timestamp;

use super::evaluate::RolloutPhase;
use super::fleet::Fleet;
use super::node::Node;
use super::node_index::NodeClass;
use super::pool::IndexedPool;
use super::view::NodeView;

/// The classes whose nodes can get the target, in the order in which they would.
const UPDATE_ORDER: [NodeClass; 5] = [
    NodeClass::Updating,
    NodeClass::Offered,
    NodeClass::DrainRequested,
    NodeClass::Drifted,
    NodeClass::Waiting,
];

impl Fleet {
    /// Returns the waves of outdated nodes, and then the outdated nodes that would not update.
    pub fn waves(
        &self,
        pool: &str,
        needs_drain: bool,
        now: Timestamp,
    ) -> (Vec<Vec<&Node>>, Vec<NodeView>) {
        let Some(pool) = self.pools.get(pool) else {
            return (Vec::new(), Vec::new());
        };
        // A node that is unavailable for another reason makes each wave of drains smaller.
        let unavailable = if needs_drain {
            pool.members.count(NodeClass::OutOfService)
                + pool.members.count(NodeClass::InOutage)
                + pool.overlapping.counts.unavailable
        } else {
            pool.members.counts.unready_on_target
        };
        let wave_size = pool.max_unavailable().saturating_sub(unavailable);

        let updating: Vec<&Node> = if pool.spec.phase == RolloutPhase::Halted {
            Vec::new()
        } else {
            self.nodes_named(pool.members.names_in(&UPDATE_ORDER))
                .filter(|node| node.can_update_to(pool.target()))
                .filter(|node| wave_size > 0 || node.holds_slot())
                .collect()
        };

        let updating_names: HashSet<&str> =
            updating.iter().map(|node| node.name.as_str()).collect();
        let mut left_behind = self.node_views(&pool.name, None, now);
        left_behind.retain(|view| {
            let node = self.node(&view.name);
            let is_outdated = node.is_some_and(|node| node.is_outdated(pool.target()));
            is_outdated && !updating_names.contains(view.name.as_str())
        });
        (
            self.split_into_waves(updating, pool, wave_size),
            left_behind,
        )
    }

    fn split_into_waves<'a>(
        &self,
        nodes: Vec<&'a Node>,
        pool: &IndexedPool,
        wave_size: usize,
    ) -> Vec<Vec<&'a Node>> {
        let canary_slots = match pool.spec.phase {
            RolloutPhase::Canary { nodes, .. } => {
                nodes.saturating_sub(pool.members.counts.assigned)
            }
            RolloutPhase::Open | RolloutPhase::Halted => 0,
        };
        let fits = |wave: &[&Node], node: &Node| {
            let etcd_members = wave.iter().filter(|other| other.is_etcd_member());
            let keeps_quorum =
                !node.is_etcd_member() || etcd_members.count() < self.tolerated_failures();
            let keeps_zone = !pool.spec.one_zone_at_a_time || wave[0].zone() == node.zone();
            wave.len() < wave_size && keeps_quorum && keeps_zone
        };
        let mut waves: Vec<Vec<&Node>> = Vec::new();
        for (index, node) in nodes.into_iter().enumerate() {
            let is_first_after_canary = index == canary_slots;
            match waves.last_mut() {
                Some(wave) if !is_first_after_canary && fits(wave, node) => wave.push(node),
                _ => waves.push(vec![node]),
            }
        }
        waves
    }
}
