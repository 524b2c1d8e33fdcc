//! The controller's and the agent's metrics under OpenShift's names.

use jiff::Timestamp;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::protocol::state_value;
use crate::api::metrics::{MetricLabels, Metrics, PoolMetrics, register_info};
use crate::api::report::{AgentMetrics, AgentState};

pub(super) fn register_controller(metrics: &Metrics, registry: &mut Registry) {
    register_pool_counts(metrics, registry);
    let node_labels = |name: &String| labels([("node", name)]);
    let pools = &metrics.pools;
    let stuck_nodes = pools.values().flat_map(|pool| &pool.summary.stuck_drains);
    register_info(
        registry,
        "mcc_drain_err",
        "1 for a drain past its timeout",
        stuck_nodes.map(node_labels),
    );
    register_info(
        registry,
        "mcc_pool_alert",
        "1 for a control-plane node that a custom pool matches too",
        metrics.outranked.iter().map(node_labels),
    );
    register_info(
        registry,
        "mco_state",
        "1 for the state that a pool is in",
        pools.iter().map(|(name, pool)| pool_state(name, pool)),
    );
    register_info(
        registry,
        "mcc_sub_controller_state",
        "1 for the state of each part of a pool's work",
        pools
            .iter()
            .flat_map(|(name, pool)| subcontroller_states(name, pool)),
    );
}

fn register_pool_counts(metrics: &Metrics, registry: &mut Registry) {
    metrics.register_by_pool(registry, "mco_machine_count", "Nodes in the pool", |pool| {
        pool.summary.members.all
    });
    metrics.register_by_pool(
        registry,
        "mco_updated_machine_count",
        "Nodes that are done with the target revision",
        |pool| pool.summary.members.done,
    );
    metrics.register_by_pool(
        registry,
        "mco_degraded_machine_count",
        "Nodes that failed",
        |pool| pool.summary.failures.len(),
    );
    metrics.register_by_pool(
        registry,
        "mco_unavailable_machine_count",
        "Nodes that are out, or have no agent",
        |pool| pool.summary.members.unavailable + pool.summary.members.no_agent,
    );
    metrics.register_by_pool(
        registry,
        "os_image_url_override",
        "1 if a config sets the image",
        |pool| pool.overrides_image.into(),
    );
}

/// Returns the labels of a pool's `mco_state`.
fn pool_state(name: &str, pool: &PoolMetrics) -> MetricLabels {
    let failed_node = pool.summary.failures.first().map(|(node, _)| node.as_str());
    let (state, reason) = match failed_node {
        Some(_) => ("Degraded", "NodeDegraded"),
        None if pool.is_render_failing => ("Degraded", "RenderDegraded"),
        None if pool.summary.is_finished() => ("Updated", ""),
        None if pool.summary.is_paused => ("Paused", ""),
        None => ("Updating", ""),
    };
    labels([
        ("node", failed_node.unwrap_or_default()),
        ("pool", name),
        ("state", state),
        ("reason", reason),
    ])
}

/// Returns the labels of a pool's three series of `mcc_sub_controller_state`.
fn subcontroller_states(name: &str, pool: &PoolMetrics) -> [MetricLabels; 3] {
    let series = |subcontroller: &str, is_failing: bool| {
        let state = if is_failing { "Failing" } else { "Synced" };
        labels([
            ("subcontroller", subcontroller),
            ("state", state),
            ("object", name),
        ])
    };
    [
        series("render", pool.is_render_failing),
        series("node", !pool.summary.failures.is_empty()),
        series("drain", !pool.summary.stuck_drains.is_empty()),
    ]
}

pub(super) fn register_agent(metrics: &AgentMetrics, registry: &mut Registry) {
    let report = &metrics.report;
    // The full reason is on the Node. As a label it would have no bound, so only its kind is here.
    let reason = match report.state {
        AgentState::Degraded if metrics.drifted_since.is_some() => "ConfigDrift",
        AgentState::Degraded | AgentState::Unreconcilable => "UpdateFailed",
        _ => "",
    };
    let state = state_value(report.state);
    register_info(
        registry,
        "mcd_state",
        "1 for the node's state",
        [labels([("state", state), ("reason", reason)])],
    );
    let config = report.current.as_deref().unwrap_or_default();
    register_info(
        registry,
        "mcd_update_state",
        "1 for the node's config",
        [labels([("config", config), ("err", reason)])],
    );
    let (os, version) = &metrics.os_release;
    register_info(
        registry,
        "mcd_host_os_and_version",
        "1 for the machine's system",
        [labels([("os", os), ("version", version)])],
    );
    registry.register(
        "mcd_config_drift",
        "Since when there is drift that is not put back",
        ConstGauge::new(metrics.drifted_since.map_or(0, Timestamp::as_second)),
    );
    registry.register(
        "mcd_pivot_errors_total",
        "Failed updates of the system",
        ConstGauge::new(metrics.failed_stagings as i64),
    );
    registry.register(
        "mcd_reboots_failed",
        "Reboots that could not be started",
        ConstCounter::new(metrics.failed_reboots),
    );
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> MetricLabels {
    pairs.map(|(key, value)| (key, value.to_owned())).into()
}
