//! Decides which of a manifest's values a message may show. A value that may be a secret is only
//! described.

use super::{Data, DocNode, FieldPath, Schema, Step, quoted};

/// The keys whose values are never secret, in lower case and without `_`.
const HARMLESS_KEYS: &[&str] = &[
    "action",
    "apiversion",
    "bond",
    "compression",
    "days",
    "device",
    "devices",
    "dns",
    "enabled",
    "extensions",
    "filesystem",
    "format",
    "gateway",
    "group",
    "groups",
    "homedir",
    "installdisk",
    "interfaces",
    "kerneltype",
    "kind",
    "label",
    "labels",
    "local",
    "mac",
    "machineconfigselector",
    "mask",
    "matchlabels",
    "maxunavailable",
    "mode",
    "name",
    "nodelabels",
    "nodeselector",
    "nodetaints",
    "overwrite",
    "owner",
    "path",
    "pool",
    "priority",
    "role",
    "shell",
    "start",
    "state",
    "target",
    "timezone",
    "unit",
    "variant",
    "version",
];

/// Below these keys, users choose the keys, or every value may be a secret.
const SECRET_SECTIONS: [&str; 3] = ["vars", "annotations", "httpHeaders"];

/// Whether the value of this key is never a secret. The key may be spelt as in Butane, or be a
/// label with a prefix.
pub(crate) fn is_harmless_key(key: &str) -> bool {
    let without_prefix = key.rsplit('/').next().unwrap_or(key);
    let normalised = without_prefix.to_lowercase().replace('_', "");
    HARMLESS_KEYS.contains(&normalised.as_str())
}

/// Quotes the value of a field that is not meant for secrets. Returns "this value" for one that
/// looks like a secret all the same.
pub(crate) fn shown(value: &str) -> String {
    if looks_secret(value) {
        return "this value".to_owned();
    }
    quoted(value)
}

/// Whether the text may be a URL with a login or a query, a file's contents, a key, a token or a
/// password hash.
pub(crate) fn looks_secret(text: &str) -> bool {
    let text = text.trim();
    // An image's digest and an instance of a unit have an `@` too, but no `:` or `//` before it.
    let before_last_at = text.rsplit_once('@').map(|(before, _)| before);
    let has_login =
        before_last_at.is_some_and(|before| before.contains(':') || before.contains("//"));
    let is_password_hash = text.starts_with('$') && text.matches('$').count() >= 3;
    has_login
        || is_password_hash
        || text.contains(['?', '\n'])
        || text.contains("-----BEGIN")
        || text.starts_with("data:")
        || text
            .split(|character: char| !character.is_ascii_alphanumeric())
            .any(looks_generated)
}

/// Whether a word is long and mixes both cases with digits, as generated passwords and tokens do.
fn looks_generated(word: &str) -> bool {
    const MIN_LENGTH: usize = 16;
    let has = |is_of_class: fn(&u8) -> bool| word.as_bytes().iter().any(is_of_class);
    word.len() >= MIN_LENGTH
        && has(u8::is_ascii_uppercase)
        && has(u8::is_ascii_lowercase)
        && has(u8::is_ascii_digit)
}

/// Says what was found at `path` in place of a value of `schema`: its type, and also the value if
/// that is no secret.
pub(super) fn found(node: &DocNode<'_>, schema: &Schema, path: &FieldPath) -> String {
    let type_name = node.type_name();
    let value = match &node.data {
        Data::Text(text) | Data::Plain(text) => text.to_string(),
        Data::Number(number) => number.to_string(),
        Data::Boolean(flag) => flag.to_string(),
        _ => return type_name.to_owned(),
    };
    if !is_harmless_field(schema, path) || looks_secret(&value) {
        return type_name.to_owned();
    }
    format!("{type_name}: {}", quoted(&value))
}

fn is_harmless_field(schema: &Schema, path: &FieldPath) -> bool {
    let mut keys = Vec::new();
    for step in &path.0 {
        if let Step::Key(key) = step {
            keys.push(&**key);
        }
    }
    if keys.iter().any(|key| SECRET_SECTIONS.contains(key)) {
        return false;
    }
    let has_harmless_key = keys.last().is_some_and(|key| is_harmless_key(key));
    // A password may have been put under the wrong key of its user.
    if keys.contains(&"passwd") {
        return has_harmless_key;
    }
    match schema {
        Schema::Boolean
        | Schema::Integer
        | Schema::Range(..)
        | Schema::Mode
        | Schema::IntegerOrText
        | Schema::Choice(_)
        | Schema::ChoiceOrOff(_) => true,
        _ => has_harmless_key,
    }
}
