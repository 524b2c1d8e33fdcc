//! What the controller needs for the two machine APIs, and the release files for `clusterctl`.

use serde_json::{Value, json};

use super::roles::{COORDINATION, Scope, patch_status_rule};
use super::{Installation, namespace, object_name};
use crate::api::core::rbac::{READ, kind_rule, only_named, rule};
use crate::api::machine::{cluster_api, openshift};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReleaseFile {
    Components,
    Metadata,
    ClusterTemplate,
}

impl ReleaseFile {
    /// It is kept as text, since `clusterctl` fills in numbers where YAML would quote.
    pub const CLUSTER_TEMPLATE: &str = include_str!("cluster-template.yaml");

    pub fn metadata() -> Value {
        let number = |text: &str| text.parse::<u32>().unwrap_or_default();
        json!({
            "apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3",
            "kind": "Metadata",
            "releaseSeries": [{
                "major": number(env!("CARGO_PKG_VERSION_MAJOR")),
                "minor": number(env!("CARGO_PKG_VERSION_MINOR")),
                "contract": "v1beta2",
            }],
        })
    }
}

impl Installation {
    pub(super) fn machine_roles(&self) -> Vec<Value> {
        // The fleet page shows the sets.
        let read_sets = vec![kind_rule(&openshift::MACHINE_SET, "list watch")];
        let name = object_name("machine-set-reader");
        let server_role = self.named_grant(&name, "server", Scope::Cluster, read_sets);
        [
            self.machine_api_role(),
            self.cluster_api_role(),
            server_role,
        ]
        .concat()
    }

    /// Returns what adds Cluster API to an installation that exists.
    ///
    /// `clusterctl` moves every object into one namespace, and the rest of pilotlight has several.
    pub fn clusterctl_components(&self) -> Vec<Value> {
        let mut objects = vec![namespace(&self.namespace, json!({}))];
        objects.extend(cluster_api::crds());
        objects.extend(self.cluster_api_role());
        for object in &mut objects {
            let labels = &mut object["metadata"]["labels"];
            labels["cluster.x-k8s.io/provider"] = "infrastructure-pilotlight".into();
        }
        objects
    }

    fn machine_api_role(&self) -> [Value; 2] {
        let (upstream_lease, _) = openshift::UPSTREAM_CONTROLLERS;
        let rules = vec![
            kind_rule(&openshift::MACHINE, "get list watch create patch delete"),
            kind_rule(&openshift::MACHINE_SET, "get list watch patch"),
            kind_rule(&openshift::HEALTH_CHECK, READ),
            patch_status_rule(&openshift::MACHINE),
            patch_status_rule(&openshift::MACHINE_SET),
            patch_status_rule(&openshift::HEALTH_CHECK),
            // OpenShift asks for this before an object may block the deletion of its owner.
            rule(openshift::MACHINE.group, "machinesets/finalizers", "update"),
            only_named(
                &[upstream_lease],
                rule(COORDINATION, "leases", "list watch"),
            ),
        ];
        self.machine_role("machine-api", rules)
    }

    fn cluster_api_role(&self) -> [Value; 2] {
        let rules = vec![
            kind_rule(&cluster_api::MACHINE, "get list watch patch"),
            kind_rule(&cluster_api::CLUSTER, READ),
            kind_rule(&cluster_api::MACHINE_TEMPLATE, READ),
            patch_status_rule(&cluster_api::MACHINE),
            patch_status_rule(&cluster_api::CLUSTER),
            patch_status_rule(&cluster_api::MACHINE_TEMPLATE),
            kind_rule(&cluster_api::CORE_MACHINES[0], READ),
            kind_rule(&cluster_api::CORE_CLUSTERS[0], READ),
            // A Machine's bootstrap data is in the Machine's namespace.
            rule("", "secrets", "get"),
        ];
        self.machine_role("cluster-api", rules)
    }

    fn machine_role(&self, name: &str, mut rules: Vec<Value>) -> [Value; 2] {
        rules.push(rule("", "nodes", "delete"));
        rules.push(rule("", "events", "create"));
        self.named_grant(&object_name(name), "controller", Scope::Cluster, rules)
    }
}
