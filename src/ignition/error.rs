//! The errors of parsing, merging and serialising a config.

use std::fmt;

use super::Spec;
use crate::document::{Finding, Level, SyntaxError};

/// Everything that is wrong with a config, one error on each line. It never quotes file contents.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .errors.join("\n"))]
pub struct Invalid {
    errors: Vec<String>,
}

impl Invalid {
    /// Fails if any finding is more serious than a warning.
    pub(super) fn check_findings(findings: &[Finding]) -> Result<(), Self> {
        let errors: Vec<String> = findings
            .iter()
            .filter(|finding| finding.level != Level::Warning)
            .map(|error| format!("{}: {}; {}", error.path, error.message, error.help))
            .collect();
        if errors.is_empty() {
            Ok(())
        } else {
            Err(Self { errors })
        }
    }

    pub(super) fn new(message: impl Into<String>) -> Self {
        Self {
            errors: vec![message.into()],
        }
    }

    pub(super) fn from_syntax_error(error: SyntaxError) -> Self {
        Self::new(format!("{}; {}", error.message, error.help))
    }
}

/// The spec that was requested cannot express the config.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct TooOld {
    pub(super) requested: Spec,
    pub(super) oldest: Spec,
    /// Each field that would be lost, with the spec that it needs.
    pub(super) fields: Vec<String>,
}

impl TooOld {
    /// The oldest spec that can express the whole config.
    pub fn oldest_spec(&self) -> Spec {
        self.oldest
    }
}

impl fmt::Display for TooOld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN: usize = 5;
        let shown = self.fields[..self.fields.len().min(MAX_SHOWN)].join("; ");
        write!(
            f,
            "the config needs Ignition spec {} or newer, not {}: {shown}",
            self.oldest, self.requested
        )?;
        match self.fields.len().saturating_sub(MAX_SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}
