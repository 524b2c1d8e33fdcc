//! Decides which labels and taints a joined Node gets from its pool's policy and its Host.
//!
//! Only changes are passed on: what is wanted now is compared with what the node's record says was last given.
//! So a label or taint that someone else has put on the Node stays, and one that someone has removed, such as a
//! taint that a network plugin lifts at start-up, does not come back.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};

use crate::api::JOINED;
use crate::api::core::node::role_label;
use crate::api::pilotlight::join_record::{Applied, JoinRecord};
use crate::manifests::loaded::LoadedManifests;
use crate::model::Registration;
use crate::rollout::Node;

/// An approval that has led to no Node is forgotten after this long.
const APPROVAL_LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// The Node is patched before its record is stored, so a crash between the two loses no change.
    Apply {
        node_patch: Option<Value>,
        record: JoinRecord,
    },
    DeleteRecord,
}

/// Decides for a node that has a record.
pub(crate) fn follow(
    record: &JoinRecord,
    node: Option<&Node>,
    inventory: &LoadedManifests,
    now: Timestamp,
) -> Option<Step> {
    // A Host's name stays its own, so a Node that its kubelet registers again is labelled again.
    let is_hosts = record.is_host
        && inventory
            .hosts
            .all
            .get(&record.node)
            .is_some_and(|host| host.pool == record.pool);
    let Some(node) = node else {
        let is_awaited = record
            .approval
            .as_ref()
            .is_some_and(|it| now.duration_since(it.at) < APPROVAL_LIFE);
        return (!is_awaited && !is_hosts).then_some(Step::DeleteRecord);
    };
    let applied = record
        .applied
        .as_ref()
        .filter(|applied| applied.node_uid == node.uid);
    if applied.is_none() && record.approval.is_none() && !is_hosts {
        return Some(Step::DeleteRecord);
    }
    let is_joining = applied.is_none() || record.approval.is_some();
    if !is_joining && !is_followed(node, &record.pool, inventory) {
        return None;
    }
    let wanted = wanted(node, &record.pool, inventory)?;
    if !is_joining && applied == Some(&wanted) {
        return None;
    }
    let mut node_patch = patch(
        node,
        &applied.cloned().unwrap_or_default(),
        &wanted,
        inventory,
    );
    if is_joining {
        let patch = node_patch.get_or_insert_with(
            || json!({"metadata": {"resourceVersion": node.version.to_string()}}),
        );
        patch["metadata"]["annotations"][JOINED] = record.pool.as_str().into();
    }
    Some(Step::Apply {
        node_patch,
        record: JoinRecord {
            approval: None,
            applied: Some(wanted),
            ..record.clone()
        },
    })
}

/// Decides for a Node that has no record, although its annotation says that it has joined `pool`.
pub(crate) fn adopt(node: &Node, pool: &str, inventory: &LoadedManifests) -> Option<Step> {
    if !is_followed(node, pool, inventory) {
        return None;
    }
    let wanted = wanted(node, pool, inventory)?;
    // Nothing tells whether a missing taint is new or was lifted on purpose, and NoExecute would evict the pods.
    let mut before = Applied {
        taints: wanted.taints.clone(),
        ..Applied::default()
    };
    before.taints.retain(|taint| taint["effect"] == "NoExecute");
    let node_patch = patch(node, &before, &wanted, inventory);
    let record = JoinRecord {
        node: node.name.clone(),
        pool: pool.to_owned(),
        is_host: inventory
            .hosts
            .all
            .get(&node.name)
            .is_some_and(|host| host.pool == pool),
        approval: None,
        applied: Some(wanted),
    };
    Some(Step::Apply { node_patch, record })
}

/// A Node follows its pool while it has the pool's role, which only an operator can give or take.
/// A policy that is missing changes nothing.
fn is_followed(node: &Node, pool: &str, inventory: &LoadedManifests) -> bool {
    node.labels.contains_key(&role_label(pool)) && inventory.manifests.policy(pool).is_some()
}

/// Returns None while the pool's policy or the node's Host is broken.
fn wanted(node: &Node, pool: &str, inventory: &LoadedManifests) -> Option<Applied> {
    if inventory.broken_policies.contains(pool) || inventory.hosts.broken.contains_key(&node.name) {
        return None;
    }
    let host = inventory
        .hosts
        .all
        .get(&node.name)
        .filter(|host| host.pool == pool);
    let of_pool = inventory
        .manifests
        .policy(pool)
        .map(|policy| &policy.provisioning.registration);
    let Registration {
        mut node_labels,
        node_taints,
    } = of_pool
        .unwrap_or(&Registration::default())
        .under(host.map(|host| &host.registration));
    node_labels.entry(role_label(pool)).or_default();
    let taints = node_taints.iter().map(|taint| json!(taint)).collect();
    Some(Applied {
        node_uid: node.uid.clone(),
        labels: node_labels,
        taints,
    })
}

/// The merge patch that makes the change from `before` to `wanted` on this version of the Node, if it needs one.
fn patch(
    node: &Node,
    before: &Applied,
    wanted: &Applied,
    inventory: &LoadedManifests,
) -> Option<Value> {
    let mut labels = Map::new();
    for key in before.labels.keys() {
        if !wanted.labels.contains_key(key) && node.labels.contains_key(key) {
            labels.insert(key.clone(), Value::Null);
        }
    }
    for (key, value) in &wanted.labels {
        if before.labels.get(key) != Some(value) && node.labels.get(key) != Some(value) {
            labels.insert(key.clone(), value.as_str().into());
        }
    }
    let other_taints = changed_taints(&node.other_taints, &before.taints, &wanted.taints);
    if labels.is_empty() && other_taints == node.other_taints {
        return None;
    }
    let mut patch = inventory.dialect.protocol().node_patch(
        node,
        &Node {
            other_taints,
            ..node.clone()
        },
        false,
    );
    patch["metadata"]["labels"] = labels.into();
    Some(patch)
}

/// A taint is known by its key and effect.
fn changed_taints(present: &[Value], before: &[Value], wanted: &[Value]) -> Vec<Value> {
    let is_same =
        |one: &Value, other: &Value| one["key"] == other["key"] && one["effect"] == other["effect"];
    let is_among = |taint: &Value, list: &[Value]| list.iter().any(|other| is_same(taint, other));
    let mut taints = present.to_vec();
    taints.retain(|taint| is_among(taint, wanted) || !is_among(taint, before));
    for taint in wanted.iter().filter(|taint| !before.contains(taint)) {
        match taints.iter_mut().find(|stored| is_same(stored, taint)) {
            Some(stored) if stored["value"] == taint["value"] => {}
            Some(stored) => *stored = taint.clone(),
            None => taints.push(taint.clone()),
        }
    }
    taints
}
