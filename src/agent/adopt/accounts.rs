//! A predecessor's users and groups: which it made, and what it changed in the others.

use anyhow::Result;

use super::{BEFORE_FILES, Heir, Predecessor};
use crate::agent::desired::{BASE_USER, KEYS, Tables, column};
use crate::agent::os::{join, split};
use crate::agent::state::{Account, Enforcement};
use crate::ignition::Entry;
use crate::plan::declared::{DesiredState, User};

/// Those that CoreOS gives its own user.
const BASE_GROUPS: [&str; 4] = ["adm", "sudo", "systemd-journal", "wheel"];

impl Heir<'_> {
    pub(super) fn user(&mut self, user: &User) -> Result<()> {
        let tables = Tables::read(self.root)?;
        let entry = Entry::User(user.name.clone());
        let name = user.name.as_str();
        let Some(home) = tables.home(name).filter(|_| user.should_exist.is_none()) else {
            return Ok(());
        };
        let home = self.root.resolve(home)?;
        tables
            .table("shadow")
            .get(name, column::PASSWORD)
            .map(|hash| self.store.stage_bytes(hash.into()));
        // An empty hash stands for a lock.
        self.store.stage_bytes(Vec::new());
        let is_new = match self.view.vendors_table("passwd")? {
            Some(vendors) => vendors.line(name).is_none(),
            None => self.is_made(&home, self.with_accounts()),
        };
        let is_ours = is_new
            && self.predecessor == Predecessor::Ignition
            && name != BASE_USER
            && tables.table("passwd").line(name).is_some();
        let account = Account {
            is_ours,
            ..self.replaced(user, &tables, is_ours)?
        };
        self.ledger
            .holdings
            .accounts
            .users
            .insert(name.to_owned(), account);
        if is_ours
            && tables.field("passwd", name, column::GID) == tables.field("group", name, column::ID)
        {
            self.ledger
                .holdings
                .accounts
                .groups
                .entry(name.to_owned())
                .or_default()
                .is_ours = true;
        }
        if is_ours && !user.no_create_home {
            self.hold(&home, Enforcement::Loose, Some(&entry), None)?;
            self.seeds(&self.root.resolve("/etc/skel")?, &home, &entry)?;
        }
        if user.ssh_authorized_keys.is_empty() {
            Ok(())
        } else {
            self.keys(user, &home, &entry)
        }
    }

    /// The earlier values, as far as they can be told. The others are taken to have been as they are.
    fn replaced(&self, user: &User, tables: &Tables, is_ours: bool) -> Result<Account> {
        let mut account = Account::default();
        let name = user.name.as_str();
        account.replaced.extend(
            user.password_hash
                .as_ref()
                .map(|_| ("password".to_owned(), "*".to_owned())),
        );
        if !user.groups.is_empty() {
            let is_base = self.view.is_base_user(name)?;
            let mut groups = tables.groups_of(name);
            groups.retain(|group| {
                !is_ours && !user.groups.contains(group)
                    || is_base && BASE_GROUPS.contains(&group.as_str())
            });
            groups.extend(
                self.view
                    .vendors_table("group")?
                    .iter()
                    .flat_map(|vendors| vendors.groups_of(name)),
            );
            account
                .replaced
                .insert("groups".to_owned(), Vec::from_iter(groups).join(","));
        }
        let vendors = self.view.vendors_table("passwd")?.unwrap_or_default();
        for (field, column, is_set) in [
            ("gecos", column::GECOS, user.gecos.is_some()),
            ("shell", column::SHELL, user.shell.is_some()),
        ] {
            account.replaced.extend(
                vendors
                    .get(name, column)
                    .filter(|_| is_set)
                    .map(|value| (field.to_owned(), value.to_owned())),
            );
        }
        Ok(account)
    }

    fn keys(&mut self, user: &User, home: &str, entry: &Entry) -> Result<()> {
        let keys = self.view.locate(&join(home, KEYS))?;
        let text = self.root.text(&keys).unwrap_or_default();
        let mut rest = text.as_str();
        let mut is_whole = true;
        for digest in &user.ssh_authorized_keys {
            let (key, after) = rest
                .split_at_checked(digest.size as usize)
                .unwrap_or((rest, ""));
            is_whole &= self.store.stage_bytes(key.into()) == digest.sha256;
            rest = after.strip_prefix('\n').unwrap_or(after);
        }
        self.written(&keys, entry, is_whole)?;
        let since = self
            .began
            .and(self.root.birth_time(&keys))
            .and_then(|birth| birth.checked_sub(BEFORE_FILES));
        for directory in [split(&keys).0, split(split(&keys).0).0] {
            if self.is_made(directory, since) {
                self.hold(directory, Enforcement::Loose, Some(entry), None)?;
            }
        }
        Ok(())
    }

    fn seeds(&mut self, from: &str, to: &str, entry: &Entry) -> Result<()> {
        for name in self.root.list(from)? {
            let from = join(from, &name);
            let to = join(to, &name);
            self.hold(&to, Enforcement::Seed, Some(entry), None)?;
            self.seeds(&from, &to, entry)?;
        }
        Ok(())
    }

    pub(super) fn groups(&mut self, declared: &DesiredState) -> Result<()> {
        let tables = Tables::read(self.root)?;
        let vendors = self.view.vendors_table("group")?;
        for group in declared.groups.iter().filter(|group| {
            group.should_exist.is_none() && self.predecessor == Predecessor::Ignition
        }) {
            let Some(gid) = tables
                .table("group")
                .get(&group.name, column::ID)
                .and_then(|gid| gid.parse::<u32>().ok())
            else {
                continue;
            };
            tables
                .table("gshadow")
                .get(&group.name, column::PASSWORD)
                .map(|hash| self.store.stage_bytes(hash.into()));
            let looks_new = group.system || group.gid.is_some() || gid >= 1000;
            let is_ours = vendors
                .as_ref()
                .map_or(looks_new, |vendors| vendors.line(&group.name).is_none());
            self.ledger
                .holdings
                .accounts
                .groups
                .entry(group.name.clone())
                .or_default()
                .is_ours |= is_ours;
        }
        Ok(())
    }
}
