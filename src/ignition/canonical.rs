//! What a config means to a machine, in one spelling and without its contents.
//!
//! Rendered names are hashes of this form and machines store it, so a change to it renames every
//! rendered config. `docs/formats.md` defines it, and a golden test pins it.

use aws_lc_rs::digest::SHA256;
use serde_json::{Value, json};

use super::{Config, Spec, inline, list, write};

/// Lists whose order does not matter to a machine, with the key to sort by.
const UNORDERED: [(&str, &str); 5] = [
    ("files", "path"),
    ("directories", "path"),
    ("links", "path"),
    ("units", "name"),
    ("dropins", "name"),
];

/// Keys whose text may be long or secret.
const DIGESTED: [&str; 4] = ["contents", "passwordHash", "sshAuthorizedKeys", "value"];

/// Flags that Ignition takes for false when they are unset.
const OFF_UNLESS_SET: [&str; 14] = [
    "overwrite",
    "hard",
    "wipeTable",
    "wipePartitionEntry",
    "resize",
    "wipeFilesystem",
    "wipeVolume",
    "discard",
    "tpm2",
    "needsNetwork",
    "noCreateHome",
    "noUserGroup",
    "noLogInit",
    "system",
];

impl Config {
    pub(crate) fn canonical(&self) -> Value {
        let mut value = self.pruned(Spec::NEWEST);
        if let Some(ignition) = value["ignition"].as_object_mut() {
            ignition.remove("version");
        }
        reduce(&mut value);
        value
    }

    /// All that a machine writes and that the canonical form has only a digest of.
    pub(crate) fn digested(&self) -> impl Iterator<Item = Vec<u8>> {
        let resources = self
            .files()
            .iter()
            .flat_map(|file| file.contents.iter().chain(list(&file.append)));
        let of_units = self.units().iter().flat_map(|unit| {
            unit.contents.iter().chain(
                list(&unit.dropins)
                    .iter()
                    .flat_map(|dropin| &dropin.contents),
            )
        });
        let of_accounts = self.schema.passwd.iter().flat_map(|passwd| {
            let users = list(&passwd.users).iter();
            let of_users = users.flat_map(|user| {
                user.password_hash
                    .iter()
                    .chain(list(&user.ssh_authorized_keys))
            });
            of_users.chain(
                list(&passwd.groups)
                    .iter()
                    .flat_map(|group| &group.password_hash),
            )
        });
        resources.filter_map(inline::contents).chain(
            of_units
                .chain(of_accounts)
                .map(|text| text.clone().into_bytes()),
        )
    }
}

/// With no SHA instructions this is the largest cost of a render, and AWS-LC, unlike sha2, then has vector code.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&SHA256, bytes))
}

/// Compact JSON with sorted keys, whichever map serde_json was built with.
pub(crate) fn canonical_json(mut value: Value) -> String {
    value.sort_all_objects();
    write::compact(&value)
}

fn reduce(value: &mut Value) {
    if let Some(bytes) = take_inline(value) {
        *value = digest(&bytes);
        return;
    }
    let Some(object) = value.as_object_mut() else {
        return;
    };
    for (key, member) in object.iter_mut() {
        let is_digested = DIGESTED.contains(&key.as_str());
        let items = match member {
            Value::Array(items) => items.as_mut_slice(),
            single => std::slice::from_mut(single),
        };
        for item in items.iter_mut() {
            match item {
                Value::String(text) if is_digested => *item = digest(text.as_bytes()),
                _ => reduce(item),
            }
        }
        if let Some((_, by)) = UNORDERED.iter().find(|(list, _)| list == key) {
            items.sort_by(|a, b| a[by].as_str().cmp(&b[by].as_str()));
        }
    }
    object.retain(|key, member| !says_nothing(key, member));
}

fn says_nothing(key: &str, value: &Value) -> bool {
    match value {
        Value::Bool(false) => OFF_UNLESS_SET.contains(&key),
        Value::Bool(true) => key == "shouldExist",
        Value::String(text) => text.is_empty() && key == "name",
        Value::Object(object) => object.is_empty(),
        _ => false,
    }
}

/// The bytes of an inline resource: how they are encoded, packed and verified is left out.
fn take_inline(value: &Value) -> Option<Vec<u8>> {
    inline::bytes_of(
        value.get("source")?.as_str()?,
        value["compression"].as_str(),
    )
}

fn digest(bytes: &[u8]) -> Value {
    json!({"sha256": sha256(bytes), "size": bytes.len()})
}
