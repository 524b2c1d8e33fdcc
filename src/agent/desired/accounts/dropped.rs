//! Reverts what earlier configs did to accounts that the new config no longer asks for.
//!
//! An account that a config created is deleted, and one that a config deleted comes back. An
//! account that a config only changed gets its earlier values again.

use anyhow::Result;

use super::new_users::has_private_group;
use super::record::{GROUP_TABLES, GROUPS_FIELD};
use super::tables::{Tables, column};
use super::users::delete_user;
use crate::agent::state::{Account, Accounts};
use crate::plan::desired_state::{DesiredState, Group, User};

/// What the new config says about an account.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Present,
    Absent,
    NotMentioned,
}

impl Presence {
    fn from_should_exist(should_exist: Option<bool>) -> Self {
        match should_exist {
            Some(false) => Self::Absent,
            _ => Self::Present,
        }
    }
}

/// A group that an earlier config created, and that has been deleted from the tables.
pub(super) struct DeletedGroup {
    name: String,
    gid: String,
    /// The record that has the group's lines.
    account: Account,
}

/// Deletes the users that only an earlier config asked for, and restores those that it deleted.
pub(super) fn revert_users(desired: &DesiredState, tables: &mut Tables, accounts: &mut Accounts) {
    accounts.users.retain(|name, account| {
        let presence = match find_user(desired, name) {
            Some(user) => Presence::from_should_exist(user.should_exist),
            None => Presence::NotMentioned,
        };
        if account.is_created_by_config && presence != Presence::Present {
            // This fails only for root, who stays.
            _ = delete_user(name, tables, account);
            return false;
        }
        if presence != Presence::Absent
            && let Some(groups) = account.removed.remove(GROUPS_FIELD)
        {
            account.restore_lines(name, tables);
            tables.set_groups(name, &groups.split(',').map(str::to_owned).collect());
        }
        true
    });
}

/// Deletes the groups that only an earlier config asked for, and restores those that it deleted.
pub(super) fn revert_groups(
    desired: &DesiredState,
    tables: &mut Tables,
    accounts: &mut Accounts,
) -> Vec<DeletedGroup> {
    let mut deleted = Vec::new();
    accounts.groups.retain(|name, account| {
        let presence = match find_group(desired, name) {
            Some(group) => Presence::from_should_exist(group.should_exist),
            None => Presence::NotMentioned,
        };
        let is_private_group = find_user(desired, name).is_some_and(|user| {
            user.should_exist != Some(false) && has_private_group(user, tables)
        });
        if account.is_created_by_config && presence != Presence::Present && !is_private_group {
            let gid = tables.field("group", name, column::ID).map(str::to_owned);
            account.delete_lines(name, &GROUP_TABLES, tables);
            if let Some(gid) = gid {
                deleted.push(DeletedGroup {
                    name: name.clone(),
                    gid,
                    account: account.clone(),
                });
            }
            return false;
        }
        if presence != Presence::Absent {
            account.restore_lines(name, tables);
        }
        true
    });
    deleted
}

/// Brings back each deleted group that is still some user's primary group.
pub(super) fn restore_groups_in_use(deleted: Vec<DeletedGroup>, tables: &mut Tables) -> Result<()> {
    for mut group in deleted {
        if tables.is_primary_group(&group.gid)
            && tables.name_with_id("group", group.gid.parse()?).is_none()
        {
            group.account.restore_lines(&group.name, tables);
        }
    }
    Ok(())
}

/// The `should_exist` of a placeholder for an account that has left the config. A placeholder sets
/// nothing, so planning it restores the earlier values. No real entry has this value, because the
/// canonical form of a config drops `shouldExist: true`.
pub(super) const PLACEHOLDER: Option<bool> = Some(true);

/// Returns a placeholder for each group that has left the config, and then the config's groups.
pub(super) fn groups_to_plan(desired: &DesiredState, accounts: &Accounts) -> Vec<Group> {
    let placeholders = accounts
        .groups
        .keys()
        .filter(|name| find_group(desired, name).is_none())
        .map(|name| Group {
            name: name.clone(),
            should_exist: PLACEHOLDER,
            ..Group::default()
        });
    placeholders.chain(desired.groups.clone()).collect()
}

/// Returns a placeholder for each user that has left the config, and then the config's users.
pub(super) fn users_to_plan(desired: &DesiredState, accounts: &Accounts) -> Vec<User> {
    let placeholders = accounts
        .users
        .keys()
        .filter(|name| find_user(desired, name).is_none())
        .map(|name| User {
            name: name.clone(),
            should_exist: PLACEHOLDER,
            ..User::default()
        });
    placeholders.chain(desired.users.clone()).collect()
}

fn find_user<'a>(desired: &'a DesiredState, name: &str) -> Option<&'a User> {
    desired.users.iter().find(|user| user.name == name)
}

fn find_group<'a>(desired: &'a DesiredState, name: &str) -> Option<&'a Group> {
    desired.groups.iter().find(|group| group.name == name)
}
