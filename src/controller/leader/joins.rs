//! The leader's work for pools that have `join`. A cluster with none is not asked for any of this.

use std::collections::{BTreeMap, HashMap};

use futures::FutureExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use serde_json::json;

use super::{Finished, Leader};
use crate::api::{FileReading, Inventory, NodeObject, POLICY};
use crate::controller::arrivals::Arrival;
use crate::controller::bootstrap_tokens::Joiners;
use crate::rollout::Node;
use crate::source::calls::{self, Call, Failure};
use crate::source::kubernetes::Mirror;

#[derive(Default)]
pub(super) struct Joins {
    pub is_watched: bool,
    /// In the order of `CONFIG_MAPS`, and then the certificate requests: the watch has listed, or failed.
    has_answered: [bool; 3],
    config_maps: [Mirror<FileReading>; 2],
    requests: Mirror<Option<Arrival>>,
    /// Nodes that are being labelled, or may not be until this time.
    resting: HashMap<String, Option<tokio::time::Instant>>,
}

impl Joins {
    pub fn is_informed(&self) -> bool {
        !self.is_watched || self.has_answered == [true; 3]
    }

    pub fn facts(&self) -> impl Iterator<Item = &FileReading> {
        self.config_maps.iter().flat_map(|mirror| mirror.objects.values())
    }
}

impl Leader<'_> {
    pub(super) fn has_a_policy_that_joins(&self) -> bool {
        self.objects.of(&POLICY).any(|policy| !policy.value["spec"]["join"].is_null())
    }

    /// Tells the task that makes bootstrap tokens who may have one.
    pub(super) fn tell_joiners(&self, inventory: &Inventory) {
        let mut joiners = Joiners::default();
        for pool in self.targets.keys() {
            if inventory.manifests.policy(pool).is_some_and(|policy| policy.provisioning.join.is_some()) {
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

    pub(super) fn see_for_joins(&mut self, index: usize, event: Result<Event<DynamicObject>, String>) {
        self.joins.has_answered[index] |= matches!(event, Ok(Event::InitDone) | Err(_));
        let subject = if index < self.joins.config_maps.len() { "ConfigMap" } else { "CertificateSigningRequest" };
        let event = match event {
            Ok(event) => event,
            Err(reason) => return self.complain(format!("cannot watch {subject}"), Some(reason)),
        };
        match self.joins.config_maps.get_mut(index) {
            Some(mirror) => {
                self.objects.inputs_changed |= !matches!(event, Event::Init | Event::InitApply(_));
                mirror.apply(event, |DynamicObject { metadata, data, .. }| {
                    let metadata = json!({"name": metadata.name});
                    let object =
                        json!({"apiVersion": "v1", "kind": subject, "metadata": metadata, "data": data["data"]});
                    FileReading::of_object(&object.to_string())
                });
            }
            None => self.joins.requests.apply(event, Arrival::of),
        }
    }

    /// By name, the nodes that have not been given their labels yet. Of several requests for one, the last counts.
    pub(super) fn newcomers(&self) -> BTreeMap<&str, (&Node, &Arrival)> {
        let mut arrivals: Vec<_> = self.joins.requests.objects.values().flatten().collect();
        arrivals.sort_by_key(|arrival| arrival.asked);
        let with_nodes = arrivals.into_iter().filter_map(|arrival| Some((self.fleet.node(&arrival.node)?, arrival)));
        with_nodes.filter(|(node, arrival)| arrival.is_awaited_by(node)).map(|it| (it.0.name.as_str(), it)).collect()
    }

    pub(super) fn label_newcomers(&mut self) {
        self.joins.resting.retain(|_, until| until.is_none_or(|until| until > tokio::time::Instant::now()));
        let due = self.newcomers().into_iter().filter(|(name, _)| !self.joins.resting.contains_key(*name));
        let patches: Vec<_> = due
            .filter_map(|(name, (node, arrival))| {
                Some((name.to_owned(), arrival.patch(node, self.inventory.as_ref()?)?))
            })
            .collect();
        for (name, patch) in patches {
            self.joins.resting.insert(name.clone(), None);
            let call = Call::patch(calls::node_url(&name), patch).send(self.client);
            self.work.push(call.map(|outcome| Finished::Labels(Box::new((name, outcome)))).boxed());
        }
    }

    pub(super) fn finish_labels(&mut self, name: String, outcome: Result<NodeObject, Failure>) {
        let trouble = outcome.as_ref().err().filter(|failure| !failure.is_overtaken()).map(Failure::to_string);
        if outcome.is_ok() {
            tracing::info!("node {name} has joined, and has its pool's labels");
        }
        // The watch brings the node as it is now.
        let rest = if trouble.is_some() { super::TICK * 2 } else { super::POOL_INTERVAL * 2 };
        self.joins.resting.insert(name, Some(tokio::time::Instant::now() + rest));
        self.complain("cannot label a new node".to_owned(), trouble);
    }
}
