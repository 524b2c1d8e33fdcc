//! What the controller remembers of a node that joins: one ConfigMap for each, which `docs/formats.md` describes.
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
    /// As a Node has them.
    pub taints: Vec<Value>,
}

/// A record's ConfigMap.
pub(crate) struct StoredRecord {
    pub version: String,
    /// None if the record is damaged, or a later release wrote it.
    pub record: Option<JoinRecord>,
}

impl JoinRecord {
    pub fn label_selector() -> String {
        format!("{COMPONENT_KEY}={LABEL_VALUE}")
    }

    /// The name of the ConfigMap for this node.
    pub fn object_name(node: &str) -> String {
        if PREFIX.len() + node.len() <= MAX_NAME_BYTES {
            format!("{PREFIX}{node}")
        } else {
            format!("{PREFIX}{}", sha256(node.as_bytes()))
        }
    }

    /// The ConfigMap. `version` is the resource version that it replaces.
    pub fn object(&self, version: Option<&str>) -> Value {
        let mut record = json!(self);
        record["version"] = FORMAT_VERSION.into();
        let name = Self::object_name(&self.node);
        let metadata = json!({"name": name, "labels": {COMPONENT_KEY: LABEL_VALUE}, "resourceVersion": version});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: record.to_string()}})
    }

    fn parse(text: &str) -> Option<Self> {
        let value: Value = serde_json::from_str(text).ok()?;
        if value["version"] != FORMAT_VERSION {
            return None;
        }
        Self::deserialize(value).ok()
    }
}

impl StoredRecord {
    pub fn read(object: ConfigMap) -> Self {
        let record = object
            .data
            .unwrap_or_default()
            .get(KEY)
            .and_then(|text| JoinRecord::parse(text));
        let record = record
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
    fn format_1_of_a_join_record_opens_whole() {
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
