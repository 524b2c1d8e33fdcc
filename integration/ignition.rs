//! What we serve and refuse, judged by the real Ignition.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::client::accept;
use crate::support::fake_root::FakeRoot;
use crate::support::server::{Process, Server};
use crate::support::*;

/// The newest spec that every Ignition since 2.11, Debian 12's among them, reads.
const READABLE: &str = "3.3.0";

fn pointer(server: &Server, pool: &str) -> String {
    let url = format!("https://localhost:{}", server.address.port());
    stdout_of(
        pilotlight()
            .current_dir(&server.process.scratch)
            .args(["pointer", pool, "--url", &url]),
    )
}

fn validate(config: &[u8]) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config).unwrap();
    let output = Command::new("ignition-validate")
        .arg(file.path())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        Ok(text)
    } else {
        Err(text)
    }
}

#[test]
fn a_machine_follows_the_pointer_over_tls_and_gets_the_quickstart() {
    let manifests = tempfile::TempDir::new().unwrap();
    copy_example(&example("quickstart"), manifests.path(), &|text| {
        text.replace("# - ssh-", "- ssh-").into()
    });
    let server = Server::of_directory(manifests.path());
    let machine = FakeRoot::new();
    replace(&machine.path("etc/motd"), "the image's own\n");
    machine.provision(&pointer(&server, "worker"));

    assert_eq!(
        (machine.read("etc/motd").as_str(), machine.mode("etc/motd")),
        ("This machine was configured by pilotlight.\n", 0o644)
    );
    assert!(
        machine
            .read("etc/chrony.conf")
            .starts_with("pool pool.ntp.org iburst\n")
    );
    assert!(
        machine
            .read("home/core/.ssh/authorized_keys.d/ignition")
            .ends_with(" you@example.com\n")
    );
    assert_eq!(
        stdout_of(machine.systemctl().args(["is-enabled", "hello.service"])),
        "enabled\n"
    );
    assert!(
        machine
            .read("etc/systemd/system-preset/20-ignition.preset")
            .contains("enable chronyd.service")
    );
    let record: Value =
        serde_json::from_str(&machine.read("etc/pilotlight/provisioned.json")).unwrap();
    assert_eq!(record["name"], server.rendered_name("worker"));
    assert_eq!(machine.mode("etc/pilotlight/provisioned.json"), 0o600);
}

#[test]
fn a_lite_pool_provisions_a_machine_too() {
    let server = Server::of_directory(&example("lite"));
    let machine = FakeRoot::new();
    machine.provision(&pointer(&server, "worker"));
    assert_eq!(
        machine.read("etc/chrony.conf"),
        "server ntp.example.com iburst\nrtcsync\n"
    );
}

#[test]
fn a_machine_waits_out_a_broken_directory_and_stops_at_an_unknown_pool() {
    let directory = TempDir::new().unwrap();
    replace(&directory.path().join("50-a.json"), "{");
    let server = Server::of_directory(directory.path());
    let machine = FakeRoot::new();
    let config = pointer(&server, "worker");
    let mut fetch = Process::start(&mut machine.stage(&config, "fetch"));
    server.process.wait_for_log("pool=worker status=503");
    save(
        directory.path(),
        &file_config("50-a", "worker", "/etc/a", "at%20last"),
    );
    assert!(fetch.wait().success());
    machine.provision(&config);
    assert_eq!(machine.read("etc/a"), "at last");

    let lost = FakeRoot::new();
    assert_eq!(
        lost.stage(&pointer(&server, "nowhere"), "fetch")
            .output()
            .unwrap()
            .status
            .code(),
        Some(1)
    );
}

#[test]
fn what_we_read_as_meant_lands_on_disk_as_meant() {
    let directory = TempDir::new().unwrap();
    let config = |name, version, files: Value| {
        save(
            directory.path(),
            &machine_config(
                name,
                "worker",
                json!({"config": {"ignition": {"version": version}, "storage": {"files": files}}}),
            ),
        );
    };
    let packed = json!({"source": "data:;base64,H4sIAAAAAAACA0vMKchIBABqOeDQBQAAAA==", "compression": "gzip"});
    let folded = json!({"path": "/etc/c", "mode": "0640", "contents": {"source": "data:;base64,YWxw\n aGE"}});
    config(
        "10",
        "3.6.0",
        json!([{"path": "/etc/a", "contents": packed}, {"path": "/etc/b", "contents": packed}, folded]),
    );
    config(
        "20",
        "3.0.0",
        json!([{"path": "/etc/a", "contents": {"source": "data:,plain"}}, {"path": "/etc/b", "mode": 384}]),
    );
    config(
        "30",
        "2.2.0",
        json!([{"filesystem": "root", "path": "/etc/c", "append": true, "contents": {"source": "data:,bet"}}]),
    );
    let server = Server::of_directory(directory.path());
    let machine = FakeRoot::new();
    replace(&machine.path("etc/c"), "the image's own");
    machine.provision(&pointer(&server, "worker"));
    let found = ["etc/a", "etc/b", "etc/c"].map(|path| (machine.read(path), machine.mode(path)));
    assert_eq!(
        found,
        [
            ("plain".into(), 0o644),
            ("alpha".into(), 0o600),
            ("alphabet".into(), 0o640)
        ]
    );
}

#[test]
fn the_validator_takes_every_example_in_each_spec_without_a_warning() {
    for (name, pool) in [
        ("quickstart", "worker"),
        ("infra-pool", "infra"),
        ("lite", "worker"),
    ] {
        let server = Server::of_directory(&example(name));
        for spec in ["3.0.0", "3.1.0", "3.2.0", READABLE] {
            assert_eq!(
                validate(
                    &server
                        .request(&format!("GET /config/{pool}"), &[&accept(spec)])
                        .body
                ),
                Ok(String::new())
            );
        }
    }
}

#[test]
fn the_validator_rejects_each_config_that_our_tests_say_it_does() {
    let cases: Vec<(String, Value)> =
        serde_json::from_str(include_str!("../tests/fixtures/rejected.json")).unwrap();
    let is_accepted = |config: &Value| {
        let mut config = config.clone();
        config["ignition"]["version"] = READABLE.into();
        validate(config.to_string().as_bytes()).is_ok()
    };
    assert!(is_accepted(&json!({})));
    let accepted: Vec<_> = cases
        .iter()
        .filter(|(_, config)| is_accepted(config))
        .collect();
    assert!(accepted.is_empty(), "{accepted:?}");
}
