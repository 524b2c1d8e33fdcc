//! Creates a user as useradd does, with the defaults from `/etc/login.defs` and
//! `/etc/default/useradd`.

use std::collections::BTreeSet;

use anyhow::Result;

use super::groups::add_group;
use super::record::LOCKED;
use super::tables::{Table, Tables, validate_name};
use crate::agent::os::join;
use crate::agent::state::Accounts;
use crate::plan::desired_state::User;

const SECONDS_PER_DAY: i64 = 86400;

/// Adds the lines of a new user. The caller sets the primary group and the other fields.
pub(super) fn add_user(user: &User, tables: &mut Tables) -> Result<()> {
    let name = user.name.as_str();
    validate_name(name)?;
    let uid = match user.uid {
        Some(uid) => uid,
        None => tables.allocate_id("passwd", name, user.system, None)?,
    };
    tables.ensure_id_is_free("passwd", uid, name)?;
    let home = default_home(name, tables);
    let shell = default_shell(tables);
    let line = format!("{name}:x:{uid}:::{home}:{shell}");
    tables.table_mut("passwd").put(name, Some(&line));

    // A system user's password does not age.
    let ageing = if user.system {
        [""; 3]
    } else {
        ["PASS_MIN_DAYS", "PASS_MAX_DAYS", "PASS_WARN_AGE"]
            .map(|key| tables.setting(key).unwrap_or_default())
    };
    let line = format!("{name}:{LOCKED}:{}:{}:::", today(), ageing.join(":"));
    tables.table_mut("shadow").put(name, Some(&line));

    if !user.system {
        add_subordinate_ids(name, "subuid", "SUB_UID", tables);
        add_subordinate_ids(name, "subgid", "SUB_GID", tables);
    }
    Ok(())
}

/// Gives a user a range of IDs for rootless containers, if the machine has that table.
fn add_subordinate_ids(name: &str, table: &'static str, setting: &str, tables: &mut Tables) {
    let lowest = tables.number(&format!("{setting}_MIN"), 100_000);
    let count = tables.number(&format!("{setting}_COUNT"), 65536);
    let table = tables.table_mut(table);
    if table.exists && count > 0 && !table.contains(name) {
        let start = first_free_range(table, lowest.into(), count.into());
        table.put(name, Some(&format!("{name}:{start}:{count}")));
    }
}

/// Returns the start of the first gap of `count` IDs among lines of the form `name:start:count`.
fn first_free_range(table: &Table, lowest: u64, count: u64) -> u64 {
    let taken: BTreeSet<(u64, u64)> = table
        .rows()
        .filter_map(|row| Some((row.get(1)?.parse().ok()?, row.get(2)?.parse().ok()?)))
        .collect();
    let mut start = lowest;
    for (taken_start, taken_count) in taken {
        if taken_start < start.saturating_add(count) {
            start = start.max(taken_start.saturating_add(taken_count));
        }
    }
    start
}

/// Returns true if useradd would give this user a primary group with the user's name.
pub(super) fn has_private_group(user: &User, tables: &Tables) -> bool {
    let is_enabled = tables
        .setting("USERGROUPS_ENAB")
        .is_some_and(|value| value.eq_ignore_ascii_case("yes"));
    is_enabled && !user.no_user_group && user.primary_group.as_deref().is_none_or(str::is_empty)
}

/// Returns the primary group of a user whose entry names none. Creates the private group if needed.
pub(super) fn default_gid(
    user: &User,
    uid: u32,
    tables: &mut Tables,
    accounts: &mut Accounts,
) -> Result<u32> {
    if !has_private_group(user, tables) {
        return tables.parse_gid(tables.setting("GROUP").unwrap_or("1000"));
    }
    let name = &user.name;
    if tables.gid(name).is_err() {
        let gid = tables.allocate_id("group", name, user.system, Some(uid))?;
        add_group(name, gid, "!", tables)?;
        accounts
            .groups
            .entry(name.clone())
            .or_default()
            .is_created_by_config = true;
    }
    tables.gid(name)
}

pub(super) fn default_home(name: &str, tables: &Tables) -> String {
    join(tables.setting("HOME").unwrap_or("/home"), name)
}

pub(super) fn default_shell(tables: &Tables) -> String {
    tables.setting("SHELL").unwrap_or("/bin/bash").to_owned()
}

/// Returns the date as `/etc/shadow` writes it: in days since 1970.
pub(super) fn today() -> String {
    (jiff::Timestamp::now().as_second() / SECONDS_PER_DAY).to_string()
}
