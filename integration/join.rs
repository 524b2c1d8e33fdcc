//! From a served kubeconfig to a labelled Node, with the real kubeadm, API server and controller manager.

mod base;
mod labels;
pub mod tokens;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::fixtures::agents::{Dialect, LITE, MANUAL, OPENSHIFT};
use crate::fixtures::cluster_fixture::{ClusterFixture, condition, target};
use crate::fixtures::kubernetes::Cluster;
use crate::support::fake_root::{policy, with};
use crate::support::server::{Server, serve};
use crate::support::site::host;
use crate::support::*;

const KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";

fn kubectl(kubeconfig: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new("kubectl");
    command
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .arg("--cache-dir")
        .arg(kubeconfig.with_file_name("cache"));
    command.args(arguments).output().unwrap()
}

#[track_caller]
fn create(kubeconfig: &Path, object: &Value) {
    let file = kubeconfig.with_file_name("object.json");
    replace(&file, object.to_string());
    let output = kubectl(
        kubeconfig,
        &["create", "--validate=false", "-f", file.to_str().unwrap()],
    );
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

impl ClusterFixture {
    /// The config `50-POOL`, which puts the pool's name into `/etc/motd`.
    pub fn config_of(&self, pool: &str) -> Value {
        let labels =
            self.pool(pool, json!({}))["spec"]["machineConfigSelector"]["matchLabels"].take();
        let mut config = self.motd(pool);
        config["metadata"] = json!({"name": format!("50-{pool}"), "labels": labels});
        config
    }
}

/// A kubelet's request for its first certificate.
struct Request {
    name: String,
    kubeconfig: PathBuf,
    /// The private key, in PEM.
    key: String,
}

impl Request {
    fn submit(cluster: &Cluster, bootstrap: &str, node: &str) -> Self {
        Self::submit_with(
            cluster,
            bootstrap,
            node,
            rcgen::CertificateParams::default(),
        )
    }

    fn submit_with(
        cluster: &Cluster,
        bootstrap: &str,
        node: &str,
        mut subject: rcgen::CertificateParams,
    ) -> Self {
        let key = rcgen::KeyPair::generate().unwrap();
        subject
            .distinguished_name
            .push(rcgen::DnType::CommonName, format!("system:node:{node}"));
        subject
            .distinguished_name
            .push(rcgen::DnType::OrganizationName, "system:nodes");
        let pem = subject.serialize_request(&key).unwrap().pem().unwrap();
        Self::submit_pem(cluster, bootstrap, &pem, key.serialize_pem())
    }

    fn submit_pem(cluster: &Cluster, bootstrap: &str, pem: &str, key: String) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("request-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let kubeconfig = cluster.file(&format!("{name}/kubeconfig"));
        replace(&kubeconfig, bootstrap);
        let spec = json!({
            "request": STANDARD.encode(pem),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        });
        create(
            &kubeconfig,
            &json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": name}, "spec": spec}),
        );
        Self {
            name,
            kubeconfig,
            key,
        }
    }

    /// Waits for the answer. Gives the kubeconfig with the node's own certificate, or why it was denied.
    fn outcome(&self, cluster: &Cluster) -> Result<PathBuf, String> {
        let answered = cluster.wait_for(&format!("csr/{}", self.name), "is answered", |request| {
            request["status"]["certificate"].is_string() || !condition(request, "Denied").is_null()
        });
        if let Some(message) = condition(&answered, "Denied")["message"].as_str() {
            return Err(message.to_owned());
        }
        let mut kubeconfig: Value =
            serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        kubeconfig["users"][0]["user"] = json!({"client-certificate-data": answered["status"]["certificate"], "client-key-data": STANDARD.encode(&self.key)});
        replace(&self.kubeconfig, kubeconfig.to_string());
        Ok(self.kubeconfig.clone())
    }
}

fn obtain_certificate(cluster: &Cluster, bootstrap: &str, node: &str) -> Result<PathBuf, String> {
    Request::submit(cluster, bootstrap, node).outcome(cluster)
}

fn register(kubeconfig: &Path, name: &str, labels: Value) {
    create(
        kubeconfig,
        &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}),
    );
}

/// A token of the pool `infra`, for our server.
fn server_token(cluster: &Cluster, flags: &[&str]) -> String {
    let mut command = pilotlight();
    command
        .args(["token", "infra", "--ttl=1h", "--kubeconfig"])
        .arg(cluster.kubeconfig());
    stdout_of(command.args(flags)).trim().to_owned()
}

/// The bootstrap kubeconfig for this query. Like Ignition, it retries until it gets one.
fn served_kubeconfig(server: &Server, query: &str) -> String {
    eventually("a kubeconfig is served", || {
        let reply = server.get(&format!("/config/infra?{query}"));
        (reply.status == 200).then(|| file_text(&reply.json(), KUBECONFIG))?
    })
}

fn token_secret_of(bootstrap: &str) -> String {
    let kubeconfig: Value = serde_json::from_str(bootstrap).unwrap();
    format!(
        "secret/bootstrap-token-{}",
        &kubeconfig["users"][0]["user"]["token"].as_str().unwrap()[..6]
    )
}

fn set_infra_policy(cluster: &Cluster, settings: Value) {
    let common = json!({"rollout": {"debounceSeconds": 0}, "join": {"apiServer": cluster.url()}});
    cluster.apply(&with(
        policy(with(common, settings)),
        json!({"metadata": {"name": "infra"}}),
    ));
}

fn a_machine_joins_as_its_pool(words: Dialect) {
    let fixture = ClusterFixture::new(words, &["old"]);
    let cluster = &fixture.cluster;
    set_infra_policy(
        cluster,
        json!({"access": "Open", "nodeLabels": {"role": "infra", "rack": "none"}}),
    );
    cluster.apply(&fixture.pool("infra", json!({})));
    cluster.apply(&fixture.config_of("infra"));
    cluster.apply(&host(
        "own",
        json!({"pool": "infra", "nodeLabels": {"rack": "7"}}),
    ));
    cluster.apply(&host("foreign", json!({"nodeLabels": {"rack": "8"}})));
    let _controller = cluster.controller(&[]);
    fixture.wait_for_pool_text(
        "infra",
        "`join` needs the ConfigMap kube-public/cluster-info",
    );
    let _manager = cluster.run_kubeadm_phases();
    let name = target(&cluster.wait_for("mcp/infra", "is rendered", |pool| target(pool).is_some()))
        .unwrap()
        .to_owned();

    let server = Server::start(serve().arg("--kubeconfig").arg(cluster.kubeconfig())).ready();
    let query = format!("token={}", server_token(cluster, &[]));
    let bootstrap = served_kubeconfig(&server, &query);
    let hosts_query = format!("token={}", server_token(cluster, &["--host", "own"]));
    let of_host = served_kubeconfig(&server, &hosts_query);
    assert!(file_entry(&server.config("infra"), KUBECONFIG).is_none());
    assert!(
        file_text(&server.config("infra"), "/var/lib/kubelet/config.yaml")
            .unwrap()
            .contains("10.96.0.10")
    );

    for (node, rack, bootstrap) in [("own", "7", &of_host), ("plain", "none", &bootstrap)] {
        let kubeconfig = obtain_certificate(cluster, bootstrap, node).unwrap();
        register(
            &kubeconfig,
            node,
            json!({"role": "its-own-word", MANUAL: ""}),
        );
        let labelled = fixture.wait_for_annotation(node, "pilotlight.dev/joined", "infra");
        let expected =
            json!({"node-role.kubernetes.io/infra": "", "role": "infra", "rack": rack, MANUAL: ""});
        assert_eq!(labelled["metadata"]["labels"], expected);
    }
    fixture.wait_for_annotation("own", words.desired, &name);

    assert!(
        obtain_certificate(cluster, &bootstrap, "old")
            .unwrap_err()
            .contains("there is a Node old")
    );
    assert!(
        obtain_certificate(cluster, &bootstrap, "foreign")
            .unwrap_err()
            .contains("foreign is a Host's name")
    );

    for (query, revoked, node) in [
        (&query, &bootstrap, "later"),
        (&hosts_query, &of_host, "own"),
    ] {
        cluster.run(&["-n", "kube-system", "delete", &token_secret_of(revoked)]);
        let replacement = eventually("the token is replaced", || {
            Some(served_kubeconfig(&server, query)).filter(|served| served != revoked)
        });
        obtain_certificate(cluster, &replacement, node).unwrap();
    }
    replace(&cluster.file("revoked/kubeconfig"), &bootstrap);
    eventually("the old token is refused", || {
        (!kubectl(&cluster.file("revoked/kubeconfig"), &["get", "csr"])
            .status
            .success())
        .then_some(())
    });
    assert_eq!(target(&cluster.get("mcp/infra")), Some(&*name));
    assert!(cluster.get("node/old")["metadata"]["labels"]["role"].is_null());

    // A directory with copies of the same objects renders the same.
    let copies = tempfile::TempDir::new().unwrap();
    for (number, object) in [
        &["mcp/infra"][..],
        &["poolpolicy/infra"],
        &["mc/50-infra"],
        &["-n", "kube-public", "cm/cluster-info"],
        &["-n", "kube-system", "cm/kubelet-config"],
    ]
    .into_iter()
    .enumerate()
    {
        replace(
            &copies.path().join(format!("{number}.yaml")),
            cluster.run(&[&["get", "-o", "yaml"], object].concat()),
        );
    }
    assert_eq!(
        Server::of_directory(copies.path()).rendered_name("infra"),
        name
    );
}

#[test]
fn a_machine_joins_as_its_pool_in_openshifts_dialect() {
    a_machine_joins_as_its_pool(OPENSHIFT);
}

#[test]
fn a_machine_joins_as_its_pool_in_lites_dialect() {
    a_machine_joins_as_its_pool(LITE);
}
