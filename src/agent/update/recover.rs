//! What `pilotlight-recover.service` does in a boot that finds a journal, and for as long as an update is on trial.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::updater::{Access, Updater};
use crate::agent::HttpClient;
use crate::agent::os::{Busy, command};
use crate::agent::state::Probe;
use crate::sys::systemd;
use crate::sys::warn_once::WarnOnce;

const TICK: Duration = Duration::from_secs(2);
/// An agent that has not acted so long after the deadline hangs.
const GRACE_SECONDS: i64 = 60;

pub(crate) fn run(root: &Path) -> Result<()> {
    let mended =
        take(root).and_then(|machine| machine.map_or(Ok(()), |mut machine| machine.mend_files()));
    systemd::notify("READY=1");
    let mut said = WarnOnce::default();
    said.about(mended.err().map(|error| format!("{error:#}")));
    await_the_boot(&Updater::open(root, Access::Read)?);
    loop {
        let outcome = look(root);
        match outcome {
            Ok(true) => return Ok(()),
            _ if !Updater::open(root, Access::Read)?.needs_minding() => return outcome.map(drop),
            _ => said.about(outcome.err().map(|error| format!("{error:#}"))),
        }
        std::thread::sleep(TICK);
    }
}

/// None if an agent has the machine, and does the work.
fn take(root: &Path) -> Result<Option<Updater>> {
    match Updater::open(root, Access::Once) {
        Err(error) if error.is::<Busy>() => Ok(None),
        opened => opened.map(Some),
    }
}

fn await_the_boot(machine: &Updater) {
    let half = machine
        .seconds_left()
        .map(|left| Duration::from_secs(left.max(0).unsigned_abs() / 2));
    if machine.root.is_running() {
        // It fails if any unit has, which says nothing of ours.
        let patience = half.unwrap_or(Duration::MAX).min(command::MINUTES);
        _ = command::run(
            &machine.root,
            &["systemctl", "is-system-running", "--wait"],
            patience,
        );
    }
}

/// True once it has asked for a reboot. While there is only waiting to do, the machine is left free for an agent.
fn look(root: &Path) -> Result<bool> {
    let seen = Updater::open(root, Access::Read)?;
    let left = seen.seconds_left().unwrap_or_default();
    let answers = |it: &Probe| {
        HttpClient::trusting(it.authorities.as_deref().map(str::as_bytes))
            .get(&it.url, &[])
            .is_ok()
    };
    let awaited = seen.awaited().filter(|_| left >= 0);
    let answered = awaited.filter(|awaited| awaited.is_due && seen.probe().is_some_and(answers));
    if seen.journal.is_none() || awaited.is_some() && answered.is_none() {
        return Ok(false);
    }
    let Some(mut machine) = take(root)? else {
        if let Some(holder) = (left < -GRACE_SECONDS)
            .then(|| seen.store.end_holder())
            .flatten()
        {
            tracing::warn!(
                "process {holder} has held the machine past the end of a trial, and has been killed"
            );
        }
        return Ok(false);
    };
    let confirmed = answered.map_or(Ok(()), |awaited| machine.confirm(awaited));
    let outcome = confirmed
        .and(machine.mind_deadline())
        .and_then(|()| machine.resume(false));
    machine
        .news
        .drain(..)
        .for_each(|(_, message)| tracing::info!("{message}"));
    match machine
        .standing()
        .pending
        .filter(|pending| pending.is_returning && pending.has_asked_for_reboot)
    {
        Some(pending) => {
            tracing::warn!("rebooting, because {}", pending.reason);
            machine.reboot().map(|()| true)
        }
        None => outcome.map(|()| false),
    }
}
