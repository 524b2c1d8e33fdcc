//! Works out what Ignition would make of this machine, had pilotlight never touched it, and the
//! steps from the disk to there. It only reads.
//!
//! The result depends on the config and on the machine's originals, and not on the configs that
//! came before. That is why any series of configs ends the same.

mod accounts;
pub(crate) mod appended;
mod files;
mod groups;
mod homes;
pub(crate) mod install;
mod moves;
mod steps;
mod tables;
pub(crate) mod units;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

pub(super) use self::accounts::BASE_USER;
pub(super) use self::appended::{appended, by_name};
pub(super) use self::files::{Supply, source_key};
pub(super) use self::homes::KEYS;
pub(super) use self::steps::Laid;
pub(super) use self::tables::{Tables, column};
use super::os::{self, Root, STATE_DIRECTORY, Store, join, split};
use super::state::{AppliedState, Enforcement, FsEntry, Journal, ManagedPath, Permissions, key};
use crate::document::quoted;
use crate::ignition::Entry;
use crate::plan::declared::DesiredState;

pub(super) struct Layout<'a> {
    root: &'a Root,
    store: &'a Store,
    ledger: &'a AppliedState,
    /// An open update, which counts as undone.
    undone: Option<&'a Journal>,
    is_ostree: bool,
    seen: RefCell<BTreeMap<String, FsEntry>>,
    listed: RefCell<BTreeSet<String>>,
    wanted: BTreeMap<String, ManagedPath>,
    /// By its key, each entry that has asked for something.
    entries: BTreeMap<String, Entry>,
    laid: Laid,
}

impl<'a> Layout<'a> {
    pub fn new(
        root: &'a Root,
        store: &'a Store,
        ledger: &'a AppliedState,
        undone: Option<&'a Journal>,
    ) -> Self {
        let (seen, listed, wanted, entries, laid) = Default::default();
        Self {
            root,
            store,
            ledger,
            undone,
            is_ostree: root.is_ostree(),
            seen,
            listed,
            wanted,
            entries,
            laid,
        }
    }

    /// In Ignition's order. `further` are files that follow from the settings which Ignition does not have.
    pub fn of(
        mut self,
        declared: &DesiredState,
        supply: &Supply,
        further: &[(Entry, &str, String)],
    ) -> Laid {
        self.lay_accounts(declared, supply);
        self.lay_files(declared, supply);
        for (entry, path, text) in further {
            let node = FsEntry::file(
                self.store.stage_bytes(text.clone().into_bytes()),
                Permissions::roots(0o644),
            );
            self.attempt(entry, |layout| {
                layout.want(
                    &layout.locate(path)?,
                    node,
                    Enforcement::Guarded,
                    Some(entry),
                )
            });
        }
        self.lay_units(declared);
        self.finish()
    }

    /// A fault in one entry does not hide those in the others.
    fn attempt(&mut self, entry: &Entry, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = work(self) {
            self.laid.faults.push(format!("{entry}: {error:#}"));
        }
    }

    pub fn disk(&self, path: &str) -> Result<FsEntry> {
        match self
            .undone
            .and_then(|journal| journal.steps.get(path))
            .map(|step| &step.before)
        {
            // That update has left the contents alone.
            Some(FsEntry::File {
                sha256: None,
                access,
                ..
            }) => match self.look(path)? {
                FsEntry::File {
                    sha256, attributes, ..
                } => Ok(FsEntry::File {
                    sha256,
                    access: *access,
                    attributes,
                }),
                other => Ok(other),
            },
            Some(before) => Ok(before.clone()),
            None => self.look(path),
        }
    }

    fn look(&self, path: &str) -> Result<FsEntry> {
        if let Some(node) = self.seen.borrow().get(path) {
            return Ok(node.clone());
        }
        let node = if self.laid.interest.contents_ignored.contains(path) {
            self.root.entry_without_contents(path)?
        } else {
            self.root.node(path)?
        };
        node.sha256()
            .inspect(|sha256| self.store.stage_path(sha256, path));
        self.seen.borrow_mut().insert(path.to_owned(), node.clone());
        Ok(node)
    }

    /// The image's own copy of a path.
    pub fn vendor(&self, path: &str) -> Result<FsEntry> {
        let of_ostree = Some("/usr").filter(|_| self.is_ostree && path.starts_with("/etc/"));
        for place in of_ostree.into_iter().chain(["/usr/share/factory"]) {
            match self.disk(&format!("{place}{path}"))? {
                FsEntry::Absent => {}
                copy => return Ok(copy),
            }
        }
        Ok(FsEntry::Absent)
    }

    /// What would be at a path had no config touched it.
    fn base(&self, path: &str) -> Result<FsEntry> {
        match self.ledger.holdings.paths.get(path) {
            // One whose copy has been lost must not hold the machine on its config for ever.
            Some(ManagedPath {
                original: Some(original),
                ..
            }) if original.sha256().is_none_or(|it| self.store.has(it)) => Ok(original.clone()),
            Some(_) => self.vendor(path),
            None => self.disk(path),
        }
    }

    /// The same, with what has been laid out so far.
    fn now(&self, path: &str) -> Result<FsEntry> {
        self.wanted
            .get(path)
            .map_or_else(|| self.base(path), |held| Ok(held.node.clone()))
    }

    /// The names in a directory that may have something at them.
    fn names(&self, directory: &str) -> Result<BTreeSet<String>> {
        let mut names: BTreeSet<String> = self.root.list(directory)?.into_iter().collect();
        let prefix = join(directory, "");
        let below = |paths: &mut dyn Iterator<Item = &String>| {
            let names = paths.map_while(|path| path.strip_prefix(&prefix));
            names
                .filter(|name| !name.contains('/'))
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        for paths in [&self.wanted, &self.ledger.holdings.paths] {
            names.extend(below(
                &mut paths.range(prefix.clone()..).map(|(path, _)| path),
            ));
        }
        names.extend(
            self.undone
                .iter()
                .flat_map(|it| below(&mut it.steps.range(prefix.clone()..).map(|(path, _)| path))),
        );
        Ok(names)
    }

    /// The same, for a directory in which a new name would change the result.
    fn watched_names(&self, directory: &str) -> Result<BTreeSet<String>> {
        self.listed.borrow_mut().insert(directory.to_owned());
        self.names(directory)
    }

    /// A user's link is followed only to where they could write themselves, or they could have it lead to root's own keys.
    fn follow(&self, path: &str) -> Result<String> {
        let mut untrusted = Vec::new();
        let resolved = os::resolve(path, |step| {
            let node = self.now(step)?;
            if let FsEntry::Link { access, .. } = node
                && !self.is_trusted(access.uid)
                && !self.wanted.contains_key(step)
            {
                untrusted.push((step.to_owned(), access.uid));
            }
            Ok(node.target().map(str::to_owned))
        })?;
        for (link, uid) in untrusted {
            let mut place = resolved.as_str();
            while self.disk(place)? == FsEntry::Absent {
                place = split(place).0;
            }
            if !matches!(self.disk(place)?, FsEntry::Directory(access) if access.uid == uid) {
                bail!(
                    "the link {} belongs to a user who does not own the directory that it leads to",
                    quoted(&link)
                );
            }
        }
        Ok(resolved)
    }

    /// Whoever owns the root can change all in it anyway.
    fn is_trusted(&self, uid: u32) -> bool {
        uid == 0 || matches!(self.disk("/"), Ok(FsEntry::Directory(root)) if root.uid == uid)
    }

    /// As in Ignition, links are followed in all but the last part.
    pub fn locate(&self, path: &str) -> Result<String> {
        match split(path) {
            (_, "" | "." | "..") => self.follow(path),
            (parent, name) => Ok(join(&self.follow(parent)?, name)),
        }
    }

    fn text(&self, node: &FsEntry) -> Result<Option<String>> {
        node.sha256()
            .map(|sha256| Ok(String::from_utf8_lossy(&self.store.bytes(sha256)?).into_owned()))
            .transpose()
    }

    /// Says what a located path is to be.
    fn want(
        &mut self,
        path: &str,
        node: FsEntry,
        care: Enforcement,
        entry: Option<&Entry>,
    ) -> Result<()> {
        self.want_built_on(false, path, node, care, entry)
    }

    /// `is_built_on` says that the node was derived from the original, which must then stay what it is.
    fn want_built_on(
        &mut self,
        is_built_on: bool,
        path: &str,
        node: FsEntry,
        care: Enforcement,
        entry: Option<&Entry>,
    ) -> Result<()> {
        let is_within = |directory: &str| {
            path.strip_prefix(directory)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let reserved = [
            STATE_DIRECTORY,
            &self.store.directory,
            os::FORCE_FILE,
            "/proc",
            "/sys",
            "/dev",
        ];
        if let Some(place) = reserved.into_iter().find(|place| is_within(place)) {
            bail!("{place} is not for configs to change");
        }
        if let FsEntry::File { access, .. }
        | FsEntry::Directory(access)
        | FsEntry::Link { access, .. } = node
            && access.uid.max(access.gid) == u32::MAX
        {
            bail!("{} is no user's or group's id", u32::MAX);
        }
        if node != FsEntry::Absent {
            self.want_parents(path)?;
        }
        let original = match (self.ledger.holdings.paths.get(path), self.disk(path)?) {
            // Until now the contents were the machine's own, so they are the ones to come back.
            (
                Some(ManagedPath {
                    original:
                        Some(FsEntry::File {
                            sha256: None,
                            access,
                            ..
                        }),
                    ..
                }),
                FsEntry::File {
                    sha256, attributes, ..
                },
            ) => Some(FsEntry::File {
                sha256,
                access: *access,
                attributes,
            }),
            (Some(held), _) => held.original.clone(),
            // On ostree a saved copy would go stale with the next image.
            (None, found)
                if self.is_ostree && path.starts_with("/etc/") && !node.is_directory() =>
            {
                let copy = self.vendor(path)?;
                let is_local = found != copy && (is_built_on || copy == FsEntry::Absent);
                is_local.then_some(found)
            }
            (None, found) => Some(found),
        };
        let name = entry.map(key).unwrap_or_default();
        self.entries
            .extend(entry.map(|entry| (name.clone(), entry.clone())));
        self.wanted.insert(
            path.to_owned(),
            ManagedPath {
                node,
                care,
                entry: name,
                original,
            },
        );
        Ok(())
    }

    fn want_parents(&mut self, path: &str) -> Result<()> {
        let parent = split(path).0;
        match self.now(parent)? {
            FsEntry::Directory(_) => Ok(()),
            FsEntry::Absent if !self.wanted.contains_key(parent) => self.want(
                parent,
                FsEntry::Directory(Permissions::roots(0o755)),
                Enforcement::Loose,
                None,
            ),
            _ if self.wanted.contains_key(parent) => {
                bail!(
                    "the config also says what {} is, and not as a directory",
                    quoted(parent)
                )
            }
            _ => bail!(
                "the machine has a file at {}, where this needs a directory",
                quoted(parent)
            ),
        }
    }
}
