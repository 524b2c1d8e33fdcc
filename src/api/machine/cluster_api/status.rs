//! The statuses of our three kinds. Each has the fields of both contracts.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::CoreCluster;
use crate::api::machine::PAUSED;
use crate::api::machine::status::{Conditions, Update, addresses};
use crate::lifecycle::machines::report::{MachineReport, Phase};
use crate::lifecycle::machines::task::Failure;
use crate::lifecycle::machines::world::{Capacity, Machine};

/// The contract has this both as a label and as an annotation.
const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";

fn set_paused(conditions: &mut Conditions, is_paused: bool) {
    let reason = if is_paused { "Paused" } else { "NotPaused" };
    conditions.set("Paused", is_paused, json!({"reason": reason}));
}

/// Returns the write of the condition Paused alone.
fn paused_update(stored_status: &Value, now: Timestamp) -> Option<Update> {
    let mut conditions = Conditions::of(stored_status, now);
    set_paused(&mut conditions, true);
    let status = json!({"conditions": conditions.into_json()});
    Update::of_status(status, stored_status)
}

pub(crate) fn failure_patch(failure: &Failure) -> Value {
    let (reason, message) = failure.describe();
    json!({"status": {"failureReason": reason, "failureMessage": message}})
}

/// Returns the write that makes the stored object show the report.
pub(crate) fn machine_update(
    stored: &DynamicObject,
    machine: &Machine,
    report: &MachineReport,
    now: Timestamp,
) -> Option<Update> {
    let stored = &stored.data["status"];
    if machine.is_paused {
        return paused_update(stored, now);
    }
    let is_provisioned = machine.provisioned_host.is_some();
    let reason = match report.phase {
        Phase::Provisioning if report.lacks_spare => "WaitingForHost",
        Phase::Provisioning => "Provisioning",
        Phase::Provisioned | Phase::Running if report.host.is_some() => "Ready",
        Phase::Provisioned | Phase::Running => "HostMissing",
        Phase::Failed => "Failed",
        Phase::Deleting => "Deleting",
    };
    let failure = stored["failureMessage"].as_str();
    let message = failure.or(report.wait.as_deref()).unwrap_or_default();
    let mut conditions = Conditions::of(stored, now);
    let details = json!({"reason": reason, "message": message});
    conditions.set("Ready", reason == "Ready", details);
    set_paused(&mut conditions, false);
    let zone = report
        .host
        .as_ref()
        .and_then(|host| host.location.zone.as_ref());
    let status = json!({
        "initialization": {"provisioned": is_provisioned},
        "ready": is_provisioned,
        "failureDomain": zone,
        "addresses": addresses(report),
        "conditions": conditions.into_json(),
    });
    Update::of_status(status, stored)
}

/// A PilotlightCluster has nothing to make. So it is provisioned as soon as a Cluster owns it.
pub(crate) fn cluster_update(
    stored: &DynamicObject,
    owner: &CoreCluster,
    now: Timestamp,
) -> Option<Update> {
    if stored.labels().contains_key(MANAGED_BY) || stored.annotations().contains_key(MANAGED_BY) {
        return None;
    }
    let stored_status = &stored.data["status"];
    if owner.is_paused || stored.annotations().contains_key(PAUSED) {
        return paused_update(stored_status, now);
    }
    let mut conditions = Conditions::of(stored_status, now);
    for kind in ["Ready", "Available"] {
        conditions.set(kind, true, json!({"reason": kind}));
    }
    set_paused(&mut conditions, false);
    // Cluster API reads the fields of a control plane only if this is the Cluster's controlPlaneRef.
    let status = json!({
        "initialization": {"provisioned": true, "controlPlaneInitialized": true},
        "ready": true,
        "initialized": true,
        "externalManagedControlPlane": true,
        "conditions": conditions.into_json(),
    });
    Update::of_status(status, stored_status)
}

/// Tells the cluster autoscaler what a new node will have, so that it can scale from zero.
pub(crate) fn template_update(stored: &DynamicObject, capacity: &Capacity) -> Option<Update> {
    let mebibytes = capacity.memory_bytes >> 20;
    let node_info =
        |architecture| json!({"architecture": architecture, "operatingSystem": "linux"});
    let status = json!({
        "capacity": {"cpu": capacity.cpus.to_string(), "memory": format!("{mebibytes}Mi")},
        "nodeInfo": capacity.architecture.map(node_info),
    });
    Update::of_status(status, &stored.data["status"])
}
