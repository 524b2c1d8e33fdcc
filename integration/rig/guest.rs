//! A Debian machine under QEMU's software emulation: the only place where a systemd runs and a reboot happens.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::free_port;
use crate::support::server::Process;
use crate::support::stdout_of;

/// The guest's address for the loopback of the machine that runs the tests.
pub const HOST: &str = "10.0.2.2";
/// QEMU's flags for every guest: no KVM, little memory, and its console on stdout.
pub const EMULATED: [&str; 10] =
    ["-accel", "tcg", "-m", "768", "-no-reboot", "-nodefaults", "-display", "none", "-serial", "stdio"];
const PATIENCE: Duration = Duration::from_mins(4);
const END: &str = "exit status ";

pub struct Guest {
    qemu: Option<Process>,
    files: TempDir,
    port: u16,
}

impl Guest {
    /// With the built binary as `/usr/local/bin/pilotlight`.
    pub fn start() -> Self {
        let mut guest = Self { qemu: None, files: TempDir::new().unwrap(), port: free_port() };
        let mut create = Command::new("qemu-img");
        stdout_of(
            create
                .args(["create", "-f", "qcow2", "-F", "raw", "-b"])
                .arg(image().join("disk"))
                .arg(guest.files.path().join("disk")),
        );
        let binary = guest.files.path().join("binary");
        stdout_of(Command::new("strip").arg(env!("CARGO_BIN_EXE_pilotlight")).arg("-o").arg(&binary));
        let size = fs::metadata(&binary).unwrap().len();
        fs::File::options().write(true).open(&binary).unwrap().set_len(size.next_multiple_of(4096)).unwrap();
        guest.power_on();
        guest.run(&format!(
            "head -c {size} /dev/vdb >/usr/local/bin/pilotlight && chmod +x /usr/local/bin/pilotlight && sync"
        ));
        guest
    }

    pub fn power_on(&mut self) {
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(EMULATED).arg("-kernel").arg(image().join("grub"));
        for (name, format) in [("disk", "qcow2"), ("binary", "raw")] {
            qemu.args([
                "-drive",
                &format!("file={},format={format},if=virtio", self.files.path().join(name).display()),
            ]);
        }
        qemu.args(["-nic", &format!("user,model=virtio-net-pci,hostfwd=tcp:127.0.0.1:{}-:2222", self.port)]);
        // It is started anew for each reboot, which is a minute faster than its own reset. It must not outlive a test that is killed.
        let mut bounded = Command::new("timeout");
        bounded
            .args(["--signal=KILL", "1800", "sh", "-c", "while \"$@\"; do :; done", "sh"])
            .arg(qemu.get_program())
            .args(qemu.get_args())
            .stdin(std::process::Stdio::null());
        self.qemu = Some(Process::start(&mut bounded));
        self.until("systemctl is-system-running --wait; true");
    }

    /// QEMU gets no chance to finish anything.
    pub fn cut_power(&mut self) {
        if let Some(mut qemu) = self.qemu.take() {
            let group = rustix::process::Pid::from_raw(qemu.id() as i32).unwrap();
            // `timeout` leads a process group of its own, with QEMU in it.
            _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
            qemu.wait();
            crate::support::eventually("QEMU is gone", || {
                TcpStream::connect(("127.0.0.1", self.port)).is_err().then_some(())
            });
        }
    }

    /// Runs a script as root. None if the guest did not see it through.
    pub fn attempt(&self, script: &str) -> Option<(bool, String)> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).ok()?;
        // QEMU takes the connection even while the guest is down, so first see that a shell answers.
        stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        stream.write_all(b"echo\n").and_then(|()| stream.read_exact(&mut [0])).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        write!(stream, "(\n{script}\n) </dev/null; echo \"{END}$?\"; exit\n").ok()?;
        let mut output = String::new();
        _ = stream.read_to_string(&mut output).and_then(|_| stream.shutdown(Shutdown::Both));
        let (text, status) = output.rsplit_once(END)?;
        Some((status.trim() == "0", text.trim_end().to_owned()))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        match self.attempt(script) {
            Some((true, output)) => output,
            other => panic!("{script}: {other:?}"),
        }
    }

    /// Tries until the script succeeds, through reboots too.
    #[track_caller]
    pub fn until(&self, script: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.attempt(script) {
                Some((true, output)) => return output,
                other if Instant::now() > deadline => {
                    panic!(
                        "waited in vain: {script}: {other:?}\n{:?}",
                        self.attempt("journalctl -n 30 -u 'pilotlight*'")
                    )
                }
                _ => std::thread::sleep(Duration::from_millis(500)),
            }
        }
    }

    pub fn write(&self, path: &str, text: &str) {
        self.run(&format!(
            "mkdir -p \"$(dirname {path})\" && cat >{path} <<'END_OF_FILE' && sync\n{text}\nEND_OF_FILE"
        ));
    }

    /// How many boots the guest's journal has seen.
    pub fn boots(&self) -> usize {
        self.until("journalctl --list-boots --quiet | wc -l").parse().unwrap()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.cut_power();
    }
}

pub fn image() -> PathBuf {
    std::env::var_os("PILOTLIGHT_GUEST").expect("integration/run builds the guest's image").into()
}
