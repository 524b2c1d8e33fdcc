//! The leader's loop: observe, decide, apply.

mod access;
mod joins;
mod measures;
mod nodes;
mod pools;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::{AbortHandle, BoxFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Client;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use self::joins::Joins;
use super::Settings;
use super::admin::{Admin, Scrapes};
use super::events::News;
use super::hosts::Parts;
use super::join::approver;
use super::join::bootstrap_tokens::{self, Joiners};
use super::nodes::grants;
use super::objects::{Objects, Write};
use super::pools::findings::Findings;
use super::pools::targets::Target;
use super::pools::user_data;
use super::watch_health::WatchHealth;
use super::watches::{self, Sighting};
use crate::api::core::grants::Grants;
use crate::api::{Dialect, HOST_PART, NodeObject};
use crate::k8s::ApiError;
use crate::k8s::events::EventQueue;
use crate::manifests::loaded::LoadedManifests;
use crate::rollout::drain::Progress;
use crate::rollout::{self, Change, Fleet, Summary};

/// For timeouts and retries, which no event announces.
const TICK: Duration = Duration::from_secs(1);
/// Pools are looked at no more often than this. Nodes do not wait for it.
const POOL_INTERVAL: Duration = Duration::from_millis(100);
const EVENTS_AT_ONCE: usize = 4;

enum Finished {
    Node(Box<(Change, Result<NodeObject, ApiError>)>),
    Object(Box<(Write, Result<Value, ApiError>)>, Duration),
    Labels(String, Option<ApiError>),
    Event(Result<Value, ApiError>),
    Drain,
}

struct Leader<'a> {
    client: &'a Client,
    settings: &'a Settings,
    objects: Objects,
    fleet: Fleet,
    /// The nodes seen so far while they are being listed.
    listing: Option<HashSet<String>>,
    has_listed_nodes: bool,
    inventory: Option<LoadedManifests>,
    targets: BTreeMap<String, Target>,
    parts: Parts,
    joins: Joins,
    joiners: watch::Sender<Joiners>,
    summaries: BTreeMap<String, Summary>,
    /// The default pools that have not been seen yet. One that is deleted later stays deleted.
    missing_pools: Vec<Value>,
    pools: watch::Sender<user_data::Pools>,
    news: News,
    findings: Findings,
    watch_health: WatchHealth,
    /// The set of nodes that are in no pool may have changed.
    is_placement_new: bool,
    /// A Node has come or gone or has other labels, since the fleet was last given its wishes.
    are_wishes_stale: bool,
    /// Whether the agents read their configs by grants to each node. None until that is known.
    uses_grants: watch::Receiver<Option<bool>>,
    grants: watch::Sender<Option<Arc<Grants>>>,
    are_grants_stale: bool,

    work: FuturesUnordered<BoxFuture<'a, Finished>>,
    node_writes: usize,
    event_writes: usize,
    /// By kind and name: objects that are being written, or may not be until this time.
    resting: HashMap<(&'static str, String), Option<Instant>>,
    /// What keeps failing, by what it concerns, so that it is logged once.
    troubles: HashMap<String, String>,
    /// Each node with the number of its run.
    drains: HashMap<String, (u64, AbortHandle)>,
    progress: mpsc::UnboundedSender<(String, u64, Progress)>,
}

pub(super) async fn lead(
    client: &Client,
    dialect: Dialect,
    settings: &Settings,
    admin: &Admin,
    scrapes: &mut Scrapes,
) -> ! {
    let protocol = dialect.protocol();
    let (progress, mut reports) = mpsc::unbounded_channel();
    let (pools, pool_names) = watch::channel(BTreeMap::new());
    let (joiners, joining) = watch::channel(Joiners::default());
    let (detection_sender, mut uses_grants) = watch::channel(None);
    let (grants_sender, wanted_grants) = watch::channel(None);
    let mut leader = Leader {
        client,
        settings,
        objects: Objects::new(dialect),
        fleet: Fleet::new(rollout::Settings {
            own_node: settings.own_node.clone(),
            counts_drain_retries: protocol.counts_drain_retries(),
        }),
        listing: None,
        has_listed_nodes: false,
        inventory: None,
        targets: BTreeMap::new(),
        parts: Parts::default(),
        joins: Joins::default(),
        joiners,
        summaries: BTreeMap::new(),
        missing_pools: (protocol.default_pools)(),
        pools,
        news: News::new(EventQueue::new(protocol)),
        findings: Findings::default(),
        watch_health: WatchHealth::default(),
        is_placement_new: true,
        are_wishes_stale: true,
        uses_grants: uses_grants.clone(),
        grants: grants_sender,
        are_grants_stale: true,
        work: FuturesUnordered::new(),
        node_writes: 0,
        event_writes: 0,
        resting: HashMap::new(),
        troubles: HashMap::new(),
        drains: HashMap::new(),
        progress,
    };
    let mut sightings = watches::all(client, dialect);
    let mut secrets = std::pin::pin!(user_data::keep(
        client,
        settings.user_data.as_ref(),
        pool_names
    ));
    let mut detection = std::pin::pin!(grants::detect(client, detection_sender));
    let mut grant_writes = std::pin::pin!(grants::keep(client, dialect, wanted_grants));
    let mut approvals = std::pin::pin!(approver::run(client, joining.clone()));
    let mut tokens = std::pin::pin!(bootstrap_tokens::keep(client, joining));
    let mut pools_seen = Instant::now();
    let mut pools_due = Instant::now();
    loop {
        let mut is_news = true;
        tokio::select! {
            Some(sighting) = sightings.next() => is_news = leader.see(sighting),
            Some(finished) = leader.work.next() => leader.finish(finished),
            Some((node, run, progress)) = reports.recv() => leader.note_progress(&node, run, progress),
            Some(reply) = scrapes.recv() => drop(reply.send(leader.metrics())),
            Ok(()) = uses_grants.changed() => leader.note_membership_change(),
            () = sleep_until(pools_due) => {}
            never = &mut secrets => never,
            never = &mut tokens => never,
            never = &mut approvals => never,
            never = &mut detection => never,
            never = &mut grant_writes => never,
        }
        // Deciding on all that has arrived is both cheaper and better informed.
        for sighting in std::iter::from_fn(|| sightings.next().now_or_never().flatten()).take(256) {
            is_news |= leader.see(sighting);
        }
        if !leader.joins.is_watched && leader.has_a_policy_that_joins() {
            leader.joins.is_watched = true;
            sightings.extend(watches::for_joins(client));
        }
        admin
            .has_failing_watch
            .store(!leader.watch_health.is_healthy(), Relaxed);
        if !leader.is_informed() {
            pools_due = Instant::now() + TICK;
            continue;
        }
        admin.is_informed.store(true, Relaxed);
        if !is_news {
            continue;
        }
        let now = Timestamp::now();
        leader.take_in_inputs(now);
        if Instant::now() >= pools_due.min(pools_seen + POOL_INTERVAL) {
            pools_seen = Instant::now();
            pools_due = pools_seen + leader.work_on_pools(now).min(TICK);
        } else {
            pools_due = pools_due.min(pools_seen + POOL_INTERVAL);
        }
        leader.work_on_nodes(now);
        leader.send_events();
    }
}

impl Leader<'_> {
    fn is_informed(&self) -> bool {
        // While the nodes are listed again, some may be out that are not known to be.
        self.has_listed_nodes
            && self.listing.is_none()
            && self.joins.is_informed()
            && watches::kinds(self.objects.dialect)
                .all(|kind| self.objects.listed.contains(kind.name))
    }

    /// Says whether there is anything to decide, which there is not after a kubelet's heartbeat.
    fn see(&mut self, sighting: Sighting) -> bool {
        match sighting {
            Sighting::Node(event) => {
                return self
                    .watch_health
                    .note("Node", *event)
                    .is_some_and(|event| self.see_node(event));
            }
            Sighting::Object(kind, event) => match self.watch_health.note(kind.name, *event) {
                Some(event) => {
                    self.are_grants_stale |=
                        [self.objects.dialect.rendered_kind().name, HOST_PART.name]
                            .contains(&kind.name);
                    self.objects.take(kind, event);
                }
                // Nothing is decided until the kind has been listed again.
                None => _ = self.objects.listed.remove(kind.name),
            },
            Sighting::JoinFact(index, event) => self.see_join_fact(index, *event),
            Sighting::JoinRecord(event) => self.see_join_record(*event),
        }
        true
    }

    fn finish(&mut self, finished: Finished) {
        match finished {
            Finished::Node(write) => self.finish_node(write.0, write.1),
            Finished::Object(write, took) => self.finish_object(write.0, write.1, took),
            Finished::Labels(node, failure) => self.finish_labels(node, failure),
            Finished::Event(outcome) => {
                self.event_writes -= 1;
                self.complain(
                    "cannot record events".to_owned(),
                    outcome.err().map(|failure| failure.to_string()),
                );
            }
            Finished::Drain => {}
        }
    }

    fn send_events(&mut self) {
        while self.event_writes < EVENTS_AT_ONCE
            && let Some(call) = self.news.events.next()
        {
            self.event_writes += 1;
            self.work
                .push(call.send(self.client).map(Finished::Event).boxed());
        }
    }

    /// Logs a trouble unless it is the same as last time; none says that it is over.
    fn complain(&mut self, subject: String, reason: Option<String>) {
        match reason {
            Some(reason) if self.troubles.get(&subject) != Some(&reason) => {
                tracing::warn!("{subject}: {reason}");
                self.troubles.insert(subject, reason);
            }
            Some(_) => {}
            None => _ = self.troubles.remove(&subject),
        }
    }
}
