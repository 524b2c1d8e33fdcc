//! Rendered names. A changed hash reboots every fleet, so the golden values here must never be edited.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::machine_config;
use crate::worker;

fn name(spec: Value) -> String {
    worker(&[machine_config("50-a", "worker", spec)])
        .unwrap()
        .name()
        .to_owned()
}

fn with_file(file: Value) -> Value {
    json!({"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}}})
}

#[test]
fn golden_name_of_a_config_that_sets_every_field() {
    let manifests = pilotlight::read_manifests(["tests/fixtures/every-field.yaml"]).unwrap();
    assert_eq!(manifests.warnings().count(), 0);
    assert_eq!(
        pilotlight::render::pool(&manifests, "worker")
            .unwrap()
            .name(),
        "rendered-worker-12ec3d3a48d94f5e3acffbed6da184fc"
    );
}

#[test]
fn golden_names_are_hashes_of_the_documented_form() {
    let of = |canonical: &str| {
        format!(
            "rendered-worker-{:.32}",
            hex::encode(Sha256::digest(canonical))
        )
    };
    assert_eq!(name(json!({})), of("{}"));
    let mut spec =
        with_file(json!({"path": "/etc/a", "mode": 420, "contents": {"source": "data:,x"}}));
    spec["kernelArguments"] = json!(["a b=\"c d\""]);
    let canonical = concat!(
        r#"{"config":{"storage":{"files":[{"contents":{"sha256":"#,
        r#""2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881","size":1},"#,
        r#""mode":420,"overwrite":true,"path":"/etc/a"}]}},"kernelArguments":["a","b=\"c d\""]}"#,
    );
    assert_eq!(name(spec), of(canonical));
}

#[test]
fn encoding_spec_version_and_empty_values_do_not_change_the_name() {
    let hash = format!("sha256-{}", hex::encode(Sha256::digest("alpha")));
    let sources = [
        json!({"source": "data:text/plain;charset=utf-8,%61lpha", "compression": ""}),
        json!({"source": "data:;base64,YWxwaGE=", "verification": {"hash": hash}}),
        json!({"source": "data:;base64,YWxw\n aGE", "verification": {}}),
        json!({"source": "data:;base64,H4sIAAAAAAACA0vMKchIBABqOeDQBQAAAA==", "compression": "gzip"}),
    ];
    let expected = name(with_file(
        json!({"path": "/a", "mode": 420, "contents": {"source": "data:,alpha"}}),
    ));
    for contents in sources {
        assert_eq!(
            name(with_file(
                json!({"path": "/a", "mode": "0644", "contents": contents, "user": {"name": ""}})
            )),
            expected
        );
    }
    let file = json!({"filesystem": "root", "path": "/a", "mode": 420, "contents": {"source": "data:,alpha"}});
    let old = json!({"ignition": {"version": "2.2.0"}, "storage": {"files": [file]}, "networkd": {}, "passwd": {"users": []}});
    assert_eq!(
        name(
            json!({"config": old, "fips": false, "kernelType": "", "osImageURL": "", "extensions": null})
        ),
        expected
    );
}

#[test]
fn everything_that_a_machine_would_notice_changes_the_name() {
    let file = |extra: Value| {
        let mut file = json!({"path": "/a", "contents": {"source": "data:,x"}});
        file.as_object_mut()
            .unwrap()
            .extend(extra.as_object().unwrap().clone());
        with_file(file)
    };
    let account = |user: Value| json!({"config": {"ignition": {"version": "3.2.0"}, "passwd": {"users": [user]}}});
    let specs = [
        json!({}),
        file(json!({})),
        file(json!({"mode": 384})),
        file(json!({"user": {"name": "core"}})),
        file(json!({"contents": {"source": "data:,y"}})),
        file(json!({"contents": {"source": "https://example.com/x"}})),
        file(json!({"append": [{"source": "data:,1"}, {"source": "data:,2"}]})),
        file(json!({"append": [{"source": "data:,2"}, {"source": "data:,1"}]})),
        account(json!({"name": "core", "passwordHash": "a"})),
        account(json!({"name": "core", "passwordHash": "b"})),
        account(json!({"name": "core", "sshAuthorizedKeys": ["a"]})),
        json!({"kernelArguments": ["a", "b"]}),
        json!({"kernelArguments": ["b", "a"]}),
        json!({"extensions": ["usbguard"]}),
        json!({"fips": true}),
        json!({"kernelType": "realtime"}),
        json!({"osImageURL": "example.com/os:1"}),
        json!({"baseOSExtensionsContainerImage": "example.com/os:1"}),
    ];
    let names: std::collections::HashSet<String> = specs.iter().cloned().map(name).collect();
    assert_eq!(names.len(), specs.len());
}
