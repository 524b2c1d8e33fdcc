//! A MachineSet from no replica to one and back, with nothing faked but the installer: a real API
//! server and kube-controller-manager, sushy-emulator, and a guest with a real kubelet.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::fixtures::agents::{MANUAL, OPENSHIFT};
use crate::fixtures::cluster_fixture::{ClusterFixture, condition};
use crate::fixtures::free_port;
use crate::fixtures::guest::{Boot, DISK_SERIAL, Guest, HOST, MAC, image};
use crate::fixtures::installed::NAMESPACE;
use crate::fixtures::kubernetes::Cluster;
use crate::fixtures::sushy::{Emulator, POLL};
use crate::support::bmc::{SECRET, login_secret};
use crate::support::fake_root::{FakeRoot, file, files};
use crate::support::server::Process;
use crate::support::site::host;
use crate::support::{example, machine_config, stdout_of};

const SET: &str = "machineset/workers";

struct Rig {
    guest: Guest,
    /// What has happened to the guest's power.
    changes: Vec<&'static str>,
    emulator: Emulator,
    script: String,
    _processes: Vec<Process>,
    fixture: ClusterFixture,
    _site: FakeRoot,
}

/// Puts all that the guest downloads into `assets`, and returns the kubelet's hash.
fn fill_assets(site: &FakeRoot) -> String {
    let kubelet = stdout_of(Command::new("sh").args(["-c", "command -v kubelet"]));
    std::fs::create_dir(site.path("assets")).unwrap();
    for (name, from) in [
        ("kernel", image().join("kernel")),
        ("initrd", image().join("initrd")),
        ("kubelet", kubelet.trim().into()),
    ] {
        std::fs::copy(from, site.path("assets").join(name)).unwrap();
    }
    format!(
        "sha256-{:.64}",
        stdout_of(Command::new("sha256sum").arg(kubelet.trim()))
    )
}

impl Rig {
    fn new() -> Self {
        let site = FakeRoot::new();
        let hash = fill_assets(&site);
        let emulator = Emulator::start(&site);
        let [secure, plain] = [(); 2].map(|()| free_port());
        let base = format!("http://{HOST}:{plain}");
        let cluster = Cluster::start();
        let url = format!("--url=https://{HOST}:{secure}");
        cluster.apply_installation(&["--machines", "--netboot", &url], &["apply"]);
        let mut processes = vec![
            cluster.run_kubeadm_phases(),
            cluster.controller_manager(&["--controllers=nodelifecycle"]),
        ];

        let fixture = ClusterFixture::on(cluster, OPENSHIFT, &[]);
        let cluster = &fixture.cluster;
        // Debian's live system is a second disk.
        let arguments = ["root=/dev/vdb2 rw console=ttyS0 mitigations=off quiet"];
        let kubelet = json!({"source": format!("{base}/assets/kubelet"), "hash": hash});
        fixture.set_update_policy(json!({
            "boot": {"kernel": "kernel", "initrd": ["initrd"], "args": arguments, "installDisk": {"serial": DISK_SERIAL}},
            "join": {"apiServer": cluster.url().replace("127.0.0.1", HOST), "kubelet": kubelet},
            "nodeLabels": {MANUAL: ""},
        }));
        let network =
            r#"{"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}"#;
        let network = files([file("/etc/cni/net.d/10-none.conflist", network)]);
        let mut config = machine_config("10-network", "worker", network);
        // The stand-in for the installer needs some argument to append.
        config["spec"]["kernelArguments"] = json!(["scaled=1"]);
        cluster.apply(&config);
        cluster.apply(&login_secret(NAMESPACE));
        let address = format!("redfish://127.0.0.1:{}", emulator.port);
        let bmc = json!({"address": address, "credentialsName": SECRET, "fingerprint": emulator.fingerprint});
        cluster.apply(&host(
            "guest",
            json!({"match": {"mac": [MAC]}, "bmc": bmc, "claimable": true}),
        ));
        processes.push(cluster.installed_controller());
        let server = cluster.installed_server(&[
            &format!("--listen=127.0.0.1:{secure}"),
            &format!("--http-listen=127.0.0.1:{plain}"),
            &format!("--assets={}", site.path("assets").display()),
        ]);
        processes.push(server.process);
        Self {
            guest: Guest::switched_off(),
            changes: Vec::new(),
            emulator,
            script: format!("{base}/boot.ipxe"),
            _processes: processes,
            fixture,
            _site: site,
        }
    }

    /// Waits until the object passes the test. Meanwhile QEMU follows the emulator's power.
    #[track_caller]
    fn wait_for(&mut self, object: &str, what: &str, test: impl Fn(&Value) -> bool) {
        eprintln!("{:.0} {object} {what}", jiff::Timestamp::now());
        let deadline = Instant::now() + Duration::from_mins(15);
        loop {
            let has_passed = test(&self.fixture.cluster.get(object));
            self.follow_power();
            if has_passed {
                return;
            }
            assert!(Instant::now() < deadline, "never: {object} {what}");
            std::thread::sleep(POLL);
        }
    }

    /// The emulator never clears a one-time network boot, so every start is from the network.
    fn follow_power(&mut self) {
        let system = self.emulator.system().unwrap();
        let is_on = system["PowerState"] == "On";
        if is_on == (self.changes.last() == Some(&"on")) {
            return;
        }
        if !is_on {
            self.guest.cut_power();
            return self.changes.push("off");
        }
        assert_eq!(system["Boot"]["BootSourceOverrideTarget"], "Pxe");
        let boot = Boot {
            script: Some(self.script.clone()),
            ..Boot::default()
        };
        if self.changes.is_empty() {
            self.guest.start_the_stand_in_installer(&boot);
        } else {
            self.guest.start_booting(&boot);
        }
        self.changes.push("on");
    }
}

#[test]
fn a_set_is_scaled_to_a_ready_node_which_is_repaired_after_a_freeze_and_switched_off() {
    let mut rig = Rig::new();
    let cluster = &rig.fixture.cluster;
    let text = std::fs::read_to_string(example("machine-apis/machine-api.yaml")).unwrap();
    let text = text
        .replace("replicas: 3", "replicas: 0")
        .replace("Unknown, timeout: 5m", "Unknown, timeout: 30s");
    std::fs::write(cluster.file("set"), text).unwrap();
    stdout_of(cluster.kubectl(&["apply", "-f"]).arg(cluster.file("set")));
    cluster.run(&["scale", SET, "--replicas=1"]);
    rig.wait_for(SET, "has a Ready node", |set| {
        set["status"]["readyReplicas"] == 1
    });
    let node = rig.fixture.cluster.get("node/guest");
    assert_eq!(node["spec"]["providerID"], "pilotlight:///guest");
    rig.guest.run("echo kept >/etc/proof && sync");

    rig.guest.freeze();
    let is_fenced = |node: &Value| {
        node["spec"]["taints"]
            .to_string()
            .contains("out-of-service")
    };
    rig.wait_for("node/guest", "is fenced", is_fenced);
    rig.wait_for("node/guest", "is Ready again", |node| {
        condition(node, "Ready")["status"] == "True" && !is_fenced(node)
    });
    assert_eq!(rig.changes, ["on", "off", "on"]);
    assert_eq!(rig.guest.run("cat /etc/proof"), "kept");

    rig.fixture.cluster.run(&["scale", SET, "--replicas=0"]);
    rig.wait_for("host/guest", "is a spare", |host| {
        host["status"]["stage"] == "spare"
    });
    rig.wait_for("machines", "are gone", |list| {
        list["items"].as_array().is_none_or(Vec::is_empty)
    });
    assert_eq!(rig.changes, ["on", "off", "on", "off"]);
    assert!(rig.fixture.cluster.get("node/guest").is_null());
}
