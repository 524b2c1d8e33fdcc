//! Finds what someone else has changed, and puts it back or reports it.
//!
//! The revision is laid out anew from the machine's own records, so this needs no network.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::desired::{Laid, Supply};
use super::os::switch::{self, Side};
use super::os::watch::Interest;
use super::state::{AppliedState, Arrears, FsEntry, Phase, Step};
use super::update::prepare::{Target, of_drift, ordered, summary};
use super::update::updater::Updater;
use super::update::{grub, system};
use crate::api::EventKind;
use crate::document::quoted;
use crate::model::{Drift, UnitJob, UnitOp};
use crate::plan::DisruptionRules;
use crate::plan::declared::{PathSpec, Revision};

/// So many repairs of one path are made at once. One is forgotten for each `FORGETTING`.
const PATIENCE: f64 = 8.0;
const FORGETTING: Duration = Duration::from_mins(5);
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(30);

/// What is remembered from one look to the next.
#[derive(Default)]
pub(super) struct Watchman {
    finding: Option<Finding>,
    /// By path: how many repairs count against it, and when the last was.
    repairs: HashMap<String, (f64, Instant)>,
    pub repaired: u64,
    /// The reloads and restarts that repairs have called for, and that have not succeeded yet.
    owed_jobs: Vec<UnitJob>,
}

/// What is wrong and stays so.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Finding {
    pub message: String,
    pub degrades: bool,
}

pub(super) struct Inspection {
    revision: Revision,
    pub laid: Laid,
    pub jobs: Vec<UnitJob>,
    /// What only an update with a reboot would mend.
    pub unmet: Vec<String>,
}

impl Watchman {
    pub fn finding(&self) -> Option<&Finding> {
        self.finding.as_ref()
    }

    pub fn forget(&mut self) {
        self.finding = None;
        self.owed_jobs.clear();
    }

    /// How much longer a path is left to whatever keeps changing it.
    fn pause(&self, path: &str, now: Instant) -> Option<Duration> {
        let (count, last) = self
            .repairs
            .get(path)
            .filter(|(count, _)| *count > PATIENCE)?;
        let pause = FIRST_PAUSE
            .mul_f64((count - PATIENCE).min(16.0).exp2())
            .min(LONGEST_PAUSE);
        (*last + pause).checked_duration_since(now)
    }

    fn count(&mut self, path: &str, now: Instant) {
        let left =
            |(count, last): &(f64, Instant)| count - (now - *last).div_duration_f64(FORGETTING);
        let count = self.repairs.get(path).map_or(0.0, left).max(0.0) + 1.0;
        self.repairs.retain(|_, repairs| left(repairs) > 0.0);
        self.repairs.insert(path.to_owned(), (count, now));
        self.repaired += 1;
    }
}

fn describe(path: &str, Step { before, after }: &Step) -> String {
    let what = match (before, after) {
        (FsEntry::Absent, _) => "is missing",
        (_, FsEntry::Absent) => "should not be there",
        (FsEntry::File { sha256: found, .. }, FsEntry::File { sha256, .. }) if found == sha256 => {
            "has another mode or owner"
        }
        (FsEntry::Directory(_), FsEntry::Directory(_)) => "has another mode or owner",
        _ => "has been changed",
    };
    format!("{} {what}", quoted(path))
}

/// The disk is as it was laid out.
fn settle(ledger: &mut AppliedState, laid: &mut Laid) {
    ledger.holdings.paths = std::mem::take(&mut laid.paths);
    ledger.holdings.accounts = laid.accounts.clone();
    ledger
        .arrears
        .take_if(|arrears| *arrears == Arrears::Deployment);
}

impl Inspection {
    fn differences(&self) -> Vec<String> {
        let lines = self.laid.lines.iter().map(|line| {
            format!(
                "the line of {} in {} has been changed",
                quoted(&line.name),
                line.file
            )
        });
        self.laid
            .steps
            .iter()
            .map(|(path, step)| describe(path, step))
            .chain(lines)
            .collect()
    }
}

impl Updater {
    /// None if there is nothing to hold the machine against. `target` must be the revision that it has.
    pub(super) fn inspect(&self, target: Option<&Target>) -> Result<Option<Inspection>> {
        let ledger = self.live_ledger();
        let is_at_rest = self.journal.as_ref().is_none_or(|journal| {
            journal.boot == self.root.boot_id()
                && matches!(
                    journal.phase,
                    Phase::Switched { .. } | Phase::Returning { .. }
                )
        });
        let revision = target
            .map(|target| &target.revision)
            .or(ledger.revision.as_ref());
        let Some(revision) = revision.filter(|_| is_at_rest) else {
            return Ok(None);
        };
        let mut declared = revision.declared().map_err(|fault| anyhow!(fault))?;
        // What Ignition could not do is not drift, and waits for its update.
        if ledger.arrears == Some(Arrears::FirstBoot) {
            declared.system = Default::default();
            declared
                .paths
                .retain(|_, declaration| *declaration != PathSpec::Absent);
        }
        let laid = self.lay_out(
            ledger,
            None,
            &declared,
            target.map_or(&Supply::default(), |target| &target.supply),
        )?;
        let contents = |sha256: &str| self.store.bytes(sha256).ok();
        let pricing = DisruptionRules {
            old: Some(&declared),
            new: &declared,
            conduct: &self.state.conduct,
            contents: &contents,
        };
        let mut jobs: Vec<UnitJob> = laid
            .entries
            .iter()
            .filter_map(|entry| of_drift(pricing, entry))
            .flat_map(|change| change.jobs)
            .collect();
        jobs.extend(
            laid.steps
                .keys()
                .any(|path| path.ends_with(grub::DROP_IN))
                .then(|| UnitJob::new(UnitOp::Run, grub::PROGRAM)),
        );
        let booted = self
            .deployments()
            .and_then(Result::ok)
            .map(|deployments| deployments.booted);
        let unmet = if self.journal.is_none() && self.can_tell_a_reboot() {
            system::unmet(&self.root, &declared.system, booted.as_ref())
        } else {
            Vec::new()
        };
        Ok(Some(Inspection {
            revision: revision.clone(),
            jobs: ordered(jobs, &laid.steps),
            laid,
            unmet,
        }))
    }

    /// Whether drift is put back. After a change of deployment it always is, since nobody meant it.
    pub(super) fn reverts(&self) -> bool {
        self.state.conduct.drift == Drift::Revert
            || self.live_ledger().arrears == Some(Arrears::Deployment)
    }

    /// Acts on an inspection by the policy. Gives what to watch, and when a pause ends.
    pub(super) fn guard(
        &mut self,
        mut inspection: Inspection,
        now: Instant,
    ) -> (Interest, Option<Duration>) {
        let interest = std::mem::take(&mut inspection.laid.interest);
        let mut fights = Vec::new();
        let mut pause = None;
        let mut fault = self.make_owed_changes(&mut inspection.laid).err();
        if self.reverts() {
            let mut paths: Vec<String> = inspection
                .laid
                .steps
                .keys()
                .chain(inspection.laid.lines.iter().map(|line| &line.file))
                .cloned()
                .collect();
            paths.dedup();
            for path in paths {
                if let Some(left) = self.watchman.pause(&path, now) {
                    fights.push(format!(
                        "something keeps changing {}, so it is put back less and less often",
                        quoted(&path)
                    ));
                    inspection.laid.steps.remove(&path);
                    inspection.laid.displaced.remove(&path);
                    inspection.laid.lines.retain(|line| line.file != path);
                    pause = Some(pause.map_or(left, |other: Duration| other.min(left)));
                } else {
                    self.watchman.count(&path, now);
                }
            }
        }
        let mut finding = self.judge(&inspection, fights.clone(), None);
        // After a failure, a repair would record the owed changes as made.
        if fault.is_none() {
            fault = self
                .repair(&mut inspection)
                .and_then(|()| self.run_owed_jobs())
                .err();
        }
        if let Some(error) = fault {
            finding = self.judge(&inspection, fights, Some(format!("{error:#}")));
        }
        if let Some(new) = finding
            .as_ref()
            .filter(|_| finding != self.watchman.finding)
        {
            self.tell(EventKind::DriftFound, new.message.clone());
        }
        self.watchman.finding = finding;
        (interest, pause)
    }

    /// What is left once the policy has been followed. Under `Revert`, only what cannot be put back degrades.
    pub(super) fn judge(
        &self,
        inspection: &Inspection,
        fights: Vec<String>,
        fault: Option<String>,
    ) -> Option<Finding> {
        let unmet = inspection
            .unmet
            .iter()
            .map(|unmet| format!("{unmet}, which the force file or the next config mends"));
        let mut lasting: Vec<String> = fault
            .into_iter()
            .chain(inspection.laid.faults.clone())
            .chain(unmet)
            .collect();
        let degrades = match self.state.conduct.drift {
            Drift::Revert => !lasting.is_empty(),
            drift => drift == Drift::Degrade,
        };
        lasting.extend(inspection.laid.lapses.values().cloned());
        lasting.extend(if self.reverts() {
            fights
        } else {
            inspection.differences()
        });
        (!lasting.is_empty()).then(|| Finding {
            message: format!("the machine has drifted: {}", summary(&lasting)),
            degrades,
        })
    }

    /// It needs no journal: each step only brings back what the records have, and the next look finds what is left.
    fn repair(&mut self, inspection: &mut Inspection) -> Result<()> {
        let differences = inspection.differences();
        let Inspection {
            revision,
            laid,
            jobs,
            ..
        } = inspection;
        let mut ledger = AppliedState {
            revision: Some(revision.clone()),
            fetched: laid.fetched.clone(),
            ..self.live_ledger().clone()
        };
        if differences.is_empty() || !self.reverts() {
            if differences.is_empty() && laid.faults.is_empty() {
                settle(&mut ledger, laid);
            }
            return self.record(ledger);
        }
        // An original is on record before it is replaced, and until it is back.
        ledger.holdings.paths.extend(
            laid.paths
                .iter()
                .filter(|(path, _)| !self.live_ledger().holdings.paths.contains_key(*path))
                .map(|(path, held)| (path.clone(), held.clone())),
        );
        ledger
            .holdings
            .accounts
            .users
            .extend(laid.accounts.users.clone());
        ledger
            .holdings
            .accounts
            .groups
            .extend(laid.accounts.groups.clone());
        self.record(ledger.clone())?;
        let mut message = format!("{}; it is put back", summary(&differences));
        for (path, sha256) in &laid.displaced {
            // A full disk, or a file that is still being written, must not stop the repair.
            if let Ok(kept) = self.store.keep_displaced(path, sha256) {
                message += &format!("; what was there is kept as {kept}");
            }
        }
        self.store
            .keep(laid.steps.values().filter_map(|step| step.after.sha256()))?;
        switch::to(
            Side::After,
            &self.root,
            &self.store,
            &laid.steps,
            &laid.lines,
        )?;
        settle(&mut ledger, laid);
        self.record(ledger)?;
        self.tell(EventKind::DriftRepaired, message);
        if self.root.is_running() {
            self.watchman.owed_jobs.retain(|owed| !jobs.contains(owed));
            self.watchman.owed_jobs.append(jobs);
        }
        Ok(())
    }

    /// A job that fails stays owed, since the next look finds the files right and would not ask for it again.
    fn run_owed_jobs(&mut self) -> Result<()> {
        while let Some(job) = self.watchman.owed_jobs.first().cloned() {
            self.run(&job)?;
            self.watchman.owed_jobs.remove(0);
        }
        Ok(())
    }

    /// Writes only if something differs, or if contents that were lacking are at hand now.
    pub(super) fn record(&mut self, ledger: AppliedState) -> Result<()> {
        let is_news = ledger != *self.live_ledger();
        self.store.keep_all_of(&ledger)?;
        match self
            .journal
            .as_mut()
            .filter(|journal| matches!(journal.phase, Phase::Switched { .. }))
        {
            Some(journal) if is_news => {
                journal.next = ledger;
                self.store.save_journal(journal)?;
            }
            None if is_news => (self.state.ledger, self.is_unsaved) = (ledger, true),
            _ => {}
        }
        self.save()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_keeps_changing_is_left_alone_for_longer_and_longer_and_then_forgiven() {
        let mut watchman = Watchman::default();
        let mut now = Instant::now();
        let mut pauses = Vec::new();
        for _ in 0..12 {
            watchman.count("/etc/a", now);
            let pause = watchman.pause("/etc/a", now).unwrap_or_default();
            pauses.push(pause.as_secs());
            now += pause;
        }
        assert_eq!(pauses[..8], [0; 8]);
        assert!(pauses[8..].is_sorted(), "{pauses:?}");
        assert!(pauses[8] >= 10, "{pauses:?}");
        assert!(pauses[11] > 60, "{pauses:?}");
        assert_eq!(watchman.pause("/etc/b", now), None);
        now += Duration::from_hours(2);
        watchman.count("/etc/a", now);
        assert_eq!(watchman.pause("/etc/a", now), None);
    }
}
