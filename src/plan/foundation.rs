//! What is set when a machine is provisioned, and cannot change afterwards.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::ignition::Entry;
use crate::model::{Content, Rendered};

/// Each entry with its field and its value.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ImmutableSettings(BTreeMap<Entry, (String, Value)>);

/// A list below `storage`, the key of its items, and their kind.
type Storage = (&'static str, &'static str, fn(String) -> Entry);

const STORAGE: [Storage; 4] = [
    ("disks", "device", Entry::Disk),
    ("raid", "name", Entry::Raid),
    ("filesystems", "device", Entry::Filesystem),
    ("luks", "name", Entry::Luks),
];

impl ImmutableSettings {
    pub fn of(content: &Content) -> Self {
        Self::of_canonical(&content.canonical())
    }

    pub(super) fn of_canonical(canonical: &Value) -> Self {
        let mut parts = BTreeMap::new();
        for (list, key, entry) in STORAGE {
            for item in canonical["config"]["storage"][list]
                .as_array()
                .into_iter()
                .flatten()
            {
                let name = item[key].as_str().unwrap_or_default().to_owned();
                parts.insert(
                    entry(name),
                    (format!("spec.config.storage.{list}"), item.clone()),
                );
            }
        }
        if canonical["fips"] == true {
            parts.insert(
                Entry::Setting("fips".to_owned()),
                ("spec.fips".to_owned(), Value::Bool(true)),
            );
        }
        Self(parts)
    }

    /// Each entry with its field.
    pub fn entries(&self) -> impl Iterator<Item = (&Entry, &str)> {
        self.0
            .iter()
            .map(|(entry, (field, _))| (entry, field.as_str()))
    }

    /// Why machines that stand on this foundation cannot take `new`, naming each config and field.
    pub fn refusal_of(&self, new: &Rendered) -> Option<String> {
        self.refusal(&Self::of(&new.content), |entry| {
            let setters = new
                .provenance(entry)
                .map(|set| set.overrode().chain([set.config()]).collect::<Vec<_>>());
            format!("MachineConfig {}", setters.unwrap_or_default().join(", "))
        })
    }

    /// `author` says who set an entry of `wanted`.
    pub(super) fn refusal(
        &self,
        wanted: &Self,
        author: impl Fn(&Entry) -> String,
    ) -> Option<String> {
        let entries: BTreeSet<&Entry> = self.0.keys().chain(wanted.0.keys()).collect();
        let describe = |entry: &Entry| match (self.0.get(entry), wanted.0.get(entry)) {
            (before, after) if before == after => None,
            (_, Some((field, _))) => Some(format!("{} changes {field} ({entry})", author(entry))),
            (before, None) => Some(format!("no config sets {} ({entry}) any more", before?.0)),
        };
        let changes: Vec<String> = entries.into_iter().filter_map(describe).collect();
        let remedy = "which running machines cannot take; undo that, or provision new machines in a pool of their own";
        (!changes.is_empty()).then(|| format!("{}, {remedy}", changes.join("; ")))
    }
}
