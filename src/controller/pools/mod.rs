//! The pool reconciler: renders each pool's configs, and writes its target and its status.
//!
//! It also keeps the objects that belong to pools: rendered configs (`candidate`, `retention`),
//! generated configs (`generated`), user data (`user_data`) and the default pools.

mod candidate;
mod default_pools;
mod findings;
mod generated;
mod retention;
mod rollout_state;
mod targets;
mod user_data;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;

use self::default_pools::DefaultPools;
use self::findings::Findings;
pub(super) use self::retention::owning_pool;
use self::targets::Target;
pub(super) use self::targets::seconds;
pub(crate) use self::user_data::UserData;
use super::Settings;
use super::events::EventRecorder;
use super::objects::{Object, Objects};
use super::writes::{ObjectWriter, Write};
use crate::api::{Dialect, EventKind, PoolMetrics, PoolReport};
use crate::manifests::loaded::LoadedManifests;
use crate::rollout::{Fleet, Membership, PoolTarget, Summary};

/// Each pool's render result and target, by the pool's name.
pub(super) type Targets = BTreeMap<String, Target>;

pub(super) struct PoolReconciler {
    /// The node that the controller runs on.
    controller_node: Option<String>,
    targets: Targets,
    /// How far each pool's rollout was at the last `reconcile`.
    summaries: BTreeMap<String, Summary>,
    default_pools: DefaultPools,
    findings: Findings,
    /// Tells the user data loop which pools there are.
    user_data_pools: watch::Sender<user_data::Pools>,
}

impl PoolReconciler {
    pub fn new(dialect: Dialect, settings: &Settings) -> Self {
        Self {
            controller_node: settings.node_name.clone(),
            targets: Targets::new(),
            summaries: BTreeMap::new(),
            default_pools: DefaultPools::new(dialect),
            findings: Findings::default(),
            user_data_pools: watch::Sender::default(),
        }
    }

    /// The loop that keeps each pool's user data Secrets up to date.
    pub fn user_data_loop<'a>(
        &self,
        client: &Client,
        settings: &'a UserData,
    ) -> LocalBoxFuture<'a, Infallible> {
        let pools = self.user_data_pools.subscribe();
        user_data::run(client.clone(), settings, pools).boxed_local()
    }

    pub fn targets(&self) -> &Targets {
        &self.targets
    }

    pub fn summaries(&self) -> &BTreeMap<String, Summary> {
        &self.summaries
    }

    /// Returns true once every default pool has been seen in the cluster.
    pub fn has_default_pools(&self) -> bool {
        self.default_pools.all_seen()
    }

    /// Takes in new manifests, and renders the pools whose configs have changed.
    pub fn load(&mut self, manifests: &LoadedManifests, objects: &Objects) {
        let mut previous_targets = std::mem::take(&mut self.targets);
        for pool in &manifests.manifests.pools {
            let previous = previous_targets.remove(pool.name());
            let target = Target::render(pool, previous, manifests, objects);
            self.targets.insert(pool.name().to_owned(), target);
        }
        let pools = user_data::pools(manifests, objects);
        self.user_data_pools.send_replace(pools);
        self.findings.update(manifests, objects);
    }

    /// Returns what the rollout should do with each pool, going by the pool's stored object.
    pub fn rollout_targets(
        &mut self,
        objects: &Objects,
        fleet: &Fleet,
        now: Timestamp,
    ) -> BTreeMap<String, PoolTarget> {
        let mut rollout_targets = BTreeMap::new();
        for (name, target) in &mut self.targets {
            if let Some(pool) = objects.pool(name) {
                let rollout_target = target.for_rollout(pool, objects, fleet, now);
                rollout_targets.insert(name.clone(), rollout_target);
            }
        }
        rollout_targets
    }

    /// Returns the writes that the pools need. Of several writes to one object, the first is the
    /// most urgent.
    pub fn reconcile(
        &mut self,
        manifests: &LoadedManifests,
        objects: &Objects,
        fleet: &Fleet,
        writer: &ObjectWriter,
        now: Timestamp,
    ) -> Vec<Write> {
        self.summaries.clear();
        for pool in self.targets.keys() {
            if let Some(summary) = fleet.summary(pool, now) {
                self.summaries.insert(pool.clone(), summary);
            }
        }

        let mut writes = self.default_pools.create_missing(objects);
        // A generated config's last good form is stored before a pool takes it up.
        writes.extend(generated::writes(manifests, objects, now));
        for pool in objects.pools() {
            writes.extend(default_pools::release_spec(pool));
            let Some(target) = self.targets.get_mut(pool.name()) else {
                continue;
            };
            let write = target.next_write(pool, objects, fleet, now);
            let write_error = write.as_ref().and_then(|write| writer.last_error(write));
            writes.extend(write);
            writes.extend(self.status_write(pool, write_error, objects.dialect, fleet, now));
        }
        writes
    }

    /// Returns the write of a pool's status, if that has changed. `write_error` says why the pool's
    /// rendered config or target could not be written.
    fn status_write(
        &self,
        pool: &Object,
        write_error: Option<String>,
        dialect: Dialect,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Option<Write> {
        let target = self.targets.get(pool.name())?;
        let summary = self.summaries.get(pool.name())?;
        let report = PoolReport {
            summary,
            render_error: target.error.as_deref().or(write_error.as_deref()),
            upcoming: target.upcoming.as_deref(),
            is_held: target.is_held,
            has_configs: target.has_configs(),
            rollout_state: &target.rollout_state,
        };
        let status = (dialect.protocol().pool_status)(&pool.json, &report, now);
        if status.is_stored_in(&pool.json) {
            return None;
        }

        let mut events = status.events;
        let begins_rollout = events
            .iter()
            .any(|(kind, _)| *kind == EventKind::RolloutBegan);
        if begins_rollout
            && summary.members.all > 1
            && let Some(node) = &self.controller_node
            && fleet.membership(node) == Some(&Membership::In(pool.name().to_owned()))
        {
            let message = format!("node {node} runs the controller, and is updated last");
            events.push((EventKind::OwnNodeDeferred, message));
        }
        let mut write = Write::patch_status(pool, status.fields);
        for (kind, message) in events {
            write.add_event(pool.kind, pool.name(), kind, message);
        }
        Some(write)
    }

    /// Returns the writes that protect the rendered configs in use, and delete the oldest others.
    pub fn prune(&self, objects: &Objects, fleet: &Fleet) -> Vec<Write> {
        retention::writes(objects, &self.targets, fleet)
    }

    /// Records an event for each object that has not fitted with the others for a while.
    pub fn report_findings(&mut self, objects: &Objects, events: &mut EventRecorder) {
        self.findings.report_due(objects, &mut events.queue);
    }

    /// How soon the first pool stops waiting for its edits to end.
    pub fn next_debounce_end(&self, now: Timestamp) -> Option<Duration> {
        let ends = self.targets.values().filter_map(Target::debounce_end);
        // An end in the past does not convert, and is ignored.
        let waits = ends.filter_map(|end| Duration::try_from(end.duration_since(now)).ok());
        waits.min()
    }

    /// Each pool's name and metrics.
    pub fn metrics(&self) -> impl Iterator<Item = (String, PoolMetrics)> {
        self.summaries.iter().map(|(pool, summary)| {
            let target = self.targets.get(pool);
            let rendered = target.and_then(Target::rendered);
            let failure = target.and_then(|target| target.rollout_state.failure.as_ref());
            let metrics = PoolMetrics {
                summary: summary.clone(),
                is_render_failing: target.is_some_and(|target| target.error.is_some()),
                overrides_image: rendered
                    .is_some_and(|rendered| rendered.content.os.image.is_some()),
                has_failed_revision: failure.is_some(),
            };
            (pool.clone(), metrics)
        })
    }
}
