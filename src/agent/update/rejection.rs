//! Decides whether a revision that was rolled back is rejected, or may be tried again.
//!
//! A revision is rejected if it fails after its reboot, or fails its trial. The trial is the time after
//! an update in which the machine must reach its server or API server ("contact"), and pass the pool's
//! checks if there are any.
//!
//! Lost contact may also be an outage, so that rejection is provisional and has a `BlameDeadline`. If the
//! rollback restores contact before the deadline, the update was the cause and the rejection stands.
//! Otherwise the rejection is lifted. Any rejection ends when the pool's checks or the target change.

use anyhow::Result;

use super::updater::{Updater, uptime};
use crate::agent::state::{BlameDeadline, FailedTrial, Journal, Phase, Rejection};
use crate::api::EventKind;
use crate::model::UpdatePolicy;

// A network outage can fail a good update, so failures that an outage could explain add to a score.
// A revision is rejected for good when its trial has run out twice with no contact (`trial.rs` adds
// that score), or after eight failures to write or download it.
pub(super) const TIMEOUT_SCORE: u32 = 4;
const WRITE_FAILURE_SCORE: u32 = 1;
const REJECT_AT: u32 = 8;

/// The longest blame deadline of a trial that needs only contact. If contact returns later than
/// this after the rollback, we assume that an outage has ended.
const MAX_BLAME_SECONDS: u32 = 300;

impl Updater {
    /// Takes the pool's current policy. If its checks have changed, or it has no trial any more, a
    /// revision that failed its trial may be tried again: the check may have been wrong.
    pub fn set_policy(&mut self, pool: &str, policy: &UpdatePolicy) {
        let guards = &policy.guards;
        let has_no_trial = !guards.has_checks() && !guards.requires_contact();
        if let Some(rejection) = &self.state.rejected
            && let Some(failed) = &rejection.failed_trial
            && failed.pool == pool
            && (failed.checks != guards.checks || has_no_trial)
        {
            self.state.edit().rejected = None;
        }
        // The policy is saved only once the machine has a revision. Until then there is no state file.
        if self.state.policy != *policy && self.state.applied.revision.is_some() {
            self.state.require_save();
        }
        self.state.edit_in_memory().policy = policy.clone();
    }

    /// Lifts the rejection of any revision but this one, which is now the target.
    pub fn clear_rejection_unless_for(&mut self, revision: &str) {
        if let Some(rejection) = &self.state.rejected
            && rejection.name != revision
        {
            self.state.edit().rejected = None;
        }
    }

    /// Adds a failure to the revision's score. Returns true, and resets the score, if that is
    /// enough to reject it.
    pub(super) fn add_failure(&mut self, revision: &str, score: u32) -> bool {
        let previous = match &self.state.failure_score {
            Some((name, previous)) if name == revision => *previous,
            _ => 0,
        };
        let total = previous.saturating_add(score);
        let is_rejected = total >= REJECT_AT;
        self.state.edit().failure_score = if is_rejected {
            None
        } else {
            Some((revision.to_owned(), total))
        };
        is_rejected
    }

    /// Rejects the revision that is being rolled back, unless its failure may be temporary.
    pub(super) fn reject_if_to_blame(
        &mut self,
        journal: &Journal,
        reason: &str,
        has_rebooted: bool,
    ) {
        if let Some(id) = &journal.os_update {
            return self.reject_os_update(id, reason);
        }
        let has_failed_trial = match &journal.trial {
            None => false,
            // The pool has no checks, so only running out of time fails the trial.
            Some(trial) if trial.is_contact_only => trial.has_expired,
            // The pool is returning to its last good revision, which only lost contact can fail.
            Some(trial) if trial.is_rollback => trial.may_be_outage,
            // The update failed while it was being written, perhaps for want of a download.
            Some(_) if journal.phase == Phase::Switching => {
                self.add_failure(journal.name(), WRITE_FAILURE_SCORE)
            }
            Some(_) => true,
        };
        if !has_failed_trial && !has_rebooted {
            return;
        }
        // `failed_trial` lets a later change of the pool's checks lift the rejection. It is left out
        // where the trial had no part in the failure.
        let mut failed_trial = None;
        if let Some(trial) = &journal.trial
            && let Some(revision) = &journal.next.revision
            && !trial.is_rollback
            && (has_failed_trial || !trial.is_contact_only)
        {
            failed_trial = Some(FailedTrial {
                pool: revision.pool.clone(),
                checks: trial.checks.clone(),
            });
        }
        let blame_deadline = self.new_blame_deadline(journal);
        self.state.edit().rejected = Some(Rejection {
            name: journal.name().to_owned(),
            reason: reason.to_owned(),
            blame_deadline,
            failed_trial,
            leftovers: Vec::new(),
        });
    }

    /// Records with the journal's rejection, if it has one, what its rollback has left.
    pub(super) fn record_leftovers(&mut self, journal: &Journal, leftovers: &[String]) {
        if !leftovers.is_empty()
            && let Some(rejection) = &mut self.state.edit().rejected
            && rejection.name == journal.name()
        {
            rejection.leftovers = leftovers.to_vec();
        }
    }

    /// A deadline that starts now, if an outage may have failed the journal's trial.
    fn new_blame_deadline(&self, journal: &Journal) -> Option<BlameDeadline> {
        let trial = journal.trial.as_ref()?;
        if !trial.may_be_outage || journal.os_update.is_some() {
            return None;
        }
        let seconds = if trial.is_contact_only {
            trial.seconds.min(MAX_BLAME_SECONDS)
        } else {
            trial.seconds
        };
        Some(BlameDeadline {
            boot: self.root.boot_id(),
            until: uptime() + u64::from(seconds),
        })
    }

    /// Restarts the blame deadline, which counts from the end of the rollback, and saves the state.
    pub(super) fn restart_blame_deadline(&mut self, journal: &Journal) -> Result<()> {
        if let Some(deadline) = self.new_blame_deadline(journal)
            && self.state.rejected.is_some()
        {
            self.set_blame_deadline(Some(deadline));
        }
        self.save()
    }

    fn set_blame_deadline(&mut self, deadline: Option<BlameDeadline>) {
        if let Some(rejection) = &mut self.state.edit().rejected {
            rejection.blame_deadline = deadline;
        }
    }

    /// Returns true if there is a provisional rejection, and its deadline has not passed.
    pub fn is_within_blame_deadline(&self) -> bool {
        self.blame_deadline().is_some_and(|deadline| {
            deadline.boot == self.root.boot_id() && uptime() <= deadline.until
        })
    }

    /// Contact has returned after a rollback: keeps the rejection if that was in time, or else
    /// lifts it. The state machine asks for this step only while there is a blame deadline.
    pub(super) fn confirm_or_lift_rejection(&mut self) -> Result<()> {
        if self.is_within_blame_deadline() {
            self.set_blame_deadline(None);
        } else if let Some(rejection) = self.state.edit().rejected.take() {
            let message = format!(
                "{} is not marked as failed, since the rollback did not restore contact in time",
                rejection.name
            );
            self.push_event(EventKind::Info, message);
        }
        self.save()
    }
}
