//! MCO Lite's dialect: priorities, whole-entry replacement, its hash and its rules.

use serde_json::{Value, json};

use crate::support::{file_entry, pilotlight, save, stdout_of};
use crate::{ignition, read, worker};

fn config(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "mco.in-cloud.io/v1alpha1",
        "kind": "MachineConfig",
        "metadata": {"name": name, "labels": {"mco.in-cloud.io/pool": "worker"}},
        "spec": spec,
    })
}

#[test]
fn golden_hashes_are_those_of_the_go_implementation() {
    assert_eq!(
        worker(&[config("a", json!({}))]).unwrap().name(),
        "rendered-worker-a703d3294b"
    );
    let spec = json!({
        "priority": 7,
        "files": [{"path": "/etc/a", "content": "a<b\n"}],
        "systemd": {"units": [{"name": "a.service", "enabled": true}]},
        "reboot": {"required": true, "reason": "not hashed"},
    });
    assert_eq!(
        worker(&[config("a", spec)]).unwrap().name(),
        "rendered-worker-542731079c"
    );
}

#[test]
fn the_higher_priority_replaces_the_whole_entry() {
    let directory = tempfile::TempDir::new().unwrap();
    let low = json!({
        "priority": 10,
        "files": [{"path": "/etc/b", "content": "low", "mode": 384, "owner": "7:adm"}, {"path": "/etc/a", "content": "low"}],
        "systemd": {"units": [{"name": "a.service", "enabled": true, "state": "started"}, {"name": "b.timer"}]},
        "reboot": {"required": true, "reason": "sysctl"},
    });
    let high = json!({
        "files": [{"path": "/etc/b", "content": "high"}, {"path": "/etc/a", "state": "absent"}],
        "systemd": {"units": [{"name": "a.service", "mask": true}]},
    });
    let configs = [config("z-low", low), config("a-high", high)];
    configs
        .iter()
        .for_each(|config| _ = save(directory.path(), config));
    let object = stdout_of(
        pilotlight()
            .arg("render")
            .arg(directory.path())
            .args(["--pool", "worker", "-o", "json"]),
    );
    let spec = &serde_json::from_str::<Value>(&object).unwrap()["spec"];
    let file = |path, content, state| json!({"path": path, "content": content, "mode": 420, "owner": "root:root", "state": state});
    assert_eq!(
        spec["config"]["files"],
        json!([
            file("/etc/a", "", "absent"),
            file("/etc/b", "high", "present")
        ])
    );
    assert_eq!(
        spec["config"]["systemd"]["units"],
        json!([{"name": "a.service", "mask": true}, {"name": "b.timer", "mask": false}])
    );
    assert_eq!(
        spec["config"]["reboot"],
        json!({"required": true, "reason": "sysctl"})
    );
    assert_eq!(
        spec["rebootRequirements"]["units"],
        json!({"a.service": false, "b.timer": true})
    );
    assert_eq!(
        spec["sources"],
        json!([{"name": "z-low", "priority": 10}, {"name": "a-high", "priority": 50}])
    );
    assert_eq!(
        file_entry(&ignition(&worker(&configs).unwrap()), "/etc/a"),
        None
    );
}

#[test]
fn owners_and_special_bits_reach_ignition() {
    let rendered = worker(&[config(
        "a",
        json!({"files": [{"path": "/opt/a", "content": "", "mode": 0o4755, "owner": "7:adm"}]}),
    )])
    .unwrap();
    let expected = json!({
        "path": "/opt/a", "mode": 0o4755, "overwrite": true, "contents": {"source": "data:,"}, "user": {"id": 7}, "group": {"name": "adm"},
    });
    assert_eq!(file_entry(&ignition(&rendered), "/opt/a"), Some(&expected));
    assert_eq!(
        rendered.ignition().oldest_spec(),
        pilotlight::ignition::Spec::V3_6
    );
}

#[test]
fn a_pool_without_a_selector_takes_every_config() {
    let pool = json!({"apiVersion": "mco.in-cloud.io/v1alpha1", "kind": "MachineConfigPool", "metadata": {"name": "any"}});
    let manifests = read(&[pool, config("a", json!({}))]).unwrap();
    assert_eq!(
        pilotlight::render::pool(&manifests, "any")
            .unwrap()
            .sources()
            .collect::<Vec<_>>(),
        ["a"]
    );
}

#[test]
fn what_lite_forbids_is_refused_by_its_field() {
    let file = |file: Value| json!({"files": [file]});
    let unit = |name: &str| json!({"systemd": {"units": [{"name": name}]}});
    for (spec, field) in [
        (
            file(json!({"path": "/etc/kubernetes/a", "content": ""})),
            "spec.files[0].path",
        ),
        (
            file(json!({"path": "/etc/./kubernetes/a", "content": ""})),
            "spec.files[0].path",
        ),
        (
            file(json!({"path": "/etc/../bin/sh", "state": "absent"})),
            "spec.files[0].path",
        ),
        (file(json!({"path": "/etc/a"})), "spec.files[0].content"),
        (
            file(json!({"path": "/etc/a", "content": "", "owner": "root"})),
            "spec.files[0].owner",
        ),
        (
            file(json!({"path": "/etc/a", "content": "", "mode": 644})),
            "spec.files[0].mode",
        ),
        (unit("crio.service"), "spec.systemd.units[0].name"),
        (unit("chronyd"), "spec.systemd.units[0].name"),
        (json!({"priority": 100_000}), "spec.priority"),
    ] {
        let errors = read(&[config("a", spec)]).unwrap_err();
        assert!(
            errors.iter().all(|error| error.field() == Some(field)),
            "{errors}"
        );
    }
    assert!(
        worker(&[config(
            "a",
            file(json!({"path": "/etc/kubernetes-notes", "content": ""}))
        )])
        .is_ok()
    );
}

#[test]
fn a_mistake_in_a_selector_does_not_select_everything() {
    for spec in [
        json!({"machineConfigSelector": {"pool": "edge"}}),
        json!({"machineConfigSelecter": {"matchLabels": {"pool": "edge"}}}),
    ] {
        let pool = json!({"apiVersion": "mco.in-cloud.io/v1alpha1", "kind": "MachineConfigPool", "metadata": {"name": "edge"}, "spec": spec});
        assert!(
            read(&[pool])
                .unwrap_err()
                .to_string()
                .starts_with("error: unknown key")
        );
    }
}
