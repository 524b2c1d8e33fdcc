//! Users' homes and SSH keys.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Layout, Tables};
use crate::agent::os::join;
use crate::agent::state::{Enforcement, FsEntry, Permissions, key};
use crate::ignition::Entry;
use crate::plan::declared::User;

/// Below a home.
pub(in crate::agent) const KEYS: &str = ".ssh/authorized_keys.d/ignition";

impl Layout<'_> {
    pub(super) fn lay_home(
        &mut self,
        user: &User,
        tables: &Tables,
        is_ours: bool,
        owner: Permissions,
    ) -> Result<()> {
        let entry = Entry::User(user.name.clone());
        let home = tables.home(&user.name).unwrap_or_default();
        let makes_home = is_ours && !user.no_create_home;
        if !makes_home && user.ssh_authorized_keys.is_empty() {
            return Ok(());
        }
        ensure!(home.starts_with('/'), "its home is not an absolute path");
        let home = self.follow(home)?;
        if makes_home && self.now(&home)? == FsEntry::Absent {
            let mode = tables.number("HOME_MODE", 0o777 & !tables.number("UMASK", 0o022));
            self.want(
                &home,
                FsEntry::Directory(Permissions { mode, ..owner }),
                Enforcement::Loose,
                Some(&entry),
            )?;
            self.seed(
                &self.follow(tables.setting("SKEL").unwrap_or("/etc/skel"))?,
                &home,
                owner,
                &entry,
            )?;
        }
        if user.ssh_authorized_keys.is_empty() {
            return Ok(());
        }
        let mut text = user
            .ssh_authorized_keys
            .iter()
            .map(|key| self.secret(key))
            .collect::<Result<Vec<_>>>()?
            .join("\n");
        text.extend((!text.ends_with('\n')).then_some('\n'));
        // What a user does in their home must not hold up the whole machine.
        if let Err(error) = self.want_keys(text, &home, owner, &entry) {
            self.laid.lapses.insert(
                key(&entry),
                format!("the keys of {entry} are not written: {error:#}"),
            );
        }
        Ok(())
    }

    /// Whether all that is at or below a path is there because a config put it there.
    pub(super) fn is_all_ours(&self, path: &str) -> Result<bool> {
        let found = self.disk(path)?;
        if found != FsEntry::Absent
            && !self
                .ledger
                .holdings
                .paths
                .get(path)
                .is_some_and(|held| found.satisfies(&held.node))
        {
            return Ok(false);
        }
        self.names(path)?.iter().try_fold(true, |so_far, name| {
            Ok(so_far && self.is_all_ours(&join(path, name))?)
        })
    }

    /// By their names, the homes that have no user any more and that stay, each with its owner.
    pub(super) fn orphaned_homes(&self, tables: &Tables) -> Result<BTreeMap<String, Permissions>> {
        let homes = self.follow(tables.setting("HOME").unwrap_or("/home"))?;
        let mut orphaned = BTreeMap::new();
        for name in self
            .names(&homes)?
            .into_iter()
            .filter(|name| tables.home(name).is_none())
        {
            let path = join(&homes, &name);
            if let FsEntry::Directory(owner) = self.root.entry_without_contents(&path)?
                && tables.holder("passwd", owner.uid).is_none()
                && owner.uid != 0
                && !self.is_all_ours(&path)?
            {
                orphaned.insert(name, owner);
            }
        }
        Ok(orphaned)
    }

    fn seed(&mut self, from: &str, to: &str, owner: Permissions, entry: &Entry) -> Result<()> {
        for name in self.names(from)? {
            let from = join(from, &name);
            let to = join(to, &name);
            let mut node = self.now(&from)?;
            let (FsEntry::File { access, .. }
            | FsEntry::Directory(access)
            | FsEntry::Link { access, .. }) = &mut node
            else {
                continue;
            };
            *access = Permissions {
                mode: access.mode,
                ..owner
            };
            self.want(&to, node.clone(), Enforcement::Seed, Some(entry))?;
            if node.is_directory() {
                self.seed(&from, &to, owner, entry)?;
            }
        }
        Ok(())
    }

    fn want_keys(
        &mut self,
        text: String,
        home: &str,
        owner: Permissions,
        entry: &Entry,
    ) -> Result<()> {
        for end in [0]
            .into_iter()
            .chain(KEYS.match_indices('/').map(|(end, _)| end))
        {
            let directory = self.follow(&join(home, &KEYS[..end]))?;
            if self.now(&directory)? == FsEntry::Absent {
                self.want(
                    &directory,
                    FsEntry::Directory(Permissions {
                        mode: 0o700,
                        ..owner
                    }),
                    Enforcement::Loose,
                    Some(entry),
                )?;
            }
        }
        let node = FsEntry::file(
            self.store.stage_bytes(text.into_bytes()),
            Permissions {
                mode: 0o600,
                ..owner
            },
        );
        self.want(
            &self.locate(&join(home, KEYS))?,
            node,
            Enforcement::Guarded,
            Some(entry),
        )
    }
}
