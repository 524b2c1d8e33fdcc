//! A machine's life with no cluster: power, installs, reboots, OS updates, repair and retirement.

mod installs;
mod limits;
mod os_updates;
mod power;
mod reboots;
mod retirement;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::bmc::redfish::Vendor;
use crate::support::bmc::{FakeBmc, PASSWORD};
use crate::support::fake_root::{FakeRoot, policy, with};
use crate::support::server::{Process, Server};
use crate::support::site::host;

/// A site whose Hosts `worker-0`, `worker-1` and so on have the label `rack=r1`, and fake BMCs.
struct Rack {
    site: FakeRoot,
    bmcs: Vec<FakeBmc>,
}

fn mac(number: usize) -> String {
    format!("52:54:00:aa:bb:{number:02x}")
}

impl Rack {
    fn of(vendors: &[Vendor]) -> Self {
        let start = |(number, vendor): (usize, &Vendor)| FakeBmc::start(*vendor, &mac(number));
        let rack = Self {
            site: FakeRoot::new(),
            bmcs: vendors.iter().enumerate().map(start).collect(),
        };
        rack.site.write_bmc_secret(PASSWORD);
        rack.site.set(json!({}));
        rack.set_policy(json!({}));
        for number in 0..vendors.len() {
            rack.set_host(number, json!({}));
        }
        for name in ["kernel", "rootfs"] {
            rack.site.write(&format!("assets/{name}"), name);
        }
        // The commands refuse a directory in which no server has kept its state.
        drop(rack.serve());
        rack
    }

    fn of_size(count: usize) -> Self {
        Self::of(&vec![Vendor::Standard; count])
    }

    fn set_policy(&self, fields: Value) {
        let boot = json!({"kernel": "kernel", "rootfs": "rootfs", "installDisk": "/dev/sda"});
        let spec = with(json!({"access": "Open", "boot": boot}), fields);
        self.site.add(&policy(spec));
    }

    /// Writes a Host, with these fields in place of its usual ones.
    fn set_host(&self, number: usize, fields: Value) {
        let spec = json!({"match": {"mac": [mac(number)]}, "bmc": self.bmcs[number].spec()});
        let mut manifest = host(&format!("worker-{number}"), with(spec, fields));
        manifest["metadata"]["labels"] = json!({"rack": "r1"});
        self.site.add(&manifest);
    }

    fn serve(&self) -> Server {
        let assets = self.site.path("assets");
        self.site.serve(&["--assets", assets.to_str().unwrap()])
    }

    /// `line` has the arguments, with spaces between them.
    fn command(&self, line: &str) -> Command {
        let mut command = self.site.operator(&Vec::from_iter(line.split(' ')));
        command.env("PILOTLIGHT_SECRETS_DIR", self.site.path("../secrets"));
        command
    }

    fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    /// Runs a command, and returns all that it has printed.
    #[track_caller]
    fn run_to(&self, line: &str, exit_code: i32) -> String {
        let output = self.command(line).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(exit_code), "{line}: {text}");
        assert!(!text.contains(PASSWORD), "{text}");
        text
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.run_to(line, 0)
    }

    #[track_caller]
    fn failure(&self, line: &str) -> String {
        self.run_to(line, 1)
    }

    /// Returns what `hosts describe` knows.
    fn describe(&self, number: usize) -> Value {
        let text = self.run(&format!("hosts describe worker-{number} -o json"));
        serde_json::from_str(&text).unwrap()
    }

    /// Takes a Host through an install, and leaves its machine on.
    fn put_in_service(&self, server: &Server, number: usize) {
        self.run(&format!("hosts install worker-{number}"));
        LiveSystem::boot(server, number).install();
        self.bmcs[number].service().is_on = true;
    }
}

/// Stands in for a machine that has booted from the network.
struct LiveSystem<'a> {
    server: &'a Server,
    script: String,
}

impl<'a> LiveSystem<'a> {
    fn boot(server: &'a Server, number: usize) -> Self {
        let script = crate::support::eventually("the machine gets a live system", || {
            Some(server.script(&mac(number)))
                .filter(|script| script.contains("ignition.config.url"))
        });
        Self { server, script }
    }

    #[track_caller]
    fn report(&self, stage: &str, fields: Value) {
        assert_eq!(self.server.report_install(&self.script, stage, fields), 200);
    }

    fn install(&self) {
        self.report("installing", json!({"disk": "ab".repeat(16)}));
        self.report("installed", json!({}));
        self.report("booted", json!({}));
    }
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}
