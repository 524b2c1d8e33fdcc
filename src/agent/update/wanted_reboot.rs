//! The reboots that no config needs: one that someone has requested, and one for an OS update.
//!
//! A request is recorded with the boot in which the agent first saw it, and any later boot fulfils
//! it. So a machine reboots once for each request, whichever process restarts on the way.

use anyhow::{Result, bail};

use super::reboot::{Decision, Requester};
use super::updater::Updater;
use crate::agent::state::{CommitCondition, Probe, RebootRequest};
use crate::api::EventKind;
use crate::rollout::WantedReboot;

impl Updater {
    /// Takes the id of the reboot request that stands now, or None if there is none.
    pub fn follow_reboot_request(&mut self, id: Option<&str>) -> Result<()> {
        let recorded = self.state.reboot_request.as_ref();
        let request = match id {
            Some(id) if recorded.is_some_and(|recorded| recorded.id == id) => return Ok(()),
            Some(id) => Some(RebootRequest {
                id: id.to_owned(),
                boot: self.root.boot_id(),
            }),
            None if self.has_open_reboot_request() => None,
            None => return Ok(()),
        };
        self.state.edit().reboot_request = request;
        if let Some(reason) = self.refused_reboot() {
            let message = format!("a reboot has been requested, and is not made: {reason}");
            self.push_event(EventKind::RebootPending, message);
        }
        self.save()
    }

    fn has_open_reboot_request(&self) -> bool {
        let request = self.state.reboot_request.as_ref();
        request.is_some_and(|request| request.boot == self.root.boot_id())
    }

    /// The id of the last reboot request that has been carried out.
    pub fn fulfilled_reboot_request(&self) -> Option<String> {
        let request = self.state.reboot_request.as_ref()?;
        (!self.has_open_reboot_request()).then(|| request.id.clone())
    }

    /// Why the machine will not make the reboot that has been requested.
    pub fn refused_reboot(&self) -> Option<String> {
        if !self.has_open_reboot_request() {
            return None;
        }
        match self.decide_reboot(Requester::Request) {
            Decision::Wait(blocker) => Some(blocker.to_string()),
            Decision::Reboot(_) => None,
        }
    }

    /// Returns the reboot that the machine should get its turn for, if there is one.
    pub fn wanted_reboot(&mut self) -> Option<WantedReboot> {
        let boot = self.root.boot_id()?;
        let is_os_update = !self.has_open_reboot_request();
        let has_begun = self.journal.as_ref().is_some_and(|journal| {
            journal.os_update.is_some()
                && journal.boot.as_ref() == Some(&boot)
                && journal.reboot.is_some()
        });
        if !has_begun {
            if is_os_update && !self.has_untried_os_update() {
                return None;
            }
            if let Decision::Wait(blocker) = self.decide_reboot(requester(is_os_update)) {
                let message = format!("an OS update is ready, and is not booted: {blocker}");
                if is_os_update && self.os_update_warning.record(&message) {
                    self.push_event(EventKind::RebootPending, message);
                }
                return None;
            }
        }
        Some(WantedReboot { boot, is_os_update })
    }

    fn has_untried_os_update(&mut self) -> bool {
        let Some(update) = self.ready_os_update() else {
            return false;
        };
        let failure = self.state.failed_os_update.as_ref();
        failure.is_none_or(|failure| failure.id != update.id())
    }

    /// Makes a wanted reboot, now that the machine has its turn. An OS update that is ready comes
    /// with it, on trial. Returns false if there is no longer a reason to reboot.
    pub fn make_wanted_reboot(
        &mut self,
        wanted: &WantedReboot,
        strongest: CommitCondition,
        probe: Option<Probe>,
    ) -> Result<bool> {
        let approval = match self.decide_reboot(requester(wanted.is_os_update)) {
            Decision::Reboot(approval) => approval,
            Decision::Wait(blocker) => bail!("the machine is not rebooted: {blocker}"),
        };
        self.begin_os_update(strongest, probe)?;
        if self.journal.is_none() {
            if wanted.is_os_update {
                return Ok(false);
            }
            // With no update to try again, this is how a person says that the machine is well.
            self.state.edit().failed_os_update = None;
        }
        self.reboot(approval)?;
        Ok(true)
    }
}

fn requester(is_os_update: bool) -> Requester {
    if is_os_update {
        Requester::OsUpdate
    } else {
        Requester::Request
    }
}
