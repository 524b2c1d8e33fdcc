//! What is remembered about drift from one scan to the next: what is still wrong, which paths keep
//! being changed, and which jobs have not run yet.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::model::UnitJob;

/// This many repairs of one path are made at once. After that, they pause for longer and longer.
const FREE_REPAIRS: f64 = 8.0;
/// One repair of a path is forgotten in this time.
const DECAY: Duration = Duration::from_mins(5);
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_mins(30);

#[derive(Default)]
pub(in crate::agent) struct DriftTracker {
    finding: Option<Finding>,
    repairs_by_path: HashMap<String, RecentRepairs>,
    total_repairs: u64,
    /// The reloads and restarts that repairs have called for, and that have not succeeded yet.
    owed_jobs: Vec<UnitJob>,
}

/// Drift that is left after the pool's policy has been followed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::agent) struct Finding {
    pub message: String,
    /// Whether the machine counts as degraded.
    pub degrades: bool,
}

struct RecentRepairs {
    /// How many repairs counted against the path at the time of the last.
    count: f64,
    last: Instant,
}

impl RecentRepairs {
    fn count_at(&self, now: Instant) -> f64 {
        self.count - (now - self.last).div_duration_f64(DECAY)
    }
}

impl DriftTracker {
    pub fn finding(&self) -> Option<&Finding> {
        self.finding.as_ref()
    }

    pub fn set_finding(&mut self, finding: Option<Finding>) {
        self.finding = finding;
    }

    /// Forgets what was wrong with the previous revision.
    pub(super) fn reset(&mut self) {
        self.finding = None;
        self.owed_jobs.clear();
    }

    pub fn total_repairs(&self) -> u64 {
        self.total_repairs
    }

    /// How much longer a path is left to whatever keeps changing it.
    pub fn remaining_pause(&self, path: &str, now: Instant) -> Option<Duration> {
        let repairs = self.repairs_by_path.get(path)?;
        if repairs.count <= FREE_REPAIRS {
            return None;
        }
        let doublings = (repairs.count - FREE_REPAIRS).min(16.0);
        let pause = FIRST_PAUSE.mul_f64(doublings.exp2()).min(MAX_PAUSE);
        (repairs.last + pause).checked_duration_since(now)
    }

    pub fn count_repair(&mut self, path: &str, now: Instant) {
        let earlier = match self.repairs_by_path.get(path) {
            Some(repairs) => repairs.count_at(now).max(0.0),
            None => 0.0,
        };
        self.repairs_by_path
            .retain(|_, repairs| repairs.count_at(now) > 0.0);
        let repairs = RecentRepairs {
            count: earlier + 1.0,
            last: now,
        };
        self.repairs_by_path.insert(path.to_owned(), repairs);
        self.total_repairs += 1;
    }

    /// Queues the jobs of a repair. One that is queued already moves to the end.
    pub fn queue_jobs(&mut self, jobs: &[UnitJob]) {
        self.owed_jobs.retain(|owed| !jobs.contains(owed));
        self.owed_jobs.extend_from_slice(jobs);
    }

    pub fn next_job(&self) -> Option<UnitJob> {
        self.owed_jobs.first().cloned()
    }

    /// Removes the job that `next_job` has returned.
    pub fn finish_job(&mut self) {
        self.owed_jobs.remove(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_of_a_path_that_keeps_changing_pause_for_longer_until_they_are_forgotten() {
        let mut tracker = DriftTracker::default();
        let mut now = Instant::now();
        let mut pauses = Vec::new();
        for _ in 0..12 {
            tracker.count_repair("/etc/a", now);
            let pause = tracker.remaining_pause("/etc/a", now).unwrap_or_default();
            pauses.push(pause.as_secs());
            now += pause;
        }
        assert_eq!(pauses[..8], [0; 8]);
        assert!(pauses[8..].is_sorted(), "{pauses:?}");
        assert!(pauses[8] >= 10, "{pauses:?}");
        assert!(pauses[11] > 60, "{pauses:?}");
        assert_eq!(tracker.remaining_pause("/etc/b", now), None);

        now += Duration::from_hours(2);
        tracker.count_repair("/etc/a", now);
        assert_eq!(tracker.remaining_pause("/etc/a", now), None);
    }
}
