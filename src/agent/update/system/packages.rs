//! The RPM packages behind a config's `kernelType` and `extensions`.

use std::collections::BTreeSet;

use crate::model::KernelType;
use crate::plan::desired_state::System;

pub(super) const STOCK_KERNEL: [&str; 5] = [
    "kernel",
    "kernel-core",
    "kernel-modules",
    "kernel-modules-core",
    "kernel-modules-extra",
];

/// The kernels that can replace the stock one. The first package of each shows that it is booted.
const KERNELS: [(KernelType, &[&str]); 2] = [
    (
        KernelType::Realtime,
        &[
            "kernel-rt-core",
            "kernel-rt-modules",
            "kernel-rt-modules-extra",
        ],
    ),
    (
        KernelType::LargePages,
        &[
            "kernel-64k-core",
            "kernel-64k-modules",
            "kernel-64k-modules-core",
            "kernel-64k-modules-extra",
        ],
    ),
];

/// The packages of each extension. Any other extension is the package of its name.
const EXTENSIONS: [(&str, &[&str]); 5] = [
    ("kerberos", &["krb5-workstation", "libkadm5"]),
    ("kernel-devel", &["kernel-devel", "kernel-headers"]),
    ("sandboxed-containers", &["kata-containers"]),
    (
        "ipsec",
        &[
            "NetworkManager-libreswan",
            "libreswan",
            "openvswitch3.5-ipsec",
        ],
    ),
    ("two-node-ha", &["pacemaker", "pcs", "fence-agents-all"]),
];

pub(in crate::agent) fn extension_packages(wanted: &System) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for extension in &wanted.extensions {
        if let Some((_, packages)) = EXTENSIONS.iter().find(|(name, _)| name == extension) {
            all.extend(packages.iter().copied().map(str::to_owned));
        } else {
            all.insert(extension.clone());
        }
    }
    all
}

/// The packages that replace the stock kernel. There are none for the default kernel.
pub(in crate::agent) fn kernel_packages(wanted: KernelType) -> &'static [&'static str] {
    match KERNELS.iter().find(|(kernel, _)| *kernel == wanted) {
        Some((_, packages)) => packages,
        None => &[],
    }
}

/// The packages of the extensions and the kernel together.
pub(super) fn all_packages(wanted: &System) -> BTreeSet<String> {
    let mut all = extension_packages(wanted);
    let kernel = kernel_packages(wanted.kernel_type);
    all.extend(kernel.iter().copied().map(str::to_owned));
    all
}

/// The packages of the kernel that replaces the stock one among `installed`, if there is one.
pub(super) fn installed_kernel(installed: &BTreeSet<String>) -> Option<&'static [&'static str]> {
    let mut kernels = KERNELS.iter().map(|(_, packages)| *packages);
    kernels.find(|packages| installed.contains(packages[0]))
}

pub(super) fn is_kernel_package(package: &str) -> bool {
    KERNELS
        .iter()
        .any(|(_, packages)| packages.contains(&package))
}
