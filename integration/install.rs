//! `pilotlight install` on a real API server, with each component under its own service account.

mod grants;
mod secrets;

use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::fixtures::agents::{Dialect, LITE, OPENSHIFT};
use crate::fixtures::cluster_fixture::{ClusterFixture, target};
use crate::fixtures::installed::NAMESPACE;
use crate::fixtures::kubernetes::Cluster;
use crate::support::fake_root::*;
use crate::support::server::{Process, Server};
use crate::support::site::{MAC, host, kubeadm_config_maps, worker_7};
use crate::support::*;

const URL: &str = "https://localhost:22623";

pub fn installed(words: Dialect, nodes: &[&str], flags: &[&str]) -> ClusterFixture {
    let cluster = Cluster::start();
    cluster.apply_installation(
        &[&["--api", words.api], flags].concat(),
        &["apply", "--server-side"],
    );
    ClusterFixture::on(cluster, words, nodes)
}

impl Cluster {
    /// Runs kubectl, and returns whether it succeeded and what it printed.
    fn attempt(&self, kubeconfig: &Path, arguments: &[&str]) -> (bool, String) {
        let Output {
            status,
            stdout,
            stderr,
        } = self
            .kubectl(arguments)
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .output()
            .unwrap();
        (
            status.success(),
            String::from_utf8([stdout, stderr].concat()).unwrap(),
        )
    }

    fn submit(&self, object: &Value, flags: &[&str]) -> (bool, String) {
        replace(&self.file("object.json"), object.to_string());
        let file = self.file("object.json").display().to_string();
        self.attempt(
            &self.kubeconfig(),
            &[&["apply", "--server-side", "-f", &file], flags].concat(),
        )
    }
}

fn the_roles_are_enough_and_no_more(words: Dialect) {
    let fixture = installed(words, &["other"], &["--url", URL, "--netboot"]);
    let cluster = &fixture.cluster;
    let machine = FakeRoot::new();
    let _manager = cluster.run_kubeadm_phases();
    let settings = json!({"access": "Token", "reboot": {"strategy": "IfRequired"}, "join": {"apiServer": cluster.url()}, "boot": {"kernel": "k", "installDisk": "/dev/sda"}});
    fixture.set_update_policy(settings);
    cluster.apply(&worker_7(json!({})));
    fixture.add_node("worker-7", json!({}));
    let mut agent = cluster.command_of(NAMESPACE, "daemonset/pilotlight-agent", "worker-7");
    let controller = cluster.installed_controller();
    let agent = Process::start(agent.arg("--root").arg(machine.path("")));
    let first = fixture.roll_out_after("");
    let pod = json!({"nodeName": "worker-7", "terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": "a"}]});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "work"}, "spec": pod}),
    );
    fixture.set_disruptive("/etc/app", "x");
    fixture.roll_out_after(&first);
    assert!(machine.has("etc/app"));
    assert!(cluster.get("pod/work").is_null());

    // An operator's commands find the namespace by themselves.
    let operate = |arguments: &[&str]| {
        stdout_of(
            pilotlight()
                .args(arguments)
                .arg("--kubeconfig")
                .arg(cluster.kubeconfig()),
        )
    };
    let server = cluster.installed_server(&[]);
    let (status, said) = cluster.try_to(&["pointer", "wroker", "--url", URL]);
    assert!(
        status == 1 && said.contains("did you mean `worker`?"),
        "{said}"
    );
    let pointer = operate(&["pointer", "worker", "--url", URL]);
    let pointer: Value = serde_json::from_str(&pointer).unwrap();
    let config = eventually("the config is served", || {
        Some(server.follow(&pointer)).filter(|reply| reply.status == 200)
    })
    .json();
    assert!(file_entry(&config, "/etc/kubernetes/bootstrap-kubelet.conf").is_some());
    operate(&["hosts", "install", "worker-7"]);
    let script = server.script(MAC);
    let served = server
        .plain(crate::support::site::kernel_argument(&script, "coreos.inst.ignition_url").unwrap())
        .json();
    assert_eq!(
        served["ignition"]["security"],
        pointer["ignition"]["security"]
    );
    let path = format!(
        "/report?pool=worker&host=worker-7&token={}",
        operate(&["token", "worker"]).trim()
    );
    assert_eq!(
        server
            .post(&path, &json!({"running": {"revision": "a"}}))
            .status,
        200
    );
    server.script("52:54:00:00:00:09");
    eventually("the machine is listed", || {
        operate(&["hosts"])
            .contains("52:54:00:00:00:09")
            .then_some(())
    });
    eventually("there is user data", || {
        cluster
            .output(&["-n", NAMESPACE, "get", "secret/worker-bootstrap-data"])
            .status
            .success()
            .then_some(())
    });
    for log in [controller.log(), agent.log(), server.process.log()] {
        assert!(!log.to_lowercase().contains("forbidden"), "{log}");
    }

    let reason = format!("{}=x", words.reason);
    let others = format!("{}=x", words.answer);
    let refusals: [(&str, &[&str], &str); 15] = [
        ("server", &["annotate", "node/other", "a=b"], "Forbidden"),
        (
            "server",
            &["create", "configmap", "pilotlight-join.other"],
            "only its own ConfigMaps",
        ),
        ("server", &["get", "secrets"], "Forbidden"),
        ("server", &["annotate", "host/worker-7", "a=b"], "Forbidden"),
        ("server", &["delete", "mcp/worker"], "Forbidden"),
        (
            "controller",
            &["-n", "kube-system", "get", "secrets"],
            "Forbidden",
        ),
        ("controller", &["delete", "node/other"], "Forbidden"),
        ("controller", &["delete", "poolpolicy/worker"], "Forbidden"),
        (
            "agent",
            &["get", "secret/pilotlight-token-keys"],
            "Forbidden",
        ),
        ("agent", &["get", "hosts"], "Forbidden"),
        ("agent", &["annotate", "mcp/worker", "a=b"], "Forbidden"),
        (
            "agent",
            &["annotate", "--overwrite", "node/other", &reason],
            "only the Node that it runs on",
        ),
        (
            "agent",
            &["label", "node/worker-7", "a=b"],
            "only annotations",
        ),
        (
            "agent",
            &["taint", "node", "worker-7", "a=b:NoSchedule"],
            "only annotations",
        ),
        (
            "agent",
            &["annotate", "--overwrite", "node/worker-7", &others],
            "only its own annotations",
        ),
    ];
    for (component, arguments, why) in refusals {
        let (has_succeeded, said) = cluster.attempt(
            &cluster.kubeconfig_of(NAMESPACE, component, "worker-7"),
            arguments,
        );
        assert!(!has_succeeded, "{component} {arguments:?}: {said}");
        assert!(said.contains(why), "{component} {arguments:?}: {said}");
    }
}

#[test]
fn the_roles_are_enough_and_no_more_in_openshifts_dialect() {
    the_roles_are_enough_and_no_more(OPENSHIFT);
}

#[test]
fn the_roles_are_enough_and_no_more_in_lites_dialect() {
    the_roles_are_enough_and_no_more(LITE);
}

#[test]
fn the_webhook_refuses_with_our_diagnostic_warns_of_reboots_and_blocks_nothing_when_it_is_away() {
    let names: Vec<String> = (0..12).map(|number| format!("n{number}")).collect();
    let fixture = installed(
        OPENSHIFT,
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
        &[],
    );
    let cluster = &fixture.cluster;
    let controller = fixture.cluster.installed_controller();
    cluster.apply(&worker_7(json!({})));
    cluster.wait_for("mcp/worker", "counts its nodes", |pool| {
        pool["status"]["machineCount"] == 12
    });
    let bad = file_config("60-a", "worker", "relative", "a-secret");
    eventually("the webhook is trusted", || {
        (!cluster.submit(&bad, &["--dry-run=server"]).0).then_some(())
    });
    let selector = json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}});
    for (object, why) in [
        (
            bad.clone(),
            "MachineConfig 60-a: spec.config.storage.files[0].path",
        ),
        (
            file_config("60-a", "worker", "/etc/motd/inner", "a-secret"),
            "is below the file `/etc/motd`",
        ),
        (
            with(fixture.pool("odd", json!({})), json!({"spec": selector})),
            "spec.nodeSelector.matchExpressions[0]",
        ),
        (
            with(
                policy(json!({"hostname": "{nope}"})),
                json!({"metadata": {"name": "master"}}),
            ),
            "spec.hostname",
        ),
        (
            host("twin", json!({"match": {"mac": MAC}})),
            "both match the mac",
        ),
        (
            host("misfit", files([file("/etc/motd/inner", "a-secret")])),
            "is below the file",
        ),
    ] {
        let (is_taken, said) = cluster.submit(&object, &[]);
        assert!(!is_taken, "{said}");
        assert!(said.contains(why), "{said}");
        assert!(!said.contains("a-secret"), "{said}");
    }
    for (object, warning) in [
        (
            file_config("60-a", "worker", "/etc/a", "x"),
            Some("this reboots 12 nodes of pool worker (path `/etc/a`"),
        ),
        (
            file_config("60-b", "wroker", "/etc/b", "x"),
            Some("no pool selects this config"),
        ),
        (
            worker_7(json!({"kernelArguments": ["nosmt"]})),
            Some("this reboots the node worker-7"),
        ),
        (fixture.motd("second"), None),
    ] {
        let (is_taken, said) = cluster.submit(&object, &[]);
        assert!(is_taken, "{said}");
        assert!(
            warning.map_or(!said.contains("Warning"), |expected| said
                .contains(expected)),
            "{said}"
        );
    }
    assert!(
        cluster
            .attempt(&cluster.kubeconfig(), &["delete", "mc/60-a"])
            .1
            .contains("Warning: this reboots 12 nodes")
    );
    cluster.apply(&file_config("60-m", "master", "/etc/m", "x"));
    eventually(
        "the deletion of a pool's last config gets a warning",
        || {
            let (_, said) = cluster.attempt(
                &cluster.kubeconfig(),
                &["delete", "mc/60-m", "--dry-run=server"],
            );
            said.contains("this leaves pool master with no config")
                .then_some(())
        },
    );

    // Only a machine that was provisioned with `join` takes its base, and none has been yet.
    let ca = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for config_map in kubeadm_config_maps(ca) {
        cluster.apply(&config_map);
    }
    let joining = |runtime| policy(json!({"join": {"apiServer": "https://a", "runtime": runtime}}));
    let (is_taken, said) = cluster.submit(&joining("containerd"), &["--force-conflicts"]);
    assert!(is_taken && !said.contains("Warning"), "{said}");
    eventually("a change to the base gets a warning", || {
        let (_, said) = cluster.submit(&joining("crio"), &["--dry-run=server"]);
        said.contains("where `join` provisioned the machine, this reboots 12 nodes")
            .then_some(())
    });

    drop(controller);
    assert!(cluster.submit(&bad, &[]).0);
}

fn health(pool: &Value) -> String {
    fn lua(value: &Value) -> String {
        match value {
            Value::Object(members) => format!(
                "{{{}}}",
                members
                    .iter()
                    .map(|(key, member)| format!("[ [==[{key}]==] ]={},", lua(member)))
                    .collect::<String>()
            ),
            Value::Array(items) => format!(
                "{{{}}}",
                items.iter().map(|item| lua(item) + ",").collect::<String>()
            ),
            Value::String(text) => format!("[==[{text}]==]"),
            Value::Null => "nil".to_owned(),
            other => other.to_string(),
        }
    }
    let script = format!(
        "obj = {}; io.write(dofile('pool-health.lua').status)",
        lua(pool)
    );
    stdout_of(
        Command::new("lua5.1")
            .current_dir(example("argocd"))
            .args(["-e", &script]),
    )
}

fn a_sync_is_one_rollout_and_a_second_one_changes_nothing(words: Dialect) {
    let fixture = installed(words, &["a", "b"], &[]);
    let cluster = &fixture.cluster;
    let flags = ["--api", words.api];
    let is = |word: &str| {
        cluster.wait_for("mcp/worker", &format!("is {word}"), |pool| {
            health(pool) == word
        })
    };
    is("Progressing");
    let _controller = cluster.installed_controller();
    let first = fixture.roll_out_after("");
    is("Healthy");

    stdout_of(
        cluster
            .kubectl(&["apply", "--server-side", "-f"])
            .arg(example("argocd/hold.yaml")),
    );
    let hook = |job: &str| {
        let arguments = cluster.run(&[
            "-n",
            NAMESPACE,
            "get",
            job,
            "-o",
            "jsonpath={.spec.template.spec.containers[0].args[*]}",
        ]);
        let (has_succeeded, said) = cluster.attempt(
            &cluster.kubeconfig_of(NAMESPACE, "hold", "a"),
            &Vec::from_iter(arguments.split(' ')),
        );
        assert!(has_succeeded, "{said}");
    };
    hook("job/pilotlight-hold");
    let orders = fixture.agents.seen().order.len();
    for wave in ["second", "third"] {
        let before = cluster.get("mcp/worker")["status"].take();
        fixture.set_motd(wave);
        cluster.wait_for("mcp/worker", "has seen the wave", |pool| {
            pool["status"] != before
        });
        assert_eq!(
            target(&fixture.wait_for_pool_text("worker", "pilotlight.dev/hold is removed")),
            Some(&*first)
        );
    }
    is("Healthy");
    hook("job/pilotlight-release");
    let second = fixture.roll_out_after(&first);
    assert_eq!(fixture.agents.seen().order[orders..], ["a", "b"]);

    let everything = || {
        let kinds = "crd,mc,mcp,poolpolicies,secrets,deployments,daemonsets,pdb,roles,clusterroles,validatingwebhookconfigurations,validatingadmissionpolicies";
        cluster.run(&[
            "get",
            "--all-namespaces",
            kinds,
            "-o",
            "jsonpath={.items[*].metadata.resourceVersion}",
        ])
    };
    cluster.wait_for(
        "validatingwebhookconfiguration/pilotlight-webhook",
        "has its CA",
        |webhook| webhook.to_string().contains("caBundle"),
    );
    cluster.wait_for("nodes", "are let go", |nodes| {
        !nodes.to_string().contains("pilotlight.dev/held\":\"")
    });
    cluster.wait_for("mcp", "are all rendered", |pools| {
        let has_history =
            |pool: &Value| pool["metadata"]["annotations"]["pilotlight.dev/rollout"].is_string();
        // `master` selects no config, so it has no target and no history.
        let is_settled = |pool: &Value| has_history(pool) || pool["metadata"]["name"] == "master";
        pools["items"]
            .as_array()
            .unwrap()
            .iter()
            .all(|pool| health(pool) == "Healthy" && is_settled(pool))
    });
    let before = everything();
    cluster.apply_installation(&flags, &["diff", "--server-side"]);
    cluster.apply_installation(&flags, &["apply", "--server-side"]);
    fixture.set_policy("worker", json!({"debounceSeconds": 0}));
    cluster.apply(&fixture.pool("worker", json!({})));
    fixture.set_motd("third");
    assert_eq!(
        (everything(), target(&is("Healthy"))),
        (before, Some(&*second))
    );

    cluster.patch("mcp/worker", &json!({"spec": {"paused": true}}));
    fixture.set_motd("fourth");
    is("Suspended");
    fixture.agents.seen().fails_every_update = true;
    cluster.patch("mcp/worker", &json!({"spec": {"paused": false}}));
    is("Degraded");

    let uninstall = |flags: &[&str]| {
        let mut script =
            Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/uninstall"));
        script
            .args(flags)
            .env("KUBECONFIG", cluster.kubeconfig())
            .env("KUBECACHEDIR", cluster.file("cache"));
        script
    };
    assert!(refusal_of(&mut uninstall(&[])).contains("in the middle of an update"));
    fixture.agents.seen().fails_every_update = false;
    fixture.set_motd("fifth");
    cluster.wait_for("nodes", "are let go", |nodes| {
        !nodes.to_string().contains("pilotlight.dev/held\":\"")
            && health(&cluster.get("mcp/worker")) == "Healthy"
    });
    stdout_of(&mut uninstall(&["--purge"]));
    let left = cluster.run(&[
        "get",
        "--all-namespaces",
        "crd,deployments,daemonsets,roles,clusterroles,validatingadmissionpolicies",
        "-o",
        "name",
    ]);
    assert_eq!(
        Vec::from_iter(
            left.lines()
                .filter(|name| name.contains("pilotlight") || name.contains("machineconfig"))
        ),
        ["clusterrole.rbac.authorization.k8s.io/pilotlight-hold"]
    );
}

#[test]
fn a_sync_is_one_rollout_and_a_second_one_changes_nothing_in_openshifts_dialect() {
    a_sync_is_one_rollout_and_a_second_one_changes_nothing(OPENSHIFT);
}

#[test]
fn a_sync_is_one_rollout_and_a_second_one_changes_nothing_in_lites_dialect() {
    a_sync_is_one_rollout_and_a_second_one_changes_nothing(LITE);
}

#[test]
fn every_way_to_install_is_taken_and_the_ca_and_the_key_survive_them_all() {
    let cluster = Cluster::start();
    cluster.apply_installation(&[], &["apply"]);
    let secrets = || {
        cluster.run(&[
            "-n",
            NAMESPACE,
            "get",
            "secret/pilotlight-ca",
            "secret/pilotlight-token-keys",
            "-o",
            "jsonpath={.items[*].data}",
        ])
    };
    drop(cluster.installed_controller());
    let first = secrets();
    let authority = std::fs::read(&cluster.installed_server(&[]).authority);
    for flags in [
        &["--expose", "nodeport", "--netboot", "--url", URL][..],
        &["--expose", "lb"],
        &["--namespace", "other", "--api", "lite"],
    ] {
        replace(
            &cluster.file("raw.yaml"),
            stdout_of(pilotlight().arg("install").args(flags)),
        );
        cluster.output(&["create", "namespace", "other"]);
        stdout_of(
            cluster
                .kubectl(&["apply", "--dry-run=server", "--warnings-as-errors", "-f"])
                .arg(cluster.file("raw.yaml"))
                .args(["--server-side", "--force-conflicts"])
                .arg("--selector=app.kubernetes.io/component!=webhook"),
        );
    }
    cluster.apply_installation(&["--expose", "nodeport"], &["apply"]);
    drop(cluster.installed_controller());
    assert_eq!(
        (
            secrets(),
            std::fs::read(&cluster.installed_server(&[]).authority).unwrap()
        ),
        (first, authority.unwrap())
    );
    assert_eq!(
        cluster.run(&[
            "-n",
            NAMESPACE,
            "get",
            "service/pilotlight-server",
            "-o",
            "jsonpath={.spec.ports[*].nodePort}"
        ]),
        "32623"
    );

    // The server and the controller would pass the strictest of Kubernetes' standards, once off the host's network.
    cluster.run(&[
        "label",
        "--overwrite",
        "namespace",
        NAMESPACE,
        "pod-security.kubernetes.io/warn=restricted",
    ]);
    for (workload, is_confined) in [
        ("deployment/pilotlight-server", true),
        ("deployment/pilotlight-controller", true),
        ("daemonset/pilotlight-agent", false),
    ] {
        let (_, said) = cluster.attempt(
            &cluster.kubeconfig(),
            &["-n", NAMESPACE, "set", "env", workload, "A=b"],
        );
        assert_eq!(
            !said.contains("would violate PodSecurity"),
            is_confined,
            "{said}"
        );
    }
    let built = stdout_of(
        cluster
            .kubectl(&["kustomize"])
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy")),
    );
    assert_eq!(
        built
            .lines()
            .filter(|line| line.starts_with("kind: "))
            .count(),
        cluster.installation(&[]).len()
    );
}

#[test]
fn each_account_may_use_only_the_security_context_constraint_that_its_pod_needs() {
    let cluster = Cluster::start();
    for (flags, of_server) in [
        (&[][..], "hostnetwork-v2"),
        (&["--expose", "nodeport"], "restricted-v2"),
        (&["--netboot"], "privileged"),
    ] {
        cluster.apply_installation(flags, &["apply"]);
        for (component, needed) in [
            ("server", of_server),
            ("controller", "restricted-v2"),
            ("agent", "privileged"),
        ] {
            eventually(&format!("the {component} may use only {needed}"), || {
                let mut allowed = vec!["restricted-v2", "hostnetwork-v2", "privileged"];
                allowed.retain(|name| may_use(&cluster, component, name));
                (allowed == [needed]).then_some(())
            });
        }
    }
    // The constraints other than `privileged` refuse a pod that names its own user.
    let users = "jsonpath={..runAsUser}";
    assert_eq!(
        cluster.run(&["-n", NAMESPACE, "get", "deployments", "-o", users]),
        ""
    );
}

/// Asks the API server what OpenShift's admission asks it about a pod's account.
fn may_use(cluster: &Cluster, component: &str, constraint: &str) -> bool {
    let spec = json!({
        "user": format!("system:serviceaccount:{NAMESPACE}:pilotlight-{component}"),
        "resourceAttributes": {
            "namespace": NAMESPACE,
            "verb": "use",
            "group": "security.openshift.io",
            "resource": "securitycontextconstraints",
            "name": constraint,
        },
    });
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    let file = cluster.file("review.json");
    replace(&file, review.to_string());
    let mut create = cluster.kubectl(&["create", "-o", "jsonpath={.status.allowed}", "-f"]);
    stdout_of(create.arg(file)) == "true"
}

#[test]
fn the_drop_in_serves_under_its_own_account_with_the_operators_secrets() {
    const THEIRS: &str = "openshift-machine-config-operator";
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let cluster = &fixture.cluster;
    let secrets = FakeRoot::new();
    drop((cluster.controller(&[]), fixture.target_other_than("")));
    cluster.run(&["create", "namespace", THEIRS]);
    let objects = cluster.installation(&["--drop-in"]);
    for object in &objects {
        assert_eq!(object["metadata"]["name"], "pilotlight-server");
        let namespace = &object["metadata"]["namespace"];
        assert!(
            [&json!(THEIRS), &Value::Null].contains(&namespace),
            "{object}"
        );
    }
    objects.iter().for_each(|object| cluster.apply(object));
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let group = "machineconfiguration.openshift.io";
    let names = json!({"kind": "ControllerConfig", "plural": "controllerconfigs"});
    let spec = json!({"group": group, "scope": "Cluster", "names": names, "versions": [version]});
    cluster.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("controllerconfigs.{group}")}, "spec": spec}));
    cluster.wait_for_definitions();
    let spec =
        json!({"infra": {"status": {"apiServerInternalURI": "https://api-int.example.com:6443"}}});
    cluster.apply(&json!({"apiVersion": format!("{group}/v1"), "kind": "ControllerConfig", "metadata": {"name": "machine-config-controller"}, "spec": spec}));

    crate::support::server::drop_in("start", &secrets.path("tls"));
    ["token", "ca.crt"]
        .iter()
        .for_each(|name| secrets.write(&format!("bootstrap/{name}"), "text"));
    let mut command = cluster.command_of(THEIRS, "deployment/pilotlight-server", "a");
    command
        .arg("--cert")
        .arg(secrets.path("tls/tls.crt"))
        .arg("--key")
        .arg(secrets.path("tls/tls.key"));
    let server = Server::start(
        command
            .arg("--bootstrap-token-dir")
            .arg(secrets.path("bootstrap")),
    )
    .trusting(&secrets.path("tls/tls.crt"));
    server.wait_for_status("/config/worker", 200);
    assert!(
        file_text(&server.config("worker"), "/etc/kubernetes/kubeconfig")
            .unwrap()
            .contains("https://api-int.example.com:6443")
    );
}
