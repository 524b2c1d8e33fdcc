//! `plan`, `status`, `undo` and `doctor` against a real API server.

use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};

use crate::fixtures::agents::{Dialect, LITE, OPENSHIFT};
use crate::fixtures::cluster_fixture::{ClusterFixture, target};
use crate::fixtures::free_port;
use crate::fixtures::kubernetes::Cluster;
use crate::support::fake_root::*;
use crate::support::server::{Process, Server, serve};
use crate::support::site::host;
use crate::support::*;

impl Cluster {
    pub fn operator(&self, arguments: &[&str]) -> Command {
        let mut command = pilotlight();
        command
            .args(arguments)
            .arg("--kubeconfig")
            .arg(self.kubeconfig());
        command
    }

    #[track_caller]
    pub fn operate(&self, arguments: &[&str]) -> String {
        stdout_of(&mut self.operator(arguments))
    }

    /// The exit status, and all that it printed.
    pub fn try_to(&self, arguments: &[&str]) -> (i32, String) {
        let output = self.operator(arguments).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    /// The plan for the pool `worker`.
    #[track_caller]
    pub fn plan(&self, manifest: &Value, flags: &[&str]) -> Value {
        replace(&self.file("planned.json"), manifest.to_string());
        let text = stdout_of(
            self.operator(&["plan", "-o", "json"])
                .arg(self.file("planned.json"))
                .args(flags),
        );
        let mut plan: Value = serde_json::from_str(&text).unwrap();
        plan["pools"].as_array_mut().unwrap().pop().unwrap()
    }
}

fn the_plan_of_each_change_is_what_the_agents_then_do(words: Dialect) {
    let fixture = ClusterFixture::new(words, &[]);
    let rules = json!([{"path": "/etc/drained", "action": "Drain"}, {"path": "/etc/app", "action": "Reload", "service": "app.service"}]);
    fixture.set_update_policy(
        json!({"reboot": {"strategy": "IfRequired", "minIntervalSeconds": 0}, "disruption": rules}),
    );
    let cluster = &fixture.cluster;
    let names = ["a", "b", "c"];
    let nodes = names.map(|name| fixture.join(name, FakeRoot::new()));
    // The Host's file overrides its pool's.
    cluster.apply(&host(
        "c",
        json!({"config": files([file("/etc/drained", "own")])["config"]}),
    ));
    nodes[2].0.write("proc/sys/kernel/hostname", "c");
    let _controller = cluster.controller(&[]);
    cluster.operate(&["status", "worker", "--wait"]);

    let config = |name: &str, path: &str, text: &str| {
        if fixture.is_lite() {
            lite_config(
                name,
                json!({"files": [{"path": path, "content": text}], "reboot": {"required": path == "/etc/other"}}),
            )
        } else {
            machine_config(name, "worker", files([file(path, text)]))
        }
    };
    let mut seen = Vec::new();
    for manifest in [
        fixture.motd("second"),
        config("60-app", "/etc/app", "1"),
        config("61-time", "/etc/chrony.conf", "1"),
        config("62-drained", "/etc/drained", "1"),
        config("63-other", "/etc/other", "1"),
        config("63-other", "/etc/motd.d/x", "1"),
        host(
            "b",
            json!({"config": files([file("/etc/chrony.conf", "2")])["config"]}),
        ),
    ] {
        nodes[1].0.write("proc/sys/kernel/hostname", "b");
        let plan = cluster.plan(&manifest, &[]);
        let started = fixture.agents.seen().order.len();
        let logged = nodes.each_ref().map(|(_, agent)| agent.log().len());
        cluster.apply(&manifest);
        cluster.operate(&["status", "worker", "--wait"]);
        assert_eq!(target(&cluster.get("mcp/worker")), plan["to"].as_str());
        let planned = plan["nodes"].as_array().unwrap();
        assert_eq!(
            json!(fixture.agents.seen().order[started..]),
            json!(Vec::from_iter(planned.iter().map(|visit| &visit["name"])))
        );
        assert_eq!(plan["waves"], planned.len());
        for visit in planned {
            let name = visit["name"].as_str().unwrap();
            let action = visit["action"].as_str().unwrap();
            let index = names
                .iter()
                .position(|candidate| *candidate == name)
                .unwrap();
            let log = nodes[index].1.log().split_off(logged[index]);
            let done = log
                .split_once("applying ")
                .unwrap()
                .1
                .split([' ', '\n'])
                .nth(1)
                .unwrap();
            let was_drained = log.contains("a drain is needed");
            assert_eq!(
                (done, was_drained),
                (action, ["Drain", "Reboot"].contains(&action)),
                "{name}: {manifest}\n{log}"
            );
            seen.push(action.to_owned());
        }
        cluster.wait_for("nodes", "are let go", |nodes| {
            !nodes.to_string().contains("pilotlight.dev/held\":\"")
        });
    }
    assert!(
        ["None", "Reload", "Restart", "Drain", "Reboot"]
            .iter()
            .all(|action| seen.iter().any(|taken| taken == action))
    );
    let pruned = cluster.plan(&fixture.motd("second"), &["--prune"]);
    assert_eq!(
        (
            cluster.plan(&fixture.motd("second"), &[])["changes"].take(),
            &pruned["changes"][0]["edit"]
        ),
        (json!([]), &json!("removed"))
    );
}

#[test]
fn the_plan_of_each_change_is_what_the_agents_then_do_in_openshifts_dialect() {
    the_plan_of_each_change_is_what_the_agents_then_do(OPENSHIFT);
}

#[test]
fn the_plan_of_each_change_is_what_the_agents_then_do_in_lites_dialect() {
    the_plan_of_each_change_is_what_the_agents_then_do(LITE);
}

#[test]
fn the_budget_that_plan_names_is_the_one_that_status_then_names() {
    let fixture = ClusterFixture::new(OPENSHIFT, &["a", "b", "c", "d"]);
    let cluster = &fixture.cluster;
    let _controller = fixture.cluster.controller(&[]);
    cluster.apply(&fixture.pool("worker", json!({"maxUnavailable": 2})));
    fixture.roll_out_after("");
    let _disruption = cluster.disruption_controller();
    fixture.add_pod("db-0", json!({"labels": {"app": "db"}}));
    fixture.set_budget(1);
    cluster.wait_for("pdb/db", "is worked out", |budget| {
        budget["status"]["currentHealthy"] == 1
    });
    fixture.annotate("d", json!({"pilotlight.dev/paused": "true"}));

    let change = machine_config("60-kernel", "worker", json!({"kernelArguments": ["quiet"]}));
    let plan = cluster.plan(&change, &[]);
    let obstacle = "the drain is blocked: the disruption budget default/db allows no eviction of pod default/db-0";
    let blocked = Vec::from_iter(
        plan["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|node| node["blockedBy"] != json!([])),
    );
    assert_eq!(
        json!([blocked[0]["name"], blocked[0]["blockedBy"], blocked.len()]),
        json!(["a", [obstacle], 1])
    );
    assert_eq!(
        [&plan["waves"], &plan["leftOut"][0]["name"]],
        [&json!(2), &json!("d")]
    );
    cluster.run(&[
        "create",
        "pdb",
        "loose",
        "--selector=app=db",
        "--max-unavailable=9",
    ]);
    assert!(
        cluster
            .plan(&change, &[])
            .to_string()
            .contains("db-0: it is under two disruption budgets, db and loose")
    );
    cluster.run(&["delete", "pdb", "loose"]);
    let watch = Process::start(&mut cluster.operator(&["status", "--watch"]));
    watch.wait_for_log("REVISION");
    cluster.apply(&change);
    watch.wait_for_log(&format!("worker: node a is draining: {obstacle}"));
    let wait = [
        "status",
        "worker",
        "-o",
        "wide",
        "--wait",
        "--timeout",
        "1s",
    ];
    let (status, text) = cluster.try_to(&wait);
    let row = text.lines().find(|line| line.starts_with("  a ")).unwrap();
    assert!(status == 1, "{text}");
    assert!(row.contains("draining"), "{text}");
    assert!(row.ends_with(obstacle), "{text}");
    assert!(text.contains("it is paused"), "{text}");

    // On a terminal, the command redraws its output in place.
    let command = format!(
        "{} status --wait --timeout 2s --kubeconfig {}",
        env!("CARGO_BIN_EXE_pilotlight"),
        cluster.kubeconfig().display()
    );
    let drawn = Command::new("script")
        .args(["-qec", &command, "/dev/null"])
        .env("TERM", "xterm")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&drawn.stdout).contains("F\x1b[J"));
    assert!(!watch.log().contains('\x1b'));
    cluster.apply(&machine_config(
        "70-broken",
        "worker",
        files([file("relative", "x")]),
    ));
    assert!(
        cluster
            .try_to(&["status", "--wait"])
            .1
            .contains("MachineConfig 70-broken")
    );
}

#[test]
fn neither_an_empty_cluster_nor_the_wrong_dialect_passes_for_success() {
    let fixture = ClusterFixture::new(OPENSHIFT, &["a"]);
    let cluster = &fixture.cluster;
    cluster.run(&["label", "node", "a", "node-role.kubernetes.io/worker-"]);
    assert!(
        cluster
            .try_to(&["status"])
            .1
            .contains("1 node is in no pool")
    );
    let (status, text) = cluster.try_to(&["plan", example("lite").to_str().unwrap()]);
    assert!(status == 1, "{text}");
    assert!(text.contains("not in the cluster's dialect"), "{text}");
    assert!(
        cluster
            .try_to(&["plan", example("butane").to_str().unwrap()])
            .1
            .contains("`pilotlight convert --all`")
    );
    cluster.run(&["delete", "mcp", "--all"]);
    let (status, text) = cluster.try_to(&["status", "--wait", "--timeout", "1s"]);
    assert!(status == 1, "{text}");
    assert!(text.contains("there is no pool yet"), "{text}");
}

fn undo_holds_an_earlier_config_until_the_configs_change(words: Dialect) {
    let fixture = ClusterFixture::new(words, &["a", "b"]);
    let cluster = &fixture.cluster;
    let controller = fixture.cluster.controller(&[]);
    let server = Server::start(serve().arg("--kubeconfig").arg(cluster.kubeconfig())).ready();
    let first = fixture.roll_out_after("");
    assert!(
        cluster
            .try_to(&["undo", "worker"])
            .1
            .contains("has had no config before")
    );
    fixture.set_motd("second");
    let second = fixture.roll_out_after(&first);
    fixture.set_motd("third");
    let third = fixture.roll_out_after(&second);
    let configs = || cluster.get("mc/50-motd")["metadata"]["resourceVersion"].take();
    let before = configs();
    let settles_on = |name: &str| {
        cluster.operate(&["status", "worker", "--wait"]);
        assert_eq!(
            cluster.get("node/b")["metadata"]["annotations"][words.current],
            name
        );
    };

    let mut heir = fixture.pool("heir", json!({}));
    heir["spec"]["machineConfigSelector"] =
        fixture.pool("worker", json!({}))["spec"]["machineConfigSelector"].take();
    cluster.apply(&heir);
    let said = cluster.operate(&["undo", "worker", "--dry-run"]);
    assert!(said.contains(&format!("is pinned to {second}")), "{said}");
    assert!(said.contains("pool heir has 50-motd too"), "{said}");
    cluster.run(&["delete", "mcp/heir"]);
    settles_on(&third);
    drop(controller);
    cluster.operate(&["undo", "worker"]);
    server.wait_for_file("worker", "/etc/motd", Some("second"));
    cluster.run(&["-n", "default", "delete", "lease/pilotlight-controller"]);
    let _controller = cluster.controller(&[]);
    settles_on(&second);
    cluster.operate(&["undo", "worker"]);
    settles_on(&first);
    assert!(
        cluster
            .operate(&["status"])
            .contains(&format!("pinned to {first}"))
    );
    assert!(configs() == before);
    assert_eq!(
        cluster.plan(&fixture.motd("third"), &[])["changes"],
        json!([])
    );
    let history = cluster.operate(&["history", "worker"]);
    assert!(
        history.lines().nth(1).unwrap().contains("pinned"),
        "{history}"
    );
    assert!(
        history.lines().nth(3).unwrap().ends_with("~50-motd"),
        "{history}"
    );
    cluster.operate(&["undo", "worker", "--to", "2"]);
    settles_on(&second);
    cluster.operate(&["undo", "worker", "--cancel"]);
    settles_on(&third);

    cluster.operate(&["undo", "worker", "--to", &first]);
    settles_on(&first);
    let fourth = cluster.plan(&fixture.motd("fourth"), &[])["to"].take();
    fixture.set_motd("fourth");
    settles_on(fourth.as_str().unwrap());
    assert!(!cluster.operate(&["status"]).contains("pinned"));
    assert!(
        cluster
            .try_to(&["undo", "wroker"])
            .1
            .contains("did you mean `worker`?")
    );
    assert!(
        cluster
            .try_to(&["undo", "worker", "--to", "rendered-x"])
            .1
            .contains("there is no revision")
    );
}

#[test]
fn undo_holds_an_earlier_config_until_the_configs_change_in_openshifts_dialect() {
    undo_holds_an_earlier_config_until_the_configs_change(OPENSHIFT);
}

#[test]
fn undo_holds_an_earlier_config_until_the_configs_change_in_lites_dialect() {
    undo_holds_an_earlier_config_until_the_configs_change(LITE);
}

#[test]
fn doctor_finds_each_error_and_none_once_they_are_fixed() {
    let cluster = Cluster::start();
    assert!(
        cluster
            .try_to(&["doctor"])
            .1
            .contains("remedy: run `pilotlight crds")
    );
    cluster.install("openshift");
    let fixture = ClusterFixture::on(cluster, OPENSHIFT, &["a", "both"]);
    let cluster = &fixture.cluster;
    fixture.agents.add([OPENSHIFT.node("stray", "none")]);
    fixture.add_node("mute", json!({}));
    ["x", "y"]
        .iter()
        .for_each(|name| cluster.apply(&fixture.pool(name, json!({}))));
    cluster.run(&[
        "label",
        "node",
        "both",
        "node-role.kubernetes.io/x=",
        "node-role.kubernetes.io/y=",
    ]);
    cluster.patch(
        "node/a",
        &json!({"status": {"nodeInfo": {"osImage": "Fedora CoreOS 42"}}}),
    );
    let (status, text) = cluster.try_to(&["doctor"]);
    for words in [
        "no controller renews",
        "not reporting on mute",
        "no pool selects stray",
        "two pools select both",
        "there is no user data Secret",
    ] {
        assert!(status == 1, "{words}\n{text}");
        assert!(text.contains(words), "{words}\n{text}");
    }

    cluster.run(&["delete", "node/stray", "node/mute", "node/both"]);
    let port = free_port();
    let server = Server::start(
        serve()
            .arg("--kubeconfig")
            .arg(cluster.kubeconfig())
            .arg(format!("--listen=127.0.0.1:{port}")),
    )
    .ready();
    let _controller = cluster.controller(&[
        "--url",
        &format!("https://localhost:{port}"),
        "--ca",
        server.authority.to_str().unwrap(),
    ]);
    let text = eventually("all is well", || {
        Some(cluster.try_to(&["doctor"]))
            .filter(|result| result.0 == 0 && result.1.contains("fetches a config"))
    })
    .1;
    assert!(
        text.contains("Zincati reboots the Fedora CoreOS machines of pool worker"),
        "{text}"
    );
    drop(server);
    assert!(cluster.try_to(&["doctor"]).1.contains("cannot be reached"));
}

/// The secret as plain text, escaped, in hex, and in base64 at each of its three alignments.
fn encodings(secret: &str) -> Vec<String> {
    let shifted = (0..3).map(|shift| {
        let whole = base64::engine::general_purpose::STANDARD.encode("x".repeat(shift) + secret);
        whole[4..whole.len() - 4].to_owned()
    });
    let bytes = format!("{:?}", secret.as_bytes());
    shifted
        .chain([
            secret.to_owned(),
            hex::encode(secret),
            bytes[1..bytes.len() - 1].to_owned(),
        ])
        .collect()
}

#[test]
fn no_secret_is_in_any_output_at_any_log_level() {
    const MARKER: &str = "Marker7f3aSecretOfTheTest";
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let machine = FakeRoot::new();
    let site = FakeRoot::new();
    let cluster = &fixture.cluster;
    fixture.set_update_policy(json!({"access": "Token"}));
    let config = |name: &str, more: Value| {
        let encoded = base64::engine::general_purpose::STANDARD.encode(format!("{MARKER}{name}"));
        let all = [
            with(file("/etc/secret", MARKER), more),
            json!({"path": "/etc/b", "contents": {"source": format!("data:;base64,{encoded}")}}),
        ];
        let sections = json!({
            "storage": {"files": all},
            "passwd": {"users": [{"name": "core", "passwordHash": format!("$6${name}${MARKER}")}]},
            "systemd": {"units": [{"name": "a.service", "contents": format!("[Service]\nEnvironment=A={MARKER}")}]},
        });
        machine_config(name, "worker", spec(sections))
    };
    cluster.apply(&config("60-secret", json!({})));
    let traced = |mut command: Command| {
        Process::start(
            command
                .env("RUST_LOG", "trace")
                .env("PILOTLIGHT_ADMIN_LISTEN", "127.0.0.1:0"),
        )
    };
    let port = free_port();
    let url = format!("https://localhost:{port}");
    let server = traced(cluster.operator(&["serve", "--listen", &format!("127.0.0.1:{port}")]));
    server.wait_for_log("try: ");
    let authority = server
        .scratch
        .path()
        .join("certs/ca.crt")
        .display()
        .to_string();
    fixture.add_node("a", json!({}));
    let agent = traced(cluster.operator(&[
        "agent",
        "--node",
        "a",
        "--root",
        machine.path("").to_str().unwrap(),
    ]));
    let controller = traced(cluster.operator(&["controller", "--url", &url, "--ca", &authority]));
    let first = fixture.roll_out_after("");
    let token = cluster.operate(&["token", "worker"]).trim().to_owned();
    machine.write("etc/secret", &format!("{MARKER} by hand"));
    machine.wait_for("etc/secret", MARKER);
    cluster.apply(&config("61-secret", json!({})));
    fixture.roll_out_after(&first);

    let mut outputs = Vec::new();
    let mut run = |mut command: Command| {
        let output = command.env("RUST_LOG", "trace").output().unwrap();
        outputs.push((
            format!("{:?}", command.get_args().next()),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        ));
        output.status.code()
    };
    let manifests = site.manifests();
    let root = FakeRoot::new();
    let empty = FakeRoot::new();
    let [manifests, root_path, nothing] =
        [manifests, root.path(""), empty.manifests()].map(|path| path.display().to_string());
    let by_query = format!("{url}/converge/worker?token={token}");
    for source in [
        &[by_query.as_str()][..],
        &[&url, "--pool", "worker", "--token", &token],
    ] {
        assert_eq!(
            run(empty.operator(
                &[
                    &["converge", "--root", &root_path, "--ca", &authority],
                    source
                ]
                .concat()
            )),
            Some(0)
        );
    }
    for more in [
        json!({}),
        json!({"mode": MARKER}),
        json!({"contents": {"source": format!("data:;base64,{MARKER}!")}}),
        json!({"contents": MARKER}),
    ] {
        let manifest = config("62-secret", more);
        replace(&site.manifests().join("a.json"), manifest.to_string());
        cluster.apply(&manifest);
        for format in ["text", "json"] {
            run(site.operator(&["check", &manifests, "-o", format]));
            run(site.operator(&["plan", &manifests, "--from", &nothing, "-o", format]));
            for words in [
                &["plan", &manifests][..],
                &["explain", "/etc/secret", "--pool", "worker"],
                &["explain", "core", "--pool", "worker"],
                &["status"],
                &["history", "worker"],
            ] {
                assert_ne!(
                    run(cluster.operator(&[words, &["-o", format]].concat())),
                    Some(2)
                );
            }
        }
    }
    fixture.wait_for_pool_text("worker", "cannot be rendered");
    for command in [&["doctor"][..], &["undo", "worker"], &["hosts"]] {
        run(cluster.operator(command));
    }
    outputs.extend([&server, &agent, &controller].map(|process| {
        (
            "a log".to_owned(),
            process.log() + process.admin("/metrics").text(),
        )
    }));
    outputs.extend(
        ["/", "/fleet.json"].map(|path| (path.to_owned(), server.admin(path).text().to_owned())),
    );
    outputs.push((
        "objects".to_owned(),
        cluster.run(&["get", "events,mcp,nodes", "-o", "json"]),
    ));
    assert!(machine.read("etc/shadow").contains(MARKER));
    assert!(controller.log().contains("DEBUG"));
    let stored = cluster.get("secret/worker-bootstrap-data")["data"]["value"].take();
    let pointer = String::from_utf8(
        base64::engine::general_purpose::STANDARD
            .decode(stored.as_str().unwrap())
            .unwrap(),
    )
    .unwrap();
    let in_user_data = pointer
        .split("Bearer ")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap();
    for spelling in [MARKER, &token, in_user_data]
        .into_iter()
        .flat_map(encodings)
    {
        for (source, output) in &outputs {
            let line = output.lines().find(|line| line.contains(&spelling));
            assert!(line.is_none(), "{source}: {:.600}", line.unwrap());
        }
    }
}
