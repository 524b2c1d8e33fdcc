//! A predecessor's units, and the links that the machine would have without them.

use anyhow::Result;

use super::{Heir, Predecessor};
use crate::agent::desired::install::preset;
use crate::agent::desired::{Layout, units};
use crate::agent::os::join;
use crate::agent::state::{Enforcement, FsEntry};
use crate::ignition::Entry;
use crate::plan::declared::DesiredState;

impl Heir<'_> {
    pub(super) fn units(&mut self, declared: &DesiredState) -> Result<()> {
        for ((unit, name), digest) in &declared.dropins {
            let path = self
                .view
                .locate(&format!("{}/{unit}.d/{name}", units::DIRECTORY))?;
            self.written(
                &path,
                &Entry::Dropin(unit.clone(), name.clone()),
                self.view.disk(&path)?.sha256() == Some(&digest.sha256),
            )?;
        }
        for (name, unit) in declared
            .units
            .iter()
            .filter(|(_, unit)| unit.contents.is_some() || unit.mask == Some(true))
        {
            let path = self.view.locate(&join(units::DIRECTORY, name))?;
            let found = self.view.disk(&path)?;
            let is_as_declared = if unit.mask == Some(true) {
                found.target().is_some()
            } else {
                found.sha256() == unit.contents.as_ref().map(|it| it.sha256.as_str())
            };
            self.written(&path, &Entry::Unit(name.clone()), is_as_declared)?;
        }
        if self.predecessor != Predecessor::Hearsay
            && declared.units.values().any(|unit| unit.enabled.is_some())
        {
            self.hold(
                &self.view.locate(units::PRESETS)?,
                Enforcement::Loose,
                None,
                None,
            )?;
        }
        self.links(declared)
    }

    /// A link's original is what the vendor's units and presets alone would have led to.
    fn links(&mut self, declared: &DesiredState) -> Result<()> {
        let files = self.ledger.clone();
        let bare = Layout::new(self.root, self.store, &files, None);
        let presets = bare.presets()?;
        for (name, unit) in declared.units.iter().filter(|(_, it)| {
            it.enabled.is_some() || it.contents.is_some() || it.mask == Some(true)
        }) {
            let entry = Entry::Unit(name.clone());
            let by_preset = preset(&presets, name);
            let enabled = match unit.enabled {
                Some(true) => vec![name.clone()],
                None if unit.contents.is_some() => by_preset.clone(),
                _ => Vec::new(),
            };
            let is_vendors = bare.find(name)?.is_some();
            if self.predecessor == Predecessor::Hearsay && is_vendors {
                continue;
            }
            for found in enabled
                .iter()
                .map(|name| self.view.family(name))
                .collect::<Result<Vec<_>>>()?
                .iter()
                .flatten()
            {
                for link in self.view.links_of(found)? {
                    let is_older = self
                        .root
                        .birth_time(&link)
                        .zip(self.with_files())
                        .is_some_and(|(birth, since)| birth < since);
                    if self.view.disk(&link)?.target().is_some() && !is_older {
                        self.hold(&link, Enforcement::Guarded, Some(&entry), None)?;
                    }
                }
            }
            for found in by_preset
                .iter()
                .map(|name| bare.family(name))
                .collect::<Result<Vec<_>>>()?
                .iter()
                .flatten()
            {
                for link in bare.links_of(found)? {
                    let on_disk = self.view.disk(&link)?;
                    let is_held = self.ledger.holdings.paths.contains_key(&link);
                    if is_held || on_disk == FsEntry::Absent {
                        let care = if is_held {
                            Enforcement::Guarded
                        } else {
                            Enforcement::Seed
                        };
                        self.hold(&link, care, Some(&entry), Some(FsEntry::link(&found.path)))?;
                    }
                }
            }
        }
        Ok(())
    }
}
