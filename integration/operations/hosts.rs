//! Reinstalls, retirements, FleetLock, stuck Hosts and the kubelet's version.

use serde_json::{Value, json};

use super::{Pool, start_agent};
use crate::fixtures::agents::OPENSHIFT;
use crate::fixtures::installed::NAMESPACE;
use crate::support::bmc::redfish::Vendor;
use crate::support::bmc::{FakeBmc, login_secret};
use crate::support::client::accept;
use crate::support::fake_root::{FakeRoot, file, files};
use crate::support::server::Server;
use crate::support::site::{MAC, host};
use crate::support::{eventually, machine_config, refusal_of, save};

impl Pool {
    /// Gives the Host `name` a BMC, and starts a server that can install it.
    fn add_bmc(&self, name: &str, assets: &FakeRoot, stage_seconds: u32) -> (FakeBmc, Server) {
        let cluster = &self.fixture.cluster;
        let bmc = FakeBmc::start(Vendor::Idrac9, MAC);
        cluster.apply(&login_secret(NAMESPACE));
        cluster.apply(&host(
            name,
            json!({"match": {"mac": [MAC]}, "bmc": bmc.spec()}),
        ));
        assets.write("assets/kernel", "kernel");
        self.fixture.set_update_policy(json!({
            "reboot": {"strategy": "IfRequired"},
            "boot": {"kernel": "kernel", "installDisk": "/dev/sda"},
            "stageTimeoutSeconds": stage_seconds,
        }));
        let assets = format!("--assets={}", assets.path("assets").display());
        let flags = ["--access=open", "--http-listen=127.0.0.1:0", &assets];
        (bmc, cluster.installed_server(&flags))
    }
}

/// Stands in for the installer and the first boot.
fn install(server: &Server) {
    let script = eventually("the installer is offered", || {
        Some(server.script(MAC)).filter(|script| script.contains("coreos.inst"))
    });
    for stage in ["installing", "installed", "booted"] {
        assert_eq!(server.report_install(&script, stage, json!({})), 200);
    }
}

#[test]
fn a_node_is_drained_for_its_os_updater_and_its_reinstall_rejoins_and_is_retired() {
    let mut pool = Pool::new(OPENSHIFT);
    let assets = FakeRoot::new();
    let (bmc, server) = pool.add_bmc("a", &assets, 1200);
    bmc.service().is_on = true;

    let token = pool.run("token worker --host a --renews");
    let bearer = format!("Authorization: Bearer {}", token.trim());
    let as_zincati = |path: &str| {
        let body = json!({"client_params": {"id": "machine", "group": "default"}});
        let headers = ["fleet-lock-protocol: true", &bearer];
        server.post_with(path, &headers, &body).status
    };
    let wait_for_answer = |path, status| {
        eventually(path, || (as_zincati(path) == status).then_some(()));
    };
    wait_for_answer("/v1/pre-reboot", 200);
    assert!(pool.is_cordoned("a"));
    assert_eq!(as_zincati("/v1/steady-state"), 200);
    pool.wait_for_cordon("a", false);

    // Someone's cordon fills the budget.
    pool.fixture.cluster.run(&["cordon", "b"]);
    let mut command = pool.start("hosts install a --now --wipe --yes");
    command.wait_for_log("a free slot");
    assert_eq!(bmc.take_events(), [""; 0]);
    pool.fixture.cluster.run(&["uncordon", "b"]);
    assert_eq!(bmc.wait_for_start(), ["shutdown", "boot by PXE"]);
    assert!(pool.is_cordoned("a"));
    pool.nodes.remove(0);
    pool.fixture.set_ready("a", "Unknown");
    // The new system gets a newer config than the one that the Node still names.
    pool.fixture.set_motd("second");
    server.wait_for_file("worker", "/etc/motd", Some("second"));
    install(&server);
    assert!(command.wait().success());
    let new_system = FakeRoot::new();
    let config = server.request("GET /config/worker?host=a", &[&accept("3.3.0")]);
    new_system.provision(config.text());
    let stamps = new_system.stamps();
    let _agent = start_agent(&pool.fixture.cluster, "a", &new_system);
    pool.fixture.set_ready("a", "True");
    pool.wait_for_cordon("a", false);
    pool.fixture.roll_out_after(&pool.target);
    assert_eq!(new_system.written_since(&stamps), [""; 0]);

    // The Node goes only once the BMC has said `Off`.
    bmc.service().hangs = true;
    let error = refusal_of(&mut pool.command("hosts retire a --yes --bmc-timeout 1s"));
    assert!(error.contains("not retired yet"), "{error}");
    let error = refusal_of(&mut pool.command("hosts retire a --yes --assume-off"));
    assert!(error.contains("its Node is Ready"), "{error}");
    assert!(pool.is_cordoned("a"));
    bmc.service().hangs = false;
    pool.run("hosts retire a --yes");
    assert_eq!(bmc.take_events(), ["shutdown"]);
    assert_eq!(pool.node("a"), Value::Null);
    // The pool is open, so the revoked token counts as none.
    wait_for_answer("/v1/pre-reboot", 501);

    let requests = bmc.service().requests;
    pool.fixture.cluster.run(&["delete", "host/a"]);
    assert_eq!(bmc.service().requests, requests);
}

#[test]
fn a_host_that_has_booted_and_has_no_node_is_stuck_and_a_kubelet_out_of_skew_is_refused() {
    let pool = Pool::new(OPENSHIFT);
    let fixture = &pool.fixture;
    let cluster = &fixture.cluster;
    let assets = FakeRoot::new();
    let (_bmc, server) = pool.add_bmc("new", &assets, 2);
    pool.run("hosts install new --now");
    install(&server);
    let cause = "it has booted, and has no Node";
    assert!(fixture.event("new", "HostNeedsAttention").contains(cause));
    assert!(cluster.run(&["get", "host/new"]).contains("stuck"));
    assert!(cluster.run(&["describe", "host/new"]).contains(cause));
    for line in ["status --wait", "doctor"] {
        let output = pool.command(line).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!output.status.success() && text.contains(cause), "{text}");
    }
    eventually("the metric counts it", || {
        let series = "pilotlight_hosts{pool=\"worker\",stage=\"stuck\"}";
        (pool.controller.metric(series) == Some(1.0)).then_some(())
    });

    let info =
        json!({"status": {"nodeInfo": {"osImage": "Some OS 42", "kubeletVersion": "v1.33.7"}}});
    cluster.run(&[
        "patch",
        "node/a",
        "--subresource=status",
        "-p",
        &info.to_string(),
    ]);
    for line in ["status", "hosts -o wide"] {
        let shown = pool.run(line);
        assert!(
            shown.contains("Some OS 42") && shown.contains("v1.33.7"),
            "{shown}"
        );
    }

    let mut kubelet = file("/opt/bin/kubelet", "");
    let url = "https://127.0.0.1:1/release/v1.99.0/bin/linux/amd64/kubelet";
    let hash = format!("sha512-{}", "0".repeat(128));
    kubelet["contents"] = json!({"source": url, "verification": {"hash": hash}});
    let config = machine_config("70-kubelet", "worker", files([kubelet]));
    let mut plan = pool.command("plan");
    let output = plan
        .arg(save(&assets.manifests(), &config))
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(text.contains("version skew policy forbids"), "{text}");
    cluster.apply(&config);
    fixture.wait_for_pool_text(
        "worker",
        "the kubelet v1.99.0 is newer than the API server's",
    );
    assert_eq!(fixture.target_other_than(""), pool.target);

    // YAML reads a bare `Off` as false.
    let patch = "spec: {osUpdates: Off}";
    cluster.run(&["patch", "poolpolicy/worker", "--type=merge", "-p", patch]);
    let off_switch = "etc/systemd/system/zincati.service.d/89-pilotlight-os-updates.conf";
    eventually("the updaters are off", || {
        pool.nodes[0].0.has(off_switch).then_some(())
    });
}
