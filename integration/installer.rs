//! What a new machine is given, run by the real Ignition, systemctl, curl and wipefs on a scratch root and a disk's image.

use std::fs::{self, File};
use std::process::Command;

use serde_json::json;

use crate::support::fake_root::*;
use crate::support::server::{Server, listening};
use crate::support::site::*;
use crate::support::*;

mod disks;

/// A machine that Ignition has provisioned from this URL of a script.
fn booted_from(machine: FakeRoot, server: &Server, url: &str) -> FakeRoot {
    let source = url.replace(
        "http://localhost",
        &format!(
            "http://localhost:{}",
            listening(&server.process, "http://").port()
        ),
    );
    machine.provision(
        &json!({"ignition": {"version": "3.2.0", "config": {"replace": {"source": source}}}})
            .to_string(),
    );
    machine
}

/// Runs a step of the machine's own script.
fn step(machine: &FakeRoot, site: &FakeRoot, name: &str) -> bool {
    step_command(machine, site, name)
        .status()
        .unwrap()
        .success()
}

/// `/dev/vdz` is the site's file `disk`, whose serial is in `serial`, and its OEM partition is the
/// site's directory `oem`. `lsblk` lists the lines in `devices`. `flatcar-install` leaves its options after `-i` in `options`.
fn step_command(machine: &FakeRoot, site: &FakeRoot, name: &str) -> Command {
    let [disk, serial, oem, options, devices] = ["disk", "serial", "oem", "options", "devices"]
        .map(|name| site.path(name).display().to_string());
    let real = std::env::var("PATH").unwrap();
    let partitions = r"/dev/vdz \n/dev/vdz6 OEM\n/dev/vdz7 OEM-CONFIG\n";
    for (program, text) in [
        (
            "lsblk",
            format!(
                "case $* in
                *PARTLABEL*) printf '{partitions}' ;;
                *TRAN*/dev/vdz) grep '^/dev/vdz ' {devices} ;;
                *TRAN*) cat {devices} ;;
                *) cat {serial} ;;
                esac"
            ),
        ),
        (
            "journalctl",
            format!("cat {}", site.path("journal").display()),
        ),
        ("udevadm", "[ \"$*\" = settle ]".to_owned()),
        (
            "wipefs",
            format!("[ \"$*\" = '--no-act /dev/vdz' ] && PATH={real} exec wipefs --no-act {disk}"),
        ),
        (
            "flatcar-install",
            format!(
                "[ \"$2\" = /dev/vdz ] && cp \"$4\" {disk} && shift 4 && printf %s \"$*\" >{options}"
            ),
        ),
        (
            "mount",
            format!("[ \"$1\" = /dev/vdz6 ] && rmdir \"$2\" && ln -s {oem} \"$2\""),
        ),
        ("umount", "rm \"$1\"".to_owned()),
    ] {
        site.write("script", &format!("#!/bin/sh\n{text}\n"));
        stdout_of(
            Command::new("install")
                .arg("-D")
                .arg(site.path("script"))
                .arg(site.path(&format!("fakes/{program}"))),
        );
    }
    let mut shell = Command::new("timeout");
    shell
        .args(["60", "sh"])
        .arg(machine.path("etc/pilotlight/install.sh"))
        .arg(name);
    shell
        .env_clear()
        .env("TMPDIR", site.scratch.path())
        .env("PATH", format!("{}:{real}", site.path("fakes").display()));
    shell
}

/// Runs the step that systemd runs when a unit of the install has ended with this result.
fn stop_unit(machine: &FakeRoot, site: &FakeRoot, result: &str) {
    let log = "GET /pointer?token=pl1.c2Vj.cmV0\nError: \"vdz\" is \\full\n\x1b[0mdone\n";
    site.write("journal", log);
    let mut command = step_command(machine, site, "stopped");
    stdout_of(command.arg("some.service").env("SERVICE_RESULT", result));
}

fn site(more: serde_json::Value) -> (FakeRoot, Server) {
    let site = FakeRoot::new();
    site.set(json!({})).add(&policy(with(
        json!({"access": "Token", "boot": {"kernel": "k", "installDisk": "/dev/vdz"}}),
        more,
    )));
    site.add(&worker_7(json!({"kernelArguments": ["own=1"]})))
        .operate(&["token", "--rotate"]);
    site.write("serial", "first");
    site.write("devices", "/dev/vdz disk 8388608 0 1  0x1af4   \n");
    File::create(site.path("disk"))
        .unwrap()
        .set_len(8 << 20)
        .unwrap();
    site.write("oem/grub.cfg", "set oem_id=\"own\"");
    site.directory("assets");
    let server = site.serve(&["--assets", site.path("assets").to_str().unwrap()]);
    (site, server)
}

fn live_system(server: &Server) -> FakeRoot {
    booted_from(
        FakeRoot::new(),
        server,
        kernel_argument(&server.script(MAC), "ignition.config.url").unwrap(),
    )
}

#[test]
fn a_disk_that_holds_anything_is_written_only_with_wipe_or_over_our_own_first_try() {
    let (site, server) = site(json!({}));
    let may_write = |serial| {
        site.write("serial", serial);
        step(&live_system(&server), &site, "check")
    };
    site.operate(&["hosts", "install", "worker-7"]);
    assert!(may_write("first"));
    stdout_of(Command::new("mkswap").arg(site.path("disk")));
    assert!(!may_write("another"));
    assert!(
        site.wait_for_row("stage", "refused")["detail"]
            .to_string()
            .contains("--wipe")
    );
    assert!(may_write("first"));

    let live = live_system(&server);
    for (unit, required) in [("service", "check-disk"), ("target", "report-install")] {
        assert!(live.has(&format!(
            "etc/systemd/system/coreos-installer.{unit}.requires/pilotlight-{required}.service"
        )));
    }
    assert!(step(&live, &site, "installed"));
    assert!(server.script(MAC).contains("sanboot"));
    assert!(!step(&live, &site, "check"));

    site.operate(&["hosts", "install", "worker-7"]);
    assert!(!may_write("first"));
    site.operate(&["hosts", "install", "worker-7", "--wipe"]);
    assert!(may_write("first"));
    fs::remove_file(site.path("disk")).unwrap();
    assert!(!may_write("first"));
}

#[test]
fn flatcars_installer_gets_the_pointer_and_the_installed_system_ends_its_token() {
    let (site, server) = site(json!({}));
    site.operate(&["hosts", "install", "worker-7"]);
    assert!(step(&live_system(&server), &site, "flatcar"));
    site.wait_for_row("stage", "installed");
    assert_eq!(site.read("options"), "");
    assert_eq!(
        site.read("oem/grub.cfg"),
        "set oem_id=\"own\"\nset linux_append=\"$linux_append own=1\" # pilotlight\n"
    );
    let machine = FakeRoot::new();
    let pointer = site.read("disk");
    machine.provision(&pointer);
    assert!(step(&machine, &site, "booted"));
    assert!(!machine.has("etc/pilotlight/install.env"));
    assert_eq!(
        server
            .follow(&serde_json::from_str(&pointer).unwrap())
            .status,
        401
    );
}

/// Installs Flatcar with these fields in the pool's `boot`. Returns the options that
/// `flatcar-install` got for the image's source.
fn install_flatcar_from(source: serde_json::Value, image: &str) -> (FakeRoot, String) {
    let boot = with(json!({"kernel": "k", "installDisk": "/dev/vdz"}), source);
    let (site, server) = site(json!({"boot": boot}));
    site.write("assets/amd64-usr/image", image);
    site.operate(&["hosts", "install", "worker-7"]);
    assert!(step(&live_system(&server), &site, "flatcar"));
    let options = site.read("options");
    (site, options)
}

#[test]
fn flatcar_is_installed_from_a_mirror_or_from_an_image() {
    let (_site, options) = install_flatcar_from(json!({"installMirror": "{board}"}), "");
    assert!(options.starts_with("-b http://localhost:"), "{options}");
    assert!(options.ends_with("/assets/amd64-usr"), "{options}");
    for (image, ending) in [("BZh9 packed", ".bin.bz2"), ("\0\0raw", ".bin")] {
        let source = json!({"installImage": "{board}/image"});
        let (_site, options) = install_flatcar_from(source, image);
        let file = options.strip_prefix("-f ").unwrap();
        assert!(file.ends_with(ending), "{options}");
        assert_eq!(fs::read_to_string(file).unwrap(), image);
    }
}

#[test]
fn an_argument_that_flatcars_grub_would_alter_fails_the_install_before_the_disk_is_written() {
    let (site, server) = site(json!({}));
    site.set(json!({"kernelArguments": ["a=\"b c\""]}));
    site.operate(&["hosts", "install", "worker-7"]);
    let live = eventually("the edit is served", || {
        let live = live_system(&server);
        let settings = live.read("etc/pilotlight/install.env");
        settings.contains("grub_error=").then_some(live)
    });
    let message = refusal_of(&mut step_command(&live, &site, "flatcar"));
    assert!(message.contains("GRUB cannot pass on"), "{message}");
    assert!(!site.has("options"));

    // systemd runs this step after each unit that can fail the install.
    for unit in [
        "pilotlight-install-flatcar.service",
        "pilotlight-check-disk.service",
        "coreos-installer.service.d/50-pilotlight.conf",
    ] {
        let text = live.read(&format!("etc/systemd/system/{unit}"));
        assert!(text.contains("\nExecStopPost=-/bin/sh /etc/pilotlight/install.sh stopped %n\n"));
    }
    for (result, stage) in [("success", "starting"), ("exit-code", "failed")] {
        stop_unit(&live, &site, result);
        site.wait_for_row("stage", stage);
    }
    let described = site.operate(&["hosts", "describe", "worker-7"]);
    let reason = "the installer has failed: Error: 'vdz' is ?full;";
    assert!(described.contains(reason), "{described}");
    assert!(
        described.contains("GET /pointer?token=TOKEN\n"),
        "{described}"
    );
}

#[test]
fn the_agent_that_ignition_installs_does_the_first_boot_and_later_takes_the_installers_argument_away()
 {
    let (site, server) = site(json!({"agent": "Converge"}));
    site.set(with(
        files([file("/etc/motd", "hello")]),
        json!({"osImageURL": "example.com/os:2"}),
    ));
    site.operate(&["hosts", "install", "worker-7"]);
    let token = site.operate(&["token", "worker"]);
    eventually("the config is served", || {
        server
            .get(&format!("/config/worker?token={token}"))
            .text()
            .contains("hello")
            .then_some(())
    });
    let machine = FakeRoot::ostree("rpm-ostree");
    machine.write(
        "sysroot/commit.0/kargs",
        &(machine.read("sysroot/commit.0/kargs") + "own=1\n"),
    );
    machine.cut_power();
    let machine = booted_from(
        machine,
        &server,
        kernel_argument(&server.script(MAC), "coreos.inst.ignition_url").unwrap(),
    );
    let units =
        ["first-boot", "converge", "report-boot"].map(|name| format!("pilotlight-{name}.service"));
    assert_eq!(
        stdout_of(machine.systemctl().arg("is-enabled").args(&units)),
        "enabled\n".repeat(3)
    );

    let agent = |arguments: &[&str]| {
        let mut command = Command::new(machine.path("opt/pilotlight/bin/pilotlight"));
        stdout_of(
            command
                .env_clear()
                .current_dir(machine.path(""))
                .args(arguments)
                .arg("--root")
                .arg(machine.path("")),
        )
    };
    agent(&["first-boot"]);
    assert!(machine.is_staged());
    assert!(!machine.calls().concat().contains("kargs"));
    machine.reboot();
    agent(&["first-boot"]);
    assert!(!machine.is_staged());
    assert!(machine.booted("origin").ends_with("example.com/os:2"));

    let url = machine.read("etc/pilotlight/server");
    let converge = [
        "converge",
        url.trim(),
        "--ca",
        "etc/pilotlight/ca.crt",
        "--token-file",
        "etc/pilotlight/token",
    ];
    assert!(agent(&converge).ends_with("nothing to do\n"));
    site.add(&worker_7(json!({})));
    eventually("the edit is taken", || {
        agent(&converge).contains("Reboot").then_some(())
    });
    machine.reboot();
    assert!(!machine.booted("kargs").contains("own=1"));
}
