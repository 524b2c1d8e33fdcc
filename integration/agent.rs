//! The controller and real agents, each on a scratch root, against a real API server.

use std::fs;

use serde_json::{Value, json};

use crate::converge::provisioned;
use crate::fixtures::agents::{Dialect, LITE, MANUAL, OPENSHIFT};
use crate::fixtures::cluster_fixture::ClusterFixture;
use crate::support::fake_root::*;
use crate::support::server::{Process, Server, serve};
use crate::support::{eventually, machine_config, pilotlight, stdout_of};

impl ClusterFixture {
    /// A Node that no agent has written to yet. The scene's stand-ins only watch it.
    pub fn add_node(&self, name: &str, annotations: Value) {
        let mut node = self.words.node(name, "worker");
        node["metadata"]["annotations"] = annotations;
        node["metadata"]["labels"][MANUAL] = "".into();
        self.agents.add([node]);
    }

    pub fn agent(&self, name: &str, host: &FakeRoot) -> Process {
        let mut command = pilotlight();
        command
            .args([
                "agent",
                "--admin-listen=127.0.0.1:0",
                "--node",
                name,
                "--kubeconfig",
            ])
            .arg(self.cluster.kubeconfig());
        Process::start(command.arg("--root").arg(host.path("")))
    }

    pub fn join(&self, name: &str, host: FakeRoot) -> (FakeRoot, Process) {
        self.add_node(name, json!({}));
        let agent = self.agent(name, &host);
        (host, agent)
    }

    #[track_caller]
    pub fn wait_for_annotation(&self, node: &str, key: &str, part: &str) -> Value {
        let has_it = |node: &Value| {
            node["metadata"]["annotations"][key]
                .as_str()
                .is_some_and(|value| value.contains(part))
        };
        self.cluster.wait_for(
            &format!("node/{node}"),
            &format!("has {part} in {key}"),
            has_it,
        )
    }

    /// Adds a config with one file, which in either dialect needs a reboot.
    pub fn set_disruptive(&self, path: &str, text: &str) {
        let config = if self.is_lite() {
            lite_config(
                "60-more",
                json!({"files": [{"path": path, "content": text}], "reboot": {"required": true}}),
            )
        } else {
            machine_config("60-more", "worker", files([file(path, text)]))
        };
        self.cluster.apply(&config);
    }

    pub fn set_update_policy(&self, spec: Value) {
        self.cluster.apply(&policy(with(
            spec,
            json!({"rollout": {"debounceSeconds": 0}}),
        )));
    }

    #[track_caller]
    pub fn roll_out_after(&self, earlier: &str) -> String {
        let target = self.target_other_than(earlier);
        self.wait_until_finished(&target);
        target
    }

    pub fn was_ever_drained(&self, node: &str) -> bool {
        !self.cluster.get(&format!("node/{node}"))["metadata"]["annotations"][self.words.request]
            .is_null()
    }
}

fn node_lifecycle(words: Dialect) {
    let fixture = ClusterFixture::new(words, &[]);
    fixture.set_update_policy(json!({"reboot": {"strategy": "IfRequired"}}));
    let names = ["a", "b", "c"];
    let nodes = names.map(|name| fixture.join(name, FakeRoot::from_env()));
    let _controller = fixture.cluster.controller(&[]);
    let first = fixture.roll_out_after("");
    fixture.set_motd("second");
    let second = fixture.roll_out_after(&first);
    assert!(
        nodes
            .iter()
            .all(|(host, _)| host.read("etc/motd") == "second")
    );
    assert!(!names.iter().any(|name| fixture.was_ever_drained(name)));

    // The machines have a file where this wants a directory.
    fixture.set_disruptive("/etc/login.defs/inner", "x");
    fixture.wait_for_pool_text("worker", "the machine has a file at `/etc/login.defs`");
    assert!(!names.iter().any(|name| fixture.was_ever_drained(name)));
    fixture.cluster.run(&["delete", "mc/60-more"]);
    fixture.wait_until_finished(&second);

    fixture.set_disruptive("/etc/app", "x");
    let third = fixture.roll_out_after(&second);
    for (name, (host, _)) in names.iter().zip(&nodes) {
        let node = fixture.wait_for_annotation(name, words.answer, &format!("uncordon-{third}"));
        assert!(host.read("etc/app") == "x");
        assert!(node["spec"]["unschedulable"] != true);
    }
    assert!(fixture.event("a", "RebootNeeded").contains("/etc/app"));
    assert_eq!(fixture.agents.seen().max_unavailable, 1);

    let (host, agent) = &nodes[0];
    host.write("etc/app", "by hand");
    host.wait_for("etc/app", "x");
    assert!(fixture.event("a", "ConfigDriftRepaired").contains(
        "`/etc/app` has been changed; it is restored; the previous contents are kept as"
    ));
    agent.wait_for_metric("pilotlight_agent_drift_repairs_total", |count| count == 1.0);
    assert_eq!(
        agent.metric(r#"mcd_state{state="Done",reason=""}"#),
        (!fixture.is_lite()).then_some(1.0)
    );
}

#[test]
fn a_pool_takes_cheap_bad_and_disruptive_changes_in_openshifts_dialect() {
    node_lifecycle(OPENSHIFT);
}

#[test]
fn a_pool_takes_cheap_bad_and_disruptive_changes_in_lites_dialect() {
    node_lifecycle(LITE);
}

#[test]
fn lites_reboots_wait_for_the_operator_the_interval_or_the_force_annotation() {
    const PENDING: &str = "mco.in-cloud.io/reboot-pending";
    let fixture = ClusterFixture::new(LITE, &[]);
    let (host, mut agent) = fixture.join("a", FakeRoot::from_env());
    host.boot();
    let _controller = fixture.cluster.controller(&[]);
    let first = fixture.roll_out_after("");
    let mut reboot = || {
        agent.signal(rustix::process::Signal::KILL);
        agent.wait();
        host.boot();
        agent = fixture.agent("a", &host);
    };

    fixture.set_disruptive("/etc/app", "1");
    let node = fixture.wait_for_annotation("a", PENDING, "true");
    let written = fixture.target_other_than(&first);
    assert_eq!(
        [
            &node["metadata"]["annotations"][LITE.state],
            &node["metadata"]["annotations"][LITE.current]
        ],
        ["done", &written]
    );
    // A newer revision is applied while the reboot is pending, and one reboot by hand does for both.
    fixture.set_disruptive("/etc/app", "2");
    host.wait_for("etc/app", "2");
    eventually("the switch is over", || {
        // The journal also holds the update that it replaced, whose switch was over long ago.
        let journal = host.read(&format!("{STATE}/journal.json"));
        let journal: serde_json::Value = serde_json::from_str(&journal).unwrap();
        journal["phase"].get("switched").map(|_| ())
    });
    reboot();
    let second = fixture.roll_out_after(&written);

    fixture
        .cluster
        .apply(&fixture.pool("worker", json!({"reboot": {"strategy": "IfRequired"}})));
    fixture.set_disruptive("/etc/app", "3");
    fixture.wait_for_annotation("a", LITE.state, "rebooting");
    eventually("the reboot is on record", || {
        (!host
            .read(&format!("{STATE}/state.json"))
            .contains("\"rebooted\":null"))
        .then_some(())
    });
    reboot();
    let third = fixture.roll_out_after(&second);

    fixture.set_disruptive("/etc/app", "4");
    fixture.wait_for_annotation("a", PENDING, "true");
    fixture.annotate("a", json!({"mco.in-cloud.io/force-reboot": "true"}));
    let node = fixture.wait_for_annotation("a", LITE.state, "rebooting");
    assert!(node["metadata"]["annotations"]["mco.in-cloud.io/force-reboot"].is_null());
    assert!(node["metadata"]["annotations"][PENDING] == "false");
    reboot();
    fixture.roll_out_after(&third);
}

#[test]
fn a_new_machine_announces_itself_and_reboots_once_without_a_slot_and_an_old_one_is_drained_first()
{
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let config = with(
        files([file("/etc/motd", "first")]),
        json!({"kernelArguments": ["nosmt"]}),
    );
    fixture
        .cluster
        .apply(&machine_config("50-motd", "worker", config.clone()));
    let pod = json!({"nodeName": "busy", "containers": [{"name": "a", "image": "a"}]});
    fixture.cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "work"}, "spec": pod}),
    );
    let [(host, _agent), (busy, _other)] = ["new", "busy"]
        .map(|name| fixture.join(name, provisioned(FakeRoot::with_boot_loader(), &config)));

    // There is no controller yet, and so no rendered object.
    fixture.wait_for_annotation("busy", OPENSHIFT.request, "drain-");
    let node = fixture.wait_for_annotation(
        "new",
        "machineconfiguration.openshift.io/post-config-action",
        "Rebooting",
    );
    assert!(host.next_command_line().ends_with("nosmt"));
    assert_eq!(busy.next_command_line(), busy.command_line());
    assert!(!fixture.was_ever_drained("new"));
    host.reboot();
    fixture.wait_for_annotation("new", OPENSHIFT.state, "Done");
    let _controller = fixture.cluster.controller(&[]);
    let target = fixture.target_other_than("");
    assert_eq!(
        [OPENSHIFT.current, OPENSHIFT.desired].map(|key| &node["metadata"]["annotations"][key]),
        [&target; 2]
    );
    assert!(!host.is_staged());
    assert!(host.command_line().ends_with("nosmt"));
}

#[test]
fn a_node_is_not_drained_for_an_image_that_cannot_be_pulled() {
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let (_host, _agent) = fixture.join("a", FakeRoot::ostree("rpm-ostree"));
    let _controller = fixture.cluster.controller(&[]);
    fixture.roll_out_after("");
    let image = json!({"osImageURL": "example.com/missing:1"});
    fixture
        .cluster
        .apply(&machine_config("60-image", "worker", image));
    fixture.wait_for_annotation("a", OPENSHIFT.reason, "the OS image cannot be pulled");
    assert!(!fixture.was_ever_drained("a"));
}

#[test]
fn drift_degrades_until_it_is_fixed_or_forced_and_is_guarded_against_with_the_api_server_away() {
    let mut fixture = ClusterFixture::new(OPENSHIFT, &[]);
    fixture.set_update_policy(json!({"drift": "Degrade"}));
    let (host, agent) = fixture.join("a", FakeRoot::from_env());
    let _controller = fixture.cluster.controller(&[]);
    let first = fixture.roll_out_after("");
    for mend in [&(|| host.write("etc/motd", "first")) as &dyn Fn(), &|| {
        host.write("run/machine-config-daemon-force", "")
    }] {
        host.write("etc/motd", "by hand");
        fixture.wait_for_annotation("a", OPENSHIFT.reason, "`/etc/motd` has been changed");
        agent.wait_for_metric("mcd_config_drift", |since| since > 0.0);
        assert!(host.read("etc/motd") == "by hand");
        mend();
        fixture.wait_for_annotation("a", OPENSHIFT.state, "Done");
        assert_eq!(host.read("etc/motd"), "first");
    }
    assert!(fixture.was_ever_drained("a"));
    assert!(
        fixture
            .event("a", "ConfigDriftDetected")
            .contains("/etc/motd")
    );

    host.write("etc/motd", "by hand");
    fixture.set_update_policy(json!({"drift": "Revert"}));
    host.wait_for("etc/motd", "first");
    fixture.wait_until_finished(&first);
    fixture.cluster.kill_api_server();
    drop(agent);
    let _agent = fixture.agent("a", &host);
    for _ in 0..2 {
        fs::remove_file(host.path("etc/motd")).unwrap();
        host.wait_for("etc/motd", "first");
    }
    fixture.cluster.start_api_server();
    fixture.set_motd("second");
    host.wait_for("etc/motd", "second");
}

#[test]
fn a_node_reaches_the_next_config_from_its_own_records_and_follows_the_clusters_disruption_policy()
{
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let names = json!({"kind": "MachineConfiguration", "plural": "machineconfigurations"});
    let crd = json!({"group": "operator.openshift.io", "scope": "Cluster", "names": names, "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]});
    let metadata = json!({"name": "machineconfigurations.operator.openshift.io"});
    fixture.cluster.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": crd}));
    let (host, _agent) = fixture.join("a", FakeRoot::from_env());
    let controller = fixture.cluster.controller(&[]);
    let first = fixture.roll_out_after("");
    let rules = json!({"nodeDisruptionPolicy": {"files": [{"path": "/etc/app", "actions": [{"type": "None"}]}]}});
    fixture.cluster.apply(&json!({"apiVersion": "operator.openshift.io/v1", "kind": "MachineConfiguration", "metadata": {"name": "cluster"}, "spec": rules}));

    drop(controller);
    fixture
        .cluster
        .run(&["delete", "lease/pilotlight-controller"]);
    fixture.cluster.patch(
        &format!("mc/{first}"),
        &json!({"metadata": {"finalizers": null}}),
    );
    fixture
        .cluster
        .run(&["delete", &format!("mc/{first}"), "mc/50-motd"]);
    fixture.set_disruptive("/etc/app", "x");
    let _controller = fixture.cluster.controller(&[]);
    fixture.roll_out_after(&first);
    assert!(host.read("etc/motd") == "the image's own\n");
    assert!(host.has("etc/app"));
    assert!(!fixture.was_ever_drained("a"));

    let server = Server::start(
        serve()
            .arg("--kubeconfig")
            .arg(fixture.cluster.kubeconfig()),
    );
    server.wait_for_status("/converge/worker", 200);
    let mut converge = pilotlight();
    let other = FakeRoot::from_env();
    converge
        .args([
            "converge",
            &format!(
                "https://localhost:{}/converge/worker",
                server.address.port()
            ),
            "--ca",
        ])
        .arg(&server.authority);
    assert!(
        stdout_of(converge.arg("--root").arg(other.path(""))).ends_with("1 step; action: None\n")
    );
}

#[test]
fn a_cluster_of_lites_go_implementation_is_taken_over_untouched_once_that_has_stopped() {
    let fixture = ClusterFixture::new(LITE, &[]);
    // Its CRDs differ from ours in these.
    let schema = "/spec/versions/0/schema/openAPIV3Schema/properties";
    let counts = [
        "machineCount",
        "cordonedMachineCount",
        "unavailableMachineCount",
        "pendingRebootCount",
    ];
    for (crd, removed, (place, required)) in [
        (
            "renderedmachineconfigs",
            "spec/properties/config/properties/reboot",
            ("spec", json!(["reboot"])),
        ),
        (
            "machineconfigpools",
            "status/properties/observedGeneration",
            ("status", json!(counts)),
        ),
    ] {
        let patch = json!([{"op": "remove", "path": format!("{schema}/{removed}")}, {"op": "add", "path": format!("{schema}/{place}/required"), "value": required}]);
        fixture.cluster.run(&[
            "patch",
            &format!("crd/{crd}.mco.in-cloud.io"),
            "--type=json",
            "-p",
            &patch.to_string(),
        ]);
    }
    let host = FakeRoot::from_env();
    let spec = json!({"files": [{"path": "/etc/app", "content": "x"}], "systemd": {"units": [{"name": "on.service", "state": "restarted"}]}, "reboot": {"required": true}});
    for config in [fixture.motd("first"), lite_config("60-more", spec)] {
        fixture.cluster.apply(&config);
        host.add(&config);
    }
    let mut theirs: Value = serde_json::from_str(&stdout_of(
        pilotlight()
            .args(["render", "--pool=worker", "-o", "json"])
            .arg(host.manifests()),
    ))
    .unwrap();
    let name = theirs["metadata"]["name"]
        .as_str()
        .unwrap()
        .replace("rendered-", "");
    theirs["spec"]["config"]
        .as_object_mut()
        .unwrap()
        .remove("reboot");
    theirs["metadata"]["name"] = name.clone().into();
    theirs["spec"]["reboot"] =
        json!({"required": true, "strategy": "Never", "minIntervalSeconds": 1800});
    fixture.cluster.apply(&theirs);
    [("etc/motd", "first"), ("etc/app", "x")]
        .iter()
        .for_each(|(path, text)| host.write(path, text));
    fixture.add_node(
        "a",
        json!({LITE.current: name, LITE.desired: name, LITE.state: "idle"}),
    );
    let metadata =
        json!({"name": "mco-agent-1", "labels": {"app.kubernetes.io/name": "mco-agent"}});
    fixture.cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": "a", "containers": [{"name": "a", "image": "a"}]}}));

    let stamps = host.stamps();
    let agent = fixture.agent("a", &host);
    let controller = fixture.cluster.controller(&[]);
    controller.wait_for_log("is still running (the pod default/mco-agent-1)");
    assert!(
        fixture
            .event("a", "AnotherOperatorRunning")
            .contains("mco-agent-1")
    );
    assert!(fixture.cluster.controller_writes() == 0);
    assert!(!host.has(&format!("{STATE}/state.json")));
    fixture
        .cluster
        .run(&["delete", "pod/mco-agent-1", "--force"]);
    let target = fixture.roll_out_after("");
    assert_eq!(
        (target, host.written_since(&stamps)),
        (format!("rendered-{name}"), Vec::new())
    );
    assert!(!fixture.was_ever_drained("a"), "{}", agent.log());
    assert!(
        agent
            .log()
            .contains(": None (the machine already matches the config)"),
        "{}",
        agent.log()
    );
    eventually("the controller comes to rest", || {
        let before = fixture.cluster.controller_writes();
        std::thread::sleep(std::time::Duration::from_secs(1));
        (fixture.cluster.controller_writes() == before).then_some(())
    });

    let renewed = format!("{:.6}", jiff::Timestamp::now());
    let lease =
        json!({"holderIdentity": "theirs", "leaseDurationSeconds": 1, "renewTime": renewed});
    fixture.cluster.apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "mco-controller.in-cloud.io"}, "spec": lease}));
    for process in [&agent, &controller] {
        process.wait_for_log("the holder of the Lease mco-controller.in-cloud.io");
    }
    fixture.set_motd("second");
    host.wait_for("etc/motd", "second");
}
