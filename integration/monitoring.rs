//! The alert rules and the dashboard's queries, against the real promtool.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::fake_root::FakeRoot;
use crate::support::server::Process;
use crate::support::{file_config, replace, stdout_of};

const RULES: &str = include_str!("../deploy/prometheus-rules.yaml");
const DASHBOARD: &str = include_str!("../deploy/grafana-dashboard.json");
const RULES_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/prometheus-rules.yaml");

/// A series, and its values in promtool's notation. They are a minute apart.
type Series = (&'static str, &'static str);

/// A cluster that is at work and has nothing wrong, for eight hours.
const HEALTHY: [Series; 27] = [
    ("pilotlight_leader", "1x480"),
    (r#"pilotlight_leader{pod="standby"}"#, "0x480"),
    ("pilotlight_serves_directory", "0x480"),
    ("pilotlight_source_age_seconds", "5x480"),
    (
        "pilotlight_certificate_expiry_timestamp_seconds",
        "9000000x480",
    ),
    ("pilotlight_broken_hosts", "0x9 1x5 0x480"),
    (r#"pilotlight_pool_stale{pool="a"}"#, "0x9 1x5 0x480"),
    (r#"pilotlight_pool_degraded{pool="a"}"#, "0x9 1x5 0x480"),
    (r#"pilotlight_pool_revision_failed{pool="a"}"#, "0x480"),
    (r#"pilotlight_pool_stuck_drains{pool="a"}"#, "0x480"),
    (SLOT, "0+60x480"),
    // One pool updates a node every three hours, and another waits for its window.
    (BEHIND, "3x180 2x180 1x180"),
    (WINDOW, "0x480"),
    (r#"pilotlight_pool_nodes_behind{pool="b"}"#, "3x480"),
    (
        r#"pilotlight_pool_window_opens_timestamp_seconds{pool="b"}"#,
        "9000000x480",
    ),
    (r#"pilotlight_hosts{pool="a",stage="ready"}"#, "9x480"),
    (r#"pilotlight_hosts{pool="a",stage="installing"}"#, "1x480"),
    (r#"pilotlight_hosts{pool="a",stage="retired"}"#, "1x480"),
    // A failed install is tried again, and a BMC fails once.
    (r#"pilotlight_hosts{pool="a",stage="failed"}"#, "1x3 stale"),
    ("pilotlight_bmc_failures_total", "0x9 1x480"),
    (r#"pilotlight_machines{phase="Running"}"#, "9x480"),
    (r#"pilotlight_machines{phase="Failed"}"#, "0x480"),
    (r#"pilotlight_machines{phase="Deleting"}"#, "1x60 0x480"),
    ("pilotlight_machines_without_spare", "1x10 0x480"),
    ("pilotlight_unhealthy_machines", "1x30 0x480"),
    ("pilotlight_blocked_machine_sets", "0x480"),
    ("pilotlight_blocked_health_checks", "0x480"),
];
const SLOT: &str = r#"pilotlight_slot_taken_timestamp_seconds{pool="a"}"#;
const BEHIND: &str = r#"pilotlight_pool_nodes_behind{pool="a"}"#;
const WINDOW: &str = r#"pilotlight_pool_window_opens_timestamp_seconds{pool="a"}"#;
/// The values of a series that has no sample.
const ABSENT: &str = "_";

/// An alert, the one series that differs from `HEALTHY`, and the first minute in which it fires.
#[rustfmt::skip]
const FAULTS: [(&str, Series, u32); 23] = [
    ("HasNoLeader", ("pilotlight_leader", "0x480"), 5),
    ("HasNoServer", ("pilotlight_source_age_seconds", ABSENT), 5),
    ("SourceUnreadable", ("pilotlight_source_age_seconds", "0+60x480"), 6),
    ("PoolStale", (r#"pilotlight_pool_stale{pool="a"}"#, "1x480"), 15),
    ("HostBroken", ("pilotlight_broken_hosts", "1x480"), 15),
    // The certificate ends in 14 days and 10 minutes.
    ("CertificateExpiring", ("pilotlight_certificate_expiry_timestamp_seconds", "1210200x480"), 11),
    ("PoolDegraded", (r#"pilotlight_pool_degraded{pool="a"}"#, "1x480"), 15),
    ("RevisionFailed", (r#"pilotlight_pool_revision_failed{pool="a"}"#, "0 0 1x480"), 2),
    ("SlotHeld", (SLOT, "0x480"), 61),
    ("DrainStuck", (r#"pilotlight_pool_stuck_drains{pool="a"}"#, "0 0 2x480"), 2),
    ("RolloutStalled", (BEHIND, "3x480"), 360),
    ("HostStuck", (r#"pilotlight_hosts{pool="a",stage="stuck"}"#, "1x480"), 5),
    ("InstallFailed", (r#"pilotlight_hosts{pool="a",stage="failed"}"#, "1x480"), 15),
    ("InstallFailed", (r#"pilotlight_hosts{pool="a",stage="refused"}"#, "1x480"), 15),
    ("HostParked", (r#"pilotlight_hosts{pool="a",stage="parked"}"#, "1x480"), 5),
    ("HostUpdateFailing", (r#"pilotlight_hosts{pool="a",stage="failing"}"#, "1x480"), 15),
    ("BMCFailing", ("pilotlight_bmc_failures_total", "0+1x480"), 16),
    // The gauge drops while a BMC is asked again.
    ("NoSpareHost", ("pilotlight_machines_without_spare", "1x9 0 1x480"), 30),
    ("MachineFailed", (r#"pilotlight_machines{phase="Failed"}"#, "1x480"), 15),
    ("MachineDeletionStuck", (r#"pilotlight_machines{phase="Deleting"}"#, "1x480"), 360),
    ("MachineUnhealthy", ("pilotlight_unhealthy_machines", "1x480"), 60),
    ("MachineSetBlocked", ("pilotlight_blocked_machine_sets", "1x480"), 5),
    ("HealthCheckBlocked", ("pilotlight_blocked_health_checks", "1x480"), 15),
];

fn promtool(arguments: &[&str], file: &Path) -> String {
    stdout_of(Command::new("promtool").args(arguments).arg(file))
}

/// Runs promtool on a file with this content. JSON is YAML too.
fn promtool_on(arguments: &[&str], content: &Value) -> String {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("input.yaml");
    replace(&file, content.to_string());
    promtool(arguments, &file)
}

fn run_rule_tests(tests: Vec<Value>) {
    let file = json!({"rule_files": [RULES_PATH], "evaluation_interval": "1m", "tests": tests});
    promtool_on(&["test", "rules"], &file);
}

fn rule_test(name: &str, series: &[Series], expectations: &[Value]) -> Value {
    let as_input = |(series, values): &Series| json!({"series": series, "values": values});
    let input = Vec::from_iter(series.iter().map(as_input));
    json!({"name": name, "interval": "1m", "input_series": input, "promql_expr_test": expectations})
}

/// Expects that exactly these alerts have fired up to this minute.
fn fired_until(minute: u32, alerts: &[&str]) -> Value {
    let query = r#"group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1d]))"#;
    let as_sample =
        |alert| json!({"labels": format!(r#"{{alertname="Pilotlight{alert}"}}"#), "value": 1});
    let samples = Vec::from_iter(alerts.iter().map(as_sample));
    json!({"expr": query, "eval_time": format!("{minute}m"), "exp_samples": samples})
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        if panel["type"] == "row" {
            assert_eq!(
                panel["panels"],
                json!([]),
                "save the dashboard with its rows open"
            );
            continue;
        }
        for target in panel["targets"].as_array().unwrap() {
            queries.push(target["expr"].as_str().unwrap().to_owned());
        }
    }
    queries
}

fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("pilotlight_"))
}

/// Returns the metrics of a directory's server that has served a config and given out a slot.
fn scrape_a_server() -> String {
    let site = FakeRoot::new();
    site.add(&file_config("50-motd", "worker", "/etc/motd", "x"));
    let token = site.operate(&["token", "worker", "--renews"]);
    let server = site.serve(&[]);
    server.wait_for_status(&format!("/config/worker?token={token}"), 200);
    let authorization = format!("authorization: Bearer {token}");
    let slot = server.post_with(
        "/v1/pre-reboot",
        &["fleet-lock-protocol: true", &authorization],
        &json!({"client_params": {"id": "a", "group": "worker"}}),
    );
    assert_eq!(slot.status, 200, "{}", slot.text());
    server.process.admin("/metrics").text().to_owned()
}

/// Fails if a rule or the dashboard names a metric that neither a server nor this controller exports.
/// A metric with no series is not exported, so the controller's cluster must have Hosts and Machines.
pub fn assert_every_queried_metric_is_exported(controller: &Process) {
    let scrapes = scrape_a_server() + controller.admin("/metrics").text();
    let mut exported = BTreeSet::new();
    for line in scrapes.lines() {
        let Some(declaration) = line.strip_prefix("# TYPE ") else {
            continue;
        };
        let (name, kind) = declaration.split_once(' ').unwrap();
        let suffixes: &[&str] = match kind {
            "counter" => &["_total"],
            "histogram" => &["_bucket", "_count", "_sum"],
            _ => &[""],
        };
        exported.extend(suffixes.iter().map(|suffix| format!("{name}{suffix}")));
    }
    for name in metric_names(RULES).chain(metric_names(DASHBOARD)) {
        assert!(exported.contains(name), "no program exports {name}");
    }
}

#[test]
fn promtool_accepts_the_rules() {
    let said = promtool(&["check", "rules", "--lint-fatal"], Path::new(RULES_PATH));
    let count = RULES.matches("- alert: ").count();
    assert!(said.contains(&format!("{count} rules found")), "{said}");
}

#[test]
fn no_alert_fires_for_a_healthy_cluster_or_a_healthy_directory() {
    let directory = [
        ("pilotlight_serves_directory", "1x480"),
        ("pilotlight_source_age_seconds", "0x480"),
    ];
    run_rule_tests(vec![
        rule_test("cluster", &HEALTHY, &[fired_until(480, &[])]),
        rule_test("directory", &directory, &[fired_until(30, &[])]),
    ]);
}

#[test]
fn each_fault_fires_its_own_alert_when_it_has_lasted_long_enough() {
    let alerts = RULES
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: Pilotlight"));
    let tested = FAULTS.map(|(alert, ..)| alert);
    assert_eq!(BTreeSet::from_iter(alerts), BTreeSet::from(tested));

    let mut tests = Vec::new();
    for (alert, fault, minute) in FAULTS {
        let mut series = HEALTHY.to_vec();
        series.retain(|(name, _)| *name != fault.0);
        series.push(fault);
        let expectations = [fired_until(minute - 1, &[]), fired_until(minute, &[alert])];
        tests.push(rule_test(alert, &series, &expectations));
    }
    run_rule_tests(tests);
}

#[test]
fn promtool_parses_every_query_of_the_dashboard() {
    let mut rules = Vec::new();
    for (index, query) in dashboard_queries().iter().enumerate() {
        assert!(metric_names(query).count() > 0, "{query}");
        let query = query
            .replace("$__rate_interval", "5m")
            .replace("$pool", ".*");
        assert!(!query.contains('$'), "{query} has an unknown variable");
        rules.push(json!({"record": format!("query_{index}"), "expr": query}));
    }
    assert!(!rules.is_empty());
    let groups = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    promtool_on(&["check", "rules"], &groups);
}
