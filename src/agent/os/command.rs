//! Runs the machine's programs. They are looked for in its root alone, so that work on a scratch
//! root can never reach the programs of the machine that holds it.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Root;
use crate::sys::disk::io_error_text;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_MESSAGE_BYTES: usize = 400;
pub(in crate::agent) const MINUTES: Duration = Duration::from_mins(10);
/// An image has to be downloaded.
pub(in crate::agent) const AN_HOUR: Duration = Duration::from_hours(1);

pub(in crate::agent) fn find(root: &Root, program: &str) -> Result<String> {
    let place = |directory| {
        if program.starts_with('/') {
            program.to_owned()
        } else {
            format!("{directory}/{program}")
        }
    };
    let mut places = PATH.split(':').map(place);
    places
        .find(|path| root.exists(path))
        .with_context(|| format!("the machine has no `{program}`, which this needs"))
}

/// Gives what the program printed.
pub(in crate::agent) fn run(
    root: &Root,
    words: &[impl AsRef<str>],
    patience: Duration,
) -> Result<String> {
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    finish(
        command(root, words[0])?.args(&words[1..]),
        &words,
        &[],
        patience,
    )
}

pub(super) fn command(root: &Root, program: &str) -> Result<Command> {
    let path = find(root, program)?;
    // An offline root has no /proc or /dev for a program to run in.
    let mut command = Command::new(if root.is_running() {
        path.into()
    } else {
        root.outside(&root.resolve(&path)?)
    });
    command
        .env_clear()
        .envs([
            ("PATH", PATH),
            ("LC_ALL", "C"),
            ("SYSTEMD_IGNORE_CHROOT", "1"),
        ])
        .current_dir(&root.path);
    if root.is_running() && root.path != Path::new("/") {
        enter_root(&mut command);
    }
    Ok(command)
}

#[allow(
    unsafe_code,
    reason = "the standard library's own chroot for a command is not stable"
)]
fn enter_root(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(rustix::process::chroot(c".")?)) };
}

pub(super) fn finish(
    command: &mut Command,
    words: &[&str],
    input: &[u8],
    patience: Duration,
) -> Result<String> {
    let title = title(words);
    let cannot_run =
        |error: std::io::Error| anyhow!("cannot run `{title}`: {}", io_error_text(&error));
    // Pipes would fill up, and would stay open in a daemon that the program starts.
    let memory = || Ok(File::from(memfd_create("output", MemfdFlags::CLOEXEC)?));
    let mut stdin = memory().map_err(cannot_run)?;
    let stdout = memory().map_err(cannot_run)?;
    let stderr = memory().map_err(cannot_run)?;
    let mut connect = || {
        stdin.write_all(input).and_then(|()| stdin.rewind())?;
        command
            .stdin(stdin.try_clone()?)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        Ok(())
    };
    connect().map_err(cannot_run)?;
    let status = wait(command, &title, patience)?;
    let text = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    if status.success() {
        return text(stdout).map_err(cannot_run);
    }
    bail!(
        "`{title}` failed ({status}){}",
        complaint(&text(stderr).unwrap_or_default(), words)
    )
}

pub(super) fn wait(command: &mut Command, title: &str, patience: Duration) -> Result<ExitStatus> {
    let cannot_run =
        |error: std::io::Error| anyhow!("cannot run `{title}`: {}", io_error_text(&error));
    let mut child = command.process_group(0).spawn().map_err(cannot_run)?;
    let started = Instant::now();
    loop {
        match child.try_wait().map_err(cannot_run)? {
            Some(status) => return Ok(status),
            None if started.elapsed() > patience => {
                _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                _ = child.wait();
                bail!(
                    "`{title}` did not end within {:.0} s",
                    patience.as_secs_f32()
                );
            }
            None => std::thread::sleep(
                (started.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(200)),
            ),
        }
    }
}

/// The command up to its first option, since a kernel argument's value may be a secret.
pub(in crate::agent) fn title(words: &[impl AsRef<str>]) -> String {
    words
        .iter()
        .map(AsRef::as_ref)
        .take_while(|word| !word.starts_with('-'))
        .collect::<Vec<_>>()
        .join(" ")
}

fn complaint(stderr: &str, words: &[&str]) -> String {
    let lines = || {
        stderr
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
    };
    let Some(line) = lines()
        .rfind(|line| line.starts_with("error"))
        .or_else(|| lines().find(|line| line.contains("ailed")))
        .or_else(|| lines().next_back())
    else {
        return String::new();
    };
    let arguments = words
        .iter()
        .filter_map(|word| word.strip_prefix("--")?.split_once('='))
        .flat_map(|(_, all)| all.split(' '));
    let hide = |line: String, (key, value): (&str, &str)| {
        line.replace(&format!("{key}={value}"), &format!("{key}=…"))
    };
    let line = arguments
        .filter_map(|argument| argument.split_once('='))
        .fold(line.to_owned(), hide);
    format!(": {}", &line[..line.floor_char_boundary(MAX_MESSAGE_BYTES)])
}
