//! Reads the end of the machine's console, as text that is safe to print.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::lifecycle::report;

const TAIL_BYTES: u64 = 16 << 10;
const MAX_LINE_BYTES: usize = 160;

/// Returns the last lines that are not blank, or none if the file cannot be read.
pub(super) fn last_lines(path: &Path, count: usize) -> Vec<String> {
    let tail = read_tail(path).unwrap_or_default();
    let mut lines = plain_lines(&String::from_utf8_lossy(&tail));
    lines.split_off(lines.len().saturating_sub(count))
}

/// The result starts with a whole line, so that a token in it can be recognised.
fn read_tail(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
    file.seek(SeekFrom::Start(start))?;
    let mut tail = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;
    if start > 0 {
        let end_of_line = tail.iter().position(|byte| *byte == b'\n');
        tail.drain(..end_of_line.unwrap_or(tail.len()));
    }
    Ok(tail)
}

fn plain_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for line in text.split(['\n', '\r']) {
        let mut line = with_backspaces_applied(&without_escape_sequences(line));
        report::clean(&mut line, MAX_LINE_BYTES);
        if !line.trim().is_empty() {
            lines.push(line.trim().to_owned());
        }
    }
    lines
}

/// Each sequence that the BIOS and systemd use for colours and the cursor ends in a letter.
fn without_escape_sequences(line: &str) -> String {
    let mut pieces = line.split('\x1b');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        if let Some((_, rest)) = piece.split_once(|c: char| c.is_ascii_alphabetic()) {
            plain += rest;
        }
    }
    plain
}

/// iPXE redraws its progress in that way.
fn with_backspaces_applied(line: &str) -> String {
    let mut shown = String::new();
    for character in line.chars() {
        match character {
            '\x08' => _ = shown.pop(),
            _ => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_blank_lines_and_tokens_are_left_out() {
        let text =
            "\x1bc\x1b[2J\r\n[\x1b[0;32m OK \x1b[0m] Started\r\n\r\nurl=/p?token=pl1.a.b quiet\x07";
        assert_eq!(
            plain_lines(text),
            ["[ OK ] Started", "url=/p?token=TOKEN quiet"]
        );
        assert_eq!(plain_lines("kernel 9%\x08\x08ok"), ["kernel ok"]);
    }
}
