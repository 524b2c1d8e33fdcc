//! The server's metrics. Every label comes from the source or a fixed set, never from a client.
//!
//! Counters live in `Metrics`. Gauges are computed from the state at each scrape, so that none can
//! outlive what it describes.

use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::State;
use super::cache::ResponseCache;
use crate::api::register_host_stages;
use crate::http::listener::Counters;
use crate::lifecycle::stage::HostFacts;

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(super) struct RequestLabels {
    /// Empty for a pool that the source does not have.
    pub pool: String,
    /// Empty if the request failed before a spec was chosen.
    pub spec: &'static str,
    pub status: u16,
}

type Labels = Vec<(&'static str, String)>;

fn pool_label(pool: &str) -> Labels {
    vec![("pool", pool.to_owned())]
}

pub(super) struct Metrics {
    pub requests: Family<RequestLabels, Counter>,
    pub latency: Histogram,
    pub connections: Counters,
    render_failures: Family<Labels, Counter>,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            requests: Family::default(),
            latency: Histogram::new(exponential_buckets(0.000_25, 4.0, 9)),
            connections: Counters::default(),
            render_failures: Family::default(),
        }
    }

    /// Counts each pool's error if it is new, and drops the counters of pools that are gone.
    pub fn count_render_failures(&self, cache: &ResponseCache, previous: &ResponseCache) {
        for (pool, entry) in &cache.pools {
            // A pool that has never failed is exported too, with a count of 0.
            let failures = self.render_failures.get_or_create(&pool_label(pool));
            let previous_error = previous.pools.get(pool).and_then(|old| old.error());
            if entry.is_stale() && entry.error() != previous_error {
                failures.inc();
            }
        }
        for pool in previous.pools.keys() {
            if !cache.pools.contains_key(pool) {
                self.render_failures.remove(&pool_label(pool));
            }
        }
    }
}

/// Gathers all metrics for one scrape.
pub(super) fn registry(state: &State) -> Registry {
    let mut registry = Registry::with_prefix("pilotlight");
    register_traffic(&mut registry, &state.metrics);
    register_pools(&mut registry, &state.cache.load_full().unwrap_or_default());
    register_slots(&mut registry, state);
    registry.register(
        "render_failures",
        "Times that a change left a pool without a new config",
        state.metrics.render_failures.clone(),
    );

    let source_age = Gauge::<f64, AtomicU64>::default();
    source_age.set(state.snapshots.age().as_secs_f64());
    registry.register(
        "source_age_seconds",
        "Time since the directory or cluster could last be read",
        source_age,
    );
    registry.register(
        "serves_directory",
        "1 if the source is a directory, which needs no controller",
        ConstGauge::new(i64::from(state.settings.serves_directory())),
    );
    registry.register(
        "certificate_expiry_timestamp_seconds",
        "When the certificate in use ends",
        ConstGauge::new(state.certificate.expires().as_second()),
    );
    registry
}

fn register_traffic(registry: &mut Registry, metrics: &Metrics) {
    let connections = &metrics.connections;
    registry.register(
        "requests",
        "Requests for a config",
        metrics.requests.clone(),
    );
    registry.register(
        "request_duration_seconds",
        "From a request to the last of its config being written",
        metrics.latency.clone(),
    );
    registry.register(
        "connections",
        "Connections accepted on the boot ports",
        connections.accepted.clone(),
    );
    registry.register(
        "open_connections",
        "Connections open on the boot ports",
        connections.open.clone(),
    );
    registry.register(
        "connection_timeouts",
        "Connections closed for a silent, slow or stalled client",
        connections.timed_out.clone(),
    );
    registry.register(
        "tls_failures",
        "TLS handshakes that failed, not counting clients that just left",
        connections.tls_failures.clone(),
    );
}

fn register_pools(registry: &mut Registry, cache: &ResponseCache) {
    let served = Family::<Labels, Gauge>::default();
    let stale = Family::<Labels, Gauge>::default();
    for (pool, entry) in &cache.pools {
        let mut labels = pool_label(pool);
        stale.get_or_create(&labels).set(entry.is_stale().into());
        if let Some(name) = entry.rendered_name() {
            labels.push(("name", name.to_owned()));
            served.get_or_create(&labels).set(1);
        }
    }
    registry.register(
        "rendered_config_info",
        "The revision that a pool is serving",
        served,
    );
    registry.register(
        "pool_stale",
        "1 while a pool is serving its last good revision, or has none",
        stale,
    );
    registry.register(
        "broken_hosts",
        "Hosts whose machines are kept waiting",
        ConstGauge::new(cache.broken_hosts().len() as i64),
    );
}

fn register_slots(registry: &mut Registry, state: &State) {
    let taken_at = Family::<Labels, Gauge>::default();
    let slots = state.settings.host_store.slots().unwrap_or_default();
    for (pool, holders) in slots.pools {
        let oldest = holders.iter().map(|holder| holder.since.as_second()).min();
        let gauge = taken_at.get_or_create(&pool_label(&pool));
        gauge.set(oldest.unwrap_or(0));
    }
    registry.register(
        "slot_taken_timestamp_seconds",
        "When the oldest slot in use was taken",
        taken_at,
    );
}

/// Registers the stages of a directory's Hosts. In a cluster, the controller has that metric.
pub(super) async fn register_hosts(registry: &mut Registry, state: &State) {
    let cache = state.cache.load_full();
    let Some(cache) = cache.filter(|_| state.settings.serves_directory()) else {
        return;
    };
    let now = Timestamp::now();
    let mut stages = Vec::new();
    for (name, host) in &cache.host_index.hosts.all {
        let stored = state.settings.host_store.state(name).await;
        let is_broken = stored.is_err() || cache.is_broken(host);
        let facts = HostFacts {
            host,
            provisioning: cache.provisioning(&host.pool),
            is_in_cluster: false,
            error: is_broken.then_some(""),
            state: &stored.unwrap_or_default(),
            node: None,
            last_seen: None,
        };
        stages.push((host.pool.as_str(), facts.stage(now).stage));
    }
    register_host_stages(registry, "hosts", stages.into_iter());
}
