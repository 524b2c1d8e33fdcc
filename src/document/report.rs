//! Findings, gathered during a walk that keeps track of where it is.

use std::collections::HashSet;

use super::{FieldPath, Step};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    Warning,
    /// Ignition's validator lets it pass, but the machine would not get what was meant.
    Strict,
    Error,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Finding {
    pub level: Level,
    pub path: FieldPath,
    /// Set where the path cannot give it, as for an unknown key.
    pub line: Option<u32>,
    pub message: String,
    pub help: String,
    /// The other party to a clash.
    pub other: Option<FieldPath>,
    /// The finding is about a key that the object at `path` does not have. The object itself was read.
    pub is_unknown_key: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub here: FieldPath,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn at(here: FieldPath) -> Self {
        Self {
            here,
            findings: Vec::new(),
        }
    }

    pub fn within<T>(&mut self, step: impl Into<Step>, walk: impl FnOnce(&mut Self) -> T) -> T {
        self.here.0.push(step.into());
        let result = walk(self);
        self.here.0.pop();
        result
    }

    /// Runs checks on values that the reader has been through. It put a blank in place of each
    /// that it could not read, and the faults of those blanks are no news.
    pub fn past_blanks<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let mut checks = Self::at(self.here.clone());
        let result = check(&mut checks);
        if !checks.findings.is_empty() {
            let errors = self
                .findings
                .iter()
                .filter(|finding| finding.level != Level::Warning && !finding.is_unknown_key);
            let misread: HashSet<&[Step]> = errors.map(|error| error.path.0.as_slice()).collect();
            checks.findings.retain(|Finding { path, .. }| {
                !(0..=path.0.len()).any(|end| misread.contains(&path.0[..end]))
            });
            self.findings.append(&mut checks.findings);
        }
        result
    }

    /// Visits a field if it is set.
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

    /// Visits each item of a list.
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

    /// Adds a finding about the field `key` here; with an empty key, about this place itself.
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

    pub fn error(
        &mut self,
        key: &'static str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> &mut Finding {
        self.add(Level::Error, key, message, help)
    }

    pub fn strict(
        &mut self,
        key: &'static str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> &mut Finding {
        self.add(Level::Strict, key, message, help)
    }

    pub fn warn(
        &mut self,
        key: &'static str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> &mut Finding {
        self.add(Level::Warning, key, message, help)
    }
}

/// A name or path from a manifest, fit for one line of a message. Not for contents or secrets.
pub(crate) fn quoted(name: &str) -> String {
    const LONGEST: usize = 120;
    let first_line = name.split_inclusive('\n').next().unwrap_or_default();
    let shown: String = first_line.chars().take(LONGEST).collect();
    let cut = if shown.len() < name.len() { "…" } else { "" };
    format!("`{}{cut}`", shown.escape_debug())
}
