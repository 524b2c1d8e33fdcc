//! The systemd jobs of an update or a repair: which are needed, and in what order they run.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::agent::os::{Root, systemd};
use crate::agent::state::Step;
use crate::model::{UnitJob, UnitOp, UnitState};
use crate::plan::desired_state::DesiredState;

/// Of two jobs for one unit, the one that comes later here is kept.
const WEAKEST_FIRST: [UnitOp; 6] = [
    UnitOp::TryReload,
    UnitOp::Reload,
    UnitOp::Start,
    UnitOp::TryRestart,
    UnitOp::Restart,
    UnitOp::Stop,
];

/// Returns the jobs that bring units to the state that a Lite config gives them, `started` or
/// `stopped`, where they are not in it already.
pub(super) fn for_unit_states(root: &Root, desired: &DesiredState) -> Result<Vec<UnitJob>> {
    let mut jobs = Vec::new();
    if !root.is_running() {
        return Ok(jobs);
    }
    for (name, unit) in &desired.units {
        let op = match unit.state {
            Some(UnitState::Started) => UnitOp::Start,
            Some(UnitState::Stopped) => UnitOp::Stop,
            _ => continue,
        };
        let should_be_active = op == UnitOp::Start;
        if systemd::status(root, name)?.is_active != should_be_active {
            jobs.push(UnitJob::new(op, name));
        }
    }
    Ok(jobs)
}

/// Returns a `daemon-reload` if the steps change files that systemd reads.
pub(super) fn daemon_reload_for(steps: &BTreeMap<String, Step>) -> Option<UnitJob> {
    let changes_units = steps
        .keys()
        .any(|path| path.contains("/systemd/system/") || path.contains("/containers/systemd/"));
    changes_units.then(|| UnitJob::new(UnitOp::DaemonReload, ""))
}

/// Returns one job for each unit, and a `daemon-reload` if the steps need one. Stops come first,
/// while systemd still has the old units; then it reloads, programs run, and the rest follow.
pub(in crate::agent) fn merge_and_sort(
    jobs: Vec<UnitJob>,
    steps: &BTreeMap<String, Step>,
) -> Vec<UnitJob> {
    let mut merged: Vec<UnitJob> = Vec::new();
    for job in jobs.into_iter().chain(daemon_reload_for(steps)) {
        match merged.iter_mut().find(|earlier| earlier.name == job.name) {
            Some(earlier) => earlier.op = merge_ops(earlier.op, job.op),
            None => merged.push(job),
        }
    }
    merged.sort_by_key(|job| match job.op {
        UnitOp::Stop => 0,
        UnitOp::DaemonReload => 1,
        UnitOp::Run => 2,
        _ => 3,
    });
    merged
}

/// Returns the one operation that does the work of both.
fn merge_ops(first: UnitOp, second: UnitOp) -> UnitOp {
    let strength = |op| WEAKEST_FIRST.iter().position(|other| *other == op);
    match (first, second) {
        // Restarting only what runs would leave a unit stopped that is to be started.
        (UnitOp::Start, UnitOp::TryRestart) | (UnitOp::TryRestart, UnitOp::Start) => {
            UnitOp::Restart
        }
        _ if strength(second) > strength(first) => second,
        _ => first,
    }
}
