//! SELinux labels, set as Ignition sets them: by one run of `setfiles` over all that was written.

use std::os::unix::ffi::OsStringExt;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Root, command};

const CONFIG: &str = "/etc/selinux/config";

/// The policy's file of labels, where SELinux is on, or will be once an offline root boots.
fn contexts(root: &Root) -> Option<String> {
    let is_on = match root.is_running() {
        true => root.exists("/sys/fs/selinux/enforce"),
        false => matches!(
            root.setting(CONFIG, "SELINUX")?.as_str(),
            "enforcing" | "permissive"
        ),
    };
    let policy = root.setting(CONFIG, "SELINUXTYPE").filter(|_| is_on)?;
    root.resolve(&format!(
        "/etc/selinux/{policy}/contexts/files/file_contexts"
    ))
    .ok()
    .filter(|path| root.exists(path))
}

/// Fails if files could be written, but not labelled.
pub(in crate::agent) fn check(root: &Root) -> Result<()> {
    contexts(root).map_or(Ok(()), |contexts| setfiles(root, &contexts).map(drop))
}

fn setfiles(root: &Root, contexts: &str) -> Result<Command> {
    if root.is_running() {
        let mut command = command::command(root, "setfiles")?;
        command.args(["-F0", "-f", "-", contexts]);
        return Ok(command);
    }
    // It is made for work on another root, so here this machine's own will do.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let program = std::env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|directory| directory.join("setfiles"))
        .find(|it| it.exists());
    let mut command =
        Command::new(program.context(
            "the root uses SELinux, and there is no `setfiles` on PATH to label its files",
        )?);
    command
        .args(["-F0", "-f", "-", "-r"])
        .arg(&root.path)
        .arg(root.outside(contexts));
    Ok(command)
}

pub(super) fn relabel<'a>(root: &Root, paths: impl Iterator<Item = &'a str>) -> Result<()> {
    let Some(contexts) = contexts(root) else {
        return Ok(());
    };
    let mut input = Vec::new();
    // setfiles descends, and a directory that holds other people's files is not ours to label.
    let paths: std::collections::BTreeSet<&str> = paths.collect();
    for path in paths
        .iter()
        .filter(|path| root.stat(path).is_ok_and(|stat| stat.is_some()))
    {
        if root
            .list(path)?
            .iter()
            .all(|name| paths.contains(super::join(path, name).as_str()))
        {
            input.extend(if root.is_running() {
                path.as_bytes().to_vec()
            } else {
                root.outside(path).into_os_string().into_vec()
            });
            input.push(0);
        }
    }
    if input.is_empty() {
        Ok(())
    } else {
        command::finish(
            &mut setfiles(root, &contexts)?,
            &["setfiles"],
            &input,
            command::MINUTES,
        )
        .map(drop)
    }
}
