//! The fields of each entry, in the canonical form, and how to show them without their secrets.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::ignition::Entry;

/// By name, with dots between the keys. A list is one field, and so are contents, as their digest or their source.
pub(crate) type Fields = BTreeMap<String, Value>;

/// A list, the key of its items, and their kind.
type List = (&'static str, &'static str, fn(String) -> Entry);

const LISTS: [List; 10] = [
    ("/config/storage/files", "path", Entry::Path),
    ("/config/storage/directories", "path", Entry::Path),
    ("/config/storage/links", "path", Entry::Path),
    ("/config/storage/disks", "device", Entry::Disk),
    ("/config/storage/raid", "name", Entry::Raid),
    ("/config/storage/filesystems", "device", Entry::Filesystem),
    ("/config/storage/luks", "name", Entry::Luks),
    ("/config/systemd/units", "name", Entry::Unit),
    ("/config/passwd/users", "name", Entry::User),
    ("/config/passwd/groups", "name", Entry::Group),
];

pub(crate) fn by_entry(
    canonical: &Value,
    is_wanted: impl Fn(&Entry) -> bool,
) -> BTreeMap<Entry, Fields> {
    let mut all: BTreeMap<Entry, Fields> = BTreeMap::new();
    let mut add = |entry: Entry, item: &Value, key: &str| {
        if is_wanted(&entry) {
            let fields = all.entry(entry).or_default();
            flatten("", item, fields);
            fields.retain(|name, _| name != key && name != "dropins");
        }
    };
    let items =
        |list: Option<&'_ Value>| list.and_then(Value::as_array).cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    for (pointer, key, entry) in LISTS {
        for item in canonical
            .pointer(pointer)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
        {
            add(entry(text(&item[key])), item, key);
            for dropin in items(item.get("dropins")) {
                add(
                    Entry::Dropin(text(&item[key]), text(&dropin["name"])),
                    &dropin,
                    "name",
                );
            }
        }
    }
    for path in items(canonical.get("absent")) {
        add(Entry::Path(text(&path)), &json!({"state": "absent"}), "");
    }
    for (name, state) in canonical["unitStates"].as_object().into_iter().flatten() {
        add(Entry::Unit(name.clone()), &json!({"state": state}), "");
    }
    for (name, section) in canonical["config"]["ignition"]
        .as_object()
        .into_iter()
        .flatten()
    {
        add(Entry::Setting(format!("ignition.{name}")), section, "");
    }
    for name in [
        "fips",
        "kernelType",
        "osImageURL",
        "baseOSExtensionsContainerImage",
    ] {
        canonical
            .get(name)
            .inspect(|value| add(Entry::Setting(name.to_owned()), &json!({name: value}), ""));
    }
    all
}

fn flatten(name: &str, value: &Value, fields: &mut Fields) {
    match value
        .as_object()
        .filter(|_| digest(value).is_none() && name != "contents")
    {
        Some(members) => {
            let dot = if name.is_empty() { "" } else { "." };
            members
                .iter()
                .for_each(|(key, member)| flatten(&format!("{name}{dot}{key}"), member, fields));
        }
        None => _ = fields.insert(name.to_owned(), value.clone()),
    }
}

pub(crate) fn digest(value: &Value) -> Option<&str> {
    value.get("sha256")?.as_str()
}

pub(crate) fn shown(name: &str, value: &Value) -> String {
    let counted = |count: u64, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    match value {
        _ if name == "passwordHash" || name.ends_with("Proxy") || name.ends_with("config") => {
            "set".to_owned()
        }
        Value::Number(mode) if name == "mode" => {
            format!("{:04o}", mode.as_u64().unwrap_or_default())
        }
        // A password or a token can be in any other part.
        Value::String(url) if name.ends_with("source") => {
            let (scheme, rest) = url.split_once("://").unwrap_or_default();
            let host = rest
                .split(['/', '?', '#'])
                .next()
                .and_then(|authority| authority.rsplit('@').next());
            format!("{scheme}://{}/…", host.unwrap_or_default().escape_debug())
        }
        Value::Object(remote) if let Some(url) = remote.get("source") => shown("source", url),
        Value::String(text) => text.escape_debug().to_string(),
        Value::Array(names) if name == "groups" => names
            .iter()
            .map(|it| shown("", it))
            .collect::<Vec<_>>()
            .join(", "),
        Value::Array(items) => counted(items.len() as u64, "item"),
        Value::Object(digest) => counted(
            digest
                .get("size")
                .and_then(Value::as_u64)
                .unwrap_or_default(),
            "byte",
        ),
        other => other.to_string(),
    }
}
