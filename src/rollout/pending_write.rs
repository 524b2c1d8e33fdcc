//! Tracks the controller's writes to nodes until their result is known.
//!
//! A write that gives a node a slot counts against the budget from the moment it is sent. If the
//! API server does not answer, the write may still be applied, so it goes on counting.

use jiff::{SignedDuration, Timestamp};

use super::fleet::Fleet;
use super::step::{Change, Step};

const RETRY_DELAY: SignedDuration = SignedDuration::from_secs(2);
/// The API server abandons a request after a minute, so no write is applied later than this.
const MAX_WRITE_DELAY: SignedDuration = SignedDuration::from_secs(90);

/// A write whose result the controller has not seen.
#[derive(Debug)]
pub(super) struct PendingWrite {
    /// The write applies to this version of the node, or not at all.
    pub version: u64,
    pub step: Step,
    pub slot: Option<ReservedSlot>,
    /// When the node may be written again. None while the request is in flight.
    retry_at: Option<Timestamp>,
    /// This attempt, or an earlier one on the same version, got no answer.
    went_unanswered: bool,
}

/// A slot that a pending write may have taken.
#[derive(Debug)]
pub(super) struct ReservedSlot {
    pub pool: String,
    /// The write can no longer be applied after this time.
    pub until: Timestamp,
}

/// How a write ended, if it did not return a newer node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteOutcome {
    /// The node has changed, by this write or before it. The watch will show how.
    Superseded,
    /// The API server rejected the write.
    Rejected,
    /// There was no answer, so the write may or may not be applied.
    Indeterminate,
}

impl PendingWrite {
    /// Whether another write to the node has to wait.
    pub fn blocks_writes(&self, now: Timestamp) -> bool {
        self.retry_at.is_none_or(|retry_at| now < retry_at)
    }

    /// Whether the write has ended without taking a slot, as it does when the API server rejects
    /// it. The next attempt may well be rejected too.
    pub fn was_rejected(&self) -> bool {
        self.retry_at.is_some() && self.slot.is_none()
    }
}

impl Fleet {
    /// Records that a change is about to be sent to the API server.
    pub fn begin_write(&mut self, change: &Change, now: Timestamp) {
        let name = &change.before.name;
        let earlier = self.pending_writes.remove(name);
        let unanswered = earlier.filter(|earlier| earlier.went_unanswered);
        let went_unanswered = unanswered.is_some();
        let slot = match &change.takes_slot_of {
            Some(pool) => Some(ReservedSlot {
                pool: pool.clone(),
                until: now + MAX_WRITE_DELAY,
            }),
            None => unanswered.and_then(|earlier| earlier.slot),
        };
        let write = PendingWrite {
            version: change.before.version,
            step: change.step,
            slot,
            retry_at: None,
            went_unanswered,
        };
        self.pending_writes.insert(name.clone(), write);
    }

    /// Records the end of a write that did not return a newer node. A newer node goes to `observe`.
    pub fn end_write(&mut self, change: &Change, outcome: WriteOutcome, now: Timestamp) {
        let Some(write) = self.pending_writes.get_mut(&change.before.name) else {
            return;
        };
        if write.version != change.before.version {
            return;
        }
        write.retry_at = Some(now + RETRY_DELAY);
        match outcome {
            WriteOutcome::Indeterminate => write.went_unanswered = true,
            WriteOutcome::Rejected if !write.went_unanswered => write.slot = None,
            WriteOutcome::Rejected | WriteOutcome::Superseded => {}
        }
    }

    /// Whether a write to the node is in flight, or has ended with no newer version seen since.
    pub fn has_pending_write(&self, name: &str) -> bool {
        self.pending_writes.contains_key(name)
    }
}
