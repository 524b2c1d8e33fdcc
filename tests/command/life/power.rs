//! `hosts power`, against fake BMCs.

use serde_json::{Value, json};

use super::{Rack, assert_has, mac};
use crate::support::bmc::redfish::{FREQUENCY, MODE, Vendor};
use crate::support::bmc::{PASSWORD, SECRET};
use crate::support::fake_root::with;

#[test]
fn every_vendors_machine_is_switched_and_boots_from_the_network_just_once() {
    let rack = Rack::of(&Vendor::ALL);
    let _server = rack.serve();
    let assert_all = |expected: &[&str]| {
        for (bmc, vendor) in rack.bmcs.iter().zip(Vendor::ALL) {
            assert_eq!(bmc.take_events(), expected, "{vendor:?}");
            assert_eq!(bmc.service().boot[MODE], "UEFI", "{vendor:?}");
        }
    };
    let status = rack.run("hosts power status -l rack=r1");
    assert_eq!(status.matches(": Off\n").count(), Vendor::ALL.len());
    rack.run("hosts power on --pool worker");
    rack.run("hosts power on --pool worker");
    assert_all(&["boot from disk"]);

    // Some BMCs refuse the value that they have.
    for bmc in &rack.bmcs {
        bmc.service().boot[FREQUENCY] = "Once".into();
    }
    rack.run("hosts install -l rack=r1 --now");
    assert_all(&["power cut", "boot by PXE"]);
    rack.run("hosts power cycle -l rack=r1 --force");
    assert_all(&["power cut", "boot from disk"]);
}

#[test]
fn off_asks_the_os_first_and_is_done_only_when_the_bmc_says_off() {
    let rack = Rack::of(&[Vendor::Standard, Vendor::Standard, Vendor::Minimal]);
    rack.run("hosts power on -l rack=r1");
    rack.bmcs[0].service().slow_reads = 2;
    rack.bmcs[1].service().ignores_shutdown = true;
    let output = rack.run("hosts power off -l rack=r1 --grace 1s");
    assert_has(&output, "worker-1: switching off");
    let last_events = rack.bmcs.iter().map(|bmc| bmc.take_events()[1..].to_vec());
    let expected = [["shutdown"], ["power cut"], ["power cut"]];
    assert_eq!(Vec::from_iter(last_events), expected);
    assert_eq!(rack.bmcs[0].service().slow_reads, 0);

    let described = rack.describe(1);
    assert_eq!(described["power"]["state"], "Off");
    let timeline = described["timeline"].to_string();
    assert_has(&timeline, "is sent the command GracefulShutdown");
    assert_has(&timeline, "is sent the command ForceOff");
}

#[test]
fn no_password_is_sent_until_the_certificate_is_pinned_or_signed_by_the_secrets_ca() {
    let rack = Rack::of_size(2);
    let bmc = &rack.bmcs[0];
    let set_fingerprint = |fingerprint: Value| {
        let spec = with(bmc.spec(), json!({"fingerprint": fingerprint}));
        rack.set_host(0, json!({"bmc": spec}));
    };
    set_fingerprint(Value::Null);
    let to_paste = format!("fingerprint: {}", bmc.fingerprint);
    assert_has(&rack.failure("hosts power on worker-0"), &to_paste);
    set_fingerprint(json!(rack.bmcs[1].fingerprint));
    assert_has(&rack.failure("hosts power on worker-0"), "is not the one");

    set_fingerprint(Value::Null);
    let ca = format!("../secrets/{SECRET}/ca.crt");
    rack.site.write(&ca, &rack.bmcs[1].certificate_pem);
    assert_has(&rack.failure("hosts power on worker-0"), &to_paste);
    assert_eq!(bmc.service().requests, 0);

    rack.site.write(&ca, &bmc.certificate_pem);
    assert_has(&rack.run("hosts power on worker-0"), "worker-0: On");
}

#[test]
fn a_redirect_to_another_address_is_not_followed() {
    let rack = Rack::of_size(2);
    rack.bmcs[0].service().redirects_to = Some(format!("https://{}", rack.bmcs[1].address));
    let message = rack.failure("hosts power status worker-0");
    assert_has(&message, "points to another address");
    assert_eq!(rack.bmcs[1].service().requests, 0);
}

#[test]
fn a_bmc_is_sent_commands_only_if_its_machine_is_in_this_hosts_match_and_in_no_others() {
    let rack = Rack::of_size(2);
    let bmc = &rack.bmcs[0];
    let switch_on = "hosts power on worker-0";
    bmc.service().mac = mac(1);
    assert_has(&rack.failure(switch_on), "`match` of the Host worker-1");
    bmc.service().mac = mac(9);
    assert_has(&rack.failure(switch_on), "has none of those");

    // The sleds of a chassis can share a serial number.
    bmc.service().mac = mac(0);
    bmc.service()
        .identity
        .insert("SKU".into(), "7XK2L93".into());
    rack.set_host(1, json!({"match": {"serial": "7XK2L93"}}));
    assert_has(&rack.failure(switch_on), "`match` of the Host worker-1");
    assert_eq!(bmc.take_events(), [""; 0]);

    rack.set_host(1, json!({}));
    bmc.service().mac = mac(9);
    let uuid = "00112233-4455-6677-8899-aabbccddeeff";
    bmc.service().identity.insert("UUID".into(), uuid.into());
    for identifier in [
        json!({"serial": "7xk2l93"}),
        json!({"uuid": uuid}),
        json!({"uuid": "33221100-5544-7766-8899-aabbccddeeff"}),
    ] {
        rack.set_host(0, json!({"match": identifier}));
        assert_has(&rack.run(switch_on), "worker-0: On");
    }
}

#[test]
fn a_wrong_password_is_tried_once_until_the_secret_is_written_anew() {
    let rack = Rack::of_size(1);
    rack.site.write_bmc_secret("wrong");
    let switch_on = "hosts power on worker-0";
    assert_has(
        &rack.failure(switch_on),
        "refused the username or the password",
    );
    assert_has(&rack.failure(switch_on), "are not tried again");
    assert_eq!(rack.bmcs[0].service().requests, 1);
    assert_has(&rack.run("hosts describe worker-0"), "refused its login");
    rack.site.write_bmc_secret(PASSWORD);
    assert_has(&rack.run(switch_on), "worker-0: On");
}

#[test]
fn a_bmc_that_hangs_holds_up_no_other_host() {
    let rack = Rack::of_size(3);
    rack.bmcs[0].service().hangs = true;
    let command = rack.start("hosts power on -l rack=r1 --bmc-timeout 10m");
    command.wait_for_log("worker-1: On");
    command.wait_for_log("worker-2: On");
    drop(command);

    let mut status = rack.command("hosts power status worker-0 --bmc-timeout 1s -o json");
    let output = status.output().unwrap();
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    let error = "the BMC has not answered within 1s";
    let expected = json!({"hosts": [{"name": "worker-0", "power": null, "error": error}]});
    assert_eq!((output.status.code(), answer), (Some(1), expected));
}

#[test]
fn only_a_request_switches_a_machine_and_one_in_service_takes_a_yes() {
    let rack = Rack::of_size(1);
    let bmc = &rack.bmcs[0];
    let server = rack.serve();
    rack.put_in_service(&server, 0);
    let message = rack.failure("hosts power off worker-0");
    assert_has(&message, "in service, with no drain");

    rack.set_host(0, json!({"hostname": "edited"}));
    drop(server);
    let _restarted = rack.serve();
    std::fs::remove_file(rack.site.manifests().join("worker-0.json")).unwrap();
    assert_has(
        &rack.failure("hosts power off worker-0"),
        "there is no Host",
    );
    assert_eq!(bmc.service().requests, 0);

    rack.set_host(0, json!({}));
    rack.run("hosts power off worker-0 --yes");
    assert_eq!(bmc.take_events(), ["shutdown"]);
}

#[test]
fn an_address_for_uefi_http_boots_that_way() {
    let rack = Rack::of_size(1);
    let bmc = &rack.bmcs[0];
    let _server = rack.serve();
    let address = format!(
        "redfish-uefihttp+https://{}/redfish/v1/Systems/1",
        bmc.address
    );
    rack.set_host(
        0,
        json!({"bmc": with(bmc.spec(), json!({"address": address}))}),
    );
    rack.run("hosts install worker-0 --now");
    assert_eq!(bmc.take_events(), ["boot by HTTP"]);
}
