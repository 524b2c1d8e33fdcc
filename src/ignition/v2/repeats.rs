//! Spec 2.2 lets a path, a unit or a user come more than once; spec 3 does not.
//!
//! The last entry wins, as in OpenShift. Unlike there, an appending entry adds to the file before
//! it, which is what Ignition does on a machine.

use std::collections::{HashMap, HashSet};

use crate::document::{LineMap, Report, quoted};
use crate::ignition::merge::{Keyed, keys};
use crate::ignition::schema::{Config, File, Unit, User};

pub(in crate::ignition) fn fold_repeats(
    config: &mut Config,
    outline: &mut LineMap,
    report: &mut Report,
) {
    if let Some(files) = config
        .storage
        .as_mut()
        .and_then(|storage| storage.files.as_mut())
    {
        fold("storage.files", files, outline, report, file);
    }
    if let Some(units) = config
        .systemd
        .as_mut()
        .and_then(|systemd| systemd.units.as_mut())
    {
        fold("systemd.units", units, outline, report, unit);
    }
    if let Some(users) = config
        .passwd
        .as_mut()
        .and_then(|passwd| passwd.users.as_mut())
    {
        fold("passwd.users", users, outline, report, user);
    }
}

/// `combine` gets the earlier entry and the later, and says whether the earlier one lost anything.
fn fold<T: Keyed>(
    field: &'static str,
    entries: &mut Vec<T>,
    outline: &mut LineMap,
    report: &mut Report,
    combine: fn(&mut T, T) -> bool,
) {
    let outline = outline.field_mut(field);
    let mut places: HashMap<String, usize> = HashMap::new();
    let mut written_at = Vec::new();
    for (index, entry) in std::mem::take(entries).into_iter().enumerate() {
        let key = entry.key().into_owned();
        let Some(&place) = places.get(&key) else {
            places.insert(key, entries.len());
            entries.push(entry);
            written_at.push(index);
            continue;
        };
        written_at[place] = index;
        if combine(&mut entries[place], entry) {
            let message = format!(
                "{} is given again, and the earlier entry is dropped",
                quoted(&key)
            );
            report.warn(field, message, "keep one of the two").line =
                Some(outline.line_of(&[index.into()]));
        }
    }
    outline.keep_items(written_at.into_iter());
}

fn file(earlier: &mut File, later: File) -> bool {
    let Some(parts) = later.append else {
        return std::mem::replace(earlier, later) != *earlier;
    };
    earlier.append.get_or_insert_default().extend(parts);
    earlier.mode = later.mode.or(earlier.mode);
    earlier.user = later.user.or(earlier.user.take());
    earlier.group = later.group.or(earlier.group.take());
    false
}

fn unit(kept: &mut Unit, later: Unit) -> bool {
    let earlier = std::mem::replace(kept, later);
    let names: HashSet<String> = keys(&kept.dropins).map(Into::into).collect();
    let others = earlier
        .dropins
        .into_iter()
        .flatten()
        .filter(|dropin| !names.contains(&dropin.name));
    kept.dropins.get_or_insert_default().extend(others);
    is_lost(&earlier.contents, &kept.contents)
        || is_lost(&earlier.enabled, &kept.enabled)
        || is_lost(&earlier.mask, &kept.mask)
}

fn user(kept: &mut User, later: User) -> bool {
    let mut earlier = std::mem::replace(kept, later);
    kept.ssh_authorized_keys
        .get_or_insert_default()
        .extend(earlier.ssh_authorized_keys.take().into_iter().flatten());
    earlier != User::new(earlier.name.clone())
        && earlier
            != User {
                ssh_authorized_keys: None,
                ..kept.clone()
            }
}

fn is_lost<T: PartialEq>(earlier: &Option<T>, later: &Option<T>) -> bool {
    earlier.is_some() && earlier != later
}
