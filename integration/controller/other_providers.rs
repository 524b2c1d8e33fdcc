//! Machine API and Cluster API: user data, and keeping an updating machine from being replaced.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::ClusterFixture;
use crate::fixtures::agents::{MANUAL, OPENSHIFT};
use crate::fixtures::kubernetes::Cluster;
use crate::support::fake_root::policy;
use crate::support::server::{Server, serve};
use crate::support::*;

const SKIP: &str = "cluster.x-k8s.io/skip-remediation";
const GUARD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

#[test]
fn each_pool_has_its_pointer_in_both_formats_and_they_stay_current() {
    let cluster = Cluster::with_crds("openshift");
    cluster.run(&["create", "namespace", "openshift-machine-api"]);
    let authority = cluster.file("ca.crt");
    let url = "https://boot.example.com:22623";
    let new_pointer = || {
        replace(
            &authority,
            rcgen::generate_simple_self_signed(["ca".to_owned()])
                .unwrap()
                .cert
                .pem(),
        );
        STANDARD.encode(
            stdout_of(
                pilotlight()
                    .args(["pointer", "worker", "--no-token", "--url", url, "--ca"])
                    .arg(&authority),
            )
            .trim_end(),
        )
    };
    // The pointer of an open pool has no token, so it can be compared.
    cluster.apply(&crate::support::fake_root::policy(
        json!({"access": "Open"}),
    ));
    let pointer = new_pointer();
    let _controller = cluster.controller(&[
        "--url",
        url,
        "--ca",
        authority.to_str().unwrap(),
        "--cluster-name=prod",
    ]);
    let has_machine_api_secret = |pointer: &str| {
        let output = cluster.output(&[
            "get",
            "secret",
            "-n",
            "openshift-machine-api",
            "worker-user-data-managed",
            "-o",
            "jsonpath={.data}",
        ]);
        serde_json::from_slice::<Value>(&output.stdout)
            .ok()
            .filter(|data| {
                *data
                    == json!({"userData": pointer, "disableTemplating": STANDARD.encode("true\n")})
            })
    };
    eventually("Machine API's secret", || has_machine_api_secret(&pointer));
    let secret = cluster.wait_for("secret/worker-bootstrap-data", "exists", Value::is_object);
    assert_eq!(
        secret["data"],
        json!({"value": pointer, "format": STANDARD.encode("ignition")})
    );
    assert!(secret["type"] == "cluster.x-k8s.io/secret");
    assert!(secret["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] == "prod");
    for (file, name) in [
        ("machine-api.yaml", "worker-user-data-managed"),
        ("cluster-api.yaml", "worker-bootstrap-data"),
    ] {
        assert!(
            std::fs::read_to_string(example("machine-apis").join(file))
                .unwrap()
                .contains(name)
        );
    }

    cluster.wait_for("secret/master-bootstrap-data", "exists", Value::is_object);
    cluster.run(&["delete", "secret/worker-bootstrap-data", "mcp/master"]);
    let pointer = new_pointer();
    eventually("the new CA", || has_machine_api_secret(&pointer));
    cluster.wait_for("secret/worker-bootstrap-data", "is back", |secret| {
        secret["data"]["value"] == *pointer
    });
    cluster.wait_for(
        "secret/master-bootstrap-data",
        "goes with its pool",
        Value::is_null,
    );
}

fn define_machines(ClusterFixture { cluster, .. }: &ClusterFixture) {
    let version = json!({"name": "v1beta2", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": "cluster.x-k8s.io", "scope": "Namespaced", "names": {"kind": "Machine", "plural": "machines"}, "versions": [version]});
    cluster.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "machines.cluster.x-k8s.io"}, "spec": spec}));
    cluster.run(&[
        "wait",
        "--for=condition=Established",
        "crd/machines.cluster.x-k8s.io",
    ]);
}

#[test]
fn an_updating_node_is_kept_from_the_autoscaler_and_the_health_check_and_then_let_go() {
    let fixture = ClusterFixture::new(OPENSHIFT, &["a", "b"]);
    let cluster = &fixture.cluster;
    define_machines(&fixture);
    for (name, annotations) in [("a", json!({})), ("b", json!({SKIP: "theirs"}))] {
        cluster.apply(&json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": {"name": name, "annotations": annotations}}));
        fixture.annotate(name, json!({"cluster.x-k8s.io/machine": name, "cluster.x-k8s.io/cluster-namespace": "default", GUARD: (name == "b").then_some("true")}));
    }
    cluster.run(&[
        "label",
        "node",
        "a",
        &format!("{MANUAL}="),
        "topology.kubernetes.io/zone=first",
    ]);
    let _controller = cluster.controller(&[]);
    let annotation =
        |object: &str, key: &str| cluster.get(object)["metadata"]["annotations"][key].clone();
    cluster.wait_for("machine/a", "is shielded", |machine| {
        machine["metadata"]["annotations"][SKIP].is_string()
    });
    assert_eq!(annotation("node/a", GUARD), "true");
    cluster.wait_for("node/b", "is marked as waiting", |node| {
        node["spec"]["taints"] == json!([{"key": "UpdateInProgress", "effect": "PreferNoSchedule"}])
    });

    cluster.run(&["label", "node", "a", &format!("{MANUAL}-")]);
    fixture.wait_until_finished(&fixture.target_other_than(""));
    cluster.wait_for("node/b", "is released", |node| {
        node["metadata"]["annotations"]["pilotlight.dev/held"].is_null()
    });
    let left = [
        ("machine/a", SKIP),
        ("node/a", GUARD),
        ("machine/b", SKIP),
        ("node/b", GUARD),
    ]
    .map(|(object, key)| annotation(object, key));
    assert_eq!(json!(left), json!([null, null, "theirs", "true"]));
}

#[test]
fn a_drain_waits_for_a_machine_that_cannot_be_exempted_from_remediation_and_says_so() {
    let fixture = ClusterFixture::new(OPENSHIFT, &["a", "b"]);
    let cluster = &fixture.cluster;
    define_machines(&fixture);
    cluster.apply(&json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": {"name": "a"}}));
    fixture.annotate(
        "a",
        json!({"cluster.x-k8s.io/machine": "a", "cluster.x-k8s.io/cluster-namespace": "default"}),
    );
    let rule = json!({"apiGroups": ["cluster.x-k8s.io"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["machines"]});
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}),
        ),
        (
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "frozen", "validationActions": ["Deny"]}),
        ),
    ] {
        cluster.apply(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "frozen"}, "spec": spec}));
    }
    eventually("the policy is in force", || {
        let trial = cluster
            .kubectl(&["label", "machine/a", "trial=1", "--dry-run=server"])
            .output()
            .unwrap();
        String::from_utf8_lossy(&trial.stderr)
            .contains("frozen")
            .then_some(())
    });

    let _controller = cluster.controller(&[]);
    fixture.wait_for_pool_text(
        "worker",
        "the drain of node a cannot protect its Machine from remediation: the API server",
    );
    cluster.run(&["delete", "validatingadmissionpolicybinding", "frozen"]);
    fixture.wait_until_finished(&fixture.target_other_than(""));
}

#[test]
fn user_data_carries_a_token_that_every_replica_takes_through_a_rotation() {
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let cluster = &fixture.cluster;
    let _controller = cluster.controller(&["--url", "https://boot.example.com:22623"]);
    let start = || Server::start(serve().arg("--kubeconfig").arg(cluster.kubeconfig())).ready();
    let first = start();
    first.wait_for_status("/config/worker", 200);
    cluster.apply(&policy(json!({"access": "Token"})));
    first.wait_for_status("/config/worker", 401);

    let header_other_than = |earlier: &str| {
        eventually("a new token in the user data", || {
            let pointer = STANDARD
                .decode(cluster.get("secret/worker-bootstrap-data")["data"]["value"].as_str()?)
                .unwrap();
            let pointer: Value = serde_json::from_slice(&pointer).unwrap();
            let header = &pointer["ignition"]["config"]["merge"][0]["httpHeaders"][0];
            Some(format!(
                "{}: {}",
                header["name"].as_str()?,
                header["value"].as_str()?
            ))
            .filter(|header| header != earlier)
        })
    };
    let old = header_other_than("");
    let made = stdout_of(
        pilotlight()
            .args(["token", "worker", "--rotate", "--kubeconfig"])
            .arg(cluster.kubeconfig()),
    );
    let headers = [
        header_other_than(&old),
        old,
        format!("Authorization: Bearer {}", made.trim()),
    ];
    for server in [&first, &start()] {
        for header in &headers {
            eventually("the token is taken", || {
                (server.request("GET /config/worker", &[header]).status == 200).then_some(())
            });
        }
        assert_eq!(server.get("/config/worker").status, 401);
    }

    cluster.run(&["delete", "secret/pilotlight-token-keys"]);
    eventually("its tokens end with the key", || {
        (first.request("GET /config/worker", &[&headers[1]]).status == 401).then_some(())
    });
    cluster.run(&["delete", "poolpolicy/worker"]);
    first.wait_for_status("/config/worker", 200);
}
