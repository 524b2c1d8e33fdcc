//! Parses URLs as Go's `net/url` does, since Ignition uses that. A browser would accept more.

pub(super) struct Url<'a> {
    /// The scheme in lower case, or empty if there is none.
    pub scheme: String,
    pub host: &'a str,
    /// What follows the scheme's colon, without the query and the fragment.
    pub body: &'a str,
    pub query: &'a str,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        if text.bytes().any(|byte| byte.is_ascii_control()) || !has_valid_escapes(fragment) {
            return None;
        }
        let (scheme, rest) = text
            .split_once(':')
            .filter(|(scheme, _)| is_scheme(scheme))
            .unwrap_or(("", text));
        let (body, query) = rest.split_once('?').unwrap_or((rest, ""));
        let authority = body
            .strip_prefix("//")
            .and_then(|rest| rest.split('/').next())
            .unwrap_or_default();
        let (credentials, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_opaque = !scheme.is_empty() && !body.starts_with('/');
        let is_valid = (is_opaque || has_valid_escapes(body))
            && is_valid_host(host)
            && are_valid_credentials(credentials);
        is_valid.then(|| Self {
            scheme: scheme.to_ascii_lowercase(),
            host,
            body,
            query,
        })
    }

    pub fn is_http(&self) -> bool {
        self.scheme == "http" || self.scheme == "https"
    }
}

pub(super) fn is_http(text: &str) -> bool {
    Url::parse(text).is_some_and(|url| url.is_http())
}

/// Whether a URL has this scheme. The URL is not parsed, so a long `data:` URL costs nothing.
pub(super) fn has_scheme(text: &str, scheme: &str) -> bool {
    text.split_at_checked(scheme.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(scheme) && rest.starts_with(':'))
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

/// Checks a host name or a bracketed IPv6 address, with an optional port.
fn is_valid_host(host: &str) -> bool {
    let is_bracketed = host.starts_with('[');
    let port_suffix = if is_bracketed {
        let Some((_address, suffix)) = host.rsplit_once(']') else {
            return false;
        };
        suffix
    } else {
        host.rfind(':').map_or("", |colon| &host[colon..])
    };
    let has_valid_port = match port_suffix.strip_prefix(':') {
        Some(port) => port.bytes().all(|byte| byte.is_ascii_digit()),
        None => port_suffix.is_empty(),
    };
    let has_stray_escape = host.contains('%') && !is_bracketed;
    has_valid_port && !has_stray_escape && !host.contains([' ', '\\', '^', '`', '{', '|', '}'])
}

fn are_valid_credentials(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-._:~!$&'()*+,;=%@".contains(c))
}

/// Whether every `%` is followed by two hex digits.
fn has_valid_escapes(text: &str) -> bool {
    let starts_with_hex = |rest: &str| {
        rest.as_bytes()
            .get(..2)
            .is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit))
    };
    text.split('%').skip(1).all(starts_with_hex)
}
