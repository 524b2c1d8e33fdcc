//! Which machine is which Host, and what it gets.

use std::fs;

use serde_json::{Value, json};

use crate::support::client::accept;
use crate::support::fake_root::*;
use crate::support::series::Rng;
use crate::support::server::Server;
use crate::support::site::*;
use crate::support::*;

const UUID: &str = "4c4c4544-004e-3110-804a-b7c04f4b3432";
const UUID_IN_THE_OTHER_BYTE_ORDER: &str = "44454c4c-4e00-1031-804a-b7c04f4b3432";

fn own_file(text: &str) -> Value {
    files([file("/etc/own", text)])
}

fn hostname(server: &Server, query: &str) -> Option<String> {
    file_text(
        &server.get(&format!("/config/worker?{query}")).json(),
        "/etc/hostname",
    )
}

#[test]
fn a_host_is_matched_by_any_identifier_in_any_spelling_and_others_get_the_pattern() {
    let site = FakeRoot::new();
    let matched = json!({"mac": ["52-54-00-AA-BB-07", "5254.00aa.bb08"], "uuid": UUID.to_uppercase(), "serial": "CZ 123"});
    site.set(json!({}))
        .add(&host("worker-7", json!({"match": matched})))
        .add(&policy(json!({"hostname": "{pool}-{mac}"})));
    let server = site
        .add(&host(
            "other",
            json!({"match": {"mac": "52:54:00:00:00:01"}}),
        ))
        .serve(&[]);
    for query in [
        "mac=52:54:00:aa:bb:07",
        "mac=525400AABB08",
        "mac=52:54:00:ff:ff:ff&mac=52%3A54%3A00%3Aaa%3Abb%3A08",
        &format!("mac=52:54:00:ff:ff:ff&uuid={UUID}"),
        &format!("uuid={UUID_IN_THE_OTHER_BYTE_ORDER}"),
        "serial=cz%20123&uuid=00000000-0000-0000-0000-000000000000",
        "host=worker-7",
    ] {
        assert_eq!(
            hostname(&server, query).as_deref(),
            Some("worker-7\n"),
            "{query}"
        );
    }
    assert_eq!(
        hostname(&server, "mac=52:54:00:FF:ff:ff").as_deref(),
        Some("worker-52-54-00-ff-ff-ff\n")
    );
    assert_eq!(hostname(&server, "serial=1"), None);
    let statuses = [
        "worker?mac=52:54",
        "worker?host=nobody",
        "worker?mac=525400000001&serial=cz%20123",
        "master?host=worker-7",
    ]
    .map(|path| server.get(&format!("/config/{path}")).status);
    assert_eq!(statuses, [400, 503, 503, 404]);
    let many = |count| {
        server
            .get(&format!(
                "/config/worker?{}",
                "mac=525400ffffff&".repeat(count)
            ))
            .status
    };
    assert_eq!([many(16), many(17)], [200, 400]);
}

/// The config without pilotlight's records, and with its unordered lists sorted.
fn normalized(mut config: Value) -> Value {
    for (pointer, key) in [
        ("/storage/files", "path"),
        ("/storage/directories", "path"),
        ("/storage/links", "path"),
        ("/systemd/units", "name"),
    ] {
        if let Some(items) = config.pointer_mut(pointer).and_then(Value::as_array_mut) {
            items.retain(|item| !item[key].as_str().unwrap().starts_with("/etc/pilotlight/"));
            items.sort_by_key(|item| item[key].to_string());
        }
    }
    config
}

#[test]
fn a_hosts_config_built_for_a_request_is_what_a_whole_merge_gives_or_else_both_refuse() {
    let site = FakeRoot::new();
    for seed in 0..40 {
        let mut rng = Rng::seeded(seed);
        let name = format!("p{seed}");
        let selector = json!({"machineConfigSelector": {"matchLabels": {ROLE: name}}});
        site.add(&with(
            machine_config(&name, "", selector),
            json!({"kind": "MachineConfigPool"}),
        ));
        site.add(&machine_config(&format!("c{seed}"), &name, rng.spec()));
        site.add(&host(
            &format!("h{seed}"),
            with(rng.spec(), json!({"pool": name})),
        ));
    }
    let server = site.serve(&[]);
    let mut statuses = Vec::new();
    for seed in 0..40 {
        let spec = ["2.2.0", "3.0.0", "3.3.0", "3.6.0"][seed % 4];
        let reply = server.request(
            &format!("GET /config/p{seed}?host=h{seed}"),
            &[&accept(spec)],
        );
        let mut render = pilotlight();
        render
            .arg("render")
            .args(["p", "c", "h"].map(|kind| site.manifests().join(format!("{kind}{seed}.json"))));
        let whole = render
            .args(["--host", &format!("h{seed}"), "--spec", spec])
            .output()
            .unwrap();
        assert_eq!(
            reply.status == 200,
            whole.status.success(),
            "seed {seed}: {}",
            reply.text()
        );
        if reply.status == 200 {
            assert_eq!(
                normalized(reply.json()),
                normalized(serde_json::from_slice(&whole.stdout).unwrap()),
                "seed {seed}"
            );
            assert!(["provisioned", "host"].iter().all(|record| {
                file_entry(&reply.json(), &format!("/etc/pilotlight/{record}.json")).is_some()
            }));
        }
        statuses.push(reply.status);
    }
    assert!(
        statuses.iter().filter(|status| **status == 200).count() >= 15,
        "{statuses:?}"
    );
    assert!(statuses.contains(&503), "{statuses:?}");
}

#[test]
fn a_host_that_needs_a_newer_spec_than_its_pool_is_not_cut_down() {
    let site = FakeRoot::new();
    let server = site
        .set(json!({}))
        .add(&worker_7(spec(
            json!({"kernelArguments": {"shouldExist": ["nosmt"]}}),
        )))
        .serve(&[]);
    assert_eq!(
        server.get("/config/worker?host=worker-7").json()["ignition"]["version"],
        "3.3.0"
    );
    let refused = server.request("GET /config/worker?host=worker-7", &[&accept("3.2.0")]);
    assert!(refused.status == 406, "{}", refused.text());
    assert!(
        refused.text().contains("kernelArguments"),
        "{}",
        refused.text()
    );
}

#[test]
fn two_hosts_that_claim_one_identifier_are_both_named_and_both_kept_waiting() {
    let site = FakeRoot::new();
    site.add(&worker_7(json!({}))).add(&host(
        "twin",
        json!({"match": {"mac": ["525400AABB07"], "serial": "s1"}}),
    ));
    let message = refusal_of(pilotlight().arg("render").arg(site.manifests()));
    assert!(
        message.contains("the Hosts twin and worker-7 both match the mac"),
        "{message}"
    );
    assert!(message.contains("twin.json:"), "{message}");
    let server = site
        .set(json!({}))
        .add(&host("sound", json!({})))
        .serve(&[]);
    let statuses = [
        &format!("mac={MAC}"),
        "serial=s1",
        "host=worker-7",
        "host=sound",
        "",
    ]
    .map(|query| server.get(&format!("/config/worker?{query}")).status);
    assert_eq!(
        (statuses, server.metric("broken_hosts")),
        ([503, 503, 503, 200, 200], Some(2.0))
    );
}

#[test]
fn both_byte_orders_of_a_uuid_are_one_machine() {
    let spellings = [UUID, UUID_IN_THE_OTHER_BYTE_ORDER];
    let site = FakeRoot::new();
    let server = site.set(json!({})).serve(&[]);
    let matching = |name, uuids: &[&str]| host(name, json!({"match": {"uuid": uuids}}));
    let route = format!("/config/worker?uuid={UUID}");
    assert_eq!(server.get(&route).status, 200);
    site.wait_for_row("stage", "configured");
    site.operate(&["hosts", "adopt", spellings[1], "a", "--pool", "worker"]);
    eventually("it is served as its Host", || {
        hostname(&server, &format!("uuid={UUID}"))
    });
    assert_eq!(site.operate(&["hosts"]).lines().count(), 2);

    let site = FakeRoot::new();
    site.set(json!({})).add(&matching("a", &spellings));
    stdout_of(pilotlight().arg("render").arg(site.manifests()));
    site.add(&matching("a", &spellings[..1]));
    site.add(&matching("b", &spellings[1..]));
    let message = refusal_of(pilotlight().arg("render").arg(site.manifests()));
    assert!(message.contains("in either byte order"), "{message}");

    // A Host that cannot be read keeps its machine waiting.
    let site = FakeRoot::new();
    let misspelt = host("a", json!({"match": {"uid": spellings[1]}}));
    let server = site.set(json!({})).add(&misspelt).serve(&[]);
    assert_eq!(server.get(&route).status, 503);
}

#[test]
fn however_a_host_breaks_its_machine_alone_waits_also_after_a_restart() {
    let good = format!("{:#}", worker_7(own_file("good")));
    for (broken, is_traceable) in [
        (good.replace("/etc/own", "etc/own"), true),
        (good.replace("/etc/own", "/etc/pools/inner"), true),
        (good.replace("\"config\"", "\"confg\""), true),
        (good.replace("\"worker-7\"", "\"Worker 7\""), true),
        (good.replace("\"pool\"", "pool\""), true),
        (good.replace("\"metadata\"", "\"metdata\""), true),
        (good.replace(MAC, "52:54:00:aa:bb"), false),
        (good.replace("\"mac\"", "\"macs\""), true),
        (good.replace("\"match\"", "\"matches\""), true),
        (
            good.replace("\"spec\": {", "\"kernelArguments\": [\"a\"], \"spec\": {"),
            true,
        ),
        (good.replace(MAC, &format!("52:54:00:00:00:09,{MAC}")), true),
        (
            good.replace(
                "pilotlight.dev/v1alpha1",
                "machineconfiguration.openshift.io/v1",
            ),
            true,
        ),
        (good.replace("pilotlight.dev/", ""), true),
    ] {
        let site = FakeRoot::new();
        site.set(files([file("/etc/pools", "x")]))
            .add(&host("sound", json!({"match": {"serial": "s2"}})));
        let path = site.manifests().join("host.json");
        let host_route = format!("/config/worker?mac={MAC}");
        replace(&path, &good);
        let running = site.serve(&[]);
        assert_eq!(
            file_text(&running.get(&host_route).json(), "/etc/own").as_deref(),
            Some("good")
        );
        replace(&path, &broken);
        running.wait_for_status(&host_route, 503);
        site.set(files([file("/etc/pools", "y")]));
        running.wait_for_file("worker", "/etc/pools", Some("y"));
        for server in [running]
            .into_iter()
            .chain(is_traceable.then(|| site.serve(&[])))
        {
            let statuses = [
                &*host_route,
                "/config/worker?serial=s2",
                "/config/worker?serial=s3",
            ]
            .map(|path| server.get(path).status);
            assert_eq!(statuses, [503, 200, 200], "{broken}");
        }
    }
}

#[test]
fn a_hosts_token_opens_that_host_alone_and_its_pools_access_holds() {
    let site = FakeRoot::new();
    site.set(json!({}))
        .add(&worker_7(own_file("secret")))
        .add(&host("other", json!({})))
        .add(&policy(json!({"access": "Token"})));
    let [host_token, pools] = [&["--host", "worker-7"][..], &[]]
        .map(|flags| site.operate(&[&["token", "worker"], flags].concat()));
    let server = site.serve(&[]);
    for (path, status, has_part) in [
        (format!("worker?token={host_token}"), 200, true),
        (format!("worker?token={host_token}&mac={MAC}"), 200, true),
        (format!("worker?token={pools}&mac={MAC}"), 200, true),
        (format!("worker?token={pools}"), 200, false),
        (format!("worker?token={host_token}&host=other"), 401, false),
        (format!("worker?mac={MAC}"), 401, false),
        ("worker?host=nobody".to_owned(), 401, false),
        (format!("master?mac={MAC}"), 404, false),
    ] {
        for route in ["config", "converge"] {
            let reply = server.get(&format!("/{route}/{path}"));
            assert_eq!(
                (reply.status, reply.text().contains("/etc/own")),
                (status, has_part),
                "/{route}/{path}"
            );
        }
    }
    let pointer = site.operate(&[
        "pointer",
        "worker",
        "--url",
        &server.url(),
        "--host",
        "worker-7",
        "--token",
        &pools,
    ]);
    assert!(
        file_entry(
            &server
                .follow(&serde_json::from_str(&pointer).unwrap())
                .json(),
            "/etc/own"
        )
        .is_some()
    );
}

#[test]
fn an_unknown_machine_is_listed_and_can_be_adopted() {
    let site = FakeRoot::new();
    let server = site.set(json!({})).serve(&[]);
    assert!(
        server
            .plain(&format!(
                "/ipxe?mac={MAC}&uuid={UUID}&serial=Default%20string"
            ))
            .text()
            .contains("sanboot")
    );
    let row = site.wait_for_row("stage", "seen");
    assert_eq!(
        [&row["name"], &row["identifiers"], &row["address"]],
        [
            &Value::Null,
            &json!([{"mac": MAC}, {"uuid": UUID}]),
            &json!("127.0.0.1")
        ]
    );
    assert!(
        site.operate(&["hosts", "-o", "wide"])
            .contains(&format!("mac={MAC} uuid={UUID}"))
    );

    let adopt = |arguments: &[&str]| site.operator(&[&["hosts", "adopt"], arguments].concat());
    assert!(
        refusal_of(&mut adopt(&["52:54:00:aa:bb:08", "a", "--pool", "worker"]))
            .contains("no such machine")
    );
    assert!(refusal_of(&mut adopt(&[MAC, "a"])).contains("give --pool"));
    stdout_of(&mut adopt(&[
        "52-54-00-AA-BB-07",
        "worker-7",
        "--pool",
        "worker",
    ]));
    assert!(
        refusal_of(&mut adopt(&[MAC, "b", "--pool", "worker"]))
            .contains("already the Host worker-7")
    );
    eventually("it is served as its Host", || {
        hostname(&server, &format!("mac={MAC}"))
    });
    assert_eq!(site.wait_for_row("stage", "configured")["name"], "worker-7");
    assert_eq!(site.operate(&["hosts"]).lines().count(), 2);
}

#[test]
fn converge_applies_a_hosts_part_and_stays_that_host() {
    for is_served in [false, true] {
        let machine = FakeRoot::new();
        machine
            .set(files([
                file("/etc/motd", "pool's"),
                file("/etc/own", "pool's"),
            ]))
            .add(&worker_7(own_file("first")));
        machine.add(&host("broken", json!({"match": {"mac": "none"}})));
        let server = machine.serve(&[]);
        let converge = |flags: &[&str]| {
            let mut command = machine.command();
            if is_served {
                command = pilotlight();
                command
                    .args(["converge", &server.url(), "--ca"])
                    .arg(&server.authority)
                    .arg("--root")
                    .arg(machine.path(""));
            }
            command.args(flags);
            command
        };
        stdout_of(&mut converge(&["--pool", "worker", "--host", "worker-7"]));
        assert_eq!(
            ["etc/motd", "etc/own", "etc/hostname"].map(|path| machine.read(path)),
            ["pool's", "first", "worker-7\n"]
        );

        machine.add(&worker_7(own_file("second")));
        eventually("the edit is taken", || {
            converge(&[]).output().ok()?;
            (machine.read("etc/own") == "second").then_some(())
        });
        if is_served {
            let revision = machine.wait_for_row("stage", "running")["revision"].to_string();
            assert!(
                revision.contains(&format!("{}+worker-7-", server.rendered_name("worker"))),
                "{revision}"
            );
        }

        fs::remove_file(machine.manifests().join("worker-7.json")).unwrap();
        server.wait_for_status("/config/worker?host=worker-7", 503);
        assert!(refusal_of(&mut converge(&[])).contains("there is no"));
        assert!(machine.read("etc/own") == "second");
        stdout_of(&mut converge(&["--no-host"]));
        assert!(machine.read("etc/own") == "pool's");
        assert!(machine.read("etc/hostname") == "worker-7\n");
    }
}

#[test]
fn a_host_that_keeps_the_machines_hostname_costs_no_reboot() {
    for (name, action) in [("worker-7\n", "None"), ("localhost\n", "Reboot")] {
        let machine = FakeRoot::new();
        machine.write("proc/sys/kernel/hostname", name);
        assert_eq!(
            machine
                .set(json!({}))
                .add(&worker_7(json!({})))
                .outcome(&["--host", "worker-7"])["action"],
            action
        );
    }
}

#[test]
fn a_hosts_record_is_written_in_format_1() {
    let site = FakeRoot::new();
    let issue = files([file("/etc/issue", "own")]);
    let server = site
        .set(files([file("/etc/motd", "first")]))
        .add(&worker_7(issue))
        .serve(&[]);
    let record = file_text(
        &server.config("worker?host=worker-7"),
        "/etc/pilotlight/host.json",
    );
    assert_eq!(
        record.unwrap(),
        include_str!("../fixtures/host-1.json"),
        "machines store this format"
    );
}
