//! URLs, as far as Go's parser looks at them. A browser's parser would accept more.

pub(super) struct Url<'a> {
    /// In lower case; empty if there is none.
    pub scheme: String,
    pub host: &'a str,
    /// All after the scheme's colon, without query and fragment.
    pub body: &'a str,
    pub query: &'a str,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        if text.bytes().any(|byte| byte.is_ascii_control()) || !escapes_are_whole(fragment) {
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
        let is_valid =
            (is_opaque || escapes_are_whole(body)) && is_host(host) && are_credentials(credentials);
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

/// Cheap even for a long `data:` URL.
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

fn is_host(host: &str) -> bool {
    let port = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.rsplit_once(']').map(|(_, port)| port),
        None => Some(host.rfind(':').map_or("", |colon| &host[colon..])),
    };
    let is_port = |port: &str| {
        port.is_empty()
            || port
                .strip_prefix(':')
                .is_some_and(|n| n.bytes().all(|b| b.is_ascii_digit()))
    };
    let has_stray_escape = host.contains('%') && !host.starts_with('[');
    port.is_some_and(is_port)
        && !has_stray_escape
        && !host.contains([' ', '\\', '^', '`', '{', '|', '}'])
}

fn are_credentials(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-._:~!$&'()*+,;=%@".contains(c))
}

fn escapes_are_whole(text: &str) -> bool {
    let starts_with_hex = |rest: &str| {
        rest.as_bytes()
            .get(..2)
            .is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit))
    };
    text.split('%').skip(1).all(starts_with_hex)
}
