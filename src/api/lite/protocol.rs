//! A rollout in MCO Lite's words: annotations, conditions, events and metrics.

use jiff::Timestamp;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use crate::api::metrics::Metrics;
use crate::api::protocol::{EventKind as H, Keys, Protocol};
use crate::api::report::AgentState;
use crate::api::status::{Conditions, PoolReport, Status};
use crate::model::{Rendered, Timings};
use crate::rollout::drain::DrainOptions;
use crate::rollout::{Counts, Phase, RolloutPhase, Summary};

pub(crate) const PROTOCOL: Protocol = Protocol {
    keys: Keys {
        current: "mco.in-cloud.io/current-revision",
        phase: "mco.in-cloud.io/agent-state",
        reason: "mco.in-cloud.io/last-error",
        request: "pilotlight.dev/desired-drain",
        awaits_reboot: Some("mco.in-cloud.io/reboot-pending"),
        rebooting: None,
        first: None,
        force_reboot: "mco.in-cloud.io/force-reboot",
        paused: "mco.in-cloud.io/paused",
        desired: "mco.in-cloud.io/desired-revision",
        since: "mco.in-cloud.io/desired-revision-set-at",
        answer: "pilotlight.dev/last-applied-drain",
        cordoned: "mco.in-cloud.io/cordoned",
        drain_since: "mco.in-cloud.io/drain-started-at",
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
    stances: |stance| match stance {
        AgentState::Idle => "idle",
        AgentState::Working => "applying",
        AgentState::Rebooting => "rebooting",
        AgentState::Done => "done",
        AgentState::Degraded | AgentState::Unreconcilable => "error",
    },
    originals: (
        "mco-controller.in-cloud.io",
        "app.kubernetes.io/name in (mco-agent,machine-config)",
    ),
    drain: DrainOptions {
        evicts_finished: false,
        spared_namespace: Some("machine-config-system"),
    },
    timings,
    events: &[
        (H::RenderFailed, "RenderFailed", true),
        (H::RolloutBegan, "RollingUpdate", false),
        (H::RolloutEnded, "RolloutComplete", false),
        (H::Overlap, "PoolOverlap", true),
        (H::DrainStuck, "DrainStuck", true),
        (H::NoPool, "NoPool", true),
        (H::Cordoned, "NodeCordon", true),
        (H::DrainBegan, "NodeDrain", true),
        (H::DrainAttemptFailed, "DrainFailed", true),
        (H::Uncordoned, "NodeUncordoned", false),
        (H::ApplyBegan, "ApplyStarted", false),
        (H::ApplyEnded, "ApplyComplete", false),
        (H::ApplyFailed, "ApplyFailed", true),
        (H::ApplyTimedOut, "ApplyTimeout", true),
    ],
    status,
    target,
    annotate,
    default_pools: Vec::new,
    metrics,
    agent_metrics: |_, _| {},
};

fn timings(own: Timings) -> Timings {
    let drain_timeout = own.drain_timeout_seconds.unwrap_or(3600);
    own.or(Timings {
        debounce_seconds: Some(30),
        apply_timeout_seconds: Some(600),
        drain_timeout_seconds: Some(drain_timeout),
        drain_retry_seconds: Some((drain_timeout / 12).max(30)),
        history_limit: Some(5),
    })
}

/// Lite counts a node that two pools claim in both.
fn counts(summary: &Summary) -> Counts {
    summary
        .members
        .with(summary.contested, |members, contested| members + contested)
}

fn status(pool: &Value, report: &PoolReport<'_>, now: Timestamp) -> Status {
    let Summary {
        target,
        failures,
        timed_out,
        overlap,
        commonest,
        pending_reboots,
        owed_changes,
        ..
    } = report.summary;
    let nodes = counts(report.summary);
    let sentence = report.sentence();
    let stuck = report.stuck_sentence();
    let is_updating = target.is_some() && nodes.on_target < nodes.all;
    let is_draining = nodes.draining > 0;
    let degradations = [
        (
            "RenderFailed",
            report.render_fault.unwrap_or_default().to_owned(),
        ),
        ("NodeErrors", report.summary.failures_sentence()),
        ("RevisionFailed", report.halt_sentence()),
        ("PoolOverlapDetected", overlap.clone()),
        ("DrainStuck", stuck.clone()),
    ];
    let degradation = degradations.iter().find(|(_, message)| !message.is_empty());
    let is_whole = target.is_some()
        && !is_updating
        && failures.is_empty()
        && nodes.working == 0
        && report.summary.pace == RolloutPhase::Open;
    let readiness = match () {
        () if !report.has_configs => "NoMachineConfigs",
        () if degradation.is_some() => "Degraded",
        () if !is_whole => "RolloutInProgress",
        () => "AllNodesUpdated",
    };

    let mut conditions = Conditions::after(pool, now);
    for (kind, holds, [if_true, if_false], message) in [
        (
            "Ready",
            readiness == "AllNodesUpdated",
            [readiness; 2],
            sentence.as_str(),
        ),
        (
            "Updating",
            is_updating,
            ["RolloutInProgress", "RolloutComplete"],
            if is_updating { &sentence } else { "" },
        ),
        (
            "Draining",
            is_draining,
            ["DrainInProgress", "NoDrainsActive"],
            &report.summary.drains,
        ),
        (
            "Degraded",
            degradation.is_some(),
            [degradation.map_or("", |(reason, _)| reason), "NoErrors"],
            degradation.map_or("", |(_, text)| text),
        ),
        (
            "PoolOverlap",
            !overlap.is_empty(),
            ["NodesInMultiplePools", "NoOverlap"],
            overlap,
        ),
        (
            "DrainStuck",
            !stuck.is_empty(),
            ["DrainTimeout", "DrainComplete"],
            &stuck,
        ),
        (
            "RevisionFailed",
            report.record.failure.is_some(),
            ["NodeFailed", "NoFailure"],
            &report.failure_sentence(),
        ),
        (
            "RebootPending",
            !pending_reboots.is_empty(),
            ["NodesAwaitReboot", "NoRebootPending"],
            pending_reboots,
        ),
        (
            "ChangesOwed",
            !owed_changes.is_empty(),
            ["NodesOweChanges", "NoChangesOwed"],
            owed_changes,
        ),
    ] {
        conditions.set(kind, holds, if holds { if_true } else { if_false }, message)["observedGeneration"] =
            pool["metadata"]["generation"].clone();
    }
    conditions.on_rise("Updating", is_updating, H::RolloutBegan, &sentence);
    conditions.news.extend(
        (conditions.was("Updating") && !is_updating).then(|| (H::RolloutEnded, sentence.clone())),
    );
    conditions.on_rise("PoolOverlap", !overlap.is_empty(), H::Overlap, overlap);
    conditions.on_rise("DrainStuck", !stuck.is_empty(), H::DrainStuck, &stuck);
    conditions.on_rise(
        "Degraded",
        report.render_fault.is_some(),
        H::RenderFailed,
        &degradations[0].1,
    );

    let mut fields = json!({
        "currentRevision": commonest,
        "machineCount": nodes.all,
        "readyMachineCount": nodes.done,
        "updatedMachineCount": nodes.on_target,
        "updatingMachineCount": nodes.working - timed_out.len(),
        "degradedMachineCount": nodes.failed + timed_out.len(),
        "unavailableMachineCount": nodes.working + nodes.failed + nodes.silent,
        "cordonedMachineCount": nodes.cordoned,
        "drainingMachineCount": nodes.draining,
        "pendingRebootCount": nodes.awaiting_reboot,
    });
    // The Go implementation's CRD drops this field, and it would then be written again and again.
    if pool["status"]["conditions"].is_null() || !pool["status"]["observedGeneration"].is_null() {
        fields["observedGeneration"] = pool["metadata"]["generation"].clone();
    }
    if is_whole && nodes.all > 0 && nodes.awaiting_reboot == 0 {
        fields["lastSuccessfulRevision"] = json!(target);
    }
    conditions.into_status(fields)
}

/// The count goes with it, or the server would take the new target for one that a node runs.
fn target(pool: &Value, name: &str, _: Vec<&str>) -> Option<Value> {
    let mut status =
        json!({"targetRevision": name, "updatedMachineCount": 0, "readyMachineCount": 0});
    // The Go implementation's CRD requires them all.
    for key in OTHER_COUNTS
        .into_iter()
        .filter(|key| pool["status"][key].is_null())
    {
        status[key] = 0.into();
    }
    (pool["status"]["targetRevision"] != name).then(|| json!({"status": status}))
}

const OTHER_COUNTS: [&str; 7] = [
    "machineCount",
    "updatingMachineCount",
    "degradedMachineCount",
    "unavailableMachineCount",
    "cordonedMachineCount",
    "drainingMachineCount",
    "pendingRebootCount",
];

/// The Go implementation's CRD requires this, and has no other place for the flag. Our agents ask the pool for the rest.
fn annotate(object: &mut Value, rendered: &Rendered) {
    let (strategy, interval) = super::RULES.rebooting;
    object["spec"]["reboot"] = json!({"required": rendered.content.reboot.required, "strategy": strategy, "minIntervalSeconds": interval});
}

fn metrics(measures: &Metrics, registry: &mut Registry) {
    measures.by_pool(registry, "mco_cordoned_nodes", "Cordoned nodes", |pool| {
        counts(&pool.summary).cordoned
    });
    measures.by_pool(
        registry,
        "mco_draining_nodes",
        "Nodes that are being drained",
        |pool| counts(&pool.summary).draining,
    );
    measures.by_pool(
        registry,
        "mco_pool_overlap_nodes_total",
        "Nodes that another pool claims too",
        |pool| pool.summary.contested.all,
    );
    registry.register(
        "mco_pool_overlap_conflicts_total",
        "Nodes that several pools claim",
        ConstGauge::new(measures.contested_nodes as i64),
    );
    let totals = measures.totals.clone();
    registry.register(
        "mco_pool_reconcile",
        "Writes to a pool's object, by their result",
        totals.reconciles,
    );
    registry.register(
        "mco_pool_reconcile_duration_seconds",
        "How long those took",
        totals.reconcile_seconds,
    );
    registry.register(
        "mco_drain_stuck",
        "Drains that passed their timeout",
        totals.stuck_drains,
    );
    registry.register(
        "mco_drain_duration_seconds",
        "From a cordon until the node was drained",
        totals.drain_seconds,
    );
}
