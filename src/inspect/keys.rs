//! SSH keys that sshd would pass over, and private keys that any user could read.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::document::FieldPath;
use crate::ignition::schema::File;
use crate::ignition::{Entry, inline, list};
use crate::model::{Config, Diagnostic, Location};

const PRIVATE: &str = "PRIVATE KEY-----";

fn place(config: &Config, entry: Entry, within: impl FnOnce(FieldPath) -> FieldPath) -> Location {
    let field = config
        .entries
        .iter()
        .find(|(each, _)| *each == entry)
        .map(|(_, field)| within(field.clone()));
    Location {
        entry: Some(entry.to_string()),
        ..config.origin.place(&field.unwrap_or_default())
    }
}

pub(super) fn unreadable(config: &Config) -> impl Iterator<Item = Diagnostic> {
    let users = config
        .content
        .ignition
        .schema
        .passwd
        .iter()
        .flat_map(|passwd| list(&passwd.users));
    users.flat_map(move |user| {
        list(&user.ssh_authorized_keys)
            .iter()
            .enumerate()
            .filter_map(move |(index, text)| {
                let mut lines = text
                    .lines()
                    .map(str::trim)
                    .filter(|line| !line.is_empty() && !line.starts_with('#'));
                let warning = match () {
                    () if text.contains(PRIVATE) => Diagnostic::warning(
                        "this is a private key",
                        "give the .pub file's line, and replace this key",
                    ),
                    () if !text.trim().is_empty() && lines.all(is_public_key) => return None,
                    () => Diagnostic::warning(
                        "sshd cannot read this SSH key",
                        "give the .pub file's whole line; is it cut short, or broken over lines?",
                    ),
                };
                let entry = Entry::User(user.name.clone());
                Some(warning.at(place(config, entry, |user| {
                    user.key("sshAuthorizedKeys").index(index)
                })))
            })
    })
}

/// Options may come before the type. The key repeats its type, and is a run of strings with their lengths.
pub(crate) fn is_public_key(line: &str) -> bool {
    let words: Vec<&str> = line
        .split([' ', '\t'])
        .filter(|word| !word.is_empty())
        .collect();
    words.array_windows().any(|[kind, encoded]| {
        let blob = STANDARD.decode(encoded).unwrap_or_default();
        let mut rest = &blob[..];
        let mut strings = Vec::new();
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((string, after)) =
                after.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            strings.push(string);
            rest = after;
        }
        let least = if *kind == "ssh-ed25519" { 2 } else { 3 };
        rest.is_empty() && strings.len() >= least && strings[0] == kind.as_bytes()
    })
}

/// `config` has had the last word on the file.
pub(super) fn exposed(file: &File, config: &Config) -> Option<Diagnostic> {
    let holds_one = |bytes: Vec<u8>| {
        let is_head = |line: &str| {
            line.starts_with("-----BEGIN ")
                && line.ends_with(PRIVATE)
                && !line.contains("ENCRYPTED")
        };
        str::from_utf8(&bytes)
            .is_ok_and(|text| text.contains(PRIVATE) && text.lines().map(str::trim).any(is_head))
    };
    let mut parts = file
        .contents
        .iter()
        .chain(list(&file.append))
        .filter_map(inline::contents);
    (file.mode.unwrap_or(0o644) & 0o004 != 0 && parts.any(holds_one)).then(|| {
        Diagnostic::warning(
            "this file holds a private key, and is readable by all",
            "give it `mode: 0600`",
        )
        .at(place(config, Entry::Path(file.path.clone()), |file| {
            file.key("mode")
        }))
    })
}
