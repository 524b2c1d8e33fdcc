//! The real Ignition, provisioning a scratch root. Its stages for disks and kernel arguments never run.

use std::process::Command;

use crate::support::host::{Host, is_root};
use crate::support::{replace, stdout_of};

impl Host {
    /// Fetches from this first config, writes the files, and applies the presets as a first boot does.
    pub fn provision(&self, config: &str) {
        stdout_of(&mut self.stage(config, "fetch"));
        stdout_of(&mut self.stage(config, "files"));
        stdout_of(self.systemctl().arg("preset-all"));
    }

    pub fn stage(&self, config: &str, stage: &str) -> Command {
        let at = |name: &str| self.scratch.path().join(name);
        replace(&at("config.ign"), config);
        if !at("bin").exists() {
            replace(&at("setfiles"), "#!/bin/sh\ncat >/dev/null\n");
            stdout_of(
                Command::new("install")
                    .arg("-D")
                    .arg(at("setfiles"))
                    .arg(at("bin/setfiles")),
            );
        }
        let mut command = Command::new("timeout");
        command
            .arg("90")
            .args(["unshare", "--map-root-user"].iter().filter(|_| !is_root()));
        command
            .args([
                "ignition",
                "--platform",
                "file",
                "--log-to-stdout",
                "--stage",
                stage,
            ])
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
        command.env(
            "PATH",
            format!("{}:{}", at("bin").display(), std::env::var("PATH").unwrap()),
        );
        command
    }

    pub fn systemctl(&self) -> Command {
        let mut command = Command::new("systemctl");
        command.arg("--root").arg(self.path(""));
        command
    }
}
