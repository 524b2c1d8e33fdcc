//! Puts a set of paths and account lines into a given state, from whatever state they are in.
//!
//! So the same call does an update, finishes it after a crash, and undoes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::root::{Root, failure, join, split};
use super::write::{Filling, TEMPORARY};
use super::{Store, selinux};
use crate::agent::state::{AccountLine, FsEntry, Permissions, Step};
use crate::document::quoted;

/// As long as the shadow tools wait for it.
const ACCOUNTS_LOCK: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum Side {
    Before,
    After,
}

pub(in crate::agent) fn to(
    side: Side,
    root: &Root,
    store: &Store,
    steps: &BTreeMap<String, Step>,
    lines: &[AccountLine],
) -> Result<()> {
    let nodes = || {
        steps.iter().map(|(path, step)| {
            (
                path.as_str(),
                if side == Side::After {
                    &step.after
                } else {
                    &step.before
                },
            )
        })
    };
    let files = lines
        .iter()
        .map(|line| line.file.as_str())
        .collect::<BTreeSet<_>>();
    let paths = || {
        steps
            .keys()
            .map(String::as_str)
            .chain(files.iter().copied())
    };
    let directories: BTreeSet<&str> = paths().map(|path| split(path).0).collect();
    // Going back, one path that cannot be had must not keep the others from being restored.
    let mut first_fault = Ok(());
    let mut note = |outcome: Result<()>| match side {
        Side::After => outcome,
        Side::Before => {
            first_fault = std::mem::replace(&mut first_fault, Ok(())).and(outcome);
            Ok(())
        }
    };
    for directory in &directories {
        let leftover = join(directory, TEMPORARY);
        note(
            root.stat(&leftover)
                .and_then(|found| found.map_or(Ok(()), |_| root.remove(&leftover).map(drop))),
        )?;
    }
    for (path, node) in nodes().rev() {
        note(clear(root, path, node))?;
    }
    for file in &files {
        note(edit_lines(root, file, lines, side))?;
    }
    let (hard, others): (Vec<_>, Vec<_>) =
        nodes().partition(|(_, node)| matches!(node, FsEntry::Hard(_)));
    for (path, node) in others.into_iter().chain(hard) {
        let Step { before, after } = &steps[path];
        let is_still_linked = [before, after]
            .into_iter()
            .any(|other| matches!(other, FsEntry::Hard(target) if other != node && root.is_same_file(path, target)));
        note(put(root, store, path, node, is_still_linked))?;
    }
    note(selinux::relabel(root, paths()))?;
    for directory in directories {
        note(root.sync(directory))?;
    }
    first_fault
}

/// Removes what a rename cannot replace.
fn clear(root: &Root, path: &str, node: &FsEntry) -> Result<()> {
    let Some(stat) = root.stat(path)? else {
        return Ok(());
    };
    let is_in_the_way = fs::FileType::from_raw_mode(stat.st_mode).is_dir() != node.is_directory();
    if (*node == FsEntry::Absent || is_in_the_way)
        && !root.remove(path)?
        && *node != FsEntry::Absent
    {
        // It was empty, or ours, when the update was planned.
        root.move_aside(path)?;
    }
    Ok(())
}

fn put(
    root: &Root,
    store: &Store,
    path: &str,
    node: &FsEntry,
    is_still_linked: bool,
) -> Result<()> {
    let found = if matches!(node, FsEntry::File { sha256: None, .. }) {
        root.outline(path)?
    } else {
        root.node(path)?
    };
    match node {
        _ if found.satisfies(node) && !is_still_linked => Ok(()),
        FsEntry::Absent | FsEntry::Special => Ok(()),
        FsEntry::Directory(access) => root
            .ensure_directory(path, 0o700)
            .and_then(|_| root.set_access(path, *access)),
        FsEntry::Link { target, access } => root.link(path, target, *access),
        FsEntry::Hard(target) if root.is_same_file(path, target) => Ok(()),
        FsEntry::Hard(target) => root.hard_link(path, target),
        FsEntry::File {
            sha256: None,
            access,
            ..
        } if matches!(found, FsEntry::File { .. }) => root.set_access(path, *access),
        FsEntry::File {
            sha256: None,
            access,
            attributes,
        } => root.write(
            path,
            Filling {
                contents: &mut std::io::empty(),
                sha256: None,
                access: *access,
                attributes,
            },
        ),
        FsEntry::File {
            sha256: Some(sha256),
            access,
            attributes,
        } => {
            let contents = &mut store
                .open(sha256)
                .with_context(|| format!("cannot write {}", quoted(path)))?;
            let written = root.write(
                path,
                Filling {
                    contents,
                    sha256: Some(sha256),
                    access: *access,
                    attributes,
                },
            );
            written.inspect_err(|_| store.discard_if_damaged(sha256))
        }
    }
}

/// Other lines keep their bytes, whoever has written them since the update was planned.
fn edit_lines(root: &Root, file: &str, lines: &[AccountLine], side: Side) -> Result<()> {
    let _lock = root.is_running().then(|| lock_accounts(root)).transpose()?;
    let old = root.bytes(file)?.unwrap_or_default();
    let mut rows: Vec<&[u8]> = old
        .split_inclusive(|byte| *byte == b'\n')
        .map(|row| row.strip_suffix(b"\n").unwrap_or(row))
        .collect();
    for AccountLine {
        name,
        before,
        after,
        ..
    } in lines.iter().filter(|line| line.file == file)
    {
        let place = rows
            .iter()
            .position(|row| row.split(|byte| *byte == b':').next() == Some(name.as_bytes()));
        match (place, if side == Side::After { after } else { before }) {
            (Some(place), Some(line)) => rows[place] = line.as_bytes(),
            (Some(place), None) => _ = rows.remove(place),
            (None, line) => rows.extend(line.as_deref().map(str::as_bytes)),
        }
    }
    let new: Vec<u8> = rows
        .iter()
        .flat_map(|row| [*row, b"\n"])
        .flatten()
        .copied()
        .collect();
    let is_optional = ["passwd", "group", "shadow"]
        .iter()
        .all(|name| *name != split(file).1);
    let (access, attributes) = match root.node(file)? {
        _ if new == old => return Ok(()),
        // Only a root that had no such file can be left with no account in it.
        _ if new.is_empty() && !is_optional => return root.remove(file).map(drop),
        FsEntry::File {
            access, attributes, ..
        } => (access, attributes),
        _ => (
            Permissions::roots(if file.ends_with("shadow") {
                0o600
            } else {
                0o644
            }),
            BTreeMap::new(),
        ),
    };
    root.write(
        file,
        Filling {
            contents: &mut new.as_slice(),
            sha256: None,
            access,
            attributes: &attributes,
        },
    )
}

/// The lock of `lckpwdf(3)`, which passwd, useradd and systemd-sysusers take too.
fn lock_accounts(root: &Root) -> Result<impl Sized> {
    let path = root.resolve("/etc/.pwd.lock")?;
    let deadline = Instant::now() + ACCOUNTS_LOCK;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = root.at(&path, |directory, name| {
        fs::openat(directory, name, flags, Mode::from_raw_mode(0o600))
    });
    let file = opened
        .and_then(|file| file.ok_or(Errno::NOENT))
        .map_err(|error| failure("lock", &path, error))?;
    loop {
        match fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => return Ok(file),
            Err(Errno::AGAIN | Errno::ACCESS) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(50))
            }
            Err(error) => return Err(failure("lock", &path, error)),
        }
    }
}
