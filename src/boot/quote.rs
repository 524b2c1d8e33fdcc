//! Quotes text for a shell command, a systemd unit's command, or a URL's query.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED_IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':');

/// Returns `text` as one word of a shell command, in quotes only if it needs them.
pub(crate) fn for_shell(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "/._-:".contains(c);
    if !text.is_empty() && text.chars().all(is_safe) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Returns `text` as one word of a unit's `ExecStart`.
pub(crate) fn for_unit(text: &str) -> String {
    let escape = |c: char| match c {
        '%' | '$' => format!("{c}{c}"),
        _ if c == '"' || c == '\\' || c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Adds parameters to the query of a URL, which may have some already.
pub(crate) fn with_query<'a>(
    url: &str,
    parameters: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let mut url = url.to_owned();
    for (key, value) in parameters {
        let separator = if url.contains('?') { '&' } else { '?' };
        let value = utf8_percent_encode(value, ESCAPED_IN_QUERY);
        url += &format!("{separator}{key}={value}");
    }
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_characters_are_quoted() {
        let text = "a'b\" $c %d\\\n&e=";
        assert_eq!(for_shell(text), "'a'\\''b\" $c %d\\\n&e='");
        assert_eq!(for_unit(text), r#""a'b\x22 $$c %%d\x5c\x0a&e=""#);
        assert_eq!(
            with_query("/p", [("a", text), ("b", "1:2")]),
            "/p?a=a%27b%22%20%24c%20%25d%5C%0A%26e%3D&b=1:2"
        );
    }
}
