//! The Secrets from which Machine API and Cluster API give a new machine its first config.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

/// Marks the Secrets as ours. Its value is their format.
pub(crate) const LABEL: &str = "pilotlight.dev/user-data";
pub(crate) const MACHINE_API_NAMESPACE: &str = "openshift-machine-api";

/// For a MachineSet's `userDataSecret`.
pub(crate) fn for_machine_api(pool: &str, pointer: &str) -> Value {
    secret(
        &format!("{pool}-user-data-managed"),
        "machine-api",
        "Opaque",
        [("userData", pointer), ("disableTemplating", "true\n")],
    )
}

/// For a MachineDeployment's `dataSecretName`.
pub(crate) fn for_cluster_api(pool: &str, pointer: &str, cluster: &str) -> Value {
    let mut secret = secret(
        &format!("{pool}-bootstrap-data"),
        "cluster-api",
        "cluster.x-k8s.io/secret",
        [("value", pointer), ("format", "ignition")],
    );
    secret["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] = cluster.into();
    secret
}

fn secret(name: &str, format: &str, kind: &str, data: [(&str, &str); 2]) -> Value {
    let data: Value = data
        .into_iter()
        .map(|(key, text)| (key, STANDARD.encode(text)))
        .collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": {LABEL: format}}, "type": kind, "data": data})
}
