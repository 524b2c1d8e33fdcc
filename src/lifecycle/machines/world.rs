//! What the decisions about Machines are made from.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::probe::Probe;
use crate::lifecycle::claim::{self, Claim, MachineId, MachineKind};
use crate::lifecycle::progress::HostState;
use crate::lifecycle::report::Hardware;
use crate::lifecycle::stuck::TimeLimits;
use crate::model::{self, Identifier, Labels, Selector, Taint};
use crate::rollout::ZONE;

/// Every Machine's `providerID` is this, followed by its Host's name.
pub(crate) const PROVIDER_ID_PREFIX: &str = "pilotlight:///";

/// The cluster as the controller has last heard of it.
pub(crate) struct World<'a> {
    /// The oldest first, since they get the spares in this order.
    pub machines: Vec<&'a Machine>,
    pub sets: Vec<&'a MachineSet>,
    pub checks: Vec<&'a HealthCheck>,
    pub hosts: BTreeMap<&'a str, &'a Host>,
    pub nodes: &'a BTreeMap<String, Node>,
    pub pools: &'a BTreeMap<String, Pool>,
    /// What each Host's BMC has said lately. This is only in memory, and may be lost at any time.
    pub probes: &'a BTreeMap<String, Probe>,
    /// The node that the controller runs on.
    pub own_node: Option<&'a str>,
    /// The kind whose objects another program manages at present. They are left out above.
    pub kind_of_others: Option<MachineKind>,
}

/// A Machine of the Machine API, or a PilotlightMachine together with its Cluster API Machine.
#[derive(Debug, Clone)]
pub(crate) struct Machine {
    pub id: MachineId,
    pub version: u64,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub labels: Labels,
    /// The UID of the object that controls it.
    pub owner: Option<String>,
    /// Its set, as NAMESPACE/NAME.
    pub set: Option<String>,
    /// It belongs to another provider, and is never written.
    pub is_foreign: bool,
    pub has_finalizer: bool,
    /// The Machine's half of a claim.
    pub named_host: Option<String>,
    /// The Host in its `providerID`, which is set once that Host has booted.
    pub provisioned_host: Option<String>,
    /// The error says what is wrong with its spec.
    pub request: Result<HostRequest, String>,
    /// Why it may not have a Host yet.
    pub unmet_prerequisite: Option<&'static str>,
    pub is_paused: bool,
    /// It has the phase Failed, which is final.
    pub has_failed: bool,
    pub is_marked_for_deletion: bool,
    pub skips_drain: bool,
    pub skips_repair: bool,
    pub is_control_plane: bool,
    pub pre_drain_hooks: Vec<String>,
    pub pre_terminate_hooks: Vec<String>,
    pub node_settings: NodeSettings,
    pub core: Option<CoreMachine>,
}

/// What matters of the Cluster API Machine that owns a PilotlightMachine.
#[derive(Debug, Clone, Default)]
pub(crate) struct CoreMachine {
    pub is_deleted: bool,
    pub is_unhealthy: bool,
    /// It has our hook, which keeps Cluster API from draining the node outside the pool's budget.
    pub has_drain_hook: bool,
    pub remediation_guard: RemediationGuard,
    /// The Secret with its bootstrap data.
    pub bootstrap_secret: Option<String>,
}

/// Why Cluster API's health checks skip a Machine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RemediationGuard {
    #[default]
    None,
    ForPartition,
    /// A person or a rollout has asked for it.
    Other,
}

/// Which Hosts a Machine may claim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HostRequest {
    pub pool: String,
    pub selector: Selector,
    pub zone: Option<String>,
}

/// What a Machine puts on its Node.
#[derive(Debug, Clone, Default)]
pub(crate) struct NodeSettings {
    pub labels: Labels,
    pub annotations: Labels,
    pub taints: Vec<Taint>,
}

/// Names an object in a namespace, at one version.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ObjectVersion {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct MachineSet {
    pub object: ObjectVersion,
    pub is_deleted: bool,
    pub replicas: usize,
    pub min_ready: SignedDuration,
    pub delete_policy: DeletePolicy,
    /// The error says what is wrong with it.
    pub selector: Result<Selector, String>,
    pub template_labels: Labels,
    pub request: Result<HostRequest, String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
pub(crate) enum DeletePolicy {
    #[default]
    Random,
    Newest,
    Oldest,
}

#[derive(Debug, Clone)]
pub(crate) struct HealthCheck {
    pub object: ObjectVersion,
    pub is_paused: bool,
    pub selector: Selector,
    /// The error says what is wrong with the check, which then repairs nothing.
    pub rules: Result<HealthRules, String>,
    /// What its status says of a network partition.
    pub partition: Partition,
}

#[derive(Debug, Clone)]
pub(crate) struct HealthRules {
    pub conditions: Vec<UnhealthyCondition>,
    pub max_unhealthy: MaxUnhealthy,
    pub startup_timeout: Option<SignedDuration>,
    pub remedy: Remedy,
}

#[derive(Debug, Clone)]
pub(crate) struct UnhealthyCondition {
    pub kind: String,
    pub status: String,
    pub timeout: SignedDuration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MaxUnhealthy {
    Count(usize),
    Percent(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remedy {
    PowerCycle,
    Replacement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Partition {
    NeverSeen,
    Suspected,
    Ended(Timestamp),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Host {
    pub name: String,
    pub version: u64,
    pub pool: String,
    pub labels: Labels,
    pub is_claimable: bool,
    pub location: Location,
    pub identifiers: Vec<Identifier>,
    /// The text form of its install disk. None if it lacks that, a kernel, a `match` or a `bmc`.
    pub install_disk: Option<String>,
    pub is_broken: bool,
    pub state: HostState,
    /// The stage and the message in its status.
    pub progress: Option<String>,
    pub capacity: Option<Capacity>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Location {
    pub region: Option<String>,
    pub zone: Option<String>,
    pub rack: Option<String>,
}

/// What the installer has found in a machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Capacity {
    pub cpus: u32,
    pub memory_bytes: u64,
    /// Kubernetes' name for it.
    pub architecture: Option<&'static str>,
}

impl Capacity {
    /// Returns None if the installer could not count the processors or the memory.
    pub fn of(hardware: &Hardware) -> Option<Self> {
        let architecture = match hardware.architecture.as_str() {
            "x86_64" => Some("amd64"),
            "aarch64" => Some("arm64"),
            _ => None,
        };
        (hardware.cpus > 0 && hardware.memory_bytes > 0).then_some(Self {
            cpus: hardware.cpus,
            memory_bytes: hardware.memory_bytes,
            architecture,
        })
    }
}

impl Location {
    pub fn of(host: &model::Host) -> Self {
        Self {
            region: host.label("topology.kubernetes.io/region").cloned(),
            zone: host.label(ZONE).cloned(),
            rack: host.rack().cloned(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Pool {
    /// The rendered config that a new machine gets.
    pub target: Option<String>,
    pub limits: TimeLimits,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Node {
    pub uid: String,
    pub version: u64,
    pub provider_id: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub conditions: Vec<NodeCondition>,
    /// Each address's type and value.
    pub addresses: Vec<(String, String)>,
    pub is_cordoned: bool,
    pub is_etcd_member: bool,
    /// An update or an outage is under way on it.
    pub is_busy: bool,
    /// It has had its turn in its pool's budget, for the release of its Host.
    pub is_drained_for_release: bool,
    /// It has the out-of-service taint of a repair.
    pub is_fenced: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct NodeCondition {
    pub kind: String,
    pub status: String,
    pub since: Timestamp,
}

impl Node {
    pub fn condition(&self, kind: &str, status: &str) -> Option<&NodeCondition> {
        let mut conditions = self.conditions.iter();
        conditions.find(|condition| condition.kind == kind && condition.status == status)
    }

    pub fn ready_since(&self) -> Option<Timestamp> {
        Some(self.condition("Ready", "True")?.since)
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since().is_some()
    }

    fn has_taint_like(&self, taint: &Taint) -> bool {
        let mut taints = self.taints.iter();
        taints.any(|other| other.key == taint.key && other.effect == taint.effect)
    }

    /// Whether the Node has a `providerID`, and all that its Machine puts on it.
    pub(super) fn is_linked(&self, settings: &NodeSettings) -> bool {
        let has_all = |present: &Labels, wanted: &Labels| {
            let mut entries = wanted.iter();
            entries.all(|(key, value)| present.get(key) == Some(value))
        };
        let mut taints = settings.taints.iter();
        self.provider_id.is_some()
            && has_all(&self.labels, &settings.labels)
            && has_all(&self.annotations, &settings.annotations)
            && taints.all(|taint| self.has_taint_like(taint))
    }
}

impl Machine {
    /// Returns a Machine that is new, and has nothing but its request.
    pub fn new(id: MachineId, request: Result<HostRequest, String>) -> Self {
        Self {
            id,
            version: 0,
            created: Timestamp::UNIX_EPOCH,
            deleted: None,
            labels: Labels::new(),
            owner: None,
            set: None,
            is_foreign: false,
            has_finalizer: false,
            named_host: None,
            provisioned_host: None,
            request,
            unmet_prerequisite: None,
            is_paused: false,
            has_failed: false,
            is_marked_for_deletion: false,
            skips_drain: false,
            skips_repair: false,
            is_control_plane: false,
            pre_drain_hooks: Vec::new(),
            pre_terminate_hooks: Vec::new(),
            node_settings: NodeSettings::default(),
            core: None,
        }
    }

    pub fn host_name(&self) -> Option<&str> {
        let provisioned = self.provisioned_host.as_deref();
        provisioned.or(self.named_host.as_deref())
    }

    /// Whether it is being deleted, or its Cluster API Machine is.
    pub fn is_leaving(&self) -> bool {
        self.deleted.is_some() || self.core.as_ref().is_some_and(|core| core.is_deleted)
    }

    pub(super) fn start_group(&self) -> String {
        claim::start_group(&self.id, self.set.as_deref())
    }

    /// Whether a set or a check of the Machine API selects it.
    pub(super) fn is_selected(&self, by: &ObjectVersion, selector: &Selector) -> bool {
        self.id.kind == MachineKind::Machine
            && self.id.namespace == by.namespace
            && selector.matches(&self.labels)
    }
}

impl From<&MachineId> for ObjectVersion {
    fn from(id: &MachineId) -> Self {
        Self {
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            uid: id.uid.clone(),
            version: 0,
        }
    }
}

impl ObjectVersion {
    pub fn qualified_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl HostRequest {
    pub(super) fn fits(&self, host: &Host) -> bool {
        host.is_claimable
            && host.pool == self.pool
            && self.selector.matches(&host.labels)
            && (self.zone.is_none() || self.zone == host.location.zone)
    }
}

impl<'a> World<'a> {
    /// Returns the Machine's Host and its claim, if both halves of that claim are there.
    pub(super) fn whole_claim(&self, machine: &Machine) -> Option<(&'a Host, &'a Claim)> {
        let host = self.hosts.get(machine.host_name()?)?;
        let claim = host.state.claim.as_deref()?;
        (claim.machine.uid == machine.id.uid).then_some((host, claim))
    }

    /// Returns the Node of a Machine whose Host has booted.
    pub(super) fn node_of(&self, machine: &Machine) -> Option<&'a Node> {
        if machine.has_failed {
            return None;
        }
        self.nodes.get(machine.provisioned_host.as_ref()?)
    }

    pub(super) fn target_of(&self, pool: &str) -> Option<&'a str> {
        self.pools.get(pool)?.target.as_deref()
    }
}
