//! The soak's nodes: real agents on scratch roots, which are killed and rebooted.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Soak;
use super::secrets::end_process;
use crate::fixtures::agents::{MANUAL, OPENSHIFT};
use crate::fixtures::installed::NAMESPACE;
use crate::fixtures::kubernetes::Cluster;
use crate::support::fake_root::{FakeRoot, STATE};
use crate::support::series::Rng;
use crate::support::server::Process;

/// Each config puts one number into all the files of one folder. The second needs a drain.
pub const FOLDERS: [&str; 2] = ["/etc/motd.d", "/etc/night"];
const FILES: usize = 8;

pub fn paths(folder: &str) -> impl Iterator<Item = String> {
    (0..FILES).map(move |number| format!("{folder}/{number}"))
}

pub fn is_consistent(read: impl Fn(&str) -> Option<String>) -> bool {
    FOLDERS.iter().all(|folder| {
        paths(folder)
            .map(|path| read(&path))
            .collect::<BTreeSet<_>>()
            .len()
            == 1
    })
}

pub struct Node {
    pub name: String,
    pub agent: Process,
    pub root: FakeRoot,
    /// A reboot has been requested, and has not been made yet.
    pub awaits_reboot: bool,
    /// The id of the last reboot request.
    last_request: Value,
}

fn start_agent(cluster: &Cluster, name: &str, root: &FakeRoot) -> Process {
    let mut command = cluster.operator(&["agent", "--admin-listen=127.0.0.1:0"]);
    command.args(["--namespace", NAMESPACE, "--node", name]);
    Process::start(command.arg("--root").arg(root.path("")))
}

impl Node {
    /// Registers a Node, as its kubelet would, and starts its agent on a new root.
    pub fn join(cluster: &Cluster, name: &str, pool: &str) -> Self {
        let mut object = OPENSHIFT.node(name, pool);
        object["metadata"]["annotations"] = json!({});
        object["metadata"]["labels"][MANUAL] = "".into();
        cluster.insist_on_applying(&object);
        let root = FakeRoot::new().with_a_check();
        Self {
            name: name.to_owned(),
            agent: start_agent(cluster, name, &root),
            root,
            awaits_reboot: false,
            last_request: Value::Null,
        }
    }

    /// `path` is absolute.
    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.root.path(&path[1..])).ok()
    }

    fn has_open_update(&self) -> bool {
        self.root.has(&format!("{STATE}/journal.json"))
    }

    /// Checks that a node with no open update has exactly the files that its state records.
    pub fn assert_is_not_mixed(&self) {
        let state_at_rest = || {
            let state = self.root.read(&format!("{STATE}/state.json"));
            (!self.has_open_update()).then_some(state)
        };
        let Some(state) = state_at_rest() else {
            return;
        };
        let mut found = HashMap::new();
        for path in FOLDERS.into_iter().flat_map(paths) {
            found.insert(path.clone(), self.read(&path));
        }
        if state_at_rest().as_ref() != Some(&state) {
            return;
        }
        let is_recorded = |text: &String| {
            state.contains(&hex::encode(<sha2::Sha256 as sha2::Digest>::digest(text)))
        };
        let is_whole = is_consistent(|path| found[path].clone());
        assert!(
            is_whole && found.values().flatten().all(is_recorded),
            "{}: {found:?}",
            self.name
        );
    }
}

impl Soak {
    /// Kills a node's agent, calls `meanwhile`, and starts another agent.
    fn restart_agent(&mut self, index: usize, meanwhile: impl FnOnce(&FakeRoot)) {
        let mut node = self.nodes.remove(index);
        end_process(node.agent);
        meanwhile(&node.root);
        node.agent = start_agent(&self.fixture.cluster, &node.name, &node.root);
        self.nodes.insert(index, node);
    }

    /// Prefers an agent in the middle of an update.
    pub(super) fn kill_agent(&mut self, rng: &mut Rng) {
        let deadline = Instant::now() + Duration::from_secs(1);
        while Instant::now() < deadline {
            let mut indexes = 1..self.nodes.len();
            if let Some(index) = indexes.find(|index| self.nodes[*index].has_open_update()) {
                self.restart_agent(index, |_| ());
                self.counts.add("agents killed with a journal open");
                return;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.restart_agent(1 + rng.below(self.nodes.len() - 1), |_| ());
        self.counts.add("agents killed at rest");
    }

    /// Asks for the reboot of a node that has finished with its last request.
    pub(super) fn request_reboot(&mut self, rng: &mut Rng) {
        let cluster = &self.fixture.cluster;
        let index = 1 + rng.below(self.nodes.len() - 1);
        let node = &mut self.nodes[index];
        let object = format!("node/{}", node.name);
        let annotation =
            |key: &str| cluster.insist_on_getting(&object)["metadata"]["annotations"][key].take();
        if node.awaits_reboot || annotation("pilotlight.dev/rebooted-for") != node.last_request {
            return;
        }
        // Just after an outage the command may fail, before or after its write. The Node tells.
        let (status, said) = cluster.try_to(&["reboot", &node.name]);
        let request = annotation("pilotlight.dev/reboot-request");
        if request.is_null() || request == node.last_request {
            assert_ne!(status, 0, "{object} has no new request: {said}");
            self.counts.add("reboot commands that failed");
            return;
        }
        node.last_request = request;
        node.awaits_reboot = true;
        self.counts.add("reboots requested");
    }

    /// Reboots each machine whose agent has asked for that. It must be drained, and have a request
    /// that no earlier reboot has fulfilled.
    pub(super) fn make_reboots(&mut self) {
        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            let log = node.agent.log();
            let name = &node.name;
            assert!(!log.contains("a reboot is needed"), "{name}: {log}");
            if !log.contains("rebooting as requested") {
                continue;
            }
            assert!(node.awaits_reboot, "{name} reboots with no request: {log}");
            let object = self
                .fixture
                .cluster
                .insist_on_getting(&format!("node/{name}"));
            assert_eq!(
                object["spec"]["unschedulable"], true,
                "{name} reboots in service"
            );
            node.awaits_reboot = false;
            self.restart_agent(index, FakeRoot::boot);
            self.counts.add("reboots made");
        }
    }
}
