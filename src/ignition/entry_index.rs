//! Addresses the files, directories, links and units of a config by position.
//!
//! These four lists make up most of a config, and their order means nothing to a node. So a Host's
//! overlay can be merged with just the entries that it touches.

use std::borrow::Cow;

use super::{Config, list};

pub(crate) const UNIT_DIRECTORY: &str = "/etc/systemd/system";

/// For each list: its section, its name, and the field that identifies its items.
pub(crate) const ENTRY_LISTS: [(&str, &str, &str); 4] = [
    ("storage", "files", "path"),
    ("storage", "directories", "path"),
    ("storage", "links", "path"),
    ("systemd", "units", "name"),
];

// The positions of the lists in that table.
const FILES: usize = 0;
const DIRECTORIES: usize = 1;
const LINKS: usize = 2;
const UNITS: usize = 3;

/// The position of a file, directory, link or unit in a config.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EntryIndex {
    /// The position of the entry's list in `ENTRY_LISTS`.
    pub list: usize,
    pub index: usize,
}

impl EntryIndex {
    pub fn is_directory(self) -> bool {
        self.list == DIRECTORIES
    }
}

impl Config {
    /// Returns the path of each entry in these lists.
    ///
    /// A unit has the paths of its drop-ins and of its file, whether or not they have contents.
    pub(crate) fn entry_paths(&self) -> impl Iterator<Item = (Cow<'_, str>, EntryIndex)> {
        let mut paths = Vec::new();
        for (index, file) in self.files().iter().enumerate() {
            paths.push((Cow::from(&file.path), EntryIndex { list: FILES, index }));
        }
        for (index, directory) in self.directories().iter().enumerate() {
            let position = EntryIndex {
                list: DIRECTORIES,
                index,
            };
            paths.push((Cow::from(&directory.path), position));
        }
        for (index, link) in self.links().iter().enumerate() {
            paths.push((Cow::from(&link.path), EntryIndex { list: LINKS, index }));
        }
        for (index, unit) in self.units().iter().enumerate() {
            let position = EntryIndex { list: UNITS, index };
            let unit_path = format!("{UNIT_DIRECTORY}/{}", unit.name);
            for dropin in list(&unit.dropins) {
                let dropin_path = format!("{unit_path}.d/{}", dropin.name);
                paths.push((Cow::from(dropin_path), position));
            }
            paths.push((Cow::from(unit_path), position));
        }
        paths.into_iter()
    }

    /// Removes all files, directories, links and units.
    pub(crate) fn clear_entry_lists(&mut self) {
        if let Some(storage) = &mut self.schema.storage {
            storage.files = None;
            storage.directories = None;
            storage.links = None;
        }
        self.schema.systemd = None;
    }

    /// Appends a copy of the entry that `from` has at this position.
    pub(crate) fn copy_entry(&mut self, from: &Self, EntryIndex { list, index }: EntryIndex) {
        let storage = self.schema.storage.get_or_insert_default();
        match list {
            FILES => storage
                .files
                .get_or_insert_default()
                .extend(from.files().get(index).cloned()),
            DIRECTORIES => storage
                .directories
                .get_or_insert_default()
                .extend(from.directories().get(index).cloned()),
            LINKS => storage
                .links
                .get_or_insert_default()
                .extend(from.links().get(index).cloned()),
            _ => self.units_mut().extend(from.units().get(index).cloned()),
        }
    }
}
