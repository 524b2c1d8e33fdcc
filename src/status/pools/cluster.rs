//! Watches a cluster's pools, policies, Hosts and nodes, and reports each pool's status.
//!
//! The counts come from the nodes and not from a pool's stored status, so they are right even while
//! no controller runs.

use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Api;
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Event};
use serde_json::Value;

use super::machines::StoredSet;
use super::{MachineSupply, PoolView, SELECTS_NO_CONFIG, build_fleet};
use crate::api::machine::openshift::MACHINE_SET;
use crate::api::pilotlight::stored;
use crate::api::{Dialect, HOST, NodeObject, POLICY, Revisions, StoredStatus};
use crate::k8s::reader::{ClusterReader, mark_host_requests};
use crate::k8s::{self, ApiError, Cache, Crd, DISCOVERY_INTERVAL, parse_spec};
use crate::lifecycle::stage::{HostFacts, HostStage};
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Host, Selector};
use crate::render::overlay::hash_of_inputs;
use crate::rollout::view::{NodeView, State};
use crate::rollout::{Fleet, Node, RolloutPhase, RolloutState};
use crate::status::hosts::HostObject;

const NODES_PER_PAGE: u32 = 250;

/// A copy of a cluster's objects, kept up to date by watches.
pub(crate) struct StatusWatcher {
    dialect: Dialect,
    events: SelectAll<BoxStream<'static, Result<WatchEvent, ApiError>>>,
    pools: Cache<PoolObject>,
    policies: Cache<ParsedFile>,
    hosts: Cache<HostObject>,
    nodes: Cache<Node>,
    /// None for a set of another provider.
    sets: Cache<Option<StoredSet>>,
}

enum WatchEvent {
    Pool(Event<DynamicObject>),
    Policy(Event<DynamicObject>),
    Host(Event<DynamicObject>),
    Node(Box<Event<NodeObject>>),
    /// None if the sets cannot be read. Not every user may, and all else is shown without them.
    Set(Option<Event<DynamicObject>>),
}

/// What is kept of a MachineConfigPool.
struct PoolObject {
    spec: ParsedFile,
    created: Option<Timestamp>,
    /// None if they cannot be read.
    revisions: Option<Revisions>,
    /// The spec and the status as stored, for the conditions in the status.
    data: Value,
}

impl StatusWatcher {
    pub fn start(reader: &ClusterReader) -> Self {
        let ClusterReader { client, dialect } = reader;
        let watch = |kind, crd, to_event: fn(Event<DynamicObject>) -> WatchEvent| {
            k8s::watch_custom(client.clone(), kind, crd, DISCOVERY_INTERVAL)
                .map(move |event| event.map(to_event))
                .boxed()
        };
        let node_config = Config::default().page_size(NODES_PER_PAGE);
        let nodes = k8s::watch(Api::all(client.clone()), node_config)
            .map(|event| Ok(WatchEvent::Node(Box::new(event?))));
        let sets = k8s::watch_custom(
            client.clone(),
            &MACHINE_SET,
            Crd::Optional,
            DISCOVERY_INTERVAL,
        )
        .map(|event| Ok(WatchEvent::Set(event.ok())));
        Self {
            dialect: *dialect,
            events: stream::select_all([
                watch(dialect.pool_kind(), Crd::Required, WatchEvent::Pool),
                watch(&POLICY, Crd::Optional, WatchEvent::Policy),
                watch(&HOST, Crd::Optional, WatchEvent::Host),
                nodes.boxed(),
                sets.boxed(),
            ]),
            pools: Cache::default(),
            policies: Cache::default(),
            hosts: Cache::default(),
            nodes: Cache::default(),
            sets: Cache::default(),
        }
    }

    /// Waits until every kind has been listed and something has changed. It may be called again
    /// after an error.
    pub async fn wait_for_change(&mut self) -> Result<(), ApiError> {
        loop {
            let mut next = self.events.next().await;
            while let Some(event) = next {
                self.apply(event?);
                next = self.events.next().now_or_never().flatten();
            }
            if self.has_synced() {
                return Ok(());
            }
        }
    }

    fn has_synced(&self) -> bool {
        self.nodes.has_synced
            && self.pools.has_synced
            && self.policies.has_synced
            && self.hosts.has_synced
            && self.sets.has_synced
    }

    fn apply(&mut self, event: WatchEvent) {
        let dialect = self.dialect;
        match event {
            WatchEvent::Pool(event) => {
                self.pools
                    .apply(event, |pool| PoolObject::new(dialect, pool));
            }
            WatchEvent::Policy(event) => {
                self.policies
                    .apply(event, |policy| parse_spec(&POLICY, &policy));
            }
            WatchEvent::Host(event) => self.hosts.apply(event, HostObject::new),
            WatchEvent::Set(Some(event)) => self.sets.apply_namespaced(event, StoredSet::read),
            WatchEvent::Set(None) => self.sets.has_synced = true,
            WatchEvent::Node(event) => {
                self.nodes
                    .apply(*event, |node| dialect.protocol().read_node(node));
            }
        }
    }

    /// Loads the pools, policies and Hosts as manifests. Configs are not watched.
    pub fn manifests(&self) -> LoadedManifests {
        let pools = self.pools.objects.values().map(|pool| &pool.spec);
        let policies = self.policies.objects.values();
        let hosts = self.hosts().map(|host| &host.spec);
        LoadedManifests::from_cluster(pools.chain(policies).chain(hosts), Some(self.dialect))
    }

    pub fn hosts(&self) -> impl Iterator<Item = &HostObject> {
        self.hosts.objects.values()
    }

    /// Returns the nodes, each marked with what its Host asks for.
    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.nodes.objects.iter().map(|(name, node)| {
            let mut node = node.clone();
            if let Some(host) = self.hosts.objects.get(name) {
                mark_host_requests(&mut node, &host.state);
            }
            node
        })
    }

    /// Returns the names of the Nodes that have these labels.
    pub fn nodes_matching(&self, selector: &Selector) -> impl Iterator<Item = String> {
        let nodes = self.nodes.objects.values();
        let matching = nodes.filter(|node| selector.matches(&node.labels));
        matching.map(|node| node.name.clone())
    }

    /// Returns None if the Host has changed since the controller built its overlay.
    fn overlay_name(&self, host: &Host) -> Option<String> {
        let object = self.hosts.objects.get(host.name())?;
        match stored::built_overlay(&object.status) {
            Some(built) => (built.inputs == hash_of_inputs(host)).then_some(built.name),
            None => Some(host.own_overlay.name.clone()),
        }
    }

    /// Returns the status of each pool that can be read.
    pub fn pools(&self, loaded: &LoadedManifests, now: Timestamp) -> Vec<PoolView> {
        let pools = &self.pools.objects;
        let revisions = |name: &str| pools.get(name)?.revisions.clone();
        let fleet = build_fleet(loaded, self.nodes(), None, revisions, |host| {
            self.overlay_name(host)
        });
        let views = pools
            .iter()
            .filter_map(|(name, pool)| pool.view(name, &fleet, now));
        let mut views: Vec<PoolView> = views.collect();
        for node in views.iter_mut().flat_map(|pool| &mut pool.nodes) {
            if let Some(host) = self.hosts.objects.get(&node.name)
                && node.blocked_by.is_none()
            {
                node.blocked_by = stored::host_error(&host.status);
            }
        }
        for pool in &mut views {
            pool.supply
                .add_sets(&pool.name, self.sets.objects.values().flatten());
            self.add_hosts(pool, loaded, now);
        }
        views
    }

    /// Adds the pool's Hosts that are being installed, or whose install has come to nothing. The
    /// pool is not updated while it has any. Its spares and its parked Hosts are only listed.
    fn add_hosts(&self, pool: &mut PoolView, loaded: &LoadedManifests, now: Timestamp) {
        for (name, object) in &self.hosts.objects {
            let host = loaded.hosts.all.get(name);
            let Some(host) = host.filter(|host| host.pool == pool.name) else {
                continue;
            };
            let node = self.nodes.objects.get(name);
            let facts = HostFacts::in_cluster(host, &loaded.manifests, &object.state, node);
            let report = facts.stage(now);
            pool.supply.add_host(&facts, report.stage, now);
            if host.is_claimable && report.stage == HostStage::Parked {
                continue;
            }
            let state = if report.stage.needs_attention() && object.state.install.is_some() {
                pool.hosts_needing_attention.push(name.clone());
                pool.degraded = true;
                State::Failed
            } else if report.stage.is_on_its_way() && node.is_none() {
                State::Silent
            } else {
                continue;
            };
            pool.is_finished = false;
            pool.updated = false;
            pool.nodes.retain(|node| node.name != *name);
            let stage = report.stage;
            pool.nodes.push(NodeView {
                name: name.clone(),
                state,
                zone: None,
                revision: None,
                since: object.state.install.as_ref().map(|install| install.since),
                blocked_by: report
                    .detail
                    .or_else(|| Some(format!("it is {stage}, and has no Node yet"))),
                versions: facts.versions(),
            });
        }
        pool.nodes.sort_by_key(|node| node.state);
    }
}

impl PoolObject {
    fn new(dialect: Dialect, pool: DynamicObject) -> Self {
        let created = pool.metadata.creation_timestamp.as_ref();
        Self {
            spec: parse_spec(dialect.pool_kind(), &pool),
            created: created.map(|time| time.0),
            revisions: dialect.pool_revisions(&pool).ok(),
            data: pool.data,
        }
    }

    fn view(&self, name: &str, fleet: &Fleet, now: Timestamp) -> Option<PoolView> {
        let summary = fleet.summary(name, now)?;
        let revisions = self.revisions.clone()?;
        let stored = StoredStatus::from_pool(&self.data);
        let mut nodes = fleet.node_views(name, rollout_start(&revisions.rollout_state), now);
        add_drain_blockers(&mut nodes, &stored);
        let message = stored
            .current_message(&summary)
            .unwrap_or_else(|| "no controller has reported on this pool".to_owned());
        let updated = summary.is_finished() || message.starts_with(SELECTS_NO_CONFIG);
        Some(PoolView {
            name: name.to_owned(),
            config: revisions.last_completed,
            target: revisions.target,
            is_finished: updated,
            updated,
            updating: !updated && !summary.is_paused && summary.phase != RolloutPhase::Halted,
            degraded: stored.is_degraded || !summary.failures.is_empty(),
            paused: summary.is_paused,
            machine_count: summary.members.all,
            ready_machine_count: summary.members.ready,
            updated_machine_count: summary.members.done,
            degraded_machine_count: summary.failures.len(),
            created: self.created,
            is_refused: stored.is_render_failing,
            next_window: summary.closed_until,
            slots: Vec::new(),
            hosts_needing_attention: Vec::new(),
            supply: MachineSupply::default(),
            message,
            record: revisions.rollout_state,
            nodes,
        })
    }
}

/// Returns when a pool got its current target, by a pin or else by a new render.
fn rollout_start(state: &RolloutState) -> Option<Timestamp> {
    match &state.pin {
        Some(pin) => Some(pin.since),
        None => state.history.last().map(|entry| entry.since),
    }
}

/// Copies from the pool's status why a node's drain is blocked, which only the controller knows.
fn add_drain_blockers(nodes: &mut [NodeView], stored: &StoredStatus<'_>) {
    for node in nodes {
        if node.state == State::Draining && node.blocked_by.is_none() {
            node.blocked_by = stored.drain_blocker(&node.name);
        }
    }
}
