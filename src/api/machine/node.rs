//! A Node as a Machine sees it, and what a Machine writes on it.

use serde_json::{Value, json};

use super::{provider_id, resource_version};
use crate::api::{NodeObject, Protocol};
use crate::lifecycle::machines::world::{Node, NodeCondition, NodeSettings};
use crate::model::Taint;

/// Tells Kubernetes that the machine is off, so that its pods and volumes may move at once.
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// Kubernetes reads only the taint's key. The value tells our taint from a person's.
const OUR_VALUE: &str = "pilotlight-repair";

fn is_our_fence(taint: &Value) -> bool {
    taint["key"] == OUT_OF_SERVICE && taint["value"] == OUR_VALUE
}

pub(crate) fn read(object: NodeObject, protocol: &Protocol) -> Node {
    let in_rollout = protocol.read_node(object.clone());
    let NodeObject {
        metadata,
        spec,
        status,
    } = object;
    let conditions = status.conditions.into_iter();
    let conditions = conditions.map(|condition| NodeCondition {
        kind: condition.r#type,
        status: condition.status,
        since: condition.last_transition_time.unwrap_or(in_rollout.created),
    });
    let addresses = status.addresses.into_iter();
    let taints = spec.taints.iter().cloned();
    Node {
        version: resource_version(&metadata),
        uid: metadata.uid.unwrap_or_default(),
        provider_id: spec.provider_id.filter(|id| !id.is_empty()),
        labels: metadata.labels.unwrap_or_default(),
        annotations: metadata.annotations.unwrap_or_default(),
        taints: taints.flat_map(serde_json::from_value).collect(),
        conditions: conditions.collect(),
        addresses: addresses
            .map(|entry| (entry.type_, entry.address))
            .collect(),
        is_cordoned: spec.unschedulable,
        is_etcd_member: in_rollout.is_etcd_member(),
        is_busy: in_rollout.is_busy(),
        is_drained_for_release: in_rollout.is_drained_for_release(),
        is_fenced: spec.taints.iter().any(is_our_fence),
    }
}

/// Returns the next merge patch that links a Node to its Machine. Nothing is ever taken off the Node.
pub(crate) fn link_patch(node: &NodeObject, host: &str, settings: &NodeSettings) -> Value {
    // The providerID goes by itself, so that an invalid label cannot keep it off the Node.
    if node.spec.provider_id.as_ref().is_none_or(String::is_empty) {
        return json!({"spec": {"providerID": provider_id(host)}});
    }
    let mut taints = node.spec.taints.clone();
    for taint in &settings.taints {
        let is_alike = |other: &Value| other["key"] == taint.key && other["effect"] == taint.effect;
        if !taints.iter().any(is_alike) {
            taints.push(json!(taint));
        }
    }
    json!({
        "metadata": {"labels": settings.labels, "annotations": settings.annotations},
        "spec": {"taints": taints},
    })
}

pub(crate) fn fence_patch(node: &NodeObject, is_fenced: bool) -> Value {
    let mut taints = node.spec.taints.clone();
    if is_fenced {
        // A Node can have only one taint with a key and an effect.
        taints.retain(|taint| taint["key"] != OUT_OF_SERVICE);
        taints.push(json!(Taint {
            key: OUT_OF_SERVICE.to_owned(),
            value: OUR_VALUE.to_owned(),
            effect: "NoExecute".to_owned(),
        }));
    } else {
        taints.retain(|taint| !is_our_fence(taint));
    }
    json!({"spec": {"taints": taints}})
}
