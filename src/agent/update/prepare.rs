//! Plans an update of this machine: its steps, what they cost, and what stands in their way.
//! It changes nothing, so a dry run is this and no more.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::updater::Updater;
use super::{grub, system};
use crate::agent::desired::{Laid, Layout, Supply};
use crate::agent::os::{command, selinux, systemd};
use crate::agent::state::{
    AccountLine, AppliedState, FsEntry, Journal, Managed, Phase, Staging, Step, key,
};
use crate::ignition::Entry;
use crate::model::base::{self, KUBELET_UNIT};
use crate::model::{
    Action, HOSTNAME_PATH, Rendered, UnitJob, UnitOp, UnitState, UpdatePolicy, host_of_revision,
};
use crate::plan::declared::{DesiredState, Revision};
use crate::plan::{Change, DisruptionRules, Edit, Plan, unit_of};
use crate::render;

/// Of many faults, so many are named.
const NAMED_FAULTS: usize = 10;

/// The config asks for what this machine cannot do at all.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreconcilable(pub String);

/// A rendered config with the way to take it.
pub(crate) struct Target {
    pub(crate) revision: Revision,
    pub(crate) supply: Supply,
    pub(crate) conduct: UpdatePolicy,
}

pub(crate) struct Update {
    pub journal: Journal,
    pub plan: Plan,
    /// The changes from an update that awaits a manual reboot, if this one replaces such an update.
    on_top: Option<Plan>,
    pub displaced: BTreeMap<String, String>,
    pub notes: Vec<String>,
    pub is_forced: bool,
}

impl Target {
    /// A machine that was not provisioned to join keeps the kubelet that it has.
    pub(crate) fn new(mut rendered: Rendered, conduct: UpdatePolicy, takes_base: bool) -> Self {
        if !takes_base {
            render::remove_base(&mut rendered);
        }
        Self {
            revision: Revision::of(&rendered),
            supply: Supply::of(&rendered.content),
            conduct,
        }
    }

    /// For the revision that a machine was provisioned with, whose contents are on its disk.
    pub(crate) fn own(revision: Revision) -> Self {
        Self {
            revision,
            supply: Supply::default(),
            conduct: UpdatePolicy::default(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.revision.name
    }
}

impl Update {
    pub fn action(&self) -> Action {
        if self.journal.reboot.is_some() {
            Action::Reboot
        } else {
            self.plan.action()
        }
    }

    /// What the update costs now, on a machine whose reboot is left for later.
    pub fn action_without_reboot(&self) -> Action {
        match &self.on_top {
            Some(on_top) if self.journal.reboot.is_some() => on_top.action_without_reboot(),
            Some(on_top) => on_top.action_without_reboot().max(self.plan.action()),
            None => self.plan.action_without_reboot(),
        }
    }

    /// Whether the reboot that this update needs is only an earlier update's.
    pub fn is_in_effect_before_reboot(&self) -> bool {
        self.journal.reboot.is_some()
            && self
                .on_top
                .as_ref()
                .is_some_and(|on_top| on_top.action() < Action::Reboot)
    }

    pub fn could_cut_off(&self) -> bool {
        let journal = &self.journal;
        let plans = [Some(&self.plan), self.on_top.as_ref()];
        journal.reboot.is_some()
            || !journal.jobs.is_empty()
            || plans.into_iter().flatten().any(Plan::could_cut_off)
    }

    pub fn reason(&self) -> String {
        let cause = self
            .plan
            .cause()
            .map(|cause| format!("{}: {}", cause.entry, cause.reason));
        self.journal
            .reboot
            .clone()
            .or(cause)
            .unwrap_or_else(|| "the machine has it all already".to_owned())
    }
}

pub(crate) fn summary(faults: &[String]) -> String {
    let more = faults
        .len()
        .checked_sub(NAMED_FAULTS)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    faults
        .iter()
        .take(NAMED_FAULTS)
        .cloned()
        .chain(more)
        .collect::<Vec<_>>()
        .join("; ")
}

impl Updater {
    pub(crate) fn lay_out(
        &self,
        ledger: &AppliedState,
        undone: Option<&Journal>,
        declared: &DesiredState,
        supply: &Supply,
    ) -> Result<Laid> {
        supply
            .inline
            .iter()
            .for_each(|(sha256, bytes)| self.store.offer_known(sha256, bytes));
        let further = system::files(&self.root, &declared.system)?;
        let moved = Layout::new(&self.root, &self.store, &AppliedState::default(), undone)
            .after_moves(ledger);
        Ok(Layout::new(
            &self.root,
            &self.store,
            moved.as_ref().unwrap_or(ledger),
            undone,
        )
        .of(declared, supply, &further))
    }

    /// From the committed state. An update that is open gives way to this one, and is not undone first.
    pub(crate) fn prepare(&self, target: &Target, is_forced: bool) -> Result<Update> {
        let ledger = &self.state.ledger;
        let open = self.journal.as_ref();
        let new = target.revision.declared().map_err(Unreconcilable)?;
        let old = ledger.revision.as_ref().map(Revision::declared);
        let old = old.transpose().map_err(Unreconcilable)?;
        target
            .supply
            .inline
            .iter()
            .for_each(|(sha256, bytes)| self.store.offer_known(sha256, bytes));
        let contents = |sha256: &str| self.store.bytes(sha256).ok();
        let pricing = DisruptionRules {
            old: old.as_ref(),
            new: &new,
            conduct: &target.conduct,
            contents: &contents,
        };
        let mut plan = pricing.plan();
        if let Some(refusal) = plan
            .refusal
            .take()
            .or_else(|| old.is_none().then(|| self.missing_device(&new))?)
        {
            bail!(Unreconcilable(refusal));
        }
        let deployments = self.deployments();
        let deployment = deployments
            .iter()
            .flatten()
            .next()
            .map(|it| it.booted.id.clone())
            .or(ledger.deployment.clone());
        let mut system = system::plan(
            &self.root,
            &new.system,
            &ledger.holdings.system,
            deployments,
        )?;
        if !is_forced
            && ledger.holdings.paths.contains_key(base::MODULES)
            && !new.paths.contains_key(base::MODULES)
        {
            let pool = &target.revision.pool;
            bail!(Unreconcilable(format!(
                "this would remove the machine's kubelet; give the PoolPolicy {pool} a `join`"
            )));
        }
        if !is_forced && self.loses_its_kubelet(old.as_ref(), &new) {
            bail!(Unreconcilable(format!(
                "this would remove {KUBELET_UNIT}; keep the config that has it, or mask the unit"
            )));
        }
        let mut laid = self.lay_out(&keeping_the_name(ledger, &new), open, &new, &target.supply)?;
        ensure!(laid.faults.is_empty(), summary(&laid.faults));

        let states = self.unmet_states(&new)?;
        price(&mut plan, pricing, &laid, &states, &system.settings);
        self.spare_the_same_name(&mut plan, pricing);
        let is_for_grub = !self.root.is_ostree() && !system.settings.is_empty();
        if is_for_grub || laid.steps.keys().any(|path| path.ends_with(grub::DROP_IN)) {
            match self.root.is_running() {
                true => system.staging = Some(system::update_grub(&self.root)?),
                false => system.notes.push(format!(
                    "the root is offline; run {} in it before it boots",
                    grub::PROGRAM
                )),
            }
        }
        let cause = plan.cause().filter(|cause| cause.action == Action::Reboot);
        let reboot = cause.map(|cause| format!("{}: {}", cause.entry, cause.reason));
        let reboot = reboot.or(is_forced.then(|| "the force file asks for it".to_owned()));
        // A reboot restarts everything, and a service may need what it brings.
        let is_due = |job: &&UnitJob| {
            reboot.is_none()
                || new
                    .units
                    .get(&job.name)
                    .is_some_and(|unit| unit.state.is_some())
        };
        let mut jobs: Vec<UnitJob> = plan
            .changes()
            .flat_map(|change| &change.jobs)
            .filter(is_due)
            .cloned()
            .chain(states)
            .collect();
        let on_top = self.plan_on_top(target, pricing)?;
        if let Some(on_top) = &on_top
            && (reboot.is_none() || on_top.action() < Action::Reboot)
        {
            jobs.extend(on_top.changes().flat_map(|change| change.jobs.clone()));
        }
        jobs.extend(
            laid.steps
                .contains_key(system::ZINCATI)
                .then(|| UnitJob::new(UnitOp::TryRestart, "zincati.service")),
        );

        let next = AppliedState {
            revision: Some(target.revision.clone()),
            arrears: None,
            holdings: Managed {
                paths: std::mem::take(&mut laid.paths),
                accounts: laid.accounts,
                system: system.changes,
            },
            fetched: laid.fetched,
            deployment,
            left: ledger.left.clone(),
            owed: laid.lapses.clone(),
        };
        let mut journal = Journal {
            serial: self.state.serial + 1,
            phase: Phase::Switching,
            boot: self.root.boot_id(),
            next,
            steps: laid.steps,
            lines: laid.lines,
            system: system.staging,
            jobs,
            reverse_jobs: Vec::new(),
            reboot,
            has_asked_for_reboot: false,
            units: BTreeSet::new(),
            stuck_since: None,
            trial: None,
            replaced: None,
        };
        if let Some(open) = open {
            journal.take_in(open);
            match on_top {
                Some(_) => journal.replaced = Some(Box::new(open.clone())),
                None => journal.take_in_jobs(open),
            }
        }
        journal.jobs = ordered(journal.jobs, &journal.steps);
        self.check_means(&mut journal, &plan)?;
        let mut notes = [
            system.notes,
            laid.notes,
            laid.lapses.into_values().collect(),
        ]
        .concat();
        if old.is_none() && !new.references.is_null() {
            notes.push(
                "the configs that spec.config.ignition.config names are only for Ignition, and are passed over"
                    .to_owned(),
            );
        }
        Ok(Update {
            journal,
            plan,
            on_top,
            displaced: laid.displaced,
            notes,
            is_forced,
        })
    }

    /// As a node of OpenShift's would, were its operator's template configs left behind.
    fn loses_its_kubelet(&self, old: Option<&DesiredState>, new: &DesiredState) -> bool {
        let path = format!("/etc/systemd/system/{KUBELET_UNIT}");
        let held = self
            .state
            .ledger
            .holdings
            .paths
            .get(&path)
            .filter(|held| held.node.sha256().is_some());
        let has_no_other = held
            .is_some_and(|held| held.original.as_ref().and_then(FsEntry::sha256).is_none())
            && !self
                .root
                .exists(&format!("/usr/lib/systemd/system/{KUBELET_UNIT}"));
        let has_it = |side: &DesiredState| {
            side.units.contains_key(KUBELET_UNIT) || side.paths.contains_key(&path)
        };
        has_no_other
            && old.is_some_and(has_it)
            && !has_it(new)
            && self.root.exists("/var/lib/kubelet/pki")
    }

    /// A Host that is written for a running machine only puts down the name that this has.
    fn spare_the_same_name(&self, plan: &mut Plan, pricing: DisruptionRules<'_>) {
        let wanted = pricing.new_text(HOSTNAME_PATH);
        let running = self.root.text("/proc/sys/kernel/hostname");
        if wanted
            .zip(running)
            .is_some_and(|(wanted, running)| wanted.trim() == running.trim())
        {
            for change in plan
                .changes
                .iter_mut()
                .filter(|change| change.entry == Entry::Path(HOSTNAME_PATH.to_owned()))
            {
                change.action = Action::None;
                change.jobs = Vec::new();
            }
        }
    }

    /// A machine that is adopted may have been provisioned with these very disks. If they are not there, it was not.
    fn missing_device(&self, new: &DesiredState) -> Option<String> {
        let (entry, field) = new.foundation.entries().find(|(entry, _)| match entry {
            Entry::Disk(device) | Entry::Filesystem(device) => !self.root.exists(device),
            Entry::Raid(name) => !self.root.exists(&format!("/dev/md/{name}")),
            Entry::Luks(name) => !self.root.exists(&format!("/dev/mapper/{name}")),
            _ => false,
        })?;
        Some(format!(
            "the config sets {field} ({entry}), which the machine does not have, and which only provisioning makes"
        ))
    }

    /// The jobs for Lite's `started` and `stopped`, where a unit is not so already.
    pub(crate) fn unmet_states(&self, new: &DesiredState) -> Result<Vec<UnitJob>> {
        let mut jobs = Vec::new();
        for (name, unit) in new.units.iter().filter(|_| self.root.is_running()) {
            let verb = match unit.state {
                Some(UnitState::Started) => UnitOp::Start,
                Some(UnitState::Stopped) => UnitOp::Stop,
                _ => continue,
            };
            jobs.extend(
                (systemd::status(&self.root, name)?.is_active != (verb == UnitOp::Start))
                    .then(|| UnitJob::new(verb, name)),
            );
        }
        Ok(jobs)
    }

    /// Finds every missing program now, and notes how the units stand before anything is done to them.
    fn check_means(&self, journal: &mut Journal, plan: &Plan) -> Result<()> {
        if !journal.steps.is_empty() || !journal.lines.is_empty() {
            selinux::check(&self.root)?;
        }
        if !self.root.is_running() {
            return Ok(());
        }
        if journal.reboot.is_some() {
            ensure!(
                journal.boot.is_some(),
                "the machine's /proc/sys/kernel/random/boot_id cannot be read, so a reboot could not be told"
            );
            command::find(&self.root, "systemctl")?;
        }
        // The boot starts these in place of any job.
        let changed = plan
            .changes()
            .filter(|_| journal.reboot.is_some())
            .flat_map(|change| {
                let services = change
                    .jobs
                    .iter()
                    .filter(|job| !matches!(job.verb, UnitOp::Run | UnitOp::DaemonReload));
                unit_of(&change.entry)
                    .into_iter()
                    .chain(services.map(|job| job.name.as_str()))
            });
        for unit in changed.filter(|unit| !unit.contains("@.")) {
            journal.units.extend(
                systemd::status(&self.root, unit)?
                    .failure
                    .is_none()
                    .then(|| unit.to_owned()),
            );
        }
        for job in &journal.jobs {
            let reverse = systemd::reverse(&self.root, job)?;
            match job.verb {
                UnitOp::Run => _ = command::find(&self.root, &job.name)?,
                UnitOp::DaemonReload | UnitOp::Stop => {}
                UnitOp::TryReload | UnitOp::TryRestart if reverse.verb == UnitOp::Stop => {}
                _ => _ = journal.units.insert(job.name.clone()),
            }
            if journal
                .reverse_jobs
                .iter()
                .all(|known| known.name != reverse.name)
            {
                journal.reverse_jobs.push(reverse);
            }
        }
        Ok(())
    }
}

/// A machine that stops being a Host keeps its name, by which its Node and its certificate go.
fn keeping_the_name<'a>(ledger: &'a AppliedState, new: &DesiredState) -> Cow<'a, AppliedState> {
    let mut ledger = Cow::Borrowed(ledger);
    if ledger.name().and_then(host_of_revision).is_some() && !new.paths.contains_key(HOSTNAME_PATH)
    {
        ledger.to_mut().holdings.paths.remove(HOSTNAME_PATH);
    }
    ledger
}

/// Keeps the changes that this machine does not have already, and adds what it lacks beyond them.
fn price(
    plan: &mut Plan,
    pricing: DisruptionRules<'_>,
    laid: &Laid,
    states: &[UnitJob],
    settings: &[&str],
) {
    let changes_anything =
        pricing.old.is_some() || !laid.steps.is_empty() || !laid.lines.is_empty();
    let declared: BTreeSet<Entry> = plan.changes().map(|change| change.entry.clone()).collect();
    plan.changes.retain(|Change { entry, .. }| match entry {
        Entry::KernelArgument(_) | Entry::Extension(_) | Entry::Setting(_) => false,
        Entry::Unit(name) if states.iter().any(|job| job.name == *name) => true,
        Entry::Unit(name)
            if matches!(
                pricing.new.units.get(name).and_then(|it| it.state),
                Some(UnitState::Restarted | UnitState::Reloaded)
            ) =>
        {
            changes_anything
        }
        _ => laid.touched.contains(&key(entry)),
    });
    plan.changes.extend(
        laid.entries
            .iter()
            .filter(|entry| !declared.contains(entry))
            .filter_map(|entry| of_drift(pricing, entry)),
    );
    plan.changes.extend(
        settings
            .iter()
            .map(|name| pricing.change(Entry::Setting((*name).to_owned()), Edit::Changed)),
    );
}

/// Putting back what has drifted may restart its service, and never drains or reboots.
pub(crate) fn of_drift(pricing: DisruptionRules<'_>, entry: &Entry) -> Option<Change> {
    let (action, jobs, _) = pricing.by_rule(entry, Edit::Changed);
    let (action, jobs) = if action < Action::Drain {
        (action, jobs)
    } else {
        (Action::None, Vec::new())
    };
    let change = Change {
        entry: entry.clone(),
        edit: Edit::Changed,
        action,
        jobs,
        reason: "it is put back as the config has it".to_owned(),
    };
    (!matches!(entry, Entry::Setting(_))).then_some(change)
}

/// One job a unit. Stops come first, while systemd still knows how; then it reads the units anew.
pub(crate) fn ordered(mut jobs: Vec<UnitJob>, steps: &BTreeMap<String, Step>) -> Vec<UnitJob> {
    let is_read_by_systemd =
        |path: &String| path.contains("/systemd/system/") || path.contains("/containers/systemd/");
    jobs.extend(
        steps
            .keys()
            .any(is_read_by_systemd)
            .then(|| UnitJob::new(UnitOp::DaemonReload, "")),
    );
    let strength = |verb| {
        [
            UnitOp::TryReload,
            UnitOp::Reload,
            UnitOp::Start,
            UnitOp::TryRestart,
            UnitOp::Restart,
            UnitOp::Stop,
        ]
        .iter()
        .position(|it| *it == verb)
    };
    let mut kept: Vec<UnitJob> = Vec::new();
    for job in jobs {
        match kept.iter_mut().find(|known| known.name == job.name) {
            Some(known) if strength(job.verb) > strength(known.verb) => {
                // Restarting only what runs would leave a unit that is to be started stopped.
                known.verb = if (known.verb, job.verb) == (UnitOp::Start, UnitOp::TryRestart) {
                    UnitOp::Restart
                } else {
                    job.verb
                };
            }
            Some(known) if (known.verb, job.verb) == (UnitOp::TryRestart, UnitOp::Start) => {
                known.verb = UnitOp::Restart
            }
            Some(_) => {}
            None => kept.push(job),
        }
    }
    kept.sort_by_key(|job| {
        [UnitOp::Stop, UnitOp::DaemonReload, UnitOp::Run]
            .iter()
            .position(|verb| *verb == job.verb)
            .unwrap_or(3)
    });
    kept
}

impl Journal {
    /// Adds the undoing of all that an open update did and this one does not do.
    fn take_in(&mut self, open: &Self) {
        for (path, Step { before, .. }) in &open.steps {
            self.steps.entry(path.clone()).or_insert_with(|| Step {
                before: before.clone(),
                after: before.clone(),
            });
        }
        let is_ours = |line: &&AccountLine| {
            self.lines
                .iter()
                .any(|own| (&own.file, &own.name) == (&line.file, &line.name))
        };
        let lines: Vec<AccountLine> = open
            .lines
            .iter()
            .filter(|line| !is_ours(line))
            .map(|line| AccountLine {
                after: line.before.clone(),
                ..line.clone()
            })
            .collect();
        self.lines.extend(lines);
        if let Some(Staging {
            reverse_commands: back,
            ..
        }) = &open.system
        {
            let own = self.system.get_or_insert_default();
            for commands in [&mut own.commands, &mut own.reverse_commands] {
                commands.splice(
                    ..0,
                    back.iter()
                        .filter(|command| !commands.contains(command))
                        .cloned()
                        .collect::<Vec<_>>(),
                );
            }
        }
    }

    /// Adds the jobs that put back the services which an open update touched and this one does not.
    fn take_in_jobs(&mut self, open: &Self) {
        let unrepeated = open
            .reverse_jobs
            .iter()
            .filter(|reverse| self.jobs.iter().all(|job| job.name != reverse.name));
        self.jobs.extend(unrepeated.cloned().collect::<Vec<_>>());
        self.reverse_jobs = open.reverse_jobs.clone();
    }
}
