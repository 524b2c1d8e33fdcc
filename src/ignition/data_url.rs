//! `data:` URLs by the rules of Ignition's parser, which is stricter than a browser's.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

/// Go accepts stray bits in the last character.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');
const MEDIA_TYPES: [&str; 9] = ["text", "image", "audio", "video", "application", "message", "multipart", "x-", "X-"];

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
    source.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"))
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
        Payload::Escaped(text) => Ok(unescape(text)),
        Payload::Base64(text) => BASE64.decode(text).map_err(|_| placeholder_or(text, Fault::Base64)),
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
    let Some((head, payload)) = url.split_once(',') else { return };
    if !head.starts_with("data:") || !head.ends_with(";base64") {
        return;
    }
    if payload.len().is_multiple_of(4) && !payload.bytes().any(|byte| byte.is_ascii_whitespace()) {
        return;
    }
    let payload: String = payload.split_ascii_whitespace().collect();
    let digits = payload.trim_end_matches('=');
    *url = format!("{head},{digits}{}", "=".repeat(digits.len().next_multiple_of(4) - digits.len()));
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
    Ok(Payload::Escaped(rest.strip_prefix(',').ok_or(Fault::MediaType)?.as_bytes()))
}

/// Skips `[type/subtype][;name=value]*`.
fn after_media_type(mut rest: &str) -> Option<&str> {
    if !rest.starts_with([';', ',']) {
        MEDIA_TYPES.iter().find(|known| rest.starts_with(*known))?;
        rest = after_token(after_token(rest).strip_prefix('/')?);
    }
    while let Some(parameter) = rest.strip_prefix(';').filter(|parameter| !parameter.starts_with("base64,")) {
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
        match characters.next().filter(|c| c.is_ascii() && !c.is_ascii_control())? {
            '"' => return Some(characters.as_str()),
            '\\' => _ = characters.next()?,
            _ => {}
        }
    }
}

fn check_escapes(payload: &[u8]) -> Result<(), Fault> {
    // This is the hottest loop of a render. With no branch and no early exit, it is vectorised.
    let (next, after) = (payload.get(1..).unwrap_or_default(), payload.get(2..).unwrap_or_default());
    let triples = payload.iter().zip(next).zip(after);
    let is_whole = triples
        .fold(true, |all, ((&byte, &high), &low)| all & stands(byte) & ((byte != b'%') | (is_hex(high) & is_hex(low))));
    let unchecked = if is_whole { after.len() } else { 0 };
    for (position, &byte) in payload.iter().enumerate().skip(unchecked) {
        if !stands(byte) {
            return Err(Fault::Unescaped(position + 1));
        }
        if byte == b'%' && !matches!(payload[position + 1..], [high, low, ..] if is_hex(high) & is_hex(low)) {
            return Err(Fault::Escape(position + 1));
        }
    }
    Ok(())
}

/// For text that `check_escapes` has passed. It moves from escape to escape, sixteen bytes at a time.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    const ONES: u128 = u128::from_ne_bytes([1; 16]);
    let digit = |byte: u8| (byte & 0xf) + 9 * (byte >> 6);
    let (mut bytes, mut length) = (vec![0; text.len()], 0);
    while let Some(block) = text.first_chunk::<16>() {
        bytes[length..length + 16].copy_from_slice(block);
        // This leaves a zero byte for each `%`, and then marks the first zero byte.
        let others = u128::from_le_bytes(*block) ^ (ONES * u128::from(b'%'));
        let plain = (others.wrapping_sub(ONES) & !others & (ONES << 7)).trailing_zeros() as usize / 8;
        (text, length) = (&text[plain..], length + plain);
        if let [b'%', high, low, rest @ ..] = text {
            bytes[length] = digit(*high) << 4 | digit(*low);
            (text, length) = (rest, length + 1);
        }
    }
    bytes.truncate(length);
    bytes.extend(percent_decode(text));
    bytes
}

/// Whether the byte may stand in a URL as it is.
fn stands(byte: u8) -> bool {
    let is_barred = within(byte, b'"', b'#') | (byte == b'<') | (byte == b'>') | within(byte, b'[', b'^');
    within(byte, b'!', b'~') & !(is_barred | (byte == b'`') | within(byte, b'{', b'}'))
}

fn is_hex(byte: u8) -> bool {
    within(byte, b'0', b'9') | within(byte | 0x20, b'a', b'f')
}

fn within(byte: u8, first: u8, last: u8) -> bool {
    byte.wrapping_sub(first) <= last - first
}

fn placeholder_or(payload: &[u8], fault: Fault) -> Fault {
    let is_placeholder = [&b"${"[..], b"$(", b"{{", b"<"].iter().any(|start| payload.starts_with(start));
    if is_placeholder && payload.len() < 200 { Fault::Placeholder } else { fault }
}
