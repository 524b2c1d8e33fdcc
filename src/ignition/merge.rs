//! Ignition's merge of child configs into their parent.
//!
//! A value that a child sets wins, and objects merge field by field. Lists of options and of
//! appended contents are concatenated. Every other list is keyed: the parent's entries keep their
//! places, and the child's new ones follow. Files, directories and links share their keys, as do
//! the two lists of kernel arguments. So a child's entry in one list removes the parent's entry
//! from another.
//!
//! Ignition merges one child at a time, which goes through the parent's lists for each child. Here
//! each list is merged once, with all children, and the result is the same.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::schema::*;
use super::{list, url};

/// Merges the children over the parent, each over those before it.
pub(super) fn merge_configs(parent: &mut Config, children: &[&Config]) {
    parent.merge(children);
}

trait Merge: Clone {
    /// Merges the children over this value, each over those before it.
    fn merge(&mut self, children: &[&Self]);
}

/// An entry of a keyed list.
pub(super) trait Keyed {
    fn key(&self) -> Cow<'_, str>;
}

pub(super) fn keys<T: Keyed>(entries: &Option<Vec<T>>) -> impl Iterator<Item = Cow<'_, str>> {
    list(entries).iter().map(Keyed::key)
}

/// Merges one field of each child into the same field of the parent.
fn merge_field<P, T: Merge>(parent: &mut T, children: &[&P], field: impl Fn(&P) -> &T) {
    match children {
        // Nearly every merge has one child, and then needs no list.
        [child] => parent.merge(&[field(child)]),
        _ => parent.merge(&Vec::from_iter(children.iter().map(|child| field(child)))),
    }
}

impl<T: Merge> Merge for Option<T> {
    fn merge(&mut self, children: &[&Self]) {
        let values: Vec<&T> = children.iter().copied().flatten().collect();
        match (self.as_mut(), values.as_slice()) {
            (_, []) => {}
            (Some(parent), _) => parent.merge(&values),
            (None, [only]) => *self = Some(T::clone(only)),
            (None, [first, rest @ ..]) => self.insert(T::clone(first)).merge(rest),
        }
    }
}

impl<T: Merge + Keyed> Merge for Vec<T> {
    fn merge(&mut self, children: &[&Self]) {
        let numbered = children.iter().enumerate();
        let entries = numbered.flat_map(|(number, child)| child.iter().map(move |e| (number, e)));
        merge_entries(self, entries);
    }
}

/// The entries of children that are to be merged over one entry of a list.
struct Overrides<'a, T> {
    /// The child that has added the entry. None for an entry of the parent.
    added_by: Option<usize>,
    /// One entry for each child that has the key, by the child's number.
    by_child: Vec<(usize, &'a T)>,
}

/// Merges the children's entries into a keyed list. Each comes with the number of its child.
fn merge_entries<'a, T: Merge + Keyed + 'a>(
    parent: &mut Vec<T>,
    entries: impl Iterator<Item = (usize, &'a T)>,
) {
    let no_overrides = |added_by| Overrides {
        added_by,
        by_child: Vec::new(),
    };
    let mut overrides: Vec<Overrides<T>> = parent.iter().map(|_| no_overrides(None)).collect();
    let mut positions: HashMap<Cow<'_, str>, usize> = HashMap::new();
    for (position, entry) in parent.iter().enumerate() {
        positions.entry(entry.key()).or_insert(position);
    }

    let mut added = Vec::new();
    for (child, entry) in entries {
        let position = *positions.entry(entry.key()).or_insert(overrides.len());
        match overrides.get_mut(position) {
            // A child's entries are never merged with each other.
            Some(known) if known.added_by != Some(child) => {
                known.by_child.pop_if(|(earlier, _)| *earlier == child);
                known.by_child.push((child, entry));
            }
            _ => {
                added.push(entry);
                overrides.push(no_overrides(Some(child)));
            }
        }
    }

    parent.reserve_exact(added.len());
    parent.extend(added.into_iter().cloned());
    for (entry, overrides) in parent.iter_mut().zip(overrides) {
        if !overrides.by_child.is_empty() {
            let children = overrides.by_child.into_iter().map(|(_, child)| child);
            entry.merge(&Vec::from_iter(children));
        }
    }
}

/// Merges a list that shares its keys with other lists. `rival_keys` returns a child's keys in
/// those. Such a key removes the entry that the parent or an earlier child has in this list.
fn merge_shared_list<'a, P, T: Merge + Keyed + 'a, K: Iterator<Item = Cow<'a, str>>>(
    parent: &mut Option<Vec<T>>,
    children: &[&'a P],
    field: impl Fn(&'a P) -> &'a Option<Vec<T>>,
    rival_keys: impl Fn(&'a P) -> K,
) {
    if parent.is_none() && children.iter().all(|child| field(child).is_none()) {
        return;
    }
    let mut last_removed_by = HashMap::new();
    for (number, child) in children.iter().enumerate() {
        last_removed_by.extend(rival_keys(child).map(|key| (key, number)));
    }
    let parent = parent.get_or_insert_default();
    parent.retain(|entry| !last_removed_by.contains_key(&*entry.key()));

    let mut entries = Vec::new();
    for (number, child) in children.iter().enumerate() {
        for entry in list(field(child)) {
            let remover = last_removed_by.get(&*entry.key());
            if remover.is_none_or(|remover| *remover <= number) {
                entries.push((number, entry));
            }
        }
    }
    merge_entries(parent, entries.into_iter());
}

fn concatenate<T: Clone>(parent: &mut Option<Vec<T>>, child: &Option<Vec<T>>) {
    if let Some(child) = child {
        parent.get_or_insert_default().extend_from_slice(child);
    }
}

/// Implements `Merge` for scalars: the last child's value replaces the parent's.
macro_rules! merge_by_replacing {
    ($($scalar:ty),*) => {$(
        impl Merge for $scalar {
            fn merge(&mut self, children: &[&Self]) {
                if let Some(last) = children.last() {
                    self.clone_from(last);
                }
            }
        }
    )*};
}

/// Implements `Merge` for structs, field by field.
///
/// The fields after `concatenating` are lists that are concatenated. Those after `leaving` are
/// merged by the function that follows them. The expansion destructures the struct, so a field that
/// is not listed is an error.
macro_rules! merge_by_field {
    ($(
        $object:ident { $($field:ident),* }
        $(concatenating { $($concatenated:ident),* })?
        $(leaving { $($left:ident),* } to $function:ident)?;
    )*) => {$(
        impl Merge for $object {
            fn merge(&mut self, children: &[&Self]) {
                $($function(self, children);)?
                let $object { $($field,)* $($($concatenated,)*)? $($($left: _,)*)? } = self;
                $(merge_field($field, children, |child| &child.$field);)*
                $($(for child in children {
                    concatenate($concatenated, &child.$concatenated);
                })*)?
            }
        }
    )*};
}

/// Implements `Keyed` for each type, from an expression for its key.
macro_rules! keyed {
    ($($entry:ident: |$item:ident| $key:expr;)*) => {$(
        impl Keyed for $entry {
            fn key(&self) -> Cow<'_, str> {
                let $item = self;
                Cow::from($key)
            }
        }
    )*};
}

merge_by_replacing!(String, bool, i64);

merge_by_field! {
    Config { ignition, storage, systemd, passwd, kernel_arguments };
    Ignition { version, config, timeouts, security, proxy };
    IgnitionConfig { merge, replace };
    Timeouts { http_response_headers, http_total };
    Security { tls };
    SecurityTls { certificate_authorities };
    Proxy { http_proxy, https_proxy, no_proxy };
    Verification { hash };
    HttpHeadersItem { name, value };
    Storage { disks, raid, filesystems, luks }
        leaving { files, directories, links } to merge_paths;
    File { path, overwrite, user, group, mode }
        concatenating { append } leaving { contents } to merge_contents;
    Directory { path, overwrite, user, group, mode };
    Link { path, overwrite, user, group, target, hard };
    NodeUser { id, name };
    NodeGroup { id, name };
    Disk { device, wipe_table, partitions };
    Partition {
        label, number, size_mib, start_mib, type_guid, guid, wipe_partition_entry, should_exist,
        resize
    };
    Raid { name, level, devices, spares } concatenating { options };
    Filesystem { device, format, path, label, uuid, wipe_filesystem }
        concatenating { options, mount_options };
    Luks { name, device, key_file, label, uuid, open_options, wipe_volume, discard, cex, clevis }
        concatenating { options };
    Cex { enabled };
    Clevis { tpm2, threshold, tang, custom };
    ClevisCustom { pin, config, needs_network };
    Tang { url, thumbprint, advertisement };
    Systemd { units };
    Unit { name, enabled, mask, contents, dropins };
    Dropin { name, contents };
    Passwd { users, groups };
    User {
        name, password_hash, ssh_authorized_keys, uid, gecos, home_dir, no_create_home,
        primary_group, groups, no_user_group, no_log_init, shell, system, should_exist
    };
    Group { name, gid, password_hash, system, should_exist };
    KernelArguments {} leaving { should_exist, should_not_exist } to merge_kernel_arguments;
}

keyed! {
    String: |text| text;
    File: |file| &file.path;
    Directory: |directory| &directory.path;
    Link: |link| &link.path;
    Disk: |disk| &disk.device;
    Filesystem: |filesystem| &filesystem.device;
    Raid: |raid| &raid.name;
    Luks: |luks| &luks.name;
    Unit: |unit| &unit.name;
    Dropin: |dropin| &dropin.name;
    User: |user| &user.name;
    Group: |group| &group.name;
    HttpHeadersItem: |header| &header.name;
    Resource: |resource| resource.source.as_deref().unwrap_or_default();
    Tang: |tang| tang.url.as_deref().unwrap_or_default();
    Partition: |partition| match (partition.number, &partition.label) {
        (None | Some(0), Some(label)) => format!("label {label}"),
        (None | Some(0), None) => String::new(),
        (Some(number), _) => format!("number {number}"),
    };
}

fn merge_paths(parent: &mut Storage, children: &[&Storage]) {
    merge_shared_list(
        &mut parent.files,
        children,
        |child| &child.files,
        |child| keys(&child.directories).chain(keys(&child.links)),
    );
    merge_shared_list(
        &mut parent.directories,
        children,
        |child| &child.directories,
        |child| keys(&child.files).chain(keys(&child.links)),
    );
    merge_shared_list(
        &mut parent.links,
        children,
        |child| &child.links,
        |child| keys(&child.files).chain(keys(&child.directories)),
    );
}

fn merge_kernel_arguments(parent: &mut KernelArguments, children: &[&KernelArguments]) {
    merge_shared_list(
        &mut parent.should_exist,
        children,
        |child| &child.should_exist,
        |child| keys(&child.should_not_exist),
    );
    merge_shared_list(
        &mut parent.should_not_exist,
        children,
        |child| &child.should_not_exist,
        |child| keys(&child.should_exist),
    );
}

/// A file that sets a source never inherits `compression`, even if the source is the same.
fn merge_contents(parent: &mut File, children: &[&File]) {
    for child in children {
        let sets_source = child
            .contents
            .as_ref()
            .is_some_and(|contents| contents.source.is_some());
        if sets_source && let Some(contents) = &mut parent.contents {
            contents.compression = None;
        }
        parent.contents.merge(&[&child.contents]);
    }
}

impl Merge for Resource {
    fn merge(&mut self, children: &[&Self]) {
        for child in children {
            merge_resource(self, child);
        }
    }
}

fn merge_resource(parent: &mut Resource, child: &Resource) {
    let Resource {
        source,
        compression,
        verification,
        http_headers,
    } = child;
    // Ignition lets a new source inherit these fields, and then fails to fetch it.
    if let Some(new_source) = source
        && *source != parent.source
    {
        parent.compression = None;
        parent.verification = None;
        if !url::is_http(new_source) {
            parent.http_headers = None;
        }
    }
    parent.source.merge(&[source]);
    parent.compression.merge(&[compression]);
    parent.verification.merge(&[verification]);

    // A header with no value deletes the parent's.
    let inherited: HashSet<String> = keys(&parent.http_headers).map(Cow::into_owned).collect();
    let deleted: HashSet<&String> = list(http_headers)
        .iter()
        .filter(|header| header.value.is_none() && inherited.contains(&header.name))
        .map(|header| &header.name)
        .collect();
    parent.http_headers.merge(&[http_headers]);
    if let Some(headers) = &mut parent.http_headers {
        headers.retain(|header| !deleted.contains(&header.name));
    }
}
