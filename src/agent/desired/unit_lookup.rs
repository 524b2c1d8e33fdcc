//! Finds unit files, drop-ins, presets and enablement links as systemd would, but in the planner's
//! view of the machine, where the config's files exist already.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::Planner;
use super::install::{Install, UnitName};
use crate::agent::os::{file_name, join};
use crate::agent::state::FsEntry;
use crate::ignition::{UNIT_DIRECTORY, template_name};

/// The parents of systemd's `system` and `system-preset` directories, highest priority first.
const SEARCH_PATH: [&str; 4] = [
    "/etc/systemd",
    "/usr/local/lib/systemd",
    "/usr/lib/systemd",
    "/lib/systemd",
];
/// The suffixes of the directories whose links add dependencies to a unit.
const DEPENDENCY_SUFFIXES: [&str; 3] = [".wants", ".requires", ".upholds"];
/// A unit is masked by a link to this path.
pub(super) const MASK_TARGET: &str = "/dev/null";

/// The paths of the links that enable each unit, by the unit's name.
pub(super) type LinksByUnit = HashMap<String, BTreeSet<String>>;

/// A unit that has a file.
pub(in crate::agent) struct UnitFile {
    pub name: String,
    /// The file's path, as a link to it would spell it.
    pub path: String,
    pub install: Install,
}

/// Whether a lookup sees the machine with the config, or without any config.
#[derive(Clone, Copy)]
enum View {
    Planned,
    Original,
}

impl Planner<'_> {
    /// Resolves a path that is relative to `/etc/systemd/system`.
    pub fn unit_path(&self, relative: &str) -> Result<String> {
        self.resolve_parent(&join(UNIT_DIRECTORY, relative))
    }

    /// Returns the text of all preset files, in the order in which systemd reads them.
    pub fn presets(&self) -> Result<String> {
        let directories = ["system-preset".to_owned()];
        let files = self.read_fragments(&directories, ".preset", View::Planned)?;
        Ok(files.join("\n"))
    }

    /// Finds a unit. Returns None if it is masked, or if the machine will not have it.
    pub fn find_unit(&self, name: &str) -> Result<Option<UnitFile>> {
        self.find_unit_in(View::Planned, name)
    }

    /// Finds a unit as it would be without any config.
    pub(super) fn find_original_unit(&self, name: &str) -> Result<Option<UnitFile>> {
        self.find_unit_in(View::Original, name)
    }

    /// Finds a unit, and every unit that is enabled with it through `Also=`.
    pub fn find_unit_and_also(&self, name: &str) -> Result<Vec<UnitFile>> {
        let mut units = Vec::new();
        let mut pending = vec![name.to_owned()];
        let mut visited = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if visited.insert(name.clone())
                && let Some(unit) = self.find_unit(&name)?
            {
                pending.extend(unit.install.also(&unit.name));
                units.push(unit);
            }
        }
        Ok(units)
    }

    /// Returns the resolved paths of the links that enabling a unit creates.
    pub fn install_links(&self, unit: &UnitFile) -> Result<Vec<String>> {
        let links = unit.install.links(&unit.name);
        links.iter().map(|link| self.unit_path(link)).collect()
    }

    /// Returns the existing links in `/etc/systemd/system` that disabling each unit removes.
    pub(super) fn links_by_unit(&self) -> Result<LinksByUnit> {
        let unit_directory = self.resolve(UNIT_DIRECTORY)?;
        let mut links = LinksByUnit::new();
        let mut add = |unit: &str, path: &str| {
            let paths = links.entry(unit.to_owned()).or_default();
            paths.insert(path.to_owned());
        };
        for name in self.list_and_watch(&unit_directory)? {
            let path = join(&unit_directory, &name);
            if DEPENDENCY_SUFFIXES
                .iter()
                .any(|suffix| name.ends_with(suffix))
            {
                for dependency in self.list_and_watch(&path)? {
                    let link = join(&path, &dependency);
                    if let Some(unit) = self.linked_unit(&link)? {
                        add(&unit, &link);
                        add(&dependency, &link);
                    }
                }
            }
            // A link here is an alias. But a link with its target's name is the unit's file.
            if let Some(unit) = self.linked_unit(&path)?
                && unit != name
            {
                add(&unit, &path);
            }
        }
        Ok(links)
    }

    /// Returns the file name of a link's target. Returns None for a mask, and for any other entry.
    fn linked_unit(&self, path: &str) -> Result<Option<String>> {
        match self.planned(path)?.target() {
            None | Some(MASK_TARGET) => Ok(None),
            Some(target) => Ok(Some(file_name(target).to_owned())),
        }
    }

    fn find_unit_in(&self, view: View, name: &str) -> Result<Option<UnitFile>> {
        // An instance with no file of its own uses its template's.
        let mut file_names = vec![name.to_owned()];
        if let Some(template) = template_name(name)
            && template != name
        {
            file_names.push(template);
        }
        let candidates = file_names
            .iter()
            .flat_map(|name| SEARCH_PATH.map(|directory| format!("{directory}/system/{name}")));
        for mut path in candidates {
            let resolved = self.resolve_parent(&path)?;
            let mut file = self.entry_in(view, &resolved)?;
            if file == FsEntry::Absent {
                continue;
            }
            let mut name = name.to_owned();
            if file.target().is_some() {
                path = self.resolve(&resolved)?;
                file = self.entry_in(view, &path)?;
                // An alias stands for the unit that it links to.
                if UnitName::parse(&name).instance.is_none() && path != MASK_TARGET {
                    name = file_name(&path).to_owned();
                }
            }
            // An empty file masks a unit too.
            let text = self.read_text(&file)?.unwrap_or_default();
            if text.is_empty() {
                return Ok(None);
            }
            let install = self.read_install(view, &text, &file_names)?;
            return Ok(Some(UnitFile {
                name,
                path,
                install,
            }));
        }
        Ok(None)
    }

    /// Reads the `[Install]` sections of a unit's text and of the drop-ins for these names.
    fn read_install(&self, view: View, text: &str, names: &[String]) -> Result<Install> {
        let directories: Vec<String> = names
            .iter()
            .map(|name| format!("system/{name}.d"))
            .collect();
        let mut install = Install::default();
        install.read(text);
        for dropin in self.read_fragments(&directories, ".conf", view)? {
            install.read(&dropin);
        }
        Ok(install)
    }

    /// Reads the files with a suffix from these directories of the search path, sorted by name.
    /// Among files with the same name, only the one with the highest priority is read.
    fn read_fragments(
        &self,
        directories: &[String],
        suffix: &str,
        view: View,
    ) -> Result<Vec<String>> {
        let mut texts = BTreeMap::new();
        for base in SEARCH_PATH {
            for directory in directories {
                let directory = self.resolve(&join(base, directory))?;
                for name in self.list(&directory)? {
                    let path = join(&directory, &name);
                    if name.ends_with(suffix)
                        && self.entry_in(view, &path)? != FsEntry::Absent
                        && !texts.contains_key(&name)
                    {
                        let file = self.entry_in(view, &self.resolve(&path)?)?;
                        texts.insert(name, self.read_text(&file)?.unwrap_or_default());
                    }
                }
            }
        }
        Ok(texts.into_values().collect())
    }

    fn entry_in(&self, view: View, path: &str) -> Result<FsEntry> {
        match view {
            View::Planned => self.planned(path),
            View::Original => self.original(path),
        }
    }
}
