//! Applies an update, and commits it.
//!
//! The journal is on disk before the first change, with both sides of every step. Whatever stops
//! the work, `Updater::advance` later ends at the old state or the new one.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};

use super::prepare::Update;
use super::system::updaters;
use super::tracked_state::TrackedState;
use super::updater::Updater;
use crate::agent::os::switch::{self, Side};
use crate::agent::os::{FORCE_FILE, command, deployments, kubelet, recovery, systemd};
use crate::agent::state::{FsEntry, Journal, Phase, State, Step};
use crate::api::EventKind;
use crate::ignition::sha256;
use crate::model::{UnitJob, UnitOp};

/// A program that has failed for this long will not recover, and must not block the machine for
/// ever.
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// How long an update waits for another program's use of rpm-ostree before it fails.
const BUSY_TIMEOUT: Duration = Duration::from_mins(1);

/// What to do with an update that needs a reboot, on a machine where none can be detected.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum UndetectableReboot {
    /// Report that a reboot is needed, and go on without it.
    Waive,
    /// Keep the update open until `Updater::reboot` is called.
    Hold,
}

impl Updater {
    /// Applies an update. Afterwards it is committed, waits for its reboot or the end of its
    /// trial, or has been rolled back.
    pub fn apply(&mut self, update: Update, undetectable_reboot: UndetectableReboot) -> Result<()> {
        let Update {
            mut journal,
            displaced,
            is_forced,
            ..
        } = update;
        self.store.ensure_lock()?;
        // A rollback prunes the image, so the next try pulls it again.
        self.last_pull = None;
        if let Some(staging) = &mut journal.system {
            staging.old_arguments = self.root.kernel_arguments();
            if self.root.is_ostree() {
                // Staging would fail, and its rollback would cancel the other transaction.
                deployments::wait_until_idle(&self.root, BUSY_TIMEOUT)?;
            }
        }
        if journal.trial.is_some() && self.state.applied.revision.is_none() {
            // A machine with no stored state would otherwise forget that its pool is guarded.
            self.state.require_save();
        }
        self.save()?;
        if self.root.is_running() {
            recovery::install(&self.root, &self.store)?;
        }
        for (path, sha256) in &displaced {
            self.back_up(path, sha256)?;
        }
        let earlier_reverse_jobs = match self.journal.take() {
            Some(open) if journal.replaced.is_none() => open.reverse_jobs,
            // A failure rolls back only to the replaced update, whose services are as they
            // should be.
            _ => Vec::new(),
        };
        self.roll_back_on_error(journal, |updater, journal| {
            // If a crash comes before this update's jobs, none of them has to be reversed.
            let reverse_jobs = std::mem::replace(&mut journal.reverse_jobs, earlier_reverse_jobs);
            if !journal.writes_nothing() || journal.trial.is_some() {
                updater.store.save_journal(journal)?;
                updater.start_watchdog(journal)?;
                updater.switch_files(Side::After, journal)?;
            }
            if is_forced {
                let force_file = updater.root.resolve(FORCE_FILE)?;
                updater.root.remove(&force_file)?;
            }
            updater.stage_system(journal)?;
            journal.phase = Phase::Switched {
                has_rerun_jobs: false,
            };
            journal.reverse_jobs = reverse_jobs;
            if undetectable_reboot == UndetectableReboot::Waive && !updater.can_detect_reboot() {
                updater.waive_reboot(journal);
            }
            updater.finish(journal)
        })
    }

    /// Finishes an update whose changes an earlier process or boot has written.
    pub(super) fn finish_again(
        &mut self,
        journal: Journal,
        restage: bool,
        skip_jobs: bool,
    ) -> Result<()> {
        self.roll_back_on_error(journal, |updater, journal| {
            updater.switch_files(Side::After, journal)?;
            if restage {
                updater.restart_trial_clock(journal, command::IMAGE_PULL_TIMEOUT)?;
                updater.stage_system(journal)?;
            }
            if skip_jobs {
                journal.jobs.clear();
            }
            journal.phase = Phase::Switched {
                has_rerun_jobs: true,
            };
            updater.finish(journal)
        })
    }

    /// Lets the update go on without its reboot, and reports that one is needed.
    pub(super) fn waive_reboot(&mut self, journal: &mut Journal) {
        if let Some(reason) = journal.reboot.take() {
            let message = format!("a reboot is needed ({reason})");
            self.push_event(EventKind::RebootPending, message);
        }
    }

    /// Makes `journal` the open update, unless a commit has brought the state up to its serial.
    pub(super) fn keep_unless_committed(&mut self, journal: Journal) {
        let is_open = journal.serial > self.state.serial;
        self.journal = is_open.then_some(journal);
    }

    /// Runs `work`, and rolls the update back if it fails.
    pub(super) fn roll_back_on_error(
        &mut self,
        mut journal: Journal,
        work: impl FnOnce(&mut Self, &mut Journal) -> Result<()>,
    ) -> Result<()> {
        let Err(error) = work(self, &mut journal) else {
            self.keep_unless_committed(journal);
            return Ok(());
        };
        let reason = format!("{error:#}");
        match self.roll_back_and_check(journal, &reason) {
            Ok(leftovers) => bail!(
                "{reason}; the update {}",
                self.describe_rollback(&leftovers)
            ),
            Err(rollback_error) => bail!("{reason}; {rollback_error:#}"),
        }
    }

    /// Runs `work`, and keeps the update open for the next try if it fails.
    pub(super) fn keep_open_on_error<T>(
        &mut self,
        mut journal: Journal,
        work: impl FnOnce(&mut Self, &mut Journal) -> Result<T>,
    ) -> Result<T> {
        let result = work(self, &mut journal);
        if result.is_err() {
            self.journal = Some(journal);
        }
        result
    }

    /// Notes that a program has failed again, and says whether to stop waiting for it. The force
    /// file ends the wait at once.
    pub(super) fn should_give_up(&mut self, journal: &mut Journal) -> bool {
        let now = Timestamp::now();
        let is_first_failure = journal.stuck_since.is_none();
        let since = *journal.stuck_since.get_or_insert(now);
        if is_first_failure {
            _ = self.store.save_journal(journal);
        }
        now.duration_since(since).abs() > GIVE_UP_AFTER || self.is_forced()
    }

    /// Keeps a copy of a file that someone else wrote, and that is about to be replaced.
    pub fn back_up(&mut self, path: &str, sha256: &str) -> Result<()> {
        let copy = self.store.back_up(path, sha256)?;
        let message = format!("a version of {path} that differs from the config is kept as {copy}");
        self.push_event(EventKind::Info, message);
        Ok(())
    }

    /// Brings the files and accounts to one side of the journal's steps. Safe to repeat.
    pub(super) fn switch_files(&mut self, side: Side, journal: &Journal) -> Result<()> {
        for (path, step) in &journal.steps {
            if let Some(sha256) = self.unknown_contents(path, step, side) {
                // With a full disk, reaching a whole state matters more than the copy.
                _ = self.back_up(path, &sha256);
            }
        }
        let (root, store) = (&self.root, &self.store);
        kubelet::guard_switch(root, store, journal, side, || {
            switch::to(side, root, store, &journal.steps, &journal.lines)
        })
    }

    /// The hash of the file at `path`, if switching would lose contents that the plan did not
    /// see. Days may have passed since the plan, and the store has all contents that it saw.
    fn unknown_contents(&self, path: &str, step: &Step, side: Side) -> Option<String> {
        let wanted = match side {
            Side::Before => &step.before,
            Side::After => &step.after,
        };
        let keeps_contents = matches!(
            wanted,
            FsEntry::File { sha256: None, .. } | FsEntry::Keys { .. }
        );
        if keeps_contents {
            return None;
        }
        let on_disk = self.root.entry(path).ok()?;
        let found = on_disk.sha256()?;
        let is_known = self.store.is_persisted(found)
            || found == sha256(&[])
            || Some(found) == step.after.sha256();
        (!is_known).then(|| found.to_owned())
    }

    /// Whether the update needs an ostree deployment, and none is staged.
    pub(super) fn needs_deployment(&self, journal: &Journal) -> bool {
        self.root.is_ostree() && journal.lacks_deployment()
    }

    /// Runs the commands that change what the machine boots next.
    pub(super) fn stage_system(&mut self, journal: &mut Journal) -> Result<()> {
        let makes_deployment = self.needs_deployment(journal);
        let Some(staging) = &mut journal.system else {
            return Ok(());
        };
        if self.root.is_ostree() {
            let deployments = deployments::wait_until_idle(&self.root, BUSY_TIMEOUT)?;
            deployments::discard_pending(&self.root, deployments)?;
        }
        if makes_deployment {
            deployments::link_pull_secret(&self.root)?;
        }
        self.run_staging_commands(&staging.commands)?;
        if makes_deployment {
            let next = deployments::read(&self.root)?.next;
            if Some(&next) == staging.from.as_ref() {
                bail!("no deployment was staged");
            }
            let message = format!("the deployment {next} is staged");
            self.push_event(EventKind::SystemStaged, message);
            staging.to = Some(next);
        } else {
            self.restart_updaters();
        }
        Ok(())
    }

    /// Tells the OS's own updaters that a deployment of theirs may have been discarded, and that no
    /// reboot will follow. Zincati would otherwise keep its slot, and never stage another.
    pub(super) fn restart_updaters(&mut self) {
        if !self.root.is_running() {
            return;
        }
        for job in updaters::jobs_after_discard(&self.root) {
            if let Err(error) = self.run_job(&job) {
                self.push_event(EventKind::Info, format!("{error:#}"));
            }
        }
    }

    pub(super) fn run_staging_commands(&self, commands: &[Vec<String>]) -> Result<()> {
        for args in commands {
            command::run(&self.root, args, command::IMAGE_PULL_TIMEOUT)?;
        }
        Ok(())
    }

    /// Runs the jobs, then the checks unless they must wait for a reboot, and commits if it can.
    pub(super) fn finish(&mut self, journal: &mut Journal) -> Result<()> {
        self.start_trial_clock(journal)?;
        if self.root.is_running() && !journal.jobs.is_empty() {
            self.store.save_journal(journal)?;
            self.run_journal_jobs(journal)?;
        }
        journal.jobs.clear();
        if !journal.needs_its_reboot()
            && let Some(failure) = self.first_failed_check(journal)
        {
            bail!(failure);
        }
        self.commit_or_wait(journal)
    }

    /// Runs the journal's jobs, and fails if one of their units has failed.
    fn run_journal_jobs(&mut self, journal: &mut Journal) -> Result<()> {
        let jobs = std::mem::take(&mut journal.jobs);
        for (index, job) in jobs.iter().enumerate() {
            if let Err(error) = self.run_job(job) {
                // A service whose job has not run has seen nothing new, so the rollback skips it.
                let not_run = &jobs[index + 1..];
                journal
                    .reverse_jobs
                    .retain(|reverse| not_run.iter().all(|job| job.name != reverse.name));
                return Err(error);
            }
        }
        let started = jobs
            .iter()
            .map(|job| job.name.as_str())
            .filter(|unit| journal.units.contains(*unit));
        match systemd::first_failure(&self.root, started)? {
            Some(failure) => bail!(failure),
            None => Ok(()),
        }
    }

    /// Runs one unit job, and queues an event if it reloaded or restarted the unit.
    pub fn run_job(&mut self, job: &UnitJob) -> Result<()> {
        let has_acted = systemd::run(&self.root, job)?;
        if !has_acted {
            return Ok(());
        }
        let unit = &job.name;
        match job.op {
            UnitOp::Reload | UnitOp::TryReload => {
                self.push_event(EventKind::ServiceReloaded, format!("{unit} was reloaded"));
            }
            UnitOp::Restart | UnitOp::TryRestart => {
                self.push_event(EventKind::ServiceRestarted, format!("{unit} was restarted"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Commits an update that is written and started, unless it waits for a reboot or for its
    /// trial's condition.
    pub(super) fn commit_or_wait(&mut self, journal: &mut Journal) -> Result<()> {
        if let Some(trial) = &mut journal.trial {
            trial.await_condition();
        }
        if !journal.is_waiting() {
            journal.replaced = None;
        }
        self.unmet_condition = None;
        if journal.reboot.is_some() || journal.is_waiting() {
            self.store.save_journal(journal)
        } else {
            self.commit(journal)
        }
    }

    /// Makes the journal's revision the machine's. Writing the state is the point of no return.
    pub(super) fn commit(&mut self, journal: &Journal) -> Result<()> {
        let mut state = State::clone(&self.state);
        state.serial = journal.serial;
        state.applied = journal.next.clone();
        if journal.os_update.is_some() {
            state.failed_os_update = None;
        } else {
            state.rejected = None;
            state.failure_score = None;
        }
        // If only the last sync fails, the disk has the new state, and a rollback would
        // contradict it.
        if let Err(error) = self.store.save_state(&state)
            && self.stored_serial() != Some(state.serial)
        {
            return Err(error);
        }
        self.state = TrackedState::saved(state);
        self.drift.reset();
        if let Err(error) = self.close_journal() {
            let message = format!("cleanup failed, and is retried in the next run: {error:#}");
            self.push_event(EventKind::Info, message);
        }
        Ok(())
    }

    fn stored_serial(&self) -> Option<u64> {
        let (state, _) = self.store.load().ok()?;
        Some(state?.serial)
    }

    /// Deletes the journal, and the stored contents that the state does not name.
    pub(super) fn close_journal(&mut self) -> Result<()> {
        self.store.delete_journal()?;
        self.store.gc(&self.state)
    }
}
