//! One run of `converge` against one target: `resume`, then `run`, then `finish`.
//!
//! A run updates the machine if it lacks the target, and otherwise looks for drift. It stops short
//! of any step that needs a permit which it has not been given.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, bail};

use super::permit::{Permit, RequiredPermit};
use super::{Outcome, Server, Settings};
use crate::agent::drift::{self, owed};
use crate::agent::os::FORCE_FILE;
use crate::agent::state::{CommitCondition, FsEntry, Journal, Probe, Step, Trial};
use crate::agent::update::describe::describe_steps;
use crate::agent::update::prepare::{Update, prepare};
use crate::agent::update::progress::{Network, Trigger};
use crate::agent::update::reboot::{Blocker, ConvergeRights, Decision, Requester};
use crate::agent::update::system;
use crate::agent::update::target::Target;
use crate::agent::update::transaction::UndetectableReboot;
use crate::agent::update::trial::Direction;
use crate::agent::update::updater::Updater;
use crate::model::{Action, Strategy, UnitJob};

/// What one run may do, and how the trial of its update can end.
pub(super) struct RunOptions {
    permit: Permit,
    /// There is a server that the process will ask for a slot.
    can_get_slot: bool,
    /// The strongest condition of a trial that the process can confirm.
    condition: CommitCondition,
    /// The command was run by hand, so the process will not be there after a reboot.
    is_manual: bool,
    probe: Option<Probe>,
}

impl RunOptions {
    pub fn manual(server: Option<&Server>) -> Self {
        Self {
            can_get_slot: false,
            is_manual: true,
            ..Self::watching(server, Permit::MANUAL)
        }
    }

    pub fn watching(server: Option<&Server>, permit: Permit) -> Self {
        let condition = match server {
            Some(_) => CommitCondition::Contact,
            None => CommitCondition::Checks,
        };
        Self {
            permit,
            can_get_slot: server.is_some(),
            condition,
            is_manual: false,
            probe: server.and_then(Server::probe),
        }
    }
}

/// Finishes or rolls back what an earlier process or boot has left. A dry run only pretends to.
pub(super) fn resume(updater: &mut Updater, settings: &Settings) -> Result<()> {
    if settings.is_dry_run {
        updater.assume_verified();
    } else {
        updater.advance(Trigger::Resume(Network::Available))?;
    }
    updater.follow_deployment();
    Ok(())
}

/// Brings the machine to `target`, all but for the reboot. Fails with `MissingContents`, before it
/// has changed the machine, if downloads are needed.
pub(super) fn run(
    updater: &mut Updater,
    target: &Target,
    settings: &Settings,
    options: &RunOptions,
) -> Result<Outcome> {
    let outcome = Outcome {
        name: target.name().to_owned(),
        ..Outcome::default()
    };
    let mut run = Run {
        updater,
        target,
        settings,
        options,
        outcome,
    };
    run.converge()?;
    Ok(run.outcome)
}

/// Reboots if the outcome says so. Fails if a rollback still needs that reboot.
pub(super) fn finish(updater: &mut Updater, outcome: &Outcome) -> Result<()> {
    let pending = updater.pending_reboot();
    if let Some(approval) = outcome.reboot
        && updater.journal().is_some()
    {
        updater.reboot(approval)?;
    }
    match pending {
        Some(pending) if pending.is_rollback => bail!(
            "the machine needs a reboot before a config can be applied, because {}",
            pending.reason
        ),
        _ => Ok(()),
    }
}

struct Run<'a> {
    updater: &'a mut Updater,
    target: &'a Target,
    settings: &'a Settings,
    options: &'a RunOptions,
    outcome: Outcome,
}

impl Run<'_> {
    fn converge(&mut self) -> Result<()> {
        let target = self.target;
        self.updater
            .set_policy(&target.revision.pool, &target.policy);
        self.updater.clear_rejection_unless_for(target.name());
        if !self.settings.is_dry_run {
            self.updater.set_up_os_updaters()?;
            if self.updater.is_on_trial() {
                return Ok(());
            }
        }
        let status = self.updater.status();
        let awaits_rollback_reboot = status.pending.is_some_and(|pending| pending.is_rollback);
        if !awaits_rollback_reboot {
            if let Some(rejection) = &status.rejected
                && !status.is_forced
            {
                bail!(
                    "{} is not tried again, because {}; change the config, or create {FORCE_FILE}",
                    rejection.name,
                    rejection.reason
                );
            }
            if self.updater.has_applied(target) && !status.is_forced && !self.is_interrupted() {
                self.check_drift()?;
            } else {
                self.update()?;
            }
        }
        if self.outcome.waits_for == RequiredPermit::Nothing {
            self.plan_reboot();
        }
        Ok(())
    }

    /// Whether an update is open, and does not just wait for its reboot.
    fn is_interrupted(&self) -> bool {
        self.updater.journal().is_some() && self.updater.pending_reboot().is_none()
    }

    /// Plans the update, and applies it unless this is a dry run or it needs a wider permit.
    fn update(&mut self) -> Result<()> {
        let mut update = prepare(self.updater, self.target, self.updater.is_forced())?;
        update.journal.trial = self.plan_trial(&update);
        let required = self.required_permit(&update);
        if required > self.options.permit.covers {
            self.outcome.waits_for = required;
            return Ok(());
        }
        self.outcome.notes.append(&mut update.notes);
        self.describe_update(&update);
        if self.settings.is_dry_run {
            return Ok(());
        }
        self.updater.require_image(&update, self.target)?;
        self.updater.apply(update, UndetectableReboot::Waive)
    }

    fn plan_trial(&self, update: &Update) -> Option<Trial> {
        let options = self.options;
        let reboots = update.journal.reboot.is_some() && self.updater.can_detect_reboot();
        // After the reboot, neither this process nor a probe would be there to reach the server.
        let condition = if reboots && options.is_manual && options.probe.is_none() {
            CommitCondition::Checks
        } else {
            options.condition
        };
        let mut trial =
            self.updater
                .plan_trial(update, self.target, condition, Direction::Forward)?;
        // A watch that was started by hand is gone after a reboot too, and that alone must not roll
        // a good update back.
        if options.is_manual || trial.is_contact_only {
            trial.probe = options.probe.clone();
        }
        Some(trial)
    }

    fn required_permit(&self, update: &Update) -> RequiredPermit {
        let action = match self.target.policy.strategy {
            Strategy::Never => update.action_without_reboot(),
            Strategy::IfRequired => update.action(),
        };
        let trial = update.journal.trial.as_ref();
        let is_guarded = trial.is_some_and(|trial| !trial.is_contact_only);
        RequiredPermit::for_action(action, is_guarded)
    }

    fn describe_update(&mut self, update: &Update) {
        let journal = &update.journal;
        let commands = match &journal.system {
            Some(staging) => staging.commands.as_slice(),
            None => &[],
        };
        let jobs = self.runnable_jobs(&journal.jobs);
        self.outcome.steps = describe_steps(
            &self.visible_steps(journal),
            &journal.next.managed.paths,
            &journal.lines,
            commands,
            jobs,
        );
        self.outcome.changes_owed = !journal.next.owed.is_empty();
        self.outcome.action = update.action();
        self.outcome.reboot_needed = journal.reboot.is_some();
        if update.action() > Action::None {
            self.outcome.reason = Some(update.reason());
        }
    }

    /// The journal's steps, without those that are there only because another update is open.
    fn visible_steps(&self, journal: &Journal) -> BTreeMap<String, Step> {
        let mut steps = journal.steps.clone();
        if self.is_interrupted() {
            // A real run rolls the interrupted update back first.
            steps.retain(|_, step| step.before != step.after);
        } else if let Some(open) = self.updater.journal() {
            // An update that waits for its reboot is on the disk already.
            steps.retain(|path, step| {
                if matches!(step.after, FsEntry::Keys { .. }) {
                    return open.steps.get(path) != Some(step);
                }
                let on_disk = self.updater.root.entry(path);
                !on_disk.is_ok_and(|on_disk| on_disk.satisfies(&step.after))
            });
        }
        steps
    }

    /// Returns the jobs, or none of them on an offline root, where a note names them instead.
    fn runnable_jobs<'j>(&mut self, jobs: &'j [UnitJob]) -> &'j [UnitJob] {
        if self.updater.root.is_running() {
            return jobs;
        }
        let skipped: Vec<String> = jobs
            .iter()
            .filter(|job| !job.name.is_empty())
            .map(UnitJob::to_string)
            .collect();
        if !skipped.is_empty() {
            let skipped = skipped.join(", ");
            let note = format!("the root is offline, so this is skipped: {skipped}");
            self.outcome.notes.push(note);
        }
        &[]
    }

    /// For a machine that has the target: follows the drift policy, and fails if drift degrades it.
    fn check_drift(&mut self) -> Result<()> {
        let Some(inspection) = drift::inspect(self.updater, Some(self.target))? else {
            return Ok(());
        };
        let files = &inspection.files;
        self.outcome.steps = if drift::should_repair_drift(self.updater) {
            let jobs = self.runnable_jobs(&inspection.jobs);
            describe_steps(&files.steps, &files.paths, &files.lines, &[], jobs)
        } else {
            let steps = owed::possible_steps(self.updater, files);
            describe_steps(&steps, &files.paths, &[], &[], &[])
        };
        self.outcome.changes_owed = !owed::remaining(self.updater, files).is_empty();
        if !self.updater.can_detect_reboot() {
            // The update was committed without its reboot, which may still be needed.
            let desired = self
                .target
                .revision
                .desired_state()
                .map_err(anyhow::Error::msg)?;
            let unmet = system::unmet_settings(&self.updater.root, &desired.system, None);
            self.outcome.reboot_needed = !unmet.is_empty();
            self.outcome.reason = unmet.into_iter().next();
        }

        let finding = if self.settings.is_dry_run {
            inspection.finding(self.updater, None)
        } else {
            drift::enforce(self.updater, inspection, Instant::now());
            self.updater.drift.finding().cloned()
        };
        match finding {
            Some(finding) if finding.degrades => bail!(finding.message),
            Some(finding) => self.outcome.notes.push(finding.message),
            None => {}
        }
        Ok(())
    }

    /// If a reboot is needed, records in the outcome that it follows, or why it does not.
    fn plan_reboot(&mut self) {
        let outcome = &mut self.outcome;
        // The update that a dry run has only described would replace the one that is pending.
        let is_replaced = self.settings.is_dry_run && !outcome.steps.is_empty();
        let mut finishes_rollback = false;
        if !is_replaced && let Some(pending) = self.updater.pending_reboot() {
            finishes_rollback = pending.is_rollback && pending.has_asked_for_reboot;
            outcome.action = Action::Reboot;
            outcome.reason = Some(pending.reason);
            outcome.reboot_needed = true;
        }
        if !outcome.reboot_needed {
            return;
        }
        let permit = self.options.permit;
        let requester = Requester::Converge(ConvergeRights {
            may_reboot: self.settings.may_reboot || permit.has_slot,
            can_get_slot: self.options.can_get_slot,
            has_window: permit.covers == RequiredPermit::Window,
            finishes_rollback,
        });
        match self.updater.decide_reboot(requester) {
            Decision::Reboot(approval) => {
                outcome.steps.push("reboot".to_owned());
                if !self.settings.is_dry_run {
                    outcome.reboot = Some(approval);
                }
            }
            Decision::Wait(Blocker::NeedsPermit) => outcome.waits_for = RequiredPermit::Window,
            Decision::Wait(blocker) => {
                let note = format!("a reboot is needed, and must be done manually: {blocker}");
                outcome.notes.push(note);
            }
        }
    }
}
