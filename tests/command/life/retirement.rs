//! `hosts retire`.

use serde_json::json;

use super::{LiveSystem, Rack, assert_has, mac};
use crate::converge::trials::holders;
use crate::support::site::kernel_argument;
use crate::support::{eventually, file_text};

#[test]
fn a_retirement_asks_first_switches_off_revokes_and_keeps_the_host_off_until_it_is_unparked() {
    let rack = Rack::of_size(2);
    let server = rack.serve();
    rack.put_in_service(&server, 0);
    let token = rack
        .site
        .operate(&["token", "worker", "--host", "worker-0"]);
    rack.set_policy(json!({"access": "Token"}));
    let config = format!("/config/worker?host=worker-0&token={token}");
    server.wait_for_status("/config/worker", 401);
    server.wait_for_status(&config, 200);

    let question = rack.failure("hosts retire -l rack=r1");
    assert_has(&question, "switches off worker-0, worker-1");
    assert_eq!(rack.bmcs[0].service().requests, 0);
    for _ in 0..2 {
        let output = rack.run("hosts retire worker-0 --yes");
        assert_has(&output, "worker-0: retired; its disk is as it was");
    }
    assert_eq!(rack.bmcs[0].take_events(), ["shutdown"]);
    server.wait_for_status(&config, 401);
    assert_eq!(holders(&rack.site), [""; 0]);

    for command in ["power on", "install", "boot"] {
        let message = rack.failure(&format!("hosts {command} worker-0"));
        assert_has(&message, "is retired");
    }
    rack.run("hosts unpark worker-0");
    rack.run("hosts install worker-0 --now");
    // The disk is known as ours, so it needs no --wipe.
    let live = LiveSystem::boot(&server, 0);
    let url = kernel_argument(&live.script, "ignition.config.url").unwrap();
    let settings = file_text(&server.plain(url).json(), "/etc/pilotlight/install.env");
    assert_has(&settings.unwrap(), &format!("released={}", "ab".repeat(16)));
}

#[test]
fn an_erasure_that_is_interrupted_carries_on_without_a_second_start() {
    let rack = Rack::of_size(1);
    let bmc = &rack.bmcs[0];
    let server = rack.serve();
    let retire = "hosts retire worker-0 --erase --yes";
    rack.site.operate(&["token", "--rotate"]);
    assert_has(&rack.failure(retire), "may be another disk's");
    rack.put_in_service(&server, 0);

    let command = rack.start(retire);
    assert_eq!(bmc.wait_for_start(), ["shutdown", "boot by PXE"]);
    let live = LiveSystem::boot(&server, 0);
    assert!(!live.script.contains("coreos.inst"), "{}", live.script);
    let masked = kernel_argument(&live.script, "systemd.mask");
    assert_eq!(masked, Some("coreos-installer.service"));
    live.report("installing", json!({}));
    command.wait_for_log("worker-0: erasing");
    drop(command);

    let mut command = rack.start(retire);
    command.wait_for_log("worker-0: erasing");
    live.report("erased", json!({}));
    assert!(command.wait().success());
    assert_has(&command.log(), "retired; its install disk is erased");
    assert_eq!(bmc.take_events(), ["power cut"]);
    eventually("no live system is offered", || {
        let script = server.script(&mac(0));
        (!script.contains("ignition.config.url")).then_some(())
    });
}

#[test]
fn a_host_with_a_dead_bmc_is_retired_once_someone_vouches_that_it_is_off() {
    let rack = Rack::of_size(1);
    let server = rack.serve();
    rack.put_in_service(&server, 0);
    rack.bmcs[0].service().hangs = true;
    let message = rack.failure("hosts retire worker-0 --yes --bmc-timeout 1s");
    assert_has(&message, "again with --assume-off");
    assert_eq!(rack.describe(0)["stage"], "drained");
    rack.run("hosts retire worker-0 --yes --assume-off");
    assert_eq!(rack.describe(0)["stage"], "retired");
}
