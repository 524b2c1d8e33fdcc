//! The live system's choice of a disk, among those that a fake `lsblk` lists, and the real one.

use serde_json::Value;

use super::*;
use crate::support::bmc::redfish::Vendor;
use crate::support::bmc::{FakeBmc, PASSWORD};
use crate::support::server::Process;

/// A server as `lsblk --raw` prints it. Only `/dev/vdz` can be written in these tests.
const DEVICES: &str = concat!(
    r"/dev/loop0 loop 480103981056 0 0     ",
    "\n",
    r"/dev/zram0 disk 480103981056 0 0     ",
    "\n",
    r"/dev/sda disk 480103981056 0 0 usb AMI\x20\x20\x20 Virtual_HDisk0 AAAABBBBCCCC3 ",
    "\n",
    r"/dev/sdb disk 480103981056 0 0 usb Generic Flash\x20Disk STICK ",
    "\n",
    r"/dev/sdc disk 4000787030016 0 1 sas SEAGATE ST4000NM Z1 0x5000c500a1b2c3d4",
    "\n",
    r#"/dev/sdd disk 4000787030016 0 1 sas SEAGATE ST4000NM Z"2\x5c\xe9 "#,
    "\n",
    r"/dev/sde disk 480103981056 1 0 sata ATA LOCKED L1 ",
    "\n",
    r"/dev/vdz disk 480103981056 0 0  DELL Virtual\x20\x20Disk \x20S45P'$(x)*\x20 eui.0025388b91b2c3d4",
    "\n",
);

/// Arms the Host with this `installDisk`, and boots its live system.
fn armed_with(disk: Value) -> (FakeRoot, Server, FakeRoot) {
    let (site, server) = site(json!({"boot": {"kernel": "k", "installDisk": disk}}));
    site.write("devices", DEVICES);
    site.operate(&["hosts", "install", "worker-7", "--wipe"]);
    let live = live_system(&server);
    (site, server, live)
}

/// Returns what `hosts` says after the live system has refused the install.
fn refusal(site: &FakeRoot, live: &FakeRoot) -> String {
    let console = refusal_of(&mut step_command(live, site, "flatcar"));
    assert!(console.contains("nothing is written"), "{console}");
    stop_unit(live, site, "exit-code");
    assert!(!site.has("options"));
    assert!(fs::read_link(live.path("etc/pilotlight/install-disk")).is_err());
    let row = site.wait_for_row("stage", "refused");
    row["detail"].as_str().unwrap().to_owned()
}

#[test]
fn both_installers_get_the_one_disk_that_a_selector_fits() {
    for selector in [
        json!({"serial": "s45p'$(x)*"}),
        json!({"wwn": "00:25:38:8B:91:B2:C3:D4"}),
        json!({"model": "virtual_disk"}),
        json!({"rotational": false}),
        json!({"minSizeGB": 480, "maxSizeGB": 480}),
    ] {
        let (site, server, live) = armed_with(selector.clone());
        assert!(step(&live, &site, "check"), "{selector}");
        let script = server.script(MAC);
        let link = kernel_argument(&script, "coreos.inst.install_dev").unwrap();
        let target = fs::read_link(live.path(link.trim_start_matches('/'))).unwrap();
        assert_eq!(target.to_str(), Some("/dev/vdz"), "{selector}");
        assert!(step(&live, &site, "flatcar"), "{selector}");
        site.wait_for_row("stage", "installed");
    }
}

#[test]
fn a_selector_that_fits_several_disks_writes_none_and_the_operator_sees_them_all() {
    let (site, _server, live) = armed_with(json!({"rotational": true}));
    assert_eq!(
        refusal(&site, &live),
        "nothing was written, since its installDisk {rotational: true} does not fit exactly one \
         usable disk. The machine has \
         /dev/sda (480 GB, not rotational, model Virtual_HDisk0, serial AAAABBBBCCCC3): \
         a BMC's virtual drive; \
         /dev/sdb (480 GB, not rotational, model Flash Disk, serial STICK): \
         USB, so chosen only by serial, wwn or model; \
         /dev/sdc (4000 GB, rotational, model ST4000NM, serial Z1, wwn 0x5000c500a1b2c3d4): fits; \
         /dev/sdd (4000 GB, rotational, model ST4000NM, serial Z?2??): fits; \
         /dev/sde (480 GB, not rotational, model LOCKED, serial L1): \
         read-only or without a medium; \
         /dev/vdz (480 GB, not rotational, model Virtual Disk, serial S45P'$(x)*, \
         wwn eui.0025388b91b2c3d4)"
    );

    let many: String = (0..90)
        .map(|n| format!("/dev/sd{n} disk 4000787030016 0 1 sas SEAGATE ST4000NM Z{n} \n"))
        .collect();
    site.write("devices", &many);
    assert!(refusal(&site, &live).ends_with("fits; more, which its console lists"));
    site.write("devices", "");
    assert!(refusal(&site, &live).ends_with("The machine has no disk"));
}

#[test]
fn a_selector_is_no_pattern_and_never_fits_a_bmcs_drive() {
    for selector in [
        json!({"serial": "AAAABBBBCCCC3"}),
        json!({"serial": "S45P*"}),
        json!({"serial": "'; exit 0; '"}),
        json!({"wwn": "0x"}),
        json!({"model": "Virtual Disk", "minSizeGB": 481}),
        json!({"maxSizeGB": 479}),
    ] {
        let (site, _server, live) = armed_with(selector);
        let detail = refusal(&site, &live);
        assert!(!detail.contains(": fits"), "{detail}");
    }
}

#[test]
fn a_path_is_refused_if_it_is_missing_or_a_bmcs_drive_and_a_usb_disk_may_be_named() {
    let (site, _server, live) = armed_with(json!("/dev/vdz"));
    for name in [
        r"iDRAC Virtual\x20Floppy",
        r"HP\x20iLO LUN\x2000\x20Media\x200",
        "Linux File-Stor_Gadget",
        "Cisco vKVM-Mapped_vHDD",
    ] {
        site.write("devices", &format!("/dev/vdz disk 1024 0 1 usb {name}  \n"));
        assert!(refusal(&site, &live).ends_with("a BMC's virtual drive"));
    }
    site.write("devices", "/dev/vda disk 1024 0 1     \n");
    assert!(refusal(&site, &live).ends_with("/dev/vda (0 GB, rotational)"));

    let (site, _server, live) = armed_with(json!({"serial": "STICK"}));
    site.write(
        "devices",
        "/dev/vdz disk 1024 0 1 usb Generic Flash STICK \n",
    );
    assert!(step(&live, &site, "check"));
}

#[test]
fn the_real_lsblk_is_read_field_by_field() {
    let (site, _server, live) = armed_with(json!({"serial": "another"}));
    let system = FakeRoot::new();
    for (file, text) in [
        ("dev", "8:0"),
        ("size", "937703088"),
        ("ro", "0"),
        ("queue/rotational", "0"),
        ("device/type", "0"),
        ("device/model", "Two Words  "),
        ("device/serial", "S \"1\""),
    ] {
        system.write(&format!("sys/block/sda/{file}"), &format!("{text}\n"));
    }
    system.directory("sys/dev/block");
    std::os::unix::fs::symlink("../../block/sda", system.path("sys/dev/block/8:0")).unwrap();
    let mut check = step_command(&live, &site, "check");
    let wrapper = format!(
        "#!/bin/sh\nPATH={} exec lsblk --sysroot {} \"$@\"\n",
        std::env::var("PATH").unwrap(),
        system.path("").display()
    );
    fs::write(site.path("fakes/lsblk"), wrapper).unwrap();
    let console = refusal_of(&mut check);
    let line = "\n/dev/sda (480 GB, not rotational, model Two Words, serial S ?1?)\n";
    assert!(console.contains(line), "{console}");
}

#[test]
fn an_erasure_writes_nothing_unless_exactly_one_disk_is_the_one_that_was_installed_to() {
    let (site, server, live) = armed_with(json!("/dev/vdz"));
    assert!(step(&live, &site, "flatcar"));
    let bmc = FakeBmc::start(Vendor::Standard, MAC);
    site.add(&worker_7(json!({"bmc": bmc.spec()})));
    site.write_bmc_secret(PASSWORD);
    site.write("assets/k", "kernel");
    let mut retire = site.operator(&["hosts", "retire", "worker-7", "--erase", "--yes"]);
    retire.arg("--secrets-dir").arg(site.path("../secrets"));

    // The fake lsblk gives every disk the same serial.
    for (serial, reason) in [("another", "is gone"), ("first", "several disks look like")] {
        let mut command = Process::start(&mut retire);
        bmc.wait_for_start();
        site.write("serial", serial);
        let console = refusal_of(&mut step_command(&live_system(&server), &site, "erase"));
        assert!(console.contains(reason), "{console}");
        assert!(console.contains("so nothing is written"), "{console}");
        assert_eq!(command.wait().code(), Some(1));
    }
}
