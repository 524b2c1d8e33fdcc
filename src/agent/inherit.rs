//! Starts the ledger of a machine that has a config already: from Ignition, or from upstream's agents.
//!
//! None of them left a full record of what was there before. The vendor's copies stand in for it, and
//! after Ignition the files' times of birth tell what it made.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};

use super::host::deployments::Deployment;
use super::host::{Root, Store, fetch, join, split};
use super::layout::install::preset;
use super::layout::{BASE_USER, KEYS, Layout, Supply, Tables, source_key, units};
use super::state::{Arrears, Care, Held, Ledger, Node, key};
use super::system;
use crate::api::{Dialect, drop_in};
use crate::boot::provisioned;
use crate::ignition::{Entry, sha256};
use crate::model::RECORD_PATH;
use crate::plan::declared::{Declaration, Declared, Part, Revision, User};

const DAEMON: &str = "/etc/machine-config-daemon";
/// Ignition makes a directory just before the first file in it, and the accounts shortly before all files.
const BEFORE_FILES: Duration = Duration::from_millis(20);
const BEFORE_ACCOUNTS: Duration = Duration::from_mins(1);
/// What an image has even when it is empty, beyond the top level.
const STANDARD: [&str; 12] = [
    "/etc/systemd",
    "/etc/systemd/system",
    "/usr/local",
    "/usr/local/bin",
    "/usr/local/sbin",
    "/var/home",
    "/var/lib",
    "/var/log",
    "/var/opt",
    "/var/roothome",
    "/var/usrlocal",
    "/var/usrlocal/bin",
];
const BASE_GROUPS: [&str; 4] = ["adm", "sudo", "systemd-journal", "wheel"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Predecessor {
    Ignition,
    /// OpenShift's.
    Daemon,
    /// Only the Node says so, as after MCO Lite's Go implementation.
    Hearsay,
}

impl fmt::Display for Predecessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ignition => "Ignition",
            Self::Daemon => "OpenShift's machine-config-daemon",
            Self::Hearsay => "an earlier agent",
        })
    }
}

/// The revision that the machine's own files say it has. The daemon's word is the later one.
pub(super) fn record(root: &Root) -> Result<Option<(Revision, Predecessor)>> {
    let unreadable = |path: &str, why: String| {
        anyhow!("{path} cannot be read: {why}; mend it, or move it away to have the machine adopted as it is")
    };
    for path in [join(DAEMON, "currentconfig"), drop_in::WHOLE_CONFIG.to_owned()] {
        if let Some(bytes) = root.bytes(&path)? {
            let rendered = Dialect::read_stored(drop_in::DIALECT, &String::from_utf8_lossy(&bytes))
                .map_err(|why| unreadable(&path, why))?;
            return Ok(Some((
                Revision::of(&rendered),
                if path.starts_with(DAEMON) { Predecessor::Daemon } else { Predecessor::Ignition },
            )));
        }
    }
    let read =
        root.bytes(RECORD_PATH)?.map(|bytes| provisioned::read(&bytes).map_err(|why| unreadable(RECORD_PATH, why)));
    Ok(read.transpose()?.map(|revision| (revision, Predecessor::Ignition)))
}

struct Heir<'a> {
    root: &'a Root,
    store: &'a Store,
    /// Of the machine as it is.
    view: Layout<'a>,
    predecessor: Predecessor,
    /// When Ignition wrote its first file.
    began: Option<SystemTime>,
    ledger: Ledger,
}

pub(super) fn ledger(
    root: &Root,
    store: &Store,
    revision: Revision,
    predecessor: Predecessor,
    booted: Option<&Deployment>,
) -> Result<Ledger> {
    let (declared, nothing) = (revision.declared().map_err(|fault| anyhow!(fault))?, Ledger::default());
    let view = Layout::new(root, store, &nothing, None);
    let written = declared.paths.iter().filter(|(_, it)| {
        matches!(it, Declaration::File { contents: Some(_), .. } | Declaration::Link { is_hard: false, .. })
    });
    let texts = declared.units.iter().filter(|(_, unit)| unit.contents.is_some()).map(|(name, _)| name.clone());
    let texts = texts
        .chain(declared.dropins.keys().map(|(unit, name)| format!("{unit}.d/{name}")))
        .map(|name| join(units::DIRECTORY, &name));
    let paths = written
        .map(|(path, _)| path.clone())
        .chain(texts)
        .chain([RECORD_PATH, drop_in::WHOLE_CONFIG].map(str::to_owned));
    let began = paths
        .filter(|_| predecessor == Predecessor::Ignition)
        .filter_map(|path| root.birth(&view.locate(&path).ok()?))
        .min();
    let mut heir = Heir { root, store, view, predecessor, began, ledger: Ledger::default() };

    // What cannot be made out here shows as drift later, with its reason.
    for user in &declared.users {
        _ = heir.user(user);
    }
    _ = heir.groups(&declared);
    for (path, declaration) in &declared.paths {
        _ = heir.path(path, declaration);
    }
    _ = heir.units(&declared);
    heir.parents();
    let mut ledger = heir.ledger;

    let changes = &mut ledger.holdings.system;
    let applied = if predecessor == Predecessor::Ignition { declared.system.ignitions_arguments } else { usize::MAX };
    changes.added_arguments = declared.system.kernel_arguments.iter().take(applied).cloned().collect();
    if root.kernel_arguments().is_none() {
        changes.removed_arguments = declared.system.unwanted_arguments.clone();
    }
    if let Some(booted) = booted.filter(|_| predecessor == Predecessor::Daemon) {
        let kernel = system::kernel_packages(declared.system.kernel_type).iter().map(|package| (*package).to_owned());
        changes.packages = system::extension_packages(&declared.system)
            .into_iter()
            .chain(kernel)
            .filter(|it| booted.packages.contains(it))
            .collect();
    }
    // What is there is taken for what the revision asks, so that the two differ only where something has drifted.
    let laid = Layout::new(root, store, &ledger, None).of(&declared, &Supply::default(), &[]);
    for (path, held) in &mut ledger.holdings.paths {
        laid.paths.get(path).inspect(|wanted| held.clone_from(wanted));
    }
    ledger.deployment = booted.map(|booted| booted.id.clone());
    ledger.arrears = (predecessor == Predecessor::Ignition).then_some(Arrears::FirstBoot);
    ledger.revision = Some(revision);
    Ok(ledger)
}

impl Heir<'_> {
    fn hold(&mut self, path: &str, care: Care, entry: Option<&Entry>, original: Option<Node>) -> Result<()> {
        let held = Held { node: self.view.disk(path)?, care, entry: entry.map(key).unwrap_or_default(), original };
        self.ledger.holdings.paths.insert(path.to_owned(), held);
        Ok(())
    }

    fn is_made(&self, path: &str, since: Option<SystemTime>) -> bool {
        let is_young = self.root.birth(path).zip(since).is_some_and(|(birth, since)| birth >= since);
        is_young
            && path.matches('/').count() > 1
            && !STANDARD.contains(&path)
            && self.view.vendor(path).is_ok_and(|copy| copy == Node::Absent)
    }

    fn with_files(&self) -> Option<SystemTime> {
        self.began?.checked_sub(BEFORE_FILES)
    }

    /// If the image had no lock file, the first of the shadow tools made it.
    fn with_accounts(&self) -> Option<SystemTime> {
        self.began?
            .checked_sub(BEFORE_ACCOUNTS)
            .max(self.root.birth("/etc/.pwd.lock").filter(|birth| Some(*birth) <= self.began))
    }

    /// Holds a file that the predecessor wrote whole. With only the Node's word for it, the contents must bear that out.
    fn written(&mut self, path: &str, entry: &Entry, is_as_declared: bool) -> Result<()> {
        let backup = self.view.disk(&format!("{DAEMON}/orig{path}.mcdorig"))?;
        let has_twin = self.root.is_ostree() && self.view.vendor(path)? != Node::Absent;
        let original = Some(backup)
            .filter(|backup| self.predecessor == Predecessor::Daemon && *backup != Node::Absent && !has_twin);
        if is_as_declared || self.predecessor != Predecessor::Hearsay {
            self.hold(path, Care::Guarded, Some(entry), original)
        } else {
            Ok(())
        }
    }

    fn path(&mut self, written: &str, declaration: &Declaration) -> Result<()> {
        let (path, entry) = (self.view.locate(written)?, Entry::Path(written.to_owned()));
        let (found, copy) = (self.view.disk(&path)?, self.view.vendor(&path)?);
        match (declaration, &found) {
            (Declaration::Absent, _) => Ok(()),
            (Declaration::Link { target, .. }, _) => self.written(&path, &entry, found.target() == Some(target)),
            (Declaration::Directory { .. }, Node::Directory(_)) => {
                let is_kept = !self.is_made(&path, self.with_files()) && !copy.is_directory();
                self.hold(&path, Care::Guarded, Some(&entry), is_kept.then_some(found))
            }
            (Declaration::File { contents: Some(first), append, .. }, _) => {
                let rest = match found.sha256() {
                    Some(sha256) if append.is_empty() => Some(sha256.to_owned()),
                    Some(sha256) => {
                        self.without(self.store.bytes(sha256)?, append).map(|rest| self.store.offer_bytes(rest))
                    }
                    None => None,
                };
                let is_as_declared = rest.is_some_and(|sha256| self.is(first, &sha256, true));
                self.written(&path, &entry, is_as_declared)
            }
            (Declaration::File { append, .. }, Node::File { sha256: Some(found), access, .. }) => {
                let is_made = self.is_made(&path, self.with_files());
                let rest = if append.is_empty() { None } else { Some(self.store.bytes(found)?) };
                let rest =
                    rest.map(|whole| self.store.offer_bytes(self.without(whole.clone(), append).unwrap_or(whole)));
                let access = if let Node::File { access, .. } = copy { access } else { *access };
                let is_known = rest.is_some() && rest.as_deref() == copy.sha256()
                    || is_made && rest.as_ref().is_none_or(|rest| *rest == sha256(&[]));
                let original = Node::File { sha256: rest.clone(), access, attributes: [].into() };
                self.hold(&path, Care::Guarded, Some(&entry), (!is_known).then_some(original))?;
                if let (None, Some(Held { node: Node::File { sha256, .. }, .. })) =
                    (rest, self.ledger.holdings.paths.get_mut(&path))
                {
                    *sha256 = None;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Whether these contents are a part's. A source with no hash is taken at its word only if `trusts`.
    fn is(&mut self, part: &Part, sha256: &str, trusts: bool) -> bool {
        let resource = match part {
            Part::Inline(digest) => return digest.sha256 == sha256,
            Part::Remote(resource) => resource,
        };
        let hash = resource["verification"]["hash"].as_str();
        let is_it = (trusts || hash.is_some()) && fetch::has_hash(self.store, sha256, hash).unwrap_or(false);
        self.ledger.fetched.extend(is_it.then(|| (source_key(resource), sha256.to_owned())));
        is_it
    }

    /// The bytes without the parts that were appended to them, each of which is then at hand too.
    fn without(&mut self, mut bytes: Vec<u8>, parts: &[Part]) -> Option<Vec<u8>> {
        for part in parts.iter().rev() {
            let size = if let Part::Inline(digest) = part { usize::try_from(digest.size).ok() } else { None };
            // Lines may have been added since, so it is looked for at each line's start too.
            let line_starts = (0..bytes.len()).rev().filter(|start| *start == 0 || bytes[start - 1] == b'\n');
            let starts: Vec<usize> =
                size.and_then(|size| bytes.len().checked_sub(size)).into_iter().chain(line_starts.take(1000)).collect();
            let range =
                starts.into_iter().map(|start| start..size.map_or(bytes.len(), |size| start + size)).find(|range| {
                    bytes
                        .get(range.clone())
                        .is_some_and(|piece| self.is(part, &self.store.offer_bytes(piece.to_vec()), false))
                })?;
            bytes.drain(range);
        }
        Some(bytes)
    }

    fn units(&mut self, declared: &Declared) -> Result<()> {
        for ((unit, name), digest) in &declared.dropins {
            let path = self.view.locate(&format!("{}/{unit}.d/{name}", units::DIRECTORY))?;
            self.written(
                &path,
                &Entry::Dropin(unit.clone(), name.clone()),
                self.view.disk(&path)?.sha256() == Some(&digest.sha256),
            )?;
        }
        for (name, unit) in declared.units.iter().filter(|(_, unit)| unit.contents.is_some() || unit.mask == Some(true))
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
        if self.predecessor != Predecessor::Hearsay && declared.units.values().any(|unit| unit.enabled.is_some()) {
            self.hold(&self.view.locate(units::PRESETS)?, Care::Loose, None, None)?;
        }
        // The links that the vendor's units and presets alone would have led to.
        let files = self.ledger.clone();
        let bare = Layout::new(self.root, self.store, &files, None);
        let presets = bare.presets()?;
        for (name, unit) in declared
            .units
            .iter()
            .filter(|(_, it)| it.enabled.is_some() || it.contents.is_some() || it.mask == Some(true))
        {
            let (entry, by_preset) = (Entry::Unit(name.clone()), preset(&presets, name));
            let enabled = match unit.enabled {
                Some(true) => vec![name.clone()],
                None if unit.contents.is_some() => by_preset.clone(),
                _ => Vec::new(),
            };
            let is_vendors = bare.find(name)?.is_some();
            if self.predecessor == Predecessor::Hearsay && is_vendors {
                continue;
            }
            for found in enabled.iter().map(|name| self.view.family(name)).collect::<Result<Vec<_>>>()?.iter().flatten()
            {
                for link in self.view.links_of(found)? {
                    let is_older =
                        self.root.birth(&link).zip(self.with_files()).is_some_and(|(birth, since)| birth < since);
                    if self.view.disk(&link)?.target().is_some() && !is_older {
                        self.hold(&link, Care::Guarded, Some(&entry), None)?;
                    }
                }
            }
            for found in by_preset.iter().map(|name| bare.family(name)).collect::<Result<Vec<_>>>()?.iter().flatten() {
                for link in bare.links_of(found)? {
                    let (on_disk, is_held) = (self.view.disk(&link)?, self.ledger.holdings.paths.contains_key(&link));
                    if is_held || on_disk == Node::Absent {
                        let care = if is_held { Care::Guarded } else { Care::Seed };
                        self.hold(&link, care, Some(&entry), Some(Node::link(&found.path)))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn user(&mut self, user: &User) -> Result<()> {
        let (tables, entry, name) = (Tables::read(self.root)?, Entry::User(user.name.clone()), user.name.as_str());
        let Some(home) = tables.home(name).filter(|_| user.should_exist.is_none()) else { return Ok(()) };
        let (home, vendors) = (self.root.resolve(home)?, self.vendors("passwd", name)?);
        tables.table("shadow").get(name, 1).map(|hash| self.store.offer_bytes(hash.into()));
        self.store.offer_bytes(Vec::new());
        let is_ours = self.predecessor == Predecessor::Ignition
            && name != BASE_USER
            && tables.table("passwd").line(name).is_some()
            && match &vendors {
                Some(line) => line.is_none(),
                None => self.is_made(&home, self.with_accounts()),
            };
        let account = self.ledger.holdings.accounts.users.entry(name.to_owned()).or_default();
        account.is_ours = is_ours;
        if user.password_hash.is_some() {
            account.replaced.insert("password".to_owned(), "*".to_owned());
        }
        if !user.groups.is_empty() {
            let is_earlier = |group: &String| {
                !is_ours
                    && (!user.groups.contains(group)
                        || name == BASE_USER && self.root.is_ostree() && BASE_GROUPS.contains(&group.as_str()))
            };
            account.replaced.insert(
                "groups".to_owned(),
                Vec::from_iter(tables.groups_of(name).into_iter().filter(is_earlier)).join(","),
            );
        }
        let line = vendors.flatten().unwrap_or_default();
        for (field, column, is_set) in [("gecos", 4, user.gecos.is_some()), ("shell", 6, user.shell.is_some())] {
            account.replaced.extend(
                line.split(':').nth(column).filter(|_| is_set).map(|value| (field.to_owned(), value.to_owned())),
            );
        }
        if is_ours && tables.field("passwd", name, 3) == tables.field("group", name, 2) {
            self.ledger.holdings.accounts.groups.entry(name.to_owned()).or_default().is_ours = true;
        }
        if is_ours && !user.no_create_home {
            self.hold(&home, Care::Loose, Some(&entry), None)?;
            self.seeds(&self.root.resolve("/etc/skel")?, &home, &entry)?;
        }
        if !user.ssh_authorized_keys.is_empty() {
            let keys = self.view.locate(&join(&home, KEYS))?;
            let text = self.root.text(&keys).unwrap_or_default();
            let (mut rest, mut is_whole) = (text.as_str(), true);
            for digest in &user.ssh_authorized_keys {
                let (key, after) = rest.split_at_checked(digest.size as usize).unwrap_or((rest, ""));
                is_whole &= self.store.offer_bytes(key.into()) == digest.sha256;
                rest = after.strip_prefix('\n').unwrap_or(after);
            }
            self.written(&keys, &entry, is_whole)?;
            for directory in [split(&keys).0, split(split(&keys).0).0]
                .into_iter()
                .filter(|path| self.is_made(path, self.with_accounts()))
                .collect::<Vec<_>>()
            {
                self.hold(directory, Care::Loose, Some(&entry), None)?;
            }
        }
        Ok(())
    }

    /// An account's line in the vendor's table. None if there is no such table.
    fn vendors(&self, table: &str, name: &str) -> Result<Option<Option<String>>> {
        let text =
            self.view.vendor(&format!("/etc/{table}"))?.sha256().map(|sha256| self.store.bytes(sha256)).transpose()?;
        let line = |text: Vec<u8>| {
            String::from_utf8_lossy(&text).lines().find(|line| line.split(':').next() == Some(name)).map(str::to_owned)
        };
        Ok(text.map(line))
    }

    fn seeds(&mut self, from: &str, to: &str, entry: &Entry) -> Result<()> {
        for name in self.root.list(from)? {
            let (from, to) = (join(from, &name), join(to, &name));
            self.hold(&to, Care::Seed, Some(entry), None)?;
            self.seeds(&from, &to, entry)?;
        }
        Ok(())
    }

    fn groups(&mut self, declared: &Declared) -> Result<()> {
        let tables = Tables::read(self.root)?;
        for group in declared
            .groups
            .iter()
            .filter(|group| group.should_exist.is_none() && self.predecessor == Predecessor::Ignition)
        {
            let Some(gid) = tables.table("group").get(&group.name, 2).and_then(|gid| gid.parse::<u32>().ok()) else {
                continue;
            };
            tables.table("gshadow").get(&group.name, 1).map(|hash| self.store.offer_bytes(hash.into()));
            let looks_new = group.system || group.gid.is_some() || gid >= 1000;
            let is_ours = self.vendors("group", &group.name)?.map_or(looks_new, |line| line.is_none());
            self.ledger.holdings.accounts.groups.entry(group.name.clone()).or_default().is_ours |= is_ours;
        }
        Ok(())
    }

    fn parents(&mut self) {
        let paths = &self.ledger.holdings.paths;
        let present = paths.iter().filter(|(_, held)| held.node != Node::Absent).map(|(path, _)| path);
        let above: BTreeSet<String> =
            present.flat_map(|path| path.match_indices('/').skip(1).map(|(end, _)| path[..end].to_owned())).collect();
        let made: Vec<String> = above
            .into_iter()
            .filter(|path| !paths.contains_key(path) && self.is_made(path, self.with_files()))
            .collect();
        made.iter().for_each(|path| _ = self.hold(path, Care::Loose, None, None));
    }
}
