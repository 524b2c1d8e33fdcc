//! How long the drivers wait before they look again: after a failure, on trial, or for a reboot.

use std::time::{Duration, Instant};

use super::target::Unreconcilable;

const FIRST_WAIT: Duration = Duration::from_secs(2);
const MAX_WAIT_AFTER_PLANNING: Duration = Duration::from_mins(1);
const MAX_WAIT_AFTER_APPLYING: Duration = Duration::from_mins(10);

/// How often to see whether a reboot that is held back may be made.
pub(in crate::agent) const PENDING_REBOOT_POLL: Duration = Duration::from_secs(10);
/// How often to see whether a trial is over.
pub(in crate::agent) const TRIAL_POLL: Duration = Duration::from_secs(1);
/// How long a machine has to go down before it is told to reboot again.
pub(in crate::agent) const SHUTDOWN_TIMEOUT: Duration = Duration::from_mins(5);

/// How far a try has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum Attempt {
    /// Nothing has been disrupted, so the next try may come sooner.
    Planning,
    Applying,
}

/// A failed try to reach a revision, and when to try again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::agent) struct Backoff {
    pub revision: String,
    pub reason: String,
    pub is_unreconcilable: bool,
    pub retry_at: Instant,
    wait: Duration,
}

impl Backoff {
    /// Records a failure. The wait doubles with each failure to reach the same revision.
    pub fn after_failure(
        previous: Option<&Self>,
        revision: &str,
        error: &anyhow::Error,
        attempt: Attempt,
        now: Instant,
    ) -> Self {
        let max_wait = match attempt {
            Attempt::Planning => MAX_WAIT_AFTER_PLANNING,
            Attempt::Applying => MAX_WAIT_AFTER_APPLYING,
        };
        let wait = match previous {
            Some(previous) if previous.revision == revision => max_wait.min(previous.wait * 2),
            _ => FIRST_WAIT,
        };
        Self {
            revision: revision.to_owned(),
            reason: format!("{error:#}"),
            is_unreconcilable: error.is::<Unreconcilable>(),
            retry_at: now + wait,
            wait,
        }
    }

    /// Whether it is too early to try `revision` again.
    pub fn blocks(&self, revision: &str, now: Instant) -> bool {
        self.revision == revision && now < self.retry_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_a_limit_and_restarts_for_another_revision() {
        let now = Instant::now();
        let error = anyhow::anyhow!("no");
        let mut last = None;
        let mut waits = Vec::new();
        for _ in 0..11 {
            let backoff =
                Backoff::after_failure(last.as_ref(), "a", &error, Attempt::Applying, now);
            waits.push((backoff.retry_at - now).as_secs());
            last = Some(backoff);
        }
        assert_eq!(waits, [2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]);

        let other = Backoff::after_failure(last.as_ref(), "b", &error, Attempt::Applying, now);
        assert_eq!(other.wait, FIRST_WAIT);
    }
}
