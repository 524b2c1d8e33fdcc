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
        let pool = bootstrap::Owner::of_groups(&Vec::from_iter(groups.iter().filter_map(Value::as_str)))?.pool;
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

    /// None if there is nothing to add. The request is kept for only an hour, so what can be told is given at once.
    pub fn patch(&self, node: &Node, inventory: &Inventory) -> Option<Value> {
        let policy = inventory.manifests.policy(&self.pool).filter(|_| !inventory.broken_policies.contains(&self.pool));
        let host = inventory.hosts.all.get(&self.node).filter(|host| host.pool == self.pool);
        let sound = host.filter(|host| !inventory.hosts.broken.contains_key(host.name()));
        let pools = policy.map(|policy| policy.provisioning.registration.clone()).unwrap_or_default();
        let mut labels = pools.under(sound.map(|host| &host.registration)).node_labels;
        labels.entry(format!("node-role.kubernetes.io/{}", self.pool)).or_default();
        let is_all = !inventory.broken_policies.contains(&self.pool) && host.is_some() == sound.is_some();
        if !is_all && labels.iter().all(|(key, value)| node.labels.get(key) == Some(value)) {
            return None;
        }
        let version = node.version.to_string();
        Some(
            json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": {JOINED: is_all.then_some(&self.pool)}}}),
        )
    }
}
