//! `hosts install --now`, and what is shown of an install that goes wrong.

use serde_json::json;

use super::{LiveSystem, Rack, assert_has};
use crate::converge::trials::holders;

#[test]
fn a_rack_is_started_and_followed_until_it_has_booted_and_its_hardware_is_described() {
    let rack = Rack::of_size(2);
    let server = rack.serve();
    let mut command = rack.start("hosts install -l rack=r1 --now --wait --parallel 1");
    for (number, bmc) in rack.bmcs.iter().enumerate() {
        assert_eq!(bmc.wait_for_start(), ["boot by PXE"]);
        let live = LiveSystem::boot(&server, number);
        let hardware = json!({
            "architecture": "x86_64", "cpuModel": "Xeon", "cpus": 64, "memoryBytes": 256_u64 << 30,
            "disks": ["/dev/sda (480 GB)"], "cards": ["eno1 (up)"],
        });
        live.report("installing", json!({"hardware": hardware}));
        command.wait_for_log(&format!("worker-{number}: installing"));
        live.install();
        command.wait_for_log(&format!("worker-{number}: booted"));
    }
    assert!(command.wait().success());
    let described = rack.run("hosts describe worker-1");
    for fact in [
        "64 × x86_64 Xeon",
        "256.0 GiB",
        "/dev/sda (480 GB)",
        "eno1 (up)",
        "On when last asked",
        "its BMC is sent a one-time network boot",
    ] {
        assert_has(&described, fact);
    }
}

#[test]
fn a_missing_boot_file_is_found_before_any_machine_is_switched_on() {
    let rack = Rack::of_size(2);
    let _server = rack.serve();
    rack.set_host(1, json!({"boot": {"initrd": ["initramfs.img"]}}));
    let message = rack.failure("hosts install -l rack=r1 --now");
    assert_has(&message, "or from their URL: initramfs.img");
    assert_eq!(rack.bmcs[0].service().requests, 0);
    assert_eq!(rack.describe(0)["stage"], "unseen");
}

#[test]
fn a_failure_shows_with_its_log_and_the_second_parks_the_host_and_switches_it_off() {
    let rack = Rack::of_size(1);
    let bmc = &rack.bmcs[0];
    let server = rack.serve();
    let fail_once = || {
        let mut command = rack.start("hosts install worker-0 --now --wait");
        bmc.wait_for_start();
        let log = ["GET /pointer?token=pl1.c2Vj.cmV0", "Error: no space left"];
        let failure = json!({"reason": log[1], "log": log});
        LiveSystem::boot(&server, 0).report("failed", json!({"failure": failure}));
        assert_eq!(command.wait().code(), Some(1));
        command.log()
    };
    assert_has(
        &fail_once(),
        "the installer has failed: Error: no space left",
    );
    assert_has(
        &rack.run("hosts describe worker-0"),
        "/pointer?token=TOKEN\n",
    );
    assert_has(&fail_once(), "so it is parked and off");
    assert_eq!(bmc.take_events(), ["power cut"]);

    assert_eq!(rack.describe(0)["stage"], "parked");
    assert_has(&server.script(&super::mac(0)), "sanboot");
    assert_has(&rack.failure("hosts install worker-0 --now"), "is parked");
    assert_eq!(bmc.take_events(), [""; 0]);
    rack.run("hosts unpark worker-0");
    rack.run("hosts install worker-0 --now");
    assert_eq!(bmc.take_events(), ["boot by PXE"]);
}

#[test]
fn a_stage_that_runs_out_of_time_shows_as_stuck_with_its_cause_wherever_hosts_are_shown() {
    let rack = Rack::of_size(1);
    rack.set_policy(json!({"stageTimeoutSeconds": 1, "agent": "Converge"}));
    let server = rack.serve();
    let message = rack.failure("hosts install worker-0 --now --wait");
    assert_has(&message, "has not asked for its boot script");
    let wait_until_stuck = |cause: &str| {
        crate::support::eventually(cause, || {
            let row = rack.describe(0);
            (row["stage"] == "stuck" && row["detail"].to_string().contains(cause)).then_some(())
        });
    };
    let live = LiveSystem::boot(&server, 0);
    wait_until_stuck("the installer has not reported");
    live.report("installed", json!({}));
    wait_until_stuck("has not reported its first boot");
    live.report("booted", json!({}));
    wait_until_stuck("it has booted");

    assert_has(&rack.failure("status --wait"), "worker-0");
    assert_has(&rack.failure("doctor"), "it has booted");
    crate::support::eventually("the metric counts it", || {
        let stuck = server.metric("hosts{pool=\"worker\",stage=\"stuck\"}");
        (stuck == Some(1.0)).then_some(())
    });
}

#[test]
fn a_start_that_is_under_way_is_not_made_again() {
    let rack = Rack::of_size(1);
    let _server = rack.serve();
    rack.run("hosts install worker-0 --now");
    rack.run("hosts install worker-0 --now");
    assert_eq!(rack.bmcs[0].take_events(), ["boot by PXE"]);
}

#[test]
fn machines_in_service_are_reinstalled_within_the_budget_and_a_failure_spares_the_rest() {
    let rack = Rack::of_size(3);
    let server = rack.serve();
    for number in 0..3 {
        rack.put_in_service(&server, number);
    }
    let all = "hosts install -l rack=r1 --now";
    assert_has(&rack.failure(all), "only --wipe installs over");
    assert_has(&rack.failure(&format!("{all} --wipe")), "add --yes");

    let mut command = rack.start(&format!("{all} --wipe --yes"));
    let mut untouched = vec![0, 1, 2];
    let mut take_next_machine = || {
        let has_started = |number: &usize| !rack.bmcs[*number].service().events.is_empty();
        let index = crate::support::eventually("a machine is taken", || {
            untouched.iter().position(has_started)
        });
        let number = untouched.remove(index);
        assert_eq!(
            rack.bmcs[number].wait_for_start(),
            ["shutdown", "boot by PXE"]
        );
        assert_eq!(holders(&rack.site), [format!("worker-{number}")]);
        assert!(!untouched.iter().any(has_started));
        LiveSystem::boot(&server, number)
    };
    take_next_machine().install();
    take_next_machine().report("failed", json!({}));
    assert_eq!(command.wait().code(), Some(1));
    assert_has(&command.log(), "it is left as it is");
    assert_eq!(rack.bmcs[untouched[0]].take_events(), [""; 0]);
}
