//! The Secrets from which Machine API and Cluster API give a new machine its first config.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// The label that marks a Secret as pilotlight's user data. Its value names the Secret's format.
pub(crate) const LABEL: &str = "pilotlight.dev/user-data";
pub(crate) const MACHINE_API_NAMESPACE: &str = "openshift-machine-api";
const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";

/// The Secret that a MachineSet names in `userData` on bare metal, or else in `userDataSecret`.
pub(crate) fn for_machine_api(pool: &str, pointer: &str) -> Secret {
    secret(
        format!("{pool}-user-data-managed"),
        "Opaque",
        &[(LABEL, "machine-api")],
        &[("userData", pointer), ("disableTemplating", "true\n")],
    )
}

/// The Secret that a MachineDeployment names in `dataSecretName`.
pub(crate) fn for_cluster_api(pool: &str, pointer: &str, cluster: &str) -> Secret {
    secret(
        cluster_api_name(pool),
        "cluster.x-k8s.io/secret",
        &[(LABEL, "cluster-api"), (CLUSTER_NAME_LABEL, cluster)],
        &[("value", pointer), ("format", "ignition")],
    )
}

pub(crate) fn cluster_api_name(pool: &str) -> String {
    format!("{pool}-bootstrap-data")
}

fn secret(
    name: String,
    secret_type: &str,
    labels: &[(&str, &str)],
    data: &[(&str, &str)],
) -> Secret {
    Secret {
        metadata: ObjectMeta {
            name: Some(name),
            labels: Some(to_map(labels, str::to_owned)),
            ..ObjectMeta::default()
        },
        type_: Some(secret_type.to_owned()),
        data: Some(to_map(data, |text| ByteString(text.into()))),
        ..Secret::default()
    }
}

fn to_map<V>(entries: &[(&str, &str)], convert: fn(&str) -> V) -> BTreeMap<String, V> {
    let entries = entries.iter();
    entries
        .map(|&(key, text)| (key.to_owned(), convert(text)))
        .collect()
}
