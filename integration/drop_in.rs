//! `pilotlight start` against a real API server, row by row as OpenShift's clients know the server.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::fixtures::kubernetes::Cluster;
use crate::support::client::accept;
use crate::support::server::{Server, listening};
use crate::support::*;

const API: &str = "machineconfiguration.openshift.io/v1";
const IGNITION: &str = "application/vnd.coreos.ignition+json";
const NAME: &str = "rendered-worker-0123456789abcdef0123456789abcdef";

/// A cluster whose pool `worker` runs a config that only Ignition's own rules let through.
fn cluster() -> Cluster {
    let cluster = Cluster::with_crds("openshift");
    let files = json!([
        {"path": "/etc/decimal", "mode": 644, "contents": {"source": "data:,x"}},
        {"path": "/etc/kubernetes/kubelet-ca.crt", "mode": 384, "overwrite": true, "contents": {"source": "data:,stale"}},
    ]);
    let config = json!({"ignition": {"version": "3.4.0"}, "storage": {"files": files}, "kernelArguments": {"shouldExist": ["moved"]}});
    cluster.apply(&machine_config(
        NAME,
        "",
        json!({"config": config, "kernelArguments": ["own"], "osImageURL": "example.com/os:1"}),
    ));
    cluster.apply(&json!({"apiVersion": API, "kind": "MachineConfigPool", "metadata": {"name": "worker"}, "spec": {"configuration": {"name": "untried"}}}));
    cluster.patch(
        "mcp/worker",
        &json!({"status": {"configuration": {"name": NAME}}}),
    );
    replace(&cluster.file("token/token"), "first-token");
    replace(&cluster.file("token/ca.crt"), "the file's CA");
    cluster
}

fn start(cluster: &Cluster) -> Server {
    let mut command = server::drop_in("start", &cluster.file("certs"));
    command.args([
        "--apiserver-url=https://api-int.example.com:6443",
        "--payload-version=4.20.0",
        "--v=2",
    ]);
    command
        .arg("--kubeconfig")
        .arg(cluster.kubeconfig())
        .arg("--bootstrap-token-dir")
        .arg(cluster.file("token"));
    Server::start(&mut command).trusting(&cluster.file("certs/tls.crt"))
}

#[test]
fn every_request_gets_the_answer_that_openshifts_clients_expect() {
    let mut cluster = cluster();
    let server = start(&cluster).ready();
    let served = |header: &str| {
        server.request("GET /config/worker", &[header]).json()["ignition"]["version"].take()
    };
    for same in [
        "2.2.0", "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0", "3.6.0",
    ] {
        assert_eq!(served(&accept(same)), same);
    }
    for (asked, spec) in [
        ("3.2.1", "3.2.0"),
        ("3.9.0", "3.6.0"),
        ("3.6.0-experimental", "3.5.0"),
        ("2.4.0", "2.2.0"),
        ("\"3.1.0\"", "3.1.0"),
    ] {
        assert_eq!(served(&accept(asked)), spec, "{asked}");
    }
    for unserved in ["1.0.0", "2.0.0", "2.1.0", "4.0.0"] {
        let reply = server.request("GET /config/worker", &[&accept(unserved)]);
        assert!(reply.status == 400, "{unserved}");
        assert!(reply.text().contains("ask for 2.2.0"), "{unserved}");
    }
    assert_eq!(
        served(&format!(
            "Accept: text/html, {IGNITION};version=3.1.0;q=0.5, {IGNITION};version=3.3.0;q=0.7"
        )),
        "3.3.0"
    );
    assert_eq!(
        served(&format!(
            "Accept: {IGNITION};version=3.1.0, {IGNITION};version=3.3.0"
        )),
        "3.1.0"
    );
    for no_version in [
        "User-Agent: Ignition/2.14.0",
        "Accept: */*",
        &format!("Accept: {IGNITION}"),
        &accept("three"),
    ] {
        assert_eq!(served(no_version), "2.2.0", "{no_version}");
    }

    let whole = server.get("/config/worker");
    assert_eq!(whole.header("content-type"), Some("application/json"));
    assert_eq!(server.get("/config/worker/?a=b").body, whole.body);
    let mut plain = client::tcp(listening(&server.process, "http://")).unwrap();
    let head = client::exchange(&mut plain, "HEAD /config/worker", &[]).unwrap();
    assert_eq!(
        (head.status, head.header("content-length")),
        (200, whole.header("content-length"))
    );
    for line in ["POST /config/worker", "PUT /healthz", "DELETE /other"] {
        let reply = server.request(line, &[]);
        assert_eq!(
            (reply.status, reply.header("allow")),
            (405, Some("GET, HEAD")),
            "{line}"
        );
    }
    let unknown = server.get("/config/gpu");
    assert_eq!(
        (unknown.status, unknown.text()),
        (503, "the pool does not exist yet\n")
    );
    let health = server.get("/healthz");
    assert_eq!(
        (health.status, health.text(), server.get("/other").status),
        (200, "", 404)
    );
    assert!(
        server
            .process
            .wait_for_log("user_agent=\"Ignition/2.14.0\"")
            .contains("accept=")
    );

    let decimal = server
        .request("GET /config/worker", &[&accept("3.2.0")])
        .json();
    assert_eq!(file_entry(&decimal, "/etc/decimal").unwrap()["mode"], 644);
    assert!(
        server
            .process
            .log()
            .lines()
            .any(|line| line.contains("WARN") && line.contains("mode 644 is a decimal number"))
    );

    cluster.kill_api_server();
    server.process.wait_for_log("cannot read the cluster");
    assert_eq!(server.get("/config/worker").body, whole.body);
    assert_eq!(start(&cluster).get("/healthz").status, 503);
}

#[test]
fn machines_get_openshifts_files_and_those_follow_their_sources() {
    let cluster = cluster();
    let server = start(&cluster).ready();
    let config = |spec| {
        server
            .request("GET /config/worker", &[&accept(spec)])
            .json()
    };
    let object = |spec, path| {
        serde_json::from_str::<Value>(&file_text(&config(spec), path).unwrap()).unwrap()
    };

    let annotations = object("3.4.0", "/etc/machine-config-daemon/node-annotations.json");
    let key = |name| format!("machineconfiguration.openshift.io/{name}");
    assert_eq!(
        annotations,
        json!({key("currentConfig"): NAME, key("desiredConfig"): NAME, key("firstPivotConfig"): NAME, key("state"): "Done"})
    );
    let stored: Value = serde_json::from_str(&cluster.run(&[
        "get",
        "mc",
        NAME,
        "-o",
        "json",
        "--show-managed-fields",
    ]))
    .unwrap();
    assert_eq!(
        object("3.4.0", "/etc/mcs-machine-config-content.json"),
        stored
    );
    for (spec, arguments) in [
        ("3.3.0", json!(["own"])),
        ("3.2.0", json!(["own", "moved"])),
    ] {
        let encapsulated = object(spec, "/etc/ignition-machine-config-encapsulated.json");
        assert_eq!(
            encapsulated["spec"],
            json!({"config": {"ignition": {"version": spec}}, "kernelArguments": arguments, "osImageURL": "example.com/os:1"})
        );
        assert_eq!(
            object(spec, "/etc/mcs-machine-config-content.json")["spec"]["kernelArguments"],
            arguments
        );
        assert_eq!(config(spec)["kernelArguments"].is_null(), spec < "3.3.0");
    }
    for file in &config("3.4.0")["storage"]["files"].as_array().unwrap()[2..] {
        assert!(file["mode"] == 420, "{}", file["path"]);
        assert!(file["overwrite"] == true, "{}", file["path"]);
        assert!(
            file["path"] != "/etc/pilotlight/provisioned.json",
            "{}",
            file["path"]
        );
    }

    let kubeconfig_says = |token: &str, authority: &str| {
        replace(
            &cluster.file("served"),
            file_text(&config("3.4.0"), "/etc/kubernetes/kubeconfig").unwrap(),
        );
        let view = stdout_of(
            std::process::Command::new("kubectl")
                .args([
                    "config",
                    "view",
                    "--raw",
                    "--minify",
                    "-ojson",
                    "--kubeconfig",
                ])
                .arg(cluster.file("served")),
        );
        let view: Value = serde_json::from_str(&view).unwrap();
        let local = json!({"server": "https://api-int.example.com:6443", "certificate-authority-data": STANDARD.encode(authority)});
        view["clusters"] == json!([{"name": "local", "cluster": local}])
            && view["users"] == json!([{"name": "kubelet", "user": {"token": token}}])
    };
    assert!(kubeconfig_says("first-token", "the file's CA"));
    replace(&cluster.file("token/token"), "second-token\n");
    cluster.run(&["create", "namespace", "openshift-machine-config-operator"]);
    let metadata =
        json!({"name": "kubeconfig-data", "namespace": "openshift-machine-config-operator"});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": {"ca-bundle.crt": STANDARD.encode("the map's CA")}}));
    eventually("the kubeconfig follows", || {
        kubeconfig_says("second-token", "the map's CA").then_some(())
    });

    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    cluster.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "controllerconfigs.machineconfiguration.openshift.io"},
        "spec": {"group": "machineconfiguration.openshift.io", "scope": "Cluster", "names": {"kind": "ControllerConfig", "plural": "controllerconfigs"}, "versions": [version]},
    }));
    server
        .process
        .wait_for_log("the ControllerConfig machine-config-controller does not exist");
    assert_eq!(
        start(&cluster).ready().get("/config/worker").status,
        503,
        "a machine would lack its CAs"
    );
    let spec = json!({"kubeAPIServerServingCAData": STANDARD.encode("kubelet CA"), "cloudProviderCAData": STANDARD.encode("cloud CA")});
    cluster.apply(&json!({"apiVersion": API, "kind": "ControllerConfig", "metadata": {"name": "machine-config-controller"}, "spec": spec}));
    server.wait_for_file(
        "worker",
        "/etc/kubernetes/kubelet-ca.crt",
        Some("kubelet CA"),
    );
    server.wait_for_file(
        "worker",
        "/etc/kubernetes/static-pod-resources/configmaps/cloud-config/ca-bundle.pem",
        Some("cloud CA"),
    );
    assert!(
        !server.process.log().contains("-token"),
        "a token is in the log"
    );
}
