//! The writes and power commands that the decisions lead to.

use std::collections::BTreeMap;

use super::world::{Host, Machine, MachineSet, ObjectVersion, World};
use crate::lifecycle::claim::{HostChange, InstallOrder, MachineId};

/// One step for a Machine, its Host and that Host's Node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Task {
    pub machine: Option<MachineId>,
    pub host: Option<String>,
    /// All three are read afresh first. The step is taken only if they still have these versions.
    pub seen: Versions,
    pub step: Step,
    /// An event about the Machine, for when the step has been taken.
    pub event: Option<Event>,
}

/// Resource versions. None stands for an object that does not exist.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Versions {
    pub machine: Option<u64>,
    pub host: Option<u64>,
    pub node: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Step {
    SetFinalizer(bool),
    /// Writes the Machine's half of a claim on the task's Host.
    NameHost,
    ForgetHost,
    SetProviderId,
    /// Makes this set the Machine's owner.
    Adopt(ObjectVersion),
    SetDrainHook(bool),
    SetPartitionGuard(bool),
    Fail(Failure),
    DeleteMachine,
    ChangeHost(HostChange),
    /// Is recorded in the Host's state before it is sent.
    Power(PowerCommand),
    LinkNode,
    /// Sets or removes the Node's out-of-service taint.
    SetFenced(bool),
    DeleteNode,
    /// Evicts the controller's own pod, so that a replica on another node takes over.
    EvictController,
}

impl Step {
    /// Whether the BMC is asked once more just before the step, and has to say `Off`.
    pub fn needs_machine_off(&self) -> bool {
        matches!(
            self,
            Self::DeleteNode | Self::SetFenced(true) | Self::ChangeHost(HostChange::Release)
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PowerCommand {
    /// Starts a machine that is off from the network, for an install.
    Start(InstallOrder),
    /// Asks the OS to shut down, and cuts the power if it does not.
    ShutDown,
    CutPower,
    SwitchOn,
}

impl PowerCommand {
    /// Completes the words "the machine is being".
    pub(super) fn participle(&self) -> &'static str {
        match self {
            Self::Start(_) => "started from the network",
            Self::ShutDown | Self::CutPower => "switched off",
            Self::SwitchOn => "switched on",
        }
    }

    /// Returns what is written to the Host before the command is sent.
    pub fn record(&self) -> HostChange {
        match self {
            Self::Start(order) => HostChange::RecordStart(order.clone()),
            _ => HostChange::RecordCommand,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Failure {
    InvalidSpec(String),
    HostLost(String),
}

impl Failure {
    /// Returns the reason, which both APIs name alike, and the message.
    pub fn describe(&self) -> (&'static str, &str) {
        match self {
            Self::InvalidSpec(message) => ("InvalidConfiguration", message),
            Self::HostLost(message) => ("UpdateError", message),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Event {
    pub reason: &'static str,
    pub message: String,
    pub is_warning: bool,
}

impl Event {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self {
            reason,
            message,
            is_warning: false,
        }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self {
            is_warning: true,
            ..Self::normal(reason, message)
        }
    }
}

/// Creates or deletes Machines of one set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Scaling {
    pub set: ObjectVersion,
    pub replicas: usize,
    /// Whether each of the set's Machines is marked for deletion, by its UID. Nothing is done unless
    /// a fresh list says the same.
    pub members: BTreeMap<String, bool>,
    pub create: usize,
    pub delete: Vec<MachineId>,
}

impl Scaling {
    pub fn describe_members<'a>(
        members: impl Iterator<Item = &'a Machine>,
    ) -> BTreeMap<String, bool> {
        let marks = members.map(|machine| (machine.id.uid.clone(), machine.is_marked_for_deletion));
        marks.collect()
    }

    /// Whether the set, as it has just been read, still asks for this. Its status may have changed.
    pub fn is_for(&self, set: &MachineSet) -> bool {
        set.object.uid == self.set.uid && set.replicas == self.replicas && !set.is_deleted
    }
}

impl World<'_> {
    /// Returns a task that depends on the Machine, and on the named Host and its Node.
    pub(super) fn task(&self, machine: &Machine, host: Option<&str>, step: Step) -> Task {
        Task {
            machine: Some(machine.id.clone()),
            host: host.map(str::to_owned),
            seen: Versions {
                machine: Some(machine.version),
                ..host.map(|name| self.versions(name)).unwrap_or_default()
            },
            step,
            event: None,
        }
    }

    /// Returns a task that depends on a Host and its Node alone.
    pub(super) fn host_task(&self, host: &Host, change: HostChange) -> Task {
        Task {
            machine: None,
            host: Some(host.name.clone()),
            seen: self.versions(&host.name),
            step: Step::ChangeHost(change),
            event: None,
        }
    }

    fn versions(&self, host: &str) -> Versions {
        Versions {
            machine: None,
            host: self.hosts.get(host).map(|host| host.version),
            node: self.nodes.get(host).map(|node| node.version),
        }
    }
}

/// What is next for one Machine.
#[derive(Debug)]
pub(super) enum Next {
    Rest,
    /// The text says what is waited for.
    Wait(String),
    /// The BMC is to be asked first. The text says what is waited for meanwhile.
    Ask(String),
    Take(Box<Step>, Option<Event>),
}

impl Next {
    pub fn step(step: Step) -> Self {
        Self::Take(Box::new(step), None)
    }

    pub fn change(change: HostChange) -> Self {
        Self::step(Step::ChangeHost(change))
    }

    pub fn with_event(self, event: Event) -> Self {
        match self {
            Self::Take(step, _) => Self::Take(step, Some(event)),
            other => other,
        }
    }
}
