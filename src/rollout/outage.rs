//! Outages: every reason to take a node out of service, other than a change to its config.
//!
//! A Host's state or the node's agent asks for an outage. The controller begins it with a cordon,
//! confirms it once the node is drained, and ends it when it is no longer wanted and the node is fit
//! for work. Whoever has asked acts only between the confirmation and the end.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::node::{Node, Phase};

/// An outage that a Host's state asks for. Its JSON is a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum HostOutage {
    Maintenance,
    Reinstall,
    Retirement,
    /// The OS's own updater has asked the server for a slot, by FleetLock.
    OsUpdate,
    /// The Host's Machine gives it up. This outage stays until the next install, so a Node that the
    /// old disk registers again is cordoned.
    Release,
    /// The same, for a Machine that asks for no drain. It still waits for its turn.
    UndrainedRelease,
}

impl HostOutage {
    const ALL: [Self; 6] = [
        Self::Maintenance,
        Self::Reinstall,
        Self::Retirement,
        Self::OsUpdate,
        Self::Release,
        Self::UndrainedRelease,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Maintenance => "maintenance",
            Self::Reinstall => "reinstall",
            Self::Retirement => "retirement",
            Self::OsUpdate => "os-update",
            Self::Release => "release",
            Self::UndrainedRelease => "undrained-release",
        }
    }

    /// Returns a noun phrase for messages, such as "a reinstall".
    pub fn noun(self) -> &'static str {
        match self {
            Self::Maintenance => "maintenance",
            Self::Reinstall => "a reinstall",
            Self::Retirement => "retirement",
            Self::OsUpdate => "an OS update",
            Self::Release | Self::UndrainedRelease => "its release",
        }
    }

    /// Returns a clause about a machine that is out of service for this reason.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Maintenance => "it is in maintenance",
            Self::Reinstall => "it is being reinstalled",
            Self::Retirement => "it is retired, or about to be",
            Self::OsUpdate => "its OS is updating itself",
            Self::Release | Self::UndrainedRelease => "its Machine has given it up",
        }
    }

    /// Whether the node stops counting against its pool's budget once it is drained.
    pub fn frees_slot(self) -> bool {
        matches!(self, Self::Maintenance | Self::Retirement) || self.is_release()
    }

    pub fn is_release(self) -> bool {
        matches!(self, Self::Release | Self::UndrainedRelease)
    }
}

/// Why a node is taken out of service. Its text is stored on the Node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum OutageCause {
    Host(HostOutage),
    /// The agent wants to end the boot with this id. So one outage never allows two reboots.
    Reboot(String),
}

impl fmt::Display for OutageCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(outage) => f.write_str(outage.as_str()),
            Self::Reboot(boot) => write!(f, "reboot/{boot}"),
        }
    }
}

impl FromStr for OutageCause {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        if let Some(boot) = text.strip_prefix("reboot/") {
            return Ok(Self::Reboot(boot.to_owned()));
        }
        let mut outages = HostOutage::ALL.into_iter();
        let outage = outages.find(|outage| outage.as_str() == text);
        outage.map(Self::Host).ok_or(())
    }
}

/// An outage that the controller has begun.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Outage {
    pub cause: OutageCause,
    /// The pods have left, and etcd can do without the node.
    pub is_drained: bool,
}

/// A reboot that an agent asks for, although its config needs none. Its text is stored on the Node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct WantedReboot {
    /// The id of the boot that the reboot would end.
    pub boot: String,
    /// The reboot is for an OS update alone. Otherwise someone has requested it.
    pub is_os_update: bool,
}

impl fmt::Display for WantedReboot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = if self.is_os_update {
            "os-update"
        } else {
            "requested"
        };
        write!(f, "{reason}/{}", self.boot)
    }
}

impl FromStr for WantedReboot {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (reason, boot) = text.split_once('/').ok_or(())?;
        Ok(Self {
            boot: boot.to_owned(),
            is_os_update: reason == "os-update",
        })
    }
}

/// The queues in which nodes wait for an outage, in the order in which they are served.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum OutageQueue {
    /// Maintenance, a reinstall, a retirement or a release. Someone waits for it, so it needs no window.
    Removal,
    RequestedReboot,
    /// An OS update on a node where an earlier one has failed. It may be the fix.
    OsUpdateRetry,
    OsUpdate,
}

impl OutageCause {
    fn is_removal(&self) -> bool {
        matches!(self, Self::Host(outage) if *outage != HostOutage::OsUpdate)
    }

    /// Returns a noun phrase for messages, such as "a reboot".
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Host(outage) => outage.noun(),
            Self::Reboot(_) => "a reboot",
        }
    }
}

impl Node {
    /// Returns the outage that the node's Host, or else its agent, asks for.
    pub fn wanted_outage(&self) -> Option<OutageCause> {
        if let Some(outage) = self.host_outage {
            return Some(OutageCause::Host(outage));
        }
        let reboot = self.agent.wanted_reboot.as_ref()?;
        // An agent that is down cannot take back a reboot whose request has been cancelled.
        let is_cancelled = !reboot.is_os_update && self.reboot_request.is_none();
        (!is_cancelled).then(|| OutageCause::Reboot(reboot.boot.clone()))
    }

    /// Returns the outage that has begun, if it is still wanted.
    pub fn active_outage(&self) -> Option<&Outage> {
        let outage = self.desired.outage.as_ref()?;
        (self.wanted_outage().as_ref() == Some(&outage.cause)).then_some(outage)
    }

    /// Whether the node has been drained for this cause, so that its machine may go down.
    pub fn is_drained_for(&self, cause: &OutageCause) -> bool {
        let outage = self.desired.outage.as_ref();
        outage.is_some_and(|outage| outage.cause == *cause && outage.is_drained)
    }

    /// Whether the node has had its turn for the release of its Host, so that it may go down.
    pub fn is_drained_for_release(&self) -> bool {
        let causes = [HostOutage::Release, HostOutage::UndrainedRelease];
        let mut causes = causes.into_iter().map(OutageCause::Host);
        causes.any(|cause| self.is_drained_for(&cause))
    }

    /// Whether the node's outage only waits for its turn, and evicts no pod.
    pub(super) fn skips_drain(&self) -> bool {
        self.active_host_outage() == Some(HostOutage::UndrainedRelease)
    }

    /// Whether someone has requested a reboot that the node has not made yet.
    pub fn has_open_reboot_request(&self) -> bool {
        self.reboot_request.is_some() && self.reboot_request != self.agent.rebooted_for
    }

    /// Returns what the node's Host has it out of service for, once that outage has begun.
    pub(super) fn active_host_outage(&self) -> Option<HostOutage> {
        match self.active_outage()?.cause {
            OutageCause::Host(outage) => Some(outage),
            OutageCause::Reboot(_) => None,
        }
    }

    /// Whether the pool goes on as if it did not have the node.
    pub(super) fn is_set_aside(&self) -> bool {
        let is_drained = self.active_outage().is_some_and(|outage| outage.is_drained);
        is_drained
            && self
                .active_host_outage()
                .is_some_and(HostOutage::frees_slot)
    }

    /// Whether the pods have yet to leave for an outage.
    pub(super) fn drains_for_outage(&self) -> bool {
        self.active_outage()
            .is_some_and(|outage| !outage.is_drained)
    }

    /// Whether the node is back from a removal, and takes its pool's target before it takes work.
    pub(super) fn is_catching_up(&self) -> bool {
        let outage = self.desired.outage.as_ref();
        outage.is_some_and(|outage| outage.cause.is_removal())
            && self.active_outage().is_none()
            && self.agent.phase != Phase::Silent
    }

    /// Whether an outage that has begun is wanted for another removal now, as when a node in
    /// maintenance is retired.
    pub(super) fn changes_outage(&self) -> bool {
        self.desired.outage.is_some()
            && self.active_outage().is_none()
            && self.wanted_outage().is_some_and(|cause| cause.is_removal())
    }

    /// Returns the queue for the outage that the node wants, if that could begin now.
    pub(super) fn outage_queue(&self) -> Option<OutageQueue> {
        let cause = self.wanted_outage()?;
        if self.desired.outage.is_some() {
            return None;
        }
        if cause.is_removal() {
            // An update that has failed, waits, or has lost its machine holds up no removal.
            let is_waiting = self.requests_drain() || self.agent.awaits_reboot;
            let is_applying = self.agent.phase == Phase::Working && self.is_ready && !is_waiting;
            return (!is_applying).then_some(OutageQueue::Removal);
        }
        if self.holds_slot() || !self.is_ready || self.is_paused || self.must_not_reboot() {
            return None;
        }
        let reboot = self.agent.wanted_reboot.as_ref();
        let is_requested = reboot.is_some_and(|reboot| !reboot.is_os_update);
        if is_requested && self.host_outage.is_none() {
            Some(OutageQueue::RequestedReboot)
        } else if self.agent.failed_os_update.is_some() {
            Some(OutageQueue::OsUpdateRetry)
        } else {
            Some(OutageQueue::OsUpdate)
        }
    }
}
