//! `render --bootstrap-dir` and `bootstrap`, with the TLS flags that `start` has too.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, ClientConfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::client::accept;
use crate::support::server::{self, Server};
use crate::support::*;

struct Installer(TempDir);

impl Installer {
    fn with(manifests: &[Value]) -> Self {
        let installer = Self(TempDir::new().unwrap());
        manifests
            .iter()
            .for_each(|manifest| _ = save(&installer.0.path().join("manifests"), manifest));
        replace(
            &installer.0.path().join("kubeconfig"),
            "the installer's own\n",
        );
        stdout_of(pilotlight().current_dir(&installer.0).args([
            "render",
            "manifests",
            "--bootstrap-dir",
            "base",
        ]));
        installer
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = server::drop_in("bootstrap", self.0.path());
        command
            .arg("--server-basedir")
            .arg(self.0.path().join("base"))
            .arg("--bootstrap-kubeconfig")
            .arg(self.0.path().join("kubeconfig"));
        command.args(flags);
        command
    }

    fn serve(&self, flags: &[&str]) -> Server {
        Server::start(&mut self.command(flags))
            .trusting(&self.0.path().join("tls.crt"))
            .ready()
    }
}

fn master() -> Value {
    file_config("50-a", "master", "/etc/a", "x")
}

#[test]
fn a_master_boots_with_the_name_that_its_manifests_render_to() {
    let mut controller_config = machine_config(
        "machine-config-controller",
        "",
        json!({"kubeAPIServerServingCAData": "Q0E=", "cloudProviderCAData": null}),
    );
    controller_config["kind"] = "ControllerConfig".into();
    let installer = Installer::with(&[master(), controller_config]);
    replace(&installer.0.path().join("base/registry.crt"), "registry CA");
    let server = installer.serve(&["--bootstrap-certs", "mirror.example.com:5000=registry.crt"]);

    let rendered = stdout_of(pilotlight().current_dir(&installer.0).args([
        "render",
        "manifests",
        "--pool",
        "master",
        "-o",
        "json",
    ]));
    let rendered: Value = serde_json::from_str(&rendered).unwrap();
    let config = server
        .request("GET /config/master", &[&accept("3.2.0")])
        .json();
    let object = |path| serde_json::from_str::<Value>(&file_text(&config, path).unwrap()).unwrap();
    assert_eq!(object("/etc/mcs-machine-config-content.json"), rendered);
    assert_eq!(
        object("/etc/machine-config-daemon/node-annotations.json")["machineconfiguration.openshift.io/currentConfig"],
        rendered["metadata"]["name"]
    );
    assert_eq!(
        object("/etc/ignition-machine-config-encapsulated.json")["spec"]["config"],
        json!({"ignition": {"version": "3.5.0"}})
    );
    for (path, text) in [
        ("/etc/a", Some("x")),
        ("/etc/kubernetes/kubeconfig", Some("the installer's own\n")),
        ("/etc/kubernetes/kubelet-ca.crt", Some("CA")),
        (
            "/etc/docker/certs.d/mirror.example.com:5000/ca.crt",
            Some("registry CA"),
        ),
        (
            "/etc/kubernetes/static-pod-resources/configmaps/cloud-config/ca-bundle.pem",
            None,
        ),
    ] {
        assert_eq!(file_text(&config, path).as_deref(), text, "{path}");
    }
    assert_eq!(server.config("master")["ignition"]["version"], "2.2.0");
}

#[test]
fn workers_wait_for_the_cluster_and_missing_files_are_told_apart() {
    let installer = Installer::with(&[master()]);
    let controller_config = installer
        .0
        .path()
        .join("base/controller-config/machine-config-controller.yaml");
    fs::remove_file(&controller_config).unwrap();
    let server = installer.serve(&[]);
    assert_eq!(
        ["master", "arbiter", "worker"].map(|pool| server.get(&format!("/config/{pool}")).status),
        [503, 404, 503]
    );
    replace(&controller_config, "spec: {}\n");
    server.wait_for_file("master", "/etc/a", Some("x"));

    fs::remove_file(installer.0.path().join("kubeconfig")).unwrap();
    assert!(refusal_of(&mut installer.command(&[])).contains("kubeconfig does not exist"));
    assert_eq!(
        installer
            .command(&["--bootstrap-certs", "a=../../etc/shadow"])
            .output()
            .unwrap()
            .status
            .code(),
        Some(2)
    );
}

#[test]
fn what_only_our_rules_refuse_is_served_with_a_warning() {
    let installer = Installer::with(&[master()]);
    let files = json!([{"path": "/etc/a", "mode": 644, "contents": {"source": "data:,x"}}]);
    let config = json!({"ignition": {"version": "3.4.0"}, "storage": {"files": files}, "kernelArguments": {"shouldNotExist": ["quiet"]}});
    replace(
        &installer.0.path().join("base/machine-configs/theirs.yaml"),
        machine_config("theirs", "", json!({"config": config})).to_string(),
    );
    replace(
        &installer.0.path().join("base/machine-pools/master.yaml"),
        "status: {configuration: {name: theirs}}",
    );
    let server = installer.serve(&[]);
    server.process.wait_for_log("mode 644 is a decimal number");
    let request = |spec| server.request("GET /config/master", &[&accept(spec)]);
    // In 3.6 the stray sticky bit would take effect.
    assert_eq!(
        ["3.4.0", "3.6.0"]
            .map(|spec| file_entry(&request(spec).json(), "/etc/a").unwrap()["mode"].clone()),
        [644, 644 & 0o777]
    );
    assert_eq!(request("3.2.0").status, 406);
}

#[test]
fn the_tls_profile_takes_gos_names() {
    let installer = Installer::with(&[master()]);
    let suite_for = |server: &Server, version| {
        let builder = ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ));
        let config = builder
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(client::roots(&server.authority));
        let tls = client::handshake(
            client::tcp(server.address).unwrap(),
            "localhost",
            Arc::new(config.with_no_client_auth()),
        );
        tls.ok()
            .map(|tls| tls.conn.negotiated_cipher_suite().unwrap().suite())
    };
    let server = installer.serve(&["--tls-cipher-suites=TLS_AES_128_GCM_SHA256,TLS_RSA_WITH_AES_128_CBC_SHA,TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305"]);
    assert_eq!(
        suite_for(&server, &TLS12),
        Some(CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256)
    );
    assert_eq!(
        server.process.wait_for_log("are left out: "),
        "TLS_RSA_WITH_AES_128_CBC_SHA"
    );
    for flag in [
        "--tls-min-version=VersionTLS13",
        "--tls-cipher-suites=TLS_RSA_WITH_AES_128_CBC_SHA",
    ] {
        let server = installer.serve(&[flag]);
        assert_eq!(
            [&TLS12, &TLS13].map(|version| suite_for(&server, version).is_some()),
            [false, true],
            "{flag}"
        );
    }
    assert!(
        suite_for(
            &installer.serve(&["--tls-min-version=VersionTLS10", "--tls-cipher-suites="]),
            &TLS12
        )
        .is_some()
    );
}
