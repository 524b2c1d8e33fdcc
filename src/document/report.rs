//! Collects the errors and warnings about a document, each with the path of its field.
//!
//! Code that walks a document steps into each field with [`Report::within`], so a finding needs to
//! name only its last key.

use std::collections::HashSet;

use super::{FieldPath, Step};

/// How serious a finding is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    Warning,
    /// Ignition's validator accepts this, but the machine would not get what was meant. It is an
    /// error in what users write, and a warning in what a controller has rendered already.
    Strict,
    Error,
}

/// One error or warning about a field.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Finding {
    pub level: Level,
    pub path: FieldPath,
    /// The line, if it cannot be looked up from the path, as for an unknown key.
    pub line: Option<u32>,
    pub message: String,
    pub help: String,
    /// The field that this one conflicts with.
    pub other: Option<FieldPath>,
    /// Whether this is about an unknown key in the object at `path`. The object itself was read.
    pub is_unknown_key: bool,
}

impl Finding {
    /// Sets the line, in place of the one that the path leads to.
    pub fn on_line(&mut self, line: u32) {
        self.line = Some(line);
    }
}

/// The findings about one document, and the current position of the walk through it.
#[derive(Debug, Default)]
pub(crate) struct Report {
    /// The path of the value that is being checked.
    pub here: FieldPath,
    pub findings: Vec<Finding>,
}

impl Report {
    /// Returns an empty report whose walk starts at this path.
    pub fn at(here: FieldPath) -> Self {
        Self {
            here,
            findings: Vec::new(),
        }
    }

    /// Runs `check` with the position moved into a key or a list item.
    pub fn within<T>(&mut self, step: impl Into<Step>, check: impl FnOnce(&mut Self) -> T) -> T {
        self.here.0.push(step.into());
        let result = check(self);
        self.here.0.pop();
        result
    }

    /// Runs `check`, and drops its findings about fields that have an error already.
    ///
    /// Validation puts a placeholder where it cannot read a value. A finding about that placeholder
    /// would only repeat the error.
    pub fn skip_invalid_fields<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let mut new_report = Self::at(self.here.clone());
        let result = check(&mut new_report);
        if new_report.findings.is_empty() {
            return result;
        }
        let invalid_paths: HashSet<&[Step]> = self
            .findings
            .iter()
            .filter(|finding| finding.level != Level::Warning && !finding.is_unknown_key)
            .map(|error| error.path.0.as_slice())
            .collect();
        let is_in_invalid_field =
            |path: &[Step]| (0..=path.len()).any(|length| invalid_paths.contains(&path[..length]));
        new_report
            .findings
            .retain(|finding| !is_in_invalid_field(&finding.path.0));
        self.findings.append(&mut new_report.findings);
        result
    }

    /// Runs `visit` within the field `key`, if that field is set.
    pub fn field<'a, T>(
        &mut self,
        key: &'static str,
        value: &'a Option<T>,
        visit: impl FnOnce(&mut Self, &'a T),
    ) {
        if let Some(value) = value {
            self.within(key, |report| visit(report, value));
        }
    }

    /// Runs `visit` within each item of the list `key`, if that list is set.
    pub fn each<'a, T>(
        &mut self,
        key: &'static str,
        list: &'a Option<Vec<T>>,
        mut visit: impl FnMut(&mut Self, &'a T),
    ) {
        self.field(key, list, |report, items| {
            for (index, item) in items.iter().enumerate() {
                report.within(index, |report| visit(report, item));
            }
        });
    }

    /// Adds a finding about the field `key` of the current value. With an empty key, the finding is
    /// about the current value itself.
    pub fn add(
        &mut self,
        level: Level,
        key: &'static str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> &mut Finding {
        let path = self.here.clone().key(key);
        self.findings.push_mut(Finding {
            level,
            path,
            line: None,
            message: message.into(),
            help: help.into(),
            other: None,
            is_unknown_key: false,
        })
    }

    /// Adds a finding at [`Level::Error`].
    pub fn error(
        &mut self,
        key: &'static str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> &mut Finding {
        self.add(Level::Error, key, message, help)
    }

    /// Adds a finding at [`Level::Strict`].
    pub fn strict(
        &mut self,
        key: &'static str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> &mut Finding {
        self.add(Level::Strict, key, message, help)
    }

    /// Adds a finding at [`Level::Warning`].
    pub fn warn(
        &mut self,
        key: &'static str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> &mut Finding {
        self.add(Level::Warning, key, message, help)
    }
}

/// Quotes a name or path from a manifest for a message: escaped, and cut to one short line.
/// It must not be used for file contents or secrets.
pub(crate) fn quoted(name: &str) -> String {
    const MAX_CHARS: usize = 120;
    let first_line = name.split_inclusive('\n').next().unwrap_or_default();
    let shown: String = first_line.chars().take(MAX_CHARS).collect();
    let ellipsis = if shown.len() < name.len() { "…" } else { "" };
    format!("`{}{ellipsis}`", shown.escape_debug())
}
