//! Writes the status of a Lite pool: its target, its counts, its conditions and their events.
//!
//! A cluster may still have the CRD of MCO Lite's Go implementation, so the status must fit that
//! too.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::EventKind;
use crate::api::lenient::{self, status_field};
use crate::api::status::{PoolReport, Status, StatusBuilder};
use crate::rollout::{Counts, RolloutPhase, Summary};

/// The counts that the Go implementation's CRD requires, besides the two that a new target resets.
const REQUIRED_COUNTS: [&str; 7] = [
    "machineCount",
    "updatingMachineCount",
    "degradedMachineCount",
    "unavailableMachineCount",
    "cordonedMachineCount",
    "drainingMachineCount",
    "pendingRebootCount",
];

/// Returns the patch that sets the pool's target, or None if the pool has it already.
pub(super) fn target_patch(pool: &Value, target: &str, _configs: Vec<&str>) -> Option<Value> {
    if status_field(pool, "targetRevision") == target {
        return None;
    }
    // Reset the counts in the same write, or the server would think that a node runs the new
    // target.
    let mut status = json!({
        "targetRevision": target,
        "updatedMachineCount": 0,
        "readyMachineCount": 0,
    });
    for key in REQUIRED_COUNTS {
        if status_field(pool, key).is_null() {
            status[key] = 0.into();
        }
    }
    Some(json!({"status": status}))
}

/// Counts a pool's nodes. In Lite, a node that two pools claim counts in both.
pub(super) fn node_counts(summary: &Summary) -> Counts {
    summary
        .members
        .combine(summary.overlapping, |members, contested| {
            members + contested
        })
}

/// Computes the pool's new status.
pub(super) fn pool_status(pool: &Value, report: &PoolReport<'_>, now: Timestamp) -> Status {
    let generation = lenient::metadata(pool).generation;
    let mut builder = StatusBuilder::new(pool, now);
    add_conditions(&mut builder, report);
    builder.set_observed_generation(generation);
    add_events(&mut builder, report);

    let summary = report.summary;
    let nodes = node_counts(summary);
    let timed_out = summary.timed_out.len();
    let mut fields = json!({
        "currentRevision": summary.most_common_config,
        "machineCount": nodes.all,
        "readyMachineCount": nodes.done,
        "updatedMachineCount": nodes.on_target,
        "updatingMachineCount": nodes.working - timed_out,
        "degradedMachineCount": nodes.failed + timed_out,
        "unavailableMachineCount": nodes.working + nodes.failed + nodes.no_agent,
        "cordonedMachineCount": nodes.cordoned,
        "drainingMachineCount": nodes.draining,
        "pendingRebootCount": nodes.awaiting_reboot,
    });
    if !drops_observed_generation(pool) {
        fields["observedGeneration"] = generation.into();
    }
    if is_complete(summary) && nodes.all > 0 && nodes.awaiting_reboot == 0 {
        fields["lastSuccessfulRevision"] = json!(summary.target);
    }
    builder.finish(fields)
}

/// Returns true if a status has been written and `observedGeneration` was not kept. The Go
/// implementation's CRD drops that field, and we would otherwise write it again and again.
fn drops_observed_generation(pool: &Value) -> bool {
    !status_field(pool, "conditions").is_null()
        && status_field(pool, "observedGeneration").is_null()
}

/// Returns true while some node does not run the target.
fn is_updating(summary: &Summary) -> bool {
    let nodes = node_counts(summary);
    summary.target.is_some() && nodes.on_target < nodes.all
}

/// Returns true once every node has finished applying the target, and none has failed.
fn is_complete(summary: &Summary) -> bool {
    summary.target.is_some()
        && !is_updating(summary)
        && summary.failures.is_empty()
        && node_counts(summary).working == 0
        && summary.phase == RolloutPhase::Open
}

/// Returns the first reason why the pool is degraded, with its message.
fn degradation(report: &PoolReport<'_>) -> Option<(&'static str, String)> {
    let render_error = report.render_error.unwrap_or_default();
    let causes = [
        ("RenderFailed", render_error.to_owned()),
        ("NodeErrors", report.summary.describe_failures()),
        ("RevisionFailed", report.halted_message()),
        ("PoolOverlapDetected", report.summary.overlap.clone()),
        ("DrainStuck", report.stuck_drain_message()),
    ];
    causes.into_iter().find(|(_, message)| !message.is_empty())
}

fn add_conditions(builder: &mut StatusBuilder<'_>, report: &PoolReport<'_>) {
    let summary = report.summary;
    let progress = report.progress_message();
    let degradation = degradation(report);

    if !report.has_configs {
        builder.set("Ready", false, "NoMachineConfigs", &progress);
    } else if degradation.is_some() {
        builder.set("Ready", false, "Degraded", &progress);
    } else if !is_complete(summary) {
        builder.set("Ready", false, "RolloutInProgress", &progress);
    } else {
        builder.set("Ready", true, "AllNodesUpdated", &progress);
    }
    if is_updating(summary) {
        builder.set("Updating", true, "RolloutInProgress", &progress);
    } else {
        builder.set("Updating", false, "RolloutComplete", "");
    }
    if node_counts(summary).draining > 0 {
        builder.set("Draining", true, "DrainInProgress", &summary.drain_blockers);
    } else {
        builder.set("Draining", false, "NoDrainsActive", &summary.drain_blockers);
    }
    match &degradation {
        Some((reason, message)) => builder.set("Degraded", true, reason, message),
        None => builder.set("Degraded", false, "NoErrors", ""),
    }
    match summary.overlap.as_str() {
        "" => builder.set("PoolOverlap", false, "NoOverlap", ""),
        message => builder.set("PoolOverlap", true, "NodesInMultiplePools", message),
    }
    match report.stuck_drain_message().as_str() {
        "" => builder.set("DrainStuck", false, "DrainComplete", ""),
        message => builder.set("DrainStuck", true, "DrainTimeout", message),
    }
    match &report.rollout_state.failure {
        None => builder.set("RevisionFailed", false, "NoFailure", ""),
        Some(failure) => builder.set("RevisionFailed", true, "NodeFailed", &failure.to_string()),
    }
    match summary.pending_reboots.as_str() {
        "" => builder.set("RebootPending", false, "NoRebootPending", ""),
        message => builder.set("RebootPending", true, "NodesAwaitReboot", message),
    }
    match summary.owed_changes.as_str() {
        "" => builder.set("ChangesOwed", false, "NoChangesOwed", ""),
        message => builder.set("ChangesOwed", true, "NodesOweChanges", message),
    }
}

/// Adds an event for each condition that has just changed in a way that is worth one.
fn add_events(builder: &mut StatusBuilder<'_>, report: &PoolReport<'_>) {
    let summary = report.summary;
    let is_updating = is_updating(summary);
    let was_updating = builder.was_true("Updating");
    if is_updating && !was_updating {
        builder.emit(EventKind::RolloutBegan, &report.progress_message());
    }
    if was_updating && !is_updating {
        builder.emit(EventKind::RolloutEnded, &report.progress_message());
    }
    if !summary.overlap.is_empty() && !builder.was_true("PoolOverlap") {
        builder.emit(EventKind::Overlap, &summary.overlap);
    }
    let stuck = report.stuck_drain_message();
    if !stuck.is_empty() && !builder.was_true("DrainStuck") {
        builder.emit(EventKind::DrainStuck, &stuck);
    }
    if let Some(error) = report.render_error
        && !builder.was_true("Degraded")
    {
        builder.emit(EventKind::RenderFailed, error);
    }
}
