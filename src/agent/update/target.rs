//! `Target`: the revision that a machine is to have, with its contents and its pool's policy.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::ignition::data_url::is_data_url;
use crate::ignition::list;
use crate::ignition::schema::{self, Resource};
use crate::model::{Content, Rendered, UpdatePolicy};
use crate::plan::desired_state::Revision;
use crate::render;

/// The config asks for what this machine cannot do at all.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(in crate::agent) struct Unreconcilable(pub String);

pub(in crate::agent) struct Target {
    pub revision: Revision,
    pub policy: UpdatePolicy,
    pub(super) contents: FileSources,
}

/// Where the files' contents come from. A revision has only their hashes and URLs.
#[derive(Default)]
pub(super) struct FileSources {
    /// The contents that are in the config itself, by their SHA-256.
    pub inline: HashMap<String, Arc<[u8]>>,
    /// The parts of each file, by its path: its contents, then what is appended. An inline part
    /// is None.
    pub remote: HashMap<String, Vec<Option<Resource>>>,
    /// The config's proxy, timeouts and certificate authorities, for downloads.
    pub settings: Option<schema::Ignition>,
    /// The SHA-256 of what has been downloaded, by the key of its source.
    pub downloaded: BTreeMap<String, String>,
    /// Why a download has just failed, by the file's path.
    pub failed: BTreeMap<String, String>,
}

impl Target {
    /// Without `takes_base`, the base config that runs the kubelet is left out: a machine that was
    /// not provisioned to join a cluster keeps the kubelet that it has.
    pub fn new(mut rendered: Rendered, policy: UpdatePolicy, takes_base: bool) -> Self {
        if !takes_base {
            render::remove_join_config(&mut rendered);
        }
        Self {
            revision: Revision::from_rendered(&rendered),
            policy,
            contents: FileSources::new(&rendered.content),
        }
    }

    /// The target for the revision that a machine was provisioned with, whose contents are on its
    /// disk already.
    pub fn from_provisioned(revision: Revision) -> Self {
        Self {
            revision,
            policy: UpdatePolicy::default(),
            contents: FileSources::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.revision.name
    }
}

impl FileSources {
    fn new(content: &Content) -> Self {
        let mut contents = Self {
            settings: Some(content.ignition.schema.ignition.clone()),
            ..Self::default()
        };
        for (sha256, bytes) in content.inline_contents() {
            contents.inline.insert(sha256, bytes.into());
        }
        for file in content.ignition.files() {
            let parts = remote_parts(file);
            contents.remote.insert(file.path.clone(), parts);
        }
        contents
    }
}

fn remote_parts(file: &schema::File) -> Vec<Option<Resource>> {
    let contents = file.contents.iter().filter(|part| part.source.is_some());
    let mut parts = Vec::new();
    for part in contents.chain(list(&file.append)) {
        if is_data_url(part.source.as_deref().unwrap_or_default()) {
            parts.push(None);
        } else {
            parts.push(Some(part.clone()));
        }
    }
    parts
}
