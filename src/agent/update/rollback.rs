//! Rolls an update back, from wherever it has stopped. Every part is safe to repeat.

use anyhow::{Context, Result};

use super::leftovers::{self, describe_leftovers};
use super::updater::Updater;
use super::{jobs, system};
use crate::agent::os::deployments::{self, DeploymentGone, Deployments};
use crate::agent::os::switch::Side;
use crate::agent::os::systemd;
use crate::agent::state::{Journal, Phase, Staging};
use crate::api::EventKind;

/// How the rollback of the booted system has ended.
enum SystemRollback {
    /// The old system is the next to boot.
    Done { needs_reboot: bool },
    /// The system stays as it is. The messages say why, and what is left.
    Impossible(Vec<String>),
}

impl Updater {
    /// Rolls the update back. Afterwards its journal is closed, waits for a reboot into the old
    /// system, or has given way to the update that it had replaced.
    pub(super) fn roll_back(&mut self, journal: Journal, reason: &str) -> Result<()> {
        self.roll_back_and_check(journal, reason)?;
        Ok(())
    }

    /// Does what `roll_back` does, and returns what could not be undone.
    pub(super) fn roll_back_and_check(
        &mut self,
        journal: Journal,
        reason: &str,
    ) -> Result<Vec<String>> {
        let result = self.keep_open_on_error(journal, |updater, journal| {
            updater.try_roll_back(journal, reason)
        });
        result.context("the rollback has not finished yet")
    }

    /// Returns the end of a sentence about an update whose rollback has just left `leftovers`.
    pub fn describe_rollback(&self, leftovers: &[String]) -> String {
        let pending = self.pending_reboot();
        if !leftovers.is_empty() {
            describe_leftovers(leftovers)
        } else if pending.is_some_and(|pending| pending.is_rollback) {
            "is rolled back with the next boot".to_owned()
        } else {
            "has been rolled back".to_owned()
        }
    }

    fn try_roll_back(&mut self, journal: &mut Journal, reason: &str) -> Result<Vec<String>> {
        let has_rebooted = self.has_booted_into(journal);
        if journal.phase != Phase::Switching {
            journal.phase = Phase::RollingBack {
                reason: reason.to_owned(),
                has_rebooted,
            };
            self.save_rollback_phase(journal)?;
        }
        self.reject_if_to_blame(journal, reason, has_rebooted);
        self.switch_files(Side::Before, journal)?;
        let (needs_reboot, mut leftovers) = match self.roll_back_system(journal, has_rebooted)? {
            SystemRollback::Done { needs_reboot } => (needs_reboot, Vec::new()),
            SystemRollback::Impossible(leftovers) => (false, leftovers),
        };
        leftovers.extend(leftovers::in_files(&self.root, journal));
        self.record_leftovers(journal, &leftovers);
        self.save()?;
        let reinstated = self.reinstate_replaced(journal)?;
        self.run_reverse_jobs(journal);
        self.restart_blame_deadline(journal)?;

        let name = journal.subject();
        let awaits_reboot = needs_reboot && reinstated.is_none() && self.can_detect_reboot();
        let message = if !leftovers.is_empty() {
            format!(
                "{name} has failed ({reason}), and {}",
                describe_leftovers(&leftovers)
            )
        } else if awaits_reboot {
            format!("{name} is rolled back with the next boot: {reason}")
        } else {
            format!("{name} was rolled back: {reason}")
        };
        self.push_event(EventKind::UpdateRolledBack, message);

        if let Some(reinstated) = reinstated {
            self.store.save_journal(&reinstated)?;
            self.journal = Some(reinstated);
        } else if awaits_reboot {
            journal.phase = Phase::AwaitingRollbackReboot {
                reason: format!("the rollback of {name} needs it: {reason}"),
            };
            journal.boot = self.root.boot_id();
            self.store.save_journal(journal)?;
            self.journal = Some(journal.clone());
        } else {
            if journal.system.is_some() {
                self.restart_updaters();
            }
            self.close_journal()?;
        }
        Ok(leftovers)
    }

    /// Whether the machine has made the reboot that the update needed.
    fn has_booted_into(&self, journal: &Journal) -> bool {
        match journal.phase {
            Phase::RollingBack { has_rebooted, .. } => has_rebooted,
            Phase::Switched { .. } => {
                let is_new_boot = journal.boot != self.root.boot_id();
                let trial = journal.trial.as_ref();
                let is_verified = trial.is_some_and(|trial| trial.has_rebooted);
                (is_new_boot && journal.reboot.is_some()) || is_verified
            }
            Phase::Switching | Phase::AwaitingRollbackReboot { .. } => false,
        }
    }

    /// Records that a rollback has begun. A failed write matters only if the stored journal still
    /// says that all is written: after a crash, a half-restored machine would then stay so.
    fn save_rollback_phase(&mut self, journal: &Journal) -> Result<()> {
        let Err(error) = self.store.save_journal(journal) else {
            return Ok(());
        };
        let (_, stored) = self.store.load()?;
        if stored.is_some_and(|stored| stored.is_switched()) {
            return Err(error);
        }
        Ok(())
    }

    /// Makes the old system the next to boot. If that has become impossible, the system stays as it
    /// is and the rest is rolled back.
    fn roll_back_system(
        &mut self,
        journal: &mut Journal,
        has_rebooted: bool,
    ) -> Result<SystemRollback> {
        let is_os_update = journal.os_update.is_some();
        if is_os_update && journal.system.is_none() {
            let leftover = "this OS keeps no earlier version to go back to".to_owned();
            return Ok(SystemRollback::Impossible(vec![leftover]));
        }
        let error = match self.unstage_system(journal) {
            Ok(runs_another_system) => {
                // An OS update has written no file that the running services could have read.
                let needs_reboot = runs_another_system || (has_rebooted && !is_os_update);
                return Ok(SystemRollback::Done { needs_reboot });
            }
            Err(error) => error,
        };
        if !error.is::<DeploymentGone>() && !self.should_give_up(journal) {
            return Err(error);
        }
        let mut leftovers = vec![format!("the OS is left unchanged, because {error:#}")];
        let deployments = self.read_deployments(journal).ok().flatten();
        leftovers.extend(self.running_leftovers(journal, deployments.as_ref()));
        if let Some(deployments) = &deployments {
            leftovers.extend(leftovers::in_next_boot(journal, deployments));
        }
        if has_rebooted {
            self.keep_system_changes(journal);
        }
        Ok(SystemRollback::Impossible(leftovers))
    }

    /// Records that the machine keeps the update's system, so that the next update undoes it.
    fn keep_system_changes(&mut self, journal: &Journal) {
        self.state.edit().applied.managed.system = journal.next.managed.system.clone();
    }

    /// Reads the deployments afresh, if the update has changed any.
    fn read_deployments(&self, journal: &Journal) -> Result<Option<Deployments>> {
        if journal.system.is_none() || !self.root.is_ostree() {
            return Ok(None);
        }
        deployments::read(&self.root).map(Some)
    }

    fn running_leftovers(
        &self,
        journal: &Journal,
        deployments: Option<&Deployments>,
    ) -> Vec<String> {
        let applied = &self.state.applied.managed.system;
        leftovers::in_running_system(&self.root, journal, applied, deployments)
    }

    /// Undoes the update's staging. Returns true if the running system is not the old one.
    fn unstage_system(&self, journal: &Journal) -> Result<bool> {
        let Some(staging) = &journal.system else {
            return Ok(false);
        };
        if !self.root.is_ostree() {
            return self.unstage_grub(staging, &journal.phase);
        }
        let old = match &staging.from {
            Some(old) => old.clone(),
            // The update only had to discard the deployment of one that it replaced.
            None => deployments::read(&self.root)?.booted.id,
        };
        let deployments = deployments::roll_back(&self.root, &old)?;
        Ok(deployments.booted.id != old)
    }

    fn unstage_grub(&self, staging: &Staging, phase: &Phase) -> Result<bool> {
        // update-grub replaces its result only when it succeeds. So if it failed during the update
        // and fails again now, it has changed nothing.
        if let Err(error) = self.run_staging_commands(&staging.reverse_commands)
            && *phase != Phase::Switching
        {
            return Err(error);
        }
        Ok(staging.from.is_some() && staging.from != system::command_line_hash(&self.root))
    }

    /// Puts the services back as they were. A job that fails does not stop the rollback.
    fn run_reverse_jobs(&mut self, journal: &Journal) {
        if !self.root.is_running() {
            return;
        }
        for job in jobs::merge_and_sort(journal.reverse_jobs.clone(), &journal.steps) {
            if let Err(error) = self.run_job(&job) {
                self.push_event(EventKind::Info, format!("while rolling back: {error:#}"));
            }
        }
    }

    /// Puts the old files and accounts back, and has systemd reload if units are among them.
    pub(super) fn restore_files(&mut self, journal: &Journal) -> Result<()> {
        self.switch_files(Side::Before, journal)?;
        if let Some(reload) = jobs::daemon_reload_for(&journal.steps)
            && self.root.is_running()
        {
            systemd::run(&self.root, &reload)?;
        }
        Ok(())
    }

    /// Ends a rollback once the machine has made its reboot.
    pub(super) fn close_rollback(&mut self, journal: Journal) -> Result<()> {
        self.keep_open_on_error(journal, |updater, journal| {
            // On ostree, the old deployment has its own /etc, which is as the update left it.
            updater.restore_files(journal)?;
            let leftovers = updater.leftovers_after_reboot(journal);
            updater.record_leftovers(journal, &leftovers);
            updater.restart_blame_deadline(journal)?;
            let name = journal.subject();
            if leftovers.is_empty() {
                updater.push_event(EventKind::Info, format!("{name} was rolled back"));
            } else {
                let message = format!("{name} {}", describe_leftovers(&leftovers));
                updater.push_event(EventKind::UpdateRolledBack, message);
            }
            updater.close_journal()
        })
    }

    /// Returns what the rollback's reboot has not undone. Another reboot would do no better.
    fn leftovers_after_reboot(&mut self, journal: &Journal) -> Vec<String> {
        let result = self.read_deployments(journal);
        let deployments = result.as_ref().ok().and_then(Option::as_ref);
        let mut leftovers = self.running_leftovers(journal, deployments);
        if !leftovers.is_empty() {
            self.keep_system_changes(journal);
        }
        match &result {
            // What is staged after a boot is not the update's.
            Ok(Some(deployments)) if !deployments.is_next_staged => {
                leftovers.extend(leftovers::in_next_boot(journal, deployments));
            }
            Ok(_) => {}
            Err(error) => leftovers.push(format!("the deployments are unknown: {error:#}")),
        }
        leftovers.extend(leftovers::in_files(&self.root, journal));
        leftovers
    }
}
