//! `maxUnavailable` as a pool's manifest has it: a number of nodes, or a percentage.

use std::fmt;

use serde::Deserialize;

/// The help for a value that cannot be parsed.
pub(crate) const HELP: &str = "write a number of nodes, or a percentage such as 10%";

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum MaxUnavailable {
    Number(i64),
    Text(String),
}

impl MaxUnavailable {
    /// Returns the number, without any `%`. None if there is no number, or it is negative.
    pub fn number(&self) -> Option<usize> {
        match self {
            Self::Number(number) => usize::try_from(*number).ok(),
            Self::Text(text) => text.trim().trim_end_matches('%').trim_end().parse().ok(),
        }
    }

    pub fn has_percent_sign(&self) -> bool {
        match self {
            Self::Number(_) => false,
            Self::Text(text) => text.trim().ends_with('%'),
        }
    }
}

impl fmt::Display for MaxUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}
