//! The state machine of an update. Nothing here does I/O or reads a clock.
//!
//! `UpdateState::new` derives the state from the stored journal, and `next_step` says what to do
//! in that state. The usual paths are:
//!
//! ```text
//! Idle ─► (writing) ─► Finishing ─► OnTrial ─────────────────────────────► Idle (committed)
//!             │            └──────► AwaitingReboot ─► Rebooted ─► OnTrial ─► Idle (committed)
//!           crash        any failure, or the trial's deadline
//!             ▼            ▼
//!        Interrupted ─► RollingBack ─────────────────────────────────────► Idle (rolled back)
//!                          └─► AwaitingRollbackReboot ─► RollbackRebooted ─► Idle (rolled back)
//! ```
//!
//! An update with no trial skips `OnTrial`. All times are seconds since the boot.

use crate::agent::state::{CommitCondition, Journal, Phase};

/// A network that is being taken down may answer for a moment yet.
const SETTLING_SECONDS: u64 = 2;

/// Where the open update stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::agent) enum UpdateState {
    /// No update is open.
    Idle,
    /// A process died while it wrote the changes.
    Interrupted { has_trial: bool },
    /// The changes are written and need no reboot. The jobs and checks have not passed yet.
    Finishing(Written),
    /// The changes are written, and the trial waits for its condition.
    OnTrial(Written),
    /// The changes are written, and nothing more happens to them before the next boot.
    AwaitingReboot(Written),
    /// The machine has booted since the changes were written, and is not verified yet.
    Rebooted(Written),
    /// A rollback has begun and has not ended.
    RollingBack { reason: String, has_trial: bool },
    /// The update is rolled back, but the machine still runs the system that it booted.
    AwaitingRollbackReboot {
        reason: String,
        has_trial: bool,
        /// The agent made the update's reboot, or has lost contact with whoever did.
        may_reboot: bool,
    },
    /// The machine has booted its old system again, and the journal is still open.
    RollbackRebooted,
}

/// What is left to do for an update whose changes are all written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::agent) struct Written {
    has_jobs: bool,
    /// The jobs have been started a second time, after a crash.
    has_rerun_jobs: bool,
    lacks_deployment: bool,
    needs_reboot: bool,
    clock: TrialClock,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum TrialClock {
    /// There is no trial, or its clock is stopped.
    #[default]
    Stopped,
    /// The trial has not seen this boot yet. Its clock starts anew when it does.
    FromEarlierBoot,
    Running(Deadline),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Deadline {
    /// The update is rolled back after this time.
    until: u64,
    /// The length of the trial.
    seconds: u32,
    /// What the trial waits for, once the jobs and checks have passed.
    awaited: Option<CommitCondition>,
}

/// An answer from the server that the machine waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) struct PendingCommit {
    pub condition: CommitCondition,
    /// The network has had time to settle, so an answer that is asked for from now on counts.
    pub is_due: bool,
    /// If false, the update has been rolled back, and the answer tells whether it was to blame.
    pub is_on_trial: bool,
}

/// Why the update is looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum Trigger {
    /// The machine is early in its boot, when no other program can be run.
    EarlyBoot,
    /// A driver wants whatever an earlier process or boot has left to be carried on.
    Resume(Network),
    /// Time has passed, so a trial may have run out.
    Tick,
    /// A driver has got the answer that the machine waited for.
    Confirmed(PendingCommit),
}

/// Whether a step may use the network, which staging a lost deployment again needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum Network {
    Available,
    Unavailable,
}

/// What is known besides the journal.
#[derive(Debug, Clone, Copy)]
pub(super) struct Observed {
    pub trigger: Trigger,
    pub is_ostree: bool,
    /// A revision was rolled back after lost contact, and an outage has not been ruled out.
    pub has_blame_deadline: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum NextStep {
    Nothing,
    /// Put the old files back, and leave the rest of the rollback for later.
    RestoreFiles,
    /// Write the changes again, and run the jobs and checks.
    Finish {
        restage: bool,
        /// The jobs have been rerun once. One that kills this process must not do so for ever.
        skip_jobs: bool,
    },
    /// Check that the reboot has brought what the update asked for.
    Verify,
    Commit,
    /// The trial has passed as far as it can before the reboot: stop its clock until then.
    AwaitReboot,
    /// The deadline has passed: record why, and roll back.
    ExpireTrial,
    /// Roll back a half-written update. The crash does not count against its revision.
    RollBackInterrupted,
    ContinueRollback {
        reason: String,
    },
    /// The old system is booted again: close the journal.
    CloseRollback,
    /// Contact is back after a rollback: decide whether the revision was to blame.
    SettleBlame,
}

/// Returns what to do next with the update.
pub(super) fn next_step(state: &UpdateState, observed: Observed, now: u64) -> NextStep {
    match observed.trigger {
        Trigger::EarlyBoot => step_in_early_boot(state),
        Trigger::Resume(network) => {
            let can_stage = network == Network::Available && observed.is_ostree;
            step_to_resume(state, can_stage)
        }
        Trigger::Tick => step_on_tick(state, now),
        Trigger::Confirmed(confirmed) => {
            // Another thread may have ended the trial while the driver waited for the answer.
            if state.pending_commit(observed.has_blame_deadline, now) != Some(confirmed) {
                return NextStep::Nothing;
            }
            step_when_confirmed(state, confirmed)
        }
    }
}

fn step_in_early_boot(state: &UpdateState) -> NextStep {
    if *state == UpdateState::Idle || state.written().is_some() {
        NextStep::Nothing
    } else {
        NextStep::RestoreFiles
    }
}

fn step_to_resume(state: &UpdateState, can_stage: bool) -> NextStep {
    let must_restage = |written: &Written| can_stage && written.lacks_deployment;
    let finish = |written: &Written| NextStep::Finish {
        restage: must_restage(written),
        skip_jobs: written.has_rerun_jobs,
    };
    match state {
        UpdateState::Idle | UpdateState::AwaitingRollbackReboot { .. } => NextStep::Nothing,
        UpdateState::Interrupted { .. } => NextStep::RollBackInterrupted,
        UpdateState::Finishing(written) => finish(written),
        UpdateState::OnTrial(written) | UpdateState::AwaitingReboot(written) => {
            if written.has_jobs || must_restage(written) {
                finish(written)
            } else {
                NextStep::Nothing
            }
        }
        UpdateState::Rebooted(_) => NextStep::Verify,
        UpdateState::RollingBack { reason, .. } => NextStep::ContinueRollback {
            reason: reason.clone(),
        },
        UpdateState::RollbackRebooted => NextStep::CloseRollback,
    }
}

fn step_on_tick(state: &UpdateState, now: u64) -> NextStep {
    if state.seconds_left(now).is_some_and(|left| left < 0) {
        return NextStep::ExpireTrial;
    }
    match state {
        UpdateState::RollingBack {
            reason,
            has_trial: true,
        } => NextStep::ContinueRollback {
            reason: reason.clone(),
        },
        _ => NextStep::Nothing,
    }
}

fn step_when_confirmed(state: &UpdateState, confirmed: PendingCommit) -> NextStep {
    if !confirmed.is_on_trial {
        NextStep::SettleBlame
    } else if state.written().is_some_and(|written| written.needs_reboot) {
        NextStep::AwaitReboot
    } else {
        NextStep::Commit
    }
}

impl UpdateState {
    /// Derives the state of an open update. `boot` is the id of the current boot.
    pub(super) fn new(journal: &Journal, boot: Option<&str>) -> Self {
        let is_same_boot = journal.boot.as_deref() == boot;
        let has_trial = journal.trial.is_some();
        match &journal.phase {
            Phase::Switching => Self::Interrupted { has_trial },
            Phase::Switched { has_rerun_jobs } => {
                let written = Written {
                    has_jobs: !journal.jobs.is_empty(),
                    has_rerun_jobs: *has_rerun_jobs,
                    lacks_deployment: journal.lacks_deployment(),
                    needs_reboot: journal.reboot.is_some(),
                    clock: TrialClock::new(journal, boot),
                };
                if !is_same_boot {
                    Self::Rebooted(written)
                } else if journal.is_waiting() {
                    Self::OnTrial(written)
                } else if written.needs_reboot {
                    Self::AwaitingReboot(written)
                } else {
                    Self::Finishing(written)
                }
            }
            Phase::RollingBack { reason, .. } => Self::RollingBack {
                reason: reason.clone(),
                has_trial,
            },
            Phase::AwaitingRollbackReboot { reason } if is_same_boot => {
                Self::AwaitingRollbackReboot {
                    reason: reason.clone(),
                    has_trial,
                    may_reboot: journal.has_asked_for_reboot,
                }
            }
            Phase::AwaitingRollbackReboot { .. } => Self::RollbackRebooted,
        }
    }

    fn written(&self) -> Option<&Written> {
        match self {
            Self::Finishing(written)
            | Self::OnTrial(written)
            | Self::AwaitingReboot(written)
            | Self::Rebooted(written) => Some(written),
            _ => None,
        }
    }

    fn deadline(&self) -> Option<Deadline> {
        match self.written()?.clock {
            TrialClock::Running(deadline) => Some(deadline),
            TrialClock::Stopped | TrialClock::FromEarlierBoot => None,
        }
    }

    /// The seconds until the trial's deadline, if its clock runs. Negative once it has passed.
    pub fn seconds_left(&self, now: u64) -> Option<i64> {
        self.deadline()?.until.checked_signed_diff(now)
    }

    /// The answer that the machine waits for, if there is one.
    pub(super) fn pending_commit(
        &self,
        has_blame_deadline: bool,
        now: u64,
    ) -> Option<PendingCommit> {
        if matches!(self, Self::Idle | Self::AwaitingReboot(_)) {
            return has_blame_deadline.then_some(PendingCommit {
                condition: CommitCondition::Contact,
                is_due: true,
                is_on_trial: false,
            });
        }
        let deadline = self.deadline()?;
        Some(PendingCommit {
            condition: deadline.awaited?,
            is_due: now + u64::from(deadline.seconds) >= deadline.until + SETTLING_SECONDS,
            is_on_trial: true,
        })
    }

    /// Whether a trial may still need something done in this boot, even if no driver runs.
    pub fn needs_watchdog(&self) -> bool {
        match self {
            Self::Idle | Self::RollbackRebooted => false,
            Self::Interrupted { has_trial } | Self::RollingBack { has_trial, .. } => *has_trial,
            Self::Finishing(written)
            | Self::OnTrial(written)
            | Self::AwaitingReboot(written)
            | Self::Rebooted(written) => written.clock != TrialClock::Stopped,
            Self::AwaitingRollbackReboot {
                has_trial,
                may_reboot,
                ..
            } => *has_trial && *may_reboot,
        }
    }

    /// Whether the files on disk are those of one whole revision, so that a difference is drift.
    pub fn is_disk_settled(&self) -> bool {
        match self {
            Self::Idle
            | Self::Finishing(_)
            | Self::OnTrial(_)
            | Self::AwaitingReboot(_)
            | Self::AwaitingRollbackReboot { .. } => true,
            Self::Interrupted { .. }
            | Self::Rebooted(_)
            | Self::RollingBack { .. }
            | Self::RollbackRebooted => false,
        }
    }
}

impl TrialClock {
    fn new(journal: &Journal, boot: Option<&str>) -> Self {
        let Some(trial) = &journal.trial else {
            return Self::Stopped;
        };
        if trial.boot.as_deref() != boot {
            return Self::FromEarlierBoot;
        }
        let Some(until) = trial.until else {
            return Self::Stopped;
        };
        // Until the changes are in effect, only contact can be asked of them.
        let condition = if journal.needs_its_reboot() {
            CommitCondition::Contact
        } else {
            trial.condition
        };
        Self::Running(Deadline {
            until,
            seconds: trial.seconds,
            awaited: trial.is_waiting.then_some(condition),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::NextStep::*;
    use super::*;
    use crate::agent::state::{Staging, Trial};
    use crate::model::{UnitJob, UnitOp};

    const BOOT: &str = "this boot";
    const TRIAL_START: u64 = 100;
    const DEADLINE: u64 = 160;
    const ONLINE: Trigger = Trigger::Resume(Network::Available);
    const OFFLINE: Trigger = Trigger::Resume(Network::Unavailable);
    const FINISH: NextStep = Finish {
        restage: false,
        skip_jobs: false,
    };

    /// One difference from a journal that was written in this boot, and needs nothing else.
    type Edit = fn(&mut Journal);

    fn switching(journal: &mut Journal) {
        journal.phase = Phase::Switching;
    }

    fn rolling_back(journal: &mut Journal) {
        journal.phase = Phase::RollingBack {
            reason: "why".to_owned(),
            has_rebooted: false,
        };
    }

    fn rolled_back(journal: &mut Journal) {
        journal.phase = Phase::AwaitingRollbackReboot {
            reason: "why".to_owned(),
        };
    }

    fn jobs_rerun(journal: &mut Journal) {
        journal.phase = Phase::Switched {
            has_rerun_jobs: true,
        };
    }

    fn job(journal: &mut Journal) {
        journal.jobs = vec![UnitJob::new(UnitOp::Restart, "a.service")];
    }

    fn reboot(journal: &mut Journal) {
        journal.reboot = Some("a kernel argument".to_owned());
    }

    fn asked_for_reboot(journal: &mut Journal) {
        journal.has_asked_for_reboot = true;
    }

    fn lost_deployment(journal: &mut Journal) {
        journal.system = Some(Staging {
            from: Some("old".to_owned()),
            ..Staging::default()
        });
    }

    fn earlier_boot(journal: &mut Journal) {
        journal.boot = Some("an earlier boot".to_owned());
    }

    fn trial(journal: &mut Journal) {
        journal.trial = Some(Trial {
            seconds: 60,
            condition: CommitCondition::Readiness,
            is_waiting: true,
            boot: Some(BOOT.to_owned()),
            until: Some(DEADLINE),
            ..Trial::default()
        });
    }

    fn checks_running(journal: &mut Journal) {
        journal.trial.as_mut().unwrap().is_waiting = false;
    }

    fn in_effect(journal: &mut Journal) {
        journal.trial.as_mut().unwrap().is_in_effect = true;
    }

    fn boot_not_counted(journal: &mut Journal) {
        earlier_boot(journal);
        journal.trial.as_mut().unwrap().boot = journal.boot.clone();
    }

    fn clock_stopped(journal: &mut Journal) {
        journal.stop_trial_clock();
    }

    fn state(edits: &[Edit]) -> UpdateState {
        let mut journal = Journal {
            serial: 1,
            phase: Phase::Switched {
                has_rerun_jobs: false,
            },
            boot: Some(BOOT.to_owned()),
            next: Default::default(),
            steps: Default::default(),
            lines: Vec::new(),
            system: None,
            jobs: Vec::new(),
            reverse_jobs: Vec::new(),
            reboot: None,
            os_update: None,
            has_asked_for_reboot: false,
            has_restarted_boot: false,
            units: Default::default(),
            stuck_since: None,
            trial: None,
            replaced: None,
        };
        for edit in edits {
            edit(&mut journal);
        }
        UpdateState::new(&journal, Some(BOOT))
    }

    fn observed(trigger: Trigger) -> Observed {
        Observed {
            trigger,
            is_ostree: true,
            has_blame_deadline: false,
        }
    }

    fn continue_rollback() -> NextStep {
        ContinueRollback {
            reason: "why".to_owned(),
        }
    }

    fn answer(condition: CommitCondition) -> PendingCommit {
        PendingCommit {
            condition,
            is_due: true,
            is_on_trial: true,
        }
    }

    #[test]
    fn nothing_happens_without_an_open_update() {
        let confirmed = Trigger::Confirmed(answer(CommitCondition::Contact));
        for trigger in [Trigger::EarlyBoot, ONLINE, Trigger::Tick, confirmed] {
            let step = next_step(&UpdateState::Idle, observed(trigger), 0);
            assert_eq!(step, Nothing, "{trigger:?}");
        }
    }

    #[test]
    fn resuming_ends_at_the_old_revision_or_the_new_one() {
        let restage = Finish {
            restage: true,
            skip_jobs: false,
        };
        let skip_jobs = Finish {
            restage: false,
            skip_jobs: true,
        };
        let table: [(&[Edit], Trigger, NextStep); 15] = [
            (&[switching], ONLINE, RollBackInterrupted),
            (&[switching, earlier_boot], ONLINE, RollBackInterrupted),
            (&[], OFFLINE, FINISH),
            (&[job, jobs_rerun], ONLINE, skip_jobs),
            (&[trial, checks_running], ONLINE, FINISH),
            (&[trial], ONLINE, Nothing),
            (&[reboot], ONLINE, Nothing),
            (&[reboot, job], ONLINE, FINISH),
            (&[reboot, lost_deployment], ONLINE, restage),
            (&[reboot, lost_deployment], OFFLINE, Nothing),
            (&[reboot, earlier_boot], OFFLINE, Verify),
            (&[trial, earlier_boot], OFFLINE, Verify),
            (&[rolling_back], OFFLINE, continue_rollback()),
            (&[rolled_back], ONLINE, Nothing),
            (&[rolled_back, earlier_boot], ONLINE, CloseRollback),
        ];
        for (edits, trigger, expected) in table {
            let state = state(edits);
            let step = next_step(&state, observed(trigger), TRIAL_START);
            assert_eq!(step, expected, "{state:?} {trigger:?}");
        }
    }

    #[test]
    fn only_ostree_stages_a_deployment_again() {
        let on_grub = Observed {
            is_ostree: false,
            ..observed(ONLINE)
        };
        let state = state(&[reboot, lost_deployment]);
        assert_eq!(next_step(&state, on_grub, 0), Nothing);
    }

    #[test]
    fn early_boot_restores_the_files_unless_all_are_written() {
        let table: [(&[Edit], NextStep); 4] = [
            (&[switching, earlier_boot], RestoreFiles),
            (&[rolling_back, earlier_boot], RestoreFiles),
            (&[rolled_back, earlier_boot], RestoreFiles),
            (&[reboot, earlier_boot], Nothing),
        ];
        for (edits, expected) in table {
            let state = state(edits);
            let step = next_step(&state, observed(Trigger::EarlyBoot), 0);
            assert_eq!(step, expected, "{state:?}");
        }
    }

    #[test]
    fn a_trial_expires_only_after_a_deadline_of_this_boot() {
        let late = DEADLINE + 1;
        let table: [(&[Edit], u64, NextStep); 9] = [
            (&[trial], DEADLINE, Nothing),
            (&[trial], late, ExpireTrial),
            (&[trial, checks_running], late, ExpireTrial),
            (&[trial, checks_running, earlier_boot], late, ExpireTrial),
            (&[trial, boot_not_counted], late, Nothing),
            (&[trial, reboot, clock_stopped], late, Nothing),
            (&[trial, switching], late, Nothing),
            (&[trial, rolling_back], TRIAL_START, continue_rollback()),
            (&[rolling_back], late, Nothing),
        ];
        for (edits, now, expected) in table {
            let state = state(edits);
            let step = next_step(&state, observed(Trigger::Tick), now);
            assert_eq!(step, expected, "{state:?} at {now}");
        }
    }

    #[test]
    fn an_answer_counts_only_if_it_is_the_one_that_is_awaited() {
        let due = TRIAL_START + SETTLING_SECONDS;
        let table: [(&[Edit], CommitCondition, u64, NextStep); 8] = [
            (&[trial], CommitCondition::Readiness, due, Commit),
            (&[trial], CommitCondition::Readiness, due - 1, Nothing),
            (&[trial], CommitCondition::Contact, due, Nothing),
            (
                &[trial, checks_running],
                CommitCondition::Readiness,
                due,
                Nothing,
            ),
            (
                &[trial, rolling_back],
                CommitCondition::Readiness,
                due,
                Nothing,
            ),
            (&[trial, reboot], CommitCondition::Contact, due, AwaitReboot),
            (
                &[trial, reboot, in_effect],
                CommitCondition::Contact,
                due,
                Nothing,
            ),
            (
                &[trial, reboot, in_effect],
                CommitCondition::Readiness,
                due,
                AwaitReboot,
            ),
        ];
        for (edits, condition, now, expected) in table {
            let state = state(edits);
            let trigger = Trigger::Confirmed(answer(condition));
            let step = next_step(&state, observed(trigger), now);
            assert_eq!(step, expected, "{state:?} {condition:?} at {now}");
        }
    }

    #[test]
    fn contact_settles_the_blame_once_the_rollback_has_ended() {
        let contact = PendingCommit {
            is_on_trial: false,
            ..answer(CommitCondition::Contact)
        };
        let observed = Observed {
            has_blame_deadline: true,
            ..observed(Trigger::Confirmed(contact))
        };
        for (state, expected) in [
            (UpdateState::Idle, SettleBlame),
            (state(&[reboot]), SettleBlame),
            (state(&[trial, rolling_back]), Nothing),
            (state(&[trial, rolled_back]), Nothing),
        ] {
            assert_eq!(next_step(&state, observed, 0), expected, "{state:?}");
        }
    }

    #[test]
    fn a_watchdog_is_needed_while_a_trial_can_still_act_in_this_boot() {
        let table: [(&[Edit], bool); 9] = [
            (&[], false),
            (&[trial], true),
            (&[trial, switching], true),
            (&[trial, reboot, clock_stopped], false),
            (&[trial, reboot, clock_stopped, boot_not_counted], true),
            (&[trial, rolled_back], false),
            (&[trial, rolled_back, asked_for_reboot], true),
            (&[trial, rolled_back, asked_for_reboot, earlier_boot], false),
            (&[rolled_back, asked_for_reboot], false),
        ];
        for (edits, expected) in table {
            let state = state(edits);
            assert_eq!(state.needs_watchdog(), expected, "{state:?}");
        }
    }
}
