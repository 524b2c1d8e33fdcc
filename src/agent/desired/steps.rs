//! From what is wanted and what is on the disk to the steps between them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::{KEYS, Layout};
use crate::agent::os::watch::Interest;
use crate::agent::os::{join, split};
use crate::agent::state::{AccountLine, Accounts, Enforcement, FsEntry, ManagedPath, Step};
use crate::document::quoted;
use crate::ignition::{Entry, sha256};

#[derive(Default)]
pub(in crate::agent) struct Laid {
    pub paths: BTreeMap<String, ManagedPath>,
    pub accounts: Accounts,
    pub fetched: BTreeMap<String, String>,
    pub steps: BTreeMap<String, Step>,
    pub lines: Vec<AccountLine>,
    /// The keys of the entries that the steps and lines are for.
    pub touched: BTreeSet<String>,
    /// Those among them that the config has.
    pub entries: Vec<Entry>,
    /// Versions of files that are not the config's and would be lost, with the SHA-256 of each.
    pub displaced: BTreeMap<String, String>,
    pub notes: Vec<String>,
    /// By the key of the user's entry, what cannot be done in a home. It stays owed, and stops nothing else.
    pub lapses: BTreeMap<String, String>,
    /// The paths whose change has to wait. The ledger keeps what it had for them, so that the change is planned again.
    postponed: BTreeSet<String>,
    /// With any of these, the steps are only those that can be taken all the same.
    pub faults: Vec<String>,
    pub interest: Interest,
}

impl Layout<'_> {
    pub(super) fn finish(mut self) -> Laid {
        let ledger = &self.ledger.holdings.paths;
        let mut wanted: Vec<_> = self
            .wanted
            .iter()
            .map(|(path, held)| (path.clone(), held.clone()))
            .collect();
        // What a faulty entry holds must not be taken for having left the config.
        let is_whole = self.laid.faults.is_empty();
        // A directory comes after all that is in it, and a hard link after its target.
        let dropped = ledger
            .iter()
            .rev()
            .filter(|(path, _)| is_whole && !self.wanted.contains_key(*path));
        for (path, held) in dropped.collect::<Vec<_>>() {
            if self.must_undo_later(path, held) {
                self.laid.postponed.insert(path.clone());
                continue;
            }
            let step = self.undoing(path, held);
            self.take(path, held, step);
        }
        wanted.reverse();
        wanted.sort_by_key(|(_, held)| {
            (
                matches!(held.node, FsEntry::Hard(_)),
                held.node != FsEntry::Absent,
            )
        });
        for (path, held) in &wanted {
            let step = self.doing(path, held);
            self.take(path, held, step);
        }
        let mut laid = self.laid;
        laid.paths = self.wanted;
        for path in &laid.postponed {
            match ledger.get(path) {
                Some(held) => laid.paths.insert(path.clone(), held.clone()),
                None => laid.paths.remove(path),
            };
        }
        if !laid.faults.is_empty() {
            ledger.iter().for_each(|(path, held)| {
                _ = laid
                    .paths
                    .entry(path.clone())
                    .or_insert_with(|| held.clone())
            });
            laid.fetched.extend(self.ledger.fetched.clone());
        }
        laid.entries = self
            .entries
            .into_iter()
            .filter(|(key, _)| laid.touched.contains(key))
            .map(|(_, entry)| entry)
            .collect();
        laid.interest
            .paths
            .extend(self.seen.into_inner().into_keys());
        laid.interest.listed_directories = self.listed.into_inner();
        laid
    }

    /// Whether a path that has left the config cannot be put back yet, and must not be forgotten.
    fn must_undo_later(&self, path: &str, held: &ManagedPath) -> bool {
        let below = join(path, "");
        let holds_postponed = self
            .laid
            .postponed
            .iter()
            .any(|postponed| postponed.starts_with(&below));
        // A home that is missing may only be unmounted, and would come back with the revoked keys in it.
        let home = path
            .strip_suffix(KEYS)
            .map(|home| home.trim_end_matches('/'));
        let is_out_of_sight = held.entry.starts_with("user:")
            && home.is_some_and(|home| self.disk(home).is_ok_and(|found| found == FsEntry::Absent));
        holds_postponed || is_out_of_sight
    }

    fn take(&mut self, path: &str, held: &ManagedPath, after: Result<Option<FsEntry>>) {
        match after.and_then(|after| after.map(|after| self.step(path, held, after)).transpose()) {
            Ok(None) => {}
            Ok(Some(step)) => {
                let ours = match self.ledger.holdings.paths.get(path) {
                    Some(held) => Some(held.node.clone()),
                    // The vendor's copy stands in for this original, and lacks what was edited here.
                    None => self.vendor(path).ok().filter(|_| held.original.is_none()),
                };
                let is_foreign = |found: &&str| {
                    ours.as_ref()
                        .is_some_and(|ours| ours.sha256() != Some(found))
                        && step.after.sha256() != Some(found)
                        && *found != sha256(&[])
                };
                self.laid.displaced.extend(
                    step.before
                        .sha256()
                        .filter(is_foreign)
                        .map(|found| (path.to_owned(), found.to_owned())),
                );
                self.laid.touched.insert(held.entry.clone());
                self.laid.steps.insert(path.to_owned(), step);
            }
            Err(error) if held.entry.starts_with("user:") => {
                let lapse = format!("{} cannot be changed yet: {error:#}", quoted(path));
                self.laid.lapses.entry(held.entry.clone()).or_insert(lapse);
                self.laid.postponed.insert(path.to_owned());
            }
            Err(error) => self
                .laid
                .faults
                .push(format!("path {}: {error:#}", quoted(path))),
        }
    }

    fn step(&self, path: &str, held: &ManagedPath, after: FsEntry) -> Result<Step> {
        let mut before = self.found(path)?;
        match (&mut before, &after) {
            (FsEntry::Special, _) => bail!("the machine has a device, a socket or a pipe there"),
            (FsEntry::Directory(_), after)
                if !after.is_directory() && !self.will_be_empty(path)? =>
            {
                bail!(
                    "the machine has a directory there that holds other files; move them away first"
                )
            }
            // Contents that are not ours may change at any time, and may be large.
            (FsEntry::File { sha256, .. }, FsEntry::File { sha256: None, .. }) => *sha256 = None,
            _ => {}
        }
        let is_read_only =
            self.is_ostree && path.starts_with("/usr/") || self.root.is_read_only(path);
        // An open update may have made this very change while the path could still be written.
        let is_made = self.undone.is_some() && self.look(path)?.satisfies(&after);
        if is_read_only && !is_made {
            let advice = if held.entry.starts_with("user:") {
                ""
            } else {
                "; put it below /etc or /var"
            };
            bail!("it is read-only on this machine{advice}");
        }
        Ok(Step { before, after })
    }

    /// The disk does not tell a hard link from a file, but the ledger does.
    fn found(&self, path: &str) -> Result<FsEntry> {
        let found = self.disk(path)?;
        let is_open = self
            .undone
            .is_some_and(|journal| journal.steps.contains_key(path));
        Ok(
            match self.ledger.holdings.paths.get(path).map(|held| &held.node) {
                Some(held @ FsEntry::Hard(target))
                    if !is_open && self.root.is_same_file(path, target) =>
                {
                    held.clone()
                }
                _ => found,
            },
        )
    }

    fn will_be_empty(&self, directory: &str) -> Result<bool> {
        let is_gone = |path: String| {
            Ok(self
                .laid
                .steps
                .get(&path)
                .map_or_else(|| self.disk(&path), |step| Ok(step.after.clone()))?
                == FsEntry::Absent)
        };
        let mut gone = self
            .names(directory)?
            .into_iter()
            .map(|name| is_gone(join(directory, &name)));
        gone.find(|is_gone| !matches!(is_gone, Ok(true)))
            .unwrap_or(Ok(true))
    }

    fn doing(&mut self, path: &str, wanted: &ManagedPath) -> Result<Option<FsEntry>> {
        let found = self.found(path)?;
        let held = self.ledger.holdings.paths.get(path);
        let mut node = wanted.node.clone();
        if let FsEntry::File {
            sha256: sha256 @ None,
            ..
        } = &mut node
        {
            // Contents that a config has given until now go back to the original's, and are then the machine's own.
            if held.is_some_and(|held| !matches!(held.node, FsEntry::File { sha256: None, .. })) {
                *sha256 = Some(
                    self.base(path)?
                        .sha256()
                        .map_or_else(|| self.store.stage_bytes(Vec::new()), str::to_owned),
                );
            }
            if let Some(ManagedPath {
                original: Some(FsEntry::File { sha256, .. }),
                ..
            }) = self.wanted.get_mut(path)
            {
                *sha256 = None;
            }
        }
        let is_there = match &node {
            FsEntry::Hard(target) => {
                let is_rewritten =
                    self.laid.steps.get(target).is_some_and(|step| {
                        !matches!(step.after, FsEntry::File { sha256: None, .. })
                    });
                !is_rewritten
                    && (found == node || held.is_none() && self.root.is_same_file(path, target))
            }
            node => found.satisfies(node),
        };
        let is_news = held.is_none_or(|held| held.node != wanted.node);
        let is_needed = match wanted.care {
            Enforcement::Guarded => true,
            Enforcement::Loose => {
                is_news || std::mem::discriminant(&found) != std::mem::discriminant(&node)
            }
            Enforcement::Seed => {
                is_news && found.satisfies(held.map_or(&FsEntry::Absent, |held| &held.node))
            }
        };
        Ok((is_needed && !is_there).then_some(node))
    }

    fn undoing(&mut self, path: &str, held: &ManagedPath) -> Result<Option<FsEntry>> {
        let found = self.found(path)?;
        let mut original = self.base(path)?;
        if let (FsEntry::File { sha256: None, .. }, FsEntry::File { sha256, .. }) =
            (&held.node, &mut original)
        {
            *sha256 = None;
        }
        // Something above it is no directory any more, so the path names nothing.
        let mut above = std::iter::successors(Some(split(path).0), |path| {
            (*path != "/").then(|| split(path).0)
        });
        let is_cut_off = above
            .any(|path| !matches!(self.now(path), Ok(FsEntry::Directory(_) | FsEntry::Absent)));
        if found.satisfies(&original)
            || held.care == Enforcement::Seed && !found.satisfies(&held.node)
        {
            return Ok(None);
        }
        let has_been_filled = matches!(held.node, FsEntry::File { sha256: None, .. })
            && found.sha256().is_some_and(|found| found != sha256(&[]));
        let obstacle = match &found {
            _ if is_cut_off && original != FsEntry::Absent => {
                Some("is not restored, since its directory is gone")
            }
            FsEntry::Special => Some("stays, since it has become a device, a socket or a pipe"),
            FsEntry::Directory(_) if !original.is_directory() && !self.will_be_empty(path)? => {
                Some("stays, since it holds other files")
            }
            _ if has_been_filled && original == FsEntry::Absent => {
                Some("stays, since something has written to it")
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            self.laid
                .notes
                .extend((!held.entry.is_empty()).then(|| format!("{} {obstacle}", quoted(path))));
            self.laid.displaced.extend(
                original
                    .sha256()
                    .map(|sha256| (path.to_owned(), sha256.to_owned())),
            );
            return Ok(None);
        }
        if held.original.is_none()
            && original == FsEntry::Absent
            && found.sha256().is_some()
            && !self.is_ostree
        {
            self.laid.notes.push(format!(
                "{} is removed, since no original of it is known",
                quoted(path)
            ));
        }
        Ok(Some(original))
    }
}
