//! The objects that the machine reconciler watches, and the `World` that they make.

use std::collections::BTreeMap;

use kube::api::DynamicObject;
use kube::runtime::watcher::Event;

use super::Pools;
use super::hosts::HostCache;
use super::watches::{WatchEvent, Watched};
use crate::api::Dialect;
use crate::api::machine::cluster_api::{self, CORE_CLUSTERS, CORE_MACHINES, CoreCluster, Owner};
use crate::api::machine::{self, openshift};
use crate::controller::objects::LAST_APPLIED;
use crate::k8s::Cache;
use crate::lifecycle::claim::{MachineId, MachineKind};
use crate::lifecycle::machines::probe::Probe;
use crate::lifecycle::machines::world::{
    HealthCheck, Machine, MachineSet, Node, ObjectVersion, Pool, World,
};

/// What was read from an object, and the object without its spec.
struct Entry<T> {
    model: T,
    stored: DynamicObject,
}

/// Each cache of a namespaced kind is by NAMESPACE/NAME.
pub(super) struct Objects {
    dialect: Dialect,
    machines: Cache<Entry<Machine>>,
    sets: Cache<Entry<Option<MachineSet>>>,
    checks: Cache<Entry<HealthCheck>>,
    pilotlight_machines: Cache<Entry<Machine>>,
    pilotlight_clusters: Cache<DynamicObject>,
    templates: Cache<DynamicObject>,
    core_machines: Cache<Owner>,
    core_clusters: Cache<CoreCluster>,
    pub hosts: HostCache,
    nodes: Cache<Node>,
    pools: BTreeMap<String, Pool>,
}

fn entry<T>(read: impl FnOnce(&DynamicObject) -> T) -> impl FnOnce(DynamicObject) -> Entry<T> {
    |mut stored| {
        let model = read(&stored);
        stored.metadata.managed_fields = None;
        if let Some(annotations) = &mut stored.metadata.annotations {
            annotations.remove(LAST_APPLIED);
        }
        stored.data["spec"].take();
        Entry { model, stored }
    }
}

fn key(namespace: Option<&str>, name: &str) -> String {
    format!("{}/{name}", namespace.unwrap_or_default())
}

impl Objects {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            machines: Cache::default(),
            sets: Cache::default(),
            checks: Cache::default(),
            pilotlight_machines: Cache::default(),
            pilotlight_clusters: Cache::default(),
            templates: Cache::default(),
            core_machines: Cache::default(),
            core_clusters: Cache::default(),
            hosts: HostCache::default(),
            nodes: Cache::default(),
            pools: BTreeMap::new(),
        }
    }

    pub fn set_pools(&mut self, pools: Pools) {
        self.pools = pools.pools;
        self.hosts.set_boot_settings(pools.boot_settings);
    }

    /// Returns the name of a Host whose spec has changed, or which is gone.
    pub fn apply(&mut self, event: WatchEvent) -> Option<String> {
        match event {
            WatchEvent::Object(Watched::Hosts, event) => return self.hosts.apply(*event),
            WatchEvent::Object(watched, event) => self.apply_namespaced(watched, *event),
            WatchEvent::Node(event) => {
                let protocol = self.dialect.protocol();
                let read = |node| machine::node::read(node, protocol);
                self.nodes.apply(*event, read);
            }
            WatchEvent::Unavailable(watched) => {
                self.apply_namespaced(watched, Event::Init);
                self.apply_namespaced(watched, Event::InitDone);
            }
            WatchEvent::Failed(..) => {}
        }
        None
    }

    fn apply_namespaced(&mut self, watched: Watched, event: Event<DynamicObject>) {
        let read_machine = |kind| entry(move |object| machine::read_machine(kind, object));
        match watched {
            Watched::Machines => {
                let read = read_machine(MachineKind::Machine);
                self.machines.apply_namespaced(event, read);
            }
            Watched::PilotlightMachines => {
                let read = read_machine(MachineKind::PilotlightMachine);
                self.pilotlight_machines.apply_namespaced(event, read);
            }
            Watched::Sets => self
                .sets
                .apply_namespaced(event, entry(openshift::read_set)),
            Watched::Checks => self
                .checks
                .apply_namespaced(event, entry(openshift::read_check)),
            Watched::PilotlightClusters => {
                self.pilotlight_clusters.apply_namespaced(event, |all| all)
            }
            Watched::Templates => self.templates.apply_namespaced(event, |all| all),
            Watched::CoreMachines => {
                let read = |object| Owner::read(&object);
                self.core_machines.apply_namespaced(event, read);
            }
            Watched::CoreClusters => {
                let read = |object| CoreCluster::read(&object);
                self.core_clusters.apply_namespaced(event, read);
            }
            Watched::Hosts | Watched::Nodes => {}
        }
    }

    /// Returns the PilotlightMachines, each with what its Machine and its Cluster say.
    pub fn cluster_api_machines(&self) -> Vec<Machine> {
        let complete = |entry: &Entry<Machine>| {
            let mut machine = entry.model.clone();
            let namespace = entry.stored.metadata.namespace.as_deref();
            if let Some(name) = cluster_api::owner_name(&entry.stored, &CORE_MACHINES[0])
                && let Some(owner) = self.core_machines.objects.get(&key(namespace, name))
            {
                let cluster = self
                    .core_clusters
                    .objects
                    .get(&key(namespace, &owner.cluster));
                owner.complete(&mut machine, cluster);
            }
            machine
        };
        let entries = self.pilotlight_machines.objects.values();
        entries.map(complete).collect()
    }

    pub fn world<'a>(
        &'a self,
        cluster_api_machines: &'a [Machine],
        probes: &'a BTreeMap<String, Probe>,
        kind_of_others: Option<MachineKind>,
    ) -> World<'a> {
        let mut world = World {
            machines: cluster_api_machines.iter().collect(),
            sets: Vec::new(),
            checks: Vec::new(),
            hosts: self.hosts.by_name(),
            nodes: &self.nodes.objects,
            pools: &self.pools,
            probes,
            own_node: None,
            kind_of_others,
        };
        if kind_of_others.is_none() {
            let machines = self.machines.objects.values();
            world.machines.extend(machines.map(|entry| &entry.model));
            let sets = self.sets.objects.values();
            world.sets.extend(sets.flat_map(|entry| &entry.model));
            let checks = self.checks.objects.values();
            world.checks.extend(checks.map(|entry| &entry.model));
        }
        world.machines.sort_by_key(|machine| machine.created);
        world
    }

    pub fn stored_machine(&self, id: &MachineId) -> Option<&DynamicObject> {
        let cache = match id.kind {
            MachineKind::Machine => &self.machines,
            MachineKind::PilotlightMachine => &self.pilotlight_machines,
        };
        Some(
            &cache
                .objects
                .get(&key(Some(&id.namespace), &id.name))?
                .stored,
        )
    }

    pub fn stored_set(&self, set: &ObjectVersion) -> Option<&DynamicObject> {
        Some(&self.sets.objects.get(&set.qualified_name())?.stored)
    }

    /// Returns the sets for bare metal.
    pub fn stored_sets(&self) -> impl Iterator<Item = &DynamicObject> {
        let sets = self.sets.objects.values();
        let ours = sets.filter(|entry| entry.model.is_some());
        ours.map(|entry| &entry.stored)
    }

    pub fn stored_check(&self, check: &ObjectVersion) -> Option<&DynamicObject> {
        Some(&self.checks.objects.get(&check.qualified_name())?.stored)
    }

    /// Returns each PilotlightCluster that a Cluster owns, with that Cluster.
    pub fn owned_clusters(&self) -> impl Iterator<Item = (&DynamicObject, &CoreCluster)> {
        self.pilotlight_clusters
            .objects
            .values()
            .filter_map(|stored| {
                let name = cluster_api::owner_name(stored, &CORE_CLUSTERS[0])?;
                let key = key(stored.metadata.namespace.as_deref(), name);
                Some((stored, self.core_clusters.objects.get(&key)?))
            })
    }

    pub fn templates(&self) -> impl Iterator<Item = &DynamicObject> {
        self.templates.objects.values()
    }
}
