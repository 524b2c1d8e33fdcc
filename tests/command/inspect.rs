//! `check`, `plan` and `explain` on files, and `status` and `doctor` beside a directory's server.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::fake_root::*;
use crate::support::site::{authority_pem, kubeadm_config_maps, worker_7};
use crate::support::*;

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJFkUuonjvUVGgvXtSQlBgRoec1YOvKepeZXJnHHfJKX a@b";

/// The exit status, and the result.
fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

fn check(site: &FakeRoot, flags: &[&str]) -> (i32, String) {
    outcome(pilotlight().arg("check").arg(site.manifests()).args(flags))
}

fn plan(old: &FakeRoot, new: &FakeRoot, flags: &[&str]) -> (i32, String) {
    outcome(
        pilotlight()
            .arg("plan")
            .arg(new.manifests())
            .arg("--from")
            .arg(old.manifests())
            .args(flags),
    )
}

fn parsed((_, text): (i32, String)) -> Value {
    serde_json::from_str(&text).unwrap()
}

fn keys(keys: &[&str]) -> Value {
    spec(json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": keys}]}}))
}

#[test]
fn the_placeholder_key_of_an_example_is_warned_of_once_it_is_in_use() {
    for (name, key_file, line) in [
        ("quickstart", "worker/10-ssh-key.bu", 9),
        ("pxe-fcos/manifests", "worker/10-ssh-key.bu", 9),
        ("kubeadm-fcos/manifests", "10-ssh-key.yaml", 17),
    ] {
        let site = FakeRoot::new();
        copy_example(&example(name), &site.manifests(), &|text| {
            text.replace("# - ssh-", "- ssh-").into()
        });
        for config_map in kubeadm_config_maps(&authority_pem()) {
            site.add(&config_map);
        }
        let (status, text) = check(&site, &["--strict"]);
        assert_eq!(status, 1, "{text}");
        assert!(text.contains("nobody will be able to log in"), "{text}");
        assert!(text.contains(&format!("{key_file}:{line}")), "{text}");
        assert!(text.contains("0 errors and 1 warning in"), "{text}");

        let path = site.manifests().join(key_file);
        let manifest = std::fs::read_to_string(&path).unwrap();
        let (before_key, _) = manifest.split_once("ssh-ed25519").unwrap();
        replace(&path, format!("{before_key}{KEY}\n"));
        let (status, text) = check(&site, &["--strict"]);
        assert_eq!(status, 0, "{text}");
    }
}

#[test]
fn check_finds_what_is_valid_and_probably_a_mistake() {
    let site = FakeRoot::new();
    let private = file("/etc/key", "-----BEGIN OPENSSH PRIVATE KEY-----\nx");
    let unit = json!({"name": "a.service", "enabled": true, "contents": "[Service]\n"});
    let sound = [
        machine_config(
            "10-mode",
            "worker",
            files([with(file("/etc/a", "1"), json!({"mode": 0o600}))]),
        ),
        machine_config(
            "20-text",
            "worker",
            files([
                file("/etc/a", "2"),
                with(private.clone(), json!({"mode": 0o640})),
            ]),
        ),
        machine_config(
            "30-keys",
            "worker",
            keys(&[KEY, &format!("# a\nfrom=\"a b\",no-pty {KEY}")]),
        ),
    ];
    sound.iter().for_each(|config| _ = site.add(config));
    assert_eq!(
        check(&site, &["--strict"]),
        (
            0,
            "0 errors and 0 warnings in 3 configs, 0 Hosts and 0 policies\n".to_owned()
        )
    );
    for (config, words) in [
        (
            machine_config("15-x", "worker", files([file("/etc/a", "x")])),
            "overridden by 20-text",
        ),
        (
            machine_config(
                "15-x",
                "worker",
                spec(json!({"systemd": {"units": [unit]}})),
            ),
            "no [Install]",
        ),
        (
            machine_config("15-x", "worker", keys(&[&KEY[..60]])),
            "cannot read this SSH key",
        ),
        (
            machine_config(
                "15-x",
                "worker",
                keys(&[&KEY.replace("ssh-ed25519", "ssh-rsa")]),
            ),
            "cannot read this SSH key",
        ),
        (
            machine_config("15-x", "master", files([private])),
            "readable by all",
        ),
    ] {
        let path = save(&site.manifests(), &config);
        let (status, text) = check(&site, &[]);
        assert!(status == 0, "{text}");
        assert!(text.contains(words), "{text}");
        assert!(text.contains("and 1 warning in"), "{text}");
        assert_eq!(check(&site, &["--strict"]).0, 1);
        std::fs::remove_file(path).unwrap();
    }
}

#[test]
fn a_config_or_a_policy_of_no_pool_is_an_error_in_a_directory_and_a_warning_in_one_file() {
    for (slip, help) in [
        (
            file_config("15-x", "workers", "/etc/b", "x"),
            "did you mean the role `worker`?",
        ),
        (
            with(policy(json!({})), json!({"metadata": {"name": "wroker"}})),
            "did you mean `worker`?",
        ),
    ] {
        let site = FakeRoot::new();
        let path = save(&site.set(json!({})).manifests(), &slip);
        let (status, text) = check(&site, &[]);
        assert_eq!(status, 1, "{text}");
        assert!(text.contains(help), "{text}");
        assert!(
            refusal_of(
                pilotlight()
                    .args(["render", "--pool", "worker"])
                    .arg(site.manifests())
            )
            .contains(help)
        );
        assert!(stdout_of(pilotlight().arg("check").arg(path)).contains("0 errors and 1 warning"));
    }
}

#[test]
fn check_gives_every_error_with_its_line() {
    let site = FakeRoot::new();
    site.set(files([
        with(file("/etc/a", "secret"), json!({"mode": 644})),
        file("relative", "secret"),
    ]));
    site.add(&worker_7(
        json!({"config": files([file("/etc/b/c", "x")])["config"]}),
    ))
    .add(&file_config("b", "worker", "/etc/b", "x"));
    let (status, text) = check(&site, &[]);
    let report = parsed(check(&site, &["-o", "json"]));
    assert!(status == 1, "{text}");
    assert!(text.contains(r#"|             "mode": 644,"#), "{text}");
    assert!(!text.contains("secret"), "{text}");
    let objects = Vec::from_iter(
        report["diagnostics"]
            .as_array()
            .unwrap()
            .iter()
            .map(|diagnostic| diagnostic["object"].as_str().unwrap()),
    );
    assert_eq!(
        (objects, &report["errors"]),
        (vec!["50-test", "50-test", "worker-7"], &json!(3))
    );
}

#[test]
fn a_plan_names_each_change_its_cost_and_its_cause_and_shows_contents_only_when_asked() {
    let old = FakeRoot::new();
    let new = FakeRoot::new();
    old.set(files([
        file("/etc/motd", "secret 1\n"),
        file("/etc/motd.d/gone", "x"),
    ]));
    new.set(files([
        with(
            file("/etc/motd", "secret 2\x1b\n```\n"),
            json!({"mode": 0o600}),
        ),
        file("/etc/chrony.conf", "x"),
    ]));
    let pools = parsed(plan(&old, &new, &["-o", "json"]))["pools"].take();
    let each = |change: &Value| {
        ["entry", "edit", "action"]
            .map(|key| change[key].as_str().unwrap().to_owned())
            .join(" ")
    };
    assert_eq!(
        Vec::from_iter(pools[0]["changes"].as_array().unwrap().iter().map(each)),
        [
            "/etc/chrony.conf added Restart",
            "/etc/motd changed None",
            "/etc/motd.d/gone removed None"
        ]
    );
    assert_eq!(
        [&pools[0]["name"], &pools[0]["action"]],
        ["worker", "Restart"]
    );
    assert_eq!(
        pools[1],
        Value::Null,
        "`master` selects no config, so it has no plan"
    );
    for format in ["text", "markdown", "json"] {
        let (status, plain) = plan(&old, &new, &["-o", format]);
        let (_, diff) = plan(&old, &new, &["-o", format, "--diff"]);
        assert!(status == 0, "{plain}");
        assert!(!plain.contains("secret"), "{plain}");
        assert!(plain.contains("rule for /etc/chrony.conf"), "{plain}");
        assert!(diff.contains("-secret 1"), "{diff}");
        assert!(diff.contains("+secret 2"), "{diff}");
        assert!(!diff.contains('\x1b'), "{diff}");
    }
    assert!(
        plan(&old, &new, &["-o", "markdown", "--diff"])
            .1
            .contains("\n````diff\n")
    );
    assert_eq!(
        [
            plan(&old, &new, &["--exit-code"]).0,
            plan(&new, &new, &["--exit-code"]).0
        ],
        [1, 0]
    );

    new.add(&machine_config(
        "60-more",
        "worker",
        json!({"fips": true, "kernelArguments": ["pass=secret"]}),
    ));
    let (_, text) = plan(&old, &new, &[]);
    assert!(
        text.contains("Reboot because of kernel argument `pass`"),
        "{text}"
    );
    assert!(!text.contains("secret"), "{text}");
    assert!(
        text.contains("refused: MachineConfig 60-more changes spec.fips"),
        "{text}"
    );
}

#[test]
fn a_plan_covers_hosts_and_a_name_cannot_break_out_of_markdown() {
    let old = FakeRoot::new();
    let new = FakeRoot::new();
    old.add(&worker_7(json!({})));
    new.add(&worker_7(json!({"kernelArguments": ["quiet"]})))
        .set(files([file("/etc/motd.d/<b>|@all", "x")]));
    let hosts = parsed(plan(&old, &new, &["-o", "json"]))["hosts"].take();
    assert_eq!(
        [&hosts[0]["name"], &hosts[0]["action"]],
        ["worker-7", "Reboot"]
    );
    assert!(
        plan(&old, &new, &["-o", "markdown"])
            .1
            .contains(r"| path `/etc/motd.d/<b>\|@all` |")
    );
}

#[test]
fn a_plan_for_a_new_host_says_that_another_hostname_means_a_reboot() {
    let old = FakeRoot::new();
    let new = FakeRoot::new();
    old.set(spec(json!({})));
    new.set(spec(json!({})))
        .add(&worker_7(json!({"kernelArguments": ["quiet"]})));
    let warning = "another hostname";
    assert!(plan(&old, &new, &["-o", "json"]).1.contains(warning));

    old.add(&worker_7(json!({})));
    assert!(!plan(&old, &new, &["-o", "json"]).1.contains(warning));
}

#[test]
fn explain_gives_each_field_its_config() {
    let site = FakeRoot::new();
    let source = json!({"path": "/etc/chrony.conf", "contents": {"source": "https://a:secret@example.com/secret"}});
    site.add(&file_config("10-base", "worker", "/etc/chrony.conf", "x"))
        .add(&machine_config("20-own", "worker", files([source])));
    site.add(&machine_config(
        "30-mode",
        "worker",
        files([json!({"path": "/etc/chrony.conf", "mode": 0o600})]),
    ));
    let explain = |entry, pool| site.operator(&["explain", entry, "--pool", pool, "-o", "json"]);
    let found = parsed(outcome(&mut explain("/etc/chrony.conf", "worker")))["entries"][0].take();
    assert_eq!(
        found["fields"],
        json!([
            {"name": "contents", "value": "https://example.com/…", "setBy": ["20-own"], "overrode": ["10-base"]},
            {"name": "mode", "value": "0600", "setBy": ["30-mode"], "overrode": ["10-base"]},
            {"name": "overwrite", "value": "true", "setBy": [], "overrode": []},
        ])
    );
    assert_eq!(
        (&found["action"], &found["jobs"]),
        (
            &json!("Restart"),
            &json!(["restart chronyd.service if it runs"])
        )
    );
    assert!(
        refusal_of(&mut explain("/etc/crony.conf", "worker"))
            .contains("did you mean `/etc/chrony.conf`?")
    );
    assert!(
        refusal_of(&mut explain("/etc/chrony.conf", "wroker")).contains("did you mean `worker`?")
    );
}

#[test]
fn status_and_the_fleet_page_follow_the_machines_of_a_directory() {
    let site = FakeRoot::new();
    let machine = FakeRoot::new();
    site.set(files([file("/etc/motd", "first")]))
        .add(&worker_7(json!({})));
    let server = site.serve(&[]);
    let converge = || {
        let mut command = pilotlight();
        command
            .args([
                "converge",
                &server.url(),
                "--pool",
                "worker",
                "--host",
                "worker-7",
                "--ca",
            ])
            .arg(&server.authority);
        stdout_of(command.arg("--root").arg(machine.path("")))
    };
    converge();
    site.operate(&["status", "worker", "--wait"]);
    site.set(files([file("/etc/motd", "second")]));
    let (status, text) =
        outcome(&mut site.operator(&["status", "worker", "--wait", "--timeout", "1s"]));
    assert!(status == 1, "{text}");
    assert!(text.contains("worker-7   waiting"), "{text}");
    let fleet = eventually("the page has the edit", || {
        Some(server.process.admin("/fleet.json").json())
            .filter(|fleet| !fleet["revisions"]["worker"][1].is_null())
    });
    assert_eq!(
        [
            &fleet["revisions"]["worker"][1]["changes"][0],
            &fleet["hosts"][0]["name"]
        ],
        ["~ /etc/motd", "worker-7"]
    );
    converge();
    site.operate(&["status", "--wait"]);
    assert!(
        refusal_of(&mut site.operator(&["status", "wroker"])).contains("did you mean `worker`?")
    );
    assert_eq!(
        [
            server.get("/").status,
            site.serve(&["--fleet-page", "off"])
                .process
                .admin("/")
                .status
        ],
        [404, 404]
    );
}

#[test]
fn doctor_follows_a_pointer_and_says_what_is_wrong_with_it() {
    let site = FakeRoot::new();
    let other = FakeRoot::new();
    site.set(json!({})).add(&policy(
        json!({"access": "Token", "boot": {"kernel": "fcos/kernel", "installDisk": "/dev/sda"}}),
    ));
    let server = site.serve(&[]);
    let stranger = other.serve(&[]);
    let doctor = |flags: &[&str]| {
        replace(
            &site.path("pointer.ign"),
            site.operate(&[&["pointer", "worker"], flags].concat()),
        );
        outcome(
            site.operator(&["doctor", "--user-data"])
                .arg(site.path("pointer.ign")),
        )
    };
    let token = site.operate(&["token", "worker"]);
    let misnamed = server.url().replace("localhost", "[::ffff:127.0.0.1]");
    let (_, text) = eventually("it fetches", || {
        Some(doctor(&["--url", &server.url(), "--token", &token])).filter(|result| result.0 == 0)
    });
    assert!(text.contains("fetches a config"), "{text}");
    assert!(text.contains("Zincati reboots"), "{text}");
    assert!(!text.contains(&token), "{text}");
    for (url, words) in [
        (server.url(), "its token is missing"),
        (stranger.url(), "does not trust"),
        (misnamed, "--san ::ffff:127.0.0.1"),
        ("https://127.0.0.1:1".to_owned(), "cannot be reached"),
    ] {
        let (status, text) = doctor(&["--url", &url, "--no-token"]);
        assert!(status == 1, "{text}");
        assert!(text.contains(words), "{text}");
    }
    site.set(files([file(
        "/etc/zincati/config.d/90.toml",
        "[updates]\nenabled = false",
    )]));
    assert!(site.operate(&["doctor"]).contains("Zincati is off"));
}

#[test]
fn each_command_has_a_man_page_completions_and_an_example_with_flags_that_exist() {
    let directory = tempfile::TempDir::new().unwrap();
    stdout_of(pilotlight().args(["man", "--dir"]).arg(directory.path()));
    let completions =
        ["bash", "zsh", "fish"].map(|shell| stdout_of(pilotlight().args(["completions", shell])));
    let help = stdout_of(pilotlight().arg("--help"));
    let lines = help
        .lines()
        .skip_while(|line| *line != "Get started:")
        .take_while(|line| *line != "Options:");
    let names = Vec::from_iter(
        lines
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|word| !["", "help"].contains(word)),
    );
    assert!(names.len() > 20);
    for name in names {
        assert!(
            directory
                .path()
                .join(format!("pilotlight-{name}.1"))
                .exists()
        );
        assert!(completions.iter().all(|script| script.contains(name)));
        let help = stdout_of(pilotlight().args([name, "--help"]));
        let has_subcommands = help.contains("\nCommands:");
        let examples = help
            .split_once("Example")
            .unwrap_or_else(|| panic!("{name} has no example"))
            .1;
        for flag in examples
            .split(&format!("pilotlight {name}"))
            .skip(1)
            .flat_map(|rest| rest.split(['|', '&', '\n']).next().unwrap().split(' '))
        {
            let is_known =
                |flag| help.split_once("Example").unwrap().0.contains(flag) || has_subcommands;
            assert!(!flag.starts_with("--") || is_known(flag), "{name} {flag}");
        }
    }
}

#[test]
fn plan_tells_a_ban_from_an_argument_and_names_the_safeguards() {
    let old = FakeRoot::new();
    let new = FakeRoot::new();
    old.set(spec(json!({})));
    let rollout = json!({"checks": [{"exec": ["probe", "secret"]}], "canary": {"soakSeconds": 9}, "onFailure": "Revert"});
    new.set(spec(
        json!({"kernelArguments": {"shouldNotExist": ["quiet"]}}),
    ))
    .add(&policy(json!({"rollout": rollout})));
    let (_, text) = plan(&old, &new, &[]);
    let parts = [
        "ban on kernel argument",
        "a canary of 1 goes first, and soaks for 9 s",
        "its checks: probe",
        "rolls the pool back",
    ];
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    assert!(!text.contains("secret"), "{text}");
}

#[test]
fn a_mistake_that_would_drop_a_safeguard_or_leave_a_host_unmatched_is_an_error() {
    let window = |key: &str, value: Value| json!({"rollout": {"windows": [{"start": "22:00", "minutes": 60, key: value}]}});
    for (manifest, words) in [
        (
            policy(json!({"rollouts": {"onFailure": "Revert"}})),
            "unknown key `rollouts`",
        ),
        (
            policy(json!({"rollout": {"healthChecks": []}})),
            "unknown key `healthChecks`",
        ),
        (
            policy(json!({"rollout": {"canary": null}})),
            "`canary` has no value",
        ),
        (policy(window("days", json!([]))), "`days` has no value"),
        (
            policy(window("timeZone", Value::Null)),
            "`timeZone` has no value",
        ),
        (
            crate::support::site::host("a", json!({"match": {"mac": null}})),
            "no identifier has a value",
        ),
        (
            crate::support::site::host("a", json!({"match": {"serial": "“12”"}})),
            "curly quotes",
        ),
    ] {
        let (status, text) = check(FakeRoot::new().set(spec(json!({}))).add(&manifest), &[]);
        assert!(status == 1, "{text}");
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn check_warns_of_a_config_that_only_a_first_boot_merges() {
    let site = FakeRoot::new();
    let ignition =
        json!({"version": "3.4.0", "config": {"merge": [{"source": "https://example.com/a"}]}});
    let (status, text) = check(
        site.set(json!({"config": {"ignition": ignition}})),
        &["--strict"],
    );
    assert!(status == 1, "{text}");
    assert!(text.contains("only a first boot reads"), "{text}");
}

#[test]
fn check_warns_of_what_would_be_lost_in_a_move_from_openshift() {
    let site = FakeRoot::new();
    site.put(
        "other.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
    );
    assert!(
        check(&site, &[])
            .1
            .contains("there is no config among these files")
    );
    site.put(
        "other.yaml",
        "{apiVersion: config.openshift.io/v1, kind: ImageDigestMirrorSet, metadata: {name: a}}",
    );
    assert!(
        check(&site, &[])
            .1
            .contains("does not act on the kind ImageDigestMirrorSet")
    );

    site.put(
        "other.yaml",
        &std::fs::read_to_string(example("kubelet-and-crio/kubelet.yaml")).unwrap(),
    );
    for (flag, status) in [("", 1), ("--config-dir=/etc/kubernetes/kubelet.conf.d", 0)] {
        let unit = json!({"name": "kubelet.service", "contents": format!("[Service]\nExecStart=kubelet {flag}\n")});
        let (found, text) = check(
            site.set(spec(json!({"systemd": {"units": [unit]}}))),
            &["--strict"],
        );
        assert_eq!(
            (
                found,
                text.contains("does not read the settings of a KubeletConfig")
            ),
            (status, status == 1),
            "{text}"
        );
    }
}

#[test]
fn plan_does_not_show_a_deletion_as_a_new_file() {
    let old = FakeRoot::new();
    let new = FakeRoot::new();
    new.add(&lite_config(
        "a",
        json!({"files": [{"path": "/etc/old", "state": "absent"}]}),
    ));
    let (_, text) = plan(
        old.put(
            "other.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
        ),
        &new,
        &[],
    );
    assert!(text.contains("+ absence of path /etc/old"), "{text}");
    assert!(text.contains("--from has no config"), "{text}");
}

#[test]
fn a_plan_shows_a_change_of_the_kubelet_as_versions() {
    let [old, new] = ["1.33.4", "1.34.1"].map(|version| {
        let url = format!("https://example.com/release/v{version}/bin/linux/amd64/kubelet");
        let hash = format!("sha512-{}", version[3..4].repeat(128));
        let contents = json!({"source": url, "verification": {"hash": hash}});
        let site = FakeRoot::new();
        site.set(files([
            json!({"path": "/opt/bin/kubelet", "contents": contents}),
        ]));
        site
    });
    let (_, text) = plan(&old, &new, &[]);
    assert!(text.contains("kubelet v1.33.4 → v1.34.1"), "{text}");
}

#[test]
fn a_usage_error_names_the_variables_that_have_set_its_flags() {
    let said = |words: &[&str]| {
        let mut command = pilotlight();
        command.args(words).env("PILOTLIGHT_DIR", "manifests");
        command.env("PILOTLIGHT_KUBECONFIG", "kubeconfig");
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap()
    };
    let of_directory = "--dir is set by the environment variable PILOTLIGHT_DIR";
    let of_cluster = "--kubeconfig is set by the environment variable PILOTLIGHT_KUBECONFIG";
    for words in [&["status"][..], &["hosts", "describe", "a"], &["serve"]] {
        let said = said(words);
        assert!(said.contains(of_directory), "{said}");
        assert!(said.contains(of_cluster), "{said}");
    }
    let said = said(&["status", "--kubeconfig=other"]);
    assert!(said.contains(of_directory), "{said}");
    assert!(!said.contains(of_cluster), "{said}");
}

#[test]
fn a_command_for_clusters_is_refused_while_a_directory_is_exported() {
    for name in ["undo", "retry", "history"] {
        let mut command = pilotlight();
        command
            .args([name, "worker"])
            .env("PILOTLIGHT_DIR", "manifests");
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("works only on a cluster"), "{said}");
    }
}
