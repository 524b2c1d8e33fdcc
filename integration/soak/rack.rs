//! The soak's MachineSet, over Hosts with fake BMCs. The test plays their installers and kubelets.

use serde_json::json;

use super::Soak;
use super::nodes::Node;
use super::secrets::end_process;
use crate::fixtures::installed::NAMESPACE;
use crate::support::bmc::redfish::Vendor;
use crate::support::bmc::{FakeBmc, login_secret};
use crate::support::series::Rng;
use crate::support::server::Server;
use crate::support::site::{host, kernel_argument};
use crate::support::{eventually, example};

const VENDORS: [Vendor; 4] = [
    Vendor::Standard,
    Vendor::Supermicro,
    Vendor::OpenBmc,
    Vendor::Xcc,
];

pub struct Machine {
    name: String,
    mac: String,
    bmc: FakeBmc,
    stage: Stage,
}

enum Stage {
    Off,
    Starting,
    /// With the script that the machine has booted.
    Installing(String),
    Installed(String),
    Running(Box<Node>),
}

impl Machine {
    pub fn node(&self) -> Option<&Node> {
        match &self.stage {
            Stage::Running(node) => Some(node),
            _ => None,
        }
    }

    /// Takes the install one step further, unless the server is not ready for that. Returns true
    /// once the installed system has booted.
    fn play_installer(&mut self, server: &Server) -> bool {
        let report = |script: &str, stage: &str| {
            server.report_install(script, stage, json!({"disk": "mark"})) == 200
        };
        match &self.stage {
            Stage::Starting => {
                let reply = server.plain(&format!("/ipxe?mac={}", self.mac));
                let script = String::from_utf8_lossy(&reply.body).into_owned();
                let url = kernel_argument(&script, "ignition.config.url");
                if url.is_some_and(|url| url.contains("install=")) && report(&script, "installing")
                {
                    self.stage = Stage::Installing(script);
                }
            }
            Stage::Installing(script) if report(script, "installed") => {
                self.stage = Stage::Installed(script.clone());
            }
            Stage::Installed(script) => return report(script, "booted"),
            _ => {}
        }
        false
    }
}

impl Soak {
    pub(super) fn add_rack(&mut self) {
        let cluster = &self.fixture.cluster;
        let mut items = vec![login_secret(NAMESPACE)];
        for (number, vendor) in VENDORS.into_iter().enumerate() {
            let name = format!("worker-metal-{number}");
            let mac = format!("52:54:00:00:00:0{number}");
            let bmc = FakeBmc::start(vendor, &mac);
            let spec = json!({"match": {"mac": [mac]}, "bmc": bmc.spec(), "claimable": true});
            items.push(host(&name, spec));
            let stage = Stage::Off;
            self.machines.push(Machine {
                name,
                mac,
                bmc,
                stage,
            });
        }
        cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
        let text = std::fs::read_to_string(example("machine-apis/machine-api.yaml")).unwrap();
        let (set, _health_check) = text.split_once("\n---").unwrap();
        let file = cluster.file("set.yaml");
        std::fs::write(&file, set.replace("replicas: 3", "replicas: 0")).unwrap();
        cluster.run(&["apply", "-f", file.to_str().unwrap()]);
    }

    pub(super) fn scale(&mut self, replicas: usize) {
        let flag = format!("--replicas={replicas}");
        self.fixture
            .cluster
            .insist(&["scale", "machineset/workers", &flag]);
        self.counts.add(if replicas > self.replicas {
            "scale-ups"
        } else {
            "scale-downs"
        });
        self.replicas = replicas;
    }

    /// Gives the set another size, once it has reached its last one.
    pub(super) fn scale_at_random(&mut self, rng: &mut Rng) {
        if self.is_rack_settled() {
            let sizes = VENDORS.len() + 1;
            self.scale((self.replicas + 1 + rng.below(sizes - 1)) % sizes);
        }
    }

    /// Whether the set has as many Machines and Nodes as it should, and each other machine is off.
    pub(super) fn is_rack_settled(&self) -> bool {
        let mut running = 0;
        for machine in &self.machines {
            match machine.stage {
                Stage::Running(_) if self.watches.has_served(&machine.name) => running += 1,
                Stage::Off if !self.watches.has_served(&machine.name) => {}
                _ => return false,
            }
        }
        running == self.replicas && self.watches.machine_count() == self.replicas
    }

    /// Follows each BMC's commands. A machine may be switched off only once it is drained.
    pub(super) fn play_rack(&mut self) {
        let cluster = &self.fixture.cluster;
        for machine in &mut self.machines {
            let name = machine.name.clone();
            for event in machine.bmc.take_events() {
                let stage = match event {
                    "boot by PXE" => Stage::Starting,
                    "shutdown" | "power cut" => Stage::Off,
                    _ => panic!("{name}: {event}"),
                };
                if let Stage::Running(node) = std::mem::replace(&mut machine.stage, stage) {
                    let object = cluster.insist_on_getting(&format!("node/{name}"));
                    let is_drained = object.is_null() || object["spec"]["unschedulable"] == true;
                    assert!(is_drained, "{name} is switched off in service");
                    end_process(node.agent);
                    self.counts.add("shutdowns");
                }
            }
            if machine.play_installer(&self.servers[0]) {
                machine.stage = Stage::Running(Box::new(Node::join(cluster, &name, "worker")));
                self.counts.add("installs");
            }
        }
    }

    pub(super) fn assert_every_host_is_spare(&self) {
        for machine in &self.machines {
            let object = format!("host/{}", machine.name);
            eventually(&format!("{object} is a spare"), || {
                let host = self.fixture.cluster.insist_on_getting(&object);
                (host["status"]["stage"] == "spare").then_some(())
            });
            assert!(!machine.bmc.service().is_on, "{object}");
        }
    }
}
