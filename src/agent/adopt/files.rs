//! Adopts a config's files, directories and links.
//!
//! A revision has only the hashes of a file's parts: its `contents` and each item of its `append`.
//! So the parts are cut out of the file on the disk and staged in the store. If an entry only
//! appends, what remains is the original.

use anyhow::Result;

use super::Adopter;
use crate::agent::desired::{appended_table, lines_by_account, source_key};
use crate::agent::os::fetch;
use crate::agent::state::{Enforcement, FsEntry};
use crate::ignition::{Entry, sha256};
use crate::plan::desired_state::{ContentPart, PathSpec};

/// How many lines from the end of a file an appended part is searched for.
const MAX_SEARCHED_LINES: usize = 1000;

/// What a remote part matches if the config gives no hash for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unverified {
    MatchesAnything,
    MatchesNothing,
}

impl Adopter<'_> {
    pub(super) fn adopt_path(&mut self, config_path: &str, spec: &PathSpec) -> Result<()> {
        if let Some((table, parts)) = appended_table(config_path, spec) {
            return self.adopt_account_lines(config_path, table, parts);
        }
        let path = self.view.resolve_parent(config_path)?;
        let entry = Entry::Path(config_path.to_owned());
        let found = self.view.on_disk(&path)?;
        let vendor_copy = self.view.vendor_copy(&path)?;
        match spec {
            PathSpec::Absent => Ok(()),
            PathSpec::Link { target, .. } => {
                self.manage_written(&path, &entry, found.target() == Some(target))
            }
            PathSpec::Directory { .. } if found.is_directory() => {
                let is_created = self.was_created_since(&path, self.files_start());
                let is_local = !is_created && !vendor_copy.is_directory();
                let original = is_local.then_some(found);
                self.manage(&path, Enforcement::Exact, Some(&entry), original)
            }
            PathSpec::Directory { .. } => Ok(()),
            PathSpec::File {
                contents: Some(contents),
                append,
                ..
            } => {
                let matches_config = self.file_matches(&found, contents, append)?;
                self.manage_written(&path, &entry, matches_config)
            }
            PathSpec::File { append, .. } => {
                self.adopt_modified_file(&path, &entry, append, &found, &vendor_copy)
            }
        }
    }

    /// Records the lines that the config has appended to an account file, such as `/etc/group`.
    fn adopt_account_lines(
        &mut self,
        path: &str,
        table: &str,
        parts: &[ContentPart],
    ) -> Result<()> {
        let bytes = self.root.bytes(path)?.unwrap_or_default();
        // This stages the parts that it finds. What remains is not needed.
        self.remove_appended(bytes, parts);
        for part in parts {
            let sha256 = match part {
                ContentPart::Inline(digest) => Some(&digest.sha256),
                ContentPart::Remote(resource) => self.applied.fetched.get(&source_key(resource)),
            };
            if let Some(sha256) = sha256
                && let Ok(text) = self.store.bytes(sha256)
            {
                let appended = &mut self.applied.managed.accounts.appended;
                appended.extend(lines_by_account(table, &text));
            }
        }
        Ok(())
    }

    /// Returns true if `found` is a file that consists of `contents` and the appended parts.
    fn file_matches(
        &mut self,
        found: &FsEntry,
        contents: &ContentPart,
        append: &[ContentPart],
    ) -> Result<bool> {
        let Some(sha256) = found.sha256() else {
            return Ok(false);
        };
        let mut sha256 = sha256.to_owned();
        if !append.is_empty() {
            let Some(rest) = self.remove_appended(self.store.bytes(&sha256)?, append) else {
                return Ok(false);
            };
            sha256 = self.store.stage_bytes(rest);
        }
        Ok(self.identify_part(contents, &sha256, Unverified::MatchesAnything))
    }

    /// Adopts a file whose entry has no `contents`, and so only appends or sets permissions.
    fn adopt_modified_file(
        &mut self,
        path: &str,
        entry: &Entry,
        append: &[ContentPart],
        found: &FsEntry,
        vendor_copy: &FsEntry,
    ) -> Result<()> {
        let FsEntry::File {
            sha256: Some(found_sha256),
            access: found_permissions,
            ..
        } = found
        else {
            return Ok(());
        };
        let is_created = self.was_created_since(path, self.files_start());
        let original_sha256 = if append.is_empty() {
            None
        } else {
            let whole = self.store.bytes(found_sha256)?;
            let rest = self.remove_appended(whole.clone(), append);
            Some(self.store.stage_bytes(rest.unwrap_or(whole)))
        };
        // No original is saved if the vendor's copy can stand for it, or if there was none.
        let needs_original = match original_sha256.as_deref() {
            Some(original) => {
                let was_absent = is_created && original == sha256(&[]);
                vendor_copy.sha256() != Some(original) && !was_absent
            }
            None => !is_created,
        };
        let original_permissions = match vendor_copy {
            FsEntry::File { access, .. } => *access,
            _ => *found_permissions,
        };
        let original = needs_original.then(|| FsEntry::File {
            sha256: original_sha256,
            access: original_permissions,
            attributes: [].into(),
        });
        self.manage(path, Enforcement::Exact, Some(entry), original)?;

        // If nothing is appended, the contents are not managed.
        if append.is_empty()
            && let Some(record) = self.applied.managed.paths.get_mut(path)
            && let FsEntry::File { sha256, .. } = &mut record.wanted
        {
            *sha256 = None;
        }
        Ok(())
    }

    /// Returns true if the staged contents are this part's. A remote part that matches is recorded
    /// as downloaded.
    fn identify_part(&mut self, part: &ContentPart, sha256: &str, unverified: Unverified) -> bool {
        let resource = match part {
            ContentPart::Inline(digest) => return digest.sha256 == sha256,
            ContentPart::Remote(resource) => resource,
        };
        let is_match = match resource["verification"]["hash"].as_str() {
            Some(hash) => fetch::matches_hash(self.store, sha256, Some(hash)).unwrap_or(false),
            None => unverified == Unverified::MatchesAnything,
        };
        if is_match {
            let fetched = &mut self.applied.fetched;
            fetched.insert(source_key(resource), sha256.to_owned());
        }
        is_match
    }

    /// Returns a file's bytes without the appended parts, and stages each part. Returns None if a
    /// part is not found.
    fn remove_appended(&mut self, mut bytes: Vec<u8>, parts: &[ContentPart]) -> Option<Vec<u8>> {
        for part in parts.iter().rev() {
            let range = self.find_part(&bytes, part)?;
            bytes.drain(range);
        }
        Some(bytes)
    }

    /// Looks for a part at the end of a file. Lines may have been added since, so it also looks at
    /// the start of each of the last lines. A remote part has no known size, and must end the file.
    fn find_part(&mut self, bytes: &[u8], part: &ContentPart) -> Option<std::ops::Range<usize>> {
        let size = match part {
            ContentPart::Inline(digest) => usize::try_from(digest.size).ok(),
            ContentPart::Remote(_) => None,
        };
        let start_if_last = size.and_then(|size| bytes.len().checked_sub(size));
        let line_starts = (0..bytes.len())
            .rev()
            .filter(|start| *start == 0 || bytes[start - 1] == b'\n')
            .take(MAX_SEARCHED_LINES);
        for start in start_if_last.into_iter().chain(line_starts) {
            let end = size.map_or(bytes.len(), |size| start.saturating_add(size));
            let Some(candidate) = bytes.get(start..end) else {
                continue;
            };
            let sha256 = self.store.stage_bytes(candidate.to_vec());
            if self.identify_part(part, &sha256, Unverified::MatchesNothing) {
                return Some(start..end);
            }
        }
        None
    }
}
