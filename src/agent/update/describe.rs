//! An update's steps in words. A dry run and a real one print the same.

use std::collections::{BTreeMap, BTreeSet};

use crate::agent::os::{command, split};
use crate::agent::state::{AccountLine, FsEntry, ManagedPath, Step};
use crate::model::UnitJob;

/// `held` is what the machine holds afterwards. No contents appear, and no kernel argument's value.
pub(crate) fn in_words(
    steps: &BTreeMap<String, Step>,
    held: &BTreeMap<String, ManagedPath>,
    lines: &[AccountLine],
    commands: &[Vec<String>],
    jobs: &[UnitJob],
) -> Vec<String> {
    let (removals, others): (Vec<_>, Vec<_>) = steps
        .iter()
        .partition(|(_, step)| step.after == FsEntry::Absent);
    let of_path = |(path, Step { before, after }): (&String, &Step)| {
        let is_held = held.contains_key(path);
        let path = path.escape_debug();
        match (before, after) {
            (_, FsEntry::Absent) => format!("remove {path}"),
            _ if !is_held => format!("restore {path}"),
            (FsEntry::Directory(_), FsEntry::Directory(_)) => {
                format!("set the mode and owner of {path}")
            }
            (FsEntry::File { sha256: old, .. }, FsEntry::File { sha256: new, .. })
                if old == new =>
            {
                format!("set the mode and owner of {path}")
            }
            (_, FsEntry::Directory(_)) => format!("make the directory {path}"),
            (_, FsEntry::Link { target, .. } | FsEntry::Hard(target)) => {
                format!("link {path} to {}", target.escape_debug())
            }
            _ => format!("write {path}"),
        }
    };
    let mut seen = BTreeSet::new();
    let mut by_weight: Vec<&AccountLine> = lines.iter().collect();
    by_weight.sort_by_key(|line| !matches!(split(&line.file).1, "passwd" | "group"));
    let of_line = |line: &AccountLine| {
        let kind = if matches!(split(&line.file).1, "group" | "gshadow") {
            "group"
        } else {
            "user"
        };
        let verb = match (&line.before, &line.after) {
            (None, Some(_)) => "add",
            (_, None) => "remove",
            _ => "change",
        };
        seen.insert((kind, line.name.clone()))
            .then(|| format!("{verb} the {kind} {}", line.name.escape_debug()))
    };
    let mut words: Vec<String> = removals.into_iter().rev().map(of_path).collect();
    words.extend(by_weight.into_iter().filter_map(of_line));
    words.extend(others.into_iter().map(of_path));
    words.extend(
        commands
            .iter()
            .map(|command| format!("run {}", command::title(command))),
    );
    words.extend(jobs.iter().map(UnitJob::to_string));
    words
}
