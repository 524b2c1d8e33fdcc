//! The soak's secret, which every node gets and no log or object may show.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Soak;
use crate::fixtures::installed::NAMESPACE;
use crate::support::bmc::PASSWORD;
use crate::support::fake_root::files;
use crate::support::machine_config;
use crate::support::server::Process;

pub const SECRET_FILE: &str = "/etc/pull-key";
/// Every value starts with this, so that a leak of any is found.
pub const MARKED: &str = "hunter2hunter2";
const MARKED_IN_BASE64: &str = "aHVudGVyMmh1bnRl";

/// The MachineConfig that gives a pool the secret.
pub fn config(pool: &str) -> Value {
    let file = json!({"path": SECRET_FILE, "contents": {"source": "secret:pull/key"}});
    machine_config(&format!("70-{pool}-key"), pool, files([file]))
}

#[track_caller]
fn assert_shows_no_secret(text: &str) {
    for secret in [MARKED, MARKED_IN_BASE64, PASSWORD] {
        let leak = text.lines().find(|line| line.contains(secret));
        assert_eq!(leak, None);
    }
}

/// Kills a process, which must still be running, and checks its whole log.
pub fn end_process(mut process: Process) {
    assert_eq!(process.exit_status(), None, "a process has ended by itself");
    process.signal(Signal::KILL);
    process.wait();
    let log = process.log();
    assert_shows_no_secret(&log);
    assert_eq!(log.lines().find(|line| line.contains("panicked")), None);
}

impl Soak {
    pub(super) fn secret_value(&self) -> String {
        format!("{MARKED}-{}", self.counts.get("secret values"))
    }

    pub(super) fn rotate_secret(&mut self) {
        self.counts.add("secret values");
        self.fixture.cluster.insist_on_applying(&json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": "pull", "namespace": NAMESPACE},
            "stringData": {"key": self.secret_value()},
        }));
    }

    pub(super) fn end_with_no_secret_shown(self) {
        let cluster = &self.fixture.cluster;
        let kinds = "mc,mcp,hosts,hostparts,machines,machinesets,nodes,events,configmaps";
        assert_shows_no_secret(&cluster.insist(&["get", "-A", kinds, "-o", "json"]));
        assert_shows_no_secret(&cluster.operate(&["status", "-o", "json"]));
        for node in self.nodes {
            end_process(node.agent);
        }
        for server in self.servers {
            end_process(server.process);
        }
        for controller in self.controllers {
            end_process(controller);
        }
    }
}
