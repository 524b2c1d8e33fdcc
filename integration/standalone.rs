//! A machine's life with no cluster, by the steps of `examples/pxe-fcos`: seen, armed, installed, and changed.

use std::path::PathBuf;

use serde_json::json;

use crate::fixtures::guest::{Boot, Guest, HOST, MAC, STATIC, eventually_in_guest, image};
use crate::fixtures::images::static_program;
use crate::support::fake_root::*;
use crate::support::server::listening;
use crate::support::*;

fn live(is_uefi: bool) {
    let site = FakeRoot::new();
    site.directory("assets/fcos/x86_64");
    site.directory("assets/agent");
    std::fs::create_dir_all(site.manifests().join("worker")).unwrap();
    let copy = |from: PathBuf, to: PathBuf| {
        _ = std::fs::copy(&from, to).unwrap_or_else(|error| panic!("{from:?}: {error}"))
    };
    copy(static_program(), site.path("assets/agent/x86_64"));
    copy(
        image().join("kernel"),
        site.path("assets/fcos/x86_64/kernel"),
    );
    copy(
        image().join("initrd"),
        site.path("assets/fcos/x86_64/initramfs.img"),
    );
    // Debian has no Zincati.
    let policy = std::fs::read_to_string(example("pxe-fcos/manifests/policy.yaml")).unwrap();
    replace(
        &site.manifests().join("policy.yaml"),
        policy.replace("  osUpdates: Coordinated\n", ""),
    );
    ["worker/10-ssh-key.bu", "worker/20-motd.bu"]
        .iter()
        .for_each(|name| {
            copy(
                example("pxe-fcos/manifests").join(name),
                site.manifests().join(name),
            )
        });
    // Debian's live system is a second disk.
    let args = "root=/dev/vdb2 rw console=ttyS0 mitigations=off quiet";
    let address = format!("ip={STATIC}::{HOST}:255.255.255.0:::none");
    let host_spec = json!({"match": {"mac": [MAC]}, "boot": {"installDisk": "/dev/vda", "args": [args, address]}, "kernelArguments": ["own=1"]});
    // Fedora CoreOS carries the address over by itself.
    let network = format!(
        "[Match]\nType=ether\n[Network]\nAddress={STATIC}/24\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n"
    );
    let storage = json!({"files": [file("/etc/systemd/network/05-static.network", &network)]});
    let config = json!({"ignition": {"version": "3.2.0"}, "storage": storage});
    site.add(&site::host(
        "worker-2",
        with(host_spec, json!({"config": config})),
    ));
    let server = site.serve(&[
        "--assets",
        site.path("assets").to_str().unwrap(),
        "--san",
        HOST,
    ]);
    site.operate(&["hosts", "install", "worker-2"]);
    server.wait_for_status(&format!("/ipxe?mac={MAC}"), 200);

    let script = Some(format!(
        "http://{HOST}:{}/boot.ipxe",
        listening(&server.process, "http://").port()
    ));
    let guest = Guest::with_the_stand_in_installer(&Boot {
        script,
        prefers_the_network: true,
        is_uefi,
        is_static: true,
        ..Boot::default()
    });
    let stage = || {
        serde_json::from_str::<serde_json::Value>(&site.operate(&["hosts", "-o", "json"])).unwrap()
            ["hosts"][0]["stage"]
            .take()
    };
    eventually_in_guest("it is installed", || {
        (!["armed", "installing"]
            .iter()
            .any(|early| stage() == *early))
        .then_some(())
    });
    eventually_in_guest("it runs", || (stage() == "running").then_some(()));
    let facts = "hostname; cat /etc/motd; grep -ow own=1 /proc/cmdline; test -e /sys/firmware/efi && echo uefi; ! test -e /etc/pilotlight/install.env";
    assert_eq!(
        guest.until(facts),
        format!(
            "worker-2\nThis machine was configured by pilotlight.\nown=1{}",
            if is_uefi { "\nuefi" } else { "" }
        )
    );
    let log = server.process.log();
    // UEFI's own network boot asks for the first script too, so the second tells how often iPXE has run.
    let of_guest = &log[log.find("/boot.ipxe").unwrap()..];
    assert_eq!(
        ["\"/ipxe\"", "\"/installer/worker\""].map(|path| of_guest.matches(path).count()),
        [2, 1],
        "{log}"
    );

    let motd = site.manifests().join("worker/20-motd.bu");
    replace(
        &motd,
        std::fs::read_to_string(&motd)
            .unwrap()
            .replace("configured", "changed"),
    );
    guest.until("grep -q changed /etc/motd");

    // Any other bytes will do for a newer program, and a server's own CA is trusted for its assets.
    let newer = [std::fs::read(static_program()).unwrap(), b"newer".to_vec()].concat();
    replace(&site.path("assets/newer"), &newer);
    let hash = format!(
        "sha256-{}",
        hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&newer))
    );
    let contents = json!({"source": format!("https://{HOST}:{}/assets/newer", server.address.port()), "verification": {"hash": hash}});
    let upgrade =
        json!({"path": "/opt/pilotlight/bin/pilotlight", "mode": 0o755, "contents": contents});
    site.set(
        json!({"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": [upgrade]}}}),
    );
    guest.until("tail -c 5 /proc/$(systemctl show --value -p MainPID pilotlight-converge)/exe | grep -q newer");
    assert_eq!((guest.boots(), stage()), (1, json!("running")));
    if !is_uefi {
        rolls_back_after_a_boot_without_a_network(&site, &guest);
    }
}

fn rolls_back_after_a_boot_without_a_network(site: &FakeRoot, guest: &Guest) {
    let policy = site.manifests().join("policy.yaml");
    replace(
        &policy,
        std::fs::read_to_string(&policy).unwrap() + "  rollout: {trialSeconds: 40}\n",
    );
    guest.until("grep -q '\"trialSeconds\":40' /var/lib/pilotlight/state.json");
    site.add(&machine_config(
        "70-kernel",
        "worker",
        json!({"kernelArguments": ["systemd.mask=systemd-networkd.service"]}),
    ));
    let said = guest.until("journalctl -b -u pilotlight-converge | grep 'is not tried again'");
    assert!(said.contains("at the end of its trial of 40 s"), "{said}");
    guest.run("! grep -q systemd.mask /proc/cmdline /boot/grub/grub.cfg");
    assert!(guest.boots() == 3);
    assert!(site.operate(&["hosts"]).contains("SLOT TAKEN BY"));
}

#[test]
fn under_bios() {
    live(false);
}

#[test]
fn under_uefi() {
    live(true);
}
