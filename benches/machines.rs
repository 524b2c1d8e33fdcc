//! Scales a MachineSet from nothing to half of all Hosts, a tenth of whose BMCs hang. Another pool
//! is rolled out before that and during it, to show what the scaling costs a rollout.
//!
//! `benches/run-machines [HOSTS]`

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../integration/fixtures/mod.rs"]
mod fixtures;
#[path = "../tests/support/mod.rs"]
mod support;
#[allow(dead_code, reason = "other benchmarks use the rest")]
#[path = "support/usage.rs"]
mod usage;

use std::time::{Duration, Instant};

use fixtures::agents::{MANUAL, OPENSHIFT};
use fixtures::cluster_fixture::ClusterFixture;
use fixtures::kubernetes::Cluster;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use support::bmc::redfish::Vendor;
use support::bmc::{FakeBmc, login_secret};
use support::server::{Server, serve};
use support::site::host;
use support::{eventually, example, file_config, file_text, pilotlight, replace, stdout_of};

const ONE_HANGS_IN: usize = 10;
const OTHER_NODES: usize = 40;
/// Longer than a BMC's timeout, and than the time for which a failed one is passed over.
const IDLE: Duration = Duration::from_secs(180);

fn name(number: usize) -> String {
    format!("host-{number:04}")
}

fn mac(number: usize) -> String {
    format!("52:54:00:00:{:02x}:{:02x}", number >> 8, number & 255)
}

fn apply_text(cluster: &Cluster, text: String) {
    replace(&cluster.file("objects"), text);
    stdout_of(
        cluster
            .kubectl(&["apply", "-f"])
            .arg(cluster.file("objects")),
    );
    cluster.wait_for_definitions();
}

fn add_hosts(cluster: &Cluster, count: usize) -> Vec<FakeBmc> {
    let mut bmcs = Vec::new();
    let mut objects = vec![login_secret("default")];
    for number in 0..count {
        let bmc = FakeBmc::start(
            Vendor::ALL[number / ONE_HANGS_IN % Vendor::ALL.len()],
            &mac(number),
        );
        bmc.service().hangs = number % ONE_HANGS_IN == 0;
        let spec = json!({"match": {"mac": [mac(number)]}, "bmc": bmc.spec(), "claimable": true});
        let mut host = host(&name(number), spec);
        host["metadata"]["labels"] = json!({"rack": format!("r{}", number / 40)});
        objects.push(host);
        bmcs.push(bmc);
    }
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}));
    bmcs
}

/// Fetches a Host's config as Ignition would. Returns its Node, whose agent reports that revision.
fn new_node(server: &Server, host: &str) -> Value {
    let config = server.get(&format!("/config/worker?host={host}")).json();
    let record = file_text(&config, "/etc/pilotlight/host.json").unwrap();
    let record: Value = serde_json::from_str(&record).unwrap();
    let (rendered, overlay) = record["name"].as_str().unwrap().split_once('+').unwrap();
    let mut node = OPENSHIFT.node(host, "worker");
    node["metadata"]["labels"][MANUAL] = "".into();
    node["metadata"]["annotations"] = json!({
        OPENSHIFT.current: rendered,
        OPENSHIFT.desired: rendered,
        OPENSHIFT.state: OPENSHIFT.done,
        "pilotlight.dev/current-host-part": overlay,
        "pilotlight.dev/desired-host-part": overlay,
    });
    node
}

/// Plays the installer and the kubelet of each machine that has been started. Returns how many.
fn bring_up_started(fixture: &ClusterFixture, server: &Server, bmcs: &[FakeBmc]) -> usize {
    let mut nodes = Vec::new();
    for (number, bmc) in bmcs.iter().enumerate() {
        if !bmc.take_events().contains(&"boot by PXE") {
            continue;
        }
        let script = server.script(&mac(number));
        for stage in ["installing", "installed", "booted"] {
            eventually("the server takes the report", || {
                (server.report_install(&script, stage, json!({})) == 200).then_some(())
            });
        }
        nodes.push(new_node(server, &name(number)));
    }
    let count = nodes.len();
    fixture.agents.add(nodes);
    count
}

/// Begins a rollout of the other pool, and forgets what the last one has measured.
fn begin_rollout(fixture: &ClusterFixture, text: &str) {
    *fixture.agents.seen() = Default::default();
    let config = file_config("50-other", "other", "/etc/other", text);
    fixture.cluster.apply(&config);
}

/// Waits for the rollout's end. Returns the median and the longest time in which a slot was refilled.
fn refills(fixture: &ClusterFixture) -> [Duration; 2] {
    eventually("the rollout ends", || {
        (fixture.agents.seen().finished >= OTHER_NODES).then_some(())
    });
    let mut refills = fixture.agents.seen().refills.clone();
    refills.sort();
    [refills[refills.len() / 2], refills[refills.len() - 1]]
}

/// Records each renewal of the controller's Lease.
fn watch_lease(fixture: &ClusterFixture) -> std::sync::mpsc::Receiver<Timestamp> {
    let (sender, renewals) = std::sync::mpsc::channel();
    let client = fixture.agents.nodes.clone().into_client();
    fixture.agents.runtime.spawn(async move {
        let leases = Api::<Lease>::default_namespaced(client);
        let mut leases = watcher(leases, Default::default())
            .applied_objects()
            .boxed();
        while let Some(lease) = leases.next().await {
            if let Some(time) = lease.ok().and_then(|lease| lease.spec?.renew_time) {
                _ = sender.send(time.0);
            }
        }
    });
    renewals
}

fn longest_gap(times: impl Iterator<Item = Timestamp>) -> f64 {
    let times = Vec::from_iter(times);
    let gaps = times.windows(2).map(|pair| pair[1].duration_since(pair[0]));
    gaps.max().unwrap().as_secs_f64()
}

fn main() {
    let given = std::env::args().find_map(|argument| argument.parse().ok());
    let host_count: usize = given.unwrap_or(1000);
    let replicas = host_count / 2;
    let cluster = Cluster::start();
    apply_text(
        &cluster,
        stdout_of(pilotlight().args(["crds", "--machines"])),
    );
    let fixture = ClusterFixture::on(cluster, OPENSHIFT, &[]);
    let cluster = &fixture.cluster;
    let boot = json!({"boot": {"kernel": "kernel", "installDisk": "/dev/sda"}});
    cluster.patch("poolpolicy/worker", &json!({"spec": boot}));
    fixture.set_policy("other", json!({"debounceSeconds": 0}));
    cluster.apply(&fixture.pool("other", json!({"maxUnavailable": 1})));
    let others = (0..OTHER_NODES).map(|number| OPENSHIFT.node(&format!("other-{number}"), "other"));
    fixture.agents.add(others);
    let bmcs = add_hosts(cluster, host_count);
    let set = std::fs::read_to_string(example("machine-apis/machine-api.yaml")).unwrap();
    apply_text(cluster, set.replace("replicas: 3", "replicas: 0"));
    let controller = cluster.controller(&["--shared-ca"]);
    let mut server = serve();
    server.args(["--http-listen=127.0.0.1:0", "--kubeconfig"]);
    let server = Server::start(server.arg(cluster.kubeconfig())).ready();
    cluster.wait_until_controllers_are_idle();
    begin_rollout(&fixture, "before");
    let refills_before = refills(&fixture);

    let renewals = watch_lease(&fixture);
    let writes = cluster.controller_writes();
    let started = Instant::now();
    cluster.run(&[
        "scale",
        "machineset/workers",
        &format!("--replicas={replicas}"),
    ]);
    let mut booted = 0;
    let mut refills_during = None;
    let mut has_rollout_begun = false;
    let is_ready = |set: Value| set["status"]["readyReplicas"] == replicas;
    while booted < replicas || !is_ready(cluster.get("machineset/workers")) {
        assert!(
            started.elapsed() < Duration::from_mins(20),
            "{booted} have booted"
        );
        booted += bring_up_started(&fixture, &server, &bmcs);
        if booted > 0 && !has_rollout_begun {
            begin_rollout(&fixture, "during");
            has_rollout_begun = true;
        }
        if has_rollout_begun && fixture.agents.seen().finished >= OTHER_NODES {
            refills_during.get_or_insert_with(|| refills(&fixture));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    let took = started.elapsed().as_secs();
    let refills_during = refills_during.unwrap_or_else(|| refills(&fixture));
    let gap_during = longest_gap(renewals.try_iter());
    cluster.wait_until_controllers_are_idle();
    let settled = cluster.controller_writes();

    // One Machine more than there are Hosts for keeps the hanging BMCs being asked.
    let hanging = json!({"hostSelector": {"matchLabels": {"hangs": "yes"}}});
    cluster.run(&["label", &format!("host/{}", name(0)), "hangs=yes"]);
    let template = json!({"spec": {"providerSpec": {"value": hanging}}});
    cluster.patch(
        "machineset/workers",
        &json!({"spec": {"replicas": replicas + 1, "template": template}}),
    );
    cluster.wait_for("machines", "says why", |all| {
        all.to_string().contains("has not answered")
    });
    cluster.wait_until_controllers_are_idle();
    let before_idle = cluster.controller_writes();
    let cpu = usage::cpu_seconds(controller.id());
    renewals.try_iter().for_each(drop);
    std::thread::sleep(IDLE);
    let idle_cpu = (usage::cpu_seconds(controller.id()) - cpu) / IDLE.as_secs_f64();
    let gap_idle = longest_gap(renewals.try_iter());
    assert_eq!(
        bring_up_started(&fixture, &server, &bmcs) + booted,
        replicas
    );
    assert_eq!(controller.log().matches("leading as").count(), 1);

    println!("| {replicas} of {host_count} Hosts are Ready after | {took} s |");
    println!(
        "| peak memory | {:.0} MB |",
        usage::megabytes(controller.id(), "VmHWM")
    );
    println!(
        "| writes for each Machine | {:.0} |",
        (settled - writes) as f64 / replicas as f64
    );
    println!(
        "| longest time between renewals of the Lease: idle, scaling | {gap_idle:.2} s, {gap_during:.2} s |"
    );
    for (when, [median, longest]) in [("before", refills_before), ("during", refills_during)] {
        println!(
            "| a rollout's slot is refilled {when} the scaling: median, longest | {median:.0?}, {longest:.0?} |"
        );
    }
    println!(
        "| writes while idle | {} |",
        cluster.controller_writes() - before_idle
    );
    println!("| share of a core while idle | {:.1}% |", idle_cpu * 100.0);
}
