//! Narrows `status` to one pool, one machine, or the machines that have some labels.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use crate::document::nearest;
use crate::render::no_such_pool;
use crate::status::pools::PoolView;

/// Keeps the pool of this name. If there is none, it keeps the machine of this name, in its pool.
/// Returns true if the name is a machine's.
pub(super) fn keep_named(pools: &mut Vec<PoolView>, name: &str) -> Result<bool> {
    if pools.iter().any(|pool| pool.name == name) {
        pools.retain(|pool| pool.name == name);
        return Ok(false);
    }
    let pool_names = Vec::from_iter(pools.iter().map(|pool| pool.name.as_str()));
    let nodes = pools.iter().flat_map(|pool| &pool.nodes);
    let node_names = Vec::from_iter(nodes.map(|node| node.name.as_str()));
    if node_names.contains(&name) {
        keep_machines(pools, &HashSet::from([name.to_owned()]))?;
        return Ok(true);
    }
    match nearest(name, pool_names.iter().chain(&node_names).copied()) {
        Some(similar) if !pool_names.contains(&similar) => bail!(
            "there is no pool or machine {}; did you mean {similar}?",
            name.escape_debug()
        ),
        _ => bail!(no_such_pool(name, &pool_names)),
    }
}

/// Keeps these machines, and the pools that they are in. A pool's counts stay those of the whole pool.
pub(super) fn keep_machines(pools: &mut Vec<PoolView>, names: &HashSet<String>) -> Result<()> {
    for pool in pools.iter_mut() {
        pool.nodes.retain(|node| names.contains(&node.name));
    }
    pools.retain(|pool| !pool.nodes.is_empty());
    ensure!(!pools.is_empty(), "no machine has those labels");
    Ok(())
}
