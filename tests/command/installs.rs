//! A disk is written only when someone has asked.

use std::fs;

use serde_json::{Value, json};

use crate::support::host::{Host, policy};
use crate::support::server::Server;
use crate::support::site::*;
use crate::support::*;

fn site(access: &str) -> Host {
    let site = Host::new();
    let boot = json!({"kernel": "k", "rootfs": "r", "args": ["quiet"], "installDisk": "/dev/sda"});
    site.set(json!({"kernelArguments": ["nosmt"]})).add(&policy(json!({"access": access, "boot": boot})));
    site.add(&own_host(MAC));
    site
}

fn own_host(mac: &str) -> Value {
    let boot = json!({"installDisk": "/dev/nvme0n1", "args": ["ip=eno1:dhcp"]});
    host(
        "worker-7",
        json!({"match": {"mac": ["52:54:00:00:00:01", mac]}, "boot": boot, "kernelArguments": ["console=ttyS1"]}),
    )
}

fn is_offered(server: &Server) -> bool {
    let script = server.script(MAC);
    assert_ne!(script.contains("sanboot"), script.contains("coreos.inst"), "{script}");
    !script.contains("sanboot")
}

/// The status of a report, sent as the live system of this script would send it.
fn report(server: &Server, script: &str, stage: &str) -> u16 {
    let (_, query) = kernel_argument(script, "ignition.config.url").unwrap().split_once('?').unwrap();
    let id: i64 = query.split('&').find_map(|pair| pair.strip_prefix("install=")).unwrap().parse().unwrap();
    server.post(&format!("/report?pool=worker&{query}"), &json!({"install": {"id": id, "stage": stage}})).status
}

#[test]
fn an_armed_machine_gets_the_installer_until_it_reports_and_every_replica_knows_at_once() {
    for access in ["Open", "Token"] {
        let site = site(access);
        let (first, second) = (site.serve(&[]), site.serve(&[]));
        assert!(!is_offered(&first));
        site.operate(&["hosts", "install", "worker-7"]);
        let script =
            eventually("the server has the key", || Some(first.script(MAC)).filter(|it| it.starts_with("#!ipxe")));
        assert_eq!(kernel_argument(&script, "coreos.inst.install_dev"), Some("/dev/nvme0n1"));
        assert!(
            script.contains(" quiet ip=eno1:dhcp console=ttyS1\n") && script.contains("token=") == (access == "Token")
        );
        assert!(first.plain("/ipxe?pool=worker&mac=52:54:00:aa:bb:08").text().contains("sanboot"));

        let live = first.plain(kernel_argument(&script, "ignition.config.url").unwrap()).json();
        let installer = file_text(&live, "/etc/coreos/installer.d/50-pilotlight.yaml");
        assert_eq!(installer.as_deref(), Some(r#"{"append-karg":["nosmt","console=ttyS1"]}"#));
        assert!(file_text(&live, "/etc/pilotlight/install.env").unwrap().contains("\nwipe=false\n"));
        assert_eq!(report(&first, &script, "installing"), 200);
        site.operate(&["hosts", "install", "worker-7"]);
        eventually("a failed install is offered again", || second.script(MAC).eq(&script).then_some(()));

        assert_eq!([report(&first, &script, "installed"), report(&second, &script, "installed")], [200, 200]);
        assert!(!is_offered(&second) && !is_offered(&first));
        assert_eq!(report(&second, &script, "installing"), 409);
        assert_eq!(second.plain(kernel_argument(&script, "ignition.config.url").unwrap()).status, 409);
        site.wait_for_row("stage", "installed");
    }
}

#[test]
fn the_installed_systems_token_holds_through_a_rotation_and_ends_with_its_first_boot_or_the_next_install() {
    let site = site("Token");
    site.operate(&["token", "--rotate"]);
    let server = site.serve(&[]);
    let install = || {
        site.operate(&["hosts", "install", "worker-7", "--wipe"]);
        let script = server.script(MAC);
        let pointer = server.plain(kernel_argument(&script, "coreos.inst.ignition_url").unwrap()).json();
        assert_eq!(report(&server, &script, "installed"), 200);
        (script, pointer)
    };
    let ((earlier, superseded), (script, pointer)) = (install(), install());
    assert_eq!(file_text(&pointer, "/etc/pilotlight/installed-arguments").as_deref(), Some("nosmt\nconsole=ttyS1"));
    site.operate(&["token", "--rotate"]);
    assert_eq!(server.follow(&superseded).status, 401);
    let (old, new) = [&earlier, &script].map(|it| it.split_once("token=").unwrap().1.split(' ').next().unwrap()).into();
    assert_eq!(report(&server, &script.replace(new, old), "booted"), 401);
    let config = server.follow(&pointer).json();
    assert_eq!(file_text(&config, "/etc/hostname").as_deref(), Some("worker-7\n"));
    assert!(unit_in(&config, "pilotlight-report-boot.service").is_some());

    assert_eq!(report(&server, &script, "booted"), 200);
    assert_eq!(server.follow(&pointer).text(), "the token is that of an install which is over\n");
    site.wait_for_row("stage", "booted");

    let (_, pointer) = install();
    site.operate(&["hosts", "install", "worker-7", "--cancel"]);
    assert!(server.follow(&pointer).status == 401 && !server.process.log().contains("pl1."));
}

#[test]
fn in_any_doubt_the_machine_boots_its_disk() {
    let (site, state) = (site("Open"), "../state/hosts/worker-7.json");
    let server = site.serve(&[]);
    let manifest = site.manifests().join("worker-7.json");
    let is_known = |is_known| server.wait_for_status("/config/worker?host=worker-7", if is_known { 200 } else { 503 });
    let doubts: [(&str, &dyn Fn()); 6] = [
        ("cancelled", &|| drop(site.operate(&["hosts", "install", "worker-7", "--cancel"]))),
        ("lost state", &|| fs::remove_dir_all(site.path("../state")).unwrap()),
        ("deleted and made again", &|| {
            fs::remove_file(&manifest).unwrap();
            is_known(false);
            site.add(&own_host(MAC));
            is_known(true);
        }),
        ("another disk", &|| {
            replace(&manifest, own_host(MAC).to_string().replace("nvme0n1", "sdb"));
            eventually("the edit is read", || (!is_offered(&server)).then_some(()));
            site.wait_for_row("stage", "disarmed");
        }),
        ("another machine", &|| {
            site.add(&host("worker-7", json!({"match": {"mac": MAC}, "boot": {"installDisk": "/dev/sdb"}})));
            eventually("the edit is read", || (!is_offered(&server)).then_some(()));
        }),
        ("damaged state", &|| fs::write(site.path(state), "{").unwrap()),
    ];
    for (name, doubt) in doubts {
        site.operate(&["hosts", "install", "worker-7", "--wipe"]);
        let script = server.script(MAC);
        assert!(is_offered(&server), "{name}");
        doubt();
        assert!(!is_offered(&server) && report(&server, &script, "installing") != 200, "{name}");
    }
}

#[test]
fn no_host_is_armed_unless_all_that_are_named_can_be() {
    let site = site("Open");
    site.add(&host("nameless", json!({}))).add(&host("diskless", json!({"pool": "master", "match": {"serial": "a"}})));
    site.add(&host("broken", json!({"match": {"serial": "b"}, "boot": {"installDsk": "/dev/sdb"}})));
    for (name, why) in [
        ("worker-8", "did you mean worker-7"),
        ("nameless", "no `match`"),
        ("diskless", "installDisk"),
        ("broken", "installDsk"),
    ] {
        let message = refusal_of(&mut site.operator(&["hosts", "install", "worker-7", name]));
        assert!(message.contains(why), "{message}");
    }
    assert!(!is_offered(&site.serve(&[])));
}

#[test]
fn a_diskless_pool_hands_a_token_to_a_known_machine_only() {
    let site = Host::new();
    site.set(json!({"kernelArguments": ["nosmt"]})).add(&policy(json!({"access": "Token", "boot": {"kernel": "k"}})));
    let server = site.add(&worker_7(json!({"kernelArguments": ["own=1"]}))).add(&host("other", json!({}))).serve(&[]);
    assert_eq!(server.plain(&format!("/ipxe?mac={MAC}")).status, 503);
    site.operate(&["token", "--rotate"]);
    server.wait_for_status(&format!("/ipxe?mac={MAC}"), 200);
    let script = server.plain(&format!("/ipxe?pool=master&mac={MAC}")).text().to_owned();
    assert!(script.contains(" nosmt own=1\n"), "{script}");
    let url = kernel_argument(&script, "ignition.config.url").unwrap();
    assert_eq!(
        file_text(&server.follow(&server.plain(url).json()).json(), "/etc/hostname").as_deref(),
        Some("worker-7\n")
    );
    for path in [
        &url.replace("worker-7", "other"),
        "/ipxe?pool=worker&mac=525400000009",
        "/ipxe?pool=worker&host=worker-7",
        &format!("/pointer/worker?mac={MAC}"),
    ] {
        assert_eq!(server.plain(path).status, 401, "{path}");
    }
}

#[test]
fn a_report_needs_the_pools_token_and_is_small_and_plain() {
    let site = site("Token");
    let token = site.operate(&["token", "worker"]);
    let (server, path) = (site.serve(&[]), format!("/report?pool=worker&host=worker-7&token={token}"));
    let running = |revision: &str| json!({"running": {"revision": revision}});
    assert_eq!(server.post("/report?pool=worker&host=worker-7", &running("a")).status, 401);
    let statuses = [running("\u{1b}[2J"), json!([]), running(&"a".repeat(5000)), running("a")]
        .map(|it| server.post(&path, &it).status);
    assert_eq!((statuses, server.get(&path).status), ([400, 400, 413, 200], 405));
    assert_eq!(site.wait_for_row("stage", "running")["revision"], "a");

    replace(&site.manifests().join("odd.json"), host("../../out", json!({"match": {"serial": "odd"}})).to_string());
    server.process.wait_for_log("Host ../../out is not served");
    assert_eq!(server.post(&path.replace("host=worker-7", "serial=odd"), &running("a")).status, 503);
}

#[test]
fn format_1_of_the_state_still_arms_and_lists() {
    let site = site("Open");
    replace(&site.path("../state/hosts/worker-7.json"), include_str!("../fixtures/host-state-1.json"));
    replace(&site.path("../state/sightings.json"), include_str!("../fixtures/sightings-1.json"));
    assert!(site.serve(&[]).script(MAC).contains("&install=1767225600000 "));
    assert_eq!(site.wait_for_row("hostname", "stranger")["stage"], "awaits-reboot");
}
