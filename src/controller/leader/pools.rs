//! The leader's work on custom resources: targets, status, history, and what is generated.

use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Finished, Leader, TICK};
use crate::api::{EventKind, Kind, PoolReport};
use crate::controller::objects::{Object, Write};
use crate::controller::pools::targets::{self, Target};
use crate::controller::pools::{default_pools, generated, retention};
use crate::k8s::ApiError;
use crate::manifests::loaded::LoadedManifests;
use crate::model::Access;
use crate::rollout::{HostTarget, Membership};

const RETRY: Duration = Duration::from_secs(2);
/// For the watch to show what came first.
const CONFLICT_RETRY: Duration = Duration::from_millis(200);
const UNPROVEN: HostTarget = HostTarget::Blocked(
    "it could have given itself the labels that its pool selects; vouch for it with the label node-role.kubernetes.io/POOL",
);

impl Leader<'_> {
    /// Renders what has changed, and gives the fleet its pools as they now stand.
    pub(super) fn take_in_inputs(&mut self, now: Timestamp) {
        let kind = self.objects.dialect.pool_kind();
        let inputs_changed = std::mem::take(&mut self.objects.inputs_changed);
        if inputs_changed {
            let inventory = LoadedManifests::from_cluster(
                self.objects.inputs().map(|(_, reading)| reading),
                Some(self.objects.dialect),
            )
            .with_bases(self.joins.facts());
            self.targets =
                targets::render_all(std::mem::take(&mut self.targets), &inventory, &self.objects);
            self.parts.take_in(&inventory.hosts, &self.targets);
            let joins = |pool: &str| {
                inventory
                    .manifests
                    .policy(pool)
                    .is_some_and(|it| it.provisioning.join.is_some())
            };
            self.tell_joiners(&inventory);
            let entry = |pool: &Object| {
                let needs_token = inventory.broken_policies.contains(pool.name())
                    || joins(pool.name())
                    || inventory
                        .manifests
                        .policy(pool.name())
                        .is_some_and(|policy| policy.access != Some(Access::Open));
                (
                    pool.name().to_owned(),
                    (pool.owner_reference(true), needs_token),
                )
            };
            self.pools
                .send_replace(self.objects.of(kind).map(entry).collect());
            self.findings.take_in(&inventory, &self.objects);
            self.inventory = Some(inventory);
            self.note_membership_change();
        }
        let goal = |(name, target): (&String, &mut Target)| {
            Some((
                name.clone(),
                target.goal(&self.objects, self.objects.get(kind, name)?, now),
            ))
        };
        self.fleet
            .set_goals(self.targets.iter_mut().filter_map(goal).collect());
        // These cannot wait for the next look at the pools, or a node would get an order that lacks its Host's part.
        let may_be_unproven = self.are_wishes_stale && self.can_have_unproven_members();
        if inputs_changed || may_be_unproven || !self.newcomers().is_empty() {
            self.tell_wishes();
        }
    }

    fn tell_wishes(&mut self) {
        let unlabelled = self
            .newcomers()
            .into_iter()
            .map(|name| (name, HostTarget::Blocked("it has no labels yet")));
        let mut wishes = self.parts.wishes(&self.objects, &self.fleet);
        wishes.extend(
            self.unproven_members()
                .into_iter()
                .map(|name| (name, UNPROVEN)),
        );
        wishes.extend(unlabelled);
        self.are_wishes_stale = false;
        self.fleet.set_wishes(wishes);
    }

    /// Returns how soon a pool's wait for quiet ends.
    pub(super) fn work_on_pools(&mut self, now: Timestamp) -> Duration {
        let kind = self.objects.dialect.pool_kind();
        self.tell_grants();
        self.missing_pools.retain(|pool| {
            self.objects
                .get(kind, pool["metadata"]["name"].as_str().unwrap_or_default())
                .is_none()
        });
        let mut writes: Vec<Write> = self
            .missing_pools
            .iter()
            .map(|pool| default_pools::create(pool.clone(), &self.objects))
            .collect();
        self.summaries = self
            .targets
            .keys()
            .filter_map(|pool| Some((pool.clone(), self.fleet.summary(pool, now)?)))
            .collect();
        // A config's last good form is stored before a pool takes it up.
        writes.extend(
            self.inventory
                .iter()
                .flat_map(|inventory| generated::decide(inventory, &self.objects, now)),
        );
        for pool in self.objects.of(kind) {
            writes.extend(default_pools::disown(pool));
            let step = self
                .targets
                .get_mut(pool.name())
                .and_then(|target| target.decide(pool, &self.objects, &self.fleet, now));
            let refusal = step.as_ref().and_then(|step| {
                self.troubles
                    .get(&trouble(step))
                    .map(|reason| format!("{}: {reason}", trouble(step)))
            });
            writes.extend(step);
            writes.extend(self.status(pool, refusal, now));
        }
        self.parts.settle(&self.targets, now);
        self.tell_wishes();
        writes.extend(self.parts.writes(&self.objects, &self.fleet));
        writes.extend(retention::decide(&self.objects, &self.targets, &self.fleet));
        self.resting
            .retain(|_, until| until.is_none_or(|until| until > Instant::now()));
        writes.into_iter().for_each(|write| self.start(write));

        self.work_on_joined_nodes(now);
        self.findings.send_due(&self.objects, &mut self.news.events);
        self.news.of_delays(&self.summaries, &self.fleet, now);
        if self.missing_pools.is_empty() && std::mem::take(&mut self.is_placement_new) {
            self.news.of_homeless(&self.fleet);
        }
        let waits = self
            .targets
            .values()
            .filter_map(|target| Duration::try_from(target.wait_ends()?.duration_since(now)).ok());
        waits
            .chain(
                self.resting
                    .values()
                    .flatten()
                    .map(|until| *until - Instant::now()),
            )
            .min()
            .unwrap_or(TICK)
    }

    fn status(&self, pool: &Object, refusal: Option<String>, now: Timestamp) -> Option<Write> {
        let target = self.targets.get(pool.name())?;
        let summary = self.summaries.get(pool.name())?;
        let render_fault = target.fault.as_deref().or(refusal.as_deref());
        let report = PoolReport {
            summary,
            render_fault,
            upcoming: target.upcoming.as_deref(),
            is_held: target.is_held,
            has_configs: target.has_configs(),
            record: &target.record,
        };
        let mut status = (self.objects.dialect.protocol().status)(&pool.value, &report, now);
        if status.is_stored_in(&pool.value) {
            return None;
        }
        let own_node =
            self.settings.own_node.as_ref().filter(|node| {
                self.fleet.place(node) == Some(&Membership::In(pool.name().to_owned()))
            });
        if let Some(node) = own_node.filter(|_| {
            summary.members.all > 1
                && status
                    .news
                    .iter()
                    .any(|(news, _)| *news == EventKind::RolloutBegan)
        }) {
            status.news.push((
                EventKind::OwnNodeDeferred,
                format!("node {node} runs the controller, and goes last"),
            ));
        }
        let news = status
            .news
            .into_iter()
            .map(|(happening, message)| (pool.kind, pool.name().to_owned(), happening, message))
            .collect();
        Some(Write {
            news,
            ..pool.patch(json!({"status": status.fields}))
        })
    }

    /// One write to an object at a time. A later one is decided again when this is done.
    fn start(&mut self, mut write: Write) {
        let key = (write.kind.name, write.name.clone());
        if self.resting.contains_key(&key) {
            return;
        }
        self.resting.insert(key, None);
        let client = self.client;
        let started = Instant::now();
        self.work.push(
            async move {
                let outcome = write.call.take().send(client).await;
                Finished::Object(Box::new((write, outcome)), started.elapsed())
            }
            .boxed(),
        );
    }

    pub(super) fn finish_object(
        &mut self,
        write: Write,
        outcome: Result<Value, ApiError>,
        took: Duration,
    ) {
        let key = (write.kind.name, write.name.clone());
        let failure = outcome
            .as_ref()
            .err()
            .filter(|failure| !failure.is_stale_write())
            .map(ApiError::to_string);
        if write.kind.name == self.objects.dialect.pool_kind().name {
            let totals = &self.news.totals;
            let pool = ("pool", write.name.clone());
            totals
                .reconciles
                .get_or_create(&vec![
                    pool.clone(),
                    (
                        "result",
                        if failure.is_some() {
                            "error"
                        } else {
                            "success"
                        }
                        .to_owned(),
                    ),
                ])
                .inc();
            totals
                .reconcile_seconds
                .get_or_create(&vec![pool])
                .observe(took.as_secs_f64());
        }
        let rest = match outcome {
            // The answer to a deletion, or to the removal of a last finalizer, is of an object that is gone.
            Ok(object)
                if object["kind"] != write.kind.name
                    || !object["metadata"]["deletionTimestamp"].is_null() =>
            {
                CONFLICT_RETRY
            }
            Ok(object) => {
                // Nor may an answer bring back an object that has been deleted since; a new one comes by the watch.
                let is_known = self.objects.get(write.kind, &write.name).is_some();
                let subject = |kind: &Kind, name: &str| match self.objects.get(kind, name) {
                    Some(known) => known.value["metadata"]["uid"].clone(),
                    None => object["metadata"]["uid"].clone(),
                };
                for (kind, name, happening, message) in &write.news {
                    self.news.events.about_named(
                        kind,
                        name,
                        subject(kind, name),
                        *happening,
                        message,
                    );
                }
                if is_known {
                    self.objects.observe(write.kind, object);
                }
                if is_known {
                    Duration::ZERO
                } else {
                    CONFLICT_RETRY
                }
            }
            Err(_) if failure.is_none() => CONFLICT_RETRY,
            Err(_) => RETRY,
        };
        self.resting.insert(key, Some(Instant::now() + rest));
        self.complain(trouble(&write), failure);
    }
}

fn trouble(write: &Write) -> String {
    format!("cannot write {} {}", write.kind.name, write.name)
}
