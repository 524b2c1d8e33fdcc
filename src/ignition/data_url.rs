//! `data:` URLs by the rules of Ignition's parser, which is stricter than a browser's.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

/// Go accepts stray bits in the last character.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'/');
const MEDIA_TYPES: [&str; 9] = [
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

/// What is wrong with a URL. Places are given by number, since the text may be secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it does not start with `data:` in lower case")]
    Scheme,
    #[error("it has no comma")]
    NoComma,
    #[error("what stands before the comma is not a media type")]
    MediaType,
    #[error("character {0} after the comma has to be percent-escaped")]
    Unescaped(usize),
    #[error("the `%` at character {0} after the comma is not followed by two hex digits")]
    Escape(usize),
    #[error("what follows the comma is not base64")]
    Base64,
    #[error("it holds a template's placeholder")]
    Placeholder,
}

enum Payload<'a> {
    Escaped(&'a [u8]),
    Base64(&'a [u8]),
}

pub(crate) fn is_data_url(source: &str) -> bool {
    source
        .get(..5)
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"))
}

/// The shorter of the two encodings.
pub(crate) fn encode(bytes: &[u8]) -> String {
    let escaped = format!("data:,{}", percent_encode(bytes, ESCAPED));
    if escaped.len() <= "data:;base64,".len() + bytes.len().div_ceil(3) * 4 {
        return escaped;
    }
    format!("data:;base64,{}", BASE64.encode(bytes))
}

/// For a URL that `check` has passed.
pub(crate) fn decode(url: &str) -> Result<Vec<u8>, Fault> {
    match parse(url)? {
        Payload::Escaped(text) => Ok(percent_decode(text).collect()),
        Payload::Base64(text) => BASE64
            .decode(text)
            .map_err(|_| placeholder_or(text, Fault::Base64)),
    }
}

pub(super) fn check(url: &str) -> Result<(), Fault> {
    match parse(url)? {
        Payload::Escaped(text) => check_escapes(text).map_err(|fault| placeholder_or(text, fault)),
        Payload::Base64(_) => decode(url).map(drop),
    }
}

/// Unfolds and pads base64, as it comes from `base64` without `-w0` or from a folded YAML scalar.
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
    *url = format!(
        "{head},{digits}{}",
        "=".repeat(digits.len().next_multiple_of(4) - digits.len())
    );
}

fn parse(url: &str) -> Result<Payload<'_>, Fault> {
    let rest = url.strip_prefix("data:").ok_or(Fault::Scheme)?;
    if !rest.contains(',') {
        return Err(Fault::NoComma);
    }
    let rest = after_media_type(rest).ok_or(Fault::MediaType)?;
    if let Some(payload) = rest.strip_prefix(";base64,") {
        return Ok(Payload::Base64(payload.as_bytes()));
    }
    Ok(Payload::Escaped(
        rest.strip_prefix(',').ok_or(Fault::MediaType)?.as_bytes(),
    ))
}

/// Skips `[type/subtype][;name=value]*`.
fn after_media_type(mut rest: &str) -> Option<&str> {
    if !rest.starts_with([';', ',']) {
        MEDIA_TYPES.iter().find(|known| rest.starts_with(*known))?;
        rest = after_token(after_token(rest).strip_prefix('/')?);
    }
    while let Some(parameter) = rest
        .strip_prefix(';')
        .filter(|parameter| !parameter.starts_with("base64,"))
    {
        let value = after_word(parameter)?.strip_prefix('=')?;
        rest = match value.strip_prefix('"') {
            Some(quoted) => after_quoted(quoted)?,
            None => after_word(value)?,
        };
    }
    Some(rest)
}

fn after_token(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_ascii_graphic() && !r#"()<>@,;:\"/[]?="#.contains(c))
}

/// Skips a token that may not be empty.
fn after_word(text: &str) -> Option<&str> {
    Some(after_token(text)).filter(|rest| rest.len() < text.len())
}

fn after_quoted(text: &str) -> Option<&str> {
    let mut characters = text.chars();
    loop {
        match characters
            .next()
            .filter(|c| c.is_ascii() && !c.is_ascii_control())?
        {
            '"' => return Some(characters.as_str()),
            '\\' => _ = characters.next()?,
            _ => {}
        }
    }
}

/// Finds the first byte that should have been escaped, or the first `%` that starts no escape.
fn check_escapes(payload: &[u8]) -> Result<(), Fault> {
    for (index, &byte) in payload.iter().enumerate() {
        if needs_escape(byte) {
            return Err(Fault::Unescaped(index + 1));
        }
        if byte == b'%' && !starts_with_two_hex_digits(&payload[index + 1..]) {
            return Err(Fault::Escape(index + 1));
        }
    }
    Ok(())
}

fn needs_escape(byte: u8) -> bool {
    match byte {
        b'"' | b'#' | b'<' | b'>' | b'[' | b'\\' | b']' | b'^' | b'`' | b'{' | b'|' | b'}' => true,
        _ => !byte.is_ascii_graphic(),
    }
}

fn starts_with_two_hex_digits(text: &[u8]) -> bool {
    matches!(text, [high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit())
}

fn placeholder_or(payload: &[u8], fault: Fault) -> Fault {
    let is_placeholder = [&b"${"[..], b"$(", b"{{", b"<"]
        .iter()
        .any(|start| payload.starts_with(start));
    if is_placeholder && payload.len() < 200 {
        Fault::Placeholder
    } else {
        fault
    }
}
