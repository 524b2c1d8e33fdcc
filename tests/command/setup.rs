//! `init`, `pointer` and `crds`.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::server::Server;
use crate::support::*;

#[test]
fn init_writes_manifests_with_the_users_key_and_replaces_nothing() {
    let home = TempDir::new().unwrap();
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJFkUuonjvUVGgvXtSQlBgRoec1YOvKepeZXJnHHfJKX me: #1 \"laptop\"";
    replace(
        &home.path().join(".ssh/id_ed25519.pub"),
        format!("{key}\r\n"),
    );
    let run = |arguments: &[&str]| {
        let mut command = pilotlight();
        command
            .current_dir(&home)
            .env("HOME", home.path())
            .args(arguments);
        command
    };
    stdout_of(&mut run(&["init", "new/manifests"]));
    let config: Value =
        serde_json::from_str(&stdout_of(&mut run(&["render", "new", "--pool", "worker"]))).unwrap();
    assert_eq!(
        config["passwd"]["users"][0]["sshAuthorizedKeys"],
        json!([key])
    );
    stdout_of(&mut run(&["check", "--strict", "new/manifests"]));
    assert!(refusal_of(&mut run(&["init", "new/manifests"])).contains("already exists"));

    replace(&home.path().join("secret"), "private\nhunter2\n");
    assert!(!refusal_of(&mut run(&["init", "other", "--ssh-key", "secret"])).contains("hunter2"));
    replace(&home.path().join("short.pub"), &key[..50]);
    assert!(
        refusal_of(&mut run(&["init", "other", "--ssh-key", "short.pub"]))
            .contains("one whole line")
    );
    assert!(!home.path().join("other").exists());
}

#[test]
fn a_pointer_holds_the_url_and_each_certificate_with_nothing_after_it() {
    let server = Server::of_directory(&example("quickstart"));
    let pointer = |flags: &[&str]| {
        let mut command = pilotlight();
        command
            .current_dir(&server.process.scratch)
            .args(["pointer", "worker", "--no-token"])
            .args(flags);
        command
    };
    let authority = fs::read_to_string(&server.authority).unwrap();
    replace(
        &server.process.scratch.path().join("bundle"),
        format!("a comment\n{authority}\n\n{authority}\n\n"),
    );
    for flags in [
        &["--url", "https://localhost:22623/"][..],
        &[
            "--url",
            "https://localhost:22623/config/worker",
            "--ca",
            "bundle",
        ],
    ] {
        let config: Value = serde_json::from_str(&stdout_of(&mut pointer(flags))).unwrap();
        assert_eq!(
            config["ignition"]["config"],
            json!({"merge": [{"source": "https://localhost:22623/config/worker"}]})
        );
        let [ca] = &config["ignition"]["security"]["tls"]["certificateAuthorities"]
            .as_array()
            .unwrap()[..]
        else {
            panic!("{config}")
        };
        assert_eq!(
            file_text(
                &json!({"storage": {"files": [{"path": "/", "contents": ca}]}}),
                "/"
            )
            .unwrap(),
            authority
        );
    }
    let server_certificate =
        fs::read_to_string(server.authority.with_file_name("tls.crt")).unwrap();
    replace(
        &server.process.scratch.path().join("joined"),
        format!("{}{server_certificate}", authority.trim()),
    );
    assert_eq!(
        stdout_of(&mut pointer(&[
            "--url",
            "https://localhost",
            "--ca",
            "joined"
        ]))
        .matches("data:")
        .count(),
        2
    );
    let unnamed = pointer(&["--url", "https://boot.example.com:22623"])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&unnamed.stderr).contains("--san boot.example.com"));
    assert!(
        refusal_of(&mut pointer(&[
            "--url",
            "https://localhost",
            "--certs-dir",
            "typo"
        ]))
        .contains("no typo/ca.crt")
    );
    assert_eq!(
        pointer(&["--url", "localhost:22623"])
            .output()
            .unwrap()
            .status
            .code(),
        Some(2)
    );
}

#[test]
fn crds_define_each_kind_of_a_dialect() {
    for (api, plurals) in [
        (
            "openshift",
            &[
                "machineconfigs",
                "machineconfigpools",
                "kubeletconfigs",
                "containerruntimeconfigs",
            ][..],
        ),
        (
            "lite",
            &[
                "machineconfigs",
                "machineconfigpools",
                "renderedmachineconfigs",
            ],
        ),
    ] {
        let yaml = stdout_of(pilotlight().args(["crds", "--api", api]));
        let found: Vec<_> = yaml
            .lines()
            .filter_map(|line| line.trim().strip_prefix("plural: "))
            .collect();
        assert_eq!(
            found,
            [plurals, &["poolpolicies", "hosts", "hostparts"]].concat()
        );
    }
}

#[test]
fn install_prints_neither_a_secret_nor_a_custom_resource() {
    let printed = stdout_of(pilotlight().arg("install"));
    let is_built_in = |version: &str| {
        version == "v1"
            || ["apps/v1", "policy/v1"].contains(&version)
            || version.ends_with(".k8s.io/v1")
    };
    assert!(
        printed
            .lines()
            .filter_map(|line| line.strip_prefix("apiVersion: "))
            .all(is_built_in)
    );
    assert!(!printed.contains("\nkind: Secret"));
    for flags in [
        &["--namespace", "a'b"][..],
        &["--image", "a b"],
        &["--drop-in", "--netboot"],
        &["--netboot", "--expose", "nodeport"],
    ] {
        assert_eq!(
            pilotlight()
                .arg("install")
                .args(flags)
                .output()
                .unwrap()
                .status
                .code(),
            Some(2),
            "{flags:?}"
        );
    }
}
