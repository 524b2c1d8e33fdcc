//! Kubernetes label selectors, by which pools choose their configs and nodes.

use std::collections::BTreeMap;

pub(crate) type Labels = BTreeMap<String, String>;

const OS_LABEL: &str = "kubernetes.io/os";

/// A label selector. What a missing or empty one means differs by dialect, and is settled when it
/// is parsed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Selector {
    /// Matches no labels.
    Nothing,
    /// Matches the labels that meet the requirement for each key. With no requirements, it matches
    /// any labels.
    All(Vec<(String, Requirement)>),
    /// Matches the labels that any of these selectors matches. No manifest can say this.
    Any(Vec<Selector>),
    /// Matches what this selector matches, unless the labels are a Windows node's.
    ExceptWindows(Box<Selector>),
}

/// What a selector requires of one label.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Requirement {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
}

impl Selector {
    /// Parses a selector as kubectl's `-l` takes it. An empty one is refused, since it would select all.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const HELP: &str = "write KEY=VALUE, KEY!=VALUE, KEY, !KEY, `KEY in (A,B)` or \
                            `KEY notin (A,B)`, with commas between several";
        let mut is_in_list = false;
        let terms = text.split(|c| {
            if c == '(' || c == ')' {
                is_in_list = c == '(';
            }
            c == ',' && !is_in_list
        });
        let requirements: Option<Vec<_>> = terms.map(parse_requirement).collect();
        requirements.map(Self::All).ok_or(HELP)
    }

    /// Returns the labels, as `key=value`, that must be added for a match. Returns `None` if adding
    /// labels cannot give one.
    pub fn missing_labels(&self, labels: &Labels) -> Option<Vec<String>> {
        let requirements = match self {
            Self::Nothing => return None,
            Self::All(requirements) => requirements,
            Self::Any(selectors) => {
                let options = selectors
                    .iter()
                    .filter_map(|one| one.missing_labels(labels));
                return options.min_by_key(Vec::len);
            }
            Self::ExceptWindows(_) if is_windows(labels) => return None,
            Self::ExceptWindows(selector) => return selector.missing_labels(labels),
        };
        let mut missing = Vec::new();
        for (key, requirement) in requirements {
            if requirement.is_met_by(labels.get(key)) {
                continue;
            }
            match requirement {
                Requirement::In(values) => missing.push(format!("{key}={}", values.first()?)),
                Requirement::Exists => missing.push(format!("{key}=")),
                Requirement::NotIn(_) | Requirement::DoesNotExist => return None,
            }
        }
        Some(missing)
    }

    #[cfg(test)]
    pub fn label(key: &str, value: &str) -> Self {
        Self::All(vec![(
            key.to_owned(),
            Requirement::In(vec![value.to_owned()]),
        )])
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        match self {
            Self::Nothing => false,
            Self::All(requirements) => requirements
                .iter()
                .all(|(key, requirement)| requirement.is_met_by(labels.get(key))),
            Self::Any(selectors) => selectors.iter().any(|selector| selector.matches(labels)),
            Self::ExceptWindows(selector) => !is_windows(labels) && selector.matches(labels),
        }
    }

    /// Returns the selector as `parse` takes it, or None if no such text can say it.
    pub fn to_query(&self) -> Option<String> {
        let Self::All(requirements) = self else {
            return None;
        };
        let terms = requirements
            .iter()
            .map(|(key, requirement)| match requirement {
                Requirement::In(values) if values.len() == 1 => format!("{key}={}", values[0]),
                Requirement::In(values) => format!("{key} in ({})", values.join(",")),
                Requirement::NotIn(values) => format!("{key} notin ({})", values.join(",")),
                Requirement::Exists => key.clone(),
                Requirement::DoesNotExist => format!("!{key}"),
            });
        Some(Vec::from_iter(terms).join(",")).filter(|query| !query.is_empty())
    }

    /// Returns the keys of the labels by which the selector picks. Leaving out Windows picks nothing.
    pub fn label_keys(&self) -> Vec<&str> {
        match self {
            Self::Nothing => Vec::new(),
            Self::All(requirements) => requirements.iter().map(|(key, _)| key.as_str()).collect(),
            Self::Any(selectors) => selectors.iter().flat_map(Self::label_keys).collect(),
            Self::ExceptWindows(selector) => selector.label_keys(),
        }
    }
}

fn is_windows(labels: &Labels) -> bool {
    labels.get(OS_LABEL).is_some_and(|os| os == "windows")
}

/// Parses one term of a selector into its key and its requirement.
fn parse_requirement(term: &str) -> Option<(String, Requirement)> {
    let word = |text: &str| {
        let text = text.trim();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        text.chars().all(is_allowed).then(|| text.to_owned())
    };
    let list = |text: &str| -> Option<Vec<String>> {
        let items = text.trim().strip_prefix('(')?.strip_suffix(')')?;
        items.split(',').map(word).collect()
    };
    let (key, requirement) = if let Some((key, value)) = term.split_once("!=") {
        (key, Requirement::NotIn(vec![word(value)?]))
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, Requirement::In(vec![word(value)?]))
    } else if let Some((key, values)) = term.split_once(" notin") {
        (key, Requirement::NotIn(list(values)?))
    } else if let Some((key, values)) = term.split_once(" in") {
        (key, Requirement::In(list(values)?))
    } else if let Some(key) = term.trim().strip_prefix('!') {
        (key, Requirement::DoesNotExist)
    } else {
        (term, Requirement::Exists)
    };
    let key = word(key).filter(|key| !key.is_empty())?;
    Some((key, requirement))
}

impl Requirement {
    /// `value` is the label's value, or `None` if there is no such label.
    fn is_met_by(&self, value: Option<&String>) -> bool {
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_read_as_kubectl_reads_it() {
        let labels = Labels::from([("rack".to_owned(), "r1".to_owned())]);
        for (text, matches) in [
            ("rack=r1", true),
            ("rack == r1, !gpu", true),
            ("rack in (r1, r2),rack", true),
            ("gpu notin (a)", true),
            ("rack!=r1", false),
            ("rack=r1,gpu", false),
            ("rack=", false),
        ] {
            assert_eq!(
                Selector::parse(text).unwrap().matches(&labels),
                matches,
                "{text}"
            );
        }
        for text in [
            "",
            " ",
            "rack=r1,",
            "=r1",
            "rack in r1",
            "rack r1",
            "rack=r*",
        ] {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
    }
}
