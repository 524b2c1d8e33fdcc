//! Plans one group: creates, changes or deletes its lines in `/etc/group` and `/etc/gshadow`.

use anyhow::{Result, ensure};

use super::record::{GROUP_TABLES, LOCKED};
use super::tables::{Tables, column, validate_name};
use crate::agent::desired::Planner;
use crate::agent::state::{Account, Accounts};
use crate::plan::desired_state::Group;

impl Planner<'_> {
    pub(super) fn plan_group(
        &self,
        group: &Group,
        tables: &mut Tables,
        accounts: &mut Accounts,
    ) -> Result<()> {
        let name = group.name.as_str();
        let account = accounts.groups.entry(group.name.clone()).or_default();
        let current_gid = tables.field("group", name, column::ID);
        if group.should_exist == Some(false) {
            ensure!(
                !current_gid.is_some_and(|gid| tables.is_primary_group(gid)),
                "it is a user's primary group, and cannot be removed"
            );
            account.delete_lines(name, &GROUP_TABLES, tables);
            return Ok(());
        }
        // `should_exist` is set here only for a group that has left the config.
        if current_gid.is_none() && group.should_exist.is_none() {
            let gid = match group.gid {
                Some(gid) => gid,
                None => tables.allocate_id("group", name, group.system, None)?,
            };
            add_group(name, gid, LOCKED, tables)?;
            account.is_created_by_config = true;
        }
        let password = match &group.password_hash {
            Some(digest) => Some(self.inline_text(digest)?),
            None => None,
        };
        set_gid(name, group.gid, tables, account)?;
        set_password(name, password.as_deref(), tables, account)
    }
}

/// Adds the lines of a new group.
pub(super) fn add_group(name: &str, gid: u32, password: &str, tables: &mut Tables) -> Result<()> {
    validate_name(name)?;
    tables.ensure_id_is_free("group", gid, name)?;
    let has_gshadow = tables.table("gshadow").exists;
    let visible_password = if has_gshadow || password == "!" {
        "x"
    } else {
        password
    };
    let line = format!("{name}:{visible_password}:{gid}:");
    tables.table_mut("group").put(name, Some(&line));
    if has_gshadow {
        let line = format!("{name}:{password}::");
        tables.table_mut("gshadow").put(name, Some(&line));
    }
    Ok(())
}

fn set_gid(
    name: &str,
    wanted: Option<u32>,
    tables: &mut Tables,
    account: &mut Account,
) -> Result<()> {
    let current = tables.field("group", name, column::ID).unwrap_or_default();
    let wanted = wanted.map(|gid| gid.to_string());
    // A group that a config created has no earlier ID. Files have its ID by now, so that ID stays.
    let gid = if account.is_created_by_config {
        wanted
    } else {
        account.track_field("gid", wanted.as_deref(), current)?
    };
    let Some(gid) = gid.filter(|gid| gid != current) else {
        return Ok(());
    };
    ensure!(
        !tables.is_primary_group(current),
        "its id cannot change while it is a user's primary group"
    );
    ensure!(
        tables.table("group").contains(name),
        "it is part of the image, and cannot be changed"
    );
    tables.ensure_id_is_free("group", gid.parse()?, name)?;
    tables.table_mut("group").set(name, column::ID, &gid);
    Ok(())
}

fn set_password(
    name: &str,
    wanted: Option<&str>,
    tables: &mut Tables,
    account: &mut Account,
) -> Result<()> {
    let has_gshadow = tables.table("gshadow").exists;
    let table = tables.table_mut(if has_gshadow { "gshadow" } else { "group" });
    let current = table.get(name, column::PASSWORD).unwrap_or(LOCKED);
    if let Some(hash) = account.track_password(wanted, current)? {
        table.set(name, column::PASSWORD, &hash);
    }
    Ok(())
}
