//! A machine's whole life in a cluster: real iPXE, Ignition, systemd, GRUB, containerd and kubelet, and the agent in its pod.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::agents::{MANUAL, OPENSHIFT};
use crate::fixtures::cluster_fixture::ClusterFixture;
use crate::fixtures::free_port;
use crate::fixtures::guest::{Boot, Guest, HOST, MAC, eventually_in_guest, image};
use crate::fixtures::images::{Images, static_program};
use crate::fixtures::installed::NAMESPACE;
use crate::fixtures::kubernetes::Cluster;
use crate::support::fake_root::*;
use crate::support::site::host;
use crate::support::*;
use crate::systemd::{app, rules};

const IMAGE: &str = "localhost/pilotlight:test";
/// The name that Debian's containerd gives every pod's sandbox.
const IDLE: &str = "registry.k8s.io/pause:3.6";

/// All that the guest downloads, and the kubelet's hash.
fn assets() -> (TempDir, String) {
    let assets = TempDir::new().unwrap();
    let images = Images::new();
    let kubelet = stdout_of(Command::new("sh").args(["-c", "command -v kubelet"]));
    std::fs::create_dir(assets.path().join("agent")).unwrap();
    for (name, from) in [
        ("kernel", image().join("kernel")),
        ("initrd", image().join("initrd")),
        ("kubelet", kubelet.trim().into()),
        ("program", static_program()),
    ] {
        std::fs::copy(from, assets.path().join(name)).unwrap();
    }
    symlink("../program", assets.path().join("agent/x86_64")).unwrap();
    images.build_pilotlight(IMAGE);
    images.build_idle(IDLE);
    [(IMAGE, "ours.tar"), (IDLE, "idle.tar")]
        .iter()
        .for_each(|(name, file)| images.save(name, &assets.path().join(file)));
    let hash = stdout_of(Command::new("sha256sum").arg(kubelet.trim()))[..64].to_owned();
    (assets, format!("sha256-{hash}"))
}

/// What a registry and a network plugin would give a real node. All its pods are on the host's network.
fn without_a_registry(plain: &str) -> Value {
    let import = format!(
        "[Unit]\nConditionFirstBoot=yes\nWants=network-online.target containerd.service\nAfter=network-online.target containerd.service\n\
         Before=kubelet.service\n[Service]\nType=oneshot\nExecStart=sh -c 'curl -fsS {plain}/assets/idle.tar | ctr -n k8s.io images import -'\n\
         ExecStart=sh -c 'curl -fsS {plain}/assets/ours.tar | ctr -n k8s.io images import -'\n[Install]\nWantedBy=multi-user.target\n"
    );
    let network = file(
        "/etc/cni/net.d/10-none.conflist",
        r#"{"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}"#,
    );
    spec(
        json!({"storage": {"files": [network]}, "systemd": {"units": [{"name": "import.service", "enabled": true, "contents": import}]}}),
    )
}

fn key(name: &str) -> Value {
    machine_config(
        "40-key",
        "worker",
        spec(
            json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [format!("ssh-ed25519 AAAA {name}")]}]}}),
        ),
    )
}

struct Lifecycle {
    guest: Guest,
    fixture: ClusterFixture,
    target: String,
}

impl Lifecycle {
    fn node(&self) -> Value {
        self.fixture.cluster.get("node/guest")
    }

    #[track_caller]
    fn wait_until_done(&mut self) {
        eventually_in_guest("the guest is done", || {
            let node = self.node();
            let [state, current] = [OPENSHIFT.state, OPENSHIFT.current]
                .map(|key| &node["metadata"]["annotations"][key]);
            let is_ready =
                crate::fixtures::cluster_fixture::condition(&node, "Ready")["status"] == "True";
            (state == "Done" && *current == self.target && is_ready).then_some(())
        });
        self.fixture.wait_until_finished(&self.target);
    }

    fn change(&mut self, config: &Value) {
        self.fixture.cluster.apply(config);
        self.target = self.fixture.target_other_than(&self.target);
    }

    #[track_caller]
    fn roll_out(&mut self, config: &Value) {
        self.change(config);
        self.wait_until_done();
    }

    /// Differs whenever any of the services that run has been started anew.
    fn invocations(&self) -> Vec<String> {
        self.guest
            .run("for it in app kubelet containerd; do systemctl show --value -p InvocationID $it; done")
            .lines()
            .map(str::to_owned)
            .collect()
    }

    fn boots_fully_configured(&mut self) {
        self.wait_until_done();
        let facts = "hostname; cat /etc/motd; echo; cat /home/core/.ssh/authorized_keys.d/ignition; systemctl is-active app kubelet pilotlight-kubelet pilotlight-first-boot";
        assert_eq!(
            self.guest.run(facts),
            "guest\nfirst\nssh-ed25519 AAAA first\nactive\nactive\nactive\nactive"
        );
        let node = self.node();
        let labels =
            ["node-role.kubernetes.io/worker", "rack"].map(|key| &node["metadata"]["labels"][key]);
        assert!(labels == ["", "7"], "{node}");
        assert!(
            node["spec"]["taints"]
                == json!([{"key": "only", "value": "tests", "effect": "NoExecute"}]),
            "{node}"
        );
        // Ignition writes this last.
        let managed = "/etc/motd /etc/hostname /etc/app.conf /etc/cni /home/core/.ssh /opt/pilotlight /etc/kubernetes/pki /etc/systemd/system/kubelet.service /var/lib/kubelet/config.yaml";
        assert_eq!(
            self.guest.run(&format!(
                "find {managed} -type f -cnewer /etc/.ignition-result.json"
            )),
            ""
        );
        assert!(
            self.guest
                .run("grep kubepods /proc/$(pgrep -f '^/pilotlight agent')/cgroup")
                .contains("containerd")
        );
    }

    fn applies_changes_without_a_reboot(&mut self) {
        let before = self.invocations();
        self.roll_out(&self.fixture.motd("second"));
        self.roll_out(&key("second"));
        assert_eq!(
            self.guest
                .run("cat /etc/motd /home/core/.ssh/authorized_keys.d/ignition"),
            "secondssh-ed25519 AAAA second"
        );
        assert_eq!(self.invocations(), before);
        self.roll_out(&machine_config("60-app", "worker", app("good 2", &[])));
        let after = self.invocations();
        assert!(after[0] != before[0]);
        assert!(after[1..] == before[1..]);
        assert!(!self.fixture.was_ever_drained("guest"));
    }

    fn takes_a_kernel_argument_with_a_drain_and_one_reboot(&mut self) {
        let container = json!({"name": "a", "image": IDLE, "imagePullPolicy": "Never"});
        let pod = json!({"nodeName": "guest", "hostNetwork": true, "terminationGracePeriodSeconds": 1, "tolerations": [{"operator": "Exists"}], "containers": [container]});
        self.fixture.cluster.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "work"}, "spec": pod}),
        );
        eventually_in_guest("the pod runs", || {
            (self.fixture.cluster.get("pod/work")["status"]["phase"] == "Running").then_some(())
        });
        let boots = self.guest.boots();
        self.change(&machine_config(
            "70-kernel",
            "worker",
            json!({"kernelArguments": ["marker=\"a b;$c\""]}),
        ));
        eventually_in_guest("it is drained", || {
            self.node()["metadata"]["annotations"][OPENSHIFT.answer]
                .as_str()?
                .starts_with("drain-")
                .then_some(())
        });
        assert!(self.node()["spec"]["unschedulable"] == true);
        assert!(self.fixture.cluster.get("pod/work").is_null());
        self.wait_until_done();
        assert!(
            self.guest
                .run("cat /proc/cmdline")
                .contains("\"marker=a b;$c\"")
        );
        assert!(self.node()["spec"]["unschedulable"] != true);
        assert_eq!(self.guest.boots(), boots + 1);
    }

    fn changes_the_cpu_manager_policy_and_back(&mut self) {
        let before = self.target.clone();
        let label = "pools.operator.machineconfiguration.openshift.io/worker";
        // The test has made the pool itself, so it lacks the labels of a built-in one.
        self.fixture
            .cluster
            .run(&["label", "mcp/worker", &format!("{label}=")]);
        let settings = json!({"cpuManagerPolicy": "static", "systemReserved": {"cpu": "100m"}});
        self.roll_out(&json!({
            "apiVersion": "machineconfiguration.openshift.io/v1",
            "kind": "KubeletConfig",
            "metadata": {"name": "pinned"},
            "spec": {"machineConfigPoolSelector": {"matchLabels": {label: ""}}, "kubeletConfig": settings},
        }));
        // The kubelet writes this file only if it accepts the one that it has found.
        let state = "/var/lib/kubelet/cpu_manager_state";
        self.guest.until(&format!("grep -q '\"static\"' {state}"));
        self.fixture
            .cluster
            .run(&["delete", "kubeletconfig/pinned"]);
        self.target = before;
        self.wait_until_done();
        self.guest.until(&format!("grep -q '\"none\"' {state}"));
    }

    fn repairs_drift(&self) {
        self.guest.run("echo by hand >/etc/motd");
        self.guest.until("grep -qx second /etc/motd");
        assert!(
            self.fixture
                .event("guest", "ConfigDriftRepaired")
                .contains("/etc/motd")
        );
    }

    fn rolls_back_a_unit_that_fails(&mut self) {
        let good = self.target.clone();
        let unit =
            json!({"name": "broken.service", "contents": "[Service]\nExecStart=/bin/false\n"});
        self.change(&machine_config(
            "80-broken",
            "worker",
            spec(json!({"systemd": {"units": [unit]}})),
        ));
        eventually_in_guest("the pool says why", || {
            self.fixture
                .cluster
                .get("mcp/worker")
                .to_string()
                .contains("broken.service has failed")
                .then_some(())
        });
        self.guest
            .until("! test -e /etc/systemd/system/broken.service");
        self.fixture.cluster.run(&["delete", "mc/80-broken"]);
        self.target = good;
        self.wait_until_done();
        self.guest
            .run("! test -e /etc/systemd/system/broken.service && systemctl is-active app");
    }

    fn survives_a_power_cut(&mut self) {
        // The restart that the update asks for never ends, in this boot.
        self.guest.write(
            "/run/systemd/system/app.service.d/stuck.conf",
            "[Service]\nExecStartPre=sh -c 'touch /run/stuck; sleep 999'\nTimeoutStartSec=999",
        );
        self.guest.run("systemctl daemon-reload");
        self.change(&machine_config(
            "60-app",
            "worker",
            app("good 3", &[file("/etc/motd.d/more", "more\n")]),
        ));
        self.guest
            .until("test -e /run/stuck && test -e /var/lib/pilotlight/journal.json");
        self.guest.cut_power();
        self.guest.power_on(&Boot::default());
        self.wait_until_done();
        let whole = "! test -e /var/lib/pilotlight/journal.json && systemctl is-active app && cat /etc/app.conf /etc/motd.d/more";
        assert_eq!(self.guest.run(whole), "active\ngood 3\nmore");
    }

    fn rolls_back_a_config_that_takes_its_network_down(&mut self) {
        let rule = json!({"path": "/etc/systemd/network", "action": "Restart", "service": "systemd-networkd.service"});
        let rollout = json!({"trialSeconds": 45, "checks": [{"unit": "kubelet.service"}], "onFailure": "Revert"});
        let mut policy = self.fixture.cluster.get("poolpolicy/worker")["spec"].take();
        policy["disruption"].as_array_mut().unwrap().push(rule);
        self.fixture.cluster.patch(
            "poolpolicy/worker",
            &json!({"spec": with(policy, json!({"rollout": rollout}))}),
        );
        self.roll_out(&self.fixture.motd("tried"));

        let good = self.target.clone();
        let boots = self.guest.boots();
        let network = file(
            "/etc/systemd/network/00-static.network",
            "[Match]\nType=ether\n[Network]\nAddress=192.0.2.7/24\n",
        );
        self.change(&machine_config("80-network", "worker", files([network])));
        let failure = eventually_in_guest("the pool says why", || {
            let pool = self.fixture.cluster.get("mcp/worker");
            crate::fixtures::cluster_fixture::condition(&pool, "RevisionFailed")["message"]
                .as_str()
                .filter(|message| !message.is_empty())
                .map(str::to_owned)
        });
        assert!(
            failure
                .contains("80-network) has failed on node guest: at the end of its trial of 45 s"),
            "{failure}"
        );
        self.target = good;
        self.wait_until_done();
        self.guest
            .run("! test -e /etc/systemd/network/00-static.network");
        assert_eq!(self.guest.boots(), boots);
        self.fixture.cluster.run(&["delete", "mc/80-network"]);
        self.fixture
            .cluster
            .wait_for("mcp/worker", "is not pinned", |pool| {
                !pool.to_string().contains("pinned")
            });
    }

    fn keeps_working_under_a_plain_unit(&mut self) {
        stdout_of(
            self.fixture
                .cluster
                .kubectl(&["apply", "-f"])
                .arg(example("agent-unit/rbac.yaml")),
        );
        self.fixture.cluster.run(&[
            "-n",
            NAMESPACE,
            "patch",
            "daemonset/pilotlight-agent",
            "-p",
            r#"{"spec": {"template": {"spec": {"nodeSelector": {"no": "such"}}}}}"#,
        ]);
        self.guest.until("! pgrep -f '^/pilotlight agent'");
        self.guest.write(
            "/etc/systemd/system/pilotlight-agent.service",
            include_str!("../examples/agent-unit/pilotlight-agent.service"),
        );
        self.guest.run("systemctl start pilotlight-agent");
        self.roll_out(&self.fixture.motd("third"));
        assert_eq!(self.guest.run("cat /etc/motd"), "third");
    }
}

#[test]
fn from_the_network_boot_to_a_power_cut() {
    let (assets, hash) = assets();
    let cluster = Cluster::with_pods();
    let [secure, plain] = [(); 2].map(|()| free_port());
    cluster.apply_installation(
        &[
            "--image",
            IMAGE,
            "--netboot",
            "--url",
            &format!("https://{HOST}:{secure}"),
        ],
        &["apply"],
    );
    // No kube-proxy leads the API server's Service to it.
    let api_server = cluster.url().replace("127.0.0.1", HOST);
    let base = format!("http://{HOST}:{plain}");
    let address = [
        format!("KUBERNETES_SERVICE_HOST={HOST}"),
        format!(
            "KUBERNETES_SERVICE_PORT={}",
            api_server.rsplit(':').next().unwrap()
        ),
    ];
    stdout_of(
        cluster
            .kubectl(&["-n", NAMESPACE, "set", "env", "daemonset/pilotlight-agent"])
            .args(address),
    );
    let _manager = cluster.run_kubeadm_phases();
    let _scheduler = cluster.scheduler();

    let fixture = ClusterFixture::on(cluster, OPENSHIFT, &["other"]);
    let mut settings = with(
        rules(),
        json!({
            "access": "Token",
            "agent": "Cluster",
            // The disk has the system already, so the first boot needs only a kernel from the network.
            "boot": {"kernel": "kernel", "initrd": ["initrd"], "args": ["root=/dev/vda2 rw console=ttyS0 mitigations=off quiet"]},
            "join": {"apiServer": api_server, "kubelet": {"source": format!("{base}/assets/kubelet"), "hash": hash}},
            "nodeTaints": [{"key": "only", "value": "tests", "effect": "NoExecute"}],
            "nodeLabels": {MANUAL: ""},
        }),
    );
    settings["disruption"]
        .as_array_mut()
        .unwrap()
        .extend([
            json!({"unit": "broken.service", "action": "Restart"}),
            json!({"path": "/etc/kubernetes/kubelet.conf.d", "action": "Restart", "service": "kubelet.service"}),
        ]);
    fixture.set_update_policy(settings);
    let configs = [
        machine_config("10-rig", "worker", without_a_registry(&base)),
        key("first"),
        machine_config("60-app", "worker", app("good 1", &[])),
    ];
    configs
        .iter()
        .chain([&host(
            "guest",
            json!({"match": {"mac": [MAC]}, "nodeLabels": {"rack": "7"}}),
        )])
        .for_each(|object| fixture.cluster.apply(object));
    let _controller = fixture.cluster.installed_controller();
    let target = fixture.roll_out_after("");
    let listen = format!("--listen=127.0.0.1:{secure}");
    let http = format!("--http-listen=127.0.0.1:{plain}");
    let server = fixture.cluster.installed_server(&[
        &listen,
        &http,
        "--assets",
        assets.path().to_str().unwrap(),
    ]);
    server.wait_for_status(&format!("/ipxe?mac={MAC}"), 200);
    stdout_of(
        pilotlight()
            .args(["hosts", "boot", "guest", "--kubeconfig"])
            .arg(fixture.cluster.kubeconfig()),
    );

    let boot = Boot {
        script: Some(format!("{base}/boot.ipxe")),
        ..Boot::default()
    };
    let mut lifecycle = Lifecycle {
        guest: Guest::with_a_system(&boot),
        fixture,
        target,
    };
    type Step = (&'static str, fn(&mut Lifecycle));
    let steps: [Step; 9] = [
        ("comes up", Lifecycle::boots_fully_configured),
        ("cheap changes", Lifecycle::applies_changes_without_a_reboot),
        (
            "a kernel argument",
            Lifecycle::takes_a_kernel_argument_with_a_drain_and_one_reboot,
        ),
        (
            "the CPU manager",
            Lifecycle::changes_the_cpu_manager_policy_and_back,
        ),
        ("drift", |lifecycle| lifecycle.repairs_drift()),
        ("a unit that fails", Lifecycle::rolls_back_a_unit_that_fails),
        ("a power cut", Lifecycle::survives_a_power_cut),
        (
            "the network",
            Lifecycle::rolls_back_a_config_that_takes_its_network_down,
        ),
        ("a plain unit", Lifecycle::keeps_working_under_a_plain_unit),
    ];
    for (name, step) in steps {
        eprintln!("{:.0} {name}", jiff::Timestamp::now());
        step(&mut lifecycle);
    }
    assert!(
        server
            .process
            .log()
            .contains("pool=worker host=guest rendered=rendered-worker-")
    );
}
