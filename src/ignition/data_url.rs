//! Encodes, checks and decodes `data:` URLs.
//!
//! The rules are those of Ignition's parser, which is stricter than a browser's.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// Ignition's decoder, which is Go's, accepts stray bits in the last character.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);
const BYTES_TO_ESCAPE: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'/');
const MEDIA_TYPE_PREFIXES: [&str; 9] = [
    "text",
    "image",
    "audio",
    "video",
    "application",
    "message",
    "multipart",
    "x-",
    "X-",
];

/// What is wrong with a URL. Errors give a position and no text, since that may be secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DataUrlError {
    #[error("it does not start with `data:` in lower case")]
    Scheme,
    #[error("it has no comma")]
    NoComma,
    #[error("the text before the comma is not a media type")]
    MediaType,
    #[error("character {0} after the comma has to be percent-escaped")]
    Unescaped(usize),
    #[error("the `%` at character {0} after the comma is not followed by two hex digits")]
    Escape(usize),
    #[error("the text after the comma is not base64")]
    Base64,
    #[error("it contains a template's placeholder")]
    Placeholder,
}

/// What follows the comma.
enum Payload<'a> {
    Escaped(&'a [u8]),
    Base64(&'a [u8]),
}

pub(crate) fn is_data_url(source: &str) -> bool {
    source
        .get(..5)
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"))
}

/// Returns a data URL that is percent-escaped or base64, whichever is shorter.
pub(crate) fn encode(bytes: &[u8]) -> String {
    let escaped = format!("data:,{}", percent_encode(bytes, BYTES_TO_ESCAPE));
    let base64_length = "data:;base64,".len() + bytes.len().div_ceil(3) * 4;
    if escaped.len() <= base64_length {
        return escaped;
    }
    format!("data:;base64,{}", BASE64.encode(bytes))
}

/// Decodes a URL that has passed `check`. Percent-escapes are not checked again.
pub(crate) fn decode(url: &str) -> Result<Vec<u8>, DataUrlError> {
    match parse(url)? {
        Payload::Escaped(text) => Ok(urlencoding::decode_binary(text).into_owned()),
        Payload::Base64(text) => BASE64
            .decode(text)
            .map_err(|_| placeholder_or(text, DataUrlError::Base64)),
    }
}

/// Checks that Ignition can decode the URL.
pub(super) fn check(url: &str) -> Result<(), DataUrlError> {
    match parse(url)? {
        Payload::Escaped(text) => check_escapes(text).map_err(|error| placeholder_or(text, error)),
        Payload::Base64(_) => decode(url).map(drop),
    }
}

/// Removes white space from a base64 payload, and fixes its padding.
///
/// The white space comes from `base64` without `-w0`, or from a folded YAML scalar.
pub(super) fn repair_base64(url: &mut String) {
    let Some((head, payload)) = url.split_once(',') else {
        return;
    };
    if !head.starts_with("data:") || !head.ends_with(";base64") {
        return;
    }
    if payload.len().is_multiple_of(4) && !payload.bytes().any(|byte| byte.is_ascii_whitespace()) {
        return;
    }
    let payload: String = payload.split_ascii_whitespace().collect();
    let digits = payload.trim_end_matches('=');
    let padding = "=".repeat(digits.len().next_multiple_of(4) - digits.len());
    *url = format!("{head},{digits}{padding}");
}

fn parse(url: &str) -> Result<Payload<'_>, DataUrlError> {
    let rest = url.strip_prefix("data:").ok_or(DataUrlError::Scheme)?;
    if !rest.contains(',') {
        return Err(DataUrlError::NoComma);
    }
    let rest = after_media_type(rest).ok_or(DataUrlError::MediaType)?;
    if let Some(payload) = rest.strip_prefix(";base64,") {
        return Ok(Payload::Base64(payload.as_bytes()));
    }
    let payload = rest.strip_prefix(',').ok_or(DataUrlError::MediaType)?;
    Ok(Payload::Escaped(payload.as_bytes()))
}

/// Skips `[type/subtype][;name=value]*`.
fn after_media_type(mut rest: &str) -> Option<&str> {
    if !rest.starts_with([';', ',']) {
        if !MEDIA_TYPE_PREFIXES
            .iter()
            .any(|prefix| rest.starts_with(prefix))
        {
            return None;
        }
        let subtype = after_token(rest).strip_prefix('/')?;
        rest = after_token(subtype);
    }
    while let Some(parameter) = rest.strip_prefix(';')
        && !parameter.starts_with("base64,")
    {
        let value = after_non_empty_token(parameter)?.strip_prefix('=')?;
        rest = match value.strip_prefix('"') {
            Some(quoted) => after_quoted(quoted)?,
            None => after_non_empty_token(value)?,
        };
    }
    Some(rest)
}

/// Skips a MIME token, which may be empty.
fn after_token(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_ascii_graphic() && !r#"()<>@,;:\"/[]?="#.contains(c))
}

fn after_non_empty_token(text: &str) -> Option<&str> {
    let rest = after_token(text);
    (rest.len() < text.len()).then_some(rest)
}

/// Skips to the end of a quoted string whose opening quote has been read.
fn after_quoted(text: &str) -> Option<&str> {
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '"' => return Some(characters.as_str()),
            '\\' => {
                characters.next()?;
            }
            other if !other.is_ascii() || other.is_ascii_control() => return None,
            _ => {}
        }
    }
}

/// Finds the first byte that should have been escaped, or the first `%` that starts no escape.
fn check_escapes(payload: &[u8]) -> Result<(), DataUrlError> {
    // A sound payload has only its last two bytes left to check.
    let start = if is_sound_but_for_its_end(payload) {
        payload.len().saturating_sub(2)
    } else {
        0
    };
    for (index, &byte) in payload.iter().enumerate().skip(start) {
        if needs_escape(byte) {
            return Err(DataUrlError::Unescaped(index + 1));
        }
        if byte == b'%' && !starts_with_two_hex_digits(&payload[index + 1..]) {
            return Err(DataUrlError::Escape(index + 1));
        }
    }
    Ok(())
}

/// Checks each byte that two more follow. Payloads are most of a config, so this loop has no
/// branches, and the compiler can check many bytes at once.
fn is_sound_but_for_its_end(payload: &[u8]) -> bool {
    let is_hex = |byte: u8| byte.is_ascii_digit() | (b'a'..=b'f').contains(&(byte | 0x20));
    let mut is_sound = true;
    for &[byte, high, low] in payload.array_windows() {
        is_sound &= !needs_escape(byte);
        is_sound &= (byte != b'%') | (is_hex(high) & is_hex(low));
    }
    is_sound
}

fn needs_escape(byte: u8) -> bool {
    let mut is_reserved = false;
    for reserved in b"\"#<>[\\]^`{|}" {
        is_reserved |= byte == *reserved;
    }
    is_reserved | !byte.is_ascii_graphic()
}

fn starts_with_two_hex_digits(text: &[u8]) -> bool {
    matches!(text, [high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit())
}

/// Returns `Placeholder` if the payload looks like an unexpanded template, and otherwise `error`.
fn placeholder_or(payload: &[u8], error: DataUrlError) -> DataUrlError {
    let is_placeholder = [&b"${"[..], b"$(", b"{{", b"<"]
        .iter()
        .any(|start| payload.starts_with(start));
    if is_placeholder && payload.len() < 200 {
        DataUrlError::Placeholder
    } else {
        error
    }
}
