//! Reads a Machine, and writes its status, labels and annotations.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{MACHINE_SET, provider_spec};
use crate::api::machine::status::{Conditions, Update, addresses, changed_fields, time};
use crate::api::machine::{SKIP_REMEDIATION, controller_of, read_common};
use crate::lifecycle::claim::MachineKind;
use crate::lifecycle::machines::report::{MachineReport, Phase};
use crate::lifecycle::machines::task::Failure;
use crate::lifecycle::machines::world::{Machine, NodeSettings};
use crate::lifecycle::power::PowerState;

const DELETE_ANNOTATIONS: [&str; 2] = [
    "machine.openshift.io/delete-machine",
    "machine.openshift.io/cluster-api-delete-machine",
];
const EXCLUDE_DRAINING: &str = "machine.openshift.io/exclude-node-draining";
const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";
const UNDER_REPAIR: &str = "host.metal3.io/external-remediation";
const INSTANCE_STATE: &str = "machine.openshift.io/instance-state";
/// The annotation that leads from a Node to its Machine.
const NODES_MACHINE: &str = "machine.openshift.io/machine";

pub(in crate::api::machine) fn read_machine(object: &DynamicObject) -> Machine {
    let spec = &object.data["spec"];
    let common = read_common(MachineKind::Machine, object, provider_spec::read(spec));
    let id = &common.id;
    let annotations = object.annotations();
    let is_set = |key: &str| annotations.get(key).is_some_and(|value| !value.is_empty());
    let set = controller_of(object).filter(|owner| owner.kind == MACHINE_SET.name);
    let hooks = |kind: &str| {
        let hooks = spec["lifecycleHooks"][kind]
            .as_array()
            .into_iter()
            .flatten();
        let names = hooks.map(|hook| hook["name"].as_str().unwrap_or_default().to_owned());
        names.collect()
    };
    let mut node_settings = NodeSettings {
        labels: Deserialize::deserialize(&spec["metadata"]["labels"]).unwrap_or_default(),
        annotations: Deserialize::deserialize(&spec["metadata"]["annotations"]).unwrap_or_default(),
        taints: Deserialize::deserialize(&spec["taints"]).unwrap_or_default(),
    };
    let qualified_name = format!("{}/{}", id.namespace, id.name);
    let node_annotations = &mut node_settings.annotations;
    node_annotations.insert(NODES_MACHINE.to_owned(), qualified_name);
    // A Machine that has a Host stays ours, whatever becomes of its providerSpec.
    let is_ours = provider_spec::is_bare_metal(spec) || common.host_name().is_some();
    Machine {
        set: set.map(|owner| format!("{}/{}", id.namespace, owner.name)),
        is_foreign: common.is_foreign || !is_ours,
        has_failed: object.data["status"]["phase"] == "Failed",
        is_marked_for_deletion: DELETE_ANNOTATIONS.into_iter().any(is_set),
        skips_drain: annotations.contains_key(EXCLUDE_DRAINING),
        skips_repair: annotations.contains_key(SKIP_REMEDIATION),
        is_control_plane: object
            .labels()
            .get(ROLE)
            .is_some_and(|role| role == "master"),
        pre_drain_hooks: hooks("preDrain"),
        pre_terminate_hooks: hooks("preTerminate"),
        node_settings,
        ..common
    }
}

pub(crate) fn failure_patch(failure: &Failure) -> Value {
    let (reason, message) = failure.describe();
    json!({"status": {"phase": "Failed", "errorReason": reason, "errorMessage": message}})
}

/// Returns the next write that makes the stored object show the report.
pub(crate) fn machine_update(
    stored: &DynamicObject,
    machine: &Machine,
    report: &MachineReport,
    now: Timestamp,
) -> Option<Update> {
    let stored_status = &stored.data["status"];
    match Update::of_status(status(stored_status, machine, report, now), stored_status) {
        Some(mut update) => {
            update.patch["status"]["lastUpdated"] = time(now).into();
            Some(update)
        }
        None => metadata_update(stored, report),
    }
}

fn metadata_update(stored: &DynamicObject, report: &MachineReport) -> Option<Update> {
    let host = report.host.as_ref();
    let state = host.and_then(|host| host.power).map(|power| match power {
        PowerState::On => "running",
        PowerState::Off => "stopped",
        _ => "unknown",
    });
    let under_repair = host
        .is_some_and(|host| host.is_being_repaired)
        .then_some("");
    let annotations = json!({INSTANCE_STATE: state, UNDER_REPAIR: under_repair});
    let annotations = changed_fields(annotations, &json!(stored.annotations()));

    let mut labels = json!({});
    if let Some(host) = host {
        for (key, value) in [
            ("machine.openshift.io/instance-type", &host.instance_type),
            ("machine.openshift.io/region", &host.location.region),
            ("machine.openshift.io/zone", &host.location.zone),
        ] {
            // A set may select by a label that its template gives.
            if value.is_some() && !stored.labels().contains_key(key) {
                labels[key] = json!(value);
            }
        }
    }
    if annotations.is_none() && labels == json!({}) {
        return None;
    }
    let annotations = annotations.unwrap_or_default();
    let patch = json!({"metadata": {"annotations": annotations, "labels": labels}});
    Some(Update::new(patch))
}

fn status(stored: &Value, machine: &Machine, report: &MachineReport, now: Timestamp) -> Value {
    let node = report.node.as_ref();
    let node_ref = node.map(|node| json!({"kind": "Node", "name": node.name, "uid": node.uid}));
    let operation = match report.phase {
        Phase::Provisioning | Phase::Provisioned => "Create",
        Phase::Running | Phase::Failed => "Update",
        Phase::Deleting => "Delete",
    };
    let wait = report.wait.as_ref();
    let last_operation =
        wait.map(|wait| json!({"type": operation, "state": "Processing", "description": wait}));
    let mut status = json!({
        "phase": format!("{:?}", report.phase),
        "nodeRef": node_ref,
        "addresses": addresses(report),
        "lastOperation": last_operation,
        "conditions": conditions(stored, machine, report, now),
    });
    if report.lacks_spare {
        status["errorReason"] = "InsufficientResources".into();
        status["errorMessage"] = json!(wait);
    } else if !machine.has_failed {
        status["errorReason"] = Value::Null;
        status["errorMessage"] = Value::Null;
    }
    status
}

fn conditions(stored: &Value, machine: &Machine, report: &MachineReport, now: Timestamp) -> Value {
    let mut conditions = Conditions::of(stored, now);
    for (kind, hooks) in [
        ("Drainable", &machine.pre_drain_hooks),
        ("Terminable", &machine.pre_terminate_hooks),
    ] {
        let message = format!("it has the hooks {}", hooks.join(", "));
        conditions.set_unless(
            kind,
            (!hooks.is_empty()).then_some(("HookPresent", &message)),
        );
    }
    let wait = report.wait.as_deref();
    let missing = match (&machine.provisioned_host, &report.host) {
        (Some(_), Some(_)) => None,
        (Some(_), None) => Some(("InstanceMissing", wait.unwrap_or("it has lost its Host"))),
        (None, _) => Some((
            "InstanceNotCreated",
            wait.unwrap_or("no Host has booted for it"),
        )),
    };
    conditions.set_unless("InstanceExists", missing);
    if report.phase == Phase::Deleting {
        let is_drained = report.host.as_ref().is_none_or(|host| host.is_drained);
        let message = wait.unwrap_or("its drain has not begun");
        conditions.set_unless("Drained", (!is_drained).then_some(("Draining", message)));
    }
    conditions.into_json()
}
