//! The leader's work for pools that have `join`. A cluster with none is not asked for any of this.

use crate::k8s::ApiError;
use std::collections::HashMap;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use super::{Finished, Leader, POOL_INTERVAL, TICK};
use crate::api::pilotlight::join_record::{JoinRecord, StoredRecord};
use crate::api::{JOINED, NodeObject, POLICY};
use crate::controller::join::bootstrap_tokens::Joiners;
use crate::controller::join::records;
use crate::controller::join::registration::{self, Step};
use crate::generate::cluster_info::CONFIG_MAPS;
use crate::k8s::calls::{self, Call};
use crate::k8s::kubernetes::Cache;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;

const WRITES_AT_ONCE: usize = 32;
/// With nothing changing, the records are looked at this often, for approvals that have lapsed.
const SWEEP: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Joins {
    pub is_watched: bool,
    /// In the order of `CONFIG_MAPS`: the watch has listed, or failed.
    has_answered: [bool; 2],
    config_maps: [Cache<ParsedFile>; 2],
    /// By the name of the ConfigMap.
    records: Cache<StoredRecord>,
    records_have_answered: bool,
    /// The nodes whose records have an approval. None when the records have changed since.
    approved: Option<Vec<String>>,
    /// By node, the pool that its annotation names. The node itself may have written that.
    annotated_pools: HashMap<String, String>,
    /// When the Nodes are next compared with their records. None means at the next pass.
    next_check: Option<Instant>,
    /// The nodes that are being written, or may not be until this time.
    resting: HashMap<String, Option<Instant>>,
}

impl Joins {
    pub fn is_informed(&self) -> bool {
        !self.is_watched || (self.has_answered == [true; 2] && self.records_have_answered)
    }

    pub fn facts(&self) -> impl Iterator<Item = &ParsedFile> {
        self.config_maps
            .iter()
            .flat_map(|mirror| mirror.objects.values())
    }

    pub fn check_again(&mut self) {
        self.next_check = None;
    }

    pub fn note_node(&mut self, node: &NodeObject) {
        let Some(name) = &node.metadata.name else {
            return;
        };
        match node
            .metadata
            .annotations
            .as_ref()
            .and_then(|annotations| annotations.get(JOINED))
        {
            Some(pool) if self.annotated_pools.get(name) == Some(pool) => {}
            Some(pool) => {
                self.annotated_pools.insert(name.clone(), pool.clone());
                self.check_again();
            }
            None => _ = self.annotated_pools.remove(name),
        }
    }

    pub fn forget_node(&mut self, name: &str) {
        self.annotated_pools.remove(name);
    }
}

impl Leader<'_> {
    pub(super) fn has_a_policy_that_joins(&self) -> bool {
        self.objects
            .of(&POLICY)
            .any(|policy| !policy.value["spec"]["join"].is_null())
    }

    /// Tells the task that makes bootstrap tokens who may have one.
    pub(super) fn tell_joiners(&self, inventory: &LoadedManifests) {
        let mut joiners = Joiners::default();
        for pool in self.targets.keys() {
            if inventory
                .manifests
                .policy(pool)
                .is_some_and(|policy| policy.provisioning.join.is_some())
            {
                joiners.pools.insert(pool.clone());
            }
        }
        for (name, host) in &inventory.hosts.all {
            if joiners.pools.contains(&host.pool) && !inventory.hosts.broken.contains_key(name) {
                joiners.hosts.insert(name.clone(), host.pool.clone());
            }
        }
        if *self.joiners.borrow() != joiners {
            self.joiners.send_replace(joiners);
        }
    }

    /// `index` is the ConfigMap's place in `CONFIG_MAPS`.
    pub(super) fn see_join_fact(
        &mut self,
        index: usize,
        event: Result<Event<DynamicObject>, ApiError>,
    ) {
        self.joins.has_answered[index] |= matches!(event, Ok(Event::InitDone) | Err(_));
        let (namespace, name) = CONFIG_MAPS[index];
        let Some(event) = self
            .watch_health
            .note(&format!("ConfigMap {namespace}/{name}"), event)
        else {
            return;
        };
        self.objects.inputs_changed |= !matches!(event, Event::Init | Event::InitApply(_));
        self.joins.config_maps[index].apply(event, |DynamicObject { metadata, data, .. }| {
            let metadata = json!({"name": metadata.name});
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data["data"]});
            ParsedFile::from_object(&object)
        });
    }

    pub(super) fn see_join_record(&mut self, event: Result<Event<ConfigMap>, ApiError>) {
        self.joins.records_have_answered |= matches!(event, Ok(Event::InitDone) | Err(_));
        let Some(event) = self
            .watch_health
            .note("the ConfigMaps of joined nodes", event)
        else {
            return;
        };
        self.joins.records.apply(event, StoredRecord::read);
        self.joins.approved = None;
        self.joins.check_again();
    }

    /// The Nodes that have a certificate from one of our tokens, and have not been given their labels yet.
    pub(super) fn newcomers(&mut self) -> Vec<String> {
        let Joins {
            approved, records, ..
        } = &mut self.joins;
        let approved = approved.get_or_insert_with(|| {
            let records = records.objects.values().flat_map(|stored| &stored.record);
            records
                .filter(|record| record.approval.is_some())
                .map(|record| record.node.clone())
                .collect()
        });
        approved
            .iter()
            .filter(|name| self.fleet.node(name).is_some_and(|node| !node.has_joined))
            .cloned()
            .collect()
    }

    /// Starts the writes that bring joined Nodes their labels and taints.
    pub(super) fn work_on_joined_nodes(&mut self, now: Timestamp) {
        if !self.joins.records.has_synced
            || self
                .joins
                .next_check
                .is_some_and(|time| Instant::now() < time)
        {
            return;
        }
        self.joins
            .resting
            .retain(|_, until| until.is_none_or(|until| until > Instant::now()));
        let mut steps = self.registration_steps(now);
        let pause = if steps.is_empty() {
            SWEEP
        } else {
            POOL_INTERVAL
        };
        self.joins.next_check = Some(Instant::now() + pause);

        steps.retain(|(name, _)| !self.joins.resting.contains_key(name));
        let under_way = self
            .joins
            .resting
            .values()
            .filter(|until| until.is_none())
            .count();
        for (name, step) in steps
            .into_iter()
            .take(WRITES_AT_ONCE.saturating_sub(under_way))
        {
            let stored = self
                .joins
                .records
                .objects
                .get(&JoinRecord::object_name(&name));
            let version = stored.map(|stored| stored.version.as_str());
            let mut calls = Vec::new();
            match step {
                Step::Apply { node_patch, record } => {
                    calls
                        .extend(node_patch.map(|patch| Call::patch(calls::node_url(&name), patch)));
                    calls.push(records::store(self.client, &record, version));
                }
                Step::DeleteRecord => {
                    let url = records::url(self.client, &name);
                    calls.push(Call::delete_version(url, version.unwrap_or_default()));
                }
            }
            self.joins.resting.insert(name.clone(), None);
            let writes = send_in_turn(self.client, calls);
            self.work.push(
                writes
                    .map(|outcome| Finished::Labels(name, outcome.err()))
                    .boxed(),
            );
        }
    }

    /// The next write for each node that needs one, with new Nodes first.
    fn registration_steps(&self, now: Timestamp) -> Vec<(String, Step)> {
        let Some(inventory) = &self.inventory else {
            return Vec::new();
        };
        let mut steps = Vec::new();
        for record in self
            .joins
            .records
            .objects
            .values()
            .flat_map(|stored| &stored.record)
        {
            let step = registration::follow(record, self.fleet.node(&record.node), inventory, now);
            steps.extend(step.map(|step| (record.node.clone(), step)));
        }
        for (name, pool) in &self.joins.annotated_pools {
            if !self
                .joins
                .records
                .objects
                .contains_key(&JoinRecord::object_name(name))
            {
                let step = self
                    .fleet
                    .node(name)
                    .and_then(|node| registration::adopt(node, pool, inventory));
                steps.extend(step.map(|step| (name.clone(), step)));
            }
        }
        steps.sort_by_key(|(name, _)| self.fleet.node(name).is_none_or(|node| node.has_joined));
        steps
    }

    pub(super) fn finish_labels(&mut self, name: String, failure: Option<ApiError>) {
        let trouble = failure
            .filter(|failure| !failure.is_stale_write())
            .map(|failure| failure.to_string());
        // The watches bring the Node and its record as they are now.
        let rest = if trouble.is_some() {
            TICK * 2
        } else {
            POOL_INTERVAL * 2
        };
        self.joins.resting.insert(name, Some(Instant::now() + rest));
        self.complain(
            "cannot give a joined node its labels and taints".to_owned(),
            trouble,
        );
    }
}

async fn send_in_turn(client: &Client, calls: Vec<Call>) -> Result<(), ApiError> {
    for call in calls {
        call.send::<IgnoredAny>(client).await?;
    }
    Ok(())
}
