//! MCO Lite's names for a rollout: its Node annotations, its events and its default timings.

use super::{metrics, rendered, status};
use crate::api::protocol::{AnnotationKeys, EventKind, Protocol, normal, warning};
use crate::api::report::AgentState;
use crate::model::Timings;
use crate::rollout::Phase;
use crate::rollout::drain::DrainOptions;

pub(crate) const PROTOCOL: Protocol = Protocol {
    annotations: AnnotationKeys {
        current_config: "mco.in-cloud.io/current-revision",
        state: "mco.in-cloud.io/agent-state",
        reason: "mco.in-cloud.io/last-error",
        desired_drain: "pilotlight.dev/desired-drain",
        reboot_pending: "mco.in-cloud.io/reboot-pending",
        rebooting: None,
        first_config: None,
        force_reboot: "mco.in-cloud.io/force-reboot",
        paused: "mco.in-cloud.io/paused",
        desired_config: "mco.in-cloud.io/desired-revision",
        desired_set_at: "mco.in-cloud.io/desired-revision-set-at",
        last_applied_drain: "pilotlight.dev/last-applied-drain",
        cordoned: "mco.in-cloud.io/cordoned",
        drain_started_at: "mco.in-cloud.io/drain-started-at",
        drain_retries: Some("mco.in-cloud.io/drain-retry-count"),
        pool: Some("mco.in-cloud.io/pool"),
        topology: None,
    },
    phases: &[
        ("idle", Phase::Idle),
        ("applying", Phase::Working),
        ("rebooting", Phase::Working),
        ("done", Phase::Done),
        ("error", Phase::Failed),
    ],
    state_value,
    upstream_operator: (
        "mco-controller.in-cloud.io",
        "app.kubernetes.io/name in (mco-agent,machine-config)",
    ),
    drain: DrainOptions {
        evicts_finished: false,
        exempt_namespace: Some("machine-config-system"),
    },
    with_default_timings,
    events: &[
        warning(EventKind::RenderFailed, "RenderFailed"),
        normal(EventKind::RolloutBegan, "RollingUpdate"),
        normal(EventKind::RolloutEnded, "RolloutComplete"),
        warning(EventKind::Overlap, "PoolOverlap"),
        warning(EventKind::DrainStuck, "DrainStuck"),
        warning(EventKind::NoPool, "NoPool"),
        warning(EventKind::Cordoned, "NodeCordon"),
        warning(EventKind::DrainBegan, "NodeDrain"),
        warning(EventKind::DrainAttemptFailed, "DrainFailed"),
        normal(EventKind::Uncordoned, "NodeUncordoned"),
        normal(EventKind::ApplyBegan, "ApplyStarted"),
        normal(EventKind::ApplyEnded, "ApplyComplete"),
        warning(EventKind::ApplyFailed, "ApplyFailed"),
        warning(EventKind::ApplyTimedOut, "ApplyTimeout"),
    ],
    pool_status: status::pool_status,
    target_patch: status::target_patch,
    annotate: rendered::add_reboot_block,
    default_pools: Vec::new,
    register_metrics: metrics::register_controller,
    // MCO Lite's agent has no metrics of its own.
    agent_metrics: |_, _| {},
};

fn state_value(state: AgentState) -> &'static str {
    match state {
        AgentState::Idle => "idle",
        AgentState::Working => "applying",
        AgentState::Rebooting => "rebooting",
        AgentState::Done => "done",
        AgentState::Degraded | AgentState::Unreconcilable => "error",
    }
}

fn with_default_timings(timings: Timings) -> Timings {
    let drain_timeout = timings.drain_timeout_seconds.unwrap_or(3600);
    timings.or(Timings {
        debounce_seconds: Some(30),
        apply_timeout_seconds: Some(600),
        drain_timeout_seconds: Some(drain_timeout),
        drain_retry_seconds: Some((drain_timeout / 12).max(30)),
        history_limit: Some(5),
    })
}
