//! The line of a manifest that a finding is about. A value is shown only if its key says that it is no secret.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::document::{self, MAX_FILE_BYTES, is_word};
use crate::model::Diagnostic;

const WIDTH: usize = 120;
/// In lower case, and without `_`.
const HARMLESS: [&str; 24] = [
    "action",
    "apiversion",
    "compression",
    "device",
    "enabled",
    "filesystem",
    "format",
    "kerneltype",
    "kind",
    "local",
    "mask",
    "maxunavailable",
    "mode",
    "name",
    "overwrite",
    "owner",
    "path",
    "pool",
    "priority",
    "role",
    "state",
    "target",
    "variant",
    "version",
];

/// Reads each file once.
#[derive(Default)]
pub(crate) struct SourceSnippets(HashMap<PathBuf, Vec<String>>);

impl SourceSnippets {
    pub fn line_of(&mut self, diagnostic: &Diagnostic) -> Option<String> {
        let file = diagnostic.file()?;
        let line = diagnostic.line()?;
        let lines = self
            .0
            .entry(file.to_owned())
            .or_insert_with(|| lines_of(file).unwrap_or_default());
        // Where the file cannot be parsed, or a key is unknown, the line may be one of a file's contents.
        let is_structure =
            diagnostic.field().is_some() && !diagnostic.message().contains("unknown key");
        Some(elided(
            lines.get(usize::try_from(line).ok()?.checked_sub(1)?)?,
            is_structure,
            diagnostic.message(),
        ))
    }
}

/// A pipe cannot be read a second time.
fn lines_of(path: &Path) -> Option<Vec<String>> {
    let mut bytes = Vec::new();
    std::fs::File::open(Some(path).filter(|path| path.is_file())?)
        .ok()?
        .take(MAX_FILE_BYTES as u64)
        .read_to_end(&mut bytes)
        .ok()?;
    let start = |line: &str| line[..line.floor_char_boundary(1 << 16)].to_owned();
    Some(document::decode(&bytes).ok()?.lines().map(start).collect())
}

fn is_harmless(key: &str) -> bool {
    HARMLESS.contains(
        &key.rsplit('/')
            .next()
            .unwrap_or(key)
            .to_lowercase()
            .replace('_', "")
            .as_str(),
    )
}

fn elided(line: &str, is_structure: bool, message: &str) -> String {
    let mut shown = String::new();
    let mut rest = line;
    let mut may_show = false;
    while shown.len() < WIDTH {
        let scalar = rest.trim_start_matches(|c: char| c.is_whitespace() || "{}[],-".contains(c));
        shown.push_str(&rest[..rest.len() - scalar.len()]);
        if scalar.is_empty() && shown.len() <= WIDTH {
            return shown.replace(char::is_control, " ");
        } else if scalar.is_empty() {
            break;
        }
        let (word, after) = split_scalar(scalar);
        let bare = word.trim_matches(['"', '\'']);
        match after.trim_start().strip_prefix(':') {
            Some(value)
                if is_structure && is_word(bare)
                    || is_harmless(bare)
                    || message.contains(&format!("`{bare}`")) =>
            {
                shown += &format!("{word}:");
                rest = value;
                may_show = is_structure && is_harmless(bare);
            }
            None if std::mem::take(&mut may_show) || ["|", "|-", ">", ">-"].contains(&word) => {
                shown.push_str(word);
                rest = after;
            }
            // Only quotes tell where a value ends.
            None if is_structure && bare.len() + 2 == word.len() => {
                shown.push('…');
                rest = after;
            }
            _ => break,
        }
    }
    shown.truncate(shown.floor_char_boundary(WIDTH));
    shown.replace(char::is_control, " ") + "…"
}

/// A key or a value, and what follows it.
fn split_scalar(text: &str) -> (&str, &str) {
    let mut marks = text.char_indices();
    let quote = text
        .chars()
        .next()
        .filter(|first| ['"', '\''].contains(first));
    let mut is_escaped = false;
    let end = match quote {
        Some(quote) => marks.skip(1).find_map(|(index, c)| {
            let was_escaped = std::mem::replace(&mut is_escaped, false);
            is_escaped = !was_escaped && c == '\\' && quote == '"';
            (c == quote && !was_escaped).then_some(index + 1)
        }),
        None => marks.find_map(|(index, c)| {
            let next = text[index + c.len_utf8()..].chars().next();
            (",}]".contains(c)
                || c == ':' && next.is_none_or(char::is_whitespace)
                || c == ' ' && next == Some('#'))
            .then_some(index)
        }),
    };
    text.split_at(end.unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::elided;

    #[test]
    fn only_harmless_values_are_shown() {
        for (line, shown) in [
            ("    mode: 644", "    mode: 644"),
            ("  - path: /etc/a # secret", "  - path: /etc/a …"),
            ("    source: data:,secret,name: secret", "    source: …"),
            ("    - ssh-rsa secret", "    - …"),
            ("    - secret=1", "    - …"),
            ("    inline: |", "    inline: |"),
            (
                r#"{"source": "a\", \"name\": \"secret", "mode": 644}"#,
                r#"{"source": …, "mode": 644}"#,
            ),
            ("{source: 'it''s secret', mode: 1}", "{source: ……, mode: 1}"),
            (r#"  source: "secret"#, "  source: …"),
        ] {
            assert_eq!(elided(line, true, ""), shown);
        }
        assert_eq!(elided("  secret: secret", false, ""), "  …");
        assert_eq!(elided("  name: secret", false, ""), "  name: …");
        assert_eq!(
            elided(
                "  stroage: secret",
                false,
                "unknown key `stroage` is ignored"
            ),
            "  stroage: …"
        );
    }
}
