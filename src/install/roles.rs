//! What each component may do. `docs/installing.md` gives the reasons.

use serde_json::{Value, json};

use super::{Installation, WEBHOOK_CONFIGURATION, labels, name, object};
use crate::api::core::bootstrap;
use crate::api::core::grants::{NODES_NAMESPACE, RIVAL_MAP};
use crate::api::mcs_compat::{CA_BUNDLE, CONTROLLER_CONFIG};
use crate::api::pilotlight::stored::{
    AUTHORITY_SECRET, CLUSTER_LEASE, KEYS_SECRET, LEASE, SIGHTINGS_MAP,
};
use crate::api::{HOST, HOST_PART, Kind, MACHINE_CONFIGURATION, POLICY};
use crate::generate::cluster_info::CONFIG_MAPS;

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
const COORDINATION: &str = "coordination.k8s.io";
pub(crate) const READ: &str = "get list watch";
const GRANT: &str = "list watch create patch delete";
const KEEP: &str = "get list watch create update patch delete";

/// `resources` and `verbs` are each separated by spaces.
fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |text: &str| Value::from_iter(text.split(' '));
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

pub(crate) fn on(kind: &Kind, verbs: &str) -> Value {
    rule(kind.group, kind.plural, verbs)
}

fn status_of(kind: &Kind) -> Value {
    rule(kind.group, &format!("{}/status", kind.plural), "patch")
}

pub(crate) fn only(names: &[&str], mut rule: Value) -> Value {
    rule["resourceNames"] = names.into();
    rule
}

impl Installation {
    pub(crate) fn roles(&self) -> Vec<Value> {
        let accounts = ["server", "controller", "agent"].map(|component| self.account(component));
        let mut bootstrappers = bootstrap::binding();
        bootstrappers["metadata"]["labels"] = labels("controller");
        [
            accounts.to_vec(),
            self.server_roles(),
            self.controller_roles(),
            self.agent_roles(),
            vec![bootstrappers],
        ]
        .concat()
    }

    fn server_roles(&self) -> Vec<Value> {
        let read = [
            self.dialect.pool_kind(),
            self.dialect.rendered_kind(),
            &POLICY,
            &HOST,
            &MACHINE_CONFIGURATION,
        ];
        let everywhere = read
            .map(|kind| on(kind, READ))
            .into_iter()
            .chain([status_of(&HOST), rule("", "nodes", "list watch")])
            .collect();
        let at_home = vec![
            only(
                &[AUTHORITY_SECRET, KEYS_SECRET, bootstrap::PUBLISHED],
                rule("", "secrets", READ),
            ),
            only(&[SIGHTINGS_MAP], rule("", "configmaps", "get update")),
            only(&[bootstrap::REQUESTS], rule("", "configmaps", "patch")),
            rule("", "configmaps", "create"),
        ];
        [
            self.grant("server", None, everywhere),
            self.grant("server", Some(&self.namespace), at_home),
        ]
        .concat()
    }

    fn controller_roles(&self) -> Vec<Value> {
        let dialect = self.dialect;
        let read_only = [&POLICY, &HOST, &MACHINE_CONFIGURATION];
        let mut everywhere: Vec<_> = dialect
            .kinds()
            .iter()
            .chain(&read_only)
            .map(|kind| on(kind, READ))
            .collect();
        let with_status = dialect
            .kinds()
            .iter()
            .filter(|kind| !kind.status.is_empty() && kind.name != dialect.rendered_kind().name);
        everywhere.extend(with_status.chain(&[&HOST]).map(|kind| status_of(kind)));
        everywhere.extend([
            on(dialect.rendered_kind(), "create update patch delete"),
            on(dialect.pool_kind(), "create patch"),
            on(&HOST_PART, "get list watch create delete"),
            rule("", "nodes", "get list watch patch"),
            rule("", "pods/eviction", "create"),
            rule("policy", "poddisruptionbudgets", "get"),
            rule(
                "certificates.k8s.io",
                "certificatesigningrequests",
                "list watch",
            ),
            rule(
                "certificates.k8s.io",
                "certificatesigningrequests/approval",
                "patch",
            ),
            only(
                &[bootstrap::SIGNER],
                rule("certificates.k8s.io", "signers", "approve"),
            ),
            only(
                &[bootstrap::BINDING],
                rule(RBAC, "clusterrolebindings", "get"),
            ),
            // Without `escalate` and `bind`, it can grant only what it has. A policy narrows that further.
            rule(RBAC, "clusterroles clusterrolebindings", GRANT),
            only(&[NODES_NAMESPACE], rule("", "namespaces", "get")),
            // For drains, and to find the operator that is replaced.
            rule("", "pods", "list watch"),
            self.rivals_lease(),
            rule("cluster.x-k8s.io", "machines", "get patch"),
            only(
                &[WEBHOOK_CONFIGURATION],
                rule(
                    "admissionregistration.k8s.io",
                    "validatingwebhookconfigurations",
                    "get update",
                ),
            ),
        ]);
        let lease = |name| {
            vec![
                only(&[name], rule(COORDINATION, "leases", "get update")),
                rule(COORDINATION, "leases", "create"),
            ]
        };
        let at_home = [vec![rule("", "secrets configmaps", KEEP)], lease(LEASE)].concat();
        let mut elsewhere = CONFIG_MAPS
            .map(|(namespace, name)| (namespace, vec![only(&[name], rule("", "configmaps", READ))]))
            .to_vec();
        elsewhere.extend([
            ("kube-system", vec![rule("", "secrets", "create")]),
            (
                NODES_NAMESPACE,
                vec![
                    rule("", "serviceaccounts", GRANT),
                    only(&[RIVAL_MAP], rule("", "configmaps", "get create patch")),
                ],
            ),
            (CLUSTER_LEASE.0, lease(CLUSTER_LEASE.1)),
            ("default", vec![rule("", "events", "create")]),
        ]);
        let mut by_namespace =
            std::collections::BTreeMap::from([(self.namespace.as_str(), at_home)]);
        elsewhere.into_iter().for_each(|(namespace, rules)| {
            by_namespace.entry(namespace).or_default().extend(rules)
        });
        let local = by_namespace
            .into_iter()
            .flat_map(|(namespace, rules)| self.grant("controller", Some(namespace), rules));
        self.grant("controller", None, everywhere)
            .into_iter()
            .chain(local)
            .collect()
    }

    /// All agents share this account, so it reads no config, policy or pod. `grants` has what each node may read.
    ///
    /// The cluster's disruption rules are a role of their own, since an agent with its kubelet's identity needs that.
    fn agent_roles(&self) -> Vec<Value> {
        let configs = vec![on(&MACHINE_CONFIGURATION, "get")];
        let node = vec![
            rule("", "nodes", "get list watch patch"),
            self.rivals_lease(),
        ];
        let mut reader = self.grant("agent", None, configs);
        reader
            .iter_mut()
            .for_each(|object| object["metadata"]["name"] = name("config-reader").into());
        reader[1]["roleRef"]["name"] = name("config-reader").into();
        let events = self.grant("agent", Some("default"), vec![rule("", "events", "create")]);
        let heartbeats = self.grant(
            "agent",
            Some("kube-node-lease"),
            vec![rule(COORDINATION, "leases", "get")],
        );
        let for_nodes = vec![
            rule("", "serviceaccounts/token", "create"),
            only(&[RIVAL_MAP], rule("", "configmaps", "list watch")),
        ];
        let tokens = self.grant("agent", Some(NODES_NAMESPACE), for_nodes);
        [
            reader,
            self.grant("agent", None, node),
            events,
            heartbeats,
            tokens,
        ]
        .concat()
    }

    /// For the Lease of the operator that is replaced.
    fn rivals_lease(&self) -> Value {
        let (lease, _) = self.dialect.protocol().originals;
        only(&[lease], rule(COORDINATION, "leases", "list watch"))
    }

    pub(crate) fn drop_in_roles(&self) -> Vec<Value> {
        let everywhere = [
            self.dialect.pool_kind(),
            self.dialect.rendered_kind(),
            &CONTROLLER_CONFIG,
        ]
        .map(|kind| on(kind, READ));
        let at_home = vec![
            only(&[CA_BUNDLE.0], rule("", "configmaps", "get")),
            only(
                &["hostnetwork-v2"],
                rule("security.openshift.io", "securitycontextconstraints", "use"),
            ),
        ];
        let roles = [
            self.grant("server", None, everywhere.to_vec()),
            self.grant("server", Some(&self.namespace), at_home),
        ];
        [self.account("server")]
            .into_iter()
            .chain(roles.concat())
            .collect()
    }

    fn account(&self, component: &str) -> Value {
        self.namespaced("v1", "ServiceAccount", component, json!({}))
    }

    /// A role and its binding, in a namespace or else for the whole cluster.
    fn grant(&self, component: &str, namespace: Option<&str>, rules: Vec<Value>) -> Vec<Value> {
        let version = format!("{RBAC}/v1");
        let kind = if namespace.is_some() {
            "Role"
        } else {
            "ClusterRole"
        };
        let binding = json!({
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name(component)},
            "subjects": [{"kind": "ServiceAccount", "name": name(component), "namespace": self.namespace}],
        });
        let mut both = vec![
            object(&version, kind, component, json!({"rules": rules})),
            object(&version, &format!("{kind}Binding"), component, binding),
        ];
        if let Some(namespace) = namespace {
            both.iter_mut()
                .for_each(|object| object["metadata"]["namespace"] = namespace.into());
        }
        both
    }
}
