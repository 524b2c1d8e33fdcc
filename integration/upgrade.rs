//! Everything that the first release stored still opens, and no machine is updated for the upgrade.
//!
//! That release's own binary wrote `tests/fixtures/release-1`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::fixtures::agents::{Agents, MANUAL, OPENSHIFT};
use crate::fixtures::cluster_fixture::{ClusterFixture, condition};
use crate::fixtures::kubernetes::Cluster;
use crate::support::fake_root::*;
use crate::support::*;

const RENDERED: &str = "rendered-worker-486033b1ade83ed8b3556998206fdca7";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/release-1")
        .join(name)
}

fn copy(name: &str, to: &Path) {
    stdout_of(Command::new("cp").arg("-rT").arg(fixture(name)).arg(to));
}

/// A machine as that release's agent left it.
fn released_machine() -> FakeRoot {
    let machine = FakeRoot::new();
    copy("agent", &machine.path(STATE));
    machine.write("etc/motd", "first");
    machine.write("etc/hostname", "worker-7\n");
    machine
}

/// Creates the stored objects with their statuses. The API server gives each a new uid, which the others must name.
fn restore(cluster: &Cluster) {
    let mut text = fs::read_to_string(fixture("cluster.json")).unwrap();
    for index in 0..serde_json::from_str::<Vec<Value>>(&text).unwrap().len() {
        let read = |text: &str| serde_json::from_str::<Value>(text).unwrap()[index].take();
        let mut object = read(&text);
        let old_uid = object["metadata"]
            .as_object_mut()
            .unwrap()
            .remove("uid")
            .unwrap();
        let name = format!(
            "{}/{}",
            object["kind"].as_str().unwrap(),
            object["metadata"]["name"].as_str().unwrap()
        );
        cluster.apply(&object);
        text = text.replace(
            old_uid.as_str().unwrap(),
            cluster.get(&name)["metadata"]["uid"].as_str().unwrap(),
        );
        if let Some(status) = read(&text).get("status") {
            cluster.patch(&name, &json!({"status": status}));
        }
    }
}

#[test]
fn a_directorys_state_keys_and_tokens_still_work() {
    let site = released_machine();
    for name in ["manifests", "state", "certs"] {
        copy(name, &site.scratch.path().join(name));
    }
    let token = |name: &str| {
        fs::read_to_string(fixture(&format!("tokens/{name}.token")))
            .unwrap()
            .trim()
            .to_owned()
    };
    let set_install_time = |time: &str| {
        let mut state: Value =
            serde_json::from_slice(&fs::read(fixture("state/hosts/worker-7.json")).unwrap())
                .unwrap();
        state["install"]["since"] = time.into();
        replace(
            &site.path("../state/hosts/worker-7.json"),
            state.to_string(),
        );
    };
    let server = site.serve_with_defaults();
    let config_with = |name: &str| server.get(&format!("/config/worker?token={}", token(name)));

    let record = file_text(
        &config_with("pool").json(),
        "/etc/pilotlight/provisioned.json",
    )
    .unwrap();
    assert!(record.contains(RENDERED), "{record}");
    // An install that has waited longer for its first boot shows as stuck.
    set_install_time(&jiff::Timestamp::now().to_string());
    let listed: Value = serde_json::from_str(&site.operate(&["hosts", "-o", "json"])).unwrap();
    assert_eq!(listed["hosts"][0]["stage"], "installed");
    assert_eq!(listed["hosts"][0]["address"], "127.0.0.1");
    assert_eq!(listed["slots"]["worker"][0]["name"], "worker-7");

    // That release's install tokens have no end of their own.
    assert_eq!(config_with("install").status, 200);
    set_install_time("2020-01-01T00:00:00Z");
    assert_eq!(config_with("install").status, 401);

    let stamps = site.stamps();
    let mut converge = pilotlight();
    converge
        .args([
            "converge",
            &server.url(),
            "--token",
            &token("converge"),
            "--ca",
        ])
        .arg(&server.authority);
    stdout_of(converge.arg("--root").arg(site.path("")));
    assert_eq!(site.written_since(&stamps), [""; 0]);

    site.operate(&["token", "worker", "--host", "worker-7", "--revoke"]);
    server.wait_for_status(
        &format!("/converge/worker?token={}", token("converge")),
        401,
    );
    assert_eq!(config_with("pool").status, 200);
}

#[test]
fn a_clusters_objects_and_its_agents_state_still_work() {
    let cluster = Cluster::with_crds("openshift");
    restore(&cluster);
    let mut status = cluster.get("host/worker-7")["status"].take();
    status["install"]["since"] = "2020-01-01T00:00:00Z".into();
    cluster.patch("host/worker-7", &json!({"status": status}));
    let fixture = ClusterFixture {
        agents: Agents::start(&cluster, OPENSHIFT),
        words: OPENSHIFT,
        cluster,
    };
    let cluster = &fixture.cluster;
    cluster.run(&["label", "node/worker-7", &format!("{MANUAL}=")]);
    let machine = released_machine();
    let stamps = machine.stamps();
    let history =
        || cluster.get("mcp/worker")["metadata"]["annotations"]["pilotlight.dev/rollout"].take();
    let history_before = history();

    let _controller = cluster.controller(&[]);
    let _agent = fixture.agent("worker-7", &machine);
    let master = fixture.wait_for_pool_text("master", "the pool selects no MachineConfig");
    assert_eq!(condition(&master, "Degraded")["status"], "False");
    // Only this release writes that condition.
    fixture.wait_for_pool_text("worker", "RebootPending");
    fixture.wait_until_finished(RENDERED);
    assert_eq!(history(), history_before);
    assert_eq!(machine.written_since(&stamps), [""; 0]);
    assert_eq!(fixture.agents.seen().max_unavailable, 0);
    let hosts = stdout_of(
        pilotlight()
            .arg("hosts")
            .arg("--kubeconfig")
            .arg(cluster.kubeconfig()),
    );
    assert!(hosts.contains(" expired "), "{hosts}");

    cluster.patch(
        "mc/50-motd",
        &json!({"spec": {"config": {"storage": null}}}),
    );
    machine.wait_for("etc/motd", "the image's own\n");
}
