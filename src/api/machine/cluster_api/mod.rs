//! Our infrastructure provider for Cluster API, by its contracts v1beta1 and v1beta2.
//!
//! `kinds` has our three kinds, `core` reads Cluster API's own, and `status` writes ours.

mod core;
mod kinds;
mod status;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

pub(crate) use self::core::{
    CORE_CLUSTERS, CORE_MACHINES, CoreCluster, Owner, drain_hook_patch, owner_name,
    partition_guard_patch,
};
pub(crate) use self::kinds::{CLUSTER, MACHINE, MACHINE_TEMPLATE, crds};
pub(crate) use self::status::{cluster_update, failure_patch, machine_update, template_update};
use super::{PAUSED, non_empty, read_common, read_selector};
use crate::lifecycle::claim::MachineKind;
use crate::lifecycle::machines::world::{HostRequest, Machine};

const DEFAULT_POOL: &str = "worker";

/// Reads a PilotlightMachine. [`Owner::complete`] adds what its Machine and its Cluster say.
pub(super) fn read_machine(object: &DynamicObject) -> Machine {
    let request = read_request(&object.data["spec"]);
    Machine {
        unmet_prerequisite: Some("no Machine of Cluster API owns it yet"),
        is_paused: object.annotations().contains_key(PAUSED),
        has_failed: non_empty(&object.data["status"]["failureMessage"]).is_some(),
        ..read_common(MachineKind::PilotlightMachine, object, request)
    }
}

fn read_request(spec: &Value) -> Result<HostRequest, String> {
    Ok(HostRequest {
        pool: non_empty(&spec["pool"]).unwrap_or(DEFAULT_POOL).to_owned(),
        selector: read_selector("spec.hostSelector", &spec["hostSelector"])?,
        zone: None,
    })
}

/// Returns which Hosts the machines of a PilotlightMachineTemplate may claim.
pub(crate) fn read_template(object: &DynamicObject) -> Option<HostRequest> {
    read_request(&object.data["spec"]["template"]["spec"]).ok()
}
