//! Helpers for generated files: their paths, their Ignition entries, and how values are written.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

/// Returns the path of a pool's drop-in in this directory.
///
/// A custom pool gets the drop-ins of `worker` too. Its own sort after those, so they win.
pub(super) fn drop_in_path(directory: &str, pool: &str) -> String {
    let order = if pool == "worker" { 50 } else { 60 };
    format!("{directory}/{order}-pilotlight-{pool}.conf")
}

/// Returns an item for Ignition's `storage.files`.
pub(super) fn file_entry(path: &str, mode: u32, text: &str) -> Value {
    let source = format!("data:;base64,{}", STANDARD.encode(text));
    json!({"path": path, "mode": mode, "overwrite": true, "contents": {"source": source}})
}

/// Writes the value as indented JSON with sorted keys and a final newline.
///
/// The text means the same when read as YAML, and as TOML if the value contains no mapping.
pub(crate) fn literal(mut value: Value) -> String {
    value.sort_all_objects();
    let mut text = String::new();
    for character in format!("{value:#}\n").chars() {
        match character {
            // JSON allows these unescaped, but YAML refuses them or reads them as line ends.
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(character));
            }
            _ => text.push(character),
        }
    }
    text
}
