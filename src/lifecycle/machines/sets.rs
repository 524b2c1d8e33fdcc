//! Keeps the number of a MachineSet's Machines at its `replicas`.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::Decisions;
use super::failed_starts::FailedStarts;
use super::report::{SetProblem, SetReport};
use super::spares::capacity;
use super::task::{Scaling, Step};
use super::world::{DeletePolicy, Machine, MachineSet, World};
use crate::model::Selector;

/// The most Machines that one scaling creates or deletes. The next one does the rest.
const MAX_BATCH: usize = 100;

impl MachineSet {
    /// Whether the Machine counts towards the set's replicas.
    pub fn has_member(&self, machine: &Machine) -> bool {
        let owner = machine.owner.as_ref();
        let is_selected = |selector| machine.is_selected(&self.object, selector);
        machine.deleted.is_none()
            && owner.is_none_or(|owner| *owner == self.object.uid)
            && self.selector.as_ref().is_ok_and(is_selected)
    }

    fn error(&self) -> Option<String> {
        match (&self.selector, &self.request) {
            (Err(error), _) | (_, Err(error)) => Some(error.clone()),
            (Ok(selector), _) if *selector == Selector::All(Vec::new()) => {
                Some("spec.selector is empty".to_owned())
            }
            (Ok(selector), _) if !selector.matches(&self.template_labels) => {
                Some("spec.selector does not match the labels of spec.template".to_owned())
            }
            _ => None,
        }
    }
}

pub(super) fn review<'a>(
    set: &'a MachineSet,
    world: &World<'a>,
    failed_starts: &FailedStarts,
    now: Timestamp,
    decisions: &mut Decisions<'a>,
) {
    if set.is_deleted {
        return;
    }
    let mut members = world.machines.clone();
    members.retain(|machine| set.has_member(machine));
    let mut report = count(set, &members, world, now);
    if let Some(error) = set.error() {
        report.problem = Some(SetProblem::InvalidSpec(error));
        decisions.sets.push((set, report));
        return;
    }
    let stop = failed_starts.reason_to_stop(&set.object.qualified_name());
    report.problem = stop.map(|reason| SetProblem::Stopped(reason.to_owned()));
    decisions.sets.push((set, report));

    let mut orphans = members.clone();
    orphans.retain(|machine| machine.owner.is_none() && !machine.is_foreign);
    for machine in &orphans {
        let task = world.task(machine, None, Step::Adopt(set.object.clone()));
        decisions.tasks.push(task);
    }
    // Another set may select an orphan too. Only the one that gets it may count or delete it.
    if orphans.is_empty() {
        decisions.scalings.extend(scaling(set, members, world));
    }
}

fn count(set: &MachineSet, members: &[&Machine], world: &World<'_>, now: Timestamp) -> SetReport {
    let request = set.request.as_ref().ok();
    let mut report = SetReport {
        replicas: members.len(),
        capacity: request.and_then(|request| capacity(request, world)),
        ..SetReport::default()
    };
    for machine in members {
        let mut labels = set.template_labels.iter();
        if labels.all(|(key, value)| machine.labels.get(key) == Some(value)) {
            report.fully_labeled += 1;
        }
        let Some(since) = world.node_of(machine).and_then(|node| node.ready_since()) else {
            continue;
        };
        report.ready += 1;
        if set.min_ready.is_zero() || now.duration_since(since) >= set.min_ready {
            report.available += 1;
        }
    }
    report
}

fn scaling(set: &MachineSet, mut members: Vec<&Machine>, world: &World<'_>) -> Option<Scaling> {
    let seen = Scaling::describe_members(members.iter().copied());
    let create = set.replicas.saturating_sub(members.len());
    let surplus = members.len().saturating_sub(set.replicas);
    members.retain(|machine| !machine.is_foreign);
    if surplus > 0 {
        sort_for_deletion(&mut members, set.delete_policy, world);
    }
    members.truncate(surplus.min(MAX_BATCH));
    (create > 0 || !members.is_empty()).then(|| Scaling {
        set: set.object.clone(),
        replicas: set.replicas,
        members: seen,
        create: create.min(MAX_BATCH),
        delete: members.iter().map(|machine| machine.id.clone()).collect(),
    })
}

/// Puts the Machine that goes first at the front.
fn sort_for_deletion(members: &mut [&Machine], policy: DeletePolicy, world: &World<'_>) {
    members.sort_by_key(|machine| &machine.id.name);
    match policy {
        DeletePolicy::Oldest => members.sort_by_key(|machine| machine.created),
        DeletePolicy::Newest => members.sort_by_key(|machine| Reverse(machine.created)),
        DeletePolicy::Random => members.sort_by_key(|machine| {
            let has_booted = machine.provisioned_host.is_some();
            let has_node = world.node_of(machine).is_some();
            (has_booted, has_node, machine.host_name() == world.own_node)
        }),
    }
    members.sort_by_key(|machine| {
        let is_useful = machine.host_name().is_some() && !machine.has_failed;
        (!machine.is_marked_for_deletion, is_useful)
    });
}
