//! Reads what matters of Cluster API's own Machines and Clusters, in either of their versions.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::api::Kind;
use crate::api::machine::status::find_condition;
use crate::api::machine::{PAUSED, SKIP_REMEDIATION, non_empty};
use crate::document::Schema;
use crate::lifecycle::machines::world::{CoreMachine, Machine, RemediationGuard};

const GROUP: &str = "cluster.x-k8s.io";
const PRE_DRAIN_PREFIX: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
const OUR_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/pilotlight";
const FOR_PARTITION: &str = "pilotlight-partition";
const EXCLUDE_DRAINING: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
/// The first of these that a Machine has names its set.
const SET_LABELS: [&str; 3] = [
    "cluster.x-k8s.io/deployment-name",
    "cluster.x-k8s.io/set-name",
    "cluster.x-k8s.io/control-plane-name",
];

const fn core_kind(name: &'static str, plural: &'static str, version: &'static str) -> Kind {
    Kind {
        group: GROUP,
        version,
        name,
        plural,
        short_names: &[],
        description: "",
        schema: Schema::Free,
        status: &[],
        columns: &[],
    }
}

/// The versions of each kind, the newest first.
pub(crate) const CORE_MACHINES: [Kind; 2] = [
    core_kind("Machine", "machines", "v1beta2"),
    core_kind("Machine", "machines", "v1beta1"),
];
pub(crate) const CORE_CLUSTERS: [Kind; 2] = [
    core_kind("Cluster", "clusters", "v1beta2"),
    core_kind("Cluster", "clusters", "v1beta1"),
];

/// Returns the name of the object's owner that has this kind of Cluster API.
pub(crate) fn owner_name<'a>(object: &'a DynamicObject, kind: &Kind) -> Option<&'a str> {
    let mut owners = object.owner_references().iter();
    let owner = owners.find(|owner| {
        owner.kind == kind.name && owner.api_version.split('/').next() == Some(GROUP)
    })?;
    Some(&owner.name)
}

pub(crate) struct CoreCluster {
    pub is_paused: bool,
    is_provisioned: bool,
}

impl CoreCluster {
    pub fn read(object: &DynamicObject) -> Self {
        let status = &object.data["status"];
        Self {
            is_paused: object.data["spec"]["paused"] == true
                || object.annotations().contains_key(PAUSED),
            is_provisioned: status["initialization"]["infrastructureProvisioned"] == true
                || status["infrastructureReady"] == true,
        }
    }
}

/// The Machine that owns a PilotlightMachine.
pub(crate) struct Owner {
    pub cluster: String,
    pub core: CoreMachine,
    set: Option<String>,
    failure_domain: Option<String>,
    skips_drain: bool,
    other_drain_hooks: Vec<String>,
}

impl Owner {
    pub fn read(object: &DynamicObject) -> Self {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let text = |value| non_empty(value).map(str::to_owned);
        let annotations = object.annotations();
        let hooks = annotations
            .keys()
            .filter(|key| key.starts_with(PRE_DRAIN_PREFIX));
        let is_false =
            |kind| find_condition(status, kind).is_some_and(|found| found["status"] == "False");
        let set = SET_LABELS.iter().find_map(|key| object.labels().get(*key));
        let namespace = object.namespace().unwrap_or_default();
        Self {
            cluster: text(&spec["clusterName"]).unwrap_or_default(),
            core: CoreMachine {
                is_deleted: object.metadata.deletion_timestamp.is_some(),
                is_unhealthy: is_false("OwnerRemediated") || is_false("HealthCheckSucceeded"),
                has_drain_hook: annotations.contains_key(OUR_HOOK),
                remediation_guard: match annotations.get(SKIP_REMEDIATION) {
                    None => RemediationGuard::None,
                    Some(value) if value == FOR_PARTITION => RemediationGuard::ForPartition,
                    Some(_) => RemediationGuard::Other,
                },
                bootstrap_secret: text(&spec["bootstrap"]["dataSecretName"]),
            },
            set: set.map(|name| format!("{namespace}/{name}")),
            failure_domain: text(&spec["failureDomain"]),
            skips_drain: annotations.contains_key(EXCLUDE_DRAINING),
            other_drain_hooks: hooks.filter(|key| *key != OUR_HOOK).cloned().collect(),
        }
    }

    /// Adds to a PilotlightMachine what this Machine and their Cluster say.
    pub fn complete(&self, machine: &mut Machine, cluster: Option<&CoreCluster>) {
        machine.unmet_prerequisite = match cluster {
            None => Some("its Cluster does not exist"),
            Some(cluster) if !cluster.is_provisioned => {
                Some("its Cluster's infrastructure is not provisioned yet")
            }
            Some(_) if self.core.bootstrap_secret.is_none() => {
                Some("its Machine has no bootstrap data yet")
            }
            Some(_) => None,
        };
        machine.is_paused |= cluster.is_some_and(|cluster| cluster.is_paused);
        if let Ok(request) = &mut machine.request {
            request.zone.clone_from(&self.failure_domain);
        }
        machine.set.clone_from(&self.set);
        machine.skips_drain = self.skips_drain;
        machine.pre_drain_hooks.clone_from(&self.other_drain_hooks);
        machine.core = Some(self.core.clone());
    }
}

/// Returns the merge patch for a Machine of Cluster API that sets or removes our hook.
pub(crate) fn drain_hook_patch(is_set: bool) -> Value {
    json!({"metadata": {"annotations": {OUR_HOOK: is_set.then_some("pilotlight")}}})
}

pub(crate) fn partition_guard_patch(is_set: bool) -> Value {
    json!({"metadata": {"annotations": {SKIP_REMEDIATION: is_set.then_some(FOR_PARTITION)}}})
}
