//! Which entries differ between two configs.

use std::collections::{BTreeMap, BTreeSet};

use super::Edit;
use super::declared::{DesiredState, Part, PathSpec, System};
use crate::ignition::Entry;

/// The contents that have this SHA-256, where they are at hand.
pub(crate) type Contents<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

pub(super) fn edits(old: &DesiredState, new: &DesiredState) -> Vec<(Entry, Edit)> {
    let mut all = Vec::new();
    all.extend(compare(&old.paths, &new.paths, |path| {
        Entry::Path(path.to_string())
    }));
    all.extend(compare(&old.units, &new.units, |name| {
        Entry::Unit(name.to_string())
    }));
    all.extend(compare(&old.dropins, &new.dropins, |(unit, name)| {
        Entry::Dropin(unit.clone(), name.clone())
    }));
    let [old_users, new_users] =
        [old, new].map(|config| config.users.iter().map(|user| (&user.name, user)));
    all.extend(compare(old_users, new_users, |name| {
        Entry::User(name.to_string())
    }));
    let [old_groups, new_groups] =
        [old, new].map(|config| config.groups.iter().map(|group| (&group.name, group)));
    all.extend(compare(old_groups, new_groups, |name| {
        Entry::Group(name.to_string())
    }));
    all.extend(of_system(&old.system, &new.system));
    all
}

fn of_system(old: &System, new: &System) -> Vec<(Entry, Edit)> {
    let [old_arguments, new_arguments] = [old, new].map(|system| {
        let wanted = system
            .kernel_arguments
            .iter()
            .map(|argument| (argument, true));
        wanted.chain(
            system
                .unwanted_arguments
                .iter()
                .map(|argument| (argument, false)),
        )
    });
    let mut all = compare(old_arguments, new_arguments, |text| {
        Entry::KernelArgument(text.to_string())
    });
    // Their order and their repeats matter too, as with `hugepagesz`.
    let is_reordered = all.is_empty() && old.kernel_arguments != new.kernel_arguments;
    let [old_extensions, new_extensions] =
        [old, new].map(|system| system.extensions.iter().map(|name| (name, ())));
    all.extend(compare(old_extensions, new_extensions, |name| {
        Entry::Extension(name.to_string())
    }));
    let settings = [
        ("kernelArguments", is_reordered),
        ("kernelType", old.kernel_type != new.kernel_type),
        ("osImageURL", old.image != new.image),
    ];
    let changed = settings.into_iter().filter(|(_, differs)| *differs);
    all.extend(changed.map(|(name, _)| (Entry::Setting(name.to_owned()), Edit::Changed)));
    all
}

fn compare<K: Ord, V: PartialEq>(
    old: impl IntoIterator<Item = (K, V)>,
    new: impl IntoIterator<Item = (K, V)>,
    entry: impl Fn(&K) -> Entry,
) -> Vec<(Entry, Edit)> {
    let old = BTreeMap::from_iter(old);
    let new = BTreeMap::from_iter(new);
    let edit = |key: &K| match (old.get(key), new.get(key)) {
        (before, after) if before == after => None,
        (None, _) => Some((entry(key), Edit::Added)),
        (_, None) => Some((entry(key), Edit::Removed)),
        _ => Some((entry(key), Edit::Changed)),
    };
    old.keys()
        .chain(new.keys())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(edit)
        .collect()
}

/// All that a config puts into the file at a path, if that is known.
pub(super) fn text_at(config: &DesiredState, path: &str, contents: Contents<'_>) -> Option<String> {
    let PathSpec::File {
        contents: first,
        append,
        ..
    } = config.paths.get(path)?
    else {
        return None;
    };
    let part = |part: &Part| match part {
        Part::Inline(digest) => contents(&digest.sha256),
        Part::Remote(_) => None,
    };
    String::from_utf8(
        first
            .iter()
            .chain(append)
            .map(part)
            .collect::<Option<Vec<_>>>()?
            .concat(),
    )
    .ok()
}
