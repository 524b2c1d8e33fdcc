//! The annotation in which a generated config records the objects that it came from.
//!
//! An object that becomes invalid goes on contributing the spec recorded here, so that a bad edit
//! neither freezes a pool nor takes settings away from it.

use serde_json::{Value, json};

use super::Generator;
use super::object::read_recorded;
use crate::api::Kind;
use crate::api::openshift::config::GENERATED_BY;
use crate::document::{self, DocNode};
use crate::model::Diagnostic;

/// The annotation's key. It marks a MachineConfig as our output, which is never merged when it
/// comes back as an input.
pub(crate) const GENERATED_FROM: &str = "pilotlight.dev/generated-from";

/// The version of the annotation's format, which clusters store.
const VERSION: u32 = 1;

/// The names and specs of the objects that one config was generated from.
#[derive(Debug, Clone)]
pub(crate) struct GeneratedFrom {
    pub(super) config_name: String,
    /// The annotation's JSON, or null if it cannot be read.
    record: Value,
}

impl GeneratedFrom {
    /// Records the specs that the config of this name is generated from.
    pub(super) fn new(config_name: &str, sources: &[Generator]) -> Self {
        let objects: Vec<Value> = sources
            .iter()
            .map(|source| json!({"name": source.origin.name, "spec": source.spec}))
            .collect();
        Self {
            config_name: config_name.to_owned(),
            record: json!({"objects": objects, "version": VERSION}),
        }
    }

    /// Reads the record of a MachineConfig. Returns `None` if we did not generate that config.
    pub fn from_config(config: &DocNode<'_>) -> Option<Self> {
        let text = annotation(config, GENERATED_FROM)?
            .text()
            .unwrap_or_default();
        let record = match serde_json::from_str::<Value>(text) {
            Ok(record) if record["version"] == VERSION => record,
            _ => Value::Null,
        };
        let config_name = config.get("metadata")?.text_at("name")?.to_owned();
        Some(Self {
            config_name,
            record,
        })
    }

    /// Returns the value of the [`GENERATED_FROM`] annotation.
    pub(super) fn to_annotation(&self) -> String {
        self.record.to_string()
    }

    /// Returns the object of this name as it was recorded, if it is valid. Anyone may have edited
    /// the annotation, so the spec is checked like any other.
    pub(super) fn recorded_generator(&self, kind: &'static Kind, name: &str) -> Option<Generator> {
        let objects = self.record["objects"].as_array()?;
        let object = objects.iter().find(|object| object["name"] == name)?;
        let manifest = json!({"metadata": {"name": name}, "spec": object["spec"]});
        let node = document::from_value(&manifest).ok()?;
        let parsed = read_recorded(kind, &node);
        if parsed.diagnostics.iter().any(Diagnostic::is_error) {
            return None;
        }
        Some(parsed.object)
    }
}

/// Whether a MachineConfig has the annotation that says that some controller generated it.
pub(crate) fn is_from_a_controller(config: &DocNode<'_>) -> bool {
    annotation(config, GENERATED_BY).is_some()
}

fn annotation<'n, 'a>(object: &'n DocNode<'a>, key: &str) -> Option<&'n DocNode<'a>> {
    object.get("metadata")?.get("annotations")?.get(key)
}
