//! The leader's work on nodes: what `rollout` decides is written, and drains are kept running.

use std::collections::HashSet;

use futures::FutureExt;
use futures::future::abortable;
use jiff::Timestamp;
use kube::Client;
use kube::runtime::watcher::Event;

use super::{Finished, Leader};
use crate::api::{EventKind, NodeObject};
use crate::controller::nodes::cluster_api;
use crate::controller::nodes::drain::Drain;
use crate::controller::pools::targets;
use crate::k8s::ApiError;
use crate::k8s::calls::{self, Call};
use crate::rollout::drain::Progress;
use crate::rollout::{Change, Membership, Node, Outcome};

const WRITES_AT_ONCE: usize = 16;

impl Leader<'_> {
    pub(super) fn see_node(&mut self, event: Event<NodeObject>) -> bool {
        match event {
            Event::Init => {
                self.fleet.forget_versions();
                self.listing = Some(HashSet::new());
            }
            Event::InitApply(object) | Event::Apply(object) => {
                self.listing
                    .iter_mut()
                    .for_each(|names| names.extend(object.metadata.name.clone()));
                return self.observe(object);
            }
            Event::Delete(object) => self.forget(&object.metadata.name.unwrap_or_default()),
            Event::InitDone => {
                let listed = self.listing.take().unwrap_or_default();
                let gone: Vec<String> = self
                    .fleet
                    .nodes()
                    .map(|(node, _)| node.name.clone())
                    .filter(|name| !listed.contains(name))
                    .collect();
                gone.iter().for_each(|name| self.forget(name));
                self.has_listed_nodes = true;
            }
        }
        true
    }

    fn forget(&mut self, name: &str) {
        self.fleet.forget(name);
        self.joins.forget_node(name);
        self.note_membership_change();
    }

    /// A Node has come or gone, or has other labels.
    pub(super) fn note_membership_change(&mut self) {
        self.is_placement_new = true;
        self.are_wishes_stale = true;
        self.are_grants_stale = true;
        self.joins.check_again();
    }

    /// Says whether anything that matters has changed.
    fn observe(&mut self, object: NodeObject) -> bool {
        self.joins.note_node(&object);
        let node = self.objects.dialect.protocol().read_node(object);
        let name = node.name.clone();
        let was_pending = self.fleet.is_pending(&node.name);
        let was_known = self.fleet.node(&name).is_some();
        let Some(before) = self.fleet.observe(node) else {
            if !was_known {
                self.note_membership_change();
            }
            return !was_known;
        };
        self.news.of_agent(&before, &self.fleet, &self.objects);
        let Some(after) = self.fleet.node(&name) else {
            return true;
        };
        let is_member_changed = before.labels != after.labels || before.uid != after.uid;
        let is_changed = *after
            != Node {
                version: after.version,
                ..before
            };
        if is_member_changed {
            self.note_membership_change();
        }
        was_pending || is_changed
    }

    pub(super) fn work_on_nodes(&mut self, now: Timestamp) {
        let client = self.client;
        let protocol = self.objects.dialect.protocol();
        for change in self
            .fleet
            .decide(now, WRITES_AT_ONCE - self.node_writes, WRITES_AT_ONCE)
        {
            self.fleet.begin(&change, now);
            self.node_writes += 1;
            let patch =
                protocol.node_patch(&change.before, &change.after, self.fleet.is_single_node());
            let call = Call::patch(calls::node_url(&change.before.name), patch);
            self.work.push(
                async move {
                    let outcome = write(client, &change, call).await;
                    Finished::Node(Box::new((change, outcome)))
                }
                .boxed(),
            );
        }
        self.keep_drains_running();
    }

    pub(super) fn finish_node(&mut self, change: Change, outcome: Result<NodeObject, ApiError>) {
        let name = &change.before.name;
        let now = Timestamp::now();
        self.node_writes -= 1;
        let trouble = outcome
            .as_ref()
            .err()
            .filter(|failure| !failure.is_stale_write())
            .map(ApiError::to_string);
        self.complain("cannot write to a node".to_owned(), trouble);
        let outcome = match outcome {
            Ok(object) => {
                self.news
                    .of_change(&change, &self.fleet, &self.objects, now);
                // The answer must not bring back a node that has been deleted since.
                if self.fleet.node(name).is_some() {
                    self.observe(object);
                }
                Outcome::Superseded
            }
            Err(failure) if failure.is_stale_write() => Outcome::Superseded,
            Err(ApiError::Rejected(_)) => Outcome::Refused,
            Err(_) => Outcome::Unknown,
        };
        self.fleet.end(&change, outcome, now);
    }

    pub(super) fn note_progress(&mut self, name: &str, run: u64, progress: Progress) {
        let is_new_failure = progress.failed_attempts > self.fleet.failed_drain_attempts(name);
        if let (Some(node), Some(obstacle), true) =
            (self.fleet.node(name), &progress.obstacle, is_new_failure)
        {
            self.news.events.about_node(
                node,
                EventKind::DrainAttemptFailed,
                &format!("the drain {obstacle}"),
            );
        }
        self.fleet.report_drain(name, run, progress);
    }

    fn keep_drains_running(&mut self) {
        let wanted = self.fleet.draining();
        self.drains
            .extract_if(|name, (run, _)| wanted.get(name) != Some(run))
            .for_each(|(_, (_, task))| task.abort());
        for (name, &run) in wanted {
            if self.drains.contains_key(name) {
                continue;
            }
            let protocol = self.objects.dialect.protocol();
            let of_pool = if let Some(Membership::In(pool)) = self.fleet.place(name) {
                self.targets.get(pool)
            } else {
                None
            };
            let timings =
                (protocol.timings)(of_pool.map(|target| target.timings).unwrap_or_default());
            let drain = Drain {
                client: self.client.clone(),
                node: name.clone(),
                machine: self.fleet.node(name).and_then(|node| node.machine.clone()),
                manner: protocol.drain,
                retry: targets::seconds(timings.drain_retry_seconds).unsigned_abs(),
                own_pod: self.settings.own_pod.clone(),
            };
            let reports = self.progress.clone();
            let node = name.clone();
            let (task, handle) = abortable(
                drain.run(move |progress| _ = reports.send((node.clone(), run, progress))),
            );
            self.drains.insert(name.clone(), (run, handle));
            self.work.push(task.map(|_| Finished::Drain).boxed());
        }
    }
}

/// The node's mark goes on before the Machine is shielded and comes off after, so a crash leaves no shield behind.
async fn write(
    client: &Client,
    Change { before, after, .. }: &Change,
    call: Call,
) -> Result<NodeObject, ApiError> {
    if before.orders.hold.is_some() && after.orders.hold.is_none() {
        cluster_api::shield(client, before.machine.as_ref(), false).await?;
    }
    let node = call.send(client).await?;
    if before.orders.hold.is_none() && after.orders.hold.is_some() {
        // If this fails, it is tried again before a drain.
        _ = cluster_api::shield(client, after.machine.as_ref(), true).await;
    }
    Ok(node)
}
