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

pub(crate) struct GeneratedFrom {
    pub(super) config: String,
    /// Null if it cannot be read.
    record: Value,
}

impl GeneratedFrom {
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

pub(super) fn record(sources: &[Generator]) -> String {
    let objects: Vec<_> = sources
        .iter()
        .map(|source| json!({"name": source.origin.name, "spec": source.spec}))
        .collect();
    json!({"objects": objects, "version": VERSION}).to_string()
}

pub(crate) fn is_from_a_controller(config: &Node<'_>) -> bool {
    annotation(config, GENERATED_BY).is_some()
}

fn annotation<'n, 'a>(object: &'n Node<'a>, key: &str) -> Option<&'n Node<'a>> {
    object.get("metadata")?.get("annotations")?.get(key)
}
