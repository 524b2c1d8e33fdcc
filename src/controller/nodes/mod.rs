//! The node reconciler: carries out the rollout.
//!
//! It feeds every Node into a `rollout::Fleet`, which decides which node moves next. It then writes
//! those decisions to the Nodes, and runs a drain for each node that the fleet wants emptied.

mod cluster_api;
mod drain;
mod events;
mod grants;
mod other_operator;

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::api::Patch;
use kube::runtime::watcher::Event;
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::sync::mpsc;

use self::cluster_api::Remediation;
use self::drain::Drain;
use self::events::NodeEvents;
pub(super) use self::grants::GrantReconciler;
pub(super) use self::other_operator::publish_other_operator;
use super::Settings;
use super::events::EventRecorder;
use super::objects::Objects;
use super::pools::{Targets, seconds};
use super::writes::error_unless_stale;
use crate::api::{Dialect, EventKind, JOINED, NodeObject, Protocol};
use crate::k8s::{ApiError, patch_params, send};
use crate::model::Timings;
use crate::rollout::drain::DrainProgress;
use crate::rollout::{
    self, Change, Fleet, HostOutage, HostTarget, Membership, Node, PoolTarget, Summary,
    WriteOutcome,
};
use crate::sys::warn_once::WarnOnce;

const MAX_WRITES_IN_FLIGHT: usize = 16;

pub(super) struct NodeReconciler {
    client: Client,
    protocol: &'static Protocol,
    /// The pod that the controller runs in.
    controller_pod: Option<String>,
    fleet: Fleet,
    /// While the Nodes are being listed, the names seen so far.
    listing: Option<HashSet<String>>,
    has_listed: bool,
    /// By node, the pool that its annotation says it has joined. The node may have written that.
    joined_pools: HashMap<String, String>,
    changes: NodeChanges,
    node_events: NodeEvents,

    writes: FuturesUnordered<BoxFuture<'static, Report>>,
    write_warning: WarnOnce,
    /// The running drains, by node. Their futures are in `drain_futures`.
    drains: HashMap<String, RunningDrain>,
    drain_futures: FuturesUnordered<Abortable<BoxFuture<'static, ()>>>,
    progress_sender: mpsc::UnboundedSender<Report>,
    progress_receiver: mpsc::UnboundedReceiver<Report>,
}

/// The changes to Nodes that other reconcilers need to hear of.
#[derive(Default)]
pub(super) struct NodeChanges {
    /// A Node has come or gone, or has other labels.
    pub membership: bool,
    /// A Node's annotation says that it has joined another pool than before.
    pub joined_pool: bool,
}

/// What a write or a drain has come back with.
pub(super) enum Report {
    WriteEnded {
        change: Box<Change>,
        result: Box<Result<NodeObject, ApiError>>,
    },
    DrainProgress {
        node: String,
        run: u64,
        progress: DrainProgress,
    },
    DrainEnded,
}

struct RunningDrain {
    /// The fleet's number for this drain, which tells it from other drains of the same node.
    run: u64,
    handle: AbortHandle,
}

impl NodeReconciler {
    pub fn new(client: &Client, dialect: Dialect, settings: &Settings) -> Self {
        let protocol = dialect.protocol();
        let (progress_sender, progress_receiver) = mpsc::unbounded_channel();
        Self {
            client: client.clone(),
            protocol,
            controller_pod: settings.pod_name.clone(),
            fleet: Fleet::new(rollout::Settings {
                controller_node: settings.node_name.clone(),
                counts_drain_retries: protocol.counts_drain_retries(),
            }),
            listing: None,
            has_listed: false,
            joined_pools: HashMap::new(),
            changes: NodeChanges::default(),
            node_events: NodeEvents::default(),
            writes: FuturesUnordered::new(),
            write_warning: WarnOnce::default(),
            drains: HashMap::new(),
            drain_futures: FuturesUnordered::new(),
            progress_sender,
            progress_receiver,
        }
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn joined_pools(&self) -> &HashMap<String, String> {
        &self.joined_pools
    }

    /// Returns false while the Nodes are being listed, even again: a node may be out of service
    /// without our knowing.
    pub fn has_synced(&self) -> bool {
        self.has_listed && self.listing.is_none()
    }

    /// Returns what has changed since the last call.
    pub fn take_changes(&mut self) -> NodeChanges {
        std::mem::take(&mut self.changes)
    }

    pub fn set_pool_targets(&mut self, targets: BTreeMap<String, PoolTarget>) {
        self.fleet.set_pool_targets(targets);
    }

    pub fn set_host_targets(&mut self, targets: HashMap<String, HostTarget>) {
        self.fleet.set_host_targets(targets);
    }

    pub fn set_host_outages(&mut self, outages: HashMap<String, HostOutage>) {
        self.fleet.set_host_outages(outages);
    }

    /// Applies an event from the watch of Nodes. Returns true if anything that matters has changed.
    pub fn handle_event(
        &mut self,
        event: Event<NodeObject>,
        objects: &Objects,
        events: &mut EventRecorder,
    ) -> bool {
        match event {
            Event::Init => {
                self.fleet.forget_versions();
                self.listing = Some(HashSet::new());
            }
            Event::InitApply(object) | Event::Apply(object) => {
                if let Some(listed) = &mut self.listing {
                    listed.insert(object.name_any());
                }
                return self.observe(object, objects, events);
            }
            Event::Delete(object) => self.forget(&object.name_any()),
            Event::InitDone => self.finish_listing(),
        }
        true
    }

    /// Forgets the nodes that the list did not contain.
    fn finish_listing(&mut self) {
        let listed = self.listing.take().unwrap_or_default();
        let known = self.fleet.nodes().map(|(node, _)| &node.name);
        let gone: Vec<String> = known
            .filter(|name| !listed.contains(*name))
            .cloned()
            .collect();
        for name in &gone {
            self.forget(name);
        }
        self.has_listed = true;
    }

    fn forget(&mut self, name: &str) {
        self.fleet.remove_node(name);
        self.joined_pools.remove(name);
        self.changes.membership = true;
    }

    /// Gives a Node to the fleet. Returns true if anything that matters has changed.
    fn observe(
        &mut self,
        object: NodeObject,
        objects: &Objects,
        events: &mut EventRecorder,
    ) -> bool {
        self.observe_joined_pool(&object);
        let node = self.protocol.read_node(object);
        let name = node.name.clone();
        let had_pending_write = self.fleet.has_pending_write(&name);
        let is_new = self.fleet.node(&name).is_none();
        let Some(before) = self.fleet.observe(node) else {
            // The node is new, or the fleet already has a later version of it.
            self.changes.membership |= is_new;
            return is_new;
        };
        let Some(after) = self.fleet.node(&name) else {
            return true;
        };
        events::report_agent(&before, after, &self.fleet, objects, events);
        self.changes.membership |= before.labels != after.labels || before.uid != after.uid;
        let unchanged = Node {
            version: after.version,
            ..before
        };
        had_pending_write || *after != unchanged
    }

    fn observe_joined_pool(&mut self, object: &NodeObject) {
        let Some(name) = &object.metadata.name else {
            return;
        };
        let Some(pool) = object.annotations().get(JOINED) else {
            self.joined_pools.remove(name);
            return;
        };
        if self.joined_pools.get(name) != Some(pool) {
            self.joined_pools.insert(name.clone(), pool.clone());
            self.changes.joined_pool = true;
        }
    }

    /// Starts the writes that the fleet decides on, and starts and stops drains.
    pub fn reconcile(&mut self, targets: &Targets, now: Timestamp) {
        let room = MAX_WRITES_IN_FLIGHT - self.writes.len();
        for change in self.fleet.decide(now, room, MAX_WRITES_IN_FLIGHT) {
            self.start_write(change, now);
        }
        self.stop_unwanted_drains();
        self.start_missing_drains(targets);
    }

    fn start_write(&mut self, change: Change, now: Timestamp) {
        self.fleet.begin_write(&change, now);
        let is_single_node = self.fleet.is_single_node();
        let patch = self
            .protocol
            .node_patch(&change.before, &change.after, is_single_node);
        let client = self.client.clone();
        let write = async move {
            let result = write_node(&client, &change, patch).await;
            Report::WriteEnded {
                change: Box::new(change),
                result: Box::new(result),
            }
        };
        self.writes.push(write.boxed());
    }

    fn stop_unwanted_drains(&mut self) {
        let wanted = self.fleet.draining();
        self.drains.retain(|name, drain| {
            let is_wanted = wanted.get(name) == Some(&drain.run);
            if !is_wanted {
                drain.handle.abort();
            }
            is_wanted
        });
    }

    fn start_missing_drains(&mut self, targets: &Targets) {
        for (name, &run) in self.fleet.draining() {
            if self.drains.contains_key(name) {
                continue;
            }
            let timings = self.timings(name, targets);
            let drain = Drain {
                client: self.client.clone(),
                node: name.clone(),
                machine: self.fleet.node(name).and_then(|node| node.machine.clone()),
                options: self.protocol.drain,
                retry: seconds(timings.drain_retry_seconds).unsigned_abs(),
                controller_pod: self.controller_pod.clone(),
            };
            let sender = self.progress_sender.clone();
            let node = name.clone();
            let report_progress = move |progress| {
                let node = node.clone();
                // The receiver lives as long as the drains do, so this cannot fail.
                _ = sender.send(Report::DrainProgress {
                    node,
                    run,
                    progress,
                });
            };
            let (future, handle) = abortable(drain.run(report_progress).boxed());
            self.drains
                .insert(name.clone(), RunningDrain { run, handle });
            self.drain_futures.push(future);
        }
    }

    /// The timings of a node's pool, or the dialect's defaults if the node is in no single pool.
    fn timings(&self, node: &str, targets: &Targets) -> Timings {
        let target = match self.fleet.membership(node) {
            Some(Membership::In(pool)) => targets.get(pool),
            _ => None,
        };
        let timings = target.map(|target| target.timings).unwrap_or_default();
        (self.protocol.with_default_timings)(timings)
    }

    /// Drives the writes and drains until one of them has something to report.
    pub async fn next_report(&mut self) -> Option<Report> {
        tokio::select! {
            Some(report) = self.writes.next() => Some(report),
            Some(_) = self.drain_futures.next() => Some(Report::DrainEnded),
            report = self.progress_receiver.recv() => report,
        }
    }

    pub fn handle_report(&mut self, report: Report, objects: &Objects, events: &mut EventRecorder) {
        match report {
            Report::WriteEnded { change, result } => {
                self.finish_write(&change, *result, objects, events);
            }
            Report::DrainProgress {
                node,
                run,
                progress,
            } => {
                self.record_drain_progress(&node, run, progress, events);
            }
            Report::DrainEnded => {}
        }
    }

    fn finish_write(
        &mut self,
        change: &Change,
        result: Result<NodeObject, ApiError>,
        objects: &Objects,
        events: &mut EventRecorder,
    ) {
        let now = Timestamp::now();
        match error_unless_stale(&result) {
            Some(error) => self
                .write_warning
                .warn(format!("cannot write to a node: {error}")),
            None => self.write_warning.clear(),
        }
        let outcome = match result {
            Ok(object) => {
                events::report_change(change, &self.fleet, objects, events, now);
                // The answer must not bring back a node that has been deleted since.
                if self.fleet.node(&change.before.name).is_some() {
                    self.observe(object, objects, events);
                }
                WriteOutcome::Superseded
            }
            Err(error) if error.is_stale_write() => WriteOutcome::Superseded,
            Err(error) if error.is_rejected() => WriteOutcome::Rejected,
            Err(_) => WriteOutcome::Indeterminate,
        };
        self.fleet.end_write(change, outcome, now);
    }

    fn record_drain_progress(
        &mut self,
        name: &str,
        run: u64,
        progress: DrainProgress,
        events: &mut EventRecorder,
    ) {
        let has_failed_again = progress.failed_attempts > self.fleet.failed_drain_attempts(name);
        if has_failed_again
            && let Some(node) = self.fleet.node(name)
            && let Some(blocker) = &progress.blocker
        {
            let message = format!("the drain {blocker}");
            events
                .queue
                .about_node(node, EventKind::DrainAttemptFailed, &message);
        }
        self.fleet.report_drain(name, run, progress);
    }

    /// Records an event for each drain or update that has begun to take too long.
    pub fn report_delays(
        &mut self,
        summaries: &BTreeMap<String, Summary>,
        events: &mut EventRecorder,
        now: Timestamp,
    ) {
        self.node_events
            .report_delays(summaries, &self.fleet, events, now);
    }

    /// Makes the next `report_unassigned` look at all nodes again.
    pub fn recheck_unassigned(&mut self) {
        self.node_events.unassigned_are_current = false;
    }

    /// Records an event for each node that is newly found to be in no pool.
    pub fn report_unassigned(&mut self, events: &mut EventRecorder) {
        self.node_events.report_unassigned(&self.fleet, events);
    }
}

/// Patches a Node, and keeps its Cluster API Machine from remediation while we hold the Node.
///
/// The Node is marked as held before the Machine is annotated, and released only after the
/// annotation is removed. So a crash never leaves the annotation behind.
async fn write_node(
    client: &Client,
    change: &Change,
    patch: Value,
) -> Result<NodeObject, ApiError> {
    let Change { before, after, .. } = change;
    let was_held = before.desired.scale_down_lock.is_some();
    let is_held = after.desired.scale_down_lock.is_some();
    if was_held && !is_held {
        cluster_api::set_remediation(client, before.machine.as_ref(), Remediation::Allow).await?;
    }
    let nodes: Api<NodeObject> = Api::all(client.clone());
    let patch = Patch::Merge(patch);
    let node = send(nodes.patch(&before.name, &patch_params(), &patch)).await?;
    if !was_held && is_held {
        // If this fails, the node's drain tries again before it evicts anything.
        _ = cluster_api::set_remediation(client, after.machine.as_ref(), Remediation::Skip).await;
    }
    Ok(node)
}
