//! How an entry's fields differ, without contents or with them.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use crate::plan::Comparison;
use crate::plan::fields::{Fields, digest, shown};

fn differing([old, new]: [&Fields; 2]) -> impl Iterator<Item = (&String, [Option<&Value>; 2])> {
    let names = BTreeSet::from_iter(old.keys().chain(new.keys()));
    names
        .into_iter()
        .map(move |name| (name, [old.get(name), new.get(name)]))
        .filter(|(_, [old, new])| old != new)
}

pub(super) fn in_words(sides: [&Fields; 2]) -> Vec<String> {
    let each = |(name, values): (&String, [Option<&Value>; 2])| match values
        .map(|value| value.map_or("unset".to_owned(), |value| shown(name, value)))
    {
        [old, new]
            if old == new || values.iter().flatten().any(|value| digest(value).is_some()) =>
        {
            name.clone()
        }
        [old, new] => format!("{name}: {old} → {new}"),
    };
    differing(sides).map(each).collect()
}

/// A password's hash stays out of this too.
pub(super) fn unified(sides: [&Fields; 2], comparison: &Comparison<'_>) -> String {
    let holds_text = |name: &str| ["contents", "append", "sshAuthorizedKeys"].contains(&name);
    let each = |(name, values): (&String, [Option<&Value>; 2])| {
        let [old, new] = values
            .map(|value| value.map_or(Some(String::new()), |value| text(value, name, comparison)));
        let Some((old, new)) = old.zip(new) else {
            return format!("binary {name} differ\n");
        };
        let diff = TextDiff::configure()
            .timeout(Duration::from_secs(2))
            .diff_lines(&old, &new);
        diff.unified_diff().to_string()
    };
    let whole: String = differing(sides)
        .filter(|(name, _)| holds_text(name))
        .map(each)
        .collect();
    // A file must not be able to steer the reader's terminal.
    let visible = |c: char| {
        if c.is_control() && !"\n\t".contains(c) {
            c.escape_debug().to_string()
        } else {
            c.into()
        }
    };
    whole.chars().map(visible).collect()
}

fn text(value: &Value, name: &str, comparison: &Comparison<'_>) -> Option<String> {
    match (value, digest(value)) {
        (Value::Array(items), _) => items
            .iter()
            .map(|item| text(item, name, comparison))
            .collect(),
        (_, Some(sha256)) => {
            let text = String::from_utf8(comparison.contents(sha256)?)
                .ok()
                .filter(|text| !text.contains('\0'))?;
            Some(if name == "sshAuthorizedKeys" {
                text + "\n"
            } else {
                text
            })
        }
        _ => Some(format!(
            "(fetched from {})\n",
            value
                .get("source")
                .unwrap_or(value)
                .as_str()
                .unwrap_or_default()
        )),
    }
}
