//! Kubernetes label selectors, by which pools choose their configs and nodes.

use std::collections::BTreeMap;

pub(crate) type Labels = BTreeMap<String, String>;

/// A label selector. What a missing or empty one means differs by dialect, and is settled when it
/// is parsed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Selector {
    /// Matches no labels.
    Nothing,
    /// Matches the labels that meet the requirement for each key. With no requirements, it matches
    /// any labels.
    All(Vec<(String, Requirement)>),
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
    /// Returns the labels, as `key=value`, that must be added for a match. Returns `None` if adding
    /// labels cannot give one.
    pub fn missing_labels(&self, labels: &Labels) -> Option<Vec<String>> {
        let Self::All(requirements) = self else {
            return None;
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
        let Self::All(requirements) = self else {
            return false;
        };
        requirements
            .iter()
            .all(|(key, requirement)| requirement.is_met_by(labels.get(key)))
    }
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
