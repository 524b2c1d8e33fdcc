//! Reads what `join` needs from the ConfigMaps and Secrets of a kubeadm cluster.
//!
//! In a cluster these objects are watched. A directory of manifests contains copies of them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::api::core::bootstrap::Token;
use crate::document::{self, DocNode};

/// The namespace and name of the ConfigMap that has the cluster's CA.
pub(super) const CLUSTER_INFO_MAP: (&str, &str) = ("kube-public", "cluster-info");
/// The namespace and name of the ConfigMap that has the kubelet's configuration.
pub(super) const KUBELET_CONFIG_MAP: (&str, &str) = ("kube-system", "kubelet-config");

/// The namespace and name of each ConfigMap that `join` reads.
pub(crate) const CONFIG_MAPS: [(&str, &str); 2] = [CLUSTER_INFO_MAP, KUBELET_CONFIG_MAP];

/// What one of kubeadm's objects says about the cluster.
#[derive(Clone, PartialEq)]
pub(crate) enum ClusterInfo {
    /// The cluster's CA in PEM, or `None` if its ConfigMap has none.
    CaCertificate(Option<String>),
    /// The cluster's KubeletConfiguration, or `None` if its ConfigMap has none.
    Kubelet(Option<Value>),
    /// A pool's name, and a bootstrap token for that pool.
    Token(String, Token),
    /// The manifests are for a cluster that has both ConfigMaps, but what those say is not known.
    /// A config that is generated with this is good for checks only.
    Unknown,
}

impl ClusterInfo {
    /// Reads an object of the core API group. Returns `None` if `join` has no use for it.
    pub fn from_object(kind: &str, node: &DocNode<'_>) -> Option<Self> {
        let name = node.get("metadata")?.text_at("name")?;
        let (_, cluster_info_name) = CLUSTER_INFO_MAP;
        let (_, kubelet_config_name) = KUBELET_CONFIG_MAP;
        match kind {
            "ConfigMap" if name == cluster_info_name => {
                Some(Self::CaCertificate(ca_certificate(node)))
            }
            "ConfigMap" if name == kubelet_config_name => {
                Some(Self::Kubelet(kubelet_configuration(node)))
            }
            "Secret" => {
                let (pool, token) = Token::from_secret_manifest(node)?;
                Some(Self::Token(pool, token))
            }
            _ => None,
        }
    }
}

fn ca_certificate(config_map: &DocNode<'_>) -> Option<String> {
    let kubeconfig = parse_data(config_map, "kubeconfig")?;
    let encoded = kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"].as_str()?;
    let bytes = STANDARD.decode(encoded).ok()?;
    let pem = String::from_utf8(bytes).ok()?;
    pem.contains("-----END CERTIFICATE-----").then_some(pem)
}

fn kubelet_configuration(config_map: &DocNode<'_>) -> Option<Value> {
    parse_data(config_map, "kubelet").filter(|config| config["kind"] == "KubeletConfiguration")
}

/// Parses the YAML that a ConfigMap has under this key of its `data`.
fn parse_data(config_map: &DocNode<'_>, key: &str) -> Option<Value> {
    let text = config_map.get("data")?.text_at(key)?;
    document::to_value(text.as_bytes()).ok()
}
