//! What the simulated API server stores. A clone is cheap, and stands for a cache or a backup.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};

use crate::lifecycle::claim::{MachineId, MachineKind};
use crate::lifecycle::machines::task::Versions;
use crate::lifecycle::machines::world::*;
use crate::lifecycle::progress::HostState;
use crate::lifecycle::stuck::TimeLimits;
use crate::model::{Identifier, Labels, Provisioning, Selector};

pub const POOL: &str = "worker";
pub const DISK: &str = "/dev/sda";

#[derive(Clone)]
pub struct Cluster {
    /// The latest resource version. It also makes names and UIDs unique.
    pub version: u64,
    /// By name.
    pub machines: BTreeMap<String, Rc<Machine>>,
    pub hosts: BTreeMap<String, Rc<Host>>,
    pub nodes: Rc<BTreeMap<String, Node>>,
    pub pools: Rc<BTreeMap<String, Pool>>,
    pub set: MachineSet,
    pub check: Option<HealthCheck>,
    pub is_pool_paused: bool,
}

pub fn serial(server: &str) -> Identifier {
    Identifier::parse("serial", &format!("serial-of-{server}")).unwrap()
}

fn object(name: &str) -> ObjectVersion {
    ObjectVersion {
        name: name.to_owned(),
        uid: name.to_owned(),
        ..ObjectVersion::default()
    }
}

impl Cluster {
    pub fn new() -> Self {
        let provisioning = Provisioning {
            stage_timeout_seconds: Some(90),
            ..Provisioning::default()
        };
        let pool = Pool {
            target: Some("first".to_owned()),
            limits: TimeLimits::of_pool(Some(&provisioning)),
        };
        let request = HostRequest {
            pool: POOL.to_owned(),
            selector: Selector::All(Vec::new()),
            zone: None,
        };
        Self {
            version: 0,
            machines: BTreeMap::new(),
            hosts: BTreeMap::new(),
            nodes: Rc::default(),
            pools: Rc::new([(POOL.to_owned(), pool)].into()),
            set: MachineSet {
                object: object("set"),
                is_deleted: false,
                replicas: 0,
                min_ready: SignedDuration::ZERO,
                delete_policy: DeletePolicy::Random,
                selector: Ok(Selector::label("set", "set")),
                template_labels: Labels::from([("set".to_owned(), "set".to_owned())]),
                request: Ok(request),
            },
            check: None,
            is_pool_paused: false,
        }
    }

    pub fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }

    /// Adds a check that allows any number of repairs, and returns its rules.
    pub fn add_check(&mut self, remedy: Remedy) -> &mut HealthRules {
        let not_ready = UnhealthyCondition {
            kind: "Ready".to_owned(),
            status: "Unknown".to_owned(),
            timeout: SignedDuration::from_secs(60),
        };
        let check = self.check.insert(HealthCheck {
            object: object("check"),
            is_paused: false,
            selector: Selector::All(Vec::new()),
            rules: Ok(HealthRules {
                conditions: vec![not_ready],
                max_unhealthy: MaxUnhealthy::Percent(100),
                startup_timeout: Some(SignedDuration::from_mins(6)),
                remedy,
            }),
            partition: Partition::NeverSeen,
        });
        check.rules.as_mut().unwrap()
    }

    pub fn add_host(&mut self, name: &str) {
        let host = Host {
            name: name.to_owned(),
            version: self.next_version(),
            pool: POOL.to_owned(),
            is_claimable: true,
            identifiers: vec![serial(name)],
            install_disk: Some(DISK.to_owned()),
            ..Host::default()
        };
        self.hosts.insert(name.to_owned(), Rc::new(host));
    }

    /// Adds a Machine from the set's template, and returns its name.
    pub fn add_machine(&mut self, now: Timestamp) -> String {
        let version = self.next_version();
        let name = format!("machine-{version:05}");
        let id = MachineId {
            kind: MachineKind::Machine,
            namespace: String::new(),
            name: name.clone(),
            uid: version.to_string(),
        };
        let machine = Machine {
            version,
            created: now,
            labels: self.set.template_labels.clone(),
            owner: Some(self.set.object.uid.clone()),
            set: Some(self.set.object.qualified_name()),
            ..Machine::new(id, self.set.request.clone())
        };
        self.machines.insert(name.clone(), Rc::new(machine));
        name
    }

    pub fn machine(&self, id: &MachineId) -> Option<&Machine> {
        let machine = self.machines.get(&id.name)?;
        (machine.id == *id).then_some(machine)
    }

    /// Returns the name of the Machine that has claimed the Host.
    pub fn machine_on(&self, host: &str) -> String {
        let claim = self.hosts[host].state.claim.as_ref();
        claim.unwrap().machine.name.clone()
    }

    pub fn edit_machine(&mut self, name: &str, edit: impl FnOnce(&mut Machine)) {
        let version = self.next_version();
        let machine = Rc::make_mut(self.machines.get_mut(name).unwrap());
        machine.version = version;
        edit(machine);
        if machine.deleted.is_some() && !machine.has_finalizer {
            self.machines.remove(name);
        }
    }

    pub fn delete_machine(&mut self, name: &str, now: Timestamp) {
        self.edit_machine(name, |machine| _ = machine.deleted.get_or_insert(now));
    }

    pub fn edit_host(&mut self, name: &str, edit: impl FnOnce(&mut Host)) {
        let version = self.next_version();
        if let Some(host) = self.hosts.get_mut(name) {
            let host = Rc::make_mut(host);
            host.version = version;
            edit(host);
        }
    }

    /// As in a real store, a change that changes nothing makes no new version.
    pub fn edit_state(&mut self, name: &str, edit: impl FnOnce(&mut HostState)) {
        let Some(host) = self.hosts.get(name) else {
            return;
        };
        let mut state = host.state.clone();
        edit(&mut state);
        state.timeline = Default::default();
        if state != host.state {
            self.edit_host(name, |host| host.state = state);
        }
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let version = self.next_version();
        if let Some(node) = Rc::make_mut(&mut self.nodes).get_mut(name) {
            node.version = version;
            edit(node);
        }
    }

    pub fn register_node(&mut self, name: &str) {
        let node = Node {
            uid: self.next_version().to_string(),
            ..Node::default()
        };
        let nodes = Rc::make_mut(&mut self.nodes);
        nodes.entry(name.to_owned()).or_insert(node);
    }

    pub fn set_ready(&mut self, name: &str, is_ready: bool, now: Timestamp) {
        let status = if is_ready { "True" } else { "Unknown" };
        let node = self.nodes.get(name);
        if node.is_some_and(|node| node.condition("Ready", status).is_none()) {
            let condition = NodeCondition {
                kind: "Ready".to_owned(),
                status: status.to_owned(),
                since: now,
            };
            self.edit_node(name, |node| node.conditions = vec![condition]);
        }
    }

    pub fn versions(&self, machine: Option<&MachineId>, host: Option<&str>) -> Versions {
        Versions {
            machine: machine.and_then(|id| Some(self.machine(id)?.version)),
            host: host.and_then(|name| Some(self.hosts.get(name)?.version)),
            node: host.and_then(|name| Some(self.nodes.get(name)?.version)),
        }
    }

    /// Stands in for the rollout, with a budget of one: it drains or gives back one node at a tick.
    pub fn run_rollout(&mut self) {
        let due = self.nodes.iter().find_map(|(name, node)| {
            let is_released = self.hosts.get(name)?.state.is_released();
            (is_released != node.is_drained_for_release).then(|| (name.clone(), is_released))
        });
        if !self.is_pool_paused
            && let Some((name, is_released)) = due
        {
            self.edit_node(&name, |node| {
                node.is_drained_for_release = is_released;
                node.is_cordoned = is_released;
                node.is_busy = is_released;
            });
        }
    }

    /// Makes every object anew from a backup, which has no status and no UID.
    pub fn restore(&mut self, backup: &Self) {
        self.machines.clone_from(&backup.machines);
        self.set.replicas = backup.set.replicas;
        for name in backup.machines.keys() {
            let uid = self.next_version().to_string();
            self.edit_machine(name, |machine| {
                machine.id.uid = uid;
                machine.has_failed = false;
            });
        }
        // A backup leaves out what is being deleted.
        self.machines.retain(|_, machine| machine.deleted.is_none());
        for name in backup.hosts.keys() {
            self.edit_host(name, |host| host.state = HostState::default());
        }
    }
}
