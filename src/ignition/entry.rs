//! The things that a config is made of, by the keys that the merge knows them by.

use std::fmt;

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
    /// A drop-in, by its unit's name and its own.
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
        match (self, self.kind_and_key()) {
            (Self::Dropin(unit, name), _) => {
                write!(f, "drop-in {} of {}", quoted(name), quoted(unit))
            }
            (_, (kind, key)) => write!(f, "{kind} {}", quoted(&key)),
        }
    }
}

impl Entry {
    pub(crate) fn kind_and_key(&self) -> (&'static str, String) {
        let (kind, key) = match self {
            Self::Dropin(unit, name) => return ("drop-in", format!("{unit}.d/{name}")),
            Self::Path(path) => ("path", path),
            Self::Unit(name) => ("unit", name),
            Self::User(name) => ("user", name),
            Self::Group(name) => ("group", name),
            Self::Disk(device) => ("disk", device),
            Self::Raid(name) => ("array", name),
            Self::Filesystem(device) => ("filesystem", device),
            Self::Luks(name) => ("volume", name),
            // Its value may be a password.
            Self::KernelArgument(text) => {
                return (
                    "kernel argument",
                    text.split('=').next().unwrap_or(text).to_owned(),
                );
            }
            Self::Extension(name) => ("extension", name),
            Self::Setting(field) => ("setting", field),
        };
        (kind, key.clone())
    }
}

/// A keyed list: where it is, and its entry at an index.
type List = (&'static str, fn(&Config, usize) -> Option<Entry>);

macro_rules! entries_of {
    ($field:literal, $section:ident.$list:ident, $it:ident => $entry:ident($key:expr)) => {
        ($field, |config, index| {
            let $it = list(&config.schema.$section.as_ref()?.$list).get(index)?;
            Some(Entry::$entry($key.clone()))
        })
    };
}

const LISTS: [List; 12] = [
    entries_of!("storage.files", storage.files, file => Path(file.path)),
    entries_of!(
        "storage.directories",
        storage.directories,
        directory => Path(directory.path)
    ),
    entries_of!("storage.links", storage.links, link => Path(link.path)),
    entries_of!("storage.disks", storage.disks, disk => Disk(disk.device)),
    entries_of!("storage.raid", storage.raid, raid => Raid(raid.name)),
    entries_of!("storage.filesystems", storage.filesystems, filesystem => Filesystem(filesystem.device)),
    entries_of!("storage.luks", storage.luks, luks => Luks(luks.name)),
    entries_of!("systemd.units", systemd.units, unit => Unit(unit.name)),
    entries_of!("passwd.users", passwd.users, user => User(user.name)),
    entries_of!("passwd.groups", passwd.groups, group => Group(group.name)),
    entries_of!(
        "kernelArguments.shouldExist",
        kernel_arguments.should_exist,
        text => KernelArgument(text)
    ),
    entries_of!(
        "kernelArguments.shouldNotExist",
        kernel_arguments.should_not_exist,
        text => KernelArgument(text)
    ),
];

impl Config {
    /// Every entry, with its field.
    pub(crate) fn entries(&self) -> Vec<(Entry, FieldPath)> {
        let mut entries = Vec::new();
        for (field, entry) in LISTS {
            entries.extend(
                (0..).map_while(|index| {
                    Some((entry(self, index)?, FieldPath::of(field).index(index)))
                }),
            );
        }
        for (unit_index, unit) in self.units().iter().enumerate() {
            for (index, dropin) in list(&unit.dropins).iter().enumerate() {
                let field = FieldPath::of("systemd.units")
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
        let set = settings.into_iter().filter(|(_, is_set)| *is_set);
        entries
            .extend(set.map(|(field, _)| (Entry::Setting(field.to_owned()), FieldPath::of(field))));
        entries
    }

    /// The entry that a field belongs to.
    pub(crate) fn entry_at(&self, field: &[Step]) -> Option<Entry> {
        self.split_at_entry(field)
            .map(|(entry, _)| entry)
            .filter(|entry| !matches!(entry, Entry::Setting(_)))
    }

    /// The entry that a field belongs to, and the way on from there.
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
                Some((
                    Entry::Dropin(
                        unit.name.clone(),
                        list(&unit.dropins).get(*index)?.name.clone(),
                    ),
                    rest,
                ))
            }
            [Key(section), Key(name), rest @ ..] if section == "ignition" => {
                Some((Entry::Setting(format!("ignition.{name}")), rest))
            }
            [Key(section), Key(name), Index(index), rest @ ..] => {
                let (_, entry) = LISTS
                    .iter()
                    .find(|(field, _)| field.split_once('.') == Some((section, name)))?;
                Some((entry(self, *index)?, rest))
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
