//! Where an object was written, so that a finding about one of its fields can name a file and a
//! line.

use std::path::Path;
use std::sync::Arc;

use super::{Diagnostic, Location};
use crate::document::{FieldPath, Finding, Level, LineMap, Step, snake_case};
use crate::ignition::Entry;

/// Takes the place of `spec` in the path of a field that a Host has from its own file.
const OWN_FILE: &str = "file";

/// An object's kind and name, and where it was written.
#[derive(Debug, Clone, Default)]
pub(crate) struct Origin {
    /// `None` for an object from a cluster.
    pub file: Option<Arc<Path>>,
    pub kind: &'static str,
    pub name: String,
    pub lines: LineMap,
    pub format: SourceFormat,
    /// For a Host, the Butane or Ignition file that was merged into it.
    pub own_file: Option<Arc<Origin>>,
}

/// The format that a config was written in. Its field paths are always stored as a manifest's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SourceFormat {
    #[default]
    Manifest,
    Ignition,
    Butane,
}

impl SourceFormat {
    /// Translates a manifest's field path to the path that a file of this format has for it.
    pub fn path_as_written(self, field: &str) -> String {
        let in_config = field
            .strip_prefix("spec.config")
            .map(|rest| rest.trim_start_matches('.'));
        match (self, in_config) {
            (Self::Ignition, Some(in_config)) => in_config.to_owned(),
            (Self::Butane, Some(in_config)) => snake_case(in_config),
            (Self::Butane, None) if field.starts_with("spec") => {
                snake_case(&field.replacen("spec", "openshift", 1))
            }
            _ => field.to_owned(),
        }
    }
}

/// Whose rules decide whether a config is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    /// Our stricter rules apply too. This is for configs that users write.
    Strict,
    /// Only Ignition's rules refuse a config, and ours warn. This is for configs that a controller
    /// has rendered already.
    Upstream,
}

impl Origin {
    /// Returns the path by which a Host refers to this field of its own file.
    pub fn field_in_own_file(field: &FieldPath) -> FieldPath {
        FieldPath::new(OWN_FILE).join(field.0.get(1..).unwrap_or_default())
    }

    /// Whether a Host has this field from its own file: the path says so, or the field is in a
    /// section of `spec.config` that the Host's manifest lacks.
    fn is_in_own_file(&self, field: &[Step]) -> bool {
        let is_in_config = field.starts_with(&FieldPath::new("spec.config").0);
        let section = field.get(..3).unwrap_or(field);
        field.first() == Some(&Step::from(OWN_FILE)) || (is_in_config && !self.lines.has(section))
    }

    /// Returns the origin that has a field, which may be the Host's own file, and the field's path there.
    fn resolve(&self, field: &FieldPath) -> (&Self, FieldPath) {
        match &self.own_file {
            Some(own_file) if self.is_in_own_file(&field.0) => {
                (own_file, FieldPath::new("spec").join(&field.0[1..]))
            }
            _ => (self, field.clone()),
        }
    }

    /// Whether the field was written.
    pub fn has(&self, field: &FieldPath) -> bool {
        let (origin, field) = self.resolve(field);
        origin.lines.has(&field.0)
    }

    /// Whether the field is a `|` block, whose text starts on the line after the field's.
    pub fn is_block(&self, field: &FieldPath) -> bool {
        let (origin, field) = self.resolve(field);
        origin.lines.is_block(&field.0)
    }

    /// Returns the location of one of the object's fields.
    pub fn location(&self, field: &FieldPath) -> Location {
        let (origin, field) = self.resolve(field);
        let line = origin
            .file
            .is_some()
            .then(|| origin.lines.line_of(&field.0));
        Location {
            file: origin.file.clone(),
            line,
            kind: origin.kind,
            name: origin.name.clone(),
            field: origin.format.path_as_written(&field.to_string()),
            entry: None,
        }
    }

    /// Turns a finding about the object into a diagnostic. `entry` is the file, unit or other entry
    /// that the finding concerns.
    pub fn diagnose(
        &self,
        finding: Finding,
        entry: Option<Entry>,
        strictness: Strictness,
    ) -> Diagnostic {
        let mut location = self.location(&finding.path);
        location.line = finding.line.or(location.line);
        location.entry = entry.map(|entry| entry.to_string());
        let mut locations = vec![location];
        if let Some(other) = &finding.other {
            locations.push(self.location(other));
        }
        let is_error = match finding.level {
            Level::Error => true,
            Level::Strict => strictness == Strictness::Strict,
            Level::Warning => false,
        };
        Diagnostic {
            is_error,
            message: finding.message,
            help: finding.help,
            locations,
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
