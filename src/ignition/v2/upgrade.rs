//! Translates the JSON of spec 2 into spec 3, and refuses whatever spec 3 cannot express.
//!
//! Every entry keeps its index, so that later findings point to the right line.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{disks, drop_zero_values, items_mut, refuse, take};
use crate::document::{FieldPath, Report, Validated};
use crate::ignition::{Config, Spec, data_url, schema};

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
    upgrade_networkd_units(config, report);
    disks::upgrade_partitions(config, report);
    disks::upgrade_filesystems(config, report);
    upgrade_paths(config, report);
    upgrade_units(config);
    upgrade_users(config);
    document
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

/// Adds a file for each networkd unit and drop-in that has contents.
fn upgrade_networkd_units(config: &mut Value, report: &mut Report) {
    let mut files = Vec::new();
    for (index, unit) in items_mut(config, "/networkd/units").iter().enumerate() {
        let unit_name = unit["name"].as_str().unwrap_or_default();
        let mut parts = vec![(String::new(), unit)];
        for dropin in unit["dropins"].as_array().into_iter().flatten() {
            parts.push((format!("{unit_name}.d/"), dropin));
        }
        for (folder, part) in parts {
            let name = part["name"].as_str().unwrap_or_default();
            if name.contains('/') {
                let field = FieldPath::new("networkd.units").index(index);
                refuse(
                    report,
                    field,
                    "a name here contains `/`",
                    "give a file's name",
                );
            } else if let Some(text) = part["contents"].as_str() {
                files.push(json!({
                    "filesystem": "root",
                    "path": format!("/etc/systemd/network/{folder}{name}"),
                    "mode": 0o644,
                    "contents": {"source": data_url::encode(text.as_bytes())},
                }));
            }
        }
    }
    take(config, "networkd");
    if files.is_empty() {
        return;
    }
    match &mut config["storage"]["files"] {
        Value::Array(written) => written.extend(files),
        missing => *missing = files.into(),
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
                    "write that, or use spec 3, which says where other filesystems are mounted",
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

/// Moves the fields in a user's `create` up, beside its name.
fn upgrade_users(config: &mut Value) {
    for user in items_mut(config, "/passwd/users") {
        if let Some(Value::Object(fields)) = take(user, "create") {
            for (key, value) in fields {
                user[key] = value;
            }
        }
    }
}

/// Whether `adapt_for_merge` may change the config.
pub(in crate::ignition) fn needs_adapting(child: &Config) -> bool {
    child.source_spec == Spec::V2_2 && child.files().iter().any(|file| file.contents.is_none())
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
