//! Which names a bootstrap token is good for, and how many tokens there are.

use super::*;
use crate::fixtures::installed::NAMESPACE;
use crate::support::server::Process;

/// A kubeadm cluster with the pool `infra` and the Node `cp`. Also gives the controller manager.
pub fn kubeadm_fixture(cluster: Cluster, words: Dialect) -> (ClusterFixture, Process) {
    let fixture = ClusterFixture::on(cluster, words, &["cp"]);
    let manager = fixture.cluster.run_kubeadm_phases();
    set_infra_policy(&fixture.cluster, json!({}));
    fixture.cluster.apply(&fixture.pool("infra", json!({})));
    fixture.cluster.apply(&fixture.config_of("infra"));
    (fixture, manager)
}

fn count_our_tokens(cluster: &Cluster) -> usize {
    let descriptions =
        "go-template={{range .items}}{{with .data.description}}{{base64decode .}}{{end}}{{end}}";
    cluster
        .run(&["-n", "kube-system", "get", "secrets", "-o", descriptions])
        .matches("pilotlight")
        .count()
}

#[test]
fn a_token_gets_a_certificate_only_for_a_name_that_is_its_own_or_free() {
    let cluster = Cluster::start();
    cluster.apply_installation(&[], &["apply", "--server-side"]);
    let (fixture, _manager) = kubeadm_fixture(cluster, OPENSHIFT);
    let cluster = &fixture.cluster;
    for name in ["n1.example.com", "n2", "idle"] {
        cluster.apply(&host(name, json!({"pool": "infra"})));
    }
    let controller = cluster.installed_controller();
    let server = cluster.installed_server(&[]);
    let pools_token = server_token(cluster, &[]);
    let of_pool = served_kubeconfig(&server, &format!("token={pools_token}"));
    assert_eq!(count_our_tokens(cluster), 1, "an idle Host has no token");
    let of_n1 = served_kubeconfig(
        &server,
        &format!(
            "token={}",
            server_token(cluster, &["--host", "n1.example.com"])
        ),
    );
    let denial =
        |bootstrap: &str, node: &str| obtain_certificate(cluster, bootstrap, node).unwrap_err();

    for other in ["cp", "n2", "free"] {
        assert!(
            denial(&of_n1, other).contains("the token of the Host n1.example.com is not valid for")
        );
    }
    register(
        &obtain_certificate(cluster, &of_n1, "n1.example.com").unwrap(),
        "n1.example.com",
        json!({}),
    );
    fixture.wait_for_annotation("n1.example.com", "pilotlight.dev/joined", "infra");
    // The machine is installed again, and its Node is still there.
    obtain_certificate(cluster, &of_n1, "n1.example.com").unwrap();

    assert!(denial(&of_pool, "cp").contains("there is a Node cp already"));
    assert!(denial(&of_pool, "n2").contains("n2 is a Host's name"));
    let by_naming_a_host = served_kubeconfig(&server, &format!("token={pools_token}&host=n2"));
    assert!(denial(&by_naming_a_host, "n2").contains("n2 is a Host's name"));
    let with_a_name = rcgen::CertificateParams::new(["example.com".to_owned()]).unwrap();
    let request = Request::submit_with(cluster, &of_pool, "free", with_a_name);
    assert!(
        request
            .outcome(cluster)
            .unwrap_err()
            .contains("alternative names")
    );
    // kubeadm encodes a kubelet's request with the same library as the kubelet does.
    let mut kubeadm = Command::new("kubeadm");
    kubeadm
        .args(["certs", "generate-csr", "--config"])
        .arg(cluster.file("kubeadm.yaml"));
    stdout_of(
        kubeadm
            .arg("--cert-dir")
            .arg(cluster.file("pki"))
            .arg("--kubeconfig-dir")
            .arg(cluster.file("pki")),
    );
    let pem = std::fs::read_to_string(cluster.file("pki/kubelet.conf.csr")).unwrap();
    Request::submit_pem(cluster, &of_pool, &pem, String::new())
        .outcome(cluster)
        .unwrap();
    cluster.run(&["delete", "host/n1.example.com"]);
    assert!(denial(&of_n1, "n1.example.com").contains("has no Host n1.example.com"));
    assert_eq!(count_our_tokens(cluster), 2);
    for log in [controller.log(), server.process.log()] {
        assert!(!log.to_lowercase().contains("forbidden"), "{log}");
    }

    // Two requests for one name wait for the controller, and a third comes after another restart.
    let stop = |mut controller: Process| {
        controller.signal(rustix::process::Signal::TERM);
        controller.wait();
    };
    stop(controller);
    let racing = [(); 2].map(|()| Request::submit(cluster, &of_pool, "free"));
    let controller = cluster.installed_controller();
    assert_eq!(
        racing
            .iter()
            .filter(|request| request.outcome(cluster).is_ok())
            .count(),
        1
    );
    stop(controller);
    cluster.run(&["delete", "csr", "--all"]);
    let _controller = cluster.installed_controller();
    assert!(denial(&of_pool, "free").contains("another machine has just been given the name free"));
    assert!(
        cluster
            .run(&["-n", NAMESPACE, "get", "configmaps"])
            .contains("pilotlight-join.free")
    );
}

#[test]
fn tokens_that_cannot_be_published_do_not_pile_up_and_one_in_kubeadms_group_is_replaced() {
    let (fixture, _manager) = kubeadm_fixture(Cluster::with_crds("openshift"), OPENSHIFT);
    let cluster = &fixture.cluster;
    fixture.set_update_policy(json!({"join": {"apiServer": cluster.url()}}));
    let old =
        include_str!("../../tests/fixtures/bootstrap-tokens-1.json").replace("worker", "infra");
    let metadata = json!({"name": "pilotlight-bootstrap-tokens"});
    let data = json!({"tokens": old.replace("2026", "2999")});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
    );
    cluster.run(&[
        "-n",
        "kube-system",
        "create",
        "secret",
        "generic",
        "bootstrap-token-abcdef",
    ]);
    cluster.patch(
        "secret/pilotlight-bootstrap-tokens",
        &json!({"immutable": true}),
    );

    let controller = cluster.controller(&[]);
    controller.wait_for_log("the bootstrap tokens are not up to date");
    eventually("the controller has tried three times", || {
        let audit = std::fs::read_to_string(cluster.file("audit")).unwrap();
        (audit.matches("secrets/pilotlight-bootstrap-tokens").count() >= 3).then_some(())
    });
    assert_eq!(count_our_tokens(cluster), 2, "each pool has one");

    cluster.run(&["delete", "secret/pilotlight-bootstrap-tokens"]);
    let server = Server::start(serve().arg("--kubeconfig").arg(cluster.kubeconfig())).ready();
    let bootstrap = served_kubeconfig(&server, &format!("token={}", server_token(cluster, &[])));
    obtain_certificate(cluster, &bootstrap, "new").unwrap();
    assert_eq!(count_our_tokens(cluster), 2);
}

/// Runs the commands of "From a directory" in `docs/joining.md`.
#[test]
fn the_documented_token_for_a_directory_gets_no_certificate_until_an_operator_approves() {
    let cluster = Cluster::start();
    let _manager = cluster.run_kubeadm_phases();
    let section = include_str!("../../docs/joining.md")
        .split_once("## From a directory")
        .unwrap()
        .1;
    let recipe = section
        .split_once("```sh\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0;
    let directory = tempfile::TempDir::new().unwrap();
    let manifests = directory.path().join("manifests");
    let settings = json!({"join": {"apiServer": cluster.url()}});
    replace(&manifests.join("policy.json"), policy(settings).to_string());
    replace(
        &manifests.join("motd.json"),
        file_config("50-motd", "worker", "/etc/motd", "x").to_string(),
    );
    let mut shell = Command::new("bash");
    shell
        .args(["-euc", &recipe.replace("infra", "worker")])
        .current_dir(&directory);
    stdout_of(
        shell
            .env("KUBECONFIG", cluster.kubeconfig())
            .env("KUBECACHEDIR", cluster.file("cache")),
    );

    let server = Server::of_directory(&manifests);
    let token = stdout_of(
        pilotlight()
            .args(["token", "worker"])
            .current_dir(&server.process.scratch),
    );
    let bootstrap = eventually("a kubeconfig is served", || {
        let reply = server.get(&format!("/config/worker?token={}", token.trim()));
        (reply.status == 200).then(|| file_text(&reply.json(), KUBECONFIG))?
    });
    let request = Request::submit(&cluster, &bootstrap, "new");
    // This is the question that Kubernetes' own approver asks.
    let question = [
        "auth",
        "can-i",
        "create",
        "certificatesigningrequests",
        "--subresource=nodeclient",
    ];
    assert_eq!(
        String::from_utf8_lossy(&kubectl(&request.kubeconfig, &question).stdout).trim(),
        "no"
    );
    cluster.run(&["certificate", "approve", &request.name]);
    request.outcome(&cluster).unwrap();
}
