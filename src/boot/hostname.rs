//! A policy's `hostname` pattern.

use crate::model::{Identifier, MAX_HOSTNAME_BYTES, is_object_name};

/// None if the machine has not given an identifier that the pattern needs, or the result is no hostname.
pub(crate) fn of(pattern: &str, pool: &str, identifiers: &[Identifier]) -> Option<String> {
    let filled = identifiers
        .iter()
        .fold(pattern.replace("{pool}", pool), |name, identifier| {
            let words = identifier
                .value()
                .split(|c: char| !c.is_ascii_alphanumeric())
                .filter(|word| !word.is_empty());
            name.replace(
                &format!("{{{}}}", identifier.key()),
                &words.collect::<Vec<_>>().join("-"),
            )
        });
    Some(filled).filter(|name| is_object_name(name) && name.len() <= MAX_HOSTNAME_BYTES)
}

pub(crate) fn is_pattern(pattern: &str, pool: &str) -> bool {
    let example = [
        Identifier::Mac("0".repeat(17)),
        Identifier::Uuid("0".repeat(36)),
        Identifier::Serial("0".into()),
    ];
    of(pattern, pool, &example).is_some()
}
