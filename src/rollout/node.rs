//! The part of a Kubernetes Node that a rollout reads and writes, and the questions asked of it.
//!
//! A *revision* is the name of a rendered config, optionally joined to the name of a Host's
//! overlay. The controller writes the desired revision. The agent reports the current one, and
//! requests a drain or an uncordon along the way.

use jiff::Timestamp;

use super::outage::{HostOutage, Outage, WantedReboot};
use crate::model::{Labels, revision_name, split_revision};

/// The prefix of an agent's request for a drain. The revision follows.
pub(crate) const DRAIN: &str = "drain-";
/// The prefix of an agent's request for an uncordon. The revision follows.
pub(crate) const UNCORDON: &str = "uncordon-";
/// The label that holds a node's zone.
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Node {
    pub name: String,
    pub uid: String,
    /// The resource version. A change applies only to the version that it was decided on.
    pub version: u64,
    pub created: Timestamp,
    pub labels: Labels,
    pub is_ready: bool,
    /// What the condition that makes the node not Ready says.
    pub not_ready_message: Option<String>,
    pub is_cordoned: bool,
    /// An administrator has excluded the node from rollouts.
    pub is_paused: bool,
    /// The node has the taint that steers new pods away from nodes that have yet to update.
    pub is_tainted: bool,
    pub other_taints: Vec<serde_json::Value>,
    /// The cluster autoscaler has been told, by us or anyone else, not to remove the node.
    pub scale_down_disabled: bool,
    /// The namespace and name of the node's Cluster API Machine.
    pub machine: Option<(String, String)>,
    /// The node has been given the labels of the pool that it joined.
    pub has_joined: bool,
    /// The node was provisioned with `join`, and so applies the config that `join` generates.
    pub takes_base: bool,
    /// The name and version of the OS, as the kubelet reports them.
    pub os: String,
    pub kubelet_version: String,
    pub os_updater: Option<OsUpdater>,
    /// The id of the last reboot that someone has requested.
    pub reboot_request: Option<String>,
    /// What the node's Host adds. This is not stored on the Node: `Fleet` fills it in.
    pub host_target: HostTarget,
    /// The outage that the node's Host asks for. `Fleet` fills this in too.
    pub host_outage: Option<HostOutage>,
    pub agent: Agent,
    pub desired: Desired,
}

/// A program that comes with an operating system, and reboots the machine by itself to update it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OsUpdater {
    /// Fedora CoreOS has this one.
    Zincati,
    /// Flatcar has this one.
    Locksmith,
}

/// How a node's Host affects the revision that the node should run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum HostTarget {
    /// The node runs just its pool's rendered config.
    #[default]
    PoolOnly,
    /// The node also runs the overlay `name`, which was rendered for `pool`.
    Overlay { pool: String, name: String },
    /// The node's overlay for the pool's target is about to be stored. The node still counts as one
    /// that has to be updated, so the target is not taken for proven without it.
    Preparing,
    /// The overlay is unknown, for this reason. The node gets no new revision, since that might
    /// remove the overlay that it has.
    Blocked(&'static str),
    /// A reboot would do harm, for this reason. The node gets no new revision, and its requests
    /// for a drain are ignored.
    MustNotReboot(&'static str),
}

/// What the agent has written on the Node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Agent {
    pub phase: Phase,
    /// The revision that the node runs.
    pub current: Option<String>,
    /// The agent's explanation of a failure.
    pub reason: String,
    /// `drain-<revision>` or `uncordon-<revision>`.
    pub request: Option<String>,
    pub awaits_reboot: bool,
    pub is_rebooting: bool,
    pub is_on_trial: bool,
    /// The revision that the agent has marked as failed.
    pub failed_revision: Option<String>,
    /// Why some changes of the current revision have not been made yet.
    pub owed: Option<String>,
    pub wanted_reboot: Option<WantedReboot>,
    /// The id of the last reboot request that the node has carried out.
    pub rebooted_for: Option<String>,
    /// Why the agent will not make the reboot that has been requested.
    pub refused_reboot: Option<String>,
    /// Why the last OS update has failed.
    pub failed_os_update: Option<String>,
}

/// The state that a node's agent reports.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// No agent has ever reported. There may be none.
    #[default]
    Silent,
    Idle,
    Working,
    Done,
    Failed,
}

/// What the controller has written on the Node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Desired {
    /// The revision that the node should run.
    pub revision: Option<String>,
    /// The pool that set the revision, in dialects that record it.
    pub pool: Option<String>,
    /// When the apply timeout started: when the revision was set, or when the drain ended.
    pub since: Option<Timestamp>,
    /// The agent's request, for a drain or an uncordon, that the controller last carried out.
    pub last_applied_request: Option<String>,
    /// The controller cordoned the node, and so may uncordon it.
    pub cordoned_by_us: bool,
    pub drain_since: Option<Timestamp>,
    pub drain_retries: u32,
    pub scale_down_lock: Option<ScaleDownLock>,
    /// A revision that was set and withdrawn again, because no agent reported on the node.
    pub ignored_revision: Option<String>,
    /// Tells the agent to keep running the pool's checks.
    pub is_canary: bool,
    pub outage: Option<Outage>,
}

/// Records who disabled scale-down, which keeps the autoscaler from removing an updating node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScaleDownLock {
    /// The controller disabled scale-down, and enables it again after the update.
    Ours,
    /// Someone else had disabled scale-down, so it stays disabled.
    Theirs,
}

/// What an agent asks the controller to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Request {
    Drain,
    Uncordon,
    Unknown,
}

/// Returns the name of a revision's rendered config, without any overlay.
pub(super) fn rendered_name(revision: &str) -> &str {
    let (rendered, _overlay) = split_revision(revision);
    rendered
}

// Revisions.
impl Node {
    /// Returns the revision that the node is updating to, or else the one that it runs.
    pub fn target_revision(&self) -> Option<&str> {
        let desired = self.desired.revision.as_deref();
        desired.or(self.agent.current.as_deref())
    }

    /// Whether the node has been told to run a revision other than its current one.
    pub fn has_pending_update(&self) -> bool {
        self.target_revision() != self.agent.current.as_deref()
    }

    /// Returns the rendered config that the node runs.
    pub(super) fn current_rendered(&self) -> Option<&str> {
        self.agent.current.as_deref().map(rendered_name)
    }

    /// Whether the node runs this rendered config, with any overlay.
    pub(super) fn runs(&self, rendered: &str) -> bool {
        self.current_rendered() == Some(rendered)
    }

    /// Whether the node runs this rendered config, or has been told to.
    pub(super) fn is_assigned(&self, rendered: &str) -> bool {
        self.runs(rendered) || self.target_revision().map(rendered_name) == Some(rendered)
    }

    /// Returns the revision that the node should run in a pool with this target.
    pub(super) fn revision_for(&self, target: &str) -> String {
        revision_name(target, self.overlay())
    }

    /// Whether `revision` is right for the node in a pool with this target.
    ///
    /// The overlay of a blocked node is not compared.
    pub(super) fn should_run(&self, revision: Option<&str>, target: Option<&str>) -> bool {
        let Some(revision) = revision else {
            return false;
        };
        let (rendered, overlay) = split_revision(revision);
        Some(rendered) == target && (self.is_blocked() || overlay == self.overlay())
    }

    /// Whether the pool has a target that the node neither runs nor has been told to run.
    pub(super) fn is_outdated(&self, target: Option<&str>) -> bool {
        target.is_some() && !self.should_run(self.target_revision(), target)
    }

    /// Whether the node is outdated, and neither paused nor blocked.
    pub(super) fn can_update_to(&self, target: Option<&str>) -> bool {
        let is_ready = !self.is_blocked() && self.host_target != HostTarget::Preparing;
        self.is_outdated(target) && !self.is_paused && is_ready
    }
}

// The node's Host.
impl Node {
    fn overlay(&self) -> Option<&str> {
        match &self.host_target {
            HostTarget::Overlay { name, .. } => Some(name),
            _ => None,
        }
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.blocked_reason().is_some()
    }

    /// Returns why the node's Host keeps it from getting a new revision.
    pub(super) fn blocked_reason(&self) -> Option<&'static str> {
        match self.host_target {
            HostTarget::Blocked(reason) | HostTarget::MustNotReboot(reason) => Some(reason),
            HostTarget::PoolOnly | HostTarget::Overlay { .. } | HostTarget::Preparing => None,
        }
    }

    pub(super) fn must_not_reboot(&self) -> bool {
        matches!(self.host_target, HostTarget::MustNotReboot(_))
    }
}

// The agent's requests.
impl Node {
    /// Returns the agent's latest request, whether or not it has been carried out.
    pub(super) fn request(&self) -> Option<Request> {
        let verb = self.agent.request.as_deref()?.split('-').next()?;
        match verb {
            "drain" => Some(Request::Drain),
            "uncordon" => Some(Request::Uncordon),
            _ => Some(Request::Unknown),
        }
    }

    /// Returns the agent's request, unless the controller has carried it out.
    pub(super) fn pending_request(&self) -> Option<Request> {
        if self.agent.request == self.desired.last_applied_request {
            return None;
        }
        self.request()
    }

    /// Whether the agent has asked for a drain that the controller has not confirmed yet.
    pub(super) fn requests_drain(&self) -> bool {
        self.pending_request() == Some(Request::Drain)
    }

    /// Whether the last request that the controller carried out was a drain.
    pub(super) fn is_drained(&self) -> bool {
        let last_applied = self.desired.last_applied_request.as_deref();
        last_applied.is_some_and(|request| request.starts_with(DRAIN))
    }

    /// Whether the agent has asked for a drain, and the controller has not begun it.
    pub(super) fn awaits_drain_start(&self) -> bool {
        // A drain under someone else's cordon has taken no slot, so it ends with that cordon.
        let has_drain = self.desired.drain_since.is_some() || self.is_drained();
        let has_begun = self.desired.cordoned_by_us
            || self.desired.outage.is_some()
            || (has_drain && self.is_cordoned);
        self.requests_drain() && !has_begun
    }

    /// Whether the node's update has come as far as its drain, and the node still takes work.
    pub(super) fn serves_until_its_drain(&self) -> bool {
        self.holds_slot() && self.awaits_drain_start() && self.is_in_service()
    }

    /// Whether the agent asks for a drain although it has no new revision, as it does after drift
    /// or a forced update.
    pub(super) fn requests_drain_unprompted(&self) -> bool {
        self.requests_drain()
            && !self.has_pending_update()
            && self.is_in_service()
            && !self.desired.cordoned_by_us
            && self.desired.outage.is_none()
    }
}

// Availability.
impl Node {
    /// Returns the node's zone, or an empty string.
    pub(super) fn zone(&self) -> &str {
        self.labels.get(ZONE).map_or("", String::as_str)
    }

    pub(super) fn is_in_service(&self) -> bool {
        self.is_ready && !self.is_cordoned
    }

    /// Whether an update or an outage of the node takes up a slot of its pool's budget.
    pub(super) fn holds_slot(&self) -> bool {
        self.has_pending_update()
            || self.desired.cordoned_by_us
            || self.desired.outage.is_some()
            || (self.agent.phase == Phase::Working && !self.requests_drain_unprompted())
    }

    /// Whether an update or an outage is under way, and so may explain why the node is down.
    pub fn is_busy(&self) -> bool {
        let has_agent = self.agent.phase != Phase::Silent;
        self.desired.outage.is_some() || (has_agent && self.holds_slot())
    }

    /// Whether the agent has nothing left to do, and wants nothing from the controller.
    pub(super) fn has_finished(&self) -> bool {
        let is_idle = matches!(self.agent.phase, Phase::Silent | Phase::Idle | Phase::Done);
        is_idle
            && !self.has_pending_update()
            && matches!(self.pending_request(), None | Some(Request::Unknown))
    }

    /// Whether the update is complete but for a reboot, and the node serves until someone asks
    /// for that reboot.
    pub fn has_pending_reboot(&self) -> bool {
        self.agent.awaits_reboot && !self.holds_slot()
    }
}
