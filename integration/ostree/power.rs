//! One machine from `Off` to `Off`, with sushy-emulator as its BMC.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::release;
use super::site::{
    BOOT_ARGUMENTS, NAME, new_site, offer_to_zincati, serve, set_host, wait_for_stage,
};
use crate::fixtures::guest::{
    Boot, DISK_SERIAL, Guest, HOST, MAC, eventually_in_guest, ostree_image,
};
use crate::fixtures::sushy::{Emulator, POLL};
use crate::support::bmc::{PASSWORD, SECRET};
use crate::support::fake_root::{FakeRoot, with};
use crate::support::server::{Process, Server};
use crate::support::{refusal_of, replace};

struct Rig {
    guest: Guest,
    is_on: bool,
    emulator: Emulator,
    server: Server,
    script: String,
    site: FakeRoot,
}

impl Rig {
    fn new() -> Self {
        let site = new_site(&ostree_image());
        site.set(json!({}));
        site.write_bmc_secret(PASSWORD);
        site.write("data-disk", &"data".repeat(1 << 18));
        let policy = site.manifests().join("policy.yaml");
        let text = fs::read_to_string(&policy).unwrap();
        replace(&policy, text + "  osUpdates: Coordinated\n");
        let (server, script) = serve(&site);
        Self {
            guest: Guest::switched_off(),
            is_on: false,
            emulator: Emulator::start(&site),
            server,
            script,
            site,
        }
    }

    fn set_host(&self, more_of_bmc: Value) {
        let address = format!("redfish://127.0.0.1:{}", self.emulator.port);
        let bmc = json!({"address": address, "credentialsName": SECRET});
        let boot = json!({"installDisk": {"serial": DISK_SERIAL}, "args": [BOOT_ARGUMENTS]});
        let host = json!({"match": {"mac": [MAC]}, "boot": boot, "bmc": with(bmc, more_of_bmc)});
        set_host(&self.site, host);
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.site.operator(&Vec::from_iter(line.split(' ')));
        command.env("PILOTLIGHT_SECRETS_DIR", self.site.path("../secrets"));
        command
    }

    /// Runs a command that must succeed. Meanwhile QEMU follows the emulator's power.
    #[track_caller]
    fn run(&mut self, line: &str) -> String {
        let mut command = Process::start(&mut self.command(line));
        let deadline = Instant::now() + Duration::from_mins(20);
        loop {
            let status = command.exit_status();
            self.follow_power();
            if let Some(status) = status {
                assert!(status.success(), "{line}: {}", self.guest.console());
                return command.log();
            }
            assert!(Instant::now() < deadline, "{line} has not ended");
            std::thread::sleep(POLL);
        }
    }

    fn follow_power(&mut self) {
        let system = self.emulator.system().unwrap();
        let is_on = system["PowerState"] == "On";
        if is_on && !self.is_on {
            let is_from_network = system["Boot"]["BootSourceOverrideTarget"] == "Pxe";
            self.guest.start_booting(&Boot {
                script: is_from_network.then(|| self.script.clone()),
                other_disks: vec![self.site.path("data-disk")],
                ..Boot::default()
            });
        } else if !is_on {
            self.guest.cut_power();
        }
        self.is_on = is_on;
    }

    fn pins_the_certificate_that_the_error_shows(&mut self) {
        self.set_host(json!({}));
        let status = format!("hosts power status {NAME}");
        let error = refusal_of(&mut self.command(&status));
        let fingerprint = error.rsplit_once("fingerprint: ").unwrap().1.trim();
        self.set_host(json!({"fingerprint": fingerprint}));
        assert_eq!(self.run(&status), format!("{NAME}: Off\n"));
    }

    fn installs_it_and_describes_its_hardware(&mut self) {
        self.server
            .wait_for_status(&format!("/ipxe?mac={MAC}"), 200);
        let progress = self.run(&format!("hosts install {NAME} --now --wait"));
        for stage in ["starting", "installing", "installed", "booted"] {
            assert!(progress.contains(&format!(": {stage}\n")), "{progress}");
        }
        wait_for_stage(&self.site, "running");
        let described = self.run(&format!("hosts describe {NAME}"));
        for fact in ["QEMU", "1 × x86_64", DISK_SERIAL, "OTHER0", MAC, "OS: "] {
            assert!(described.contains(fact), "{fact}: {described}");
        }
    }

    fn reboots_it_once(&mut self) {
        self.run(&format!("reboot {NAME} --wait"));
        assert_eq!(self.guest.boots(), 2);
    }

    fn reboots_it_into_the_release_that_zincati_has_staged(&self) {
        let guest = &self.guest;
        offer_to_zincati(&self.site, guest, &release(2));
        let graph = format!("https://{HOST}:{}/assets/", self.server.address.port());
        guest.write(
            "/etc/zincati/config.d/55-graph.toml",
            &format!("[cincinnati]\nbase_url = \"{graph}\""),
        );
        guest.restart_zincati_with_our_ca();
        eventually_in_guest("it has rebooted", || (guest.boots() == 3).then_some(()));
        guest.until("! test -e /var/lib/pilotlight/journal.json");
        guest.assert_stays_on(&release(2));
        guest.run("journalctl -b -1 -u pilotlight-converge | grep 'reboot for an OS update'");
    }

    fn retires_it_and_erases_its_install_disk_alone(&mut self) {
        assert!(!self.guest.is_disk_blank());
        self.run(&format!("hosts retire {NAME} --erase --yes"));
        assert!(!self.is_on);
        assert!(self.guest.is_disk_blank());
        assert!(self.site.read("data-disk") == "data".repeat(1 << 18));
        wait_for_stage(&self.site, "retired");
    }
}

#[test]
fn a_machine_goes_from_off_through_its_install_a_reboot_and_an_os_update_to_off() {
    let mut rig = Rig::new();
    rig.pins_the_certificate_that_the_error_shows();
    rig.installs_it_and_describes_its_hardware();
    rig.reboots_it_once();
    rig.reboots_it_into_the_release_that_zincati_has_staged();
    rig.retires_it_and_erases_its_install_disk_alone();
}
