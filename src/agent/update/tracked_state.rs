//! The agent's `State` in memory, which knows whether it has to be written to disk.

use std::ops::Deref;

use anyhow::Result;

use crate::agent::os::Store;
use crate::agent::state::State;

/// Anyone can read the state through `Deref`. Only `update` can change it.
pub(in crate::agent) struct TrackedState {
    state: State,
    is_saved: bool,
}

impl TrackedState {
    /// Wraps a state that is the same as the one on disk.
    pub(super) fn saved(state: State) -> Self {
        Self {
            state,
            is_saved: true,
        }
    }

    pub(super) fn is_saved(&self) -> bool {
        self.is_saved
    }

    /// Gives access for a change that the next `save` must write.
    pub(super) fn edit(&mut self) -> &mut State {
        self.require_save();
        &mut self.state
    }

    /// Gives access for a change that is no reason to write. It is saved with the next that is.
    pub(super) fn edit_in_memory(&mut self) -> &mut State {
        &mut self.state
    }

    /// Makes the next `save` write the state, with what `edit_in_memory` has changed.
    pub(super) fn require_save(&mut self) {
        self.is_saved = false;
    }

    /// Writes the state if it has been edited.
    pub(super) fn save(&mut self, store: &mut Store) -> Result<()> {
        if !self.is_saved {
            store.save_state(&self.state)?;
            self.is_saved = true;
        }
        Ok(())
    }
}

impl Deref for TrackedState {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}
