//! Files, directories and links.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Layout, Tables, appended};
use crate::agent::os::fetch;
use crate::agent::state::{Enforcement, FsEntry, Permissions};
use crate::document::quoted;
use crate::ignition::schema::{self, Resource};
use crate::ignition::{Entry, canonical_json, list, sha256};
use crate::model::Content;
use crate::plan::declared::{self, DesiredState, Digest, Part, PathSpec};

/// What a rendered config has and its canonical form has not.
#[derive(Default)]
pub(in crate::agent) struct Supply {
    pub inline: HashMap<String, Arc<[u8]>>,
    /// What an earlier plan has fetched, as in the ledger.
    pub fetched: BTreeMap<String, String>,
    /// By a file's path, its contents and then what is appended. Inline ones are left out.
    remote: HashMap<String, Vec<Option<Resource>>>,
    settings: Option<schema::Ignition>,
}

impl Supply {
    pub fn of(content: &Content) -> Self {
        let parts = |file: &schema::File| {
            let all = file
                .contents
                .iter()
                .filter(|contents| contents.source.is_some())
                .chain(list(&file.append));
            let is_remote = |part: &&Resource| {
                !crate::ignition::data_url::is_data_url(part.source.as_deref().unwrap_or_default())
            };
            (
                file.path.clone(),
                all.map(|part| Some(part).filter(is_remote).cloned())
                    .collect(),
            )
        };
        Self {
            inline: content
                .inline_contents()
                .into_iter()
                .map(|(sha256, bytes)| (sha256, bytes.into()))
                .collect(),
            fetched: BTreeMap::new(),
            remote: content.ignition.files().iter().map(parts).collect(),
            settings: Some(content.ignition.schema.ignition.clone()),
        }
    }
}

/// A source is fetched again only when this changes.
pub(in crate::agent) fn source_key(resource: &Value) -> String {
    sha256(canonical_json(resource.clone()).as_bytes())
}

impl Layout<'_> {
    pub(super) fn lay_files(&mut self, declared: &DesiredState, supply: &Supply) {
        // As in Ignition: the shallowest first, and hard links last.
        let mut all: Vec<_> = declared
            .paths
            .iter()
            .filter(|(path, it)| appended(path, it).is_none())
            .collect();
        all.sort_by_key(|(path, it)| {
            (
                matches!(it, PathSpec::Link { is_hard: true, .. }),
                path.matches('/').count(),
            )
        });
        let mut taken = BTreeSet::new();
        let tables = self.tables_as_laid();
        for (written, declaration) in all {
            let entry = Entry::Path(written.clone());
            self.attempt(&entry, |layout| {
                let mut path = layout.locate(written)?;
                // Such as /opt, where it is a link into /var.
                if matches!(declaration, PathSpec::Directory { overwrite: false, .. }) {
                    path = layout.follow(&path)?;
                }
                ensure!(taken.insert(path.clone()), "another entry leads to {} too", quoted(&path));
                // Such a file may be a log: large, and written to all the time.
                let has_no_contents =
                    matches!(declaration, PathSpec::File { contents: None, append, .. } if append.is_empty());
                let had_none = layout
                    .ledger
                    .holdings
                    .paths
                    .get(&path)
                    .is_none_or(|held| matches!(held.node, FsEntry::File { sha256: None, .. }));
                layout
                    .laid
                    .interest
                    .contents_ignored
                    .extend((has_no_contents && had_none && !layout.wanted.contains_key(&path)).then(|| path.clone()));
                let (node, is_built_on) = layout.node_for(&path, written, declaration, supply, &tables)?;
                // useradd and passwd write these too, which is no drift.
                let care = if Tables::is_one(&path) { Enforcement::Loose } else { Enforcement::Guarded };
                layout.want_built_on(is_built_on, &path, node, care, Some(&entry))
            });
        }
    }

    /// Also says whether the node takes anything from what was there.
    fn node_for(
        &mut self,
        path: &str,
        written: &str,
        declaration: &PathSpec,
        supply: &Supply,
        tables: &Result<Tables>,
    ) -> Result<(FsEntry, bool)> {
        let over = |base: Permissions, access: &declared::Access| {
            let tables = || {
                tables
                    .as_ref()
                    .map_err(|error| anyhow::anyhow!("{error:#}"))
            };
            let uid = access
                .user
                .name
                .as_deref()
                .map(|name| tables()?.uid(name))
                .transpose()?
                .or(access.user.id);
            let gid = access
                .group
                .name
                .as_deref()
                .map(|name| tables()?.gid(name))
                .transpose()?
                .or(access.group.id);
            let mode = access.mode.map_or(base.mode, |mode| mode & 0o7777);
            anyhow::Ok(Permissions {
                mode,
                uid: uid.unwrap_or(base.uid),
                gid: gid.unwrap_or(base.gid),
            })
        };
        Ok(match declaration {
            PathSpec::Absent => (FsEntry::Absent, false),
            PathSpec::Link {
                target,
                is_hard: false,
                access,
            } => (
                FsEntry::Link {
                    target: target.clone(),
                    access: over(Permissions::roots(0o777), access)?,
                },
                false,
            ),
            PathSpec::Link { target, .. } => {
                let target = self.locate(target)?;
                ensure!(
                    matches!(self.now(&target)?, FsEntry::File { .. } | FsEntry::Hard(_)),
                    "its target {} is not a file",
                    quoted(&target)
                );
                (FsEntry::Hard(target), false)
            }
            PathSpec::Directory { access, overwrite } => match self.now(path)? {
                FsEntry::Directory(base) => (FsEntry::Directory(over(base, access)?), true),
                found if found == FsEntry::Absent || *overwrite => (
                    FsEntry::Directory(over(Permissions::roots(0o755), access)?),
                    false,
                ),
                _ => bail!("the machine has a file there; set `overwrite` to replace it"),
            },
            PathSpec::File {
                contents,
                append,
                access,
            } => {
                let (mut parts, base) = match self.now(path)? {
                    _ if contents.is_some() => (Vec::new(), Permissions::roots(0o644)),
                    FsEntry::Absent => (Vec::new(), Permissions::roots(0o644)),
                    // Until now the contents were the machine's own, so they are the original's.
                    FsEntry::File {
                        sha256: None,
                        access,
                        ..
                    } => (
                        self.disk(path)?
                            .sha256()
                            .map(str::to_owned)
                            .into_iter()
                            .collect(),
                        access,
                    ),
                    FsEntry::File {
                        sha256: Some(sha256),
                        access,
                        ..
                    } => (vec![sha256], access),
                    _ => {
                        bail!(
                            "the machine has no regular file there, and the entry has no contents to replace it with"
                        )
                    }
                };
                for (index, part) in contents.iter().chain(append).enumerate() {
                    parts.push(self.part(part, supply, written, index)?);
                }
                let is_ours =
                    contents.is_some() || !append.is_empty() || self.wanted.contains_key(path);
                let sha256 = is_ours.then(|| self.joined(parts)).transpose()?;
                (
                    FsEntry::File {
                        sha256,
                        access: over(base, access)?,
                        attributes: [].into(),
                    },
                    contents.is_none(),
                )
            }
        })
    }

    pub(super) fn inline(&self, digest: &Digest) -> Result<String> {
        ensure!(
            self.store.has(&digest.sha256),
            "there is no copy of its contents"
        );
        Ok(digest.sha256.clone())
    }

    pub(super) fn part(
        &mut self,
        part: &Part,
        supply: &Supply,
        path: &str,
        index: usize,
    ) -> Result<String> {
        let resource = supply
            .remote
            .get(path)
            .and_then(|all| all.get(index)?.as_ref());
        let declaration = match part {
            Part::Inline(digest) => return self.inline(digest),
            Part::Remote(declaration)
                if declaration["source"].as_str().is_none_or(str::is_empty) =>
            {
                return Ok(self.store.stage_bytes(Vec::new()));
            }
            Part::Remote(declaration) => declaration,
        };
        let key = source_key(declaration);
        let known = [&self.laid.fetched, &self.ledger.fetched, &supply.fetched]
            .into_iter()
            .filter_map(|all| all.get(&key))
            .find(|sha256| self.store.has(sha256));
        let sha256 = match (known, resource.zip(supply.settings.as_ref())) {
            (Some(sha256), _) => sha256.clone(),
            (None, Some((resource, settings))) => {
                fetch::resource(self.root, self.store, settings, resource)
                    .context("cannot fetch its contents")?
            }
            (None, None) => bail!("there is no copy of its contents"),
        };
        self.laid.fetched.insert(key, sha256.clone());
        Ok(sha256)
    }

    fn joined(&self, mut parts: Vec<String>) -> Result<String> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        // One at a time, since two parts may be one spooled file.
        let mut parts = parts.iter().map(|sha256| self.store.open(sha256));
        self.store.stage(&mut Joined {
            current: Box::new(std::io::empty()),
            rest: &mut parts,
        })
    }
}

struct Joined<'a> {
    current: Box<dyn Read>,
    rest: &'a mut dyn Iterator<Item = Result<Box<dyn Read>>>,
}

impl Read for Joined<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let count = self.current.read(buffer)?;
            match (count == 0).then(|| self.rest.next()).flatten() {
                Some(next) => self.current = next.map_err(std::io::Error::other)?,
                None => return Ok(count),
            }
        }
    }
}
