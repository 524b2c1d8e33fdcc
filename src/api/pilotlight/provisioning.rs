//! The fields on booting and registering that a PoolPolicy and a Host have in common.

use crate::document::{Field as F, Report, Schema, quoted};
use crate::model::{Boot, Registration, is_object_name};

pub(crate) const fn boot(kernel: F) -> [F; 5] {
    [
        kernel.about("A file in the server's --assets, or a URL. So are the next two. `{arch}` is filled in."),
        F::texts("initrd"),
        F::text("rootfs").about("For Fedora CoreOS and RHCOS."),
        F::texts("args").about("Kernel arguments for the network boot, before the configs' own."),
        F::text("installDisk")
            .about("Where `pilotlight hosts install` installs. With it, other machines boot their disks."),
    ]
}

pub(crate) const NODE_LABELS: F =
    F::new("nodeLabels", Schema::TextMap).about("Kept on a Node that joins by `join`.");
pub(crate) const NODE_TAINTS: F = F::list(
    "nodeTaints",
    &Schema::Object(&[
        F::text("key").required(),
        F::text("value"),
        F::new(
            "effect",
            Schema::Choice(&["NoSchedule", "PreferNoSchedule", "NoExecute"]),
        )
        .required(),
    ]),
)
.about("A Node that joins by `join` registers with these, and follows later changes.");

/// These go into a script.
pub(crate) fn check_boot(report: &mut Report, boot: &Boot) {
    let is_unfit = |text: &String| text.contains("${") || text.contains(char::is_control);
    let is_no_file = |text: &String| {
        is_unfit(text)
            || text.is_empty()
            || text.contains(' ')
            || text.split('/').any(|part| part == "..")
    };
    let kernel = Some(&boot.kernel)
        .filter(|kernel| !kernel.is_empty())
        .map_or(&[][..], std::slice::from_ref);
    let files = [
        ("kernel", kernel),
        ("initrd", &boot.initrd),
        ("rootfs", boot.rootfs.as_slice()),
    ];
    for (key, _) in files
        .into_iter()
        .filter(|(_, all)| all.iter().any(is_no_file))
    {
        report.error(
            key,
            "this is neither an asset's name nor a URL",
            "give a path below --assets, or a URL, with no spaces",
        );
    }
    if boot.args.iter().any(is_unfit) {
        report.error(
            "args",
            "an argument holds `${` or a control character",
            "iPXE's variables are not filled in here; remove it",
        );
    }
    let is_device = |path: &String| {
        let is_plain = path
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-:+=@,".contains(c));
        is_plain
            && path
                .strip_prefix("/dev/")
                .is_some_and(|name| !name.is_empty())
            && !is_no_file(path)
    };
    if !boot.install_disk.as_ref().is_none_or(is_device) {
        report.error(
            "installDisk",
            "this is not a disk's path",
            "write one such as /dev/sda or /dev/disk/by-id/NAME",
        );
    }
}

/// The kubelet does not start with a taint that Kubernetes would not take.
pub(crate) fn check_registration(
    report: &mut Report,
    Registration {
        node_labels,
        node_taints,
    }: &Registration,
) {
    let is_value = |text: &str| {
        let is_inner = |c: char| "-_.".contains(c);
        let is_plain = text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || is_inner(c));
        is_plain && text.len() <= 63 && text.trim_matches(is_inner) == text
    };
    let is_key = |key: &str| {
        let (prefix, name) = key
            .split_once('/')
            .map_or((None, key), |(prefix, name)| (Some(prefix), name));
        prefix.is_none_or(is_object_name) && !name.is_empty() && is_value(name)
    };
    let labels = node_labels
        .iter()
        .map(|(key, value)| ("nodeLabels", key, value));
    let all = labels.chain(
        node_taints
            .iter()
            .map(|taint| ("nodeTaints", &taint.key, &taint.value)),
    );
    for (field, key, _) in all.filter(|(_, key, value)| !is_key(key) || !is_value(value)) {
        let message = format!(
            "Kubernetes does not take the key {}, or its value",
            quoted(key)
        );
        report.error(
            field,
            message,
            "use at most 63 letters, digits and `-_.` in each",
        );
    }
    for (index, taint) in node_taints.iter().enumerate() {
        if node_taints[..index]
            .iter()
            .any(|other| (&other.key, &other.effect) == (&taint.key, &taint.effect))
        {
            report.error(
                "nodeTaints",
                format!("{} is given twice with one effect", quoted(&taint.key)),
                "keep one",
            );
        }
    }
}
