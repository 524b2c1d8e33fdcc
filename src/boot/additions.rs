//! The files and units that the server adds to one new machine's config.
//!
//! None of them is part of a rendered config or of its name, and no agent manages them.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::quote;
use crate::ignition::schema::{Resource, Unit, Verification};
use crate::ignition::{Config, inline};
use crate::model::base::{BOOTSTRAP_KUBECONFIG, REGISTRATION};
use crate::model::{AGENT_PATH, HOSTNAME_PATH, Registration};

/// Where a machine keeps the CA certificates by which it trusts the server.
pub(crate) const CA_PATH: &str = "/etc/pilotlight/ca.crt";
const SERVER_URL_PATH: &str = "/etc/pilotlight/server";
const TOKEN_PATH: &str = "/etc/pilotlight/token";
const FIRST_BOOT_UNIT: &str = "pilotlight-first-boot.service";
const CONVERGE_UNIT: &str = "pilotlight-converge.service";

/// How a machine reaches this server over TLS.
pub(crate) struct ServerAddress {
    /// The URL has no path.
    pub url: String,
    /// Each certificate is in PEM.
    pub ca_certs: Arc<Vec<String>>,
}

impl ServerAddress {
    pub(super) fn add_ca_certs(&self, config: &mut Config) {
        config.put_file(inline::text_file(CA_PATH, 0o644, &self.ca_certs.concat()));
    }

    /// Adds the agent's binary, and a unit that runs it once, before the kubelet starts, to apply
    /// the settings that Ignition cannot.
    pub fn add_agent(&self, config: &mut Config, architecture: &str, sha512: &str) {
        // Ignition stops at a wrong hash. With the start of the hash in the URL, a replica that has
        // another build can refuse the request.
        let url = &self.url;
        let binary = Resource {
            source: Some(format!("{url}/agent/{architecture}?sha512={sha512:.16}")),
            verification: Some(Verification {
                hash: Some(format!("sha512-{sha512}")),
            }),
            ..Resource::default()
        };
        config.put_file(inline::file(AGENT_PATH, 0o755, binary));
        config.put_file(inline::text_file(
            SERVER_URL_PATH,
            0o644,
            &format!("{url}\n"),
        ));
        self.add_ca_certs(config);

        let relabel = selinux_relabel_line(AGENT_PATH);
        let unit = format!(
            "[Unit]\n\
             Description=Apply what Ignition cannot\n\
             Wants=network-online.target\n\
             After=network-online.target\n\
             Before=kubelet.service\n\
             \n\
             [Service]\n\
             Type=oneshot\n\
             RemainAfterExit=yes\n\
             {relabel}\
             ExecStart={AGENT_PATH} first-boot\n\
             \n\
             [Install]\n\
             WantedBy=multi-user.target\n"
        );
        add_enabled_unit(config, FIRST_BOOT_UNIT, unit);
    }

    /// Adds a unit that runs `converge --watch`, and its token if there is one.
    ///
    /// `identity_query` has the query parameters with which the machine identifies itself.
    pub fn add_converge(
        &self,
        config: &mut Config,
        pool: &str,
        identity_query: &[(&str, &str)],
        token: Option<&str>,
    ) {
        let url = format!("{}/converge/{pool}", self.url);
        let url = quote::for_unit(&quote::with_query(&url, identity_query.iter().copied()));
        let relabel = selinux_relabel_line(AGENT_PATH);
        let unit = format!(
            "[Unit]\n\
             Description=Keep this machine on its config\n\
             Wants=network-online.target\n\
             After=network-online.target {FIRST_BOOT_UNIT}\n\
             StartLimitIntervalSec=0\n\
             \n\
             [Service]\n\
             Type=notify\n\
             {relabel}\
             ExecStart={AGENT_PATH} converge {url} --ca {CA_PATH} \
             --token-file {TOKEN_PATH} --watch\n\
             Restart=always\n\
             RestartSec=5\n\
             KillMode=mixed\n\
             TimeoutStopSec=10min\n\
             \n\
             [Install]\n\
             WantedBy=multi-user.target\n"
        );
        add_enabled_unit(config, CONVERGE_UNIT, unit);
        if let Some(token) = token {
            let file = inline::text_file(TOKEN_PATH, 0o600, &format!("{token}\n"));
            config.files_mut().push(file);
        }
    }
}

pub(super) fn add_enabled_unit(config: &mut Config, name: &str, contents: String) {
    config.units_mut().push(Unit {
        enabled: Some(true),
        contents: Some(contents),
        ..Unit::new(name.to_owned())
    });
}

/// Returns the line of a unit that lets systemd run a program in `/opt`.
///
/// On CoreOS `/opt` is below `/var`, whose SELinux label forbids that.
pub(crate) fn selinux_relabel_line(path: &str) -> String {
    format!(
        "ExecStartPre=-/bin/sh -c '[ ! -e /sys/fs/selinux/enforce ] || chcon -t bin_t {path}'\n"
    )
}

pub(crate) fn add_hostname(config: &mut Config, name: &str) {
    let text = format!("{name}\n");
    config.put_file(inline::text_file(HOSTNAME_PATH, 0o644, &text));
}

/// Adds the kubelet settings with the taints that the Node is registered with.
///
/// Taints matter only when a Node is created. If they were in the rendered config, a change to them
/// would reboot the pool.
pub(crate) fn add_registration(config: &mut Config, registration: &Registration) {
    let mut settings = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
    });
    if !registration.node_taints.is_empty() {
        settings["registerWithTaints"] = json!(registration.node_taints);
    }
    let text = format!("{settings:#}\n");
    config.put_file(inline::text_file(REGISTRATION, 0o644, &text));
}

/// Adds the kubeconfig with which the kubelet asks the cluster for its own certificate.
pub(crate) fn add_bootstrap_kubeconfig(
    config: &mut Config,
    api_server: &str,
    cluster_ca: &[u8],
    token: &str,
) {
    let cluster = json!({
        "server": api_server,
        "certificate-authority-data": STANDARD.encode(cluster_ca),
    });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "bootstrap",
        "contexts": [{"name": "bootstrap", "context": {"cluster": "cluster", "user": "bootstrap"}}],
        "clusters": [{"name": "cluster", "cluster": cluster}],
        "users": [{"name": "bootstrap", "user": {"token": token}}],
    });
    let text = format!("{kubeconfig:#}\n");
    config.put_file(inline::text_file(BOOTSTRAP_KUBECONFIG, 0o600, &text));
}
