//! What a generated config records of the objects that it came from.
//!
//! An object that turns invalid goes on contributing the spec recorded here, so that a bad edit
//! neither freezes a pool nor takes settings away from it.

use serde_json::{Value, json};

use super::Generator;
use super::object::read_recorded;
use crate::api::Kind;
use crate::api::openshift::config::GENERATED_BY;
use crate::document::{self, Node};
use crate::model::Diagnostic;

/// Marks a MachineConfig as our output, which is never merged when it comes back as an input.
pub(crate) const GENERATED_FROM: &str = "pilotlight.dev/generated-from";
const VERSION: u32 = 1;

#[derive(Debug, Clone)]
pub(crate) struct GeneratedFrom {
    pub(super) config: String,
    /// Null if it cannot be read.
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
            config: config_name.to_owned(),
            record: json!({"objects": objects, "version": VERSION}),
        }
    }

    /// Returns the value of the [`GENERATED_FROM`] annotation.
    pub(super) fn to_annotation(&self) -> String {
        self.record.to_string()
    }

    /// None for a config that we did not generate.
    pub fn of(config: &Node<'_>) -> Option<Self> {
        let record = annotation(config, GENERATED_FROM)?
            .text()
            .and_then(|text| serde_json::from_str(text).ok());
        Some(Self {
            config: config.get("metadata")?.get("name")?.text()?.to_owned(),
            record: record
                .filter(|record: &Value| record["version"] == VERSION)
                .unwrap_or_default(),
        })
    }

    /// Anyone may have edited the annotation, so the spec is checked like any other.
    pub(super) fn recall(&self, kind: &'static Kind, name: &str) -> Option<Generator> {
        let object = self.record["objects"]
            .as_array()?
            .iter()
            .find(|object| object["name"] == name)?;
        let manifest = json!({"metadata": {"name": name}, "spec": object["spec"]}).to_string();
        let read = read_recorded(kind, document::parse(&manifest).ok()?.first()?);
        (!read.diagnostics.iter().any(Diagnostic::is_error)).then_some(read.object)
    }
}

pub(crate) fn is_from_a_controller(config: &Node<'_>) -> bool {
    annotation(config, GENERATED_BY).is_some()
}

fn annotation<'n, 'a>(object: &'n Node<'a>, key: &str) -> Option<&'n Node<'a>> {
    object.get("metadata")?.get("annotations")?.get(key)
}
