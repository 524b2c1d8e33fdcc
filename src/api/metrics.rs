//! What the controller measures. Each dialect publishes it under its own names.

use std::collections::BTreeMap;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::rollout::{RolloutPhase, Summary};

pub(crate) type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

/// A reading at one moment.
#[derive(Default)]
pub(crate) struct Metrics {
    pub pools: BTreeMap<String, PoolMetrics>,
    /// Nodes that belong to one pool although a custom pool matches them too.
    pub outranked: Vec<String>,
    pub contested_nodes: usize,
    pub totals: Counters,
}

pub(crate) struct PoolMetrics {
    pub summary: Summary,
    pub is_render_failing: bool,
    pub overrides_image: bool,
    pub has_failed_revision: bool,
}

/// Kept for as long as the controller leads. A clone shares them.
#[derive(Clone)]
pub(crate) struct Counters {
    /// By pool and result.
    pub reconciles: Labelled<Counter>,
    pub reconcile_seconds: Labelled<Histogram>,
    pub stuck_drains: Labelled<Counter>,
    /// By pool and node.
    pub drain_seconds: Labelled<Histogram>,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            reconciles: Family::default(),
            reconcile_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.01, 2.0, 10))
            }),
            stuck_drains: Family::default(),
            drain_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(10.0, 2.0, 11))
            }),
        }
    }
}

impl Metrics {
    /// Those that have the same name in both dialects, for alerts.
    pub fn register_common(&self, registry: &mut Registry) {
        self.by_pool(
            registry,
            "pilotlight_pool_degraded",
            "1 while it does not render, or a node has failed",
            |pool| (pool.is_render_failing || !pool.summary.failures.is_empty()).into(),
        );
        self.by_pool(
            registry,
            "pilotlight_pool_revision_failed",
            "1 while a revision is not tried again",
            |pool| pool.has_failed_revision.into(),
        );
        self.by_pool(
            registry,
            "pilotlight_pool_on_canary",
            "1 until the target's soak is over",
            |pool| matches!(pool.summary.pace, RolloutPhase::Canary { .. }).into(),
        );
        self.by_pool(
            registry,
            "pilotlight_pool_window_opens_timestamp_seconds",
            "0 inside a window, and with none",
            |pool| {
                pool.summary
                    .closed_until
                    .and_then(|opening| opening.as_second().try_into().ok())
                    .unwrap_or(0)
            },
        );
        self.by_pool(
            registry,
            "pilotlight_pool_stuck_drains",
            "Drains past their timeout",
            |pool| pool.summary.stuck.len(),
        );
        self.by_pool(
            registry,
            "pilotlight_pool_nodes_behind",
            "Nodes that do not run the target",
            |pool| pool.summary.members.all - pool.summary.members.on_target,
        );
    }

    pub(super) fn by_pool(
        &self,
        registry: &mut Registry,
        name: &str,
        help: &str,
        value: fn(&PoolMetrics) -> usize,
    ) {
        gauges(
            registry,
            name,
            help,
            self.pools
                .iter()
                .map(|(pool, measures)| (vec![("pool", pool.clone())], value(measures))),
        );
    }
}

pub(super) fn gauges(
    registry: &mut Registry,
    name: &str,
    help: &str,
    all: impl Iterator<Item = (Vec<(&'static str, String)>, usize)>,
) {
    let family = Labelled::<Gauge>::default();
    all.for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value as i64));
    registry.register(name, help, family);
}
