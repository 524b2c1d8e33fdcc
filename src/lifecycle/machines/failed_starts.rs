//! Stops a set whose machines do not start, so that a bad config cannot use up the spares.
//!
//! The count is not stored. It follows from the marks on parked Hosts, so it ends when one of them
//! is unparked, when the pool's config changes, or when a later start succeeds.

use std::collections::HashMap;

use jiff::Timestamp;

use super::Decisions;
use super::world::{Host, World};
use crate::lifecycle::claim::HostChange;

/// A set stops when this many Hosts in a row have failed to start.
const MAX_FAILED_HOSTS: usize = 2;

pub(super) struct FailedStarts {
    /// Why each stopped group starts no more machines.
    stopped: HashMap<String, String>,
}

impl FailedStarts {
    pub fn review<'a>(world: &World<'a>, decisions: &mut Decisions<'a>) -> Self {
        let last_successes = last_successes(world);
        let mut failures: HashMap<&str, Vec<(Timestamp, &Host)>> = HashMap::new();
        for host in world.hosts.values() {
            let Some(parked) = &host.state.parked else {
                continue;
            };
            let Some(failed) = &parked.failed_start else {
                continue;
            };
            let last_success = last_successes.get(&failed.group);
            if last_success.is_some_and(|success| *success > failed.claimed) {
                let task = world.host_task(host, HostChange::ForgetFailedStart);
                decisions.tasks.push(task);
            } else if failed.config.as_deref() == world.target_of(&host.pool) {
                let of_group = failures.entry(&failed.group).or_default();
                of_group.push((parked.since, host));
            }
        }

        let mut stopped = HashMap::new();
        for (group, mut hosts) in failures {
            hosts.sort_by_key(|(since, host)| (*since, &host.name));
            let Some((first, others)) = hosts.split_at_checked(MAX_FAILED_HOSTS) else {
                continue;
            };
            // These were started together with the first. The fault is most likely not theirs.
            for (_, host) in others {
                let task = world.host_task(host, HostChange::Unpark);
                decisions.tasks.push(task);
            }
            let names: Vec<&str> = first.iter().map(|(_, host)| host.name.as_str()).collect();
            let reason = format!(
                "no more machines are started, since {} have failed to start, one after the \
                 other; `pilotlight hosts describe` says why. Change the pool's config, or run \
                 `pilotlight hosts unpark {}`",
                names.join(" and "),
                names.join(" ")
            );
            stopped.insert(group.to_owned(), reason);
        }
        Self { stopped }
    }

    pub fn reason_to_stop(&self, group: &str) -> Option<&str> {
        self.stopped.get(group).map(String::as_str)
    }
}

/// Returns when a new machine of each group last became Ready.
fn last_successes(world: &World<'_>) -> HashMap<String, Timestamp> {
    let mut successes = HashMap::new();
    for host in world.hosts.values() {
        if let Some(claim) = &host.state.claim
            && let Some(ready) = claim.ready
            && !claim.is_adopted
        {
            let last = successes.entry(claim.start_group()).or_insert(ready);
            *last = ready.max(*last);
        }
    }
    successes
}
