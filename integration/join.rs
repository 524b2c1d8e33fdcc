//! From a served kubeconfig to a labelled Node, with the real kubeadm, API server and controller manager.

use std::path::Path;
use std::process::{Command, Output};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::rig::agents::{LITE, MANUAL, OPENSHIFT, Words};
use crate::rig::scene::{Scene, target};
use crate::support::host::{policy, with};
use crate::support::server::{Server, serve};
use crate::support::site::host;
use crate::support::*;

const KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";

fn kubectl(kubeconfig: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new("kubectl");
    command.arg("--kubeconfig").arg(kubeconfig).arg("--cache-dir").arg(kubeconfig.with_file_name("cache"));
    command.args(arguments).output().unwrap()
}

#[track_caller]
fn create(kubeconfig: &Path, object: &Value) {
    let file = kubeconfig.with_file_name("object.json");
    replace(&file, object.to_string());
    let output = kubectl(kubeconfig, &["create", "--validate=false", "-f", file.to_str().unwrap()]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Does as a kubelet does, and gives the kubeconfig with the node's own certificate.
fn obtain_certificate(scene: &Scene, bootstrap: &str, name: &str) -> std::path::PathBuf {
    let (path, key) = (scene.cluster.file(&format!("{name}/kubeconfig")), rcgen::KeyPair::generate().unwrap());
    replace(&path, bootstrap);
    let mut subject = rcgen::CertificateParams::default();
    subject.distinguished_name.push(rcgen::DnType::CommonName, format!("system:node:{name}"));
    subject.distinguished_name.push(rcgen::DnType::OrganizationName, "system:nodes");
    let spec = json!({
        "request": STANDARD.encode(subject.serialize_request(&key).unwrap().pem().unwrap()),
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
    });
    create(
        &path,
        &json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": name}, "spec": spec}),
    );
    let issued =
        scene.cluster.wait_for(&format!("csr/{name}"), "is issued", |it| it["status"]["certificate"].is_string());
    let mut kubeconfig: Value = serde_json::from_str(bootstrap).unwrap();
    kubeconfig["users"][0]["user"] = json!({"client-certificate-data": issued["status"]["certificate"], "client-key-data": STANDARD.encode(key.serialize_pem())});
    replace(&path, kubeconfig.to_string());
    path
}

fn a_machine_joins_as_its_pool(words: Words) {
    let scene = Scene::new(words, &["old"]);
    let cluster = &scene.cluster;
    let settings = json!({"rollout": {"debounceSeconds": 0}, "nodeLabels": {"role": "infra", "rack": "none"}, "join": {"apiServer": cluster.url()}});
    cluster.apply(&with(policy(settings), json!({"metadata": {"name": "infra"}})));
    cluster.apply(&scene.pool("infra", json!({})));
    cluster.apply(&host("own", json!({"pool": "infra", "nodeLabels": {"rack": "7"}})));
    cluster.apply(&host("foreign", json!({"nodeLabels": {"rack": "8"}})));
    let _controller = cluster.controller(&[]);
    scene.wait_until_it_says("infra", "`join` needs the ConfigMap kube-public/cluster-info");
    let _manager = cluster.as_kubeadm_leaves_it();
    let name = target(&cluster.wait_for("mcp/infra", "is rendered", |pool| target(pool).is_some())).unwrap().to_owned();

    let server = Server::start(serve().arg("--kubeconfig").arg(cluster.kubeconfig())).ready();
    let token = stdout_of(pilotlight().args(["token", "infra", "--kubeconfig"]).arg(cluster.kubeconfig()));
    let served = |other_than: &str| {
        eventually("a kubeconfig is served", || {
            let reply =
                Some(server.get(&format!("/config/infra?token={}", token.trim()))).filter(|it| it.status == 200)?;
            file_text(&reply.json(), KUBECONFIG).filter(|text| text != other_than)
        })
    };
    let bootstrap = served("");
    assert!(file_entry(&server.config("infra"), KUBECONFIG).is_none());
    assert!(file_text(&server.config("infra"), "/var/lib/kubelet/config.yaml").unwrap().contains("10.96.0.10"));

    for (node, rack) in [("own", "7"), ("foreign", "none"), ("plain", "none")] {
        let metadata = json!({"name": node, "labels": {"role": "its-own-word", MANUAL: ""}});
        create(
            &obtain_certificate(&scene, &bootstrap, node),
            &json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}),
        );
        let labelled = scene.wait_for_annotation(node, "pilotlight.dev/joined", "infra");
        let expected = json!({"node-role.kubernetes.io/infra": "", "role": "infra", "rack": rack, MANUAL: ""});
        assert_eq!(labelled["metadata"]["labels"], expected);
    }
    scene.wait_for_annotation("own", words.desired, &name);

    // kubeadm's RBAC gives any token any node's certificate. That must not move the node to the token's pool.
    std::thread::sleep(std::time::Duration::from_secs(1));
    obtain_certificate(&scene, &bootstrap, "old");

    let token_of = |text: &str| serde_json::from_str::<Value>(text).unwrap()["users"][0]["user"]["token"].to_string();
    cluster.run(&[
        "-n",
        "kube-system",
        "delete",
        "secret",
        &format!("bootstrap-token-{}", &token_of(&bootstrap)[1..7]),
    ]);
    obtain_certificate(&scene, &served(&bootstrap), "later");
    replace(&cluster.file("revoked/kubeconfig"), &bootstrap);
    eventually("the old token is refused", || {
        (!kubectl(&cluster.file("revoked/kubeconfig"), &["get", "csr"]).status.success()).then_some(())
    });
    assert_eq!(target(&cluster.get("mcp/infra")), Some(&*name));
    assert!(cluster.get("node/old")["metadata"]["labels"]["role"].is_null());

    // A directory with copies of the same objects renders the same.
    let copies = tempfile::TempDir::new().unwrap();
    for (number, object) in [
        &["mcp/infra"][..],
        &["poolpolicy/infra"],
        &["-n", "kube-public", "cm/cluster-info"],
        &["-n", "kube-system", "cm/kubelet-config"],
    ]
    .into_iter()
    .enumerate()
    {
        replace(&copies.path().join(format!("{number}.yaml")), cluster.run(&[&["get", "-o", "yaml"], object].concat()));
    }
    assert_eq!(Server::of_directory(copies.path()).rendered_name("infra"), name);
}

#[test]
fn a_machine_joins_as_its_pool_in_openshifts_dialect() {
    a_machine_joins_as_its_pool(OPENSHIFT);
}

#[test]
fn a_machine_joins_as_its_pool_in_lites_dialect() {
    a_machine_joins_as_its_pool(LITE);
}
