//! Kubernetes label selectors.

use std::collections::BTreeMap;

pub(crate) type Labels = BTreeMap<String, String>;

/// Each dialect has its own reading of a missing or empty selector, and settles it when it makes one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Selector {
    Nothing,
    /// Labels that meet every requirement; with none, any labels.
    All(Vec<(String, Requirement)>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Requirement {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
}

impl Selector {
    /// The labels, as `key=value`, that would have to be added for a match. None if adding cannot help.
    pub fn lacking(&self, labels: &Labels) -> Option<Vec<String>> {
        let Self::All(requirements) = self else {
            return None;
        };
        let unmet = requirements
            .iter()
            .filter(|requirement| !Self::All(vec![(*requirement).clone()]).matches(labels));
        let remedy = |(key, requirement): &(String, Requirement)| match requirement {
            Requirement::In(values) => Some(format!("{key}={}", values.first()?)),
            Requirement::Exists => Some(format!("{key}=")),
            Requirement::NotIn(_) | Requirement::DoesNotExist => None,
        };
        unmet.map(remedy).collect()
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
            .all(|(key, requirement)| match (requirement, labels.get(key)) {
                (Requirement::In(values), value) => {
                    value.is_some_and(|value| values.contains(value))
                }
                (Requirement::NotIn(values), value) => {
                    value.is_none_or(|value| !values.contains(value))
                }
                (Requirement::Exists, value) => value.is_some(),
                (Requirement::DoesNotExist, value) => value.is_none(),
            })
    }
}
