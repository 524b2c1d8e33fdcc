//! What the server adds for one new machine. None of it is in a rendered config or its name, and no agent manages it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::quote;
use crate::ignition::schema::{Resource, Unit, Verification};
use crate::ignition::{Config, inline};
use crate::model::base::{BOOTSTRAP_KUBECONFIG, REGISTRATION};
use crate::model::{AGENT_PATH, HOSTNAME_PATH, Registration};

pub(crate) const AUTHORITY: &str = "/etc/pilotlight/ca.crt";
const TOKEN: &str = "/etc/pilotlight/token";
const FIRST_BOOT: &str = "pilotlight-first-boot.service";

/// How a machine reaches this server by TLS.
pub(crate) struct Server<'a> {
    /// With no path.
    pub url: String,
    /// Each in PEM.
    pub authorities: &'a [String],
}

pub(super) fn unit(name: &str, contents: String) -> Unit {
    Unit {
        enabled: Some(true),
        contents: Some(contents),
        ..Unit::new(name.to_owned())
    }
}

/// A unit's line that lets systemd run a program in /opt. On CoreOS that is below /var, whose SELinux label forbids it.
pub(crate) fn label_as_program(path: &str) -> String {
    format!(
        "ExecStartPre=-/bin/sh -c '[ ! -e /sys/fs/selinux/enforce ] || chcon -t bin_t {path}'\n"
    )
}

pub(crate) fn hostname(config: &mut Config, name: &str) {
    config.put_file(inline::text_file(
        HOSTNAME_PATH,
        0o644,
        &format!("{name}\n"),
    ));
}

impl Server<'_> {
    pub(super) fn add_authority(&self, config: &mut Config) {
        config.put_file(inline::text_file(
            AUTHORITY,
            0o644,
            &self.authorities.concat(),
        ));
    }

    /// The program, and the step that applies what Ignition cannot before the kubelet starts.
    pub fn add_agent(&self, config: &mut Config, architecture: &str, sha512: &str) {
        // A replica with another build must not answer, since Ignition stops at a wrong hash.
        let source = Some(format!(
            "{}/agent/{architecture}?sha512={sha512:.16}",
            self.url
        ));
        let verification = Some(Verification {
            hash: Some(format!("sha512-{sha512}")),
        });
        config.put_file(inline::file(
            AGENT_PATH,
            0o755,
            Resource {
                source,
                verification,
                ..Resource::default()
            },
        ));
        config.put_file(inline::text_file(
            "/etc/pilotlight/server",
            0o644,
            &format!("{}\n", self.url),
        ));
        self.add_authority(config);
        let label = label_as_program(AGENT_PATH);
        let text = format!(
            "[Unit]\nDescription=Apply what Ignition cannot\nWants=network-online.target\nAfter=network-online.target\n\
             Before=kubelet.service\n\n[Service]\nType=oneshot\nRemainAfterExit=yes\n{label}ExecStart={AGENT_PATH} first-boot\n\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        config.units_mut().push(unit(FIRST_BOOT, text));
    }

    /// `machine` is the query by which it says who it is.
    pub fn add_converge(
        &self,
        config: &mut Config,
        pool: &str,
        machine: &[(&str, &str)],
        token: Option<&str>,
    ) {
        let url = quote::for_unit(&quote::with_query(
            &format!("{}/converge/{pool}", self.url),
            machine.iter().copied(),
        ));
        let label = label_as_program(AGENT_PATH);
        let text = format!(
            "[Unit]\nDescription=Keep this machine on its config\nWants=network-online.target\n\
             After=network-online.target {FIRST_BOOT}\nStartLimitIntervalSec=0\n\n[Service]\nType=notify\n\
             {label}ExecStart={AGENT_PATH} converge {url} --ca {AUTHORITY} --token-file {TOKEN} --watch\n\
             Restart=always\nRestartSec=5\nKillMode=mixed\nTimeoutStopSec=10min\n\n[Install]\nWantedBy=multi-user.target\n"
        );
        config
            .units_mut()
            .push(unit("pilotlight-converge.service", text));
        config
            .files_mut()
            .extend(token.map(|token| inline::text_file(TOKEN, 0o600, &format!("{token}\n"))));
    }
}

/// Taints matter only when a Node is made. In a rendered config, a change to them would reboot the pool.
pub(crate) fn registration(config: &mut Config, registration: &Registration) {
    let mut settings =
        json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"});
    if !registration.node_taints.is_empty() {
        settings["registerWithTaints"] = json!(registration.node_taints);
    }
    config.put_file(inline::text_file(
        REGISTRATION,
        0o644,
        &format!("{settings:#}\n"),
    ));
}

pub(crate) fn bootstrap_kubeconfig(
    config: &mut Config,
    api_server: &str,
    authority: &[u8],
    token: &str,
) {
    let cluster =
        json!({"server": api_server, "certificate-authority-data": STANDARD.encode(authority)});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "bootstrap",
        "contexts": [{"name": "bootstrap", "context": {"cluster": "cluster", "user": "bootstrap"}}],
        "clusters": [{"name": "cluster", "cluster": cluster}],
        "users": [{"name": "bootstrap", "user": {"token": token}}],
    });
    config.put_file(inline::text_file(
        BOOTSTRAP_KUBECONFIG,
        0o600,
        &format!("{kubeconfig:#}\n"),
    ));
}
