//! With its default settings, the server gives nothing to a request that has no token.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::client;
use crate::support::fake_root::{FakeRoot, policy, with};
use crate::support::server::{Server, listening, serve_with_defaults};
use crate::support::site::*;
use crate::support::*;

fn site_with_a_secret() -> FakeRoot {
    let site = FakeRoot::new();
    site.add(&file_config("50-secret", "worker", "/etc/secret", "hidden"));
    site
}

fn policy_of(pool: &str, spec: Value) -> Value {
    with(policy(spec), json!({"metadata": {"name": pool}}))
}

fn pool(name: &str, selector: Value) -> Value {
    with(
        machine_config(name, "", json!({"machineConfigSelector": selector})),
        json!({"kind": "MachineConfigPool"}),
    )
}

fn pool_with_roles(name: &str, roles: &[&str]) -> Value {
    pool(
        name,
        json!({"matchExpressions": [{"key": ROLE, "operator": "In", "values": roles}]}),
    )
}

fn slot(server: &Server, route: &str, query: &str) -> u16 {
    let body = json!({"client_params": {"id": "a", "group": "worker"}});
    server
        .post_with(
            &format!("/v1/{route}?{query}"),
            &["fleet-lock-protocol: true"],
            &body,
        )
        .status
}

/// The status of each route that hands something out or changes the state, for the pool `worker`.
fn statuses(server: &Server, query: &str) -> Vec<u16> {
    let gets = [
        "/config/worker?",
        "/converge/worker?",
        "/pointer/worker?",
        "/ipxe?pool=worker&",
    ];
    let mut statuses = gets
        .map(|route| server.get(&format!("{route}{query}")).status)
        .to_vec();
    statuses.push(
        server
            .post(
                &format!("/report?pool=worker&{query}"),
                &json!({"running": {}}),
            )
            .status,
    );
    statuses.extend(["pre-reboot", "steady-state"].map(|route| slot(server, route, query)));
    statuses
}

fn token_in(script: &str) -> Option<&str> {
    let url = kernel_argument(script, "ignition.config.url")?;
    Some(url.split_once("token=")?.1)
}

#[test]
fn an_anonymous_request_gets_no_config_takes_no_slot_and_sends_no_report() {
    let site = site_with_a_secret();
    let server = site.serve_with_defaults();
    assert_eq!(statuses(&server, ""), [401; 7]);
    assert_eq!(server.get("/installer/worker").status, 401);
    assert!(
        server
            .get("/config/worker")
            .text()
            .contains("`pilotlight token worker` makes one")
    );
    assert!(!site.path("../state/slots.json").exists());
    assert_eq!(server.get("/config/nope").status, 404);
}

#[test]
fn a_policy_that_is_removed_or_names_another_pool_opens_nothing() {
    let site = site_with_a_secret();
    let server = site
        .add(&policy(json!({"access": "Open"})))
        .serve_with_defaults();
    assert_eq!(server.get("/config/worker").status, 200);
    fs::remove_file(site.manifests().join("worker.json")).unwrap();
    server.wait_for_status("/config/worker", 401);

    site.add(&policy_of("workers", json!({"access": "Token"})));
    server
        .process
        .wait_for_log("no pool has this policy's name");
    server.wait_for_status("/config/worker", 503);
    assert_eq!(
        site.serve(&["--access", "open"])
            .get("/config/worker")
            .status,
        503
    );
}

#[test]
fn the_start_up_hint_works_as_it_is_printed() {
    let site = site_with_a_secret();
    let server = Server::start(serve_with_defaults().arg("--dir").arg(site.manifests())).ready();
    let hint = server.process.wait_for_log("try: ");
    // A shell function stands in for curl, which `cargo test` must not need. The manual's tests run the real one.
    let script = format!("curl() {{ printf '%s\\n' \"$@\"; }}; {hint}");
    let words = stdout_of(
        Command::new("sh")
            .arg("-c")
            .arg(script)
            .current_dir(&server.process.scratch),
    );
    let ["--cacert", "certs/ca.crt", "--oauth2-bearer", token, url] =
        words.lines().collect::<Vec<_>>()[..]
    else {
        panic!("{words}")
    };
    let path = url.strip_prefix(&server.url()).unwrap();
    assert_eq!(
        server
            .request(
                &format!("GET {path}"),
                &[&format!("Authorization: Bearer {token}")]
            )
            .status,
        200
    );
}

#[test]
fn the_quickstart_is_open_and_what_init_writes_is_not() {
    let site = FakeRoot::new();
    stdout_of(pilotlight().arg("init").arg(site.manifests()));
    for (directory, status) in [(example("quickstart"), 200), (site.manifests(), 401)] {
        let server = Server::start(serve_with_defaults().arg("--dir").arg(directory)).ready();
        assert_eq!(server.get("/config/worker").status, status);
    }
}

#[test]
fn a_pointer_brings_a_token_and_says_when_it_expires() {
    let site = site_with_a_secret();
    let server = site
        .add(&worker_7(json!({})))
        .add(&host("other", json!({})))
        .serve_with_defaults();
    let pointer = |flags: &[&str]| {
        site.operator(&[&["pointer", "worker", "--url", &server.url()], flags].concat())
    };
    let follow = |flags: &[&str]| {
        server.follow(&serde_json::from_str(&stdout_of(&mut pointer(flags))).unwrap())
    };
    assert_eq!(
        file_text(&follow(&[]).json(), "/etc/secret").unwrap(),
        "hidden"
    );
    assert_eq!(follow(&["--no-token"]).status, 401);
    assert!(follow(&["--ttl", "1ms"]).text().contains("has expired"));
    let of_a_host =
        stdout_of(&mut pointer(&["--host", "worker-7"])).replace("host=worker-7", "host=other");
    assert!(
        server
            .follow(&serde_json::from_str(&of_a_host).unwrap())
            .text()
            .contains("for another Host")
    );

    let said = String::from_utf8(pointer(&[]).output().unwrap().stderr).unwrap();
    let expires: jiff::Timestamp = said
        .split_once("expires at ")
        .unwrap()
        .1
        .split(';')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(
        expires.duration_since(jiff::Timestamp::now()).as_hours(),
        23
    );

    let message = refusal_of(&mut pointer(&["--no-ca", "--certs-dir", "/nonexistent"]));
    assert!(
        message.contains("there is no key for tokens in /nonexistent/tokens.key"),
        "{message}"
    );
}

#[test]
fn a_pool_that_inherits_from_one_that_needs_a_token_needs_one_too() {
    let site = site_with_a_secret();
    site.add(&pool_with_roles("infra", &["worker", "infra"]))
        .add(&file_config("50-infra", "infra", "/etc/i", "i"));
    site.add(&file_config("50-master", "master", "/etc/m", "m"))
        .add(&policy(json!({"access": "Token"})));
    let server = site.serve(&["--access", "open"]);
    let statuses =
        || ["worker", "infra", "master"].map(|pool| server.get(&format!("/config/{pool}")).status);
    assert_eq!(statuses(), [401, 401, 200]);

    replace(
        &site.manifests().join("infra-policy.json"),
        policy_of("infra", json!({"access": "Open"})).to_string(),
    );
    let conflict = "pool infra has `access: Open`, but inherits the configs of pool worker";
    server.process.wait_for_log(conflict);
    assert_eq!(statuses(), [401, 401, 200]);
    let checked = pilotlight()
        .arg("check")
        .arg(site.manifests())
        .output()
        .unwrap();
    assert_eq!(checked.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&checked.stdout).contains(&format!("error: {conflict}")));

    // The need for a token is passed down, and not up.
    site.add(&policy(json!({"access": "Open"})));
    replace(
        &site.manifests().join("infra-policy.json"),
        policy_of("infra", json!({"access": "Token"})).to_string(),
    );
    eventually("worker is open", || {
        (statuses() == [200, 401, 200]).then_some(())
    });
    stdout_of(pilotlight().arg("check").arg(site.manifests()));
}

#[test]
fn a_config_that_two_pools_select_by_other_labels_is_as_protected_as_the_stricter_pool() {
    let site = FakeRoot::new();
    let labelled = |name: &str, labels: Value| {
        with(
            file_config(name, "", &format!("/etc/{name}"), "x"),
            json!({"metadata": {"name": name, "labels": labels}}),
        )
    };
    site.add(&pool("db", json!({"matchLabels": {"db": "yes"}})))
        .add(&pool("web", json!({"matchLabels": {"web": "yes"}})));
    site.add(&labelled("of-db", json!({"db": "yes"})))
        .add(&labelled("of-web", json!({"web": "yes"})));
    replace(
        &site.manifests().join("policy.json"),
        policy_of("db", json!({"access": "Token"})).to_string(),
    );
    let server = site.serve(&["--access", "open"]);
    assert_eq!(server.get("/config/web").status, 200);
    site.add(&labelled("shared", json!({"db": "yes", "web": "yes"})));
    server.wait_for_status("/config/web", 401);
}

#[test]
fn a_mac_address_gets_a_token_for_one_requested_boot_and_no_other() {
    let site = site_with_a_secret();
    site.add(&policy(json!({"boot": {"kernel": "k"}})))
        .add(&worker_7(json!({})));
    let server = site.serve_with_defaults();
    assert!(server.script(MAC).contains("sanboot"));
    server
        .process
        .wait_for_log("`pilotlight hosts boot worker-7` allows one");

    site.operate(&["hosts", "boot", "worker-7"]);
    site.wait_for_row("stage", "may-boot");
    assert!(server.script("52:54:00:00:00:09").contains("sanboot"));
    let script = server.script(MAC);
    let pointer = server
        .plain(kernel_argument(&script, "ignition.config.url").unwrap())
        .json();
    assert_eq!(
        file_text(&server.follow(&pointer).json(), "/etc/secret").unwrap(),
        "hidden"
    );
    assert!(server.script(MAC).contains("sanboot"));

    site.operate(&["hosts", "boot", "worker-7"]);
    assert_eq!(
        server.follow(&pointer).status,
        401,
        "the next request ends the last one's token"
    );
    let script = server.script(MAC);
    site.operate(&["hosts", "boot", "worker-7", "--cancel"]);
    assert_eq!(
        server
            .get(&format!(
                "/config/worker?token={}",
                token_in(&script).unwrap()
            ))
            .status,
        401
    );
    assert!(server.script(MAC).contains("sanboot"));

    site.operate(&["hosts", "boot", "worker-7", "--ttl", "1ms"]);
    assert!(server.script(MAC).contains("sanboot"));
}

#[test]
fn an_open_pool_boots_a_host_without_giving_it_a_token() {
    let site = site_with_a_secret();
    site.add(&policy(
        json!({"access": "Open", "agent": "Converge", "boot": {"kernel": "k"}}),
    ));
    let script = site
        .add(&worker_7(json!({})))
        .serve_with_defaults()
        .script(MAC);
    assert!(script.contains("\nkernel "), "{script}");
    assert_eq!(token_in(&script), None);
}

#[test]
fn a_host_with_a_disk_can_be_booted_once_in_memory() {
    let site = site_with_a_secret();
    site.add(&policy(
        json!({"boot": {"kernel": "k", "installDisk": "/dev/sda"}}),
    ))
    .add(&worker_7(json!({})));
    let server = site.serve_with_defaults();
    site.operate(&["hosts", "boot", "worker-7"]);
    let script = server.script(MAC);
    assert!(token_in(&script).is_some());
    assert_eq!(kernel_argument(&script, "coreos.inst.install_dev"), None);

    site.operate(&["hosts", "install", "worker-7"]);
    assert_eq!(
        kernel_argument(&server.script(MAC), "coreos.inst.install_dev"),
        Some("/dev/sda")
    );
    assert!(
        refusal_of(&mut site.operator(&["hosts", "boot", "worker-7"]))
            .contains("is armed for an install")
    );
}

#[test]
fn a_deleted_hosts_token_is_refused_on_every_route() {
    let site = site_with_a_secret();
    let server = site
        .add(&policy(json!({"boot": {"kernel": "k"}})))
        .add(&worker_7(json!({})))
        .serve_with_defaults();
    let query = format!(
        "token={}",
        site.operate(&["token", "worker", "--host", "worker-7"])
    );
    assert_eq!(statuses(&server, &query), [200; 7]);

    fs::remove_file(site.manifests().join("worker-7.json")).unwrap();
    server.wait_for_status(&format!("/config/worker?{query}"), 503);
    assert_eq!(statuses(&server, &query), [503; 7]);

    site.add(&file_config("50-master", "master", "/etc/m", "m"))
        .add(&worker_7(json!({"pool": "master"})));
    server.wait_for_status(&format!("/config/worker?{query}"), 401);
    assert_eq!(statuses(&server, &query), [401; 7]);
}

#[test]
fn revoking_ends_one_hosts_or_one_pools_tokens_and_a_credential_cannot_renew_past_it() {
    let site = site_with_a_secret();
    site.add(&file_config("50-master", "master", "/etc/m", "m"))
        .add(&worker_7(json!({})))
        .add(&host("other", json!({})));
    let server = site.serve_with_defaults();
    let credential = |flags: &[&str]| site.operate(&[&["token", "--renews"], flags].concat());
    let renew = |token: &str| {
        server.post(
            &format!("/report?pool=worker&token={token}"),
            &json!({"running": {}}),
        )
    };
    let leaked = credential(&["worker", "--host", "worker-7"]);
    let renewed = renew(&leaked).json()["token"].as_str().unwrap().to_owned();
    let tokens = [
        ("worker", leaked),
        ("worker", renewed),
        ("worker", credential(&["worker", "--host", "other"])),
        ("worker", credential(&["worker"])),
        ("master", credential(&["master"])),
    ];
    let wait_for = |expected: [u16; 5]| {
        let statuses = || {
            tokens.each_ref().map(|(pool, token)| {
                server
                    .get(&format!("/converge/{pool}?token={token}"))
                    .status
            })
        };
        eventually(&format!("the tokens get {expected:?}"), || {
            (statuses() == expected).then_some(())
        });
    };

    site.operate(&["token", "worker", "--host", "worker-7", "--revoke"]);
    site.operate(&["token", "--rotate"]);
    wait_for([401, 401, 200, 200, 200]);
    assert!(
        renew(&tokens[1].1)
            .text()
            .contains("the token has been revoked")
    );
    server.wait_for_status(
        &format!(
            "/converge/worker?token={}",
            credential(&["worker", "--host", "worker-7"])
        ),
        200,
    );

    site.operate(&["token", "worker", "--revoke"]);
    wait_for([401, 401, 401, 401, 200]);

    let message = refusal_of(&mut site.operator(&[
        "token",
        "worker",
        "--revoke",
        "--certs-dir",
        "/nonexistent",
    ]));
    assert!(message.contains("nothing was revoked"), "{message}");
}

#[test]
fn token_says_when_it_has_made_a_key() {
    let site = FakeRoot::new();
    let note =
        || String::from_utf8(site.operator(&["token", "worker"]).output().unwrap().stderr).unwrap();
    assert!(note().contains("made a new key in"));
    assert_eq!(note(), "");
}

#[test]
fn the_fleet_page_is_not_served_under_a_foreign_name() {
    let site = site_with_a_secret();
    let server = site.serve(&["--san", "boot.example.com"]);
    let status = |path: &str, name: &str| {
        let mut stream = client::tcp(listening(&server.process, "admin port ")).unwrap();
        std::io::Write::write_all(
            &mut stream,
            format!("GET {path} HTTP/1.1\r\nHost: {name}\r\n\r\n").as_bytes(),
        )
        .unwrap();
        client::receive(&mut stream, false).unwrap().status
    };
    for path in ["/", "/fleet.json"] {
        for name in [
            "localhost:22625",
            "127.0.0.1:8080",
            "[::1]:22625",
            "boot.example.com:22625",
        ] {
            assert_eq!(status(path, name), 200, "{name}{path}");
        }
        for name in [
            "rebound.example.org:22625",
            "localhost.example.org",
            "127.0.0.1.example.org",
            "",
        ] {
            assert_eq!(status(path, name), 403, "{name}{path}");
        }
    }
    assert_eq!(status("/readyz", "probe.example.org"), 200);
}

#[test]
fn a_serial_number_with_no_letter_or_digit_is_an_unknown_machine() {
    let site = site_with_a_secret();
    let server = site.add(&worker_7(json!({}))).serve(&[]);
    for serial in ["***", "%2B%20%2B", "/"] {
        assert_eq!(
            server
                .get(&format!("/config/worker?serial={serial}"))
                .status,
            200,
            "{serial}"
        );
    }
}
