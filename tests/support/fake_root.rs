//! A scratch root for `converge` and the agent, and ways to look at it without the product's help.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::flatcar::field;
use super::layout::Layout;
use super::server::Process;
use super::{eventually, machine_config, pilotlight, refusal_of, replace, save, stdout_of};

pub const STATE: &str = "var/lib/pilotlight";
pub const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
/// An SSH key, as far as the fakes can tell.
pub const KEY: &str = "ssh-ed25519 AAAA";
pub const NO_KEYS: [&str; 0] = [];

/// The kind, mode, owner and contents of every entry under a directory, by path.
pub type Tree = BTreeMap<String, String>;

pub struct FakeRoot {
    pub scratch: TempDir,
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The id of `core` on the plain layout. Without root, a test can own files as nobody else, and its
/// own id stands for 0.
pub fn core() -> u32 {
    if is_root() { 1000 } else { 0 }
}

pub fn file(path: &str, text: &str) -> Value {
    let escaped = percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
    json!({"path": path, "contents": {"source": format!("data:,{escaped}")}})
}

pub fn with(mut object: Value, fields: Value) -> Value {
    object
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    object
}

/// A MachineConfig's spec around these sections of Ignition.
pub fn spec(sections: Value) -> Value {
    json!({"config": with(json!({"ignition": {"version": "3.6.0"}}), sections)})
}

pub fn files(files: impl Into<Value>) -> Value {
    spec(json!({"storage": {"files": files.into()}}))
}

pub fn unit_text(wanted_by: &str) -> String {
    format!("[Service]\nExecStart=/bin/true\n[Install]\nWantedBy={wanted_by}\n")
}

pub fn policy(spec: Value) -> Value {
    json!({"apiVersion": "pilotlight.dev/v1alpha1", "kind": "PoolPolicy", "metadata": {"name": "worker"}, "spec": spec})
}

/// The health check that runs the script from `FakeRoot::with_a_check`.
pub fn healthy() -> Value {
    json!({"exec": ["healthy"], "timeoutSeconds": 1})
}

pub fn lite_config(name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"mco.in-cloud.io/pool": "worker"}});
    json!({"apiVersion": "mco.in-cloud.io/v1alpha1", "kind": "MachineConfig", "metadata": metadata, "spec": spec})
}

#[track_caller]
pub fn assert_same(found: &Tree, expected: &Tree, context: &str) {
    let paths: BTreeSet<&String> = found.keys().chain(expected.keys()).collect();
    let differing = paths
        .into_iter()
        .filter(|path| found.get(*path) != expected.get(*path));
    let lines: Vec<String> = differing
        .map(|path| {
            format!(
                "{path}\n  found    {:?}\n  expected {:?}",
                found.get(path),
                expected.get(path)
            )
        })
        .collect();
    assert!(lines.is_empty(), "{}\n{context}", lines.join("\n"));
}

impl FakeRoot {
    /// A root with the plain layout. It also serves as a scratch directory for manifests.
    pub fn new() -> Self {
        Self::of(Layout::Plain)
    }

    /// A small system with the user `core` and two services. Only an ostree root has booted already.
    pub fn of(layout: Layout) -> Self {
        if layout == Layout::Ostree {
            return Self::ostree("rpm-ostree");
        }
        let host = Self {
            scratch: TempDir::new().unwrap(),
        };
        // Ignition writes SSH keys as their user, who must be able to get there.
        fs::set_permissions(&host.scratch, Permissions::from_mode(0o755)).unwrap();
        host.write_shared_files();
        if layout == Layout::Flatcar {
            host.shape_as_flatcar();
        } else {
            host.shape_as_plain();
        }
        host.give_to_core("home/core");
        host.link(
            "etc/systemd/system/multi-user.target.wants/on.service",
            "/lib/systemd/system/on.service",
        );
        host
    }

    /// A root that has a boot id, so that an update can wait for its reboot.
    pub fn after_boot(layout: Layout) -> Self {
        let host = Self::of(layout);
        host.boot();
        host
    }

    /// A root with the layout that the environment asks for.
    pub fn from_env() -> Self {
        Self::of(Layout::from_env())
    }

    /// Like `from_env`, but the root has booted, and can take kernel arguments.
    pub fn with_boot_loader() -> Self {
        Self::after_boot(Layout::from_env().with_boot_loader())
    }

    fn write_shared_files(&self) {
        for (path, text) in [
            (
                "etc/login.defs",
                "USERGROUPS_ENAB yes\nHOME_MODE 0700\nPASS_MAX_DAYS 99999\nPASS_MIN_DAYS 0\n",
            ),
            ("etc/skel/.profile", "umask 022\n"),
            ("etc/motd", "the image's own\n"),
            (
                "usr/lib/systemd/system/on.service",
                &unit_text("multi-user.target"),
            ),
            (
                "usr/lib/systemd/system/off.service",
                &(unit_text("multi-user.target") + "Alias=other-name.service\nAlso=off.socket\n"),
            ),
            (
                "usr/lib/systemd/system/off.socket",
                "[Socket]\nListenStream=/run/off\n[Install]\nWantedBy=sockets.target\n",
            ),
            (
                "usr/lib/systemd/system-preset/90-image.preset",
                "enable on.service\nenable b.service\ndisable *\n",
            ),
        ] {
            self.write(path, text);
        }
        for path in [
            "home/core",
            "root",
            "var/lib",
            "etc/systemd/system",
            "../manifests",
        ] {
            self.directory(path);
        }
        self.link("lib", "usr/lib");
    }

    /// Adds accounts that are all in `/etc`, and `/opt` as a link into `/var`.
    fn shape_as_plain(&self) {
        let id = core();
        for (path, text) in [
            (
                "etc/passwd",
                &*format!("root:x:0:0::/root:/bin/sh\ncore:x:{id}:{id}::/home/core:/bin/sh\n"),
            ),
            (
                "etc/group",
                &format!("root:x:0:\nwheel:x:10:\nadm:x:4:core\ncore:x:{id}:\n"),
            ),
            ("etc/shadow", "root:*:1::::::\ncore:*:1::::::\n"),
            (
                "etc/gshadow",
                "root:*::\nwheel:*::\nadm:*::core\ncore:!::\n",
            ),
            ("etc/subuid", "core:100000:65536\n"),
            ("etc/subgid", "core:100000:65536\n"),
            ("etc/selinux/config", "SELINUXTYPE=targeted\n"),
            ("usr/share/factory/etc/motd", "the image's own\n"),
        ] {
            self.write(path, text);
        }
        self.directory("var/opt");
        self.link("opt", "var/opt");
    }

    pub fn layout(&self) -> Layout {
        if self.has("usr/share/flatcar") {
            Layout::Flatcar
        } else if self.has("sysroot/booted") {
            Layout::Ostree
        } else {
            Layout::Plain
        }
    }

    /// The id that `core` has on this layout.
    pub fn core_id(&self) -> u32 {
        if is_root() && self.layout() == Layout::Flatcar {
            500
        } else {
            core()
        }
    }

    pub fn give_to_core(&self, relative: &str) {
        let id = is_root().then_some(self.core_id());
        std::os::unix::fs::chown(self.path(relative), id, id).unwrap();
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.scratch.path().join("root").join(relative)
    }

    pub fn manifests(&self) -> PathBuf {
        self.scratch.path().join("manifests")
    }

    pub fn directory(&self, relative: &str) {
        let missing: Vec<PathBuf> = self
            .path(relative)
            .ancestors()
            .take_while(|path| !path.exists())
            .map(Path::to_owned)
            .collect();
        fs::create_dir_all(self.path(relative)).unwrap();
        missing
            .iter()
            .for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap());
    }

    pub fn write(&self, relative: &str, text: &str) {
        self.directory(Path::new(relative).parent().unwrap().to_str().unwrap());
        replace(&self.path(relative), text);
        self.chmod(relative, 0o644);
    }

    pub fn script(&self, relative: &str, lines: &str) {
        self.write(relative, &format!("#!/bin/sh\n{lines}\n"));
        self.chmod(relative, 0o755);
    }

    /// Writes a program through `install`. Another thread's child could hold a file that is written
    /// here open, and then it could not be run.
    pub fn install(&self, relative: &str, program: &str) {
        self.write("../program", program);
        self.directory(Path::new(relative).parent().unwrap().to_str().unwrap());
        stdout_of(
            Command::new("install")
                .arg(self.path("../program"))
                .arg(self.path(relative)),
        );
    }

    /// Installs a health check that fails while `/etc/motd` or `/etc/app` contains `bad`.
    pub fn with_a_check(self) -> Self {
        self.script(
            "usr/local/bin/healthy",
            "echo \"$@\" >&2; ! grep -qrs bad etc/motd etc/app",
        );
        self
    }

    pub fn chmod(&self, relative: &str, mode: u32) {
        fs::set_permissions(self.path(relative), Permissions::from_mode(mode)).unwrap();
    }

    pub fn link(&self, relative: &str, target: impl AsRef<Path>) {
        self.directory(Path::new(relative).parent().unwrap().to_str().unwrap());
        std::os::unix::fs::symlink(target, self.path(relative)).unwrap();
    }

    pub fn has(&self, relative: &str) -> bool {
        self.path(relative).symlink_metadata().is_ok()
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative))
            .unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    #[track_caller]
    pub fn wait_for(&self, relative: &str, text: &str) {
        eventually(&format!("{relative} holds {text:?}"), || {
            fs::read_to_string(self.path(relative))
                .ok()
                .filter(|found| found == text)
        });
    }

    pub fn mode(&self, relative: &str) -> u32 {
        fs::metadata(self.path(relative)).unwrap().mode() & 0o7777
    }

    /// The line of an account in a table such as `passwd`.
    pub fn account(&self, table: &str, name: &str) -> Option<String> {
        self.read(&format!("etc/{table}"))
            .lines()
            .find(|line| line.split(':').next() == Some(name))
            .map(str::to_owned)
    }

    /// The members of a group in `/etc/group`.
    pub fn members(&self, group: &str) -> Vec<String> {
        let line = self.account("group", group).unwrap_or(":::".to_owned());
        let names = field(&line, 3).split_terminator(',');
        names.map(str::to_owned).collect()
    }

    /// Puts a file where `core`'s keys need a directory.
    pub fn block_the_keys_of_core(&self) {
        _ = fs::remove_dir(self.path("home/core/.ssh"));
        self.write("home/core/.ssh", "a file");
    }

    #[track_caller]
    pub fn wait_for_keys(&self, user: &str, keys: &[&str]) {
        eventually(&format!("sshd accepts {keys:?} for {user}"), || {
            (self.accepted_keys(user) == keys).then_some(())
        });
    }

    /// The keys that sshd accepts for a user, sorted. Flatcar's sshd reads only `authorized_keys`,
    /// and Fedora CoreOS's also reads each file in `authorized_keys.d`.
    pub fn accepted_keys(&self, user: &str) -> Vec<String> {
        let Some(account) = self.account("passwd", user) else {
            return Vec::new();
        };
        let ssh = self.path(&format!(".{}/.ssh", field(&account, 5)));
        let mut files = vec![ssh.join("authorized_keys")];
        if self.layout() != Layout::Flatcar {
            let fragments = fs::read_dir(ssh.join("authorized_keys.d"));
            files.extend(
                fragments
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path()),
            );
        }
        let mut keys = BTreeSet::new();
        for file in files {
            let text = fs::read_to_string(file).unwrap_or_default();
            let is_key = |line: &&str| !line.is_empty() && !line.starts_with('#');
            keys.extend(text.lines().filter(is_key).map(str::to_owned));
        }
        Vec::from_iter(keys)
    }

    /// The kernel command line of the current boot.
    pub fn command_line(&self) -> String {
        self.read("proc/cmdline").trim().to_owned()
    }

    /// The kernel command line that a clean reboot would bring.
    pub fn next_command_line(&self) -> String {
        if self.layout() == Layout::Flatcar {
            return self.flatcar_command_line();
        }
        let order = self.read(if self.is_staged() {
            "sysroot/staged"
        } else {
            "sysroot/order"
        });
        let arguments = self.read(&format!("sysroot/{}/kargs", order.lines().next().unwrap()));
        Vec::from_iter(arguments.lines()).join(" ")
    }

    /// Writes `spec` as the MachineConfig `50-test`, replacing any earlier one.
    pub fn set(&self, spec: Value) -> &Self {
        self.add(&machine_config("50-test", "worker", spec))
    }

    pub fn add(&self, manifest: &Value) -> &Self {
        save(&self.manifests(), manifest);
        self
    }

    /// Leaves the record that Ignition has provisioned this root with `spec`, and writes none of it.
    pub fn record_provisioning(&self, spec: Value) {
        let mut render = pilotlight();
        render.args(["render", "--pool=worker", "-o", "json"]);
        let rendered = stdout_of(render.arg(self.set(spec).manifests()));
        self.write("etc/mcs-machine-config-content.json", &rendered);
    }

    pub fn command(&self) -> Command {
        let mut command = pilotlight();
        command
            .arg("converge")
            .arg(self.manifests())
            .arg("--root")
            .arg(self.path(""));
        command
    }

    /// Runs `converge`, which must succeed, and returns its stdout.
    #[track_caller]
    pub fn converge(&self) -> String {
        stdout_of(&mut self.command())
    }

    #[track_caller]
    pub fn outcome(&self, flags: &[&str]) -> Value {
        serde_json::from_str(&stdout_of(self.command().args(["-o", "json"]).args(flags))).unwrap()
    }

    /// The message of a run that must fail and leave the machine as it is.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let before = self.tree();
        let message = refusal_of(&mut self.command());
        assert_same(&self.tree(), &before, &message);
        message
    }

    pub fn watch(&self) -> Process {
        Process::start(self.command().arg("--watch"))
    }

    /// Gives the root a new boot id, and empties `/run`. Flatcar also gets its kernel command line.
    pub fn boot(&self) {
        if self.layout() == Layout::Flatcar {
            self.write("proc/cmdline", &(self.flatcar_command_line() + "\n"));
        }
        let earlier = fs::read_to_string(self.path(BOOT_ID)).unwrap_or_default();
        for name in [
            "machine-config-daemon-force",
            "reboot-required",
            "ostree/staged-deployment",
            "ostree/staged-deployment-locked",
        ] {
            _ = fs::remove_file(self.path(&format!("run/{name}")));
        }
        self.write(BOOT_ID, &format!("boot{earlier}"));
    }

    fn walk(&self, relative: &Path, visit: &mut dyn FnMut(&str, &fs::Metadata)) {
        for entry in fs::read_dir(self.path("").join(relative)).unwrap() {
            let (entry, metadata) = entry
                .map(|entry| (relative.join(entry.file_name()), entry.metadata().unwrap()))
                .unwrap();
            visit(entry.to_str().unwrap(), &metadata);
            if metadata.is_dir() {
                self.walk(&entry, visit);
            }
        }
    }

    /// The whole root, except the state of pilotlight and of the fake programs.
    pub fn tree(&self) -> Tree {
        self.tree_of("")
    }

    pub fn tree_of(&self, directory: &str) -> Tree {
        let mut tree = Tree::new();
        self.walk(Path::new(directory), &mut |path, found| {
            let is_skipped = [STATE, "sysroot", "proc"]
                .iter()
                .any(|prefix| path.starts_with(prefix));
            if directory.is_empty() && is_skipped {
                return;
            }
            let what = if found.is_dir() {
                "directory".to_owned()
            } else if found.is_symlink() {
                format!(
                    "link to {}",
                    fs::read_link(self.path(path)).unwrap().display()
                )
            } else if found.is_file() {
                format!(
                    "{} names for {}",
                    found.nlink(),
                    String::from_utf8_lossy(&fs::read(self.path(path)).unwrap())
                )
            } else {
                "special".to_owned()
            };
            tree.insert(
                path.to_owned(),
                format!(
                    "{:o} {}:{} {what}",
                    found.mode() & 0o7777,
                    found.uid(),
                    found.gid()
                ),
            );
        });
        tree
    }

    /// The files that pilotlight has displaced and saved for the operator, as one text.
    pub fn displaced(&self) -> String {
        self.tree_of(&format!("{STATE}/displaced"))
            .into_values()
            .collect()
    }

    /// The inode and ctime of each path, including pilotlight's state. Any write changes them.
    pub fn stamps(&self) -> Tree {
        // The pause keeps the next write out of the kernel clock tick of the previous one.
        std::thread::sleep(std::time::Duration::from_millis(10));
        let mut stamps = Tree::new();
        self.walk(Path::new(""), &mut |path, found| {
            stamps.extend((!path.starts_with("sysroot")).then(|| {
                (
                    path.to_owned(),
                    format!("{} {}.{}", found.ino(), found.ctime(), found.ctime_nsec()),
                )
            }));
        });
        stamps
    }

    /// The files and links outside pilotlight's state that have been written, made or removed since.
    pub fn written_since(&self, before: &Tree) -> Vec<String> {
        let after = self.stamps();
        let paths: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
        let is_changed = |path: &&String| {
            before.get(*path) != after.get(*path)
                && !path.starts_with(STATE)
                && !self.path(path).is_dir()
        };
        paths.into_iter().filter(is_changed).cloned().collect()
    }
}
