//! Why a config cannot be read, merged or written.

use std::fmt;

use super::Spec;
use crate::document::{Finding, Level, SyntaxError};

/// Everything that is wrong with a config, one fault a line. It never quotes file contents.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .faults.join("\n"))]
pub struct Invalid {
    faults: Vec<String>,
}

impl Invalid {
    pub(super) fn unless_only_warnings(findings: &[Finding]) -> Result<(), Self> {
        let errors = findings
            .iter()
            .filter(|finding| finding.level != Level::Warning);
        let faults: Vec<_> = errors
            .map(|error| format!("{}: {}; {}", error.path, error.message, error.help))
            .collect();
        if faults.is_empty() {
            Ok(())
        } else {
            Err(Self { faults })
        }
    }

    pub(super) fn because(fault: impl Into<String>) -> Self {
        Self {
            faults: vec![fault.into()],
        }
    }

    pub(super) fn syntax(error: SyntaxError) -> Self {
        Self::because(format!("{}; {}", error.message, error.help))
    }
}

/// The spec that was asked for cannot hold the config.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct TooOld {
    pub(super) asked: Spec,
    pub(super) oldest: Spec,
    /// Each field that would be lost, with the spec that it needs.
    pub(super) fields: Vec<String>,
}

impl TooOld {
    /// The oldest spec that holds the whole config.
    pub fn oldest_spec(&self) -> Spec {
        self.oldest
    }
}

impl fmt::Display for TooOld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        let shown = self.fields[..self.fields.len().min(SHOWN)].join("; ");
        write!(
            f,
            "the config needs Ignition spec {} or newer, not {}: {shown}",
            self.oldest, self.asked
        )?;
        match self.fields.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}
