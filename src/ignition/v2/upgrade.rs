//! Translates the JSON of spec 2.2 into spec 3, and refuses whatever spec 3 cannot express.
//!
//! Every entry keeps its index, so that later findings point to the right line.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{drop_zero_values, items_mut, take};
use crate::document::{FieldPath, Report, Validated};
use crate::ignition::{Config, schema};

const REWRITE_HELP: &str = "rewrite this config in spec 3";

pub(in crate::ignition) fn upgrade(mut document: Validated, report: &mut Report) -> Validated {
    let config = &mut document.value;
    // This comes first, since `drop_zero_values` removes empty sources.
    report_empty_sources(config, report);
    drop_zero_values(config);

    if let Some(references) = config.pointer_mut("/ignition/config")
        && let Some(children) = take(references, "append")
    {
        references["merge"] = children;
    }
    if !items_mut(config, "/networkd/units").is_empty() {
        let field = FieldPath::new("networkd.units");
        let help = "write them as files below /etc/systemd/network";
        refuse(report, field, "spec 3 has no networkd units", help);
    }
    refuse_filesystems_and_partitions(config, report);
    upgrade_paths(config, report);
    upgrade_units(config);
    upgrade_users(config, report);
    document
}

/// Reports an error at `field`, which is relative to the config.
fn refuse(report: &mut Report, field: FieldPath, message: &str, help: &str) {
    let path = report.here.join(&field.0);
    let finding = report.error("", message, help);
    finding.path = path;
}

fn report_empty_sources(config: &mut Value, report: &mut Report) {
    for (index, file) in items_mut(config, "/storage/files").iter().enumerate() {
        if file["contents"]["source"] != "" {
            continue;
        }
        let files = report.here.clone().key("storage.files");
        let message = "the source is empty, as from a failed template";
        let finding = report.strict("", message, "for an empty file, write `data:,`");
        finding.path = files.index(index).key("contents.source");
    }
}

fn refuse_filesystems_and_partitions(config: &mut Value, report: &mut Report) {
    if let Some(storage) = config.get_mut("storage")
        && let Some(filesystems) = take(storage, "filesystems")
        && filesystems != json!([])
    {
        let field = FieldPath::new("storage.filesystems");
        let message = "spec 2 does not say where a filesystem is mounted";
        refuse(report, field, message, REWRITE_HELP);
    }
    for (index, disk) in items_mut(config, "/storage/disks").iter_mut().enumerate() {
        if let Some(partitions) = take(disk, "partitions")
            && partitions != json!([])
        {
            let field = FieldPath::new("storage.disks")
                .index(index)
                .key("partitions");
            let message = "spec 2 measures partitions in sectors, which spec 3 cannot";
            refuse(report, field, message, REWRITE_HELP);
        }
    }
}

/// Upgrades the files, directories and links, which must all be on the root filesystem.
fn upgrade_paths(config: &mut Value, report: &mut Report) {
    for list in ["files", "directories", "links"] {
        let entries = items_mut(config, &format!("/storage/{list}"));
        for (index, entry) in entries.iter_mut().enumerate() {
            let field = |key| FieldPath::new("storage").key(list).index(index).key(key);
            let filesystem = take(entry, "filesystem");
            if filesystem.is_none_or(|filesystem| filesystem != "root") {
                let message = "in spec 2, an entry needs `filesystem: root`";
                refuse(
                    report,
                    field("filesystem"),
                    message,
                    "add it, or use spec 3",
                );
            }
            if list != "files" {
                continue;
            }
            if entry.get("append").is_some() && entry["overwrite"] == true {
                let message = "a file cannot both append and overwrite";
                refuse(report, field("append"), message, "remove one of the two");
            }
            upgrade_file(entry);
        }
    }
}

/// In spec 2.2, `append` is a flag, a file with no source is empty, and files overwrite by default.
fn upgrade_file(file: &mut Value) {
    let mut contents = take(file, "contents").unwrap_or_else(|| json!({}));
    if contents.get("source").is_none() {
        contents["source"] = "data:,".into();
    }
    let appends = take(file, "append").is_some();
    if appends {
        file["append"] = json!([contents]);
        file["overwrite"] = false.into();
    } else {
        let overwrite = file["overwrite"].as_bool().unwrap_or(true);
        file["contents"] = contents;
        file["overwrite"] = overwrite.into();
    }
}

fn upgrade_units(config: &mut Value) {
    for unit in items_mut(config, "/systemd/units") {
        let has_enable = take(unit, "enable").is_some();
        if has_enable && unit.get("enabled").is_none() {
            unit["enabled"] = true.into();
        }
    }
}

fn upgrade_users(config: &mut Value, report: &mut Report) {
    for (index, user) in items_mut(config, "/passwd/users").iter_mut().enumerate() {
        if let Some(options) = take(user, "create")
            && options != json!({})
        {
            let field = FieldPath::new("passwd.users").index(index).key("create");
            let help = "move its fields up, beside `name`";
            refuse(report, field, "spec 3 has no `create`", help);
        }
    }
}

/// Prepares a config that was written in spec 2.2 to be merged over `parent`.
///
/// An appending file of spec 2.2 always has `overwrite: false`. That must not keep the parent's
/// contents for the same path from overwriting.
pub(in crate::ignition) fn adapt_for_merge(child: &Config, parent: &Config) -> schema::Config {
    let paths_with_contents: HashSet<&String> = parent
        .files()
        .iter()
        .filter(|file| file.contents.is_some())
        .map(|file| &file.path)
        .collect();
    let mut child = child.clone();
    for file in child.files_mut() {
        if file.contents.is_none() && paths_with_contents.contains(&file.path) {
            file.overwrite = None;
        }
    }
    child.schema
}
