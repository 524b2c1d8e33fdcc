//! What the controller remembers of a node that joins: one ConfigMap for each, which
//! `docs/formats.md` describes.
//!
//! None of it is kept on the Node, because a kubelet can write its own Node's annotations.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::core::labels::COMPONENT_KEY;
use crate::ignition::sha256;
use crate::model::Labels;

const FORMAT_VERSION: u64 = 1;
const KEY: &str = "record";
const LABEL_VALUE: &str = "join-record";
const PREFIX: &str = "pilotlight-join.";
const MAX_NAME_BYTES: usize = 253;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JoinRecord {
    pub node: String,
    pub pool: String,
    /// The node has joined with its Host's token.
    pub is_host: bool,
    /// Set from the approval of the node's certificate until its Node has been labelled.
    pub approval: Option<Approval>,
    pub applied: Option<Applied>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Approval {
    /// The SHA-256 of the kubelet's public key.
    pub key: String,
    pub at: Timestamp,
}

/// The labels and taints that a Node was last given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Applied {
    pub node_uid: String,
    pub labels: Labels,
    /// In the form of a Node's `spec.taints`.
    pub taints: Vec<Value>,
}

/// A record as it was read from its ConfigMap.
pub(crate) struct StoredRecord {
    /// The ConfigMap's resource version.
    pub version: String,
    /// None if the record is damaged, or a later release wrote it.
    pub record: Option<JoinRecord>,
}

impl JoinRecord {
    /// Returns the label selector that matches the ConfigMaps of all records.
    pub fn label_selector() -> String {
        format!("{COMPONENT_KEY}={LABEL_VALUE}")
    }

    /// Returns the name of the node's ConfigMap. A node's name that is too long for that is hashed.
    pub fn object_name(node: &str) -> String {
        if PREFIX.len() + node.len() <= MAX_NAME_BYTES {
            format!("{PREFIX}{node}")
        } else {
            format!("{PREFIX}{}", sha256(node.as_bytes()))
        }
    }

    /// Returns the ConfigMap that stores the record. `version` is the resource version to replace.
    pub fn object(&self, version: Option<&str>) -> Value {
        let mut record = json!(self);
        record["version"] = FORMAT_VERSION.into();
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": Self::object_name(&self.node),
                "labels": {COMPONENT_KEY: LABEL_VALUE},
                "resourceVersion": version,
            },
            "data": {KEY: record.to_string()},
        })
    }

    /// Returns None if the text is damaged, or has another format version.
    fn parse(text: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let value: Value = serde_json::from_str(text).ok()?;
        if Versioned::deserialize(&value).ok()?.version != FORMAT_VERSION {
            return None;
        }
        Self::deserialize(value).ok()
    }
}

impl StoredRecord {
    /// Reads a ConfigMap. A record in another node's ConfigMap counts as damaged.
    pub fn read(object: ConfigMap) -> Self {
        let data = object.data.unwrap_or_default();
        let record = data
            .get(KEY)
            .and_then(|text| JoinRecord::parse(text))
            .filter(|record| object.metadata.name == Some(JoinRecord::object_name(&record.node)));
        Self {
            version: object.metadata.resource_version.unwrap_or_default(),
            record,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_of_a_join_record_survives_a_round_trip() {
        let stored = include_str!("../../../tests/fixtures/join-record-1.json").trim();
        assert_eq!(
            JoinRecord::parse(stored).unwrap().object(None)["data"][KEY],
            stored
        );
        assert_eq!(
            JoinRecord::parse(&stored.replace(r#""version":1"#, r#""version":2"#)),
            None
        );
    }
}
