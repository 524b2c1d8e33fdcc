//! The chart in `deploy/chart`, with the real Helm.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::installed::NAMESPACE;
use crate::fixtures::kubernetes::Cluster;
use crate::support::site::worker_7;
use crate::support::{file_config, pilotlight, refusal_of, replace, stdout_of};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
const WEBHOOK: &str = "validatingwebhookconfiguration/pilotlight-webhook";

/// Helm with none of the caller's settings, and so with no cluster unless it is given one.
fn helm(home: &Path) -> Command {
    let mut command = Command::new("helm");
    command.env_clear().env("HOME", home);
    command.env("PATH", std::env::var_os("PATH").unwrap());
    command
}

fn template(home: &Path, chart: &Path, namespace: &str, values: &Value) -> Command {
    let file = home.join("values.json");
    replace(&file, values.to_string());
    let mut command = helm(home);
    command.args(["template", "pilotlight", "--kube-version=1.30.0"]);
    command.args(["--namespace", namespace]).arg(chart);
    command.arg("--values").arg(file);
    command
}

/// Reads YAML as kubectl does, with no cluster. It removes the annotation that only Helm's objects have.
fn read_objects(home: &Path, yaml: &str) -> Vec<Value> {
    let file = home.join("objects.yaml");
    replace(&file, yaml);
    let mut kubectl = Command::new("kubectl");
    kubectl.args([
        "annotate",
        "--local",
        "--kubeconfig=/dev/null",
        "-o",
        "json",
    ]);
    let json = stdout_of(kubectl.arg("helm.sh/resource-policy-").arg("-f").arg(file));
    let stream = serde_json::Deserializer::from_str(&json).into_iter();
    let mut objects: Vec<Value> = stream.map(Result::unwrap).collect();
    for object in &mut objects {
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|_, value| *value != json!({}));
    }
    objects.sort_by_cached_key(|object| format!("{}{}", object["kind"], object["metadata"]));
    objects
}

/// Fails unless the chart gives the objects that `install` prints for the flags of the same names.
pub fn assert_equals_install(chart: &Path, namespace: &str, values: &Value) {
    let mut install = pilotlight();
    install.args(["install", "--namespace", namespace]);
    for (name, value) in values.as_object().unwrap() {
        install.arg(format!("--{name}")).args(value.as_str());
    }
    let home = TempDir::new().unwrap();
    let expected = read_objects(home.path(), &stdout_of(&mut install));
    let rendered = stdout_of(&mut template(home.path(), chart, namespace, values));
    let rendered = read_objects(home.path(), &rendered);
    assert!(expected.len() > 50, "{expected:?}");
    assert_eq!(rendered.len(), expected.len(), "{values}");
    for (rendered, expected) in rendered.iter().zip(&expected) {
        assert_eq!(rendered, expected, "{values}");
    }
}

#[test]
fn the_chart_gives_the_objects_that_install_prints() {
    let odd_url = r#"https://[2001:db8::1]:22623/$(HOME)/{{.Values}}/"a",'b'//"#;
    for (namespace, values) in [
        (NAMESPACE, json!({})),
        (
            "metal",
            json!({"api": "lite", "machines": true, "netboot": true}),
        ),
        (
            "a",
            json!({"expose": "nodeport", "netboot": true, "url": "https://a.example.com:32623/"}),
        ),
        (
            "a",
            json!({"expose": "nodeport", "api": "lite", "image": "example.com:5000/a:1@sha256:00"}),
        ),
        // YAML would read these namespaces and images as other types, and the URL as syntax.
        (
            "123",
            json!({"expose": "lb", "machines": true, "image": "true", "url": odd_url}),
        ),
        (
            "no",
            json!({"expose": "lb", "netboot": true, "api": "lite", "image": "1.10"}),
        ),
    ] {
        assert_equals_install(Path::new(CHART), namespace, &values);
    }
}

#[test]
fn the_chart_refuses_wrong_values() {
    let home = TempDir::new().unwrap();
    for (namespace, values, why) in [
        ("default", json!({}), "a namespace of its own"),
        ("pilotlight-nodes", json!({}), "a namespace of its own"),
        ("a'b", json!({}), "lower-case letters"),
        (
            "a",
            json!({"netboot": true, "expose": "nodeport"}),
            "needs url",
        ),
        ("a", json!({"machine": true}), "machine"),
        ("a", json!({"machines": "false"}), "machines"),
        ("a", json!({"api": "other"}), "api"),
        ("a", json!({"image": "a\nb: c"}), "image"),
        ("a", json!({"url": "boot.example.com"}), "url"),
    ] {
        let mut command = template(home.path(), Path::new(CHART), namespace, &values);
        let said = refusal_of(&mut command);
        assert!(said.contains(why), "{values}: {said}");
    }
}

#[test]
fn the_chart_can_leave_its_namespace_to_the_user() {
    let home = TempDir::new().unwrap();
    let values = json!({"manageNamespace": false});
    let yaml = stdout_of(&mut template(home.path(), Path::new(CHART), "a", &values));
    let mut namespaces = read_objects(home.path(), &yaml);
    namespaces.retain(|object| object["kind"] == "Namespace");
    assert_eq!(namespaces.len(), 1);
    assert_eq!(namespaces[0]["metadata"]["name"], "pilotlight-nodes");
}

/// Returns the objects of these kinds, without what the API server itself may still be writing.
fn stored(cluster: &Cluster, kinds: &str) -> Vec<Value> {
    let list = cluster.run(&["get", "--all-namespaces", kinds, "-o", "json"]);
    let mut list: Value = serde_json::from_str(&list).unwrap();
    let mut objects: Vec<Value> = serde_json::from_value(list["items"].take()).unwrap();
    for object in &mut objects {
        object["status"].take();
        object["metadata"]["resourceVersion"].take();
    }
    objects
}

#[test]
fn an_upgrade_changes_nothing_and_an_uninstall_keeps_manifests_and_keys() {
    const INSTALLED: &str =
        "deployments,daemonsets,validatingadmissionpolicies,validatingwebhookconfigurations";
    let cluster = Cluster::start();
    let run_helm = |arguments: &[&str]| {
        let mut command = helm(&cluster.file("helm"));
        command.args(arguments).args(["--namespace", NAMESPACE]);
        stdout_of(command.arg("--kubeconfig").arg(cluster.kubeconfig()))
    };
    let upgrade = |value: &str| {
        let start = ["upgrade", "--install", "--create-namespace", "pilotlight"];
        run_helm(&[&start[..], &[CHART, "--set", value]].concat())
    };
    upgrade("machines=true");
    cluster.wait_for_definitions();
    let labels = &cluster.get(&format!("namespace/{NAMESPACE}"))["metadata"]["labels"];
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "privileged");

    // The controller makes its keys, and puts its CA into an object of the chart.
    let controller = cluster.installed_controller();
    cluster.wait_for(WEBHOOK, "has its CA", |webhook| {
        webhook["webhooks"][0]["clientConfig"]["caBundle"].is_string()
    });
    drop(controller);
    let everything = format!("crd,namespaces,roles,clusterroles,services,{INSTALLED}");
    let before = stored(&cluster, &everything);
    upgrade("machines=true");
    let after = stored(&cluster, &everything);
    assert_eq!(after.len(), before.len());
    for (after, before) in after.iter().zip(&before) {
        assert_eq!(after, before);
    }

    // The webhook's Service has no network here, so the API server must not call it.
    cluster.run(&["delete", WEBHOOK]);
    cluster.apply(&file_config("50-motd", "worker", "/etc/motd", "x"));
    cluster.apply(&worker_7(json!({})));
    let users_data = || {
        let keys = ["secret/pilotlight-ca", "secret/pilotlight-token-keys"];
        let manifests = [
            "machineconfig.machineconfiguration.openshift.io/50-motd",
            "host/worker-7",
        ];
        let get = ["get", "-n", NAMESPACE, "-o", "json"];
        let objects = cluster.run(&[&get[..], &keys, &manifests].concat());
        let namespace = cluster.get(&format!("namespace/{NAMESPACE}"));
        assert_eq!(namespace["status"]["phase"], "Active");
        let machines = cluster.get("crd/machines.machine.openshift.io");
        assert!(machines.is_object() && machines["metadata"]["deletionTimestamp"].is_null());
        objects
    };
    let before = users_data();

    // These values have neither the MachineConfig's kind nor the Machine's.
    upgrade("api=lite");
    assert!(cluster.get("clusterrole/pilotlight-machine-api").is_null());
    assert_eq!(users_data(), before);
    run_helm(&["uninstall", "pilotlight"]);
    assert_eq!(stored(&cluster, INSTALLED), Vec::<Value>::new());
    assert_eq!(users_data(), before);
}
