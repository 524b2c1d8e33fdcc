//! One MachineConfig.

use super::{Content, Labels, Origin};
use crate::document::FieldPath;
use crate::ignition::Entry;

/// A MachineConfig of either dialect.
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) origin: Origin,
    pub(crate) labels: Labels,
    /// Configs merge by priority and then by name, and the last one wins.
    pub(crate) priority: i64,
    pub(crate) content: Content,
    /// What the config sets, and the field of the manifest that does so.
    pub(crate) entries: Vec<(Entry, FieldPath)>,
}

impl Config {
    /// Its `metadata.name`.
    pub fn name(&self) -> &str {
        &self.origin.name
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}
