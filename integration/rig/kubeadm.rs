//! What kubeadm leaves in a cluster, put there by kubeadm, and the controllers that issue nodes' certificates.

use std::process::Command;

use serde_json::json;

use super::kubernetes::Cluster;
use crate::support::server::Process;
use crate::support::{replace, stdout_of};

impl Cluster {
    /// These phases only talk to the API server. The address in the configuration is never used.
    pub fn as_kubeadm_leaves_it(&self) -> Process {
        let version = stdout_of(Command::new("kubeadm").args(["version", "-o", "short"]));
        let documents = [
            json!({"kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"}, "nodeRegistration": {"criSocket": "unix:///nowhere"}}),
            json!({"kind": "ClusterConfiguration", "kubernetesVersion": version.trim().split(['-', '+']).next(), "certificatesDir": self.file("pki")}),
        ];
        let typed = documents.map(|mut document| {
            document["apiVersion"] = "kubeadm.k8s.io/v1beta4".into();
            format!("---\n{document}\n")
        });
        replace(&self.file("kubeadm.yaml"), typed.concat());
        for phase in [&["bootstrap-token"][..], &["upload-config", "kubelet"]] {
            let mut kubeadm = Command::new("kubeadm");
            kubeadm
                .args(["init", "phase"])
                .args(phase)
                .arg("--config")
                .arg(self.file("kubeadm.yaml"));
            stdout_of(kubeadm.arg("--kubeconfig").arg(self.kubeconfig()));
        }
        let mut manager = Command::new("kube-controller-manager");
        manager.args([
            "--controllers=csrapproving,csrsigning",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        manager.args(
            self.has_pods
                .then_some("--controllers=daemonset,serviceaccount,root-ca-cert-publisher"),
        );
        manager.arg("--root-ca-file").arg(self.file("ca.crt"));
        manager
            .arg("--cluster-signing-cert-file")
            .arg(self.file("ca.crt"));
        manager
            .arg("--cluster-signing-key-file")
            .arg(self.file("ca.key"));
        Process::start(manager.arg("--kubeconfig").arg(self.kubeconfig()))
    }
}
