//! Carries an update through.
//!
//! The journal is on disk before the first change, with both sides of every step. Whatever stops
//! the work, `resume` ends at the old state or the new one.

use anyhow::{Context, Result, anyhow, bail};
use jiff::{SignedDuration, Timestamp};

use super::prepare::{Update, ordered};
use super::system;
use super::updater::Updater;
use crate::agent::os::switch::{self, Side};
use crate::agent::os::{FORCE_FILE, command, deployments, recovery, systemd};
use crate::agent::state::{FsEntry, Journal, Phase, Staging, Step};
use crate::api::EventKind;
use crate::ignition::sha256;
use crate::model::{UnitJob, UnitOp};

/// A staged deployment that is lost more often than this is not lost by chance.
const MAX_LOSSES: u32 = 2;
/// A program that has failed for this long will not mend itself, and must not hold the machine for ever.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

impl Updater {
    /// Afterwards the update is committed, waits for its reboot or the end of its trial, or has been undone.
    ///
    /// With `holds`, it waits even where a reboot cannot be told, until `reboot` is called.
    pub(crate) fn apply(&mut self, update: Update, holds: bool) -> Result<()> {
        let Update {
            journal,
            displaced,
            is_forced,
            ..
        } = update;
        self.store.ensure_lock()?;
        // The conduct, without which a machine that has no state yet would forget that its pool is guarded.
        self.is_unsaved |= journal.trial.is_some() && self.state.ledger.revision.is_none();
        self.save()?;
        if self.root.is_running() {
            recovery::install(&self.root, &self.store)?;
        }
        displaced
            .iter()
            .try_for_each(|(path, sha256)| self.displace(path, sha256))?;
        let mut carried = self
            .journal
            .take()
            .map(|open| open.reverse_jobs)
            .unwrap_or_default();
        if journal.replaced.is_some() {
            // A failure goes back to the open update, whose services are as they should be.
            carried.clear();
        }
        self.drive(journal, |machine, journal| {
            // A crash before the jobs leaves none of them to take back.
            let reverse_jobs = std::mem::replace(&mut journal.reverse_jobs, carried);
            if !journal.writes_nothing() || journal.trial.is_some() {
                machine.store.save_journal(journal)?;
                machine.post_watchdog(journal)?;
                machine.switch(Side::After, journal)?;
            }
            if is_forced {
                machine.root.remove(&machine.root.resolve(FORCE_FILE)?)?;
            }
            machine.stage(journal)?;
            journal.phase = Phase::Switched {
                has_rerun_jobs: false,
            };
            journal.reverse_jobs = reverse_jobs;
            if !holds && !machine.can_tell_a_reboot() {
                machine.waive_reboot(journal);
            }
            machine.finish(journal)
        })
    }

    /// Goes on from wherever the last run stopped. Staging a lost deployment again needs the network.
    pub(crate) fn resume(&mut self, may_stage: bool) -> Result<()> {
        self.count_the_boot();
        let Some(mut journal) = self.journal.take() else {
            return Ok(());
        };
        let has_rebooted = journal.boot != self.root.boot_id();
        match journal.phase.clone() {
            Phase::Switching => self.undo(
                Journal {
                    trial: None,
                    ..journal
                },
                "the update was interrupted".to_owned(),
            ),
            Phase::Undoing { reason, .. } => self.undo(journal, reason),
            Phase::Returning { .. } if has_rebooted => {
                self.keep_on_fault(journal, |machine, journal| {
                    // On ostree, the deployment that is back has its own /etc, as the update left it.
                    machine.restore_files(journal)?;
                    machine.renew_doubt(journal)?;
                    machine.close()
                })
            }
            Phase::Switched { .. } if has_rebooted => match self.verify(&mut journal) {
                Ok(None) if journal.boot == self.root.boot_id() => {
                    self.journal = Some(journal);
                    self.resume(may_stage)
                }
                Ok(None) => self.keep_on_fault(journal, |machine, journal| {
                    let mut booted = Journal {
                        boot: machine.root.boot_id(),
                        reboot: None,
                        ..journal.clone()
                    };
                    booted.jobs.clear();
                    booted.replaced = None;
                    booted
                        .trial
                        .iter_mut()
                        .for_each(|trial| trial.has_rebooted |= journal.reboot.is_some());
                    machine.conclude(&mut booted)?;
                    machine.keep_if_open(booted);
                    Ok(())
                }),
                Err(error) if !self.is_stuck_for_good(&mut journal) => self
                    .keep_on_fault(journal, |_, _| {
                        Err(error.context("cannot verify the update after its reboot yet"))
                    }),
                // The update itself may have broken what would tell.
                outcome => {
                    let reason = format!(
                        "after the reboot, {}",
                        outcome
                            .map_or_else(|error| format!("{error:#}"), Option::unwrap_or_default)
                    );
                    self.tell(
                        EventKind::VerificationFailed,
                        format!("{}: {reason}", journal.name()),
                    );
                    journal.stuck_since = None;
                    self.undo(journal, reason)
                }
            },
            Phase::Switched { has_rerun_jobs } if self.is_unfinished(&journal, may_stage) => {
                self.drive(journal, |machine, journal| {
                    machine.switch(Side::After, journal)?;
                    if may_stage && machine.needs_staging(journal) {
                        machine.arm(journal, Some(command::AN_HOUR))?;
                        machine.stage(journal)?;
                    }
                    // A job that ends this process must not do so for ever.
                    journal.jobs.retain(|_| !has_rerun_jobs);
                    journal.phase = Phase::Switched {
                        has_rerun_jobs: true,
                    };
                    machine.finish(journal)
                })
            }
            Phase::Switched { .. } | Phase::Returning { .. } => {
                self.journal = Some(journal);
                Ok(())
            }
        }
    }

    /// The part of `resume` that needs no other program, for early in a boot.
    pub(crate) fn mend_files(&mut self) -> Result<()> {
        self.count_the_boot();
        match self.journal.clone() {
            Some(Journal {
                phase: Phase::Switched { .. },
                ..
            })
            | None => Ok(()),
            Some(journal) => self.restore_files(&journal),
        }
    }

    /// For an update that waits for it. On an offline root, it is only reported.
    pub(crate) fn reboot(&mut self) -> Result<()> {
        let Some(mut journal) = self.journal.take() else {
            return Ok(());
        };
        if !self.can_tell_a_reboot() {
            self.waive_reboot(&mut journal);
            journal.stop_the_clock();
            return self.drive(journal, Self::finish);
        }
        self.keep_on_fault(journal.clone(), |machine, _| {
            journal.has_asked_for_reboot = true;
            journal.stop_the_clock();
            machine.store.save_journal(&journal)?;
            machine.state.rebooted = Some(Timestamp::now());
            machine.is_unsaved = true;
            machine.save()
        })?;
        self.journal = Some(journal);
        if self.root.is_running() {
            systemd::reboot(&self.root)
        } else {
            Ok(())
        }
    }

    fn waive_reboot(&mut self, journal: &mut Journal) {
        if let Some(reason) = journal.reboot.take() {
            self.tell(
                EventKind::RebootOwed,
                format!("a reboot is needed ({reason})"),
            );
        }
    }

    /// A commit brings the state up to the journal's number.
    pub(crate) fn keep_if_open(&mut self, journal: Journal) {
        self.journal = Some(journal).filter(|journal| journal.serial > self.state.serial);
    }

    /// Undoes the update if the work fails.
    fn drive(
        &mut self,
        mut journal: Journal,
        work: impl FnOnce(&mut Self, &mut Journal) -> Result<()>,
    ) -> Result<()> {
        let Err(error) = work(self, &mut journal) else {
            self.keep_if_open(journal);
            return Ok(());
        };
        let reason = format!("{error:#}");
        match self.undo(journal, reason.clone()) {
            Ok(()) => bail!("{reason}; the update has been undone"),
            Err(further) => bail!("{reason}; {further:#}"),
        }
    }

    /// The journal stays open, for the next try, unless the work succeeds.
    pub(crate) fn keep_on_fault(
        &mut self,
        mut journal: Journal,
        work: impl FnOnce(&mut Self, &mut Journal) -> Result<()>,
    ) -> Result<()> {
        work(self, &mut journal).inspect_err(|_| self.journal = Some(journal))
    }

    /// For a fault that has just come up again. The force file ends the patience at once.
    pub(crate) fn is_stuck_for_good(&mut self, journal: &mut Journal) -> bool {
        let now = Timestamp::now();
        let is_first = journal.stuck_since.is_none();
        let since = *journal.stuck_since.get_or_insert(now);
        if is_first {
            _ = self.store.save_journal(journal);
        }
        now.duration_since(since).abs() > PATIENCE || self.root.exists(FORCE_FILE)
    }

    pub(crate) fn displace(&mut self, path: &str, sha256: &str) -> Result<()> {
        let kept = self.store.keep_displaced(path, sha256)?;
        self.tell(
            EventKind::Remark,
            format!("a version of {path} that is not the config's is kept as {kept}"),
        );
        Ok(())
    }

    pub(crate) fn switch(&mut self, side: Side, journal: &Journal) -> Result<()> {
        // Days may have passed since the plan. The store has all that it knew of.
        for (path, Step { before, after }) in &journal.steps {
            let is_left_alone = matches!(
                if side == Side::After { after } else { before },
                FsEntry::File { sha256: None, .. }
            );
            let found = (!is_left_alone)
                .then(|| self.root.node(path).ok())
                .flatten();
            if let Some(stray) = found.as_ref().and_then(FsEntry::sha256).filter(|it| {
                !self.store.has_kept(it) && *it != sha256(&[]) && Some(*it) != after.sha256()
            }) {
                // With a full disk, a whole state matters more.
                _ = self.displace(path, stray);
            }
        }
        switch::to(
            side,
            &self.root,
            &self.store,
            &journal.steps,
            &journal.lines,
        )
    }

    fn restore_files(&mut self, journal: &Journal) -> Result<()> {
        self.switch(Side::Before, journal)?;
        ordered(Vec::new(), &journal.steps)
            .iter()
            .filter(|_| self.root.is_running())
            .try_for_each(|job| systemd::run(&self.root, job).map(drop))
    }

    pub(crate) fn needs_staging(&self, journal: &Journal) -> bool {
        self.root.is_ostree()
            && matches!(
                journal.system,
                Some(Staging {
                    from: Some(_),
                    to: None,
                    ..
                })
            )
    }

    fn is_unfinished(&self, journal: &Journal, may_stage: bool) -> bool {
        journal.reboot.is_none() && !journal.is_waiting()
            || !journal.jobs.is_empty()
            || may_stage && self.needs_staging(journal)
    }

    pub(crate) fn stage(&mut self, journal: &mut Journal) -> Result<()> {
        let makes_deployment = self.needs_staging(journal);
        let Some(staging) = &mut journal.system else {
            return Ok(());
        };
        if makes_deployment {
            deployments::lend_pull_secret(&self.root)?;
        }
        staging
            .commands
            .iter()
            .try_for_each(|words| command::run(&self.root, words, command::AN_HOUR).map(drop))?;
        if makes_deployment {
            let next = deployments::read(&self.root)?.next;
            if Some(&next) == staging.from.as_ref() {
                bail!("no deployment was staged");
            }
            self.tell(
                EventKind::SystemStaged,
                format!("the deployment {next} is staged"),
            );
            staging.to = Some(next);
        }
        Ok(())
    }

    /// Runs the jobs, and then the checks unless a reboot is needed.
    fn finish(&mut self, journal: &mut Journal) -> Result<()> {
        self.arm(journal, None)?;
        if self.root.is_running() && !journal.jobs.is_empty() {
            self.store.save_journal(journal)?;
            let jobs = std::mem::take(&mut journal.jobs);
            for (index, job) in jobs.iter().enumerate() {
                // A service whose turn has not come has seen nothing new, and is left in peace.
                let is_untouched = |reverse: &UnitJob| {
                    jobs[index + 1..]
                        .iter()
                        .any(|later| later.name == reverse.name)
                };
                self.run(job).inspect_err(|_| {
                    journal
                        .reverse_jobs
                        .retain(|reverse| !is_untouched(reverse))
                })?;
            }
            let started = jobs
                .iter()
                .map(|job| job.name.as_str())
                .filter(|unit| journal.units.contains(*unit));
            systemd::first_failure(&self.root, started)?
                .map_or(Ok(()), |failure| Err(anyhow!(failure)))?;
        }
        journal.jobs.clear();
        if !journal.needs_its_reboot()
            && let Some(failure) = self.failed_check(journal)
        {
            bail!(failure);
        }
        self.conclude(journal)
    }

    pub(crate) fn run(&mut self, job: &UnitJob) -> Result<()> {
        let has_acted = systemd::run(&self.root, job)?;
        match job.verb {
            UnitOp::Reload | UnitOp::TryReload if has_acted => self.tell(
                EventKind::ServiceReloaded,
                format!("{} was reloaded", job.name),
            ),
            UnitOp::Restart | UnitOp::TryRestart if has_acted => self.tell(
                EventKind::ServiceRestarted,
                format!("{} was restarted", job.name),
            ),
            _ => {}
        }
        Ok(())
    }

    /// Gives what is wrong, and fails only if that cannot be told. After a lost deployment the journal waits anew.
    fn verify(&mut self, journal: &mut Journal) -> Result<Option<String>> {
        let deployments = self
            .deployments()
            .filter(|it| it.is_ok() || journal.system.is_some())
            .transpose()?;
        let staging = journal
            .system
            .as_mut()
            .filter(|staging| staging.from.is_some());
        if let Some((staging, now)) = staging
            .zip(deployments.as_ref())
            .filter(|(it, now)| it.from.as_ref() == Some(&now.booted.id))
        {
            if staging.to.as_ref().is_some_and(|to| now.all.contains(to)) {
                return Ok(Some(
                    "the machine runs its old deployment, so the new one did not boot".to_owned(),
                ));
            }
            staging.losses += u32::from(staging.to.take().is_some());
            if staging.losses > MAX_LOSSES {
                return Ok(Some(
                    "the staged deployment was lost once more; see `journalctl -b -1 -u ostree-finalize-staged`"
                        .to_owned(),
                ));
            }
            self.tell(
                EventKind::Remark,
                "the staged deployment was lost, as in a power cut, and is staged again".to_owned(),
            );
            journal.boot = self.root.boot_id();
            journal.has_asked_for_reboot = false;
            return self.store.save_journal(journal).map(|()| None);
        }
        let declared = journal
            .next
            .revision
            .as_ref()
            .context("the journal has no revision")?
            .declared()
            .map_err(|fault| anyhow!(fault))?;
        let unmet = system::unmet(
            &self.root,
            &declared.system,
            deployments.as_ref().map(|it| &it.booted),
        );
        if journal.system.is_some() && !unmet.is_empty() {
            return Ok(Some(unmet.join(", and ")));
        }
        self.switch(Side::After, journal)?;
        if self.root.is_running() {
            let states = self.unmet_states(&declared)?;
            let refused = states
                .iter()
                .find_map(|job| self.run(job).err())
                .map(|error| format!("{error:#}"));
            let units = journal.units.iter().map(String::as_str);
            if let Some(failure) = refused.map_or_else(
                || systemd::first_failure(&self.root, units),
                |it| Ok(Some(it)),
            )? {
                return Ok(Some(failure));
            }
        }
        if let Some(failure) = self.failed_check(journal) {
            return Ok(Some(failure));
        }
        if let Some(now) =
            deployments.filter(|now| journal.next.deployment.as_ref() != Some(&now.booted.id))
        {
            journal.next.move_to(
                &now.booted.id,
                self.state.ledger.holdings.system.clone(),
                &now.all,
            );
        }
        Ok(None)
    }

    pub(crate) fn commit(&mut self, journal: &Journal) -> Result<()> {
        let mut state = self.state.clone();
        state.serial = journal.serial;
        state.ledger = journal.next.clone();
        state.rejected = None;
        state.suspect = None;
        if let Err(error) = self.store.save_state(&state) {
            // If only the last sync failed, the disk has the new state, and going back would contradict it.
            let stored = self.store.load().ok().and_then(|(stored, _)| stored);
            if stored.is_none_or(|stored| stored.serial != state.serial) {
                return Err(error);
            }
        }
        self.state = state;
        self.is_unsaved = false;
        self.watchman.forget();
        if let Err(error) = self.close() {
            self.tell(
                EventKind::Remark,
                format!("the next run will tidy up: {error:#}"),
            );
        }
        Ok(())
    }

    pub(crate) fn close(&mut self) -> Result<()> {
        self.store.close_journal()?;
        self.store.tidy(&self.state)
    }
}
