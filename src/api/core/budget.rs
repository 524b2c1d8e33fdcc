//! `maxUnavailable`, which is a number or a percentage.

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum MaxUnavailable {
    Number(i64),
    Text(String),
}

pub(crate) const HELP: &str = "write a number of nodes, or a percentage such as 10%";

impl MaxUnavailable {
    /// The number, if there is one that is not negative, and whether a `%` follows it.
    pub fn parts(&self) -> Option<(usize, bool)> {
        match self {
            Self::Number(number) => Some((usize::try_from(*number).ok()?, false)),
            Self::Text(text) => Some((
                text.trim().trim_end_matches('%').trim_end().parse().ok()?,
                text.trim().ends_with('%'),
            )),
        }
    }
}
