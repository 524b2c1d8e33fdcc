//! What a rollout needs to know of a node.

use jiff::Timestamp;

use crate::model::{Labels, revision_name, split_revision};

/// What an agent asks of the controller, with the revision after it.
pub(crate) const DRAIN: &str = "drain-";
pub(crate) const UNCORDON: &str = "uncordon-";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Node {
    pub name: String,
    pub uid: String,
    /// Rises with every write. A change applies only to the version that it was decided on.
    pub version: u64,
    pub created: Timestamp,
    pub labels: Labels,
    pub is_ready: bool,
    pub is_cordoned: bool,
    /// Its operator keeps it out of rollouts.
    pub is_paused: bool,
    /// It has the taint that steers new pods away from a node which is still to update.
    pub is_tainted: bool,
    pub other_taints: Vec<serde_json::Value>,
    /// The cluster autoscaler has been told to leave it, by anyone.
    pub is_guarded: bool,
    /// The namespace and name of its Cluster API Machine.
    pub machine: Option<(String, String)>,
    /// It has been given the labels of the pool that it joined.
    pub has_joined: bool,
    /// Its system comes with an updater that reboots by itself.
    pub has_zincati: bool,
    /// The fleet fills this in.
    pub wish: HostTarget,
    pub agent: Agent,
    pub orders: Desired,
}

/// What a node should run besides its pool's target.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum HostTarget {
    #[default]
    Nothing,
    /// That of its Host, which is for this pool.
    Overlay { pool: String, name: String },
    /// That cannot be told, for this reason. The node gets no order, which might take its Host's part away.
    Blocked(&'static str),
    /// A reboot would do harm, for this reason. The node is held, and its requests for a drain are not answered.
    MustNotReboot(&'static str),
}

/// What the agent has written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Agent {
    pub phase: Phase,
    pub current: Option<String>,
    pub reason: String,
    /// `drain-<revision>` or `uncordon-<revision>`.
    pub request: Option<String>,
    pub awaits_reboot: bool,
    pub is_rebooting: bool,
    pub is_on_trial: bool,
    /// The revision that it blames.
    pub failed: Option<String>,
    /// Why some changes of the current revision have not been made yet.
    pub owed: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It has never reported, and may not exist.
    #[default]
    Silent,
    Idle,
    Working,
    Done,
    Failed,
}

/// What the controller has written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Desired {
    pub desired: Option<String>,
    /// The pool that gave the order, where the dialect records it.
    pub pool: Option<String>,
    /// When the node was last free to apply: the order, or the end of its drain.
    pub since: Option<Timestamp>,
    /// The request that was last carried out.
    pub answer: Option<String>,
    /// The cordon is ours to lift.
    pub cordoned: bool,
    pub drain_since: Option<Timestamp>,
    pub drain_retries: u32,
    pub hold: Option<ScaleDownLock>,
    /// A revision that the node was offered while silent, and did not take up.
    pub unanswered: Option<String>,
    /// Its agent is to go on running the checks.
    pub is_canary: bool,
}

/// The node is kept from being removed while it updates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScaleDownLock {
    /// We set the autoscaler's guard, and will lift it.
    WithGuard,
    /// Someone else had set it.
    Bare,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Request {
    Drain,
    Uncordon,
    Unknown,
}

impl Node {
    /// The revision that it runs or is on its way to.
    pub fn heading(&self) -> Option<&str> {
        self.orders
            .desired
            .as_deref()
            .or(self.agent.current.as_deref())
    }

    /// Whether the revision is the one that this node should run in a pool with this target.
    pub(super) fn wants(&self, revision: Option<&str>, target: Option<&str>) -> bool {
        revision
            .map(split_revision)
            .is_some_and(|(rendered, part)| {
                Some(rendered) == target && (self.is_held() || part == self.wished_part())
            })
    }

    pub(super) fn wanted(&self, target: &str) -> String {
        revision_name(target, self.wished_part())
    }

    fn wished_part(&self) -> Option<&str> {
        if let HostTarget::Overlay { name, .. } = &self.wish {
            Some(name)
        } else {
            None
        }
    }

    pub(super) fn is_held(&self) -> bool {
        self.hold_reason().is_some()
    }

    pub(super) fn hold_reason(&self) -> Option<&'static str> {
        match self.wish {
            HostTarget::Blocked(reason) | HostTarget::MustNotReboot(reason) => Some(reason),
            HostTarget::Nothing | HostTarget::Overlay { .. } => None,
        }
    }

    pub(super) fn must_not_reboot(&self) -> bool {
        matches!(self.wish, HostTarget::MustNotReboot(_))
    }

    /// Whether the node has finished its update but for a reboot, and serves until someone asks for that reboot.
    pub fn has_pending_reboot(&self) -> bool {
        self.agent.awaits_reboot && !self.holds_slot()
    }

    pub(super) fn is_behind(&self, target: Option<&str>) -> bool {
        target.is_some() && !self.wants(self.heading(), target)
    }

    pub fn has_order(&self) -> bool {
        self.heading() != self.agent.current.as_deref()
    }

    pub(super) fn request(&self) -> Option<Request> {
        Some(match self.agent.request.as_deref()?.split('-').next()? {
            "drain" => Request::Drain,
            "uncordon" => Request::Uncordon,
            _ => Request::Unknown,
        })
    }

    pub(super) fn open_request(&self) -> Option<Request> {
        self.request()
            .filter(|_| self.agent.request != self.orders.answer)
    }

    /// Empty if it has none.
    pub(super) fn zone(&self) -> &str {
        self.labels.get(super::ZONE).map_or("", String::as_str)
    }

    pub(super) fn is_drained(&self) -> bool {
        self.orders
            .answer
            .as_deref()
            .is_some_and(|answer| answer.starts_with(DRAIN))
    }

    /// It asks for a drain, and has not been disturbed yet.
    pub(super) fn awaits_its_drain(&self) -> bool {
        let has_begun =
            self.orders.cordoned || self.orders.drain_since.is_some() || self.is_drained();
        self.open_request() == Some(Request::Drain) && !has_begun
    }

    pub(super) fn is_in_service(&self) -> bool {
        self.is_ready && !self.is_cordoned
    }

    /// It wants a drain that no order of ours led to, as after drift or by force.
    pub(super) fn asks_unbidden(&self) -> bool {
        self.open_request() == Some(Request::Drain)
            && !self.has_order()
            && self.is_in_service()
            && !self.orders.cordoned
    }

    pub(super) fn holds_slot(&self) -> bool {
        self.has_order()
            || self.orders.cordoned
            || (self.agent.phase == Phase::Working && !self.asks_unbidden())
    }

    pub(super) fn has_finished(&self) -> bool {
        let is_at_rest = matches!(self.agent.phase, Phase::Silent | Phase::Idle | Phase::Done);
        is_at_rest
            && !self.has_order()
            && matches!(self.open_request(), None | Some(Request::Unknown))
    }
}
