//! The objects of a kubeadm cluster that `join` reads. A directory holds copies of them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::api::core::bootstrap::Token;
use crate::document::{self, Node};

const CLUSTER_INFO: (&str, &str) = ("kube-public", "cluster-info");
const KUBELET_CONFIG: (&str, &str) = ("kube-system", "kubelet-config");

/// Each with its namespace first.
pub(crate) const CONFIG_MAPS: [(&str, &str); 2] = [CLUSTER_INFO, KUBELET_CONFIG];

/// The first two are None if the object does not hold what it should.
#[derive(Clone, PartialEq)]
pub(crate) enum ClusterInfo {
    /// In PEM.
    Authority(Option<String>),
    Kubelet(Option<Value>),
    /// With its pool.
    Token(String, Token),
}

impl ClusterInfo {
    pub fn of(kind: &str, node: &Node<'_>) -> Option<Self> {
        let name = node.get("metadata")?.get("name")?.text()?;
        let document =
            |key| document::to_value(node.get("data")?.get(key)?.text()?.as_bytes()).ok();
        match kind {
            "ConfigMap" if name == CLUSTER_INFO.1 => {
                Some(Self::Authority(document("kubeconfig").and_then(authority)))
            }
            "ConfigMap" if name == KUBELET_CONFIG.1 => Some(Self::Kubelet(
                document("kubelet").filter(|it| it["kind"] == "KubeletConfiguration"),
            )),
            "Secret" => Token::of_secret(node).map(|(pool, token)| Self::Token(pool, token)),
            _ => None,
        }
    }

    /// What to do when there is no usable one.
    pub(crate) fn remedy(is_authority: bool, is_in_cluster: bool) -> (String, String) {
        let (namespace, name) = if is_authority {
            CLUSTER_INFO
        } else {
            KUBELET_CONFIG
        };
        let help = match is_in_cluster {
            true => "kubeadm makes it; does the cluster have it, and may the controller watch it?"
                .to_owned(),
            false => format!(
                "put one copy among the manifests: kubectl -n {namespace} get configmap {name} -o yaml"
            ),
        };
        (
            format!("`join` needs the ConfigMap {namespace}/{name}, as kubeadm writes it"),
            help,
        )
    }
}

fn authority(kubeconfig: Value) -> Option<String> {
    let encoded = kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"].as_str()?;
    String::from_utf8(STANDARD.decode(encoded).ok()?)
        .ok()
        .filter(|pem| pem.contains("-----END CERTIFICATE-----"))
}
