//! The tutorial of `demo`, with the real QEMU and ssh, as a user who is not root. The machine is the
//! ostree guest's live system.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, getuid, kill_process_group};
use tempfile::TempDir;

use crate::fixtures::guest::{eventually_in_guest, ostree_image};
use crate::fixtures::images::static_program;
use crate::support::server::Process;
use crate::support::{replace, stdout_of};

const TUTORIAL: &str = include_str!("../docs/tutorial-first-machine.md");
const NOBODY: u32 = 65534;
/// The name has what a shell, QEMU's options and ssh's config each take for syntax.
const TEMPORARY: &str = "tmp, 100%";
/// A key and a kernel argument. The key's private half was thrown away.
const FURTHER_CONFIG: &str = "variant: fcos\nversion: 1.4.0\n\
    kernel_arguments: {should_exist: [nosmt]}\n\
    passwd: {users: [{name: core, ssh_authorized_keys: \
    [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAICrpk95Rt7sMZpHDcuGUmtqDFlZbKVmlsq+d5qRzqgpZ other]}]}\n";

/// A home directory with the program and the boot files.
struct User {
    home: TempDir,
}

impl User {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        for folder in ["bin", "assets", TEMPORARY] {
            fs::create_dir(home.path().join(folder)).unwrap();
            give_to_user(&home.path().join(folder));
        }
        give_to_user(home.path());
        fs::copy(static_program(), home.path().join("bin/pilotlight")).unwrap();
        for name in ["kernel", "initramfs.img", "rootfs.img"] {
            let copy = home.path().join("assets").join(name);
            fs::copy(ostree_image().join(name), copy).unwrap();
        }
        Self { home }
    }

    fn shell(&self, script: &str) -> Command {
        let home = self.home.path();
        let path = format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", &format!("cd && {script}")])
            .env_clear()
            .env("HOME", home)
            .env("PATH", path)
            .env("TMPDIR", home.join(TEMPORARY))
            .stdin(Stdio::null());
        if getuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        stdout_of(&mut self.shell(script)).trim_end().to_owned()
    }
}

fn give_to_user(path: &Path) {
    if getuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

struct Demo {
    process: Process,
    /// How much of the output has been waited for.
    read_bytes: usize,
}

impl Demo {
    /// Waits for the next line with this text, and returns the rest of that line.
    #[track_caller]
    fn says(&mut self, text: &str) -> String {
        eventually_in_guest(text, || {
            assert_eq!(self.process.exit_status(), None);
            let log = self.process.log();
            let (_, rest) = log[self.read_bytes..].split_once(text)?;
            let (line, unread) = rest.split_once('\n')?;
            self.read_bytes = log.len() - unread.len();
            Some(line.trim().to_owned())
        })
    }

    /// `timeout` leads the process group, as a shell's job would.
    fn signal_group(&self, signal: Signal) {
        let group = Pid::from_raw(self.process.id() as i32).unwrap();
        _ = kill_process_group(group, signal);
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        if self.process.exit_status().is_none() {
            self.signal_group(Signal::KILL);
        }
    }
}

/// Returns the command line of each process whose working directory is, or was, below `directory`.
fn processes_in(directory: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir("/proc").unwrap() {
        let process = entry.unwrap().path();
        if fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(directory)) {
            found.extend(fs::read_to_string(process.join("cmdline")));
        }
    }
    found
}

fn tutorial_commands() -> Vec<&'static str> {
    let blocks = TUTORIAL.split("```sh\n").skip(1);
    let lines = blocks.flat_map(|block| block.split("```").next().unwrap().lines());
    lines.filter(|line| line.contains("demo")).collect()
}

#[test]
fn a_machine_boots_lets_the_user_in_follows_edits_and_leaves_nothing_behind() {
    let [start, edit_motd, edit_unit, mistake, repair, check] = tutorial_commands()[..] else {
        panic!("the tutorial has other commands than this test runs");
    };
    let user = User::new();
    let home = user.home.path();
    let start = format!("exec timeout --signal=KILL 3600 {start} --assets assets --no-kvm");
    let mut demo = Demo {
        process: Process::start(&mut user.shell(&start)),
        read_bytes: 0,
    };
    let page = demo.says("Fleet page:");
    let status = demo.says("Status:");
    let console = demo.says("Console:     tail -f");
    let ssh = demo.says("Log in:");
    let on_machine = |command: &str| user.run(&format!("{ssh} '{command}'"));
    // A console is not always UTF-8.
    let read_console = || {
        let output = user.shell(&format!("cat {console}")).output().unwrap();
        String::from_utf8_lossy(&output.stdout).into_owned()
    };

    demo.says("The machine has fetched its Ignition config.");
    demo.says("The machine is ready.");
    assert_eq!(
        on_machine("id -un; uname -n; cat /etc/motd"),
        "core\ndemo\nThis machine was configured by pilotlight."
    );
    let boot = on_machine("cat /proc/sys/kernel/random/boot_id");
    assert!(read_console().contains("Linux version"));
    let processes = processes_in(home).join("\n");
    assert!(processes.contains("-accel\0tcg\0"), "{processes}");

    user.run(edit_motd);
    demo.says("The edit is applied.");
    let changed = "This machine was changed while it ran.";
    assert_eq!(on_machine("cat /etc/motd"), changed);
    user.run(edit_unit);
    let revision = demo.says("The edit is applied. The machine runs");
    assert!(on_machine("journalctl -u hello | cat").contains("Hello again"));
    let fleet = user.run(&format!("curl --fail --silent {page}fleet.json"));
    assert!(fleet.contains(revision.trim_end_matches('.')), "{fleet}");
    let table = user.run(&status);
    assert!(table.contains("updated"), "{table}");

    user.run(mistake);
    demo.says("worker/20-motd.bu:8");
    demo.says("The machine keeps its config");
    assert_eq!(on_machine("cat /etc/motd"), changed);
    user.run(repair);
    demo.says("The error in the manifests is gone.");
    user.run(check);

    // The demo's own key still works once the manifests have one.
    replace(&home.join("pilotlight-demo/worker/50.bu"), FURTHER_CONFIG);
    demo.says("The edit is applied.");
    demo.says("The kernel arguments change at the next boot.");
    assert!(on_machine("cat .ssh/authorized_keys.d/*").contains(" other"));
    assert_eq!(on_machine("cat /proc/sys/kernel/random/boot_id"), boot);

    // The connection may be cut before ssh has the command's status.
    _ = user.shell(&format!("{ssh} sudo reboot")).output().unwrap();
    demo.says("The machine has rebooted");
    eventually_in_guest("the kernel has the new argument", || {
        read_console().contains(" nosmt").then_some(())
    });

    demo.signal_group(Signal::INT);
    assert_eq!(demo.process.wait().code(), Some(0));
    assert_eq!(processes_in(home), [""; 0]);
    assert_eq!(user.run("ls -A \"$TMPDIR\""), "");
    assert_eq!(
        user.run("ls -A"),
        format!("assets\nbin\npilotlight-demo\n{TEMPORARY}")
    );
    let log = demo.process.log();
    assert!(!log.contains("panicked"), "{log}");
    eprintln!("{log}");
}
