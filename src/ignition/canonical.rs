//! The canonical form of a config: one spelling for each meaning, with digests for contents.
//!
//! Rendered names are hashes of this form and nodes store it, so any change to it renames every
//! rendered config. `docs/formats.md` defines it, and a golden test pins it.

use aws_lc_rs::digest::SHA256;
use serde_json::{Value, json};

use super::{Config, Spec, inline, list};

/// Lists whose order does not matter to a node, with the key to sort by.
const UNORDERED_LISTS: [(&str, &str); 5] = [
    ("files", "path"),
    ("directories", "path"),
    ("links", "path"),
    ("units", "name"),
    ("dropins", "name"),
];

/// Keys whose text may be long or secret, and is replaced by a digest.
const DIGESTED_KEYS: [&str; 4] = ["contents", "passwordHash", "sshAuthorizedKeys", "value"];

/// Flags that default to false in Ignition.
const FALSE_BY_DEFAULT: [&str; 14] = [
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
    /// Returns the canonical form.
    pub(crate) fn canonical(&self) -> Value {
        let mut value = self.pruned_value(Spec::NEWEST);
        if let Some(ignition) = value["ignition"].as_object_mut() {
            ignition.remove("version");
        }
        canonicalize(&mut value);
        value
    }

    /// Returns the contents, password hashes and SSH keys that a node writes. The canonical form
    /// has only their digests.
    pub(crate) fn digested_contents(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut texts: Vec<&String> = Vec::new();
        for unit in self.units() {
            texts.extend(&unit.contents);
            for dropin in list(&unit.dropins) {
                texts.extend(&dropin.contents);
            }
        }
        if let Some(passwd) = &self.schema.passwd {
            for user in list(&passwd.users) {
                texts.extend(&user.password_hash);
                texts.extend(list(&user.ssh_authorized_keys));
            }
            for group in list(&passwd.groups) {
                texts.extend(&group.password_hash);
            }
        }
        let file_contents = self
            .files()
            .iter()
            .flat_map(|file| file.contents.iter().chain(list(&file.append)))
            .filter_map(inline::contents);
        file_contents.chain(texts.into_iter().map(|text| text.as_bytes().to_vec()))
    }
}

/// Returns the SHA-256 in hex.
///
/// On a CPU with no SHA instructions, hashing is the largest cost of a render. AWS-LC has vector
/// code for that case, and sha2 does not.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&SHA256, bytes))
}

/// Returns compact JSON with sorted keys, even if serde_json was built to preserve their order.
pub(crate) fn canonical_json(mut value: Value) -> String {
    value.sort_all_objects();
    serde_json::to_string(&value).expect("a JSON value can always be serialised")
}

/// Replaces contents by digests, sorts the unordered lists, and removes default values.
fn canonicalize(value: &mut Value) {
    if let Some(bytes) = inline_bytes(value) {
        *value = digest(&bytes);
        return;
    }
    let Some(object) = value.as_object_mut() else {
        return;
    };
    for (key, member) in object.iter_mut() {
        let is_digested = DIGESTED_KEYS.contains(&key.as_str());
        let items = match member {
            Value::Array(items) => items.as_mut_slice(),
            single => std::slice::from_mut(single),
        };
        for item in items.iter_mut() {
            match item {
                Value::String(text) if is_digested => *item = digest(text.as_bytes()),
                _ => canonicalize(item),
            }
        }
        if let Some((_, sort_key)) = UNORDERED_LISTS.iter().find(|(list, _)| list == key) {
            items.sort_by_cached_key(|item| item[sort_key].as_str().map(str::to_owned));
        }
    }
    object.retain(|key, member| !is_default(key, member));
}

/// Whether a field means the same as if it were absent.
fn is_default(key: &str, value: &Value) -> bool {
    match value {
        Value::Bool(false) => FALSE_BY_DEFAULT.contains(&key),
        Value::Bool(true) => key == "shouldExist",
        Value::String(text) => text.is_empty() && key == "name",
        Value::Object(object) => object.is_empty(),
        _ => false,
    }
}

/// Returns the bytes of an inline resource, so that its encoding, compression and hash are ignored.
fn inline_bytes(value: &Value) -> Option<Vec<u8>> {
    inline::decode_source(
        value.get("source")?.as_str()?,
        value["compression"].as_str(),
    )
}

fn digest(bytes: &[u8]) -> Value {
    json!({"sha256": sha256(bytes), "size": bytes.len()})
}
