//! What the boot port answers.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::support::client::{self, accept};
use crate::support::server::{Server, listening, serve};
use crate::support::*;

const RECORD: &str = "/etc/pilotlight/provisioned.json";

#[test]
fn each_spec_is_served_as_render_writes_it_with_one_file_more() {
    let server = Server::of_directory(&example("quickstart"));
    for spec in [
        "2.2.0", "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0", "3.6.0",
    ] {
        let reply = server.request("GET /config/worker", &[&accept(spec)]);
        assert_eq!(reply.header("content-type"), Some("application/json"));
        let mut served = reply.json();
        let record = served["storage"]["files"]
            .as_array_mut()
            .unwrap()
            .pop()
            .unwrap();
        assert_eq!(record["path"], RECORD);
        assert_eq!(
            record["contents"]["compression"] == "gzip",
            spec >= "3.1.0",
            "{spec}"
        );
        let rendered = stdout_of(
            pilotlight()
                .arg("render")
                .arg(example("quickstart"))
                .args(["--pool", "worker", "--spec", spec]),
        );
        assert_eq!(served, serde_json::from_str::<Value>(&rendered).unwrap());
    }
}

#[test]
fn the_record_names_the_rendered_config_and_holds_digests_in_place_of_contents() {
    let manifests = TempDir::new().unwrap();
    copy_example(&example("quickstart"), manifests.path(), &|text| {
        text.replace("# - ssh-", "- ssh-").into()
    });
    let server = Server::of_directory(manifests.path());
    let config = server.config("worker");
    let text = file_text(&config, RECORD).unwrap();
    assert_eq!(
        text,
        include_str!("../fixtures/provisioned-1.json"),
        "machines store this format"
    );
    let record: Value = serde_json::from_str(&text).unwrap();
    let motd = file_text(&config, "/etc/motd").unwrap();
    let digest = json!({"sha256": hex::encode(Sha256::digest(&motd)), "size": motd.len()});
    assert_eq!(
        file_entry(&record["content"]["config"], "/etc/motd").unwrap()["contents"],
        digest
    );
    server.process.wait_for_log(&format!(
        "pool worker is served as {}",
        record["name"].as_str().unwrap()
    ));
}

#[test]
fn refusals_have_the_status_that_makes_ignition_wait_or_stop_and_one_line_of_reason() {
    let directory = TempDir::new().unwrap();
    let config =
        json!({"ignition": {"version": "3.3.0"}, "kernelArguments": {"shouldExist": ["nosmt"]}});
    save(
        directory.path(),
        &machine_config("50-a", "worker", json!({"config": config})),
    );
    save(
        directory.path(),
        &machine_config("50-b", "master", json!({})),
    );
    let server = Server::of_directory(directory.path());
    assert_eq!(server.config("worker")["ignition"]["version"], "3.3.0");
    assert_eq!(server.config("master")["ignition"]["version"], "3.2.0");
    assert_eq!(
        server
            .request("GET /config/worker", &[&accept("3.9.0")])
            .json()["ignition"]["version"],
        "3.6.0"
    );
    for (line, version, status, reason) in [
        (
            "GET /config/worker",
            "3.2.0",
            406,
            "kernelArguments needs 3.3.0",
        ),
        ("GET /config/worker", "4.0.0", 400, "3.0.0 to 3.6.0"),
        ("GET /config/gpu", "3.4.0", 404, "no pool gpu"),
        ("GET /config/", "3.4.0", 404, "/config/POOL"),
        ("GET //config/worker", "3.4.0", 404, "/config/POOL"),
        ("POST /config/worker", "3.4.0", 405, "GET and HEAD"),
    ] {
        let reply = server.request(line, &[&accept(version)]);
        assert_eq!(
            (reply.status, reply.text().lines().count()),
            (status, 1),
            "{line}"
        );
        assert!(reply.text().contains(reason), "{}", reply.text());
    }
}

#[test]
fn head_slashes_queries_and_plain_http_give_the_same_config() {
    let server = Server::start(
        serve()
            .arg("--dir")
            .arg(example("lite"))
            .args(["--http-listen", "127.0.0.1:0"]),
    )
    .ready();
    let whole = server.get("/config/worker");
    assert_eq!(
        file_text(&whole.json(), "/etc/chrony.conf").unwrap(),
        "server ntp.example.com iburst\nrtcsync\n"
    );
    assert_eq!(server.get("/config/worker/?token=hunter2").body, whole.body);
    let mut plain = client::tcp(listening(&server.process, "http://")).unwrap();
    let head = client::exchange(&mut plain, "HEAD /config/worker", &[]).unwrap();
    assert_eq!(
        (head.status, head.header("content-length")),
        (200, whole.header("content-length"))
    );
    assert_eq!(
        client::exchange(&mut plain, "GET /config/worker", &[])
            .unwrap()
            .body,
        whole.body
    );
    for probe in ["/healthz", "/readyz", "/livez"] {
        assert_eq!(server.get(probe).status, 200);
    }
    server.get("/config/last");
    server.process.wait_for_log("pool=last status=404");
    let log = server.process.log();
    let line = format!(
        "pool=worker rendered={} spec=3.2.0 status=200",
        server.rendered_name("worker")
    );
    assert_eq!(
        log.lines()
            .filter(|each| each.contains("peer=127.0.0.1:") && each.contains(&line))
            .count(),
        4,
        "{log}"
    );
    assert!(!log.contains("hunter2"), "{log}");
    assert!(!log.contains("livez"), "{log}");
}

#[test]
fn start_up_gives_a_curl_line_and_warns_of_what_ignition_will_not_apply() {
    let directory = TempDir::new().unwrap();
    save(
        directory.path(),
        &machine_config(
            "50-a",
            "worker",
            json!({"kernelArguments": ["nosmt"], "osImageURL": "example.com/os:1"}),
        ),
    );
    let server = Server::of_directory(directory.path());
    let curl = format!(
        "--cacert certs/ca.crt https://localhost:{}/config/worker",
        server.address.port()
    );
    assert_eq!(server.process.wait_for_log("try: curl "), curl);
    server.process.wait_for_log(
        "pool worker sets kernelArguments, osImageURL, which Ignition alone does not apply",
    );
}

#[test]
fn a_cluster_that_has_not_been_read_makes_machines_wait() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let scratch = TempDir::new().unwrap();
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", silent.local_addr().unwrap())}}],
    });
    replace(&scratch.path().join("kubeconfig"), kubeconfig.to_string());
    let server = Server::start(
        serve()
            .arg("--kubeconfig")
            .arg(scratch.path().join("kubeconfig")),
    );
    for path in [
        "/config/worker",
        "/config/unheard-of",
        "/healthz",
        "/readyz",
    ] {
        let reply = server.get(path);
        assert_eq!(
            (reply.status, reply.header("retry-after")),
            (503, Some("1")),
            "{path}"
        );
    }
    assert_eq!(server.get("/livez").status, 200);
}

#[test]
fn a_server_that_cannot_start_says_why_in_one_sentence() {
    let scratch = TempDir::new().unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    replace(&scratch.path().join("kubeconfig"), "users: [hunter2");
    for (name, server) in [
        ("bare", address.clone()),
        ("folded", format!("https://{address}")),
    ] {
        let kubeconfig = json!({
            "clusters": [{"name": "c", "cluster": {"server": server}}], "users": [{"name": "u", "user": {"token": "a\nb\n"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}], "current-context": "c",
        });
        replace(&scratch.path().join(name), kubeconfig.to_string());
    }
    for (flags, sentence) in [
        (
            &["--dir", "nowhere"][..],
            "cannot read the directory nowhere: no such file or directory".to_owned(),
        ),
        (
            &["--dir", ".", "--listen", &address],
            format!("cannot listen on {address}: address already in use"),
        ),
        (
            &["--dir", ".", "--cert", "kubeconfig", "--key", "a.key"],
            "cannot read a.key: no such file or directory".to_owned(),
        ),
        (
            &["--kubeconfig", "kubeconfig"],
            "kubeconfig is not a valid kubeconfig, at line 1".to_owned(),
        ),
        (
            &["--kubeconfig", "bare"],
            "cannot use the kubeconfig: its `server` does not start with https://".to_owned(),
        ),
        (
            &["--kubeconfig", "folded"],
            "cannot use the kubeconfig: its token contains a line break".to_owned(),
        ),
        (
            &[],
            "not running in a pod, and there is no kubeconfig; give --kubeconfig, or --dir if the command has it".to_owned(),
        ),
    ] {
        let message = refusal_of(
            serve()
                .current_dir(&scratch)
                .env("HOME", scratch.path())
                .args(flags),
        );
        assert_eq!(message, format!("error: {sentence}\n"));
    }
}
