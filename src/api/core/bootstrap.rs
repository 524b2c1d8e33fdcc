//! Kubernetes' bootstrap tokens: the groups that say whose a token is, and how tokens reach the server.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::pilotlight::stored::secret_value;
use crate::document::Node;

/// kubeadm's stock RBAC approves every request of this group, for any node's name. Our tokens stay out of it.
const KUBEADM_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";
/// All our tokens are in this group, which may ask for a certificate and no more.
const COMMON_GROUP: &str = "system:bootstrappers:pilotlight";
const POOL_GROUP: &str = "system:bootstrappers:pilotlight:";
const HOST_GROUP: &str = "system:bootstrappers:pilotlight-host:";
const SECRET_TYPE: &str = "bootstrap.kubernetes.io/token";

pub(crate) const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// The ClusterRoleBinding that lets our tokens ask for a certificate.
pub(crate) const BINDING: &str = "pilotlight-bootstrappers";
/// A Secret in the controller's namespace. It has the newest tokens, so that the server need not read `kube-system`.
pub(crate) const PUBLISHED: &str = "pilotlight-bootstrap-tokens";
/// A ConfigMap in the same namespace. The server adds a key for each Host that waits for a token.
pub(crate) const REQUESTS: &str = "pilotlight-bootstrap-requests";
const PUBLISHED_KEY: &str = "tokens";
const FORMAT_VERSION: u32 = 2;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token {
    /// `<id>.<secret>`.
    pub text: String,
    pub expires: Option<Timestamp>,
    /// The token is in kubeadm's group, so no check of ours limits it.
    #[serde(skip)]
    pub is_approved_by_kubeadm: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HostToken {
    pub pool: String,
    #[serde(flatten)]
    pub token: Token,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tokens {
    pub pools: BTreeMap<String, Token>,
    #[serde(default)]
    pub hosts: BTreeMap<String, HostToken>,
}

/// Whom a token was made for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Owner {
    pub pool: String,
    pub host: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Published {
    version: u32,
    #[serde(flatten)]
    tokens: Tokens,
}

/// Collects pools' tokens, each with its pool's name.
impl FromIterator<(String, Token)> for Tokens {
    fn from_iter<T: IntoIterator<Item = (String, Token)>>(pools: T) -> Self {
        Self {
            pools: pools.into_iter().collect(),
            hosts: BTreeMap::new(),
        }
    }
}

impl Owner {
    /// Returns None unless the groups name exactly one pool, and one Host at most.
    pub fn of_groups(groups: &[&str]) -> Option<Self> {
        let names_after = |prefix: &str| -> Vec<String> {
            groups
                .iter()
                .filter_map(|group| group.strip_prefix(prefix))
                .map(|name| name.replace(':', "."))
                .collect()
        };
        let mut pools = names_after(POOL_GROUP);
        let mut hosts = names_after(HOST_GROUP);
        if pools.len() > 1 || hosts.len() > 1 {
            return None;
        }
        Some(Self {
            pool: pools.pop()?,
            host: hosts.pop(),
        })
    }

    fn groups(&self) -> String {
        // A group's name cannot hold a dot, and an object's cannot hold a colon.
        let group = |prefix: &str, name: &str| format!("{prefix}{}", name.replace('.', ":"));
        let mut groups = vec![COMMON_GROUP.to_owned(), group(POOL_GROUP, &self.pool)];
        groups.extend(self.host.as_deref().map(|host| group(HOST_GROUP, host)));
        groups.join(",")
    }
}

impl Token {
    pub fn new(random: [u8; 32], expires: Timestamp) -> Self {
        const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
        let letters: String = random
            .iter()
            .map(|byte| char::from(ALPHABET[usize::from(byte % 32)]))
            .collect();
        let text = format!("{}.{}", &letters[..6], &letters[6..22]);
        Self {
            text,
            expires: Some(expires),
            is_approved_by_kubeadm: false,
        }
    }

    pub fn is_valid_at(&self, time: Timestamp) -> bool {
        self.expires.is_none_or(|end| end > time)
    }

    /// The Secret, for `kube-system`, that makes the token good.
    pub fn secret(&self, owner: &Owner) -> Value {
        let (id, secret) = self.text.split_once('.').unwrap_or_default();
        let description = match &owner.host {
            Some(host) => format!("For the machine of the Host {host}. pilotlight made it."),
            None => format!(
                "For new machines of the pool {}. pilotlight replaces it.",
                owner.pool
            ),
        };
        let data = json!({
            "description": description,
            "token-id": id,
            "token-secret": secret,
            "expiration": self.expires.map(|time| format!("{time:.0}")),
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": owner.groups(),
        });
        let metadata = json!({"name": format!("bootstrap-token-{id}")});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": SECRET_TYPE, "stringData": data})
    }

    /// Reads a pool's token, with the pool's name. A Host's token is not for the whole pool, so it is ignored.
    pub(crate) fn of_secret(secret: &Node<'_>) -> Option<(String, Self)> {
        secret
            .get("type")?
            .text()
            .filter(|kind| *kind == SECRET_TYPE)?;
        let value = |key: &str| {
            let text = |section| secret.get(section)?.get(key)?.text();
            text("stringData")
                .map(str::to_owned)
                .or_else(|| String::from_utf8(STANDARD.decode(text("data")?).ok()?).ok())
        };
        let groups = value("auth-extra-groups")?;
        let groups: Vec<&str> = groups.split(',').map(str::trim).collect();
        let owner = Owner::of_groups(&groups).filter(|owner| owner.host.is_none())?;
        let token = Self {
            text: format!("{}.{}", value("token-id")?, value("token-secret")?),
            expires: value("expiration")
                .map(|time| time.parse())
                .transpose()
                .ok()?,
            is_approved_by_kubeadm: groups.contains(&KUBEADM_GROUP),
        };
        Some((owner.pool, token))
    }
}

/// The ClusterRoleBinding named `BINDING`. Kubernetes' own role allows creating and reading certificate requests.
pub(crate) fn binding() -> Value {
    const RBAC: &str = "rbac.authorization.k8s.io";
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": BINDING},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "system:node-bootstrapper"},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": COMMON_GROUP}],
    })
}

/// The ConfigMap named `REQUESTS` with these Hosts. As a merge patch, it adds them.
pub(crate) fn requests(hosts: &BTreeSet<String>) -> Value {
    let data: BTreeMap<&String, &str> = hosts.iter().map(|host| (host, "")).collect();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": REQUESTS}, "data": data})
}

pub(crate) fn publish(tokens: &Tokens) -> Value {
    let text = json!(Published {
        version: FORMAT_VERSION,
        tokens: tokens.clone()
    })
    .to_string();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": PUBLISHED}, "data": {PUBLISHED_KEY: STANDARD.encode(text)}})
}

/// A Secret that cannot be read has no tokens, and the controller replaces it.
pub(crate) fn published(secret: &Value) -> Tokens {
    let bytes = secret_value(secret, PUBLISHED_KEY).unwrap_or_default();
    match serde_json::from_slice(&bytes) {
        Ok(Published {
            version: FORMAT_VERSION,
            tokens,
        }) => tokens,
        Ok(Published {
            version: 1,
            mut tokens,
        }) => {
            for token in tokens.pools.values_mut() {
                token.is_approved_by_kubeadm = true;
            }
            tokens
        }
        _ => Tokens::default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret_with(text: &str) -> Value {
        json!({"data": {PUBLISHED_KEY: STANDARD.encode(text.trim())}})
    }

    #[test]
    fn format_1_of_the_published_tokens_opens_whole() {
        let stored = include_str!("../../../tests/fixtures/bootstrap-tokens-1.json");
        let tokens = published(&secret_with(stored));
        assert_eq!(
            json!(tokens.pools),
            serde_json::from_str::<Value>(stored).unwrap()["pools"]
        );
        assert!(tokens.pools["worker"].is_approved_by_kubeadm);
    }

    #[test]
    fn format_2_of_the_published_tokens_opens_whole() {
        let stored = secret_with(include_str!(
            "../../../tests/fixtures/bootstrap-tokens-2.json"
        ));
        assert_eq!(publish(&published(&stored))["data"], stored["data"]);
    }

    #[test]
    fn a_tokens_groups_name_its_owner_and_are_not_kubeadms() {
        for host in [None, Some("n1.example.com".to_owned())] {
            let owner = Owner {
                pool: "infra.eu".to_owned(),
                host,
            };
            let groups = owner.groups();
            assert!(!groups.contains("kubeadm"), "{groups}");
            assert!(!groups.contains('.'), "{groups}");
            assert_eq!(
                Owner::of_groups(&Vec::from_iter(groups.split(','))),
                Some(owner)
            );
        }
        assert_eq!(
            Owner::of_groups(&[
                "system:bootstrappers:pilotlight:a",
                "system:bootstrappers:pilotlight:b"
            ]),
            None
        );
    }
}
