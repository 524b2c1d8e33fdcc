//! Machines whose pool has the reboot strategy `Never`, as Lite's have by default.

use serde_json::{Value, json};

use super::trials::{from, holders, window};
use crate::support::fake_root::*;
use crate::support::layout::{Layout, run_on};
use crate::support::server::Process;
use crate::support::*;

fn needs_reboot(text: &str) -> Value {
    lite_config(
        "60-more",
        json!({"files": [{"path": "/etc/app", "content": text}], "reboot": {"required": true}}),
    )
}

fn one_file(name: &str, text: &str) -> Value {
    lite_config(
        name,
        json!({"files": [{"path": format!("/etc/{name}"), "content": text}]}),
    )
}

run_on! { plain, flatcar: a_later_edit_restarts_its_own_service_and_no_other_while_a_reboot_is_pending }
fn a_later_edit_restarts_its_own_service_and_no_other_while_a_reboot_is_pending(layout: Layout) {
    let host = FakeRoot::after_boot(layout);
    let rule = |name: &str| json!({"path": format!("/etc/{name}"), "action": "Restart", "service": format!("{name}.service")});
    host.add(&policy(json!({"disruption": [rule("web"), rule("db")]})))
        .add(&one_file("motd", "x"))
        .converge();
    assert_eq!(
        host.add(&needs_reboot("1")).outcome(&[])["rebootNeeded"],
        true
    );
    for name in ["web", "db"] {
        let outcome = host.add(&one_file(name, "x")).outcome(&[]);
        assert_eq!(
            outcome["notes"][0],
            format!("the root is offline, so this is skipped: restart {name}.service")
        );
        assert_eq!(outcome["rebootNeeded"], true);
    }
    host.boot();
    assert!(host.converge().ends_with("nothing to do\n"));
}

run_on! { plain, flatcar: a_later_edit_that_fails_rolls_back_to_the_pending_update_and_no_further }
fn a_later_edit_that_fails_rolls_back_to_the_pending_update_and_no_further(layout: Layout) {
    let host = FakeRoot::after_boot(layout).with_a_check();
    host.add(&policy(json!({"rollout": {"checks": [healthy()]}})))
        .add(&one_file("motd", "first"))
        .converge();
    host.add(&needs_reboot("1")).converge();
    host.add(&one_file("motd", "second")).converge();
    assert!(
        host.add(&one_file("motd", "bad"))
            .refusal()
            .contains("check 1 (healthy) has failed")
    );
    assert_eq!(
        [host.read("etc/app"), host.read("etc/motd")],
        ["1", "second"]
    );
    assert_eq!(
        host.add(&one_file("motd", "second")).outcome(&[])["rebootNeeded"],
        true
    );
    host.boot();
    assert!(host.converge().ends_with("nothing to do\n"));
}

run_on! { ostree, flatcar: a_pending_kernel_argument_survives_a_later_edit_that_fails }
fn a_pending_kernel_argument_survives_a_later_edit_that_fails(layout: Layout) {
    let host = FakeRoot::after_boot(layout).with_a_check();
    let config = |motd: &str| {
        with(
            files([file("/etc/motd", motd)]),
            json!({"kernelArguments": ["nosmt"]}),
        )
    };
    host.add(&policy(
        json!({"reboot": {"strategy": "Never"}, "rollout": {"checks": [healthy()]}}),
    ));
    host.set(config("good")).converge();
    assert!(
        host.set(config("bad"))
            .refusal()
            .contains("check 1 (healthy) has failed")
    );
    host.set(config("good")).converge();
    host.reboot();
    assert!(host.converge().ends_with("nothing to do\n"));
    assert!(host.command_line().ends_with("nosmt"));
}

run_on! { plain, flatcar: a_watch_needs_no_slot_or_window_for_a_reboot_that_it_will_not_make }
fn a_watch_needs_no_slot_or_window_for_a_reboot_that_it_will_not_make(layout: Layout) {
    let site = FakeRoot::new();
    let machine = FakeRoot::after_boot(layout);
    machine.write("etc/hostname", "m");
    let rule = json!({"path": "/etc/web", "action": "Restart", "service": "web.service"});
    site.add(&policy(
        json!({"disruption": [rule], "rollout": {"windows": window(2, 60)}}),
    ));
    let server = site.add(&one_file("motd", "x")).serve(&[]);
    stdout_of(&mut from(&server, &machine));
    site.add(&needs_reboot("1"));
    let _watch = Process::start(from(&server, &machine).args(["--watch", "--token-file", "none"]));
    site.wait_for_row("stage", "awaits-reboot");
    assert_eq!(
        (machine.read("etc/app").as_str(), holders(&site)),
        ("1", Vec::new())
    );

    site.add(&one_file("web", "x"));
    server.process.wait_for_log("has a slot");
    machine.wait_for("etc/web", "x");
    eventually("the slot is back", || {
        holders(&site).is_empty().then_some(())
    });
}

run_on! { plain, flatcar: an_update_that_the_first_release_left_pending_takes_a_later_edit_and_is_committed_after_its_reboot }
fn an_update_that_the_first_release_left_pending_takes_a_later_edit_and_is_committed_after_its_reboot(
    layout: Layout,
) {
    let host = FakeRoot::of(layout);
    let stored = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/pending-reboot-1"
    );
    stdout_of(
        std::process::Command::new("cp")
            .args(["-r", stored])
            .arg(host.path(STATE)),
    );
    host.boot();
    host.write("etc/app", "two");
    assert_eq!(
        host.add(&needs_reboot("two"))
            .add(&one_file("motd", "later"))
            .outcome(&[])["rebootNeeded"],
        true
    );
    host.boot();
    assert!(host.converge().ends_with("nothing to do\n"));
    assert_eq!(
        [host.read("etc/app"), host.read("etc/motd")],
        ["two", "later"]
    );
}
