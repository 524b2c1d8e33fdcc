//! Compares words, to find the one that was meant.

use super::snake_case;

/// The word in lower case, without the marks that separate its parts.
pub(super) fn simplified(word: &str) -> String {
    word.to_lowercase().replace(['_', '-'], "")
}

/// The known word that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = simplified(word);
    let tolerance = (word.len() / 3).clamp(1, 4);
    let near = known.into_iter().filter_map(|candidate| {
        let simple = simplified(candidate);
        let distance = (simple.len().abs_diff(word.len()) <= tolerance)
            .then(|| strsim::osa_distance(&word, &simple))?;
        (distance <= tolerance).then_some((distance, candidate))
    });
    near.min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Whether an unknown key may be shown. A line of contents with the wrong indentation turns into one, and may be a secret.
pub(crate) fn is_word(key: &str) -> bool {
    key.len() <= 48 && key.chars().all(|c| c.is_alphabetic() || "_-./".contains(c))
}

/// Whether one key is the other with parts left out or shortened, as `sshKeys` is `sshAuthorizedKeys`.
pub(super) fn is_similar(key: &str, other: &str) -> bool {
    let key = parts(key);
    let other = parts(other);
    is_within(&key, &other) || is_within(&other, &key)
}

/// The words that a key is made of, each in the singular.
fn parts(key: &str) -> Vec<String> {
    let words = snake_case(key);
    let words = words
        .split(['_', '-', '.'])
        .map(|word| word.trim_end_matches('s'));
    words
        .filter(|word| word.len() > 1)
        .map(str::to_owned)
        .collect()
}

fn is_within(fewer: &[String], more: &[String]) -> bool {
    let mut remaining = more.iter();
    let is_short_for =
        |short: &str, long: &str| short == long || short.len() >= 3 && long.starts_with(short);
    !fewer.is_empty()
        && fewer
            .iter()
            .all(|short| remaining.any(|long| is_short_for(short, long)))
}
