//! Jobs for the running systemd, and what came of them.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Root, command, setting};
use crate::model::{UnitJob, UnitOp};

/// systemd calls a simple service started once it has forked. One that dies at once has done so by now.
const SETTLING: Duration = Duration::from_secs(1);
/// A unit that is still starting after this has not failed, and may be meant to take long.
const STARTING: Duration = Duration::from_mins(3);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::agent) struct Status {
    pub is_known: bool,
    pub is_active: bool,
    /// How it failed.
    pub failure: Option<String>,
    pub is_starting: bool,
}

fn systemctl(root: &Root, words: &[&str]) -> Result<String> {
    let verb = words[0];
    let rest = &words[1..];
    let units: Vec<&str> = rest
        .iter()
        .copied()
        .filter(|word| !word.starts_with("--"))
        .collect();
    let mut command = command::command(root, "systemctl")?;
    // The root's own mount is named `-.mount`.
    command
        .arg(verb)
        .args(rest.iter().filter(|word| word.starts_with("--")))
        .arg("--")
        .args(&units);
    command::finish(
        &mut command,
        &[&["systemctl", verb], &units[..]].concat(),
        &[],
        command::MINUTES,
    )
}

/// For a pattern, of the instances taken together.
pub(in crate::agent) fn status(root: &Root, unit: &str) -> Result<Status> {
    let shown = systemctl(
        root,
        &[
            "show",
            "--property=LoadState,ActiveState,SubState,Result,Job",
            unit,
        ],
    )?;
    let mut all = Status::default();
    for instance in shown.split("\n\n") {
        let value = |key| setting(instance, key).unwrap_or_default();
        // One that systemd restarts again and again is never shown as failed.
        let is_looping =
            value("SubState").starts_with("auto-restart") && value("Result") != "success";
        all.is_known |= !matches!(value("LoadState"), "not-found" | "");
        all.is_active |= matches!(value("ActiveState"), "active" | "reloading" | "activating");
        all.is_starting |= !is_looping
            && (value("ActiveState") == "activating" || !matches!(value("Job"), "" | "0"));
        all.failure = all
            .failure
            .or((is_looping || value("ActiveState") == "failed")
                .then(|| value("Result").to_owned()));
    }
    Ok(all)
}

/// False if there was nothing to do.
pub(in crate::agent) fn run(root: &Root, job: &UnitJob) -> Result<bool> {
    let unit = job.name.as_str();
    let verb = match job.verb {
        UnitOp::DaemonReload => return systemctl(root, &["daemon-reload"]).map(|_| true),
        UnitOp::Run => return command::run(root, &[unit], command::MINUTES).map(|_| true),
        UnitOp::Start => "start",
        UnitOp::Stop => "stop",
        UnitOp::Restart | UnitOp::TryRestart => "restart",
        UnitOp::Reload | UnitOp::TryReload => "reload-or-restart",
    };
    let found = status(root, unit)?;
    let is_try = matches!(job.verb, UnitOp::TryReload | UnitOp::TryRestart);
    // Else the limit on starts, reached by a config that has been undone, would refuse this one.
    if found.failure.is_some() && !is_try {
        _ = systemctl(root, &["reset-failed", unit]);
    }
    match job.verb {
        _ if !found.is_active && (is_try || job.verb == UnitOp::Stop) => Ok(false),
        // Its file has left the config.
        _ if is_try && !found.is_known => systemctl(root, &["stop", unit]).map(|_| false),
        _ => systemctl(root, &[verb, unit]).map(|_| true),
    }
}

/// The job that takes a unit back to where it is now, once the files are as they were.
pub(in crate::agent) fn reverse(root: &Root, job: &UnitJob) -> Result<UnitJob> {
    let verb = match job.verb {
        UnitOp::DaemonReload | UnitOp::Run => job.verb,
        verb => match (verb, status(root, &job.name)?.is_active) {
            (_, false) => UnitOp::Stop,
            (UnitOp::Reload | UnitOp::TryReload, true) => UnitOp::Reload,
            (_, true) => UnitOp::Restart,
        },
    };
    Ok(UnitJob::new(verb, &job.name))
}

/// Waits until these units have started, or one of them has failed.
pub(in crate::agent) fn first_failure<'a>(
    root: &Root,
    units: impl Iterator<Item = &'a str> + Clone,
) -> Result<Option<String>> {
    if units.clone().next().is_none() {
        return Ok(None);
    }
    let deadline = Instant::now() + STARTING;
    let mut was_settled = false;
    loop {
        let mut is_settled = true;
        for unit in units.clone() {
            let found = status(root, unit)?;
            if let Some(result) = found.failure {
                return Ok(Some(format!(
                    "{unit} has failed ({result}); `journalctl -u {unit}` says why"
                )));
            }
            is_settled &= !found.is_starting;
        }
        if is_settled && was_settled || Instant::now() > deadline {
            return Ok(None);
        }
        was_settled = is_settled;
        std::thread::sleep(SETTLING);
    }
}

pub(in crate::agent) fn reboot(root: &Root) -> Result<()> {
    systemctl(root, &["reboot"]).map(drop)
}
