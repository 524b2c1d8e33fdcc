//! Sets the OS's own updaters up, and finds the update that one of them has made ready.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::distribution::UpdateMethod;
use super::{Root, command, deployments, find_setting, parent, selinux};
use crate::boot::os_updates::UpdaterFile;

/// ostree has this file while a deployment is staged.
const STAGED_DEPLOYMENT: &str = "/run/ostree/staged-deployment";
/// Debian's packages and Flatcar's update-engine create this file, and kured looks for it.
const REBOOT_REQUIRED: &str = "/run/reboot-required";

/// An update that takes effect with the next boot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::agent) enum ReadyUpdate {
    /// An ostree deployment is staged. Both fields are the ids of deployments.
    Deployment { booted: String, staged: String },
    /// A release is on Flatcar's other partition.
    Partition { version: String },
    /// Packages have been replaced in place, so there is nothing to go back to.
    InPlace,
}

impl ReadyUpdate {
    /// Tells this update from a later one, as far as the OS allows.
    pub fn id(&self) -> &str {
        match self {
            Self::Deployment { staged, .. } => staged,
            Self::Partition { version } => version,
            Self::InPlace => REBOOT_REQUIRED,
        }
    }
}

/// Returns false if no update can be ready. It runs no program, so it may be called often.
pub(in crate::agent) fn may_have_ready_update(root: &Root) -> bool {
    root.exists(STAGED_DEPLOYMENT) || root.exists(REBOOT_REQUIRED)
}

pub(in crate::agent) fn find_ready_update(root: &Root) -> Result<Option<ReadyUpdate>> {
    let method = root.distribution().update_method;
    if method == UpdateMethod::Deployment && root.exists(STAGED_DEPLOYMENT) {
        let deployments = deployments::read(root)?;
        if deployments.is_next_staged {
            return Ok(Some(ReadyUpdate::Deployment {
                booted: deployments.booted.id,
                staged: deployments.next,
            }));
        }
    }
    if !root.exists(REBOOT_REQUIRED) {
        return Ok(None);
    }
    if method == UpdateMethod::UpdateEngine {
        let status = run(root, &["update_engine_client", "-status"])?;
        if find_setting(&status, "CURRENT_OP") == Some("UPDATE_STATUS_UPDATED_NEED_REBOOT") {
            let version = find_setting(&status, "NEW_VERSION");
            let version = version.context("update-engine names no new version")?;
            return Ok(Some(ReadyUpdate::Partition {
                version: version.to_owned(),
            }));
        }
    }
    Ok(Some(ReadyUpdate::InPlace))
}

/// Lets the next shutdown finalise the staged deployment. Zincati stages it with a lock against that.
pub(in crate::agent) fn unlock_staged_deployment(root: &Root) -> Result<()> {
    if root.exists("/run/ostree/staged-deployment-locked") {
        run(root, &["ostree", "admin", "lock-finalization", "--unlock"])?;
    }
    Ok(())
}

/// Returns the command that makes Flatcar boot the partition that it runs from now.
pub(in crate::agent) fn command_to_boot_this_partition(root: &Root) -> Result<Vec<String>> {
    let partition = run(root, &["rootdev", "-s", "/usr"])?;
    let command = ["cgpt", "prioritize", partition.trim()];
    Ok(command.map(str::to_owned).into())
}

/// Writes or removes one of the files for `osUpdates`. Returns true if that has changed anything.
pub(in crate::agent) fn put_file(root: &Root, file: &UpdaterFile) -> Result<bool> {
    if root.text(&file.path) == file.text {
        return Ok(false);
    }
    let path = root.resolve(&file.path)?;
    match &file.text {
        Some(text) => {
            root.write_bytes(&path, text.as_bytes(), 0o644)?;
            selinux::relabel(root, &BTreeSet::from([parent(&path), path.as_str()]))?;
        }
        None => _ = root.remove(&path)?,
    }
    root.sync(parent(&path))?;
    Ok(true)
}

fn run(root: &Root, args: &[&str]) -> Result<String> {
    command::run(root, args, command::COMMAND_TIMEOUT)
}
