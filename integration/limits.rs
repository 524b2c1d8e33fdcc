//! The limits that take a minute, or thousands of objects, to pass.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use crate::fixtures::agents::OPENSHIFT;
use crate::fixtures::installed::NAMESPACE;
use crate::fixtures::kubernetes::Cluster;
use crate::install::installed;
use crate::join::tokens::kubeadm_fixture;
use crate::support::fake_root::{FakeRoot, file, files};
use crate::support::site::{host, worker_7};
use crate::support::{PATIENCE_SECONDS, client, eventually, machine_config, replace};

fn create_all(cluster: &Cluster, objects: impl Iterator<Item = Value>) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
    let path = cluster.file("list.json");
    replace(&path, list.to_string());
    cluster.run(&["create", "--validate=false", "-f", path.to_str().unwrap()]);
}

/// Returns the text under one key of a ConfigMap or Secret, if both exist.
fn data_of(cluster: &Cluster, namespace: &str, object: &str, key: &str) -> Option<String> {
    let output = cluster.output(&["-n", namespace, "get", object, "-o", "json"]);
    let object: Value = serde_json::from_slice(&output.stdout).ok()?;
    Some(object["data"][key].as_str()?.to_owned())
}

#[test]
fn secrets_whose_marks_do_not_fit_count_as_missing_and_earlier_ones_keep_working() {
    PATIENCE_SECONDS.store(300, Relaxed);
    let fixture = installed(OPENSHIFT, &[], &[]);
    let cluster = &fixture.cluster;
    // With names this long, 18 Hosts' secrets fit and 20 Hosts' do not.
    let prefix = "s".repeat(240);
    let key = |number: usize| format!("{number:0250}");
    let secret_of = |host: usize, value: &str| {
        let data = Map::from_iter((0..100).map(|number| (key(number), json!(value))));
        let metadata = json!({"name": format!("{prefix}-h{host:02}"), "namespace": NAMESPACE});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
    };
    let entries = (0..100).map(|number| {
        let source = format!("secret:{prefix}-{{host}}/{}", key(number));
        json!({"path": format!("/etc/key-{number}"), "contents": {"source": source}})
    });
    let config = machine_config("60-keys", "worker", files(Vec::from_iter(entries)));
    cluster.apply(&config);
    let hosts = (0..20).map(|number| host(&format!("h{number:02}"), json!({})));
    create_all(cluster, hosts);
    create_all(cluster, (2..20).map(|host| secret_of(host, "first")));
    let marks = || {
        let map = "configmap/pilotlight-secret-marks";
        let text = data_of(cluster, "pilotlight-nodes", map, "marks")?;
        let mut stored: Value = serde_json::from_str(&text).unwrap();
        serde_json::from_value::<Map<String, Value>>(stored["marks"].take()).ok()
    };
    let controller = cluster.installed_controller();
    let earlier = eventually("the first secrets have marks", || {
        marks().filter(|marks| marks.len() == 1800)
    });

    create_all(cluster, (0..2).map(|host| secret_of(host, "first")));
    controller.wait_for_log("of them count as missing");
    cluster.apply(&secret_of(19, "second"));
    let rotated = format!("{prefix}-h19/{}", key(99));
    let later = eventually("the new value has a mark", || {
        marks().filter(|marks| marks[&rotated] != earlier[&rotated])
    });
    assert!((1900..2000).contains(&later.len()), "{}", later.len());
    assert!(earlier.keys().all(|key| later.contains_key(key)));
}

#[test]
fn the_3001st_host_waits_for_its_join_token() {
    PATIENCE_SECONDS.store(300, Relaxed);
    let (fixture, _manager) = kubeadm_fixture(Cluster::with_crds("openshift"), OPENSHIFT);
    let cluster = &fixture.cluster;
    // The names are as long as a Host's may be.
    let names = Vec::from_iter((0..3001).map(|number| format!("h{number:062}")));
    let hosts = names
        .iter()
        .map(|name| host(name, json!({"pool": "infra"})));
    create_all(cluster, hosts);
    let requests = Map::from_iter(names.iter().map(|name| (name.clone(), json!(""))));
    let metadata = json!({"name": "pilotlight-bootstrap-requests"});
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": requests});
    create_all(cluster, [map].into_iter());

    let _controller = cluster.controller(&[]);
    let waiting = cluster.wait_for(
        "configmap/pilotlight-bootstrap-requests",
        "has one request left",
        |map| map["data"].as_object().is_none_or(|data| data.len() <= 1),
    );
    assert_eq!(waiting["data"], json!({&names[3000]: ""}));
    let published = cluster.get("secret/pilotlight-bootstrap-tokens");
    let published = STANDARD.decode(published["data"]["tokens"].as_str().unwrap());
    let published: Value = serde_json::from_slice(&published.unwrap()).unwrap();
    assert_eq!(published["hosts"].as_object().unwrap().len(), 3000);
}

#[test]
fn converge_gives_up_on_a_file_that_is_written_for_more_than_a_minute() {
    let root = FakeRoot::new();
    root.set(files([file("/etc/new", "new")]));
    let mut unfinished = File::create(root.manifests().join("half.yaml")).unwrap();
    unfinished.write_all(b"# more to come\n").unwrap();
    let refusal = root.refusal();
    let expected = "half.yaml is still being written after 60 seconds";
    assert!(refusal.contains(expected), "{refusal}");
    assert!(!root.has("etc/new"));
}

#[test]
fn a_request_that_the_server_cannot_answer_in_a_minute_is_closed_and_others_are_served() {
    let site = FakeRoot::new();
    site.set(json!({})).add(&worker_7(json!({})));
    let server = site.serve(&[]);
    let token = site.operate(&["token", "worker", "--host", "worker-7", "--renews"]);
    let path = format!("/report?pool=worker&token={}", token.trim());
    let report = |revision: &str| json!({"running": {"revision": revision}});
    eventually("a report is accepted", || {
        (server.post(&path, &report("a")).status == 200).then_some(())
    });

    // A report is written under this lock.
    let state = File::open(site.scratch.path().join("state")).unwrap();
    state.lock().unwrap();
    let mut stream = server.connect();
    let timeout = Some(Duration::from_secs(120));
    stream.sock.set_read_timeout(timeout).unwrap();
    let body = report("b").to_string();
    let length = format!("Content-Length: {}", body.len());
    client::send(&mut stream, &format!("POST {path}"), &[&length]).unwrap();
    stream.write_all(body.as_bytes()).unwrap();
    assert_eq!(server.get("/config/worker").status, 200);
    assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0);
    server
        .process
        .wait_for_log("a request got no answer in 60s");
}
