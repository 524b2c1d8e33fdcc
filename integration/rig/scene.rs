//! A cluster with a pool, and ways to drive and watch a rollout in either dialect.

use serde_json::{Value, json};

use super::agents::{Agents, Words};
use super::kubernetes::Cluster;
use crate::support::{eventually, file_config};

/// A cluster with a pool `worker` that waits for nothing, and with agents on its nodes.
pub struct Scene {
    pub agents: Agents,
    pub words: Words,
    pub cluster: Cluster,
}

impl Scene {
    pub fn new(words: Words, nodes: &[&str]) -> Self {
        Self::on(Cluster::speaking(words.api), words, nodes)
    }

    pub fn on(cluster: Cluster, words: Words, nodes: &[&str]) -> Self {
        let scene = Self {
            agents: Agents::start(&cluster, words),
            words,
            cluster,
        };
        scene.set_policy("worker", json!({"debounceSeconds": 0}));
        scene.cluster.apply(&scene.pool("worker", json!({})));
        scene.set_motd("first");
        scene
            .agents
            .add(nodes.iter().map(|name| words.node(name, "worker")));
        scene
    }

    pub fn is_lite(&self) -> bool {
        self.words.api == "lite"
    }

    pub fn pool(&self, name: &str, mut spec: Value) -> Value {
        let (api_version, label) = match self.is_lite() {
            true => ("mco.in-cloud.io/v1alpha1", "mco.in-cloud.io/pool"),
            false => (
                "machineconfiguration.openshift.io/v1",
                "machineconfiguration.openshift.io/role",
            ),
        };
        spec["machineConfigSelector"] = json!({"matchLabels": {label: name}});
        spec["nodeSelector"] =
            json!({"matchLabels": {format!("node-role.kubernetes.io/{name}"): ""}});
        json!({"apiVersion": api_version, "kind": "MachineConfigPool", "metadata": {"name": name}, "spec": spec})
    }

    pub fn motd(&self, text: &str) -> Value {
        let metadata = json!({"name": "50-motd", "labels": {"mco.in-cloud.io/pool": "worker"}});
        let spec = json!({"files": [{"path": "/etc/motd", "content": text}]});
        let lite = json!({"apiVersion": "mco.in-cloud.io/v1alpha1", "kind": "MachineConfig", "metadata": metadata, "spec": spec});
        if self.is_lite() {
            lite
        } else {
            file_config("50-motd", "worker", "/etc/motd", text)
        }
    }

    pub fn set_motd(&self, text: &str) {
        self.cluster.apply(&self.motd(text));
    }

    pub fn set_policy(&self, pool: &str, rollout: Value) {
        let metadata = json!({"name": pool});
        self.cluster.apply(&json!({"apiVersion": "pilotlight.dev/v1alpha1", "kind": "PoolPolicy", "metadata": metadata, "spec": {"rollout": rollout}}));
    }

    #[track_caller]
    pub fn target_other_than(&self, earlier: &str) -> String {
        let pool = self
            .cluster
            .wait_for("mcp/worker", "has a new target", |pool| {
                target(pool).is_some_and(|name| name != earlier)
            });
        target(&pool).unwrap().to_owned()
    }

    #[track_caller]
    pub fn wait_until_finished(&self, name: &str) -> Value {
        self.cluster
            .wait_for("mcp/worker", &format!("is finished with {name}"), |pool| {
                let status = &pool["status"];
                let is_proven = status["configuration"]["name"] == name
                    || status["lastSuccessfulRevision"] == name;
                is_proven
                    && ["Updated", "Ready"]
                        .iter()
                        .any(|kind| condition(pool, kind)["status"] == "True")
            })
    }

    #[track_caller]
    pub fn wait_until_it_says(&self, pool: &str, text: &str) -> Value {
        self.cluster
            .wait_for(&format!("mcp/{pool}"), &format!("says {text}"), |pool| {
                pool["status"]["conditions"].to_string().contains(text)
            })
    }

    /// The message of an event with this reason about this object.
    #[track_caller]
    pub fn event(&self, name: &str, reason: &str) -> String {
        eventually(&format!("the event {reason} of {name}"), || {
            let events = self.cluster.get("events");
            let event = events["items"].as_array()?.iter().find(|event| {
                event["involvedObject"]["name"] == name && event["reason"] == reason
            })?;
            Some(event["message"].as_str()?.to_owned())
        })
    }

    pub fn annotate(&self, node: &str, annotations: Value) {
        self.cluster.patch(
            &format!("node/{node}"),
            &json!({"metadata": {"annotations": annotations}}),
        );
    }
}

pub fn target(pool: &Value) -> Option<&str> {
    pool["spec"]["configuration"]["name"]
        .as_str()
        .or(pool["status"]["targetRevision"].as_str())
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}
