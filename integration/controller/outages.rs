//! What the controller says and does when the cluster fails it, or its objects do not fit together.

use serde_json::json;

use crate::rig::agents::{LITE, OPENSHIFT, Words};
use crate::rig::kubernetes::Cluster;
use crate::rig::scene::Scene;
use crate::support::eventually;
use crate::support::host::Host;
use crate::support::server::{Server, serve};

#[test]
fn every_outage_of_a_watch_is_logged_and_makes_the_leader_unready() {
    let cluster = Cluster::start();
    cluster.apply_installation(&[], &["apply"]);
    let mut scene = Scene::on(cluster, OPENSHIFT, &[]);
    let controller = scene.cluster.installed_controller();
    let wait_for_readiness = |status, text: &str| {
        eventually(&format!("/readyz gives {status}"), || {
            let reply = controller.admin("/readyz");
            (reply.status == status && reply.text().contains(text)).then_some(())
        })
    };
    scene.target_other_than("");
    let role = "clusterrole/pilotlight-controller";
    let rules = scene.cluster.get(role)["rules"].take();
    let mut fewer = rules.clone();
    fewer.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["hosts"]));
    for outage in 1..=2 {
        // A watch that is open is not authorized again. A change of its CRD ends it.
        scene.cluster.patch(role, &json!({"rules": fewer}));
        let names = json!({"shortNames": [format!("host{outage}")]});
        scene.cluster.patch("crd/hosts.pilotlight.dev", &json!({"spec": {"names": names}}));
        wait_for_readiness(503, "a watch is failing");
        let complaints = controller.log().matches(r#"cannot watch resource "hosts""#).count();
        assert_eq!(complaints, outage, "{}", controller.log());
        scene.cluster.patch(role, &json!({"rules": rules}));
        wait_for_readiness(200, "");
        eventually("the outage is over", || {
            let log = controller.log();
            (log.rfind("Host can be watched again") > log.rfind("cannot watch Host")).then_some(())
        });
    }
    scene.cluster.restart_etcd();
    wait_for_readiness(200, "");
}

#[test]
fn after_etcd_is_restored_the_controller_the_agent_and_the_server_go_on_with_no_restart() {
    let mut scene = Scene::new(OPENSHIFT, &[]);
    scene.set_conduct(json!({"access": "Open"}));
    let (machine, _agent) = scene.join("a", Host::new());
    let _controller = scene.cluster.controller(&[]);
    let server = Server::start(serve().arg("--kubeconfig").arg(scene.cluster.kubeconfig()));
    let first = scene.roll_out_after("");
    scene.cluster.back_up_etcd();

    // The versions get far ahead of the backup's, so that the restored cluster does not soon catch up.
    let padding =
        (0..1000).map(|number| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("p{number}")}}));
    scene.agents.add(padding);
    scene.set_motd("lost");
    let lost = scene.roll_out_after(&first);
    eventually("the server has it", || (server.rendered_name("worker") == lost).then_some(()));
    scene.cluster.restore_etcd();

    scene.set_motd("after");
    machine.wait_for("etc/motd", "after");
    let after = scene.roll_out_after(&first);
    eventually("the server has it", || (server.rendered_name("worker") == after).then_some(()));
}

fn objects_that_belong_to_no_pool_get_one_event_each(words: Words) {
    let scene = Scene::new(words, &[]);
    let cluster = &scene.cluster;
    let mut stray = scene.motd("x");
    stray["metadata"]["name"] = "60-stray".into();
    for role in stray["metadata"]["labels"].as_object_mut().unwrap().values_mut() {
        *role = "workers".into();
    }
    cluster.apply(&stray);
    scene.set_policy("wroker", json!({}));
    let _controller = cluster.controller(&[]);
    assert!(
        scene.event("60-stray", "NotSelected").contains("no pool selects this config; did you mean the role `worker`?")
    );
    assert!(scene.event("wroker", "NoSuchPool").contains("did you mean `worker`?"));

    // Other edits cause further passes. The event of a later slip shows that those are over.
    let first = scene.target_other_than("");
    scene.set_motd("second");
    scene.target_other_than(&first);
    scene.set_policy("later", json!({}));
    scene.event("later", "NoSuchPool");
    let reasons = cluster.run(&["get", "events", "-o", "jsonpath={.items[*].reason}"]);
    assert_eq!(["NotSelected", "NoSuchPool"].map(|reason| reasons.matches(reason).count()), [1, 2], "{reasons}");
}

#[test]
fn objects_that_belong_to_no_pool_get_one_event_each_in_openshifts_dialect() {
    objects_that_belong_to_no_pool_get_one_event_each(OPENSHIFT);
}

#[test]
fn objects_that_belong_to_no_pool_get_one_event_each_in_lites_dialect() {
    objects_that_belong_to_no_pool_get_one_event_each(LITE);
}
