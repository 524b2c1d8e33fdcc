//! The soak's rules for budgets and claims, checked on every version of every Node, Machine and Host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};

use super::POOLS;
use crate::fixtures::agents::{Agents, OPENSHIFT};

/// All the objects of one kind at one moment, by name.
type Objects = BTreeMap<String, Value>;

#[derive(Default)]
struct Seen {
    is_counting: bool,
    /// The nodes that have been in service. A new node's first config takes no slot.
    served: BTreeSet<String>,
    /// The nodes that are updating or out of service.
    busy: BTreeSet<String>,
    /// The most nodes of each pool that have been out of service at once.
    most_out: [usize; 2],
    machine_count: usize,
    faults: Vec<String>,
}

pub struct Watches(Arc<Mutex<Seen>>);

fn is_updating(node: &Value) -> bool {
    let annotations = &node["metadata"]["annotations"];
    let differ = |desired: &str, current: &str| annotations[desired] != annotations[current];
    annotations[OPENSHIFT.current].is_null()
        || differ(OPENSHIFT.desired, OPENSHIFT.current)
        || differ(
            "pilotlight.dev/desired-host-part",
            "pilotlight.dev/current-host-part",
        )
}

/// Whether the node takes no work, be it for a config, a reboot or a scale-down.
fn is_out_of_service(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
        || node["metadata"]["annotations"]["pilotlight.dev/outage"].is_string()
}

/// A node that has been drained for a scale-down no longer belongs to its pool.
fn has_left_its_pool(node: &Value) -> bool {
    let annotations = &node["metadata"]["annotations"];
    annotations["pilotlight.dev/outage"] == "release"
        && annotations["pilotlight.dev/outage-drained"].is_string()
}

impl Seen {
    /// The budget limits both the nodes that are out of service and those that are updating. It
    /// does not limit their sum, since a node that waits for its update's drain still serves.
    fn check_nodes(&mut self, nodes: &Objects) {
        self.served.retain(|name| nodes.contains_key(name));
        self.busy.clear();
        for (name, node) in nodes {
            if is_updating(node) || is_out_of_service(node) {
                self.busy.insert(name.clone());
            } else {
                self.served.insert(name.clone());
            }
        }
        if !self.is_counting {
            return;
        }
        for (most, (pool, _, budget)) in self.most_out.iter_mut().zip(POOLS) {
            let members = nodes.iter().filter(|(name, node)| {
                name.starts_with(pool) && self.served.contains(*name) && !has_left_its_pool(node)
            });
            let out = Vec::from_iter(members.clone().filter(|(_, node)| is_out_of_service(node)));
            let updating = Vec::from_iter(members.filter(|(_, node)| is_updating(node)));
            *most = out.len().max(*most);
            for (what, found) in [("out of service", out), ("updating", updating)] {
                if found.len() > budget {
                    let shown = found
                        .iter()
                        .map(|(name, node)| (name, &node["metadata"]["annotations"]));
                    let shown = json!(BTreeMap::from_iter(shown));
                    self.faults
                        .push(format!("too many nodes are {what}: {shown:#}"));
                }
            }
        }
    }

    /// A scale-down must drain a node, within the budget, before it deletes its Node.
    fn check_deletion(&mut self, name: &str, object: &Value) {
        let is_cordoned = object["spec"]["unschedulable"] == true;
        if object["kind"] == "Node" && self.served.contains(name) && !is_cordoned {
            self.faults.push(format!("{name} is deleted in service"));
        }
    }

    fn check_machines(&mut self, machines: &Objects) {
        self.machine_count = machines.len();
        self.check_unique(machines, "/spec/providerID");
    }

    fn check_hosts(&mut self, hosts: &Objects) {
        self.check_unique(hosts, "/status/claim/machine/name");
    }

    fn check_unique(&mut self, objects: &Objects, field: &str) {
        let mut holders = BTreeMap::new();
        for (name, object) in objects {
            if let Some(value) = object.pointer(field).and_then(Value::as_str)
                && let Some(other) = holders.insert(value, name)
            {
                self.faults
                    .push(format!("{name} and {other} both have {value}"));
            }
        }
    }
}

async fn follow(api: Api<DynamicObject>, seen: Arc<Mutex<Seen>>, check: fn(&mut Seen, &Objects)) {
    let mut events = watcher::watcher(api, Default::default()).boxed();
    let mut objects = Objects::new();
    let name_of = |object: &DynamicObject| object.metadata.name.clone().unwrap();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => {
                objects.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                objects.insert(name_of(&object), json!(object));
                continue;
            }
            Ok(Event::InitDone) => {}
            Ok(Event::Apply(object)) => _ = objects.insert(name_of(&object), json!(object)),
            Ok(Event::Delete(object)) => {
                let name = name_of(&object);
                objects.remove(&name);
                seen.lock().unwrap().check_deletion(&name, &json!(object));
            }
            Err(_) => {
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            }
        }
        check(&mut seen.lock().unwrap(), &objects);
    }
}

impl Watches {
    pub fn start(agents: &Agents) -> Self {
        let api = |group, version, kind| {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            Api::all_with(agents.nodes.clone().into_client(), &resource)
        };
        let machines = api("machine.openshift.io", "v1beta1", "Machine");
        let hosts = api("pilotlight.dev", "v1alpha1", "Host");
        let seen = Arc::<Mutex<Seen>>::default();
        let runtime = &agents.runtime;
        runtime.spawn(follow(
            agents.nodes.clone(),
            seen.clone(),
            Seen::check_nodes,
        ));
        runtime.spawn(follow(machines, seen.clone(), Seen::check_machines));
        runtime.spawn(follow(hosts, seen.clone(), Seen::check_hosts));
        Self(seen)
    }

    pub fn begin_to_count(&self) {
        self.0.lock().unwrap().is_counting = true;
    }

    pub fn has_served(&self, node: &str) -> bool {
        self.0.lock().unwrap().served.contains(node)
    }

    pub fn busy_nodes(&self) -> BTreeSet<String> {
        self.0.lock().unwrap().busy.clone()
    }

    pub fn most_out_of_service(&self) -> [usize; 2] {
        self.0.lock().unwrap().most_out
    }

    pub fn machine_count(&self) -> usize {
        self.0.lock().unwrap().machine_count
    }

    pub fn assert_no_faults(&self) {
        let first = self.0.lock().unwrap().faults.first().cloned();
        if let Some(fault) = first {
            panic!("{fault}");
        }
    }
}
