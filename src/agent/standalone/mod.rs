//! The agent's work with no cluster: once, or for as long as the process runs.

mod first_boot;
mod permit;
mod server;
mod source;
mod watch;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::first_boot::first_boot;
use self::permit::{Leave, Need};
pub(crate) use self::server::{Credential, Server};
use self::source::Own;
pub(crate) use self::source::{Choice, Origin, Source};
pub(crate) use self::watch::watch;
use super::Target;
use super::os::FORCE_FILE;
use super::state::{Phase, Probe, Proof};
use super::update::describe::in_words;
use super::update::retry::ON_TRIAL;
use super::update::system;
use super::update::updater::{Access, PendingReboot, Updater};
use crate::api::EventKind;
use crate::model::{Action, Strategy, UnitJob};
use crate::plan::reboot::{self, Verdict};

pub(crate) struct Settings {
    pub root: PathBuf,
    pub is_dry_run: bool,
    pub may_reboot: bool,
}

/// What a run did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Outcome {
    pub name: String,
    pub steps: Vec<String>,
    pub action: Action,
    /// The change that costs the most, and why.
    pub reason: Option<String>,
    pub reboot_needed: bool,
    pub notes: Vec<String>,
    /// Some change could not be made. A note says why, and the next run tries it again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changes_owed: bool,
    #[serde(skip)]
    reboots: bool,
    /// What it has stopped for.
    #[serde(skip)]
    need: Need,
}

/// What one run may do, and what ends the trial of its update.
#[derive(Default)]
struct Terms {
    leave: Leave,
    may_get_slot: bool,
    proof: Proof,
    /// The process will not be there after a reboot.
    is_by_hand: bool,
    probe: Option<Probe>,
}

impl Terms {
    fn by_hand(server: Option<&Server>) -> Self {
        let proof = server.map_or(Proof::Checks, |_| Proof::Contact);
        let probe = server.and_then(Server::probe);
        Self {
            leave: Leave::BY_HAND,
            may_get_slot: false,
            proof,
            is_by_hand: true,
            probe,
        }
    }
}

/// `report` gets the outcome before any reboot, and `remark` gets what happened on the way.
pub(crate) fn once(
    source: &mut Source,
    settings: &Settings,
    report: impl FnOnce(&Outcome) -> Result<()>,
    remark: impl Fn(&str),
) -> Result<()> {
    let mut machine = Updater::open(
        &settings.root,
        if settings.is_dry_run {
            Access::Read
        } else {
            Access::Once
        },
    )?;
    // First, so that a broken manifest or a server that is away cannot leave an update half done.
    let target =
        resume(&mut machine, settings).and_then(|()| source.read(&Own::of(&machine), &remark));
    let outcome = target.and_then(|target| {
        let terms = Terms::by_hand(source.server());
        let see_through = |machine: &mut Updater, source: &mut Source| match settings.is_dry_run {
            true => Ok(()),
            false => sit_out_trial(machine, source),
        };
        see_through(&mut machine, source)?;
        let outcome = run(&mut machine, &target, settings, &terms)
            .and_then(|outcome| see_through(&mut machine, source).map(|()| outcome));
        let has_failed = outcome.is_err() || machine.owed().is_some();
        let reported =
            (!settings.is_dry_run).then(|| source.report(&Own::of(&machine), has_failed));
        reported
            .and_then(Result::err)
            .inspect(|error| remark(&format!("{error:#}")));
        outcome
    });
    let is_said_otherwise = |happening| {
        matches!(
            happening,
            EventKind::RebootOwed
                | EventKind::DriftFound
                | EventKind::ServiceReloaded
                | EventKind::ServiceRestarted
        )
    };
    machine
        .news
        .iter()
        .filter(|(happening, _)| !is_said_otherwise(*happening))
        .for_each(|(_, message)| remark(message));
    let outcome = outcome?;
    report(&outcome)?;
    end(&mut machine, &outcome)
}

/// Waits for the source to answer again. Fails if the update has been undone meanwhile.
fn sit_out_trial(machine: &mut Updater, source: &mut Source) -> Result<()> {
    let mut failure = None;
    while let Some(awaited) = machine.awaited() {
        if awaited.is_due && source.poll(&Own::of(machine), &|_| {}).is_ok() {
            machine.confirm(awaited)?;
        } else if awaited.is_on_trial || machine.is_suspicious() {
            std::thread::sleep(ON_TRIAL);
            machine.mind_deadline()?;
        } else {
            break;
        }
        failure = failure.or(machine
            .state
            .rejected
            .clone()
            .filter(|it| awaited.is_on_trial && it.doubt.is_some()));
    }
    failure.map_or(Ok(()), |failed| {
        bail!("{}; the update has been undone", failed.reason)
    })
}

fn resume(machine: &mut Updater, settings: &Settings) -> Result<()> {
    if !settings.is_dry_run {
        machine.resume(true)?;
    } else if machine.standing().pending.is_none()
        && let Some(journal) = machine
            .journal
            .take_if(|journal| matches!(journal.phase, Phase::Switched { .. }))
    {
        machine.tell(
            EventKind::Remark,
            format!(
                "{} is still to be verified; this takes for granted that it passes",
                journal.name()
            ),
        );
        machine.state.ledger = journal.next;
    }
    machine.follow_deployment();
    Ok(())
}

/// Reboots if the outcome says so, and fails if the machine is on its way back from a config.
fn end(machine: &mut Updater, outcome: &Outcome) -> Result<()> {
    let returning = machine
        .standing()
        .pending
        .filter(|pending| pending.is_returning);
    if outcome.reboots {
        machine.reboot()?;
    }
    returning.map_or(Ok(()), |pending| {
        bail!(
            "the machine needs a reboot before it can take a config, because {}",
            pending.reason
        )
    })
}

fn run(
    machine: &mut Updater,
    target: &Target,
    settings: &Settings,
    terms: &Terms,
) -> Result<Outcome> {
    machine.set_conduct(&target.revision.pool, &target.conduct);
    machine.aim_at(target.name());
    let standing = machine.standing();
    let mut outcome = Outcome {
        name: target.name().to_owned(),
        ..Outcome::default()
    };
    if machine.awaited().is_some_and(|awaited| awaited.is_on_trial) && !settings.is_dry_run {
        return Ok(outcome);
    }
    let is_interrupted = machine.journal.is_some() && standing.pending.is_none();
    match (&standing.pending, &standing.rejected) {
        (
            Some(PendingReboot {
                is_returning: true, ..
            }),
            _,
        ) => {}
        (_, Some(failed)) if !standing.is_forced => {
            bail!(
                "{} is not tried again, because {}; change the config, or create {FORCE_FILE}",
                failed.name,
                failed.reason
            )
        }
        _ if machine.has(target) && !standing.is_forced && !is_interrupted => {
            keep(machine, target, settings, &mut outcome)?
        }
        _ => update(
            machine,
            target,
            settings,
            terms,
            is_interrupted,
            &mut outcome,
        )?,
    }
    if outcome.need > Need::Nothing {
        return Ok(outcome);
    }
    let pending = machine
        .standing()
        .pending
        .filter(|_| outcome.steps.is_empty() || !settings.is_dry_run);
    if let Some(PendingReboot { reason, .. }) = &pending {
        outcome.action = Action::Reboot;
        outcome.reason = Some(reason.clone());
        outcome.reboot_needed = true;
    }
    if outcome.reboot_needed {
        let is_way_back =
            pending.is_some_and(|pending| pending.is_returning && pending.has_asked_for_reboot);
        let has_leave = terms.leave.up_to == Need::Window || is_way_back;
        let may_reboot = settings.may_reboot
            || terms.leave.has_slot
            || terms.may_get_slot && (is_way_back || !has_leave);
        let obstacle = match reboot::verdict(
            &target.conduct,
            machine.state.rebooted,
            is_way_back,
            Timestamp::now(),
        ) {
            _ if !machine.root.is_running() => Some("the root is offline".to_owned()),
            _ if !machine.can_tell_a_reboot() => Some("a live system is never rebooted".to_owned()),
            _ if !may_reboot => {
                Some("only --reboot, or a slot from the server, makes one".to_owned())
            }
            Verdict::ByHand => Some("the pool's strategy is Never".to_owned()),
            Verdict::NotBefore(time) => {
                Some(format!("the pool's minimum interval ends at {time:.0}"))
            }
            Verdict::Now => None,
        };
        if obstacle.is_none() && !has_leave {
            return Ok(Outcome {
                need: Need::Window,
                ..outcome
            });
        }
        outcome
            .steps
            .extend(obstacle.is_none().then(|| "reboot".to_owned()));
        outcome.reboots = obstacle.is_none() && !settings.is_dry_run;
        outcome.notes.extend(
            obstacle.map(|obstacle| format!("a reboot is needed, and is left to you: {obstacle}")),
        );
    }
    Ok(outcome)
}

/// The jobs that the machine can take. A note names the others.
fn runnable<'a>(machine: &Updater, jobs: &'a [UnitJob], outcome: &mut Outcome) -> &'a [UnitJob] {
    let named: Vec<String> = jobs
        .iter()
        .filter(|job| !job.name.is_empty() && !machine.root.is_running())
        .map(UnitJob::to_string)
        .collect();
    outcome.notes.extend((!named.is_empty()).then(|| {
        format!(
            "the root is offline, so this is not done: {}",
            named.join(", ")
        )
    }));
    if machine.root.is_running() { jobs } else { &[] }
}

fn update(
    machine: &mut Updater,
    target: &Target,
    settings: &Settings,
    terms: &Terms,
    is_interrupted: bool,
    outcome: &mut Outcome,
) -> Result<()> {
    let mut update = machine.prepare(target, machine.standing().is_forced)?;
    let reboots = update.journal.reboot.is_some() && machine.can_tell_a_reboot();
    let proof = if reboots && terms.is_by_hand && terms.probe.is_none() {
        Proof::Checks
    } else {
        terms.proof
    };
    update.journal.trial = machine.trial_of(&update, target, proof, false);
    // A watch that was started by hand is gone after a reboot, and that alone must not roll a good update back.
    if let Some(trial) = &mut update.journal.trial
        && (terms.is_by_hand || trial.is_contact_only)
    {
        trial.probe = terms.probe.clone();
    }
    let is_guarded = update
        .journal
        .trial
        .as_ref()
        .is_some_and(|trial| !trial.is_contact_only);
    let disruption = match target.conduct.strategy {
        Strategy::Never => update.action_without_reboot(),
        Strategy::IfRequired => update.action(),
    };
    let need = Need::of(disruption, is_guarded);
    if need > terms.leave.up_to {
        outcome.need = need;
        return Ok(());
    }
    let journal = &update.journal;
    let mut steps = journal.steps.clone();
    if machine.journal.is_some() {
        // A real run undoes an interrupted update first; one that waits for its reboot is on the disk.
        steps.retain(|path, step| {
            if is_interrupted {
                step.before != step.after
            } else {
                !machine
                    .root
                    .node(path)
                    .is_ok_and(|found| found.satisfies(&step.after))
            }
        });
    }
    outcome.notes.append(&mut update.notes);
    outcome.changes_owed = !journal.next.owed.is_empty();
    let commands = journal.system.as_ref().map_or(&[][..], |it| &it.commands);
    let jobs = runnable(machine, &journal.jobs, outcome);
    outcome.steps = in_words(
        &steps,
        &journal.next.holdings.paths,
        &journal.lines,
        commands,
        jobs,
    );
    outcome.action = update.action();
    outcome.reboot_needed = journal.reboot.is_some();
    outcome.reason = (outcome.action > Action::None).then(|| update.reason());
    if settings.is_dry_run {
        Ok(())
    } else {
        machine.apply(update, false)
    }
}

/// The machine has the revision, so any difference is drift.
fn keep(
    machine: &mut Updater,
    target: &Target,
    settings: &Settings,
    outcome: &mut Outcome,
) -> Result<()> {
    let Some(inspection) = machine.inspect(Some(target))? else {
        return Ok(());
    };
    if machine.reverts() {
        let laid = &inspection.laid;
        let jobs = runnable(machine, &inspection.jobs, outcome);
        outcome.steps = in_words(&laid.steps, &laid.paths, &laid.lines, &[], jobs);
    } else {
        outcome.steps = in_words(
            &machine.owed_steps(&inspection.laid),
            &inspection.laid.paths,
            &[],
            &[],
            &[],
        );
    }
    outcome.changes_owed = !machine.still_owed(&inspection.laid).is_empty();
    if !machine.can_tell_a_reboot() {
        let declared = target.revision.declared().map_err(anyhow::Error::msg)?;
        outcome.reason = system::unmet(&machine.root, &declared.system, None)
            .into_iter()
            .next();
        outcome.reboot_needed = outcome.reason.is_some();
    }
    let finding = match settings.is_dry_run {
        true => machine.judge(&inspection, Vec::new(), None),
        false => {
            machine.guard(inspection, Instant::now());
            machine.watchman.finding().cloned()
        }
    };
    match finding {
        Some(finding) if finding.degrades => bail!(finding.message),
        finding => outcome.notes.extend(finding.map(|finding| finding.message)),
    }
    Ok(())
}
