//! How far each pool has come, as `status` and the fleet page show it.

use crate::k8s::ApiError;
use std::collections::{BTreeMap, HashMap};

use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Api;
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Event};
use serde::Serialize;
use serde_json::{Value, json};

use super::hosts::{HostRow, HostTable};
use crate::api::{Dialect, HOST, Kind, NodeObject, POLICY, Revisions, StoredStatus};
use crate::k8s::kubernetes::{self, Cache, DISCOVERY};
use crate::k8s::reader::ClusterReader;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{AgentMode, Pool, revision_name};
use crate::rollout::slots::Holder;
use crate::rollout::view::{NodeView, State};
use crate::rollout::{
    Fleet, HostTarget, Membership, Node, PoolTarget, RolloutPhase, RolloutState, Settings, ZONE,
};
use crate::store::hosts::pending_request_of;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PoolView {
    pub name: String,
    /// The last rendered config that the whole pool ran.
    pub config: Option<String>,
    pub target: Option<String>,
    pub updated: bool,
    pub updating: bool,
    pub degraded: bool,
    pub paused: bool,
    pub machine_count: usize,
    pub ready_machine_count: usize,
    pub updated_machine_count: usize,
    pub degraded_machine_count: usize,
    pub created: Option<Timestamp>,
    /// Its configs do not become its target.
    pub is_refused: bool,
    /// Outside its windows.
    pub next_window: Option<Timestamp>,
    /// Of a directory's pool.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<Holder>,
    /// What it waits for.
    pub message: String,
    #[serde(flatten)]
    pub record: RolloutState,
    pub nodes: Vec<NodeView>,
}

/// In the status of a pool that has never had a config. An `StatusWatcher` does not watch the configs themselves.
pub(crate) const SELECTS_NO_CONFIG: &str = "the pool selects no MachineConfig";

enum Sighting {
    Node(Box<Event<NodeObject>>),
    /// By its place among the kinds.
    Object(usize, Box<Event<DynamicObject>>),
}

/// Follows a cluster's pools, policies, Hosts and nodes.
pub(crate) struct StatusWatcher {
    dialect: Dialect,
    sightings: SelectAll<BoxStream<'static, Result<Sighting, ApiError>>>,
    /// Of each, only a pool keeps its spec.
    objects: [Cache<(Value, ParsedFile)>; 3],
    nodes: Cache<Node>,
}

fn kinds(dialect: Dialect) -> [&'static Kind; 3] {
    [dialect.pool_kind(), &POLICY, &HOST]
}

/// The pools and nodes as a controller would see them, with these targets and records.
pub(crate) fn fleet_of(
    inventory: &LoadedManifests,
    nodes: impl Iterator<Item = Node>,
    own_node: Option<String>,
    revisions: impl Fn(&str) -> Option<Revisions>,
) -> Fleet {
    let mut fleet = Fleet::new(Settings {
        own_node,
        ..Settings::default()
    });
    let goal = |pool: &Pool| {
        let timings = (inventory.dialect.protocol().timings)(inventory.manifests.timings(pool));
        let is_broken = inventory.broken_pools.contains_key(pool.name());
        let Revisions { target, record, .. } = revisions(pool.name()).unwrap_or_default();
        let goal = PoolTarget::of(pool, timings, target, is_broken);
        (
            pool.name().to_owned(),
            goal.under(
                &inventory.manifests.safety(pool.name()),
                &record,
                Timestamp::now(),
            ),
        )
    };
    fleet.set_goals(inventory.manifests.pools().map(goal).collect());
    let wishes = inventory.hosts.all.iter().map(|(name, host)| {
        match inventory.hosts.broken.contains_key(name) {
            true => (name.clone(), HostTarget::Blocked("its Host is broken")),
            false => (
                name.clone(),
                HostTarget::Overlay {
                    pool: host.pool.clone(),
                    name: host.part.name.clone(),
                },
            ),
        }
    });
    let nodes: Vec<Node> = nodes.collect();
    let not_to_reboot = nodes
        .iter()
        .filter(|node| matches!(node.wish, HostTarget::MustNotReboot(_)));
    fleet.set_wishes(
        wishes
            .chain(not_to_reboot.map(|node| (node.name.clone(), node.wish.clone())))
            .collect(),
    );
    for node in nodes {
        fleet.observe(node);
    }
    fleet
}

/// Marks a node whose Host object has a pending install or boot, which `fleet_of` then leaves out of rollouts.
pub(crate) fn with_pending_request(mut node: Node, host: Option<&Value>) -> Node {
    if let Some(pending) = host.and_then(|host| pending_request_of(host, Timestamp::now())) {
        node.wish = HostTarget::MustNotReboot(pending.reason());
    }
    node
}

/// No pool's counts show these nodes, and kubeadm leaves its workers so.
pub(crate) fn of_strays(fleet: &Fleet) -> Option<String> {
    let count = fleet
        .nodes()
        .filter(|(_, place)| !matches!(place, Membership::In(_)))
        .count();
    let nodes = if count == 1 {
        "1 node is".to_owned()
    } else {
        format!("{count} nodes are")
    };
    (count > 0)
        .then(|| format!("{nodes} in no pool, and left alone; `pilotlight doctor` says more"))
}

impl StatusWatcher {
    pub fn start(ClusterReader { client, dialect }: &ClusterReader) -> Self {
        let of_kind = |(index, kind): (usize, &'static Kind)| {
            let events = kubernetes::watch_kind(client.clone(), kind, index == 0, DISCOVERY);
            events
                .map(move |event| Ok(Sighting::Object(index, event?.into())))
                .boxed()
        };
        let mut sightings =
            stream::select_all(kinds(*dialect).into_iter().enumerate().map(of_kind));
        let nodes = kubernetes::watch(Api::all(client.clone()), Config::default().page_size(250));
        sightings.push(nodes.map(|event| Ok(Sighting::Node(event?.into()))).boxed());
        Self {
            dialect: *dialect,
            sightings,
            objects: Default::default(),
            nodes: Cache::default(),
        }
    }

    /// Waits until all has been read and something has changed. After an error it can be called again.
    pub async fn change(&mut self) -> Result<(), ApiError> {
        loop {
            let mut next = self.sightings.next().await;
            while let Some(sighting) = next {
                self.take(sighting?);
                next = self.sightings.next().now_or_never().flatten();
            }
            if self.is_informed() {
                return Ok(());
            }
        }
    }

    pub fn is_informed(&self) -> bool {
        self.nodes.has_synced && self.objects.iter().all(|mirror| mirror.has_synced)
    }

    fn take(&mut self, sighting: Sighting) {
        match sighting {
            Sighting::Node(event) => self.nodes.apply(*event, |object| self.dialect.protocol().read_node(object)),
            Sighting::Object(index, event) => self.objects[index].apply(*event, |object| {
                let kept = json!({"metadata": {"uid": object.metadata.uid}, "status": object.data["status"]});
                (if index == 0 { json!(object) } else { kept }, kubernetes::read(kinds(self.dialect)[index], &object))
            }),
        }
    }

    pub fn inventory(&self) -> LoadedManifests {
        let readings = self
            .objects
            .iter()
            .flat_map(|mirror| mirror.objects.values())
            .map(|(_, reading)| reading);
        LoadedManifests::from_cluster(readings, Some(self.dialect))
    }

    pub fn hosts(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.objects[2]
            .objects
            .iter()
            .map(|(name, (object, _))| (name, object))
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        let host_of = |name| self.objects[2].objects.get(name).map(|(host, _)| host);
        self.nodes
            .objects
            .iter()
            .map(move |(name, node)| with_pending_request(node.clone(), host_of(name)))
    }

    /// The counts are those of the nodes as they are now, so they are right while no controller runs.
    pub fn pools(&self, inventory: &LoadedManifests, now: Timestamp) -> Vec<PoolView> {
        let objects = &self.objects[0].objects;
        let revisions = |name: &str| self.dialect.revisions(&objects.get(name)?.0).ok();
        let fleet = fleet_of(inventory, self.nodes(), None, revisions);
        let view = |(name, (object, _)): (&String, &(Value, ParsedFile))| {
            let summary = fleet.summary(name, now)?;
            let revisions = revisions(name)?;
            let said = StoredStatus::by(object);
            let began = revisions.record.pin.as_ref().map(|pin| pin.since);
            let mut nodes = fleet.view(
                name,
                began.or(revisions.record.history.last().map(|era| era.since)),
            );
            for node in nodes
                .iter_mut()
                .filter(|node| node.state == State::Draining && node.blocked_by.is_none())
            {
                node.blocked_by = said.of_the_drain_of(&node.name);
            }
            let is_unused = said
                .sentence
                .is_some_and(|sentence| sentence.starts_with(SELECTS_NO_CONFIG));
            let updated = summary.is_finished() || is_unused;
            Some(PoolView {
                name: name.clone(),
                config: revisions.proven,
                target: revisions.target,
                updated,
                updating: !updated && !summary.is_paused && summary.pace != RolloutPhase::Halted,
                next_window: summary.closed_until,
                slots: Vec::new(),
                is_refused: said.is_refused,
                degraded: said.is_degraded || !summary.failures.is_empty(),
                paused: summary.is_paused,
                machine_count: summary.members.all,
                ready_machine_count: summary.members.ready,
                updated_machine_count: summary.members.done,
                degraded_machine_count: summary.failures.len(),
                created: object["metadata"]["creationTimestamp"]
                    .as_str()
                    .and_then(|time| time.parse().ok()),
                message: said
                    .sentence
                    .unwrap_or("no controller has reported on this pool")
                    .to_owned(),
                record: revisions.record,
                nodes,
            })
        };
        objects.iter().filter_map(view).collect()
    }
}

/// By pool: what is served, and why that is not what its configs say.
pub(crate) type Served = BTreeMap<String, (Option<String>, Option<String>)>;

/// From a directory, a pool's nodes are its Hosts and the other machines that report.
pub(crate) fn pools_of_machines(
    census: &HostTable,
    rows: &[HostRow],
    served: Served,
) -> Vec<PoolView> {
    let mut by_pool: HashMap<&str, Vec<NodeView>> = HashMap::new();
    for row in rows
        .iter()
        .filter(|row| row.name.is_some() || row.revision.is_some())
    {
        let Some((pool, (target, _))) = row
            .pool
            .as_ref()
            .and_then(|pool| served.get_key_value(pool))
        else {
            continue;
        };
        let host = row
            .name
            .as_ref()
            .and_then(|name| census.inventory.hosts.all.get(name));
        let wanted = target
            .as_ref()
            .map(|target| revision_name(target, host.map(|host| host.part.name.as_str())));
        let name = row
            .name
            .clone()
            .or(row.hostname.clone())
            .or(row.address.map(|it| it.to_string()))
            .unwrap_or_default();
        let slot = census
            .slots
            .pools
            .get(pool)
            .into_iter()
            .flatten()
            .find(|holder| holder.name == name);
        let pending = row
            .name
            .as_ref()
            .and_then(|name| census.pending_request(name));
        let (state, blocked_by) = match row.stage {
            "broken" | "refused" | "disarmed" => (State::Held, row.detail.clone()),
            _ if let Some(pending) = pending => (State::Held, Some(pending.reason().to_owned())),
            "failing" => (
                State::Failed,
                Some("the machine's journal says why".to_owned()),
            ),
            "awaits-reboot" => (
                State::Rebooting,
                Some("it has not been rebooted".to_owned()),
            ),
            _ if slot.is_some() => (State::Applying, Some("it holds a slot".to_owned())),
            "running" if row.revision == wanted => (State::Done, None),
            "running" => (State::Waiting, None),
            stage => (
                State::Silent,
                Some(format!("it is {stage}, and no agent has reported")),
            ),
        };
        by_pool.entry(pool).or_default().push(NodeView {
            name,
            state,
            zone: host.and_then(|host| host.registration.node_labels.get(ZONE).cloned()),
            revision: row.revision.clone().filter(|_| state != State::Done),
            since: slot
                .map(|holder| holder.since)
                .or(row.seen)
                .filter(|_| state != State::Done),
            blocked_by,
        });
    }
    let view = |(name, (target, fault)): (&String, &(Option<String>, Option<String>))| {
        let mut nodes = by_pool.remove(name.as_str()).unwrap_or_default();
        nodes.sort_by_key(|node| node.state);
        let count = |state| nodes.iter().filter(|node| node.state == state).count();
        let done = count(State::Done);
        let failed = count(State::Failed);
        // A machine with no agent keeps what it has booted with.
        let has_agents = census
            .inventory
            .manifests
            .policy(name)
            .is_some_and(|it| it.provisioning.agent == AgentMode::Converge);
        let is_unused = target.is_none() && fault.is_none();
        let updated = is_unused && nodes.is_empty()
            || target.is_some()
                && done + if has_agents { 0 } else { count(State::Silent) } == nodes.len();
        PoolView {
            name: name.clone(),
            config: target.clone().filter(|_| updated),
            target: target.clone(),
            updated,
            updating: !updated,
            degraded: fault.is_some() || failed > 0,
            machine_count: nodes.len(),
            ready_machine_count: done,
            updated_machine_count: done,
            degraded_machine_count: failed,
            message: match (fault, target) {
                (None, Some(target)) => format!("{target} is served"),
                (None, None) => format!("{SELECTS_NO_CONFIG}, and is not served"),
                (Some(fault), _) => format!("the configs cannot be rendered: {fault}"),
            },
            is_refused: fault.is_some() || is_unused && !nodes.is_empty(),
            next_window: census
                .inventory
                .manifests
                .safety(name)
                .closed_until(Timestamp::now()),
            slots: census.slots.pools.get(name).cloned().unwrap_or_default(),
            nodes,
            ..PoolView::default()
        }
    };
    served.iter().map(view).collect()
}
