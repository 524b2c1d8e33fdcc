//! The Host's half of a claim, and the changes that a claim makes to a Host's state.
//!
//! `docs/formats.md` describes what is stored. `machines` decides which change is made when.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::progress::{HostState, Install, InstallStage};
use super::service::Parked;
use crate::model::Identifier;
use crate::rollout::HostOutage;

/// The install request of a claim ends with the claim, or else after this long.
const INSTALL_TTL: SignedDuration = SignedDuration::from_hours(24);
/// A repair is forgotten once the machine has needed no other for this long.
const REPAIR_MEMORY: SignedDuration = SignedDuration::from_hours(6);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum MachineKind {
    /// The Machine API's.
    Machine,
    /// Ours, which stands for a Machine of Cluster API.
    PilotlightMachine,
}

/// Names one Machine, and no later one of the same name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct MachineId {
    pub kind: MachineKind,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for MachineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ClaimStage {
    /// The only stage in which the machine may be installed. No claim ever returns to it.
    Starting,
    InUse,
    /// The first half of a repair: the machine is switched off.
    Fencing,
    /// The second half of a repair: the machine is switched on again.
    Restarting,
    Releasing,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Claim {
    pub machine: MachineId,
    /// The Machine's set, as NAMESPACE/NAME.
    pub set: Option<String>,
    pub since: Timestamp,
    pub stage: ClaimStage,
    pub stage_since: Timestamp,
    /// How many power commands have been recorded in this stage, or since the last start.
    pub commands: u32,
    pub last_command: Option<Timestamp>,
    /// The id of the claim's install request, once the machine has been started.
    pub install: Option<i64>,
    /// The pool's rendered config at the last start.
    pub config: Option<String>,
    /// The machine's first boot needs its Machine's bootstrap data.
    pub has_bootstrap_data: bool,
    /// The Machine had the Host already, as after a restore from a backup.
    pub is_adopted: bool,
    /// When the Node was first seen Ready.
    pub ready: Option<Timestamp>,
    /// How many repairs there have been, each soon after the one before.
    pub repairs: u32,
    pub last_repair: Option<Timestamp>,
    /// Why the Host is parked when the claim ends.
    pub park_reason: Option<String>,
}

/// Marks a parked Host that has never given its Machine a Ready Node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FailedStart {
    /// The set of the Machine, or else the Machine itself.
    pub group: String,
    pub config: Option<String>,
    /// When the Host was claimed.
    pub claimed: Timestamp,
}

/// What an install needs to know of the Host and its pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct InstallOrder {
    pub identifiers: Vec<Identifier>,
    pub disk: String,
    pub config: String,
    pub has_bootstrap_data: bool,
}

/// One write to a Host's state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum HostChange {
    Claim {
        machine: MachineId,
        set: Option<String>,
        is_adopted: bool,
    },
    /// Requests the install, and counts the start.
    RecordStart(InstallOrder),
    RecordCommand,
    RecordReady,
    Enter(ClaimStage),
    SetParkReason(Option<String>),
    BeginRelease {
        outage: HostOutage,
        park_reason: Option<String>,
    },
    /// Ends the claim of a machine that is off, and gives its disk up.
    Release,
    /// Ends the claim, and leaves the machine as it is.
    Abandon {
        park_reason: Option<String>,
    },
    /// Takes the mark of a failed start off a parked Host.
    ForgetFailedStart,
    Unpark,
}

impl HostChange {
    /// Whether the machine needs its bootstrap data no longer, once this change is made.
    pub fn ends_bootstrap(&self) -> bool {
        matches!(
            self,
            Self::Enter(ClaimStage::InUse) | Self::BeginRelease { .. } | Self::Abandon { .. }
        )
    }
}

/// Returns the name under which the failed starts of a Machine are counted.
pub(crate) fn start_group(machine: &MachineId, set: Option<&str>) -> String {
    set.map_or_else(|| machine.to_string(), str::to_owned)
}

impl Claim {
    fn new(machine: &MachineId, set: Option<String>, is_adopted: bool, now: Timestamp) -> Self {
        let stage = if is_adopted {
            ClaimStage::InUse
        } else {
            ClaimStage::Starting
        };
        Self {
            machine: machine.clone(),
            set,
            since: now,
            stage,
            stage_since: now,
            commands: 0,
            last_command: None,
            install: None,
            config: None,
            has_bootstrap_data: false,
            is_adopted,
            ready: None,
            repairs: 0,
            last_repair: None,
            park_reason: None,
        }
    }

    pub fn start_group(&self) -> String {
        start_group(&self.machine, self.set.as_deref())
    }

    /// Whether nothing has been done to the machine for this claim.
    pub fn is_untouched(&self) -> bool {
        self.stage == ClaimStage::Starting && self.install.is_none()
    }

    pub fn is_being_repaired(&self) -> bool {
        matches!(self.stage, ClaimStage::Fencing | ClaimStage::Restarting)
    }

    /// Whether a repair is under way that may have changed the machine's power already.
    pub fn has_switched_for_repair(&self) -> bool {
        self.stage == ClaimStage::Restarting || (self.is_being_repaired() && self.commands > 0)
    }

    pub fn recent_repairs(&self, now: Timestamp) -> u32 {
        match self.last_repair {
            Some(last) if now.duration_since(last) < REPAIR_MEMORY => self.repairs,
            _ => 0,
        }
    }

    fn enter(&mut self, stage: ClaimStage, now: Timestamp) {
        if stage == ClaimStage::Restarting {
            self.repairs = self.recent_repairs(now) + 1;
            self.last_repair = Some(now);
        }
        self.stage = stage;
        self.stage_since = now;
        self.commands = 0;
    }
}

impl HostState {
    /// Returns the install request that the Host's claim has made.
    pub fn claimed_install(&self) -> Option<&Install> {
        let id = self.claim.as_ref()?.install?;
        self.install.as_ref().filter(|install| install.id == id)
    }

    /// Whether the Host has been released, and has not been installed since.
    pub fn is_released(&self) -> bool {
        self.outage_cause().is_some_and(HostOutage::is_release)
    }

    /// Lets the Host's next Node take work, since that will not be the released system's.
    pub(super) fn end_release(&mut self) {
        self.outage.take_if(|request| request.cause.is_release());
        if let Some(request) = &mut self.outage {
            request.follows_release = false;
        }
    }

    /// Returns the outage that a person, or the OS's updater, has asked for.
    pub fn other_outage(&self) -> Option<HostOutage> {
        self.outage_cause().filter(|cause| !cause.is_release())
    }

    /// Says why the Host's state keeps a Machine from starting it, if it does. The answer completes
    /// the words "the Host is".
    pub fn reason_not_to_start(&self, now: Timestamp) -> Option<&'static str> {
        let install = self.install.as_ref();
        let is_installing = install.is_some_and(|install| {
            install.accepts_token(now) && (install.has_begun() || install.erases)
        });
        let may_boot = self.boot.as_ref().is_some_and(|boot| boot.is_pending(now));
        if self.retired.is_some() {
            Some("retired")
        } else if self.parked.is_some() {
            Some("parked")
        } else if self.other_outage().is_some() {
            Some("out of service")
        } else if self.runs_our_system() || is_installing || may_boot {
            Some("in use without a Machine")
        } else {
            None
        }
    }

    pub fn apply_change(&mut self, change: &HostChange, now: Timestamp) {
        match change {
            HostChange::Claim {
                machine,
                set,
                is_adopted,
            } => {
                self.claim = Some(Box::new(Claim::new(machine, set.clone(), *is_adopted, now)));
                self.starts = 0;
                self.timeline
                    .record(now, format!("claimed by the {machine}"));
            }
            HostChange::RecordStart(order) => self.start_for_claim(order, now),
            HostChange::RecordCommand => self.change_claim(|claim| {
                // A repair's time begins with its turn.
                if claim.stage == ClaimStage::Fencing && claim.commands == 0 {
                    claim.stage_since = now;
                }
                claim.commands += 1;
                claim.last_command = Some(now);
            }),
            HostChange::RecordReady => self.change_claim(|claim| claim.ready = Some(now)),
            HostChange::Enter(stage) => {
                if *stage == ClaimStage::Fencing {
                    self.timeline.record(now, "a repair has begun");
                }
                self.change_claim(|claim| claim.enter(*stage, now));
            }
            HostChange::SetParkReason(reason) => {
                self.change_claim(|claim| claim.park_reason.clone_from(reason));
            }
            HostChange::BeginRelease {
                outage,
                park_reason,
            } => self.begin_release(*outage, park_reason.clone(), now),
            HostChange::Release => {
                let is_in_use = |claim: &Claim| claim.is_adopted || claim.ready.is_some();
                self.is_disk_released |= self.claim.as_deref().is_some_and(is_in_use);
                self.release_claimed_disk();
                // The last install is no longer awaited to give a Node.
                if let Some(install) = &mut self.install {
                    install.stage = InstallStage::Cancelled;
                }
                self.running = None;
                self.end_claim(now);
            }
            HostChange::Abandon { park_reason } => {
                self.cancel_claimed_install(now);
                self.change_claim(|claim| claim.park_reason.clone_from(park_reason));
                self.end_claim(now);
            }
            HostChange::ForgetFailedStart => {
                if let Some(parked) = &mut self.parked {
                    parked.failed_start = None;
                }
            }
            HostChange::Unpark => _ = self.unpark(now),
        }
    }

    fn change_claim(&mut self, change: impl FnOnce(&mut Claim)) {
        if let Some(claim) = &mut self.claim {
            change(claim);
        }
    }

    /// The request takes over the `--wipe` of one that a person has made for the same disk.
    fn start_for_claim(&mut self, order: &InstallOrder, now: Timestamp) {
        let InstallOrder {
            identifiers, disk, ..
        } = order;
        let earlier = self.install.as_ref();
        let wipe =
            earlier.is_some_and(|install| install.wipe && install.is_due(identifiers, disk, now));
        self.release_claimed_disk();
        // A new request ends the token of an earlier start.
        self.cancel_install(now);
        self.request_install(identifiers, disk, wipe, now, now + INSTALL_TTL);
        self.record_start(now);
        let id = self.install.as_ref().map(|install| install.id);
        self.change_claim(|claim| {
            claim.install = id;
            claim.config = Some(order.config.clone());
            claim.has_bootstrap_data = order.has_bootstrap_data;
            claim.commands = 0;
            claim.last_command = Some(now);
        });
    }

    fn begin_release(&mut self, outage: HostOutage, park_reason: Option<String>, now: Timestamp) {
        self.cancel_claimed_install(now);
        self.request_outage(outage, now);
        self.change_claim(|claim| {
            if claim.stage != ClaimStage::Releasing {
                claim.enter(ClaimStage::Releasing, now);
            }
            claim.park_reason = claim.park_reason.take().or(park_reason);
        });
    }

    /// Cancels the claim's install, unless its system has booted. What it has written is worthless.
    fn cancel_claimed_install(&mut self, now: Timestamp) {
        let install = self.claimed_install();
        if install.is_some_and(|install| install.stage != InstallStage::Booted) {
            self.release_claimed_disk();
            self.cancel_install(now);
        }
    }

    /// Lets the next install overwrite the disk, if the claim's own install has written to it.
    fn release_claimed_disk(&mut self) {
        if let Some(install) = self.claimed_install()
            && !install.begun_on.is_empty()
        {
            self.installed_on = Some(install.begun_on.clone());
            self.is_disk_released = true;
        }
    }

    fn end_claim(&mut self, now: Timestamp) {
        let Some(claim) = self.claim.take() else {
            return;
        };
        let text = format!("released by the {}", claim.machine);
        self.timeline.record(now, text);
        self.starts = 0;
        let Some(reason) = claim.park_reason.clone() else {
            return;
        };
        let has_failed_to_start = claim.ready.is_none() && !claim.is_adopted;
        let failed_start = has_failed_to_start.then(|| FailedStart {
            group: claim.start_group(),
            config: claim.config.clone(),
            claimed: claim.since,
        });
        self.timeline.record(now, format!("parked: {reason}"));
        self.parked = Some(Parked {
            reason,
            since: now,
            failed_start,
        });
    }
}
