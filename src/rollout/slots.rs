//! Enforces a pool's `maxUnavailable` without a cluster: a node acquires a slot before it reboots,
//! and releases the slot afterwards. The JSON of `Slots` is a stored format.
//!
//! A slot never expires. A node that has not come back is the very reason to let no other go.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The slots that are in use, and what keeps a pool from giving out more.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slots {
    pub pools: BTreeMap<String, Vec<Holder>>,
    /// The pools that `pilotlight pause` has paused.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub paused: BTreeSet<String>,
    /// The pool of each machine whose last OS update has failed, by the machine's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(rename = "failedOsUpdates")]
    pub failed_os_updates: BTreeMap<String, String>,
}

/// A node that holds a slot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub id: String,
    /// The node's name, or else its address. It is only for display.
    pub name: String,
    pub since: Timestamp,
}

impl Holder {
    /// The id of the slot that a command takes on behalf of a Host. No FleetLock client can send
    /// it, since it has a space.
    pub fn id_for_host(host: &str) -> String {
        format!("host {host}")
    }
}

/// What decides whether a pool gives out another slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SlotLimits {
    /// How many slots the pool has.
    pub budget: usize,
    pub is_paused: bool,
    /// When the next maintenance window opens, if none is open now.
    pub closed_until: Option<Timestamp>,
    /// The slot is for an OS update, which a failed one on another machine stops.
    pub is_for_os_update: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SlotError {
    #[error("the pool is paused")]
    Paused,
    #[error("the next window opens at {0:.0}")]
    Closed(Timestamp),
    #[error("the pool has no free slot, of {0}")]
    Full(usize),
    #[error("an OS update has failed on another machine of the pool")]
    FailedOsUpdate,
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
        if limits.is_paused || self.paused.contains(pool) {
            return Err(SlotError::Paused);
        }
        let has_failure = self.failed_os_updates.values().any(|failed| failed == pool);
        let is_retry = self.failed_os_updates.contains_key(&holder.name);
        if limits.is_for_os_update && has_failure && !is_retry {
            return Err(SlotError::FailedOsUpdate);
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

    /// Gives `holder` the slot that its machine has under another id, as after a failed update, or
    /// else a new one.
    pub fn take_over_or_acquire(
        &mut self,
        pool: &str,
        holder: &Holder,
        limits: SlotLimits,
    ) -> Result<(), SlotError> {
        let mut holders = self.pools.get_mut(pool).into_iter().flatten();
        match holders.find(|existing| existing.name == holder.name) {
            Some(existing) => existing.id.clone_from(&holder.id),
            None => self.acquire(pool, holder, limits)?,
        }
        Ok(())
    }

    /// Records whether the last OS update of the named machine has failed.
    pub fn set_failed_os_update(&mut self, pool: &str, machine: &str, has_failed: bool) {
        if has_failed {
            let failures = &mut self.failed_os_updates;
            failures.insert(machine.to_owned(), pool.to_owned());
        } else {
            self.failed_os_updates.remove(machine);
        }
    }

    /// Forgets all about a machine that has left service. Returns the pools in which it held a slot.
    pub fn release_machine(&mut self, name: &str) -> Vec<String> {
        self.failed_os_updates.remove(name);
        self.release(|_, holder| holder.name == name)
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
