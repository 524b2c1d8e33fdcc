//! The leader's loop: waits for something to change, and then lets each reconciler act in turn.
//!
//! Each reconciler owns its state and its requests. They share one loop because the rollout budget
//! is global: a node may be taken out of service only on one consistent view of all pools, Hosts
//! and nodes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::{FuturesUnordered, SelectAll};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Client;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep_until};

use super::admin::{Admin, Scrapes};
use super::events::EventRecorder;
use super::hosts::{self, HostReconciler};
use super::join::JoinReconciler;
use super::machines::MachineReconciler;
use super::nodes::{GrantReconciler, NodeReconciler};
use super::objects::Objects;
use super::pools::PoolReconciler;
use super::secrets::SecretReconciler;
use super::watch_health::WatchHealth;
use super::watches::{self, Watch, WatchEvent};
use super::writes::ObjectWriter;
use super::{Settings, metrics};
use crate::api::{Dialect, HOST_PART};
use crate::manifests::loaded::LoadedManifests;
use crate::rollout::{HostTarget, PoolTarget};

/// The loop runs at least this often, for timeouts and retries, which no event announces.
const TICK: Duration = Duration::from_secs(1);
/// A full pass runs at most this often. Writes to nodes do not wait for one.
const FULL_PASS_INTERVAL: Duration = Duration::from_millis(100);
/// How many more watch events are handled, if they have arrived, before the reconcilers act.
const EVENT_BATCH: usize = 256;

/// The target of a node that has joined the cluster, but may still be in the wrong pool.
const UNLABELLED: HostTarget = HostTarget::Blocked("it has no labels yet");
/// The target of a node that may not read its pool's configs.
const UNPROVEN: HostTarget = HostTarget::Blocked(
    "it could have given itself the labels that its pool selects; approve it with the label \
     node-role.kubernetes.io/POOL",
);

struct Leader {
    client: Client,
    watches: SelectAll<Watch>,
    watch_health: WatchHealth,
    objects: Objects,
    /// The model of `objects`. None until they have all been listed.
    manifests: Option<LoadedManifests>,
    writer: ObjectWriter,
    events: EventRecorder,

    secrets: SecretReconciler,
    pools: PoolReconciler,
    hosts: HostReconciler,
    nodes: NodeReconciler,
    grants: GrantReconciler,
    joins: JoinReconciler,
    machines: MachineReconciler,

    /// Pool membership may have changed since `update_host_targets` last ran.
    host_targets_are_stale: bool,
    /// The API server has answered, or failed to answer, a request for its version.
    has_asked_for_version: bool,
    last_full_pass: Instant,
    next_full_pass: Instant,
}

/// Reconciles the cluster until the future is dropped.
pub(super) async fn run(
    client: &Client,
    dialect: Dialect,
    settings: &Settings,
    admin: &Admin,
    scrapes: &mut Scrapes,
) -> Infallible {
    let mut leader = Leader::new(client, dialect, settings);
    let mut background = leader.background_loops(settings);
    loop {
        let mut must_reconcile = true;
        tokio::select! {
            Some(event) = leader.watches.next() => must_reconcile = leader.handle_event(event),
            Some(write) = leader.writer.next_finished() => {
                leader.writer.finish(write, &mut leader.objects, &mut leader.events);
            }
            Some(report) = leader.nodes.next_report() => {
                leader.nodes.handle_report(report, &leader.objects, &mut leader.events);
            }
            Some(()) = leader.joins.finish_next() => {}
            Some(()) = leader.events.finish_next() => {}
            Some(()) = leader.grants.availability_changed() => leader.membership_changed(),
            Some(()) = leader.secrets.changed() => leader.objects.inputs_changed = true,
            Some(reply) = scrapes.recv() => {
                // The scraper may have stopped waiting.
                _ = reply.send(leader.metrics());
            }
            () = sleep_until(leader.next_full_pass) => {}
            Some(never) = background.next() => match never {},
        }
        // Deciding on all that has arrived is both cheaper and better informed.
        must_reconcile |= leader.handle_waiting_events();
        leader
            .watches
            .extend(leader.joins.new_watches(&leader.objects));

        leader.watch_health.clear_recovered();
        let has_failing_watch = leader.watch_health.has_outage();
        admin.has_failing_watch.store(has_failing_watch, Relaxed);
        if leader.has_synced() {
            admin.has_synced.store(true, Relaxed);
            if must_reconcile {
                leader.reconcile();
            }
        } else {
            leader.next_full_pass = Instant::now() + TICK;
        }
        // Rendering can take long enough for the Lease to be lost. No new request is sent until it
        // is polled, so yield here and let the caller check the Lease first.
        tokio::task::yield_now().await;
    }
}

impl Leader {
    fn new(client: &Client, dialect: Dialect, settings: &Settings) -> Self {
        Self {
            client: client.clone(),
            watches: watches::for_leader(client, dialect),
            watch_health: WatchHealth::default(),
            objects: Objects::new(dialect),
            manifests: None,
            writer: ObjectWriter::new(client),
            events: EventRecorder::new(client, dialect),
            secrets: SecretReconciler::default(),
            pools: PoolReconciler::new(dialect, settings),
            hosts: HostReconciler::default(),
            nodes: NodeReconciler::new(client, dialect, settings),
            grants: GrantReconciler::new(),
            joins: JoinReconciler::new(client),
            machines: MachineReconciler::default(),
            host_targets_are_stale: true,
            has_asked_for_version: false,
            last_full_pass: Instant::now(),
            next_full_pass: Instant::now(),
        }
    }

    /// The reconcilers' endless loops, which do the work that the rollout budget does not limit.
    fn background_loops<'a>(
        &mut self,
        settings: &'a Settings,
    ) -> FuturesUnordered<LocalBoxFuture<'a, Infallible>> {
        let mut loops = FuturesUnordered::new();
        if let Some(user_data) = &settings.user_data {
            loops.push(self.pools.user_data_loop(&self.client, user_data));
        }
        loops.extend(self.grants.loops(&self.client, self.objects.dialect));
        loops.push(self.secrets.copier_loop(&self.client));
        loops.extend(self.joins.loops());
        let dialect = self.objects.dialect;
        loops.push(self.machines.run(&self.client, dialect, settings));
        loops
    }

    /// Returns true if everything that is watched has been listed. Until then nothing is decided.
    fn has_synced(&self) -> bool {
        let mut kinds = watches::kinds(self.objects.dialect);
        self.nodes.has_synced()
            && self.has_asked_for_version
            && self.joins.has_synced()
            && !self.secrets.is_waiting()
            && kinds.all(|kind| self.objects.has_synced(kind))
    }

    /// Handles the watch events that have already arrived. Returns true if any of them matters.
    fn handle_waiting_events(&mut self) -> bool {
        let mut any_matters = false;
        for _ in 0..EVENT_BATCH {
            let Some(Some(event)) = self.watches.next().now_or_never() else {
                break;
            };
            any_matters |= self.handle_event(event);
        }
        any_matters
    }

    /// Passes a watch event to its owner. Returns false if there is nothing new to decide on, as
    /// after a kubelet's heartbeat.
    fn handle_event(&mut self, event: WatchEvent) -> bool {
        let health = &mut self.watch_health;
        match event {
            WatchEvent::Node(result) => {
                let Some(event) = health.record("Node", *result) else {
                    return false;
                };
                return self
                    .nodes
                    .handle_event(event, &self.objects, &mut self.events);
            }
            WatchEvent::Object(kind, result) => match health.record(kind.name, *result) {
                Some(event) => {
                    let granted_kinds = [self.objects.dialect.rendered_kind().name, HOST_PART.name];
                    if granted_kinds.contains(&kind.name) {
                        self.grants.mark_stale();
                        self.secrets.mark_stale();
                    }
                    self.objects.handle_event(kind, event);
                }
                None => self.objects.mark_unsynced(kind),
            },
            WatchEvent::ClusterInfo(index, result) => {
                let has_changed = self.joins.handle_cluster_info(index, *result, health);
                self.objects.inputs_changed |= has_changed;
            }
            WatchEvent::ApiServerVersion(version) => {
                self.has_asked_for_version = true;
                self.objects.api_server_version = version.or(self.objects.api_server_version);
            }
            WatchEvent::JoinRecord(result) => self.joins.handle_record(*result, health),
        }
        true
    }

    /// Tells the reconcilers that a node has come or gone, or may be in another pool.
    fn membership_changed(&mut self) {
        self.host_targets_are_stale = true;
        self.nodes.recheck_unassigned();
        self.grants.mark_stale();
        self.joins.recheck_nodes();
    }

    /// Decides on the present state, and starts the writes that follow from it.
    fn reconcile(&mut self) {
        let now = Timestamp::now();
        let node_changes = self.nodes.take_changes();
        if node_changes.membership {
            self.membership_changed();
        }
        if node_changes.joined_pool {
            self.joins.recheck_nodes();
        }
        self.update_targets(now);
        if self.secrets.is_waiting() {
            return;
        }

        let earliest = self.last_full_pass + FULL_PASS_INTERVAL;
        self.next_full_pass = self.next_full_pass.min(earliest);
        if Instant::now() >= self.next_full_pass {
            self.last_full_pass = Instant::now();
            self.full_pass(now);
            self.next_full_pass = self.last_full_pass + self.time_to_next_deadline(now);
        }

        self.nodes.reconcile(self.pools.targets(), now);
        self.events.send_queued();
    }

    /// Renders what has changed, and tells the rollout what each pool and node should run.
    fn update_targets(&mut self, now: Timestamp) {
        let inputs_changed = std::mem::take(&mut self.objects.inputs_changed);
        if inputs_changed {
            self.load_manifests();
        }
        if self.secrets.is_waiting() {
            return;
        }
        if inputs_changed {
            // What a pool may do depends on its nodes, so they are sorted into the pools first.
            let pool_targets = self.rollout_targets(now);
            self.nodes.set_pool_targets(pool_targets);
        }
        let pool_targets = self.rollout_targets(now);
        let overlays_changed = self.hosts.follow_targets(&pool_targets, &self.objects);
        let hosts_changed = inputs_changed || overlays_changed;
        if hosts_changed && let Some(manifests) = &self.manifests {
            let targets = self.pools.targets();
            self.hosts
                .load(&manifests.hosts, targets, &manifests.manifests);
        }
        self.nodes.set_pool_targets(pool_targets);

        // Host targets cannot wait for the next full pass, or a node would be given a desired
        // config that lacks its Host's overlay.
        let fleet = self.nodes.fleet();
        let depends_on_membership =
            self.grants.may_have_unproven(fleet) || self.hosts.has_pool_that_needs_hosts();
        let is_stale = self.host_targets_are_stale && depends_on_membership;
        if hosts_changed || is_stale || !self.joins.unlabelled_nodes(fleet).is_empty() {
            self.update_host_targets();
        }
    }

    fn rollout_targets(&mut self, now: Timestamp) -> BTreeMap<String, PoolTarget> {
        let fleet = self.nodes.fleet();
        self.pools.rollout_targets(&self.objects, fleet, now)
    }

    fn load_manifests(&mut self) {
        let files = self.objects.inputs().map(|(_, file)| file.as_ref());
        let mut manifests = LoadedManifests::from_cluster(files, Some(self.objects.dialect))
            .with_join_configs(self.joins.cluster_info());
        self.secrets.load(&mut manifests, &self.objects);
        if self.secrets.is_waiting() {
            return;
        }
        self.pools.load(&manifests, &self.objects);
        self.joins.load(&manifests, self.pools.targets());
        self.manifests = Some(manifests);
        self.membership_changed();
    }

    /// Tells the rollout which overlay each node should run, or why the node must wait.
    fn update_host_targets(&mut self) {
        let fleet = self.nodes.fleet();
        let mut targets = self.hosts.host_targets(&self.objects, fleet);
        if let Some(manifests) = &self.manifests {
            for node in self
                .grants
                .unproven_nodes(fleet, self.pools.targets(), manifests)
            {
                targets.insert(node, UNPROVEN);
            }
        }
        for node in self.joins.unlabelled_nodes(fleet) {
            targets.insert(node, UNLABELLED);
        }
        self.nodes.set_host_targets(targets);
        self.nodes.set_host_outages(hosts::outages(&self.objects));
        self.host_targets_are_stale = false;
    }

    /// Reconciles everything but the rollout of nodes: grants, pools, Hosts and joined nodes.
    fn full_pass(&mut self, now: Timestamp) {
        let Some(manifests) = &self.manifests else {
            return;
        };
        let fleet = self.nodes.fleet();
        let objects = &self.objects;
        self.secrets.reconcile(manifests, objects);
        self.machines.publish_pools(&manifests.manifests, fleet);
        self.grants
            .reconcile(fleet, self.pools.targets(), manifests, objects);
        let mut writes = self
            .pools
            .reconcile(manifests, objects, fleet, &self.writer, now);
        self.joins.reconcile(&self.nodes, manifests, now);

        self.hosts.debounce(self.pools.targets(), now);
        self.update_host_targets();
        let fleet = self.nodes.fleet();
        writes.extend(self.hosts.writes(&self.objects, fleet));
        if let Some(loaded) = &self.manifests {
            let manifests = &loaded.manifests;
            writes.extend(
                self.hosts
                    .status_writes(manifests, &self.objects, fleet, now),
            );
        }
        writes.extend(self.pools.prune(&self.objects, fleet));
        self.writer.start(writes);

        self.pools.report_findings(&self.objects, &mut self.events);
        self.nodes
            .report_delays(self.pools.summaries(), &mut self.events, now);
        if self.pools.has_default_pools() {
            self.nodes.report_unassigned(&mut self.events);
        }
    }

    /// How soon a pool's debounce or a write's backoff ends, and at most one tick.
    fn time_to_next_deadline(&self, now: Timestamp) -> Duration {
        let waits = [self.pools.next_debounce_end(now), self.writer.next_retry()];
        waits.into_iter().flatten().fold(TICK, Duration::min)
    }

    fn metrics(&self) -> Registry {
        let counters = &self.events.counters;
        metrics::collect(
            self.objects.dialect,
            &self.pools,
            &self.hosts,
            &self.machines,
            self.nodes.fleet(),
            counters,
        )
    }
}
