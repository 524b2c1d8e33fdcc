//! One machine, with what the agent knows of it.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use crate::agent::Target;
use crate::agent::adopt::{self, Predecessor};
use crate::agent::drift::Watchman;
use crate::agent::os::deployments::{self, Deployments};
use crate::agent::os::{Busy, FORCE_FILE, Root, Store};
use crate::agent::state::{AppliedState, Arrears, Failed, Journal, Judge, Phase, State};
use crate::api::EventKind;
use crate::model::{UpdatePolicy, base};
use crate::plan::declared::Revision;

/// Where MCO Lite's Go implementation keeps the time of its last reboot.
const EARLIER_REBOOT: &str = "/var/lib/mco/last-reboot";

/// So long an agent waits at boot for the early unit to let go of the machine.
const RECOVERY: Duration = Duration::from_mins(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Nothing is written or locked.
    Read,
    /// A machine that has no state yet gets none until something is to change.
    Once,
    Resident,
}

pub(crate) struct Updater {
    pub root: Arc<Root>,
    pub store: Store,
    pub state: State,
    pub journal: Option<Journal>,
    /// What has happened and has not been told yet.
    pub news: Vec<(EventKind, String)>,
    pub watchman: Watchman,
    /// The state differs from the one on disk.
    pub is_unsaved: bool,
    /// What kept the trial from ending at the last look, if the server answered.
    pub obstacle: Option<&'static str>,
    /// With the boot that they were read in. What is booted cannot change within one.
    deployments: RefCell<Option<(String, Deployments)>>,
}

/// What the machine's own records say, for deciding what to do next.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct LocalStatus {
    pub current: Option<String>,
    pub is_at_first_boot: bool,
    /// An update that waits for its reboot.
    pub pending: Option<PendingReboot>,
    pub rejected: Option<Failed>,
    pub is_forced: bool,
    /// The pool is guarded, so a lost trial stops it, and `pilotlight retry` starts it again.
    pub is_guarded: bool,
    /// Drift that degrades the machine.
    pub drift: Option<String>,
    /// The revisions that have been written and not committed: the open update's, and the one that it replaces.
    pub uncommitted: Vec<String>,
    /// Why some changes of the revision have not been made yet.
    pub owed: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct PendingReboot {
    pub name: String,
    pub reason: String,
    /// It has been undone, and the reboot is to leave it.
    pub is_returning: bool,
    pub has_asked_for_reboot: bool,
}

impl Updater {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let root = Arc::new(Root::open(path)?);
        let mut store = Store::of(root.clone())?;
        let deadline = Instant::now() + RECOVERY;
        while let Some(Err(error)) = (access == Access::Resident
            || access == Access::Once && store.exists())
        .then(|| store.lock())
        {
            let may_be_recovery = error.is::<Busy>()
                && access == Access::Resident
                && root.is_running()
                && store.has_journal();
            if !may_be_recovery || Instant::now() > deadline {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(500));
        }
        let (stored, mut journal) = store.load()?;
        let is_new = stored.is_none() && journal.is_none();
        let state = stored.unwrap_or_default();
        if journal
            .take_if(|journal| journal.serial <= state.serial)
            .is_some()
            && access != Access::Read
        {
            store.close_journal()?;
        }
        let (news, watchman, deployments) = Default::default();
        let mut machine = Self {
            root,
            store,
            state,
            journal,
            news,
            watchman,
            is_unsaved: false,
            obstacle: None,
            deployments,
        };
        if is_new {
            machine.state.rebooted = machine
                .root
                .text(EARLIER_REBOOT)
                .and_then(|text| text.trim().parse::<Timestamp>().ok());
            if let Some((revision, predecessor)) = adopt::record(&machine.root)? {
                machine.take_over(revision, predecessor)?;
            }
        }
        Ok(machine)
    }

    /// Starts from a revision that something else has put on the machine.
    pub fn take_over(&mut self, revision: Revision, predecessor: Predecessor) -> Result<()> {
        let booted = self
            .deployments()
            .and_then(Result::ok)
            .map(|deployments| deployments.booted);
        self.tell(
            EventKind::Adopted,
            format!("the machine has {} from {predecessor}", revision.name),
        );
        self.state.ledger = adopt::ledger(
            &self.root,
            &self.store,
            revision,
            predecessor,
            booted.as_ref(),
        )?;
        self.is_unsaved = true;
        Ok(())
    }

    pub fn is_surely_ours(&self) -> bool {
        self.state.serial > 0
            || !self.is_unsaved
            || self.state.ledger.arrears == Some(Arrears::FirstBoot)
    }

    /// Whether it was provisioned to join a cluster.
    pub fn takes_base(&self) -> bool {
        self.state.ledger.holdings.paths.contains_key(base::MODULES)
            || self.root.exists(base::REGISTRATION)
    }

    pub fn tell(&mut self, happening: EventKind, message: String) {
        self.news.push((happening, message));
    }

    pub fn save(&mut self) -> Result<()> {
        if self.is_unsaved {
            self.store.save_state(&self.state)?;
            self.is_unsaved = false;
        }
        Ok(())
    }

    /// Frees the contents that were read for a plan.
    pub fn rest(&self) {
        if !self.is_unsaved {
            self.store.withdraw_offers();
        }
    }

    pub fn set_conduct(&mut self, pool: &str, conduct: &UpdatePolicy) {
        // It may have been the check that was wrong, or the trial itself.
        let has_no_trial = !conduct.safety.has_checks() && !conduct.safety.requires_contact();
        let is_outdated = |judge: &Judge| {
            judge.pool == pool && (judge.checks != conduct.safety.checks || has_no_trial)
        };
        let failed = self
            .state
            .rejected
            .take_if(|failed| failed.tried_by.as_ref().is_some_and(is_outdated));
        self.is_unsaved |= failed.is_some();
        self.is_unsaved |= self.state.conduct != *conduct && self.state.ledger.revision.is_some();
        self.state.conduct = conduct.clone();
    }

    /// A rejected revision may be tried again once another has been asked for.
    pub fn aim_at(&mut self, name: &str) {
        self.is_unsaved |= self
            .state
            .rejected
            .take_if(|failed| failed.name != name)
            .is_some();
    }

    /// What is on the disk now, even if it waits for a reboot.
    pub fn live_ledger(&self) -> &AppliedState {
        let switched = self
            .journal
            .as_ref()
            .filter(|journal| matches!(journal.phase, Phase::Switched { .. }));
        switched.map_or(&self.state.ledger, |journal| &journal.next)
    }

    /// Whether the target is on the disk, so that any difference is drift.
    pub fn has(&self, target: &Target) -> bool {
        let ledger = self.live_ledger();
        let wanted = &target.revision;
        let is_it = ledger
            .revision
            .as_ref()
            .is_some_and(|own| (&own.name, &own.content) == (&wanted.name, &wanted.content));
        is_it && ledger.arrears != Some(Arrears::FirstBoot)
    }

    pub fn standing(&self) -> LocalStatus {
        let pending = self.journal.as_ref().and_then(|journal| {
            let (reason, is_returning) = match &journal.phase {
                _ if journal.boot != self.root.boot_id() => return None,
                Phase::Returning { reason } => (reason.clone(), true),
                Phase::Switched { .. } => (journal.reboot.clone()?, false),
                _ => return None,
            };
            Some(PendingReboot {
                name: journal.name().to_owned(),
                reason,
                is_returning,
                has_asked_for_reboot: journal.has_asked_for_reboot,
            })
        });
        LocalStatus {
            current: self.state.ledger.name().map(str::to_owned),
            is_at_first_boot: self.state.ledger.arrears == Some(Arrears::FirstBoot),
            pending,
            rejected: self.state.rejected.clone(),
            is_forced: self.root.exists(FORCE_FILE),
            is_guarded: self.state.conduct.safety.has_checks(),
            drift: self
                .watchman
                .finding()
                .filter(|finding| finding.degrades)
                .map(|finding| finding.message.clone()),
            uncommitted: self.uncommitted(),
            owed: self.owed(),
        }
    }

    fn uncommitted(&self) -> Vec<String> {
        let Some(journal) = &self.journal else {
            return Vec::new();
        };
        let mut names = Vec::from_iter(
            journal
                .replaced
                .iter()
                .map(|replaced| replaced.name().to_owned()),
        );
        if matches!(journal.phase, Phase::Switched { .. }) {
            names.push(journal.name().to_owned());
        }
        names
    }

    /// None for a machine that does not boot from deployments. Only `booted` is sure to be up to date.
    pub fn deployments(&self) -> Option<Result<Deployments>> {
        if !self.root.is_ostree() || self.root.is_live() {
            return None;
        }
        let boot = self.root.boot_id();
        if let Some((_, known)) = self
            .deployments
            .borrow()
            .as_ref()
            .filter(|(then, _)| Some(then) == boot.as_ref())
        {
            return Some(Ok(known.clone()));
        }
        Some(deployments::read(&self.root).inspect(|read| {
            _ = self
                .deployments
                .replace(boot.map(|boot| (boot, read.clone())))
        }))
    }

    /// A rollback, or an update that was not ours, has brought another `/etc`.
    pub fn follow_deployment(&mut self) {
        // If the manager does not answer, the files can still be kept.
        let (Some(Ok(Deployments { booted, all, .. })), None) = (self.deployments(), &self.journal)
        else {
            return;
        };
        let ledger = &mut self.state.ledger;
        if ledger.revision.is_none() || ledger.deployment.as_ref() == Some(&booted.id) {
            return;
        }
        let has_moved = ledger.deployment.is_some();
        ledger.move_to(&booted.id, ledger.holdings.system.clone(), &all);
        self.is_unsaved = true;
        if has_moved {
            ledger.arrears.get_or_insert(Arrears::Deployment);
            self.tell(
                EventKind::Remark,
                format!("the machine has booted another deployment, {}", booted.id),
            );
        }
    }

    /// A live system comes back from a reboot with no memory, and an image that is being built has no boots.
    pub fn can_tell_a_reboot(&self) -> bool {
        self.root.boot_id().is_some() && !self.root.is_live()
    }
}
