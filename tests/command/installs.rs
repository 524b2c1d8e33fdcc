//! A disk is written only when someone has asked.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::fake_root::{FakeRoot, policy};
use crate::support::server::{Server, serve};
use crate::support::site::*;
use crate::support::*;

fn site(access: &str) -> FakeRoot {
    let site = FakeRoot::new();
    let boot = json!({"kernel": "k", "rootfs": "r", "args": ["quiet"], "installDisk": "/dev/sda"});
    site.set(json!({"kernelArguments": ["nosmt"]}))
        .add(&policy(json!({"access": access, "boot": boot})));
    site.add(&own_host(MAC));
    site
}

fn own_host(mac: &str) -> Value {
    let boot = json!({"installDisk": "/dev/nvme0n1", "args": ["ip=eno1:dhcp"]});
    host(
        "worker-7",
        json!({"match": {"mac": ["52:54:00:00:00:01", mac]}, "boot": boot, "kernelArguments": ["console=ttyS1"]}),
    )
}

fn is_offered(server: &Server) -> bool {
    let script = server.script(MAC);
    assert_ne!(
        script.contains("sanboot"),
        script.contains("coreos.inst"),
        "{script}"
    );
    !script.contains("sanboot")
}

/// The status of a report, sent as the live system of this script would send it.
fn report(server: &Server, script: &str, stage: &str) -> u16 {
    server.report_install(script, stage, json!({}))
}

#[test]
fn an_armed_machine_gets_the_installer_until_it_reports_and_every_replica_knows_at_once() {
    for access in ["Open", "Token"] {
        let site = site(access);
        let first = site.serve(&[]);
        let second = site.serve(&[]);
        assert!(!is_offered(&first));
        site.operate(&["hosts", "install", "worker-7"]);
        let script = eventually("the server has the key", || {
            Some(first.script(MAC)).filter(|script| script.starts_with("#!ipxe"))
        });
        assert_eq!(
            kernel_argument(&script, "coreos.inst.install_dev"),
            Some("/dev/nvme0n1")
        );
        assert!(script.contains(" quiet ip=eno1:dhcp console=ttyS1\n"));
        assert!(script.contains("token=") == (access == "Token"));
        assert!(
            first
                .plain("/ipxe?pool=worker&mac=52:54:00:aa:bb:08")
                .text()
                .contains("sanboot")
        );

        let live = first
            .plain(kernel_argument(&script, "ignition.config.url").unwrap())
            .json();
        let installer = file_text(&live, "/etc/coreos/installer.d/50-pilotlight.yaml");
        assert_eq!(
            installer.as_deref(),
            Some(r#"{"append-karg":["nosmt","console=ttyS1"]}"#)
        );
        assert!(
            file_text(&live, "/etc/pilotlight/install.env")
                .unwrap()
                .contains("\nwipe=false\n")
        );
        assert_eq!(report(&first, &script, "installing"), 200);
        site.operate(&["hosts", "install", "worker-7"]);
        eventually("a failed install is offered again", || {
            is_offered(&second).then_some(())
        });
        assert_eq!(install_id(&second.script(MAC)), install_id(&script));

        assert_eq!(
            [
                report(&first, &script, "installed"),
                report(&second, &script, "installed")
            ],
            [200, 200]
        );
        assert!(!is_offered(&second));
        assert!(!is_offered(&first));
        assert_eq!(report(&second, &script, "installing"), 409);
        assert_eq!(
            second
                .plain(kernel_argument(&script, "ignition.config.url").unwrap())
                .status,
            409
        );
        site.wait_for_row("stage", "installed");
    }
}

#[test]
fn a_failed_install_is_listed_as_such_and_is_offered_again() {
    let site = site("Open");
    let server = site.serve(&[]);
    site.operate(&["hosts", "install", "worker-7"]);
    let script = server.script(MAC);
    let send = |stages: [&str; 2]| stages.map(|stage| report(&server, &script, stage));

    // A refusal also fails its unit, and stays the reason.
    assert_eq!(send(["refused", "failed"]), [200; 2]);
    site.wait_for_row("stage", "refused");
    assert_eq!(send(["installing", "failed"]), [200; 2]);
    let detail = site.wait_for_row("stage", "failed")["detail"].to_string();
    assert!(
        detail.contains("install to /dev/nvme0n1 failed"),
        "{detail}"
    );
    assert!(is_offered(&server));

    assert_eq!(send(["installed", "failed"]), [200, 409]);
    assert!(!is_offered(&server));
}

#[test]
fn the_installed_systems_token_holds_through_a_rotation_and_ends_with_its_first_boot_or_the_next_install()
 {
    let site = site("Token");
    site.operate(&["token", "--rotate"]);
    let server = site.serve(&[]);
    let install = || {
        site.operate(&["hosts", "install", "worker-7", "--wipe"]);
        let script = server.script(MAC);
        let pointer = server
            .plain(kernel_argument(&script, "coreos.inst.ignition_url").unwrap())
            .json();
        assert_eq!(report(&server, &script, "installed"), 200);
        (script, pointer)
    };
    let (earlier, superseded) = install();
    let (script, pointer) = install();
    assert_eq!(
        file_text(&pointer, "/etc/pilotlight/installed-arguments").as_deref(),
        Some("nosmt\nconsole=ttyS1")
    );
    site.operate(&["token", "--rotate"]);
    assert_eq!(server.follow(&superseded).status, 401);
    let (old, new) = [&earlier, &script]
        .map(|offer| {
            offer
                .split_once("token=")
                .unwrap()
                .1
                .split(' ')
                .next()
                .unwrap()
        })
        .into();
    assert_eq!(report(&server, &script.replace(new, old), "booted"), 401);
    let config = server.follow(&pointer).json();
    assert_eq!(
        file_text(&config, "/etc/hostname").as_deref(),
        Some("worker-7\n")
    );
    assert!(unit_in(&config, "pilotlight-report-boot.service").is_some());

    assert_eq!(report(&server, &script, "booted"), 200);
    assert!(
        server
            .follow(&pointer)
            .text()
            .starts_with("the token is for an install or a boot that has already ended")
    );
    site.wait_for_row("stage", "booted");
    fs::remove_file(site.path("../state/hosts/worker-7.json")).unwrap();
    assert_eq!(
        server.follow(&pointer).status,
        401,
        "a spent token stays spent when the state is lost"
    );

    let (_, pointer) = install();
    site.operate(&["hosts", "install", "worker-7", "--cancel"]);
    assert!(server.follow(&pointer).status == 401);
    assert!(!server.process.log().contains("pl1."));
}

#[test]
fn if_the_state_is_unclear_the_machine_boots_its_disk() {
    let site = site("Open");
    let state = "../state/hosts/worker-7.json";
    let server = site.serve(&[]);
    let manifest = site.manifests().join("worker-7.json");
    let is_known = |is_known| {
        server.wait_for_status(
            "/config/worker?host=worker-7",
            if is_known { 200 } else { 503 },
        )
    };
    let doubts: [(&str, &dyn Fn()); 6] = [
        ("cancelled", &|| {
            drop(site.operate(&["hosts", "install", "worker-7", "--cancel"]))
        }),
        ("lost state", &|| {
            fs::remove_dir_all(site.path("../state")).unwrap()
        }),
        ("deleted and made again", &|| {
            fs::remove_file(&manifest).unwrap();
            is_known(false);
            site.add(&own_host(MAC));
            is_known(true);
        }),
        ("another disk", &|| {
            replace(
                &manifest,
                own_host(MAC).to_string().replace("nvme0n1", "sdb"),
            );
            eventually("the edit is read", || (!is_offered(&server)).then_some(()));
            site.wait_for_row("stage", "disarmed");
        }),
        ("another machine", &|| {
            site.add(&host(
                "worker-7",
                json!({"match": {"mac": MAC}, "boot": {"installDisk": "/dev/sdb"}}),
            ));
            eventually("the edit is read", || (!is_offered(&server)).then_some(()));
        }),
        ("damaged state", &|| {
            fs::write(site.path(state), "{").unwrap()
        }),
    ];
    for (name, doubt) in doubts {
        eventually("the server has its state", || {
            site.path("../state/server.lock").exists().then_some(())
        });
        site.operate(&["hosts", "install", "worker-7", "--wipe"]);
        let script = server.script(MAC);
        assert!(is_offered(&server), "{name}");
        doubt();
        assert!(!is_offered(&server), "{name}");
        assert!(report(&server, &script, "installing") != 200, "{name}");
    }
}

#[test]
fn a_selector_that_would_fit_other_disks_than_were_meant_is_an_error() {
    for (disk, why) in [
        (json!({}), "no condition"),
        (json!({"serail": "a", "minSizeGB": 1}), "`serial`"),
        (json!({"vendor": "a", "minSizeGB": 1}), "unknown key"),
        (json!({"serial": null, "minSizeGB": 1}), "has no value"),
        (json!({"serial": " "}), "installDisk.serial"),
        (json!({"model": "a\nb"}), "installDisk.model"),
        (json!({"wwn": 5}), "in quotes"),
        (json!({"minSizeGB": 0}), "out of range"),
        (json!({"minSizeGB": 2, "maxSizeGB": 1}), "no disk fits"),
        (json!(["/dev/sda"]), "text or a mapping"),
        (json!("sda"), "not a disk's path"),
    ] {
        let site = site("Token");
        site.add(&worker_7(json!({"boot": {"installDisk": disk}})));
        let message = refusal_of(
            pilotlight()
                .args(["render", "--host", "worker-7"])
                .arg(site.manifests()),
        );
        assert!(message.contains(why), "{disk}: {message}");
    }
}

#[test]
fn no_host_is_armed_unless_all_that_are_named_can_be() {
    let site = site("Open");
    site.add(&host("nameless", json!({}))).add(&host(
        "diskless",
        json!({"pool": "master", "match": {"serial": "a"}}),
    ));
    site.add(&host(
        "broken",
        json!({"match": {"serial": "b"}, "boot": {"installDsk": "/dev/sdb"}}),
    ));
    let server = site.serve(&[]);
    for (name, why) in [
        ("worker-8", "did you mean worker-7"),
        ("nameless", "no `match`"),
        ("diskless", "installDisk"),
        ("broken", "installDsk"),
    ] {
        let message = refusal_of(&mut site.operator(&["hosts", "install", "worker-7", name]));
        assert!(message.contains(why), "{message}");
    }
    assert!(!is_offered(&server));
}

#[test]
fn a_pool_with_access_by_identifier_hands_a_token_to_a_known_machine_only() {
    let site = FakeRoot::new();
    site.set(json!({"kernelArguments": ["nosmt"]})).add(&policy(
        json!({"access": "Identifier", "boot": {"kernel": "k"}}),
    ));
    let server = site
        .add(&worker_7(json!({"kernelArguments": ["own=1"]})))
        .add(&host("other", json!({})))
        .serve(&[]);
    assert!(
        site.serve(&["--access", "token"])
            .script(MAC)
            .contains("sanboot")
    );
    let script = server
        .plain(&format!("/ipxe?pool=master&mac={MAC}"))
        .text()
        .to_owned();
    assert!(script.contains(" nosmt own=1\n"), "{script}");
    let url = kernel_argument(&script, "ignition.config.url").unwrap();
    assert_eq!(
        file_text(
            &server.follow(&server.plain(url).json()).json(),
            "/etc/hostname"
        )
        .as_deref(),
        Some("worker-7\n")
    );
    for path in [
        &url.replace("worker-7", "other"),
        "/ipxe?pool=worker&mac=525400000009",
        "/ipxe?pool=worker&host=worker-7",
        &format!("/pointer/worker?mac={MAC}"),
    ] {
        assert_eq!(server.plain(path).status, 401, "{path}");
    }
}

#[test]
fn a_report_needs_the_pools_token_and_is_small_and_plain() {
    let site = site("Token");
    let token = site.operate(&["token", "worker"]);
    let server = site.serve(&[]);
    let path = format!("/report?pool=worker&host=worker-7&token={token}");
    let running = |revision: &str| json!({"running": {"revision": revision}});
    assert_eq!(
        server
            .post("/report?pool=worker&host=worker-7", &running("a"))
            .status,
        401
    );
    let statuses = [
        running("\u{1b}[2J"),
        json!([]),
        running(&"a".repeat(33_000)),
        running("a"),
    ]
    .map(|body| server.post(&path, &body).status);
    assert_eq!(
        (statuses, server.get(&path).status),
        ([400, 400, 413, 200], 405)
    );
    assert_eq!(site.wait_for_row("stage", "running")["revision"], "a");

    replace(
        &site.manifests().join("odd.json"),
        host("../../out", json!({"match": {"serial": "odd"}})).to_string(),
    );
    server.process.wait_for_log("Host ../../out is not served");
    assert_eq!(
        server
            .post(&path.replace("host=worker-7", "serial=odd"), &running("a"))
            .status,
        503
    );
}

#[test]
fn format_1_of_the_state_still_lists_and_arms_for_a_day() {
    let site = site("Open");
    let stored = include_str!("../fixtures/host-state-1.json");
    replace(&site.path("../state/hosts/worker-7.json"), stored);
    replace(
        &site.path("../state/sightings.json"),
        include_str!("../fixtures/sightings-1.json"),
    );
    let server = site.serve(&[]);
    assert!(!is_offered(&server));
    assert_eq!(
        site.wait_for_row("stage", "expired")["revision"],
        "rendered-worker-1"
    );
    assert_eq!(
        site.wait_for_row("hostname", "stranger")["stage"],
        "awaits-reboot"
    );

    let recent = stored.replace("2026-01-01T00:00:00Z", &jiff::Timestamp::now().to_string());
    replace(&site.path("../state/hosts/worker-7.json"), recent);
    assert_eq!(install_id(&server.script(MAC)), 1767225600000);
}

#[test]
fn an_install_request_expires_with_its_token() {
    let site = site("Token");
    let server = site.serve(&[]);
    site.operate(&["hosts", "install", "worker-7", "--wipe"]);
    let script = server.script(MAC);
    site.operate(&["hosts", "install", "worker-7", "--wipe", "--ttl", "1ms"]);
    assert!(!is_offered(&server));
    assert_eq!(
        server
            .plain(kernel_argument(&script, "ignition.config.url").unwrap())
            .status,
        401
    );
    assert_eq!(report(&server, &script, "installing"), 409);
    site.wait_for_row("stage", "expired");
}

#[test]
fn restoring_a_backup_of_the_state_does_not_bring_back_a_finished_install() {
    let site = site("Token");
    let server = site.serve(&[]);
    let state = site.path("../state/hosts/worker-7.json");
    site.operate(&["hosts", "install", "worker-7", "--wipe"]);
    let backup = fs::read(&state).unwrap();
    let script = server.script(MAC);
    assert_eq!(
        ["installing", "installed", "booted"].map(|stage| report(&server, &script, stage)),
        [200; 3]
    );

    fs::write(&state, backup).unwrap();
    assert!(!is_offered(&server));
    assert_eq!(
        server
            .plain(kernel_argument(&script, "coreos.inst.ignition_url").unwrap())
            .status,
        401
    );
    assert!(
        site.wait_for_row("stage", "disarmed")["detail"]
            .as_str()
            .unwrap()
            .contains("restored")
    );
    site.operate(&["hosts", "install", "worker-7"]);
    assert!(is_offered(&server));
}

#[test]
fn a_command_acts_on_the_servers_state_or_says_where_it_looked() {
    let site = site("Open");
    let server = Server::start(
        serve()
            .args(["--http-listen", "127.0.0.1:0", "--dir"])
            .arg(site.manifests()),
    )
    .ready();
    let run_in = |directory: &Path, arguments: &[&str]| {
        let mut command = pilotlight();
        command
            .current_dir(directory)
            .args(arguments)
            .arg("--dir")
            .arg(site.manifests());
        command
    };
    let servers_directory = server.process.scratch.path();
    stdout_of(&mut run_in(
        servers_directory,
        &["hosts", "install", "worker-7", "--wipe"],
    ));

    // This directory has the state of a server that once ran there.
    let elsewhere = site.scratch.path();
    drop(site.serve(&[]));
    let commands = [
        &["hosts", "install", "worker-7", "--cancel"][..],
        &["hosts", "install", "worker-7"],
        &["hosts"],
        &["status"],
    ];
    for arguments in commands {
        let message = refusal_of(&mut run_in(elsewhere, arguments));
        assert!(
            message.contains(&format!("keeps its state in {}/state", elsewhere.display())),
            "{message}"
        );
        let message = refusal_of(run_in(elsewhere, arguments).args(["--state-dir", "typo"]));
        assert!(
            message.contains(&format!("{}/typo", elsewhere.display())),
            "{message}"
        );
    }
    assert!(is_offered(&server));

    let mut cancel = run_in(elsewhere, &["hosts", "install", "worker-7", "--cancel"]);
    assert_eq!(
        stdout_of(
            cancel
                .arg("--state-dir")
                .arg(servers_directory.join("state"))
        ),
        "worker-7 is not armed any more\n"
    );
    assert!(!is_offered(&server));
}

#[test]
fn a_machine_gets_no_slot_while_its_install_is_pending_and_plan_status_and_doctor_say_so() {
    let site = site("Open");
    let server = site.serve(&[]);
    let slot = |route: &str| {
        let body = json!({"client_params": {"id": "a", "group": "worker"}});
        server.post_with(
            &format!("/v1/{route}?host=worker-7"),
            &["fleet-lock-protocol: true"],
            &body,
        )
    };
    assert_eq!(slot("pre-reboot").status, 200);
    assert!(
        refusal_of(&mut site.operator(&["hosts", "install", "worker-7"]))
            .contains("in the middle of an update")
    );
    assert_eq!(slot("steady-state").status, 200);

    site.operate(&["hosts", "install", "worker-7", "--wipe"]);
    let manifests = site.manifests().display().to_string();
    let refused = slot("pre-reboot");
    assert_eq!(refused.status, 423);
    for said in [
        refused.text().to_owned(),
        site.operate(&["plan", &manifests, "--from", &manifests]),
        site.operate(&["status"]),
        site.operate(&["doctor"]),
    ] {
        assert!(said.contains("has a pending install"), "{said}");
    }
    site.operate(&["hosts", "install", "worker-7", "--cancel"]);
    assert_eq!(slot("pre-reboot").status, 200);
}
