//! Users, as Ignition makes them through useradd and usermod.
//!
//! The tables are edited here and not by those programs, so that the edits can be planned,
//! journalled and undone. `integration/` holds the two against each other.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::groups::{GROUP_TABLES, LOCKED, USER_TABLES, check_name};
use super::tables::{NAMES, Table, column};
use super::{Layout, Supply, Tables, appended};
use crate::agent::os::join;
use crate::agent::state::{Account, Accounts, Permissions, key};
use crate::document::quoted;
use crate::ignition::Entry;
use crate::plan::declared::{DesiredState, Digest, Group, User};

/// CoreOS makes this user at first boot, from a config of its own that users' configs are merged over.
pub(in crate::agent) const BASE_USER: &str = "core";
const GROUPS: &str = "groups";

impl Layout<'_> {
    fn tables(&self) -> Result<Tables> {
        let mut tables = Tables::read(self.root)?;
        tables.apply(self.undone.map_or(&[], |journal| &journal.lines), |line| {
            line.before.as_deref()
        });
        Ok(tables)
    }

    /// The vendor's version of a table such as `passwd`.
    pub fn vendors_table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self
            .text(&self.vendor(&format!("/etc/{name}"))?)?
            .map(|text| Table::of(&text)))
    }

    /// Such a user's groups are added to, and not replaced.
    pub fn is_base_user(&self, name: &str) -> Result<bool> {
        Ok(self.is_ostree
            && name == BASE_USER
            && self
                .vendors_table("passwd")?
                .is_none_or(|table| table.line(name).is_none()))
    }

    pub(super) fn tables_as_laid(&self) -> Result<Tables> {
        let mut tables = self.tables()?;
        tables.apply(&self.laid.lines, |line| line.after.as_deref());
        Ok(tables)
    }

    pub(super) fn lay_accounts(&mut self, declared: &DesiredState, supply: &Supply) {
        let before = &self.ledger.holdings.accounts;
        let appends = declared
            .paths
            .iter()
            .any(|(path, declaration)| appended(path, declaration).is_some());
        if declared.users.is_empty()
            && declared.groups.is_empty()
            && !appends
            && *before == Accounts::default()
        {
            return;
        }
        self.laid.accounts = before.clone();
        self.attempt(&Entry::Path("/etc/passwd".to_owned()), |layout| {
            let found = layout.tables()?;
            let faults = layout.laid.faults.len();
            let mut tables = found.clone();
            let mut accounts = before.clone();
            layout
                .laid
                .interest
                .paths
                .extend(NAMES.map(|name| found.table(name).path.clone()));
            let gone = withdraw(declared, &mut tables, &mut accounts);
            layout.lay_appended(declared, supply, &mut tables, &mut accounts.appended)?;
            tables.orphaned = layout.orphaned_homes(&tables)?;
            let (groups, users) = with_the_dropped(declared, &accounts);
            for group in &groups {
                layout.attempt_account(
                    Entry::Group(group.name.clone()),
                    &mut tables,
                    |it, tables| it.lay_group(group, tables, &mut accounts),
                );
            }
            for user in &users {
                layout.attempt_account(
                    Entry::User(user.name.clone()),
                    &mut tables,
                    |it, tables| it.lay_user(user, tables, &mut accounts),
                );
            }
            // A group that has become someone else's stays.
            for (name, gid, mut account) in gone {
                if tables.is_primary(&gid) && tables.holder("group", gid.parse()?).is_none() {
                    tables.bring_back(&name, &mut account);
                }
            }
            let lines = found.lines_to(&tables);
            if let Some(line) = lines.iter().find(|line| {
                declared
                    .paths
                    .get(&line.file)
                    .is_some_and(|it| appended(&line.file, it).is_none())
            }) {
                bail!(
                    "the config changes accounts and also writes {} as a file; do one of the two",
                    line.file
                );
            }
            if layout.laid.faults.len() == faults {
                [&mut accounts.users, &mut accounts.groups]
                    .into_iter()
                    .for_each(|all| all.retain(|_, it| *it != Account::default()));
                let of_line = |name: &str| {
                    [
                        key(&Entry::User(name.to_owned())),
                        key(&Entry::Group(name.to_owned())),
                    ]
                };
                layout
                    .laid
                    .touched
                    .extend(lines.iter().flat_map(|line| of_line(&line.name)));
                layout.laid.lines = lines;
                layout.laid.accounts = accounts;
            }
            Ok(())
        });
    }

    fn attempt_account(
        &mut self,
        entry: Entry,
        tables: &mut Tables,
        work: impl FnOnce(&mut Self, &mut Tables) -> Result<()>,
    ) {
        let groups = |tables: &Tables| {
            if let Entry::User(name) = &entry {
                tables.groups_of(name)
            } else {
                BTreeSet::new()
            }
        };
        let before = groups(tables);
        self.attempt(&entry, |layout| work(layout, tables));
        self.laid
            .touched
            .extend((groups(tables) != before).then(|| key(&entry)));
        self.entries.insert(key(&entry), entry);
    }

    pub(super) fn secret(&self, digest: &Digest) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.store.bytes(&self.inline(digest)?)?).into_owned())
    }

    fn lay_group(
        &mut self,
        group: &Group,
        tables: &mut Tables,
        accounts: &mut Accounts,
    ) -> Result<()> {
        let name = group.name.as_str();
        let account = accounts.groups.entry(group.name.clone()).or_default();
        let current = tables.field("group", name, column::ID).map(str::to_owned);
        if group.should_exist == Some(false) {
            ensure!(
                !current.is_some_and(|gid| tables.is_primary(&gid)),
                "it is a user's primary group, and cannot be removed"
            );
            tables.take_out(name, &GROUP_TABLES, account);
            return Ok(());
        }
        if current.is_none() && group.should_exist.is_none() {
            tables.add_group(
                name,
                group
                    .gid
                    .map_or_else(|| tables.free_id("group", name, group.system, None), Ok)?,
                LOCKED,
            )?;
            account.is_ours = true;
        }
        tables.settle_group(
            name,
            group.gid,
            group
                .password_hash
                .as_ref()
                .map(|it| self.secret(it))
                .transpose()?
                .as_deref(),
            account,
        )
    }

    fn lay_user(
        &mut self,
        user: &User,
        tables: &mut Tables,
        accounts: &mut Accounts,
    ) -> Result<()> {
        let name = user.name.as_str();
        let mut account = accounts.users.remove(name).unwrap_or_default();
        let found = tables
            .field("passwd", name, column::ID)
            .zip(tables.home(name))
            .map(|(uid, home)| (uid.to_owned(), home.to_owned()));
        match (user.should_exist, &found) {
            (Some(false), _) => {
                remove_user(name, tables, &mut account)?;
                accounts.users.insert(user.name.clone(), account);
                return Ok(());
            }
            // It has left the config, and someone has removed it since.
            (Some(true), None) => return Ok(()),
            (None, None) => {
                add_user(user, tables)?;
                account = Account {
                    is_ours: true,
                    ..Account::default()
                };
            }
            (_, Some(_)) => {}
        }
        let line = tables.table("passwd").line(name);
        self.settle_user(user, tables, &mut account, accounts)?;
        ensure!(
            line.is_some() || account.replaced.is_empty(),
            "it is part of the image, and only its keys can be set"
        );

        let uid = tables.uid(name)?;
        let home = tables.home(name).unwrap_or_default().to_owned();
        let gid = tables
            .field("passwd", name, column::GID)
            .and_then(|gid| gid.parse().ok())
            .context("its line in /etc/passwd is damaged")?;
        if let Some((_, old_home)) =
            found.filter(|(old_uid, old_home)| *old_uid != uid.to_string() || *old_home != home)
        {
            let remedy = "change that with usermod first";
            ensure!(
                self.is_all_ours(&self.follow(&old_home)?)?,
                "its uid or home would change, and {} holds its files; {remedy}",
                quoted(&old_home)
            );
        }
        let is_ours = account.is_ours;
        accounts.users.insert(user.name.clone(), account);
        self.lay_home(user, tables, is_ours, Permissions { mode: 0, uid, gid })
    }

    fn settle_user(
        &self,
        user: &User,
        tables: &mut Tables,
        account: &mut Account,
        accounts: &mut Accounts,
    ) -> Result<()> {
        let name = user.name.as_str();
        let current = |tables: &Tables, column| {
            tables
                .field("passwd", name, column)
                .unwrap_or_default()
                .to_owned()
        };
        let filled = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let mut gid = filled(&user.primary_group)
            .map(|group| group.parse::<u32>().or_else(|_| tables.gid(&group)))
            .transpose()?;
        if let Some(uid) = user.uid {
            tables.check_free("passwd", uid, name)?;
        }
        if account.is_ours {
            // Files have the number by now, so one that was given to a new user stays.
            let uid = user.uid.map_or_else(|| tables.uid(name), Ok)?;
            tables
                .table_mut("passwd")
                .set(name, column::ID, &uid.to_string());
            gid = Some(gid.map_or_else(|| default_group(user, uid, tables, accounts), Ok)?);
        }
        let [home, shell] = defaults(name, tables);
        for (field, column, wanted, default) in [
            ("uid", column::ID, user.uid.map(|uid| uid.to_string()), None),
            (
                "primaryGroup",
                column::GID,
                gid.map(|gid| gid.to_string()),
                None,
            ),
            (
                "gecos",
                column::GECOS,
                filled(&user.gecos),
                Some(String::new()),
            ),
            ("homeDir", column::HOME, filled(&user.home_dir), Some(home)),
            ("shell", column::SHELL, filled(&user.shell), Some(shell)),
        ] {
            let original = default
                .filter(|_| account.is_ours)
                .unwrap_or_else(|| current(tables, column));
            match account.field(field, wanted.as_deref(), &original)? {
                Some(value) if wanted.is_some() || field != "uid" || !account.is_ours => {
                    tables.table_mut("passwd").set(name, column, &value)
                }
                _ => {}
            }
        }
        user.groups
            .iter()
            .try_for_each(|group| tables.gid(group).map(drop))?;
        let now = if account.is_ours {
            BTreeSet::new()
        } else {
            tables.groups_of(name)
        };
        let wanted = Some(user.groups.join(",")).filter(|groups| !groups.is_empty());
        if let Some(mut groups) =
            account.field(GROUPS, wanted.as_deref(), &Vec::from_iter(now).join(","))?
        {
            if self.is_base_user(name)? {
                groups.extend(
                    account
                        .replaced
                        .get(GROUPS)
                        .iter()
                        .flat_map(|original| [",", original]),
                );
            }
            tables.set_groups(
                name,
                &groups
                    .split(',')
                    .filter(|group| !group.is_empty())
                    .map(str::to_owned)
                    .collect(),
            );
        }
        let wanted = user
            .password_hash
            .as_ref()
            .map(|digest| self.secret(digest))
            .transpose()?;
        set_password(name, wanted.as_deref(), tables, account)
    }
}

fn has_own_group(user: &User, tables: &Tables) -> bool {
    let is_custom = tables
        .setting("USERGROUPS_ENAB")
        .is_some_and(|value| value.eq_ignore_ascii_case("yes"));
    is_custom && !user.no_user_group && user.primary_group.as_deref().is_none_or(str::is_empty)
}

/// Removes the accounts that only an earlier config asked for, and brings back those that it removed.
/// Gives the groups that went, each with its id.
fn withdraw(
    declared: &DesiredState,
    tables: &mut Tables,
    accounts: &mut Accounts,
) -> Vec<(String, String, Account)> {
    let user = |name: &str| declared.users.iter().find(|user| user.name == name);
    accounts.users.retain(|name, account| {
        let wish = user(name).map(|user| user.should_exist != Some(false));
        if account.is_ours && wish != Some(true) {
            _ = remove_user(name, tables, account);
            return false;
        }
        if wish != Some(false)
            && let Some(groups) = account.removed.remove(GROUPS)
        {
            tables.bring_back(name, account);
            tables.set_groups(name, &groups.split(',').map(str::to_owned).collect());
        }
        true
    });
    let mut gone = Vec::new();
    accounts.groups.retain(|name, account| {
        let wish = declared
            .groups
            .iter()
            .find(|group| group.name == *name)
            .map(|group| group.should_exist != Some(false));
        let is_own = user(name)
            .is_some_and(|user| user.should_exist != Some(false) && has_own_group(user, tables));
        if account.is_ours && wish != Some(true) && !is_own {
            let gid = tables.field("group", name, column::ID).map(str::to_owned);
            tables.take_out(name, &GROUP_TABLES, account);
            gone.extend(gid.map(|gid| (name.clone(), gid, account.clone())));
            return false;
        }
        if wish != Some(false) {
            tables.bring_back(name, account);
        }
        true
    });
    gone
}

/// The declared accounts, after an entry that sets nothing for each that has left the config.
/// The canonical form has no `shouldExist: true`, so here that marks them.
fn with_the_dropped(declared: &DesiredState, accounts: &Accounts) -> (Vec<Group>, Vec<User>) {
    let should_exist = Some(true);
    let groups = accounts
        .groups
        .keys()
        .filter(|name| declared.groups.iter().all(|group| group.name != **name));
    let users = accounts
        .users
        .keys()
        .filter(|name| declared.users.iter().all(|user| user.name != **name));
    (
        groups
            .map(|name| Group {
                name: name.clone(),
                should_exist,
                ..Group::default()
            })
            .chain(declared.groups.clone())
            .collect(),
        users
            .map(|name| User {
                name: name.clone(),
                should_exist,
                ..User::default()
            })
            .chain(declared.users.clone())
            .collect(),
    )
}

/// Its home stays, since that is someone's data.
fn remove_user(name: &str, tables: &mut Tables, account: &mut Account) -> Result<()> {
    if tables.table("passwd").line(name).is_none() {
        return Ok(());
    }
    ensure!(name != "root", "root cannot be removed");
    account.removed.insert(
        GROUPS.to_owned(),
        Vec::from_iter(tables.groups_of(name)).join(","),
    );
    tables.set_groups(name, &BTreeSet::new());
    let gid = tables
        .field("passwd", name, column::GID)
        .unwrap_or_default()
        .to_owned();
    tables.take_out(name, &USER_TABLES, account);
    let own = [column::ID, column::MEMBERS].map(|column| tables.table("group").get(name, column));
    if own == [Some(gid.as_str()), Some("")] && !tables.is_primary(&gid) && !account.is_ours {
        tables.take_out(name, &GROUP_TABLES, account);
    }
    Ok(())
}

/// A new user's home and shell.
fn defaults(name: &str, tables: &Tables) -> [String; 2] {
    [
        join(tables.setting("HOME").unwrap_or("/home"), name),
        tables.setting("SHELL").unwrap_or("/bin/bash").to_owned(),
    ]
}

fn default_group(
    user: &User,
    uid: u32,
    tables: &mut Tables,
    accounts: &mut Accounts,
) -> Result<u32> {
    if !has_own_group(user, tables) {
        let group = tables.setting("GROUP").unwrap_or("1000");
        return group.parse().or_else(|_| tables.gid(group));
    }
    if tables.gid(&user.name).is_err() {
        tables.add_group(
            &user.name,
            tables.free_id("group", &user.name, user.system, Some(uid))?,
            "!",
        )?;
        accounts
            .groups
            .entry(user.name.clone())
            .or_default()
            .is_ours = true;
    }
    tables.gid(&user.name)
}

fn today() -> String {
    (jiff::Timestamp::now().as_second() / 86400).to_string()
}

fn add_user(user: &User, tables: &mut Tables) -> Result<()> {
    let name = user.name.as_str();
    check_name(name)?;
    let uid = user
        .uid
        .map_or_else(|| tables.free_id("passwd", name, user.system, None), Ok)?;
    let [home, shell] = defaults(name, tables);
    tables.check_free("passwd", uid, name)?;
    tables
        .table_mut("passwd")
        .put(name, Some(&format!("{name}:x:{uid}:::{home}:{shell}")));
    let ageing = ["PASS_MIN_DAYS", "PASS_MAX_DAYS", "PASS_WARN_AGE"].map(|key| {
        tables
            .setting(key)
            .filter(|_| !user.system)
            .unwrap_or_default()
    });
    let shadow = format!("{name}:{LOCKED}:{}:{}:::", today(), ageing.join(":"));
    tables.table_mut("shadow").put(name, Some(&shadow));
    // The ids for containers that run without root.
    for (table, kind) in [("subuid", "UID"), ("subgid", "GID")] {
        let first = tables.number(&format!("SUB_{kind}_MIN"), 100_000);
        let count = tables.number(&format!("SUB_{kind}_COUNT"), 65536);
        if tables.table(table).exists
            && !user.system
            && count > 0
            && tables.table(table).line(name).is_none()
        {
            let range = |row: &[String]| {
                Some((
                    row.get(1)?.parse::<u64>().ok()?,
                    row.get(2)?.parse::<u64>().ok()?,
                ))
            };
            let taken: BTreeSet<_> = tables.table(table).rows().filter_map(range).collect();
            let past = |start: u64, (from, size): &(u64, u64)| {
                if *from < start + u64::from(count) {
                    start.max(from + size)
                } else {
                    start
                }
            };
            let line = format!("{name}:{}:{count}", taken.iter().fold(first.into(), past));
            tables.table_mut(table).put(name, Some(&line));
        }
    }
    Ok(())
}

fn set_password(
    name: &str,
    wanted: Option<&str>,
    tables: &mut Tables,
    account: &mut Account,
) -> Result<()> {
    let current = tables
        .table("shadow")
        .get(name, column::PASSWORD)
        .map(str::to_owned);
    let changed = tables
        .table("shadow")
        .get(name, column::LAST_CHANGE)
        .unwrap_or_default()
        .to_owned();
    let Some(hash) = account.password(wanted, current.as_deref().unwrap_or(LOCKED))? else {
        return Ok(());
    };
    let day = account.field("lastChange", wanted.map(|_| today()).as_deref(), &changed)?;
    if current.is_none() && tables.table("passwd").line(name).is_some() {
        tables
            .table_mut("shadow")
            .put(name, Some(&format!("{name}::::::::")));
        tables.table_mut("passwd").set(name, column::PASSWORD, "x");
    }
    if current.as_ref() != Some(&hash) {
        tables
            .table_mut("shadow")
            .set(name, column::PASSWORD, &hash);
        tables
            .table_mut("shadow")
            .set(name, column::LAST_CHANGE, &day.unwrap_or(changed));
    }
    Ok(())
}
