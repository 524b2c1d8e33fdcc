//! Secrets in a cluster, with real agents, a controller and a server under the roles of `install`.

use super::grants::{NODES, assert_forbidden, identities, pod_agent};
use super::*;

/// Every value starts with this, so that a leak of any is found.
const MARKED: &str = "hunter2hunter2";

fn set_secret(cluster: &Cluster, name: &str, value: &str) {
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    let data = json!({"key": format!("{MARKED}-{value}"), "unused": MARKED});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
    );
}

fn secret_file(path: &str, reference: &str) -> Value {
    json!({"path": path, "contents": {"source": format!("secret:{reference}")}})
}

/// Returns the names of the copies of a NAME/KEY.
fn copies_of(cluster: &Cluster, reference: &str) -> Vec<String> {
    let listed = cluster.run(&["-n", NODES, "get", "secrets", "-o", "json"]);
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let all = listed["items"].as_array().unwrap().iter();
    all.map(|copy| &copy["metadata"])
        .filter(|metadata| metadata["annotations"]["pilotlight.dev/copy-of"] == reference)
        .map(|metadata| format!("secret/{}", metadata["name"].as_str().unwrap()))
        .collect()
}

#[test]
fn each_node_gets_its_own_secrets_and_a_new_value_rolls_out() {
    let fixture = installed(OPENSHIFT, &[], &[]);
    let cluster = &fixture.cluster;
    let machines = [FakeRoot::new(), FakeRoot::new()];
    for name in ["a", "b"] {
        cluster.apply(&host(name, json!({})));
        fixture.add_node(name, json!({}));
    }
    let rules = ["/etc/hostname", "/etc/auth", "/etc/wg.key"];
    let rules = rules.map(|path| json!({"path": path, "action": "None"}));
    fixture.set_update_policy(json!({"disruption": rules}));
    let agents = [("a", &machines[0]), ("b", &machines[1])];
    let agents = agents.map(|(name, machine)| pod_agent(cluster, name, machine));
    let controller = cluster.installed_controller();
    let plain = fixture.roll_out_after("");

    // A pool keeps its target while a secret that all of its nodes need is missing.
    let keys = files([
        secret_file("/etc/auth", "pull/key"),
        secret_file("/etc/wg.key", "wg-{host}/key"),
    ]);
    let keys = machine_config("60-keys", "worker", keys);
    set_secret(cluster, "wg-a", "a");
    cluster.apply(&keys);
    let pool = fixture.wait_for_pool_text("worker", "the secret pull/key is missing");
    assert_eq!(target(&pool), Some(&*plain));

    // A Host's missing secret holds its node alone.
    set_secret(cluster, "pull", "first");
    machines[0].wait_for("etc/wg.key", &format!("{MARKED}-a"));
    assert_eq!(machines[0].mode("etc/wg.key"), 0o600);
    eventually("status names the secret", || {
        let status = cluster.operate(&["status", "-o", "json"]);
        status
            .contains("the secret wg-b/key is missing")
            .then_some(())
    });
    assert!(!machines[1].has("etc/auth"));
    set_secret(cluster, "wg-b", "b");
    machines[1].wait_for("etc/wg.key", &format!("{MARKED}-b"));
    cluster.operate(&["status", "--wait"]);

    let [shared, of_a, of_b] = ["pull/key", "wg-a/key", "wg-b/key"]
        .map(|reference| copies_of(cluster, reference).remove(0));
    assert_eq!(copies_of(cluster, "pull/unused"), [""; 0]);
    let credentials = identities(cluster, "a");
    for kubeconfig in &credentials[1..] {
        for copy in [&shared, &of_a] {
            assert!(cluster.attempt(kubeconfig, &["-n", NODES, "get", copy]).0);
        }
    }
    assert_forbidden(cluster, &credentials[..1], &["-n", NODES, "get", &shared]);
    assert_forbidden(cluster, &credentials, &["-n", NODES, "get", &of_b]);
    assert_forbidden(cluster, &credentials, &["-n", NODES, "get", "secrets"]);
    assert_forbidden(
        cluster,
        &credentials,
        &["-n", NAMESPACE, "get", "secret/wg-a"],
    );

    // `plan` knows the marks, and the server gives a new machine what the node runs.
    let manifest = save(&cluster.file("planned"), &keys);
    let planned = cluster.operate(&["plan", manifest.to_str().unwrap(), "-o", "json"]);
    let plan: Value = serde_json::from_str(&planned).unwrap();
    for pool in plan["pools"].as_array().unwrap() {
        assert_eq!(pool["from"], pool["to"], "{plan}");
        assert_eq!(pool["nodes"], json!([]), "{plan}");
    }
    let server = cluster.installed_server(&[]);
    let token = cluster.operate(&["token", "worker", "--host=a"]);
    let path = format!("/config/worker?token={}", token.trim());
    server.wait_for_status(&path, 200);
    let config = server.get(&path).json();
    assert_eq!(
        file_text(&config, "/etc/wg.key"),
        Some(format!("{MARKED}-a"))
    );
    let part =
        cluster.get("node/a")["metadata"]["annotations"]["pilotlight.dev/current-host-part"].take();
    let record = file_text(&config, "/etc/pilotlight/host.json").unwrap();
    assert!(record.contains(part.as_str().unwrap()), "{record}");

    fixture.agents.seen().order.clear();
    set_secret(cluster, "wg-a", "second");
    machines[0].wait_for("etc/wg.key", &format!("{MARKED}-second"));
    cluster.operate(&["status", "--wait"]);
    assert_eq!(fixture.agents.seen().order, ["a"]);
    eventually("the old value's copy is deleted", || {
        (!copies_of(cluster, "wg-a/key").contains(&of_a)).then_some(())
    });

    // An undo brings the earlier value back, though its Secret no longer has it.
    set_secret(cluster, "pull", "second");
    for machine in &machines {
        machine.wait_for("etc/auth", &format!("{MARKED}-second"));
    }
    cluster.operate(&["status", "--wait"]);
    cluster.operate(&["undo", "worker"]);
    for machine in &machines {
        machine.wait_for("etc/auth", &format!("{MARKED}-first"));
    }

    let kinds = "mc,mcp,hosts,hostparts,nodes,events,configmaps";
    let mut said = cluster.run(&["get", "-A", kinds, "-o", "json"]) + &planned;
    for process in agents.iter().chain([&controller, &server.process]) {
        said += &process.log();
    }
    assert!(!said.contains(MARKED) && !said.contains("aHVudGVyMmh1bnRl"));
    for agent in &agents {
        let failures = agent.metric("pilotlight_agent_update_failures_total");
        assert_eq!(failures, Some(0.0), "{}", agent.log());
    }
}

#[test]
fn no_config_gets_a_secret_that_opens_the_cluster_or_a_bmc() {
    let fixture = installed(OPENSHIFT, &[], &[]);
    let cluster = &fixture.cluster;
    for name in ["rack-bmc", "ordinary"] {
        set_secret(cluster, name, name);
    }
    for (name, kind) in [
        ("account", "kubernetes.io/service-account-token"),
        ("joining", "bootstrap.kubernetes.io/token"),
    ] {
        let annotations = json!({"kubernetes.io/service-account.name": "default"});
        let metadata = json!({"name": name, "namespace": NAMESPACE, "annotations": annotations});
        cluster.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata,
            "type": kind, "stringData": {"key": MARKED},
        }));
    }
    let bmc = json!({"address": "redfish://127.0.0.1:1", "credentialsName": "rack-bmc"});
    cluster.apply(&host("with-a-bmc", json!({"bmc": bmc})));
    let refused = ["rack-bmc", "account", "joining"];
    for name in refused.into_iter().chain(["ordinary"]) {
        let file = secret_file("/etc/key", &format!("{name}/key"));
        cluster.apply(&host(name, files([file])));
    }
    let _controller = cluster.installed_controller();
    let server = cluster.installed_server(&[]);
    let path_for = |host: &str| {
        let token = cluster.operate(&["token", "worker", "--host", host]);
        format!("/config/worker?token={}", token.trim())
    };

    server.wait_for_status(&path_for("ordinary"), 200);
    for name in refused {
        assert_eq!(server.get(&path_for(name)).status, 503, "{name}");
        assert_eq!(copies_of(cluster, &format!("{name}/key")), [""; 0]);
    }
}

#[test]
fn a_pool_says_why_a_secret_that_exists_cannot_be_used() {
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let cluster = &fixture.cluster;
    cluster.run(&[
        "create",
        "secret",
        "generic",
        "pull",
        "--from-literal=key=a",
    ]);
    let keys = files([secret_file("/etc/auth", "pull/key")]);
    cluster.apply(&machine_config("60-keys", "worker", keys));
    let _controller = cluster.controller(&[]);
    let cause = "or the controller cannot use it: cannot copy secrets to the namespace";
    fixture.wait_for_pool_text("worker", cause);
    cluster.run(&["create", "namespace", NODES]);
    fixture.target_other_than("");
}
