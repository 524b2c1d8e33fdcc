//! Delays a pool's new target until edits have stopped, so that several edits make one rollout.

use jiff::{SignedDuration, Timestamp};

/// Continuous edits delay a target by at most this many quiet periods.
const MAX_QUIET_PERIODS: i32 = 3;

/// A rendered config that is waiting to become the target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Debounce {
    rendered: String,
    first_edit: Timestamp,
    last_edit: Timestamp,
}

impl Debounce {
    /// Returns the state now that the configs render to `rendered`, or None if that is the target.
    pub fn update(
        previous: Option<Self>,
        rendered: &str,
        target: Option<&str>,
        now: Timestamp,
    ) -> Option<Self> {
        if target == Some(rendered) {
            return None;
        }
        let first_edit = match previous {
            Some(previous) if previous.rendered == rendered => return Some(previous),
            Some(previous) => previous.first_edit,
            None => now,
        };
        Some(Self {
            rendered: rendered.to_owned(),
            first_edit,
            last_edit: now,
        })
    }

    /// Returns when the rendered config becomes the target, if there are no more edits.
    pub fn deadline(&self, quiet_period: SignedDuration) -> Timestamp {
        let latest = self.first_edit + quiet_period * MAX_QUIET_PERIODS;
        (self.last_edit + quiet_period).min(latest)
    }
}
