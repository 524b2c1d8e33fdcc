//! The demo's machine: a QEMU process with a network card and no disk.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use super::console;
use crate::sys::disk::write_durably;

pub(super) const ARCHITECTURE: &str = "x86_64";
/// The starter's Host has this address too.
pub(super) const MAC: &str = "52:54:00:12:34:56";
/// The address at which QEMU's user networking lets the machine reach our 127.0.0.1.
pub(super) const SERVER_ADDRESS: &str = "10.0.2.2";

// QEMU runs in the scratch directory, so that no path needs quoting in its options.
const CONSOLE_FILE: &str = "console.log";
const TFTP_FOLDER: &str = "tftp";
const SCRIPT_FILE: &str = "boot.ipxe";
/// How many lines of each log an error shows.
const SHOWN_LINES: usize = 10;

pub(super) struct Hardware {
    pub has_kvm: bool,
    pub memory_mib: u32,
    /// The port on 127.0.0.1 that leads to the machine's port 22.
    pub ssh_port: u16,
}

/// Dropping it kills QEMU, which has no disk to keep whole.
pub(super) struct Machine {
    qemu: Child,
    /// The file with all that the machine writes to its serial console.
    pub console: PathBuf,
    /// The file with QEMU's own messages.
    messages: PathBuf,
}

pub(super) fn can_use_kvm() -> bool {
    if std::env::consts::ARCH != ARCHITECTURE {
        return false;
    }
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.is_ok()
}

impl Machine {
    /// Call this on the main thread, because QEMU is killed when the calling thread ends.
    pub fn start(qemu: &Path, hardware: &Hardware, boot_url: &str, scratch: &Path) -> Result<Self> {
        let script_file = scratch.join(TFTP_FOLDER).join(SCRIPT_FILE);
        write_durably(&script_file, &boot_script(boot_url), 0o600)?;
        let console = scratch.join(CONSOLE_FILE);
        write_durably(&console, "", 0o600)?;
        let messages = scratch.join("qemu.log");
        let log = File::create(&messages)?;

        let mut command = Command::new(qemu);
        command
            .args(hardware.qemu_arguments())
            .current_dir(scratch)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            // Ctrl-C is for the demo alone, which would otherwise take it for a crash of QEMU.
            .process_group(0);
        end_with_this_process(&mut command);
        let spawned = command.spawn();
        Ok(Self {
            qemu: spawned.with_context(|| format!("cannot run {}", qemu.display()))?,
            console,
            messages,
        })
    }

    /// Returns false once the machine has switched itself off. Fails if QEMU has failed.
    pub fn is_on(&mut self) -> Result<bool> {
        let Some(status) = self.qemu.try_wait()? else {
            return Ok(true);
        };
        if status.success() {
            return Ok(false);
        }
        // The logs are about to be deleted, so the error has their ends.
        let mut text = format!("QEMU has failed ({status})");
        for (title, file) in [
            ("QEMU said", &self.messages),
            ("The machine's console ends with", &self.console),
        ] {
            let lines = console::last_lines(file, SHOWN_LINES);
            if !lines.is_empty() {
                text += &format!("\n{title}:\n  {}", lines.join("\n  "));
            }
        }
        bail!(text)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        _ = self.qemu.kill();
        _ = self.qemu.wait();
    }
}

impl Hardware {
    fn qemu_arguments(&self) -> Vec<String> {
        let processor = if self.has_kvm {
            // QEMU takes the second accelerator if KVM fails, as when another hypervisor is running.
            "-accel kvm -accel tcg -cpu max -smp 2"
        } else {
            // This model has AES instructions, without which TLS crawls under emulation.
            "-accel tcg -cpu Westmere"
        };
        let Self {
            memory_mib,
            ssh_port,
            ..
        } = self;
        // With `graphics=off`, the BIOS and iPXE write to the serial console too.
        let line = format!(
            "-name pilotlight-demo -nodefaults -no-user-config -display none \
             -machine graphics=off {processor} -m {memory_mib} -serial file:{CONSOLE_FILE} \
             -netdev user,id=net,ipv6=off,tftp={TFTP_FOLDER},bootfile={SCRIPT_FILE},\
             hostfwd=tcp:127.0.0.1:{ssh_port}-:22 \
             -device virtio-net-pci,netdev=net,mac={MAC},bootindex=1 -device virtio-rng-pci"
        );
        line.split(' ').map(str::to_owned).collect()
    }
}

/// The URL has a token, which is too long for DHCP and must not be in the list of processes. The
/// script tries again while the server has no config for the machine.
fn boot_script(url: &str) -> String {
    format!("#!ipxe\n:again\nchain --autofree {url} ||\nsleep 3\nimgfree\ngoto again\n")
}

/// Has the kernel kill the child even if this process is killed, and so cannot.
#[allow(unsafe_code, reason = "only the child can ask for that signal")]
fn end_with_this_process(command: &mut Command) {
    let parent = getpid();
    let ask_for_signal = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // No signal comes if the parent has died already.
        if getppid() != Some(parent) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        Ok(())
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(ask_for_signal) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_kvm_qemu_can_still_fall_back_to_emulation() {
        let hardware = Hardware {
            has_kvm: true,
            memory_mib: 2048,
            ssh_port: 2222,
        };
        let line = hardware.qemu_arguments().join(" ");
        assert!(line.contains(" -accel kvm -accel tcg -cpu max "), "{line}");
    }
}
