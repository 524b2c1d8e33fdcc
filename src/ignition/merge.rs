//! Ignition's merge of a child config child_entry its parent.
//!
//! A value that the child sets wins, and objects merge field by field. Lists of options and of
//! appended contents are concatenated. Every other list is keyed: the parent's entries keep their
//! places, and the child's new ones follow. Files, directories and links share their keys, as do
//! the two lists of kernel arguments. So a child's entry in one list removes the parent's entry
//! from another.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::schema::*;
use super::{list, url};

pub(super) fn merge_config(parent: &mut Config, child: &Config) {
    if let (Some(parent), Some(child)) = (&mut parent.storage, &child.storage) {
        remove_keys(
            &mut parent.files,
            keys(&child.directories).chain(keys(&child.links)),
        );
        remove_keys(
            &mut parent.directories,
            keys(&child.files).chain(keys(&child.links)),
        );
        remove_keys(
            &mut parent.links,
            keys(&child.files).chain(keys(&child.directories)),
        );
    }
    if let (Some(parent), Some(child)) = (&mut parent.kernel_arguments, &child.kernel_arguments) {
        remove_keys(&mut parent.should_exist, keys(&child.should_not_exist));
        remove_keys(&mut parent.should_not_exist, keys(&child.should_exist));
    }
    parent.merge(child);
}

trait Merge: Clone {
    fn merge(&mut self, child: &Self);
}

/// An entry of a keyed list.
pub(super) trait Keyed {
    fn key(&self) -> Cow<'_, str>;
}

pub(super) fn keys<T: Keyed>(entries: &Option<Vec<T>>) -> impl Iterator<Item = Cow<'_, str>> {
    list(entries).iter().map(Keyed::key)
}

fn remove_keys<'a, T: Keyed>(
    entries: &mut Option<Vec<T>>,
    keys: impl Iterator<Item = Cow<'a, str>>,
) {
    let keys: HashSet<_> = keys.collect();
    if let Some(entries) = entries
        && !keys.is_empty()
    {
        entries.retain(|entry| !keys.contains(&*entry.key()));
    }
}

impl<T: Merge> Merge for Option<T> {
    fn merge(&mut self, child: &Self) {
        match (self.as_mut(), child) {
            (_, None) => {}
            (Some(parent), Some(child)) => parent.merge(child),
            (None, Some(_)) => self.clone_from(child),
        }
    }
}

impl<T: Merge + Keyed> Merge for Vec<T> {
    fn merge(&mut self, child: &Self) {
        let mut unmatched: HashMap<Cow<'_, str>, &T> =
            child.iter().map(|entry| (entry.key(), entry)).collect();
        for entry in self.iter_mut() {
            let key = entry.key();
            if let Some((key, &child_entry)) = unmatched.get_key_value(&*key) {
                let key = key.clone();
                entry.merge(child_entry);
                unmatched.remove(&key);
            }
        }
        let added = child
            .iter()
            .filter(|entry| unmatched.contains_key(&entry.key()));
        self.extend(added.cloned());
    }
}

fn concatenate<T: Clone>(parent: &mut Option<Vec<T>>, child: &Option<Vec<T>>) {
    if let Some(child) = child {
        parent.get_or_insert_default().extend_from_slice(child);
    }
}

/// Implements `Merge` for scalars: the child's value replaces the parent's.
macro_rules! merge_by_replacing {
    ($($scalar:ty),*) => {$(
        impl Merge for $scalar {
            fn merge(&mut self, child: &Self) {
                self.clone_from(child);
            }
        }
    )*};
}

/// Implements `Merge` for structs, field by field.
///
/// The fields after `concatenating` are lists that are concatenated. The function named by `after`
/// runs first. The expansion destructures the struct, so a field that is not listed is an error.
macro_rules! merge_by_field {
    ($(
        $object:ident { $($field:ident),* }
        $(concatenating { $($concatenated:ident),* })?
        $(after $before:ident)?;
    )*) => {$(
        impl Merge for $object {
            fn merge(&mut self, child: &Self) {
                $($before(self, child);)?
                let $object { $($field,)* $($($concatenated,)*)? } = child;
                $(self.$field.merge($field);)*
                $($(concatenate(&mut self.$concatenated, $concatenated);)*)?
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
    Storage { files, directories, links, disks, raid, filesystems, luks };
    File { path, overwrite, user, group, mode, contents }
        concatenating { append } after reset_compression;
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
    KernelArguments { should_exist, should_not_exist };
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

/// A file that sets a source never inherits `compression`, even if the source is the same.
fn reset_compression(parent: &mut File, child: &File) {
    let sets_source = child
        .contents
        .as_ref()
        .is_some_and(|contents| contents.source.is_some());
    if sets_source && let Some(contents) = &mut parent.contents {
        contents.compression = None;
    }
}

impl Merge for Resource {
    fn merge(&mut self, child: &Self) {
        let Resource {
            source,
            compression,
            verification,
            http_headers,
        } = child;
        // Ignition lets a new source inherit these fields, and then fails to fetch it.
        if let Some(new_source) = source
            && *source != self.source
        {
            self.compression = None;
            self.verification = None;
            if !url::is_http(new_source) {
                self.http_headers = None;
            }
        }
        self.source.merge(source);
        self.compression.merge(compression);
        self.verification.merge(verification);

        // A header with no value deletes the parent's.
        let inherited: HashSet<String> = keys(&self.http_headers).map(Cow::into_owned).collect();
        let deleted = list(http_headers)
            .iter()
            .filter(|header| header.value.is_none() && inherited.contains(&header.name))
            .map(Keyed::key);
        self.http_headers.merge(http_headers);
        remove_keys(&mut self.http_headers, deleted);
    }
}
