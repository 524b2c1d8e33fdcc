//! Enforces a pool's `maxUnavailable` without a cluster: a node acquires a slot before it reboots,
//! and releases the slot afterwards. The JSON of `Slots` is a stored format.
//!
//! A slot never expires. A node that has not come back is the very reason to let no other go.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The slots that are in use.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slots {
    pub pools: BTreeMap<String, Vec<Holder>>,
}

/// A node that holds a slot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub id: String,
    /// The node's name, or else its address. It is only for display.
    pub name: String,
    pub since: Timestamp,
}

/// What decides whether a pool gives out another slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SlotLimits {
    /// How many slots the pool has.
    pub budget: usize,
    pub is_paused: bool,
    /// When the next maintenance window opens, if none is open now.
    pub closed_until: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SlotError {
    #[error("the pool is paused")]
    Paused,
    #[error("the next window opens at {0:.0}")]
    Closed(Timestamp),
    #[error("the pool has no free slot, of {0}")]
    Full(usize),
}

impl Slots {
    /// Gives `holder` a slot. If it has one already, it keeps it whatever the limits are now.
    pub fn acquire(
        &mut self,
        pool: &str,
        holder: &Holder,
        limits: SlotLimits,
    ) -> Result<(), SlotError> {
        let holders = self.pools.get(pool).map(Vec::as_slice).unwrap_or_default();
        if holders.iter().any(|existing| existing.id == holder.id) {
            return Ok(());
        }
        if limits.is_paused {
            return Err(SlotError::Paused);
        }
        if let Some(opening) = limits.closed_until {
            return Err(SlotError::Closed(opening));
        }
        if holders.len() >= limits.budget {
            return Err(SlotError::Full(limits.budget));
        }
        let holders = self.pools.entry(pool.to_owned()).or_default();
        holders.push(holder.clone());
        Ok(())
    }

    /// Releases each slot for which `matches(pool, holder)` is true. Returns the pool of each.
    pub fn release(&mut self, matches: impl Fn(&str, &Holder) -> bool) -> Vec<String> {
        let mut released = Vec::new();
        for (pool, holders) in &mut self.pools {
            for _holder in holders.extract_if(.., |holder| matches(pool, holder)) {
                released.push(pool.clone());
            }
        }
        self.pools.retain(|_, holders| !holders.is_empty());
        released
    }
}
