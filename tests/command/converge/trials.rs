//! Checks, trials, windows and slots.

use std::process::Command;

use jiff::{Timestamp, ToSpan};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fake_root::*;
use crate::support::layout::{Layout, run_on};
use crate::support::server::{Process, Server};
use crate::support::*;

pub fn motd(text: &str) -> Value {
    files([file("/etc/motd", text)])
}

pub fn guarded(rollout: Value) -> Value {
    policy(json!({"rollout": rollout}))
}

/// A maintenance window that opens `hours` from now and lasts `minutes`.
pub fn window(hours: i64, minutes: u32) -> Value {
    json!([{"start": (Timestamp::now() + hours.hours()).strftime("%H:%M").to_string(), "minutes": minutes}])
}

pub fn from(server: &Server, machine: &FakeRoot) -> Command {
    let mut command = pilotlight();
    command
        .args(["converge", &server.url(), "--pool", "worker", "--ca"])
        .arg(&server.authority);
    command.arg("--root").arg(machine.path(""));
    command
}

pub fn holders(site: &FakeRoot) -> Vec<String> {
    let listed: Value = serde_json::from_str(&site.operate(&["hosts", "-o", "json"])).unwrap();
    listed["slots"]["worker"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|holder| holder["name"].as_str().unwrap().to_owned())
        .collect()
}

run_on! { plain, flatcar: a_failed_check_rolls_the_update_back_and_is_named_without_its_arguments_or_output }
fn a_failed_check_rolls_the_update_back_and_is_named_without_its_arguments_or_output(
    layout: Layout,
) {
    let host = FakeRoot::of(layout).with_a_check();
    let checks = |last: &str| json!({"checks": [{"unit": "on.service"}, {"exec": [last, "secret"], "timeoutSeconds": 1}]});
    host.add(&guarded(checks("/usr/local/bin/healthy")))
        .set(motd("good"))
        .converge();
    let message = host.set(motd("bad")).refusal();
    assert!(message.contains(
        "check 2 (/usr/local/bin/healthy) has failed: exit status: 1; the update has been rolled back"
    ));
    assert!(message.contains("on.service is not checked"), "{message}");
    assert!(!message.contains("secret"), "{message}");
    assert!(host.refusal().contains("is not tried again"));

    host.script("usr/bin/hangs", "sleep 600");
    assert!(
        host.add(&guarded(checks("hangs")))
            .refusal()
            .contains("`hangs` timed out after 1 s")
    );
    assert!(
        host.add(&guarded(checks("true")))
            .refusal()
            .contains("the machine has no `true`")
    );
    host.script(
        "usr/bin/slow",
        "test -e run/ready || { mkdir -p run; touch run/ready; false; }",
    );
    host.add(&guarded(json!({"checks": [{"exec": ["slow"]}]})))
        .converge();
    assert_eq!(host.read("etc/motd"), "bad");
}

run_on! { ostree, flatcar: a_check_that_fails_after_the_reboot_takes_the_image_and_the_arguments_back }
fn a_check_that_fails_after_the_reboot_takes_the_image_and_the_arguments_back(layout: Layout) {
    let host = FakeRoot::after_boot(layout).with_a_check();
    host.add(&guarded(json!({"checks": [healthy()]})))
        .set(motd("good"))
        .converge();
    // Flatcar takes no image from a config.
    let has_image = layout == Layout::Ostree;
    let booted = || {
        (
            host.command_line(),
            has_image.then(|| host.booted("origin")),
        )
    };
    let before = booted();
    let mut bad = with(motd("bad"), json!({"kernelArguments": ["a"]}));
    if has_image {
        bad["osImageURL"] = "example.com/os:2".into();
    }
    host.set(bad).converge();
    host.reboot();
    assert!(host.command_line().ends_with(" a"));
    let said = String::from_utf8(host.command().output().unwrap().stderr).unwrap();
    assert!(
        said.contains("after the reboot, check 1 (healthy) has failed"),
        "{said}"
    );
    host.reboot();
    assert!(refusal_of(&mut host.command()).contains("is not tried again"));
    assert_eq!(booted(), before);
    assert_eq!(host.read("etc/motd"), "good");
}

/// A machine whose update to "second" waits for a server that has been stopped in the middle of it.
fn cut_off(layout: Layout, seconds: u32) -> (FakeRoot, Server, FakeRoot, Process) {
    let site = FakeRoot::new();
    let machine = FakeRoot::after_boot(layout);
    machine.script(
        "usr/bin/gate",
        "! grep -q second etc/motd || test -e etc/open",
    );
    site.add(&guarded(
        json!({"trialSeconds": seconds, "checks": [{"exec": ["gate"]}]}),
    ))
    .set(motd("first"));
    let server = site.serve(&[]);
    stdout_of(&mut from(&server, &machine));
    site.set(motd("second"));
    server.wait_for_file("worker", "/etc/motd", Some("second"));
    let watch = Process::start(from(&server, &machine).arg("--watch"));
    machine.wait_for("etc/motd", "second");
    server.process.signal(Signal::STOP);
    machine.write("etc/open", "");
    eventually("it waits", || {
        machine
            .read(&format!("{STATE}/journal.json"))
            .contains("\"isWaiting\":true")
            .then_some(())
    });
    (site, server, machine, watch)
}

run_on! { plain, flatcar: a_revision_fails_if_contact_is_lost_and_returns_after_the_rollback }
fn a_revision_fails_if_contact_is_lost_and_returns_after_the_rollback(layout: Layout) {
    let (site, server, machine, watch) = cut_off(layout, 8);
    machine.wait_for("etc/motd", "first");
    server.process.signal(Signal::CONT);
    watch.wait_for_log("is not tried again, because at the end of its trial of 8 s, the server had not been reached");
    assert_eq!(holders(&site).len(), 1);
}

run_on! { plain, flatcar: a_revision_is_retried_after_an_outage_and_fails_if_contact_is_lost_twice }
fn a_revision_is_retried_after_an_outage_and_fails_if_contact_is_lost_twice(layout: Layout) {
    let (_site, server, machine, watch) = cut_off(layout, 5);
    let outlast_the_doubt = || {
        machine.wait_for("etc/motd", "first");
        std::fs::remove_file(machine.path("etc/open")).unwrap();
        std::thread::sleep(std::time::Duration::from_secs(8));
        assert_eq!(machine.read("etc/motd"), "first");
        server.process.signal(Signal::CONT);
    };
    outlast_the_doubt();
    machine.wait_for("etc/motd", "second");
    server.process.signal(Signal::STOP);
    machine.write("etc/open", "");
    watch.wait_for_log("is not marked as failed");
    outlast_the_doubt();
    watch.wait_for_log("is not tried again, because at the end of its trial");
}

run_on! { plain, flatcar: the_deadline_survives_the_agent_and_a_reboot }
fn the_deadline_survives_the_agent_and_a_reboot(layout: Layout) {
    let (_site, _server, machine, watch) = cut_off(layout, 5);
    drop(watch);
    machine.boot();
    stdout_of(
        pilotlight()
            .args(["recover", "--root"])
            .arg(machine.path("")),
    );
    assert!(machine.read("etc/motd") == "first");
    assert!(!machine.has(&format!("{STATE}/journal.json")));
}

run_on! { plain, flatcar: a_machine_that_boots_again_and_again_on_trial_rolls_back_at_once }
fn a_machine_that_boots_again_and_again_on_trial_rolls_back_at_once(layout: Layout) {
    let (_site, _server, machine, watch) = cut_off(layout, 3600);
    drop(watch);
    for boots in 1..=4 {
        assert_eq!(machine.read("etc/motd"), "second");
        machine.boot();
        let _recover = Process::start(
            pilotlight()
                .args(["recover", "--root"])
                .arg(machine.path("")),
        );
        let journal = || machine.read(&format!("{STATE}/journal.json"));
        eventually("the boot is counted", || {
            journal()
                .contains(&format!("\"boots\":{boots}"))
                .then_some(())
        });
        if boots == 4 {
            machine.wait_for("etc/motd", "first");
        }
    }
}

run_on! { plain, flatcar: a_watch_waits_for_a_window_with_a_reboot_and_not_with_a_cheap_change }
fn a_watch_waits_for_a_window_with_a_reboot_and_not_with_a_cheap_change(layout: Layout) {
    let host = FakeRoot::of(layout);
    let watch = host
        .add(&guarded(json!({"windows": window(2, 60)})))
        .set(motd("first"))
        .watch();
    host.wait_for("etc/motd", "first");
    host.set(files([file("/etc/app", "reboots")]));
    watch.wait_for_log("is waiting: the next window opens at ");
    assert!(!host.has("etc/app"));
    host.add(&guarded(json!({"windows": window(-1, 180)})));
    host.wait_for("etc/app", "reboots");
}

run_on! { plain, flatcar: a_bad_edit_stops_at_the_first_machine_and_its_fix_goes_through_the_pool }
fn a_bad_edit_stops_at_the_first_machine_and_its_fix_goes_through_the_pool(layout: Layout) {
    let site = FakeRoot::new();
    let server = site
        .add(&guarded(json!({"checks": [healthy()]})))
        .set(motd("good"))
        .serve(&[]);
    let machines = ["a", "b"].map(|name| {
        let machine = FakeRoot::of(layout).with_a_check();
        machine.write("etc/hostname", name);
        stdout_of(&mut from(&server, &machine));
        (
            Process::start(from(&server, &machine).arg("--watch")),
            machine,
        )
    });
    site.set(motd("bad"));
    let said = |text: &str| {
        machines
            .iter()
            .position(|(watch, _)| watch.log().contains(text))
    };
    let failed = eventually("one has failed", || said("is not tried again"));
    assert_eq!(
        eventually("one waits", || said(
            "is waiting: the pool has no free slot, of 1"
        )),
        1 - failed
    );
    assert!(holders(&site) == [["a", "b"][failed]]);
    assert!(!machines[1 - failed].0.log().contains("has failed"));
    assert!(site.operate(&["status"]).contains("has had a slot for"));

    site.set(motd("mended"));
    machines
        .iter()
        .for_each(|(_, machine)| machine.wait_for("etc/motd", "mended"));
    eventually("the slots are back", || {
        holders(&site).is_empty().then_some(())
    });
}

/// Sends a FleetLock request as Zincati does. Returns the status and the kind of the error.
pub fn ask(server: &Server, route: &str, id: &str, group: &str) -> (u16, String) {
    let body = json!({"client_params": {"id": id, "group": group}});
    let reply = server.post_with(
        &format!("/v1/{route}"),
        &["fleet-lock-protocol: true"],
        &body,
    );
    (
        reply.status,
        if reply.status == 200 {
            String::new()
        } else {
            serde_json::from_str::<Value>(reply.text()).unwrap()["kind"]
                .as_str()
                .unwrap()
                .to_owned()
        },
    )
}

/// This is about the server alone, so it has no layout.
#[test]
fn fleetlock_keeps_a_pools_budget_and_windows_across_a_restart() {
    let site = FakeRoot::new();
    let granted = (200, String::new());
    let denied = (423, "failed_lock".to_owned());
    let spec = json!({"maxUnavailable": 2, "machineConfigSelector": {"matchLabels": {ROLE: "worker"}}, "nodeSelector": {"matchLabels": {"a": ""}}});
    site.set(motd("x"))
        .add(&file_config("a", "master", "/etc/motd", "x"));
    let server = site
        .add(&with(
            machine_config("worker", "x", spec),
            json!({"kind": "MachineConfigPool"}),
        ))
        .serve(&[]);
    let taken = ["a", "a", "b", "c"].map(|id| ask(&server, "pre-reboot", id, "default"));
    assert_eq!(
        taken,
        [
            granted.clone(),
            granted.clone(),
            granted.clone(),
            denied.clone()
        ]
    );
    assert_eq!(
        [
            ask(&server, "pre-reboot", "c", "master"),
            ask(&server, "steady-state", "x", "worker")
        ],
        [granted.clone(), granted.clone()]
    );
    assert_eq!(
        ask(&server, "pre-reboot", "c", "nope"),
        (404, "unknown_group".to_owned())
    );
    assert_eq!(ask(&server, "pre-reboot", "\u{1b}[2J", "worker").0, 400);
    assert_eq!(
        server
            .post(
                "/v1/pre-reboot",
                &json!({"client_params": {"id": "c", "group": "worker"}})
            )
            .status,
        400
    );
    assert!(
        server
            .metric(r#"slot_taken_timestamp_seconds{pool="worker"}"#)
            .unwrap()
            > 1e9
    );

    drop(server);
    let server = site.serve(&[]);
    assert_eq!(ask(&server, "pre-reboot", "c", "worker"), denied);
    assert!(
        refusal_of(&mut site.operator(&["hosts", "release", "nobody"])).contains("has no slot")
    );
    site.operate(&["hosts", "release", "a"]);
    assert_eq!(
        [
            ask(&server, "pre-reboot", "c", "worker"),
            ask(&server, "steady-state", "b", "worker")
        ],
        [granted.clone(), granted.clone()]
    );

    drop(server);
    let server = site
        .put(
            "closed.json",
            &guarded(json!({"windows": window(2, 60)})).to_string(),
        )
        .serve(&[]);
    assert_eq!(
        [
            ask(&server, "pre-reboot", "d", "worker"),
            ask(&server, "pre-reboot", "c", "worker")
        ],
        [denied, granted]
    );
    drop(server);
    assert_eq!(
        ask(
            &site.serve(&["--access", "token"]),
            "steady-state",
            "c",
            "worker"
        )
        .0,
        401
    );
}

run_on! { plain, flatcar: a_mistake_in_a_safeguard_is_an_error }
fn a_mistake_in_a_safeguard_is_an_error(layout: Layout) {
    for (rollout, words) in [
        (json!({"check": [{"unit": "a.service"}]}), "`checks`"),
        (
            json!({"checks": [{"unit": "kubelet"}]}),
            "is not a unit's name",
        ),
        (
            json!({"checks": [{"exec": ["curl -f localhost"]}]}),
            "the first item is not a program",
        ),
        (
            json!({"checks": [{"timeoutSeconds": 3}]}),
            "either `unit` or `exec`",
        ),
        (json!({"canary": {"soakSecond": 3}}), "`soakSeconds`"),
        (json!({"onFailure": "Rollback"}), "Revert"),
        (
            json!({"trialSeconds": 1}),
            "give at least 5, or 0 for no trial",
        ),
        (
            json!({"windows": [{"days": ["Mon-Fri"], "start": "22:00", "minutes": 1}]}),
            "is not a day",
        ),
        (
            json!({"windows": [{"start": "24:00", "minutes": 1}]}),
            "is not a time of day",
        ),
        (
            json!({"windows": [{"start": "22:00", "minutes": 1, "timeZone": "Berlin"}]}),
            "is not a time zone",
        ),
    ] {
        let message = FakeRoot::of(layout)
            .add(&guarded(rollout))
            .set(motd("x"))
            .refusal();
        assert!(message.contains(words), "{message}");
        assert!(message.contains("worker.json"), "{message}");
    }
}

/// This is about the server alone, so it has no layout.
#[test]
fn format_1_of_the_slots_opens() {
    let site = FakeRoot::new();
    replace(
        &site.path("../state/slots.json"),
        include_str!("../../fixtures/slots-1.json"),
    );
    assert_eq!(holders(site.set(motd("x"))), ["worker-7"]);
}

run_on! { plain, flatcar: after_the_reboot_of_a_single_run_the_early_unit_reaches_the_server_or_rolls_back }
fn after_the_reboot_of_a_single_run_the_early_unit_reaches_the_server_or_rolls_back(
    layout: Layout,
) {
    let site = FakeRoot::new();
    let machine = FakeRoot::of(layout);
    let server = site
        .add(&guarded(json!({"trialSeconds": 5})))
        .set(files([file("/etc/app", "first")]))
        .serve(&[]);
    let take = |server: &Server| stdout_of(&mut from(server, &machine));
    let boot = || {
        machine.boot();
        String::from_utf8(
            pilotlight()
                .args(["recover", "--root"])
                .arg(machine.path(""))
                .output()
                .unwrap()
                .stderr,
        )
        .unwrap()
    };
    machine.boot();
    take(&server);
    boot();
    assert!(machine.read("etc/app") == "first");
    assert!(!machine.has(&format!("{STATE}/journal.json")));

    site.set(files([file("/etc/app", "second")]));
    server.wait_for_file("worker", "/etc/app", Some("second"));
    take(&server);
    drop(server);
    assert!(boot().contains("rebooting, because"));
    assert!(machine.read("etc/app") == "first");

    // What cannot be put back after the second reboot is no reason for a third.
    std::fs::rename(machine.path("etc"), machine.path("aside")).unwrap();
    machine.write("etc", "");
    let said = boot();
    assert!(said.contains("not a directory"), "{said}");
    assert!(!said.contains("rebooting"), "{said}");
}

run_on! { ostree: a_download_that_fails_is_tried_again_before_its_revision_is_marked_as_failed }
/// Only ostree downloads an OS image.
fn a_download_that_fails_is_tried_again_before_its_revision_is_marked_as_failed(layout: Layout) {
    let host = FakeRoot::after_boot(layout);
    host.add(&guarded(json!({"onFailure": "Halt"})))
        .set(motd("a"))
        .converge();
    host.script(
        "usr/local/bin/rpm-ostree",
        "[ $1 != rebase ] && exec usr/bin/rpm-ostree \"$@\"",
    );
    host.set(json!({"osImageURL": "example.com/os:2"}));
    let tries = (0..10)
        .take_while(|_| !host.refusal().contains("is not tried again"))
        .count();
    assert_eq!(tries, 8);
}

run_on! { plain, flatcar: a_machine_that_moves_to_another_pool_takes_a_slot_of_that_one }
fn a_machine_that_moves_to_another_pool_takes_a_slot_of_that_one(layout: Layout) {
    let site = FakeRoot::new();
    let machine = FakeRoot::of(layout);
    let server = site
        .set(motd("x"))
        .add(&file_config("a", "master", "/etc/app", "x"))
        .serve(&[]);
    machine.write(
        &format!("{STATE}/state.json"),
        include_str!("../../fixtures/trial-1/state.json"),
    );
    for (id, pool) in [
        ("f44040412a46d8a20cdc82ba681a41ee", "worker"),
        ("other", "master"),
    ] {
        assert_eq!(ask(&server, "pre-reboot", id, pool).0, 200);
    }
    let mut command = pilotlight();
    command
        .args([
            "converge",
            &server.url(),
            "--pool",
            "master",
            "--watch",
            "--ca",
        ])
        .arg(&server.authority);
    Process::start(command.arg("--root").arg(machine.path("")))
        .wait_for_log("is waiting: the pool has no free slot");
    assert!(holders(&site).is_empty());
    assert!(!machine.has("etc/app"));
}

run_on! { plain, flatcar: a_slot_of_the_old_pool_is_remembered_until_it_is_given_back_with_the_new_pools_token }
fn a_slot_of_the_old_pool_is_remembered_until_it_is_given_back_with_the_new_pools_token(
    layout: Layout,
) {
    const ID: &str = "f44040412a46d8a20cdc82ba681a41ee";
    let site = FakeRoot::new();
    let machine = FakeRoot::of(layout);
    site.set(motd("x"))
        .add(&file_config("a", "master", "/etc/motd", "moved"));
    machine.write(
        &format!("{STATE}/state.json"),
        include_str!("../../fixtures/trial-1/state.json"),
    );
    assert_eq!(ask(&site.serve(&[]), "pre-reboot", ID, "worker").0, 200);

    let server = site.serve(&["--access", "token"]);
    machine.write("../token", &site.operate(&["token", "master"]));
    let mut command = pilotlight();
    command
        .args([
            "converge",
            &server.url(),
            "--pool",
            "master",
            "--watch",
            "--ca",
        ])
        .arg(&server.authority);
    command.arg("--token-file").arg(machine.path("../token"));
    let _watch = Process::start(command.arg("--root").arg(machine.path("")));
    eventually("the slot is forgotten", || {
        (!machine.read(&format!("{STATE}/state.json")).contains(ID)).then_some(())
    });
    assert_eq!(holders(&site), Vec::<String>::new());
}
