//! Running the server: metrics, logs, caching, addresses, systemd and shutdown.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::client::accept;
use crate::support::server::{Server, serve};
use crate::support::*;

fn quickstart(flags: &[&str]) -> Server {
    Server::start(serve().arg("--dir").arg(example("quickstart")).args(flags)).ready()
}

#[test]
fn metrics_show_what_is_served_and_take_no_label_from_a_client() {
    let directory = TempDir::new().unwrap();
    let path = save(
        directory.path(),
        &file_config("50-a", "worker", "/etc/a", "x"),
    );
    let server = Server::of_directory(directory.path());
    let name = server.rendered_name("worker");
    server.request("GET /config/worker", &[&accept("9.9.9")]);
    (0..3).for_each(|n| _ = server.get(&format!("/config/made-up-{n}")));
    client::exchange(
        &mut client::tcp(server.address).unwrap(),
        "GET /plain-http",
        &[],
    )
    .unwrap_err();
    replace(&path, "{");
    server.process.wait_for_log("pool worker stays on");
    for (metric, value) in [
        (
            r#"requests_total{pool="worker",spec="3.2.0",status="200"}"#,
            1.0,
        ),
        (r#"requests_total{pool="worker",spec="",status="400"}"#, 1.0),
        (r#"requests_total{pool="",spec="",status="404"}"#, 3.0),
        ("request_duration_seconds_count", 5.0),
        (
            &format!(r#"rendered_config_info{{pool="worker",name="{name}"}}"#),
            1.0,
        ),
        (r#"render_failures_total{pool="worker"}"#, 1.0),
        (r#"pool_stale{pool="worker"}"#, 1.0),
        (r#"pool_stale{pool="master"}"#, 0.0),
        ("tls_failures_total", 1.0),
        ("open_connections", 0.0),
    ] {
        eventually(metric, || {
            (server.metric(metric) == Some(value)).then_some(())
        });
    }
    assert!(server.metric("connections_total").unwrap() >= 7.0);
    assert!(server.metric("source_age_seconds").unwrap() < 60.0);
    let days_left = (server
        .metric("certificate_expiry_timestamp_seconds")
        .unwrap()
        - jiff::Timestamp::now().as_second() as f64)
        / 86400.0;
    assert_eq!(days_left.round(), 365.0);
    assert_eq!(server.get("/metrics").status, 404);
}

#[test]
fn json_logs_are_json_throughout_and_probes_are_not_in_them() {
    let server = quickstart(&["--log-format", "json"]);
    for _ in 0..20 {
        drop(client::tcp(server.address).unwrap());
        drop(server.connect());
        assert_eq!(server.get("/healthz").status, 200);
    }
    server.get("/config/worker");
    server.process.wait_for_log("\"status\":200");
    let lines: Vec<Value> = server
        .process
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let last = lines.last().unwrap();
    assert!(last["pool"] == "worker", "{last}");
    assert!(last["spec"] == "3.2.0", "{last}");
    assert!(last["rendered"] == server.rendered_name("worker"), "{last}");
    assert!(
        lines[lines.len() - 2]["message"]
            .as_str()
            .unwrap()
            .starts_with("try: curl"),
        "{lines:?}"
    );
    assert_eq!(server.metric("tls_failures_total"), Some(0.0));
}

#[test]
fn a_log_that_nobody_reads_does_not_stop_the_server() {
    let scratch = TempDir::new().unwrap();
    let mut command = serve();
    command
        .current_dir(&scratch)
        .args(["--dir", ".", "--http-listen", "127.0.0.1:0"])
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut stderr = std::io::BufReader::new(child.stderr.take().unwrap());
    let line = std::io::BufRead::lines(&mut stderr)
        .map(Result::unwrap)
        .find(|line| line.contains("http://"))
        .unwrap();
    let mut connection =
        client::tcp(line.split_once("http://").unwrap().1.parse().unwrap()).unwrap();
    let path = format!("GET /{}", "x".repeat(250));
    let answered = (0..2000)
        .take_while(|_| client::exchange(&mut connection, &path, &[]).is_ok())
        .count();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(answered, 2000);
}

#[test]
fn a_tag_saves_the_body_and_gzip_goes_only_to_those_who_ask() {
    let server = quickstart(&[]);
    let get = |headers: &[&str]| server.request("GET /config/worker", headers);
    let plain = get(&["Accept-Encoding: identity"]);
    let packed = get(&["Accept-Encoding: br, gzip"]);
    assert_eq!(
        (
            plain.header("content-encoding"),
            packed.header("content-encoding")
        ),
        (None, Some("gzip"))
    );
    assert_eq!(gunzip(&packed.body), plain.body);
    assert_eq!(plain.header("vary"), Some("Accept, Accept-Encoding"));

    let tag = plain.header("etag").unwrap();
    assert_eq!(
        quickstart(&[]).get("/config/worker").header("etag"),
        Some(tag),
        "replicas must agree"
    );
    let held = format!("If-None-Match: \"other\", W/{tag}");
    let unchanged = get(&[&held]);
    assert_eq!(
        (unchanged.status, unchanged.header("etag")),
        (304, Some(tag))
    );
    assert_eq!(
        [
            get(&[&held, &accept("3.4.0")]).status,
            get(&[&held, "Accept-Encoding: gzip"]).status
        ],
        [200, 200]
    );
}

#[test]
fn ipv6_is_served_and_an_ipv4_client_of_such_a_socket_is_logged_as_one() {
    let server = quickstart(&["--listen", "[::1]:0"]);
    server.get("/config/worker");
    server.process.wait_for_log("peer=[::1]:");
    assert!(
        server
            .process
            .wait_for_log("try: curl")
            .contains("https://[::1]:")
    );

    // This binds only on a socket that takes both families, as that of the default `:22623` must.
    let both = Server::start(
        serve()
            .arg("--dir")
            .arg(example("quickstart"))
            .args(["--listen", "[::ffff:127.0.0.1]:0"]),
    );
    let both = Server {
        address: SocketAddr::from(([127, 0, 0, 1], both.address.port())),
        ..both
    }
    .ready();
    both.get("/config/worker");
    both.process.wait_for_log("peer=127.0.0.1:");
}

#[test]
fn systemd_hears_when_the_server_is_ready_and_when_it_stops() {
    let scratch = TempDir::new().unwrap();
    let path = scratch.path().join("notify");
    let name = format!("pilotlight-test-{}", std::process::id());
    let abstract_socket = UnixDatagram::bind_addr(
        &std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap(),
    );
    for (socket, address) in [
        (UnixDatagram::bind(&path), path.display().to_string()),
        (abstract_socket, format!("@{name}")),
    ] {
        let socket = socket.unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let hear = || {
            let mut message = [0; 64];
            let length = socket.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).into_owned()
        };
        let mut server = Server::start(
            serve()
                .arg("--dir")
                .arg(example("quickstart"))
                .env("NOTIFY_SOCKET", address),
        );
        assert_eq!(
            (hear().as_str(), server.get("/config/worker").status),
            ("READY=1", 200)
        );
        server.process.signal(Signal::HUP);
        server.process.signal(Signal::INT);
        assert_eq!(hear(), "STOPPING=1");
        assert!(server.process.wait().success());
    }
}

#[test]
fn on_sigterm_readiness_fails_first_and_responses_in_flight_finish() {
    let directory = TempDir::new().unwrap();
    save(
        directory.path(),
        &file_config("50-a", "worker", "/etc/large", &"x".repeat(2 << 20)),
    );
    let mut server = Server::start(
        serve()
            .arg("--dir")
            .arg(directory.path())
            .args(["--shutdown-delay", "10m"]),
    )
    .ready();
    let _idle = server.connect();
    let mut slow = server.connect_with_small_buffer();
    client::send(&mut slow, "GET /config/worker", &[]).unwrap();

    server.process.signal(Signal::TERM);
    server.wait_for_status("/readyz", 503);
    let late = server.request("HEAD /config/worker", &[]);
    assert_eq!(
        (
            late.status,
            late.header("connection"),
            server.get("/livez").status
        ),
        (200, Some("close"), 200)
    );

    server.process.signal(Signal::TERM);
    eventually("the port closes", || client::tcp(server.address).err());
    assert_eq!(
        file_text(
            &client::receive(&mut slow, true).unwrap().json(),
            "/etc/large"
        )
        .unwrap()
        .len(),
        2 << 20
    );
    assert!(server.process.wait().success());
}

#[test]
fn a_client_that_half_closes_after_its_request_gets_the_answer() {
    let server = quickstart(&["--http-listen", "127.0.0.1:0"]);
    let mut plain = client::tcp(server::listening(&server.process, "http://")).unwrap();
    plain
        .write_all(b"GET /config/worker HTTP/1.0\r\n\r\n")
        .unwrap();
    plain.shutdown(std::net::Shutdown::Write).unwrap();
    let mut answer = Vec::new();
    plain.read_to_end(&mut answer).unwrap();
    assert!(answer.ends_with(&server.get("/config/worker").body));
}
