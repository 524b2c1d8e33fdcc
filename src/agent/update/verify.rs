//! Checks, after a reboot, that the machine runs what the open update asked for.

use anyhow::{Context, Result};

use super::updater::Updater;
use super::{jobs, system};
use crate::agent::os::deployments::Deployments;
use crate::agent::os::switch::Side;
use crate::agent::os::systemd;
use crate::agent::state::{Journal, Staging};
use crate::api::EventKind;
use crate::plan::desired_state::DesiredState;

/// A staged deployment that is lost more often than this is not lost by chance.
const MAX_LOST_DEPLOYMENTS: u32 = 2;

pub(super) enum Verification {
    Passed,
    /// The staged deployment is gone, so the journal waits for its reboot again.
    DeploymentLost,
    /// The deployment that the OS's own updater staged is gone. It will stage another.
    OsUpdateLost,
    /// The update has to be rolled back, for this reason.
    Failed(String),
}

impl Updater {
    /// Checks the booted system, the units and the pool's checks. An error means that the result
    /// cannot be known yet.
    pub(super) fn verify(&mut self, journal: &mut Journal) -> Result<Verification> {
        let deployments = match self.deployments() {
            Some(Ok(deployments)) => Some(deployments),
            Some(Err(error)) if journal.system.is_some() => return Err(error),
            _ => None,
        };
        if let Some(staging) = &mut journal.system
            && let Some(deployments) = &deployments
            && staging.from.as_ref() == Some(&deployments.booted.id)
        {
            return match check_old_deployment(staging, deployments) {
                Some(failure) => Ok(Verification::Failed(failure.to_owned())),
                None if journal.os_update.is_some() => Ok(Verification::OsUpdateLost),
                None => self.await_reboot_again(journal),
            };
        }
        if journal.os_update.is_some()
            && let Some(staging) = &journal.system
            && deployments.is_none()
            && staging.from == system::command_line_hash(&self.root)
        {
            let failure = "the machine runs its old release, so the new one did not boot";
            return Ok(Verification::Failed(failure.to_owned()));
        }

        let revision = journal.next.revision.as_ref();
        let revision = revision.context("the journal has no revision")?;
        let desired = revision.desired_state().map_err(anyhow::Error::msg)?;
        let booted = deployments.as_ref().map(|deployments| &deployments.booted);
        let unmet = system::unmet_settings(&self.root, &desired.system, booted);
        if journal.system.is_some() && !unmet.is_empty() {
            return Ok(Verification::Failed(unmet.join(", and ")));
        }
        self.switch_files(Side::After, journal)?;
        if self.root.is_running()
            && let Some(failure) = self.first_failed_unit(journal, &desired)?
        {
            return Ok(Verification::Failed(failure));
        }
        if let Some(failure) = self.first_failed_check(journal) {
            return Ok(Verification::Failed(failure));
        }

        // After an OS update, `follow_deployment` does this, and has the new /etc checked too.
        if let Some(Deployments { booted, all, .. }) = deployments
            && journal.os_update.is_none()
            && journal.next.deployment.as_ref() != Some(&booted.id)
        {
            let previous_system = self.state.applied.managed.system.clone();
            journal.next.move_to(&booted.id, previous_system, &all);
        }
        Ok(Verification::Passed)
    }

    fn await_reboot_again(&mut self, journal: &mut Journal) -> Result<Verification> {
        let message = "the staged deployment was lost, as in a power cut, and is staged again";
        self.push_event(EventKind::Info, message.to_owned());
        journal.boot = self.root.boot_id();
        journal.has_asked_for_reboot = false;
        self.store.save_journal(journal)?;
        Ok(Verification::DeploymentLost)
    }

    /// Starts and stops the units that the config gives a state, and returns the first failure
    /// among those and the journal's units.
    fn first_failed_unit(
        &mut self,
        journal: &Journal,
        desired: &DesiredState,
    ) -> Result<Option<String>> {
        for job in jobs::for_unit_states(&self.root, desired)? {
            if let Err(error) = self.run_job(&job) {
                return Ok(Some(format!("{error:#}")));
            }
        }
        systemd::first_failure(&self.root, journal.units.iter().map(String::as_str))
    }
}

/// For a machine that has booted its old deployment again. Returns why the update has failed, or
/// None if the staged deployment was only lost, which this counts.
fn check_old_deployment(staging: &mut Staging, deployments: &Deployments) -> Option<&'static str> {
    if let Some(staged) = &staging.to {
        if deployments.all.contains(staged) {
            return Some("the machine runs its old deployment, so the new one did not boot");
        }
        staging.to = None;
        staging.losses += 1;
    }
    if staging.losses > MAX_LOST_DEPLOYMENTS {
        return Some(
            "the staged deployment was lost again; see `journalctl -b -1 -u \
             ostree-finalize-staged`",
        );
    }
    None
}
