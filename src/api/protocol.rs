//! How a dialect spells and times a rollout. The controller and the agent read these tables.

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
    pub(super) keys: Keys,
    pub(super) phases: &'static [(&'static str, Phase)],
    pub(super) stances: fn(AgentState) -> &'static str,
    /// The Lease of the dialect's own controller, and the labels of its pods and its agents'.
    pub originals: (&'static str, &'static str),
    pub drain: DrainOptions,
    /// Fills in the dialect's defaults.
    pub timings: fn(Timings) -> Timings,
    /// Each thing that has an event in this dialect, with its reason and whether it is a warning.
    pub(super) events: &'static [(EventKind, &'static str, bool)],
    /// The status for a pool's object.
    pub status: fn(&Value, &PoolReport<'_>, Timestamp) -> Status,
    /// The merge patch that gives a pool this target and these sources, unless the pool's object has it. It may be one of the status.
    pub target: fn(&Value, &str, Vec<&str>) -> Option<Value>,
    /// Adds what only a stored rendered object has.
    pub annotate: fn(&mut Value, &Rendered),
    /// The pools to make in a cluster that lacks them.
    pub default_pools: fn() -> Vec<Value>,
    pub metrics: fn(&Metrics, &mut Registry),
    pub(super) agent_metrics: fn(&AgentMetrics, &mut Registry),
}

/// The annotations of a Node.
pub(super) struct Keys {
    pub current: &'static str,
    pub phase: &'static str,
    pub reason: &'static str,
    pub request: &'static str,
    pub awaits_reboot: Option<&'static str>,
    pub rebooting: Option<&'static str>,
    /// The config that the machine was provisioned with.
    pub first: Option<&'static str>,
    pub force_reboot: &'static str,
    pub paused: &'static str,
    pub desired: &'static str,
    pub since: &'static str,
    pub answer: &'static str,
    pub cordoned: &'static str,
    pub drain_since: &'static str,
    pub drain_retries: Option<&'static str>,
    pub pool: Option<&'static str>,
    pub topology: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum EventKind {
    // To a pool.
    Rendered,
    RenderFailed,
    SelectingAll,
    RolloutBegan,
    RolloutEnded,
    Ordered,
    AgentReported,
    OwnNodeDeferred,
    Overlap,
    DrainStuck,
    RevisionFailed,
    SoakBegan,
    SoakEnded,
    // To a rendered object.
    ImageOverridden,
    // To a node.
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
    // On a machine.
    Adopted,
    DrainAsked,
    UncordonAsked,
    SystemStaged,
    ServiceReloaded,
    ServiceRestarted,
    RebootBegan,
    RebootSkipped,
    RebootOwed,
    NodeDone,
    UpdateFailed,
    UpdateUndone,
    VerificationFailed,
    DriftFound,
    DriftRepaired,
    RivalFound,
    /// For the log alone.
    Remark,
}

/// The events that neither dialect has a word of its own for.
const COMMON_EVENTS: [(EventKind, &str, bool); 11] = [
    (EventKind::RevisionFailed, "RevisionFailed", true),
    (EventKind::SoakBegan, "SoakBegan", false),
    (EventKind::SoakEnded, "SoakEnded", false),
    (EventKind::Adopted, "Adopted", false),
    (EventKind::RebootBegan, "Reboot", false),
    (EventKind::RebootOwed, "RebootNeeded", true),
    (EventKind::UpdateUndone, "UpdateUndone", true),
    (
        EventKind::VerificationFailed,
        "OnDiskStateValidationFailed",
        true,
    ),
    (EventKind::DriftFound, "ConfigDriftDetected", true),
    (EventKind::DriftRepaired, "ConfigDriftRepaired", true),
    (EventKind::RivalFound, "AnotherOperatorRunning", true),
];

impl Protocol {
    /// The event's reason and whether it is a warning, if the dialect has one for this.
    pub fn event(&self, happening: EventKind) -> Option<(&'static str, bool)> {
        self.events
            .iter()
            .chain(&COMMON_EVENTS)
            .find(|(each, ..)| *each == happening)
            .map(|(_, reason, is_warning)| (*reason, *is_warning))
    }

    pub fn counts_drain_retries(&self) -> bool {
        self.keys.drain_retries.is_some()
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
