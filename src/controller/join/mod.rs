//! The join reconciler: lets new nodes join the cluster, for pools whose policy has `join`.
//!
//! A machine boots with a token from `bootstrap_tokens`, and its kubelet asks for a certificate.
//! `approver` approves the request and stores a join record. Once the Node exists, this module
//! gives it the labels and taints that `registration` decides.
//!
//! A cluster in which no policy has `join` is not asked for any of this.

mod approver;
mod bootstrap_tokens;
mod records;
mod registration;

use std::convert::Infallible;
use std::time::Duration;

use futures::future::{BoxFuture, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use kube::runtime::watcher::Event;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use self::bootstrap_tokens::Joiners;
use self::registration::Step;
use super::nodes::NodeReconciler;
use super::objects::Objects;
use super::pools::Targets;
use super::watch_health::WatchHealth;
use super::watches::{self, Watch, WatchResult};
use super::writes::{Backoff, error_unless_stale};
use crate::api::pilotlight::join_record::{JoinRecord, StoredRecord};
use crate::api::{NodeObject, POLICY};
use crate::generate::cluster_info::CONFIG_MAPS;
use crate::k8s::{ApiError, Cache, patch_params, send};
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::rollout::Fleet;
use crate::sys::warn_once::WarnOnce;

const MAX_WRITES_IN_FLIGHT: usize = 32;
/// How often the Nodes are compared with their records while some still need a write.
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
/// How often they are compared when nothing changes, to find approvals that have expired.
const IDLE_INTERVAL: Duration = Duration::from_mins(10);
/// The wait after a write, for the watches to show the Node and its record as they are now.
const WATCH_DELAY: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(2);

pub(super) struct JoinReconciler {
    client: Client,
    /// The watches below have been started.
    is_watching: bool,
    /// The ConfigMaps that say how to reach the cluster, in the order of `CONFIG_MAPS`.
    cluster_info: [Watched<ParsedFile>; CONFIG_MAPS.len()],
    /// The join records, by the names of their ConfigMaps.
    records: Watched<StoredRecord>,
    /// The nodes whose records have an approval. None if the records have changed since.
    approved_nodes: Option<Vec<String>>,
    /// Tells the token and approver loops who may join.
    joiners: watch::Sender<Joiners>,
    /// When the Nodes are next compared with their records. None means at the next pass.
    next_check: Option<Instant>,
    writes: FuturesUnordered<BoxFuture<'static, (String, Result<(), ApiError>)>>,
    /// By the node's name.
    backoff: Backoff<String>,
    warning: WarnOnce,
}

/// What one watch of ConfigMaps has shown.
struct Watched<T> {
    cache: Cache<T>,
    /// The watch has finished listing, or has failed.
    has_answered: bool,
}

impl<T> Watched<T> {
    fn new() -> Self {
        Self {
            cache: Cache::default(),
            has_answered: false,
        }
    }

    fn note_result(&mut self, result: &WatchResult<ConfigMap>) {
        self.has_answered |= matches!(result, Ok(Event::InitDone) | Err(_));
    }
}

impl JoinReconciler {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            is_watching: false,
            cluster_info: std::array::from_fn(|_| Watched::new()),
            records: Watched::new(),
            approved_nodes: None,
            joiners: watch::Sender::default(),
            next_check: None,
            writes: FuturesUnordered::new(),
            backoff: Backoff::default(),
            warning: WarnOnce::default(),
        }
    }

    /// The loops that approve certificate requests and issue bootstrap tokens.
    pub fn loops<'a>(&self) -> [LocalBoxFuture<'a, Infallible>; 2] {
        [
            approver::run(self.client.clone(), self.joiners.subscribe()).boxed_local(),
            bootstrap_tokens::run(self.client.clone(), self.joiners.subscribe()).boxed_local(),
        ]
    }

    /// Returns the watches that joining needs, the first time that some policy has `join`.
    pub fn new_watches(&mut self, objects: &Objects) -> Vec<Watch> {
        if self.is_watching
            || objects
                .list(&POLICY)
                .all(|policy| policy.spec.join.is_none())
        {
            return Vec::new();
        }
        self.is_watching = true;
        watches::for_joins(&self.client)
    }

    /// Returns true if every watch that was started has listed or failed.
    pub fn has_synced(&self) -> bool {
        if !self.is_watching {
            return true;
        }
        self.records.has_answered && self.cluster_info.iter().all(|watched| watched.has_answered)
    }

    /// The parsed ConfigMaps from which a pool's join config is generated.
    pub fn cluster_info(&self) -> impl Iterator<Item = &ParsedFile> {
        self.cluster_info
            .iter()
            .flat_map(|watched| watched.cache.objects.values())
    }

    /// Applies an event about `CONFIG_MAPS[index]`. Returns true if the pools must render again.
    pub fn handle_cluster_info(
        &mut self,
        index: usize,
        result: WatchResult<ConfigMap>,
        health: &mut WatchHealth,
    ) -> bool {
        let watched = &mut self.cluster_info[index];
        watched.note_result(&result);
        let (namespace, name) = CONFIG_MAPS[index];
        let Some(event) = health.record(&format!("ConfigMap {namespace}/{name}"), result) else {
            return false;
        };
        let is_listing = matches!(event, Event::Init | Event::InitApply(_));
        watched.cache.apply(event, parse_cluster_info);
        !is_listing
    }

    /// Applies an event about a join record.
    pub fn handle_record(&mut self, result: WatchResult<ConfigMap>, health: &mut WatchHealth) {
        self.records.note_result(&result);
        if let Some(event) = health.record("the ConfigMaps of joined nodes", result) {
            self.records.cache.apply(event, StoredRecord::read);
            self.approved_nodes = None;
            self.recheck_nodes();
        }
    }

    /// Makes the next pass compare the Nodes with their records.
    pub fn recheck_nodes(&mut self) {
        self.next_check = None;
    }

    /// Takes in new manifests, and works out which pools and Hosts may have a bootstrap token.
    pub fn load(&self, loaded: &LoadedManifests, targets: &Targets) {
        let mut joiners = Joiners::default();
        for pool in targets.keys() {
            let policy = loaded.manifests.policy(pool);
            if policy.is_some_and(|policy| policy.provisioning.join.is_some()) {
                joiners.pools.insert(pool.clone());
            }
        }
        for (name, host) in &loaded.hosts.all {
            if joiners.pools.contains(&host.pool) && !loaded.hosts.broken.contains_key(name) {
                joiners.hosts.insert(name.clone(), host.pool.clone());
            }
        }
        if *self.joiners.borrow() != joiners {
            self.joiners.send_replace(joiners);
        }
    }

    /// The Nodes that have a certificate from one of our tokens, but not their pool's labels yet.
    pub fn unlabelled_nodes(&mut self, fleet: &Fleet) -> Vec<String> {
        let approved = self.approved_nodes.get_or_insert_with(|| {
            readable_records(&self.records.cache)
                .filter(|record| record.approval.is_some())
                .map(|record| record.node.clone())
                .collect()
        });
        approved
            .iter()
            .filter(|name| fleet.node(name).is_some_and(|node| !node.has_joined))
            .cloned()
            .collect()
    }

    /// Starts the writes that give joined Nodes their labels and taints, if a check is due.
    pub fn reconcile(
        &mut self,
        nodes: &NodeReconciler,
        manifests: &LoadedManifests,
        now: Timestamp,
    ) {
        let is_due = self.next_check.is_none_or(|time| Instant::now() >= time);
        if !self.records.cache.has_synced || !is_due {
            return;
        }
        self.backoff.clear_expired();
        let mut steps = self.next_steps(nodes, manifests, now);
        let interval = if steps.is_empty() {
            IDLE_INTERVAL
        } else {
            BUSY_INTERVAL
        };
        self.next_check = Some(Instant::now() + interval);

        steps.retain(|(node, _)| !self.backoff.blocks(node));
        steps.truncate(MAX_WRITES_IN_FLIGHT.saturating_sub(self.writes.len()));
        for (node, step) in steps {
            self.start_step(node, step);
        }
    }

    /// Returns the next step for each node that needs one, with newly joined Nodes first.
    fn next_steps(
        &self,
        nodes: &NodeReconciler,
        manifests: &LoadedManifests,
        now: Timestamp,
    ) -> Vec<(String, Step)> {
        let fleet = nodes.fleet();
        let mut steps = Vec::new();
        for record in readable_records(&self.records.cache) {
            let node = fleet.node(&record.node);
            if let Some(step) = registration::for_record(record, node, manifests, now) {
                steps.push((record.node.clone(), step));
            }
        }
        for (name, pool) in nodes.joined_pools() {
            if self.stored_record(name).is_none()
                && let Some(node) = fleet.node(name)
                && let Some(step) = registration::adopt(node, pool, manifests)
            {
                steps.push((name.clone(), step));
            }
        }
        steps.sort_by_key(|(name, _)| fleet.node(name).is_none_or(|node| node.has_joined));
        steps
    }

    fn stored_record(&self, node: &str) -> Option<&StoredRecord> {
        self.records
            .cache
            .objects
            .get(&JoinRecord::object_name(node))
    }

    fn start_step(&mut self, node: String, step: Step) {
        let record_version = self
            .stored_record(&node)
            .map(|stored| stored.version.clone());
        let client = self.client.clone();
        self.backoff.begin_write(node.clone());
        let write = async move {
            let result = apply_step(&client, &node, step, record_version.as_deref()).await;
            (node, result)
        };
        self.writes.push(write.boxed());
    }

    /// Waits for one node's writes to end. Returns None at once if none are in flight.
    pub async fn finish_next(&mut self) -> Option<()> {
        let (node, result) = self.writes.next().await?;
        match error_unless_stale(&result) {
            Some(error) => {
                let message = format!("cannot give a joined node its labels and taints: {error}");
                self.warning.warn(message);
                self.backoff.end_write(node, RETRY);
            }
            None => {
                self.warning.clear();
                self.backoff.end_write(node, WATCH_DELAY);
            }
        }
        Some(())
    }
}

async fn apply_step(
    client: &Client,
    node: &str,
    step: Step,
    record_version: Option<&str>,
) -> Result<(), ApiError> {
    match step {
        Step::Apply { node_patch, record } => {
            // The Node is patched first, so a crash before the record is stored loses no change.
            if let Some(patch) = node_patch {
                let nodes: Api<NodeObject> = Api::all(client.clone());
                send(nodes.patch(node, &patch_params(), &Patch::Merge(patch))).await?;
            }
            records::store(client, &record, record_version).await
        }
        Step::DeleteRecord => {
            records::delete(client, node, record_version.unwrap_or_default()).await
        }
    }
}

fn readable_records(cache: &Cache<StoredRecord>) -> impl Iterator<Item = &JoinRecord> {
    cache
        .objects
        .values()
        .filter_map(|stored| stored.record.as_ref())
}

/// Parses only the ConfigMap's name and data.
fn parse_cluster_info(config_map: ConfigMap) -> ParsedFile {
    ParsedFile::from_object(&json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": config_map.metadata.name},
        "data": config_map.data,
    }))
}
