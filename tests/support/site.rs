//! A server of a directory with Hosts in it, and the commands that an operator runs beside it.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::client::{self, Reply};
use super::fake_root::{FakeRoot, with};
use super::server::{Server, listening, serve, serve_with_defaults};
use super::{eventually, pilotlight, stdout_of};

pub const MAC: &str = "52:54:00:aa:bb:07";

pub fn host(name: &str, spec: Value) -> Value {
    let spec = with(json!({"pool": "worker"}), spec);
    json!({"apiVersion": "pilotlight.dev/v1alpha1", "kind": "Host", "metadata": {"name": name}, "spec": spec})
}

/// The Host of `MAC`.
pub fn worker_7(spec: Value) -> Value {
    host("worker-7", with(json!({"match": {"mac": [MAC]}}), spec))
}

/// A new CA certificate.
pub fn authority_pem() -> String {
    rcgen::generate_simple_self_signed([]).unwrap().cert.pem()
}

/// The two ConfigMaps that kubeadm leaves in a cluster with this CA.
pub fn kubeadm_config_maps(authority: &str) -> [Value; 2] {
    let kubeconfig = format!(
        "clusters:\n- cluster:\n    certificate-authority-data: {}\n",
        STANDARD.encode(authority)
    );
    let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncgroupDriver: systemd\n\
                   clusterDNS:\n- 10.96.0.10\nrotateCertificates: true\nstaticPodPath: /etc/kubernetes/manifests\n";
    [("kube-public", "cluster-info", "kubeconfig", &*kubeconfig), ("kube-system", "kubelet-config", "kubelet", kubelet)].map(
        |(namespace, name, key, text)| {
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": {key: text}})
        },
    )
}

/// The value of an argument on a script's kernel line.
pub fn kernel_argument<'a>(script: &'a str, name: &str) -> Option<&'a str> {
    let line = script.lines().find(|line| line.starts_with("kernel "))?;
    line.split(' ')
        .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

/// The query with which the live system of this script speaks to the server.
pub fn query_of(script: &str) -> &str {
    let url = kernel_argument(script, "ignition.config.url").unwrap();
    url.split_once('?').unwrap().1
}

pub fn install_id(script: &str) -> i64 {
    let mut pairs = query_of(script).split('&');
    let id = pairs.find_map(|pair| pair.strip_prefix("install="));
    id.unwrap().parse().unwrap()
}

pub fn unit_in<'a>(config: &'a Value, name: &str) -> Option<&'a str> {
    config["systemd"]["units"]
        .as_array()?
        .iter()
        .find(|unit| unit["name"] == name)?["contents"]
        .as_str()
}

/// The manifests, state and keys are in the scratch directory of the `FakeRoot`.
impl FakeRoot {
    pub fn with_site_directories(&self, mut command: Command) -> Command {
        let at = |name| self.scratch.path().join(name);
        command.env("PILOTLIGHT_DIR", self.manifests());
        command
            .env("PILOTLIGHT_STATE_DIR", at("state"))
            .env("PILOTLIGHT_CERTS_DIR", at("certs"));
        command
    }

    /// Starts a server of this root's manifests with `--access open`.
    pub fn serve(&self, flags: &[&str]) -> Server {
        self.start_server(serve(), flags)
    }

    pub fn serve_with_defaults(&self) -> Server {
        self.start_server(serve_with_defaults(), &[])
    }

    fn start_server(&self, command: Command, flags: &[&str]) -> Server {
        let server = Server::start(
            self.with_site_directories(command)
                .args(["--http-listen", "127.0.0.1:0"])
                .args(flags),
        );
        server
            .trusting(&self.scratch.path().join("certs/ca.crt"))
            .ready()
    }

    pub fn operator(&self, arguments: &[&str]) -> Command {
        let mut command = self.with_site_directories(pilotlight());
        command.args(arguments);
        command
    }

    #[track_caller]
    pub fn operate(&self, arguments: &[&str]) -> String {
        stdout_of(&mut self.operator(arguments)).trim().to_owned()
    }

    /// The first row of `hosts` that has this value in this field.
    #[track_caller]
    pub fn wait_for_row(&self, field: &str, value: &str) -> Value {
        eventually(&format!("`hosts` has a row with {field} {value}"), || {
            let listed: Value =
                serde_json::from_str(&self.operate(&["hosts", "-o", "json"])).unwrap();
            listed["hosts"]
                .as_array()?
                .iter()
                .find(|row| row[field] == value)
                .cloned()
        })
    }
}

impl Server {
    /// Sends a GET over plain HTTP. `path` may also be a URL that the server has returned.
    pub fn plain(&self, path: &str) -> Reply {
        let line = format!("GET {}", path.trim_start_matches("http://localhost"));
        client::exchange(
            &mut client::tcp(listening(&self.process, "http://")).unwrap(),
            &line,
            &[],
        )
        .unwrap()
    }

    pub fn script(&self, mac: &str) -> String {
        self.plain(&format!("/ipxe?mac={mac}")).text().to_owned()
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.post_with(path, &[], body)
    }

    pub fn post_with(&self, path: &str, headers: &[&str], body: &Value) -> Reply {
        let mut stream = self.connect();
        let body = body.to_string();
        client::send(
            &mut stream,
            &format!("POST {path}"),
            &[headers, &[&format!("Content-Length: {}", body.len())]].concat(),
        )
        .unwrap();
        std::io::Write::write_all(&mut stream, body.as_bytes()).unwrap();
        client::receive(&mut stream, true).unwrap()
    }

    /// Sends a report as the live system of this script would, and returns the status of the answer.
    pub fn report_install(&self, script: &str, stage: &str, fields: Value) -> u16 {
        let install = with(json!({"id": install_id(script), "stage": stage}), fields);
        let path = format!("/report?pool=worker&{}", query_of(script));
        self.post(&path, &json!({"install": install})).status
    }

    /// Fetches the config that a pointer refers to, as Ignition does.
    pub fn follow(&self, pointer: &Value) -> Reply {
        let child = &pointer["ignition"]["config"]["merge"][0];
        let source = child["source"].as_str().unwrap();
        let bearer = child["httpHeaders"][0]["value"]
            .as_str()
            .map(|value| format!("Authorization: {value}"));
        self.request(
            &format!("GET {}", &source[source.find("/config/").unwrap()..]),
            bearer.as_deref().as_slice(),
        )
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}", self.address.port())
    }
}
