//! An update that comes while another is still open.
//!
//! The new update is planned from the committed state, and also undoes what the open one did.
//!
//! Under the strategy `Never`, an update that needs a reboot stays open until someone reboots the
//! machine, so that it is verified, and can be rolled back, then. That may be weeks later.
//! Meanwhile each new update replaces it in the journal, and takes effect at once as far as it can.

use anyhow::Result;

use super::progress::UpdateState;
use super::target::{Target, Unreconcilable};
use super::updater::Updater;
use crate::agent::os::switch::Side;
use crate::agent::state::{AccountLine, Journal, Step};
use crate::model::Strategy;
use crate::plan::{DisruptionRules, Plan};

impl Updater {
    /// The open update, if the agent has left its reboot to the operator.
    pub fn awaiting_manual_reboot(&self, strategy: Strategy) -> Option<&Journal> {
        let journal = self.journal.as_ref()?;
        let is_manual = strategy == Strategy::Never && !journal.has_asked_for_reboot;
        let is_awaiting_reboot = matches!(self.update_state(), UpdateState::AwaitingReboot(_));
        (is_manual && is_awaiting_reboot).then_some(journal)
    }

    /// The changes from the update that awaits a manual reboot to the target, if there is such an
    /// update. `rules` compares the committed state with the target.
    pub(super) fn plan_from_pending(
        &self,
        target: &Target,
        rules: DisruptionRules<'_>,
    ) -> Result<Option<Plan>> {
        let open = self.awaiting_manual_reboot(target.policy.strategy);
        let Some(revision) = open.and_then(|journal| journal.next.revision.as_ref()) else {
            return Ok(None);
        };
        let written = revision.desired_state().map_err(Unreconcilable)?;
        let rules = DisruptionRules {
            old: Some(&written),
            ..rules
        };
        Ok(Some(rules.plan()))
    }

    /// Writes again the update that a failed one had replaced, and returns its journal. Otherwise
    /// one bad edit would also roll back every edit since the last boot.
    ///
    /// The failed update's files must have been restored.
    pub(super) fn reinstate_replaced(&mut self, failed: &Journal) -> Result<Option<Journal>> {
        let Some(replaced) = &failed.replaced else {
            return Ok(None);
        };
        if replaced.boot != self.root.boot_id() {
            return Ok(None);
        }
        let mut journal = Journal::clone(replaced);
        self.switch_files(Side::After, &journal)?;
        if let Some(staging) = &mut journal.system {
            staging.to = None;
        }
        // A deployment needs the network, so it is staged when a driver next resumes the update.
        if !self.needs_deployment(&journal) {
            self.stage_system(&mut journal)?;
        }
        Ok(Some(journal))
    }
}

impl Journal {
    /// Adds the steps and commands that undo what `open` did and this update does not do.
    pub(super) fn undo_changes_from(&mut self, open: &Self) {
        for (path, Step { before, .. }) in &open.steps {
            self.steps.entry(path.clone()).or_insert_with(|| Step {
                before: before.clone(),
                after: before.clone(),
            });
        }

        let mut restored_lines = Vec::new();
        for line in &open.lines {
            let is_same = |other: &AccountLine| other.file == line.file && other.name == line.name;
            if !self.lines.iter().any(is_same) {
                restored_lines.push(AccountLine {
                    after: line.before.clone(),
                    ..line.clone()
                });
            }
        }
        self.lines.extend(restored_lines);

        if let Some(open_staging) = &open.system {
            let staging = self.system.get_or_insert_default();
            let undo = &open_staging.reverse_commands;
            prepend_missing(&mut staging.commands, undo);
            prepend_missing(&mut staging.reverse_commands, undo);
        }
    }

    /// Adds the jobs that restore the services which `open` touched and this update does not.
    pub(super) fn undo_jobs_from(&mut self, open: &Self) {
        let mut restoring = open.reverse_jobs.clone();
        restoring.retain(|reverse| self.jobs.iter().all(|job| job.name != reverse.name));
        self.jobs.extend(restoring);
        self.reverse_jobs = open.reverse_jobs.clone();
    }
}

/// Puts those of `first` that `commands` lacks at its start.
fn prepend_missing(commands: &mut Vec<Vec<String>>, first: &[Vec<String>]) {
    let mut missing = first.to_vec();
    missing.retain(|command| !commands.contains(command));
    commands.splice(..0, missing);
}
