//! A pool's checks, run on the machine.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::{Root, command, systemd};
use crate::model::Check;

const PAUSE: Duration = Duration::from_secs(1);

/// With `is_patient`, each is tried again and again until its timeout.
pub(in crate::agent) fn first_failure(
    root: &Root,
    checks: &[Check],
    is_patient: bool,
) -> Option<String> {
    checks.iter().zip(1..).find_map(|(check, number)| {
        let deadline = Instant::now() + check.timeout();
        loop {
            let error = attempt(
                root,
                check,
                deadline
                    .saturating_duration_since(Instant::now())
                    .max(PAUSE),
            )
            .err()?;
            if !is_patient || Instant::now() + PAUSE >= deadline {
                return Some(format!("check {number} ({check}) has failed: {error:#}"));
            }
            std::thread::sleep(PAUSE);
        }
    })
}

fn attempt(root: &Root, check: &Check, patience: Duration) -> Result<()> {
    match (&check.unit, check.exec.split_first()) {
        (Some(_), _) if !root.is_running() => Ok(()),
        (Some(unit), _) => {
            // A service that crashes in a loop is active for a moment each time.
            is_up(root, unit)?;
            std::thread::sleep(PAUSE);
            is_up(root, unit)
        }
        (None, Some((program, arguments))) => {
            // What it prints may hold a secret, and would end up in a status.
            let mut command = command::command(root, program)?;
            command
                .args(arguments)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            let status = command::wait(&mut command, program, patience)?;
            ensure!(status.success(), "{status}");
            Ok(())
        }
        (None, None) => bail!("it is of a kind that this release does not know"),
    }
}

fn is_up(root: &Root, unit: &str) -> Result<()> {
    let status = systemd::status(root, unit)?;
    ensure!(status.is_known, "there is no such unit");
    ensure!(
        status.is_active && !status.is_starting && status.failure.is_none(),
        "the unit is not active"
    );
    Ok(())
}
