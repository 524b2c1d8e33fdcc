//! Plans an update of this machine: its steps, how much they disrupt, and the journal for them.
//!
//! Planning changes nothing and downloads nothing, so a dry run is a plan and its downloads.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::describe::summarize;
use super::system::{self, SystemPlan};
use super::target::{FileSources, Target, Unreconcilable};
use super::updater::Updater;
use super::{disruption, grub, jobs, preflight};
use crate::agent::desired::{Downloaded, FilePlan, Planner};
use crate::agent::os::Root;
use crate::agent::state::{AppliedState, Journal, Managed, Phase, Staging};
use crate::model::{Action, HOSTNAME_PATH, UnitJob, host_of_revision};
use crate::plan::desired_state::{DesiredState, Revision};
use crate::plan::{Change, DisruptionRules, Plan};

/// An update that is planned, and has not begun.
pub(in crate::agent) struct Update {
    pub journal: Journal,
    /// The changes from the committed revision.
    pub plan: Plan,
    /// The changes from an update that awaits a manual reboot, if this one replaces such an update.
    from_pending: Option<Plan>,
    /// The files to back up because someone else wrote them: the SHA-256 of each, by its path.
    pub(super) displaced: BTreeMap<String, String>,
    pub notes: Vec<String>,
    /// The command that pulls the new OS image without staging it.
    pub(super) pull: Option<Vec<String>>,
    /// The force file asks for the update.
    pub(super) is_forced: bool,
}

impl Update {
    /// How much the update disrupts the machine.
    pub fn action(&self) -> Action {
        if self.journal.reboot.is_some() {
            Action::Reboot
        } else {
            self.plan.action()
        }
    }

    /// How much the update disrupts the machine now, if its reboot is left for later.
    pub fn action_without_reboot(&self) -> Action {
        let Some(from_pending) = &self.from_pending else {
            return self.plan.action_without_reboot();
        };
        let action = from_pending.action_without_reboot();
        if self.journal.reboot.is_some() {
            action
        } else {
            action.max(self.plan.action())
        }
    }

    /// Whether the reboot that this update needs is only an earlier update's.
    pub(super) fn is_in_effect_before_reboot(&self) -> bool {
        match &self.from_pending {
            Some(plan) => self.journal.reboot.is_some() && plan.action() < Action::Reboot,
            None => false,
        }
    }

    /// Whether the update could cut the machine off from its server.
    pub(super) fn could_cut_off(&self) -> bool {
        self.journal.reboot.is_some()
            || !self.journal.jobs.is_empty()
            || self.plan.could_cut_off()
            || self.from_pending.as_ref().is_some_and(Plan::could_cut_off)
    }

    /// Why the update disrupts as much as it does.
    pub fn reason(&self) -> String {
        if let Some(reason) = &self.journal.reboot {
            return reason.clone();
        }
        match self.plan.cause() {
            Some(cause) => describe_cause(cause),
            None => "the machine already matches the config".to_owned(),
        }
    }
}

/// Plans the update from the committed state to `target`. An open update is not rolled back first:
/// this one undoes what it must of it. Fails with `MissingContents` if downloads are needed.
pub(in crate::agent) fn prepare(
    updater: &Updater,
    target: &Target,
    is_forced: bool,
) -> Result<Update> {
    let root = &updater.root;
    let applied = &updater.state.applied;
    let open = updater.journal();
    let new = target.revision.desired_state().map_err(Unreconcilable)?;
    let old = applied.revision.as_ref().map(Revision::desired_state);
    let old = old.transpose().map_err(Unreconcilable)?;

    offer_inline_contents(updater, &target.contents);
    let read_contents = |sha256: &str| updater.store.bytes(sha256).ok();
    let rules = DisruptionRules {
        old: old.as_ref(),
        new: &new,
        policy: &target.policy,
        contents: &read_contents,
    };
    let mut plan = rules.plan();
    if let Some(refusal) = plan.refusal.take() {
        bail!(Unreconcilable(refusal));
    }
    if old.is_none() {
        preflight::check_devices(root, &new)?;
    }

    let deployments = updater.deployments();
    let deployment = match &deployments {
        Some(Ok(deployments)) => Some(deployments.booted.id.clone()),
        _ => applied.deployment.clone(),
    };
    let mut system = system::plan(root, &new.system, &applied.managed.system, deployments)?;
    if !is_forced {
        let pool = &target.revision.pool;
        preflight::check_kubelet_stays(root, applied, old.as_ref(), &new, pool)?;
    }
    let files = plan_files(
        updater,
        &keep_hostname(applied, &new),
        open,
        &new,
        Some(&system.changes.added_arguments),
        Some(target),
    )?;
    ensure!(files.errors.is_empty(), summarize(&files.error_messages()));

    let state_jobs = jobs::for_unit_states(root, &new)?;
    disruption::fit_to_machine(&mut plan, rules, &files, &state_jobs, &system.settings);
    disruption::skip_unchanged_hostname(&mut plan, rules, root);
    stage_grub(root, &files, &mut system)?;
    let reboot = reboot_reason(&plan, is_forced);
    let from_pending = updater.plan_from_pending(target, rules)?;

    let mut unit_jobs = jobs_to_run_now(&plan, &new, reboot.is_some());
    unit_jobs.extend(state_jobs);
    if let Some(from_pending) = &from_pending
        && (reboot.is_none() || from_pending.action() < Action::Reboot)
    {
        unit_jobs.extend(all_jobs(from_pending));
    }
    unit_jobs.extend(system::updaters::stop_jobs(root, &files.steps));

    let mut notes = system.notes;
    notes.extend(files.notes);
    notes.extend(files.blocked.values().cloned());
    if old.is_none() && !new.references.is_null() {
        let note = "the configs that spec.config.ignition.config names are only for Ignition, \
                    and are ignored";
        notes.push(note.to_owned());
    }

    let mut journal = Journal {
        serial: updater.state.serial + 1,
        phase: Phase::Switching,
        boot: root.boot_id(),
        next: AppliedState {
            revision: Some(target.revision.clone()),
            catch_up: None,
            managed: Managed {
                paths: files.paths,
                accounts: files.accounts,
                system: system.changes,
            },
            fetched: files.fetched,
            deployment,
            other_deployments: applied.other_deployments.clone(),
            owed: files.blocked,
        },
        steps: files.steps,
        lines: files.lines,
        system: system.staging,
        jobs: unit_jobs,
        reverse_jobs: Vec::new(),
        reboot,
        has_asked_for_reboot: false,
        has_restarted_boot: false,
        units: BTreeSet::new(),
        stuck_since: None,
        trial: None,
        replaced: None,
        os_update: None,
    };
    if let Some(open) = open {
        journal.undo_changes_from(open);
        if from_pending.is_some() {
            journal.replaced = Some(Box::new(open.clone()));
        } else {
            journal.undo_jobs_from(open);
        }
    }
    journal.jobs = jobs::merge_and_sort(journal.jobs, &journal.steps);
    preflight::check_programs_and_units(root, &mut journal, &plan)?;
    Ok(Update {
        journal,
        plan,
        from_pending,
        displaced: files.displaced,
        notes,
        pull: system.pull,
        is_forced,
    })
}

/// Plans the steps from the disk to the files, accounts and units of `desired`.
///
/// The `open` update counts as rolled back. Without a `target`, only stored contents are used;
/// with one, this fails with `MissingContents` if downloads are needed. `added_arguments` are the
/// kernel arguments that `desired` adds to the machine's own, or None to leave those as they are.
pub(in crate::agent) fn plan_files(
    updater: &Updater,
    applied: &AppliedState,
    open: Option<&Journal>,
    desired: &DesiredState,
    added_arguments: Option<&[String]>,
    target: Option<&Target>,
) -> Result<FilePlan> {
    let Updater { root, store, .. } = updater;
    let no_contents = FileSources::default();
    let contents = target.map_or(&no_contents, |target| &target.contents);
    offer_inline_contents(updater, contents);
    let system_files = system::files(root, &desired.system)?;
    contents.require_downloaded(desired, applied, store)?;

    let supply = Downloaded {
        fetched: contents.downloaded.clone(),
    };
    let moved = Planner::new(root, store, &AppliedState::default(), open).after_moves(applied);
    let applied = moved.as_ref().unwrap_or(applied);
    let mut files = Planner::new(root, store, applied, open)
        .with_added_arguments(added_arguments)
        .plan(desired, &supply, &system_files);
    contents.explain_failures(&mut files.errors);
    Ok(files)
}

fn offer_inline_contents(updater: &Updater, contents: &FileSources) {
    for (sha256, bytes) in &contents.inline {
        updater.store.stage_hashed(sha256, bytes);
    }
}

/// Stops managing `/etc/hostname` on a machine that stops being a Host, so that it is not restored.
/// The machine's Node and certificate go by that name.
fn keep_hostname<'a>(applied: &'a AppliedState, new: &DesiredState) -> Cow<'a, AppliedState> {
    let was_host = applied.name().and_then(host_of_revision).is_some();
    let mut applied = Cow::Borrowed(applied);
    if was_host && !new.paths.contains_key(HOSTNAME_PATH) {
        applied.to_mut().managed.paths.remove(HOSTNAME_PATH);
    }
    applied
}

/// Adds what a machine with no deployments needs if its kernel arguments or their drop-in change.
fn stage_grub(root: &Root, files: &FilePlan, system: &mut SystemPlan) -> Result<()> {
    let changes_arguments = !root.is_ostree() && !system.settings.is_empty();
    if !changes_arguments && !grub::changes_drop_in(&files.steps) {
        return Ok(());
    }
    if root.oem_grub_config().is_some() {
        // GRUB reads the file itself. The staging has the update verified after its reboot.
        system.staging = Some(Staging {
            from: system::command_line_hash(root),
            ..Staging::default()
        });
    } else if root.is_running() {
        system.staging = Some(system::stage_update_grub(root)?);
    } else {
        let program = grub::PROGRAM;
        let note = format!("the root is offline; run {program} in it before it boots");
        system.notes.push(note);
    }
    Ok(())
}

fn describe_cause(cause: &Change) -> String {
    format!("{}: {}", cause.entry, cause.reason)
}

/// Why the update needs a reboot, if it does.
fn reboot_reason(plan: &Plan, is_forced: bool) -> Option<String> {
    match plan.cause() {
        Some(cause) if cause.action == Action::Reboot => Some(describe_cause(cause)),
        _ if is_forced => Some("the force file asks for it".to_owned()),
        _ => None,
    }
}

fn all_jobs(plan: &Plan) -> Vec<UnitJob> {
    let jobs = plan.changes().flat_map(|change| &change.jobs);
    jobs.cloned().collect()
}

/// The plan's jobs that do not wait for a reboot. A reboot restarts everything, and a service may
/// need what it brings, so only units that the config gives a state get their jobs before one.
fn jobs_to_run_now(plan: &Plan, new: &DesiredState, needs_reboot: bool) -> Vec<UnitJob> {
    let mut jobs = all_jobs(plan);
    if needs_reboot {
        jobs.retain(|job| {
            let unit = new.units.get(&job.name);
            unit.is_some_and(|unit| unit.state.is_some())
        });
    }
    jobs
}
