//! Where an object was written, so that a finding about a field can name its file and line.

use std::path::Path;
use std::sync::Arc;

use super::{Diagnostic, Location};
use crate::document::{FieldPath, Finding, Level, LineMap, snake_case};
use crate::ignition::Entry;

#[derive(Debug, Clone, Default)]
pub(crate) struct Origin {
    /// None for an object from a cluster.
    pub file: Option<Arc<Path>>,
    pub kind: &'static str,
    pub name: String,
    pub outline: LineMap,
    pub spelling: SourceFormat,
}

/// What a config was written as. Its fields are kept as those of a manifest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SourceFormat {
    #[default]
    Manifest,
    Ignition,
    Butane,
}

impl SourceFormat {
    /// A manifest's field as the file has it.
    pub fn of(self, field: &str) -> String {
        let inner = field
            .strip_prefix("spec.config")
            .map(|rest| rest.trim_start_matches('.'));
        match (self, inner) {
            (Self::Ignition, Some(inner)) => inner.to_owned(),
            (Self::Butane, Some(inner)) => snake_case(inner),
            (Self::Butane, None) if field.starts_with("spec") => {
                snake_case(&field.replacen("spec", "openshift", 1))
            }
            _ => field.to_owned(),
        }
    }
}

/// Whose rules decide that a config is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    Strict,
    /// Ours only warn. This is for configs that a controller has already rendered.
    Upstream,
}

impl Origin {
    pub fn place(&self, field: &FieldPath) -> Location {
        Location {
            file: self.file.clone(),
            line: self.file.as_ref().map(|_| self.outline.line_of(&field.0)),
            kind: self.kind,
            name: self.name.clone(),
            field: self.spelling.of(&field.to_string()),
            entry: None,
        }
    }

    pub fn diagnose(
        &self,
        finding: Finding,
        entry: Option<Entry>,
        strictness: Strictness,
    ) -> Diagnostic {
        let mut place = self.place(&finding.path);
        place.line = finding.line.or(place.line);
        place.entry = entry.map(|entry| entry.to_string());
        let is_error = finding.level == Level::Error
            || (finding.level, strictness) == (Level::Strict, Strictness::Strict);
        let places = [place]
            .into_iter()
            .chain(finding.other.map(|other| self.place(&other)))
            .collect();
        Diagnostic {
            is_error,
            message: finding.message,
            help: finding.help,
            places,
        }
    }
}

/// Whether Kubernetes takes this as a `metadata.name`. Such a name is safe in a URL and a file name.
pub(crate) fn is_object_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(is_allowed) && label.trim_matches('-') == label
    };
    name.len() <= 253 && name.split('.').all(is_label)
}
