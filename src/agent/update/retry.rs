//! How long to wait before the next try, after a failure or for a reboot.

use std::time::{Duration, Instant};

use super::prepare::Unreconcilable;

const FIRST_WAIT: Duration = Duration::from_secs(2);
/// A try that got no further than its plan has disturbed nothing, so the next may come sooner.
const LONGEST_AFTER_PLAN: Duration = Duration::from_mins(1);
const LONGEST: Duration = Duration::from_mins(10);

/// How often to see whether a reboot that is held back may be made.
pub(crate) const PENDING: Duration = Duration::from_secs(10);
/// How often to see whether a trial is over.
pub(crate) const ON_TRIAL: Duration = Duration::from_secs(1);
/// So long a machine has to go down before it is told again.
pub(crate) const GOING_DOWN: Duration = Duration::from_mins(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Backoff {
    /// The revision that was aimed at.
    pub goal: String,
    pub reason: String,
    pub is_refusal: bool,
    pub retry_at: Instant,
    wait: Duration,
}

impl Backoff {
    pub fn after(
        earlier: Option<Self>,
        goal: &str,
        error: &anyhow::Error,
        has_begun: bool,
        now: Instant,
    ) -> Self {
        let longest = if has_begun {
            LONGEST
        } else {
            LONGEST_AFTER_PLAN
        };
        let wait = earlier
            .filter(|earlier| earlier.goal == goal)
            .map_or(FIRST_WAIT, |earlier| earlier.wait * 2)
            .min(longest);
        Self {
            goal: goal.to_owned(),
            reason: format!("{error:#}"),
            is_refusal: error.is::<Unreconcilable>(),
            retry_at: now + wait,
            wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_a_limit_and_starts_anew_for_another_goal() {
        let now = Instant::now();
        let error = anyhow::anyhow!("no");
        let tries = std::iter::successors(Some(None), |last: &Option<Backoff>| {
            Some(Some(Backoff::after(last.clone(), "a", &error, true, now)))
        });
        let troubles: Vec<Backoff> = tries.flatten().take(11).collect();
        let waits: Vec<u64> = troubles
            .iter()
            .map(|trouble| (trouble.retry_at - now).as_secs())
            .collect();
        assert_eq!(waits, [2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]);
        assert_eq!(
            Backoff::after(troubles.last().cloned(), "b", &error, true, now).wait,
            FIRST_WAIT
        );
    }
}
