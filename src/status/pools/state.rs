//! The one word for a pool's state, which `status` and the fleet page both show.

use std::fmt;

use serde::Serialize;

use super::PoolView;

/// If several states apply to a pool, the first wins. Users see the names of the variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PoolState {
    /// A revision has failed, and the pool is pinned to an earlier one.
    Reverted,
    /// A revision has failed, and no further node gets it.
    Halted,
    /// A manifest has an error, or a machine has failed.
    Degraded,
    Paused,
    /// Only the canary nodes get the target for now.
    Canary,
    /// The pool has nodes to update, and no maintenance window is open.
    Waiting,
    Updating,
    /// The pool has no machine.
    Empty,
    /// New machines get the config, but some machines have no agent that could say what they run.
    Serving,
    /// Every machine runs a config that `undo` has chosen.
    Pinned,
    /// Every machine runs the pool's config.
    Updated,
}

impl fmt::Display for PoolState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A pool as JSON and YAML show it.
#[derive(Serialize)]
pub(crate) struct PoolWithState<'a> {
    state: PoolState,
    #[serde(flatten)]
    pool: &'a PoolView,
}

pub(crate) fn with_states(pools: &[PoolView]) -> Vec<PoolWithState<'_>> {
    let with_state = |pool| PoolWithState {
        state: PoolView::state(pool),
        pool,
    };
    pools.iter().map(with_state).collect()
}

impl PoolView {
    pub fn state(&self) -> PoolState {
        let has_failed = self.record.failure.is_some();
        let is_pinned = self.record.pin.is_some();
        let is_soaking = self.record.soak.as_ref().is_some_and(|soak| !soak.is_over);
        let is_unfinished = !self.is_finished;
        if has_failed && is_pinned {
            PoolState::Reverted
        } else if has_failed {
            PoolState::Halted
        } else if self.degraded {
            PoolState::Degraded
        } else if self.paused {
            PoolState::Paused
        } else if is_unfinished && is_soaking {
            PoolState::Canary
        } else if is_unfinished && self.next_window.is_some() {
            PoolState::Waiting
        } else if is_unfinished {
            PoolState::Updating
        } else if self.machine_count == 0 {
            PoolState::Empty
        } else if self.updated_machine_count < self.machine_count {
            PoolState::Serving
        } else if is_pinned {
            PoolState::Pinned
        } else {
            PoolState::Updated
        }
    }
}
