//! What a pool remembers of its rollouts. Its JSON is a stored format, which `docs/formats.md` describes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FORMAT_VERSION: u64 = 1;
const KEPT: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    /// The targets that the configs have given, the oldest first, and each only once.
    pub history: Vec<Era>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Era {
    pub number: u64,
    pub name: String,
    pub since: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub name: String,
    pub since: Timestamp,
    /// What the configs gave when the controller first saw the pin. It lasts until they give something else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over: Option<String>,
}

impl Record {
    pub fn read(text: &str) -> Result<Self, String> {
        let value: Value = serde_json::from_str(text).unwrap_or_default();
        match value["version"].as_u64() {
            Some(later) if later > FORMAT_VERSION => Err(format!("it has format version {later}, of a later release")),
            version => version.and_then(|_| Self::deserialize(value).ok()).ok_or_else(|| "it is damaged".to_owned()),
        }
    }

    pub fn text(&self) -> String {
        let mut value = json!(self);
        value["version"] = FORMAT_VERSION.into();
        value.to_string()
    }

    pub fn note_target(&mut self, name: &str, now: Timestamp) {
        if self.pin.is_some() || self.history.last().is_some_and(|last| last.name == name) {
            return;
        }
        let number = self.history.last().map_or(1, |last| last.number.saturating_add(1));
        self.history.retain(|era| era.name != name);
        self.history.push(Era { number, name: name.to_owned(), since: whole_seconds(now) });
        self.history.drain(..self.history.len().saturating_sub(KEPT));
    }

    /// Those before this one, the latest first.
    pub fn before(&self, name: &str) -> impl Iterator<Item = &Era> {
        let end = self.history.iter().position(|era| era.name == name).unwrap_or(self.history.len());
        self.history[..end].iter().rev()
    }

    pub fn pin_to(&mut self, name: &str, now: Timestamp) {
        let over = self.pin.take().and_then(|pin| pin.over);
        self.pin =
            (over.as_deref() != Some(name)).then(|| Pin { name: name.to_owned(), since: whole_seconds(now), over });
    }
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_comes_again_moves_to_the_end_and_a_pin_is_no_part_of_the_history() {
        let (mut record, now) = (Record::default(), Timestamp::UNIX_EPOCH);
        ["a", "b", "b", "c", "a"].iter().for_each(|name| record.note_target(name, now));
        record.pin_to("c", now);
        record.note_target("c", now);
        let eras = Vec::from_iter(record.history.iter().map(|era| (era.number, &*era.name)));
        assert_eq!(eras, [(2, "b"), (3, "c"), (4, "a")]);
        assert_eq!(Vec::from_iter(record.before("c").map(|era| &era.name)), ["b"]);
        assert_eq!(Record::read(&record.text()), Ok(record));
    }

    #[test]
    fn a_record_that_cannot_be_read_is_not_taken_for_an_empty_one() {
        for text in ["", "{}", "[]", r#"{"version": 2}"#, r#"{"version": 1, "pin": "a"}"#] {
            assert!(Record::read(text).is_err(), "{text}");
        }
    }
}
