//! The status of a directory's pools.
//!
//! With no cluster there are no Nodes. A pool's nodes are then its Hosts, and the other machines
//! whose agents report to the server.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::{PoolView, SELECTS_NO_CONFIG, served_message};
use crate::lifecycle::progress::HostState;
use crate::lifecycle::stage::HostStage;
use crate::model::{AgentMode, revision_name};
use crate::rollout::ZONE;
use crate::rollout::slots::Holder;
use crate::rollout::view::{NodeView, State, describe_refused_reboot};
use crate::status::hosts::{HostRow, HostTable};

/// What the server has for one pool.
pub(crate) struct ServedPool {
    /// The name of the rendered config that the pool is served.
    pub target: Option<String>,
    /// Why `target` is missing, or is not what the pool's configs say.
    pub error: Option<String>,
}

/// Returns the status of each pool in `served`. `rows` are the rows of `table`.
pub(crate) fn directory_pools(
    table: &HostTable,
    rows: &[HostRow],
    served: &BTreeMap<String, ServedPool>,
) -> Vec<PoolView> {
    let mut nodes_by_pool: HashMap<&str, Vec<NodeView>> = HashMap::new();
    for row in rows {
        // A machine with no Host counts only once its agent has reported a revision.
        if row.name.is_none() && row.revision.is_none() {
            continue;
        }
        if row.stage == HostStage::Retired {
            continue;
        }
        if let Some(pool) = &row.pool
            && let Some(served_pool) = served.get(pool)
        {
            let node = node_view(table, row, pool, served_pool.target.as_deref());
            nodes_by_pool.entry(pool).or_default().push(node);
        }
    }
    let mut pools = Vec::new();
    for (name, served_pool) in served {
        let nodes = nodes_by_pool.remove(name.as_str()).unwrap_or_default();
        let mut pool = pool_view(table, name, served_pool, nodes);
        // An agent keeps trying a config that has failed, so that may pass by itself.
        let stopped = rows.iter().filter(|row| {
            row.pool.as_ref() == Some(name)
                && row.stage.needs_attention()
                && row.stage != HostStage::Failing
        });
        pool.hosts_needing_attention = stopped.map(machine_name).collect();
        pools.push(pool);
    }
    pools
}

fn node_view(table: &HostTable, row: &HostRow, pool: &str, target: Option<&str>) -> NodeView {
    let hosts = &table.loaded.hosts.all;
    let host = row.name.as_ref().and_then(|name| hosts.get(name));
    let overlay = host
        .and_then(|host| table.overlay_names.get(host.name()))
        .map(String::as_str);
    let desired_revision = target.map(|target| revision_name(target, overlay));
    let name = machine_name(row);
    let mut holders = table.slots.pools.get(pool).into_iter().flatten();
    let slot = holders.find(|holder| holder.name == name);

    let (state, blocked_by) = node_state(table, row, slot, desired_revision);
    let mut node = NodeView {
        name,
        state,
        zone: host.and_then(|host| host.registration.node_labels.get(ZONE).cloned()),
        revision: None,
        since: None,
        blocked_by,
        versions: row.versions.clone(),
    };
    if state != State::Done {
        node.revision = row.revision.clone();
        node.since = slot.map(|holder| holder.since).or(row.seen);
    }
    node
}

/// Returns the name of the machine's Host, or else its host name, or else its address.
fn machine_name(row: &HostRow) -> String {
    if let Some(name) = row.name.as_ref().or(row.hostname.as_ref()) {
        return name.clone();
    }
    let address = row.address.map(|address| address.to_string());
    address.unwrap_or_default()
}

/// Returns a machine's state in the rollout, and what keeps it in that state.
fn node_state(
    table: &HostTable,
    row: &HostRow,
    slot: Option<&Holder>,
    desired_revision: Option<String>,
) -> (State, Option<String>) {
    let blocked = |state, reason: &str| (state, Some(reason.to_owned()));
    let host = row.name.as_ref();
    let pending_request = host.and_then(|host| table.pending_request(host));
    match row.stage {
        HostStage::Broken | HostStage::Disarmed => (State::Blocked, row.detail.clone()),
        stage if stage.needs_attention() => (State::Failed, row.detail.clone()),
        _ if let Some(request) = pending_request => blocked(State::Blocked, request.reason()),
        HostStage::Maintenance => blocked(State::Maintenance, "it is in maintenance"),
        HostStage::Drained => (State::Unavailable, row.detail.clone()),
        HostStage::AwaitsReboot => blocked(State::Rebooting, "it has not been rebooted"),
        _ if slot.is_some() => blocked(State::Applying, "it has a slot"),
        HostStage::Running if row.revision == desired_revision => {
            let state = host.and_then(|host| table.states.get(host));
            match state.and_then(|state| describe_reboot_request(state)) {
                Some(reason) => (State::Pending, Some(reason)),
                None => (State::Done, None),
            }
        }
        HostStage::Running => (State::Waiting, None),
        stage => {
            let reason = format!("it is {stage}, and no agent has reported");
            blocked(State::Silent, &reason)
        }
    }
}

fn describe_reboot_request(state: &HostState) -> Option<String> {
    state.reboot.as_ref()?;
    match &state.running.as_ref()?.refused_reboot {
        Some(reason) => Some(describe_refused_reboot(reason)),
        None => Some("it is due for a reboot".to_owned()),
    }
}

fn pool_view(
    table: &HostTable,
    name: &str,
    served: &ServedPool,
    mut nodes: Vec<NodeView>,
) -> PoolView {
    let manifests = &table.loaded.manifests;
    nodes.sort_by_key(|node| node.state);
    let count = |state| nodes.iter().filter(|node| node.state == state).count();
    let done = count(State::Done) + count(State::Pending);
    let failed = count(State::Failed);

    // A machine with no agent keeps the config that it booted with, so nothing waits for it.
    let policy = manifests.policy(name);
    let has_agents = policy.is_some_and(|policy| policy.provisioning.agent == AgentMode::Converge);
    let not_awaited = if has_agents { 0 } else { count(State::Silent) };
    let machine_count = nodes.len() - count(State::Maintenance);
    let is_unused = served.target.is_none() && served.error.is_none();
    let is_finished = match served.target {
        Some(_) => done + not_awaited == machine_count,
        None => is_unused && nodes.is_empty(),
    };
    let is_paused_in_manifest = manifests
        .pools()
        .any(|pool| pool.name() == name && pool.is_paused);
    let paused = is_paused_in_manifest || table.slots.paused.contains(name);
    // A file that cannot be read may hold a config or a Host of any pool.
    let has_unreadable_file = table.loaded.unreadable_files().next().is_some();
    let has_broken_host = nodes
        .iter()
        .any(|node| table.errors.contains_key(&node.name));
    let degraded = served.error.is_some() || has_unreadable_file || has_broken_host || failed > 0;
    let updated = is_finished && done == machine_count && !degraded;
    let message = match (&served.error, &served.target) {
        (Some(error), _) => format!("the configs cannot be rendered: {error}"),
        (None, Some(target)) if has_unreadable_file => {
            format!("serving its last good revision, {target}; a manifest cannot be read")
        }
        (None, None) if has_unreadable_file => "a manifest cannot be read".to_owned(),
        (None, Some(target)) if paused => format!("{}; the pool is paused", served_message(target)),
        (None, Some(target)) => served_message(target),
        (None, None) => format!("{SELECTS_NO_CONFIG}, and is not served"),
    };
    PoolView {
        name: name.to_owned(),
        config: if is_finished {
            served.target.clone()
        } else {
            None
        },
        target: served.target.clone(),
        is_finished,
        updated,
        updating: !is_finished && !paused,
        paused,
        degraded,
        machine_count,
        ready_machine_count: done,
        updated_machine_count: done,
        degraded_machine_count: failed,
        is_refused: served.error.is_some() || (is_unused && !nodes.is_empty()),
        next_window: manifests.guards(name).closed_until(Timestamp::now()),
        slots: table.slots.pools.get(name).cloned().unwrap_or_default(),
        message,
        nodes,
        ..PoolView::default()
    }
}
