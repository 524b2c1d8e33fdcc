//! An update that the OS's own updater has downloaded, in a pool with `osUpdates: Coordinated`.
//!
//! Its reboot gets a journal with no steps. So it is verified, put on trial and rolled back by the
//! same code as a config, even if no agent comes up afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::system;
use super::trial::new_trial;
use super::updater::Updater;
use crate::agent::os::distribution::ZINCATI;
use crate::agent::os::recovery;
use crate::agent::os::updaters::{self, ReadyUpdate};
use crate::agent::state::{CommitCondition, FailedOsUpdate, Journal, Phase, Probe, Staging};
use crate::api::EventKind;
use crate::boot::os_updates;
use crate::model::{OsUpdates, UnitJob, UnitOp};

/// An update may wait for weeks, and the programs that describe it are slow.
const LOOKUP_INTERVAL: Duration = Duration::from_mins(5);

/// The last answer to the question which update is ready.
pub(super) struct Lookup {
    at: Instant,
    boot: Option<String>,
    update: Option<ReadyUpdate>,
}

impl Updater {
    pub fn coordinates_os_updates(&self) -> bool {
        self.state.policy.os_updates == Some(OsUpdates::Coordinated)
    }

    /// Whether Zincati runs on the machine, and is set up to ask this agent before it reboots.
    pub fn must_answer_zincati(&self) -> bool {
        self.coordinates_os_updates()
            && self.root.is_running()
            && self.root.distribution().updaters.contains(&ZINCATI)
    }

    /// Makes the OS's own updaters follow the pool's `osUpdates`.
    pub fn set_up_os_updaters(&mut self) -> Result<()> {
        if !self.coordinates_os_updates() && self.state.failed_os_update.is_some() {
            self.state.edit().failed_os_update = None;
            self.save()?;
        }
        let mut jobs = Vec::new();
        for file in os_updates::files(self.state.policy.os_updates) {
            if !updaters::put_file(&self.root, &file)? {
                continue;
            }
            let operation = match (file.is_off_switch, &file.text) {
                (true, Some(_)) => UnitOp::Stop,
                (true, None) if self.coordinates_os_updates() => UnitOp::Start,
                // An updater that is left to itself again starts with the next boot, if it is enabled.
                (true, None) => continue,
                (false, _) => UnitOp::TryRestart,
            };
            let has_unit = self
                .root
                .exists(&format!("/usr/lib/systemd/system/{}", file.unit));
            if has_unit {
                jobs.push(UnitJob::new(operation, file.unit));
            }
        }
        if jobs.is_empty() || !self.root.is_running() {
            return Ok(());
        }
        self.run_job(&UnitJob::new(UnitOp::DaemonReload, ""))?;
        for job in jobs {
            // The config may have masked the unit.
            if let Err(error) = self.run_job(&job) {
                self.push_event(EventKind::Info, format!("{error:#}"));
            }
        }
        Ok(())
    }

    /// Returns the OS update that waits for a reboot, as of a few minutes ago at most.
    pub(super) fn ready_os_update(&mut self) -> Option<ReadyUpdate> {
        // While an update of our own is open, a staged deployment is that update's.
        let may_have_one = self.coordinates_os_updates()
            && self.journal.is_none()
            && self.state.applied.revision.is_some()
            && updaters::may_have_ready_update(&self.root);
        if !may_have_one {
            self.os_update_lookup = None;
            return None;
        }
        let boot = self.root.boot_id();
        if let Some(lookup) = &self.os_update_lookup
            && lookup.boot == boot
            && lookup.at.elapsed() < LOOKUP_INTERVAL
        {
            return lookup.update.clone();
        }
        let update = updaters::find_ready_update(&self.root).unwrap_or_else(|error| {
            let message = format!("cannot tell whether an OS update is ready: {error:#}");
            self.push_event(EventKind::Info, message);
            None
        });
        self.os_update_lookup = Some(Lookup {
            at: Instant::now(),
            boot,
            update: update.clone(),
        });
        update
    }

    /// Opens the journal for the OS update that is ready at this moment. Returns false if none is.
    ///
    /// `strongest` is the strongest condition of a trial that the caller can confirm.
    pub(super) fn begin_os_update(
        &mut self,
        strongest: CommitCondition,
        probe: Option<Probe>,
    ) -> Result<bool> {
        self.os_update_lookup = None;
        let Some(update) = self.ready_os_update() else {
            return Ok(false);
        };
        let mut trial = new_trial(&self.state.policy.guards, strongest);
        if let Some(trial) = &mut trial {
            trial.boot = self.root.boot_id();
            trial.probe = probe;
        }
        let journal = Journal {
            serial: self.state.serial + 1,
            phase: Phase::Switched {
                has_rerun_jobs: false,
            },
            boot: self.root.boot_id(),
            next: self.state.applied.clone(),
            steps: BTreeMap::new(),
            lines: Vec::new(),
            system: self.staging_of(&update)?,
            jobs: Vec::new(),
            reverse_jobs: Vec::new(),
            reboot: Some("an OS update is ready".to_owned()),
            has_asked_for_reboot: false,
            has_restarted_boot: false,
            units: BTreeSet::new(),
            stuck_since: None,
            trial,
            replaced: None,
            os_update: Some(update.id().to_owned()),
        };
        if self.root.is_running() {
            recovery::install(&self.root, &self.store)?;
        }
        self.save()?;
        self.store.save_journal(&journal)?;
        self.journal = Some(journal);
        Ok(true)
    }

    /// Describes an update as a change of the booted system, which a rollback can undo.
    fn staging_of(&self, update: &ReadyUpdate) -> Result<Option<Staging>> {
        let staging = match update {
            ReadyUpdate::Deployment { booted, staged } => Staging {
                from: Some(booted.clone()),
                to: Some(staged.clone()),
                ..Staging::default()
            },
            ReadyUpdate::Partition { .. } => Staging {
                // Flatcar's command line names the partition, and the hash of its contents.
                from: system::command_line_hash(&self.root),
                reverse_commands: vec![updaters::command_to_boot_this_partition(&self.root)?],
                ..Staging::default()
            },
            ReadyUpdate::InPlace => return Ok(None),
        };
        Ok(Some(staging))
    }

    /// Records that the OS update with this id has failed, so that it is not tried again unasked.
    pub(super) fn reject_os_update(&mut self, id: &str, reason: &str) {
        self.state.edit().failed_os_update = Some(FailedOsUpdate {
            id: id.to_owned(),
            reason: format!("the OS update {id} has failed: {reason}"),
        });
    }

    /// Why the last OS update has failed, if it has.
    pub fn failed_os_update(&self) -> Option<String> {
        let failure = self.state.failed_os_update.as_ref()?;
        Some(failure.reason.clone())
    }
}
