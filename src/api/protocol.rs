//! `Protocol`: the table of how a dialect names and times a rollout.
//!
//! The controller and the agent do the same things in both dialects, but with other annotations,
//! events, conditions, metrics and defaults. Each dialect fills in one `Protocol` with those.

use jiff::Timestamp;
use prometheus_client::registry::Registry;
use serde_json::Value;

use super::metrics::Metrics;
use super::report::{AgentMetrics, AgentState};
use super::status::{PoolReport, Status};
use super::{Dialect, lite, openshift};
use crate::model::{Rendered, Timings};
use crate::rollout::Phase;
use crate::rollout::drain::DrainOptions;

pub(crate) struct Protocol {
    pub(super) annotations: AnnotationKeys,
    /// The phase that each value of the `state` annotation stands for.
    pub(super) phases: &'static [(&'static str, Phase)],
    /// Returns the value of the `state` annotation that an agent writes.
    pub(super) state_value: fn(AgentState) -> &'static str,
    /// How to find the operator that pilotlight replaces: the name of its controller's Lease, and
    /// a label selector for its controller's and its agents' pods.
    pub upstream_operator: (&'static str, &'static str),
    pub drain: DrainOptions,
    /// Fills in the dialect's defaults for the timings that a pool does not set.
    pub with_default_timings: fn(Timings) -> Timings,
    /// The events that this dialect has besides `COMMON_EVENTS`.
    pub(super) events: &'static [EventReason],
    /// Computes a pool's new status from its stored object.
    pub pool_status: fn(&Value, &PoolReport<'_>, Timestamp) -> Status,
    /// Returns the merge patch that gives a pool this target, rendered from these configs, or None
    /// if the pool has it already. The patch is of the spec or of the status, by dialect.
    pub target_patch: fn(&Value, &str, Vec<&str>) -> Option<Value>,
    /// Adds to a rendered object the fields that it has only when it is stored in a cluster.
    pub annotate: fn(&mut Value, &Rendered),
    /// Returns the pools to create in a cluster that lacks them.
    pub default_pools: fn() -> Vec<Value>,
    /// Registers the controller's metrics under the dialect's names.
    pub register_metrics: fn(&Metrics, &mut Registry),
    /// Registers the agent's metrics under the dialect's names.
    pub(super) agent_metrics: fn(&AgentMetrics, &mut Registry),
}

/// The keys of a Node's annotations. A key is None if the dialect has no such annotation.
pub(super) struct AnnotationKeys {
    // Written by the agent.
    /// The rendered config that the node runs.
    pub current_config: &'static str,
    pub state: &'static str,
    /// Why the agent has failed.
    pub reason: &'static str,
    /// The agent's request for a drain or an uncordon.
    pub desired_drain: &'static str,
    pub reboot_pending: &'static str,
    /// Set during a reboot. A dialect without it says so in `state`.
    pub rebooting: Option<&'static str>,
    /// The rendered config that the node was provisioned with.
    pub first_config: Option<&'static str>,

    // Written by people.
    pub force_reboot: &'static str,
    pub paused: &'static str,

    // Written by the controller.
    /// The rendered config that the node should run.
    pub desired_config: &'static str,
    pub desired_set_at: &'static str,
    /// The last `desired_drain` that was carried out.
    pub last_applied_drain: &'static str,
    /// Set while the node has a cordon that the controller must lift.
    pub cordoned: &'static str,
    pub drain_started_at: &'static str,
    pub drain_retries: Option<&'static str>,
    /// The pool that set `desired_config`.
    pub pool: Option<&'static str>,
    /// Whether the cluster has one node or more.
    pub topology: Option<&'static str>,
}

/// Something that happened in a rollout. It becomes a Kubernetes Event if the dialect has a reason
/// for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum EventKind {
    // About a pool.
    Rendered,
    RenderFailed,
    SelectingAll,
    RolloutBegan,
    RolloutEnded,
    DesiredConfigSet,
    AgentReported,
    OwnNodeDeferred,
    Overlap,
    DrainStuck,
    RevisionFailed,
    UnknownRevision,
    SoakBegan,
    SoakEnded,
    // About a rendered object.
    ImageOverridden,
    // About a Host.
    HostProgressed,
    HostNeedsAttention,
    // About a node, from the controller.
    NoPool,
    Cordoned,
    DrainBegan,
    DrainAttemptFailed,
    DrainSlow,
    DrainTimedOut,
    Uncordoned,
    ApplyBegan,
    ApplyEnded,
    ApplyFailed,
    ApplyTimedOut,
    // About a node, from its agent.
    Adopted,
    DrainRequested,
    UncordonRequested,
    SystemStaged,
    ServiceReloaded,
    ServiceRestarted,
    RebootBegan,
    RebootSkipped,
    RebootPending,
    NodeDone,
    UpdateFailed,
    UpdateRolledBack,
    VerificationFailed,
    DriftFound,
    DriftRepaired,
    OtherOperatorFound,
    /// A message for the log, which never becomes an Event.
    Info,
}

/// How one kind of event appears in Kubernetes.
pub(super) struct EventReason {
    kind: EventKind,
    reason: &'static str,
    is_warning: bool,
}

/// Declares an Event of the type Normal.
pub(super) const fn normal(kind: EventKind, reason: &'static str) -> EventReason {
    EventReason {
        kind,
        reason,
        is_warning: false,
    }
}

/// Declares an Event of the type Warning.
pub(super) const fn warning(kind: EventKind, reason: &'static str) -> EventReason {
    EventReason {
        kind,
        reason,
        is_warning: true,
    }
}

/// The events that have the same reason in both dialects.
const COMMON_EVENTS: &[EventReason] = &[
    warning(EventKind::RevisionFailed, "RevisionFailed"),
    warning(EventKind::UnknownRevision, "UnknownRevision"),
    normal(EventKind::SoakBegan, "SoakBegan"),
    normal(EventKind::SoakEnded, "SoakEnded"),
    normal(EventKind::HostProgressed, "HostProgressed"),
    warning(EventKind::HostNeedsAttention, "HostNeedsAttention"),
    normal(EventKind::Adopted, "Adopted"),
    normal(EventKind::RebootBegan, "Reboot"),
    warning(EventKind::RebootPending, "RebootNeeded"),
    warning(EventKind::UpdateRolledBack, "UpdateUndone"),
    warning(EventKind::VerificationFailed, "OnDiskStateValidationFailed"),
    warning(EventKind::DriftFound, "ConfigDriftDetected"),
    warning(EventKind::DriftRepaired, "ConfigDriftRepaired"),
    warning(EventKind::OtherOperatorFound, "AnotherOperatorRunning"),
];

impl Protocol {
    /// Returns the Event's reason and whether it is a warning, or None if the dialect has no Event
    /// of this kind.
    pub fn event_reason(&self, kind: EventKind) -> Option<(&'static str, bool)> {
        let mut events = self.events.iter().chain(COMMON_EVENTS);
        let event = events.find(|event| event.kind == kind)?;
        Some((event.reason, event.is_warning))
    }

    /// Returns true if the dialect records on the Node how often its drain was retried.
    pub fn counts_drain_retries(&self) -> bool {
        self.annotations.drain_retries.is_some()
    }
}

impl Dialect {
    pub fn protocol(self) -> &'static Protocol {
        match self {
            Self::OpenShift => &openshift::PROTOCOL,
            Self::Lite => &lite::PROTOCOL,
        }
    }
}
