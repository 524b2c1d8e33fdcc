//! Validates disks, partitions, RAID arrays and filesystems.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{check_clean_path, check_unique};
use crate::document::{Report, quoted, shown};
use crate::ignition::config::non_empty;
use crate::ignition::list;
use crate::ignition::schema::{Disk, Filesystem, Partition, Raid, Storage};

const LEVELS_WITHOUT_SPARES: [&str; 4] = ["linear", "raid0", "0", "stripe"];
const LEVELS_WITH_SPARES: [&str; 11] = [
    "raid1", "1", "mirror", "raid4", "4", "raid5", "5", "raid6", "6", "raid10", "10",
];

/// Each filesystem format, with the length of its longest label in bytes.
const FORMATS: [(&str, usize); 6] = [
    ("ext4", 16),
    ("btrfs", 256),
    ("xfs", 12),
    ("swap", 15),
    ("vfat", 11),
    ("none", usize::MAX),
];

pub(super) fn check(storage: &Storage, report: &mut Report) {
    check_unique("disks", &storage.disks, report);
    check_unique("raid", &storage.raid, report);
    check_unique("filesystems", &storage.filesystems, report);
    report.each("disks", &storage.disks, |report, disk| {
        check_disk(disk, report)
    });
    report.each("raid", &storage.raid, |report, raid| {
        check_raid(raid, report)
    });
    let disks: HashMap<&str, &Disk> = list(&storage.disks)
        .iter()
        .map(|disk| (disk.device.as_str(), disk))
        .collect();
    report.each("filesystems", &storage.filesystems, |report, filesystem| {
        check_filesystem(filesystem, report);
        if let Some(disk) = disks.get(filesystem.device.as_str()) {
            check_whole_disk_filesystem(filesystem, disk, report);
        }
    });
}

/// Checks a filesystem whose device is also listed under `disks`.
fn check_whole_disk_filesystem(filesystem: &Filesystem, disk: &Disk, report: &mut Report) {
    if !list(&disk.partitions).is_empty() {
        let message = "the filesystem will overwrite this disk's partitions";
        report.warn("device", message, "name one of the partitions");
    } else if disk.wipe_table == Some(true) && filesystem.wipe_filesystem != Some(true) {
        let message = "the disk's `wipeTable` destroys this filesystem";
        report.warn("device", message, "set both or neither to wipe");
    }
}

fn check_disk(disk: &Disk, report: &mut Report) {
    check_clean_path("device", &disk.device, report);
    check_unique("partitions", &disk.partitions, report);
    report.each("partitions", &disk.partitions, |report, partition| {
        check_partition(partition, report)
    });

    let partitions = list(&disk.partitions);
    if let Some(label) = find_duplicate_label(partitions) {
        let message = format!("two partitions have the label {}", quoted(label));
        report.error("partitions", message, "rename one");
    }
    check_overlaps(partitions, report);
    let deletes_any = partitions
        .iter()
        .any(|partition| partition.should_exist == Some(false));
    if deletes_any && !partitions.iter().all(has_number) {
        let message = "a partition is deleted while another has no number";
        report.error("partitions", message, "number them all");
    }
}

fn find_duplicate_label(partitions: &[Partition]) -> Option<&str> {
    let mut seen = HashSet::new();
    let mut labels = partitions
        .iter()
        .filter_map(|partition| partition.label.as_deref());
    labels.find(|label| !seen.insert(*label))
}

/// Reports the first two partitions that overlap.
fn check_overlaps(partitions: &[Partition], report: &mut Report) {
    let mut extents: Vec<Range<i64>> = partitions.iter().filter_map(extent).collect();
    extents.sort_unstable_by_key(|extent| (extent.start, extent.end));
    let overlap = extents
        .array_windows()
        .find(|[first, second]| second.start < first.end);
    if let Some([first, second]) = overlap {
        let message = format!(
            "the partitions that start at {} and {} MiB overlap",
            first.start, second.start
        );
        let help = "move or shrink one; `startMiB: 0` takes the largest free space";
        report.error("partitions", message, help);
    }
}

/// Returns the MiB that a partition covers, if its start and size are set.
fn extent(partition: &Partition) -> Option<Range<i64>> {
    let start = partition.start_mib.filter(|&start| start != 0)?;
    let size = partition.size_mib?.max(1);
    Some(start..start.saturating_add(size))
}

/// The number 0 stands for the next free one.
fn has_number(partition: &Partition) -> bool {
    partition.number.is_some_and(|number| number != 0)
}

fn check_partition(partition: &Partition, report: &mut Report) {
    if !has_number(partition) && partition.label.is_none() {
        report.error(
            "",
            "the partition has neither a number nor a label",
            "give it one of them",
        );
    }
    if let Some(label) = &partition.label
        && (label.len() > 36 || label.contains(':'))
    {
        report.error(
            "label",
            format!("the label {} is too long or has a colon", quoted(label)),
            "use at most 36 bytes, and no `:`",
        );
    }
    for (key, guid) in [
        ("guid", &partition.guid),
        ("typeGuid", &partition.type_guid),
    ] {
        if let Some(guid) = non_empty(guid)
            && !is_guid(guid)
        {
            report.error(
                key,
                format!("{} is not a GUID", shown(guid)),
                "write hex digits in groups of 8-4-4-4-12",
            );
        }
    }
    let has_guid = non_empty(&partition.guid)
        .or(non_empty(&partition.type_guid))
        .is_some();
    let has_details = has_guid
        || partition.label.is_some()
        || partition.start_mib.or(partition.size_mib).is_some();
    if partition.should_exist == Some(false) && has_details {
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

fn check_raid(raid: &Raid, report: &mut Report) {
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
    check_unique("devices", &raid.devices, report);
    report.each("devices", &raid.devices, |report, device| {
        check_clean_path("", device, report)
    });
}

fn check_filesystem(filesystem: &Filesystem, report: &mut Report) {
    check_clean_path("device", &filesystem.device, report);
    if let Some(path) = non_empty(&filesystem.path) {
        check_clean_path("path", path, report);
    }
    let Some(format) = non_empty(&filesystem.format) else {
        let has_text = [&filesystem.path, &filesystem.label, &filesystem.uuid]
            .into_iter()
            .any(|text| non_empty(text).is_some());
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
    let Some((_, longest_label)) = FORMATS.iter().find(|(known, _)| *known == format) else {
        let message = format!(
            "Ignition cannot make a filesystem of format {}",
            quoted(format)
        );
        let help = "use ext4, btrfs, xfs, swap, vfat or none";
        report.error("format", message, help);
        return;
    };
    if let Some(label) = non_empty(&filesystem.label)
        && label.len() > *longest_label
    {
        let message = format!("the label {} is too long for {format}", quoted(label));
        let help = format!("use at most {longest_label} bytes");
        report.error("label", message, help);
    }
}
