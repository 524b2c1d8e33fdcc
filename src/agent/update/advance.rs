//! Carries an open update on: asks `progress` for the next step, and takes it.

use anyhow::{Context, Result};

use super::progress::{NextStep, Observed, Trigger, next_step};
use super::updater::{Updater, uptime};
use super::verify::Verification;
use crate::agent::state::Journal;
use crate::api::EventKind;

impl Updater {
    /// Takes the next step of the open update, if `trigger` calls for one.
    pub fn advance(&mut self, trigger: Trigger) -> Result<()> {
        if matches!(trigger, Trigger::EarlyBoot | Trigger::Resume(_)) {
            self.count_boot();
        }
        let observed = Observed {
            trigger,
            is_ostree: self.root.is_ostree(),
            has_blame_deadline: self.blame_deadline().is_some(),
        };
        // A step that takes the journal puts it back unless the update has ended. One that works
        // on a copy leaves the journal unchanged if it fails.
        match next_step(&self.update_state(), observed, uptime()) {
            NextStep::Nothing => Ok(()),
            NextStep::RestoreFiles => {
                let journal = self.copy_journal()?;
                self.restore_files(&journal)
            }
            NextStep::Finish { restage, skip_jobs } => {
                let journal = self.take_journal()?;
                self.finish_again(journal, restage, skip_jobs)
            }
            NextStep::Verify => {
                let journal = self.take_journal()?;
                self.continue_after_reboot(journal, trigger)
            }
            NextStep::Commit => {
                let journal = self.copy_journal()?;
                self.commit(&journal)?;
                self.keep_unless_committed(journal);
                Ok(())
            }
            NextStep::AwaitReboot => {
                let mut journal = self.copy_journal()?;
                journal.stop_trial_clock();
                journal.replaced = None;
                self.store.save_journal(&journal)?;
                self.keep_unless_committed(journal);
                Ok(())
            }
            NextStep::ExpireTrial => {
                let journal = self.take_journal()?;
                self.expire_trial(journal)
            }
            NextStep::RollBackInterrupted => {
                let mut journal = self.take_journal()?;
                journal.trial = None;
                self.roll_back(journal, "the update was interrupted")
            }
            NextStep::ContinueRollback { reason } => {
                let journal = self.take_journal()?;
                self.roll_back(journal, &reason)
            }
            NextStep::CloseRollback => {
                let journal = self.take_journal()?;
                self.close_rollback(journal)
            }
            NextStep::SettleBlame => self.confirm_or_lift_rejection(),
        }
    }

    fn take_journal(&mut self) -> Result<Journal> {
        self.journal.take().context("no update is in progress")
    }

    fn copy_journal(&self) -> Result<Journal> {
        self.journal.clone().context("no update is in progress")
    }

    /// Verifies the machine after a boot, and then goes on with the update or rolls it back.
    fn continue_after_reboot(&mut self, mut journal: Journal, trigger: Trigger) -> Result<()> {
        let failure = match self.verify(&mut journal) {
            Ok(Verification::Passed) => {
                return self.keep_open_on_error(journal, Self::conclude_after_reboot);
            }
            Ok(Verification::DeploymentLost) => {
                self.journal = Some(journal);
                return self.advance(trigger);
            }
            Ok(Verification::OsUpdateLost) => {
                let message = format!("{} was lost before it booted", journal.subject());
                self.push_event(EventKind::Info, message);
                return self.close_journal();
            }
            Ok(Verification::Failed(failure)) => failure,
            Err(error) => {
                if !self.should_give_up(&mut journal) {
                    self.journal = Some(journal);
                    return Err(error.context("cannot verify the update after its reboot yet"));
                }
                // The update itself may have broken the programs that would verify it.
                format!("{error:#}")
            }
        };
        let reason = format!("after the reboot, {failure}");
        let message = format!("{}: {reason}", journal.subject());
        self.push_event(EventKind::VerificationFailed, message);
        journal.stuck_since = None;
        self.roll_back(journal, &reason)
    }

    /// Commits a verified update, or starts the part of its trial that follows the reboot.
    fn conclude_after_reboot(&mut self, journal: &mut Journal) -> Result<()> {
        let mut booted = Journal {
            boot: self.root.boot_id(),
            reboot: None,
            jobs: Vec::new(),
            replaced: None,
            ..journal.clone()
        };
        if let Some(trial) = &mut booted.trial {
            trial.has_rebooted |= journal.reboot.is_some();
        }
        self.commit_or_wait(&mut booted)?;
        self.keep_unless_committed(booted);
        Ok(())
    }
}
