//! `storage.trees`: a local folder as files, links and directories.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use super::{Translator, items, keys, sugar};
use crate::document::{Data, Node, Report, quoted};
use crate::manifests::embedded::{Fault, unreadable};

/// Each with the level that added it.
const KEYS: [(&str, usize); 6] = [
    ("local", 1),
    ("path", 1),
    ("user", 7),
    ("group", 7),
    ("file_mode", 7),
    ("dir_mode", 7),
];
const LISTS: [&str; 3] = ["files", "links", "directories"];

/// By path, the list that has it and its place there.
type Taken = HashMap<String, (&'static str, usize)>;

impl Translator {
    pub(super) fn plant_trees<'a>(&mut self, config: &mut Node<'a>, report: &mut Report) {
        let Some(trees) = config
            .get_mut("storage")
            .and_then(|storage| storage.take("trees"))
        else {
            return;
        };
        if !matches!(trees.data, Data::List(_)) {
            report
                .error(
                    "storage.trees",
                    "expected a list",
                    "start each item with `- `",
                )
                .line = Some(trees.line);
        }
        let mut taken = Taken::new();
        for list in LISTS {
            let paths = items(config, "storage", list)
                .iter()
                .map(|item| item.get("path").and_then(Node::text));
            taken.extend(
                paths
                    .enumerate()
                    .filter_map(|(index, path)| Some((path?.to_owned(), (list, index)))),
            );
        }
        let here = report.here.clone();
        for (index, tree) in trees.items().iter().enumerate() {
            report.here = here.clone().key("storage.trees").index(index);
            let Some((local, path)) = self.ends_of(tree, report) else {
                continue;
            };
            if Path::new(local)
                .components()
                .all(|part| !matches!(part, Component::Normal(_)))
            {
                report
                    .error(
                        "local",
                        "this tree would hold the Butane file itself",
                        "give it a folder of its own",
                    )
                    .line = Some(tree.line);
                continue;
            }
            let planted = self
                .local
                .find(local)
                .and_then(|top| self.plant(config, tree, (top, path), &mut taken));
            if let Err((message, help)) = planted {
                report.error("local", message, help).line = Some(tree.line);
            }
        }
        report.here = here;
    }

    /// Where it is, and where it goes.
    fn ends_of<'n>(&self, tree: &'n Node<'_>, report: &mut Report) -> Option<(&'n str, &'n str)> {
        for (key, value) in tree.members() {
            match KEYS.into_iter().find(|(name, _)| name == key) {
                Some((name, level)) if level > self.version.level => {
                    let help = self.version.raise_to(level);
                    report
                        .error(name, format!("a tree has no `{key}` in this version"), help)
                        .line = Some(value.line);
                }
                Some(_) => {}
                None => keys::unknown(
                    key,
                    value,
                    KEYS.map(|(name, _)| name.to_owned()).into(),
                    report,
                ),
            }
        }
        let Some(local) = tree.get("local") else {
            report
                .error("local", "`local` is missing", "name the folder")
                .line = Some(tree.line);
            return None;
        };
        let path = tree
            .get("path")
            .map_or(Some("/"), |path| sugar::text("path", path, report));
        sugar::text("local", local, report).zip(path)
    }

    fn plant<'a>(
        &mut self,
        config: &mut Node<'a>,
        tree: &Node<'a>,
        (top, path): (PathBuf, &str),
        taken: &mut Taken,
    ) -> Result<(), Fault> {
        let mut branches = vec![(top, path.trim_end_matches('/').to_owned(), true)];
        while let Some((local, path, is_top)) = branches.pop() {
            let whole = Path::new(".").join(&local);
            let found = if is_top {
                fs::metadata(&whole)
            } else {
                fs::symlink_metadata(&whole)
            };
            let found = found.map_err(|error| unreadable(&local, &error))?;
            let named = |fault: &str| format!("{} {fault}", quoted(&local.to_string_lossy()));
            let mode = |key, usual: &str| {
                tree.get(key)
                    .cloned()
                    .unwrap_or_else(|| Node::of_text(tree.line, usual))
            };
            if found.is_dir() {
                if ["dir_mode", "user", "group"]
                    .iter()
                    .any(|key| tree.get(key).is_some())
                    && !path.is_empty()
                {
                    entry(config, tree, ("directories", &path), taken)?
                        .set("mode", mode("dir_mode", "0755"));
                }
                let names = fs::read_dir(&whole)
                    .and_then(|all| all.map(|it| Ok(it?.file_name())).collect());
                let mut names: Vec<std::ffi::OsString> =
                    names.map_err(|error| unreadable(&local, &error))?;
                names.sort();
                for name in names.iter().rev() {
                    let text = name
                        .to_str()
                        .ok_or_else(|| (named("holds a name that is not UTF-8"), "rename it"))?;
                    self.local.note(&local.join(name))?;
                    branches.push((local.join(name), format!("{path}/{text}"), false));
                }
            } else if is_top {
                return Err((
                    named("is not a folder"),
                    "one file goes in `files`, with `contents.local`",
                ));
            } else if found.is_symlink() {
                let target = fs::read_link(&local).map_err(|error| unreadable(&local, &error))?;
                let target = target
                    .to_str()
                    .ok_or_else(|| (named("leads to a name that is not UTF-8"), "rename it"))?;
                entry(config, tree, ("links", &path), taken)?
                    .set("target", Node::of_text(tree.line, target));
            } else {
                let bytes = self.local.read(&local)?;
                let file = entry(config, tree, ("files", &path), taken)?;
                self.fill(file.member("contents"), &bytes, tree.line);
                let usual = if found.permissions().mode() & 0o111 == 0 {
                    "0644"
                } else {
                    "0755"
                };
                file.set_if_absent("mode", mode("file_mode", usual));
            }
        }
        Ok(())
    }
}

/// A new entry, or one that the file has begun and left for the tree to complete.
fn entry<'n, 'a>(
    config: &'n mut Node<'a>,
    tree: &Node<'a>,
    (list, path): (&'static str, &str),
    taken: &mut Taken,
) -> Result<&'n mut Node<'a>, Fault> {
    let clash = || {
        (
            format!("the tree's {} is given already", quoted(path)),
            "keep one of the two",
        )
    };
    let is_new = !taken.contains_key(path);
    let count = items(config, "storage", list).len();
    if is_new {
        config.member("storage").push(
            list,
            Node::map(tree.line, [("path", Node::of_text(tree.line, path))]),
        );
    }
    let (its_list, index) = *taken.entry(path.to_owned()).or_insert((list, count));
    let is_open = |entry: &&mut Node<'_>| {
        let filling = entry
            .get("target")
            .or_else(|| entry.get("contents")?.get("source"));
        is_new || its_list == list && list != "directories" && filling.is_none_or(Node::is_blank)
    };
    let entry = items(config, "storage", list)
        .get_mut(index)
        .filter(is_open)
        .ok_or_else(clash)?;
    for key in ["user", "group"] {
        tree.get(key)
            .inspect(|owner| entry.set_if_absent(key, (*owner).clone()));
    }
    Ok(entry)
}
