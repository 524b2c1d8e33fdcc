//! What `pilotlight-recover.service` does in a boot that finds a journal.

use std::path::Path;

use anyhow::Result;

use super::host::{Busy, tools};
use super::machine::{Access, Machine};
use crate::net::systemd;

pub(crate) fn run(root: &Path) -> Result<()> {
    let mut machine = Machine::open(root, Access::Once)?;
    let mended = machine.mend_files();
    let running = machine.root.clone();
    drop(machine);
    systemd::notify("READY=1");
    mended?;
    if running.is_running() {
        // It fails if any unit has, which says nothing of ours.
        _ = tools::run(&running, &["systemctl", "is-system-running", "--wait"], tools::MINUTES);
    }
    let mut machine = match Machine::open(root, Access::Once) {
        // An agent has come up, and does the rest.
        Err(error) if error.is::<Busy>() => return Ok(()),
        opened => opened?,
    };
    let outcome = machine.resume(false);
    machine.news.drain(..).for_each(|(_, message)| tracing::info!("{message}"));
    outcome?;
    match machine.standing().pending.filter(|pending| pending.is_returning && pending.has_asked_for_reboot) {
        Some(pending) => {
            tracing::warn!("rebooting, because {}", pending.reason);
            machine.reboot()
        }
        None => Ok(()),
    }
}
