//! Describes how the fields of one entry differ between two rendered configs.
//!
//! Contents are held as hashes. They appear only in the unified diff, which the user has to ask for.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use crate::plan::Comparison;
use crate::plan::fields::{Fields, digest, display_value};

/// The fields whose text a unified diff shows. A password's hash is never shown.
const TEXT_FIELDS: [&str; 3] = ["contents", "append", "sshAuthorizedKeys"];

/// A field that differs. None stands for a side that does not set it.
struct Difference<'a> {
    name: &'a str,
    old: Option<&'a Value>,
    new: Option<&'a Value>,
}

fn differences<'a>(old: &'a Fields, new: &'a Fields) -> impl Iterator<Item = Difference<'a>> {
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let fields = names.into_iter().map(|name| Difference {
        name,
        old: old.get(name),
        new: new.get(name),
    });
    fields.filter(|field| field.old != field.new)
}

/// Returns "mode: 0644 → 0600" for each field that differs, or only the name where values are hidden.
pub(super) fn changed_fields(old: &Fields, new: &Fields) -> Vec<String> {
    let mut descriptions = Vec::new();
    for Difference { name, old, new } in differences(old, new) {
        let describe = |value: Option<&Value>| {
            value.map_or("unset".to_owned(), |value| display_value(name, value))
        };
        let old_text = describe(old);
        let new_text = describe(new);
        let is_hashed = old.and_then(digest).is_some() || new.and_then(digest).is_some();
        if is_hashed || old_text == new_text {
            descriptions.push(name.to_owned());
        } else {
            descriptions.push(format!("{name}: {old_text} → {new_text}"));
        }
    }
    descriptions
}

/// Returns a unified diff of the entry's contents and SSH keys.
pub(super) fn unified(old: &Fields, new: &Fields, comparison: &Comparison<'_>) -> String {
    let mut diff = String::new();
    for Difference { name, old, new } in differences(old, new) {
        if !TEXT_FIELDS.contains(&name) {
            continue;
        }
        let text_or_empty = |value: Option<&Value>| {
            value.map_or(Some(String::new()), |value| text(value, name, comparison))
        };
        let (Some(old_text), Some(new_text)) = (text_or_empty(old), text_or_empty(new)) else {
            diff += &format!("binary {name} differ\n");
            continue;
        };
        let lines = TextDiff::configure()
            .timeout(Duration::from_secs(2))
            .diff_lines(&old_text, &new_text);
        diff += &lines.unified_diff().to_string();
    }
    escape_control_characters(&diff)
}

/// Keeps a file's contents from controlling the reader's terminal.
fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Returns the text that a field's value stands for, or None if that is binary.
fn text(value: &Value, field: &str, comparison: &Comparison<'_>) -> Option<String> {
    if let Value::Array(items) = value {
        return items
            .iter()
            .map(|item| text(item, field, comparison))
            .collect();
    }
    let Some(sha256) = digest(value) else {
        let url = value
            .get("source")
            .unwrap_or(value)
            .as_str()
            .unwrap_or_default();
        return Some(format!("(fetched from {url})\n"));
    };
    let mut text = String::from_utf8(comparison.contents(sha256)?).ok()?;
    if text.contains('\0') {
        return None;
    }
    if field == "sshAuthorizedKeys" {
        text.push('\n');
    }
    Some(text)
}
