//! The four lists that make up most of a config, and whose order means nothing to a machine.

use std::borrow::Cow;

use super::{Config, list};

pub(crate) const UNIT_DIRECTORY: &str = "/etc/systemd/system";

/// Each with its section, and the key of its items.
pub(crate) const LONG_LISTS: [(&str, &str, &str); 4] = [
    ("storage", "files", "path"),
    ("storage", "directories", "path"),
    ("storage", "links", "path"),
    ("systemd", "units", "name"),
];

/// An entry's place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    /// In `LONG_LISTS`.
    pub list: usize,
    pub index: usize,
}

impl Slot {
    pub fn is_directory(self) -> bool {
        self.list == 1
    }
}

impl Config {
    /// Every path that an entry of these lists has, or would have with contents.
    pub(crate) fn occupied(&self) -> impl Iterator<Item = (Cow<'_, str>, Slot)> {
        let files = self.files().iter().map(|file| (0, &file.path)).enumerate();
        let directories = self
            .directories()
            .iter()
            .map(|directory| (1, &directory.path))
            .enumerate();
        let links = self.links().iter().map(|link| (2, &link.path)).enumerate();
        let nodes = files
            .chain(directories)
            .chain(links)
            .map(|(index, (list, path))| (path.into(), Slot { list, index }));
        let units = self.units().iter().enumerate().flat_map(|(index, unit)| {
            let dropins = list(&unit.dropins)
                .iter()
                .map(|it| format!("{UNIT_DIRECTORY}/{}.d/{}", unit.name, it.name));
            let paths = dropins.chain([format!("{UNIT_DIRECTORY}/{}", unit.name)]);
            paths.map(move |path| (path.into(), Slot { list: 3, index }))
        });
        nodes.chain(units)
    }

    pub(crate) fn clear_slots(&mut self) {
        if let Some(storage) = &mut self.schema.storage {
            storage.files = None;
            storage.directories = None;
            storage.links = None;
        }
        self.schema.systemd = None;
    }

    pub(crate) fn copy_slot(&mut self, from: &Self, Slot { list, index }: Slot) {
        let storage = self.schema.storage.get_or_insert_default();
        match list {
            0 => storage
                .files
                .get_or_insert_default()
                .extend(from.files().get(index).cloned()),
            1 => storage
                .directories
                .get_or_insert_default()
                .extend(from.directories().get(index).cloned()),
            2 => storage
                .links
                .get_or_insert_default()
                .extend(from.links().get(index).cloned()),
            _ => self.units_mut().extend(from.units().get(index).cloned()),
        }
    }
}
