//! Simulates all that takes a node out of service other than a change to its config: requested
//! reboots, OS updates, maintenance and reinstalls.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{WatchEvent, World, expected_pool};
use crate::rollout::{Agent, HostOutage, Node, OutageCause, Phase, WantedReboot};

/// The facts that no Node has.
#[derive(Default)]
pub(super) struct Machines {
    /// What each Host's state asks for.
    pub host_outages: HashMap<String, HostOutage>,
    /// The machines that have downloaded an OS update.
    with_os_update: BTreeSet<String>,
    /// The machines that have gone down for an outage, and are not up again.
    down: BTreeSet<String>,
    boots: BTreeMap<String, usize>,
    /// The ids of the reboot requests that have been carried out.
    served_requests: BTreeSet<String>,
    /// How many outages of each kind have taken place.
    pub tally: BTreeMap<&'static str, usize>,
}

impl Machines {
    pub fn is_down(&self, name: &str) -> bool {
        self.down.contains(name)
    }

    fn boot_id(&self, name: &str) -> String {
        self.boots.get(name).copied().unwrap_or(0).to_string()
    }

    fn count(&mut self, kind: &'static str) {
        *self.tally.entry(kind).or_default() += 1;
    }
}

impl World {
    /// Asks for an outage of a random node, or takes the request back.
    pub(super) fn request_outage(&mut self) {
        let mut node = self.random_node();
        let name = node.name.clone();
        if self.machines.is_down(&name) || self.without_agent.contains(&name) {
            return;
        }
        match self.random_below(8) {
            0 | 1 => {
                node.reboot_request = Some(self.version.to_string());
                self.store(node);
            }
            2 => {
                node.reboot_request = None;
                self.store(node);
            }
            3 => {
                self.machines.with_os_update.insert(name);
            }
            4 => self.set_host_outage(&name, Some(HostOutage::OsUpdate)),
            5 => self.set_host_outage(&name, Some(HostOutage::Reinstall)),
            6 => self.set_host_outage(&name, Some(HostOutage::Maintenance)),
            _ => self.set_host_outage(&name, None),
        }
    }

    pub(super) fn set_host_outage(&mut self, name: &str, outage: Option<HostOutage>) {
        let outages = &mut self.machines.host_outages;
        let previous = match outage {
            Some(outage) => outages.insert(name.to_owned(), outage),
            None => outages.remove(name),
        };
        self.watch
            .push_back(WatchEvent::HostOutages(outages.clone()));
        if previous == Some(HostOutage::Maintenance)
            && is_drained_for_maintenance(&self.nodes[name])
        {
            self.machines.count("maintenance");
        }
    }

    /// Takes one step of a machine's outage. Returns false if there is none to take.
    pub(super) fn run_outage(&mut self, mut node: Node) -> bool {
        if self.machines.is_down(&node.name) {
            self.come_up(node);
            return true;
        }
        let wanted = self.wanted_reboot(&node);
        if node.agent.wanted_reboot != wanted {
            node.agent.wanted_reboot = wanted;
            self.store(node);
            return true;
        }
        let cause = match (self.machines.host_outages.get(&node.name), wanted) {
            (Some(HostOutage::Maintenance), _) | (None, None) => return false,
            (Some(outage), _) => OutageCause::Host(*outage),
            (None, Some(reboot)) => OutageCause::Reboot(reboot.boot),
        };
        if !node.is_drained_for(&cause) {
            return false;
        }
        self.go_down(node, &cause);
        true
    }

    fn wanted_reboot(&self, node: &Node) -> Option<WantedReboot> {
        let is_requested = node.has_open_reboot_request();
        let has_os_update = self.machines.with_os_update.contains(&node.name);
        (is_requested || has_os_update).then(|| WantedReboot {
            boot: self.machines.boot_id(&node.name),
            is_os_update: !is_requested,
        })
    }

    fn go_down(&mut self, mut node: Node, cause: &OutageCause) {
        let name = node.name.clone();
        let machines = &mut self.machines;
        machines.down.insert(name.clone());
        *machines.boots.entry(name.clone()).or_default() += 1;
        machines.with_os_update.remove(&name);
        match cause {
            OutageCause::Reboot(_) if node.has_open_reboot_request() => {
                let request = node.reboot_request.clone().unwrap();
                let is_first = machines.served_requests.insert(request);
                assert!(is_first, "one request has led to two reboots");
                machines.count("reboot");
            }
            OutageCause::Reboot(_) | OutageCause::Host(HostOutage::OsUpdate) => {
                machines.count("OS update");
            }
            OutageCause::Host(_) => machines.count("reinstall"),
        }
        node.is_ready = false;
        self.store(node);
    }

    fn come_up(&mut self, mut node: Node) {
        let name = node.name.clone();
        self.machines.down.remove(&name);
        if self.machines.host_outages.get(&name) == Some(&HostOutage::Reinstall) {
            // The new system has the pool's config, and its agent remembers nothing.
            let served = expected_pool(&node).and_then(|pool| self.targets[pool].target.clone());
            node.agent = Agent {
                phase: Phase::Done,
                current: served.or(node.agent.current),
                ..node.agent
            };
        }
        if node.reboot_request.is_some() {
            node.agent.rebooted_for = node.reboot_request.clone();
        }
        node.agent.wanted_reboot = None;
        node.is_ready = true;
        self.store(node);
        self.set_host_outage(&name, None);
    }

    pub(super) fn end_maintenance(&mut self) {
        for name in self.nodes.clone().into_keys() {
            if self.machines.host_outages.get(&name) == Some(&HostOutage::Maintenance) {
                self.set_host_outage(&name, None);
            }
        }
    }

    pub(super) fn assert_no_outage_is_left(&self, node: &Node) {
        assert!(!node.has_open_reboot_request(), "{node:#?}");
        assert_eq!(node.desired.outage, None, "{node:#?}");
        assert_eq!(self.machines.host_outages.get(&node.name), None);
        assert!(!self.machines.with_os_update.contains(&node.name));
    }
}

/// Such a node does not count against its pool's budget.
pub(super) fn is_drained_for_maintenance(node: &Node) -> bool {
    node.is_drained_for(&OutageCause::Host(HostOutage::Maintenance))
}
