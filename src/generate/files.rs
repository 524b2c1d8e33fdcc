//! What the generated files have in common: their names, their entries, and how text is quoted.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

/// A custom pool gets the drop-ins of `worker` too. Its own have other names, and are read later.
pub(super) fn drop_in(directory: &str, pool: &str) -> String {
    format!(
        "{directory}/{}-pilotlight-{pool}.conf",
        if pool == "worker" { 50 } else { 60 }
    )
}

pub(super) fn file(path: &str, mode: u32, text: &str) -> Value {
    let source = format!("data:;base64,{}", STANDARD.encode(text));
    json!({"path": path, "mode": mode, "overwrite": true, "contents": {"source": source}})
}

/// JSON that means the same as YAML, and as TOML if it holds no mapping.
pub(crate) fn literal(mut value: Value) -> String {
    value.sort_all_objects();
    // JSON takes these as they are; YAML refuses them, or reads them as line ends.
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    format!("{value:#}\n").chars().map(escape).collect()
}
