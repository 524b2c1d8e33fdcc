//! Collects the objects of one kind, and finds those that share a name or have an error.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::file::{Object, first_error};
use crate::document::{FieldPath, quoted};
use crate::model::{Diagnostic, Origin};

/// The objects of one kind, whose names must differ.
pub(super) struct ByName<'a, T> {
    /// Every object that was added, including broken ones and those with a repeated name.
    pub all: Vec<Arc<T>>,
    /// The first error of each broken object, by name.
    pub broken: BTreeMap<String, Diagnostic>,
    first_origins: BTreeMap<&'a str, &'a Origin>,
}

impl<T> Default for ByName<'_, T> {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            broken: BTreeMap::new(),
            first_origins: BTreeMap::new(),
        }
    }
}

impl<'a, T> ByName<'a, T> {
    /// Adds `body`, which is the model's form of `object`. Returns an error if its name is taken.
    pub fn add(&mut self, body: &Arc<T>, object: &'a Object) -> Option<Diagnostic> {
        self.all.push(body.clone());
        let origin = object.origin();
        let first = *self.first_origins.entry(&origin.name).or_insert(origin);
        let conflict = if std::ptr::eq(first, origin) {
            None
        } else {
            Some(name_conflict(origin, first))
        };
        if let Some(error) = first_error(&object.diagnostics).or(conflict.as_ref()) {
            self.broken
                .entry(origin.name.clone())
                .or_insert_with(|| error.clone());
        }
        conflict
    }

    /// Returns where the first object of this name was written.
    pub fn first_origin(&self, name: &str) -> Option<&'a Origin> {
        self.first_origins.get(name).copied()
    }
}

fn name_conflict(origin: &Origin, first: &Origin) -> Diagnostic {
    let field = FieldPath::new("metadata.name");
    let message = format!(
        "more than one {} is named {}",
        origin.kind,
        quoted(&origin.name)
    );
    Diagnostic::error(message, "rename or remove one")
        .at(origin.location(&field))
        .at(first.location(&field))
}
