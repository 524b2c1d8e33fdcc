//! Decodes parts of a stored object into serde structs, so that a value of the wrong type costs
//! only its own field.
//!
//! Other programs write these objects too, under CRDs that may not be ours. The helpers here carry
//! on after an error, which is safe only when decoding from a `Value`, and never from text.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A field for which the reader must tell a missing value from one of the wrong type.
#[derive(Default)]
pub(super) enum Checked<T> {
    /// The field is missing or null.
    #[default]
    Absent,
    Valid(T),
    WrongType,
}

impl<T> Checked<T> {
    /// Returns the value, if there is one of the right type.
    pub fn valid(self) -> Option<T> {
        match self {
            Self::Valid(value) => Some(value),
            Self::Absent | Self::WrongType => None,
        }
    }

    /// Returns the value if there is one. Fails, naming `path`, if it has the wrong type.
    pub fn require_type(self, path: &str) -> Result<Option<T>, String> {
        match self {
            Self::Absent => Ok(None),
            Self::Valid(value) => Ok(Some(value)),
            Self::WrongType => Err(format!("{path} has the wrong type")),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Checked<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Option::deserialize(deserializer) {
            Ok(None) => Self::Absent,
            Ok(Some(value)) => Self::Valid(value),
            Err(_) => Self::WrongType,
        })
    }
}

/// For `deserialize_with`: gives the default in place of a value of the wrong type.
pub(super) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(T::deserialize(deserializer).unwrap_or_default())
}

/// For `deserialize_with`: gives the items of a list that have the right type.
pub(super) fn valid_items<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    let items: Vec<Checked<T>> = or_default(deserializer)?;
    Ok(items.into_iter().filter_map(Checked::valid).collect())
}

/// For `deserialize_with`: gives the entries of a map whose values are strings.
fn string_entries<'de, D>(deserializer: D) -> Result<BTreeMap<&'de str, &'de str>, D::Error>
where
    D: Deserializer<'de>,
{
    let entries: BTreeMap<&str, Checked<&str>> = or_default(deserializer)?;
    Ok(entries
        .into_iter()
        .filter_map(|(key, value)| Some((key, value.valid()?)))
        .collect())
}

/// Decodes a mapping. Any other value gives the default.
pub(super) fn decode<'a, T: Deserialize<'a> + Default>(value: &'a Value) -> T {
    if !value.is_object() {
        return T::default();
    }
    T::deserialize(value).unwrap_or_default()
}

/// Decodes an object's `metadata`.
pub(super) fn metadata(object: &Value) -> Metadata<'_> {
    object.get("metadata").map(decode).unwrap_or_default()
}

/// Decodes an object's `spec`.
pub(super) fn spec<'a, T: Deserialize<'a> + Default>(object: &'a Value) -> T {
    object.get("spec").map(decode).unwrap_or_default()
}

/// Decodes an object's `status`.
pub(super) fn status<'a, T: Deserialize<'a> + Default>(object: &'a Value) -> T {
    object.get("status").map(decode).unwrap_or_default()
}

/// Returns one field of an object's status without decoding it. A missing field is null.
pub(super) fn status_field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let field = object.get("status").and_then(|status| status.get(key));
    field.unwrap_or(&Value::Null)
}

/// The metadata that this module's users read. Unlike `ObjectMeta`, it survives a bad field.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata<'a> {
    #[serde(borrow, deserialize_with = "or_default")]
    pub name: Option<&'a str>,
    #[serde(deserialize_with = "or_default")]
    pub generation: Option<i64>,
    #[serde(borrow, deserialize_with = "string_entries")]
    pub labels: BTreeMap<&'a str, &'a str>,
    #[serde(borrow, deserialize_with = "string_entries")]
    pub annotations: BTreeMap<&'a str, &'a str>,
    #[serde(borrow, deserialize_with = "valid_items")]
    pub owner_references: Vec<OwnerReference<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct OwnerReference<'a> {
    pub kind: &'a str,
    #[serde(borrow, deserialize_with = "or_default")]
    pub name: Option<&'a str>,
}

impl Metadata<'_> {
    /// Returns the first owner of this kind.
    pub fn owner(&self, kind: &str) -> Option<&OwnerReference<'_>> {
        self.owner_references
            .iter()
            .find(|owner| owner.kind == kind)
    }
}

impl<'a> From<&'a ObjectMeta> for Metadata<'a> {
    fn from(metadata: &'a ObjectMeta) -> Self {
        let borrow = |map: &'a Option<BTreeMap<String, String>>| {
            let entries = map.iter().flatten();
            entries
                .map(|(key, value)| (key.as_str(), value.as_str()))
                .collect()
        };
        let owners = metadata.owner_references.iter().flatten();
        Self {
            name: metadata.name.as_deref(),
            generation: metadata.generation,
            labels: borrow(&metadata.labels),
            annotations: borrow(&metadata.annotations),
            owner_references: owners
                .map(|owner| OwnerReference {
                    kind: &owner.kind,
                    name: Some(&owner.name),
                })
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_of_the_wrong_type_costs_only_its_own_field() {
        let object = json!({"metadata": {
            "name": "worker",
            "generation": "two",
            "labels": 3,
            "annotations": {"bad": 1, "good": "yes"},
            "ownerReferences": [7, {"kind": "Pool", "name": "infra"}],
        }});
        let metadata = metadata(&object);
        assert_eq!(metadata.name, Some("worker"));
        assert_eq!(metadata.generation, None);
        assert!(metadata.labels.is_empty());
        assert_eq!(metadata.annotations, BTreeMap::from([("good", "yes")]));
        assert_eq!(metadata.owner("Pool").unwrap().name, Some("infra"));
    }
}
