//! An update on trial is committed only once its checks have passed and the machine is in touch again.
//!
//! Its deadline is in the journal, so whichever process has the machine then takes the update back.

use std::time::Duration;

use anyhow::{Result, bail};
use rustix::time::{ClockId, clock_gettime};

use super::prepare::{Target, Update};
use super::updater::Updater;
use crate::agent::os::{checks, recovery};
use crate::agent::state::{Doubt, Failed, Journal, Judge, Phase, Probe, Proof, Trial};
use crate::api::EventKind;

/// A network that is being taken down may answer for a moment yet.
const SETTLING_SECONDS: u64 = 2;
/// The update's own reboot, and two that may be chance.
const MAX_BOOTS: u32 = 3;
/// A kubelet renews its Lease every ten seconds.
const LEAST_SECONDS_FOR_READINESS: u32 = 20;
/// An outage may cause either of these. Two silences are no chance, nor are four minutes of failing to write or download.
const SILENCE: u32 = 4;
const FAILED_SWITCH: u32 = 1;
const GUILT: u32 = 8;
/// In a pool that is not guarded, contact that returns later than this after a rollback is the end of an outage.
const BLAME_SECONDS: u32 = 300;

/// What the machine waits to hear.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct PendingCommit {
    pub proof: Proof,
    /// An answer that is asked for from now on counts.
    pub is_due: bool,
    /// Otherwise it has been undone, and an answer tells whether it was to blame.
    pub is_on_trial: bool,
}

/// A machine that is cut off may have its clock set to anything; this one only runs on.
fn uptime() -> u64 {
    clock_gettime(ClockId::Boottime)
        .tv_sec
        .try_into()
        .unwrap_or_default()
}

impl Trial {
    fn arm(&mut self, further: Duration) {
        let checks: Duration = self.checks.iter().map(|check| check.timeout()).sum();
        self.until = Some(uptime() + u64::from(self.seconds) + (checks + further).as_secs());
    }
}

impl Journal {
    pub(crate) fn is_waiting(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.is_waiting)
    }
}

impl Updater {
    /// An update that changes nothing has none, nor has one to the revision that it would go back to.
    ///
    /// `proof` is the most that the caller can show. A pool that is not guarded asks only for contact.
    pub(crate) fn trial_of(
        &self,
        update: &Update,
        target: &Target,
        proof: Proof,
        is_way_back: bool,
    ) -> Option<Trial> {
        let safety = &target.conduct.safety;
        let journal = &update.journal;
        let is_idle =
            journal.writes_nothing() && journal.jobs.is_empty() && journal.reboot.is_none();
        if is_idle || self.state.ledger.name() == Some(target.name()) {
            return None;
        }
        let is_contact_only = !safety.has_checks();
        let proof = match proof {
            _ if !safety.requires_contact() => Proof::Checks,
            Proof::Readiness if is_contact_only => Proof::Contact,
            proof => proof,
        };
        if is_contact_only && (proof == Proof::Checks || !update.could_cut_off()) {
            return None;
        }
        let least_seconds = if proof == Proof::Readiness {
            LEAST_SECONDS_FOR_READINESS
        } else {
            0
        };
        Some(Trial {
            // They may be about the very thing that is being taken away.
            checks: if is_way_back {
                Vec::new()
            } else {
                safety.checks.clone()
            },
            seconds: safety.trial_seconds().max(least_seconds),
            proof,
            is_way_back,
            is_contact_only,
            is_in_effect: update.is_in_effect_before_reboot(),
            boot: self.root.boot_id(),
            ..Trial::default()
        })
    }

    /// The journal is on disk, and nothing has been switched yet.
    pub(crate) fn post_watchdog(&mut self, journal: &Journal) -> Result<()> {
        let Some(trial) = &journal.trial else {
            return Ok(());
        };
        if !self.root.is_running() {
            return Ok(());
        }
        match recovery::start(&self.root) {
            // A machine that cannot run the unit must still take updates. This process minds the deadline too.
            Err(error) if trial.is_contact_only => {
                self.tell(
                    EventKind::Remark,
                    format!("{error:#}; only this process can roll the update back"),
                );
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Starts the clock unless it runs. With `further` time, it is started anew.
    pub(crate) fn arm(&mut self, journal: &mut Journal, further: Option<Duration>) -> Result<()> {
        let Some(trial) = journal
            .trial
            .as_mut()
            .filter(|it| it.until.is_none() || further.is_some())
        else {
            return Ok(());
        };
        trial.arm(further.unwrap_or_default());
        self.store.save_journal(journal)
    }

    /// A machine that crashes before its deadline must not get a new one for ever.
    pub(crate) fn count_the_boot(&mut self) {
        let boot = self.root.boot_id();
        let Some(journal) = self
            .journal
            .as_mut()
            .filter(|it| matches!(it.phase, Phase::Switched { .. }))
        else {
            return;
        };
        let Some(trial) = journal.trial.as_mut().filter(|trial| trial.boot != boot) else {
            return;
        };
        trial.boot = boot;
        trial.boots = trial.boots + 1;
        trial.is_waiting = false;
        trial.arm(Duration::ZERO);
        if trial.boots > MAX_BOOTS {
            let reason = format!(
                "the machine has booted {} times during the trial",
                trial.boots
            );
            journal.phase = Phase::Undoing {
                reason,
                has_rebooted: true,
            };
        }
        // With a full disk, the deadline still holds for this process.
        _ = self.store.save_journal(journal);
    }

    pub(crate) fn failed_check(&mut self, journal: &Journal) -> Option<String> {
        let checks = &journal.trial.as_ref()?.checks;
        for check in checks
            .iter()
            .filter(|check| check.unit.is_some() && !self.root.is_running())
        {
            self.news.push((
                EventKind::Remark,
                format!("the root is offline, so {check} is not checked"),
            ));
        }
        checks::first_failure(&self.root, checks, true)
    }

    /// All is written and started. It is committed unless it waits for a reboot or for an answer.
    pub(crate) fn conclude(&mut self, journal: &mut Journal) -> Result<()> {
        if let Some(trial) = &mut journal.trial {
            trial.is_waiting = trial.proof != Proof::Checks;
            trial.until = trial
                .is_waiting
                .then(|| uptime() + u64::from(trial.seconds));
        }
        if !journal.is_waiting() {
            journal.replaced = None;
        }
        self.obstacle = None;
        if journal.reboot.is_some() || journal.is_waiting() {
            self.store.save_journal(journal)
        } else {
            self.commit(journal)
        }
    }

    /// That of the update which is on the disk, if its clock runs.
    fn running_trial(&self) -> Option<(&Trial, u64)> {
        let journal = self
            .journal
            .as_ref()
            .filter(|journal| matches!(journal.phase, Phase::Switched { .. }))?;
        let trial = journal
            .trial
            .as_ref()
            .filter(|trial| trial.boot == self.root.boot_id())?;
        Some((trial, trial.until?))
    }

    /// How many seconds are left of the trial, or are over.
    pub(crate) fn seconds_left(&self) -> Option<i64> {
        self.running_trial()?.1.checked_signed_diff(uptime())
    }

    pub(crate) fn awaited(&self) -> Option<PendingCommit> {
        let Some(journal) = self
            .journal
            .as_ref()
            .filter(|journal| !self.is_only_awaiting_reboot(journal))
        else {
            let doubt = self.state.rejected.as_ref()?.doubt.as_ref();
            return doubt.map(|_| PendingCommit {
                proof: Proof::Contact,
                is_due: true,
                is_on_trial: false,
            });
        };
        let (trial, until) = self.running_trial().filter(|(trial, _)| trial.is_waiting)?;
        let proof = if journal.needs_its_reboot() {
            Proof::Contact
        } else {
            trial.proof
        };
        let is_due = uptime() + u64::from(trial.seconds) >= until + SETTLING_SECONDS;
        Some(PendingCommit {
            proof,
            is_due,
            is_on_trial: true,
        })
    }

    fn doubt(&self, journal: &Journal) -> Option<Doubt> {
        let trial = journal.trial.as_ref().filter(|trial| trial.is_in_doubt)?;
        let seconds = if trial.is_contact_only {
            trial.seconds.min(BLAME_SECONDS)
        } else {
            trial.seconds
        };
        Some(Doubt {
            boot: self.root.boot_id(),
            until: uptime() + u64::from(seconds),
        })
    }

    fn weighs_enough(&mut self, name: &str, weight: u32) -> bool {
        let earlier = self
            .state
            .suspect
            .take()
            .filter(|(its, _)| its == name)
            .map_or(0, |(_, earlier)| earlier);
        let total = earlier.saturating_add(weight);
        self.state.suspect = (total < GUILT).then(|| (name.to_owned(), total));
        self.is_unsaved = true;
        total >= GUILT
    }

    /// For an update that is being undone: it is not tried again, unless its failure may pass.
    pub(crate) fn judge_failure(&mut self, journal: &Journal, reason: &str, has_rebooted: bool) {
        let is_lost = match &journal.trial {
            Some(trial) if trial.is_contact_only => trial.has_expired,
            Some(trial) if trial.is_way_back => trial.is_in_doubt,
            Some(_) => {
                journal.phase != Phase::Switching
                    || self.weighs_enough(journal.name(), FAILED_SWITCH)
            }
            None => false,
        };
        if !is_lost && !has_rebooted {
            return;
        }
        let has_judged = |trial: &&Trial| !trial.is_way_back && (is_lost || !trial.is_contact_only);
        let tried = journal
            .trial
            .as_ref()
            .filter(has_judged)
            .zip(journal.next.revision.as_ref());
        let tried_by = tried.map(|(trial, revision)| Judge {
            pool: revision.pool.clone(),
            checks: trial.checks.clone(),
        });
        let name = journal.name().to_owned();
        let reason = reason.to_owned();
        let doubt = self.doubt(journal);
        self.state.rejected = Some(Failed {
            name,
            reason,
            doubt,
            tried_by,
        });
        self.is_unsaved = true;
    }

    /// Its time counts from when the machine is back.
    pub(crate) fn renew_doubt(&mut self, journal: &Journal) -> Result<()> {
        if let Some((doubt, failed)) = self.doubt(journal).zip(self.state.rejected.as_mut()) {
            failed.doubt = Some(doubt);
            self.is_unsaved = true;
        }
        self.save()
    }

    /// Whether the update that was undone would be blamed, were there an answer now.
    pub(crate) fn is_suspicious(&self) -> bool {
        let doubt = self
            .state
            .rejected
            .as_ref()
            .and_then(|failed| failed.doubt.as_ref());
        doubt.is_some_and(|doubt| doubt.boot == self.root.boot_id() && uptime() <= doubt.until)
    }

    pub(crate) fn probe(&self) -> Option<&Probe> {
        self.running_trial()?.0.probe.as_ref()
    }

    /// What was awaited has come. Another thread may have ended the trial since.
    pub(crate) fn confirm(&mut self, awaited: PendingCommit) -> Result<()> {
        if self.awaited() != Some(awaited) {
            return Ok(());
        }
        let mut journal = match &self.journal {
            Some(journal) if awaited.is_on_trial => journal.clone(),
            _ => return self.settle_doubt(),
        };
        if journal.reboot.is_some() {
            journal.stop_the_clock();
            journal.replaced = None;
            self.store.save_journal(&journal)?;
        } else {
            self.commit(&journal)?;
        }
        self.keep_if_open(journal);
        Ok(())
    }

    fn settle_doubt(&mut self) -> Result<()> {
        let is_to_blame = self.is_suspicious();
        if let Some(failed) = self.state.rejected.take_if(|_| !is_to_blame) {
            let message = format!(
                "{} is not blamed, since going back did not end the silence",
                failed.name
            );
            self.tell(EventKind::Remark, message);
        }
        self.state
            .rejected
            .iter_mut()
            .for_each(|failed| failed.doubt = None);
        self.is_unsaved = true;
        self.save()
    }

    /// Takes back an update whose time is up, and carries on with that where it has been held up.
    pub(crate) fn mind_deadline(&mut self) -> Result<()> {
        let is_overdue = self.seconds_left().is_some_and(|left| left < 0);
        let Some(mut journal) = self.journal.take_if(|_| is_overdue) else {
            let is_undoing =
                |it: &Journal| it.trial.is_some() && matches!(it.phase, Phase::Undoing { .. });
            return if self.journal.as_ref().is_some_and(is_undoing) {
                self.resume(false)
            } else {
                Ok(())
            };
        };
        let name = journal.name().to_owned();
        let Some(trial) = &mut journal.trial else {
            bail!("the journal has lost its trial")
        };
        let obstacle = self
            .obstacle
            .unwrap_or(match (trial.is_waiting, trial.proof) {
                (false, _) => "its services and checks had not been seen through",
                (true, Proof::Contact) => "the server had not been reached",
                (true, _) => "no agent had reached the API server",
            });
        let reason = format!("at the end of its trial of {} s, {obstacle}", trial.seconds);
        let is_silence = trial.proof != Proof::Checks && self.obstacle.take().is_none();
        trial.has_expired = true;
        trial.is_in_doubt = is_silence && !self.weighs_enough(&name, SILENCE);
        // Whoever made the first reboot cannot reach the machine for a second.
        journal.has_asked_for_reboot |= is_silence;
        self.tell(
            EventKind::VerificationFailed,
            format!("{}: {reason}", journal.name()),
        );
        self.undo(journal, reason)
    }

    /// A trial has been lost after a reboot of ours. The way back needs one more, and nobody may be there to allow it.
    pub(crate) fn must_reboot_alone(&self) -> bool {
        let is_tried = self
            .journal
            .as_ref()
            .is_some_and(|journal| journal.trial.is_some());
        is_tried
            && self
                .standing()
                .pending
                .is_some_and(|it| it.is_returning && it.has_asked_for_reboot)
    }

    /// Whether a trial may yet need something done to the machine in this boot.
    pub(crate) fn needs_minding(&self) -> bool {
        self.journal
            .as_ref()
            .is_some_and(|journal| match (&journal.phase, &journal.trial) {
                (_, None) => false,
                (Phase::Switched { .. }, Some(trial)) => {
                    trial.until.is_some() || trial.boot != self.root.boot_id()
                }
                (Phase::Returning { .. }, _) => self.must_reboot_alone(),
                _ => true,
            })
    }
}
