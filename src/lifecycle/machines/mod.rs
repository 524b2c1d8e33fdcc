//! Decides what becomes of Machines, their sets and their Hosts, for both machine APIs.
//!
//! [`decide`] is a pure function of a [`World`], which may be out of date. So each [`Task`] is one
//! write or one power command, and is carried out only if its objects are still as they were seen.
//! `docs/machines.md` states the rules.

mod claims;
mod failed_starts;
mod health;
mod held;
mod partition;
pub(crate) mod probe;
pub(crate) mod report;
mod sets;
#[cfg(test)]
mod simulation;
mod spares;
pub(crate) mod task;
pub(crate) mod world;

use jiff::Timestamp;

use self::claims::Claims;
use self::failed_starts::FailedStarts;
use self::health::Health;
use self::report::{CheckReport, MachineReport, SetReport};
pub(crate) use self::spares::capacity;
use self::task::{Scaling, Task};
use self::world::{HealthCheck, Machine, MachineSet, World};

/// What to do next, and what to show meanwhile.
#[derive(Default)]
pub(crate) struct Decisions<'a> {
    pub tasks: Vec<Task>,
    /// The Hosts whose BMCs are to be asked for their power state.
    pub probes: Vec<&'a str>,
    pub scalings: Vec<Scaling>,
    pub machines: Vec<(&'a Machine, MachineReport)>,
    pub sets: Vec<(&'a MachineSet, SetReport)>,
    pub checks: Vec<(&'a HealthCheck, CheckReport)>,
}

pub(crate) fn decide<'a>(world: &'a World<'a>, now: Timestamp) -> Decisions<'a> {
    let mut decisions = Decisions::default();
    let failed_starts = FailedStarts::review(world, &mut decisions);
    let health = Health::review(world, now, &mut decisions);
    for set in &world.sets {
        sets::review(set, world, &failed_starts, now, &mut decisions);
    }
    Claims::new(world, &health, &failed_starts, now).review(&mut decisions);
    decisions
}
