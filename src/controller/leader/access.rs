//! Decides what each node may read: its pool's rendered configs and policy, and its own Host's parts.
//!
//! A kubelet can write its Node's annotations and most of its labels. So no grant follows from an annotation,
//! and a node gets a pool's only if something that it cannot write puts it in that pool.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Leader;
use crate::api::HOST_PART;
use crate::api::core::grants::{Grants, PoolGrant};
use crate::api::core::node::role_label;
use crate::controller::objects::Body;
use crate::controller::pools::retention;
use crate::model::Selector;
use crate::rollout::{Membership, Node};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

impl Leader<'_> {
    pub(super) fn can_have_unproven_members(&self) -> bool {
        *self.uses_grants.borrow() != Some(false)
            && self
                .fleet
                .goals()
                .any(|(_, goal)| !is_protected(&goal.nodes))
    }

    /// The nodes that are in a pool only by labels that they could have set themselves.
    pub(super) fn unproven_members(&self) -> Vec<String> {
        if !self.can_have_unproven_members() {
            return Vec::new();
        }
        let is_unproven = |node: &Node, place: &Membership| matches!(place, Membership::In(pool) if !self.is_proven(node, pool));
        self.fleet
            .nodes()
            .filter(|(node, place)| is_unproven(node, place))
            .map(|(node, _)| node.name.clone())
            .collect()
    }

    /// `pool` is the one that the node's labels put it in.
    fn is_proven(&self, node: &Node, pool: &str) -> bool {
        let host = self
            .inventory
            .as_ref()
            .and_then(|inventory| inventory.hosts.all.get(&node.name));
        let is_by_selector = self
            .targets
            .get(pool)
            .is_some_and(|target| is_proof(&target.pool.nodes, node));
        is_by_selector
            || host.is_some_and(|host| host.pool == pool)
            || node.labels.contains_key(&role_label(pool))
    }

    /// Passes the grants to the task that writes them, if they may have changed.
    pub(super) fn tell_grants(&mut self) {
        if !std::mem::take(&mut self.are_grants_stale) {
            return;
        }
        let is_used = *self.uses_grants.borrow() == Some(true);
        let grants = is_used.then(|| Arc::new(self.decide_grants()));
        if *self.grants.borrow() != grants {
            self.grants.send_replace(grants);
        }
    }

    /// A config or part is granted as soon as its name is known, which is before it is stored or ordered.
    fn decide_grants(&self) -> Grants {
        let mut grants = Grants::default();
        for (pool, target) in &self.targets {
            let rendered = target
                .rendered()
                .map(|rendered| rendered.name().to_owned())
                .into_iter()
                .collect();
            grants.pools.insert(
                pool.clone(),
                PoolGrant {
                    rendered,
                    members: BTreeSet::new(),
                },
            );
        }
        for object in self.objects.of(self.objects.dialect.rendered_kind()) {
            if let Body::Rendered(_) = object.body
                && let Some(grant) = grants
                    .pools
                    .get_mut(retention::pool_of(object, self.objects.dialect))
            {
                grant.rendered.insert(object.name().to_owned());
            }
        }
        for (node, place) in self.fleet.nodes() {
            let host = self
                .inventory
                .as_ref()
                .and_then(|inventory| inventory.hosts.all.get(&node.name));
            grants.nodes.insert(
                node.name.clone(),
                host.map(|host| host.part.name.clone())
                    .into_iter()
                    .collect(),
            );
            if let Membership::In(pool) = place
                && self.is_proven(node, pool)
                && let Some(grant) = grants.pools.get_mut(pool)
            {
                grant.members.insert(node.name.clone());
            }
        }
        for part in self.objects.of(&HOST_PART) {
            if let Some(parts) = part.value["spec"]["host"]
                .as_str()
                .and_then(|host| grants.nodes.get_mut(host))
            {
                parts.insert(part.name().to_owned());
            }
        }
        grants
    }
}

/// Kubernetes' NodeRestriction keeps a kubelet from setting or removing a label with such a key.
fn is_protected_key(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else {
        return false;
    };
    ["node-role.kubernetes.io", "node-restriction.kubernetes.io"].contains(&prefix)
        || prefix.ends_with(".node-restriction.kubernetes.io")
}

fn keys(selector: &Selector) -> impl Iterator<Item = &str> {
    let requirements = match selector {
        Selector::All(requirements) => requirements.as_slice(),
        Selector::Nothing => &[],
    };
    requirements.iter().map(|(key, _)| key.as_str())
}

fn is_protected(selector: &Selector) -> bool {
    keys(selector).all(is_protected_key)
}

/// Whether the selector reads only labels that this node cannot have chosen. Its hostname must be its own name.
fn is_proof(selector: &Selector, node: &Node) -> bool {
    let has_own_name = node.labels.get(HOSTNAME_LABEL) == Some(&node.name);
    keys(selector).all(|key| is_protected_key(key) || (key == HOSTNAME_LABEL && has_own_name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Requirement;

    #[test]
    fn a_selector_is_proof_only_if_the_node_can_choose_none_of_its_labels() {
        let is_proof_for = |keys: &[&str], hostname: &str| {
            let selector = Selector::All(
                keys.iter()
                    .map(|key| ((*key).to_owned(), Requirement::Exists))
                    .collect(),
            );
            let labels = [(HOSTNAME_LABEL.to_owned(), hostname.to_owned())].into();
            is_proof(
                &selector,
                &Node {
                    name: "a".to_owned(),
                    labels,
                    ..Node::default()
                },
            )
        };
        assert!(is_proof_for(
            &[
                "node-role.kubernetes.io/worker",
                "eu.node-restriction.kubernetes.io/rack"
            ],
            "a"
        ));
        assert!(is_proof_for(&[HOSTNAME_LABEL], "a"));
        assert!(!is_proof_for(&[HOSTNAME_LABEL], "b"));
        for key in [
            "gpu",
            "node.kubernetes.io/pool",
            "topology.kubernetes.io/zone",
            "node-role.kubernetes.io.eu/a",
        ] {
            assert!(
                !is_proof_for(&["node-role.kubernetes.io/worker", key], "a"),
                "{key}"
            );
        }
    }
}
