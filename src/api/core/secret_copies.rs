//! The objects through which a cluster's servers and agents get the values of secrets.
//!
//! Only the controller reads the users' Secrets. It copies each value that a config refers to into
//! a Secret of its own, named by the value's mark. RBAC can then grant one key of one Secret to one
//! node, and a revision keeps its values for as long as the revision is kept.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::grants::NODES_NAMESPACE;
use super::{labels, user_data};
use crate::api::HOST;
use crate::api::pilotlight::stored::{StoredMarks, from_versioned, to_versioned};
use crate::model::SecretMarks;

/// The ConfigMap, beside the copies, with the mark of each secret's present value.
pub(crate) const MARKS_MAP: &str = "pilotlight-secret-marks";
/// The value of the component label on every copy.
pub(crate) const COMPONENT: &str = "secret-copy";
const PREFIX: &str = "secret-";
/// Starts the name of a copy of bootstrap data. The UID of its Machine follows.
const BOOTSTRAP_PREFIX: &str = "bootstrap-";
const VALUE_KEY: &str = "value";
const MARKS_KEY: &str = "marks";
/// A ConfigMap holds 1 MiB, and the marks share that with their format's version.
pub(crate) const MAX_MARKS_BYTES: usize = (1 << 20) - 1024;
/// The annotation that tells people which NAME/KEY a copy is of.
const COPY_OF: &str = "pilotlight.dev/copy-of";
/// The types of Secret that let their holder into the cluster.
const TOKEN_TYPES: [&str; 2] = [
    "kubernetes.io/service-account-token",
    "bootstrap.kubernetes.io/token",
];

/// Whether a config may refer to this Secret. `ignition::secret::check` rules out others by their name.
pub(crate) fn may_be_copied(secret: &Secret) -> bool {
    let mut labels = secret.metadata.labels.iter().flatten();
    let is_ours = labels.any(|(key, value)| {
        key == user_data::LABEL || (key == labels::COMPONENT_KEY && value == COMPONENT)
    });
    !is_ours && !TOKEN_TYPES.contains(&secret.type_.as_deref().unwrap_or_default())
}

pub(crate) fn name(mark: &str) -> String {
    format!("{PREFIX}{mark}")
}

/// Returns the mark that a copy of this name is for.
pub(crate) fn mark(name: &str) -> Option<&str> {
    name.strip_prefix(PREFIX)
}

pub(crate) fn copy(reference: &str, mark: &str, value: &[u8]) -> Secret {
    let metadata = ObjectMeta {
        annotations: Some([(COPY_OF.to_owned(), reference.to_owned())].into()),
        ..metadata(name(mark))
    };
    with_value(metadata, value)
}

pub(crate) fn bootstrap_name(machine_uid: &str) -> String {
    format!("{BOOTSTRAP_PREFIX}{machine_uid}")
}

/// Returns the UID of the Machine whose bootstrap data a copy of this name has.
pub(crate) fn bootstrapped_machine(name: &str) -> Option<&str> {
    name.strip_prefix(BOOTSTRAP_PREFIX)
}

/// Returns the copy of a Machine's bootstrap data. It goes with its Host at the latest.
pub(crate) fn bootstrap_copy(machine_uid: &str, host: &ObjectMeta, data: &[u8]) -> Secret {
    let owner = OwnerReference {
        api_version: HOST.api_version(),
        kind: HOST.name.to_owned(),
        name: host.name.clone().unwrap_or_default(),
        uid: host.uid.clone().unwrap_or_default(),
        ..OwnerReference::default()
    };
    let metadata = ObjectMeta {
        owner_references: Some(vec![owner]),
        ..metadata(bootstrap_name(machine_uid))
    };
    with_value(metadata, data)
}

fn with_value(metadata: ObjectMeta, value: &[u8]) -> Secret {
    Secret {
        metadata,
        immutable: Some(true),
        data: Some([(VALUE_KEY.to_owned(), ByteString(value.to_vec()))].into()),
        ..Secret::default()
    }
}

pub(crate) fn value(copy: Secret) -> Option<Vec<u8>> {
    Some(copy.data?.remove(VALUE_KEY)?.0)
}

/// Returns how much of the ConfigMap one mark takes, with its quotes, colon and comma.
pub(crate) fn stored_bytes(reference: &str, mark: &str) -> usize {
    reference.len() + mark.len() + 6
}

pub(crate) fn marks_map(marks: &SecretMarks) -> ConfigMap {
    let marks = marks.clone();
    let text = to_versioned(&StoredMarks { marks }).to_string();
    ConfigMap {
        metadata: metadata(MARKS_MAP.to_owned()),
        data: Some([(MARKS_KEY.to_owned(), text)].into()),
        ..ConfigMap::default()
    }
}

/// A damaged ConfigMap has no marks, until the controller has written it again.
pub(crate) fn read_marks(map: &ConfigMap) -> SecretMarks {
    let text = map.data.as_ref().and_then(|data| data.get(MARKS_KEY));
    let json: serde_json::Value =
        serde_json::from_str(text.map_or("", String::as_str)).unwrap_or_default();
    from_versioned::<StoredMarks>(&json)
        .unwrap_or_default()
        .marks
}

fn metadata(name: String) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        namespace: Some(NODES_NAMESPACE.to_owned()),
        labels: Some(labels::for_component(COMPONENT)),
        ..ObjectMeta::default()
    }
}
