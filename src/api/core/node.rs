//! A Node to and from what a rollout knows of it.
//!
//! Most of a real Node is its images and its field managers. Those are skipped while it is parsed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use kube::core::ClusterResourceScope;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use crate::api::{AgentState, Protocol};
use crate::model::{revision_name, split_revision};
use crate::rollout::{Agent, Desired, HostTarget, Node, Phase, ScaleDownLock};

/// The key of the label that a Node gets when it joins the pool. A kubelet cannot set it.
pub(crate) fn role_label(pool: &str) -> String {
    format!("node-role.kubernetes.io/{pool}")
}

const TAINT: &str = "UpdateInProgress";
const TAINT_EFFECT: &str = "PreferNoSchedule";
const GUARD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const HOLD: &str = "pilotlight.dev/held";
const HOLDS: [(&str, ScaleDownLock); 2] = [
    ("scale-down-disabled", ScaleDownLock::WithGuard),
    ("true", ScaleDownLock::Bare),
];
const UNANSWERED: &str = "pilotlight.dev/unanswered";
pub(crate) const JOINED: &str = "pilotlight.dev/joined";
/// The dialects' own annotations name only a rendered config.
pub(crate) const CURRENT_PART: &str = "pilotlight.dev/current-host-part";
pub(crate) const DESIRED_PART: &str = "pilotlight.dev/desired-host-part";
pub(crate) const FAILED: &str = "pilotlight.dev/failed-revision";
pub(crate) const ON_TRIAL: &str = "pilotlight.dev/on-trial";
pub(crate) const OWED: &str = "pilotlight.dev/owed-changes";
const CANARY: &str = "pilotlight.dev/canary";
const MAX_REASON_BYTES: usize = 500;

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct NodeObject {
    #[serde(deserialize_with = "lean_metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Value>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    os_image: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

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
    let Lean {
        name,
        uid,
        resource_version,
        creation_timestamp,
        labels,
        annotations,
    } = Lean::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name,
        uid,
        resource_version,
        creation_timestamp,
        labels,
        annotations,
        ..ObjectMeta::default()
    })
}

impl NodeObject {
    /// As far as its agent is concerned.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|node| {
            (
                &node.metadata.uid,
                &node.metadata.annotations,
                node.spec.unschedulable,
            )
        });
        own == others
    }
}

impl Protocol {
    pub fn read_node(
        &self,
        NodeObject {
            metadata,
            spec,
            status,
        }: NodeObject,
    ) -> Node {
        let keys = &self.keys;
        let annotations = metadata.annotations.unwrap_or_default();
        let text = |key: &str| {
            annotations
                .get(key)
                .filter(|value| !value.is_empty())
                .cloned()
        };
        let flag = |key: &str| annotations.get(key).is_some_and(|value| value == "true");
        let time = |key: &str| annotations.get(key)?.parse().ok();
        let revision =
            |key: &str, part: &str| Some(revision_name(&text(key)?, text(part).as_deref()));
        let phase = match text(keys.phase) {
            Some(word) => self
                .phases
                .iter()
                .find(|(known, _)| *known == word)
                .map_or(Phase::Working, |(_, phase)| *phase),
            None if text(keys.current).is_some() => Phase::Idle,
            None => Phase::Silent,
        };
        let mut reason =
            text(keys.reason).unwrap_or_else(|| "a failure, with no reason".to_owned());
        reason.truncate(if phase == Phase::Failed {
            reason.floor_char_boundary(MAX_REASON_BYTES)
        } else {
            0
        });
        let is_well = |Condition { r#type, status }: &Condition| match r#type.as_str() {
            "Ready" => status == "True",
            "DiskPressure" | "NetworkUnavailable" => status == "False",
            _ => true,
        };
        let (ours, other_taints): (Vec<_>, _) = spec
            .taints
            .into_iter()
            .partition(|taint| taint["key"] == TAINT && taint["effect"] == TAINT_EFFECT);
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
            is_ready: status.conditions.iter().all(is_well),
            is_cordoned: spec.unschedulable,
            is_paused: flag(keys.paused),
            is_tainted: !ours.is_empty(),
            other_taints,
            is_guarded: annotations.contains_key(GUARD),
            machine: text("cluster.x-k8s.io/cluster-namespace")
                .zip(text("cluster.x-k8s.io/machine")),
            has_joined: annotations.contains_key(JOINED),
            has_zincati: status.node_info.os_image.starts_with("Fedora CoreOS"),
            wish: HostTarget::default(),
            agent: Agent {
                phase,
                current: revision(keys.current, CURRENT_PART),
                reason,
                request: text(keys.request),
                awaits_reboot: keys.awaits_reboot.is_some_and(flag),
                failed: text(FAILED),
                owed: text(OWED)
                    .map(|owed| owed[..owed.floor_char_boundary(MAX_REASON_BYTES)].to_owned()),
                is_on_trial: flag(ON_TRIAL),
                is_rebooting: match keys.rebooting {
                    Some(key) => text(key).is_some(),
                    None => text(keys.phase)
                        .is_some_and(|word| word == (self.stances)(AgentState::Rebooting)),
                },
            },
            orders: Desired {
                desired: revision(keys.desired, DESIRED_PART),
                pool: keys.pool.and_then(text),
                since: time(keys.since),
                answer: text(keys.answer),
                cordoned: flag(keys.cordoned),
                drain_since: time(keys.drain_since),
                drain_retries: keys
                    .drain_retries
                    .and_then(text)
                    .and_then(|count| count.parse().ok())
                    .unwrap_or(0),
                hold: text(HOLD)
                    .and_then(|word| HOLDS.iter().find(|(known, _)| *known == word))
                    .map(|(_, hold)| *hold),
                unanswered: text(UNANSWERED),
                is_canary: flag(CANARY),
            },
        }
    }

    /// A merge patch that applies only to the version of the node that `before` is.
    pub fn node_patch(&self, before: &Node, after: &Node, is_alone: bool) -> Value {
        let changed = self
            .annotations(before)
            .into_iter()
            .zip(self.annotations(after))
            .filter(|(old, new)| old != new);
        let mut annotations: Map<_, _> = changed
            .filter_map(|(_, (key, value))| Some((key?.to_owned(), value.into())))
            .collect();
        if let Some(key) = self.keys.topology.filter(|_| {
            after.orders.desired.is_some() && before.orders.desired != after.orders.desired
        }) {
            annotations.insert(
                key.to_owned(),
                if is_alone {
                    "SingleReplica"
                } else {
                    "HighlyAvailable"
                }
                .into(),
            );
        }
        let mut patch = json!({"metadata": {"resourceVersion": before.version.to_string(), "annotations": annotations}});
        if before.is_cordoned != after.is_cordoned {
            patch["spec"]["unschedulable"] = after.is_cordoned.into();
        }
        if before.is_tainted != after.is_tainted || before.other_taints != after.other_taints {
            let ours = after
                .is_tainted
                .then(|| json!({"key": TAINT, "effect": TAINT_EFFECT}));
            patch["spec"]["taints"] = after.other_taints.iter().cloned().chain(ours).collect();
        }
        patch
    }

    fn annotations(&self, node: &Node) -> [(Option<&'static str>, Option<String>); 12] {
        let keys = &self.keys;
        let Desired {
            desired,
            pool,
            since,
            answer,
            cordoned,
            drain_since,
            drain_retries,
            hold,
            unanswered,
            is_canary,
        } = &node.orders;
        let time = |time: &Option<Timestamp>| time.map(|time| format!("{time:.0}"));
        let flag = |is_set: bool| is_set.then(|| "true".to_owned());
        let (rendered, part) = desired.as_deref().map(split_revision).unzip();
        [
            (Some(keys.desired), rendered.map(str::to_owned)),
            (Some(DESIRED_PART), part.flatten().map(str::to_owned)),
            (keys.pool, pool.clone()),
            (Some(keys.since), time(since)),
            (Some(keys.answer), answer.clone()),
            (Some(keys.cordoned), flag(*cordoned)),
            (Some(keys.drain_since), time(drain_since)),
            (
                keys.drain_retries,
                (*drain_retries > 0).then(|| drain_retries.to_string()),
            ),
            (
                Some(HOLD),
                HOLDS
                    .iter()
                    .find(|(_, each)| Some(*each) == *hold)
                    .map(|(word, _)| (*word).to_owned()),
            ),
            (Some(UNANSWERED), unanswered.clone()),
            (Some(CANARY), flag(*is_canary)),
            (Some(GUARD), flag(node.is_guarded)),
        ]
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
