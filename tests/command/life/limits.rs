//! The limits on what a BMC, an installer or a Host's author may say, each just past it.

use serde_json::{Value, json};

use super::{LiveSystem, Rack, assert_has};
use crate::support::fake_root::FakeRoot;
use crate::support::pilotlight;
use crate::support::site::host;

#[test]
fn a_bmcs_answer_of_more_than_1_mib_is_refused() {
    let rack = Rack::of_size(1);
    let pad_system = |bytes: usize| {
        let padding = Value::from("x".repeat(bytes));
        rack.bmcs[0]
            .service()
            .identity
            .insert("Oem".to_owned(), padding);
    };
    pad_system((1 << 20) - 4096);
    assert_has(&rack.run("hosts power status worker-0"), "Off");
    pad_system(1 << 20);
    assert_has(
        &rack.failure("hosts power on worker-0"),
        "larger than 1 MiB",
    );
    assert_eq!(rack.bmcs[0].take_events(), [""; 0]);
}

#[test]
fn a_bmc_is_known_by_its_first_64_nics_and_by_no_further_one() {
    let rack = Rack::of_size(1);
    rack.bmcs[0].service().cards = 65;
    rack.failure("hosts power on worker-0");
    assert_eq!(rack.bmcs[0].take_events(), [""; 0]);
    rack.bmcs[0].service().cards = 64;
    rack.run("hosts power on worker-0");
    assert!(rack.bmcs[0].service().is_on);
}

#[test]
fn a_timeline_keeps_its_latest_20_events() {
    let rack = Rack::of_size(1);
    let timeline = || rack.describe(0)["timeline"].as_array().unwrap().clone();
    for _ in 0..10 {
        rack.run("hosts maintain worker-0");
        rack.run("hosts maintain worker-0 --done");
    }
    let full = timeline();
    assert_eq!(full.len(), 20);
    rack.run("hosts maintain worker-0");
    let later = timeline();
    assert_eq!(later.len(), 20);
    assert_eq!(later[..19], full[1..]);
}

#[test]
fn a_report_is_cut_to_its_limits_and_loses_its_tokens() {
    let rack = Rack::of_size(2);
    let server = rack.serve();
    rack.run("hosts install -l rack=r1");
    // Each line has 201 bytes, of which the last is a `!`.
    let lines = |word: &str, count: usize| {
        let line = |number| format!("{:~<200}!", format!("{word}-{number}:"));
        Vec::from_iter((1..=count).map(line))
    };
    let hardware = json!({"disks": lines("disk", 65), "cards": lines("card", 65)});
    let failure = json!({"reason": format!("{}!", "r".repeat(500)), "log": lines("log", 16)});
    let fields = json!({"hardware": hardware, "failure": failure});
    LiveSystem::boot(&server, 0).report("failed", fields);
    let mut found = lines("found", 65);
    found[0] = "pl1.c2Vj.cmV0".to_owned();
    LiveSystem::boot(&server, 1).report("refused", json!({"foundDisks": found}));

    let kept = rack.run("hosts describe worker-0") + &rack.run("hosts describe worker-1");
    for text in [
        "disk-64:",
        "card-64:",
        "found-64:",
        "log-2:",
        "log-16:",
        &"r".repeat(500),
    ] {
        assert_has(&kept, text);
    }
    for text in [
        "disk-65:",
        "card-65:",
        "found-65:",
        "log-1:",
        "~!",
        "r!",
        "c2Vj",
    ] {
        assert!(!kept.contains(text), "{text} is in:\n{kept}");
    }
}

#[test]
fn a_hosts_disk_and_network_may_reach_their_limits_and_not_pass_them() {
    let site = FakeRoot::new();
    site.set(json!({}));
    let specs = |excess: usize| {
        let disk = |selector: Value| json!({"boot": {"installDisk": selector}});
        let network =
            |key: &str, value: Value| json!({"network": {"interfaces": ["eno1"], key: value}});
        [
            ("serial", disk(json!({"serial": "s".repeat(128 + excess)}))),
            (
                "minSizeGB",
                disk(json!({"minSizeGB": 1_000_000_000 + excess})),
            ),
            (
                "interfaces",
                network("interfaces", json!(["e".repeat(15 + excess)])),
            ),
            ("vlan", network("vlan", json!(4094 + excess))),
            ("mtu", network("mtu", json!(65_535 + excess))),
        ]
    };
    for excess in [0, 1] {
        for (field, spec) in specs(excess) {
            site.add(&host("a", spec));
            let output = pilotlight()
                .arg("check")
                .arg(site.manifests())
                .output()
                .unwrap();
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert_eq!(output.status.success(), excess == 0, "{field}: {said}");
            if excess > 0 {
                assert_has(&said, &format!(".{field}"));
            }
        }
    }
}
