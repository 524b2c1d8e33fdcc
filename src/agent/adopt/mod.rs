//! Starts the ledger of a machine that has a config already: from Ignition, or from upstream's agents.
//!
//! None of them left a full record of what was there before. The vendor's copies stand in for it, and
//! after Ignition the files' times of birth tell what it made.

mod accounts;
mod files;
mod units;

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};

use super::desired::units::DIRECTORY;
use super::desired::{Layout, Supply};
use super::os::deployments::Deployment;
use super::os::{Root, Store, join};
use super::state::{AppliedState, Arrears, Enforcement, FsEntry, ManagedPath, key};
use super::update::system;
use crate::api::mcs_compat;
use crate::boot::installer::INSTALLED_ARGUMENTS;
use crate::boot::provisioned;
use crate::ignition::Entry;
use crate::model::{HOST_RECORD_PATH, RECORD_PATH};
use crate::plan::declared::{PathSpec, Revision};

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
        anyhow!(
            "{path} cannot be read: {why}; mend it, or move it away to have the machine adopted as it is"
        )
    };
    for path in [
        join(DAEMON, "currentconfig"),
        mcs_compat::WHOLE_CONFIG.to_owned(),
    ] {
        if let Some(bytes) = root.bytes(&path)? {
            let rendered = mcs_compat::DIALECT
                .read_stored(&String::from_utf8_lossy(&bytes))
                .map_err(|why| unreadable(&path, why))?;
            return Ok(Some((
                Revision::of(&rendered),
                if path.starts_with(DAEMON) {
                    Predecessor::Daemon
                } else {
                    Predecessor::Ignition
                },
            )));
        }
    }
    let read = |path| {
        root.bytes(path)?
            .map(|it| provisioned::read(&it).map_err(|why| unreadable(path, why)))
            .transpose()
    };
    let Some(pools) = read(RECORD_PATH)? else {
        return Ok(None);
    };
    Ok(Some((
        read(HOST_RECORD_PATH)?
            .into_iter()
            .fold(pools, provisioned::joined),
        Predecessor::Ignition,
    )))
}

struct Heir<'a> {
    root: &'a Root,
    store: &'a Store,
    /// Of the machine as it is.
    view: Layout<'a>,
    predecessor: Predecessor,
    /// When Ignition wrote its first file.
    began: Option<SystemTime>,
    ledger: AppliedState,
}

pub(super) fn ledger(
    root: &Root,
    store: &Store,
    revision: Revision,
    predecessor: Predecessor,
    booted: Option<&Deployment>,
) -> Result<AppliedState> {
    let declared = revision.declared().map_err(|fault| anyhow!(fault))?;
    let nothing = AppliedState::default();
    let view = Layout::new(root, store, &nothing, None);
    let written = declared.paths.iter().filter(|(_, it)| {
        matches!(
            it,
            PathSpec::File {
                contents: Some(_),
                ..
            } | PathSpec::Link { is_hard: false, .. }
        )
    });
    let texts = declared
        .units
        .iter()
        .filter(|(_, unit)| unit.contents.is_some())
        .map(|(name, _)| name.clone());
    let texts = texts
        .chain(
            declared
                .dropins
                .keys()
                .map(|(unit, name)| format!("{unit}.d/{name}")),
        )
        .map(|name| join(DIRECTORY, &name));
    let paths = written
        .map(|(path, _)| path.clone())
        .chain(texts)
        .chain([RECORD_PATH, mcs_compat::WHOLE_CONFIG].map(str::to_owned));
    let began = paths
        .filter(|_| predecessor == Predecessor::Ignition)
        .filter_map(|path| root.birth_time(&view.locate(&path).ok()?))
        .min();
    let mut heir = Heir {
        root,
        store,
        view,
        predecessor,
        began,
        ledger: AppliedState::default(),
    };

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
    let applied = if predecessor == Predecessor::Ignition {
        declared.system.ignitions_arguments
    } else {
        usize::MAX
    };
    changes.added_arguments = declared
        .system
        .kernel_arguments
        .iter()
        .take(applied)
        .cloned()
        .collect();
    let installed = root
        .text(INSTALLED_ARGUMENTS)
        .filter(|_| predecessor == Predecessor::Ignition)
        .unwrap_or_default();
    changes
        .added_arguments
        .extend(installed.lines().map(str::to_owned));
    if root.kernel_arguments().is_none() {
        changes.removed_arguments = declared.system.unwanted_arguments.clone();
    }
    if let Some(booted) = booted.filter(|_| predecessor == Predecessor::Daemon) {
        let kernel = system::kernel_packages(declared.system.kernel_type)
            .iter()
            .map(|package| (*package).to_owned());
        changes.packages = system::extension_packages(&declared.system)
            .into_iter()
            .chain(kernel)
            .filter(|it| booted.packages.contains(it))
            .collect();
    }
    // What is there is taken for what the revision asks, so that the two differ only where something has drifted.
    let laid = Layout::new(root, store, &ledger, None).of(&declared, &Supply::default(), &[]);
    for (path, held) in &mut ledger.holdings.paths {
        laid.paths
            .get(path)
            .inspect(|wanted| held.clone_from(wanted));
    }
    ledger.deployment = booted.map(|booted| booted.id.clone());
    ledger.arrears = (predecessor == Predecessor::Ignition).then_some(Arrears::FirstBoot);
    ledger.revision = Some(revision);
    Ok(ledger)
}

impl Heir<'_> {
    fn hold(
        &mut self,
        path: &str,
        care: Enforcement,
        entry: Option<&Entry>,
        original: Option<FsEntry>,
    ) -> Result<()> {
        let held = ManagedPath {
            node: self.view.disk(path)?,
            care,
            entry: entry.map(key).unwrap_or_default(),
            original,
        };
        self.ledger.holdings.paths.insert(path.to_owned(), held);
        Ok(())
    }

    fn is_made(&self, path: &str, since: Option<SystemTime>) -> bool {
        let is_young = self
            .root
            .birth_time(path)
            .zip(since)
            .is_some_and(|(birth, since)| birth >= since);
        is_young
            && path.matches('/').count() > 1
            && !STANDARD.contains(&path)
            && self
                .view
                .vendor(path)
                .is_ok_and(|copy| copy == FsEntry::Absent)
    }

    fn with_files(&self) -> Option<SystemTime> {
        self.began?.checked_sub(BEFORE_FILES)
    }

    /// If the image had no lock file, the first of the shadow tools made it.
    fn with_accounts(&self) -> Option<SystemTime> {
        self.began?.checked_sub(BEFORE_ACCOUNTS).max(
            self.root
                .birth_time("/etc/.pwd.lock")
                .filter(|birth| Some(*birth) <= self.began),
        )
    }

    /// Holds a file that the predecessor wrote whole. With only the Node's word for it, the contents must bear that out.
    fn written(&mut self, path: &str, entry: &Entry, is_as_declared: bool) -> Result<()> {
        let backup = self.view.disk(&format!("{DAEMON}/orig{path}.mcdorig"))?;
        let has_twin = self.root.is_ostree() && self.view.vendor(path)? != FsEntry::Absent;
        let original = Some(backup).filter(|backup| {
            self.predecessor == Predecessor::Daemon && *backup != FsEntry::Absent && !has_twin
        });
        if is_as_declared || self.predecessor != Predecessor::Hearsay {
            self.hold(path, Enforcement::Guarded, Some(entry), original)
        } else {
            Ok(())
        }
    }

    fn parents(&mut self) {
        let paths = &self.ledger.holdings.paths;
        let present = paths
            .iter()
            .filter(|(_, held)| held.node != FsEntry::Absent)
            .map(|(path, _)| path);
        let above: BTreeSet<String> = present
            .flat_map(|path| {
                path.match_indices('/')
                    .skip(1)
                    .map(|(end, _)| path[..end].to_owned())
            })
            .collect();
        let made: Vec<String> = above
            .into_iter()
            .filter(|path| !paths.contains_key(path) && self.is_made(path, self.with_files()))
            .collect();
        made.iter()
            .for_each(|path| _ = self.hold(path, Enforcement::Loose, None, None));
    }
}
