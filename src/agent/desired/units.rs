//! Units and their drop-ins, masks, and the links that enable them.
//!
//! Ignition writes presets, and systemd makes the links at the first boot. Here both are laid out,
//! so that the links are part of the update and of its undoing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::Layout;
use super::install::{Install, parts, preset};
use crate::agent::os::{join, split};
use crate::agent::state::{Enforcement, FsEntry, Permissions};
use crate::ignition::{Entry, template_of};
use crate::plan::declared::{DesiredState, Digest, Unit};

pub(in crate::agent) const DIRECTORY: &str = crate::ignition::UNIT_DIRECTORY;
pub(in crate::agent) const PRESETS: &str = "/etc/systemd/system-preset/20-ignition.preset";
/// The most weighty first. `system` or `system-preset` follows each.
const SEARCHED: [&str; 4] = [
    "/etc/systemd",
    "/usr/local/lib/systemd",
    "/usr/lib/systemd",
    "/lib/systemd",
];
const MASK: &str = "/dev/null";

/// The links below the directory, by their own name and by that of their target.
pub(in crate::agent) type Links = HashMap<String, BTreeSet<String>>;

/// A unit that has a file.
pub(in crate::agent) struct Found {
    pub name: String,
    /// As a link names it.
    pub path: String,
    pub install: Install,
}

/// Whether to look at the machine with the config, or without any.
type Sight<'a> = fn(&Layout<'a>, &str) -> Result<FsEntry>;

impl<'a> Layout<'a> {
    pub(super) fn lay_units(&mut self, declared: &DesiredState) {
        for ((unit, name), digest) in &declared.dropins {
            let entry = Entry::Dropin(unit.clone(), name.clone());
            self.attempt(&entry, |layout| {
                layout.want_text(&format!("{unit}.d/{name}"), digest, &entry)
            });
        }
        for (name, unit) in &declared.units {
            let entry = Entry::Unit(name.clone());
            self.attempt(&entry, |layout| layout.want_unit(name, unit, &entry));
        }
        if declared.units.is_empty() {
            return;
        }
        self.attempt(&Entry::Path(DIRECTORY.to_owned()), |layout| {
            let presets = layout.presets()?;
            let links = layout.links()?;
            // What is disabled comes first, so that an instance can be enabled although its template is not.
            for (name, unit) in declared
                .units
                .iter()
                .filter(|(_, unit)| unit.enabled == Some(false))
                .chain(
                    declared
                        .units
                        .iter()
                        .filter(|(_, unit)| unit.enabled != Some(false)),
                )
            {
                let entry = Entry::Unit(name.clone());
                layout.attempt(&entry, |layout| match unit.enabled {
                    Some(false) => layout.disable(name, &links, &entry),
                    Some(true) => layout.enable(name, declared, &entry),
                    None if unit.contents.is_none() => Ok(()),
                    None => preset(&presets, name)
                        .iter()
                        .try_for_each(|name| layout.enable(name, declared, &entry)),
                });
            }
            layout.want_presets(declared)
        });
    }

    fn want_text(&mut self, below: &str, digest: &Digest, entry: &Entry) -> Result<()> {
        let node = FsEntry::file(self.inline(digest)?, Permissions::roots(0o644));
        self.want(
            &self.locate(&join(DIRECTORY, below))?,
            node,
            Enforcement::Guarded,
            Some(entry),
        )
    }

    fn want_unit(&mut self, name: &str, unit: &Unit, entry: &Entry) -> Result<()> {
        // The links that the first boot left out because of the mask. They are made when it goes.
        if unit.mask == Some(true) {
            for (path, _) in self
                .ledger
                .holdings
                .paths
                .iter()
                .filter(|(_, held)| held.care == Enforcement::Seed && held.entry == name)
            {
                self.want(path, FsEntry::Absent, Enforcement::Seed, Some(entry))?;
            }
        }
        let path = self.locate(&join(DIRECTORY, name))?;
        match (unit.mask, &unit.contents) {
            (Some(true), _) => self.want(
                &path,
                FsEntry::link(MASK),
                Enforcement::Guarded,
                Some(entry),
            ),
            (_, Some(digest)) => self.want_text(name, digest, entry),
            (Some(false), None) if self.now(&path)?.target() == Some(MASK) => {
                self.want(&path, FsEntry::Absent, Enforcement::Guarded, Some(entry))
            }
            _ => Ok(()),
        }
    }

    /// The files with this suffix in one directory of each place that is searched, joined in the order of their names.
    fn texts(&self, directories: &[String], suffix: &str, sight: Sight<'a>) -> Result<Vec<String>> {
        let mut files = BTreeMap::new();
        for directory in SEARCHED
            .iter()
            .flat_map(|place| directories.iter().map(move |below| join(place, below)))
        {
            let directory = self.follow(&directory)?;
            for name in self
                .names(&directory)?
                .into_iter()
                .filter(|name| name.ends_with(suffix))
            {
                let path = join(&directory, &name);
                if sight(self, &path)? != FsEntry::Absent && !files.contains_key(&name) {
                    files.insert(
                        name,
                        self.text(&sight(self, &self.follow(&path)?)?)?
                            .unwrap_or_default(),
                    );
                }
            }
        }
        Ok(files.into_values().collect())
    }

    pub fn presets(&self) -> Result<String> {
        Ok(self
            .texts(&["system-preset".to_owned()], ".preset", Self::now)?
            .join("\n"))
    }

    pub fn find(&self, name: &str) -> Result<Option<Found>> {
        self.find_by(name, Self::now)
    }

    /// None for a unit that is masked, or that the machine does not have.
    fn find_by(&self, name: &str, sight: Sight<'a>) -> Result<Option<Found>> {
        let names: Vec<String> = [name.to_owned()]
            .into_iter()
            .chain(template_of(name).filter(|it| it != name))
            .collect();
        for path in names
            .iter()
            .flat_map(|name| SEARCHED.map(|place| format!("{place}/system/{name}")))
        {
            let (mut path, located) = (path.clone(), self.locate(&path)?);
            let mut name = name.to_owned();
            let mut node = sight(self, &located)?;
            if node.target().is_some() {
                path = self.follow(&located)?;
                node = sight(self, &path)?;
                // An alias stands for the unit that it leads to.
                if parts(&name).1.is_none() && path != MASK {
                    name = split(&path).1.to_owned();
                }
            } else if node == FsEntry::Absent {
                continue;
            }
            let Some(text) = self.text(&node)?.filter(|text| !text.is_empty()) else {
                return Ok(None);
            };
            let mut install = Install::default();
            let directories: Vec<String> = names
                .iter()
                .map(|name| format!("system/{name}.d"))
                .collect();
            [text]
                .iter()
                .chain(&self.texts(&directories, ".conf", sight)?)
                .for_each(|text| install.read(text));
            return Ok(Some(Found {
                name,
                path,
                install,
            }));
        }
        Ok(None)
    }

    /// The unit, and those that its `Also=` names.
    pub fn family(&self, name: &str) -> Result<Vec<Found>> {
        let mut family = Vec::new();
        let mut ahead = vec![name.to_owned()];
        let mut seen = BTreeSet::new();
        while let Some(name) = ahead.pop() {
            if let Some(found) = seen
                .insert(name.clone())
                .then(|| self.find(&name))
                .transpose()?
                .flatten()
            {
                ahead.extend(found.install.also(&found.name));
                family.push(found);
            }
        }
        Ok(family)
    }

    pub fn links_of(&self, found: &Found) -> Result<Vec<String>> {
        found
            .install
            .links(&found.name)
            .iter()
            .map(|link| self.locate(&join(DIRECTORY, link)))
            .collect()
    }

    fn enable(&mut self, name: &str, declared: &DesiredState, entry: &Entry) -> Result<()> {
        let family = self.family(name)?;
        if family.is_empty()
            && declared
                .units
                .get(name)
                .is_some_and(|unit| unit.mask != Some(true))
        {
            let is_masked = self.now(&self.locate(&join(DIRECTORY, name))?)?.target() == Some(MASK);
            let why = if is_masked {
                "has masked it; add `mask: false`"
            } else {
                "has no such unit"
            };
            self.laid
                .notes
                .push(format!("{name} is to be enabled, but the machine {why}"));
        }
        for found in family {
            if declared
                .units
                .get(&found.name)
                .is_some_and(|unit| unit.enabled == Some(false))
            {
                continue;
            }
            let links = self.links_of(&found)?;
            // Links that only the machine's own version of the unit asks for.
            let earlier = self
                .find_by(&found.name, Self::base)?
                .map(|earlier| self.links_of(&earlier))
                .transpose()?;
            for stale in earlier
                .unwrap_or_default()
                .iter()
                .filter(|link| !links.contains(link))
            {
                if !self.wanted.contains_key(stale) && self.base(stale)?.target().is_some() {
                    self.want(stale, FsEntry::Absent, Enforcement::Guarded, Some(entry))?;
                }
            }
            for link in links {
                if let Some(node) = self.link_to(&found, &link)? {
                    self.want(&link, node, Enforcement::Guarded, Some(entry))?;
                }
            }
        }
        Ok(())
    }

    /// A link that will do stays as it is spelt. None if the path is something else's.
    fn link_to(&self, found: &Found, link: &str) -> Result<Option<FsEntry>> {
        let names_it = |node: &FsEntry| {
            node.target()
                .is_some_and(|target| split(target).1 == split(&found.path).1)
        };
        let laid = self.now(link)?;
        let on_disk = self.disk(link)?;
        let leads_to_it = |target: &str| {
            let whole = if target.starts_with('/') {
                target.to_owned()
            } else {
                join(split(link).0, target)
            };
            self.follow(&whole).ok() == self.follow(&found.path).ok()
        };
        Ok(match on_disk.target() {
            _ if names_it(&laid) => (!self.wanted.contains_key(link)).then_some(laid),
            _ if laid != FsEntry::Absent => None,
            Some(target) if leads_to_it(target) => Some(on_disk),
            _ => Some(FsEntry::link(&found.path)),
        })
    }

    pub fn links(&self) -> Result<Links> {
        let top = self.follow(DIRECTORY)?;
        let mut links = Links::new();
        let mut paths = Vec::new();
        for name in self.watched_names(&top)? {
            let path = join(&top, &name);
            if [".wants", ".requires", ".upholds"]
                .iter()
                .any(|suffix| name.ends_with(suffix))
            {
                paths.extend(
                    self.watched_names(&path)?
                        .iter()
                        .map(|name| (join(&path, name), true)),
                );
            }
            paths.push((path, false));
        }
        for (path, is_dependency) in paths {
            if let Some(target) = self.now(&path)?.target().filter(|target| *target != MASK) {
                // At the top, a link of the unit's own name is its file.
                let names = [split(target).1, split(&path).1];
                let names = if is_dependency {
                    &names[..]
                } else {
                    &names[..usize::from(names[0] != names[1])]
                };
                names.iter().for_each(|name| {
                    _ = links
                        .entry((*name).to_owned())
                        .or_default()
                        .insert(path.clone())
                });
            }
        }
        Ok(links)
    }

    fn disable(&mut self, name: &str, links: &Links, entry: &Entry) -> Result<()> {
        let mut names = BTreeSet::from([name.to_owned()]);
        names.extend(self.family(name)?.into_iter().map(|found| found.name));
        for link in names.iter().filter_map(|name| links.get(name)).flatten() {
            if !self.wanted.contains_key(link) {
                self.want(link, FsEntry::Absent, Enforcement::Guarded, Some(entry))?;
            }
        }
        Ok(())
    }

    /// The lines that Ignition writes, so that a first boot which is still to come agrees with the links.
    fn want_presets(&mut self, declared: &DesiredState) -> Result<()> {
        let mut lines: BTreeMap<String, String> = BTreeMap::new();
        for (name, is_enabled) in declared
            .units
            .iter()
            .filter_map(|(name, unit)| Some((name, unit.enabled?)))
        {
            let verb = if is_enabled { "enable" } else { "disable" };
            let unit = template_of(name).unwrap_or(name.clone());
            let line = lines
                .entry(format!("{unit}-{verb}d"))
                .or_insert_with(|| format!("{verb} {unit}"));
            line.extend(
                parts(name)
                    .1
                    .filter(|instance| !instance.is_empty())
                    .iter()
                    .flat_map(|instance| [" ", instance]),
            );
        }
        if lines.is_empty() {
            return Ok(());
        }
        let path = self.locate(PRESETS)?;
        let earlier = self.text(&self.now(&path)?)?.unwrap_or_default();
        // An earlier line about the same unit would win.
        let subjects: BTreeSet<_> = lines.values().map(|line| line.split(' ').nth(1)).collect();
        let kept = earlier
            .lines()
            .filter(|line| !subjects.contains(&line.split(' ').nth(1)));
        let text: String = kept
            .chain(lines.values().map(String::as_str))
            .flat_map(|line| [line, "\n"])
            .collect();
        let node = FsEntry::file(
            self.store.stage_bytes(text.into_bytes()),
            Permissions::roots(0o644),
        );
        self.want_built_on(true, &path, node, Enforcement::Loose, None)
    }
}
