//! What an unknown key was meant to be: a misspelling, or a known key in the wrong place.

use super::{Field, FieldPath, Shape, Step};

/// The known word that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let simplify = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    let word = simplify(word);
    let tolerance = (word.len() / 3).clamp(1, 4);
    let near = known.into_iter().filter_map(|candidate| {
        let simple = simplify(candidate);
        let distance =
            (simple.len().abs_diff(word.len()) <= tolerance).then(|| strsim::osa_distance(&word, &simple))?;
        (distance <= tolerance).then_some((distance, candidate))
    });
    near.min_by_key(|&(distance, _)| distance).map(|(_, candidate)| candidate)
}

/// Whether an unknown key may be shown. A line of contents with the wrong indentation turns into one, and may be a secret.
pub(crate) fn is_word(key: &str) -> bool {
    key.len() <= 48 && key.chars().all(|c| c.is_alphabetic() || "_-./".contains(c))
}

/// Advice on `key`, which the object at `here` with these `fields` does not have.
pub(super) fn advice(key: &str, fields: &[Field], root: &Shape, here: &FieldPath) -> String {
    let names = || fields.iter().map(|field| field.name);
    let misspelt = nearest(key, names()).map(|name| format!("did you mean `{name}`?"));
    let misplaced = home(key, root, here).map(|home| match home.as_str() {
        "" => format!("`{key}` belongs at the top level; check its indentation"),
        _ => format!("`{key}` belongs under `{home}`; check its indentation"),
    });
    match (misspelt, misplaced) {
        (Some(misspelt), Some(misplaced)) => format!("{misspelt} Otherwise, {misplaced}"),
        (Some(advice), None) | (None, Some(advice)) => advice,
        (None, None) if ["inline", "local"].contains(&key) && names().any(|name| name == "source") => {
            format!("`{key}` is Butane's; write a .bu file, or give `source` a data URL")
        }
        (None, None) => format!("the keys here are {}", names().collect::<Vec<_>>().join(", ")),
    }
}

/// The object that has `key`, at most two levels from `here`.
fn home(key: &str, root: &Shape, here: &FieldPath) -> Option<String> {
    let here: Vec<&str> =
        here.0.iter().filter_map(|step| if let Step::Key(key) = step { Some(&**key) } else { None }).collect();
    let mut homes = Vec::new();
    collect_homes(key, root, &mut Vec::new(), &mut homes);
    let distance = |home: &[&str]| {
        let shared = home.iter().zip(&here).take_while(|(a, b)| a == b).count();
        (home.len() + here.len() - 2 * shared, home.len())
    };
    let near = homes.into_iter().filter(|home| (1..=2).contains(&distance(home).0));
    near.min_by_key(|home| distance(home)).map(|home| home.join("."))
}

fn collect_homes(key: &str, shape: &Shape, path: &mut Vec<&'static str>, homes: &mut Vec<Vec<&'static str>>) {
    match shape {
        Shape::List(inner) | Shape::Embedded(inner) => collect_homes(key, inner, path, homes),
        Shape::Object(fields) => {
            for field in *fields {
                if field.name == key {
                    homes.push(path.clone());
                }
                path.push(field.name);
                collect_homes(key, &field.shape, path, homes);
                path.pop();
            }
        }
        _ => {}
    }
}
