//! Lists the entries that are added, changed or removed between two desired states.

use std::collections::{BTreeMap, BTreeSet};

use super::Edit;
use super::desired_state::{ContentPart, DesiredState, PathSpec, System};
use crate::ignition::Entry;

/// Returns the contents that have the given SHA-256, if they are available.
pub(crate) type ContentLookup<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

pub(super) fn edits(old: &DesiredState, new: &DesiredState) -> Vec<(Entry, Edit)> {
    let mut edits = Vec::new();
    edits.extend(compare(&old.paths, &new.paths, |path| {
        Entry::Path(path.clone())
    }));
    edits.extend(compare(&old.units, &new.units, |name| {
        Entry::Unit(name.clone())
    }));
    edits.extend(compare(&old.dropins, &new.dropins, |(unit, name)| {
        Entry::Dropin(unit.clone(), name.clone())
    }));
    edits.extend(compare(
        old.users.iter().map(|user| (&user.name, user)),
        new.users.iter().map(|user| (&user.name, user)),
        |name| Entry::User(name.clone()),
    ));
    edits.extend(compare(
        old.groups.iter().map(|group| (&group.name, group)),
        new.groups.iter().map(|group| (&group.name, group)),
        |name| Entry::Group(name.clone()),
    ));
    edits.extend(system_edits(&old.system, &new.system));
    edits
}

fn system_edits(old: &System, new: &System) -> Vec<(Entry, Edit)> {
    let mut edits = compare(kernel_arguments(old), kernel_arguments(new), |argument| {
        Entry::KernelArgument(argument.clone())
    });
    // The order of kernel arguments and their repeats matter too, as with `hugepagesz`.
    let is_reordered = edits.is_empty() && old.kernel_arguments != new.kernel_arguments;
    edits.extend(compare(
        old.extensions.iter().map(|name| (name, ())),
        new.extensions.iter().map(|name| (name, ())),
        |name| Entry::Extension(name.clone()),
    ));

    let changed_setting = |name: &str| (Entry::Setting(name.to_owned()), Edit::Changed);
    if is_reordered {
        edits.push(changed_setting("kernelArguments"));
    }
    if old.kernel_type != new.kernel_type {
        edits.push(changed_setting("kernelType"));
    }
    if old.image != new.image {
        edits.push(changed_setting("osImageURL"));
    }
    edits
}

/// Returns each kernel argument, with whether it should exist.
fn kernel_arguments(system: &System) -> impl Iterator<Item = (&String, bool)> {
    let wanted = system.kernel_arguments.iter().map(|text| (text, true));
    let unwanted = system.unwanted_arguments.iter().map(|text| (text, false));
    wanted.chain(unwanted)
}

/// Compares two maps, and returns an edit for each key that differs, in the order of the keys.
fn compare<K: Ord + Copy, V: PartialEq>(
    old: impl IntoIterator<Item = (K, V)>,
    new: impl IntoIterator<Item = (K, V)>,
    to_entry: impl Fn(K) -> Entry,
) -> Vec<(Entry, Edit)> {
    let old = BTreeMap::from_iter(old);
    let new = BTreeMap::from_iter(new);
    let keys: BTreeSet<&K> = old.keys().chain(new.keys()).collect();
    let mut edits = Vec::new();
    for key in keys {
        let edit = match (old.get(key), new.get(key)) {
            (before, after) if before == after => continue,
            (None, _) => Edit::Added,
            (_, None) => Edit::Removed,
            _ => Edit::Changed,
        };
        edits.push((to_entry(*key), edit));
    }
    edits
}

/// Returns the text that a config puts in a file, if all of it is inline and available.
pub(super) fn text_at(
    config: &DesiredState,
    path: &str,
    lookup: ContentLookup<'_>,
) -> Option<String> {
    let PathSpec::File {
        contents, append, ..
    } = config.paths.get(path)?
    else {
        return None;
    };
    let mut bytes = Vec::new();
    for part in contents.iter().chain(append) {
        match part {
            ContentPart::Inline(digest) => bytes.extend(lookup(&digest.sha256)?),
            ContentPart::Remote(_) => return None,
        }
    }
    String::from_utf8(bytes).ok()
}
