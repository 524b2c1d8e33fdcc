//! The agent on an immutable system: the guest that `integration/ostree-guest` builds, with the real
//! ostree and Ignition, and with SELinux enforcing.

mod life;
mod power;
mod rack;
mod reboot;
mod site;

use serde_json::Value;

use crate::fixtures::guest::Guest;

/// Returns the name of one of the guest's four releases, as its fake registry knows it.
fn release(number: u8) -> String {
    let digest = number.to_string().repeat(64);
    format!("registry.invalid/os@sha256:{digest}")
}

fn digest_of(image: &str) -> &str {
    image.split_once('@').unwrap().1
}

impl Guest {
    /// Returns the deployments in boot order.
    fn deployments(&self) -> Vec<Value> {
        let status = self.until("/usr/bin/rpm-ostree status --json");
        let mut status: Value = serde_json::from_str(&status).unwrap();
        serde_json::from_value(status["deployments"].take()).unwrap()
    }

    /// Asserts that the machine runs this image, and that its next boot would start the same deployment.
    #[track_caller]
    fn assert_stays_on(&self, image: &str) {
        let deployments = self.deployments();
        let next = &deployments[0];
        assert_eq!(next["booted"], true, "{deployments:#?}");
        assert_eq!(next["container-image-reference-digest"], digest_of(image));
    }

    /// Waits until the machine has booted with this kernel argument, and no update is under way.
    #[track_caller]
    fn wait_for_commit_with(&self, argument: &str) {
        self.until(&format!(
            "grep -qw {argument} /proc/cmdline && ! test -e /var/lib/pilotlight/journal.json"
        ));
    }

    /// Asserts that SELinux enforces, and that these paths and all below them have the policy's labels.
    #[track_caller]
    fn assert_labelled(&self, paths: &[&str]) {
        assert_eq!(self.run("getenforce"), "Enforcing");
        // The decoy shows that restorecon reports what is wrong. It may write to a pipe, but not to the shell's socket.
        let report = self.run(&format!(
            "touch /etc/decoy && chcon -t tmp_t /etc/decoy && restorecon -nvR /etc/decoy {} 2>&1 | cat && rm /etc/decoy",
            paths.join(" ")
        ));
        let lines: Vec<&str> = report.lines().collect();
        assert_eq!(lines.len(), 1, "{report}");
        assert!(
            lines[0].starts_with("Would relabel /etc/decoy "),
            "{report}"
        );
    }

    /// Lets Zincati trust the server, and starts it anew.
    fn restart_zincati_with_our_ca(&self) {
        self.write(
            "/etc/systemd/system/zincati.service.d/50-ca.conf",
            "[Service]\nEnvironment=SSL_CERT_FILE=/etc/pilotlight/ca.crt",
        );
        self.run("systemctl daemon-reload && systemctl restart zincati");
    }

    /// Makes `program` run `line` after each call of the real one whose first argument is `verb`.
    fn wrap(&self, program: &str, verb: &str, line: &str) {
        let path = format!("/usr/local/bin/{program}");
        let script = format!(
            "#!/bin/sh\n/usr/bin/{program} \"$@\" || exit\n\
             case \"$*\" in *--download-only*) ;; {verb}*) {line} ;; esac"
        );
        self.write(&path, &script);
        self.run(&format!("chmod +x {path} && sync"));
    }
}
