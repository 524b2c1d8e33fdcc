//! Reads a MachineSet, makes its Machines, and writes its status and the autoscaler's annotations.

use jiff::SignedDuration;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{MACHINE, MACHINE_SET, provider_spec};
use crate::api::machine::status::{Update, changed_fields};
use crate::api::machine::{HOST_ANNOTATION, object_version, read_selector};
use crate::lifecycle::machines::report::{SetProblem, SetReport};
use crate::lifecycle::machines::task::Event;
use crate::lifecycle::machines::world::{Capacity, MachineSet, ObjectVersion};
use crate::model::Labels;

/// Lists the autoscaler's annotations as they were last written. Any other value is a person's.
const OUR_CAPACITY: &str = "pilotlight.dev/capacity";

/// Returns None for a set of another provider.
pub(crate) fn read_set(object: &DynamicObject) -> Option<MachineSet> {
    let spec = &object.data["spec"];
    let template = &spec["template"];
    if !provider_spec::is_bare_metal(&template["spec"]) {
        return None;
    }
    let min_ready = spec["minReadySeconds"].as_i64().unwrap_or(0);
    Some(MachineSet {
        object: object_version(&object.metadata),
        is_deleted: object.metadata.deletion_timestamp.is_some(),
        replicas: usize::deserialize(&spec["replicas"]).unwrap_or(1),
        min_ready: SignedDuration::from_secs(min_ready),
        delete_policy: Deserialize::deserialize(&spec["deletePolicy"]).unwrap_or_default(),
        selector: read_selector("spec.selector", &spec["selector"]),
        template_labels: Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default(),
        request: provider_spec::read(&template["spec"]),
    })
}

fn owner_reference(set: &ObjectVersion) -> Value {
    json!({
        "apiVersion": MACHINE_SET.api_version(),
        "kind": MACHINE_SET.name,
        "name": set.name,
        "uid": set.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

/// Returns the merge patch that makes the set the Machine's controller.
pub(crate) fn adoption_patch(machine: &DynamicObject, set: &ObjectVersion) -> Value {
    let others = machine.owner_references().iter();
    let others = others.filter(|owner| owner.uid != set.uid);
    let mut owners: Vec<Value> = others.map(|owner| json!(owner)).collect();
    owners.push(owner_reference(set));
    json!({"metadata": {"ownerReferences": owners}})
}

pub(crate) fn new_machine(set: &DynamicObject) -> Value {
    let template = &set.data["spec"]["template"];
    let set = object_version(&set.metadata);
    // A template that was copied from a Machine must not hand that Machine's Host on.
    let mut annotations =
        Labels::deserialize(&template["metadata"]["annotations"]).unwrap_or_default();
    annotations.remove(HOST_ANNOTATION);
    let mut spec = template["spec"].clone();
    if let Some(fields) = spec.as_object_mut() {
        fields.remove("providerID");
    }
    json!({
        "apiVersion": MACHINE.api_version(),
        "kind": MACHINE.name,
        "metadata": {
            "generateName": format!("{}-", set.name),
            "labels": template["metadata"]["labels"],
            "annotations": annotations,
            "ownerReferences": [owner_reference(&set)],
        },
        "spec": spec,
    })
}

/// Returns the next write that makes the stored object show the report.
pub(crate) fn set_update(
    stored: &DynamicObject,
    set: &MachineSet,
    report: &SetReport,
) -> Option<Update> {
    let (reason, message) = match &report.problem {
        Some(SetProblem::InvalidSpec(message)) => (Some("InvalidConfiguration"), Some(message)),
        Some(SetProblem::Stopped(message)) => (Some("TooManyFailedStarts"), Some(message)),
        None => (None, None),
    };
    let selector = set.selector.as_ref().ok();
    let status = json!({
        "replicas": report.replicas,
        "fullyLabeledReplicas": report.fully_labeled,
        "readyReplicas": report.ready,
        "availableReplicas": report.available,
        "observedGeneration": stored.metadata.generation,
        "labelSelector": selector.and_then(|selector| selector.to_query()),
        "errorReason": reason,
        "errorMessage": message,
    });
    let Some(mut update) = Update::of_status(status, &stored.data["status"]) else {
        return capacity_update(stored, report.capacity.as_ref()?);
    };
    if let (Some(reason), Some(message)) = (reason, message)
        && stored.data["status"]["errorMessage"] != *message
    {
        update.event = Some(Event::warning(reason, message.clone()));
    }
    Some(update)
}

/// Tells the cluster autoscaler what a new node will have, so that it can scale from zero.
fn capacity_update(stored: &DynamicObject, capacity: &Capacity) -> Option<Update> {
    let mebibytes = capacity.memory_bytes >> 20;
    let label = |architecture| format!("kubernetes.io/arch={architecture}");
    let values = [
        (
            "capacity.cluster-autoscaler.kubernetes.io/cpu",
            Some(capacity.cpus.to_string()),
        ),
        (
            "capacity.cluster-autoscaler.kubernetes.io/memory",
            Some(format!("{mebibytes}Mi")),
        ),
        (
            "capacity.cluster-autoscaler.kubernetes.io/labels",
            capacity.architecture.map(label),
        ),
        ("machine.openshift.io/vCPU", Some(capacity.cpus.to_string())),
        ("machine.openshift.io/memoryMb", Some(mebibytes.to_string())),
    ];
    let present = stored.annotations();
    let written = present.get(OUR_CAPACITY).map(String::as_str);
    let written: Labels = serde_json::from_str(written.unwrap_or_default()).unwrap_or_default();
    let mut ours = Labels::new();
    for (key, value) in values {
        let is_a_persons = present.contains_key(key) && present.get(key) != written.get(key);
        if !is_a_persons && let Some(value) = value {
            ours.insert(key.to_owned(), value);
        }
    }
    let mut annotations = json!(ours);
    annotations[OUR_CAPACITY] = json!(ours).to_string().into();
    let changes = changed_fields(annotations, &json!(present))?;
    Some(Update::new(json!({"metadata": {"annotations": changes}})))
}
