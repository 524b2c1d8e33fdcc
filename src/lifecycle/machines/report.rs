//! What the statuses of Machines, sets and checks say, in the terms of neither API.

use super::task::Event;
use super::world::{Capacity, Location, Machine, World};
use crate::lifecycle::claim::ClaimStage;
use crate::lifecycle::power::PowerState;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Provisioning,
    Provisioned,
    Running,
    Failed,
    Deleting,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct MachineReport {
    pub phase: Phase,
    /// Its Host, if the claim is whole.
    pub host: Option<HostReport>,
    pub node: Option<NodeReport>,
    /// What the Machine waits for.
    pub wait: Option<String>,
    /// The wait is for a Host, and none can be had.
    pub lacks_spare: bool,
    /// Why a health check finds it unhealthy.
    pub sickness: Option<String>,
    /// That check would replace it, but no set would make another.
    pub is_left_for_lack_of_owner: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HostReport {
    pub location: Location,
    pub instance_type: Option<String>,
    pub power: Option<PowerState>,
    pub is_being_repaired: bool,
    pub is_drained: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NodeReport {
    pub name: String,
    pub uid: String,
    pub addresses: Vec<(String, String)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct SetReport {
    pub replicas: usize,
    pub fully_labeled: usize,
    pub ready: usize,
    pub available: usize,
    pub problem: Option<SetProblem>,
    /// The least that a new Machine of the set has.
    pub capacity: Option<Capacity>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SetProblem {
    InvalidSpec(String),
    Stopped(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct CheckReport {
    pub expected: usize,
    pub healthy: usize,
    pub repairs_allowed: usize,
    pub restriction: Option<Restriction>,
    pub suspects_partition: bool,
}

/// Why a check repairs nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Restriction {
    InvalidSpec(String),
    TooManyUnhealthy(String),
}

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

impl MachineReport {
    /// Returns the event for what has changed since the last report, if that is worth one.
    pub fn news_since(&self, last: Option<&Self>) -> Option<Event> {
        let sickness = self.sickness.clone()?;
        if self.is_left_for_lack_of_owner && last.is_none_or(|last| !last.is_left_for_lack_of_owner)
        {
            let message = format!("it is not replaced, since no set owns it: {sickness}");
            return Some(Event::warning("SkippedNoController", message));
        }
        let is_new = last.is_none_or(|last| last.sickness.is_none());
        is_new.then(|| Event::warning("DetectedUnhealthy", sickness))
    }

    /// Returns the report of a Machine that waits for nothing, and is healthy.
    pub(super) fn new(machine: &Machine, world: &World<'_>) -> Self {
        let node = world.node_of(machine);
        let phase = if machine.deleted.is_some() {
            Phase::Deleting
        } else if machine.has_failed {
            Phase::Failed
        } else if node.is_some() {
            Phase::Running
        } else if machine.provisioned_host.is_some() {
            Phase::Provisioned
        } else {
            Phase::Provisioning
        };
        let host = world.whole_claim(machine).map(|(host, claim)| HostReport {
            location: host.location.clone(),
            instance_type: host.labels.get(INSTANCE_TYPE).cloned(),
            power: host.state.power.map(|power| power.state),
            is_being_repaired: claim.is_being_repaired(),
            is_drained: claim.stage == ClaimStage::Releasing
                && node.is_none_or(|node| node.is_drained_for_release),
        });
        let node = node.map(|node| NodeReport {
            name: machine.provisioned_host.clone().unwrap_or_default(),
            uid: node.uid.clone(),
            addresses: node.addresses.clone(),
        });
        Self {
            phase,
            host,
            node,
            wait: None,
            lacks_spare: false,
            sickness: None,
            is_left_for_lack_of_owner: false,
        }
    }
}
