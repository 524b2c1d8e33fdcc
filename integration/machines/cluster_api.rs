//! Our infrastructure provider. The test plays Cluster API's core.

use serde_json::{Value, json};

use super::{Rack, published};
use crate::fixtures::cluster_fixture::condition;
use crate::fixtures::kubernetes::Cluster;
use crate::support::client::accept;
use crate::support::site::{install_id, query_of};
use crate::support::{eventually, example, pilotlight, stdout_of};

const OURS: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
const MACHINE: &str = "machines.cluster.x-k8s.io/first";
const INFRASTRUCTURE: &str = "pilotlightmachine/first";
const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/pilotlight";
const JOIN_TOKEN: &str = "abcdef.0123456789abcdef";

/// Returns a CRD that takes any object, in the place of the core's own.
fn loose_crd(kind: &str, version: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": "cluster.x-k8s.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let metadata = json!({"name": format!("{plural}.cluster.x-k8s.io")});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
}

fn own(cluster: &Cluster, object: &str, owner: &str) {
    let owner = cluster.get(owner);
    let metadata = &owner["metadata"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true});
    cluster.patch(
        object,
        &json!({"metadata": {"ownerReferences": [reference]}}),
    );
}

/// Returns a Secret like that of the kubeadm provider, whose config is of spec 2.3.
fn bootstrap_secret(format: &str) -> Value {
    let file = |path: &str, text: &str| json!({"filesystem": "root", "path": path, "mode": 384, "contents": {"source": format!("data:,{text}")}});
    let files = [
        file("/etc/kubeadm.yml", JOIN_TOKEN),
        file("/etc/motd", "kubeadm"),
    ];
    let unit = json!({"name": "kubeadm.service", "enabled": true, "contents": "[Install]\nWantedBy=multi-user.target\n"});
    let config = json!({"ignition": {"version": "2.3.0"}, "storage": {"files": files}, "systemd": {"units": [unit]}});
    let data = json!({"format": format, "value": config.to_string()});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "first"}, "stringData": data})
}

impl Rack {
    #[track_caller]
    fn wait_for_message(&self, text: &str) {
        let says = |object: &Value| condition(object, "Ready").to_string().contains(text);
        self.cluster().wait_for(INFRASTRUCTURE, text, says);
    }

    /// Makes a Cluster and a Machine step by step. Nothing is started until all is there.
    fn provision(&self, version: &str, is_provisioned: Value) {
        let cluster = self.cluster();
        let create = |api_version: &str, kind: &str, name: &str, spec: Value| {
            let metadata =
                json!({"name": name, "labels": {"cluster.x-k8s.io/deployment-name": "workers"}});
            cluster.apply(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}));
        };
        let core = format!("cluster.x-k8s.io/{version}");
        create(&core, "Cluster", "prod", json!({"paused": true}));
        create(OURS, "PilotlightCluster", "prod", json!({}));
        create(
            OURS,
            "PilotlightMachineTemplate",
            "worker",
            json!({"template": {"spec": {}}}),
        );
        create(OURS, "PilotlightMachine", "first", json!({}));
        create(
            &core,
            "Machine",
            "first",
            json!({"clusterName": "prod", "failureDomain": "b"}),
        );
        self.wait_for_message("no Machine of Cluster API owns it");
        own(cluster, "pilotlightcluster/prod", "cluster/prod");
        own(cluster, INFRASTRUCTURE, MACHINE);
        for object in ["pilotlightcluster/prod", INFRASTRUCTURE] {
            let is_paused = |object: &Value| condition(object, "Paused")["status"] == "True";
            let paused = cluster.wait_for(object, "is paused", is_paused);
            assert_ne!(paused["status"]["ready"], true);
        }

        cluster.patch("cluster/prod", &json!({"spec": {"paused": false}}));
        let is_ready = |object: &Value| object["status"]["ready"] == true;
        let status = &cluster.wait_for("pilotlightcluster/prod", "is ready", is_ready)["status"];
        let initialization = json!({"provisioned": true, "controlPlaneInitialized": true});
        assert_eq!(status["initialization"], initialization);
        assert_eq!(status["externalManagedControlPlane"], true);
        self.wait_for_message("infrastructure is not provisioned");
        cluster.patch("cluster/prod", &json!({"status": is_provisioned}));
        self.wait_for_message("has no bootstrap data");
    }

    fn name_bootstrap_secret(&self, name: &str) {
        let patch = json!({"spec": {"bootstrap": {"dataSecretName": name}}});
        self.cluster().patch(MACHINE, &patch);
    }

    /// Deletes the Machine as the core does: it waits for the hooks, and then deletes ours.
    fn delete_machine(&self) {
        let cluster = self.cluster();
        cluster.patch(
            MACHINE,
            &json!({"metadata": {"finalizers": ["cluster.x-k8s.io/machine"]}}),
        );
        assert!(cluster.get(MACHINE)["metadata"]["annotations"][HOOK].is_string());
        cluster.run(&["delete", MACHINE, "--wait=false"]);
        let has_no_hook = |machine: &Value| machine["metadata"]["annotations"][HOOK].is_null();
        cluster.wait_for(MACHINE, "may be drained", has_no_hook);
        assert_eq!(cluster.get("node/b")["spec"]["unschedulable"], true);
        assert_eq!(self.bmcs["b"].take_events(), [""; 0]);
        cluster.run(&["delete", INFRASTRUCTURE, "--timeout=60s"]);
        assert_eq!(self.bmcs["b"].take_events(), ["shutdown"]);
    }
}

fn rack_with_core(version: &str) -> Rack {
    Rack::new(&["a", "b"], |cluster| {
        for kind in ["Cluster", "Machine"] {
            cluster.apply(&loose_crd(kind, version));
        }
        cluster.wait_for_definitions();
    })
}

#[test]
fn a_machine_gets_its_bootstrap_data_as_a_secret_and_is_parked_when_the_core_replaces_it() {
    let rack = rack_with_core("v1beta2");
    let cluster = rack.cluster();
    rack.provision(
        "v1beta2",
        json!({"initialization": {"infrastructureProvisioned": true}}),
    );
    cluster.apply(&bootstrap_secret("cloud-config"));
    rack.name_bootstrap_secret("first");
    rack.wait_for_message("its format is not ignition");
    assert_eq!(rack.bmcs["b"].take_events(), [""; 0]);
    cluster.apply(&bootstrap_secret("ignition"));

    let script = rack.install("b");
    let get = |query: &str| {
        rack.server
            .request(&format!("GET /config/worker?{query}"), &[&accept("3.4.0")])
    };
    let install = format!("install={}", install_id(&script));
    let config = eventually("the config is served", || {
        Some(get(query_of(&script))).filter(|reply| !reply.text().contains("has not reached"))
    });
    let config = config.text();
    for text in [
        JOIN_TOKEN,
        "kubeadm.service",
        "data:,kubeadm",
        "/etc/hostname",
    ] {
        assert!(config.contains(text), "{text}: {config}");
    }
    assert_eq!(config.matches(r#""path":"/etc/motd""#).count(), 1);
    let token = rack.run("token worker --host b");
    let other_query = format!("host=b&token={}", token.trim());
    assert!(!get(&other_query).text().contains(JOIN_TOKEN));
    assert_eq!(get(&format!("{install}&{other_query}")).status, 403);

    rack.boot("b", &script);
    let is_provisioned = |object: &Value| object["status"]["addresses"].is_array();
    let machine = cluster.wait_for(INFRASTRUCTURE, "has a Node", is_provisioned);
    assert_eq!(machine["spec"]["providerID"], "pilotlight:///b");
    assert_eq!(
        cluster.get("node/b")["spec"]["providerID"],
        "pilotlight:///b"
    );
    assert_eq!(machine["status"]["initialization"]["provisioned"], true);
    assert_eq!(machine["status"]["failureDomain"], "b");
    let template = cluster.get("pilotlightmachinetemplate/worker");
    assert_eq!(
        template["status"]["capacity"],
        json!({"cpu": "64", "memory": "262144Mi"})
    );
    assert!(rack.run("status").contains("default/workers"));
    let copies = cluster.run(&["get", "secrets", "--all-namespaces", "-o", "name"]);
    assert!(!copies.contains("secret/bootstrap-"), "{copies}");
    let shown = cluster.run(&["get", "hosts,events,pilotlightmachines", "-o", "json"]);
    for text in [shown, rack.controller.log(), rack.server.process.log()] {
        assert!(!text.contains(JOIN_TOKEN));
    }

    let conditions = json!([{"type": "OwnerRemediated", "status": "False"}]);
    cluster.patch(MACHINE, &json!({"status": {"conditions": conditions}}));
    rack.delete_machine();
    rack.wait_for_stage("b", "parked");
}

#[test]
fn the_older_contract_works_with_the_pools_own_config_and_the_release_files_fit() {
    let rack = rack_with_core("v1beta1");
    let cluster = rack.cluster();
    rack.provision("v1beta1", json!({"infrastructureReady": true}));
    rack.name_bootstrap_secret("worker-bootstrap-data");
    rack.boot("b", &rack.install("b"));
    cluster.wait_for(INFRASTRUCTURE, "is ready", |object| {
        object["status"]["ready"] == true
    });
    rack.delete_machine();
    rack.wait_for_stage("b", "spare");

    let print = |file: &str| stdout_of(pilotlight().args(["install", "--clusterctl", file]));
    assert!(print("metadata").contains("contract: v1beta2"));
    let components = print("infrastructure-components");
    assert_eq!(components.matches("\nkind: Namespace").count(), 1);
    std::fs::write(cluster.file("components"), components).unwrap();
    let mut apply = cluster.kubectl(&["apply", "--server-side", "--dry-run=server", "-f"]);
    stdout_of(apply.arg(cluster.file("components")));
    let mut template = print("cluster-template");
    for (variable, value) in [
        ("CLUSTER_NAME", "prod"),
        ("POOL:=worker", "worker"),
        ("WORKER_MACHINE_COUNT", "3"),
        ("CONTROL_PLANE_HOST", "api.example.com"),
        ("CONTROL_PLANE_PORT:=6443", "6443"),
    ] {
        template = template.replace(&format!("${{{variable}}}"), value);
    }
    let file = example("machine-apis/cluster-api.yaml");
    assert_eq!(template, std::fs::read_to_string(&file).unwrap());
    if let Some(folder) = published() {
        cluster.patch(MACHINE, &json!({"metadata": {"finalizers": null}}));
        let loose = [
            "crd/machines.cluster.x-k8s.io",
            "crd/clusters.cluster.x-k8s.io",
        ];
        cluster.run(&[&["delete", "pilotlightcluster/prod"], &loose[..]].concat());
        cluster.install_published(&folder, "cluster.x-k8s.io");
        cluster.run(&["api-resources"]);
        cluster.try_file(&file);
    }
}
