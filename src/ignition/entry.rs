//! `Entry` names one thing that a config sets, by the key that the merge matches it on.
//!
//! This module also maps between entries and the paths of their fields.

use std::fmt;

use super::merge::Keyed;
use super::{Config, list};
use crate::document::{FieldPath, Step, quoted};

/// One thing that a config sets. Two configs overlap where they hold an equal `Entry`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Entry {
    /// A file, directory or link, by its path.
    Path(String),
    /// A systemd unit, by its name.
    Unit(String),
    /// A drop-in, by the unit's name and the drop-in's name.
    Dropin(String, String),
    /// A user, by name.
    User(String),
    /// A group, by name.
    Group(String),
    /// A disk, by its device.
    Disk(String),
    /// A RAID array, by name.
    Raid(String),
    /// A filesystem, by its device.
    Filesystem(String),
    /// A LUKS volume, by name.
    Luks(String),
    /// A kernel argument.
    KernelArgument(String),
    /// An OS extension, by name.
    Extension(String),
    /// Any other field, such as `ignition.proxy` or `osImageURL`.
    Setting(String),
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Dropin(unit, name) = self {
            return write!(f, "drop-in {} of {}", quoted(name), quoted(unit));
        }
        let (kind, key) = self.kind_and_key();
        write!(f, "{kind} {}", quoted(&key))
    }
}

impl Entry {
    /// Returns the words for the entry's kind, and a key that is safe to show.
    pub(crate) fn kind_and_key(&self) -> (&'static str, String) {
        match self {
            Self::Path(path) => ("path", path.clone()),
            Self::Unit(name) => ("unit", name.clone()),
            Self::Dropin(unit, name) => ("drop-in", format!("{unit}.d/{name}")),
            Self::User(name) => ("user", name.clone()),
            Self::Group(name) => ("group", name.clone()),
            Self::Disk(device) => ("disk", device.clone()),
            Self::Raid(name) => ("array", name.clone()),
            Self::Filesystem(device) => ("filesystem", device.clone()),
            Self::Luks(name) => ("volume", name.clone()),
            Self::KernelArgument(argument) => {
                // The argument's value may be a password.
                let name = argument.split('=').next().unwrap_or(argument);
                ("kernel argument", name.to_owned())
            }
            Self::Extension(name) => ("extension", name.clone()),
            Self::Setting(field) => ("setting", field.clone()),
        }
    }
}

/// A list in a config whose items are entries.
struct EntryList {
    /// The path of the list, such as `storage.files`.
    field: &'static str,
    /// Returns the entry at an index of the list.
    get: fn(&Config, usize) -> Option<Entry>,
}

/// Makes an `EntryList` from its field, its place in the schema's structs, and the kind of entry.
macro_rules! entry_list {
    ($field:literal, $section:ident.$list:ident, $kind:ident) => {
        EntryList {
            field: $field,
            get: |config, index| {
                let item = list(&config.schema.$section.as_ref()?.$list).get(index)?;
                Some(Entry::$kind(item.key().into_owned()))
            },
        }
    };
}

const LISTS: [EntryList; 12] = [
    entry_list!("storage.files", storage.files, Path),
    entry_list!("storage.directories", storage.directories, Path),
    entry_list!("storage.links", storage.links, Path),
    entry_list!("storage.disks", storage.disks, Disk),
    entry_list!("storage.raid", storage.raid, Raid),
    entry_list!("storage.filesystems", storage.filesystems, Filesystem),
    entry_list!("storage.luks", storage.luks, Luks),
    entry_list!("systemd.units", systemd.units, Unit),
    entry_list!("passwd.users", passwd.users, User),
    entry_list!("passwd.groups", passwd.groups, Group),
    entry_list!(
        "kernelArguments.shouldExist",
        kernel_arguments.should_exist,
        KernelArgument
    ),
    entry_list!(
        "kernelArguments.shouldNotExist",
        kernel_arguments.should_not_exist,
        KernelArgument
    ),
];

impl Config {
    /// Returns every entry, with the path of its field.
    pub(crate) fn entries(&self) -> Vec<(Entry, FieldPath)> {
        let mut entries = Vec::new();
        for EntryList { field, get } in LISTS {
            let mut index = 0;
            while let Some(entry) = get(self, index) {
                entries.push((entry, FieldPath::new(field).index(index)));
                index += 1;
            }
        }
        for (unit_index, unit) in self.units().iter().enumerate() {
            for (index, dropin) in list(&unit.dropins).iter().enumerate() {
                let field = FieldPath::new("systemd.units")
                    .index(unit_index)
                    .key("dropins")
                    .index(index);
                entries.push((Entry::Dropin(unit.name.clone(), dropin.name.clone()), field));
            }
        }
        let ignition = &self.schema.ignition;
        let settings = [
            ("ignition.config", is_set(&ignition.config)),
            ("ignition.timeouts", is_set(&ignition.timeouts)),
            ("ignition.security", is_set(&ignition.security)),
            ("ignition.proxy", is_set(&ignition.proxy)),
        ];
        for (field, is_set) in settings {
            if is_set {
                entries.push((Entry::Setting(field.to_owned()), FieldPath::new(field)));
            }
        }
        entries
    }

    /// Returns the entry that a field belongs to, unless that is a `Setting`.
    pub(crate) fn entry_at(&self, field: &[Step]) -> Option<Entry> {
        match self.split_at_entry(field)? {
            (Entry::Setting(_), _) => None,
            (entry, _) => Some(entry),
        }
    }

    /// Returns the entry that a field belongs to, and the field's path within that entry.
    pub(crate) fn split_at_entry<'a>(&self, field: &'a [Step]) -> Option<(Entry, &'a [Step])> {
        use Step::{Index, Key};
        match field {
            [
                Key(section),
                _,
                Index(unit),
                Key(dropins),
                Index(index),
                rest @ ..,
            ] if section == "systemd" && dropins == "dropins" => {
                let unit = self.units().get(*unit)?;
                let dropin = list(&unit.dropins).get(*index)?;
                Some((Entry::Dropin(unit.name.clone(), dropin.name.clone()), rest))
            }
            [Key(section), Key(name), rest @ ..] if section == "ignition" => {
                Some((Entry::Setting(format!("ignition.{name}")), rest))
            }
            [Key(section), Key(name), Index(index), rest @ ..] => {
                let list = LISTS
                    .iter()
                    .find(|list| list.field.split_once('.') == Some((section, name)))?;
                let entry = (list.get)(self, *index)?;
                Some((entry, rest))
            }
            _ => None,
        }
    }
}

fn is_set<T: Default + PartialEq>(section: &Option<T>) -> bool {
    section
        .as_ref()
        .is_some_and(|section| *section != T::default())
}
