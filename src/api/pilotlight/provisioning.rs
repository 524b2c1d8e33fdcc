//! The schemas and checks for the fields that a PoolPolicy and a Host share: `boot`, `nodeLabels`
//! and `nodeTaints`.

use super::install_disk;
use crate::document::{Field, Report, Schema, quoted, shown};
use crate::model::{Boot, Registration, is_object_name};

/// Returns the fields of `boot`. The caller gives `kernel`, which only a PoolPolicy requires.
pub(crate) const fn boot(kernel: Field) -> [Field; 7] {
    [
        kernel.about(
            "The kernel. Like `initrd` and `rootfs`, it is a file in the server's --assets or \
             a URL, and `{arch}` and Flatcar's `{board}` are filled in.",
        ),
        Field::texts("initrd"),
        Field::text("rootfs").about("The root filesystem image, for Fedora CoreOS and RHCOS."),
        Field::texts("args")
            .about("Kernel arguments for the network boot, placed before those of the configs."),
        install_disk::FIELD,
        Field::text("installMirror").about(
            "For Flatcar, a URL or a directory in --assets that has each release's signed image \
             below its version. The default is Flatcar's own server.",
        ),
        Field::text("installImage").about(
            "For Flatcar, a URL or a file in --assets with the disk image to install. No \
             signature is checked.",
        ),
    ]
}

pub(crate) const NODE_LABELS: Field = Field::new("nodeLabels", Schema::TextMap)
    .about("Labels to keep on each Node that joins through `join`.");
pub(crate) const NODE_TAINTS: Field = Field::list(
    "nodeTaints",
    &Schema::Object(&[
        Field::text("key").required(),
        Field::text("value"),
        Field::new(
            "effect",
            Schema::Choice(&["NoSchedule", "PreferNoSchedule", "NoExecute"]),
        )
        .required(),
    ]),
)
.about("Taints for each Node that joins through `join`. Later changes are applied too.");

/// Checks the values of `boot`, which are written into an iPXE script.
pub(crate) fn check_boot(report: &mut Report, boot: &Boot) {
    let mut assets = Vec::new();
    if !boot.kernel.is_empty() {
        assets.push(("kernel", &boot.kernel));
    }
    assets.extend(boot.initrd.iter().map(|initrd| ("initrd", initrd)));
    assets.extend(boot.rootfs.iter().map(|rootfs| ("rootfs", rootfs)));
    assets.extend(boot.install_mirror.iter().map(|url| ("installMirror", url)));
    assets.extend(boot.install_image.iter().map(|url| ("installImage", url)));
    for (key, asset) in assets {
        if !is_asset_or_url(asset) {
            report.error(
                key,
                format!("{} is neither an asset's name nor a URL", shown(asset)),
                "give a path below --assets, or a URL, with no spaces",
            );
        }
    }
    check_install_source(report, boot);
    if !boot.args.iter().all(|argument| is_safe_in_script(argument)) {
        report.error(
            "args",
            "an argument holds `${` or a control character",
            "iPXE's variables are not filled in here; remove it",
        );
    }
    report.field("installDisk", &boot.install_disk, install_disk::check);
}

/// Reports an `installMirror` or an `installImage` that would be ignored.
fn check_install_source(report: &mut Report, boot: &Boot) {
    let key = match (&boot.install_mirror, &boot.install_image) {
        (None, None) => return,
        (Some(_), None) => "installMirror",
        (None, Some(_)) => "installImage",
        (Some(_), Some(_)) => {
            let message = "`installImage` is set too, and an install has only one source";
            report.error("installMirror", message, "keep one of them");
            return;
        }
    };
    if boot.rootfs.is_some() {
        report.error(
            key,
            "only Flatcar's installer reads this, and a system with a `rootfs` is CoreOS",
            "remove it; CoreOS installs the image that is in its rootfs",
        );
    }
}

/// Returns true if iPXE will neither expand the text nor see the end of a line in it.
fn is_safe_in_script(text: &str) -> bool {
    !text.contains("${") && !text.contains(char::is_control)
}

fn is_asset_or_url(text: &str) -> bool {
    is_safe_in_script(text)
        && !text.is_empty()
        && !text.contains(' ')
        && !text.split('/').any(|part| part == "..")
}

/// Checks `nodeLabels` and `nodeTaints`. A kubelet does not start with a taint that Kubernetes
/// would refuse.
pub(crate) fn check_registration(report: &mut Report, registration: &Registration) {
    for (key, value) in &registration.node_labels {
        check_key_and_value(report, "nodeLabels", key, value);
    }
    let taints = &registration.node_taints;
    for taint in taints {
        check_key_and_value(report, "nodeTaints", &taint.key, &taint.value);
    }
    for (index, taint) in taints.iter().enumerate() {
        let is_repeat = taints[..index]
            .iter()
            .any(|earlier| earlier.key == taint.key && earlier.effect == taint.effect);
        if is_repeat {
            report.error(
                "nodeTaints",
                format!("{} is given twice with the same effect", quoted(&taint.key)),
                "keep one",
            );
        }
    }
}

fn check_key_and_value(report: &mut Report, field: &'static str, key: &str, value: &str) {
    if !is_label_key(key) || !is_label_value(value) {
        report.error(
            field,
            format!(
                "Kubernetes does not take the key {}, or its value",
                quoted(key)
            ),
            "use at most 63 letters, digits and `-_.` in each",
        );
    }
}

fn is_label_key(key: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && is_label_value(name);
    match key.split_once('/') {
        Some((prefix, name)) => is_object_name(prefix) && is_name(name),
        None => is_name(key),
    }
}

fn is_label_value(text: &str) -> bool {
    let is_punctuation = |c: char| "-_.".contains(c);
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || is_punctuation(c))
        && text.len() <= 63
        && text.trim_matches(is_punctuation) == text
}
