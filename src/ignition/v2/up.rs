//! Spec 2.2 into spec 3, entry for entry. What spec 3 cannot say is refused.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{drop_zero_values, items_mut, take};
use crate::document::{Conformed, FieldPath, Report};
use crate::ignition::{Config, schema};

const REWRITE: &str = "rewrite this config in spec 3";

pub(in crate::ignition) fn up(mut conformed: Conformed, report: &mut Report) -> Conformed {
    let config = &mut conformed.value;
    for (index, file) in items_mut(config, "/storage/files").iter().enumerate() {
        if file["contents"]["source"] == "" {
            let field = report
                .here
                .clone()
                .key("storage.files")
                .index(index)
                .key("contents.source");
            report
                .strict(
                    "",
                    "the source is empty, as from a failed template",
                    "for an empty file, write `data:,`",
                )
                .path = field;
        }
    }
    drop_zero_values(config);
    let here = report.here.clone();
    let mut refuse = |field: FieldPath, message: &str, help: &str| {
        report.error("", message, help).path = here.join(&field.0);
    };

    if let Some(references) = config.pointer_mut("/ignition/config")
        && let Some(children) = take(references, "append")
    {
        references["merge"] = children;
    }
    if !items_mut(config, "/networkd/units").is_empty() {
        let help = "write them as files below /etc/systemd/network";
        refuse(
            FieldPath::of("networkd.units"),
            "spec 3 has no networkd units",
            help,
        );
    }
    if config
        .get_mut("storage")
        .and_then(|storage| take(storage, "filesystems"))
        .is_some_and(|all| all != json!([]))
    {
        refuse(
            FieldPath::of("storage.filesystems"),
            "spec 2 does not say where a filesystem is mounted",
            REWRITE,
        );
    }
    for (index, disk) in items_mut(config, "/storage/disks").iter_mut().enumerate() {
        if take(disk, "partitions").is_some_and(|all| all != json!([])) {
            let field = FieldPath::of("storage.disks")
                .index(index)
                .key("partitions");
            refuse(
                field,
                "spec 2 measures partitions in sectors, which spec 3 cannot",
                REWRITE,
            );
        }
    }
    for list in ["files", "directories", "links"] {
        for (index, node) in items_mut(config, &format!("/storage/{list}"))
            .iter_mut()
            .enumerate()
        {
            let field = |key| FieldPath::of("storage").key(list).index(index).key(key);
            if take(node, "filesystem").is_none_or(|filesystem| filesystem != "root") {
                refuse(
                    field("filesystem"),
                    "in spec 2, an entry needs `filesystem: root`",
                    "add it, or use spec 3",
                );
            }
            if list == "files" && !file(node) {
                refuse(
                    field("append"),
                    "a file cannot both append and overwrite",
                    "remove one of the two",
                );
            }
        }
    }
    for unit in items_mut(config, "/systemd/units") {
        if take(unit, "enable").is_some() && unit.get("enabled").is_none() {
            unit["enabled"] = true.into();
        }
    }
    for (index, user) in items_mut(config, "/passwd/users").iter_mut().enumerate() {
        if take(user, "create").is_some_and(|options| options != json!({})) {
            let field = FieldPath::of("passwd.users").index(index).key("create");
            refuse(
                field,
                "spec 3 has no `create`",
                "move its fields up, beside `name`",
            );
        }
    }
    conformed
}

/// False if the entry contradicts itself.
fn file(file: &mut Value) -> bool {
    let mut contents = take(file, "contents").unwrap_or_else(|| json!({}));
    if contents.get("source").is_none() {
        contents["source"] = "data:,".into();
    }
    let overwrite = file["overwrite"].as_bool();
    if take(file, "append").is_some() {
        file["append"] = json!([contents]);
        file["overwrite"] = false.into();
        return overwrite != Some(true);
    }
    file["contents"] = contents;
    file["overwrite"] = overwrite.unwrap_or(true).into();
    true
}

/// An appending entry of spec 2.2 cannot overwrite, which must not stop its parent's contents from doing so.
pub(in crate::ignition) fn as_child_of(child: &Config, parent: &Config) -> schema::Config {
    let written: HashSet<&String> = parent
        .files()
        .iter()
        .filter(|file| file.contents.is_some())
        .map(|file| &file.path)
        .collect();
    let mut child = child.clone();
    for file in child
        .files_mut()
        .iter_mut()
        .filter(|file| file.contents.is_none() && written.contains(&file.path))
    {
        file.overwrite = None;
    }
    child.schema
}
