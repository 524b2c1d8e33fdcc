//! A real kube-apiserver and etcd.

use std::path::PathBuf;
use std::process::{Command, Output};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::free_port;
use crate::support::server::Process;
use crate::support::{eventually, pilotlight, replace, stdout_of};

pub struct Cluster {
    api_server: Option<Process>,
    etcd: Option<Process>,
    /// For clients, and for peers.
    etcd_urls: [String; 2],
    port: u16,
    files: TempDir,
    /// A kubelet runs pods in it.
    pub has_pods: bool,
}

impl Cluster {
    pub fn start() -> Self {
        Self::new(false)
    }

    pub fn with_pods() -> Self {
        Self::new(true)
    }

    fn new(has_pods: bool) -> Self {
        let etcd_urls = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let files = TempDir::new().unwrap();
        let mut cluster = Self {
            api_server: None,
            etcd: None,
            etcd_urls,
            port: free_port(),
            files,
            has_pods,
        };
        cluster.start_etcd();

        let mut subject = rcgen::CertificateParams::default();
        subject.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        subject
            .distinguished_name
            .push(rcgen::DnType::CommonName, "kubernetes");
        let [own, key] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
        replace(&cluster.file("ca.key"), own.serialize_pem());
        let authority = rcgen::CertifiedIssuer::self_signed(subject, own).unwrap();
        let names =
            rcgen::CertificateParams::new(["127.0.0.1", super::guest::HOST].map(str::to_owned))
                .unwrap();
        replace(&cluster.file("ca.crt"), authority.pem());
        replace(
            &cluster.file("tls.crt"),
            names.signed_by(&key, &authority).unwrap().pem(),
        );
        replace(&cluster.file("tls.key"), key.serialize_pem());
        replace(
            &cluster.file("tokens"),
            "admin-token,admin,1,system:masters\ncontroller-token,controller,2,system:masters\nlimited-token,limited,3\n",
        );
        let server = json!({"server": cluster.url(), "certificate-authority-data": STANDARD.encode(authority.pem())});
        for user in ["admin", "controller", "limited"] {
            let kubeconfig = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": user, "user": {"token": format!("{user}-token")}}],
            });
            replace(&cluster.file(user), kubeconfig.to_string());
        }
        let leases = json!({"level": "None", "resources": [{"group": "coordination.k8s.io"}]});
        let writes = json!({"level": "Metadata", "users": ["controller", "system:serviceaccount:pilotlight-system:pilotlight-controller"], "verbs": ["create", "update", "patch", "delete"]});
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [leases, writes]});
        replace(&cluster.file("audit-policy"), audit.to_string());
        cluster.start_api_server();
        cluster
    }

    /// With the CRDs of a dialect.
    pub fn speaking(api: &str) -> Self {
        let cluster = Self::start();
        cluster.install(api);
        cluster
    }

    pub fn install(&self, api: &str) {
        replace(
            &self.file("crds.yaml"),
            stdout_of(pilotlight().args(["crds", "--api", api])),
        );
        stdout_of(self.kubectl(&["apply", "-f"]).arg(self.file("crds.yaml")));
        self.wait_for_definitions();
    }

    fn start_etcd(&mut self) {
        let [url, peer_url] = &self.etcd_urls;
        let mut etcd = Command::new("etcd");
        etcd.args([
            "--unsafe-no-fsync",
            "--listen-client-urls",
            url,
            "--advertise-client-urls",
            url,
        ]);
        etcd.args([
            "--listen-peer-urls",
            peer_url,
            "--initial-advertise-peer-urls",
            peer_url,
        ]);
        etcd.arg(format!("--initial-cluster=default={peer_url}"))
            .arg("--data-dir")
            .arg(self.file("etcd"));
        self.etcd = Some(Process::start(&mut etcd));
    }

    pub fn restart_etcd(&mut self) {
        self.etcd = None;
        self.start_etcd();
        eventually("etcd is back", || {
            self.output(&["get", "namespace/default"])
                .status
                .success()
                .then_some(())
        });
    }

    /// Copies etcd's data while the control plane is stopped.
    pub fn back_up_etcd(&mut self) {
        self.replace_directory("etcd", "backup");
    }

    /// Takes the cluster back to the backup, resource versions included.
    pub fn restore_etcd(&mut self) {
        self.replace_directory("backup", "etcd");
    }

    fn replace_directory(&mut self, from: &str, to: &str) {
        self.api_server = None;
        self.etcd = None;
        _ = std::fs::remove_dir_all(self.file(to));
        stdout_of(
            Command::new("cp")
                .arg("-a")
                .arg(self.file(from))
                .arg(self.file(to)),
        );
        self.start_etcd();
        self.start_api_server();
    }

    /// Writes a kubeconfig with the certificate that this node's kubelet would have, and the two in one PEM file.
    pub fn kubelet_credentials(&self, node: &str) -> (PathBuf, String) {
        let read = |name| std::fs::read_to_string(self.file(name)).unwrap();
        let authority_key = rcgen::KeyPair::from_pem(&read("ca.key")).unwrap();
        let authority = rcgen::Issuer::from_ca_cert_pem(&read("ca.crt"), authority_key).unwrap();
        let mut subject = rcgen::CertificateParams::default();
        subject
            .distinguished_name
            .push(rcgen::DnType::CommonName, format!("system:node:{node}"));
        subject
            .distinguished_name
            .push(rcgen::DnType::OrganizationName, "system:nodes");
        let key = rcgen::KeyPair::generate().unwrap();
        let pem = subject.signed_by(&key, &authority).unwrap().pem() + &key.serialize_pem();
        let mut kubeconfig: Value = serde_json::from_str(&read("admin")).unwrap();
        let encoded = STANDARD.encode(&pem);
        kubeconfig["users"][0]["user"] =
            json!({"client-certificate-data": encoded, "client-key-data": encoded});
        let path = self.file(&format!("kubelet-of-{node}"));
        replace(&path, kubeconfig.to_string());
        (path, pem)
    }

    /// Waits until controllers have written nothing for three seconds.
    pub fn wait_until_controllers_rest(&self) {
        eventually("the controller comes to rest", || {
            let before = self.controller_writes();
            std::thread::sleep(std::time::Duration::from_secs(3));
            (self.controller_writes() == before).then_some(())
        });
    }

    pub fn start_api_server(&mut self) {
        let mut command = Command::new("kube-apiserver");
        command.args([
            "--etcd-servers",
            &self.etcd_urls[0],
            "--secure-port",
            &self.port.to_string(),
        ]);
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
        ]);
        command.args([
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--enable-bootstrap-token-auth",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://localhost",
        ]);
        command.args([
            "--allow-privileged",
            "--disable-admission-plugins=TaintNodesByCondition",
        ]);
        command.args((!self.has_pods).then_some("--disable-admission-plugins=ServiceAccount"));
        for (flag, file) in [
            ("--tls-cert-file", "tls.crt"),
            ("--tls-private-key-file", "tls.key"),
            ("--client-ca-file", "ca.crt"),
            ("--token-auth-file", "tokens"),
            ("--audit-policy-file", "audit-policy"),
            ("--audit-log-path", "audit"),
            ("--service-account-key-file", "tls.crt"),
            ("--service-account-signing-key-file", "tls.key"),
        ] {
            command.arg(flag).arg(self.file(file));
        }
        self.api_server = Some(Process::start(&mut command));
        eventually("the API server is ready", || {
            self.output(&["get", "--raw", "/readyz"])
                .status
                .success()
                .then_some(())
        });
    }

    /// `pilotlight controller`, as a user whose writes are counted.
    pub fn controller(&self, flags: &[&str]) -> Process {
        Process::start(
            pilotlight()
                .args(["controller", "--admin-listen=127.0.0.1:0", "--kubeconfig"])
                .arg(self.file("controller"))
                .args(flags),
        )
    }

    /// All that the API server has received from controllers, but for their lease.
    pub fn controller_writes(&self) -> usize {
        std::fs::read_to_string(self.file("audit"))
            .unwrap_or_default()
            .lines()
            .count()
    }

    /// Kubernetes' own controller for disruption budgets.
    pub fn disruption_controller(&self) -> Process {
        let mut command = Command::new("kube-controller-manager");
        Process::start(
            command
                .args([
                    "--controllers=disruption",
                    "--leader-elect=false",
                    "--secure-port=0",
                    "--kubeconfig",
                ])
                .arg(self.kubeconfig()),
        )
    }

    pub fn scheduler(&self) -> Process {
        let mut command = Command::new("kube-scheduler");
        Process::start(
            command
                .args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"])
                .arg(self.kubeconfig()),
        )
    }

    /// Null if there is no such object.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.run(&["get", object, "--ignore-not-found", "-o", "json"]))
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for(&self, object: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{object} {what}"), || {
            Some(self.get(object)).filter(&test)
        })
    }

    pub fn kill_api_server(&mut self) {
        self.api_server = None;
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.file("admin")
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig())
            .arg("--cache-dir")
            .arg(self.file("cache"))
            .args(arguments);
        command
    }

    pub fn output(&self, arguments: &[&str]) -> Output {
        self.kubectl(arguments).output().unwrap()
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        stdout_of(&mut self.kubectl(arguments))
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        let file = tempfile::NamedTempFile::new_in(&self.files).unwrap();
        serde_json::to_writer(&file, object).unwrap();
        stdout_of(
            self.kubectl(&["apply", "--server-side", "-f"])
                .arg(file.path()),
        );
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: &Value) {
        let subresource = patch.get("status").map(|_| "--subresource=status");
        stdout_of(
            self.kubectl(&["patch", object, "--type=merge", "-p", &patch.to_string()])
                .args(subresource),
        );
    }
}
