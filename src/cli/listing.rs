//! What the tables of `status` and `hosts` share: their `-o`, and ways to keep them short.

use std::collections::HashMap;
use std::hash::Hash;

use anyhow::Result;
use serde_json::Value;

use super::output;
use crate::document::to_yaml;
use crate::model::split_revision;

/// Up to this many machines with the same text get a line each.
const MAX_UNGROUPED: usize = 3;
const SHORT_HASH_LENGTH: usize = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum ListFormat {
    Text,
    /// Text with every column and every machine
    Wide,
    Json,
    Yaml,
}

impl ListFormat {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Wide)
    }

    /// Prints a value as YAML if that is the format, and else as JSON.
    pub fn print_data(self, value: &Value) -> Result<()> {
        match self {
            Self::Yaml => output::result(&to_yaml(value)),
            _ => output::json(value),
        }
    }

    /// Prints one of a series of values: as a YAML document, or as one line of JSON.
    pub fn print_next(self, value: &Value) -> Result<()> {
        match self {
            Self::Yaml => output::result(&format!("---\n{}", to_yaml(value))),
            _ => output::result(&value.to_string()),
        }
    }
}

/// Keeps the start of the hash of a revision's rendered config, and that of its overlay.
pub(super) fn short_revision(revision: &str) -> String {
    match split_revision(revision) {
        (rendered, Some(overlay)) => format!("{}+{}", short_hash(rendered), short_hash(overlay)),
        (rendered, None) => short_hash(rendered).to_owned(),
    }
}

/// Returns the whole name if it has no hash.
fn short_hash(name: &str) -> &str {
    let is_hash = |part: &&str| {
        part.len() > SHORT_HASH_LENGTH && part.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    match name.rsplit('-').find(is_hash) {
        Some(hash) => &hash[..SHORT_HASH_LENGTH],
        None => name,
    }
}

/// Returns each item with the number of others that it stands for. Where many items have one key,
/// only the first of them is kept.
pub(super) fn fold_alike<T, K: Hash + Eq>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, usize)> {
    let mut counts: HashMap<K, usize> = HashMap::new();
    for item in &items {
        *counts.entry(key(item)).or_default() += 1;
    }
    let mut folded = Vec::new();
    for item in items {
        match counts.get(&key(&item)).copied() {
            Some(count) if count <= MAX_UNGROUPED => folded.push((item, 0)),
            Some(count) => {
                counts.remove(&key(&item));
                folded.push((item, count - 1));
            }
            None => {}
        }
    }
    folded
}

pub(super) fn name_and_others(name: &str, others: usize) -> String {
    match others {
        0 => name.to_owned(),
        _ => format!("{name} and {others} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::revision_name;

    #[test]
    fn a_short_revision_is_the_start_of_each_hash() {
        let rendered = "rendered-worker-29b120280ef7f5923f37b95bf041db22";
        assert_eq!(short_revision(rendered), "29b1202");
        assert_eq!(short_revision(&format!("{rendered}-2")), "29b1202");
        let revision = revision_name(rendered, Some("deadbeef-0123456789"));
        assert_eq!(short_revision(&revision), "29b1202+0123456");
        assert_eq!(short_revision("näme-of-mine"), "näme-of-mine");
    }
}
