//! How `converge --watch` makes the reboots that no config needs: it takes a slot, as an update
//! does, and keeps that until the next boot.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::permit::{self, RequiredPermit, SlotUse};
use super::{Settings, Source};
use crate::agent::monitor::Monitor;
use crate::agent::state::CommitCondition;
use crate::agent::update::retry::SHUTDOWN_TIMEOUT;
use crate::agent::update::target::Target;
use crate::agent::update::updater::Updater;

#[derive(Default)]
pub(super) struct Reboots {
    /// The boot that the machine was last told to end, and when.
    ordered: Option<(String, Instant)>,
}

impl Reboots {
    /// Whether the machine is shutting down, and so must keep its slot and begin nothing.
    pub fn is_under_way(&self, updater: &Updater) -> bool {
        self.ordered.as_ref().is_some_and(|(boot, at)| {
            Some(boot) == updater.root.boot_id().as_ref() && at.elapsed() < SHUTDOWN_TIMEOUT
        })
    }

    /// Reboots the machine if it wants that. Returns true if it has. The error says what the reboot
    /// waits for.
    pub fn make_if_wanted(
        &mut self,
        source: &Source,
        settings: &Settings,
        monitor: &Monitor,
        target: &Target,
    ) -> Result<bool> {
        let mut updater = monitor.lock();
        let is_busy = updater.journal().is_some() && updater.pending_reboot().is_none();
        let wanted = updater.wanted_reboot().filter(|_| !is_busy);
        drop(updater);
        let Some(wanted) = wanted else {
            return Ok(false);
        };
        let (slot_use, subject) = if wanted.is_os_update {
            (SlotUse::OsUpdate, "the reboot for an OS update")
        } else {
            (SlotUse::Other, "the requested reboot")
        };
        let permit = permit::request(source, monitor, target, RequiredPermit::Window, slot_use);
        let permit = permit.with_context(|| format!("{subject} is waiting"))?;
        ensure!(
            permit.has_slot || settings.may_reboot,
            "{subject} needs --reboot, or a slot from the server"
        );
        let (condition, probe) = match source.server() {
            Some(server) => (CommitCondition::Contact, server.probe()),
            None => (CommitCondition::Checks, None),
        };
        let mut updater = monitor.lock();
        if !updater.make_wanted_reboot(&wanted, condition, probe)? {
            return Ok(false);
        }
        if updater.root.is_running() {
            tracing::info!("making {subject}");
        } else {
            tracing::info!("the root is offline, so {subject} is left to you");
        }
        self.ordered = Some((wanted.boot, Instant::now()));
        Ok(true)
    }
}
