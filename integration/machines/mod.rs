//! Both machine APIs on a real API server, with fake BMCs. The controller and the server run under
//! their installed accounts, and the test plays the installer and the kubelets.

mod cluster_api;
mod machine_api;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::fixtures::agents::{MANUAL, OPENSHIFT};
use crate::fixtures::cluster_fixture::ClusterFixture;
use crate::fixtures::installed::NAMESPACE;
use crate::fixtures::kubernetes::Cluster;
use crate::install::installed;
use crate::support::bmc::redfish::Vendor;
use crate::support::bmc::{FakeBmc, login_secret};
use crate::support::server::{Process, Server};
use crate::support::site::host;
use crate::support::{eventually, pilotlight, stdout_of};

struct Rack {
    bmcs: BTreeMap<&'static str, FakeBmc>,
    server: Server,
    controller: Process,
    fixture: ClusterFixture,
}

fn mac(host: &str) -> String {
    format!("52:54:00:00:00:0{host}")
}

/// The folder with the published `crds` and `manifests`, if the environment names one.
fn published() -> Option<PathBuf> {
    std::env::var_os("PILOTLIGHT_PUBLISHED_MACHINES").map(PathBuf::from)
}

impl Cluster {
    /// Fails unless the API server would take the file, with no unknown field.
    #[track_caller]
    fn try_file(&self, file: &Path) {
        let mut kubectl = self.kubectl(&["create", "--dry-run=server", "--validate=strict", "-f"]);
        stdout_of(kubectl.arg(file));
    }

    /// Puts the published CRDs whose names begin like this in the place of any that are installed.
    fn install_published(&self, folder: &Path, prefix: &str) {
        let mut kubectl = self.kubectl(&["apply", "--server-side", "--force-conflicts"]);
        for file in std::fs::read_dir(folder.join("crds")).unwrap().flatten() {
            if file.file_name().to_string_lossy().starts_with(prefix) {
                kubectl.arg("-f").arg(file.path());
            }
        }
        stdout_of(&mut kubectl);
        self.wait_for_definitions();
    }
}

impl Rack {
    /// Each Host is named by a hexadecimal digit, and is in a zone of the same name.
    fn new(hosts: &[&'static str], prepare: impl FnOnce(&Cluster)) -> Self {
        let fixture = installed(OPENSHIFT, &["other"], &["--machines"]);
        let cluster = &fixture.cluster;
        prepare(cluster);
        let boot = json!({"kernel": "kernel", "installDisk": "/dev/sda"});
        fixture.set_update_policy(json!({"boot": boot}));
        let mut objects = vec![login_secret(NAMESPACE)];
        let mut bmcs = BTreeMap::new();
        for name in hosts {
            let bmc = FakeBmc::start(Vendor::Standard, &mac(name));
            let spec = json!({"match": {"mac": [mac(name)]}, "bmc": bmc.spec(), "claimable": true});
            let mut host = host(name, spec);
            host["metadata"]["labels"] = json!({"topology.kubernetes.io/zone": name});
            objects.push(host);
            bmcs.insert(*name, bmc);
        }
        cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}));
        Self {
            bmcs,
            controller: cluster.installed_controller(),
            server: cluster.installed_server(&["--http-listen=127.0.0.1:0"]),
            fixture,
        }
    }

    fn cluster(&self) -> &Cluster {
        &self.fixture.cluster
    }

    /// `line` has the arguments, with spaces between them.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        let mut command = pilotlight();
        command.args(line.split(' ')).arg("--kubeconfig");
        stdout_of(command.arg(self.cluster().kubeconfig()))
    }

    /// Waits until the Host is started from the network, and plays its installer. Returns its script.
    #[track_caller]
    fn install(&self, host: &str) -> String {
        assert_eq!(self.bmcs[host].wait_for_start(), ["boot by PXE"]);
        let script = self.server.script(&mac(host));
        let hardware = json!({"architecture": "x86_64", "cpus": 64, "memoryBytes": 1u64 << 38});
        let fields = json!({"disk": "mark", "hardware": hardware});
        eventually("the server takes the install's token", || {
            let status = self
                .server
                .report_install(&script, "installing", fields.clone());
            (status == 200).then_some(())
        });
        assert_eq!(
            self.server.report_install(&script, "installed", json!({})),
            200
        );
        script
    }

    /// Plays the first boot, whose kubelet registers a Node.
    #[track_caller]
    fn boot(&self, host: &str, script: &str) {
        assert_eq!(self.server.report_install(script, "booted", json!({})), 200);
        let mut node = OPENSHIFT.node(host, "worker");
        node["metadata"]["annotations"].take();
        node["metadata"]["labels"][MANUAL] = "".into();
        node["status"]["addresses"] = json!([{"type": "InternalIP", "address": "192.0.2.7"}]);
        self.fixture.agents.add([node]);
        let is_linked = |node: &Value| node["spec"]["providerID"].is_string();
        self.cluster()
            .wait_for(&format!("node/{host}"), "is linked", is_linked);
    }

    #[track_caller]
    fn wait_for_host(&self, host: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        let object = format!("host/{host}");
        let mut host = self
            .cluster()
            .wait_for(&object, what, |host| test(&host["status"]));
        host["status"].take()
    }

    #[track_caller]
    fn wait_for_stage(&self, host: &str, stage: &str) -> Value {
        self.wait_for_host(host, stage, |status| status["stage"] == stage)
    }

    #[track_caller]
    fn wait_for_metric(&self, series: &str, expected: u32) {
        self.controller
            .wait_for_metric(series, |value| value == f64::from(expected));
    }

    #[track_caller]
    fn assert_no_commands(&self) {
        self.cluster().wait_until_controllers_are_idle();
        for (name, bmc) in &self.bmcs {
            assert_eq!(bmc.take_events(), [""; 0], "{name}");
        }
    }
}
