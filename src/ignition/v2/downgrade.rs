//! Translates the JSON of spec 3.0 into spec 2.2.
//!
//! In spec 2.2 every path is relative to a named filesystem, appending takes a file entry of its
//! own, and some defaults differ.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::{drop_zero_values, items_mut, take};
use crate::ignition::UNIT_DIRECTORY;

/// Translates a config. The caller has checked that spec 2.2 can express all of it.
pub(in crate::ignition) fn downgrade(mut config: Value) -> Value {
    if let Some(references) = config.pointer_mut("/ignition/config")
        && let Some(children) = take(references, "merge")
    {
        references["append"] = children;
    }
    for disk in items_mut(&mut config, "/storage/disks") {
        for partition in items_mut(disk, "/partitions") {
            take(partition, "shouldExist");
        }
    }

    let mut files = Vec::new();
    for file in items_mut(&mut config, "/storage/files") {
        files.extend(split_file(file.take()));
    }
    files.extend(files_for_empty_dropins(&config));
    if !files.is_empty() {
        config["storage"]["files"] = files.into();
    }
    for directory in items_mut(&mut config, "/storage/directories") {
        set_default(directory, "mode", 0o755);
    }

    let mount_points = name_filesystems(&mut config);
    for list in ["/storage/files", "/storage/directories", "/storage/links"] {
        for entry in items_mut(&mut config, list) {
            assign_filesystem(entry, &mount_points);
        }
    }
    drop_zero_values(&mut config);
    config
}

/// Sets an unset field to its default in spec 3, which spec 2.2 does not share.
fn set_default(entry: &mut Value, key: &str, default: impl Into<Value>) {
    if entry.get(key).is_none() {
        entry[key] = default.into();
    }
}

/// Splits a file into one entry for its contents, and then one for each appended part.
fn split_file(mut file: Value) -> Vec<Value> {
    set_default(&mut file, "mode", 0o644);
    set_default(&mut file, "overwrite", false);
    let contents = take(&mut file, "contents").filter(|contents| contents.get("source").is_some());
    let mut appended = match take(&mut file, "append") {
        Some(Value::Array(parts)) => parts,
        _ => Vec::new(),
    };
    if contents.is_none() && appended.is_empty() {
        // Appending nothing creates a missing file and keeps an existing one, as spec 3 does here.
        appended.push(json!({"source": "data:,"}));
    }

    let mut entries = Vec::new();
    if let Some(contents) = contents {
        let mut entry = file.clone();
        entry["contents"] = contents;
        entries.push(entry);
    }
    for part in appended {
        let mut entry = file.clone();
        entry["contents"] = part;
        entry["append"] = true.into();
        entry["overwrite"] = false.into();
        entries.push(entry);
    }
    entries
}

/// Returns an empty file for each empty drop-in.
///
/// An empty drop-in cancels a vendor's drop-in. Spec 2.2 skips it, but a file has the same effect.
fn files_for_empty_dropins(config: &Value) -> Vec<Value> {
    let mut files = Vec::new();
    for unit in config["systemd"]["units"].as_array().into_iter().flatten() {
        for dropin in unit["dropins"].as_array().into_iter().flatten() {
            if dropin["contents"] != "" {
                continue;
            }
            let unit_name = unit["name"].as_str().unwrap_or_default();
            let dropin_name = dropin["name"].as_str().unwrap_or_default();
            files.push(json!({
                "path": format!("{UNIT_DIRECTORY}/{unit_name}.d/{dropin_name}"),
                "mode": 0o644,
                "overwrite": true,
                "contents": {"source": "data:,"},
            }));
        }
    }
    files
}

/// Names each filesystem after its mount point, or numbers it if it has none.
///
/// Returns the mount points, the longest first.
fn name_filesystems(config: &mut Value) -> Vec<String> {
    let mut mount_points = Vec::new();
    let mut unmounted = 0;
    for filesystem in items_mut(config, "/storage/filesystems") {
        let name = match take(filesystem, "path") {
            Some(Value::String(path)) if !path.is_empty() => {
                mount_points.push(path.clone());
                path
            }
            _ => {
                unmounted += 1;
                unmounted.to_string()
            }
        };
        *filesystem = json!({"name": name, "mount": filesystem.take()});
    }
    mount_points.sort_by_key(|mount_point| Reverse(mount_point.len()));
    mount_points
}

/// Sets an entry's `filesystem` to the one that contains it, and makes its path relative to that.
fn assign_filesystem(entry: &mut Value, mount_points: &[String]) {
    let path = entry["path"].as_str().unwrap_or_default().to_owned();
    let (filesystem, relative_path) = split_at_mount_point(&path, mount_points);
    entry["filesystem"] = filesystem.into();
    entry["path"] = relative_path.into();
}

fn split_at_mount_point<'a>(path: &'a str, mount_points: &'a [String]) -> (&'a str, &'a str) {
    for mount_point in mount_points {
        match path.strip_prefix(mount_point.as_str()) {
            Some("") => return (mount_point, "/"),
            Some(rest) if rest.starts_with('/') => return (mount_point, rest),
            _ => {}
        }
    }
    ("root", path)
}
