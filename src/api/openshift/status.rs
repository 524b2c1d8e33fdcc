//! Writes an OpenShift pool's target into its spec, and its counts and conditions into its status.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::CONFIG;
use super::pool::SELECTS_ALL;
use crate::api::EventKind;
use crate::api::lenient::{self, or_default};
use crate::api::status::{PoolReport, Status, StatusBuilder};

/// The part of a stored pool's spec that holds its target.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TargetSpec {
    #[serde(deserialize_with = "or_default")]
    configuration: Configuration,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    #[serde(deserialize_with = "or_default")]
    name: Option<String>,
    /// References to the configs that the target was rendered from.
    #[serde(deserialize_with = "or_default")]
    source: Option<Vec<Value>>,
}

/// The part of a stored pool's spec that holds its selectors.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SelectorSpec {
    #[serde(deserialize_with = "or_default")]
    machine_config_selector: Option<Map<String, Value>>,
    #[serde(deserialize_with = "or_default")]
    node_selector: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObservedStatus {
    observed_generation: Option<i64>,
}

/// Returns the patch that sets the pool's target and its sources, or None if the pool has them.
pub(super) fn target_patch(pool: &Value, target: &str, mut configs: Vec<&str>) -> Option<Value> {
    configs.sort_unstable();
    let source: Vec<Value> = configs
        .iter()
        .map(|name| json!({"apiVersion": CONFIG.api_version(), "kind": CONFIG.name, "name": name}))
        .collect();
    let stored = lenient::spec::<TargetSpec>(pool).configuration;
    if stored.name.as_deref() == Some(target) && stored.source.as_ref() == Some(&source) {
        return None;
    }
    Some(json!({"spec": {"configuration": {"name": target, "source": source}}}))
}

/// Computes the pool's new status.
pub(super) fn pool_status(pool: &Value, report: &PoolReport<'_>, now: Timestamp) -> Status {
    let generation = lenient::metadata(pool).generation;
    let mut builder = StatusBuilder::new(pool, now);
    add_progress(&mut builder, report);
    add_problems(&mut builder, report);
    let is_edited = lenient::status::<ObservedStatus>(pool).observed_generation != generation;
    if is_edited && let Some(key) = empty_selector(pool) {
        builder.emit(
            EventKind::SelectingAll,
            &format!("spec.{key}: {SELECTS_ALL}"),
        );
    }

    let summary = report.summary;
    let nodes = &summary.members;
    let mut fields = json!({
        "observedGeneration": generation,
        "machineCount": nodes.all,
        "updatedMachineCount": nodes.done,
        "readyMachineCount": nodes.ready,
        "unavailableMachineCount": nodes.unavailable + nodes.no_agent,
        "degradedMachineCount": summary.failures.len(),
    });
    if summary.is_finished() {
        let stored = lenient::spec::<TargetSpec>(pool).configuration;
        let source = stored.source.unwrap_or_default();
        fields["configuration"] = json!({"name": summary.target, "source": source});
    }
    builder.finish(fields)
}

/// Adds the conditions `Updated` and `Updating`, and the events for a rollout's start and end.
fn add_progress(builder: &mut StatusBuilder<'_>, report: &PoolReport<'_>) {
    let summary = report.summary;
    let message = report.progress_message();
    let is_updated = summary.is_finished() || report.is_unused();
    let is_updating = !is_updated && !summary.is_paused;
    if is_updated {
        builder.set("Updated", is_updated, "", &message);
        builder.set("Updating", is_updating, "", "");
    } else {
        builder.set("Updated", is_updated, "", "");
        builder.set("Updating", is_updating, "", &message);
    }

    let has_nodes = summary.members.all > 0;
    if has_nodes && is_updating && !builder.was_true("Updating") {
        builder.emit(EventKind::RolloutBegan, &message);
    }
    if has_nodes && summary.is_finished() && !builder.was_true("Updated") {
        builder.emit(EventKind::RolloutEnded, &message);
    }
}

/// Adds the conditions that are true when something is wrong or left to do, and their events.
fn add_problems(builder: &mut StatusBuilder<'_>, report: &PoolReport<'_>) {
    let summary = report.summary;
    let node_errors = summary.describe_failures();
    let render_error = report.render_error.unwrap_or_default();
    let halted = report.halted_message();
    let mut all_errors = vec![node_errors.as_str(), render_error, halted.as_str()];
    all_errors.retain(|message| !message.is_empty());

    let failed_nodes = summary.failures.len();
    let reason = if failed_nodes > 0 {
        format!(
            "{failed_nodes} of {} nodes are degraded",
            summary.members.all
        )
    } else {
        String::new()
    };
    builder.set("NodeDegraded", failed_nodes > 0, &reason, &node_errors);
    set_from_message(builder, "RenderDegraded", render_error);
    set_from_message(builder, "Degraded", &all_errors.join("; "));
    set_from_message(builder, "PoolOverlap", &summary.overlap);
    set_from_message(builder, "DrainStuck", &report.stuck_drain_message());
    let has_failed = report.rollout_state.failure.is_some();
    builder.set(
        "RevisionFailed",
        has_failed,
        "",
        &report.failed_revision_message(),
    );
    set_from_message(builder, "RebootPending", &summary.pending_reboots);
    set_from_message(builder, "ChangesOwed", &summary.owed_changes);

    if !summary.overlap.is_empty() && !builder.was_true("PoolOverlap") {
        builder.emit(EventKind::Overlap, &summary.overlap);
    }
    if !render_error.is_empty() && !builder.was_true("RenderDegraded") {
        builder.emit(EventKind::RenderFailed, render_error);
    }
}

/// Adds a condition that is true if it has a message.
fn set_from_message(builder: &mut StatusBuilder<'_>, kind: &str, message: &str) {
    builder.set(kind, !message.is_empty(), "", message);
}

/// Returns the key of the pool's first selector that is `{}`, and so would match everything.
fn empty_selector(pool: &Value) -> Option<&'static str> {
    let spec: SelectorSpec = lenient::spec(pool);
    if spec
        .machine_config_selector
        .as_ref()
        .is_some_and(Map::is_empty)
    {
        Some("machineConfigSelector")
    } else if spec.node_selector.as_ref().is_some_and(Map::is_empty) {
        Some("nodeSelector")
    } else {
        None
    }
}
