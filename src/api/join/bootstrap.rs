//! Kubernetes' bootstrap tokens, and the certificate requests that are made with them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::stored::secret_value;
use crate::document::Node;

/// kubeadm's stock RBAC lets this group ask for a node's certificate, and has that approved.
const NODE_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";
const POOL_GROUP: &str = "system:bootstrappers:pilotlight:";
const SECRET_TYPE: &str = "bootstrap.kubernetes.io/token";

pub(crate) const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// In the controller's namespace. It has each pool's newest token, so that the server need not read `kube-system`.
pub(crate) const PUBLISHED: &str = "pilotlight-bootstrap-tokens";
const PUBLISHED_KEY: &str = "tokens";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token {
    /// `<id>.<secret>`.
    pub text: String,
    pub expires: Option<Timestamp>,
}

/// By pool.
pub(crate) type Tokens = BTreeMap<String, Token>;

#[derive(Serialize, Deserialize)]
struct Published {
    version: u32,
    pools: Tokens,
}

impl Token {
    pub fn new(random: [u8; 32], expires: Timestamp) -> Self {
        const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
        let letters: String = random.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect();
        Self { text: format!("{}.{}", &letters[..6], &letters[6..22]), expires: Some(expires) }
    }

    /// The Secret, for `kube-system`, that makes it good.
    pub fn secret(&self, pool: &str) -> Value {
        let (id, secret) = self.text.split_once('.').unwrap_or_default();
        let data = json!({
            "description": format!("For new machines of the pool {pool}. pilotlight replaces it."),
            "token-id": id,
            "token-secret": secret,
            "expiration": self.expires.map(|time| format!("{time:.0}")),
            "usage-bootstrap-authentication": "true",
            // A group's name cannot hold a dot, and a pool's cannot hold a colon.
            "auth-extra-groups": format!("{NODE_GROUP},{POOL_GROUP}{}", pool.replace('.', ":")),
        });
        let metadata = json!({"name": format!("bootstrap-token-{id}")});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": SECRET_TYPE, "stringData": data})
    }

    /// With the pool that its groups name.
    pub(super) fn of_secret(secret: &Node<'_>) -> Option<(String, Self)> {
        secret.get("type")?.text().filter(|kind| *kind == SECRET_TYPE)?;
        let value = |key: &str| {
            let text = |section| secret.get(section)?.get(key)?.text();
            text("stringData")
                .map(str::to_owned)
                .or_else(|| String::from_utf8(STANDARD.decode(text("data")?).ok()?).ok())
        };
        let pool = pool_among(value("auth-extra-groups")?.split(','))?;
        let expires = value("expiration").map(|time| time.parse()).transpose().ok()?;
        Some((pool, Self { text: format!("{}.{}", value("token-id")?, value("token-secret")?), expires }))
    }
}

/// None unless they name exactly one.
pub(crate) fn pool_among<'a>(groups: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut pools = groups.filter_map(|group| group.trim().strip_prefix(POOL_GROUP));
    pools.next().filter(|_| pools.next().is_none()).map(|pool| pool.replace(':', "."))
}

pub(crate) fn publish(tokens: &Tokens) -> Value {
    let text = json!(Published { version: FORMAT_VERSION, pools: tokens.clone() }).to_string();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": PUBLISHED}, "data": {PUBLISHED_KEY: STANDARD.encode(text)}})
}

/// One that cannot be read has none, and the controller replaces it.
pub(crate) fn published(secret: &Value) -> Tokens {
    let bytes = secret_value(secret, PUBLISHED_KEY).unwrap_or_default();
    let read = serde_json::from_slice::<Published>(&bytes).ok();
    read.filter(|it| it.version == FORMAT_VERSION).map(|it| it.pools).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_of_the_published_tokens_opens_whole() {
        let stored = STANDARD.encode(include_str!("../../../tests/fixtures/bootstrap-tokens-1.json").trim());
        let data = json!({PUBLISHED_KEY: stored});
        assert_eq!(publish(&published(&json!({"data": data})))["data"], data);
    }
}
