//! Compares words, to find the one that an author meant to write.

use super::snake_case;

/// Returns the word in lower case, without `_` and `-`.
pub(super) fn normalize(word: &str) -> String {
    word.to_lowercase().replace(['_', '-'], "")
}

/// Returns the known word that `word` is most likely a misspelling of, if any is close enough.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = normalize(word);
    let max_distance = (word.len() / 3).clamp(1, 4);
    let mut best = None;
    let mut best_distance = max_distance + 1;
    for candidate in known {
        let normalized = normalize(candidate);
        if normalized.len().abs_diff(word.len()) > max_distance {
            continue;
        }
        let distance = strsim::osa_distance(&word, &normalized);
        if distance < best_distance {
            best = Some(candidate);
            best_distance = distance;
        }
    }
    best
}

/// Whether an unknown key looks like a word, and so may be shown. A badly indented line of a file's
/// contents turns into a key, and may be a secret.
pub(crate) fn is_word(key: &str) -> bool {
    key.len() <= 48 && key.chars().all(|c| c.is_alphabetic() || "_-./".contains(c))
}

/// Whether either key is the other with words left out or shortened, as with `sshKeys` and
/// `sshAuthorizedKeys`.
pub(super) fn is_similar(key: &str, other: &str) -> bool {
    let key = singular_words(key);
    let other = singular_words(other);
    abbreviates(&key, &other) || abbreviates(&other, &key)
}

/// Returns the words that a key is made of, each in the singular.
fn singular_words(key: &str) -> Vec<String> {
    snake_case(key)
        .split(['_', '-', '.'])
        .map(|word| word.trim_end_matches('s'))
        .filter(|word| word.len() > 1)
        .map(str::to_owned)
        .collect()
}

/// Whether each of `short_words`, in order, is one of `long_words` or the start of one.
fn abbreviates(short_words: &[String], long_words: &[String]) -> bool {
    let is_short_for =
        |short: &str, long: &str| short == long || (short.len() >= 3 && long.starts_with(short));
    let mut remaining = long_words.iter();
    for short in short_words {
        if !remaining.any(|long| is_short_for(short, long)) {
            return false;
        }
    }
    !short_words.is_empty()
}
