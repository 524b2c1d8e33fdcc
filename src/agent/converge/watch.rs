//! `converge --watch`.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Outcome, Settings, Source, end, resume, run};
use crate::agent::Target;
use crate::agent::keeper::Keeper;
use crate::agent::machine::{Access, Machine};
use crate::agent::retry::{GOING_DOWN, PENDING, Trouble};
use crate::net::shutdown::Signals;
use crate::net::systemd;

/// Runs until a signal comes. It blocks its thread while it works, so an update is never cut short by one.
pub(crate) async fn watch(mut source: Source, settings: &Settings) -> Result<()> {
    let mut signals = Signals::catch()?;
    systemd::notify("READY=1");
    let keeper = Keeper::start(Machine::open(&settings.root, Access::Resident)?)?;
    let (mut target, mut trouble) = (None::<Target>, None::<Trouble>);
    let (mut said, mut last, mut due, mut was_forced) =
        (String::new(), Outcome::default(), Some(Instant::now()), false);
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
        let own_pool = keeper.machine().state.ledger.revision.as_ref().map(|revision| revision.pool.clone());
        match source.poll(own_pool.as_deref(), &|remark| tracing::warn!("{remark}")) {
            Ok(new) => {
                said.clear();
                if new.is_some() {
                    (target, trouble, due) = (new, None, Some(Instant::now()));
                }
            }
            Err(error) => {
                let message = error
                    .downcast_ref::<crate::model::Diagnostics>()
                    .map_or_else(|| format!("{error:#}"), |it| it.summary());
                if std::mem::replace(&mut said, message.clone()) != message {
                    tracing::warn!("the machine stays as it is: {message}");
                }
            }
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
                            outcome.steps.iter().chain(&outcome.notes).for_each(|line| tracing::info!("{line}"));
                            tracing::info!("{}", outcome.summary());
                        }
                        end(&mut machine, &outcome).map(|()| outcome)
                    });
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
