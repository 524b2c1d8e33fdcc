//! Shows the line of a manifest that a diagnostic is about, without the secrets that it may hold.
//!
//! A value is shown only if its key is known to be harmless.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::document::{self, MAX_FILE_BYTES, is_harmless_key, is_word, looks_secret};
use crate::model::Diagnostic;

const MAX_WIDTH: usize = 120;

/// Finds the source lines of diagnostics. It reads each file once.
#[derive(Default)]
pub(crate) struct SourceSnippets {
    lines_by_file: HashMap<PathBuf, Vec<String>>,
}

/// What is known about the line that is to be shown.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LineKind {
    /// It has keys and values of the manifest.
    Structure,
    /// It may be a line of a file's contents, where even what looks like a key may be a secret.
    Unknown,
}

impl SourceSnippets {
    /// Returns the line that the diagnostic is about, with possible secrets replaced by "…".
    pub fn line_of(&mut self, diagnostic: &Diagnostic) -> Option<String> {
        let file = diagnostic.file()?;
        let index = usize::try_from(diagnostic.line()?).ok()?.checked_sub(1)?;
        let lines = self
            .lines_by_file
            .entry(file.to_owned())
            .or_insert_with(|| read_lines(file).unwrap_or_default());
        // If the file cannot be parsed, or a key is unknown, the indentation of some contents may be wrong.
        let is_structure =
            diagnostic.field().is_some() && !diagnostic.message().contains("unknown key");
        let kind = if is_structure {
            LineKind::Structure
        } else {
            LineKind::Unknown
        };
        Some(redact(lines.get(index)?, kind, diagnostic.message()))
    }
}

fn read_lines(path: &Path) -> Option<Vec<String>> {
    const MAX_LINE_BYTES: usize = 1 << 16;
    // A pipe cannot be read a second time.
    if !path.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).ok()?;
    file.take(MAX_FILE_BYTES as u64)
        .read_to_end(&mut bytes)
        .ok()?;
    let text = document::decode(&bytes).ok()?;
    let cut = |line: &str| line[..line.floor_char_boundary(MAX_LINE_BYTES)].to_owned();
    Some(text.lines().map(cut).collect())
}

/// Copies the line word by word, for as long as each is known to be no secret.
fn redact(line: &str, kind: LineKind, message: &str) -> String {
    let is_structure = kind == LineKind::Structure;
    let is_punctuation =
        |character: char| character.is_whitespace() || "{}[],-".contains(character);
    let mut shown = String::new();
    let mut rest = line;
    let mut follows_harmless_key = false;
    while shown.len() < MAX_WIDTH {
        let from_word = rest.trim_start_matches(is_punctuation);
        shown.push_str(&rest[..rest.len() - from_word.len()]);
        if from_word.is_empty() {
            if shown.len() <= MAX_WIDTH {
                return shown.replace(char::is_control, " ");
            }
            break;
        }
        let (word, after_word) = from_word.split_at(scalar_length(from_word));
        let unquoted = word.trim_matches(['"', '\'']);
        if let Some(after_colon) = after_word.trim_start().strip_prefix(':') {
            let is_in_message = message.contains(&format!("`{unquoted}`"));
            let is_safe_key =
                (is_structure && is_word(unquoted)) || is_harmless_key(unquoted) || is_in_message;
            if !is_safe_key {
                break;
            }
            shown += &format!("{word}:");
            rest = after_colon;
            follows_harmless_key = is_structure && is_harmless_key(unquoted);
            continue;
        }
        let starts_block = ["|", "|-", ">", ">-"].contains(&word);
        let is_quoted = unquoted.len() + 2 == word.len();
        let is_in_message = is_structure && message.contains(&format!("`{unquoted}`"));
        let is_harmless = follows_harmless_key && !looks_secret(&unquoted.replace("\\n", "\n"));
        if is_harmless || starts_block || is_in_message {
            shown.push_str(word);
        } else if is_structure && is_quoted {
            // Only quotes tell for certain where a secret value ends.
            shown.push('…');
        } else {
            break;
        }
        follows_harmless_key = false;
        rest = after_word;
    }
    shown.truncate(shown.floor_char_boundary(MAX_WIDTH));
    shown.replace(char::is_control, " ") + "…"
}

/// Returns the length in bytes of the YAML key or value at the start of the text.
fn scalar_length(text: &str) -> usize {
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => quoted_length(text, quote),
        _ => unquoted_length(text),
    }
}

fn quoted_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (index, character) in text.char_indices().skip(1) {
        if character == quote && !is_escaped {
            return index + 1;
        }
        is_escaped = !is_escaped && character == '\\' && quote == '"';
    }
    text.len()
}

fn unquoted_length(text: &str) -> usize {
    for (index, character) in text.char_indices() {
        let next = text[index + character.len_utf8()..].chars().next();
        let is_end = match character {
            ',' | '}' | ']' => true,
            ':' => next.is_none_or(char::is_whitespace),
            ' ' => next == Some('#'),
            _ => false,
        };
        if is_end {
            return index;
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::{LineKind, redact};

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
            assert_eq!(redact(line, LineKind::Structure, ""), shown);
        }
        assert_eq!(redact("  secret: secret", LineKind::Unknown, ""), "  …");
        assert_eq!(redact("  name: secret", LineKind::Unknown, ""), "  name: …");
        assert_eq!(
            redact(
                "  stroage: secret",
                LineKind::Unknown,
                "unknown key `stroage` is ignored"
            ),
            "  stroage: …"
        );
    }
}
