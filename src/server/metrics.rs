//! The server's metrics. Every label comes from the source or a fixed set, never from a client.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::State;
use super::cache::Catalog;
use crate::http::listener::Counters;

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(super) struct RequestLabels {
    /// Empty for a pool that the source does not have.
    pub pool: String,
    /// Empty if the request failed before a spec was chosen.
    pub spec: &'static str,
    pub status: u16,
}

type ByPool<M> = Family<Vec<(&'static str, String)>, M>;

pub(super) struct Metrics {
    pub requests: Family<RequestLabels, Counter>,
    pub latency: Histogram,
    pub connections: Counters,
    render_failures: ByPool<Counter>,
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

    pub fn note_catalog(&self, catalog: &Catalog, before: &Catalog) {
        for (name, entry) in &catalog.pools {
            let is_news = entry.fault.is_some()
                && before
                    .pools
                    .get(name)
                    .is_none_or(|old| old.fault != entry.fault);
            self.render_failures
                .get_or_create(&vec![("pool", name.clone())])
                .inc_by((is_news && !entry.is_absent).into());
        }
        for gone in before
            .pools
            .keys()
            .filter(|name| !catalog.pools.contains_key(*name))
        {
            self.render_failures.remove(&vec![("pool", gone.clone())]);
        }
    }
}

/// Gauges are read off the state at each scrape, so none can outlive what it describes.
pub(super) fn registry(state: &State) -> Registry {
    let Metrics {
        requests,
        latency,
        connections,
        render_failures,
    } = &state.metrics;
    let served = ByPool::<Gauge>::default();
    let stale = ByPool::<Gauge>::default();
    for (pool, entry) in state
        .catalog
        .load()
        .iter()
        .flat_map(|catalog| &catalog.pools)
    {
        stale
            .get_or_create(&vec![("pool", pool.clone())])
            .set((entry.fault.is_some() && !entry.is_absent).into());
        if let Some(name) = entry.name() {
            served
                .get_or_create(&vec![("pool", pool.clone()), ("name", name.to_owned())])
                .set(1);
        }
    }
    let age = Gauge::<f64, AtomicU64>::default();
    let expiry = Gauge::<i64>::default();
    age.set(state.feed.age().as_secs_f64());
    expiry.set(state.identity.expires().as_second());

    let mut all = Registry::with_prefix("pilotlight");
    all.register("requests", "Requests for a config", requests.clone());
    all.register(
        "request_duration_seconds",
        "From a request to the last of its config being written",
        latency.clone(),
    );
    all.register(
        "connections",
        "Connections accepted on the boot ports",
        connections.accepted.clone(),
    );
    all.register(
        "open_connections",
        "Connections open on the boot ports",
        connections.open.clone(),
    );
    all.register(
        "connection_timeouts",
        "Connections closed for a silent, slow or stalled client",
        connections.timed_out.clone(),
    );
    all.register(
        "tls_failures",
        "TLS handshakes that failed, not counting clients that just left",
        connections.tls_failures.clone(),
    );
    all.register(
        "rendered_config_info",
        "The rendered config that a pool is served",
        served,
    );
    all.register(
        "pool_stale",
        "1 while a pool is held at its last good config, or has none",
        stale,
    );
    let broken_hosts = state
        .catalog
        .load()
        .as_ref()
        .map_or(0, |catalog| catalog.broken_hosts().len());
    all.register(
        "broken_hosts",
        "Hosts whose machines are kept waiting",
        ConstGauge::new(broken_hosts as i64),
    );
    let held = ByPool::<Gauge>::default();
    for (pool, holders) in state.settings.records.slots().unwrap_or_default().pools {
        held.get_or_create(&vec![("pool", pool)]).set(
            holders
                .iter()
                .map(|it| it.since.as_second())
                .min()
                .unwrap_or(0),
        );
    }
    all.register(
        "slot_taken_timestamp_seconds",
        "When the oldest slot that is held was taken",
        held,
    );
    all.register(
        "render_failures",
        "Times that a change left a pool without a new config",
        render_failures.clone(),
    );
    all.register(
        "source_age_seconds",
        "Time since the directory or cluster could last be read",
        age,
    );
    all.register(
        "certificate_expiry_timestamp_seconds",
        "When the certificate in use ends",
        expiry,
    );
    all
}
