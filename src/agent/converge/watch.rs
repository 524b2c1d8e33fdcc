//! `converge --watch`.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Outcome, Own, Settings, Source, end, resume, run};
use crate::agent::Target;
use crate::agent::keeper::Keeper;
use crate::agent::machine::{Access, Machine};
use crate::agent::retry::{GOING_DOWN, PENDING, Trouble};
use crate::complaint::Complaint;
use crate::model::{AGENT_PATH, Diagnostics};
use crate::net::shutdown::Signals;
use crate::net::systemd;

/// Runs until a signal comes. It blocks its thread while it works, so an update is never cut short by one.
pub(crate) async fn watch(mut source: Source, settings: &Settings) -> Result<()> {
    let mut signals = Signals::catch()?;
    systemd::notify("READY=1");
    let keeper = Keeper::start(Machine::open(&settings.root, Access::Resident)?)?;
    let (mut target, mut trouble) = (None::<Target>, None::<Trouble>);
    let (mut last, mut due, mut was_forced) = (Outcome::default(), Some(Instant::now()), false);
    let [mut of_source, mut of_reports] = <[Complaint; 2]>::default();
    let is_installed_copy =
        std::fs::canonicalize(AGENT_PATH).is_ok_and(|path| std::env::current_exe().is_ok_and(|own| own == path));
    loop {
        if target.is_none() {
            // The machine is mended and guarded from its own records, however long the source is away.
            let resumed = due.take_if(|due| *due <= Instant::now()).map(|_| resume(&mut keeper.machine(), settings));
            if let Some(Err(error)) = resumed {
                tracing::warn!("{error:#}");
                due = Some(Instant::now() + PENDING);
            }
            keeper.suspend(false);
        }
        let own = Own::of(&keeper.machine());
        let polled = source.poll(&own, &|remark| tracing::warn!("{remark}"));
        let is_answered = polled.is_ok();
        of_source.about(polled.as_ref().err().map(|error| {
            let message =
                error.downcast_ref::<Diagnostics>().map_or_else(|| format!("{error:#}"), Diagnostics::summary);
            format!("the machine stays as it is: {message}")
        }));
        if let Ok(Some(new)) = polled {
            (target, trouble, due) = (Some(new), None, Some(Instant::now()));
        }
        {
            let mut machine = keeper.machine();
            let is_forced = machine.standing().is_forced;
            let is_due = !std::mem::replace(&mut was_forced, is_forced) && is_forced
                || due.is_some_and(|due| due <= Instant::now());
            if let Some(target) = target.as_ref().filter(|_| is_due) {
                let outcome = resume(&mut machine, settings)
                    .and_then(|()| run(&mut machine, target, settings))
                    .and_then(|outcome| {
                        if std::mem::replace(&mut last, outcome.clone()) != outcome {
                            outcome.log();
                        }
                        end(&mut machine, &outcome).map(|()| outcome)
                    });
                trouble.take_if(|_| outcome.is_ok());
                due = match outcome {
                    Ok(outcome) if outcome.reboots => Some(Instant::now() + GOING_DOWN),
                    Ok(_) => machine.standing().pending.map(|_| Instant::now() + PENDING),
                    Err(error) => {
                        tracing::warn!("{}: {error:#}", target.name());
                        trouble = Some(Trouble::after(trouble.take(), target.name(), &error, true, Instant::now()));
                        trouble.as_ref().map(|trouble| trouble.retry_at)
                    }
                };
                machine.rest();
                keeper.look_again();
            }
            machine.news.drain(..).for_each(|(_, message)| tracing::info!("{message}"));
        }
        if is_answered {
            let own = Own::of(&keeper.machine());
            of_reports.about(source.report(&own, trouble.is_some()).err().map(|error| format!("{error:#}")));
        }
        // A job could not restart this unit, since systemd would wait for the update that waits for the job.
        if is_installed_copy
            && !std::env::current_exe().is_ok_and(|own| own.exists())
            && keeper.machine().journal.is_none()
        {
            tracing::info!("{AGENT_PATH} has been replaced, so this process ends, for systemd to start the new one");
            keeper.stop();
            return Ok(());
        }
        tokio::select! {
            () = tokio::time::sleep(source.interval()) => {}
            () = keeper.has_looked.notified() => {}
            _ = signals.next(Duration::ZERO) => {
                keeper.stop();
                return Ok(());
            }
        }
    }
}

impl Outcome {
    pub(super) fn log(&self) {
        self.steps.iter().chain(&self.notes).chain([&self.summary()]).for_each(|line| tracing::info!("{line}"));
    }

    pub fn summary(&self) -> String {
        let cost = self
            .reason
            .as_ref()
            .map_or_else(|| self.action.to_string(), |reason| format!("{} ({reason})", self.action));
        match self.steps.len() {
            0 if !self.reboot_needed => format!("{}: nothing to do", self.name),
            1 => format!("{}: 1 step; action: {cost}", self.name),
            count => format!("{}: {count} steps; action: {cost}", self.name),
        }
    }
}
