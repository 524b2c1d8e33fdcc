//! A machine's life in a cluster, with fake BMCs and with real agents on scratch roots. Each
//! component runs under its installed account.

mod hosts;
mod reboots;

use std::process::Command;

use serde_json::{Value, json};

use crate::fixtures::agents::Dialect;
use crate::fixtures::cluster_fixture::ClusterFixture;
use crate::fixtures::installed::NAMESPACE;
use crate::fixtures::kubernetes::Cluster;
use crate::install::installed;
use crate::support::fake_root::FakeRoot;
use crate::support::server::Process;
use crate::support::site::host;
use crate::support::{pilotlight, stdout_of};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// A pool of three nodes with a budget of one. Each has a Host and an agent, and runs the pool's config.
struct Pool {
    nodes: Vec<(FakeRoot, Process)>,
    controller: Process,
    target: String,
    fixture: ClusterFixture,
}

fn start_agent(cluster: &Cluster, node: &str, root: &FakeRoot) -> Process {
    let mut command = cluster.command_of(NAMESPACE, "daemonset/pilotlight-agent", node);
    Process::start(command.arg("--root").arg(root.path("")))
}

impl Pool {
    fn new(words: Dialect) -> Self {
        let fixture = installed(words, &[], &[]);
        fixture.set_update_policy(json!({"reboot": {"strategy": "IfRequired"}}));
        let join = |name| {
            fixture.cluster.apply(&host(name, json!({})));
            fixture.add_node(name, json!({}));
            let root = FakeRoot::new();
            let agent = start_agent(&fixture.cluster, name, &root);
            (root, agent)
        };
        let pool = Self {
            nodes: NAMES.map(join).into(),
            controller: fixture.cluster.installed_controller(),
            target: fixture.roll_out_after(""),
            fixture,
        };
        // From now on the roots have a boot id, so a reboot has to be made.
        for (root, _) in &pool.nodes {
            root.boot();
        }
        pool.fixture.agents.seen().order.clear();
        pool
    }

    /// `line` has the arguments, with spaces between them.
    fn command(&self, line: &str) -> Command {
        let mut command = pilotlight();
        command.args(line.split(' ')).arg("--kubeconfig");
        command.arg(self.fixture.cluster.kubeconfig());
        command
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        stdout_of(&mut self.command(line))
    }

    fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    fn node(&self, name: &str) -> Value {
        self.fixture.cluster.get(&format!("node/{name}"))
    }

    fn is_cordoned(&self, name: &str) -> bool {
        self.node(name)["spec"]["unschedulable"] == true
    }

    #[track_caller]
    fn wait_for_cordon(&self, name: &str, is_cordoned: bool) -> Value {
        let what = format!("has a cordon: {is_cordoned}");
        let fits = |node: &Value| (node["spec"]["unschedulable"] == true) == is_cordoned;
        let cluster = &self.fixture.cluster;
        cluster.wait_for(&format!("node/{name}"), &what, fits)
    }

    fn restart_controller(&mut self) {
        self.controller.signal(rustix::process::Signal::TERM);
        self.controller.wait();
        self.controller = self.fixture.cluster.installed_controller();
    }
}
