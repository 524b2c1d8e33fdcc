//! The state that is stored for each pool: its past targets, its pin, and how its canary is doing.
//!
//! The JSON is a stored format, which `docs/formats.md` describes. A revision in this file is the
//! name of a rendered config.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FORMAT_VERSION: u64 = 1;
const MAX_HISTORY: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RolloutState {
    /// The targets that the pool's configs have rendered to, the oldest first, with no duplicates.
    pub history: Vec<HistoryEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    /// The latest revision that reached every node that could be updated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven: Option<String>,
    /// The revision that the nodes ran before the target. It is set only until one is proven.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// `pilotlight pause` has been run, or the pool has paused itself. The pool's own `paused` is
    /// apart from this, since Git may own it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_paused: bool,
    /// The revision that made the controller pause the pool: a node ran it, and the cluster did not have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_revision: Option<String>,
}

/// The progress of the revision `name` on its canary nodes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Soak {
    pub name: String,
    /// Since when all canary nodes have been healthy.
    pub since: Option<Timestamp>,
    pub is_over: bool,
}

/// The failure of the revision `name` on a node, which halts the rollout.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub name: String,
    pub node: String,
    pub reason: String,
    /// The configs that differ between the failed revision and the proven one.
    pub configs: Vec<String>,
    pub since: Timestamp,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        if !self.configs.is_empty() {
            write!(f, " ({})", self.configs.join(", "))?;
        }
        write!(f, " has failed on node {}: {}", self.node, self.reason)
    }
}

/// A revision that is, or once was, the pool's target.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HistoryEntry {
    pub number: u64,
    pub name: String,
    pub since: Timestamp,
    /// The revision has failed or has been undone. `undo` skips it, unless it is asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_abandoned: bool,
}

/// Makes the revision `name` the pool's target, in place of what its configs render to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub name: String,
    pub since: Timestamp,
    /// What the configs rendered to when the pin was set. The pin ends when that changes.
    #[serde(rename = "over")]
    pub replaces: String,
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        write!(f, "the pool is pinned to {name} until the configs change")
    }
}

impl RolloutState {
    /// Parses the stored JSON. The error is a clause that says why it cannot be used.
    pub fn from_json(json: &str) -> Result<Self, String> {
        let damaged = || "it is damaged".to_owned();
        let value: Value = serde_json::from_str(json).map_err(|_| damaged())?;
        let version = value["version"].as_u64().ok_or_else(damaged)?;
        if version > FORMAT_VERSION {
            return Err(format!(
                "it has format version {version}, which a later release wrote"
            ));
        }
        Self::deserialize(value).map_err(|_| damaged())
    }

    /// Returns the JSON to store.
    pub fn to_json(&self) -> String {
        let mut value = json!(self);
        value["version"] = FORMAT_VERSION.into();
        value.to_string()
    }

    /// Makes the pool's target the newest entry of the history. Does nothing while it is pinned.
    pub fn record_target(&mut self, name: &str, now: Timestamp) {
        if self.pin.is_some() {
            return;
        }
        if self.history.last().is_none_or(|newest| newest.name != name) {
            self.push_history(name, now);
        }
        let has_failed = self.has_failed(name);
        if let Some(newest) = self.history.last_mut() {
            newest.is_abandoned = has_failed;
        }
    }

    fn push_history(&mut self, name: &str, now: Timestamp) {
        let newest = self.history.last();
        let number = newest.map_or(1, |newest| newest.number.saturating_add(1));
        self.history.retain(|entry| entry.name != name);
        self.history.push(HistoryEntry {
            number,
            name: name.to_owned(),
            since: whole_seconds(now),
            is_abandoned: false,
        });
        let excess = self.history.len().saturating_sub(MAX_HISTORY);
        self.history.drain(..excess);
    }

    /// Returns the latest revision before `name` that has not been abandoned.
    pub fn previous_revision(&self, name: &str) -> Option<&String> {
        let earlier = &self.history[..self.position_or_end(name)];
        let entry = earlier.iter().rfind(|entry| !entry.is_abandoned)?;
        Some(&entry.name)
    }

    /// Pins the pool to `name`, and abandons every later revision.
    ///
    /// `configured` is what the pool's configs render to. Pinning to that removes the pin.
    pub fn pin_to(&mut self, name: &str, configured: &str, now: Timestamp) {
        let position = self.position_or_end(name);
        for entry in &mut self.history[position..] {
            entry.is_abandoned = entry.name != name;
        }
        self.pin = if name == configured {
            None
        } else {
            Some(Pin {
                name: name.to_owned(),
                since: whole_seconds(now),
                replaces: configured.to_owned(),
            })
        };
    }

    pub(super) fn is_abandoned(&self, name: &str) -> bool {
        self.history
            .iter()
            .any(|entry| entry.name == name && entry.is_abandoned)
    }

    fn position_or_end(&self, name: &str) -> usize {
        let position = self.history.iter().position(|entry| entry.name == name);
        position.unwrap_or(self.history.len())
    }
}

/// Drops the fraction of a second.
pub(super) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_target_moves_to_the_end_of_the_history_and_a_pin_adds_no_entry() {
        let mut state = RolloutState::default();
        let now = Timestamp::UNIX_EPOCH;
        for name in ["a", "b", "b", "c", "a"] {
            state.record_target(name, now);
        }
        state.pin_to("c", "a", now);
        state.record_target("c", now);
        state.pin = None;
        state.record_target("d", now);

        let history: Vec<_> = state
            .history
            .iter()
            .map(|entry| (entry.number, entry.name.as_str()))
            .collect();
        assert_eq!(history, [(2, "b"), (3, "c"), (4, "a"), (5, "d")]);
        assert_eq!(state.previous_revision("d").unwrap(), "c");
        assert_eq!(state.previous_revision("c").unwrap(), "b");
        assert_eq!(RolloutState::from_json(&state.to_json()), Ok(state));
    }

    #[test]
    fn format_1_round_trips() {
        let stored = include_str!("../../tests/fixtures/rollout-1.json").trim();
        assert_eq!(RolloutState::from_json(stored).unwrap().to_json(), stored);
    }

    #[test]
    fn unreadable_state_is_an_error_and_not_an_empty_state() {
        for json in [
            "",
            "{}",
            "[]",
            r#"{"version": 2}"#,
            r#"{"version": 1, "pin": "a"}"#,
        ] {
            assert!(RolloutState::from_json(json).is_err(), "{json}");
        }
    }
}
