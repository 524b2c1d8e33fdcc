//! `Updater`: the machine's stored state and open update, loaded into memory under their lock.
//!
//! This file opens them and answers questions about them. The steps of an update are methods of
//! `Updater` too, in the files beside this one; no code outside this folder can change the state
//! or the journal except through methods.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

use super::describe::summarize;
use super::drift_tracker::DriftTracker;
use super::os_update::Lookup;
use super::progress::{PendingCommit, UpdateState};
use super::pull::Pull;
use super::target::Target;
use super::tracked_state::TrackedState;
use crate::agent::adopt::{self, Predecessor};
use crate::agent::os::deployments::{self, Deployment, Deployments};
use crate::agent::os::{Busy, FORCE_FILE, Root, Store};
use crate::agent::state::{AppliedState, BlameDeadline, CatchUp, Journal, Rejection, Slot};
use crate::api::EventKind;
use crate::model::base;
use crate::plan::desired_state::Revision;
use crate::sys::warn_once::WarnOnce;

/// Where MCO Lite's Go implementation keeps the time of its last reboot.
const MCO_LITE_LAST_REBOOT: &str = "/var/lib/mco/last-reboot";

/// How long an agent waits at boot for `pilotlight-recover.service` to release the lock.
const RECOVERY_TIMEOUT: Duration = Duration::from_mins(4);
const LOCK_POLL: Duration = Duration::from_millis(500);

/// How a process opens the state directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum Access {
    /// Nothing is written or locked.
    Read,
    /// Access for one run. A machine that has no state yet gets none until something is to change.
    Once,
    /// Access for an agent that keeps running. It creates the directory and locks it at once.
    Resident,
}

pub(in crate::agent) struct Updater {
    pub root: Arc<Root>,
    pub store: Store,
    pub state: TrackedState,
    pub drift: DriftTracker,
    /// The open update.
    pub(super) journal: Option<Journal>,
    /// What the trial still lacked when the server last answered.
    pub(super) unmet_condition: Option<&'static str>,
    /// The OS image that was last pulled for an update that has not begun.
    pub(super) last_pull: Option<Pull>,
    pub(super) os_update_lookup: Option<Lookup>,
    /// Why the OS update that is ready was last said not to be applied.
    pub(super) os_update_warning: WarnOnce,
    /// The events that have not been logged or sent yet.
    events: Vec<(EventKind, String)>,
    cached_deployments: RefCell<Option<CachedDeployments>>,
}

/// What is booted cannot change within one boot, so it is read once in each.
struct CachedDeployments {
    boot: String,
    deployments: Deployments,
}

/// A summary of the machine's own records, from which a driver decides what to do next.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::agent) struct LocalStatus {
    /// The committed revision.
    pub current: Option<String>,
    /// The revision is applied only as far as Ignition can apply it.
    pub is_at_first_boot: bool,
    pub pending: Option<PendingReboot>,
    pub rejected: Option<Rejection>,
    /// The force file exists.
    pub is_forced: bool,
    /// The pool is guarded: a failed trial stops it, and `pilotlight retry` starts it again.
    pub is_guarded: bool,
    /// Drift that degrades the machine.
    pub drift: Option<String>,
    /// The revisions that are written and not committed: the open update's, and the one that it
    /// replaces.
    pub uncommitted: Vec<String>,
    /// Why some changes of the revision have not been made yet.
    pub owed: Option<String>,
}

/// An update that waits for a reboot.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::agent) struct PendingReboot {
    /// The update's revision.
    pub name: String,
    pub reason: String,
    /// The update has been rolled back, and the reboot is to return to the old system.
    pub is_rollback: bool,
    pub has_asked_for_reboot: bool,
}

/// The seconds since the boot. Deadlines use this, since a machine that is cut off may have its
/// wall clock set to anything.
pub(super) fn uptime() -> u64 {
    let seconds = clock_gettime(ClockId::Boottime).tv_sec;
    seconds.try_into().unwrap_or_default()
}

impl Updater {
    /// Loads the state of the machine at `path`. A machine that has none is adopted from the
    /// records that Ignition or another operator has left.
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let root = Arc::new(Root::open(path)?);
        let mut store = Store::new(root.clone())?;
        lock_store(&root, &mut store, access)?;
        let (stored_state, mut journal) = store.load()?;
        let is_new = stored_state.is_none() && journal.is_none();
        let state = stored_state.unwrap_or_default();
        let committed_journal = journal.take_if(|journal| journal.serial <= state.serial);
        if committed_journal.is_some() && access != Access::Read {
            store.delete_journal()?;
        }
        let mut updater = Self {
            root,
            store,
            state: TrackedState::saved(state),
            drift: DriftTracker::default(),
            journal,
            unmet_condition: None,
            last_pull: None,
            os_update_lookup: None,
            os_update_warning: WarnOnce::default(),
            events: Vec::new(),
            cached_deployments: RefCell::default(),
        };
        if is_new {
            updater.state.edit_in_memory().last_reboot = mco_lite_last_reboot(&updater.root);
            if let Some((revision, predecessor)) = adopt::recorded_revision(&updater.root)? {
                updater.adopt(revision, predecessor)?;
            }
        }
        Ok(updater)
    }

    /// Starts from a revision that something else has put on the machine.
    pub fn adopt(&mut self, revision: Revision, predecessor: Predecessor) -> Result<()> {
        let booted = self.booted_deployment();
        let message = format!("adopted {} from {predecessor}", revision.name);
        self.push_event(EventKind::Adopted, message);
        let applied = adopt::applied_state(
            &self.root,
            &self.store,
            revision,
            predecessor,
            booted.as_ref(),
        )?;
        self.state.edit().applied = applied;
        Ok(())
    }

    /// False only for a machine that has just been adopted from another operator, whose daemon
    /// may still be running.
    pub fn is_known_to_be_managed(&self) -> bool {
        self.state.serial > 0
            || self.state.is_saved()
            || self.state.applied.catch_up == Some(CatchUp::FirstBoot)
    }

    /// Whether the machine was provisioned to join a cluster, and so takes the base config that
    /// runs the kubelet.
    pub fn takes_base(&self) -> bool {
        self.state.applied.managed.paths.contains_key(base::MODULES)
            || self.root.exists(base::REGISTRATION)
    }

    /// Queues an event, for the driver to log or send.
    pub fn push_event(&mut self, kind: EventKind, message: String) {
        self.events.push((kind, message));
    }

    pub fn event_count(&self) -> usize {
        self.events.len()
    }

    pub fn take_events(&mut self) -> Vec<(EventKind, String)> {
        std::mem::take(&mut self.events)
    }

    /// Writes the queued events to the log, and forgets them.
    pub fn log_events(&mut self) {
        for (_, message) in self.take_events() {
            tracing::info!("{message}");
        }
    }

    /// Writes the state if it has changed.
    pub fn save(&mut self) -> Result<()> {
        self.state.save(&mut self.store)
    }

    /// Frees the contents that were read for a plan, unless an unsaved state still names them.
    pub fn release_memory(&self) {
        if self.state.is_saved() {
            self.store.clear_staged();
        }
    }

    /// Records the update slot that the machine holds, or that it holds none.
    pub fn save_slot(&mut self, slot: Option<Slot>) -> Result<()> {
        if self.state.slot != slot {
            self.state.edit().slot = slot;
        }
        self.save()
    }

    /// The journal of the open update.
    pub fn journal(&self) -> Option<&Journal> {
        self.journal.as_ref()
    }

    pub fn update_state(&self) -> UpdateState {
        match &self.journal {
            Some(journal) => UpdateState::new(journal, self.root.boot_id().as_deref()),
            None => UpdateState::Idle,
        }
    }

    /// The answer from the server that the machine waits for, if there is one.
    pub fn pending_commit(&self) -> Option<PendingCommit> {
        let has_blame_deadline = self.blame_deadline().is_some();
        self.update_state()
            .pending_commit(has_blame_deadline, uptime())
    }

    /// Whether an update is on trial, and waits only for an answer from the server.
    pub fn is_on_trial(&self) -> bool {
        self.pending_commit()
            .is_some_and(|pending| pending.is_on_trial)
    }

    pub(super) fn blame_deadline(&self) -> Option<&BlameDeadline> {
        self.state.rejected.as_ref()?.blame_deadline.as_ref()
    }

    /// What is on the disk now: the open update's revision if it is written, or else the
    /// committed one.
    pub fn live_state(&self) -> &AppliedState {
        match &self.journal {
            Some(journal) if journal.is_switched() => &journal.next,
            _ => &self.state.applied,
        }
    }

    /// Replaces the record of what is on the disk now. Writes only if the record differs, or if
    /// contents that it lacked are at hand now.
    pub fn save_live_state(&mut self, applied: AppliedState) -> Result<()> {
        let has_changed = applied != *self.live_state();
        self.store.persist_referenced(&applied)?;
        if has_changed {
            match &mut self.journal {
                Some(journal) if journal.is_switched() => {
                    journal.next = applied;
                    self.store.save_journal(journal)?;
                }
                _ => self.state.edit().applied = applied,
            }
        }
        self.save()
    }

    /// For a dry run: treats a written update that waits for no reboot as committed.
    pub fn assume_verified(&mut self) {
        if self.pending_reboot().is_some() {
            return;
        }
        let Some(journal) = self.journal.take_if(|journal| journal.is_switched()) else {
            return;
        };
        let message = format!(
            "{} has not been verified yet; this plan assumes that it passes",
            journal.name()
        );
        self.push_event(EventKind::Info, message);
        self.state.edit_in_memory().applied = journal.next;
    }

    /// Whether the target is on the disk, so that any difference is drift.
    pub fn has_applied(&self, target: &Target) -> bool {
        let live = self.live_state();
        let Some(revision) = &live.revision else {
            return false;
        };
        revision.name == target.revision.name
            && revision.content == target.revision.content
            && live.catch_up != Some(CatchUp::FirstBoot)
    }

    /// Whether the force file exists, which asks to forget failures, write everything and reboot.
    pub fn is_forced(&self) -> bool {
        self.root.exists(FORCE_FILE)
    }

    /// Summarises the machine's records.
    pub fn status(&self) -> LocalStatus {
        let degrading_drift = self.drift.finding().filter(|finding| finding.degrades);
        LocalStatus {
            current: self.state.applied.name().map(str::to_owned),
            is_at_first_boot: self.state.applied.catch_up == Some(CatchUp::FirstBoot),
            pending: self.pending_reboot(),
            rejected: self.state.rejected.clone(),
            is_forced: self.is_forced(),
            is_guarded: self.state.policy.guards.has_checks(),
            drift: degrading_drift.map(|finding| finding.message.clone()),
            uncommitted: self.uncommitted_revisions(),
            owed: self.owed_changes(),
        }
    }

    /// The reboot that the open update, or its rollback, waits for.
    pub fn pending_reboot(&self) -> Option<PendingReboot> {
        let journal = self.journal.as_ref()?;
        let pending = |reason: String| PendingReboot {
            name: journal.name().to_owned(),
            reason,
            is_rollback: false,
            has_asked_for_reboot: journal.has_asked_for_reboot,
        };
        match self.update_state() {
            UpdateState::OnTrial(_) | UpdateState::AwaitingReboot(_) => {
                journal.reboot.clone().map(pending)
            }
            UpdateState::AwaitingRollbackReboot { reason, .. } => Some(PendingReboot {
                is_rollback: true,
                ..pending(reason)
            }),
            _ => None,
        }
    }

    /// Why some changes of the live revision have not been made yet, if there are any.
    pub fn owed_changes(&self) -> Option<String> {
        let reasons: Vec<String> = self.live_state().owed.values().cloned().collect();
        if reasons.is_empty() {
            None
        } else {
            Some(summarize(&reasons))
        }
    }

    fn uncommitted_revisions(&self) -> Vec<String> {
        let mut names = Vec::new();
        if let Some(journal) = &self.journal {
            if let Some(replaced) = &journal.replaced {
                names.push(replaced.name().to_owned());
            }
            if journal.is_switched() {
                names.push(journal.name().to_owned());
            }
        }
        names
    }

    /// The machine's ostree deployments, or None if it does not boot from any. Only `booted` is
    /// sure to be up to date.
    pub(super) fn deployments(&self) -> Option<Result<Deployments>> {
        if !self.root.is_ostree() || self.root.is_live() {
            return None;
        }
        let boot = self.root.boot_id();
        if let Some(cached) = &*self.cached_deployments.borrow()
            && Some(&cached.boot) == boot.as_ref()
        {
            return Some(Ok(cached.deployments.clone()));
        }
        let result = deployments::read(&self.root);
        if let Ok(deployments) = &result {
            let deployments = deployments.clone();
            let cached = boot.map(|boot| CachedDeployments { boot, deployments });
            self.cached_deployments.replace(cached);
        }
        Some(result)
    }

    /// The booted ostree deployment, if there is one and it can be read.
    pub fn booted_deployment(&self) -> Option<Deployment> {
        let deployments = self.deployments()?.ok()?;
        Some(deployments.booted)
    }

    /// Notices that another deployment has booted with its own `/etc`, after an ostree rollback
    /// or an OS update that the agent did not make.
    pub fn follow_deployment(&mut self) {
        // If rpm-ostree or bootc does not answer, the files can still be managed.
        let Some(Ok(Deployments { booted, all, .. })) = self.deployments() else {
            return;
        };
        let applied = &self.state.applied;
        if self.journal.is_some()
            || applied.revision.is_none()
            || applied.deployment.as_ref() == Some(&booted.id)
        {
            return;
        }
        let applied = &mut self.state.edit().applied;
        let has_moved = applied.deployment.is_some();
        applied.move_to(&booted.id, applied.managed.system.clone(), &all);
        if has_moved {
            applied.catch_up.get_or_insert(CatchUp::Deployment);
            let message = format!("the machine has booted another deployment, {}", booted.id);
            self.push_event(EventKind::Info, message);
        }
    }

    /// Whether the agent can tell afterwards that the machine has rebooted. A live system comes
    /// back with no memory, and an image that is being built has no boots.
    pub fn can_detect_reboot(&self) -> bool {
        self.root.boot_id().is_some() && !self.root.is_live()
    }
}

/// Takes the state directory's lock, if `access` calls for that.
fn lock_store(root: &Root, store: &mut Store, access: Access) -> Result<()> {
    let needs_lock = match access {
        Access::Read => false,
        Access::Once => store.exists(),
        Access::Resident => true,
    };
    if !needs_lock {
        return Ok(());
    }
    let deadline = Instant::now() + RECOVERY_TIMEOUT;
    while let Err(error) = store.lock() {
        let may_be_recovering = error.is::<Busy>()
            && access == Access::Resident
            && root.is_running()
            && store.has_journal();
        if !may_be_recovering || Instant::now() > deadline {
            return Err(error);
        }
        std::thread::sleep(LOCK_POLL);
    }
    Ok(())
}

fn mco_lite_last_reboot(root: &Root) -> Option<Timestamp> {
    root.text(MCO_LITE_LAST_REBOOT)?.trim().parse().ok()
}
