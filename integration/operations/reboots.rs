//! Requested reboots, OS updates and maintenance.

use serde_json::json;

use super::{NAMES, Pool, start_agent};
use crate::fixtures::agents::{Dialect, LITE, OPENSHIFT};
use crate::support::{eventually, refusal_of};

impl Pool {
    /// Waits until one agent is rebooting for `cause`, calls `meanwhile`, and makes that reboot.
    fn make_next_reboot(&mut self, cause: &str, meanwhile: impl FnOnce(&mut Self)) -> usize {
        let line = format!("rebooting {cause}");
        let index = eventually(&line, || {
            let mut agents = self.nodes.iter().map(|(_, agent)| agent);
            agents.position(|agent| agent.log().contains(&line))
        });
        assert!(self.is_cordoned(NAMES[index]));
        meanwhile(self);
        let (root, agent) = self.nodes.remove(index);
        drop(agent);
        root.boot();
        let agent = start_agent(&self.fixture.cluster, NAMES[index], &root);
        self.nodes.insert(index, (root, agent));
        index
    }
}

fn each_node_reboots_once_within_the_budget(words: Dialect) {
    let mut pool = Pool::new(words);
    pool.run("pause worker");
    let mut command = pool.start("reboot --pool worker --wait");
    command.wait_for_log("the pool is paused");
    assert_eq!(pool.fixture.agents.seen().order, [""; 0]);
    pool.run("resume worker");
    pool.make_next_reboot("as requested", Pool::restart_controller);
    pool.make_next_reboot("as requested", |_| {});
    pool.make_next_reboot("as requested", |_| {});
    assert!(command.wait().success());

    // A request that waits behind someone's cordon can be cancelled.
    pool.fixture.cluster.run(&["cordon", "a"]);
    pool.run("reboot b");
    pool.fixture
        .wait_for_annotation("b", "pilotlight.dev/wanted-reboot", "requested");
    pool.run("reboot b --cancel");
    pool.fixture.cluster.run(&["uncordon", "a"]);

    pool.nodes[2].0.write("run/reboot-required", "");
    let coordinate = |strategy: &str| {
        let reboot = json!({"strategy": strategy, "minIntervalSeconds": 0});
        if pool.fixture.is_lite() {
            let patch = json!({"spec": {"reboot": reboot}});
            pool.fixture.cluster.patch("mcp/worker", &patch);
        }
        let policy = json!({"reboot": reboot, "osUpdates": "Coordinated"});
        pool.fixture.set_update_policy(policy);
    };
    coordinate("Never");
    pool.nodes[2].1.wait_for_log("is ready, and is not booted");
    coordinate("IfRequired");
    pool.make_next_reboot("for an OS update", |_| {});
    pool.wait_for_cordon("c", false);
    let seen = pool.fixture.agents.seen();
    let mut rebooted = seen.order[..3].to_vec();
    rebooted.sort();
    assert_eq!(rebooted, NAMES);
    assert_eq!(seen.order[3..], ["a", "c"]);
    assert_eq!(seen.max_unavailable, 1);
    drop(seen);

    pool.nodes[0].0.write("run/ostree-live", "");
    let mut command = pool.start("reboot a --wait");
    command.wait_for_log("a: its agent refuses");
    assert_eq!(command.wait().code(), Some(1));
    assert!(pool.run("status").contains("refuses the requested reboot"));

    pool.fixture.cluster.run(&["delete", "host/b"]);
    let refusal = refusal_of(&mut pool.command("hosts maintain b"));
    assert!(refusal.contains("the Node b has no Host"), "{refusal}");
}

#[test]
fn each_node_reboots_once_within_the_budget_in_openshifts_dialect() {
    each_node_reboots_once_within_the_budget(OPENSHIFT);
}

#[test]
fn each_node_reboots_once_within_the_budget_in_lites_dialect() {
    each_node_reboots_once_within_the_budget(LITE);
}

#[test]
fn the_pool_goes_on_without_a_node_in_maintenance_which_catches_up_before_it_takes_work() {
    let mut pool = Pool::new(OPENSHIFT);
    let cluster = &pool.fixture.cluster;

    // A cordon holds up no change that needs no drain.
    cluster.run(&["cordon", "a"]);
    pool.fixture.set_motd("second");
    for (root, _) in &pool.nodes[1..] {
        root.wait_for("etc/motd", "second");
    }
    cluster.run(&["uncordon", "a"]);
    pool.target = pool.fixture.roll_out_after(&pool.target);

    pool.fixture.add_pod("web", json!({}));
    let mut command = pool.start("hosts maintain a");
    command.wait_for_log("default/web");
    cluster.run(&["delete", "pod/web", "--force", "--grace-period=0"]);
    assert!(command.wait().success());
    assert!(cluster.run(&["get", "hosts"]).contains("maintenance"));
    assert!(refusal_of(&mut pool.command("reboot a")).contains("in maintenance"));
    pool.fixture.set_ready("a", "False");

    pool.fixture.set_motd("third");
    pool.run("status --wait --timeout 1m");
    pool.run("reboot b");
    assert_eq!(pool.make_next_reboot("as requested", |_| {}), 1);
    pool.wait_for_cordon("b", false);
    assert_eq!(pool.nodes[0].0.read("etc/motd"), "second");

    pool.run("hosts maintain a --done");
    pool.fixture.set_ready("a", "True");
    pool.wait_for_cordon("a", false);
    assert_eq!(pool.nodes[0].0.read("etc/motd"), "third");
}
