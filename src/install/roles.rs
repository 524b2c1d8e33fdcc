//! What each component may do. `docs/installing.md` gives the reasons.

use serde_json::{Value, json};

use super::{Installation, WEBHOOK_CONFIGURATION, labels, name, object};
use crate::api::core::bootstrap;
use crate::api::core::grants::{NODES_NAMESPACE, RIVAL_MAP};
use crate::api::core::rbac::{GROUP as RBAC, READ, kind_rule, only_named, rule};
use crate::api::mcs_compat::{CA_BUNDLE, CONTROLLER_CONFIG};
use crate::api::pilotlight::stored::{
    AUTHORITY_SECRET, CLUSTER_LEASE, KEYS_SECRET, LEASE, SIGHTINGS_MAP,
};
use crate::api::{HOST, HOST_PART, Kind, MACHINE_CONFIGURATION, POLICY};
use crate::generate::cluster_info::CONFIG_MAPS;

const COORDINATION: &str = "coordination.k8s.io";
const GRANT: &str = "list watch create patch delete";
const KEEP: &str = "get list watch create update patch delete";

fn status_of(kind: &Kind) -> Value {
    rule(kind.group, &format!("{}/status", kind.plural), "patch")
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
            .map(|kind| kind_rule(kind, READ))
            .into_iter()
            .chain([status_of(&HOST), rule("", "nodes", "list watch")])
            .collect();
        let at_home = vec![
            only_named(
                &[AUTHORITY_SECRET, KEYS_SECRET, bootstrap::PUBLISHED],
                rule("", "secrets", READ),
            ),
            only_named(&[SIGHTINGS_MAP], rule("", "configmaps", "get update")),
            only_named(&[bootstrap::REQUESTS], rule("", "configmaps", "patch")),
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
            .map(|kind| kind_rule(kind, READ))
            .collect();
        let with_status = dialect
            .kinds()
            .iter()
            .filter(|kind| !kind.status.is_empty() && kind.name != dialect.rendered_kind().name);
        everywhere.extend(with_status.chain(&[&HOST]).map(|kind| status_of(kind)));
        everywhere.extend([
            kind_rule(dialect.rendered_kind(), "create update patch delete"),
            kind_rule(dialect.pool_kind(), "create patch"),
            kind_rule(&HOST_PART, "get list watch create delete"),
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
            only_named(
                &[bootstrap::SIGNER],
                rule("certificates.k8s.io", "signers", "approve"),
            ),
            only_named(
                &[bootstrap::BINDING],
                rule(RBAC, "clusterrolebindings", "get"),
            ),
            // Without `escalate` and `bind`, it can grant only what it has. A policy narrows that further.
            rule(RBAC, "clusterroles clusterrolebindings", GRANT),
            only_named(&[NODES_NAMESPACE], rule("", "namespaces", "get")),
            // For drains, and to find the operator that is replaced.
            rule("", "pods", "list watch"),
            self.rivals_lease(),
            rule("cluster.x-k8s.io", "machines", "get patch"),
            only_named(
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
                only_named(&[name], rule(COORDINATION, "leases", "get update")),
                rule(COORDINATION, "leases", "create"),
            ]
        };
        let at_home = [vec![rule("", "secrets configmaps", KEEP)], lease(LEASE)].concat();
        let mut elsewhere = CONFIG_MAPS
            .map(|(namespace, name)| {
                (
                    namespace,
                    vec![only_named(&[name], rule("", "configmaps", READ))],
                )
            })
            .to_vec();
        elsewhere.extend([
            ("kube-system", vec![rule("", "secrets", "create")]),
            (
                NODES_NAMESPACE,
                vec![
                    rule("", "serviceaccounts", GRANT),
                    only_named(&[RIVAL_MAP], rule("", "configmaps", "get create patch")),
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
        let configs = vec![kind_rule(&MACHINE_CONFIGURATION, "get")];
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
            only_named(&[RIVAL_MAP], rule("", "configmaps", "list watch")),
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
        only_named(&[lease], rule(COORDINATION, "leases", "list watch"))
    }

    pub(crate) fn drop_in_roles(&self) -> Vec<Value> {
        let everywhere = [
            self.dialect.pool_kind(),
            self.dialect.rendered_kind(),
            &CONTROLLER_CONFIG,
        ]
        .map(|kind| kind_rule(kind, READ));
        let at_home = vec![
            only_named(&[CA_BUNDLE.0], rule("", "configmaps", "get")),
            only_named(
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
