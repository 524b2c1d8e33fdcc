//! The copy of this program that a running machine keeps, and the unit that runs it early in a boot and during a trial.
//!
//! With them, an update is finished or undone even if it broke the kubelet or the network.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{XattrFlags, fsetxattr};

use super::root::{LABEL, Root, copy_hashed, join, split};
use super::write::Filling;
use super::{Store, selinux, systemd};
use crate::agent::state::{FsEntry, Permissions};
use crate::ignition::sha256;
use crate::model::{UnitJob, UnitOp};
use crate::sys::disk::io_error_text;

const NAME: &str = "pilotlight-recover.service";
const UNIT: &str = include_str!("pilotlight-recover.service");

/// Anew, since one that is running may be about to end.
pub(in crate::agent) fn start(root: &Root) -> Result<()> {
    systemd::run(root, &UnitJob::new(UnitOp::Restart, NAME))
        .map(drop)
        .context("cannot arm the trial's deadline")
}

/// Writes only what is missing or stale.
pub(in crate::agent) fn install(root: &Root, store: &Store) -> Result<()> {
    let unreadable = |error| {
        anyhow!(
            "cannot read this program's own file: {}",
            io_error_text(&error)
        )
    };
    let own = || File::open("/proc/self/exe").map_err(unreadable);
    let digest = copy_hashed(&mut own()?, &mut std::io::sink()).map_err(unreadable)?;
    let copy = store.path("bin/pilotlight");
    if root.node(&copy)?.sha256() != Some(&digest) {
        let access = Permissions::roots(0o755);
        let attributes = &BTreeMap::new();
        root.write(
            &copy,
            Filling {
                contents: &mut own()?,
                sha256: Some(&digest),
                access,
                attributes,
            },
        )?;
        root.sync(split(&copy).0)?;
    }
    if root.exists("/sys/fs/selinux/enforce") {
        // systemd may not run what has the label of /var/lib.
        let labelled = fsetxattr(
            root.file(&copy)?,
            LABEL,
            b"system_u:object_r:bin_t:s0\0",
            XattrFlags::empty(),
        );
        labelled.map_err(|error| super::root::failure("label", &copy, error))?;
    }
    let directory = root.resolve("/etc/systemd/system")?;
    let wants = root.resolve(&join(&directory, "sysinit.target.wants"))?;
    let unit = join(&directory, NAME);
    let link = join(&wants, NAME);
    let target = format!("../{NAME}");
    if root.node(&unit)?.sha256() != Some(&sha256(UNIT.as_bytes()))
        || root.node(&link)? == FsEntry::Absent
    {
        root.write_bytes(&unit, UNIT.as_bytes(), 0o644)?;
        root.link(&link, &target, Permissions::roots(0o777))?;
        selinux::relabel(root, [unit.as_str(), &link].into_iter())?;
        root.sync(&directory)?;
        root.sync(&wants)?;
    }
    Ok(())
}
