//! Machine, MachineSet and MachineHealthCheck.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Rack, published};
use crate::fixtures::browser::Browser;
use crate::fixtures::cluster_fixture::condition;
use crate::fixtures::installed::NAMESPACE;
use crate::support::server::{Process, listening};
use crate::support::{eventually, example, stdout_of};

const SET: &str = "machineset/workers";
const CHECK: &str = "mhc/workers";
const STRATEGY: &str = "machine.openshift.io/remediation-strategy";

impl Rack {
    /// Applies the example with no replicas, and then this change to its set.
    fn apply_example(&self, change: Value) {
        let cluster = self.cluster();
        let file = example("machine-apis/machine-api.yaml");
        let text = std::fs::read_to_string(file).unwrap();
        std::fs::write(
            cluster.file("set"),
            text.replace("replicas: 3", "replicas: 0"),
        )
        .unwrap();
        stdout_of(cluster.kubectl(&["apply", "-f"]).arg(cluster.file("set")));
        cluster.patch(SET, &change);
    }

    fn scale(&self, replicas: usize) {
        self.cluster()
            .run(&["scale", SET, &format!("--replicas={replicas}")]);
    }

    /// Returns `machine/NAME` for the Machine that has claimed the Host.
    fn machine_on(&self, host: &str) -> String {
        let status = self.wait_for_host(host, "is claimed", |status| status["claim"].is_object());
        format!(
            "machine/{}",
            status["claim"]["machine"]["name"].as_str().unwrap()
        )
    }

    #[track_caller]
    fn wait_for_machine_to_say(&self, text: &str) {
        self.cluster()
            .wait_for("machines", text, |list| list.to_string().contains(text));
    }

    /// Makes the Node look as if it had stopped answering long ago.
    fn lose(&self, host: &str) {
        let lost = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let patch = json!({"status": {"conditions": [lost]}});
        self.cluster().patch(&format!("node/{host}"), &patch);
    }
}

#[test]
fn a_set_starts_its_spares_and_gives_them_back_within_the_budget() {
    let rack = Rack::new(&["a", "b"], |_| ());
    let cluster = rack.cluster();
    let taint = json!({"key": "team", "value": "platform", "effect": "NoSchedule"});
    let hooks = json!({"preTerminate": [{"name": "backup", "owner": "storage"}]});
    let template = json!({"spec": {"taints": [taint], "lifecycleHooks": hooks}});
    rack.apply_example(json!({"spec": {"template": template}}));
    rack.wait_for_stage("b", "spare");
    assert!(rack.run("status").contains("2 (a, b)"));

    rack.scale(3);
    for host in ["a", "b"] {
        rack.boot(host, &rack.install(host));
    }
    rack.wait_for_machine_to_say("InsufficientResources");
    rack.wait_for_machine_to_say("each one that fits is claimed");
    rack.wait_for_metric("pilotlight_machines_without_spare", 1);
    rack.wait_for_metric(r#"pilotlight_machines{phase="Running"}"#, 2);
    rack.wait_for_metric("pilotlight_bmc_failures_total", 0);
    crate::monitoring::assert_every_queried_metric_is_exported(&rack.controller);
    let name = rack.machine_on("a");
    let machine = cluster.wait_for(&name, "runs", |machine| {
        machine["status"]["phase"] == "Running"
    });
    let is_linked = |node: &Value| node["metadata"]["labels"]["example.com/team"] == "platform";
    let node = cluster.wait_for("node/a", "has its Machine's labels", is_linked);
    assert_eq!(machine["status"]["nodeRef"]["uid"], node["metadata"]["uid"]);
    assert_eq!(machine["status"]["addresses"], node["status"]["addresses"]);
    assert_eq!(condition(&machine, "InstanceExists")["status"], "True");
    assert_eq!(condition(&machine, "Terminable")["reason"], "HookPresent");
    assert_eq!(node["spec"]["providerID"], "pilotlight:///a");
    assert_eq!(machine["spec"]["providerID"], "pilotlight:///a");
    assert!(node["spec"]["taints"].as_array().unwrap().contains(&taint));
    let link = &node["metadata"]["annotations"]["machine.openshift.io/machine"];
    assert_eq!(*link, name.replace("machine/", "default/"));
    let set = cluster.wait_for(SET, "has two ready", |set| {
        set["status"]["readyReplicas"] == 2
    });
    let annotations = &set["metadata"]["annotations"];
    assert_eq!(
        annotations["capacity.cluster-autoscaler.kubernetes.io/cpu"],
        "64"
    );
    assert_eq!(
        annotations["capacity.cluster-autoscaler.kubernetes.io/memory"],
        "262144Mi"
    );
    rack.assert_no_commands();
    let table = cluster.run(&["get", &name, "-o", "wide"]);
    let words = Vec::from_iter(table.split_whitespace());
    assert_eq!(
        words[..9].join(" "),
        "NAME PHASE TYPE REGION ZONE AGE NODE PROVIDERID STATE"
    );
    assert_eq!(
        words[words.len() - 3..],
        ["a", "pilotlight:///a", "running"]
    );
    assert!(
        rack.run("hosts describe a")
            .contains("Set:         default/workers")
    );
    let status: Value = serde_json::from_str(&rack.run("status worker -o json")).unwrap();
    let shown =
        json!({"name": "default/workers", "desired": 3, "hosts": 2, "ready": 2, "message": null});
    assert_eq!(status["pools"][0]["machineSets"], json!([shown]));

    // A restore from a backup has no status. The Host is taken up again as it is.
    cluster.patch("host/b", &json!({"status": {"uid": "another"}}));
    rack.wait_for_host("b", "is adopted", |status| {
        status["claim"]["isAdopted"] == true
    });

    // Someone's cordon fills the budget.
    cluster.run(&["cordon", "other"]);
    cluster.run(&["annotate", &name, "machine.openshift.io/delete-machine=yes"]);
    rack.scale(1);
    rack.wait_for_machine_to_say("a free slot");
    assert!(cluster.get("node/a")["spec"]["unschedulable"].is_null());
    cluster.run(&["uncordon", "other"]);
    let waits_for_hook =
        |machine: &Value| machine.to_string().contains("preTerminate hooks backup");
    cluster.wait_for(&name, "waits for its hook", waits_for_hook);
    rack.assert_no_commands();
    assert_eq!(condition(&cluster.get(&name), "Drained")["status"], "True");
    assert_eq!(cluster.get("node/a")["spec"]["unschedulable"], true);
    cluster.patch(&name, &json!({"spec": {"lifecycleHooks": null}}));
    cluster.wait_for(&name, "is gone", Value::is_null);
    assert_eq!(rack.bmcs["a"].take_events(), ["shutdown"]);
    assert!(cluster.get("node/a").is_null());
    assert_eq!(rack.wait_for_stage("a", "spare")["isDiskReleased"], true);

    // A Machine that skips the drain still waits for its turn, and its pods are not evicted.
    let pod = json!({"nodeName": "b", "containers": [{"name": "a", "image": "a"}]});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "work"}, "spec": pod}),
    );
    let name = rack.machine_on("b");
    let annotations = json!({"machine.openshift.io/exclude-node-draining": ""});
    let spec = json!({"lifecycleHooks": null});
    cluster.patch(
        &name,
        &json!({"metadata": {"annotations": annotations}, "spec": spec}),
    );
    rack.scale(0);
    cluster.wait_for(&name, "is gone", Value::is_null);
    assert!(cluster.get("pod/work")["metadata"]["deletionTimestamp"].is_null());
}

/// With `PILOTLIGHT_PUBLISHED_MACHINES`, this runs on the published CRDs in place of ours.
#[test]
fn a_dead_node_is_power_cycled_or_replaced_unless_openshifts_controllers_run() {
    let rack = Rack::new(&["a", "b"], |cluster| {
        let Some(folder) = published() else {
            return;
        };
        cluster.run(&["create", "namespace", "openshift-machine-api"]);
        for name in [
            "machineset-homelab-gpu-1",
            "mhc-osd-metal-worker",
            "mhc-termination-handler",
        ] {
            cluster.try_file(&folder.join(format!("manifests/{name}.yaml")));
        }
        cluster.install_published(&folder, "machine.openshift.io");
    });
    let cluster = rack.cluster();
    cluster.try_file(&example("machine-apis/machine-api.yaml"));
    let foreign_spec = json!({"providerSpec": {"value": {"kind": "VSphereMachineProviderSpec"}}});
    let labels = json!({"machine.openshift.io/cluster-api-machineset": "workers"});
    let owner = json!({"apiVersion": "v1", "kind": "Other", "name": "other", "uid": "1", "controller": true});
    let metadata = json!({"name": "foreign", "labels": labels, "ownerReferences": [owner]});
    cluster.apply(&json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "Machine", "metadata": metadata, "spec": foreign_spec}));
    let foreign = cluster.get("machine/foreign");
    rack.apply_example(json!({"spec": {"replicas": 1}}));
    rack.boot("a", &rack.install("a"));
    let name = rack.machine_on("a");

    rack.lose("a");
    assert_eq!(
        rack.bmcs["a"].wait_for_start(),
        ["power cut", "boot from disk"]
    );
    let is_fenced = |node: &Value| {
        node["spec"]["taints"]
            .to_string()
            .contains("out-of-service")
    };
    assert!(is_fenced(&cluster.get("node/a")));
    rack.wait_for_stage("a", "repairing");
    rack.fixture
        .event(&name["machine/".len()..], "DetectedUnhealthy");
    rack.fixture.set_ready("a", "True");
    cluster.wait_for("node/a", "is in service", |node| !is_fenced(node));
    cluster.wait_for(CHECK, "is healthy", |check| {
        check["status"]["currentHealthy"] == 1
    });

    let patch = json!({"metadata": {"annotations": {STRATEGY: null}}, "spec": {"maxUnhealthy": 0}});
    cluster.patch(CHECK, &patch);
    rack.lose("a");
    let restriction = rack.fixture.event("workers", "RemediationRestricted");
    assert!(restriction.contains("1 of 1"), "{restriction}");
    rack.wait_for_metric("pilotlight_blocked_health_checks", 1);
    rack.wait_for_metric("pilotlight_unhealthy_machines", 1);
    let labels = json!({"api": "clusterapi", "k8s-app": "controller"});
    let pod = json!({"containers": [{"name": "a", "image": "a"}]});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "theirs", "labels": labels}, "spec": pod}));
    rack.fixture.event("workers", "OtherControllersRunning");
    cluster.patch(CHECK, &json!({"spec": {"maxUnhealthy": 2}}));
    rack.assert_no_commands();

    cluster.run(&["delete", "pod/theirs"]);
    rack.boot("b", &rack.install("b"));
    cluster.wait_for(&name, "is gone", Value::is_null);
    assert_eq!(rack.bmcs["a"].take_events(), ["power cut"]);
    assert!(cluster.get("node/a").is_null());
    rack.wait_for_stage("a", "parked");
    assert!(
        rack.run("status")
            .contains("a is parked: a health check has replaced it")
    );
    let page = format!("http://{}/", listening(&rack.server.process, "admin port "));
    let browser = Browser::open(&page);
    for text in ["default/workers\t1\t1\t1", "0 spare, 1 parked: a"] {
        browser.wait_for_text(text);
    }
    browser.save_screenshot("machines");
    rack.run("hosts unpark a");
    rack.wait_for_stage("a", "spare");
    rack.assert_no_commands();
    assert_eq!(cluster.get("machine/foreign"), foreign);
    let log = rack.controller.log();
    // A busy API server refuses watches in this way for a moment after a CRD is installed.
    let is_error = |line: &str| line.contains("cannot") && !line.contains("(re)initializing");
    assert!(!log.lines().any(is_error), "{log}");
}

#[test]
fn a_wrong_password_a_wrong_machine_a_failing_installer_and_the_controllers_node_each_stop_it() {
    let mut rack = Rack::new(&["a", "b", "c", "d", "e"], |_| ());
    let cluster = rack.cluster();
    rack.bmcs["a"].service().mac = "52:54:00:99:99:99".to_owned();
    let login = json!({"username": "root", "password": "a wrong one"});
    let metadata = json!({"name": "wrong", "namespace": NAMESPACE});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": login}),
    );
    cluster.patch(
        "host/b",
        &json!({"spec": {"bmc": {"credentialsName": "wrong"}}}),
    );

    let typo = json!({"providerSpec": {"value": {"hostselector": {}}}});
    rack.apply_example(json!({"spec": {"replicas": 1, "template": {"spec": typo}}}));
    let error = rack.fixture.event("workers", "InvalidConfiguration");
    assert!(error.contains("unknown field `hostselector`"), "{error}");
    let mended = json!({"providerSpec": {"value": {"hostselector": null}}});
    cluster.patch(SET, &json!({"spec": {"template": {"spec": mended}}}));
    for host in ["c", "c", "d", "d"] {
        assert_eq!(
            rack.bmcs[host].wait_for_start().last(),
            Some(&"boot by PXE")
        );
        let script = rack.server.script(&super::mac(host));
        eventually("the server takes the report", || {
            (rack.server.report_install(&script, "failed", json!({})) == 200).then_some(())
        });
    }
    let stop = rack.fixture.event("workers", "TooManyFailedStarts");
    assert!(stop.contains("hosts unpark c d"), "{stop}");
    rack.wait_for_metric("pilotlight_blocked_machine_sets", 1);
    rack.controller
        .wait_for_metric("pilotlight_bmc_failures_total", |count| count >= 2.0);
    for host in ["c", "d"] {
        assert_eq!(rack.bmcs[host].take_events(), ["power cut"]);
    }
    rack.assert_no_commands();
    assert!(rack.bmcs["b"].service().requests <= 2);
    assert!(!rack.controller.log().contains("a wrong one"));
    rack.run("hosts unpark c");
    rack.boot("c", &rack.install("c"));
    rack.wait_for_metric("pilotlight_blocked_machine_sets", 0);

    rack.controller.signal(Signal::TERM);
    rack.controller.wait();
    let cluster = rack.cluster();
    let pod = json!({"nodeName": "c", "containers": [{"name": "a", "image": "a"}]});
    let metadata = json!({"name": "c", "namespace": NAMESPACE});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}));
    let mut on_its_node = cluster.command_of(NAMESPACE, "deployment/pilotlight-controller", "c");
    let _controller = Process::start(&mut on_its_node);
    rack.scale(0);
    eventually("the controller evicts its own pod", || {
        let template = "jsonpath={.metadata.deletionTimestamp}";
        let deleted = cluster.run(&["-n", NAMESPACE, "get", "pod/c", "-o", template]);
        (!deleted.is_empty()).then_some(())
    });
    assert_eq!(rack.bmcs["c"].take_events(), [""; 0]);
}
