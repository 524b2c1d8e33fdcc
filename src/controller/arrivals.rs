//! Which pool a new Node is in. The groups on its certificate request say so, and the API server has put them there.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use x509_parser::pem::parse_x509_pem;

use crate::api::join::bootstrap;
use crate::api::{Inventory, JOINED};
use crate::rollout::Node;

/// A node's certificate that has been issued to a pool's bootstrap token.
pub(super) struct Arrival {
    pub node: String,
    pool: String,
    pub asked: Timestamp,
}

impl Arrival {
    pub fn of(request: DynamicObject) -> Option<Self> {
        let groups = request.data["spec"]["groups"].as_array()?;
        let pool = bootstrap::pool_among(groups.iter().filter_map(Value::as_str))?;
        let text = STANDARD.decode(request.data["status"]["certificate"].as_str()?).ok()?;
        let (_, pem) = parse_x509_pem(&text).ok()?;
        let certificate = pem.parse_x509().ok()?;
        let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
        let node = name.strip_prefix("system:node:")?.to_owned();
        Some(Self { node, pool, asked: request.metadata.creation_timestamp?.0 })
    }

    /// A token can ask for any node's name, so a Node that was there before it asked keeps its labels.
    pub fn is_awaited_by(&self, node: &Node) -> bool {
        !node.has_joined && self.asked <= node.created
    }

    /// None while the labels cannot be told.
    pub fn patch(&self, node: &Node, inventory: &Inventory) -> Option<Value> {
        let policy = inventory.manifests.policy(&self.pool).filter(|policy| policy.provisioning.join.is_some());
        let host = inventory.hosts.all.get(&self.node).filter(|host| host.pool == self.pool);
        let is_broken = host.is_some_and(|host| inventory.hosts.broken.contains_key(host.name()));
        if is_broken || inventory.broken_policies.contains(&self.pool) {
            return None;
        }
        let mut labels = policy?.provisioning.registration.under(host.map(|host| &host.registration)).node_labels;
        labels.entry(format!("node-role.kubernetes.io/{}", self.pool)).or_default();
        let version = node.version.to_string();
        Some(json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": {JOINED: self.pool}}}))
    }
}
