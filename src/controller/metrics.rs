//! Collects the leader's metrics from the reconcilers' state, when they are scraped.

use prometheus_client::registry::Registry;

use super::hosts::HostReconciler;
use super::machines::MachineReconciler;
use super::pools::PoolReconciler;
use crate::api::{Counters, Dialect, Metrics, register_host_stages};
use crate::rollout::{Fleet, Membership, Node};

pub(super) fn collect(
    dialect: Dialect,
    pools: &PoolReconciler,
    hosts: &HostReconciler,
    machines: &MachineReconciler,
    fleet: &Fleet,
    counters: &Counters,
) -> Registry {
    let mut metrics = Metrics {
        counters: counters.clone(),
        pools: pools.metrics().collect(),
        ..Metrics::default()
    };
    for (node, membership) in fleet.nodes() {
        match membership {
            Membership::Multiple(_) => metrics.contested_nodes += 1,
            Membership::In(_) if count_ranked_pools(node, fleet) > 1 => {
                metrics.outranked.push(node.name.clone());
            }
            _ => {}
        }
    }
    let mut registry = Registry::default();
    (dialect.protocol().register_metrics)(&metrics, &mut registry);
    metrics.register_common(&mut registry);
    register_host_stages(&mut registry, "pilotlight_hosts", hosts.stages());
    machines.register_metrics(&mut registry);
    registry
}

/// Counts the pools that select `node`, except one of rank 0: every other pool is meant to
/// override that one.
fn count_ranked_pools(node: &Node, fleet: &Fleet) -> usize {
    fleet
        .pool_targets()
        .filter(|(_, pool)| pool.rank > 0 && pool.selector.matches(&node.labels))
        .count()
}
