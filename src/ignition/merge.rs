//! Ignition's merge of a child config over its parent.
//!
//! A value that the child sets wins, and objects merge field by field. Lists of options and of
//! appended contents are joined. Every other list is keyed: the parent's entries keep their places
//! and the child's new ones follow. Files, directories and links share their keys, as do the two
//! lists of kernel arguments, so that a child's entry in one list removes the parent's from another.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::schema::*;
use super::{list, url};

pub(super) fn config(parent: &mut Config, child: &Config) {
    if let (Some(parent), Some(child)) = (&mut parent.storage, &child.storage) {
        yield_to(
            &mut parent.files,
            keys(&child.directories).chain(keys(&child.links)),
        );
        yield_to(
            &mut parent.directories,
            keys(&child.files).chain(keys(&child.links)),
        );
        yield_to(
            &mut parent.links,
            keys(&child.files).chain(keys(&child.directories)),
        );
    }
    if let (Some(parent), Some(child)) = (&mut parent.kernel_arguments, &child.kernel_arguments) {
        yield_to(&mut parent.should_exist, keys(&child.should_not_exist));
        yield_to(&mut parent.should_not_exist, keys(&child.should_exist));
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

fn yield_to<'a, T: Keyed>(entries: &mut Option<Vec<T>>, taken: impl Iterator<Item = Cow<'a, str>>) {
    let taken: HashSet<_> = taken.collect();
    if let Some(entries) = entries.as_mut().filter(|_| !taken.is_empty()) {
        entries.retain(|entry| !taken.contains(&*entry.key()));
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
            if let Some((key, &over)) = unmatched.get_key_value(&*key) {
                let key = key.clone();
                entry.merge(over);
                unmatched.remove(&key);
            }
        }
        self.extend(
            child
                .iter()
                .filter(|entry| unmatched.contains_key(&entry.key()))
                .cloned(),
        );
    }
}

fn join<T: Clone>(parent: &mut Option<Vec<T>>, child: &Option<Vec<T>>) {
    if let Some(child) = child {
        parent.get_or_insert_default().extend_from_slice(child);
    }
}

macro_rules! replaced {
    ($($scalar:ty),*) => {$(
        impl Merge for $scalar {
            fn merge(&mut self, child: &Self) {
                self.clone_from(child);
            }
        }
    )*};
}

/// The pattern names every field, so that a new one in the schema cannot be forgotten.
macro_rules! by_field {
    ($($object:ident { $($field:ident),* } $(joining { $($joined:ident),* })? $(after $before:ident)?;)*) => {$(
        impl Merge for $object {
            fn merge(&mut self, child: &Self) {
                $($before(self, child);)?
                let $object { $($field,)* $($($joined,)*)? } = child;
                $(self.$field.merge($field);)*
                $($(join(&mut self.$joined, $joined);)*)?
            }
        }
    )*};
}

macro_rules! keyed {
    ($($entry:ident: |$it:ident| $key:expr;)*) => {$(
        impl Keyed for $entry {
            fn key(&self) -> Cow<'_, str> {
                let $it = self;
                Cow::from($key)
            }
        }
    )*};
}

replaced!(String, bool, i64);

by_field! {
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
    File { path, overwrite, user, group, mode, contents } joining { append } after forget_compression;
    Directory { path, overwrite, user, group, mode };
    Link { path, overwrite, user, group, target, hard };
    NodeUser { id, name };
    NodeGroup { id, name };
    Disk { device, wipe_table, partitions };
    Partition { label, number, size_mib, start_mib, type_guid, guid, wipe_partition_entry, should_exist, resize };
    Raid { name, level, devices, spares } joining { options };
    Filesystem { device, format, path, label, uuid, wipe_filesystem } joining { options, mount_options };
    Luks { name, device, key_file, label, uuid, open_options, wipe_volume, discard, cex, clevis } joining { options };
    Cex { enabled };
    Clevis { tpm2, threshold, tang, custom };
    ClevisCustom { pin, config, needs_network };
    Tang { url, thumbprint, advertisement };
    Systemd { units };
    Unit { name, enabled, mask, contents, dropins };
    Dropin { name, contents };
    Passwd { users, groups };
    User {
        name, password_hash, ssh_authorized_keys, uid, gecos, home_dir, no_create_home, primary_group, groups,
        no_user_group, no_log_init, shell, system, should_exist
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

/// A file that gives its contents also says whether they are packed, even if the source is the same.
fn forget_compression(parent: &mut File, child: &File) {
    if let (
        Some(parent),
        Some(Resource {
            source: Some(_), ..
        }),
    ) = (&mut parent.contents, &child.contents)
    {
        parent.compression = None;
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
        // Ignition keeps these for a new source, and then fails to fetch it.
        if let Some(new) = source.as_ref().filter(|_| *source != self.source) {
            self.compression = None;
            self.verification = None;
            self.http_headers.take_if(|_| !url::is_http(new));
        }
        self.source.merge(source);
        self.compression.merge(compression);
        self.verification.merge(verification);

        // A header with no value deletes the parent's.
        let inherited: HashSet<String> = keys(&self.http_headers).map(Cow::into_owned).collect();
        let valueless = list(http_headers)
            .iter()
            .filter(|header| header.value.is_none());
        self.http_headers.merge(http_headers);
        yield_to(
            &mut self.http_headers,
            valueless
                .filter(|header| inherited.contains(&header.name))
                .map(Keyed::key),
        );
    }
}
