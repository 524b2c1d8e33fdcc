//! What brings a node back, or keeps it in service, with no policy that asks for it.

use serde_json::{Value, json};

use crate::rig::agents::{LITE, OPENSHIFT, Words};
use crate::rig::scene::{Scene, condition, target};
use crate::support::host::*;
use crate::support::server::{Process, Server, serve};
use crate::support::{eventually, machine_config, pilotlight};

fn wait_for_condition(scene: &Scene, kind: &str, message: &str) {
    scene
        .cluster
        .wait_for("mcp/worker", &format!("has {kind}: {message}"), |pool| {
            let found = condition(pool, kind);
            found["message"] == message
                && found["status"] == if message.is_empty() { "False" } else { "True" }
        });
}

fn is_cordoned(scene: &Scene, node: &str) -> bool {
    scene.cluster.get(&format!("node/{node}"))["spec"]["unschedulable"] == true
}

/// An agent whose kubeconfig is a file of its machine, so that a config can cut it off.
fn agent_with_own_kubeconfig(host: &Host) -> Process {
    let mut command = pilotlight();
    command
        .args([
            "agent",
            "--admin-listen=127.0.0.1:0",
            "--node=a",
            "--kubeconfig",
        ])
        .arg(host.path("etc/uplink"));
    Process::start(command.arg("--root").arg(host.path("")))
}

fn a_node_that_is_cut_off_rolls_back(words: Words) {
    let scene = Scene::new(words, &["other"]);
    // A kubelet that never renews its Lease must hold up nothing here.
    let metadata = json!({"name": "a", "namespace": "kube-node-lease"});
    let lease = json!({"renewTime": "2026-01-01T00:00:00.000000Z"});
    scene
        .cluster
        .apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": lease}));
    let host = Host::new();
    host.write(
        "etc/uplink",
        &scene.cluster.run(&["config", "view", "--raw", "--flatten"]),
    );
    scene.add_node("a", json!({}));
    let agent = agent_with_own_kubeconfig(&host);
    let _controller = scene.cluster.controller(&[]);
    let first = scene.roll_out_after("");
    // In Lite's dialect, a plain file costs nothing.
    let set = |path: &str, text: &str| match scene.is_lite() {
        true => scene.cluster.apply(&lite_config(
            "60-more",
            json!({"files": [{"path": path, "content": text}]}),
        )),
        false => scene.set_disruptive(path, text),
    };
    set("/etc/app", "harmless");
    scene.roll_out_after(&first);

    set("/etc/uplink", "spoilt");
    assert_eq!(host.wait_for_trial()["seconds"], 1200);
    drop(agent);
    host.let_the_trial_run_out();
    assert_eq!(host.read("etc/app"), "harmless");
    let _agent = agent_with_own_kubeconfig(&host);
    let pool = scene.wait_until_it_says("worker", "the server had not been reached; it was undone");
    assert_eq!(condition(&pool, "RevisionFailed")["status"], "False");
    eventually("the node serves again", || {
        (!is_cordoned(&scene, "a")).then_some(())
    });
}

#[test]
fn a_node_that_is_cut_off_rolls_back_in_openshifts_dialect() {
    a_node_that_is_cut_off_rolls_back(OPENSHIFT);
}

#[test]
fn a_node_that_is_cut_off_rolls_back_in_lites_dialect() {
    a_node_that_is_cut_off_rolls_back(LITE);
}

fn a_reboot_that_is_left_to_the_operator(words: Words) {
    let scene = Scene::new(words, &[]);
    if !scene.is_lite() {
        scene.set_conduct(json!({"reboot": {"strategy": "Never"}}));
    }
    let names = ["a", "b"];
    let nodes = names.map(|name| scene.join(name, Host::new()));
    nodes.iter().for_each(|(host, _)| host.boot());
    let _controller = scene.cluster.controller(&[]);
    scene.roll_out_after("");
    let force = if scene.is_lite() {
        "mco.in-cloud.io/force-reboot"
    } else {
        "pilotlight.dev/force-reboot"
    };

    scene.set_disruptive("/etc/app", "x");
    wait_for_condition(&scene, "RebootPending", "a reboot is pending on nodes a, b");
    scene.set_motd("later");
    nodes
        .iter()
        .for_each(|(host, _)| host.wait_for("etc/motd", "later"));
    let latest = scene.target_other_than("");
    for name in names {
        scene.wait_for_annotation(name, words.current, &latest);
        assert!(!scene.was_ever_drained(name));
    }
    wait_for_condition(&scene, "RebootPending", "a reboot is pending on nodes a, b");
    assert!(
        scene
            .cluster
            .operate(&["status"])
            .contains("a reboot is pending; reboot the node")
    );
    let manifests = Host::new();
    manifests.add(&scene.motd("later"));
    let plan = |flags: &[&str]| {
        scene
            .cluster
            .try_to(&[&["plan", manifests.manifests().to_str().unwrap()], flags].concat())
            .1
    };
    let removal = plan(&["--prune"]);
    assert!(removal.contains("no node is drained for it"), "{removal}");
    assert!(removal.contains("with 0 reboots"), "{removal}");
    let planned = plan(&[]);
    assert!(
        planned.contains("in pool worker, a reboot is pending on nodes a, b"),
        "{planned}"
    );

    // Both are told at once, and the budget of one lets them go in turn.
    names
        .iter()
        .for_each(|name| scene.annotate(name, json!({force: "true"})));
    for name in names {
        scene.wait_for_annotation(name, words.request, "drain-");
    }
    let mut left = Vec::from_iter(names.iter().zip(&nodes));
    while !left.is_empty() {
        let is_rebooting =
            |(_, (host, _)): &(_, &(Host, Process))| host.journal()["hasAskedForReboot"] == true;
        let (name, (host, _)) = left.remove(eventually("a node reboots", || {
            left.iter().position(is_rebooting)
        }));
        assert!(is_cordoned(&scene, name));
        assert!(left.iter().all(|(other, _)| !is_cordoned(&scene, other)));
        host.boot();
    }
    scene.wait_until_finished(&latest);
    wait_for_condition(&scene, "RebootPending", "");
    eventually("both serve again", || {
        names
            .iter()
            .all(|name| !is_cordoned(&scene, name))
            .then_some(())
    });
    assert_eq!(scene.agents.seen().most_out, 1);
}

#[test]
fn a_reboot_that_is_left_to_the_operator_drains_nothing_until_it_is_forced_in_openshifts_dialect() {
    a_reboot_that_is_left_to_the_operator(OPENSHIFT);
}

#[test]
fn a_reboot_that_is_left_to_the_operator_drains_nothing_until_it_is_forced_in_lites_dialect() {
    a_reboot_that_is_left_to_the_operator(LITE);
}

#[test]
fn a_revision_that_fails_after_a_reboot_by_hand_is_rolled_back_and_not_written_again() {
    let scene = Scene::new(LITE, &[]);
    let (host, agent) = scene.join("a", Host::new().with_a_check());
    host.boot();
    let _controller = scene.cluster.controller(&[]);
    let first = scene.roll_out_after("");
    scene.set_policy(
        "worker",
        json!({"debounceSeconds": 0, "checks": [healthy()]}),
    );
    scene.set_disruptive("/etc/app", "bad");
    wait_for_condition(&scene, "RebootPending", "a reboot is pending on node a");
    drop(agent);
    host.boot();
    let _agent = scene.agent("a", &host);
    scene.wait_for_annotation("a", LITE.current, &first);
    assert!(!host.has("etc/app"));
    host.boot();
    scene.wait_until_it_says("worker", "has failed on node a");
    assert!(!host.has("etc/app"));
}

fn with_no_proven_revision(words: Words) {
    let scene = Scene::new(words, &[]);
    let canary = json!({"soakSeconds": 3600});
    let rollout = json!({"debounceSeconds": 0, "checks": [healthy()], "canary": canary, "onFailure": "Revert"});
    scene.set_policy("worker", rollout);
    let (host, _agent) = scene.join("a", Host::new().with_a_check());
    let _controller = scene.cluster.controller(&[]);
    let first = scene.target_other_than("");
    scene.wait_until_it_says("worker", "the canary soaks until");

    scene.set_motd("second");
    let second = scene.target_other_than(&first);
    scene.wait_for_annotation("a", words.current, &second);
    scene
        .cluster
        .wait_for("mcp/worker", "counts the canary", |pool| {
            pool["status"]["updatedMachineCount"] == 1
        });
    let mut command = serve();
    command
        .arg("--kubeconfig")
        .arg(scene.cluster.kubeconfig())
        .args(["--certs-dir", "certs"]);
    assert_eq!(
        Server::start(&mut command).ready().rendered_name("worker"),
        first
    );

    host.script("usr/local/bin/healthy", "false");
    scene
        .cluster
        .wait_for("mcp/worker", "has gone back", |pool: &Value| {
            target(pool) == Some(&first)
        });
    host.wait_for("etc/motd", "first");
}

#[test]
fn with_no_proven_revision_a_pool_falls_back_on_what_its_nodes_ran_in_openshifts_dialect() {
    with_no_proven_revision(OPENSHIFT);
}

#[test]
fn with_no_proven_revision_a_pool_falls_back_on_what_its_nodes_ran_in_lites_dialect() {
    with_no_proven_revision(LITE);
}

#[test]
fn a_change_that_a_node_owes_shows_in_the_pools_status_until_it_is_made() {
    let scene = Scene::new(OPENSHIFT, &[]);
    let (host, _agent) = scene.join("a", Host::new());
    host.write("home/core/.ssh", "a file");
    let users = json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["k"]}]}});
    scene
        .cluster
        .apply(&machine_config("60-keys", "worker", spec(users)));
    let _controller = scene.cluster.controller(&[]);
    scene.roll_out_after("");
    let pool = scene.wait_until_it_says(
        "worker",
        "node a still owes a change: the keys of user `core`",
    );
    assert_eq!(condition(&pool, "ChangesOwed")["status"], "True");
    assert!(
        scene
            .cluster
            .operate(&["status"])
            .contains("a change is still owed")
    );
    std::fs::remove_file(host.path("home/core/.ssh")).unwrap();
    wait_for_condition(&scene, "ChangesOwed", "");
    assert_eq!(
        host.read("home/core/.ssh/authorized_keys.d/ignition"),
        "k\n"
    );
}
