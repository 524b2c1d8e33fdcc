//! Starts, stops and inspects the units of the running systemd, through `systemctl`.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Root, command, find_setting};
use crate::model::{UnitJob, UnitOp};

/// systemd counts a simple service as started once it has forked. A service that dies at once has
/// died after this long.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// A unit that is still starting after this long has not failed. It may be meant to take long.
const START_TIMEOUT: Duration = Duration::from_mins(3);

/// The state of a unit. For a pattern, each field is set if it is true of any matching unit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::agent) struct Status {
    /// systemd has found a definition of the unit.
    pub is_known: bool,
    pub is_active: bool,
    /// systemd's `Result`, such as `exit-code`, if the unit has failed or is in a restart loop.
    pub failure: Option<String>,
    pub is_starting: bool,
}

/// Returns the state of a unit, or of all the units that match a pattern.
pub(in crate::agent) fn status(root: &Root, unit: &str) -> Result<Status> {
    let properties = "--property=LoadState,ActiveState,SubState,Result,Job";
    let output = systemctl_with_options(root, "show", &[properties], &[unit])?;
    let mut status = Status::default();
    for instance in output.split("\n\n") {
        let property = |key| find_setting(instance, key).unwrap_or_default();
        let state = property("ActiveState");
        let result = property("Result");
        let has_job = !matches!(property("Job"), "" | "0");
        // A unit that systemd restarts again and again is never shown as failed.
        let is_looping = property("SubState").starts_with("auto-restart") && result != "success";
        status.is_known |= !matches!(property("LoadState"), "not-found" | "");
        status.is_active |= matches!(state, "active" | "reloading" | "activating");
        status.is_starting |= !is_looping && (state == "activating" || has_job);
        if status.failure.is_none() && (is_looping || state == "failed") {
            status.failure = Some(result.to_owned());
        }
    }
    Ok(status)
}

/// Runs a job. Returns false if the job did not apply, such as stopping a unit that is inactive.
pub(in crate::agent) fn run(root: &Root, job: &UnitJob) -> Result<bool> {
    let unit = job.name.as_str();
    let verb = match job.op {
        UnitOp::DaemonReload => {
            systemctl(root, "daemon-reload", &[])?;
            return Ok(true);
        }
        UnitOp::Run => {
            let program = &job.name;
            command::run(root, &[program], command::COMMAND_TIMEOUT)?;
            return Ok(true);
        }
        UnitOp::Start => "start",
        UnitOp::Stop => "stop",
        UnitOp::Restart | UnitOp::TryRestart => "restart",
        UnitOp::Reload | UnitOp::TryReload => "reload-or-restart",
    };
    let status = status(root, unit)?;
    let only_if_active = matches!(job.op, UnitOp::TryReload | UnitOp::TryRestart);
    // A config that has been rolled back may have used up the unit's start limit.
    if status.failure.is_some() && !only_if_active {
        _ = systemctl(root, "reset-failed", &[unit]);
    }
    if !status.is_active && (only_if_active || job.op == UnitOp::Stop) {
        return Ok(false);
    }
    if only_if_active && !status.is_known {
        // The unit's file has been removed from the config.
        systemctl(root, "stop", &[unit])?;
        return Ok(false);
    }
    systemctl(root, verb, &[unit])?;
    Ok(true)
}

/// Returns the job that brings a unit back to its present state after a rollback of the files.
pub(in crate::agent) fn rollback_job(root: &Root, job: &UnitJob) -> Result<UnitJob> {
    let op = if matches!(job.op, UnitOp::DaemonReload | UnitOp::Run) {
        job.op
    } else if !status(root, &job.name)?.is_active {
        UnitOp::Stop
    } else if matches!(job.op, UnitOp::Reload | UnitOp::TryReload) {
        UnitOp::Reload
    } else {
        UnitOp::Restart
    };
    Ok(UnitJob::new(op, &job.name))
}

/// Waits until all the units have started, or one has failed. Returns a message about the failure.
pub(in crate::agent) fn first_failure<'a>(
    root: &Root,
    units: impl Iterator<Item = &'a str>,
) -> Result<Option<String>> {
    let units: Vec<&str> = units.collect();
    if units.is_empty() {
        return Ok(None);
    }
    let deadline = Instant::now() + START_TIMEOUT;
    let mut had_started = false;
    loop {
        let mut have_started = true;
        for unit in &units {
            let status = status(root, unit)?;
            if let Some(result) = status.failure {
                let message =
                    format!("{unit} has failed ({result}); `journalctl -u {unit}` says why");
                return Ok(Some(message));
            }
            have_started &= !status.is_starting;
        }
        if (have_started && had_started) || Instant::now() > deadline {
            return Ok(None);
        }
        had_started = have_started;
        std::thread::sleep(SETTLE_TIME);
    }
}

pub(in crate::agent) fn reboot(root: &Root) -> Result<()> {
    systemctl(root, "reboot", &[])?;
    Ok(())
}

fn systemctl(root: &Root, verb: &str, units: &[&str]) -> Result<String> {
    systemctl_with_options(root, verb, &[], units)
}

fn systemctl_with_options(
    root: &Root,
    verb: &str,
    options: &[&str],
    units: &[&str],
) -> Result<String> {
    let mut command = command::build(root, "systemctl")?;
    // A unit's name may start with a dash: the root filesystem is `-.mount`.
    command.arg(verb).args(options).arg("--").args(units);
    let description = [&["systemctl", verb], units].concat();
    command::output(&mut command, &description, &[], command::COMMAND_TIMEOUT)
}
