//! A pool whose rollout state is gone, as it is after a restore without etcd.

use serde_json::json;

use super::ClusterFixture;
use crate::fixtures::agents::{Dialect, LITE, OPENSHIFT};

/// Rolls the first config out, and then deletes all that the controller has stored.
fn cluster_that_has_lost_its_state(words: Dialect) -> (ClusterFixture, String) {
    let fixture = ClusterFixture::new(words, &["a", "b"]);
    let cluster = &fixture.cluster;
    let controller = cluster.controller(&[]);
    let first = fixture.target_other_than("");
    fixture.wait_until_finished(&first);
    drop(controller);

    let rendered_kind = if fixture.is_lite() {
        "renderedmachineconfig"
    } else {
        "machineconfig"
    };
    for object in ["mcp/worker".to_owned(), format!("{rendered_kind}/{first}")] {
        cluster.patch(&object, &json!({"metadata": {"finalizers": null}}));
        cluster.run(&["delete", &object]);
    }
    cluster.run(&["delete", "lease", "--all", "--all-namespaces"]);
    cluster.apply(&fixture.pool("worker", json!({})));
    fixture.agents.seen().order.clear();
    (fixture, first)
}

#[test]
fn configs_that_the_nodes_do_not_run_wait_for_a_resume() {
    for words in [OPENSHIFT, LITE] {
        let (fixture, first) = cluster_that_has_lost_its_state(words);
        let cluster = &fixture.cluster;
        fixture.set_motd("undone");
        let _controller = cluster.controller(&[]);
        let second = fixture.target_other_than(&first);

        fixture.wait_for_pool_text("worker", "the pool is paused, and 2 of 2 nodes wait");
        assert!(fixture.event("worker", "UnknownRevision").contains(&first));
        assert!(cluster.operate(&["status"]).contains("has paused itself"));
        assert!(fixture.agents.seen().order.is_empty());

        cluster.operate(&["resume", "worker"]);
        fixture.wait_until_finished(&second);
    }
}

#[test]
fn the_configs_that_the_nodes_run_cause_no_pause() {
    let (fixture, first) = cluster_that_has_lost_its_state(OPENSHIFT);
    let _controller = fixture.cluster.controller(&[]);
    fixture.wait_until_finished(&first);
    assert!(fixture.agents.seen().order.is_empty());

    fixture.set_motd("second");
    fixture.wait_until_finished(&fixture.target_other_than(&first));
}
