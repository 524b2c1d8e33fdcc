//! Builds the controller's view of a cluster outside the controller, so that a command can say what
//! the rollout does or would do.

use jiff::Timestamp;

use crate::api::Revisions;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Host, Pool};
use crate::rollout::{Fleet, HostTarget, Membership, Node, PoolTarget, Settings};

/// Returns the pools and nodes as a controller that runs on `controller_node` would see them.
/// `revisions` gives the target and the rollout state of a pool. `overlay_name` gives the name of a
/// Host's overlay, or None if that is yet to be built.
pub(crate) fn build_fleet(
    loaded: &LoadedManifests,
    nodes: impl Iterator<Item = Node>,
    controller_node: Option<String>,
    revisions: impl Fn(&str) -> Option<Revisions>,
    overlay_name: impl Fn(&Host) -> Option<String>,
) -> Fleet {
    let mut fleet = Fleet::new(Settings {
        controller_node,
        ..Settings::default()
    });

    let pool_targets = loaded.manifests.pools().map(|pool| {
        let revisions = revisions(pool.name()).unwrap_or_default();
        (pool.name().to_owned(), pool_target(loaded, pool, revisions))
    });
    fleet.set_pool_targets(pool_targets.collect());

    let nodes: Vec<Node> = nodes.collect();
    let hosts = loaded.hosts.all.iter();
    let from_hosts =
        hosts.map(|(name, host)| (name.clone(), host_target(loaded, host, overlay_name(host))));
    // A pending install or boot comes last, so that it replaces the Host's overlay.
    let from_requests = nodes
        .iter()
        .filter(|node| matches!(node.host_target, HostTarget::MustNotReboot(_)))
        .map(|node| (node.name.clone(), node.host_target.clone()));
    fleet.set_host_targets(from_hosts.chain(from_requests).collect());
    let outages = nodes
        .iter()
        .filter_map(|node| Some((node.name.clone(), node.host_outage?)));
    fleet.set_host_outages(outages.collect());

    for node in nodes {
        fleet.observe(node);
    }
    fleet
}

fn pool_target(loaded: &LoadedManifests, pool: &Pool, revisions: Revisions) -> PoolTarget {
    let with_dialect_defaults = loaded.dialect.protocol().with_default_timings;
    let timings = with_dialect_defaults(loaded.manifests.timings(pool));
    let is_broken = loaded.broken_pools.contains_key(pool.name());
    let guards = loaded.manifests.guards(pool.name());
    let target = PoolTarget::new(pool, timings, revisions.target, is_broken);
    target.with_guards(&guards, &revisions.rollout_state, Timestamp::now())
}

fn host_target(loaded: &LoadedManifests, host: &Host, overlay_name: Option<String>) -> HostTarget {
    if loaded.hosts.broken.contains_key(host.name()) {
        return HostTarget::Blocked("its Host is broken");
    }
    match overlay_name {
        Some(name) => HostTarget::Overlay {
            pool: host.pool.clone(),
            name,
        },
        None => HostTarget::Preparing,
    }
}

/// Returns a note on the nodes that are in no pool, if there are any. No pool's counts show such
/// nodes, and kubeadm leaves its workers that way.
pub(crate) fn unassigned_nodes_note(fleet: &Fleet) -> Option<String> {
    let unassigned = fleet
        .nodes()
        .filter(|(_, membership)| !matches!(membership, Membership::In(_)));
    let subject = match unassigned.count() {
        0 => return None,
        1 => "1 node is".to_owned(),
        count => format!("{count} nodes are"),
    };
    Some(format!(
        "{subject} in no pool, and left alone; run `pilotlight doctor` for details"
    ))
}
