//! Bytes to text: UTF-8, UTF-16 and UTF-32, with or without a byte order mark.

use std::borrow::Cow;

use super::{SyntaxError, limits};

const BOM: char = '\u{feff}';
const SAVE_AS_UTF8: &str = "save the file as UTF-8";

/// The text of a file. The encoding is told from the first bytes, as YAML specifies.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, SyntaxError> {
    if bytes.len() > limits::MAX_FILE_BYTES {
        return Err(limits::too_large());
    }
    let text = match bytes {
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, _, ..] => Cow::Owned(utf32(bytes, u32::from_be_bytes)?),
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => Cow::Owned(utf32(bytes, u32::from_le_bytes)?),
        [0xfe, 0xff, ..] | [0, _, ..] => Cow::Owned(utf16(bytes, u16::from_be_bytes)?),
        [0xff, 0xfe, ..] | [_, 0, ..] => Cow::Owned(utf16(bytes, u16::from_le_bytes)?),
        _ => Cow::Borrowed(utf8(bytes)?),
    };
    // A YAML parser takes NUL for the end of its input, and would lose the rest in silence.
    if let Some(offset) = text.find('\0') {
        let line = line_at(text.as_bytes(), offset);
        return Err(SyntaxError::at(
            line,
            "the file holds a NUL byte",
            "it is damaged, or not a text file",
        ));
    }
    Ok(without_marks(text))
}

/// Files joined by `cat` carry a mark at the start of a line, not only at the top.
fn without_marks(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.is_ascii() || !text.contains(BOM) {
        return text;
    }
    Cow::Owned(text.trim_start_matches(BOM).replace("\n\u{feff}", "\n"))
}

fn line_at(bytes: &[u8], offset: usize) -> u32 {
    1 + bytes[..offset]
        .iter()
        .filter(|&&byte| byte == b'\n')
        .count() as u32
}

fn utf8(bytes: &[u8]) -> Result<&str, SyntaxError> {
    str::from_utf8(bytes).map_err(|error| {
        let message = "the text is not UTF-8; it may be Latin-1 or Windows-1252";
        SyntaxError::at(line_at(bytes, error.valid_up_to()), message, SAVE_AS_UTF8)
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, SyntaxError> {
    let (units, rest) = bytes.as_chunks::<2>();
    let text: Result<String, _> = char::decode_utf16(units.iter().copied().map(unit)).collect();
    text.ok()
        .filter(|_| rest.is_empty())
        .ok_or_else(|| broken("UTF-16"))
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Result<String, SyntaxError> {
    let (units, rest) = bytes.as_chunks::<4>();
    let text: Option<String> = units
        .iter()
        .copied()
        .map(unit)
        .map(char::from_u32)
        .collect();
    text.filter(|_| rest.is_empty())
        .ok_or_else(|| broken("UTF-32"))
}

fn broken(encoding: &str) -> SyntaxError {
    let message = format!("the file starts as {encoding} but is not valid {encoding}");
    SyntaxError {
        line: None,
        message,
        help: SAVE_AS_UTF8,
    }
}
