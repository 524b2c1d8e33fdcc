//! The Hosts as a source knows them, with what it cannot read.

use std::collections::HashSet;
use std::sync::Arc;

use crate::manifests::hosts::Hosts;
use crate::model::{Host, Identifier};

#[derive(Default)]
pub(crate) struct HostIndex {
    pub hosts: Hosts,
    /// The words of broken Hosts and of manifests that cannot be read, and each as a MAC address and as a UUID.
    doubts: HashSet<String>,
    is_unread: bool,
}

impl HostIndex {
    pub fn new(hosts: Hosts, unreadable_words: impl Iterator<Item = String>) -> Self {
        let spellings = |word: String| {
            let read = ["mac", "uuid"].map(|key| {
                Identifier::read(key, &word)
                    .ok()
                    .map(|it| it.value().to_owned())
            });
            read.into_iter().flatten().chain([word])
        };
        Self {
            hosts,
            doubts: unreadable_words.flat_map(spellings).collect(),
            is_unread: false,
        }
    }

    pub fn unread() -> Self {
        Self {
            is_unread: true,
            ..Self::default()
        }
    }

    /// The Host of this name, or else the one with any of these identifiers, sound or broken.
    ///
    /// Fails, with a reason that anyone may be told, if the machine may have a Host that cannot be told.
    pub fn find(
        &self,
        name: Option<&str>,
        identifiers: &[Identifier],
    ) -> Result<Option<&Arc<Host>>, &'static str> {
        if self.is_unread && (name.is_some() || !identifiers.is_empty()) {
            return Err("the Hosts have not been read yet; the server's log says why");
        }
        if let Some(name) = name {
            return self
                .hosts
                .all
                .get(name)
                .map(Some)
                .ok_or("there is no such Host yet");
        }
        let is_doubted = |identifier: &Identifier| {
            let words = identifier
                .value()
                .split(|c: char| !c.is_alphanumeric() && !"-._:".contains(c));
            let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
            !words.is_empty() && words.iter().all(|word| self.doubts.contains(*word))
        };
        match self.hosts.matching(identifiers)[..] {
            [] if identifiers.iter().any(is_doubted) => Err(
                "a manifest that may hold this machine's Host cannot be read; the server's log says which",
            ),
            [] => Ok(None),
            [host] => Ok(Some(host)),
            _ => Err("this machine's identifiers are those of several Hosts"),
        }
    }
}
