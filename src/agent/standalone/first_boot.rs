//! What `pilotlight-first-boot.service` does before the kubelet starts: all that Ignition cannot, and the reboot for it.
//!
//! The machine is not in service yet, so it needs neither a drain nor anyone's leave. It asks no server.

use anyhow::Result;

use super::{Settings, Terms, end, resume, run};
use crate::agent::Target;
use crate::agent::os::Busy;
use crate::agent::update::retry::GOING_DOWN;
use crate::agent::update::updater::{Access, Updater};

pub(crate) fn first_boot(settings: &Settings) -> Result<()> {
    let mut machine = match Updater::open(&settings.root, Access::Once) {
        Err(error) if error.is::<Busy>() => return Ok(()),
        opened => opened?,
    };
    let is_due = |machine: &Updater| {
        let standing = machine.standing();
        let is_its_own = machine
            .journal
            .as_ref()
            .is_none_or(|open| Some(open.name()) == standing.current.as_deref());
        standing.is_at_first_boot && is_its_own && standing.rejected.is_none()
    };
    if !is_due(&machine) {
        return Ok(());
    }
    let outcome = resume(&mut machine, settings).and_then(|()| {
        let is_on_its_way_back = machine
            .standing()
            .pending
            .is_some_and(|pending| pending.is_returning);
        let own = machine
            .state
            .ledger
            .revision
            .clone()
            .filter(|_| is_due(&machine) || is_on_its_way_back);
        own.map(|revision| {
            run(
                &mut machine,
                &Target::own(revision),
                settings,
                &Terms::by_hand(None),
            )
        })
        .transpose()
    });
    machine
        .news
        .drain(..)
        .for_each(|(_, message)| tracing::info!("{message}"));
    let Some(outcome) = outcome? else {
        return Ok(());
    };
    outcome.log();
    let ended = end(&mut machine, &outcome);
    if outcome.reboots {
        // The kubelet starts when this ends.
        std::thread::sleep(GOING_DOWN);
    }
    ended
}
