//! The machine itself. Nothing outside this module touches one.

pub(crate) mod checks;
pub(crate) mod command;
pub(crate) mod deployments;
pub(crate) mod fetch;
pub(crate) mod recovery;
mod root;
pub(crate) mod selinux;
mod store;
pub(crate) mod switch;
pub(crate) mod systemd;
pub(crate) mod watch;
mod write;

pub(super) use self::root::{Root, join, resolve, split};
pub(super) use self::store::{Busy, STATE_DIRECTORY, Store};

use crate::model::Os;

/// Upstream's way to say: forget what failed, write everything and reboot.
pub(super) const FORCE_FILE: &str = "/run/machine-config-daemon-force";

/// Signs on the kernel's command line of a system that lives in memory.
const LIVE_ARGUMENTS: [&str; 4] = [
    "coreos.liveiso=",
    "coreos.live.rootfs_url=",
    "boot=live",
    "root=live:",
];

impl Root {
    /// Whether a systemd runs on it. Any other root is offline: files are written, and nothing is started.
    pub fn is_running(&self) -> bool {
        self.exists("/run/systemd/system")
    }

    pub fn boot_id(&self) -> Option<String> {
        Some(
            self.text("/proc/sys/kernel/random/boot_id")?
                .trim()
                .to_owned(),
        )
        .filter(|id| !id.is_empty())
    }

    /// Those that the kernel was booted with.
    pub fn kernel_arguments(&self) -> Option<Vec<String>> {
        Some(
            Os::split_arguments(&self.text("/proc/cmdline")?)
                .map(str::to_owned)
                .collect(),
        )
    }

    pub fn is_ostree(&self) -> bool {
        self.exists("/run/ostree-booted")
    }

    pub fn is_live(&self) -> bool {
        let arguments = self.kernel_arguments().unwrap_or_default();
        let has = |start: &str| arguments.iter().any(|argument| argument.starts_with(start));
        // From a disk, Flatcar is told its root.
        self.exists("/run/ostree-live")
            || LIVE_ARGUMENTS.into_iter().any(has)
            || has("flatcar.first_boot") && !has("root=")
    }

    pub fn is_in_fips_mode(&self) -> bool {
        self.text("/proc/sys/crypto/fips_enabled")
            .is_some_and(|flag| flag.trim() == "1")
    }

    /// A value from a file of `KEY=value` or `KEY value` lines.
    pub fn setting(&self, file: &str, key: &str) -> Option<String> {
        setting(&self.text(file)?, key).map(str::to_owned)
    }

    pub fn os_release(&self, key: &str) -> Option<String> {
        self.setting("/etc/os-release", key)
            .or_else(|| self.setting("/usr/lib/os-release", key))
    }
}

pub(super) fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let value = |line: &'a str| {
        line.trim()
            .strip_prefix(key)?
            .strip_prefix(['=', ' ', '\t'])
    };
    text.lines()
        .rev()
        .find_map(value)
        .map(|value| value.trim().trim_matches(['"', '\'']))
}
