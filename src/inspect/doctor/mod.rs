//! The checks of `pilotlight doctor`. Each looks at a running installation from outside, and gives a
//! remedy for what it finds.

mod cluster;
mod locksmith;
mod nodes;
mod pointer;
mod zincati;

use std::collections::BTreeSet;

use serde::Serialize;

pub(crate) use self::cluster::check_cluster;
pub(crate) use self::pointer::check_pointer;
use super::boot_files;
use super::check::render_all;
use crate::lifecycle::stage::HostStage;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostic, Diagnostics, Rendered};
use crate::rollout::OsUpdater;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self {
            check,
            level: Level::Ok,
            message: message.into(),
            remedy: None,
        }
    }

    pub fn warning(
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            check,
            level: Level::Warning,
            message: message.into(),
            remedy: Some(remedy.into()),
        }
    }

    pub fn error(
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            level: Level::Error,
            ..Self::warning(check, message, remedy)
        }
    }
}

/// Checks that the pools of a directory render, and the settings of their system's updater.
pub(crate) fn check_manifests(loaded: &LoadedManifests) -> Vec<Finding> {
    let (pools, diagnostics) = render_all(loaded);
    let diagnostics = Diagnostics::new(diagnostics);
    let mut findings = Vec::new();
    if diagnostics.has_errors() {
        findings.push(Finding::error(
            "pools",
            diagnostics.summary(),
            "`pilotlight check` shows every error",
        ));
    } else {
        findings.push(Finding::ok("pools", "all render"));
    }
    for pool in loaded.pools_without_cluster_info() {
        findings.push(Finding::warning(
            "join",
            format!("a server of this directory cannot serve pool {pool}, since `join` needs two ConfigMaps of the cluster"),
            "apply the manifests to the cluster, or put copies of kube-public/cluster-info and kube-system/kubelet-config among them",
        ));
    }
    for rendered in pools.values() {
        if let Some(updater) = installed_updater(loaded, rendered.pool()) {
            findings.push(check_updater(updater, rendered, loaded));
        }
    }
    findings
}

/// Checks whether an OS's own updater would reboot the machines that apply this config.
fn check_updater(updater: OsUpdater, rendered: &Rendered, loaded: &LoadedManifests) -> Finding {
    let pool = rendered.pool();
    if let Some(setting) = loaded.manifests.update_policy(pool).os_updates {
        return Finding::ok(
            "os-updates",
            format!("`osUpdates` is {setting:?} in pool {pool}"),
        );
    }
    match updater {
        OsUpdater::Zincati => zincati::check(rendered),
        OsUpdater::Locksmith => locksmith::check(rendered),
    }
}

/// With no cluster, only the name of the kernel tells which system a pool's machines run.
fn installed_updater(loaded: &LoadedManifests, pool: &str) -> Option<OsUpdater> {
    let boot = loaded.manifests.policy(pool)?.provisioning.boot.as_ref()?;
    // A system that runs from memory does not update itself.
    boot.install_disk.as_ref()?;
    if boot.kernel.contains("fcos") || boot.kernel.contains("fedora") {
        Some(OsUpdater::Zincati)
    } else if boot.kernel.contains("flatcar") {
        Some(OsUpdater::Locksmith)
    } else {
        None
    }
}

/// Warns of the boot files that are not among `assets`, which are the names that the server has published.
pub(crate) fn check_boot_files(
    loaded: &LoadedManifests,
    assets: &BTreeSet<String>,
) -> Vec<Finding> {
    let warnings = boot_files::warnings(loaded, |name| assets.contains(name));
    let as_finding = |warning: Diagnostic| {
        let name = warning.object().unwrap_or_default();
        let message = format!("{name}: {}", warning.message);
        Finding::warning("boot-files", message, warning.help)
    };
    warnings.into_iter().map(as_finding).collect()
}

/// Warns of Hosts that have a pending install or boot. Each item is a Host's name, and the reason why
/// it must not be rebooted.
pub(crate) fn check_pending_requests<'a>(
    pending: impl Iterator<Item = (&'a str, &'a str)>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, reason) in pending {
        let message = format!("rollouts wait for {name}, since {reason}");
        let remedy = format!(
            "reboot it when you are ready, or run `pilotlight hosts install|boot --cancel {name}`"
        );
        findings.push(Finding::warning("installs", message, remedy));
    }
    findings
}

/// Reports a Host that goes no further until someone has looked at it.
pub(crate) fn check_host(name: &str, stage: HostStage, detail: Option<&str>) -> Option<Finding> {
    if !stage.needs_attention() {
        return None;
    }
    let message = format!("{name} is {stage}: {}", detail.unwrap_or_default());
    let remedy = format!("see `pilotlight hosts describe {name}`");
    Some(Finding::error("hosts", message, remedy))
}
