//! The objects by which the controller lets each node read its own configs, and nothing else.
//!
//! A node has two identities, and both get the same grants: its kubelet's, and a ServiceAccount with the
//! node's name, whose token only the agent's pod on that node can obtain.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::labels;
use super::rbac::{GROUP as RBAC, READ, kind_rule, only_named};
use crate::api::{Dialect, HOST_PART, POLICY};
use crate::ignition::sha256;

/// It holds a ServiceAccount for each node. One controller acts on a cluster, so the name is fixed.
pub(crate) const NODES_NAMESPACE: &str = "pilotlight-nodes";
/// A ConfigMap in that namespace. It tells the agents, which may not read pods, of the operator that is replaced.
pub(crate) const RIVAL_MAP: &str = "pilotlight-other-operator";
/// The value of the component label on every grant.
pub(crate) const COMPONENT: &str = "node-grant";
/// Every ClusterRole and ClusterRoleBinding that the controller may write has a name that starts so.
pub(crate) const PREFIX: &str = "pilotlight:";
/// How long the token of a node's ServiceAccount lasts.
pub(crate) const TOKEN_SECONDS: u64 = 3600;

/// What the nodes may read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Grants {
    pub pools: BTreeMap<String, PoolGrant>,
    /// Every node, with the names of its Host's parts.
    pub nodes: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct PoolGrant {
    /// The names of the pool's rendered configs.
    pub rendered: BTreeSet<String>,
    pub members: BTreeSet<String>,
}

impl Grants {
    /// The pools' objects come first, and each role comes before its bindings.
    pub fn objects(&self, dialect: Dialect) -> Vec<Value> {
        let mut roles = Vec::new();
        let mut bindings = Vec::new();
        for (pool, grant) in self
            .pools
            .iter()
            .filter(|(_, grant)| !grant.members.is_empty())
        {
            let name = format!("{PREFIX}pool:{pool}");
            let mut rules = vec![
                only_named(&[pool], kind_rule(dialect.pool_kind(), "get")),
                only_named(&[pool], kind_rule(&POLICY, READ)),
            ];
            // A rule with no names would be for every name.
            if !grant.rendered.is_empty() {
                rules.push(only_named(
                    &names(&grant.rendered),
                    kind_rule(dialect.rendered_kind(), "get"),
                ));
            }
            roles.push(role(&name, rules));
            for (shard, members) in shards(&grant.members) {
                bindings.push(binding(&format!("{name}:{shard}"), &name, &members));
            }
        }
        let accounts = self.nodes.keys().map(|node| account(node));
        let mut objects: Vec<Value> = roles.into_iter().chain(bindings).chain(accounts).collect();
        for (node, parts) in self.nodes.iter().filter(|(_, parts)| !parts.is_empty()) {
            let name = format!("{PREFIX}node:{node}");
            objects.push(role(
                &name,
                vec![only_named(&names(parts), kind_rule(&HOST_PART, "get"))],
            ));
            objects.push(binding(&name, &name, &[node]));
        }
        objects
    }
}

fn names(set: &BTreeSet<String>) -> Vec<&str> {
    set.iter().map(String::as_str).collect()
}

/// Splits a pool's nodes over at most 16 bindings, so that each stays small and a new node changes only one.
fn shards(members: &BTreeSet<String>) -> BTreeMap<char, Vec<&str>> {
    let mut shards: BTreeMap<char, Vec<&str>> = BTreeMap::new();
    for node in members {
        let first_digit = sha256(node.as_bytes()).chars().next().unwrap_or_default();
        shards.entry(first_digit).or_default().push(node);
    }
    shards
}

fn account(node: &str) -> Value {
    let metadata = json!({"name": node, "namespace": NODES_NAMESPACE, "labels": labels::for_component(COMPONENT)});
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
}

fn role(name: &str, rules: Vec<Value>) -> Value {
    let metadata = json!({"name": name, "labels": labels::for_component(COMPONENT)});
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": metadata, "rules": rules})
}

fn binding(name: &str, role: &str, nodes: &[&str]) -> Value {
    let mut subjects = Vec::new();
    for node in nodes {
        subjects
            .push(json!({"apiGroup": RBAC, "kind": "User", "name": format!("system:node:{node}")}));
        subjects
            .push(json!({"kind": "ServiceAccount", "namespace": NODES_NAMESPACE, "name": node}));
    }
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name, "labels": labels::for_component(COMPONENT)},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": subjects,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool_of(count: usize, rendered: &[&str]) -> Grants {
        let members: BTreeSet<String> = (0..count)
            .map(|number| format!("node-{number}.rack.example.com"))
            .collect();
        let nodes = members
            .iter()
            .map(|node| (node.clone(), BTreeSet::new()))
            .collect();
        let rendered = rendered.iter().map(|name| (*name).to_owned()).collect();
        Grants {
            pools: [("worker".to_owned(), PoolGrant { rendered, members })].into(),
            nodes,
        }
    }

    #[test]
    fn every_rule_names_its_objects_even_before_the_pool_is_rendered() {
        for object in pool_of(1, &[]).objects(Dialect::Lite) {
            for rule in object["rules"].as_array().into_iter().flatten() {
                assert!(rule["resourceNames"][0].is_string(), "{rule}");
            }
        }
    }

    #[test]
    fn at_5000_nodes_a_new_config_changes_one_object_and_a_new_node_two_and_all_are_small() {
        let texts = |grants: Grants| -> BTreeSet<String> {
            grants
                .objects(Dialect::OpenShift)
                .iter()
                .map(Value::to_string)
                .collect()
        };
        let before = texts(pool_of(5000, &["a"]));
        assert_eq!(
            texts(pool_of(5000, &["a", "b"]))
                .difference(&before)
                .count(),
            1
        );
        assert_eq!(texts(pool_of(5001, &["a"])).difference(&before).count(), 2);
        assert!(before.iter().all(|text| text.len() < 100_000));
    }
}
