//! OpenShift's names for a rollout: its Node annotations, its events and its default timings.

use super::{built_in_pool, config, metrics, status};
use crate::api::dialect::BUILT_IN_POOLS;
use crate::api::protocol::{AnnotationKeys, EventKind, Protocol, normal, warning};
use crate::api::report::AgentState;
use crate::model::Timings;
use crate::rollout::Phase;
use crate::rollout::drain::DrainOptions;

pub(crate) const PROTOCOL: Protocol = Protocol {
    annotations: AnnotationKeys {
        current_config: "machineconfiguration.openshift.io/currentConfig",
        state: "machineconfiguration.openshift.io/state",
        reason: "machineconfiguration.openshift.io/reason",
        desired_drain: "machineconfiguration.openshift.io/desiredDrain",
        reboot_pending: "pilotlight.dev/reboot-pending",
        rebooting: Some("machineconfiguration.openshift.io/post-config-action"),
        first_config: Some("machineconfiguration.openshift.io/firstPivotConfig"),
        force_reboot: "pilotlight.dev/force-reboot",
        paused: "pilotlight.dev/paused",
        desired_config: "machineconfiguration.openshift.io/desiredConfig",
        desired_set_at: "pilotlight.dev/desired-set-at",
        last_applied_drain: "machineconfiguration.openshift.io/lastAppliedDrain",
        cordoned: "pilotlight.dev/cordoned",
        drain_started_at: "pilotlight.dev/drain-started-at",
        drain_retries: None,
        pool: None,
        topology: Some("machineconfiguration.openshift.io/controlPlaneTopology"),
    },
    phases: &[
        ("Done", Phase::Done),
        ("Working", Phase::Working),
        ("Degraded", Phase::Failed),
        ("Unreconcilable", Phase::Failed),
    ],
    state_value,
    upstream_operator: (
        "machine-config-controller",
        "k8s-app in (machine-config-daemon,machine-config-controller)",
    ),
    drain: DrainOptions {
        evicts_finished: true,
        exempt_namespace: None,
    },
    with_default_timings: |timings| timings.or(DEFAULT_TIMINGS),
    events: &[
        normal(EventKind::Rendered, "RenderedConfigGenerated"),
        warning(EventKind::RenderFailed, "RenderFailed"),
        warning(EventKind::SelectingAll, "SelectingAll"),
        normal(EventKind::RolloutBegan, "Updating"),
        normal(EventKind::RolloutEnded, "Completed"),
        normal(EventKind::DesiredConfigSet, "SetDesiredConfig"),
        normal(EventKind::AgentReported, "AnnotationChange"),
        normal(EventKind::OwnNodeDeferred, "DeferringOperatorNodeUpdate"),
        warning(EventKind::Overlap, "PoolOverlap"),
        normal(EventKind::ImageOverridden, "OSImageURLOverridden"),
        warning(EventKind::NoPool, "NoPool"),
        warning(EventKind::DrainSlow, "DrainThresholdExceeded"),
        warning(EventKind::DrainTimedOut, "DrainFailed"),
        warning(EventKind::ApplyTimedOut, "ApplyTimeout"),
        normal(EventKind::DrainRequested, "Drain"),
        normal(EventKind::UncordonRequested, "Uncordon"),
        normal(EventKind::SystemStaged, "OSUpdateStaged"),
        normal(EventKind::ServiceReloaded, "ServiceReload"),
        normal(EventKind::ServiceRestarted, "ServiceRestart"),
        normal(EventKind::RebootSkipped, "SkipReboot"),
        normal(EventKind::NodeDone, "NodeDone"),
        warning(EventKind::UpdateFailed, "FailedToReconcile"),
    ],
    pool_status: status::pool_status,
    target_patch: status::target_patch,
    annotate: config::annotate_rendered,
    default_pools: || BUILT_IN_POOLS.map(built_in_pool).into(),
    register_metrics: metrics::register_controller,
    agent_metrics: metrics::register_agent,
};

const DEFAULT_TIMINGS: Timings = Timings {
    debounce_seconds: Some(5),
    apply_timeout_seconds: None,
    drain_timeout_seconds: Some(3600),
    drain_retry_seconds: Some(5),
    history_limit: Some(5),
};

pub(super) fn state_value(state: AgentState) -> &'static str {
    match state {
        AgentState::Idle | AgentState::Done => "Done",
        AgentState::Working | AgentState::Rebooting => "Working",
        AgentState::Degraded => "Degraded",
        AgentState::Unreconcilable => "Unreconcilable",
    }
}
