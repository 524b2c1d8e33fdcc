//! The Hosts of an installation, taken together: which machine is which, and which Hosts cannot be used.
//!
//! A fault in a Host breaks no pool and no other Host, but for one that claims the same name or identifier.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::document::{FieldPath, quoted};
use crate::model::{Diagnostic, Host, Identifier};

#[derive(Clone, Default)]
pub(crate) struct Hosts {
    /// By name, the broken ones too.
    pub all: BTreeMap<String, Arc<Host>>,
    /// By name, each with its first error.
    pub broken: BTreeMap<String, Diagnostic>,
    by_identifier: HashMap<Identifier, Arc<Host>>,
}

impl Hosts {
    /// `fault` is the Host's own. Returns an error for each name and identifier that another has claimed.
    pub(crate) fn add(&mut self, host: &Arc<Host>, fault: Option<&Diagnostic>) -> Vec<Diagnostic> {
        let mut clashes = Vec::new();
        let mut clash = |message: String, help, field: FieldPath, other: &Host| {
            let error = Diagnostic::error(message, help)
                .at(host.origin().place(&field))
                .at(other.origin().place(&field));
            clashes.push((other.name().to_owned(), error));
        };
        if let Some(other) = self.all.insert(host.name().to_owned(), host.clone()) {
            let message = format!("more than one Host is named {}", quoted(host.name()));
            clash(
                message,
                "rename or remove one",
                FieldPath::of("metadata.name"),
                &other,
            );
        }
        for identifier in &host.identifiers {
            if let Some(other) = self.by_identifier.insert(identifier.clone(), host.clone()) {
                let key = identifier.key();
                let value = quoted(identifier.value());
                let message = format!(
                    "the Hosts {} and {} both match the {key} {value}",
                    other.name(),
                    host.name()
                );
                clash(
                    message,
                    "remove it from one of them",
                    FieldPath::of("spec.match").key(key),
                    &other,
                );
            }
        }
        let own = fault
            .into_iter()
            .chain(clashes.iter().map(|(_, error)| error))
            .map(|error| (host.name(), error));
        for (name, error) in own.chain(clashes.iter().map(|(other, error)| (other.as_str(), error)))
        {
            self.broken
                .entry(name.to_owned())
                .or_insert_with(|| error.clone());
        }
        clashes.into_iter().map(|(_, error)| error).collect()
    }

    /// A Host that has broken keeps its earlier identifiers too, since the fault may be in those. So does one that
    /// is gone, if `hidden` gives a reason to think that it is only unreadable.
    pub fn remember<'a>(
        &mut self,
        before: &Self,
        hidden: impl Fn(&Host) -> Option<&'a Diagnostic>,
    ) {
        for (name, earlier) in &before.all {
            if let Some(reason) = Some(&**earlier)
                .filter(|_| !self.all.contains_key(name))
                .and_then(&hidden)
            {
                self.all.insert(name.clone(), earlier.clone());
                self.broken.insert(name.clone(), reason.clone());
            }
        }
        for (identifier, earlier) in before
            .by_identifier
            .iter()
            .filter(|(_, it)| self.broken.contains_key(it.name()))
        {
            self.by_identifier
                .entry(identifier.clone())
                .or_insert_with(|| earlier.clone());
        }
    }

    /// Each Host that has one of these, once.
    pub fn matching(&self, identifiers: &[Identifier]) -> Vec<&Arc<Host>> {
        let mut found: Vec<_> = identifiers
            .iter()
            .filter_map(|it| self.by_identifier.get(it))
            .collect();
        found.sort_by_key(|host| host.name());
        found.dedup_by_key(|host| host.name());
        found
    }
}
