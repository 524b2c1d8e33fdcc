//! The schema and the checks of `boot.installDisk`, which is a path or a selector.

use crate::document::{Field, Refuse, Report, Schema, shown};
use crate::model::{DiskSelector, InstallDisk};

const MAX_TEXT_BYTES: usize = 128;
const SIZE_GB: Schema = Schema::Range(1, 1_000_000_000);

const SELECTOR: &[Field] = &[
    Field::text("serial"),
    Field::text("wwn"),
    Field::text("model"),
    Field::new("minSizeGB", SIZE_GB),
    Field::new("maxSizeGB", SIZE_GB),
    Field::boolean("rotational"),
];

/// An ignored key would make the selector fit more disks, so every unknown key is refused.
pub(super) const FIELD: Field = Field::new("installDisk", Schema::TextOrObject(SELECTOR))
    .refusing(Refuse::All)
    .about(
        "The disk that `pilotlight hosts install` installs to: a path, or a selector with any of \
         serial, wwn, model, minSizeGB, maxSizeGB and rotational, which must fit exactly one \
         disk. If set, machines with no request boot from their disks.",
    );

pub(super) fn check(report: &mut Report, disk: &InstallDisk) {
    match disk {
        InstallDisk::Path(path) if is_device_path(path) => {}
        InstallDisk::Path(path) => {
            let help = "write one such as /dev/sda or /dev/disk/by-id/NAME, or a selector such as \
                        {serial: S3Z9NB0K}";
            report.error("", format!("{} is not a disk's path", shown(path)), help);
        }
        InstallDisk::Selector(selector) => check_selector(report, selector),
    }
}

fn check_selector(report: &mut Report, selector: &DiskSelector) {
    if *selector == DiskSelector::default() {
        let help = "give serial, wwn, model, minSizeGB, maxSizeGB or rotational";
        report.error("", "the selector has no condition", help);
    }
    for (key, text) in selector.texts() {
        if !is_disk_text(text) {
            let help = format!(
                "copy it from `lsblk -d -o NAME,SERIAL,WWN,MODEL`; it has a letter or a digit, \
                 and at most {MAX_TEXT_BYTES} ASCII characters with no backslash"
            );
            report.error(
                key,
                format!("no disk has {} as its {key}", shown(text)),
                help,
            );
        }
    }
    if let (Some(min), Some(max)) = (selector.min_size_gb, selector.max_size_gb)
        && min > max
    {
        let message = format!("{min} is more than `maxSizeGB`, so no disk fits");
        report.error("minSizeGB", message, "correct one of them");
    }
}

/// `lsblk` prints every other character as an escape, which no selector would equal.
fn is_disk_text(text: &str) -> bool {
    let is_allowed = |c: char| c == ' ' || (c.is_ascii_graphic() && c != '\\');
    text.len() <= MAX_TEXT_BYTES
        && text.chars().all(is_allowed)
        && text.contains(|c: char| c.is_ascii_alphanumeric())
}

fn is_device_path(path: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "/._-:+=@,".contains(c);
    let is_below_dev = path
        .strip_prefix("/dev/")
        .is_some_and(|name| !name.is_empty());
    path.chars().all(is_allowed) && is_below_dev && !path.split('/').any(|part| part == "..")
}
