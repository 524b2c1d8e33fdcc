//! What has happened to a Host lately, for `hosts describe` and `kubectl describe`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The timeline is stored with each Host, so it is short. `docs/reference.md` states this.
const MAX_EVENTS: usize = 20;

/// The latest events, the oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timeline(Vec<Event>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Event {
    pub at: Timestamp,
    pub text: String,
}

impl Timeline {
    pub fn record(&mut self, at: Timestamp, text: impl Into<String>) {
        let text = text.into();
        self.0.push(Event { at, text });
        let excess = self.0.len().saturating_sub(MAX_EVENTS);
        self.0.drain(..excess);
    }

    pub fn events(&self) -> &[Event] {
        &self.0
    }
}
