//! The real Ignition, provisioning a scratch root. Its stages for disks and kernel arguments never run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{replace, stdout_of};

pub struct Machine {
    scratch: TempDir,
}

impl Machine {
    pub fn new() -> Self {
        let machine = Self { scratch: TempDir::new().unwrap() };
        // SSH keys are written as their user, who must be able to get there.
        fs::set_permissions(&machine.scratch, Permissions::from_mode(0o755)).unwrap();
        // Without root there is a user namespace, which has a single id.
        let id = if is_root() { 1000 } else { 0 };
        for (path, text) in [
            ("etc/passwd", format!("root:x:0:0::/root:/bin/sh\ncore:x:{id}:{id}::/home/core:/bin/sh\n")),
            ("etc/group", format!("root:x:0:\ncore:x:{id}:\n")),
            ("etc/shadow", "root:*:1::::::\ncore:*:1::::::\n".to_owned()),
            ("etc/selinux/config", "SELINUXTYPE=targeted\n".to_owned()),
            ("../bin/setfiles", "#!/bin/sh\ncat >/dev/null\n".to_owned()),
        ] {
            replace(&machine.path(path), text);
        }
        fs::set_permissions(machine.path("../bin/setfiles"), Permissions::from_mode(0o755)).unwrap();
        fs::create_dir_all(machine.path("home/core")).unwrap();
        std::os::unix::fs::chown(machine.path("home/core"), is_root().then_some(id), None).unwrap();
        machine
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.scratch.path().join("root").join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    pub fn mode(&self, relative: &str) -> u32 {
        fs::metadata(self.path(relative)).unwrap().permissions().mode() & 0o7777
    }

    /// Fetches from this first config, writes the files, and applies the presets as a first boot does.
    pub fn boot(&self, config: &str) {
        stdout_of(&mut self.stage(config, "fetch"));
        stdout_of(&mut self.stage(config, "files"));
        stdout_of(self.systemctl().arg("preset-all"));
    }

    pub fn stage(&self, config: &str, stage: &str) -> Command {
        let at = |name: &str| self.scratch.path().join(name);
        replace(&at("config.ign"), config);
        let mut command = Command::new("timeout");
        command.arg("90").args(["unshare", "--map-root-user"].iter().filter(|_| !is_root()));
        command
            .args(["ignition", "--platform", "file", "--log-to-stdout", "--stage", stage])
            .arg("--root")
            .arg(self.path(""));
        command
            .arg("--config-cache")
            .arg(at("cache.json"))
            .arg("--state-file")
            .arg(at("state"))
            .arg("--neednet")
            .arg(at("neednet"));
        command.env("IGNITION_CONFIG_FILE", at("config.ign"));
        command.env("PATH", format!("{}:{}", at("bin").display(), std::env::var("PATH").unwrap()));
        command
    }

    pub fn systemctl(&self) -> Command {
        let mut command = Command::new("systemctl");
        command.arg("--root").arg(self.path(""));
        command
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
