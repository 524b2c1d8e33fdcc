//! The path from the top of a document to one field, as in `storage.files[2].mode`.

use std::borrow::Cow;
use std::fmt;

/// One step of a path: into a mapping by a key, or into a list by an index.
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

/// The path of a field. The empty path stands for the whole document.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct FieldPath(pub Vec<Step>);

impl FieldPath {
    /// Makes a path from dotted keys, such as `metadata.name`.
    pub fn new(dotted_keys: &'static str) -> Self {
        Self::default().key(dotted_keys)
    }

    /// Appends one key, or several dotted ones. An empty key appends nothing.
    pub fn key(mut self, dotted_keys: &'static str) -> Self {
        for key in dotted_keys.split('.').filter(|key| !key.is_empty()) {
            self.0.push(Step::from(key));
        }
        self
    }

    /// Appends a list index.
    pub fn index(mut self, index: usize) -> Self {
        self.0.push(Step::Index(index));
        self
    }

    /// Returns this path followed by `rest`.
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

/// Converts keys from camel case to Butane's spelling, so that `sizeMiB` becomes `size_mib`.
pub(crate) fn snake_case(keys: &str) -> String {
    let mut converted = String::new();
    for character in keys.replace("MiB", "Mib").chars() {
        if character.is_ascii_uppercase() {
            converted.push('_');
        }
        converted.push(character.to_ascii_lowercase());
    }
    converted
}
