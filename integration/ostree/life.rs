//! One machine, from an empty disk through the real installer to updates, rollbacks and Zincati.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::site::{
    BOOT_ARGUMENTS, NAME, new_site, offer_install, offer_to_zincati, set_host, wait_for_stage,
};
use super::{digest_of, release};
use crate::fixtures::guest::{Boot, Guest, HOST, MAC, eventually_in_guest, ostree_image};
use crate::support::fake_root::{FakeRoot, file, spec};
use crate::support::server::Server;
use crate::support::{replace, stdout_of};

/// The operating system that the machine is installed with.
struct System {
    /// A directory with the files `kernel`, `initramfs.img` and `rootfs.img`.
    boot_files: PathBuf,
    /// Three newer releases, by digest, oldest first.
    images: [String; 3],
    /// The releases have the files in `/etc` that `integration/ostree-guest/write-disk` gives them.
    has_marked_defaults: bool,
}

struct Life {
    system: System,
    site: FakeRoot,
    server: Server,
    guest: Guest,
}

/// Returns the pool's config. The number of the `edition` shows in a file, a unit and a user.
fn config(site: &FakeRoot, edition: u8, key: &str) -> Value {
    let public_key = site.read(&format!("{key}.pub"));
    let unit = format!(
        "[Service]\nExecStart=/bin/sh -c 'echo {edition} >/run/app; exec sleep infinity'\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    spec(json!({
        "storage": {"files": [file("/etc/sysctl.d/90-test.conf", &format!("vm.swappiness={edition}\n"))]},
        "systemd": {"units": [{"name": "app.service", "enabled": true, "contents": unit}]},
        "passwd": {"users": [
            {"name": "core", "groups": ["docker"], "sshAuthorizedKeys": [public_key.trim()]},
            {"name": format!("user{edition}"), "sshAuthorizedKeys": [public_key.trim()]},
        ]},
    }))
}

/// Prints the edition that the running machine has, once for its file, its unit and its user.
const EDITION: &str =
    "cat /proc/sys/vm/swappiness /run/app; sed -n 's/^user\\([0-9]\\):.*/\\1/p' /etc/passwd";

/// Prints the id that systemd has given to the present run of Zincati.
const ZINCATI_INVOCATION: &str = "systemctl show --value -p InvocationID zincati";

/// Runs the command of the agent's unit once, without `--watch`.
const CONVERGE_ONCE: &str = "systemctl cat pilotlight-converge \
    | sed -n 's/%%/%/g; s/^ExecStart=\\(.*\\) --watch$/\\1/p' | xargs env";

/// Makes the manifests of `examples/pxe-fcos` with one Host, the assets, and two SSH keys.
fn prepare_site(system: &System) -> FakeRoot {
    let site = new_site(&system.boot_files);
    for key in ["old-key", "new-key"] {
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", key, "-f"]);
        stdout_of(keygen.arg(site.path(key)));
    }
    let host = json!({
        "match": {"mac": [MAC]},
        "boot": {"installDisk": "/dev/vda", "args": [BOOT_ARGUMENTS]},
        "kernelArguments": ["installed=1"],
    });
    set_host(&site, host);
    site.set(config(&site, 1, "old-key"));
    site
}

impl Life {
    fn install(system: System) -> Self {
        let site = prepare_site(&system);
        let (server, script) = offer_install(&site);
        let boot = Boot {
            script: Some(script),
            ..Boot::default()
        };
        let life = Self {
            guest: Guest::with_an_empty_disk(&boot),
            system,
            site,
            server,
        };
        wait_for_stage(&life.site, "running");
        life
    }

    /// Returns what a real `ssh` with this key prints for a command, or None if the key is refused.
    fn ssh(&self, user: &str, key: &str, command: &str) -> Option<String> {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-p", &self.guest.ssh_port().to_string(), "-i"]);
        ssh.arg(self.site.path(key));
        for option in [
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        ] {
            ssh.args(["-o", option]);
        }
        let output = ssh
            .args([&format!("{user}@127.0.0.1"), command])
            .output()
            .unwrap();
        if output.status.success() {
            return Some(String::from_utf8(output.stdout).unwrap().trim().to_owned());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(
            complaint.contains("Permission denied (publickey"),
            "{complaint}"
        );
        None
    }

    /// Sets the pool's config to an edition, with a kernel argument that names it.
    fn set(&self, edition: u8, image: Option<&str>, more_arguments: &[&str]) {
        let argument = format!("edition={edition}");
        let arguments = [&[argument.as_str()], more_arguments].concat();
        let mut config = config(&self.site, edition, "new-key");
        config["kernelArguments"] = json!(arguments);
        if let Some(image) = image {
            config["osImageURL"] = json!(image);
        }
        self.site.set(config);
    }

    #[track_caller]
    fn assert_runs(&self, edition: u8, image: &str) {
        self.guest
            .wait_for_commit_with(&format!("edition={edition}"));
        self.guest.until("test -s /run/app");
        let expected = format!("{edition}\n{edition}\n{edition}");
        assert_eq!(self.guest.run(EDITION), expected);
        self.guest.assert_stays_on(image);
    }

    fn slot_holders(&self) -> usize {
        let slots = std::fs::read(self.site.scratch.path().join("state/slots.json")).unwrap();
        String::from_utf8_lossy(&slots).matches("\"since\"").count()
    }

    fn the_real_installer_and_ignition_have_provisioned_it(&self) {
        let guest = &self.guest;
        assert!(guest.console().contains("Install complete."));
        assert_eq!(self.server.get("/config/worker").status, 401);
        let port = self.server.address.port();
        guest.run(&format!(
            "journalctl -t ignition | grep -F 'GET https://{HOST}:{port}/config/worker'"
        ));
        assert_eq!(guest.run("uname -n"), NAME);
        guest.run("grep -qw installed=1 /proc/cmdline && ! touch /usr/file 2>/dev/null");
        assert_eq!(guest.run(EDITION), "1\n1\n1");
        // The agent's first run has changed nothing, and has left `core` the groups of the system's base config.
        assert_eq!(guest.boots(), 1);
        let groups = self.ssh("core", "old-key", "id -nG | xargs -n 1 | sort | xargs");
        assert_eq!(
            groups.unwrap(),
            "adm core docker sudo systemd-journal wheel"
        );
    }

    fn the_agent_changes_it_with_selinux_enforcing(&self) {
        let guest = &self.guest;
        let paths = [
            "/etc/sysctl.d/90-test.conf",
            "/etc/systemd/system/app.service",
            "/etc/systemd/system/pilotlight-recover.service",
            "/etc/passwd",
            "/etc/shadow",
            "/etc/group",
            "/etc/pilotlight",
            "/var/home",
            "/var/lib/pilotlight",
        ];
        // ostree labels /etc again when it merges it, so the reboot is held up to see the agent's own labels.
        self.guest.write(
            "/usr/local/bin/systemctl",
            "#!/bin/sh\ncase $* in *reboot*) touch /run/held; until [ -e /run/go ]; do sleep 1; done ;; esac\n\
             exec /usr/bin/systemctl \"$@\"",
        );
        guest.run("chmod +x /usr/local/bin/systemctl");
        self.set(2, None, &[]);
        guest.until("test -e /run/held");
        guest.assert_labelled(&paths);
        guest.attempt("rm /usr/local/bin/systemctl; touch /run/go");

        guest.wait_for_commit_with("edition=2");
        assert_eq!(guest.until(EDITION), "2\n2\n2");
        guest.assert_labelled(&paths);
        assert_eq!(self.ssh("core", "new-key", "sudo id -u").unwrap(), "0");
        assert_eq!(self.ssh("user2", "new-key", "whoami").unwrap(), "user2");
        assert_eq!(self.ssh("core", "old-key", "true"), None);
        assert_eq!(self.ssh("user1", "old-key", "true"), None);
        assert_eq!(guest.boots(), 2);
    }

    /// Waits until the Zincati that is running now has staged `image`, and has been refused a slot.
    fn wait_until_zincati_is_refused(&self, image: &str) {
        self.guest.until(&format!(
            "journalctl _SYSTEMD_INVOCATION_ID=$({ZINCATI_INVOCATION}) | grep 'no free slot'"
        ));
        let staged = &self.guest.deployments()[0];
        assert_eq!(staged["finalization-locked"], true);
        assert_eq!(staged["container-image-reference-digest"], digest_of(image));
    }

    fn zincati_stages_again_after_a_rollback_has_discarded_its_deployment(&self, image: &str) {
        let guest = &self.guest;
        let first_invocation = guest.run(ZINCATI_INVOCATION);
        // The pool's only slot is taken, and a `converge` that is run by hand needs none.
        guest.run("systemctl stop pilotlight-converge");
        guest.wrap("rpm-ostree", "kargs", "echo no space left >&2; exit 1");
        self.set(2, None, &["refused=1"]);
        guest.until(&format!(
            "{CONVERGE_ONCE} 2>&1 | grep 'no space left.*has been rolled back'"
        ));
        assert_ne!(guest.run(ZINCATI_INVOCATION), first_invocation);
        self.wait_until_zincati_is_refused(image);

        self.set(2, None, &[]);
        guest.until(&format!("{CONVERGE_ONCE} | grep 'nothing to do'"));
        guest.run("rm /usr/local/bin/rpm-ostree && systemctl start pilotlight-converge");
    }

    fn zincati_waits_for_a_slot_and_gives_it_back(&self) {
        let guest = &self.guest;
        let image = &self.system.images[0];
        offer_to_zincati(&self.site, guest, image);
        eventually_in_guest("the agent has given its slot back", || {
            (self.slot_holders() == 0).then_some(())
        });
        let token = self
            .site
            .operate(&["token", "worker", "--renews", "--ttl", "366d"]);
        let as_another_machine = |path: &str| {
            let bearer = format!("Authorization: Bearer {token}");
            let body = json!({"client_params": {"id": "another", "group": "worker"}});
            let headers = ["fleet-lock-protocol: true", &bearer];
            assert_eq!(self.server.post_with(path, &headers, &body).status, 200);
        };
        as_another_machine("/v1/pre-reboot");

        // These are the settings that docs/safety.md shows, and a graph of the test's own.
        let port = self.server.address.port();
        let settings = format!(
            "[identity]\ngroup = \"worker\"\n\
             [cincinnati]\nbase_url = \"https://{HOST}:{port}/assets/\"\n\
             [updates]\nstrategy = \"fleet_lock\"\n\
             [updates.fleet_lock]\nbase_url = \"https://zincati:{token}@{HOST}:{port}/\""
        );
        guest.write("/etc/zincati/config.d/55-slots.toml", &settings);
        guest.restart_zincati_with_our_ca();
        self.wait_until_zincati_is_refused(image);
        self.zincati_stages_again_after_a_rollback_has_discarded_its_deployment(image);
        assert_eq!(guest.boots(), 2);

        as_another_machine("/v1/steady-state");
        // Zincati would ask again in five minutes.
        guest.run("systemctl restart --no-block zincati");
        for (what, count) in [("taken the slot", 1), ("given the slot back", 0)] {
            eventually_in_guest(&format!("Zincati has {what}"), || {
                (self.slot_holders() == count).then_some(())
            });
        }
        self.assert_runs(2, image);
        assert_eq!(guest.boots(), 3);
    }

    fn a_new_image_is_booted_with_etc_merged(&self) {
        let guest = &self.guest;
        let image = &self.system.images[1];
        guest.run("echo local >/etc/edited.conf && rm -f /etc/deleted.conf");
        self.set(3, Some(image), &[]);
        self.assert_runs(3, image);
        assert_eq!(guest.boots(), 4);
        guest.run("journalctl -b -1 -u ostree-finalize-staged | grep 'Copying /etc changes'");
        assert_eq!(guest.run("cat /etc/edited.conf"), "local");
        if self.system.has_marked_defaults {
            assert_eq!(guest.run("cat /etc/release.conf /etc/added-3.conf"), "3\n3");
            guest.run("! test -e /etc/deleted.conf && ! test -e /etc/added-2.conf");
        }
        guest.run("! systemctl is-active zincati");
    }

    fn an_update_that_breaks_the_network_is_rolled_back(&self) {
        let guest = &self.guest;
        let policy = self.site.manifests().join("policy.yaml");
        let text = std::fs::read_to_string(&policy).unwrap();
        replace(&policy, text + "  rollout: {trialSeconds: 60}\n");
        guest.until("grep -q '\"trialSeconds\":60' /var/lib/pilotlight/state.json");

        let [_, good, bad] = &self.system.images;
        self.set(4, Some(bad), &["systemd.mask=NetworkManager.service"]);
        let reason =
            guest.until("journalctl -b -u pilotlight-converge | grep 'is not tried again'");
        assert!(
            reason.contains("at the end of its trial of 60 s"),
            "{reason}"
        );
        self.assert_runs(3, good);
        guest.run("! grep -q systemd.mask /proc/cmdline");
        // The old deployment's /etc had the update's files, so its first boot was started again.
        assert_eq!(guest.boots(), 7);
        guest.run("journalctl -b -2 -k | grep -qw edition=4");
        wait_for_stage(&self.site, "failing");
    }

    fn an_update_whose_power_is_cut_is_rolled_back(&mut self) {
        let [_, good, new] = self.system.images.clone();
        // The update stops for good with its files written and its image staged.
        let stop = "sync; touch /run/halfway; sleep infinity";
        self.guest.wrap("rpm-ostree", "rebase", stop);
        self.set(5, Some(&new), &[]);
        self.guest.until("test -e /run/halfway");
        self.guest.run("grep -q =5 /etc/sysctl.d/90-test.conf");
        assert_eq!(self.guest.deployments()[0]["staged"], true);
        self.guest.cut_power();

        // The server is frozen, so the machine has to roll back by itself.
        self.server.process.signal(rustix::process::Signal::STOP);
        self.guest.power_on(&Boot::default());
        self.assert_runs(3, &good);
        assert_eq!(self.guest.boots(), 9);

        self.guest.run("rm /usr/local/bin/rpm-ostree");
        self.server.process.signal(rustix::process::Signal::CONT);
        self.assert_runs(5, &new);
        wait_for_stage(&self.site, "running");
    }
}

fn live_through_it_all(system: System) {
    let mut life = Life::install(system);
    life.the_real_installer_and_ignition_have_provisioned_it();
    life.the_agent_changes_it_with_selinux_enforcing();
    life.zincati_waits_for_a_slot_and_gives_it_back();
    life.a_new_image_is_booted_with_etc_merged();
    life.an_update_that_breaks_the_network_is_rolled_back();
    life.an_update_whose_power_is_cut_is_rolled_back();
}

#[test]
fn on_the_guest_that_is_built_from_packages() {
    live_through_it_all(System {
        boot_files: ostree_image(),
        images: [2, 3, 4].map(release),
        has_marked_defaults: true,
    });
}

#[test]
#[ignore = "`integration/run fcos` runs it, for those who have the images"]
fn on_fedora_coreos() {
    let setting = |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    let images = setting("PILOTLIGHT_FCOS_IMAGES");
    let images: Vec<String> = images.split_whitespace().map(str::to_owned).collect();
    live_through_it_all(System {
        boot_files: setting("PILOTLIGHT_FCOS").into(),
        images: images
            .try_into()
            .expect("PILOTLIGHT_FCOS_IMAGES has three images"),
        has_marked_defaults: false,
    });
}
