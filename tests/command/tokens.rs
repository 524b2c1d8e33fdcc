//! Who gets a pool's config.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::client::Reply;
use crate::support::fake_root::{FakeRoot, policy};
use crate::support::server::{Server, serve};
use crate::support::*;

const ROUTES: [&str; 4] = [
    "/config/worker?",
    "/converge/worker?",
    "/pointer/worker?",
    "/ipxe?pool=worker&",
];

fn token_only_pool() -> FakeRoot {
    let host = FakeRoot::new();
    host.add(&file_config("50-a", "worker", "/etc/secret", "hidden"))
        .add(&file_config("50-b", "master", "/etc/b", "open"))
        .add(&policy(
            json!({"access": "Token", "boot": {"kernel": "vmlinuz"}}),
        ));
    host
}

fn token_command(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = pilotlight();
    command.current_dir(directory).arg("token").args(arguments);
    command
}

fn token(server: &Server, arguments: &[&str]) -> String {
    stdout_of(&mut token_command(server.process.scratch.path(), arguments))
        .trim()
        .to_owned()
}

/// Returns once the server knows the key.
fn good_token(server: &Server, arguments: &[&str]) -> String {
    let token = token(server, &[&["worker"], arguments].concat());
    server.wait_for_status(&format!("/config/worker?token={token}"), 200);
    token
}

fn as_bearer(server: &Server, route: &str, token: &str) -> Reply {
    server.request(
        &format!("GET {route}"),
        &[&format!("Authorization: Bearer {token}")],
    )
}

#[test]
fn only_a_good_token_opens_any_route_of_the_pool_and_none_is_logged() {
    let host = token_only_pool();
    let server = Server::start(
        serve()
            .arg("--dir")
            .arg(host.manifests())
            .env("RUST_LOG", "trace"),
    )
    .ready();
    let foreign = stdout_of(&mut token_command(host.scratch.path(), &["worker"]))
        .trim()
        .to_owned();
    assert_eq!(
        as_bearer(&server, "/config/worker", &foreign).status,
        401,
        "no key has been made"
    );

    let brief = token(&server, &["worker", "--ttl", "1s"]);
    let good = good_token(&server, &[]);
    server.wait_for_status(&format!("/config/worker?token={brief}"), 401);
    let other = token(&server, &["master"]);
    let grafted = format!(
        "{}.{}",
        good.rsplit_once('.').unwrap().0,
        other.rsplit_once('.').unwrap().1
    );
    for route in ROUTES {
        let bare = server.get(route);
        assert_eq!(
            (bare.status, bare.header("www-authenticate")),
            (401, Some("Bearer")),
            "{route}"
        );
        for (bad, why) in [
            (&brief, "expired"),
            (&other, "another pool"),
            (&grafted, "not valid"),
            (&foreign, "not valid"),
        ] {
            for reply in [
                as_bearer(&server, route, bad),
                server.get(&format!("{route}token={bad}")),
            ] {
                assert!(reply.status == 401, "{route}: {why}: {}", reply.text());
                assert!(
                    reply.text().contains(why),
                    "{route}: {why}: {}",
                    reply.text()
                );
            }
        }
        assert_eq!(
            [
                as_bearer(&server, route, &good),
                server.get(&format!("{route}token={good}"))
            ]
            .map(|reply| reply.status),
            [200; 2]
        );
    }
    assert_eq!(server.request("HEAD /config/worker/", &[]).status, 401);
    assert_eq!(server.get("/config/master").status, 200);

    server.process.wait_for_log("pool=master");
    let said = server.process.log() + server.process.admin("/metrics").text();
    for token in [good, brief, other, foreign] {
        assert!(!said.contains(token.rsplit_once('.').unwrap().1), "{said}");
    }
}

#[test]
fn tokens_survive_a_rotation_but_not_their_key() {
    let host = token_only_pool();
    let server = Server::of_directory(&host.manifests());
    let old = good_token(&server, &[]);
    let new = good_token(&server, &["--rotate"]);
    assert_eq!(as_bearer(&server, "/config/worker", &old).status, 200);

    let keys = server.process.scratch.path().join("certs/tokens.key");
    assert_eq!(
        fs::metadata(&keys).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let whole = fs::read_to_string(&keys).unwrap();
    replace(&keys, &whole[..whole.len() - 10]);
    server.wait_for_status(&format!("/config/worker?token={new}"), 401);
    let message = refusal_of(&mut token_command(
        server.process.scratch.path(),
        &["worker"],
    ));
    assert!(message.contains("tokens.key: it is damaged"), "{message}");
    assert!(!message.contains("secret"), "{message}");

    replace(&keys, format!("\u{feff}{}", whole.replace('\n', "\r\n")));
    server.wait_for_status(&format!("/config/worker?token={old}"), 200);
    fs::remove_file(&keys).unwrap();
    server.wait_for_status(&format!("/config/worker?token={old}"), 401);
}

#[test]
fn a_policy_that_cannot_be_read_opens_nothing_before_or_after_a_restart() {
    let good = "apiVersion: pilotlight.dev/v1alpha1\nkind: PoolPolicy\nmetadata: {name: worker}\nspec:\n  access: Token\n";
    let slips = [
        ("Token", "token"),
        ("Token", ""),
        ("Token", "\"\""),
        ("Token", "Token\n  access: Open"),
        ("access", "acess"),
        ("  access", "access"),
        ("spec:", "specs:"),
        ("PoolPolicy", "Policy"),
        ("Token", "[Token"),
        ("PoolPolicy", "Poolpolicy"),
        ("v1alpha1", "v1"),
        ("{name: worker}", "{}"),
        (good, ""),
    ];
    for (number, (right, wrong)) in slips.into_iter().enumerate() {
        let host = FakeRoot::new();
        let path = host.manifests().join("policy.yaml");
        replace(&path, good);
        let running = Server::of_directory(
            &host
                .add(&file_config("50-a", "worker", "/etc/a", "a"))
                .manifests(),
        );
        replace(&path, good.replace(right, wrong));
        running.process.wait_for_log("policy.yaml");
        assert_eq!(running.get("/config/worker").status, 401, "slip {number}");
        assert_eq!(
            Server::of_directory(&host.manifests())
                .get("/config/worker")
                .status,
            503,
            "slip {number}"
        );
        fs::remove_file(&path).unwrap();
        running.wait_for_status("/config/worker", 200);
    }
}

#[test]
fn a_pool_needs_a_token_even_while_its_configs_are_broken() {
    let host = FakeRoot::new();
    let server = Server::of_directory(
        &host
            .add(&file_config("50-a", "worker", "/etc/a", "a"))
            .manifests(),
    );
    host.add(&file_config("50-a", "worker", "relative", "a"))
        .add(&policy(json!({"access": "Token"})));
    server.wait_for_status("/config/worker", 401);
}

#[test]
fn the_flag_makes_every_pool_need_a_token_and_does_not_say_which_exist() {
    let host = token_only_pool();
    host.add(&policy(json!({"access": "Open"})));
    let server = Server::start(
        serve()
            .args(["--access", "token", "--dir"])
            .arg(host.manifests()),
    )
    .ready();
    assert_eq!(
        ["worker", "master", "nope"].map(|pool| server.get(&format!("/config/{pool}")).status),
        [401; 3]
    );
    good_token(&server, &[]);
}

#[test]
fn converge_and_the_pointer_carry_a_token() {
    let host = token_only_pool();
    let server = Server::of_directory(&host.manifests());
    let url = format!("https://localhost:{}", server.address.port());
    let token = good_token(&server, &[]);
    let mut converge = pilotlight();
    converge
        .args(["converge", &url, "--pool", "worker", "--root"])
        .arg(host.path(""))
        .arg("--ca")
        .arg(&server.authority);
    assert!(refusal_of(&mut converge).contains("the pool needs a token"));
    let message = refusal_of(converge.env("PILOTLIGHT_TOKEN", format!("{token}\r\nX: y")));
    assert!(message.contains("--token is not a token"));
    assert!(!message.contains(&token));
    stdout_of(converge.env("PILOTLIGHT_TOKEN", format!("{token}\n")));
    assert_eq!(host.read("etc/secret"), "hidden");

    let child = |spec: &str| {
        let text = stdout_of(pilotlight().args([
            "pointer", "worker", "--no-ca", "--url", &url, "--token", &token, "--spec", spec,
        ]));
        serde_json::from_str::<Value>(&text).unwrap()["ignition"]["config"]["merge"][0].take()
    };
    let headers = json!([{"name": "Authorization", "value": format!("Bearer {token}")}]);
    assert_eq!(
        child("3.1"),
        json!({"source": format!("{url}/config/worker"), "httpHeaders": headers})
    );
    assert_eq!(
        child("3.0"),
        json!({"source": format!("{url}/config/worker?token={token}")})
    );
}

#[test]
fn a_lifetime_needs_its_unit_and_has_a_limit() {
    let scratch = tempfile::TempDir::new().unwrap();
    for (life, status) in [
        ("10m", 0),
        ("24h", 0),
        ("366d", 0),
        ("367d", 2),
        ("10", 2),
        ("0s", 2),
        ("-1h", 2),
    ] {
        let output = token_command(scratch.path(), &["worker", &format!("--ttl={life}")])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(status), "{life}");
    }
}

#[test]
fn a_rotation_outside_the_servers_directory_says_that_it_replaced_no_key() {
    let elsewhere = tempfile::TempDir::new().unwrap();
    let rotate = || {
        let mut command = pilotlight();
        command.current_dir(&elsewhere).args(["token", "--rotate"]);
        String::from_utf8(command.output().unwrap().stderr).unwrap()
    };
    assert!(rotate().starts_with("warning: no key was replaced"));
    assert!(rotate().starts_with("note: a new key"));
}
