//! A Host: one machine with settings of its own, which are laid over those of its pool.
//!
//! A revision names what one machine runs. It is the name of the pool's rendered config, followed
//! by `+` and the name of the Host's overlay if there is one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::network::Network;
use super::{Bmc, Boot, Config, Content, Identifier, Labels, Origin, SecretUses, Vars};

/// The file in which a machine records the Host overlay that it was provisioned with.
pub(crate) const HOST_RECORD_PATH: &str = "/etc/pilotlight/host.json";
pub(crate) const HOSTNAME_PATH: &str = "/etc/hostname";
/// Linux's limit on the length of a hostname.
pub(crate) const MAX_HOSTNAME_BYTES: usize = 64;

/// Separates the two names in a revision. No object's name can contain it.
const REVISION_SEPARATOR: char = '+';

/// A Host resource.
#[derive(Debug, Clone)]
pub(crate) struct Host {
    pub pool: String,
    /// The MAC addresses, UUIDs and serial numbers by which its machine is recognised.
    pub identifiers: Vec<Identifier>,
    /// The MAC addresses among those, in the order in which they are written.
    pub macs: Vec<String>,
    pub network: Option<Box<Network>>,
    /// Network boot settings that override the pool's.
    pub boot: Option<Box<Boot>>,
    pub registration: Registration,
    pub labels: Labels,
    pub vars: Vars,
    pub bmc: Option<Box<Bmc>>,
    /// A Machine may take it.
    pub is_claimable: bool,
    /// What the Host itself sets. `render::overlay` adds what it gets from its pool's templates.
    pub own_overlay: HostOverlay,
}

/// What a Host changes on its machine: the hostname, kernel arguments and config.
#[derive(Debug, Clone)]
pub(crate) struct HostOverlay {
    /// The name of this version of the overlay: `<host>-<hash>`.
    pub name: String,
    pub config: Arc<Config>,
    pub replaced: Replaced,
    /// The secrets that the machine needs besides those that its whole pool shares.
    pub secrets: SecretUses,
}

/// The parts of a pool's config that an overlay has in full, and that merging would have twice.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Replaced {
    /// The paths of files.
    pub files: Vec<String>,
    /// All of the kernel arguments.
    pub kernel_arguments: bool,
}

impl Replaced {
    pub fn remove_from(&self, content: &mut Content) {
        if !self.files.is_empty() {
            let files = content.ignition.files_mut();
            files.retain(|file| !self.files.contains(&file.path));
        }
        if self.kernel_arguments {
            content.os.kernel_arguments.clear();
            content
                .ignition
                .set_kernel_arguments(Vec::new(), Vec::new());
        }
    }
}

/// The labels and taints that a new Node registers with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Registration {
    pub node_labels: Labels,
    pub node_taints: Vec<Taint>,
}

/// A Kubernetes taint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl Host {
    pub fn origin(&self) -> &Origin {
        &self.own_overlay.config.origin
    }

    pub fn name(&self) -> &str {
        &self.origin().name
    }

    /// Returns the value of one of the Host's own labels, or else of a label for its Node.
    pub fn label(&self, key: &str) -> Option<&String> {
        let node_labels = &self.registration.node_labels;
        self.labels.get(key).or_else(|| node_labels.get(key))
    }

    /// Returns the label `topology.kubernetes.io/rack`, or else `rack`, or else `rack` with any
    /// other prefix.
    pub fn rack(&self) -> Option<&String> {
        let with_other_prefix = || {
            let mut labels = self.labels.iter().chain(&self.registration.node_labels);
            let (_, rack) = labels.find(|(key, _)| key.ends_with("/rack"))?;
            Some(rack)
        };
        self.label("topology.kubernetes.io/rack")
            .or_else(|| self.label("rack"))
            .or_else(with_other_prefix)
    }

    /// Merges the Host's boot settings over its pool's. Returns `None` if neither names a kernel.
    pub fn merged_boot(&self, pool_boot: Option<&Boot>) -> Option<Boot> {
        let host_boot = self.boot.as_deref().cloned().unwrap_or_default();
        let mut boot = pool_boot.cloned().unwrap_or_default();
        if !host_boot.kernel.is_empty() {
            boot.kernel = host_boot.kernel;
        }
        if !host_boot.initrd.is_empty() {
            boot.initrd = host_boot.initrd;
        }
        boot.rootfs = host_boot.rootfs.or(boot.rootfs);
        boot.args.extend(host_boot.args);
        boot.install_disk = host_boot.install_disk.or(boot.install_disk);
        // The two are alternatives, so a Host that names either replaces both.
        if host_boot.install_mirror.is_some() || host_boot.install_image.is_some() {
            boot.install_mirror = host_boot.install_mirror;
            boot.install_image = host_boot.install_image;
        }
        (!boot.kernel.is_empty()).then_some(boot)
    }
}

impl Registration {
    /// Returns this pool's registration with a Host's merged over it. The Host's label replaces one
    /// with the same key, and its taint replaces one with the same key and effect.
    pub fn merged_with(&self, host: Option<&Self>) -> Self {
        let mut merged = self.clone();
        let Some(host) = host else {
            return merged;
        };
        merged.node_labels.extend(host.node_labels.clone());
        let is_replaced = |taint: &Taint| {
            host.node_taints
                .iter()
                .any(|other| other.key == taint.key && other.effect == taint.effect)
        };
        merged.node_taints.retain(|taint| !is_replaced(taint));
        merged.node_taints.extend_from_slice(&host.node_taints);
        merged
    }
}

/// Returns the revision for a rendered config's name and, if there is one, an overlay's name.
pub(crate) fn revision_name(rendered: &str, overlay: Option<&str>) -> String {
    match overlay {
        Some(overlay) => format!("{rendered}{REVISION_SEPARATOR}{overlay}"),
        None => rendered.to_owned(),
    }
}

/// Splits a revision into the rendered config's name and, if it has one, the overlay's name.
pub(crate) fn split_revision(revision: &str) -> (&str, Option<&str>) {
    match revision.split_once(REVISION_SEPARATOR) {
        Some((rendered, overlay)) => (rendered, Some(overlay)),
        None => (revision, None),
    }
}

/// Returns the name of the Host whose overlay is part of the revision.
pub(crate) fn host_of_revision(revision: &str) -> Option<&str> {
    let (_, overlay) = split_revision(revision);
    let (host, _hash) = overlay?.rsplit_once('-')?;
    Some(host)
}
