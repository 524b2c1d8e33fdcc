//! Every example passes `check --strict` and `doctor`, as it is shipped.

use std::fs;

use serde_json::Value;

use crate::support::fake_root::*;
use crate::support::site::{authority_pem, kubeadm_config_maps};
use crate::support::*;

/// These have no config, and are meant to go with a directory that has some.
const ADDITIONS: [&str; 4] = ["agent-unit", "argocd", "behind-a-vip", "machine-apis"];

#[test]
fn every_example_passes_a_strict_check_and_doctor() {
    let mut count = 0;
    for entry in fs::read_dir(example("")).unwrap().map(Result::unwrap) {
        let mut directory = entry.path();
        if !directory.is_dir() {
            continue;
        }
        if directory.join("manifests").is_dir() {
            directory.push("manifests");
        }
        let mut check = pilotlight();
        check.args(["check", "--strict"]).arg(&directory);
        if ADDITIONS.iter().any(|name| entry.file_name() == *name) {
            check.arg(example("quickstart"));
        }
        stdout_of(&mut check);

        let report = stdout_of(
            pilotlight()
                .args(["doctor", "-o", "json", "--dir"])
                .arg(&directory),
        );
        let report: Value = serde_json::from_str(&report).unwrap();
        for finding in report["findings"].as_array().unwrap() {
            // These two say that there is no server or cluster to look at.
            let needs_installation = finding["check"] == "installs" || finding["check"] == "join";
            assert!(
                finding["level"] == "ok" || needs_installation,
                "{directory:?}: {finding}"
            );
        }
        count += 1;
    }
    assert!(count > ADDITIONS.len());
}

#[test]
fn only_checks_do_without_the_config_maps_of_join() {
    let site = FakeRoot::new();
    copy_example(
        &example("kubeadm-fcos/manifests"),
        &site.manifests(),
        &|text| text.into(),
    );
    let check = || site.operator(&["check", "--strict"]).output().unwrap();
    let output = check();
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("`serve --dir` needs copies"));
    let message = refusal_of(&mut site.operator(&["render", "--pool", "worker"]));
    assert!(message.contains("needs the ConfigMap"), "{message}");

    let server = site.serve(&[]);
    server
        .process
        .wait_for_log("pool worker cannot be served yet");
    let doctor = site.operator(&["doctor"]).output().unwrap();
    assert_eq!(doctor.status.code(), Some(1));

    // One copy shows that the directory is meant to have both.
    let [first, second] = kubeadm_config_maps(&authority_pem());
    site.add(&first);
    assert_eq!(check().status.code(), Some(1));
    site.add(&second);
    let output = check();
    assert!(output.status.success() && output.stderr.is_empty());
}
