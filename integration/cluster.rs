//! The CRDs and the server against a real API server. The tests play the controller.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::kubernetes::Cluster;
use crate::support::fake_root::{policy, with};
use crate::support::server::{Server, serve, serve_with_defaults};
use crate::support::*;

const OPENSHIFT: &str = "machineconfiguration.openshift.io/v1";

fn server_of(cluster: &Cluster) -> Server {
    Server::start(serve().arg("--kubeconfig").arg(cluster.kubeconfig()))
}

fn pool(api_version: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": "MachineConfigPool", "metadata": {"name": name}, "spec": {}})
}

/// Stores what `render` makes of a directory, and returns its name.
fn store_rendered(cluster: &Cluster, directory: &Path) -> String {
    let object = stdout_of(
        pilotlight()
            .arg("render")
            .arg(directory)
            .args(["--pool", "worker", "-o", "json"]),
    );
    let object: Value = serde_json::from_str(&object).unwrap();
    cluster.apply(&object);
    object["metadata"]["name"].as_str().unwrap().to_owned()
}

fn store_motd(cluster: &Cluster, text: &str) -> String {
    let directory = TempDir::new().unwrap();
    save(
        directory.path(),
        &file_config("50-a", "worker", "/etc/motd", text),
    );
    store_rendered(cluster, directory.path())
}

fn set_target(cluster: &Cluster, pool: &str, name: &str) {
    cluster.patch(
        &format!("mcp/{pool}"),
        &json!({"spec": {"configuration": {"name": name}}}),
    );
}

/// Returns once the server has seen every change to a pool that was made before.
fn catch_up(cluster: &Cluster, server: &Server, api_version: &str) {
    cluster.apply(&pool(api_version, "marker"));
    server.wait_for_status("/config/marker", 503);
    cluster.run(&["delete", "mcp/marker"]);
    server.wait_for_status("/config/marker", 404);
}

#[test]
fn new_machines_get_the_target_only_once_a_node_runs_it() {
    let cluster = Cluster::start();
    let server = server_of(&cluster);
    server
        .process
        .wait_for_log("no MachineConfigPool CRD is installed");
    assert_eq!(server.get("/config/worker").status, 503);
    cluster.install("openshift");
    server.wait_for_status("/config/worker", 404);
    cluster.apply(&pool(OPENSHIFT, "worker"));
    server.wait_for_status("/config/worker", 503);

    let first = store_rendered(&cluster, &example("quickstart"));
    set_target(&cluster, "worker", &first);
    server.wait_for_status("/config/worker", 200);
    let from_directory = Server::of_directory(&example("quickstart"))
        .get("/config/worker")
        .body;
    assert_eq!(server.get("/config/worker").body, from_directory);

    let status = |generation, updated| json!({"status": {"configuration": {"name": first}, "observedGeneration": generation, "updatedMachineCount": updated}});
    cluster.patch("mcp/worker", &status(2, 3));
    set_target(&cluster, "worker", &store_motd(&cluster, "second"));
    for still_unproven in [status(2, 3), status(3, 0)] {
        cluster.patch("mcp/worker", &still_unproven);
        catch_up(&cluster, &server, OPENSHIFT);
        assert_eq!(server.rendered_name("worker"), first);
    }
    cluster.patch("mcp/worker", &status(3, 1));
    server.wait_for_file("worker", "/etc/motd", Some("second"));

    let table = cluster.run(&["get", "mcp"]);
    let words: Vec<&str> = table.split_whitespace().collect();
    assert_eq!(
        words[..10].join(" "),
        "NAME CONFIG UPDATED UPDATING DEGRADED MACHINECOUNT READYMACHINECOUNT UPDATEDMACHINECOUNT DEGRADEDMACHINECOUNT AGE"
    );
    assert_eq!(words[10..13], ["worker", &first, "1"]);
    assert!(cluster.run(&["get", "mc", &first]).contains("3.5.0"));
}

#[test]
fn a_lite_cluster_serves_the_bytes_that_its_directory_does() {
    const LITE: &str = "mco.in-cloud.io/v1alpha1";
    let cluster = Cluster::with_crds("lite");
    cluster.run(&["apply", "-f", example("lite").to_str().unwrap()]);
    let first = store_rendered(&cluster, &example("lite"));
    cluster.patch("mcp/worker", &json!({"status": {"targetRevision": first}}));
    let server = server_of(&cluster).ready();
    assert_eq!(
        server.get("/config/worker").body,
        Server::of_directory(&example("lite"))
            .get("/config/worker")
            .body
    );

    // The API server has filled in defaults and metadata, which must not change the name.
    replace(
        &cluster.file("dump/all.yaml"),
        cluster.run(&["get", "mc,mcp,rmc", "-o", "yaml", "--show-managed-fields"]),
    );
    assert_eq!(store_rendered(&cluster, &cluster.file("dump")), first);

    let files = json!([{"path": "/etc/motd", "content": "from Go"}]);
    let spec = json!({"config": {"files": files}, "reboot": {"required": false, "strategy": "Never", "minIntervalSeconds": 1800}});
    cluster.apply(&json!({"apiVersion": LITE, "kind": "RenderedMachineConfig", "metadata": {"name": "worker-0123456789"}, "spec": spec}));
    cluster.patch(
        "mcp/worker",
        &json!({"status": {"targetRevision": "worker-0123456789", "lastSuccessfulRevision": first}}),
    );
    catch_up(&cluster, &server, LITE);
    assert_eq!(server.rendered_name("worker"), first);
    cluster.patch("mcp/worker", &json!({"status": {"updatedMachineCount": 1}}));
    server.wait_for_file("worker", "/etc/motd", Some("from Go"));
    assert!(
        cluster
            .run(&["get", "rmc", &first])
            .contains(first.trim_start_matches("rendered-worker-"))
    );

    cluster.install("openshift");
    assert!(
        server_of(&cluster)
            .process
            .wait_for_log("both dialects")
            .contains("--api")
    );
}

#[test]
fn bad_objects_lost_objects_and_an_outage_leave_the_last_good_config_in_service() {
    let mut cluster = Cluster::with_crds("openshift");
    // A schema that lets anything through, as an older or foreign CRD may.
    let anything = json!([{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema", "value": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}]);
    cluster.run(&[
        "patch",
        "crd/machineconfigpools.machineconfiguration.openshift.io",
        "--type=json",
        "-p",
        &anything.to_string(),
    ]);
    cluster.apply(&pool(OPENSHIFT, "worker"));
    cluster.apply(&pool(OPENSHIFT, "garbled"));
    cluster.patch(
        "mcp/garbled",
        &json!({"spec": {"configuration": {"name": 7}}}),
    );
    let first = store_motd(&cluster, "first");
    set_target(&cluster, "worker", &first);
    let server = server_of(&cluster).ready();
    assert_eq!(server.get("/config/garbled").status, 503);
    server
        .process
        .wait_for_log("spec.configuration.name has the wrong type");

    cluster.apply(&file_config(
        "rendered-worker-bad",
        "",
        "relative",
        "hunter2",
    ));
    set_target(&cluster, "worker", "rendered-worker-bad");
    assert!(
        server
            .process
            .wait_for_log(&format!("pool worker stays on {first}"))
            .contains("rendered-worker-bad")
    );
    cluster.run(&["delete", "mc", &first, "rendered-worker-bad"]);
    server
        .process
        .wait_for_log("rendered-worker-bad does not exist");

    cluster.kill_api_server();
    server.process.wait_for_log("cannot read the cluster");
    assert_eq!(
        (server.rendered_name("worker"), server.get("/readyz").status),
        (first, 200)
    );
    cluster.start_api_server();
    set_target(&cluster, "worker", &store_motd(&cluster, "second"));
    server.wait_for_file("worker", "/etc/motd", Some("second"));
    server.process.wait_for_log("the cluster can be read again");
    assert!(!server.process.log().contains("hunter2"));
}

fn files_below(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let below = paths.flat_map(|path| {
        if path.is_dir() {
            files_below(&path)
        } else {
            vec![path]
        }
    });
    below
        .filter(|path| {
            path.extension()
                .is_some_and(|suffix| ["yaml", "yml", "json"].iter().any(|known| suffix == *known))
        })
        .collect()
}

/// `PILOTLIGHT_PUBLISHED_MANIFESTS` may name a folder of further manifests, such as a fleet's own.
#[test]
fn the_crds_accept_every_manifest_that_we_read_without_complaint() {
    let cluster = Cluster::with_crds("openshift");
    cluster.install("lite");
    let published = std::env::var_os("PILOTLIGHT_PUBLISHED_MANIFESTS")
        .map(|folder| files_below(Path::new(&folder)));
    let files = [files_below(&example("")), published.unwrap_or_default()].concat();
    let output = cluster
        .kubectl(&["create", "--dry-run=server", "--validate=strict"])
        .args(files.iter().flat_map(|file| [Path::new("-f"), file]))
        .output()
        .unwrap();
    let accepted = String::from_utf8(output.stdout).unwrap().lines().count();
    let refusals = String::from_utf8(output.stderr).unwrap();
    // No schema of ours has a say in these: other programs' kinds and namespaces, and Kubernetes' own metadata.
    let is_of_ours = |line: &&str| {
        ![
            "no matches for kind",
            "ensure CRDs",
            "(NotFound)",
            "metadata.ownerReferences",
            "metadata.finalizers",
        ]
        .iter()
        .any(|other| line.contains(other))
    };
    let mut unexplained = Vec::new();
    for refusal in refusals.lines().filter(is_of_ours) {
        let file = files
            .iter()
            .find(|file| refusal.contains(file.to_str().unwrap()));
        let ours = file.map(|file| {
            String::from_utf8(
                pilotlight()
                    .arg("render")
                    .arg(file)
                    .args(["-o", "json"])
                    .output()
                    .unwrap()
                    .stderr,
            )
            .unwrap()
        });
        if !ours.is_some_and(|ours| {
            ["error:", "expected", "unknown key", "does not take"]
                .iter()
                .any(|complaint| ours.contains(complaint))
        }) {
            unexplained.push(refusal);
        }
    }
    eprintln!(
        "{accepted} objects of {} files accepted; refused:\n{refusals}",
        files.len()
    );
    assert!(unexplained.is_empty(), "{unexplained:#?}");
    assert!(accepted * 10 >= files.len() * 9, "{unexplained:#?}");
}

#[test]
fn a_server_that_may_not_read_policies_opens_nothing_and_the_documented_role_is_enough() {
    let cluster = Cluster::with_crds("openshift");
    let allow = |name: &str, what: &[&str]| {
        let kind = if name == "keys" {
            "role"
        } else {
            "clusterrole"
        };
        cluster.run(&[&["create", kind, name, "--verb=get,list,watch"], what].concat());
        cluster.run(&[
            "create",
            &format!("{kind}binding"),
            name,
            &format!("--{kind}={name}"),
            "--user=limited",
        ]);
    };
    cluster.apply(&pool(OPENSHIFT, "worker"));
    set_target(&cluster, "worker", &store_motd(&cluster, "hidden"));
    allow("configs", &["--resource=machineconfigs,machineconfigpools"]);
    let server = Server::start(serve().arg("--kubeconfig").arg(cluster.file("limited"))).ready();
    server.process.wait_for_log("pool worker is served as");
    assert_eq!(server.get("/config/worker").status, 503);

    allow("policies", &["--resource=poolpolicies"]);
    server.wait_for_status("/config/worker", 200);
    cluster.apply(&policy(json!({"access": "Token"})));
    server.wait_for_status("/config/worker", 401);
    let token = stdout_of(
        pilotlight()
            .args(["token", "worker", "--kubeconfig"])
            .arg(cluster.kubeconfig()),
    );
    let route = format!("/config/worker?token={}", token.trim());
    server
        .process
        .wait_for_log("cannot watch the Secret pilotlight-token-keys");
    assert_eq!(server.get(&route).status, 401);
    allow(
        "keys",
        &[
            "--resource=secrets",
            "--resource-name=pilotlight-token-keys",
        ],
    );
    server.wait_for_status(&route, 200);
}

#[test]
fn a_pool_needs_a_token_without_its_policy_and_when_it_inherits_from_one_that_does() {
    let cluster = Cluster::with_crds("openshift");
    let rendered = store_motd(&cluster, "hidden");
    for (name, roles) in [("worker", &["worker"][..]), ("infra", &["worker", "infra"])] {
        let selector =
            json!({"matchExpressions": [{"key": ROLE, "operator": "In", "values": roles}]});
        cluster.apply(&with(
            pool(OPENSHIFT, name),
            json!({"spec": {"machineConfigSelector": selector}}),
        ));
        set_target(&cluster, name, &rendered);
    }
    cluster.apply(&policy(json!({"access": "Token"})));
    let open = server_of(&cluster).ready();
    let by_default = Server::start(
        serve_with_defaults()
            .arg("--kubeconfig")
            .arg(cluster.kubeconfig()),
    )
    .ready();
    let statuses = |server: &Server| {
        ["worker", "infra"].map(|pool| server.get(&format!("/config/{pool}")).status)
    };
    assert_eq!([statuses(&open), statuses(&by_default)], [[401; 2]; 2]);

    cluster.apply(&with(
        policy(json!({"access": "Open"})),
        json!({"metadata": {"name": "infra"}}),
    ));
    open.process
        .wait_for_log("pool infra has `access: Open`, but inherits the configs of pool worker");
    assert_eq!(statuses(&open), [401; 2]);

    cluster.run(&["delete", "poolpolicies", "--all"]);
    eventually("the flag opens both", || {
        (statuses(&open) == [200; 2]).then_some(())
    });
    catch_up(&cluster, &open, OPENSHIFT);
    assert_eq!(statuses(&by_default), [401; 2]);
}

#[test]
fn token_makes_no_key_when_it_cannot_tell_which_namespace_is_the_installations() {
    let cluster = Cluster::with_crds("openshift");
    let token = |user: &str| {
        let mut command = pilotlight();
        command
            .args(["token", "worker", "--kubeconfig"])
            .arg(cluster.file(user));
        command
    };
    cluster.run(&[
        "create",
        "role",
        "secrets",
        "--verb=*",
        "--resource=secrets",
    ]);
    cluster.run(&[
        "create",
        "rolebinding",
        "secrets",
        "--role=secrets",
        "--user=limited",
    ]);
    assert!(
        refusal_of(&mut token("limited"))
            .contains("cannot tell which namespace pilotlight is installed in")
    );

    for namespace in ["one", "two"] {
        cluster.run(&["create", "namespace", namespace]);
        cluster.run(&[
            "-n",
            namespace,
            "create",
            "deployment",
            "controller",
            "--image=none",
        ]);
        let labels = [
            "app.kubernetes.io/name=pilotlight",
            "app.kubernetes.io/component=controller",
        ];
        cluster.run(
            &[
                &["-n", namespace, "label", "deployment/controller"],
                &labels[..],
            ]
            .concat(),
        );
    }
    assert!(refusal_of(&mut token("admin")).contains("pilotlight is installed in one and two"));
    assert!(
        !cluster
            .run(&["get", "secrets", "--all-namespaces"])
            .contains("pilotlight-token-keys")
    );

    let said = String::from_utf8(
        token("admin")
            .args(["--namespace", "two"])
            .output()
            .unwrap()
            .stderr,
    )
    .unwrap();
    assert!(
        said.contains("made a new key in the Secret two/pilotlight-token-keys"),
        "{said}"
    );
}
