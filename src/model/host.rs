//! One machine with settings of its own, and the names of revisions that include them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Boot, Config, Identifier, Labels, Origin};

/// Where a machine keeps the record of the Host's part that it was provisioned with.
pub(crate) const HOST_RECORD_PATH: &str = "/etc/pilotlight/host.json";
pub(crate) const HOSTNAME_PATH: &str = "/etc/hostname";
/// Linux takes no longer one.
pub(crate) const MAX_HOSTNAME_BYTES: usize = 64;

/// No object's name holds it.
const JOINT: char = '+';

#[derive(Debug, Clone)]
pub(crate) struct Host {
    pub pool: String,
    pub identifiers: Vec<Identifier>,
    /// Over its pool's.
    pub boot: Option<Box<Boot>>,
    pub registration: Registration,
    pub part: HostOverlay,
}

/// What a Host changes on its machine: the hostname, kernel arguments and config.
#[derive(Debug, Clone)]
pub(crate) struct HostOverlay {
    /// `<host>-<hash>`.
    pub name: String,
    pub config: Arc<Config>,
}

/// What a new Node starts with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Registration {
    pub node_labels: Labels,
    pub node_taints: Vec<Taint>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl Host {
    pub fn origin(&self) -> &Origin {
        &self.part.config.origin
    }

    pub fn name(&self) -> &str {
        &self.origin().name
    }

    /// None if neither it nor its pool names a kernel.
    pub fn boot_over(&self, pools: Option<&Boot>) -> Option<Boot> {
        let own = self.boot.as_deref().cloned().unwrap_or_default();
        let pools = pools.cloned().unwrap_or_default();
        let boot = Boot {
            kernel: if own.kernel.is_empty() {
                pools.kernel
            } else {
                own.kernel
            },
            initrd: if own.initrd.is_empty() {
                pools.initrd
            } else {
                own.initrd
            },
            rootfs: own.rootfs.or(pools.rootfs),
            args: [pools.args, own.args].concat(),
            install_disk: own.install_disk.or(pools.install_disk),
        };
        Some(boot).filter(|boot| !boot.kernel.is_empty())
    }
}

impl Registration {
    /// A label, or a taint of the same key and effect, is replaced.
    pub fn under(&self, own: Option<&Self>) -> Self {
        let mut all = self.clone();
        let own = own.cloned().unwrap_or_default();
        all.node_labels.extend(own.node_labels);
        let is_replaced = |it: &Taint| {
            own.node_taints
                .iter()
                .any(|own| (&own.key, &own.effect) == (&it.key, &it.effect))
        };
        all.node_taints.retain(|taint| !is_replaced(taint));
        all.node_taints.extend(own.node_taints);
        all
    }
}

/// What one machine runs: its pool's rendered config, and its Host's part if it has one.
pub(crate) fn revision_name(rendered: &str, part: Option<&str>) -> String {
    part.map_or_else(
        || rendered.to_owned(),
        |part| format!("{rendered}{JOINT}{part}"),
    )
}

pub(crate) fn split_revision(name: &str) -> (&str, Option<&str>) {
    name.split_once(JOINT)
        .map_or((name, None), |(rendered, part)| (rendered, Some(part)))
}

/// The name of the Host whose part a revision has.
pub(crate) fn host_of_revision(name: &str) -> Option<&str> {
    Some(split_revision(name).1?.rsplit_once('-')?.0)
}
