//! Expands a policy's `hostname` pattern, such as `{pool}-{mac}`, for a machine that has no Host.

use crate::model::{Identifier, MAX_HOSTNAME_BYTES, is_object_name};

/// Returns None if the result is not a valid hostname. That includes a pattern that needs an
/// identifier which the machine has not given.
pub(crate) fn expand(pattern: &str, pool: &str, identifiers: &[Identifier]) -> Option<String> {
    let mut name = pattern.replace("{pool}", pool);
    for identifier in identifiers {
        let placeholder = format!("{{{}}}", identifier.key());
        name = name.replace(&placeholder, &hyphenate(identifier.value()));
    }
    let is_valid = is_object_name(&name) && name.len() <= MAX_HOSTNAME_BYTES;
    is_valid.then_some(name)
}

/// Joins the runs of letters and digits in `text` with hyphens.
fn hyphenate(text: &str) -> String {
    let words: Vec<&str> = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    words.join("-")
}

/// Whether the pattern gives a valid hostname for a machine that has every kind of identifier.
pub(crate) fn is_valid_pattern(pattern: &str, pool: &str) -> bool {
    let example = [
        Identifier::Mac("0".repeat(17)),
        Identifier::Uuid("0".repeat(36)),
        Identifier::Serial("0".into()),
    ];
    expand(pattern, pool, &example).is_some()
}
