//! Text as one word of a shell's or a unit's command, or as values in a URL.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':');

pub(crate) fn for_shell(text: &str) -> String {
    let is_plain = !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c));
    if is_plain {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

pub(crate) fn for_unit(text: &str) -> String {
    let escaped = |c: char| match c {
        '%' | '$' => format!("{c}{c}"),
        _ if c == '"' || c == '\\' || c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

/// The URL may have a query already.
pub(crate) fn with_query<'a>(
    url: &str,
    pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    pairs.into_iter().fold(url.to_owned(), |url, (key, value)| {
        format!(
            "{url}{}{key}={}",
            if url.contains('?') { '&' } else { '?' },
            utf8_percent_encode(value, ESCAPED)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let text = "a'b\" $c %d\\\n&e=";
        assert_eq!(for_shell(text), "'a'\\''b\" $c %d\\\n&e='");
        assert_eq!(for_unit(text), r#""a'b\x22 $$c %%d\x5c\x0a&e=""#);
        assert_eq!(
            with_query("/p", [("a", text), ("b", "1:2")]),
            "/p?a=a%27b%22%20%24c%20%25d%5C%0A%26e%3D&b=1:2"
        );
    }
}
