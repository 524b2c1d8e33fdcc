//! References to secrets: `secret:NAME/KEY` in place of a source or a password hash.
//!
//! Ignition does not know them. A config keeps them as they were written, and the values are put in
//! just before the config goes to a machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::schema::{File, Resource};
use super::{Config, data_url, list};

const PREFIX: &str = "secret:";
/// Stands for the Host's name in the NAME of a reference.
const HOST: &str = "{host}";
/// The start of the name of every Secret in which pilotlight keeps a key or a token of its own.
const OWN_PREFIX: &str = "pilotlight-";
/// Kubernetes' limit on the length of a Secret's name, and of a key in it.
const MAX_LENGTH: usize = 253;

/// Where in a config a reference stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum SecretPlace {
    /// The contents of the file at this path.
    Contents(String),
    /// An item of the `append` of the file at this path.
    Append(String),
    /// The key of the LUKS volume of this name.
    DiskKey(String),
    UserPassword(String),
    GroupPassword(String),
}

/// Why the value of a secret cannot be put in. Each variant has the secret's NAME/KEY.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("the secret {0} is missing")]
    Missing(String),
    #[error("the secret {0} is no password hash: it must be one line of text with no colon")]
    NotAHash(String),
}

impl SecretPlace {
    /// Only Ignition needs a disk's key. An agent never gets one.
    pub fn is_disk_key(&self) -> bool {
        matches!(self, Self::DiskKey(_))
    }
}

/// Returns the NAME/KEY of a source or a password hash that is a reference.
pub(crate) fn reference(text: &Option<String>) -> Option<&str> {
    text.as_deref()?.strip_prefix(PREFIX)
}

pub(crate) fn needs_host(reference: &str) -> bool {
    reference.contains(HOST)
}

/// Returns the NAME/KEY that a reference stands for on the machine of this Host.
pub(crate) fn for_host(reference: &str, host: Option<&str>) -> String {
    match host {
        Some(host) => reference.replace(HOST, host),
        None => reference.to_owned(),
    }
}

/// Returns the NAME of a NAME/KEY.
pub(crate) fn name_of(reference: &str) -> &str {
    reference.split('/').next().unwrap_or_default()
}

/// Checks a NAME/KEY, which may have `{host}` in it. The error is a message and its remedy.
pub(crate) fn check(reference: &str) -> Result<(), (&'static str, &'static str)> {
    let Some((name, key)) = reference.split_once('/') else {
        return Err(("the reference has no key", "write secret:NAME/KEY"));
    };
    let plain_name = name.replace(HOST, "host");
    if plain_name.len() > MAX_LENGTH || key.len() > MAX_LENGTH {
        return Err((
            "the secret's name or its key is too long",
            "keep each within 253 characters",
        ));
    }
    if !is_name(&plain_name) {
        return Err((
            "no secret can have this name",
            "use lower-case letters, digits, `-`, `.` and `{host}`",
        ));
    }
    if !is_key(key) {
        return Err((
            "no key of a secret can have this name",
            "use letters, digits, `-`, `_` and `.`; `{host}` can stand only before the `/`",
        ));
    }
    if name.starts_with(OWN_PREFIX) {
        return Err((
            "a secret whose name starts with `pilotlight-` is pilotlight's own",
            "keep the value in a secret of another name",
        ));
    }
    Ok(())
}

fn is_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(is_allowed) && label.trim_matches('-') == label
    };
    name.split('.').all(is_label)
}

fn is_key(key: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_special = matches!(key, "" | ".") || key.starts_with("..");
    key.chars().all(is_allowed) && !is_special
}

/// Whether any part of the file comes from a secret.
pub(crate) fn is_in_file(file: &File) -> bool {
    let mut parts = file.contents.iter().chain(list(&file.append));
    parts.any(|part| reference(&part.source).is_some())
}

impl Config {
    /// Returns each reference's place and NAME/KEY, as it was written.
    pub(crate) fn secret_references(&self) -> Vec<(SecretPlace, &str)> {
        let mut references = Vec::new();
        let mut add = |place: fn(String) -> SecretPlace, name: &str, text| {
            if let Some(reference) = reference(text) {
                references.push((place(name.to_owned()), reference));
            }
        };
        for file in self.files() {
            if let Some(contents) = &file.contents {
                add(SecretPlace::Contents, &file.path, &contents.source);
            }
            for part in list(&file.append) {
                add(SecretPlace::Append, &file.path, &part.source);
            }
        }
        let storage = self.schema.storage.iter();
        for volume in storage.flat_map(|storage| list(&storage.luks)) {
            if let Some(key) = &volume.key_file {
                add(SecretPlace::DiskKey, &volume.name, &key.source);
            }
        }
        if let Some(passwd) = &self.schema.passwd {
            for user in list(&passwd.users) {
                add(SecretPlace::UserPassword, &user.name, &user.password_hash);
            }
            for group in list(&passwd.groups) {
                let hash = &group.password_hash;
                add(SecretPlace::GroupPassword, &group.name, hash);
            }
        }
        references
    }

    /// Whether merging this config over another takes away what the other has in `place`.
    pub(crate) fn overrides(&self, place: &SecretPlace) -> bool {
        let has_source = |part: &Option<Resource>| part.iter().any(|part| part.source.is_some());
        let is_no_file = |path: &str| {
            self.links().iter().any(|link| link.path == path)
                || self.directories().iter().any(|other| other.path == path)
        };
        let passwd = self.schema.passwd.iter();
        match place {
            SecretPlace::Contents(path) => {
                let mut files = self.files().iter();
                is_no_file(path)
                    || files.any(|file| file.path == *path && has_source(&file.contents))
            }
            SecretPlace::Append(path) => is_no_file(path),
            SecretPlace::DiskKey(name) => {
                let storage = self.schema.storage.iter();
                let mut volumes = storage.flat_map(|storage| list(&storage.luks));
                volumes.any(|volume| volume.name == *name && has_source(&volume.key_file))
            }
            SecretPlace::UserPassword(name) => passwd
                .flat_map(|passwd| list(&passwd.users))
                .any(|user| user.name == *name && user.password_hash.is_some()),
            SecretPlace::GroupPassword(name) => passwd
                .flat_map(|passwd| list(&passwd.groups))
                .any(|group| group.name == *name && group.password_hash.is_some()),
        }
    }

    /// Replaces the references in files and password hashes by their values.
    pub(crate) fn put_in_secrets(&mut self, values: &SecretValues<'_>) -> Result<(), SecretError> {
        let storage = self.schema.storage.iter_mut();
        for file in storage.flat_map(|storage| storage.files.iter_mut().flatten()) {
            let appended = file.append.iter_mut().flatten();
            for part in file.contents.iter_mut().chain(appended) {
                values.put_in_source(part)?;
            }
        }
        if let Some(passwd) = &mut self.schema.passwd {
            for user in passwd.users.iter_mut().flatten() {
                values.put_in_hash(&mut user.password_hash)?;
            }
            for group in passwd.groups.iter_mut().flatten() {
                values.put_in_hash(&mut group.password_hash)?;
            }
        }
        Ok(())
    }

    /// Replaces the references in the keys of LUKS volumes by their values.
    pub(crate) fn put_in_disk_keys(
        &mut self,
        values: &SecretValues<'_>,
    ) -> Result<(), SecretError> {
        let storage = self.schema.storage.iter_mut();
        for volume in storage.flat_map(|storage| storage.luks.iter_mut().flatten()) {
            if let Some(key) = &mut volume.key_file {
                values.put_in_source(key)?;
            }
        }
        Ok(())
    }
}

/// The values of the secrets that one machine needs.
#[derive(Default)]
pub(crate) struct SecretValues<'a> {
    /// The name of the machine's Host.
    pub host: Option<&'a str>,
    /// By NAME/KEY, with the Host's name in place of `{host}`.
    pub by_reference: BTreeMap<String, &'a [u8]>,
}

impl<'a> SecretValues<'a> {
    pub fn new(
        host: Option<&'a str>,
        values: impl Iterator<Item = (&'a String, &'a Vec<u8>)>,
    ) -> Self {
        let values = values.map(|(reference, value)| (reference.clone(), value.as_slice()));
        Self {
            host,
            by_reference: values.collect(),
        }
    }

    fn get(&self, reference: &str) -> Result<&[u8], SecretError> {
        let reference = for_host(reference, self.host);
        let value = self.by_reference.get(&reference).copied();
        value.ok_or(SecretError::Missing(reference))
    }

    fn put_in_source(&self, resource: &mut Resource) -> Result<(), SecretError> {
        if let Some(reference) = reference(&resource.source) {
            resource.source = Some(data_url::encode(self.get(reference)?));
        }
        Ok(())
    }

    /// Drops the line break that `mkpasswd > FILE` leaves. Any other would add a line to `/etc/shadow`.
    fn put_in_hash(&self, hash: &mut Option<String>) -> Result<(), SecretError> {
        let Some(reference) = reference(hash) else {
            return Ok(());
        };
        let text = str::from_utf8(self.get(reference)?).unwrap_or_default();
        let text = text.trim_end_matches(['\r', '\n']);
        // An empty hash would let anyone log in.
        if text.is_empty() || text.contains(|c: char| c.is_control() || c == ':') {
            return Err(SecretError::NotAHash(for_host(reference, self.host)));
        }
        *hash = Some(text.to_owned());
        Ok(())
    }
}
