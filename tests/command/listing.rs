//! The tables of `status` and `hosts`, and the other ways in which the command line is like kubectl's.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::fake_root::*;
use crate::support::server::{Process, Server};
use crate::support::site::host;
use crate::support::*;

fn mac(number: usize) -> String {
    format!("52:54:00:aa:bb:{number:02x}")
}

/// Sixty Hosts in three racks, which have no agent.
fn site_with_racks() -> (FakeRoot, Server) {
    let site = FakeRoot::new();
    site.set(files([file("/etc/motd", "x")]));
    for number in 0..60 {
        let spec = json!({"match": {"mac": [mac(number)]}});
        let mut host = host(&format!("worker-{number:02}"), spec);
        host["metadata"]["labels"] = json!({"rack": format!("r{}", number / 20)});
        site.add(&host);
    }
    let server = site.serve(&[]);
    (site, server)
}

fn words_of_line<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    let line = text.lines().find(|line| line.starts_with(start));
    Vec::from_iter(line.unwrap_or_else(|| panic!("{text}")).split_whitespace())
}

fn pool_json(site: &FakeRoot) -> Value {
    let all: Value =
        serde_json::from_str(&site.operate(&["status", "worker", "-o", "json"])).unwrap();
    all["pools"][0].clone()
}

#[test]
fn the_default_tables_are_short_and_the_wide_ones_have_everything() {
    let (site, server) = site_with_racks();
    let target = server.rendered_name("worker");
    let report = json!({"running": {"revision": format!("{target}+worker-00-0123456789abcdef")}});
    server.post("/report?host=worker-00&pool=worker", &report);
    server.get(&format!("/config/worker?mac={}", mac(99)));
    site.wait_for_row("stage", "configured");

    let status = site.operate(&["status"]);
    let hosts = site.operate(&["hosts"]);
    for line in status.lines().chain(hosts.lines()) {
        assert!(line.chars().count() <= 100, "{line}");
    }
    assert!(status.lines().count() < 12, "{status}");
    assert!(status.contains(" more   silent "), "{status}");
    let short = &target["rendered-worker-".len()..][..7];
    assert_eq!(words_of_line(&status, "worker ")[2], short);
    let unknown = words_of_line(&hosts, "(unknown)");
    assert_eq!(unknown[1], format!("mac={}", mac(99)));
    assert!(unknown[5].ends_with('s'), "{hosts}");

    let wide = site.operate(&["status", "-o", "wide"]);
    assert!(
        wide.contains("UPDATEDMACHINECOUNT") && wide.contains("worker-59 "),
        "{wide}"
    );
    assert!(site.operate(&["hosts", "-o", "wide"]).contains(&mac(59)));
}

#[test]
fn long_names_and_reasons_fit_100_columns_and_stay_whole() {
    let site = FakeRoot::new();
    site.set(files([file("/etc/motd", "x")]));
    let names = ["a", "b"].map(|letter| format!("{}.fra.example.com", letter.repeat(47)));
    site.add(&host(&names[0], json!({"match": {"mac": [mac(1)]}})));
    let server = site.serve(&[]);
    let revision = format!("{}+a-0123456789abcdef", server.rendered_name("worker"));
    let report = json!({"running": {"revision": revision}});
    server.post(&format!("/report?host={}&pool=worker", names[0]), &report);
    site.wait_for_row("stage", "running");
    site.add(&host(&names[1], json!({"match": {"mac": ["nonsense"]}})));
    for command in ["status", "hosts"] {
        let output = site.operator(&[command]).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        for line in text.lines() {
            let is_one_word = !line.trim().contains(' ');
            assert!(line.chars().count() <= 100 || is_one_word, "{text}");
        }
        for whole in [&names[0], &names[1], "`nonsense`"] {
            assert!(text.contains(whole), "{text}");
        }
        assert!(!text.contains("held"), "{text}");
    }
    assert!(site.operate(&["status"]).contains(" blocked "));
    assert!(pool_json(&site).to_string().contains(r#""state":"held""#));
}

#[test]
fn a_pool_is_not_updated_while_a_machine_is_not_done() {
    let (site, _server) = site_with_racks();
    let pool = pool_json(&site);
    assert_eq!(
        json!([pool["state"], pool["updated"], pool["updatedMachineCount"]]),
        json!(["serving", false, 0])
    );
    site.operate(&["status", "--wait", "--timeout", "30s"]);
    site.operate(&["pause", "worker"]);
    assert_eq!(pool_json(&site)["state"], "paused");
    let invalid = json!({"match": {"mac": ["nonsense"]}});
    let path = save(&site.manifests(), &host("invalid", invalid));
    assert_eq!(pool_json(&site)["state"], "degraded");
    replace(&path, "{");
    assert_eq!(pool_json(&site)["state"], "degraded");
}

#[test]
fn machines_are_chosen_by_name_or_by_label() {
    let (site, _server) = site_with_racks();
    for command in ["status", "hosts"] {
        let one = site.operate(&[command, "worker-21"]);
        assert_eq!(one.matches("worker-2").count(), 1, "{one}");
        let rack = site.operate(&[command, "-l", "rack=r1", "-o", "yaml"]);
        assert_eq!(rack.matches("name: worker-").count(), 20, "{rack}");
        assert!(rack.contains("worker-39") && !rack.contains("worker-40"));
        let misspelt = refusal_of(&mut site.operator(&[command, "worker-021"]));
        assert!(misspelt.contains("did you mean worker-"), "{misspelt}");
        let none = refusal_of(&mut site.operator(&[command, "-l", "rack=r9"]));
        assert!(none.contains("has those labels"), "{none}");
    }
    // The selector must not be taken to narrow the subcommand.
    let mut misplaced = site.operator(&["hosts", "-l", "rack=r1", "install", "--pool", "worker"]);
    assert_eq!(misplaced.output().unwrap().status.code(), Some(2));
}

#[test]
fn the_standard_rack_label_comes_before_the_others() {
    let site = FakeRoot::new();
    site.set(json!({}));
    let mut labels = json!({});
    for (name, key) in [
        ("a", "example.com/rack"),
        ("b", "rack"),
        ("c", "topology.kubernetes.io/rack"),
    ] {
        labels[key] = json!(name);
        let mut host = host(name, json!({}));
        host["metadata"]["labels"] = labels.clone();
        site.add(&host);
    }
    let _server = site.serve(&[]);
    let all: Value = serde_json::from_str(&site.operate(&["hosts", "-o", "json"])).unwrap();
    let racks = all["hosts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| &row["rack"]);
    assert_eq!(Vec::from_iter(racks), ["a", "b", "c"]);
}

#[test]
fn hosts_watch_prints_only_the_machines_that_change() {
    let (site, server) = site_with_racks();
    let watch = Process::start(&mut site.operator(&["hosts", "--watch", "-l", "rack=r0"]));
    watch.wait_for_log("worker-19");
    for number in [30, 3] {
        server.get(&format!("/config/worker?mac={}", mac(number)));
    }
    watch.wait_for_log("configured");
    let log = watch.log();
    let counts = ["worker-03", "worker-04", "worker-30"].map(|name| log.matches(name).count());
    assert_eq!(counts, [2, 1, 0], "{log}");
}

#[test]
fn every_command_that_reads_manifests_takes_dir() {
    let site = FakeRoot::new();
    site.set(files([file("/etc/motd", "x")]));
    let directory = site.manifests().display().to_string();
    let root = site.path("").display().to_string();
    for command in [
        &["check"][..],
        &["render"],
        &["convert", "--all"],
        &["plan", "--from", &directory],
        &["converge", "--dry-run", "--root", &root],
    ] {
        let by_path = stdout_of(pilotlight().args(command).arg(&directory));
        let by_flag = stdout_of(pilotlight().args(command).args(["--dir", &directory]));
        assert_eq!(by_flag, by_path);
        let with_neither = pilotlight().args(command).output().unwrap();
        assert_eq!(with_neither.status.code(), Some(2));
    }
    stdout_of(pilotlight().arg("check").env("PILOTLIGHT_DIR", &directory));
    stdout_of(
        pilotlight()
            .args(["check", &directory])
            .env("PILOTLIGHT_DIR", "/nowhere"),
    );
    let mut plan = pilotlight();
    plan.args(["plan", &directory]).env("HOME", &root);
    assert!(refusal_of(&mut plan).contains("give --from"));
}

#[test]
fn the_help_has_groups_and_familiar_words_lead_to_the_right_command() {
    let help = stdout_of(pilotlight().arg("--help"));
    let places = [
        "Get started:",
        "\n  init ",
        "OpenShift's machine-config-server:",
        "\n  start ",
    ]
    .map(|text| help.find(text).unwrap_or_else(|| panic!("{text}: {help}")));
    assert!(places.is_sorted() && !help.contains('\x1b'), "{help}");
    for (word, command) in [
        ("rollback", "undo"),
        ("diff", "plan"),
        ("validate", "check"),
    ] {
        let help = stdout_of(pilotlight().args([word, "--help"]));
        assert!(
            help.contains(&format!("Usage: pilotlight {command} ")),
            "{help}"
        );
    }
    assert_eq!(
        stdout_of(pilotlight().arg("version")),
        stdout_of(pilotlight().arg("--version"))
    );
}

#[test]
fn pointer_catches_a_wrong_name_and_a_forgotten_port() {
    let (site, _server) = site_with_racks();
    let pointer = |words: &[&str]| site.operator(&[&["pointer", "--url"], words].concat());
    let url = "https://localhost:22623";
    for (words, expected) in [
        (&[url, "wroker"][..], "did you mean `worker`?"),
        (
            &[url, "worker", "--host", "worker-777"],
            "there is no Host worker-777",
        ),
        (&[url, "master", "--host", "worker-07"], "is in pool worker"),
    ] {
        let message = refusal_of(&mut pointer(words));
        assert!(message.contains(expected), "{message}");
    }
    for (url, is_warned) in [(url, false), ("https://localhost", true)] {
        let output = pointer(&[url, "worker"]).output().unwrap();
        assert!(output.status.success());
        let notes = String::from_utf8_lossy(&output.stderr);
        assert_eq!(notes.contains("--url has no port"), is_warned, "{notes}");
    }
}

/// Returns the help of a command, and of all the commands below it.
fn all_help(command: &[&str]) -> String {
    let help = stdout_of(pilotlight().args(command).arg("--help"));
    let (commands, _) = help.split_once("\nOptions:").unwrap();
    let (_, commands) = commands.split_once("Usage:").unwrap();
    let commands = commands.split("\nArguments:").next().unwrap();
    let mut all = help.clone();
    for line in commands.lines().filter_map(|line| line.strip_prefix("  ")) {
        let name = line.split(' ').next().unwrap();
        if !["", "help", "pilotlight"].contains(&name) {
            all += &all_help(&[command, &[name]].concat());
        }
    }
    all
}

#[test]
fn the_help_and_the_crds_have_one_name_for_a_revision() {
    let mut text = all_help(&[]);
    assert!(text.contains("Usage: pilotlight hosts power"), "{text}");
    for dialect in ["openshift", "lite"] {
        text += &stdout_of(pilotlight().args(["crds", "--api", dialect]));
    }
    let words = unwrapped(&text);
    for retired in ["rendered config", "rendered name", " held "] {
        assert!(!words.contains(retired), "{retired}");
    }
}

#[test]
fn pointer_warns_of_a_pool_that_the_server_on_this_machine_lacks() {
    let (site, server) = site_with_racks();
    for (pool, is_warned) in [("wroker", true), ("worker", false)] {
        let mut pointer = site.operator(&["pointer", pool, "--url", &server.url()]);
        let output = pointer.env_remove("PILOTLIGHT_DIR").output().unwrap();
        let notes = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{notes}");
        assert_eq!(
            notes.contains("did you mean `worker`?"),
            is_warned,
            "{notes}"
        );
    }
}

#[test]
fn pointer_verify_asks_the_server_and_leaves_no_trace_of_a_boot() {
    let site = FakeRoot::new();
    site.set(files([file("/etc/motd", "x")]));
    site.add(&host("worker-1", json!({})));
    let server = site.serve_with_defaults();
    let other_site = FakeRoot::new();
    other_site.set(json!({}));
    let stranger = other_site.serve(&[]);
    let verify = |url: &str, words: &[&str]| {
        let mut command = site.operator(&[&["pointer", "--verify", "--url", url], words].concat());
        command.env_remove("PILOTLIGHT_DIR");
        command
    };
    let url = server.url();
    let mut with_host = verify(&url, &["worker", "--host", "worker-1"]);
    let pointer = eventually("the server has read the keys", || {
        let output = with_host.output().unwrap();
        let notes = String::from_utf8_lossy(&output.stderr);
        notes
            .contains("has a config for pool worker")
            .then_some(output.stdout)
    });
    let hosts: Value = serde_json::from_str(&site.operate(&["hosts", "-o", "json"])).unwrap();
    assert_eq!(hosts["hosts"][0]["seen"], Value::Null);
    assert_eq!(
        server
            .follow(&serde_json::from_slice(&pointer).unwrap())
            .status,
        200
    );

    let foreign_token = other_site.operate(&["token", "worker"]);
    for (url, words, expected) in [
        (&url, &["wroker"][..], "the server has no pool wroker"),
        (&url, &["worker", "--no-token"], "wants a token"),
        (
            &url,
            &["worker", "--token", &foreign_token],
            "refuses the token",
        ),
        (&stranger.url(), &["worker"], "certificate"),
    ] {
        let message = refusal_of(&mut verify(url, words));
        assert!(message.contains(expected), "{message}");
    }
    assert!(!stranger.process.log().contains("status="));
}

#[test]
fn pointer_asks_only_on_request_and_sends_no_token_in_the_clear() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let token = FakeRoot::new().operate(&["token", "worker"]);
    let pointer = ["pointer", "worker", "--token", &token, "--url", &url];
    stdout_of(pilotlight().args(pointer));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    let asking = Process::start(pilotlight().args(pointer).arg("--verify"));
    let (mut stream, _) = eventually("it asks", || listener.accept().ok());
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
    assert!(request.starts_with("HEAD /config/worker "), "{request}");
    assert!(!request.contains(token.trim()), "{request}");
    stream.write_all(b"HTTP/1.1 404 Not Found\r\n\r\n").unwrap();
    asking.wait_for_log("the port in --url");
}
