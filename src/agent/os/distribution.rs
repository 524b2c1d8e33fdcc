//! What differs between operating systems, as one table.
//!
//! [`Root::distribution`] picks a machine's row. The rest of the agent reads the row's fields, and
//! never asks for a system by name. To support another system, add a row and a rule in `detect`.

use super::{Root, join};

/// The facts about one family of operating systems.
#[derive(Debug)]
pub(in crate::agent) struct Distribution {
    /// The directory with the image's own copy of `/etc`, which each OS update replaces.
    pub vendor_etc: Option<&'static str>,
    /// The directory with the image's read-only `passwd` and `group`.
    pub image_accounts: &'static str,
    pub ssh_keys: SshKeys,
    pub kernel_arguments: KernelArguments,
    /// The files in which a booted system has the configs that Ignition merges the user's config
    /// over. A `*` stands for the start of a name.
    pub base_configs: &'static [&'static str],
    /// What holds for the user `core` if none of those files names it.
    pub core_user: CoreUser,
    /// The programs that update the OS and reboot by themselves.
    pub updaters: &'static [OsUpdater],
    pub update_method: UpdateMethod,
    /// The system has the packages that a `kernelType` swaps.
    pub has_kernel_types: bool,
}

/// How the keys in a user's `~/.ssh/authorized_keys.d`, called *fragments*, reach sshd.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum SshKeys {
    /// The agent writes only fragments, as Ignition does.
    Fragments,
    /// sshd reads the fragments. An earlier release of the OS may have left copies of the keys in
    /// `authorized_keys`, so a revoked key is removed there too.
    FragmentsAndOldCopies,
    /// sshd reads only `authorized_keys`, so the keys are copied into it.
    AuthorizedKeys,
}

/// How kernel arguments are set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum KernelArguments {
    /// rpm-ostree or bootc stages a deployment that has them.
    Deployment,
    /// GRUB reads them from `grub.cfg` on the OEM partition, which is mounted at the first of these
    /// directories that exists.
    OemGrub(&'static [&'static str]),
    /// `update-grub` reads them from a drop-in.
    GrubDropIn,
    Unsupported,
}

/// What is assumed about the user `core` on a machine whose base config cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum CoreUser {
    /// CoreOS's base config has created the user, and made it an administrator.
    FromBaseConfig,
    /// That may be so. If the machine shows signs of it, the user keeps those of an administrator's
    /// groups that it has. It gains none.
    PossiblyFromBaseConfig,
    /// The user is like any other.
    Ordinary,
}

/// Where the OS's own updater puts an update, until the next boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum UpdateMethod {
    /// Into a staged ostree deployment.
    Deployment,
    /// Into the other of two partitions, by Flatcar's update-engine.
    UpdateEngine,
    /// Into the running system.
    InPlace,
}

/// A program of the OS that reboots the machine into a new release.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::agent) struct OsUpdater {
    /// The unit that reboots.
    pub unit: &'static str,
    /// The path and the text of a file that turns the updater off, if it has such a setting.
    pub off_switch: Option<(&'static str, &'static str)>,
    /// The updater remembers the deployment that it has staged, and must be restarted to notice
    /// that it is gone.
    pub remembers_deployment: bool,
}

pub(in crate::agent) const ZINCATI: OsUpdater = OsUpdater {
    unit: "zincati.service",
    off_switch: Some((
        "/etc/zincati/config.d/90-pilotlight.toml",
        "# Written by pilotlight, since the pool names its own image.\n[updates]\nenabled = false\n",
    )),
    remembers_deployment: true,
};
const BOOTC_TIMER: OsUpdater = OsUpdater {
    unit: "bootc-fetch-apply-updates.timer",
    off_switch: None,
    remembers_deployment: false,
};
const LOCKSMITH: OsUpdater = OsUpdater {
    unit: "locksmithd.service",
    off_switch: None,
    remembers_deployment: false,
};

/// The name of the file that GRUB reads on an OEM partition.
pub(in crate::agent) const OEM_GRUB_FILE: &str = "grub.cfg";

/// Where Ignition itself looks for base configs. Most systems have it only in their initramfs.
const IGNITION_BASE_CONFIGS: &str = "/usr/lib/ignition/base.d/*";

/// Any other system that ostree boots, such as a bootc image.
const OSTREE: Distribution = Distribution {
    vendor_etc: Some("/usr/etc"),
    image_accounts: "/usr/lib",
    ssh_keys: SshKeys::Fragments,
    kernel_arguments: KernelArguments::Deployment,
    // CoreOS builds its initramfs from a dracut module, which stays in the image.
    base_configs: &[
        "/usr/lib/dracut/modules.d/*ignition-conf/*.ign",
        IGNITION_BASE_CONFIGS,
    ],
    core_user: CoreUser::PossiblyFromBaseConfig,
    updaters: &[ZINCATI, BOOTC_TIMER],
    update_method: UpdateMethod::Deployment,
    has_kernel_types: true,
};

const FEDORA_COREOS: Distribution = Distribution {
    has_kernel_types: false,
    core_user: CoreUser::FromBaseConfig,
    ..OSTREE
};

/// The bootc images of RHEL and CentOS Stream.
const RED_HAT_BOOTC: Distribution = Distribution {
    updaters: &[BOOTC_TIMER],
    ..OSTREE
};

/// RHEL CoreOS from release 9 on, and CentOS Stream CoreOS.
const RHCOS: Distribution = Distribution {
    ssh_keys: SshKeys::FragmentsAndOldCopies,
    core_user: CoreUser::FromBaseConfig,
    // OpenShift leaves bootc's timer off, and a node that is adopted must not be written to.
    updaters: &[],
    ..RED_HAT_BOOTC
};

const RHCOS_8: Distribution = Distribution {
    ssh_keys: SshKeys::AuthorizedKeys,
    ..RHCOS
};

const FLATCAR: Distribution = Distribution {
    vendor_etc: Some("/usr/share/flatcar/etc"),
    image_accounts: "/usr/share/baselayout",
    ssh_keys: SshKeys::AuthorizedKeys,
    kernel_arguments: KernelArguments::OemGrub(&["/oem", "/usr/share/oem"]),
    base_configs: &["/oem/base/base.ign", "/usr/share/oem/base/base.ign"],
    core_user: CoreUser::Ordinary,
    updaters: &[LOCKSMITH],
    update_method: UpdateMethod::UpdateEngine,
    has_kernel_types: false,
};

const DEBIAN: Distribution = Distribution {
    kernel_arguments: KernelArguments::GrubDropIn,
    core_user: CoreUser::Ordinary,
    ..OTHER
};

const OTHER: Distribution = Distribution {
    vendor_etc: None,
    kernel_arguments: KernelArguments::Unsupported,
    updaters: &[],
    update_method: UpdateMethod::InPlace,
    ..OSTREE
};

/// A CoreOS that ostree has not booted, such as a mounted disk. It has no deployments to stage.
const OFFLINE_COREOS: Distribution = Distribution {
    kernel_arguments: KernelArguments::Unsupported,
    updaters: &[],
    update_method: UpdateMethod::InPlace,
    ..FEDORA_COREOS
};

/// Any of these paths shows a machine whose GRUB reads drop-ins.
const DEBIAN_PATHS: [&str; 3] = [
    "/usr/sbin/update-grub",
    "/etc/default/grub.d",
    "/etc/debian_version",
];

impl Root {
    /// Returns the facts about this machine's operating system.
    pub fn distribution(&self) -> &'static Distribution {
        detect(self)
    }

    /// Returns the path of `grub.cfg`, if the machine boots by the one on its OEM partition. The file
    /// need not exist.
    pub fn oem_grub_config(&self) -> Option<String> {
        let KernelArguments::OemGrub(directories) = self.distribution().kernel_arguments else {
            return None;
        };
        if self.is_live() {
            return None;
        }
        let directory = directories.iter().find(|path| self.exists(path))?;
        Some(join(directory, OEM_GRUB_FILE))
    }
}

fn detect(root: &Root) -> &'static Distribution {
    let release = |key| root.os_release(key).unwrap_or_default();
    let id = release("ID");
    let is_coreos = matches!(id.as_str(), "rhcos" | "scos") || release("VARIANT_ID") == "coreos";
    if root.is_ostree() {
        let is_red_hat = matches!(id.as_str(), "rhcos" | "scos" | "rhel" | "centos");
        let is_release_8 =
            release("PLATFORM_ID") == "platform:el8" || release("RHEL_VERSION").starts_with("8.");
        return match (is_red_hat, is_coreos) {
            (true, true) if is_release_8 => &RHCOS_8,
            (true, true) => &RHCOS,
            (true, false) => &RED_HAT_BOOTC,
            (false, true) => &FEDORA_COREOS,
            (false, false) => &OSTREE,
        };
    }
    if id == "flatcar" || root.exists("/usr/share/flatcar") {
        return &FLATCAR;
    }
    if is_coreos {
        return &OFFLINE_COREOS;
    }
    let family = format!("{id} {}", release("ID_LIKE"));
    let is_debian = DEBIAN_PATHS.iter().any(|path| root.exists(path))
        || family.split(' ').any(|id| id == "debian" || id == "ubuntu")
        // Other distributions have this file too, and read no drop-ins.
        || (family.trim().is_empty() && root.exists("/etc/default/grub"));
    if is_debian { &DEBIAN } else { &OTHER }
}
