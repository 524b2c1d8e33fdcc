//! The controller's metrics under MCO Lite's names.

use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::status::node_counts;
use crate::api::metrics::Metrics;

pub(super) fn register_controller(metrics: &Metrics, registry: &mut Registry) {
    metrics.register_by_pool(registry, "mco_cordoned_nodes", "Cordoned nodes", |pool| {
        node_counts(&pool.summary).cordoned
    });
    metrics.register_by_pool(
        registry,
        "mco_draining_nodes",
        "Nodes that are being drained",
        |pool| node_counts(&pool.summary).draining,
    );
    metrics.register_by_pool(
        registry,
        "mco_pool_overlap_nodes_total",
        "Nodes that another pool claims too",
        |pool| pool.summary.overlapping.all,
    );
    registry.register(
        "mco_pool_overlap_conflicts_total",
        "Nodes that several pools claim",
        ConstGauge::new(metrics.contested_nodes as i64),
    );
    let counters = metrics.counters.clone();
    registry.register(
        "mco_pool_reconcile",
        "Writes to a pool's object, by their result",
        counters.reconciles,
    );
    registry.register(
        "mco_pool_reconcile_duration_seconds",
        "How long those took",
        counters.reconcile_seconds,
    );
    registry.register(
        "mco_drain_stuck",
        "Drains that passed their timeout",
        counters.stuck_drains,
    );
    registry.register(
        "mco_drain_duration_seconds",
        "From a cordon until the node was drained",
        counters.drain_seconds,
    );
}
