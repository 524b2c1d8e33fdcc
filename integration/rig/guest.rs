//! A Debian machine under QEMU's software emulation: the only place where a systemd runs and a reboot happens.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::free_port;
use super::images::static_program;
use crate::support::server::Process;
use crate::support::stdout_of;

/// The guest's address for the loopback of the machine that runs the tests.
pub const HOST: &str = "10.0.2.2";
pub const STATIC: &str = "10.0.2.77";
/// QEMU's flags for every guest: no KVM, little memory, and its console on stdout.
/// The processor has AES instructions, without which TLS crawls under emulation.
pub const EMULATED: [&str; 12] = [
    "-accel",
    "tcg",
    "-cpu",
    "Westmere",
    "-m",
    "768",
    "-no-reboot",
    "-nodefaults",
    "-display",
    "none",
    "-serial",
    "stdio",
];
pub const MAC: &str = "52:54:00:12:34:56";
pub const UEFI: [&str; 2] = ["-bios", "/usr/share/ovmf/OVMF.fd"];
/// The tests' way in: each connection gets a shell. The Debian image has these already.
pub const SHELL_UNITS: [(&str, &str); 2] = [
    (
        "shell.socket",
        include_str!("../guest/files/usr/lib/systemd/system/shell.socket"),
    ),
    (
        "shell@.service",
        include_str!("../guest/files/usr/lib/systemd/system/shell@.service"),
    ),
];
/// An unoptimised agent can take eight minutes under emulation to fetch and hash its successor.
const PATIENCE: Duration = Duration::from_mins(15);
const END: &str = "exit status ";

pub struct Guest {
    qemu: Option<Process>,
    files: TempDir,
    port: u16,
}

#[derive(Default)]
pub struct Boot {
    /// What its DHCP server names. With one, the first boot is from the network.
    pub script: Option<String>,
    /// So are the later ones.
    pub prefers_the_network: bool,
    pub is_uefi: bool,
    /// The tests reach it at `STATIC` alone, which its DHCP server never hands out.
    pub is_static: bool,
}

/// For what waits on a guest.
#[track_caller]
pub fn patiently<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe() {
            Some(result) => return result,
            None => assert!(Instant::now() < deadline, "waited in vain: {what}"),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

impl Guest {
    /// With the static program as `/usr/local/bin/pilotlight`.
    pub fn start() -> Self {
        let mut guest = Self::new(true);
        let size = fs::copy(static_program(), guest.file("program")).unwrap();
        fs::File::options()
            .write(true)
            .open(guest.file("program"))
            .unwrap()
            .set_len(size.next_multiple_of(4096))
            .unwrap();
        guest.launch(
            &Boot::default(),
            &format!(
                "-drive file={},format=raw,if=virtio",
                guest.file("program").display()
            ),
        );
        guest.until("systemctl is-system-running --wait; true");
        guest.run(&format!(
            "head -c {size} /dev/vdb >/usr/local/bin/pilotlight && chmod +x /usr/local/bin/pilotlight && sync"
        ));
        guest
    }

    pub fn with_a_system(boot: &Boot) -> Self {
        let mut guest = Self::new(true);
        guest.launch(boot, "");
        guest
    }

    /// For the first boot, `with_debian` adds a disk to run from, and the one that the stand-in installer copies.
    pub fn with_an_empty_disk(boot: &Boot, with_debian: bool) -> Self {
        let mut guest = Self::new(false);
        let drive = |name: &str| {
            let file = image().join("disk").display().to_string();
            format!(
                "-drive id={name},file={file},format=raw,if=none,snapshot=on -device virtio-blk-pci,drive={name},serial={name} "
            )
        };
        guest.launch(
            boot,
            &if with_debian {
                drive("live") + &drive("image")
            } else {
                String::new()
            },
        );
        guest
    }

    fn new(has_a_system: bool) -> Self {
        let guest = Self {
            qemu: None,
            files: TempDir::new().unwrap(),
            port: free_port(),
        };
        let mut create = Command::new("qemu-img");
        create
            .args(["create", "-f", "qcow2"])
            .arg(guest.file("disk"));
        stdout_of(if has_a_system {
            create.args(["-F", "raw", "-b"]).arg(image().join("disk"))
        } else {
            create.arg("10G")
        });
        guest
    }

    fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    pub fn power_on(&mut self, boot: &Boot) {
        self.launch(boot, "");
        self.until("systemctl is-system-running --wait; true");
    }

    /// QEMU is started anew for each reboot, which is a minute faster than its own reset. `first` has more flags for the first time.
    fn launch(&mut self, boot: &Boot, first: &str) {
        let script = boot
            .script
            .as_ref()
            .map(|url| format!(",bootfile={url}"))
            .unwrap_or_default();
        let address = if boot.is_static { STATIC } else { "" };
        let machine = format!(
            "qemu-system-x86_64 {} -m 2048 {} -drive id=disk,file={},format=qcow2,if=none,discard=unmap,detect-zeroes=unmap \
             -device virtio-blk-pci,drive=disk,bootindex=2 -netdev user,id=net,ipv6=off,hostfwd=tcp:127.0.0.1:{}-{address}:2222{script} \
             -device virtio-net-pci,netdev=net,mac={MAC}",
            EMULATED.join(" "),
            if boot.is_uefi {
                UEFI.join(" ")
            } else {
                String::new()
            },
            self.file("disk").display(),
            self.port
        );
        let [at_first, later] = [boot.script.is_some(), boot.prefers_the_network]
            .map(|it| if it { ",bootindex=1" } else { "" });
        let boots = format!("{machine}{at_first} {first} && while {machine}{later}; do :; done");
        // It must not outlive a test that is killed.
        let mut bounded = Command::new("timeout");
        self.qemu = Some(Process::start(
            bounded
                .args(["--signal=KILL", "3600", "sh", "-c", &boots])
                .stdin(Stdio::null()),
        ));
    }

    /// QEMU gets no chance to finish anything.
    pub fn cut_power(&mut self) {
        if let Some(mut qemu) = self.qemu.take() {
            let group = rustix::process::Pid::from_raw(qemu.id() as i32).unwrap();
            // `timeout` leads a process group of its own, with QEMU in it.
            _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
            qemu.wait();
            crate::support::eventually("QEMU is gone", || {
                TcpStream::connect(("127.0.0.1", self.port))
                    .is_err()
                    .then_some(())
            });
        }
    }

    /// Runs a script as root. None if the guest did not see it through.
    pub fn attempt(&self, script: &str) -> Option<(bool, String)> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).ok()?;
        // QEMU takes the connection even while the guest is down, so first see that a shell answers.
        stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        stream
            .write_all(b"echo\n")
            .and_then(|()| stream.read_exact(&mut [0]))
            .ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        write!(
            stream,
            "(\n{script}\n) </dev/null; echo \"{END}$?\"; exit\n"
        )
        .ok()?;
        let mut output = String::new();
        _ = stream
            .read_to_string(&mut output)
            .and_then(|_| stream.shutdown(Shutdown::Both));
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
        patiently(script, || {
            let output = self
                .attempt(script)
                .filter(|(has_succeeded, _)| *has_succeeded);
            if output.is_none() {
                // Each try costs the guest a second of its one processor, which the awaited work needs.
                std::thread::sleep(Duration::from_secs(5));
            }
            output
        })
        .1
    }

    pub fn write(&self, path: &str, text: &str) {
        self.run(&format!(
            "mkdir -p \"$(dirname {path})\" && cat >{path} <<'END_OF_FILE' && sync\n{text}\nEND_OF_FILE"
        ));
    }

    /// How many boots the guest's journal has seen.
    pub fn boots(&self) -> usize {
        self.until("journalctl --list-boots --quiet | wc -l")
            .parse()
            .unwrap()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let story = self
                .attempt("systemctl --failed; systemctl list-jobs; journalctl | grep -v shell@ | tail -n 60; tail -n 30 /var/log/containers/*");
            eprintln!("---- the guest\n{}", story.unwrap_or_default().1);
        }
        self.cut_power();
    }
}

pub fn image() -> PathBuf {
    std::env::var_os("PILOTLIGHT_GUEST")
        .expect("integration/run builds the guest's image")
        .into()
}
