//! The examples for running behind a VIP, with the real HAProxy and systemd's own checker.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::free_port;
use crate::support::server::{Process, Server, serve};
use crate::support::*;

/// Two large files that must always carry the same version.
fn config(version: usize) -> Value {
    let file = |path| json!({"path": path, "contents": {"source": format!("data:,{}", format!("{version:08}").repeat(12_000))}});
    let config = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [file("/etc/a"), file("/etc/z")]}});
    machine_config("50-a", "worker", json!({"config": config}))
}

#[test]
fn no_request_fails_and_no_body_is_torn_while_replicas_restart_and_the_config_changes() {
    let manifests = TempDir::new().unwrap();
    let files = TempDir::new().unwrap();
    save(manifests.path(), &config(0));
    let [front, one, two] = [(); 3].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
    let authority = files.path().join("ca.crt");
    let start = |address: SocketAddr| {
        let mut command = serve();
        command
            .arg("--dir")
            .arg(manifests.path())
            .arg("--certs-dir")
            .arg(files.path())
            .arg(format!("--listen={address}"));
        Server::start(&mut command).trusting(&authority).ready()
    };
    let mut replicas = [("one", start(one)), ("two", start(two))];

    let mut configuration = fs::read_to_string(example("behind-a-vip/haproxy.cfg")).unwrap();
    for (theirs, ours) in [
        (":::22623 v4v6", front),
        ("192.0.2.11:22623", one),
        ("192.0.2.12:22623", two),
    ] {
        assert!(configuration.contains(theirs));
        configuration = configuration.replace(theirs, &ours.to_string());
    }
    replace(&files.path().join("haproxy.cfg"), configuration);
    let haproxy = Process::start(
        Command::new("haproxy")
            .args(["-db", "-n", "100", "-f"])
            .arg(files.path().join("haproxy.cfg")),
    );
    eventually("HAProxy listens", || client::tcp(front).ok());

    let is_over = AtomicBool::new(false);
    let served = AtomicUsize::new(0);
    let deadline = Instant::now() + Duration::from_secs(120);
    let goes_on = || !is_over.load(Relaxed) && Instant::now() < deadline;
    let machine = |keeps_connection: bool| {
        let mut versions = BTreeSet::new();
        let mut kept = None;
        while goes_on() {
            let connect = || {
                client::handshake(
                    client::tcp(front).unwrap(),
                    "localhost",
                    client::trusting(&authority),
                )
                .unwrap()
            };
            let mut connection = kept.take().unwrap_or_else(connect);
            let reply = client::exchange(&mut connection, "GET /config/worker", &[]).unwrap();
            let [first, last] =
                ["/etc/a", "/etc/z"].map(|path| file_text(&reply.json(), path).unwrap());
            assert!(first == last, "a torn body");
            assert!(first == first[..8].repeat(12_000), "a torn body");
            versions.insert(first[..8].to_owned());
            served.fetch_add(1, Relaxed);
            kept = (keeps_connection && reply.header("connection") != Some("close"))
                .then_some(connection);
        }
        versions
    };
    let versions = std::thread::scope(|scope| {
        let machines = [false, false, true]
            .map(|keeps_connection| scope.spawn(move || machine(keeps_connection)));
        scope.spawn(|| {
            for version in (1..).take_while(|_| goes_on()) {
                save(manifests.path(), &config(version));
                std::thread::sleep(Duration::from_millis(700));
            }
        });
        for (name, replica) in &mut replicas {
            replica.process.wait_for_log("status=200");
            replica.process.signal(Signal::TERM);
            assert!(replica.process.wait().success());
            assert!(
                haproxy
                    .wait_for_log(&format!("pilotlight/{name} is DOWN"))
                    .contains("503"),
                "it was taken out by its readiness"
            );
            *replica = start(replica.address);
            haproxy.wait_for_log(&format!("pilotlight/{name} is UP"));
            replica.process.wait_for_log("status=200");
        }
        is_over.store(true, Relaxed);
        machines
            .into_iter()
            .flat_map(|machine| machine.join().unwrap())
            .collect::<BTreeSet<_>>()
    });
    assert!(versions.len() > 3, "{versions:?} in {served:?} requests");
    assert!(
        served.load(Relaxed) > 50,
        "{versions:?} in {served:?} requests"
    );
    for (_, replica) in &replicas {
        assert!(
            !replica.process.log().contains("TLS"),
            "the probes are in the log"
        );
    }
}

#[test]
fn systemd_finds_no_error_in_the_unit_and_its_command_line_serves() {
    let scratch = TempDir::new().unwrap();
    let unit = fs::read_to_string(example("behind-a-vip/pilotlight.service")).unwrap();
    let unit = unit.replace(
        "/usr/local/bin/pilotlight",
        env!("CARGO_BIN_EXE_pilotlight"),
    );
    replace(&scratch.path().join("pilotlight.service"), &unit);
    let checked = Command::new("systemd-analyze")
        .arg("verify")
        .arg(scratch.path().join("pilotlight.service"))
        .output()
        .unwrap();
    let complaints = String::from_utf8_lossy(&checked.stderr);
    assert!(checked.status.success(), "{complaints}");
    assert!(!complaints.contains("pilotlight"), "{complaints}");

    let value = |key| {
        unit.lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap()
    };
    let line = value("ExecStart=")
        .replace("${STATE_DIRECTORY}/", "")
        .replace(
            "/etc/pilotlight/manifests",
            example("quickstart").to_str().unwrap(),
        );
    let server = Server::start(
        serve()
            .args(line.split(' ').skip(2))
            .envs(value("Environment=").split_once('=')),
    )
    .ready();
    assert!(
        client::handshake(
            client::tcp(server.address).unwrap(),
            "api-int.example.com",
            client::trusting(&server.authority)
        )
        .is_ok()
    );
}
