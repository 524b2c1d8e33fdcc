//! Works out who may have each pool's config, from its policy, the pools that it inherits from and `--access`.

use crate::manifests::references::access_conflict;
use crate::model::Access;
use crate::source::{AccessMode, PoolState, Snapshot};

/// `serve --access`.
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
    /// The error, if the pool's policy asks for weaker access than a pool that it inherits from has.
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
        let level_of = |gate| match gate {
            AccessMode::Set(access) => Some(access),
            AccessMode::Unset if flag == Some(AccessFlag::OpenByDefault) => Some(Access::Open),
            AccessMode::Unset => Some(Access::Token),
            AccessMode::Unknown => None,
        };
        let mut levels = vec![level_of(pool.gate)];
        let mut conflict = None;
        for parent in &pool.inherits_from {
            let parents_level = snapshot
                .pools
                .get(parent)
                .and_then(|parent| level_of(parent.gate));
            if let AccessMode::Set(own) = pool.gate
                && Some(own) < parents_level
            {
                conflict = Some(format!("{:#}", access_conflict(name, own, parent)));
            }
            levels.push(parents_level);
        }
        let strictest = levels.iter().flatten().copied().max();
        let is_in_doubt = levels.contains(&None) && strictest != Some(Access::Token);
        Self {
            level: if is_in_doubt { None } else { strictest },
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
