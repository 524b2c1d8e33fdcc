//! The kinds of the two machine APIs, and their translation to and from `lifecycle::machines`.
//!
//! `openshift` is the Machine API, and `cluster_api` is our infrastructure provider for Cluster API.

pub(crate) mod cluster_api;
mod crds;
pub(crate) mod node;
pub(crate) mod openshift;
mod status;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

pub(crate) use self::status::Update;
use super::Kind;
use super::core::selector::LabelSelector;
use crate::document::Report;
use crate::lifecycle::claim::{MachineId, MachineKind};
use crate::lifecycle::machines::world::{HostRequest, Machine, ObjectVersion, PROVIDER_ID_PREFIX};
use crate::model::Selector;

/// The annotation with the Machine's half of a claim: the name of its Host.
const HOST_ANNOTATION: &str = "pilotlight.dev/host";
/// Both APIs pause an object that has this annotation.
const PAUSED: &str = "cluster.x-k8s.io/paused";
/// The health checks of both APIs skip a Machine that has this annotation, whatever its value.
pub(crate) const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";

/// Returns the CRDs that `--machines` adds.
pub(crate) fn all_crds() -> Vec<Value> {
    [openshift::crds(), cluster_api::crds()].concat()
}

pub(crate) fn kind_of(machine: MachineKind) -> &'static Kind {
    match machine {
        MachineKind::Machine => &openshift::MACHINE,
        MachineKind::PilotlightMachine => &cluster_api::MACHINE,
    }
}

pub(crate) fn resource_version(metadata: &ObjectMeta) -> u64 {
    let version = metadata.resource_version.as_deref();
    version.and_then(|text| text.parse().ok()).unwrap_or(0)
}

pub(crate) fn object_version(metadata: &ObjectMeta) -> ObjectVersion {
    ObjectVersion {
        namespace: metadata.namespace.clone().unwrap_or_default(),
        name: metadata.name.clone().unwrap_or_default(),
        uid: metadata.uid.clone().unwrap_or_default(),
        version: resource_version(metadata),
    }
}

/// Reads a Machine of either kind, as far as the object itself says.
pub(crate) fn read_machine(kind: MachineKind, object: &DynamicObject) -> Machine {
    match kind {
        MachineKind::Machine => openshift::read_machine(object),
        MachineKind::PilotlightMachine => cluster_api::read_machine(object),
    }
}

fn finalizer(kind: MachineKind) -> &'static str {
    match kind {
        MachineKind::Machine => "machine.machine.openshift.io",
        MachineKind::PilotlightMachine => "pilotlight.dev/release-host",
    }
}

fn controller_of(object: &DynamicObject) -> Option<&OwnerReference> {
    let mut owners = object.owner_references().iter();
    owners.find(|owner| owner.controller == Some(true))
}

/// Reads what the Machines of both kinds have in common.
fn read_common(
    kind: MachineKind,
    object: &DynamicObject,
    request: Result<HostRequest, String>,
) -> Machine {
    let metadata = &object.metadata;
    let ObjectVersion {
        namespace,
        name,
        uid,
        version,
    } = object_version(metadata);
    let id = MachineId {
        kind,
        namespace,
        name,
        uid,
    };
    let provider_id = non_empty(&object.data["spec"]["providerID"]);
    let provisioned_host = provider_id.and_then(|id| id.strip_prefix(PROVIDER_ID_PREFIX));
    let created = metadata.creation_timestamp.as_ref();
    Machine {
        version,
        created: created.map_or(Timestamp::UNIX_EPOCH, |time| time.0),
        deleted: metadata.deletion_timestamp.as_ref().map(|time| time.0),
        labels: object.labels().clone(),
        owner: controller_of(object).map(|owner| owner.uid.clone()),
        is_foreign: provider_id.is_some() && provisioned_host.is_none(),
        has_finalizer: object
            .finalizers()
            .iter()
            .any(|name| name == finalizer(kind)),
        named_host: object.annotations().get(HOST_ANNOTATION).cloned(),
        provisioned_host: provisioned_host.map(str::to_owned),
        ..Machine::new(id, request)
    }
}

fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// Reads a label selector. One that is missing or empty selects everything.
fn read_selector(field: &str, value: &Value) -> Result<Selector, String> {
    let selector: Option<LabelSelector> = serde_json::from_value(value.clone())
        .map_err(|error| format!("{field} is no label selector: {error}"))?;
    let mut report = Report::default();
    let selector = selector.unwrap_or_default().to_model(&mut report);
    match report.findings.first() {
        Some(finding) => Err(format!("{field}: {}", finding.message)),
        None => Ok(selector),
    }
}

/// Returns the merge patch that writes the Machine's half of a claim, or with None removes it.
pub(crate) fn host_patch(host: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {HOST_ANNOTATION: host}}})
}

pub(crate) fn provider_id(host: &str) -> String {
    format!("{PROVIDER_ID_PREFIX}{host}")
}

pub(crate) fn finalizer_patch(kind: MachineKind, object: &DynamicObject, is_set: bool) -> Value {
    let mut finalizers = object.finalizers().to_vec();
    finalizers.retain(|name| name != finalizer(kind));
    if is_set {
        finalizers.push(finalizer(kind).to_owned());
    }
    json!({"metadata": {"finalizers": finalizers}})
}
