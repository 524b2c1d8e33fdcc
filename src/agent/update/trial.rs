//! The trial of an update: it is committed only once the pool's checks have passed and the machine
//! can still reach its server.
//!
//! The trial's deadline is in the journal, so whichever process holds the lock at that time rolls
//! the update back.

use std::time::Duration;

use anyhow::{Result, bail};

use super::prepare::Update;
use super::rejection::TIMEOUT_SCORE;
use super::target::Target;
use super::updater::{Updater, uptime};
use crate::agent::os::{checks, recovery};
use crate::agent::state::{CommitCondition, Journal, Phase, Trial};
use crate::api::EventKind;
use crate::model::RolloutGuards;

/// The boots that a trial allows: the update's own, and two that may be chance.
const MAX_BOOTS: u32 = 3;
/// The shortest trial that can see a kubelet renew its Lease, which it does every ten seconds.
const MIN_READINESS_SECONDS: u32 = 20;

/// Which way an update takes the machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum Direction {
    Forward,
    /// The pool is going back to a revision that has worked.
    Rollback,
}

impl Trial {
    /// Sets the deadline, with time for the checks and `extra_time` on top of the trial's length.
    fn set_deadline(&mut self, extra_time: Duration) {
        let check_time: Duration = self.checks.iter().map(|check| check.timeout()).sum();
        let seconds = u64::from(self.seconds) + (check_time + extra_time).as_secs();
        self.until = Some(uptime() + seconds);
    }

    /// Starts the wait for the trial's condition, or stops the clock if the checks were all.
    pub(super) fn await_condition(&mut self) {
        self.is_waiting = self.condition != CommitCondition::Checks;
        self.until = self.is_waiting.then(|| uptime() + u64::from(self.seconds));
    }
}

/// Returns the trial that a pool gives an update, or None if it would test nothing.
///
/// `strongest` is the strongest condition that the caller can confirm. A pool that is not guarded
/// asks only for contact.
pub(super) fn new_trial(guards: &RolloutGuards, strongest: CommitCondition) -> Option<Trial> {
    let is_contact_only = !guards.has_checks();
    let condition = if !guards.requires_contact() {
        CommitCondition::Checks
    } else if is_contact_only && strongest == CommitCondition::Readiness {
        CommitCondition::Contact
    } else {
        strongest
    };
    if is_contact_only && condition == CommitCondition::Checks {
        return None;
    }
    let mut seconds = guards.trial_seconds();
    if condition == CommitCondition::Readiness {
        seconds = seconds.max(MIN_READINESS_SECONDS);
    }
    Some(Trial {
        checks: guards.checks.clone(),
        seconds,
        condition,
        is_contact_only,
        ..Trial::default()
    })
}

impl Updater {
    /// Returns the trial that an update gets. An update that changes nothing gets none, nor does
    /// one to the revision that a rollback would return to.
    pub fn plan_trial(
        &self,
        update: &Update,
        target: &Target,
        strongest: CommitCondition,
        direction: Direction,
    ) -> Option<Trial> {
        let journal = &update.journal;
        let changes_nothing =
            journal.writes_nothing() && journal.jobs.is_empty() && journal.reboot.is_none();
        if changes_nothing || self.state.applied.name() == Some(target.name()) {
            return None;
        }
        let mut trial = new_trial(&target.policy.guards, strongest)?;
        if trial.is_contact_only && !update.could_cut_off() {
            return None;
        }
        if direction == Direction::Rollback {
            trial.is_rollback = true;
            // The checks may be about the very thing that the rollback removes.
            trial.checks.clear();
        }
        trial.is_in_effect = update.is_in_effect_before_reboot();
        trial.boot = self.root.boot_id();
        Some(trial)
    }

    /// Starts `pilotlight-recover.service`, which enforces the deadline if this process dies.
    /// Called once the journal is on disk, before anything is switched.
    pub(super) fn start_watchdog(&mut self, journal: &Journal) -> Result<()> {
        let Some(trial) = &journal.trial else {
            return Ok(());
        };
        if !self.root.is_running() {
            return Ok(());
        }
        match recovery::start(&self.root) {
            // A machine that cannot run the unit must still take updates. This process enforces
            // the deadline too.
            Err(error) if trial.is_contact_only => {
                let message = format!("{error:#}; only this process can roll the update back");
                self.push_event(EventKind::Info, message);
                Ok(())
            }
            result => result,
        }
    }

    /// Starts the trial's clock, unless it is running.
    pub(super) fn start_trial_clock(&mut self, journal: &mut Journal) -> Result<()> {
        match &journal.trial {
            Some(trial) if trial.until.is_none() => {
                self.restart_trial_clock(journal, Duration::ZERO)
            }
            _ => Ok(()),
        }
    }

    /// Starts the trial's clock anew, with `extra_time` for slow work.
    pub(super) fn restart_trial_clock(
        &mut self,
        journal: &mut Journal,
        extra_time: Duration,
    ) -> Result<()> {
        let Some(trial) = &mut journal.trial else {
            return Ok(());
        };
        trial.set_deadline(extra_time);
        self.store.save_journal(journal)
    }

    /// Restarts the trial's clock in a boot that it has not seen. The boots are counted, since a
    /// machine that crashes before its deadline must not get a new one for ever.
    pub(super) fn count_boot(&mut self) {
        let boot = self.root.boot_id();
        let Some(journal) = &mut self.journal else {
            return;
        };
        if !journal.is_switched() {
            return;
        }
        let Some(trial) = &mut journal.trial else {
            return;
        };
        if trial.boot == boot {
            return;
        }
        trial.boot = boot;
        trial.boots += 1;
        trial.is_waiting = false;
        trial.set_deadline(Duration::ZERO);
        if trial.boots > MAX_BOOTS {
            let boots = trial.boots;
            journal.phase = Phase::RollingBack {
                reason: format!("the machine has booted {boots} times during the trial"),
                has_rebooted: true,
            };
        }
        // With a full disk, the deadline still holds for this process.
        _ = self.store.save_journal(journal);
    }

    /// Runs the trial's checks, and returns the first failure.
    pub(super) fn first_failed_check(&mut self, journal: &Journal) -> Option<String> {
        let checks = &journal.trial.as_ref()?.checks;
        for check in checks {
            if check.unit.is_some() && !self.root.is_running() {
                let message = format!("the root is offline, so {check} is not checked");
                self.push_event(EventKind::Info, message);
            }
        }
        checks::run_until_failure(&self.root, checks, true)
    }

    /// Records what the trial still lacks although the server answers. None if nothing is known.
    pub fn set_unmet_condition(&mut self, unmet: Option<&'static str>) {
        self.unmet_condition = unmet;
    }

    /// Rolls back an update whose deadline has passed.
    pub(super) fn expire_trial(&mut self, mut journal: Journal) -> Result<()> {
        let name = journal.subject();
        let Some(trial) = &mut journal.trial else {
            bail!("the journal has no trial")
        };
        let unmet = match self.unmet_condition {
            Some(unmet) => unmet,
            None if !trial.is_waiting => "its services and checks had not finished",
            None if trial.condition == CommitCondition::Contact => {
                "the server had not been reached"
            }
            None => "no agent had reached the API server",
        };
        let reason = format!("at the end of its trial of {} s, {unmet}", trial.seconds);
        let mut has_lost_contact = false;
        if trial.condition != CommitCondition::Checks {
            has_lost_contact = self.unmet_condition.take().is_none();
        }
        trial.has_expired = true;
        trial.may_be_outage = false;
        if has_lost_contact {
            let is_rejected = self.add_failure(&name, TIMEOUT_SCORE);
            trial.may_be_outage = !is_rejected;
            // Whoever made the first reboot cannot reach the machine to make a second.
            journal.has_asked_for_reboot = true;
        }
        self.push_event(EventKind::VerificationFailed, format!("{name}: {reason}"));
        self.roll_back(journal, &reason)
    }
}
