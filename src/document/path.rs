//! The way from the top of a document to one field, as in `storage.files[2].mode`.

use std::borrow::Cow;
use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Key(Cow<'static, str>),
    Index(usize),
}

impl From<&'static str> for Step {
    fn from(key: &'static str) -> Self {
        Self::Key(Cow::Borrowed(key))
    }
}

impl From<String> for Step {
    fn from(key: String) -> Self {
        Self::Key(Cow::Owned(key))
    }
}

impl From<usize> for Step {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct FieldPath(pub Vec<Step>);

impl FieldPath {
    /// From keys with dots between them.
    pub fn of(keys: &'static str) -> Self {
        Self::default().key(keys)
    }

    pub fn key(mut self, keys: &'static str) -> Self {
        self.0.extend(
            keys.split('.')
                .filter(|key| !key.is_empty())
                .map(Step::from),
        );
        self
    }

    pub fn index(mut self, index: usize) -> Self {
        self.0.push(Step::Index(index));
        self
    }

    pub fn join(&self, rest: &[Step]) -> Self {
        Self([&self.0, rest].concat())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Key(key) if position == 0 => write!(f, "{}", key.escape_debug())?,
                Step::Key(key) => write!(f, ".{}", key.escape_debug())?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

/// Keys as Butane spells them.
pub(crate) fn snake_case(keys: &str) -> String {
    let each = |c: char| {
        c.is_ascii_uppercase()
            .then_some('_')
            .into_iter()
            .chain([c.to_ascii_lowercase()])
    };
    keys.replace("MiB", "Mib").chars().flat_map(each).collect()
}
