//! Spec 3.0 into spec 2.2. The caller has checked that nothing in the config needs more.

use serde_json::{Value, json};

use super::{drop_zero_values, items_mut, take};

pub(in crate::ignition) fn down(mut config: Value) -> Value {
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
    let mut files = empty_dropins(&mut config);
    files.splice(
        0..0,
        items_mut(&mut config, "/storage/files")
            .iter_mut()
            .flat_map(|file| split(file.take())),
    );
    if !files.is_empty() {
        config["storage"]["files"] = files.into();
    }
    for directory in items_mut(&mut config, "/storage/directories") {
        write_out(directory, "mode", 0o755);
    }
    let mounts = filesystems(&mut config);
    for list in ["/storage/files", "/storage/directories", "/storage/links"] {
        items_mut(&mut config, list)
            .iter_mut()
            .for_each(|node| place(node, &mounts));
    }
    drop_zero_values(&mut config);
    config
}

/// Writes a default of spec 3 that spec 2.2 does not share.
fn write_out(entry: &mut Value, key: &str, default: impl Into<Value>) {
    if entry.get(key).is_none() {
        entry[key] = default.into();
    }
}

/// One entry for the contents, then one for each appended part.
fn split(mut file: Value) -> Vec<Value> {
    write_out(&mut file, "mode", 0o644);
    write_out(&mut file, "overwrite", false);
    let contents = take(&mut file, "contents").filter(|contents| contents.get("source").is_some());
    let mut parts = match take(&mut file, "append") {
        Some(Value::Array(parts)) => parts,
        _ => Vec::new(),
    };
    if contents.is_none() && parts.is_empty() {
        // Appending nothing makes the file if it is missing and keeps it otherwise, as spec 3 does here.
        parts.push(json!({"source": "data:,"}));
    }
    let entry = |contents| {
        let mut entry = file.clone();
        entry["contents"] = contents;
        entry
    };
    let appending = parts.into_iter().map(entry).map(|mut entry| {
        entry["append"] = true.into();
        entry["overwrite"] = false.into();
        entry
    });
    contents.map(entry).into_iter().chain(appending).collect()
}

/// Spec 2.2 skips an empty drop-in, which is there to cancel a vendor's. A file has the same effect.
fn empty_dropins(config: &mut Value) -> Vec<Value> {
    let mut files = Vec::new();
    for unit in items_mut(config, "/systemd/units").iter() {
        for dropin in unit["dropins"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|dropin| dropin["contents"] == "")
        {
            let [unit, dropin] =
                [unit, dropin].map(|entry| entry["name"].as_str().unwrap_or_default());
            let path = format!("/etc/systemd/system/{unit}.d/{dropin}");
            files.push(json!({"path": path, "mode": 0o644, "overwrite": true, "contents": {"source": "data:,"}}));
        }
    }
    files
}

/// Names each filesystem after its mount point, and returns those, the deepest first.
fn filesystems(config: &mut Value) -> Vec<String> {
    let mut mounts = Vec::new();
    let mut unmounted = 0;
    for filesystem in items_mut(config, "/storage/filesystems") {
        let name = match take(filesystem, "path") {
            Some(Value::String(path)) if !path.is_empty() => mounts.push_mut(path).clone(),
            _ => {
                unmounted += 1;
                unmounted.to_string()
            }
        };
        *filesystem = json!({"name": name, "mount": filesystem.take()});
    }
    mounts.sort_by_key(|mount| std::cmp::Reverse(mount.len()));
    mounts
}

/// Makes the node's path relative to the filesystem that holds it.
fn place(node: &mut Value, mounts: &[String]) {
    let path = node["path"].as_str().unwrap_or_default().to_owned();
    let holder = mounts
        .iter()
        .find_map(|mount| match path.strip_prefix(mount.as_str())? {
            "" => Some((mount.as_str(), "/")),
            rest => rest.starts_with('/').then_some((mount.as_str(), rest)),
        });
    let (filesystem, path) = holder.unwrap_or(("root", &path));
    node["filesystem"] = filesystem.into();
    node["path"] = path.into();
}
