//! The controller's picture of the cluster: every node, its pool, and the step that it needs next.
//!
//! When a node changes, it is removed from every index and inserted again. When the pools change,
//! all indexes are rebuilt. Decisions and reports then only read the indexes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::drain::DrainProgress;
use super::node::{HostTarget, Node};
use super::node_index::{NameCounts, NodeIndex, QueueKey};
use super::outage::HostOutage;
use super::pending_write::PendingWrite;
use super::pool::{IndexedPool, Membership, PoolTarget};
use super::step::{Step, StepInputs};
use crate::model::split_revision;

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    /// The node that the controller runs on.
    pub controller_node: Option<String>,
    /// Whether the dialect stores the count of a drain's failed attempts on the Node.
    pub counts_drain_retries: bool,
}

/// A node, with all that the fleet has worked out about it.
#[derive(Debug)]
pub(super) struct Member {
    pub node: Node,
    pub membership: Membership,
    pub drain: Option<Drain>,
    queue_key: Arc<QueueKey>,
    next_step: Option<Step>,
}

/// A drain in progress. It lasts for as long as the node is cordoned and requests it.
#[derive(Debug)]
pub(super) struct Drain {
    /// Tells this drain from the node's next one. It is the node's version when the drain began.
    id: u64,
    /// The count of failed attempts that was stored on the Node when the drain began.
    earlier_retries: u32,
    pub progress: DrainProgress,
}

impl Drain {
    fn start(node: &Node) -> Self {
        Self {
            id: node.version,
            earlier_retries: node.desired.drain_retries,
            progress: DrainProgress::default(),
        }
    }

    pub fn retries(&self) -> u32 {
        self.earlier_retries + self.progress.failed_attempts
    }
}

/// All pools and nodes. Maps are keyed by the name of the pool or node.
#[derive(Debug, Default)]
pub(crate) struct Fleet {
    settings: Settings,
    pub(super) pools: BTreeMap<String, IndexedPool>,
    pub(super) members: HashMap<String, Member>,
    /// The steps that need no new slot, the most urgent first.
    pub(super) pending_steps: BTreeSet<(Step, Arc<QueueKey>)>,
    pub(super) pending_writes: BTreeMap<String, PendingWrite>,
    /// The nodes of the control plane.
    pub(super) etcd_members: BTreeSet<String>,
    /// The ID of each node's drain in progress.
    drain_ids: BTreeMap<String, u64>,
    /// The rendered configs and overlays that nodes run, or have been told to run.
    in_use: NameCounts,
    /// This may have entries for nodes that do not exist.
    host_targets: HashMap<String, HostTarget>,
    /// This may have entries for nodes that do not exist, too.
    host_outages: HashMap<String, HostOutage>,
    /// The nodes not seen since a relist began. Any version of these is accepted.
    awaiting_relist: HashSet<String>,
}

// Updates.
impl Fleet {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    /// Replaces all pools.
    pub fn set_pool_targets(&mut self, targets: BTreeMap<String, PoolTarget>) {
        if self.pool_targets().eq(&targets) {
            return;
        }
        self.pools = targets
            .into_iter()
            .map(|(name, spec)| (name.clone(), IndexedPool::new(name, spec)))
            .collect();
        self.rebuild_indexes();
    }

    /// Replaces all host targets. The keys are node names.
    pub fn set_host_targets(&mut self, host_targets: HashMap<String, HostTarget>) {
        let previous = std::mem::replace(&mut self.host_targets, host_targets);
        self.rebuild_members(changed_keys(&previous, &self.host_targets));
    }

    /// Replaces all the outages that Hosts ask for. The keys are node names.
    pub fn set_host_outages(&mut self, host_outages: HashMap<String, HostOutage>) {
        let previous = std::mem::replace(&mut self.host_outages, host_outages);
        self.rebuild_members(changed_keys(&previous, &self.host_outages));
    }

    fn rebuild_members(&mut self, changed: BTreeSet<String>) {
        for name in changed {
            if let Some(member) = self.remove_member(&name) {
                self.insert_member(member.node, member.drain);
            }
        }
    }

    /// Accepts the next version of each node even if it is lower, as it is after a restore of etcd.
    ///
    /// Call this before the nodes are listed again.
    pub fn forget_versions(&mut self) {
        self.awaiting_relist = self.members.keys().cloned().collect();
    }

    /// Stores a node from a watch or from the response to a write, unless that version or a later
    /// one is known. Returns the node that it replaces.
    pub fn observe(&mut self, node: Node) -> Option<Node> {
        let is_relisted = self.awaiting_relist.remove(&node.name);
        let known = self.node(&node.name);
        if !is_relisted && known.is_some_and(|known| known.version >= node.version) {
            return None;
        }
        if let Some(write) = self.pending_writes.get(&node.name)
            && write.version != node.version
        {
            self.pending_writes.remove(&node.name);
        }

        let Some(previous) = self.remove_member(&node.name) else {
            self.insert_member(node, None);
            // A cluster's only node is treated specially, so a second node changes the first.
            if self.members.len() <= 2 {
                self.rebuild_indexes();
            }
            return None;
        };
        let is_same_request = previous.node.agent.request == node.agent.request
            && previous.node.uid == node.uid
            && previous.node.desired.outage == node.desired.outage;
        let drain = if is_same_request {
            previous.drain
        } else {
            None
        };
        self.insert_member(node, drain);
        Some(previous.node)
    }

    /// Removes a node that has been deleted.
    pub fn remove_node(&mut self, name: &str) {
        self.pending_writes.remove(name);
        self.awaiting_relist.remove(name);
        let removed = self.remove_member(name);
        if removed.is_some() && self.is_single_node() {
            self.rebuild_indexes();
        }
    }

    /// Stores the progress of a drain, unless that drain has ended.
    pub fn report_drain(&mut self, name: &str, drain_id: u64, progress: DrainProgress) {
        if self.drain_ids.get(name) != Some(&drain_id) {
            return;
        }
        if let Some(member) = self.remove_member(name) {
            let drain = member.drain.map(|drain| Drain { progress, ..drain });
            self.insert_member(member.node, drain);
        }
    }
}

// Queries.
impl Fleet {
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.members.get(name).map(|member| &member.node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Node, &Membership)> {
        self.members
            .values()
            .map(|member| (&member.node, &member.membership))
    }

    /// Returns the nodes that are in this pool and no other.
    pub fn members(&self, pool: &str) -> impl Iterator<Item = &Node> {
        let in_pool = Membership::In(pool.to_owned());
        self.nodes()
            .filter(move |(_, membership)| **membership == in_pool)
            .map(|(node, _)| node)
    }

    /// Returns which pool the named node belongs to.
    pub fn membership(&self, name: &str) -> Option<&Membership> {
        self.members.get(name).map(|member| &member.membership)
    }

    pub fn is_single_node(&self) -> bool {
        self.members.len() == 1
    }

    /// Returns the nodes whose pods should be evicted now, each with the ID of its drain.
    pub fn draining(&self) -> &BTreeMap<String, u64> {
        &self.drain_ids
    }

    pub fn failed_drain_attempts(&self, name: &str) -> u32 {
        self.members
            .get(name)
            .and_then(|member| member.drain.as_ref())
            .map_or(0, |drain| drain.progress.failed_attempts)
    }

    /// Returns each pool's name and target.
    pub fn pool_targets(&self) -> impl Iterator<Item = (&String, &PoolTarget)> {
        self.pools.iter().map(|(name, pool)| (name, &pool.spec))
    }

    pub fn has_members(&self, pool: &str) -> bool {
        self.pools
            .get(pool)
            .is_some_and(|pool| pool.members.counts.all + pool.members.counts.set_aside > 0)
    }

    /// Whether any node runs the named rendered config or overlay, or has been told to.
    pub fn is_config_in_use(&self, name: &str) -> bool {
        self.in_use.contains(name)
    }

    /// Returns the pool of a node that belongs to exactly one.
    pub(super) fn pool_for(&self, membership: &Membership) -> Option<&IndexedPool> {
        match membership {
            Membership::In(pool) => self.pools.get(pool),
            Membership::Multiple(_) | Membership::None => None,
        }
    }

    /// Looks up nodes by name.
    pub(super) fn nodes_named<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
    ) -> impl Iterator<Item = &Node> {
        names.filter_map(|name| self.node(name))
    }
}

// The indexes.
impl Fleet {
    fn rebuild_indexes(&mut self) {
        for pool in self.pools.values_mut() {
            pool.members = NodeIndex::default();
            pool.overlapping = NodeIndex::default();
        }
        self.pending_steps.clear();
        self.drain_ids.clear();
        self.in_use = NameCounts::default();

        let is_only_node = self.is_single_node();
        for old in std::mem::take(&mut self.members).into_values() {
            let member = self.build_member(old.node, old.drain, is_only_node);
            self.add_to_indexes(member);
        }
    }

    /// Inserts a node that is not in the fleet. `drain` is its drain in progress, if any.
    fn insert_member(&mut self, node: Node, drain: Option<Drain>) {
        let is_only_node = self.members.is_empty();
        let member = self.build_member(node, drain, is_only_node);
        self.add_to_indexes(member);
    }

    fn build_member(&self, mut node: Node, drain: Option<Drain>, is_only_node: bool) -> Member {
        let membership = Membership::resolve(&node, &self.pools);
        node.host_target = self.host_target_for(&node.name, &membership);
        node.host_outage = self.host_outages.get(&node.name).copied();
        if let Some(outage) = node.active_host_outage() {
            node.host_target = HostTarget::MustNotReboot(outage.describe());
        }

        let wants_drain =
            (node.requests_drain() || node.drains_for_outage()) && !node.skips_drain();
        let is_draining = wants_drain && node.is_cordoned && node.desired.drain_since.is_some();
        let drain = if is_draining && !is_only_node && !membership.is_overlapping() {
            Some(drain.unwrap_or_else(|| Drain::start(&node)))
        } else {
            None
        };

        let last_pool = node.desired.pool.as_ref();
        let inputs = StepInputs {
            node: &node,
            pool: self.pool_for(&membership).map(|pool| &pool.spec),
            drain: drain.as_ref(),
            is_overlapping: membership.is_overlapping(),
            has_left_pool: membership == Membership::None
                && last_pool.is_some_and(|pool| self.pools.contains_key(pool)),
            is_only_node,
            counts_drain_retries: self.settings.counts_drain_retries,
        };
        let next_step = inputs.next_step();

        let runs_controller = self.settings.controller_node.as_ref() == Some(&node.name);
        Member {
            queue_key: Arc::new(QueueKey::new(&node, runs_controller)),
            node,
            membership,
            drain,
            next_step,
        }
    }

    fn host_target_for(&self, name: &str, membership: &Membership) -> HostTarget {
        match self.host_targets.get(name) {
            Some(HostTarget::Overlay { pool, .. }) if !membership.is_in(pool) => {
                HostTarget::Blocked("its Host is in another pool")
            }
            Some(host_target) => host_target.clone(),
            None => HostTarget::PoolOnly,
        }
    }

    fn add_to_indexes(&mut self, member: Member) {
        let name = member.node.name.clone();
        self.update_pool_indexes(&member, NodeIndex::insert);
        if member.node.is_etcd_member() {
            self.etcd_members.insert(name.clone());
        }
        if let Some(step) = member.next_step {
            self.pending_steps.insert((step, member.queue_key.clone()));
        }
        if let Some(drain) = &member.drain {
            self.drain_ids.insert(name.clone(), drain.id);
        }
        for config in configs_in_use(&member.node) {
            self.in_use.add(config);
        }
        self.members.insert(name, member);
    }

    /// Removes a node from the fleet and from every index.
    fn remove_member(&mut self, name: &str) -> Option<Member> {
        let member = self.members.remove(name)?;
        self.update_pool_indexes(&member, NodeIndex::remove);
        if let Some(step) = member.next_step {
            self.pending_steps.remove(&(step, member.queue_key.clone()));
        }
        self.drain_ids.remove(name);
        self.etcd_members.remove(name);
        for config in configs_in_use(&member.node) {
            self.in_use.remove(config);
        }
        Some(member)
    }

    /// Calls `update` on each pool index where the node belongs, with that pool's target.
    fn update_pool_indexes(
        &mut self,
        member: &Member,
        update: fn(&mut NodeIndex, &Node, &Arc<QueueKey>, Option<&str>),
    ) {
        let pool_names = match &member.membership {
            Membership::In(pool) => std::slice::from_ref(pool),
            Membership::Multiple(pools) => pools.as_slice(),
            Membership::None => return,
        };
        for name in pool_names {
            let Some(pool) = self.pools.get_mut(name) else {
                continue;
            };
            let index = if member.membership.is_overlapping() {
                &mut pool.overlapping
            } else {
                &mut pool.members
            };
            update(
                index,
                &member.node,
                &member.queue_key,
                pool.spec.target.as_deref(),
            );
        }
    }
}

/// Returns the keys whose values differ between two maps.
fn changed_keys<V: PartialEq>(
    old: &HashMap<String, V>,
    new: &HashMap<String, V>,
) -> BTreeSet<String> {
    let keys = old.keys().chain(new.keys());
    let changed = keys.filter(|key| old.get(*key) != new.get(*key));
    changed.cloned().collect()
}

/// Returns the rendered configs and overlays in a node's current and desired revisions.
fn configs_in_use(node: &Node) -> impl Iterator<Item = &str> {
    let revisions = node.agent.current.iter().chain(&node.desired.revision);
    revisions.flat_map(|revision| {
        let (rendered, overlay) = split_revision(revision);
        std::iter::once(rendered).chain(overlay)
    })
}
