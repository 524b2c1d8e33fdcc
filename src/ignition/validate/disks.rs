//! Disks, partitions, RAID arrays and filesystems.

use std::collections::{HashMap, HashSet};

use super::{clean_path, unique};
use crate::document::{Report, quoted};
use crate::ignition::config::filled;
use crate::ignition::list;
use crate::ignition::schema::{Disk, Filesystem, Partition, Raid, Storage};

const LEVELS_WITHOUT_SPARES: [&str; 4] = ["linear", "raid0", "0", "stripe"];
const LEVELS_WITH_SPARES: [&str; 11] = [
    "raid1", "1", "mirror", "raid4", "4", "raid5", "5", "raid6", "6", "raid10", "10",
];

/// Each format with the bytes that its label may have.
const FORMATS: [(&str, usize); 6] = [
    ("ext4", 16),
    ("btrfs", 256),
    ("xfs", 12),
    ("swap", 15),
    ("vfat", 11),
    ("none", usize::MAX),
];

pub(super) fn check(storage: &Storage, report: &mut Report) {
    unique("disks", &storage.disks, report);
    unique("raid", &storage.raid, report);
    unique("filesystems", &storage.filesystems, report);
    report.each("disks", &storage.disks, |report, each| disk(each, report));
    report.each("raid", &storage.raid, |report, each| raid(each, report));
    let disks: HashMap<&str, &Disk> = list(&storage.disks)
        .iter()
        .map(|disk| (disk.device.as_str(), disk))
        .collect();
    report.each("filesystems", &storage.filesystems, |report, each| {
        filesystem(each, report);
        match disks.get(each.device.as_str()) {
            Some(disk) if !list(&disk.partitions).is_empty() => {
                report.warn(
                    "device",
                    "the filesystem will overwrite this disk's partitions",
                    "name one of the partitions",
                );
            }
            Some(disk) if disk.wipe_table == Some(true) && each.wipe_filesystem != Some(true) => {
                report.warn(
                    "device",
                    "the disk's `wipeTable` destroys this filesystem",
                    "set both or neither to wipe",
                );
            }
            _ => {}
        }
    });
}

fn disk(disk: &Disk, report: &mut Report) {
    clean_path("device", &disk.device, report);
    unique("partitions", &disk.partitions, report);
    report.each("partitions", &disk.partitions, |report, each| {
        partition(each, report)
    });

    let partitions = list(&disk.partitions);
    let mut labels = HashSet::new();
    if let Some(label) = partitions
        .iter()
        .filter_map(|each| each.label.as_deref())
        .find(|label| !labels.insert(*label))
    {
        report.error(
            "partitions",
            format!("two partitions have the label {}", quoted(label)),
            "rename one",
        );
    }
    let mut extents: Vec<(i64, i64)> = partitions.iter().filter_map(extent).collect();
    extents.sort_unstable();
    if let Some([(first, _), (second, _)]) = extents
        .array_windows()
        .find(|[(_, end), (start, _)]| start < end)
    {
        let message = format!("the partitions that start at {first} and {second} MiB overlap");
        report.error(
            "partitions",
            message,
            "move or shrink one; `startMiB: 0` takes the largest free space",
        );
    }
    let is_unnumbered = |each: &Partition| each.number.unwrap_or(0) == 0;
    if partitions.iter().any(is_unnumbered)
        && partitions
            .iter()
            .any(|each| each.should_exist == Some(false))
    {
        report.error(
            "partitions",
            "a partition is deleted while another has no number",
            "number them all",
        );
    }
}

/// From the first MiB to the one after the last, where both are known.
fn extent(partition: &Partition) -> Option<(i64, i64)> {
    let start = partition.start_mib.filter(|&start| start != 0)?;
    Some((start, start.saturating_add(partition.size_mib?.max(1))))
}

fn partition(partition: &Partition, report: &mut Report) {
    if partition.number.unwrap_or(0) == 0 && partition.label.is_none() {
        report.error(
            "",
            "the partition has neither a number nor a label",
            "give it one of them",
        );
    }
    if partition
        .label
        .as_ref()
        .is_some_and(|label| label.len() > 36 || label.contains(':'))
    {
        report.error(
            "label",
            "the label is too long or has a colon",
            "use at most 36 bytes, and no `:`",
        );
    }
    for (key, guid) in [
        ("guid", &partition.guid),
        ("typeGuid", &partition.type_guid),
    ] {
        if filled(guid).is_some_and(|guid| !is_guid(guid)) {
            report.error(
                key,
                "this is not a GUID",
                "write hex digits in groups of 8-4-4-4-12",
            );
        }
    }
    let has_guid = filled(&partition.guid)
        .or(filled(&partition.type_guid))
        .is_some();
    let is_described = has_guid
        || partition.label.is_some()
        || partition.start_mib.or(partition.size_mib).is_some();
    if partition.should_exist == Some(false) && is_described {
        report.error(
            "shouldExist",
            "a partition to delete has a label, GUID, start or size",
            "give its number alone",
        );
    }
}

fn is_guid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text
            .bytes()
            .all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

fn raid(raid: &Raid, report: &mut Report) {
    let level = raid.level.as_deref().unwrap_or_default();
    if LEVELS_WITHOUT_SPARES.contains(&level) {
        if raid.spares.unwrap_or(0) != 0 {
            report.error(
                "spares",
                format!("an array of level {level} cannot have spares"),
                "remove `spares`",
            );
        }
    } else if !LEVELS_WITH_SPARES.contains(&level) {
        let help = "use linear, raid0, raid1, raid4, raid5, raid6 or raid10";
        report.error(
            "level",
            format!("{} is not a RAID level", quoted(level)),
            help,
        );
    }
    if list(&raid.devices).is_empty() {
        report.error("devices", "the array has no devices", "list them");
    }
    unique("devices", &raid.devices, report);
    report.each("devices", &raid.devices, |report, device| {
        clean_path("", device, report)
    });
}

fn filesystem(filesystem: &Filesystem, report: &mut Report) {
    clean_path("device", &filesystem.device, report);
    if let Some(path) = filled(&filesystem.path) {
        clean_path("path", path, report);
    }
    let Some(format) = filled(&filesystem.format) else {
        let has_text = [&filesystem.path, &filesystem.label, &filesystem.uuid]
            .into_iter()
            .any(|text| filled(text).is_some());
        let has_options =
            !list(&filesystem.options).is_empty() || !list(&filesystem.mount_options).is_empty();
        if has_text || has_options || filesystem.wipe_filesystem == Some(true) {
            report.error(
                "format",
                "the filesystem has settings but no format",
                "add `format`, such as xfs",
            );
        }
        return;
    };
    match FORMATS.iter().find(|(known, _)| *known == format) {
        Some((_, longest))
            if filled(&filesystem.label).is_some_and(|label| label.len() > *longest) =>
        {
            report.error(
                "label",
                format!("the label is too long for {format}"),
                format!("use at most {longest} bytes"),
            );
        }
        Some(_) => {}
        None => {
            let help = "use ext4, btrfs, xfs, swap, vfat or none";
            report.error(
                "format",
                format!(
                    "Ignition cannot make a filesystem of format {}",
                    quoted(format)
                ),
                help,
            );
        }
    }
}
