//! Adopts a config's systemd units: their files, drop-ins and masks, and the links that enable
//! them.
//!
//! The original of a link is what the machine's presets would have made of the vendor's units, if
//! there had been no config.

use anyhow::Result;

use super::{Adopter, Predecessor};
use crate::agent::desired::install::preset;
use crate::agent::desired::{PRESET_FILE, Planner, UnitFile};
use crate::agent::state::{Enforcement, FsEntry};
use crate::ignition::Entry;
use crate::plan::desired_state::DesiredState;

impl Adopter<'_> {
    pub(super) fn adopt_units(&mut self, desired: &DesiredState) -> Result<()> {
        for ((unit, name), digest) in &desired.dropins {
            let path = self.view.unit_path(&format!("{unit}.d/{name}"))?;
            let entry = Entry::Dropin(unit.clone(), name.clone());
            let matches_config = self.view.on_disk(&path)?.sha256() == Some(&digest.sha256);
            self.manage_written(&path, &entry, matches_config)?;
        }
        for (name, unit) in &desired.units {
            let is_masked = unit.mask == Some(true);
            if unit.contents.is_none() && !is_masked {
                continue;
            }
            let path = self.view.unit_path(name)?;
            let found = self.view.on_disk(&path)?;
            let matches_config = match &unit.contents {
                Some(digest) if !is_masked => found.sha256() == Some(&digest.sha256),
                _ => found.target().is_some(),
            };
            self.manage_written(&path, &Entry::Unit(name.clone()), matches_config)?;
        }
        let has_presets = desired.units.values().any(|unit| unit.enabled.is_some());
        if has_presets && self.predecessor != Predecessor::NodeAnnotation {
            let path = self.view.resolve_parent(PRESET_FILE)?;
            self.manage(&path, Enforcement::Exists, None, None)?;
        }
        self.adopt_links(desired)
    }

    fn adopt_links(&mut self, desired: &DesiredState) -> Result<()> {
        // This planner sees the original of each file that has been adopted so far.
        let adopted_files = self.applied.clone();
        let without_config = Planner::new(self.root, self.store, &adopted_files, None);
        let presets = without_config.presets()?;
        for (name, unit) in &desired.units {
            if unit.enabled.is_none() && unit.contents.is_none() && unit.mask != Some(true) {
                continue;
            }
            let is_vendor_unit = without_config.find_unit(name)?.is_some();
            if is_vendor_unit && self.predecessor == Predecessor::NodeAnnotation {
                continue;
            }
            let entry = Entry::Unit(name.clone());
            let enabled_by_presets = preset(&presets, name);
            let enabled_with_config = match unit.enabled {
                Some(true) => vec![name.clone()],
                None if unit.contents.is_some() => enabled_by_presets.clone(),
                _ => Vec::new(),
            };
            for unit in find_units(&self.view, &enabled_with_config)? {
                self.adopt_created_links(&unit, &entry)?;
            }
            for unit in find_units(&without_config, &enabled_by_presets)? {
                for link in without_config.install_links(&unit)? {
                    self.record_original_link(&link, &unit, &entry)?;
                }
            }
        }
        Ok(())
    }

    /// Records the links that enable a unit, except those that the image had before Ignition ran.
    fn adopt_created_links(&mut self, unit: &UnitFile, entry: &Entry) -> Result<()> {
        for link in self.view.install_links(unit)? {
            let is_from_image = match (self.root.birth_time(&link), self.files_start()) {
                (Some(birth), Some(start)) => birth < start,
                _ => false,
            };
            if self.view.on_disk(&link)?.target().is_some() && !is_from_image {
                self.manage(&link, Enforcement::Exact, Some(entry), None)?;
            }
        }
        Ok(())
    }

    /// Records that the presets alone would have created this link, so that it is there once the
    /// unit leaves the config.
    fn record_original_link(&mut self, link: &str, unit: &UnitFile, entry: &Entry) -> Result<()> {
        let found = self.view.on_disk(link)?;
        let enforcement = if self.applied.managed.paths.contains_key(link) {
            Enforcement::Exact
        } else if found == FsEntry::Absent {
            Enforcement::InitialOnly
        } else {
            return Ok(());
        };
        let original = FsEntry::link(&unit.path);
        self.manage(link, enforcement, Some(entry), Some(original))
    }
}

/// Finds the named units, and those that are enabled with them through `Also=`.
fn find_units(view: &Planner<'_>, names: &[String]) -> Result<Vec<UnitFile>> {
    let mut units = Vec::new();
    for name in names {
        units.extend(view.find_unit_and_also(name)?);
    }
    Ok(units)
}
