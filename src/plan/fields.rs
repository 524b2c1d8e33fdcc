//! Splits a config's canonical form into the fields of each entry, and formats those fields for
//! display without revealing secrets.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::ignition::Entry;

/// An entry's fields by name, such as `user.id`. A list is one field. So are contents, which are
/// a digest or a remote source.
pub(crate) type Fields = BTreeMap<String, Value>;

/// A list of entries in the canonical form.
pub(super) struct EntryList {
    /// The JSON pointer to the list.
    pub pointer: &'static str,
    /// The field that identifies an item.
    key: &'static str,
    to_entry: fn(String) -> Entry,
}

impl EntryList {
    const fn new(pointer: &'static str, key: &'static str, to_entry: fn(String) -> Entry) -> Self {
        Self {
            pointer,
            key,
            to_entry,
        }
    }

    pub fn entry_for(&self, item: &Value) -> Entry {
        (self.to_entry)(text(&item[self.key]))
    }
}

/// The lists that only Ignition applies, when a node is provisioned.
pub(super) const DEVICE_LISTS: &[EntryList] = &[
    EntryList::new("/config/storage/disks", "device", Entry::Disk),
    EntryList::new("/config/storage/raid", "name", Entry::Raid),
    EntryList::new("/config/storage/filesystems", "device", Entry::Filesystem),
    EntryList::new("/config/storage/luks", "name", Entry::Luks),
];

const OTHER_LISTS: &[EntryList] = &[
    EntryList::new("/config/storage/files", "path", Entry::Path),
    EntryList::new("/config/storage/directories", "path", Entry::Path),
    EntryList::new("/config/storage/links", "path", Entry::Path),
    EntryList::new("/config/systemd/units", "name", Entry::Unit),
    EntryList::new("/config/passwd/users", "name", Entry::User),
    EntryList::new("/config/passwd/groups", "name", Entry::Group),
];

const TOP_LEVEL_SETTINGS: [&str; 4] = [
    "fips",
    "kernelType",
    "osImageURL",
    "baseOSExtensionsContainerImage",
];

/// Returns the fields of each entry for which `is_wanted` is true.
pub(crate) fn by_entry(
    canonical: &Value,
    is_wanted: impl Fn(&Entry) -> bool,
) -> BTreeMap<Entry, Fields> {
    let mut entries: BTreeMap<Entry, Fields> = BTreeMap::new();
    // `key` is the field that identifies the entry. It is left out, and so are a unit's drop-ins.
    let mut add = |entry: Entry, item: &Value, key: &str| {
        if is_wanted(&entry) {
            let fields = entries.entry(entry).or_default();
            flatten("", item, fields);
            fields.remove(key);
            fields.remove("dropins");
        }
    };
    for list in DEVICE_LISTS.iter().chain(OTHER_LISTS) {
        for item in items(canonical.pointer(list.pointer)) {
            add(list.entry_for(item), item, list.key);
            for dropin in items(item.get("dropins")) {
                let entry = Entry::Dropin(text(&item[list.key]), text(&dropin["name"]));
                add(entry, dropin, "name");
            }
        }
    }
    for path in items(canonical.get("absent")) {
        add(Entry::Path(text(path)), &json!({"state": "absent"}), "");
    }
    for (name, state) in members(&canonical["unitStates"]) {
        add(Entry::Unit(name.clone()), &json!({"state": state}), "");
    }
    for (name, section) in members(&canonical["config"]["ignition"]) {
        add(Entry::Setting(format!("ignition.{name}")), section, "");
    }
    for name in TOP_LEVEL_SETTINGS {
        if let Some(value) = canonical.get(name) {
            add(Entry::Setting(name.to_owned()), &json!({name: value}), "");
        }
    }
    entries
}

/// Returns the items of a list. Anything else has none.
pub(super) fn items(list: Option<&Value>) -> &[Value] {
    list.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Adds `value` to `fields` under `name`. An object is added as one field for each member.
fn flatten(name: &str, value: &Value, fields: &mut Fields) {
    let is_one_field = !value.is_object() || digest(value).is_some() || name == "contents";
    if is_one_field {
        fields.insert(name.to_owned(), value.clone());
        return;
    }
    let dot = if name.is_empty() { "" } else { "." };
    for (key, member) in members(value) {
        flatten(&format!("{name}{dot}{key}"), member, fields);
    }
}

/// Returns the SHA-256 of a field that stands for inline contents.
pub(crate) fn digest(value: &Value) -> Option<&str> {
    value.get("sha256")?.as_str()
}

/// Formats a field's value for display. Whatever may be secret is reduced to a size or to "set".
pub(crate) fn display_value(name: &str, value: &Value) -> String {
    if name == "passwordHash" || name.ends_with("Proxy") || name.ends_with("config") {
        return "set".to_owned();
    }
    match value {
        Value::Number(mode) if name == "mode" => {
            format!("{:04o}", mode.as_u64().unwrap_or_default())
        }
        Value::String(url) if name.ends_with("source") => redact_url(url),
        Value::String(text) => text.escape_debug().to_string(),
        Value::Array(groups) if name == "groups" => {
            let names: Vec<String> = groups
                .iter()
                .map(|group| display_value("", group))
                .collect();
            names.join(", ")
        }
        Value::Array(items) => pluralize(items.len() as u64, "item"),
        Value::Object(remote) if let Some(url) = remote.get("source") => {
            display_value("source", url)
        }
        Value::Object(digest) => {
            let size = digest.get("size").and_then(Value::as_u64);
            pluralize(size.unwrap_or_default(), "byte")
        }
        other => other.to_string(),
    }
}

/// Keeps only a URL's scheme and host, since any other part may hold a password or a token.
fn redact_url(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{}/…", host.escape_debug())
}

fn pluralize(count: u64, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}
