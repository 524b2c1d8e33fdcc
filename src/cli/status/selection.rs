//! Narrows `status` to one pool, one machine, or the machines that have some labels.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use crate::document::nearest;
use crate::render::no_such_pool;
use crate::status::pools::PoolView;

/// What a name on the command line stands for.
#[derive(PartialEq)]
pub(super) enum Named {
    Pool,
    Machine,
}

/// Keeps the pool of this name. If there is none, it keeps the pool of the machine of this name.
pub(super) fn keep_pool_of(pools: &mut Vec<PoolView>, name: &str) -> Result<Named> {
    if pools.iter().any(|pool| pool.name == name) {
        pools.retain(|pool| pool.name == name);
        return Ok(Named::Pool);
    }
    let pool_names = Vec::from_iter(pools.iter().map(|pool| pool.name.as_str()));
    let nodes = pools.iter().flat_map(|pool| &pool.nodes);
    let node_names = Vec::from_iter(nodes.map(|node| node.name.as_str()));
    if node_names.contains(&name) {
        keep_pools_with(pools, &HashSet::from([name.to_owned()]))?;
        return Ok(Named::Machine);
    }
    match nearest(name, pool_names.iter().chain(&node_names).copied()) {
        Some(similar) if !pool_names.contains(&similar) => bail!(
            "there is no pool or machine {}; did you mean {similar}?",
            name.escape_debug()
        ),
        _ => bail!(no_such_pool(name, &pool_names)),
    }
}

/// Keeps the pools that have any of these machines.
pub(super) fn keep_pools_with(pools: &mut Vec<PoolView>, names: &HashSet<String>) -> Result<()> {
    pools.retain(|pool| pool.nodes.iter().any(|node| names.contains(&node.name)));
    ensure!(!pools.is_empty(), "no machine has those labels");
    Ok(())
}
