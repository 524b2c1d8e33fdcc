//! Plays the agent's side of the annotations on every node, and keeps count of what it sees.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Config};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::kubernetes::Cluster;

/// A node with this label is left to the test.
pub const MANUAL: &str = "test/manual";

/// Written out here from each dialect's reference, and not taken from the product.
#[derive(Clone, Copy)]
pub struct Words {
    pub api: &'static str,
    pub current: &'static str,
    pub desired: &'static str,
    pub state: &'static str,
    pub reason: &'static str,
    pub request: &'static str,
    pub answer: &'static str,
    pub working: &'static str,
    pub done: &'static str,
    pub failed: &'static str,
}

pub const OPENSHIFT: Words = Words {
    api: "openshift",
    current: "machineconfiguration.openshift.io/currentConfig",
    desired: "machineconfiguration.openshift.io/desiredConfig",
    state: "machineconfiguration.openshift.io/state",
    reason: "machineconfiguration.openshift.io/reason",
    request: "machineconfiguration.openshift.io/desiredDrain",
    answer: "machineconfiguration.openshift.io/lastAppliedDrain",
    working: "Working",
    done: "Done",
    failed: "Degraded",
};

pub const LITE: Words = Words {
    api: "lite",
    current: "mco.in-cloud.io/current-revision",
    desired: "mco.in-cloud.io/desired-revision",
    state: "mco.in-cloud.io/agent-state",
    reason: "mco.in-cloud.io/last-error",
    request: "pilotlight.dev/desired-drain",
    answer: "pilotlight.dev/last-applied-drain",
    working: "applying",
    done: "done",
    failed: "error",
};

impl Words {
    /// A Ready node of a role, whose agent is done with an older config.
    pub fn node(&self, name: &str, role: &str) -> Value {
        let annotations =
            json!({self.current: "older", self.desired: "older", self.state: self.done});
        let metadata = json!({"name": name, "labels": {format!("node-role.kubernetes.io/{role}"): ""}, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    }

    fn next(&self, annotations: &Value, refuses_all: bool) -> Option<Value> {
        let desired = annotations[self.desired].as_str()?;
        let state = &annotations[self.state];
        let has_order = annotations[self.current] != desired;
        let is_working = state == self.working;
        let drain = format!("drain-{desired}");
        let uncordon = format!("uncordon-{desired}");
        Some(match &annotations[self.request] {
            _ if has_order && refuses_all => (state != self.failed)
                .then(|| json!({self.state: self.failed, self.reason: "no space left"}))?,
            _ if !is_working && has_order => json!({self.state: self.working, self.request: drain}),
            _ if state == self.failed => json!({self.state: self.working, self.request: uncordon}),
            request if !is_working || *request != annotations[self.answer] => return None,
            request if *request == uncordon => {
                json!({self.state: self.done, self.current: desired, self.reason: ""})
            }
            request if *request == drain || !has_order => json!({self.request: uncordon}),
            _ => json!({self.request: drain}),
        })
    }
}

#[derive(Default)]
pub struct Seen {
    /// Set by a test: every order fails.
    pub refuses_all: bool,
    /// Nodes that are cordoned or on their way to another config.
    out: BTreeSet<String>,
    pub most_out: usize,
    /// The nodes, as each went out.
    pub order: Vec<String>,
    pub finished: usize,
    freed: VecDeque<Instant>,
    /// From each slot being freed until it was given again.
    pub refills: Vec<Duration>,
}

pub struct Agents {
    pub runtime: Runtime,
    pub nodes: Api<DynamicObject>,
    seen: Arc<Mutex<Seen>>,
}

impl Agents {
    pub fn start(cluster: &Cluster, words: Words) -> Self {
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let runtime = Runtime::new().unwrap();
        let nodes = runtime.block_on(async {
            let config = Config::from_custom_kubeconfig(
                Kubeconfig::read_from(cluster.kubeconfig()).unwrap(),
                &Default::default(),
            )
            .await;
            Api::all_with(
                Client::try_from(config.unwrap()).unwrap(),
                &ApiResource::erase::<Node>(&()),
            )
        });
        let seen = Arc::default();
        runtime.spawn(play(nodes.clone(), words, Arc::clone(&seen)));
        Self {
            runtime,
            nodes,
            seen,
        }
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap()
    }

    pub fn add(&self, nodes: impl IntoIterator<Item = Value>) {
        let create = async |node| {
            drop(
                self.nodes
                    .create(&Default::default(), &serde_json::from_value(node).unwrap())
                    .await
                    .unwrap(),
            )
        };
        self.runtime
            .block_on(futures::stream::iter(nodes).for_each_concurrent(8, create));
    }
}

async fn play(nodes: Api<DynamicObject>, words: Words, seen: Arc<Mutex<Seen>>) {
    let mut events = watcher::watcher(nodes.clone(), watcher::Config::default()).boxed();
    while let Some(event) = events.next().await {
        let node = match event {
            Ok(Event::Apply(node) | Event::InitApply(node)) => node,
            Ok(_) => continue,
            Err(_) => {
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            }
        };
        let name = node.metadata.name.unwrap();
        let annotations = json!(node.metadata.annotations);
        let mut seen = seen.lock().unwrap();
        let has_order = annotations[words.desired].is_string()
            && annotations[words.desired] != annotations[words.current];
        let [desired, current] =
            ["desired", "current"].map(|it| &annotations[format!("pilotlight.dev/{it}-host-part")]);
        seen.note(
            &name,
            has_order || desired != current || node.data["spec"]["unschedulable"] == true,
        );
        let is_manual = node
            .metadata
            .labels
            .is_some_and(|labels| labels.contains_key(MANUAL));
        if let Some(next) = words
            .next(&annotations, seen.refuses_all)
            .filter(|_| !is_manual)
        {
            let patch = Patch::Merge(
                json!({"metadata": {"resourceVersion": node.metadata.resource_version, "annotations": next}}),
            );
            let nodes = nodes.clone();
            // After a conflict, the watch brings the node again.
            tokio::spawn(async move {
                while nodes
                    .patch_metadata(&name, &PatchParams::default(), &patch)
                    .await
                    .is_err_and(
                        |error| !matches!(error, kube::Error::Api(status) if status.code == 409),
                    )
                {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            });
        }
    }
}

impl Seen {
    fn note(&mut self, name: &str, is_out: bool) {
        if is_out && self.out.insert(name.to_owned()) {
            self.most_out = self.most_out.max(self.out.len());
            self.order.push(name.to_owned());
            self.refills
                .extend(self.freed.pop_front().map(|freed| freed.elapsed()));
        } else if !is_out && self.out.remove(name) {
            self.finished += 1;
            self.freed.push_back(Instant::now());
        }
    }
}
