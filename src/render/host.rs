//! Applies a Host's overlay to its pool's rendered config.
//!
//! [`merge_overlay`] is the one place where the two are combined. The agent needs the whole result,
//! and gets it from [`apply_overlay`]. The server, the controller and `check` handle ten thousand
//! Hosts, so they merge into an excerpt from [`PathIndex`]: the pool's config with only those files
//! and units that the overlay overrides or could conflict with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::combine;
use super::provenance::Setters;
use crate::document::FieldPath;
use crate::ignition::{self, Slot};
use crate::model::{Content, Diagnostics, HostOverlay, Rendered, revision_name};

/// Merges `overlay` into a pool's content, or into an excerpt of it. The result is not validated.
pub(crate) fn merge_overlay(mut content: Content, overlay: &HostOverlay) -> Content {
    for (path, _) in overlay.config.content.ignition.occupied() {
        content.absent.remove(&*path);
    }
    combine::last(content, &overlay.config)
}

/// Returns the whole config of one Host, validated and with its revision's name.
pub(crate) fn apply_overlay(
    rendered: &Rendered,
    overlay: &HostOverlay,
) -> Result<Rendered, Diagnostics> {
    let content = merge_overlay(rendered.content.clone(), overlay);
    validate(&content, overlay)?;
    Ok(Rendered {
        name: revision_name(&rendered.name, Some(&overlay.name)),
        pool: rendered.pool.clone(),
        content,
        sources: rendered.sources.clone(),
        ..Rendered::default()
    })
}

/// Validates merged content. An error with no location of its own is put at the overlay's config.
fn validate(merged: &Content, overlay: &HostOverlay) -> Result<(), Diagnostics> {
    let findings = Setters::of(std::slice::from_ref(&overlay.config)).check(merged);
    let located = findings.errors().cloned().map(|error| {
        if error.places.is_empty() {
            error.at(overlay.config.origin.place(&FieldPath::of("spec.config")))
        } else {
            error
        }
    });
    let errors = Diagnostics::of(located);
    if errors.has_errors() {
        return Err(errors);
    }
    Ok(())
}

/// Finds a rendered config's files, directories, links and units by path, and makes excerpts of it.
pub(crate) struct PathIndex {
    rendered: Arc<Rendered>,
    by_path: BTreeMap<String, Vec<Slot>>,
    /// The rendered config without any of the indexed entries.
    without_entries: Content,
}

impl PathIndex {
    pub fn of(rendered: Arc<Rendered>) -> Self {
        let mut by_path: BTreeMap<String, Vec<Slot>> = BTreeMap::new();
        for (path, entry) in rendered.ignition().occupied() {
            by_path.entry(path.into_owned()).or_default().push(entry);
        }
        let mut without_entries = rendered.content.clone();
        without_entries.ignition.clear_slots();
        Self {
            rendered,
            by_path,
            without_entries,
        }
    }

    /// Checks that the pool's config is still valid with `overlay` merged into it.
    pub fn check(&self, overlay: &HostOverlay) -> Result<(), Diagnostics> {
        let overlapping = self.overlapping(&overlay.config.content.ignition);
        let merged = merge_overlay(self.excerpt(&overlapping), overlay);
        validate(&merged, overlay)
    }

    /// The pool's entries that `config` overrides or could conflict with.
    pub fn overlapping(&self, config: &ignition::Config) -> BTreeSet<Slot> {
        let mut overlapping = BTreeSet::new();
        for (path, entry) in config.occupied() {
            overlapping.extend(self.at(&path));
            for (slash, _) in path.match_indices('/') {
                let ancestors = self.at(&path[..slash]);
                overlapping.extend(ancestors.filter(|ancestor| !ancestor.is_directory()));
            }
            if !entry.is_directory() {
                overlapping.extend(self.below(&path));
            }
        }
        for link in config.links() {
            if let Some(target) = &link.target {
                overlapping.extend(self.at(target));
            }
        }
        overlapping
    }

    /// The pool's content with only these of its files, directories, links and units.
    pub fn excerpt(&self, entries: &BTreeSet<Slot>) -> Content {
        let mut excerpt = self.without_entries.clone();
        for entry in entries {
            excerpt.ignition.copy_slot(self.rendered.ignition(), *entry);
        }
        excerpt
    }

    fn at(&self, path: &str) -> impl Iterator<Item = Slot> {
        self.by_path.get(path).into_iter().flatten().copied()
    }

    fn below(&self, path: &str) -> impl Iterator<Item = Slot> {
        // `0` is the character after `/`, so the range has every path that starts with `PATH/`.
        let descendants = self.by_path.range(format!("{path}/")..format!("{path}0"));
        descendants.flat_map(|(_, entries)| entries).copied()
    }
}
