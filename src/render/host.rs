//! A Host's part over its pool's rendered config.
//!
//! A server does this for ten thousand Hosts, so it works on an excerpt: the pool's config with only
//! those files and units that the part has to do with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::combine;
use super::provenance::Setters;
use crate::document::FieldPath;
use crate::ignition::{self, Slot};
use crate::model::{Content, Diagnostics, HostOverlay, Rendered, revision_name};

/// The whole result, for one machine.
pub(crate) fn apply_overlay(
    rendered: &Rendered,
    part: &HostOverlay,
) -> Result<Rendered, Diagnostics> {
    let content = merged(rendered.content.clone(), part);
    check(&content, part)?;
    let name = revision_name(&rendered.name, Some(&part.name));
    Ok(Rendered {
        name,
        pool: rendered.pool.clone(),
        content,
        sources: rendered.sources.clone(),
        ..Rendered::default()
    })
}

/// `content` may be an excerpt.
pub(crate) fn merged(mut content: Content, part: &HostOverlay) -> Content {
    for (path, _) in part.config.content.ignition.occupied() {
        content.absent.remove(&*path);
    }
    combine::last(content, &part.config)
}

fn check(merged: &Content, part: &HostOverlay) -> Result<(), Diagnostics> {
    let found = Setters::of(std::slice::from_ref(&part.config)).check(merged);
    let placed = found
        .errors()
        .cloned()
        .map(|error| match error.places.is_empty() {
            true => error.at(part.config.origin.place(&FieldPath::of("spec.config"))),
            false => error,
        });
    Some(Diagnostics::of(placed))
        .filter(Diagnostics::has_errors)
        .map_or(Ok(()), Err)
}

/// Finds a rendered config's files and units by path.
pub(crate) struct PathIndex {
    rendered: Arc<Rendered>,
    slots: BTreeMap<String, Vec<Slot>>,
    /// All else in the config.
    rest: Content,
}

impl PathIndex {
    pub fn of(rendered: Arc<Rendered>) -> Self {
        let mut slots: BTreeMap<String, Vec<Slot>> = BTreeMap::new();
        for (path, slot) in rendered.ignition().occupied() {
            slots.entry(path.into_owned()).or_default().push(slot);
        }
        let mut rest = rendered.content.clone();
        rest.ignition.clear_slots();
        Self {
            rendered,
            slots,
            rest,
        }
    }

    /// The entries that a config overrides, and those that it could clash with.
    pub fn near(&self, config: &ignition::Config) -> BTreeSet<Slot> {
        let at = |path: &str| self.slots.get(path).into_iter().flatten().copied();
        let mut near = BTreeSet::new();
        for (path, own) in config.occupied() {
            let above = path
                .match_indices('/')
                .flat_map(|(end, _)| at(&path[..end]));
            near.extend(at(&path).chain(above.filter(|slot| !slot.is_directory())));
            if !own.is_directory() {
                // `0` follows `/`.
                near.extend(
                    self.slots
                        .range(format!("{path}/")..format!("{path}0"))
                        .flat_map(|(_, slots)| slots),
                );
            }
        }
        near.extend(
            config
                .links()
                .iter()
                .filter_map(|link| link.target.as_deref())
                .flat_map(at),
        );
        near
    }

    pub fn with(&self, slots: &BTreeSet<Slot>) -> Content {
        let mut excerpt = self.rest.clone();
        slots
            .iter()
            .for_each(|slot| excerpt.ignition.copy_slot(self.rendered.ignition(), *slot));
        excerpt
    }

    /// Whether the part and the pool's config add up to a valid one.
    pub fn check(&self, part: &HostOverlay) -> Result<(), Diagnostics> {
        check(
            &merged(self.with(&self.near(&part.config.content.ignition)), part),
            part,
        )
    }
}
