//! `converge --watch`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::permit::{self, Leave, Need};
use super::{Outcome, Own, Server, Settings, Source, Terms, end, resume, run};
use crate::agent::Target;
use crate::agent::monitor::Monitor;
use crate::agent::state::Proof;
use crate::agent::update::retry::{Backoff, GOING_DOWN, ON_TRIAL, PENDING};
use crate::agent::update::updater::{Access, Updater};
use crate::model::{AGENT_PATH, Diagnostics};
use crate::sys::shutdown::Signals;
use crate::sys::systemd;
use crate::sys::warn_once::WarnOnce;

struct Watcher<'a> {
    source: Source,
    settings: &'a Settings,
    keeper: Arc<Monitor>,
    target: Option<Target>,
    trouble: Option<Backoff>,
    last: Outcome,
    /// When to run next.
    due: Option<Instant>,
    /// What the last run stopped for. Until that is granted, no plan is made again.
    need: Need,
    was_forced: bool,
    of_source: WarnOnce,
    of_leave: WarnOnce,
}

/// Runs until a signal comes. It blocks its thread while it works, so an update is never cut short by one.
pub(crate) async fn watch(source: Source, settings: &Settings) -> Result<()> {
    let mut signals = Signals::catch()?;
    systemd::notify("READY=1");
    let keeper = Monitor::start(Updater::open(&settings.root, Access::Resident)?)?;
    let (target, trouble, last, need, was_forced, of_source, of_leave, mut of_reports) =
        Default::default();
    let due = Some(Instant::now());
    let shared = keeper.clone();
    let mut watcher = Watcher {
        source,
        settings,
        keeper: shared,
        target,
        trouble,
        last,
        due,
        need,
        was_forced,
        of_source,
        of_leave,
    };
    let is_installed_copy = std::fs::canonicalize(AGENT_PATH)
        .is_ok_and(|path| std::env::current_exe().is_ok_and(|own| own == path));
    loop {
        watcher.mend();
        let is_answered = watcher.poll();
        watcher.work();
        keeper
            .machine()
            .news
            .drain(..)
            .for_each(|(_, message)| tracing::info!("{message}"));
        if is_answered {
            WarnOnce::about(
                &mut of_reports,
                watcher.report().err().map(|error| format!("{error:#}")),
            );
        }
        // A job could not restart this unit, since systemd would wait for the update that waits for the job.
        if is_installed_copy
            && !std::env::current_exe().is_ok_and(|own| own.exists())
            && keeper.machine().journal.is_none()
        {
            tracing::info!(
                "{AGENT_PATH} has been replaced, so this process ends, for systemd to start the new one"
            );
            break;
        }
        let is_on_trial = keeper
            .machine()
            .awaited()
            .is_some_and(|awaited| awaited.is_on_trial);
        tokio::select! {
            () = tokio::time::sleep(if is_on_trial { ON_TRIAL } else { watcher.source.interval() }) => {}
            () = keeper.has_looked.notified() => {}
            _ = signals.next(Duration::ZERO) => break,
        }
    }
    keeper.stop();
    Ok(())
}

impl Watcher<'_> {
    /// The machine is mended and guarded from its own records, however long the source is away.
    fn mend(&mut self) {
        if self.target.is_none() {
            let is_due = self.due.take_if(|due| *due <= Instant::now()).is_some();
            if let Some(Err(error)) =
                is_due.then(|| resume(&mut self.keeper.machine(), self.settings))
            {
                tracing::warn!("{error:#}");
                self.due = Some(Instant::now() + PENDING);
            }
            self.keeper.suspend(false);
        }
    }

    /// True if the source has answered, which is all that a trial waits for.
    fn poll(&mut self) -> bool {
        let (own, awaited) = {
            let machine = self.keeper.machine();
            (
                Own::of(&machine),
                machine.awaited().filter(|awaited| awaited.is_due),
            )
        };
        let polled = self.source.poll(&own, &|remark| tracing::warn!("{remark}"));
        self.of_source.about(polled.as_ref().err().map(|error| {
            let message = error
                .downcast_ref::<Diagnostics>()
                .map_or_else(|| format!("{error:#}"), Diagnostics::summary);
            format!("the machine stays as it is: {message}")
        }));
        let Ok(new) = polled else { return false };
        if new.is_some() {
            self.target = new;
            self.trouble = None;
            self.due = Some(Instant::now());
            self.need = Need::Nothing;
        }
        if let Some(Err(error)) = awaited.map(|awaited| self.keeper.machine().confirm(awaited)) {
            tracing::warn!("{error:#}");
        }
        true
    }

    fn work(&mut self) {
        let is_forced = self.keeper.machine().standing().is_forced;
        if std::mem::replace(&mut self.was_forced, is_forced) != is_forced
            && (is_forced || self.need > Need::Nothing)
        {
            self.due = Some(Instant::now());
            self.need = Need::Nothing;
        }
        if self.keeper.machine().awaited().is_some() {
            self.due = Some(Instant::now());
            self.need = Need::Nothing;
            return;
        }
        if self.due.is_some_and(|due| due <= Instant::now()) {
            self.run(Leave::default());
        }
        let Some(target) = self.target.as_ref().filter(|_| self.need > Need::Nothing) else {
            return;
        };
        let asked = permit::ask(&self.source, &self.keeper, target, self.need);
        self.of_leave.about(
            asked
                .as_ref()
                .err()
                .map(|error| format!("{} waits: {error:#}", target.name())),
        );
        if let Ok(leave) = asked {
            self.run(leave);
        }
    }

    fn run(&mut self, leave: Leave) {
        let Some(target) = &self.target else { return };
        let mut machine = self.keeper.machine();
        let is_served = self.source.server().is_some();
        let proof = if is_served {
            Proof::Contact
        } else {
            Proof::Checks
        };
        let probe = self.source.server().and_then(Server::probe);
        let terms = Terms {
            leave,
            proof,
            probe,
            may_get_slot: is_served,
            ..Terms::default()
        };
        let outcome = resume(&mut machine, self.settings)
            .and_then(|()| run(&mut machine, target, self.settings, &terms))
            .and_then(|outcome| {
                if outcome.need == Need::Nothing
                    && std::mem::replace(&mut self.last, outcome.clone()) != outcome
                {
                    outcome.log();
                }
                end(&mut machine, &outcome).map(|()| outcome)
            });
        self.need = outcome
            .as_ref()
            .map_or(Need::Nothing, |outcome| outcome.need);
        let now = Instant::now();
        self.due = match outcome {
            // A retry that has only got as far as asking has not mended anything.
            Ok(_) if self.need > Need::Nothing => machine.standing().pending.map(|_| now + PENDING),
            Ok(outcome) => {
                self.trouble = None;
                let pending = machine.standing().pending.map(|_| now + PENDING);
                if outcome.reboots {
                    Some(now + GOING_DOWN)
                } else {
                    machine.awaited().map(|_| now).or(pending)
                }
            }
            Err(error) => {
                tracing::warn!("{}: {error:#}", target.name());
                self.trouble = Some(Backoff::after(
                    self.trouble.take(),
                    target.name(),
                    &error,
                    true,
                    now,
                ));
                self.trouble.as_ref().map(|trouble| trouble.retry_at)
            }
        };
        machine.rest();
        self.keeper.look_again();
    }

    fn report(&mut self) -> Result<()> {
        let own = Own::of(&self.keeper.machine());
        let has_failed = self.trouble.is_some() || self.keeper.machine().owed().is_some();
        let reported = self.source.report(&own, has_failed);
        self.target
            .iter()
            .try_for_each(|target| permit::give_back(&self.source, &self.keeper, target))
            .and(reported)
    }
}

impl Outcome {
    pub(super) fn log(&self) {
        self.steps
            .iter()
            .chain(&self.notes)
            .chain([&self.summary()])
            .for_each(|line| tracing::info!("{line}"));
    }

    pub fn summary(&self) -> String {
        let cost = self.reason.as_ref().map_or_else(
            || self.action.to_string(),
            |reason| format!("{} ({reason})", self.action),
        );
        let owed = if self.changes_owed {
            "; some changes are still owed"
        } else {
            ""
        };
        match self.steps.len() {
            0 if !self.reboot_needed && !self.changes_owed => {
                format!("{}: nothing to do", self.name)
            }
            1 => format!("{}: 1 step; action: {cost}{owed}", self.name),
            count => format!("{}: {count} steps; action: {cost}{owed}", self.name),
        }
    }
}
