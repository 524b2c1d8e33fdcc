//! What rpm-ostree or bootc says of an ostree machine's deployments.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use super::{Root, command};
use crate::agent::state::Permissions;

const PULL_SECRET: &str = "/var/lib/kubelet/config.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum Manager {
    RpmOstree,
    Bootc,
}

#[derive(Debug, Clone)]
pub(in crate::agent) struct Deployments {
    pub manager: Manager,
    pub booted: Deployment,
    /// The one that the next boot starts.
    pub next: String,
    /// It exists only in memory until the machine shuts down in good order.
    pub is_next_staged: bool,
    pub all: Vec<String>,
    /// rpm-ostree's daemon is at work on another.
    is_busy: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::agent) struct Deployment {
    pub id: String,
    /// What it follows, as its manager takes it.
    pub origin: Option<String>,
    pub digest: Option<String>,
    pub packages: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the deployment that ran before is gone")]
pub(in crate::agent) struct Gone;

impl Manager {
    /// rpm-ostree comes first, since it can do all that bootc can.
    pub fn of(root: &Root) -> Result<Self> {
        let found = [Self::RpmOstree, Self::Bootc]
            .into_iter()
            .find(|manager| command::find(root, manager.program()).is_ok());
        found.context("the machine boots by ostree, and has neither `rpm-ostree` nor `bootc`")
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::RpmOstree => "rpm-ostree",
            Self::Bootc => "bootc",
        }
    }
}

impl Deployment {
    pub fn runs(&self, image: &str) -> bool {
        let transport = self
            .origin
            .as_deref()
            .and_then(|origin| origin.strip_suffix(image));
        transport.is_some_and(|before| {
            before.is_empty() || before.ends_with(':') || before.ends_with("://")
        }) || image
            .split_once('@')
            .is_some_and(|(_, digest)| Some(digest) == self.digest.as_deref())
    }
}

pub(in crate::agent) fn read(root: &Root) -> Result<Deployments> {
    let manager = Manager::of(root)?;
    let unknown = || anyhow!("`{} status` shows no booted deployment", manager.program());
    let status = command::run(
        root,
        &[manager.program(), "status", "--json"],
        command::MINUTES,
    )?;
    let status: Value = serde_json::from_str(&status).map_err(|_| unknown())?;
    let text = |value: &Value| value.as_str().map(str::to_owned);
    // In the order of booting, each with whether it is booted and whether it is staged.
    let all: Vec<(Deployment, bool, bool)> = match manager {
        Manager::RpmOstree => {
            let deployment = |it: &Value| Deployment {
                id: text(&it["id"]).unwrap_or_default(),
                origin: text(&it["container-image-reference"]).or_else(|| text(&it["origin"])),
                digest: text(&it["container-image-reference-digest"]),
                packages: it["requested-packages"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(text)
                    .collect(),
            };
            let listed = status["deployments"].as_array().into_iter().flatten();
            listed
                .map(|it| (deployment(it), it["booted"] == true, it["staged"] == true))
                .collect()
        }
        Manager::Bootc => {
            let deployment = |it: &Value| Deployment {
                id: text(&it["ostree"]["checksum"]).map_or_else(
                    || it["image"]["imageDigest"].to_string(),
                    |checksum| format!("{checksum}.{}", it["ostree"]["deploySerial"]),
                ),
                origin: text(&it["image"]["image"]["image"]),
                digest: text(&it["image"]["imageDigest"]),
                packages: BTreeSet::new(),
            };
            let is_queued = status["status"]["rollbackQueued"] == true;
            let order = if is_queued {
                ["staged", "rollback", "booted"]
            } else {
                ["staged", "booted", "rollback"]
            };
            let listed = order
                .into_iter()
                .map(|role| (role, &status["status"][role]))
                .filter(|(_, it)| it.is_object());
            listed
                .map(|(role, it)| (deployment(it), role == "booted", role == "staged"))
                .collect()
        }
    };
    let (booted, ..) = all
        .iter()
        .find(|(_, is_booted, _)| *is_booted)
        .ok_or_else(unknown)?;
    let (next, _, is_next_staged) = &all[0];
    let ids = all
        .iter()
        .map(|(deployment, ..)| deployment.id.clone())
        .collect();
    Ok(Deployments {
        manager,
        booted: booted.clone(),
        next: next.id.clone(),
        is_next_staged: *is_next_staged,
        all: ids,
        is_busy: !status["transaction"].is_null(),
    })
}

/// The daemon goes on with a transaction whose client has died, and would stage it after the update has been undone.
pub(in crate::agent) fn read_at_rest(root: &Root) -> Result<Deployments> {
    match read(root)? {
        now if now.is_busy => {
            command::run(root, &["rpm-ostree", "cancel"], command::MINUTES).and_then(|_| read(root))
        }
        now => Ok(now),
    }
}

/// Images are pulled with the kubelet's credentials, as under OpenShift's daemon, unless ostree has its own.
pub(in crate::agent) fn lend_pull_secret(root: &Root) -> Result<()> {
    let has_its_own = ["/run", "/etc", "/usr/lib"]
        .iter()
        .any(|top| root.exists(&format!("{top}/ostree/auth.json")));
    if has_its_own || !root.exists(PULL_SECRET) || !root.exists("/run/ostree") {
        return Ok(());
    }
    root.link(
        &root.resolve("/run/ostree/auth.json")?,
        PULL_SECRET,
        Permissions::roots(0o777),
    )
}

/// Only a recent bootc can set kernel arguments.
pub(in crate::agent) fn bootc_sets_arguments(root: &Root) -> bool {
    command::run(
        root,
        &["bootc", "loader-entries", "--help"],
        command::MINUTES,
    )
    .is_ok()
}

/// Has the next boot start an earlier deployment again.
pub(in crate::agent) fn roll_back(root: &Root, to: &str) -> Result<()> {
    let mut now = read(root)?;
    // It refuses while anything is staged, as Zincati's next release may be.
    if now.manager == Manager::RpmOstree && now.is_next_staged {
        command::run(
            root,
            &["rpm-ostree", "cleanup", "--pending"],
            command::MINUTES,
        )?;
        now = read(root)?;
    }
    let Deployments {
        manager, next, all, ..
    } = now;
    if !all.iter().any(|id| id == to) {
        bail!(Gone);
    }
    if next == to {
        Ok(())
    } else {
        command::run(root, &[manager.program(), "rollback"], command::MINUTES).map(drop)
    }
}
