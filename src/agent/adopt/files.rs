//! A predecessor's files, and the originals that can be read out of them.

use anyhow::Result;

use super::Heir;
use crate::agent::desired::{appended, by_name, source_key};
use crate::agent::os::fetch;
use crate::agent::state::{Enforcement, FsEntry, ManagedPath};
use crate::ignition::{Entry, sha256};
use crate::plan::declared::{Part, PathSpec};

impl Heir<'_> {
    pub(super) fn path(&mut self, written: &str, declaration: &PathSpec) -> Result<()> {
        if let Some((table, parts)) = appended(written, declaration) {
            self.without(self.root.bytes(written)?.unwrap_or_default(), parts);
            for part in parts {
                let sha256 = match part {
                    Part::Inline(digest) => Some(&digest.sha256),
                    Part::Remote(resource) => self.ledger.fetched.get(&source_key(resource)),
                };
                let text = sha256
                    .and_then(|sha256| self.store.bytes(sha256).ok())
                    .unwrap_or_default();
                self.ledger
                    .holdings
                    .accounts
                    .appended
                    .extend(by_name(table, &text));
            }
            return Ok(());
        }
        let path = self.view.locate(written)?;
        let entry = Entry::Path(written.to_owned());
        let found = self.view.disk(&path)?;
        let copy = self.view.vendor(&path)?;
        match (declaration, &found) {
            (PathSpec::Absent, _) => Ok(()),
            (PathSpec::Link { target, .. }, _) => {
                self.written(&path, &entry, found.target() == Some(target))
            }
            (PathSpec::Directory { .. }, FsEntry::Directory(_)) => {
                let is_kept = !self.is_made(&path, self.with_files()) && !copy.is_directory();
                self.hold(
                    &path,
                    Enforcement::Guarded,
                    Some(&entry),
                    is_kept.then_some(found),
                )
            }
            (
                PathSpec::File {
                    contents: Some(first),
                    append,
                    ..
                },
                _,
            ) => {
                let rest = match found.sha256() {
                    Some(sha256) if append.is_empty() => Some(sha256.to_owned()),
                    Some(sha256) => self
                        .without(self.store.bytes(sha256)?, append)
                        .map(|rest| self.store.stage_bytes(rest)),
                    None => None,
                };
                let is_as_declared = rest.is_some_and(|sha256| self.is(first, &sha256, true));
                self.written(&path, &entry, is_as_declared)
            }
            (
                PathSpec::File { append, .. },
                FsEntry::File {
                    sha256: Some(found),
                    access,
                    ..
                },
            ) => {
                let is_made = self.is_made(&path, self.with_files());
                let rest = if append.is_empty() {
                    None
                } else {
                    Some(self.store.bytes(found)?)
                };
                let rest = rest.map(|whole| {
                    self.store
                        .stage_bytes(self.without(whole.clone(), append).unwrap_or(whole))
                });
                let access = if let FsEntry::File { access, .. } = copy {
                    access
                } else {
                    *access
                };
                let is_known = rest.is_some() && rest.as_deref() == copy.sha256()
                    || is_made && rest.as_ref().is_none_or(|rest| *rest == sha256(&[]));
                let original = FsEntry::File {
                    sha256: rest.clone(),
                    access,
                    attributes: [].into(),
                };
                self.hold(
                    &path,
                    Enforcement::Guarded,
                    Some(&entry),
                    (!is_known).then_some(original),
                )?;
                if let (
                    None,
                    Some(ManagedPath {
                        node: FsEntry::File { sha256, .. },
                        ..
                    }),
                ) = (rest, self.ledger.holdings.paths.get_mut(&path))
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
        let is_it = (trusts || hash.is_some())
            && fetch::matches_hash(self.store, sha256, hash).unwrap_or(false);
        self.ledger
            .fetched
            .extend(is_it.then(|| (source_key(resource), sha256.to_owned())));
        is_it
    }

    /// The bytes without the parts that were appended to them, each of which is then at hand too.
    fn without(&mut self, mut bytes: Vec<u8>, parts: &[Part]) -> Option<Vec<u8>> {
        for part in parts.iter().rev() {
            let size = if let Part::Inline(digest) = part {
                usize::try_from(digest.size).ok()
            } else {
                None
            };
            // Lines may have been added since, so it is looked for at each line's start too.
            let line_starts = (0..bytes.len())
                .rev()
                .filter(|start| *start == 0 || bytes[start - 1] == b'\n');
            let starts: Vec<usize> = size
                .and_then(|size| bytes.len().checked_sub(size))
                .into_iter()
                .chain(line_starts.take(1000))
                .collect();
            let range = starts
                .into_iter()
                .map(|start| start..size.map_or(bytes.len(), |size| start + size))
                .find(|range| {
                    bytes.get(range.clone()).is_some_and(|piece| {
                        self.is(part, &self.store.stage_bytes(piece.to_vec()), false)
                    })
                })?;
            bytes.drain(range);
        }
        Some(bytes)
    }
}
