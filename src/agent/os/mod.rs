//! The operating system of the machine that the agent manages. No other module touches it.
//!
//! [`Root`] reads and writes files below the machine's root directory, and [`Store`] is the agent's
//! state directory. `switch` applies a planned set of file changes, and `command` runs the
//! machine's programs. This file reads facts about the running system, such as its boot ID.

pub(super) mod authorized_keys;
pub(super) mod base_config;
pub(super) mod checks;
pub(super) mod command;
pub(super) mod deployments;
pub(super) mod distribution;
pub(super) mod fetch;
pub(super) mod kubelet;
mod path;
pub(super) mod recovery;
mod root;
pub(super) mod selinux;
mod store;
pub(super) mod switch;
pub(super) mod systemd;
pub(super) mod updaters;
pub(super) mod watch;
mod write;

pub(super) use self::path::{file_name, join, parent, resolve, split};
pub(super) use self::root::Root;
pub(super) use self::store::{Busy, STATE_DIRECTORY, Store};

use crate::model::Os;

/// As with OpenShift's daemon, creating this file makes the agent forget what has failed, write
/// everything and reboot.
pub(super) const FORCE_FILE: &str = "/run/machine-config-daemon-force";

/// The prefixes of the kernel arguments that boot a system which runs from memory.
const LIVE_ARGUMENTS: [&str; 4] = [
    "coreos.liveiso=",
    "coreos.live.rootfs_url=",
    "boot=live",
    "root=live:",
];

impl Root {
    /// Returns true if systemd runs on this root. Any other root is offline: the agent writes its
    /// files, and starts nothing.
    pub fn is_running(&self) -> bool {
        self.exists("/run/systemd/system")
    }

    /// Returns the kernel's random ID for the current boot.
    pub fn boot_id(&self) -> Option<String> {
        let text = self.text("/proc/sys/kernel/random/boot_id")?;
        let id = text.trim();
        (!id.is_empty()).then(|| id.to_owned())
    }

    /// Returns the arguments that the running kernel was booted with.
    pub fn kernel_arguments(&self) -> Option<Vec<String>> {
        let cmdline = self.text("/proc/cmdline")?;
        Some(Os::split_arguments(&cmdline).map(str::to_owned).collect())
    }

    pub fn is_ostree(&self) -> bool {
        self.exists("/run/ostree-booted")
    }

    /// Returns true if the system runs from memory, as after a boot from the network or an ISO.
    pub fn is_live(&self) -> bool {
        let arguments = self.kernel_arguments().unwrap_or_default();
        let has_argument = |prefix: &str| {
            arguments
                .iter()
                .any(|argument| argument.starts_with(prefix))
        };
        // Flatcar has a `root=` argument only when it boots from a disk.
        let is_live_flatcar = has_argument("flatcar.first_boot") && !has_argument("root=");
        self.exists("/run/ostree-live")
            || LIVE_ARGUMENTS.into_iter().any(has_argument)
            || is_live_flatcar
    }

    pub fn is_in_fips_mode(&self) -> bool {
        self.text("/proc/sys/crypto/fips_enabled")
            .is_some_and(|flag| flag.trim() == "1")
    }

    /// Reads a value from a file of `KEY=value` or `KEY value` lines.
    pub fn setting(&self, file: &str, key: &str) -> Option<String> {
        find_setting(&self.text(file)?, key).map(str::to_owned)
    }

    /// Reads a value from `os-release(5)`.
    pub fn os_release(&self, key: &str) -> Option<String> {
        self.setting("/etc/os-release", key)
            .or_else(|| self.setting("/usr/lib/os-release", key))
    }
}

/// Returns the last value for a key among `KEY=value` or `KEY value` lines, without its quotes.
pub(super) fn find_setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let value = text.lines().rev().find_map(|line| {
        let rest = line.trim().strip_prefix(key)?;
        rest.strip_prefix(['=', ' ', '\t'])
    })?;
    Some(value.trim().trim_matches(['"', '\'']))
}
