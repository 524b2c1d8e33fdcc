//! Groups, and the steps that they share with users: making, removing and bringing back an account.

use anyhow::{Result, bail, ensure};

use super::Tables;
use super::tables::{NAMES, column};
use crate::agent::state::Account;
use crate::document::quoted;

pub(super) const LOCKED: &str = "*";
pub(super) const USER_TABLES: [&str; 4] = ["passwd", "shadow", "subuid", "subgid"];
pub(super) const GROUP_TABLES: [&str; 2] = ["group", "gshadow"];

impl Account {
    /// The value that a field is to have. `original` is recorded when a config first sets it, and comes back when none does.
    pub(super) fn field(
        &mut self,
        name: &str,
        wanted: Option<&str>,
        original: &str,
    ) -> Result<Option<String>> {
        let Some(value) = wanted else {
            return Ok(self.replaced.remove(name));
        };
        ensure!(
            !value.contains(|c: char| c == ':' || c.is_control()),
            "its {name} holds a colon or a line end"
        );
        self.replaced
            .entry(name.to_owned())
            .or_insert_with(|| original.to_owned());
        Ok(Some(value.to_owned()))
    }

    /// A password that leaves the config is locked, even if there was another before it.
    pub(super) fn password(
        &mut self,
        wanted: Option<&str>,
        current: &str,
    ) -> Result<Option<String>> {
        let lock = if current.starts_with(['!', '*']) {
            current
        } else {
            LOCKED
        };
        self.field(
            "password",
            wanted.map(|hash| if hash.is_empty() { LOCKED } else { hash }),
            lock,
        )
    }
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let is_plain = name
        .trim_end_matches('$')
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let is_name = is_plain
        && name.len() <= 32
        && !name.starts_with('-')
        && name.contains(|c: char| c.is_ascii_alphabetic() || c == '_');
    ensure!(is_name, "a name has up to 32 letters, digits and `._-`");
    Ok(())
}

impl Tables {
    pub(super) fn take_out(&mut self, name: &str, tables: &[&'static str], account: &mut Account) {
        for table in tables {
            account.removed.extend(
                self.table(table)
                    .line(name)
                    .map(|line| ((*table).to_owned(), line)),
            );
            self.table_mut(table).put(name, None);
        }
    }

    pub(super) fn bring_back(&mut self, name: &str, account: &mut Account) {
        for table in NAMES {
            if let Some(line) = account
                .removed
                .remove(table)
                .filter(|_| self.table(table).line(name).is_none())
            {
                self.table_mut(table).put(name, Some(&line));
            }
        }
    }

    pub(super) fn is_primary(&self, gid: &str) -> bool {
        self.rows("passwd")
            .any(|row| row.get(column::GID).is_some_and(|its| its == gid))
    }

    pub(super) fn check_free(&self, table: &str, id: u32, name: &str) -> Result<()> {
        ensure!(id != u32::MAX, "{id} is no account's id");
        match self.holder(table, id) {
            Some(holder) if holder != name => {
                bail!("the id {id} belongs to {} already", quoted(holder))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn add_group(&mut self, name: &str, gid: u32, password: &str) -> Result<()> {
        check_name(name)?;
        self.check_free("group", gid, name)?;
        let has_shadow = self.table("gshadow").exists;
        self.table_mut("group").put(
            name,
            Some(&format!(
                "{name}:{}:{gid}:",
                if has_shadow || password == "!" {
                    "x"
                } else {
                    password
                }
            )),
        );
        if has_shadow {
            self.table_mut("gshadow")
                .put(name, Some(&format!("{name}:{password}::")));
        }
        Ok(())
    }

    /// For a group that exists.
    pub(super) fn settle_group(
        &mut self,
        name: &str,
        gid: Option<u32>,
        password: Option<&str>,
        account: &mut Account,
    ) -> Result<()> {
        let current = self
            .field("group", name, column::ID)
            .unwrap_or_default()
            .to_owned();
        let wanted = gid.map(|gid| gid.to_string());
        // Files have the number by now, so one that was given to a new group stays.
        let gid = if account.is_ours {
            wanted
        } else {
            account.field("gid", wanted.as_deref(), &current)?
        };
        if let Some(gid) = gid.filter(|gid| *gid != current) {
            ensure!(
                !self.is_primary(&current),
                "its id cannot change while it is a user's primary group"
            );
            ensure!(
                self.table("group").line(name).is_some(),
                "it is part of the image, and cannot be changed"
            );
            self.check_free("group", gid.parse()?, name)?;
            self.table_mut("group").set(name, column::ID, &gid);
        }
        let table = if self.table("gshadow").exists {
            "gshadow"
        } else {
            "group"
        };
        if let Some(hash) = account.password(
            password,
            self.table(table)
                .get(name, column::PASSWORD)
                .unwrap_or(LOCKED),
        )? {
            self.table_mut(table).set(name, column::PASSWORD, &hash);
        }
        Ok(())
    }
}
