//! A rollout in OpenShift's words: annotations, conditions, events and metrics.

use jiff::Timestamp;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use super::config::GENERATED_BY;
use super::pool::SELECTS_ALL;
use super::{CONFIG, built_in_pool};
use crate::api::dialect::BUILT_IN_POOLS;
use crate::api::metrics::{Metrics, gauges};
use crate::api::protocol::{EventKind as H, Keys, Protocol};
use crate::api::report::{AgentMetrics, AgentState};
use crate::api::status::{Conditions, PoolReport, Status};
use crate::model::{Rendered, Timings};
use crate::rollout::drain::DrainOptions;
use crate::rollout::{Phase, Summary};

pub(crate) const PROTOCOL: Protocol = Protocol {
    keys: Keys {
        current: "machineconfiguration.openshift.io/currentConfig",
        phase: "machineconfiguration.openshift.io/state",
        reason: "machineconfiguration.openshift.io/reason",
        request: "machineconfiguration.openshift.io/desiredDrain",
        awaits_reboot: Some("pilotlight.dev/reboot-pending"),
        rebooting: Some("machineconfiguration.openshift.io/post-config-action"),
        first: Some("machineconfiguration.openshift.io/firstPivotConfig"),
        force_reboot: "pilotlight.dev/force-reboot",
        paused: "pilotlight.dev/paused",
        desired: "machineconfiguration.openshift.io/desiredConfig",
        since: "pilotlight.dev/desired-set-at",
        answer: "machineconfiguration.openshift.io/lastAppliedDrain",
        cordoned: "pilotlight.dev/cordoned",
        drain_since: "pilotlight.dev/drain-started-at",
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
    stances: word,
    originals: (
        "machine-config-controller",
        "k8s-app in (machine-config-daemon,machine-config-controller)",
    ),
    drain: DrainOptions {
        evicts_finished: true,
        spared_namespace: None,
    },
    timings: |own| own.or(DEFAULTS),
    events: &[
        (H::Rendered, "RenderedConfigGenerated", false),
        (H::RenderFailed, "RenderFailed", true),
        (H::SelectingAll, "SelectingAll", true),
        (H::RolloutBegan, "Updating", false),
        (H::RolloutEnded, "Completed", false),
        (H::Ordered, "SetDesiredConfig", false),
        (H::AgentReported, "AnnotationChange", false),
        (H::OwnNodeDeferred, "DeferringOperatorNodeUpdate", false),
        (H::Overlap, "PoolOverlap", true),
        (H::ImageOverridden, "OSImageURLOverridden", false),
        (H::NoPool, "NoPool", true),
        (H::DrainSlow, "DrainThresholdExceeded", true),
        (H::DrainTimedOut, "DrainFailed", true),
        (H::ApplyTimedOut, "ApplyTimeout", true),
        (H::DrainAsked, "Drain", false),
        (H::UncordonAsked, "Uncordon", false),
        (H::SystemStaged, "OSUpdateStaged", false),
        (H::ServiceReloaded, "ServiceReload", false),
        (H::ServiceRestarted, "ServiceRestart", false),
        (H::RebootSkipped, "SkipReboot", false),
        (H::NodeDone, "NodeDone", false),
        (H::UpdateFailed, "FailedToReconcile", true),
    ],
    status,
    target,
    annotate,
    default_pools: || BUILT_IN_POOLS.map(built_in_pool).into(),
    metrics,
    agent_metrics,
};

const DEFAULTS: Timings = Timings {
    debounce_seconds: Some(5),
    apply_timeout_seconds: None,
    drain_timeout_seconds: Some(3600),
    drain_retry_seconds: Some(5),
    history_limit: Some(5),
};

fn status(pool: &Value, report: &PoolReport<'_>, now: Timestamp) -> Status {
    let Summary {
        members,
        failures,
        overlap,
        is_paused,
        target,
        pending_reboots,
        owed_changes,
        ..
    } = report.summary;
    let is_finished = report.summary.is_finished();
    let is_updated = is_finished || report.is_unused();
    let sentence = report.sentence();
    let failed = report.summary.failures_sentence();
    let stuck = report.stuck_sentence();
    let is_updating = !is_updated && !is_paused;
    let fault = report.render_fault.unwrap_or_default();
    let degradation = [failed.as_str(), fault, &report.halt_sentence()]
        .into_iter()
        .filter(|text| !text.is_empty())
        .collect::<Vec<_>>()
        .join("; ");
    let count = if failures.is_empty() {
        String::new()
    } else {
        format!("{} of {} nodes are degraded", failures.len(), members.all)
    };

    let mut conditions = Conditions::after(pool, now);
    conditions.set(
        "Updated",
        is_updated,
        "",
        if is_updated { &sentence } else { "" },
    );
    conditions.set(
        "Updating",
        is_updating,
        "",
        if is_updated { "" } else { &sentence },
    );
    conditions.set("NodeDegraded", !failures.is_empty(), &count, &failed);
    conditions.set("RenderDegraded", !fault.is_empty(), "", fault);
    conditions.set("Degraded", !degradation.is_empty(), "", &degradation);
    conditions.set("PoolOverlap", !overlap.is_empty(), "", overlap);
    conditions.set("DrainStuck", !stuck.is_empty(), "", &stuck);
    conditions.set(
        "RevisionFailed",
        report.record.failure.is_some(),
        "",
        &report.failure_sentence(),
    );
    conditions.set(
        "RebootPending",
        !pending_reboots.is_empty(),
        "",
        pending_reboots,
    );
    conditions.set("ChangesOwed", !owed_changes.is_empty(), "", owed_changes);
    conditions.on_rise(
        "Updating",
        is_updating && members.all > 0,
        H::RolloutBegan,
        &sentence,
    );
    conditions.on_rise(
        "Updated",
        is_finished && members.all > 0,
        H::RolloutEnded,
        &sentence,
    );
    conditions.on_rise("PoolOverlap", !overlap.is_empty(), H::Overlap, overlap);
    conditions.on_rise("RenderDegraded", !fault.is_empty(), H::RenderFailed, fault);
    let selects_all = ["machineConfigSelector", "nodeSelector"]
        .into_iter()
        .find(|key| pool["spec"][key] == json!({}));
    if let Some(key) = selects_all
        .filter(|_| pool["status"]["observedGeneration"] != pool["metadata"]["generation"])
    {
        conditions
            .news
            .push((H::SelectingAll, format!("spec.{key}: {SELECTS_ALL}")));
    }

    let mut fields = json!({
        "observedGeneration": pool["metadata"]["generation"],
        "machineCount": members.all,
        "updatedMachineCount": members.done,
        "readyMachineCount": members.ready,
        "unavailableMachineCount": members.out + members.silent,
        "degradedMachineCount": failures.len(),
    });
    if is_finished {
        let source = &pool["spec"]["configuration"]["source"];
        fields["configuration"] =
            json!({"name": target, "source": source.as_array().cloned().unwrap_or_default()});
    }
    conditions.into_status(fields)
}

fn target(pool: &Value, name: &str, mut names: Vec<&str>) -> Option<Value> {
    names.sort_unstable();
    let source: Value = names
        .iter()
        .map(|name| json!({"apiVersion": CONFIG.api_version(), "kind": CONFIG.name, "name": name}))
        .collect();
    let stored = &pool["spec"]["configuration"];
    (stored["name"] != name || stored["source"] != source)
        .then(|| json!({"spec": {"configuration": {"name": name, "source": source}}}))
}

fn annotate(object: &mut Value, rendered: &Rendered) {
    let annotations = &mut object["metadata"]["annotations"];
    annotations[GENERATED_BY] = concat!("pilotlight-", env!("CARGO_PKG_VERSION")).into();
    if rendered.content.os.image.is_some() {
        annotations["machineconfiguration.openshift.io/os-image-url-overridden"] = "true".into();
    }
}

fn metrics(measures: &Metrics, registry: &mut Registry) {
    measures.by_pool(registry, "mco_machine_count", "Nodes in the pool", |pool| {
        pool.summary.members.all
    });
    measures.by_pool(
        registry,
        "mco_updated_machine_count",
        "Nodes that are done with the target",
        |pool| pool.summary.members.done,
    );
    measures.by_pool(
        registry,
        "mco_degraded_machine_count",
        "Nodes that failed",
        |pool| pool.summary.failures.len(),
    );
    measures.by_pool(
        registry,
        "mco_unavailable_machine_count",
        "Nodes that are out, or have no agent",
        |pool| pool.summary.members.out + pool.summary.members.silent,
    );
    measures.by_pool(
        registry,
        "os_image_url_override",
        "1 if a config sets the image",
        |pool| pool.overrides_image.into(),
    );

    let node = |name: &String| (vec![("node", name.clone())], 1);
    gauges(
        registry,
        "mcc_drain_err",
        "1 for a drain past its timeout",
        measures
            .pools
            .values()
            .flat_map(|pool| &pool.summary.stuck)
            .map(node),
    );
    gauges(
        registry,
        "mcc_pool_alert",
        "1 for a control-plane node that a custom pool matches too",
        measures.outranked.iter().map(node),
    );
    let states = measures.pools.iter().map(|(name, pool)| {
        let failed = pool.summary.failures.first().map(|(node, _)| node.clone());
        let (state, reason) = match &failed {
            Some(_) => ("Degraded", "NodeDegraded"),
            None if pool.is_render_failing => ("Degraded", "RenderDegraded"),
            None if pool.summary.is_finished() => ("Updated", ""),
            None if pool.summary.is_paused => ("Paused", ""),
            None => ("Updating", ""),
        };
        (
            vec![
                ("node", failed.unwrap_or_default()),
                ("pool", name.clone()),
                ("state", state.to_owned()),
                ("reason", reason.to_owned()),
            ],
            1,
        )
    });
    gauges(
        registry,
        "mco_state",
        "1 for the state that a pool is in",
        states,
    );
    let parts = measures.pools.iter().flat_map(|(name, pool)| {
        let parts = [
            ("render", pool.is_render_failing),
            ("node", !pool.summary.failures.is_empty()),
            ("drain", !pool.summary.stuck.is_empty()),
        ];
        parts.map(|(part, is_failing)| {
            let state = if is_failing { "Failing" } else { "Synced" };
            (
                vec![
                    ("subcontroller", part.to_owned()),
                    ("state", state.to_owned()),
                    ("object", name.clone()),
                ],
                1,
            )
        })
    });
    gauges(
        registry,
        "mcc_sub_controller_state",
        "1 for the state of each part of a pool's work",
        parts,
    );
}

fn word(stance: AgentState) -> &'static str {
    match stance {
        AgentState::Idle | AgentState::Done => "Done",
        AgentState::Working | AgentState::Rebooting => "Working",
        AgentState::Degraded => "Degraded",
        AgentState::Unreconcilable => "Unreconcilable",
    }
}

/// The reason is on the Node. As a label it would have no bound, so here it is only the kind of failure.
fn agent_metrics(measures: &AgentMetrics, registry: &mut Registry) {
    let AgentMetrics {
        report,
        system: (os, version),
        ..
    } = measures;
    let reason = match report.stance {
        AgentState::Degraded if measures.drifted_since.is_some() => "ConfigDrift",
        AgentState::Degraded | AgentState::Unreconcilable => "UpdateFailed",
        _ => "",
    };
    for (name, help, labels) in [
        (
            "mcd_state",
            "1 for the node's state",
            [("state", word(report.stance)), ("reason", reason)],
        ),
        (
            "mcd_update_state",
            "1 for the node's config",
            [
                ("config", report.current.as_deref().unwrap_or_default()),
                ("err", reason),
            ],
        ),
        (
            "mcd_host_os_and_version",
            "1 for the machine's system",
            [("os", os.as_str()), ("version", version)],
        ),
    ] {
        gauges(
            registry,
            name,
            help,
            [(labels.map(|(key, value)| (key, value.to_owned())).into(), 1)].into_iter(),
        );
    }
    let since = measures.drifted_since.map_or(0, Timestamp::as_second);
    registry.register(
        "mcd_config_drift",
        "Since when there is drift that is not put back",
        ConstGauge::new(since),
    );
    registry.register(
        "mcd_pivot_errors_total",
        "Failed updates of the system",
        ConstGauge::new(measures.failed_stagings as i64),
    );
    registry.register(
        "mcd_reboots_failed",
        "Reboots that could not be started",
        ConstCounter::new(measures.failed_reboots),
    );
}
