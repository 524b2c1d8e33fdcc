//! An ostree-shaped scratch root, with a fake rpm-ostree or bootc, and boots that do what ostree's do.

use std::fs;
use std::process::Command;

use super::fake_root::FakeRoot;
use super::layout::Layout;
use super::stdout_of;

pub const STOCK_ARGUMENTS: &str = "root=UUID=1 console=ttyS0 quiet";

impl FakeRoot {
    /// `manager` is `rpm-ostree` or `bootc`.
    pub fn ostree(manager: &str) -> Self {
        let host = Self::new();
        host.copy("etc", "usr/etc");
        let (program, origin) = match manager {
            "bootc" => (
                include_str!("../fixtures/ostree/bootc"),
                "example.com/stock:1\n",
            ),
            _ => (
                include_str!("../fixtures/ostree/rpm-ostree"),
                "fedora:fedora/x86_64/coreos/stable\n",
            ),
        };
        host.install(&format!("usr/bin/{manager}"), program);
        host.install("usr/bin/ostree", include_str!("../fixtures/ostree/ostree"));
        for (path, text) in [
            ("common.sh", include_str!("../fixtures/ostree/common.sh")),
            ("booted", "commit.0\n"),
            ("order", "commit.0\n"),
            ("calls", ""),
            ("commit.0/origin", origin),
            (
                "commit.0/kargs",
                &(STOCK_ARGUMENTS.replace(' ', "\n") + "\n"),
            ),
            ("commit.0/packages", ""),
            ("commit.0/removals", ""),
            ("commit.0/source", ""),
            ("../run/ostree-booted", ""),
        ] {
            host.write(&format!("sysroot/{path}"), text);
        }
        host.cut_power();
        host
    }

    fn copy(&self, from: &str, to: &str) {
        _ = fs::remove_dir_all(self.path(to));
        stdout_of(
            Command::new("cp")
                .arg("-a")
                .arg(self.path(from))
                .arg(self.path(to)),
        );
    }

    /// A file of the booted deployment, as one line.
    pub fn booted(&self, name: &str) -> String {
        self.read(&format!(
            "sysroot/{}/{name}",
            self.read("sysroot/booted").trim()
        ))
        .lines()
        .collect::<Vec<_>>()
        .join(" ")
    }

    pub fn is_staged(&self) -> bool {
        self.has("sysroot/staged")
    }

    /// The fake manager's commands that changed something since the last call of this function.
    pub fn calls(&self) -> Vec<String> {
        let calls = self.read("sysroot/calls");
        self.write("sysroot/calls", "");
        calls
            .lines()
            .filter(|call| {
                let queries = ["status --json", "--help", "--version"];
                !queries.iter().any(|query| call.ends_with(query))
            })
            .map(str::to_owned)
            .collect()
    }

    /// Simulates a clean reboot: a staged deployment gets a copy of `/etc`, and becomes the default.
    pub fn reboot(&self) {
        let is_locked = self.has("run/ostree/staged-deployment-locked");
        if !is_locked && let Ok(staged) = fs::read_to_string(self.path("sysroot/staged")) {
            self.copy("etc", &format!("sysroot/{}/etc", staged.trim()));
            self.write("sysroot/order", &(staged + &self.read("sysroot/booted")));
        }
        self.cut_power();
    }

    /// Simulates a power cut: a staged deployment is lost, and the default one boots with its own `/etc`.
    /// On the other layouts, this and `reboot` are the same as `boot`.
    pub fn cut_power(&self) {
        if self.layout() != Layout::Ostree {
            return self.boot();
        }
        _ = fs::remove_file(self.path("sysroot/staged"));
        let from = self.read("sysroot/booted");
        let to = self
            .read("sysroot/order")
            .lines()
            .next()
            .unwrap()
            .to_owned();
        if from.trim() != to {
            self.copy("etc", &format!("sysroot/{}/etc", from.trim()));
            self.copy(&format!("sysroot/{to}/etc"), "etc");
            self.write("sysroot/booted", &format!("{to}\n"));
        }
        self.write("proc/cmdline", &(self.booted("kargs") + "\n"));
        self.boot();
    }

    /// Boots the previous deployment, as an operator does with either manager or in the boot menu.
    pub fn roll_back(&self) {
        self.write(
            "sysroot/order",
            &self
                .read("sysroot/order")
                .lines()
                .rev()
                .flat_map(|line| [line, "\n"])
                .collect::<String>(),
        );
        self.cut_power();
    }
}
