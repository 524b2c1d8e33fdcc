//! A pool's budget where there is no cluster: machines ask for a slot, and give it back. The JSON is a stored format.
//!
//! A slot never lapses. A machine that has not come back is the very reason to let no other go.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slots {
    pub pools: BTreeMap<String, Vec<Holder>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub id: String,
    /// For people: the machine's name, or else its address.
    pub name: String,
    pub since: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SlotLimits {
    pub budget: usize,
    pub is_paused: bool,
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
    /// Whoever has one keeps it, whatever the terms are now.
    pub fn take(
        &mut self,
        pool: &str,
        holder: &Holder,
        terms: SlotLimits,
    ) -> Result<(), SlotError> {
        let holders = self.pools.get(pool).map_or(&[][..], Vec::as_slice);
        match terms.closed_until {
            _ if holders.iter().any(|each| each.id == holder.id) => return Ok(()),
            _ if terms.is_paused => return Err(SlotError::Paused),
            Some(opening) => return Err(SlotError::Closed(opening)),
            None if holders.len() >= terms.budget => return Err(SlotError::Full(terms.budget)),
            None => {}
        }
        self.pools
            .entry(pool.to_owned())
            .or_default()
            .push(holder.clone());
        Ok(())
    }

    /// Gives the pools that have had a slot freed.
    pub fn free(&mut self, is_it: impl Fn(&str, &Holder) -> bool) -> Vec<String> {
        let mut freed = Vec::new();
        self.pools.retain(|pool, holders| {
            freed.extend(
                holders
                    .extract_if(.., |holder| is_it(pool, holder))
                    .map(|_| pool.clone()),
            );
            !holders.is_empty()
        });
        freed
    }
}
