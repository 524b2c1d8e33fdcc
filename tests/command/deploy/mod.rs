//! The generated files of `deploy/`. These tests fail if one is out of date, and `deploy/update`
//! runs them to rewrite the files.

mod chart;
mod settings;
mod template;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{pilotlight, replace, stdout_of};

fn path_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("deploy")
        .join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path_of(name)).unwrap()
}

fn is_updating() -> bool {
    std::env::var_os("PILOTLIGHT_UPDATE_DEPLOY").is_some()
}

#[track_caller]
fn assert_up_to_date(name: &str, expected: &str) {
    if is_updating() {
        replace(&path_of(name), expected);
    }
    let committed = fs::read_to_string(path_of(name)).unwrap_or_default();
    assert!(
        committed == expected,
        "deploy/{name} is out of date; run deploy/update"
    );
}

#[test]
fn the_kustomize_base_is_what_install_prints() {
    assert_up_to_date("pilotlight.yaml", &stdout_of(pilotlight().arg("install")));
}

#[test]
fn the_rules_for_plain_prometheus_are_those_for_its_operator() {
    let alerts = read("alerts.yaml");
    let (_, spec) = alerts.rsplit_once("\nspec:\n").unwrap();
    let mut rules = "# deploy/update generates this file from alerts.yaml.\n".to_owned();
    for line in spec.lines() {
        rules += line.strip_prefix("  ").unwrap_or(line);
        rules += "\n";
    }
    assert_up_to_date("prometheus-rules.yaml", &rules);
}

/// A stage has a series only while a Host is at it, so no scrape could show a wrong name.
#[test]
fn the_alerts_and_the_dashboard_name_only_stages_that_exist() {
    let source = include_str!("../../../src/lifecycle/stage.rs");
    for name in ["alerts.yaml", "grafana-dashboard.json"] {
        let text = read(name).replace("\\\"", "\"");
        let matchers = Vec::from_iter(text.split("{stage=").skip(1));
        assert!(!matchers.is_empty(), "{name} names no stage");
        for matcher in matchers {
            for stage in matcher.split('"').nth(1).unwrap().split('|') {
                let is_known = source.contains(&format!("=> \"{stage}\","));
                assert!(is_known, "{name} names the unknown stage {stage}");
            }
        }
    }
}
