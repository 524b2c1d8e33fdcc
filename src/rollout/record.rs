//! What a pool remembers of its rollouts. Its JSON is a stored format, which `docs/formats.md` describes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FORMAT_VERSION: u64 = 1;
const KEPT: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RolloutState {
    /// The targets that the configs have given, the oldest first, and each only once.
    pub history: Vec<HistoryEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    /// The last that every node took which could.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven: Option<String>,
    /// What the nodes ran, for as long as no revision is proven.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Soak {
    pub name: String,
    /// Since when the whole canary has been healthy.
    pub since: Option<Timestamp>,
    pub is_over: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub name: String,
    pub node: String,
    pub reason: String,
    /// Those that differ from the proven revision's.
    pub configs: Vec<String>,
    pub since: Timestamp,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let configs = if self.configs.is_empty() {
            String::new()
        } else {
            format!(" ({})", self.configs.join(", "))
        };
        write!(
            f,
            "{}{configs} has failed on node {}: {}",
            self.name, self.node, self.reason
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HistoryEntry {
    pub number: u64,
    pub name: String,
    pub since: Timestamp,
    /// It has failed, or has been undone, so `undo` does not go there unless it is told to.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_abandoned: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub name: String,
    pub since: Timestamp,
    /// What the configs gave then. It lasts until they give something else.
    pub over: String,
}

impl RolloutState {
    pub fn read(text: &str) -> Result<Self, String> {
        let value: Value = serde_json::from_str(text).unwrap_or_default();
        match value["version"].as_u64() {
            Some(later) if later > FORMAT_VERSION => {
                Err(format!("it has format version {later}, of a later release"))
            }
            version => version
                .and_then(|_| Self::deserialize(value).ok())
                .ok_or_else(|| "it is damaged".to_owned()),
        }
    }

    pub fn text(&self) -> String {
        let mut value = json!(self);
        value["version"] = FORMAT_VERSION.into();
        value.to_string()
    }

    /// `name` is what the configs give, and has become the target.
    pub fn note_target(&mut self, name: &str, now: Timestamp) {
        if self.pin.is_some() {
            return;
        }
        if self.history.last().is_none_or(|last| last.name != name) {
            let number = self
                .history
                .last()
                .map_or(1, |last| last.number.saturating_add(1));
            self.history.retain(|era| era.name != name);
            self.history.push(HistoryEntry {
                number,
                name: name.to_owned(),
                since: whole_seconds(now),
                is_abandoned: false,
            });
            self.history
                .drain(..self.history.len().saturating_sub(KEPT));
        }
        let has_failed = self.has_failed(name);
        self.history
            .last_mut()
            .into_iter()
            .for_each(|last| last.is_abandoned = has_failed);
    }

    /// The latest before this one that has not been abandoned.
    pub fn before(&self, name: &str) -> Option<&String> {
        let end = self
            .history
            .iter()
            .position(|era| era.name == name)
            .unwrap_or(self.history.len());
        self.history[..end]
            .iter()
            .rfind(|era| !era.is_abandoned)
            .map(|era| &era.name)
    }

    /// `over` is what the configs give. A pin to that is none.
    pub fn pin_to(&mut self, name: &str, over: &str, now: Timestamp) {
        let from = self
            .history
            .iter()
            .position(|era| era.name == name)
            .unwrap_or(self.history.len());
        self.history
            .iter_mut()
            .skip(from)
            .for_each(|era| era.is_abandoned = era.name != name);
        self.pin = (over != name).then(|| Pin {
            name: name.to_owned(),
            since: whole_seconds(now),
            over: over.to_owned(),
        });
    }
}

pub(super) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_comes_again_moves_to_the_end_and_a_pin_is_no_part_of_the_history() {
        let mut record = RolloutState::default();
        let now = Timestamp::UNIX_EPOCH;
        ["a", "b", "b", "c", "a"]
            .iter()
            .for_each(|name| record.note_target(name, now));
        record.pin_to("c", "a", now);
        record.note_target("c", now);
        record.pin = None;
        record.note_target("d", now);
        let eras = Vec::from_iter(record.history.iter().map(|era| (era.number, &*era.name)));
        assert_eq!(eras, [(2, "b"), (3, "c"), (4, "a"), (5, "d")]);
        assert_eq!(
            ["d", "c"].map(|name| record.before(name).unwrap()),
            ["c", "b"]
        );
        assert_eq!(RolloutState::read(&record.text()), Ok(record));
    }

    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("../../tests/fixtures/rollout-1.json").trim();
        assert_eq!(RolloutState::read(stored).unwrap().text(), stored);
    }

    #[test]
    fn a_record_that_cannot_be_read_is_not_taken_for_an_empty_one() {
        for text in [
            "",
            "{}",
            "[]",
            r#"{"version": 2}"#,
            r#"{"version": 1, "pin": "a"}"#,
        ] {
            assert!(RolloutState::read(text).is_err(), "{text}");
        }
    }
}
