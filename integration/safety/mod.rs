//! Guarded rollouts, with real agents on scratch roots.

mod no_policy;
mod templates;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::fixtures::agents::{Dialect, LITE, OPENSHIFT};
use crate::fixtures::cluster_fixture::{ClusterFixture, condition, target};
use crate::support::fake_root::*;
use crate::support::server::{Process, Server, serve};
use crate::support::{eventually, unwrapped};

/// The pool has proved its first config, and is guarded from then on.
struct Pool {
    nodes: Vec<(FakeRoot, Process)>,
    controller: Process,
    good: String,
    fixture: ClusterFixture,
}

impl Pool {
    fn new(words: Dialect, size: usize, budget: usize, rollout: Value) -> Self {
        let fixture = ClusterFixture::new(words, &[]);
        let budget = json!({"maxUnavailable": budget});
        fixture.cluster.apply(&fixture.pool(
            "worker",
            if fixture.is_lite() {
                json!({"rollout": budget})
            } else {
                budget
            },
        ));
        let nodes = (0..size)
            .map(|number| fixture.join(&format!("n{number}"), FakeRoot::new().with_a_check()))
            .collect();
        let controller = fixture.cluster.controller(&[]);
        let pool = Self {
            nodes,
            controller,
            good: fixture.roll_out_after(""),
            fixture,
        };
        pool.guard(rollout);
        pool.fixture.agents.seen().order.clear();
        pool
    }

    fn guard(&self, rollout: Value) {
        let spec = json!({"reboot": {"strategy": "IfRequired"}, "rollout": with(rollout, json!({"debounceSeconds": 1}))});
        self.fixture.cluster.apply(&policy(spec));
    }

    fn count_nodes_with(&self, text: &str) -> usize {
        self.nodes
            .iter()
            .filter(|(host, _)| host.read("etc/motd") == text)
            .count()
    }

    fn record(&self) -> Value {
        let pool = self.fixture.cluster.get("mcp/worker");
        serde_json::from_str(
            pool["metadata"]["annotations"]["pilotlight.dev/rollout"]
                .as_str()
                .unwrap(),
        )
        .unwrap()
    }

    #[track_caller]
    fn wait_for_rollback(&self) {
        let is_back = |pool: &Value| {
            condition(pool, "RevisionFailed")["status"] == "True"
                && target(pool) == Some(&self.good)
        };
        self.fixture
            .cluster
            .wait_for("mcp/worker", "has gone back", is_back);
        self.fixture.wait_until_finished(&self.good);
        eventually("every node is back", || {
            (self.count_nodes_with("first") == self.nodes.len()).then_some(())
        });
        assert!(
            !self
                .fixture
                .cluster
                .get("nodes")
                .to_string()
                .contains("\"unschedulable\":true")
        );
    }
}

fn one_of_ten(words: Dialect) {
    let rollout = json!({"checks": [healthy()], "canary": {"nodes": 1, "soakSeconds": 1}, "onFailure": "Revert"});
    let pool = Pool::new(words, 10, 10, rollout);
    let fixture = &pool.fixture;
    // This change drains the node, so the rollback must also uncordon it.
    fixture.set_disruptive("/etc/app", "bad");
    pool.wait_for_rollback();
    let touched = fixture.agents.seen().order.clone();
    assert!(touched.len() == 1, "{touched:?}");
    assert!(fixture.was_ever_drained(&touched[0]), "{touched:?}");
    assert!(pool.nodes.iter().all(|(host, _)| !host.has("etc/app")));
    let failed = pool.record()["failure"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    for said in [
        fixture.event("worker", "RevisionFailed"),
        unwrapped(&fixture.cluster.operate(&["status"])),
    ] {
        let parts = [
            &*failed,
            &format!("node {}", touched[0]),
            "check 1 (healthy) has failed",
            "60-more",
        ];
        assert!(parts.iter().all(|part| said.contains(part)), "{said}");
    }
    let series = r#"pilotlight_pool_revision_failed{pool="worker"}"#;
    pool.controller
        .wait_for_metric(series, |value| value == 1.0);
    assert!(
        matches!(fixture.cluster.try_to(&["status", "--wait"]), (1, said) if said.contains("has failed on node"))
    );

    pool.nodes
        .iter()
        .for_each(|(host, _)| host.script("usr/local/bin/healthy", "true"));
    fixture.cluster.operate(&["retry", "worker"]);
    fixture.wait_until_finished(&failed);
    assert!(
        pool.nodes
            .iter()
            .all(|(host, _)| host.read("etc/app") == "bad")
    );
}

#[test]
fn a_config_that_fails_its_check_touches_one_node_of_ten_in_openshifts_dialect() {
    one_of_ten(OPENSHIFT);
}

#[test]
fn a_config_that_fails_its_check_touches_one_node_of_ten_in_lites_dialect() {
    one_of_ten(LITE);
}

#[test]
fn a_soak_survives_a_restart_keeps_new_machines_on_the_proven_config_and_ends_at_a_failing_check() {
    let guard = |seconds: u32| json!({"checks": [healthy()], "canary": {"soakSeconds": seconds}, "onFailure": "Revert"});
    let mut pool = Pool::new(OPENSHIFT, 3, 3, guard(3600));
    let server = Server::start(
        serve()
            .arg("--kubeconfig")
            .arg(pool.fixture.cluster.kubeconfig())
            .args(["--certs-dir", "certs"]),
    )
    .ready();
    pool.fixture.set_motd("second");
    let since = eventually("the soak begins", || {
        pool.record()["soak"]["since"].as_str().map(str::to_owned)
    });
    pool.controller.signal(rustix::process::Signal::TERM);
    pool.controller.wait();
    pool.controller = pool.fixture.cluster.controller(&[]);
    let series = r#"pilotlight_pool_on_canary{pool="worker"}"#;
    pool.controller
        .wait_for_metric(series, |value| value == 1.0);
    assert!(
        pool.fixture
            .cluster
            .operate(&["status"])
            .contains("the canary soaks until")
    );
    assert_eq!(
        (
            pool.record()["soak"]["since"].as_str(),
            pool.count_nodes_with("second")
        ),
        (Some(&*since), 1)
    );
    assert_eq!(server.rendered_name("worker"), pool.good);

    // The way back does not ask the check, which goes on failing.
    let (canary, _) = pool
        .nodes
        .iter()
        .find(|(host, _)| host.read("etc/motd") == "second")
        .unwrap();
    canary.script("usr/local/bin/healthy", "false");
    pool.wait_for_rollback();

    canary.script("usr/local/bin/healthy", "true");
    pool.guard(guard(2));
    pool.fixture.set_motd("third");
    pool.fixture.roll_out_after(&pool.good);
    server.wait_for_file("worker", "/etc/motd", Some("third"));
}

#[test]
fn a_node_that_is_not_ready_after_its_update_rolls_back_and_halts_the_pool() {
    let pool = Pool::new(LITE, 2, 1, json!({"trialSeconds": 20}));
    // A kubelet that has died leaves its Node Ready, and its Lease as it was.
    let lease = |name| json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name, "namespace": "kube-node-lease"}, "spec": {"renewTime": "2026-01-01T00:00:00.000000Z"}});
    ["n0", "n1"]
        .iter()
        .for_each(|name| pool.fixture.cluster.apply(&lease(name)));
    pool.fixture.set_motd("second");
    pool.fixture
        .wait_for_pool_text("worker", "the kubelet had not renewed its Lease");
    assert_eq!(pool.count_nodes_with("first"), 2);

    pool.fixture.set_motd("third");
    pool.fixture
        .wait_for_annotation("n0", "pilotlight.dev/on-trial", "true");
    pool.fixture.set_ready("n0", "False");
    pool.fixture.wait_for_pool_text(
        "worker",
        "at the end of its trial of 20 s, the node was not Ready",
    );
    pool.fixture.set_ready("n0", "True");
    pool.fixture
        .wait_for_pool_text("worker", "the rollout is halted");
    assert!(pool.count_nodes_with("first") == 2);
    assert!(
        pool.fixture
            .agents
            .seen()
            .order
            .iter()
            .all(|name| name == "n0")
    );
}

#[test]
fn a_drain_waits_for_the_window_and_a_cheap_change_does_not() {
    let window = |hours: i64| {
        let start = (Timestamp::now() + hours.hours())
            .strftime("%H:%M")
            .to_string();
        json!({"windows": [{"start": start, "minutes": 120}]})
    };
    let pool = Pool::new(OPENSHIFT, 2, 1, window(3));
    pool.fixture.set_motd("second");
    let second = pool.fixture.roll_out_after(&pool.good);
    pool.fixture.set_disruptive("/etc/app", "x");
    pool.fixture
        .wait_for_pool_text("worker", "the next window opens at ");
    assert!(
        pool.controller
            .metric(r#"pilotlight_pool_window_opens_timestamp_seconds{pool="worker"}"#)
            .unwrap()
            > 1e9
    );
    assert!(
        !pool
            .fixture
            .cluster
            .get("nodes")
            .to_string()
            .contains("\"unschedulable\":true")
    );

    // A cheap change that takes its place does not wait behind it.
    pool.fixture.cluster.run(&["delete", "mc/60-more"]);
    pool.fixture.wait_until_finished(&second);
    pool.fixture.set_disruptive("/etc/app", "x");
    pool.guard(window(-1));
    pool.fixture.roll_out_after(&second);
}
