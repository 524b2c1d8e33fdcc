//! Changes that cannot be made at once. `integration/faults.rs` has those of a home that is mounted read-only.

use std::fs;

use serde_json::{Value, json};

use super::trials::from;
use crate::support::fake_root::*;
use crate::support::server::Process;

const KEYS: &str = "home/core/.ssh/authorized_keys.d/ignition";

fn keys(keys: &[&str]) -> Value {
    spec(json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": keys}]}}))
}

#[test]
fn an_owed_change_shows_in_status_and_is_made_when_it_can_be_whatever_the_drift_policy() {
    for drift in ["Revert", "Report", "Degrade"] {
        let site = FakeRoot::new();
        let machine = FakeRoot::new();
        machine.write("etc/hostname", "m");
        machine.write("home/core/.ssh", "a file");
        let server = site
            .add(&policy(json!({"drift": drift})))
            .set(keys(&["k"]))
            .serve(&[]);
        let watch =
            Process::start(from(&server, &machine).args(["--watch", "--token-file", "none"]));
        watch.wait_for_log("some changes are still owed");
        site.wait_for_row("stage", "failing");
        fs::remove_file(machine.path("home/core/.ssh")).unwrap();
        machine.wait_for(KEYS, "k\n");
        site.wait_for_row("stage", "running");
    }
}

#[test]
fn a_key_that_is_revoked_while_its_home_is_not_mounted_is_removed_when_the_home_is_back() {
    let host = FakeRoot::new();
    host.set(keys(&["k"])).converge();
    fs::rename(host.path("home/core"), host.path("../unmounted")).unwrap();
    host.set(keys(&[])).converge();
    fs::rename(host.path("../unmounted"), host.path("home/core")).unwrap();
    host.converge();
    assert!(!host.has(KEYS));
}
