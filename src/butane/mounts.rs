//! `with_mount_unit`. The unit's text is Butane's to the byte, since any other would cost a reboot.

use super::{Version, items};
use crate::document::{Data, Node, Report};

pub(super) fn add_units(config: &mut Node<'_>, version: Version, report: &mut Report) {
    let needs_network = |volume: &&mut Node<'_>| {
        volume
            .get("clevis")
            .and_then(|clevis| clevis.get("tang"))
            .is_some_and(|tang| !tang.is_blank())
    };
    let volumes = items(config, "storage", "luks")
        .iter_mut()
        .filter(needs_network);
    let remote: Vec<String> = volumes
        .filter_map(|volume| volume.get("name")?.text())
        .flat_map(|name| {
            [
                format!("/dev/mapper/{name}"),
                format!("/dev/disk/by-id/dm-name-{name}"),
            ]
        })
        .collect();
    let mut units = Vec::new();
    for (index, filesystem) in items(config, "storage", "filesystems")
        .iter_mut()
        .enumerate()
    {
        let Some(wish) = filesystem.take("with_mount_unit") else {
            continue;
        };
        let outcome = match wish.boolean() {
            Some(true) => unit_for(filesystem, &remote, version),
            Some(false) => continue,
            None => Err("expected true or false"),
        };
        match outcome {
            Ok(unit) => units.push((wish.line, unit)),
            Err(message) => {
                let place = report
                    .here
                    .clone()
                    .key("storage.filesystems")
                    .index(index)
                    .key("with_mount_unit");
                let finding = report.error("", message, "correct that, or write the unit yourself");
                finding.path = place;
                finding.line = Some(wish.line);
            }
        }
    }
    for (line, (name, contents)) in units {
        let is_it = |unit: &&mut Node<'_>| unit.get("name").and_then(Node::text) == Some(&name);
        if !items(config, "systemd", "units")
            .iter_mut()
            .any(|unit| is_it(&unit))
        {
            config.member("systemd").push(
                "units",
                Node::map(line, [("name", Node::of_text(line, name.clone()))]),
            );
        }
        if let Some(unit) = items(config, "systemd", "units").iter_mut().find(is_it) {
            unit.set_if_absent(
                "enabled",
                Node {
                    line,
                    data: Data::Boolean(true),
                },
            );
            unit.set_if_absent("contents", Node::of_text(line, contents));
        }
    }
}

/// Its name and its text.
fn unit_for(
    filesystem: &Node<'_>,
    remote: &[String],
    version: Version,
) -> Result<(String, String), &'static str> {
    let text = |key| filesystem.get(key).and_then(Node::text).unwrap_or_default();
    let device = text("device");
    let path = text("path");
    let format = text("format");
    let is_remote = format != "swap" && remote.iter().any(|known| known == device);
    let options = filesystem
        .get("mountOptions")
        .map_or(&[][..], Node::items)
        .iter()
        .filter_map(Node::text);
    let options: Vec<&str> = options.chain(is_remote.then_some("_netdev")).collect();
    let mut values = [device, path, format]
        .into_iter()
        .chain(options.iter().copied());
    if values.any(|value| value.contains(char::is_control) || value.ends_with('\\')) {
        return Err("a value with a control character or a final `\\` cannot go into a unit");
    }
    let setting = |key, value: &str| format!("{key}={}\n", value.replace('%', "%%"));
    let options = if options.is_empty() {
        String::new()
    } else {
        setting("Options", &options.join(","))
    };
    let (name, sections, target) = match format {
        "" => return Err("a mount unit needs the filesystem's `format`"),
        "swap" if version.level < 4 => return Err("a swap unit needs version 1.4.0, or 4.14.0"),
        "swap" => (
            escaped(device) + ".swap",
            format!("[Swap]\n{}", setting("What", device)),
            "swap",
        ),
        _ if path.is_empty() => return Err("a mount unit needs the filesystem's `path`"),
        _ if version.level >= 6
            && !["etc", "var"].contains(&path.split('/').nth(1).unwrap_or_default()) =>
        {
            return Err("only a path in /etc or /var can be mounted on");
        }
        _ => {
            let check = format!("systemd-fsck@{}.service", escaped(device));
            let mount = [
                setting("Where", path),
                setting("What", device),
                setting("Type", format),
            ]
            .concat();
            let sections = format!("[Unit]\nRequires={check}\nAfter={check}\n\n[Mount]\n{mount}");
            (
                escaped(path) + ".mount",
                sections,
                if is_remote { "remote-fs" } else { "local-fs" },
            )
        }
    };
    Ok((
        name,
        format!(
            "# Generated by Butane\n{sections}{options}\n[Install]\nRequiredBy={target}.target"
        ),
    ))
}

/// As `systemd-escape --path`.
fn escaped(path: &str) -> String {
    let plain = path
        .split('/')
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("/");
    let each = |(index, byte): (usize, u8)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        b':' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    if plain.is_empty() {
        "-".to_owned()
    } else {
        plain.bytes().enumerate().map(each).collect()
    }
}
