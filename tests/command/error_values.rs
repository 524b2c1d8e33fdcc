//! An error shows the value that it is about, unless that may be a secret.

use serde_json::{Value, json};

use crate::support::fake_root::*;
use crate::support::site::worker_7;
use crate::support::*;

/// Returns what `check` says of one manifest, which must have an error.
fn errors_of(manifest: &Value) -> String {
    let scratch = tempfile::TempDir::new().unwrap();
    let path = save(scratch.path(), manifest);
    let output = pilotlight().arg("check").arg(path).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{manifest}\n{text}");
    text
}

fn config(ignition: Value) -> Value {
    machine_config("10-a", "worker", spec(ignition))
}

fn file_with(fields: Value) -> Value {
    config(json!({"storage": {"files": [with(json!({"path": "/etc/a"}), fields)]}}))
}

fn user_with(fields: Value) -> Value {
    config(json!({"passwd": {"users": [with(json!({"name": "core"}), fields)]}}))
}

fn kubelet(settings: Value) -> Value {
    json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "KubeletConfig",
        "metadata": {"name": "a"},
        "spec": {"machineConfigPoolSelector": {}, "kubeletConfig": settings},
    })
}

#[test]
fn an_error_shows_a_harmless_value() {
    let long = "x".repeat(500);
    let cut = format!("`{}…`", &long[..120]);
    let partition = json!({"device": "/dev/sda", "partitions": [{"number": 1, "guid": "1-2"}]});
    for (manifest, expected) in [
        (
            file_with(json!({"overwrite": "maybe"})),
            "found quoted text: `maybe`",
        ),
        (file_with(json!({"overwrite": long})), cut.as_str()),
        (file_with(json!({"overwrite": "\u{1b}[2J"})), "`\\u{1b}[2J`"),
        (
            file_with(json!({"mode": "rw-r--r--"})),
            "`rw-r--r--` is not an octal mode",
        ),
        (file_with(json!({"mode": 99999})), "`99999` is outside"),
        (file_with(json!({"mode": 6.5})), "`6.5`"),
        (
            file_with(json!({"contents": {"source": "data:,", "compression": "xz"}})),
            "not `xz`",
        ),
        (
            user_with(json!({"groups": "wheel"})),
            "expected a list, found quoted text: `wheel`",
        ),
        (user_with(json!({"name": "a b"})), "`a b` as its name"),
        (
            config(json!({"storage": {"disks": [partition]}})),
            "`1-2` is not a GUID",
        ),
        (
            policy(json!({"access": "Closed"})),
            "`Closed` is not a value",
        ),
        (
            policy(json!({"boot": {"kernel": "a b"}})),
            "`a b` is neither",
        ),
        (
            policy(json!({"join": {"apiServer": "api:6443"}})),
            "`api:6443` is not an https URL",
        ),
        (
            policy(json!({"network": {"vlan": 5000}})),
            "5000 is out of range",
        ),
        (
            worker_7(json!({"network": {"address": "10.0.0.300/24"}})),
            "`10.0.0.300/24`",
        ),
        (
            worker_7(json!({"boot": {"installDisk": "sda"}})),
            "`sda` is not a disk's path",
        ),
        (
            worker_7(json!({"match": {"mac": ["52:54"]}})),
            "not a MAC address: `52:54`",
        ),
        (kubelet(json!({"syncFrequency": "soon"})), "and not `soon`"),
    ] {
        let text = errors_of(&manifest);
        assert!(text.contains(expected), "{expected}\n{text}");
        assert!(!text.contains('\u{1b}'), "{text}");
    }
}

#[test]
fn an_error_shows_no_value_that_may_be_a_secret() {
    const SECRET: &str = "31337";
    let headers = json!({"source": "https://example.com/a", "httpHeaders": [SECRET]});
    for manifest in [
        file_with(json!({"contents": SECRET})),
        file_with(json!({"contents": {"source": SECRET}})),
        file_with(json!({"contents": {"source": 31337}})),
        file_with(json!({"contents": headers})),
        file_with(json!({"overwrite": "password: 31337\nmore"})),
        user_with(json!({"passwordHash": 31337})),
        user_with(json!({"sshAuthorizedKeys": SECRET})),
        user_with(json!({"groups": "$6$salt$31337"})),
        policy(json!({"vars": SECRET})),
        policy(json!({"join": {"apiServer": "http://admin:31337@api"}})),
        policy(json!({"boot": {"kernel": "https://example.com/a b?token=31337"}})),
        kubelet(json!({"staticPodURLHeader": SECRET})),
    ] {
        let text = errors_of(&manifest);
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
fn an_error_does_not_say_that_a_key_is_ignored() {
    for manifest in [
        file_with(json!({"mdoe": 420})),
        config(
            json!({"ignition": {"version": "3.2.0"}, "kernelArguments": {"shouldExist": ["a"]}}),
        ),
        policy(json!({"colour": "red"})),
    ] {
        let text = errors_of(&manifest);
        assert!(!text.contains("ignore"), "{text}");
    }
}
