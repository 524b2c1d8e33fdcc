//! `demo` with stand-ins for QEMU and ssh-keygen. The tests make the machine's requests.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::assets::{Mirror, RELEASE};
use crate::support::client::{self, Reply};
use crate::support::server::Process;
use crate::support::site::kernel_argument;
use crate::support::*;

const MAC: &str = "52:54:00:12:34:56";
const KEY_PATH: &str = "/home/core/.ssh/authorized_keys.d/pilotlight-demo";

/// A home directory with `tmp`, `assets` and `manifests` in it.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        fs::create_dir(home.path("tmp")).unwrap();
        home.add_release("");
        home.set_motd("first");
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn add_release(&self, folder: &str) {
        for name in ["kernel", "initramfs.img", "rootfs.img"] {
            replace(&self.path("assets").join(folder).join(name), name);
        }
    }

    fn set_motd(&self, text: &str) {
        let config = file_config("50-motd", "worker", "/etc/motd", text);
        save(&self.path("manifests"), &config);
    }

    fn set_policy(&self, spec: Value) {
        let policy = json!({
            "apiVersion": "pilotlight.dev/v1alpha1",
            "kind": "PoolPolicy",
            "metadata": {"name": "worker"},
            "spec": spec,
        });
        save(&self.path("manifests"), &policy);
    }

    /// The command, with neither manifests nor assets.
    fn bare(&self) -> Command {
        let stand_ins = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/demo");
        let mut command = pilotlight();
        command
            .args(["demo", "--no-kvm"])
            .env("PATH", stand_ins)
            .env("HOME", self.0.path())
            .env("TMPDIR", self.path("tmp"))
            .current_dir(self.0.path());
        command
    }

    fn with_starter(&self) -> Command {
        let mut command = self.bare();
        command.arg("--assets").arg(self.path("assets"));
        command
    }

    fn with_manifests(&self) -> Command {
        let mut command = self.with_starter();
        command.arg("--dir").arg(self.path("manifests"));
        command
    }

    fn start(&self, command: &mut Command) -> Demo {
        _ = fs::remove_file(self.path("qemu-pid"));
        let process = Process::start(command);
        let console = PathBuf::from(process.wait_for_log("tail -f "));
        let qemu = eventually("QEMU has started", || {
            let text = fs::read_to_string(self.path("qemu-pid")).ok()?;
            Pid::from_raw(text.strip_suffix('\n')?.parse().ok()?)
        });
        Demo {
            process,
            qemu,
            scratch: console.parent().unwrap().to_owned(),
        }
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        assert_eq!(fs::read_dir(self.path("tmp")).unwrap().count(), 0);
        assert!(!self.path("pilotlight-demo").exists());
    }
}

struct Demo {
    process: Process,
    qemu: Pid,
    scratch: PathBuf,
}

/// Splits `SCHEME://10.0.2.2:PORT/PATH` into that port on loopback and the path.
fn on_loopback(url: &str) -> (SocketAddr, String) {
    let (_, rest) = url.split_once("://").unwrap();
    let (authority, path) = rest.split_once('/').unwrap();
    let port = authority.rsplit_once(':').unwrap().1.parse().unwrap();
    (([127, 0, 0, 1], port).into(), format!("/{path}"))
}

fn get(address: SocketAddr, path: &str) -> Reply {
    let mut stream = client::tcp(address).unwrap();
    client::exchange(&mut stream, &format!("GET {path}"), &[]).unwrap()
}

impl Demo {
    /// Returns the URL in the script that QEMU hands to iPXE.
    fn boot_url(&self) -> (SocketAddr, String) {
        let script = fs::read_to_string(self.scratch.join("tftp/boot.ipxe")).unwrap();
        let mut words = script.split_whitespace();
        let url = words.find(|word| word.starts_with("http://10.0.2.2:"));
        on_loopback(url.unwrap())
    }

    fn boot_script(&self) -> String {
        let (address, path) = self.boot_url();
        let path = format!("{}&mac={MAC}", path.replace("/boot.ipxe", "/ipxe"));
        let reply = eventually("the server has a script", || {
            Some(get(address, &path)).filter(|reply| reply.status == 200)
        });
        reply.text().to_owned()
    }

    /// Follows the pointer as Ignition does. Returns the config, and the address of the TLS port.
    fn fetch_config(&self) -> (Value, SocketAddr) {
        let script = self.boot_script();
        let url = kernel_argument(&script, "ignition.config.url").unwrap();
        let (_, path) = on_loopback(&url.replace("//localhost/", "//localhost:80/"));
        let pointer = get(self.boot_url().0, &path).json();
        let merge = &pointer["ignition"]["config"]["merge"][0];
        let (address, path) = on_loopback(merge["source"].as_str().unwrap());
        let value = merge["httpHeaders"][0]["value"].as_str().unwrap();
        let header = format!("Authorization: {value}");
        let mut stream = self.connect(address);
        let reply = client::exchange(&mut stream, &format!("GET {path}"), &[&header]);
        (reply.unwrap().json(), address)
    }

    fn connect(&self, address: SocketAddr) -> client::Tls {
        let authority = client::trusting(&self.scratch.join("certs/ca.crt"));
        client::handshake(client::tcp(address).unwrap(), "10.0.2.2", authority).unwrap()
    }

    fn ssh_port(&self) -> u16 {
        let rest = self.process.wait_for_log("ssh_config -p ");
        let port = rest.strip_suffix(" core@127.0.0.1").unwrap();
        port.parse().unwrap()
    }

    /// A process that has lost its parent may stay a zombie, if nothing collects it.
    fn is_qemu_running(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.qemu));
        status.is_ok_and(|status| !status.contains("State:\tZ"))
    }

    fn starter(&self) -> PathBuf {
        self.process.scratch.path().join("pilotlight-demo")
    }

    #[track_caller]
    fn end_with(&mut self, signal: Signal) {
        self.process.signal(signal);
        assert_eq!(self.process.wait().code(), Some(0));
        assert!(!self.is_qemu_running());
        let log = self.process.log();
        assert!(!log.contains("panicked"), "{log}");
    }
}

fn files_below(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_below(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}

#[test]
fn missing_programs_are_named_with_their_packages() {
    let home = Home::new();
    let error = refusal_of(home.with_starter().env("PATH", home.path("tmp")));
    assert!(
        error.contains("sudo apt install qemu-system-x86 openssh-client\n"),
        "{error}"
    );
    home.assert_nothing_is_left();
}

#[test]
fn a_mistake_is_refused_before_qemu_starts() {
    let home = Home::new();
    let refuses = |command: &mut Command, expected: &str| {
        let error = refusal_of(command);
        assert!(error.contains(expected), "{error}");
        assert!(!home.path("qemu-pid").exists());
        home.assert_nothing_is_left();
    };
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = busy.local_addr().unwrap().port().to_string();
    for flag in ["--ssh-port", "--page-port"] {
        let expected = format!("check {flag}: cannot listen on 127.0.0.1:{port}");
        refuses(home.with_starter().args([flag, &port]), &expected);
    }
    refuses(
        home.with_starter().args(["--dir", "nowhere"]),
        "cannot read the directory nowhere",
    );
    refuses(
        home.with_manifests().args(["--pool", "infra"]),
        "has no config for the pool infra; try --pool worker",
    );
    refuses(
        home.bare().args(["--assets", "tmp"]),
        "tmp has no kernel, initramfs.img, rootfs.img",
    );
    refuses(
        home.with_starter().env("TMPDIR", home.path("nowhere")),
        "set TMPDIR",
    );

    home.set_policy(json!({"boot": {"kernel": "own/{arch}/linux", "initrd": ["initramfs.img"]}}));
    refuses(&mut home.with_manifests(), "boots own/x86_64/linux, which");

    let butane = |contents: &str| {
        let head = "variant: fcos\nversion: 1.3.0\nstorage:\n  files:";
        format!("{head}\n    - {{path: /etc/a, contents: {contents}}}\n")
    };
    let path = home.path("manifests/worker/60-a.tmpl.bu");
    for (contents, expected) in [
        ("{inlin: a}", "60-a.tmpl.bu:5"),
        ("{source: 'secret:a/b'}", "the demo has none"),
        ("{inline: '{{ host.name }}'}", MAC),
    ] {
        replace(&path, butane(contents));
        refuses(&mut home.with_manifests(), expected);
    }
}

#[test]
fn qemu_is_emulated_has_no_disk_and_listens_only_on_loopback() {
    let home = Home::new();
    let demo = home.start(home.with_starter().args(["--memory", "1024"]));
    let expected = format!(
        "-name pilotlight-demo -nodefaults -no-user-config -display none -machine graphics=off \
         -accel tcg -cpu Westmere -m 1024 -serial file:console.log \
         -netdev user,id=net,ipv6=off,tftp=tftp,bootfile=boot.ipxe,hostfwd=tcp:127.0.0.1:{}-:22 \
         -device virtio-net-pci,netdev=net,mac={MAC},bootindex=1 -device virtio-rng-pci\n",
        demo.ssh_port()
    );
    let arguments = fs::read_to_string(home.path("qemu-arguments")).unwrap();
    assert_eq!(arguments, expected);
    let mode = fs::metadata(&demo.scratch).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);

    let page = demo.process.wait_for_log("Fleet page:  ");
    assert!(page.starts_with("http://127.0.0.1:"), "{page}");
    let (page, _) = on_loopback(&page);
    assert!(get(page, "/").text().contains("<html"));
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    for address in [page, demo.boot_url().0, demo.fetch_config().1] {
        let listening = format!("0100007F:{:04X} 00000000:0000 0A", address.port());
        assert!(sockets.contains(&listening), "{address}");
    }
    assert!(!demo.process.log().contains("pl1."));
}

#[test]
fn each_signal_ends_qemu_and_leaves_no_files() {
    let home = Home::new();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut demo = home.start(&mut home.with_starter());
        demo.boot_script();
        assert!(demo.is_qemu_running() && demo.starter().is_dir());
        demo.end_with(signal);
        assert!(!demo.starter().exists());
        home.assert_nothing_is_left();
    }
}

#[test]
fn qemu_does_not_outlive_a_demo_that_is_killed() {
    let home = Home::new();
    let demo = home.start(&mut home.with_starter());
    demo.process.signal(Signal::KILL);
    eventually("QEMU is gone", || (!demo.is_qemu_running()).then_some(()));
}

#[test]
fn the_demo_ends_with_qemu_and_shows_why_that_has_failed() {
    let home = Home::new();
    let failure = "QEMU has failed (exit status: 1)\nQEMU said:\n  qemu: out of memory\n\
        The machine's console ends with:\n  Kernel panic at ?token=TOKEN\n";
    for (signal, code, expected) in [
        (Signal::USR1, 0, "The machine has been switched off."),
        (Signal::USR2, 1, failure),
    ] {
        let mut demo = home.start(&mut home.with_starter());
        kill_process(demo.qemu, signal).unwrap();
        assert_eq!(demo.process.wait().code(), Some(code));
        assert!(demo.process.log().contains(expected));
        home.assert_nothing_is_left();
    }
}

#[test]
fn the_starter_stays_once_the_user_has_changed_it() {
    let home = Home::new();
    for name in ["worker/20-motd.bu", "worker/.20-motd.bu.swp", "notes"] {
        let mut demo = home.start(&mut home.with_starter());
        stdout_of(pilotlight().args(["check", "--strict"]).arg(demo.starter()));
        replace(&demo.starter().join(name), "mine");
        let before = files_below(&demo.starter());
        demo.end_with(Signal::INT);
        assert_eq!(files_below(&demo.starter()), before);
        demo.process
            .wait_for_log("manifests stay in pilotlight-demo");
    }
}

#[test]
fn a_directory_that_has_the_starters_name_is_read_and_not_written() {
    let home = Home::new();
    let own = home.path("pilotlight-demo");
    replace(&own.join("policy.yaml"), "kind: [");
    let before = files_below(&own);
    let error = refusal_of(&mut home.with_starter());
    assert!(error.contains("pilotlight-demo/policy.yaml"), "{error}");
    assert_eq!(files_below(&own), before);
}

#[test]
fn a_starter_that_another_demo_serves_stays() {
    let home = Home::new();
    let mut first = home.start(&mut home.with_starter());
    let _second = home.start(home.with_starter().arg("--dir").arg(first.starter()));
    first.end_with(Signal::INT);
    assert!(first.starter().join("policy.yaml").exists());
}

#[test]
fn a_pool_that_is_installed_to_disks_runs_in_memory_with_an_agent_and_the_key() {
    let home = Home::new();
    home.add_release("own");
    home.set_policy(json!({"access": "Token", "boot": {
        "kernel": "own/kernel",
        "initrd": ["own/initramfs.img"],
        "rootfs": "own/rootfs.img",
        "args": ["nosmt"],
        "installDisk": "/dev/sda",
    }}));
    let before = files_below(&home.path("manifests"));
    let mut demo = home.start(&mut home.with_manifests());
    let script = demo.boot_script();
    assert!(script.contains("/assets/own/kernel "), "{script}");
    let arguments = " nosmt systemd.unit=multi-user.target \
        systemd.mask=coreos-installer.service console=ttyS0\n";
    assert!(script.contains(arguments), "{script}");
    assert!(!script.contains("coreos.inst"), "{script}");

    let (config, _) = demo.fetch_config();
    for (path, text) in [
        ("/etc/motd", "first"),
        ("/etc/hostname", "demo\n"),
        (KEY_PATH, "ssh-ed25519 AAAA stand-in\n"),
    ] {
        assert_eq!(file_text(&config, path).as_deref(), Some(text));
    }
    assert!(site::unit_in(&config, "pilotlight-converge.service").is_some());
    assert_eq!(get(demo.boot_url().0, "/config/worker").status, 401);
    demo.end_with(Signal::INT);
    assert_eq!(files_below(&home.path("manifests")), before);
}

#[test]
fn the_newest_whole_release_is_booted() {
    let home = Home::new();
    fs::remove_file(home.path("assets/kernel")).unwrap();
    for version in ["43.20261201.3.9", "43.20261201.3.10", "44.20270101.3.0"] {
        home.add_release(&format!("fcos/x86_64/{version}"));
    }
    fs::remove_file(home.path("assets/fcos/x86_64/44.20270101.3.0/rootfs.img")).unwrap();
    let script = home.start(&mut home.with_starter()).boot_script();
    assert!(script.contains("/43.20261201.3.10/kernel "), "{script}");
}

#[test]
fn fedora_coreos_is_downloaded_into_the_cache_once() {
    let home = Home::new();
    let empty = Mirror::start();
    let error = refusal_of(home.bare().args(["--mirror", &empty.url]));
    assert!(error.contains("404 Not Found"), "{error}");
    home.assert_nothing_is_left();

    let rootfs = format!("assets/fcos/x86_64/{RELEASE}/rootfs.img");
    for mirror in [Mirror::with_fcos(), empty] {
        let demo = home.start(home.bare().args(["--mirror", &mirror.url]));
        assert!(demo.boot_script().contains(&rootfs));
        let served = get(demo.boot_url().0, &format!("/{rootfs}"));
        assert_eq!(served.text(), "rootfs".repeat(1000));
    }
    assert!(home.path(".cache/pilotlight").join(rootfs).exists());
}

#[test]
fn the_user_hears_of_the_boot_of_a_broken_edit_and_of_an_applied_one() {
    let home = Home::new();
    let demo = home.start(&mut home.with_manifests());
    let sshd = TcpListener::bind(("127.0.0.1", demo.ssh_port())).unwrap();
    std::thread::spawn(move || sshd.accept().unwrap().0.write_all(b"SSH-2.0-test\r\n"));
    // Returns the revision that the machine would now get, and reports that it runs it.
    let converge = |motd: &str, (config, address): &(Value, SocketAddr)| {
        let token = file_text(config, "/etc/pilotlight/token").unwrap();
        let header = format!("Authorization: Bearer {}", token.trim());
        let mut stream = demo.connect(*address);
        let reply = eventually("the edit is served", || {
            let reply = client::exchange(&mut stream, "GET /converge/worker", &[&header]).unwrap();
            reply.text().contains(motd).then(|| reply.json())
        });
        let revision = reply["rendered"]["metadata"]["name"].as_str().unwrap();
        let body = json!({"running": {"revision": revision}}).to_string();
        let length = format!("Content-Length: {}", body.len());
        let line = format!("POST /report?pool=worker&mac={MAC}");
        client::send(&mut stream, &line, &[&header, &length]).unwrap();
        stream.write_all(body.as_bytes()).unwrap();
        assert_eq!(client::receive(&mut stream, true).unwrap().status, 200);
        revision.to_owned()
    };
    let machine = demo.fetch_config();
    demo.process.wait_for_log("has fetched its Ignition config");
    converge("data:,first", &machine);
    demo.process.wait_for_log("The machine is ready.");

    replace(&home.path("manifests/50-motd.json"), "{");
    demo.process.wait_for_log("keeps its config");
    demo.process.wait_for_log("50-motd.json");
    home.set_motd("second");
    demo.process.wait_for_log("The manifests have changed.");
    let log = demo.process.log();
    assert!(!log.contains("is applied"));
    assert_eq!(log.matches("50-motd.json").count(), 1, "{log}");
    let revision = converge("data:,second", &machine);
    let applied = demo.process.wait_for_log("is applied. The machine runs ");
    assert_eq!(applied, format!("{revision}."));
}
