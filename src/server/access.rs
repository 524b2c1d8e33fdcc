//! Works out who may fetch each pool's config.
//!
//! Three things decide: the pool's policy, `--access`, and the pools that it inherits configs from.
//! A pool hands out their configs too, so it is never more open than any of them.

use crate::manifests::references::access_conflict;
use crate::model::Access;
use crate::source::{AccessMode, PoolState, Snapshot};

/// The value of `serve --access`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AccessFlag {
    /// Every pool needs a token, whatever its policy says.
    TokenEverywhere,
    /// Pools whose policy does not say are open.
    OpenByDefault,
}

/// The access that is in force for one pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct PoolAccess {
    /// None while a policy that decides it cannot be read.
    pub level: Option<Access>,
    /// An error, if the pool's policy is more open than that of a pool that it inherits from.
    pub conflict: Option<String>,
}

impl PoolAccess {
    pub fn new(
        name: &str,
        pool: &PoolState,
        snapshot: &Snapshot,
        flag: Option<AccessFlag>,
    ) -> Self {
        if flag == Some(AccessFlag::TokenEverywhere) {
            return Self {
                level: Some(Access::Token),
                conflict: None,
            };
        }
        let level_for = |mode| match mode {
            AccessMode::Set(access) => Some(access),
            AccessMode::Unset if flag == Some(AccessFlag::OpenByDefault) => Some(Access::Open),
            AccessMode::Unset => Some(Access::Token),
            AccessMode::Unknown => None,
        };
        let mut levels = vec![level_for(pool.access)];
        let mut conflict = None;
        for parent in &pool.inherits_from {
            let parent_level = snapshot
                .pools
                .get(parent)
                .and_then(|parent| level_for(parent.access));
            if let AccessMode::Set(requested) = pool.access
                && Some(requested) < parent_level
            {
                conflict = Some(format!("{:#}", access_conflict(name, requested, parent)));
            }
            levels.push(parent_level);
        }
        let strictest = levels.iter().flatten().copied().max();
        // A policy that cannot be read does not matter if another one already asks for a token.
        let is_unknown = levels.contains(&None) && strictest != Some(Access::Token);
        Self {
            level: if is_unknown { None } else { strictest },
            conflict,
        }
    }

    pub fn log(&self, pool: &str) {
        if let Some(conflict) = &self.conflict {
            tracing::error!("{conflict}");
        }
        match self.level {
            Some(Access::Open) => tracing::info!("pool {pool} is open to all"),
            Some(Access::Identifier) => {
                tracing::info!("pool {pool} needs a token, or a Host's identifier")
            }
            Some(Access::Token) => tracing::info!("pool {pool} needs a token"),
            None => tracing::warn!("pool {pool} needs a token until its policy can be read"),
        }
    }
}
