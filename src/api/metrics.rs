//! The values behind the controller's metrics, and the metrics that both dialects share.
//!
//! Each dialect publishes the rest under its upstream operator's names.

use std::collections::BTreeMap;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::lifecycle::stage::HostStage;
use crate::rollout::{RolloutPhase, Summary};

/// The names and values of one series' labels.
pub(super) type MetricLabels = Vec<(&'static str, String)>;
type Labelled<M> = Family<MetricLabels, M>;

/// The controller's state at the moment of a scrape.
#[derive(Default)]
pub(crate) struct Metrics {
    pub pools: BTreeMap<String, PoolMetrics>,
    /// The nodes that belong to one pool although a custom pool matches them too.
    pub outranked: Vec<String>,
    /// How many nodes are claimed by several pools.
    pub contested_nodes: usize,
    pub counters: Counters,
}

pub(crate) struct PoolMetrics {
    pub summary: Summary,
    pub is_render_failing: bool,
    pub overrides_image: bool,
    pub has_failed_revision: bool,
}

/// The counters and histograms, which last as long as the controller leads. Clones share them.
#[derive(Clone)]
pub(crate) struct Counters {
    /// Writes to a pool's object, by pool and result.
    pub reconciles: Labelled<Counter>,
    pub reconcile_seconds: Labelled<Histogram>,
    pub stuck_drains: Labelled<Counter>,
    /// The durations of drains, by pool and node.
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
    /// Registers the metrics that have the same name in both dialects, for alerts to use.
    pub fn register_common(&self, registry: &mut Registry) {
        self.register_by_pool(
            registry,
            "pilotlight_pool_degraded",
            "1 while it does not render, or a node has failed",
            |pool| (pool.is_render_failing || !pool.summary.failures.is_empty()).into(),
        );
        self.register_by_pool(
            registry,
            "pilotlight_pool_revision_failed",
            "1 while a revision is not tried again",
            |pool| pool.has_failed_revision.into(),
        );
        self.register_by_pool(
            registry,
            "pilotlight_pool_on_canary",
            "1 until the target revision's soak is over",
            |pool| matches!(pool.summary.phase, RolloutPhase::Canary { .. }).into(),
        );
        self.register_by_pool(
            registry,
            "pilotlight_pool_window_opens_timestamp_seconds",
            "0 inside a window, and with none",
            |pool| match pool.summary.closed_until {
                Some(opening) => opening.as_second().try_into().unwrap_or(0),
                None => 0,
            },
        );
        self.register_by_pool(
            registry,
            "pilotlight_pool_nodes_set_aside",
            "Nodes that are drained for maintenance or retirement",
            |pool| pool.summary.members.set_aside,
        );
        self.register_by_pool(
            registry,
            "pilotlight_pool_nodes_awaiting_outage",
            "Nodes that wait for their turn to reboot or to leave service",
            |pool| pool.summary.members.awaiting_outage,
        );
        self.register_by_pool(
            registry,
            "pilotlight_pool_stuck_drains",
            "Drains past their timeout",
            |pool| pool.summary.stuck_drains.len(),
        );
        self.register_by_pool(
            registry,
            "pilotlight_pool_nodes_behind",
            "Nodes that do not run the target revision",
            |pool| pool.summary.members.all - pool.summary.members.on_target,
        );
    }

    /// Registers a gauge that has one series for each pool.
    pub(super) fn register_by_pool(
        &self,
        registry: &mut Registry,
        name: &str,
        help: &str,
        value: fn(&PoolMetrics) -> usize,
    ) {
        let family = Labelled::<Gauge>::default();
        for (pool, metrics) in &self.pools {
            let labels = vec![("pool", pool.clone())];
            family.get_or_create(&labels).set(value(metrics) as i64);
        }
        registry.register(name, help, family);
    }
}

/// Registers the number of Hosts in each pool and stage. `hosts` has each Host's pool and stage.
pub(crate) fn register_host_stages<'a>(
    registry: &mut Registry,
    name: &str,
    hosts: impl Iterator<Item = (&'a str, HostStage)>,
) {
    let family = Labelled::<Gauge>::default();
    for (pool, stage) in hosts {
        let labels = vec![("pool", pool.to_owned()), ("stage", stage.to_string())];
        family.get_or_create(&labels).inc();
    }
    registry.register(name, "Hosts at each stage", family);
}

/// Registers a gauge whose information is in its labels: every series has the value 1.
pub(super) fn register_info(
    registry: &mut Registry,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = MetricLabels>,
) {
    let family = Labelled::<Gauge>::default();
    for labels in series {
        family.get_or_create(&labels).set(1);
    }
    registry.register(name, help, family);
}
