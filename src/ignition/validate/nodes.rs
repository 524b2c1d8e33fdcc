//! Files, directories and links: each alone, and against one another and the units' files.

use std::borrow::Cow;
use std::collections::HashMap;

use super::{Keys, Seen, clean_path};
use crate::document::{FieldPath, Report, quoted};
use crate::ignition::config::filled;
use crate::ignition::schema::{Link, NodeGroup, NodeUser, Storage};
use crate::ignition::{Config, UNIT_DIRECTORY, list};

pub(super) fn check(config: &Config, report: &mut Report) {
    report.field("storage", &config.schema.storage, |report, storage| {
        each_alone(storage, report)
    });
    together(config, report);
}

fn each_alone(storage: &Storage, report: &mut Report) {
    let mut paths = Seen::default();
    paths.add("files", &storage.files, Keys::Shown, report);
    paths.add("directories", &storage.directories, Keys::Shown, report);
    paths.add("links", &storage.links, Keys::Shown, report);
    report.each("files", &storage.files, |report, file| {
        node(&file.path, &file.user, &file.group, report);
        not_the_root(&file.path, report);
        if file.overwrite == Some(true)
            && file
                .contents
                .as_ref()
                .is_none_or(|contents| contents.source.is_none())
        {
            let help = "give `contents.source` (`data:,` for an empty file), or remove `overwrite`";
            report.error(
                "overwrite",
                "a file can overwrite only if it has contents",
                help,
            );
        }
    });
    report.each("directories", &storage.directories, |report, directory| {
        node(&directory.path, &directory.user, &directory.group, report);
    });
    report.each("links", &storage.links, |report, link| {
        node(&link.path, &link.user, &link.group, report);
        not_the_root(&link.path, report);
        if filled(&link.target).is_none() {
            report.error("target", "the link has no target", "add `target`");
        }
        let has_user = link
            .user
            .as_ref()
            .is_some_and(|user| user.id.is_some() || filled(&user.name).is_some());
        let has_group = link
            .group
            .as_ref()
            .is_some_and(|group| group.id.is_some() || filled(&group.name).is_some());
        if link.hard == Some(true) && (has_user || has_group) {
            report.warn(
                "",
                "the owner of a hard link is ignored",
                "set it on the link's target",
            );
        }
    });
}

fn node(path: &str, user: &Option<NodeUser>, group: &Option<NodeGroup>, report: &mut Report) {
    clean_path("path", path, report);
    let user = user.as_ref().map(|user| ("user", user.id, &user.name));
    let group = group.as_ref().map(|group| ("group", group.id, &group.name));
    for (key, id, name) in user.into_iter().chain(group) {
        if id.is_some() && filled(name).is_some() {
            report.error(
                key,
                format!("the {key} has both an id and a name"),
                "give one of the two, in every config that sets this path",
            );
        }
    }
}

fn not_the_root(path: &str, report: &mut Report) {
    if path == "/" {
        report.strict(
            "path",
            "only a directory can be at `/`",
            "add the file's name",
        );
    }
}

/// What the config puts at a path, by its index in its list.
#[derive(Clone, Copy)]
enum Occupant {
    File(usize),
    Directory(usize),
    Link(usize),
    Unit(usize),
    Dropin(usize, usize),
}

impl Occupant {
    fn field(self) -> FieldPath {
        match self {
            Self::File(index) => FieldPath::of("storage.files").index(index).key("path"),
            Self::Directory(index) => FieldPath::of("storage.directories")
                .index(index)
                .key("path"),
            Self::Link(index) => FieldPath::of("storage.links").index(index).key("path"),
            Self::Unit(index) => FieldPath::of("systemd.units").index(index),
            Self::Dropin(unit, index) => FieldPath::of("systemd.units")
                .index(unit)
                .key("dropins")
                .index(index),
        }
    }

    fn is_systemd(self) -> bool {
        matches!(self, Self::Unit(_) | Self::Dropin(..))
    }
}

fn occupants(config: &Config) -> Vec<(Cow<'_, str>, Occupant)> {
    let mut all: Vec<(Cow<'_, str>, Occupant)> = Vec::new();
    for (index, unit) in config.units().iter().enumerate() {
        if filled(&unit.contents).is_some() {
            all.push((
                format!("{UNIT_DIRECTORY}/{}", unit.name).into(),
                Occupant::Unit(index),
            ));
        }
        for (position, dropin) in list(&unit.dropins).iter().enumerate() {
            if filled(&dropin.contents).is_some() {
                let path = format!("{UNIT_DIRECTORY}/{}.d/{}", unit.name, dropin.name);
                all.push((path.into(), Occupant::Dropin(index, position)));
            }
        }
    }
    all.extend(
        config
            .files()
            .iter()
            .enumerate()
            .map(|(index, file)| (Cow::from(&file.path), Occupant::File(index))),
    );
    let directories = config.directories().iter().enumerate();
    all.extend(
        directories
            .map(|(index, directory)| (Cow::from(&directory.path), Occupant::Directory(index))),
    );
    all.extend(
        config
            .links()
            .iter()
            .enumerate()
            .map(|(index, link)| (Cow::from(&link.path), Occupant::Link(index))),
    );
    all
}

fn together(config: &Config, report: &mut Report) {
    use crate::document::Level::{Error, Strict};
    let all = occupants(config);
    let by_path: HashMap<&str, Occupant> = all
        .iter()
        .rev()
        .map(|(path, occupant)| (&**path, *occupant))
        .collect();
    let here = report.here.clone();
    for (path, occupant) in &all {
        let mut clash = |level, other: Occupant, message: String, help: &str| {
            let finding = report.add(level, "", message, help);
            finding.path = here.join(&occupant.field().0);
            finding.other = Some(here.join(&other.field().0));
        };
        if let Some(&other) = by_path
            .get(&**path)
            .filter(|other| other.is_systemd() && !occupant.is_systemd())
        {
            let message = format!("{} is also written as a unit or drop-in", quoted(path));
            clash(
                Error,
                other,
                message,
                "keep the one under `systemd`, and remove this one",
            );
        }
        // A path past Linux's limit has its own finding, and would make this search slow.
        let mut parents = (1..path.len().min(4096))
            .filter(|&end| path.as_bytes()[end] == b'/')
            .map(|end| &path[..end]);
        let blocker = parents.find_map(|parent| match by_path.get(parent)? {
            Occupant::Directory(_) => None,
            Occupant::Link(_) if occupant.is_systemd() => None,
            other => Some((parent, *other)),
        });
        match blocker {
            Some((parent, other @ Occupant::Link(_))) => {
                let message = format!("{} is below the link {}", quoted(path), quoted(parent));
                clash(
                    Error,
                    other,
                    message,
                    "give the path that the link leads to",
                );
            }
            Some((parent, other)) => {
                let message = format!("{} is below the file {}", quoted(path), quoted(parent));
                clash(
                    Strict,
                    other,
                    message,
                    "a file cannot hold other entries; move one of the two",
                );
            }
            None => {}
        }
        if let Occupant::Link(index) = occupant
            && let Some(target) = hard_target(&config.links()[*index])
            && let Some(&other @ Occupant::Directory(_)) = by_path.get(target.as_str())
        {
            let message = format!("the hard link {} leads to a directory", quoted(path));
            clash(Error, other, message, "make it a symbolic link");
        }
    }
}

/// Where Ignition's validator takes a hard link to lead: a relative target is joined onto the link's own path.
fn hard_target(link: &Link) -> Option<String> {
    let target = filled(&link.target).filter(|_| link.hard == Some(true))?;
    let start = if target.starts_with('/') {
        ""
    } else {
        &link.path
    };
    let mut parts = Vec::new();
    for part in start.split('/').chain(target.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    Some(format!("/{}", parts.join("/")))
}
