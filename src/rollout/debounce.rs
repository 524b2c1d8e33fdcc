//! Waits for edits to stop before a pool gets a new target, but not for ever.

use jiff::{SignedDuration, Timestamp};

/// Steady edits delay a target by at most this many waits.
const CAP: i32 = 3;

/// A result that differs from the pool's target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Wait {
    result: String,
    first: Timestamp,
    last: Timestamp,
}

impl Wait {
    /// The wait now that the configs give `result`. There is none if that is the target already.
    pub fn next(
        earlier: Option<Self>,
        result: &str,
        target: Option<&str>,
        now: Timestamp,
    ) -> Option<Self> {
        match earlier {
            _ if target == Some(result) => None,
            Some(same) if same.result == result => Some(same),
            other => Some(Self {
                result: result.to_owned(),
                first: other.map_or(now, |wait| wait.first),
                last: now,
            }),
        }
    }

    pub fn end(&self, quiet: SignedDuration) -> Timestamp {
        (self.last + quiet).min(self.first + quiet * CAP)
    }
}
