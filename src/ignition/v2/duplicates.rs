//! Merges repeated files, units and users, which spec 2.2 allows and spec 3 does not.
//!
//! The last entry wins, as in OpenShift. Unlike in OpenShift, an appending entry adds to the file
//! before it, which is what Ignition does on a node.

use std::collections::{HashMap, HashSet};

use crate::document::{LineMap, Report, quoted};
use crate::ignition::merge::{Keyed, keys};
use crate::ignition::schema::{Config, File, Unit, User};

/// Merges the duplicates, updates `lines` to match, and warns wherever a value is lost.
pub(in crate::ignition) fn merge_duplicates(
    config: &mut Config,
    lines: &mut LineMap,
    report: &mut Report,
) {
    if let Some(storage) = &mut config.storage
        && let Some(files) = &mut storage.files
    {
        merge_list("storage.files", files, lines, report, merge_files);
    }
    if let Some(systemd) = &mut config.systemd
        && let Some(units) = &mut systemd.units
    {
        merge_list("systemd.units", units, lines, report, merge_units);
    }
    if let Some(passwd) = &mut config.passwd
        && let Some(users) = &mut passwd.users
    {
        merge_list("passwd.users", users, lines, report, merge_users);
    }
}

/// `merge` merges a later entry into an earlier one, and returns whether an earlier value is lost.
fn merge_list<T: Keyed>(
    field: &'static str,
    entries: &mut Vec<T>,
    lines: &mut LineMap,
    report: &mut Report,
    merge: fn(&mut T, T) -> bool,
) {
    let lines = lines.field_mut(field);
    let mut position_by_key: HashMap<String, usize> = HashMap::new();
    // For each entry that is kept, the index of its last occurrence in the document.
    let mut source_indexes = Vec::new();
    for (index, entry) in std::mem::take(entries).into_iter().enumerate() {
        let key = entry.key().into_owned();
        let Some(&position) = position_by_key.get(&key) else {
            position_by_key.insert(key, entries.len());
            entries.push(entry);
            source_indexes.push(index);
            continue;
        };
        source_indexes[position] = index;
        let loses_value = merge(&mut entries[position], entry);
        if loses_value {
            let message = format!(
                "{} is given again, and the earlier entry is dropped",
                quoted(&key)
            );
            let finding = report.warn(field, message, "keep one of the two");
            finding.line = Some(lines.line_of(&[index.into()]));
        }
    }
    lines.keep_items(source_indexes.into_iter());
}

/// The later file replaces the earlier one, unless it appends.
fn merge_files(kept: &mut File, later: File) -> bool {
    let Some(parts) = later.append else {
        let earlier = std::mem::replace(kept, later);
        return earlier != *kept;
    };
    kept.append.get_or_insert_default().extend(parts);
    kept.mode = later.mode.or(kept.mode);
    kept.user = later.user.or(kept.user.take());
    kept.group = later.group.or(kept.group.take());
    false
}

/// The later unit replaces the earlier one, but keeps the drop-ins that it does not redefine.
fn merge_units(kept: &mut Unit, later: Unit) -> bool {
    let earlier = std::mem::replace(kept, later);
    let redefined: HashSet<String> = keys(&kept.dropins).map(Into::into).collect();
    let mut inherited = earlier.dropins.unwrap_or_default();
    inherited.retain(|dropin| !redefined.contains(&dropin.name));
    kept.dropins.get_or_insert_default().extend(inherited);
    is_lost(&earlier.contents, &kept.contents)
        || is_lost(&earlier.enabled, &kept.enabled)
        || is_lost(&earlier.mask, &kept.mask)
}

/// The later user replaces the earlier one, but keeps the SSH keys of both.
fn merge_users(kept: &mut User, later: User) -> bool {
    let mut earlier = std::mem::replace(kept, later);
    let earlier_keys = earlier.ssh_authorized_keys.take().unwrap_or_default();
    kept.ssh_authorized_keys
        .get_or_insert_default()
        .extend(earlier_keys);

    let had_other_fields = earlier != User::new(earlier.name.clone());
    let kept_without_keys = User {
        ssh_authorized_keys: None,
        ..kept.clone()
    };
    had_other_fields && earlier != kept_without_keys
}

fn is_lost<T: PartialEq>(earlier: &Option<T>, later: &Option<T>) -> bool {
    earlier.is_some() && earlier != later
}
