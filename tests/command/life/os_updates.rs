//! `osUpdates`, with stand-ins for the updaters of ostree, Flatcar and Debian.

use std::process::Command;

use serde_json::json;

use super::reboots::{Machine, start_machines};
use super::{Rack, assert_has};
use crate::converge::trials::{holders, motd};
use crate::support::fake_root::FakeRoot;
use crate::support::layout::Layout;
use crate::support::{eventually, file_text, stdout_of};

const ZINCATI_SETTINGS: &str = "etc/zincati/config.d/89-pilotlight-os-updates.toml";

fn off_switch(unit: &str) -> String {
    format!("etc/systemd/system/{unit}.d/89-pilotlight-os-updates.conf")
}

/// Stages a release with a lock against its finalisation, as Zincati does.
fn stage_as_zincati(root: &FakeRoot, release: u8) {
    let image = format!("ostree-unverified-registry:example.com/os:{release}");
    let mut rebase = Command::new(root.path("usr/bin/rpm-ostree"));
    stdout_of(
        rebase
            .args(["rebase", "--bypass-driver", &image])
            .current_dir(root.path("")),
    );
    root.write("run/ostree/staged-deployment-locked", "");
    root.write("run/ostree/staged-deployment", "");
}

/// Makes a check that fails while the root has the file `broken`.
fn coordinate_with_a_check(rack: &Rack, machines: &[Machine]) {
    for machine in machines {
        machine.root.script("usr/bin/well", "! test -e broken");
    }
    let rollout = json!({"checks": [{"exec": ["well"], "timeoutSeconds": 2}], "trialSeconds": 5});
    rack.set_policy(json!({"osUpdates": "Coordinated", "rollout": rollout}));
    for machine in machines {
        eventually("the agent has the policy", || {
            machine.root.has(ZINCATI_SETTINGS).then_some(())
        });
    }
}

#[test]
fn the_updaters_follow_the_policy_on_new_and_running_machines_and_nothing_reboots_for_that() {
    let rack = Rack::of_size(1);
    let server = rack.serve();
    let machine = start_machines(&rack, &server, Layout::Flatcar).remove(0);
    let rendered = server.rendered_name("worker");
    let files = [
        ZINCATI_SETTINGS.to_owned(),
        off_switch("locksmithd.service"),
        off_switch("update-engine.service"),
        off_switch("zincati.service"),
    ];
    for (setting, expected) in [
        (
            json!({"osUpdates": "Coordinated"}),
            [true, true, false, false],
        ),
        (json!({"osUpdates": "Off"}), [false, true, true, true]),
        (json!({}), [false; 4]),
    ] {
        rack.set_policy(setting);
        eventually("both kinds of machine have the files", || {
            let config = server.config("worker");
            let is_served = |path: &String| file_text(&config, &format!("/{path}")).is_some();
            let on_disk = files.each_ref().map(|path| machine.root.has(path));
            (on_disk == expected && files.each_ref().map(is_served) == expected).then_some(())
        });
    }
    assert_eq!(server.rendered_name("worker"), rendered);
    assert!(!machine.has_asked_to_reboot());
    assert_has(&rack.run("hosts -o wide"), "Flatcar");
    assert_has(&rack.run("status"), "4230.2.0");
}

#[test]
fn reboot_required_reboots_a_machine_only_if_updates_are_coordinated() {
    let rack = Rack::of_size(1);
    rack.set_policy(json!({"osUpdates": "Off"}));
    let server = rack.serve();
    let machine = start_machines(&rack, &server, Layout::Plain).remove(0);
    machine.root.write("run/reboot-required", "");
    for text in ["one", "two"] {
        rack.site.set(motd(text));
        machine.root.wait_for("etc/motd", text);
    }
    assert!(!machine.has_asked_to_reboot());

    rack.set_policy(json!({"osUpdates": "Coordinated"}));
    let machine = machine.reboot(&server);
    eventually("the slot is given back", || {
        holders(&rack.site).is_empty().then_some(())
    });
    assert!(!machine.has_asked_to_reboot());
}

#[test]
fn a_deployment_that_fails_its_trial_is_rolled_back_and_stops_the_pool_until_a_later_one_works() {
    let rack = Rack::of_size(2);
    let server = rack.serve();
    let mut machines = start_machines(&rack, &server, Layout::Ostree);
    coordinate_with_a_check(&rack, &machines);
    let (first, second) = (machines.remove(0), machines.remove(0));
    let stock = first.root.booted("origin");

    stage_as_zincati(&first.root, 2);
    first.agent.wait_for_log(super::reboots::REBOOTED);
    stage_as_zincati(&second.root, 2);
    first.root.write("broken", "");
    let first = first.reboot(&server);
    assert_has(&first.root.booted("origin"), "os:2");
    let first = first.roll_back(&server);
    assert_eq!(first.root.booted("origin"), stock);
    let row = rack.site.wait_for_row("stage", "failing");
    assert_has(&row["detail"].to_string(), "check 1 (well) has failed");
    second.agent.wait_for_log("an OS update has failed");
    assert!(!second.has_asked_to_reboot());

    std::fs::remove_file(first.root.path("broken")).unwrap();
    stage_as_zincati(&first.root, 3);
    let first = first.reboot(&server);
    let second = second.reboot(&server);
    assert_has(&first.root.booted("origin"), "os:3");
    assert_has(&second.root.booted("origin"), "os:2");
}

#[test]
fn a_flatcar_release_that_fails_its_trial_gives_way_to_the_old_partition() {
    let rack = Rack::of_size(1);
    let server = rack.serve();
    let machines = start_machines(&rack, &server, Layout::Flatcar);
    coordinate_with_a_check(&rack, &machines);
    let machine = machines.into_iter().next().unwrap();
    let root = &machine.root;
    let status = "echo CURRENT_OP=UPDATE_STATUS_UPDATED_NEED_REBOOT; echo NEW_VERSION=4459.1.0";
    root.script("usr/bin/update_engine_client", status);
    root.script("usr/bin/rootdev", "echo /dev/sda3");
    root.script("usr/bin/cgpt", "echo \"$*\" >cgpt-call");
    root.write("run/reboot-required", "");
    machine.agent.wait_for_log(super::reboots::REBOOTED);

    // Each partition boots with a command line of its own.
    let grub = root.read("oem/grub.cfg");
    root.write("oem/grub.cfg", "set linux_append=\"verity.usr=B\"\n");
    root.write("broken", "");
    let machine = machine.reboot(&server);
    machine.root.wait_for("cgpt-call", "prioritize /dev/sda3\n");
    machine.root.write("oem/grub.cfg", &grub);
    let _machine = machine.roll_back(&server);
    eventually("the Host says why", || {
        let detail = rack.describe(0)["detail"].to_string();
        detail
            .contains("the OS update 4459.1.0 has failed")
            .then_some(())
    });
}
