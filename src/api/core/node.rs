//! Translates between a Kubernetes Node and `rollout::Node`, using a dialect's annotations.
//!
//! Most of a real Node is its images and its field managers. `NodeObject` skips those while it is
//! parsed, which is why it is used in place of k8s-openapi's type.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeAddress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use kube::core::ClusterResourceScope;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use crate::api::{AgentState, Protocol, truncate};
use crate::model::{revision_name, split_revision};
use crate::rollout::{Agent, Desired, HostTarget, Node, OsUpdater, Outage, Phase, ScaleDownLock};

/// The taint that steers new pods away from a node that has yet to update.
const TAINT_KEY: &str = "UpdateInProgress";
const TAINT_EFFECT: &str = "PreferNoSchedule";

// These annotations are the same in both dialects.
/// Tells the cluster autoscaler not to remove the node.
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// Set while the controller has the node in an update. The value is one of `LOCK_VALUES`, and says
/// whether the controller has also set `SCALE_DOWN_DISABLED`.
const SCALE_DOWN_LOCK: &str = "pilotlight.dev/held";
const LOCK_VALUES: [(&str, ScaleDownLock); 2] = [
    ("scale-down-disabled", ScaleDownLock::Ours),
    ("true", ScaleDownLock::Theirs),
];
/// A revision that the node was given while it had no agent, and did not apply.
const IGNORED_REVISION: &str = "pilotlight.dev/unanswered";
/// Set once the node has been given the labels of the pool that it joined.
pub(crate) const JOINED: &str = "pilotlight.dev/joined";
/// The HostPart that the node runs. The dialects' annotations name only a rendered config.
pub(crate) const CURRENT_OVERLAY: &str = "pilotlight.dev/current-host-part";
/// The HostPart that the node should run.
pub(crate) const DESIRED_OVERLAY: &str = "pilotlight.dev/desired-host-part";
pub(crate) const FAILED_REVISION: &str = "pilotlight.dev/failed-revision";
pub(crate) const ON_TRIAL: &str = "pilotlight.dev/on-trial";
pub(crate) const OWED_CHANGES: &str = "pilotlight.dev/owed-changes";
/// The agent's word that the node was provisioned with `join`.
pub(crate) const TAKES_BASE: &str = "pilotlight.dev/takes-base";
/// The id of a reboot that someone requests. Any new value asks for one more.
pub(crate) const REBOOT_REQUEST: &str = "pilotlight.dev/reboot-request";
/// The id of the last such request that the agent has carried out.
pub(crate) const REBOOTED_FOR: &str = "pilotlight.dev/rebooted-for";
/// Why the agent will not carry out the request that stands.
pub(crate) const REFUSED_REBOOT: &str = "pilotlight.dev/refused-reboot";
pub(crate) const WANTED_REBOOT: &str = "pilotlight.dev/wanted-reboot";
pub(crate) const FAILED_OS_UPDATE: &str = "pilotlight.dev/failed-os-update";
/// Why the controller has taken the node out of service, if not for its config.
const OUTAGE: &str = "pilotlight.dev/outage";
const OUTAGE_DRAINED: &str = "pilotlight.dev/outage-drained";
const CANARY: &str = "pilotlight.dev/canary";
const MACHINE_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
const MACHINE_NAME: &str = "cluster.x-k8s.io/machine";

/// How much of an agent's reason the controller keeps.
const MAX_REASON_BYTES: usize = 500;

/// Returns the key of the label that a Node gets when it joins the pool. A kubelet cannot set it.
pub(crate) fn role_label(pool: &str) -> String {
    format!("node-role.kubernetes.io/{pool}")
}

/// Returns the merge patch that requests a reboot with this id, or with None cancels the request.
pub(crate) fn reboot_request_patch(id: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {REBOOT_REQUEST: id}}})
}

/// The fields of a Node that pilotlight reads.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct NodeObject {
    #[serde(deserialize_with = "lean_metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub(in crate::api) spec: NodeSpec,
    #[serde(default)]
    pub(in crate::api) status: NodeStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(in crate::api) struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<Value>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::api) struct NodeStatus {
    pub conditions: Vec<Condition>,
    pub addresses: Vec<NodeAddress>,
    node_info: NodeInfo,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    os_image: String,
    kubelet_version: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::api) struct Condition {
    pub r#type: String,
    pub status: String,
    pub last_transition_time: Option<Timestamp>,
    message: String,
}

impl Condition {
    /// Returns false if this condition means that the node is not ready for workloads.
    fn is_healthy(&self) -> bool {
        match self.r#type.as_str() {
            "Ready" => self.status == "True",
            "DiskPressure" | "NetworkUnavailable" => self.status == "False",
            _ => true,
        }
    }

    fn describe(&self) -> String {
        if self.message.is_empty() {
            format!("{} is {}", self.r#type, self.status)
        } else {
            self.message.clone()
        }
    }
}

/// Decodes only the metadata that is needed, and so skips the large `managedFields`.
fn lean_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Lean {
        name: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
    }
    let lean = Lean::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: lean.name,
        uid: lean.uid,
        resource_version: lean.resource_version,
        creation_timestamp: lean.creation_timestamp,
        labels: lean.labels,
        annotations: lean.annotations,
        ..ObjectMeta::default()
    })
}

impl NodeObject {
    /// Returns true if the two versions of a Node differ in nothing that its agent reads.
    pub fn is_same_for_agent(&self, other: &Self) -> bool {
        self.metadata.uid == other.metadata.uid
            && self.metadata.annotations == other.metadata.annotations
            && self.spec.unschedulable == other.spec.unschedulable
    }
}

/// A Node's annotations. An empty value counts as none.
struct Annotations(BTreeMap<String, String>);

impl Annotations {
    fn get(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(str::to_owned)
    }

    fn flag(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    fn parse<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    /// Joins the annotation for a rendered config and the one for an overlay into a revision's
    /// name.
    fn revision(&self, config_key: &str, overlay_key: &str) -> Option<String> {
        Some(revision_name(self.get(config_key)?, self.get(overlay_key)))
    }
}

/// Returns true for our own taint. Taints stay JSON so that the others are written back unchanged.
fn is_update_taint(taint: &Value) -> bool {
    let field = |key| taint.get(key).and_then(Value::as_str);
    field("key") == Some(TAINT_KEY) && field("effect") == Some(TAINT_EFFECT)
}

/// Returns the updater of the system that has this `PRETTY_NAME`.
fn os_updater(os_image: &str) -> Option<OsUpdater> {
    if os_image.starts_with("Fedora CoreOS") {
        Some(OsUpdater::Zincati)
    } else if os_image.starts_with("Flatcar") {
        Some(OsUpdater::Locksmith)
    } else {
        None
    }
}

impl Protocol {
    /// Translates a Node to what a rollout knows of it.
    pub fn read_node(&self, object: NodeObject) -> Node {
        let NodeObject {
            metadata,
            spec,
            status,
        } = object;
        let annotations = Annotations(metadata.annotations.unwrap_or_default());
        let is_tainted = spec.taints.iter().any(is_update_taint);
        let mut other_taints = spec.taints;
        other_taints.retain(|taint| !is_update_taint(taint));
        let mut conditions = status.conditions.iter();
        let unhealthy = conditions.find(|condition| !condition.is_healthy());
        Node {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata
                .resource_version
                .and_then(|version| version.parse().ok())
                .unwrap_or_default(),
            created: metadata
                .creation_timestamp
                .map(|time| time.0)
                .unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            is_ready: unhealthy.is_none(),
            not_ready_message: unhealthy.map(Condition::describe),
            is_cordoned: spec.unschedulable,
            is_paused: annotations.flag(self.annotations.paused),
            is_tainted,
            other_taints,
            scale_down_disabled: annotations.0.contains_key(SCALE_DOWN_DISABLED),
            machine: annotations
                .text(MACHINE_NAMESPACE)
                .zip(annotations.text(MACHINE_NAME)),
            has_joined: annotations.0.contains_key(JOINED),
            takes_base: annotations.flag(TAKES_BASE) || annotations.0.contains_key(JOINED),
            os_updater: os_updater(&status.node_info.os_image),
            os: status.node_info.os_image,
            kubelet_version: status.node_info.kubelet_version,
            reboot_request: annotations.text(REBOOT_REQUEST),
            host_target: HostTarget::default(),
            host_outage: None,
            agent: self.read_agent(&annotations),
            desired: self.read_desired(&annotations),
        }
    }

    /// Reads the annotations that the agent writes.
    fn read_agent(&self, annotations: &Annotations) -> Agent {
        let keys = &self.annotations;
        let state = annotations.get(keys.state);
        let phase = match state {
            Some(state) => self
                .phases
                .iter()
                .find(|(value, _)| *value == state)
                .map_or(Phase::Working, |(_, phase)| *phase),
            None if annotations.get(keys.current_config).is_some() => Phase::Idle,
            None => Phase::Silent,
        };
        let reason = if phase == Phase::Failed {
            annotations
                .get(keys.reason)
                .unwrap_or("a failure, with no reason given")
        } else {
            ""
        };
        let is_rebooting = match keys.rebooting {
            Some(key) => annotations.get(key).is_some(),
            None => state == Some((self.state_value)(AgentState::Rebooting)),
        };
        let shorten = |text: &str| truncate(text, MAX_REASON_BYTES).to_owned();
        Agent {
            phase,
            current: annotations.revision(keys.current_config, CURRENT_OVERLAY),
            reason: shorten(reason),
            request: annotations.text(keys.desired_drain),
            awaits_reboot: annotations.flag(keys.reboot_pending),
            failed_revision: annotations.text(FAILED_REVISION),
            owed: annotations.get(OWED_CHANGES).map(shorten),
            is_on_trial: annotations.flag(ON_TRIAL),
            is_rebooting,
            wanted_reboot: annotations.parse(WANTED_REBOOT),
            rebooted_for: annotations.text(REBOOTED_FOR),
            refused_reboot: annotations.get(REFUSED_REBOOT).map(shorten),
            failed_os_update: annotations.get(FAILED_OS_UPDATE).map(shorten),
        }
    }

    /// Reads the annotations that the controller writes.
    fn read_desired(&self, annotations: &Annotations) -> Desired {
        let keys = &self.annotations;
        let lock = LOCK_VALUES
            .iter()
            .find(|(value, _)| annotations.get(SCALE_DOWN_LOCK) == Some(*value))
            .map(|(_, lock)| *lock);
        let drain_retries = keys.drain_retries.and_then(|key| annotations.parse(key));
        Desired {
            revision: annotations.revision(keys.desired_config, DESIRED_OVERLAY),
            pool: keys.pool.and_then(|key| annotations.text(key)),
            since: annotations.parse(keys.desired_set_at),
            last_applied_request: annotations.text(keys.last_applied_drain),
            cordoned_by_us: annotations.flag(keys.cordoned),
            drain_since: annotations.parse(keys.drain_started_at),
            drain_retries: drain_retries.unwrap_or(0),
            scale_down_lock: lock,
            ignored_revision: annotations.text(IGNORED_REVISION),
            is_canary: annotations.flag(CANARY),
            outage: annotations.parse(OUTAGE).map(|cause| Outage {
                cause,
                is_drained: annotations.flag(OUTAGE_DRAINED),
            }),
        }
    }

    /// Returns the merge patch that turns `before` into `after`. The API server applies it only to
    /// the version of the Node that `before` was read from.
    pub fn node_patch(&self, before: &Node, after: &Node, is_single_node: bool) -> Value {
        let old = self.controller_annotations(before);
        let mut annotations = Map::new();
        for (key, value) in self.controller_annotations(after) {
            if old.get(key) != Some(&value) {
                annotations.insert(key.to_owned(), value.into());
            }
        }
        let has_new_config =
            after.desired.revision.is_some() && before.desired.revision != after.desired.revision;
        if has_new_config && let Some(key) = self.annotations.topology {
            let topology = if is_single_node {
                "SingleReplica"
            } else {
                "HighlyAvailable"
            };
            annotations.insert(key.to_owned(), topology.into());
        }

        let mut patch = json!({"metadata": {
            "resourceVersion": before.version.to_string(),
            "annotations": annotations,
        }});
        if before.is_cordoned != after.is_cordoned {
            patch["spec"]["unschedulable"] = after.is_cordoned.into();
        }
        if before.is_tainted != after.is_tainted || before.other_taints != after.other_taints {
            let mut taints = after.other_taints.clone();
            if after.is_tainted {
                taints.push(json!({"key": TAINT_KEY, "effect": TAINT_EFFECT}));
            }
            patch["spec"]["taints"] = taints.into();
        }
        patch
    }

    /// Returns every annotation that the controller manages, with None for one that is to be
    /// absent.
    fn controller_annotations(&self, node: &Node) -> BTreeMap<&'static str, Option<String>> {
        let keys = &self.annotations;
        let wanted = &node.desired;
        let time = |time: Option<Timestamp>| time.map(|time| format!("{time:.0}"));
        let flag = |is_set: bool| is_set.then(|| "true".to_owned());
        let (config, overlay) = wanted.revision.as_deref().map(split_revision).unzip();
        let lock = LOCK_VALUES
            .iter()
            .find(|(_, lock)| wanted.scale_down_lock == Some(*lock))
            .map(|(value, _)| (*value).to_owned());
        let outage = wanted.outage.as_ref();
        let is_drained = outage.is_some_and(|outage| outage.is_drained);
        let mut annotations = BTreeMap::from([
            (keys.desired_config, config.map(str::to_owned)),
            (DESIRED_OVERLAY, overlay.flatten().map(str::to_owned)),
            (keys.desired_set_at, time(wanted.since)),
            (keys.last_applied_drain, wanted.last_applied_request.clone()),
            (keys.cordoned, flag(wanted.cordoned_by_us)),
            (keys.drain_started_at, time(wanted.drain_since)),
            (SCALE_DOWN_LOCK, lock),
            (IGNORED_REVISION, wanted.ignored_revision.clone()),
            (CANARY, flag(wanted.is_canary)),
            (OUTAGE, outage.map(|outage| outage.cause.to_string())),
            (OUTAGE_DRAINED, flag(is_drained)),
            (SCALE_DOWN_DISABLED, flag(node.scale_down_disabled)),
        ]);
        if let Some(key) = keys.pool {
            annotations.insert(key, wanted.pool.clone());
        }
        if let Some(key) = keys.drain_retries {
            let retries = wanted.drain_retries;
            annotations.insert(key, (retries > 0).then(|| retries.to_string()));
        }
        annotations
    }
}

impl Resource for NodeObject {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Node".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "nodes".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
