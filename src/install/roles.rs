//! The ServiceAccounts, roles and bindings of the server, the controller and the agent.
//!
//! `docs/installing.md` gives the reason for each permission.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{Expose, Installation, component_metadata, object_name, object_with_metadata};
use crate::api::core::grants::{NODES_NAMESPACE, OTHER_OPERATOR_MAP};
use crate::api::core::rbac::{self, READ, kind_rule, only_named, rule};
use crate::api::core::secret_copies::MARKS_MAP;
use crate::api::core::webhook::WEBHOOK_CONFIGURATION;
use crate::api::core::{bootstrap, labels};
use crate::api::mcs_compat::{CA_BUNDLE, CONTROLLER_CONFIG};
use crate::api::pilotlight::stored::{CA_SECRET, CLUSTER_LEASE, KEYS_SECRET, LAST_SEEN_MAP, LEASE};
use crate::api::{HOST, HOST_PART, Kind, MACHINE_CONFIGURATION, POLICY};
use crate::generate::cluster_info::CONFIG_MAPS;

pub(super) const COORDINATION: &str = "coordination.k8s.io";
const CERTIFICATES: &str = "certificates.k8s.io";
/// The verbs with which the controller manages the nodes' grants.
const MANAGE_GRANTS: &str = "list watch create patch delete";
const READ_WRITE: &str = "get list watch create update patch delete";
/// The security context constraint for a pod that needs nothing of its node.
const RESTRICTED: &str = "restricted-v2";

/// Where a role applies.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Cluster,
    Namespace(&'a str),
}

impl Installation {
    pub(super) fn roles(&self) -> Vec<Value> {
        let mut objects = vec![
            self.service_account("server"),
            self.service_account("controller"),
            self.service_account("agent"),
        ];
        objects.extend(self.server_roles());
        objects.extend(self.controller_roles());
        objects.extend(self.agent_roles());
        let labels = labels::for_component("controller");
        objects.push(bootstrap::labelled_binding(Some(labels)));
        objects
    }

    fn server_roles(&self) -> Vec<Value> {
        let cluster_rules = vec![
            kind_rule(self.dialect.pool_kind(), READ),
            kind_rule(self.dialect.rendered_kind(), READ),
            kind_rule(&POLICY, READ),
            kind_rule(&HOST, READ),
            kind_rule(&MACHINE_CONFIGURATION, READ),
            patch_status_rule(&HOST),
            rule("", "nodes", "list watch"),
        ];
        let secrets = [CA_SECRET, KEYS_SECRET, bootstrap::PUBLISHED];
        let secret_copy_rules = vec![
            rule("", "secrets", "list watch"),
            only_named(&[MARKS_MAP], rule("", "configmaps", "list watch")),
        ];
        let namespace_rules = vec![
            only_named(&secrets, rule("", "secrets", READ)),
            only_named(&[LAST_SEEN_MAP], rule("", "configmaps", "get update")),
            only_named(&[bootstrap::REQUESTS], rule("", "configmaps", "patch")),
            rule("", "configmaps", "create"),
            use_constraints_rule(self.server_constraints()),
        ];
        [
            self.grant("server", Scope::Cluster, cluster_rules),
            self.grant("server", Scope::Namespace(&self.namespace), namespace_rules),
            self.grant(
                "server",
                Scope::Namespace(NODES_NAMESPACE),
                secret_copy_rules,
            ),
        ]
        .concat()
    }

    /// Returns the narrowest of OpenShift's own security context constraints that admit the server.
    fn server_constraints(&self) -> &'static str {
        if self.netboot {
            // The others that allow a hostPath, such as `hostaccess`, allow no seccomp profile. The
            // pod itself still has no privileges.
            "privileged"
        } else if self.expose == Expose::Host {
            "hostnetwork-v2"
        } else {
            RESTRICTED
        }
    }

    fn controller_roles(&self) -> Vec<Value> {
        let mut cluster_rules = self.controller_custom_kind_rules();
        cluster_rules.extend(self.controller_built_in_kind_rules());
        let mut objects = Vec::from(self.grant("controller", Scope::Cluster, cluster_rules));
        for (namespace, rules) in self.controller_rules_by_namespace() {
            objects.extend(self.grant("controller", Scope::Namespace(namespace), rules));
        }
        objects
    }

    /// Returns the controller's cluster-wide rules for the dialect's kinds and for ours.
    fn controller_custom_kind_rules(&self) -> Vec<Value> {
        let dialect = self.dialect;
        let mut rules = Vec::new();
        for kind in dialect
            .kinds()
            .iter()
            .chain(&[&POLICY, &HOST, &MACHINE_CONFIGURATION])
        {
            rules.push(kind_rule(kind, READ));
        }
        for kind in dialect.kinds() {
            if !kind.status.is_empty() && kind.name != dialect.rendered_kind().name {
                rules.push(patch_status_rule(kind));
            }
        }
        rules.extend([
            patch_status_rule(&HOST),
            kind_rule(dialect.rendered_kind(), "create update patch delete"),
            kind_rule(dialect.pool_kind(), "create patch"),
            kind_rule(&HOST_PART, "get list watch create delete"),
        ]);
        rules
    }

    /// Returns the controller's cluster-wide rules for the kinds of Kubernetes and Cluster API.
    fn controller_built_in_kind_rules(&self) -> Vec<Value> {
        let update_webhooks = rule(
            "admissionregistration.k8s.io",
            "validatingwebhookconfigurations",
            "get update",
        );
        vec![
            rule("", "nodes", "get list watch patch"),
            rule("", "pods/eviction", "create"),
            rule("policy", "poddisruptionbudgets", "get"),
            rule(CERTIFICATES, "certificatesigningrequests", "list watch"),
            rule(CERTIFICATES, "certificatesigningrequests/approval", "patch"),
            only_named(
                &[bootstrap::SIGNER],
                rule(CERTIFICATES, "signers", "approve"),
            ),
            only_named(
                &[bootstrap::BINDING],
                rule(rbac::GROUP, "clusterrolebindings", "get"),
            ),
            // Without `escalate` and `bind`, the controller can grant only what it has itself. An
            // admission policy narrows that further.
            rule(
                rbac::GROUP,
                "clusterroles clusterrolebindings",
                MANAGE_GRANTS,
            ),
            only_named(&[NODES_NAMESPACE], rule("", "namespaces", "get")),
            // Pods are read for drains, and to find the operator that pilotlight replaces.
            rule("", "pods", "list watch"),
            self.other_operator_lease_rule(),
            rule("cluster.x-k8s.io", "machines", "get patch"),
            only_named(&[WEBHOOK_CONFIGURATION], update_webhooks),
        ]
    }

    /// Returns the controller's rules in each namespace. The installation's may be one of the
    /// others.
    fn controller_rules_by_namespace(&self) -> BTreeMap<&str, Vec<Value>> {
        let mut rules: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        let mut allow = |namespace, rule| rules.entry(namespace).or_default().push(rule);
        let renew_lease = |name| only_named(&[name], rule(COORDINATION, "leases", "get update"));
        let create_lease = || rule(COORDINATION, "leases", "create");

        allow(
            self.namespace.as_str(),
            rule("", "secrets configmaps", READ_WRITE),
        );
        allow(&self.namespace, renew_lease(LEASE));
        allow(&self.namespace, create_lease());
        allow(&self.namespace, use_constraints_rule(RESTRICTED));
        for (namespace, name) in CONFIG_MAPS {
            allow(namespace, only_named(&[name], rule("", "configmaps", READ)));
        }
        allow("kube-system", rule("", "secrets", "create"));
        allow(NODES_NAMESPACE, rule("", "serviceaccounts", MANAGE_GRANTS));
        allow(
            NODES_NAMESPACE,
            only_named(
                &[OTHER_OPERATOR_MAP],
                rule("", "configmaps", "get create patch"),
            ),
        );
        // The controller needs `get` on the copies of secrets in order to grant it.
        allow(
            NODES_NAMESPACE,
            rule("", "secrets", "get list watch create delete"),
        );
        allow(
            NODES_NAMESPACE,
            rule(rbac::GROUP, "roles rolebindings", MANAGE_GRANTS),
        );
        let write_marks = rule("", "configmaps", "list watch create patch");
        allow(NODES_NAMESPACE, only_named(&[MARKS_MAP], write_marks));
        let (lease_namespace, lease_name) = CLUSTER_LEASE;
        allow(lease_namespace, renew_lease(lease_name));
        allow(lease_namespace, create_lease());
        allow("default", rule("", "events", "create"));
        rules
    }

    /// All agents share one account, so it may read no config, policy or pod. The controller grants
    /// those to each node; see `api::core::grants`.
    fn agent_roles(&self) -> Vec<Value> {
        let node_rules = vec![
            rule("", "nodes", "get list watch patch"),
            self.other_operator_lease_rule(),
        ];
        let event_rules = vec![rule("", "events", "create")];
        let heartbeat_rules = vec![rule(COORDINATION, "leases", "get")];
        let token_rules = vec![
            rule("", "serviceaccounts/token", "create"),
            only_named(&[OTHER_OPERATOR_MAP], rule("", "configmaps", "list watch")),
        ];
        let mut rules: BTreeMap<&str, Vec<Value>> = BTreeMap::from([
            ("default", event_rules),
            ("kube-node-lease", heartbeat_rules),
            (NODES_NAMESPACE, token_rules),
        ]);
        // The installation's namespace may be one of the others.
        let own_rules = rules.entry(&self.namespace).or_default();
        own_rules.push(use_constraints_rule("privileged"));

        let mut objects = Vec::from(self.config_reader_role());
        objects.extend(self.grant("agent", Scope::Cluster, node_rules));
        for (namespace, rules) in rules {
            objects.extend(self.grant("agent", Scope::Namespace(namespace), rules));
        }
        objects
    }

    /// Lets agents read the cluster's disruption rules. This is a role of its own, because an agent
    /// that runs with its kubelet's identity needs it too.
    fn config_reader_role(&self) -> [Value; 2] {
        let rules = vec![kind_rule(&MACHINE_CONFIGURATION, "get")];
        self.named_grant(
            &object_name("config-reader"),
            "agent",
            Scope::Cluster,
            rules,
        )
    }

    /// Returns the rule for watching the Lease of the operator that pilotlight replaces.
    fn other_operator_lease_rule(&self) -> Value {
        let (lease, _) = self.dialect.protocol().upstream_operator;
        only_named(&[lease], rule(COORDINATION, "leases", "list watch"))
    }

    /// Returns the account and roles of a server that stands in for OpenShift's.
    pub(super) fn mcs_compat_roles(&self) -> Vec<Value> {
        let cluster_rules = vec![
            kind_rule(self.dialect.pool_kind(), READ),
            kind_rule(self.dialect.rendered_kind(), READ),
            kind_rule(&CONTROLLER_CONFIG, READ),
        ];
        let (ca_config_map, _key) = CA_BUNDLE;
        let namespace_rules = vec![
            only_named(&[ca_config_map], rule("", "configmaps", "get")),
            use_constraints_rule(self.server_constraints()),
        ];
        let mut objects = vec![self.service_account("server")];
        objects.extend(self.grant("server", Scope::Cluster, cluster_rules));
        objects.extend(self.grant("server", Scope::Namespace(&self.namespace), namespace_rules));
        objects
    }

    fn service_account(&self, component: &str) -> Value {
        self.namespaced("v1", "ServiceAccount", component, json!({}))
    }

    /// Returns a role with these rules, and its binding to the component's ServiceAccount.
    fn grant(&self, component: &str, scope: Scope<'_>, rules: Vec<Value>) -> [Value; 2] {
        self.named_grant(&object_name(component), component, scope, rules)
    }

    /// Like `grant`, but the role and the binding are called `name`.
    pub(super) fn named_grant(
        &self,
        name: &str,
        component: &str,
        scope: Scope<'_>,
        rules: Vec<Value>,
    ) -> [Value; 2] {
        let mut metadata = ObjectMeta {
            name: Some(name.to_owned()),
            ..component_metadata(component)
        };
        let (role_kind, binding_kind) = match scope {
            Scope::Cluster => ("ClusterRole", "ClusterRoleBinding"),
            Scope::Namespace(namespace) => {
                metadata.namespace = Some(namespace.to_owned());
                ("Role", "RoleBinding")
            }
        };
        let account = object_name(component);
        let role = json!({"rules": rules});
        let binding = json!({
            "roleRef": {"apiGroup": rbac::GROUP, "kind": role_kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": self.namespace}],
        });
        [
            object_with_metadata(rbac::API_VERSION, role_kind, &metadata, role),
            object_with_metadata(rbac::API_VERSION, binding_kind, &metadata, binding),
        ]
    }
}

/// Returns the rule that lets pods run under a security context constraint. OpenShift admits no pod
/// without one, and other clusters ignore the rule.
fn use_constraints_rule(name: &str) -> Value {
    let any = rule("security.openshift.io", "securitycontextconstraints", "use");
    only_named(&[name], any)
}

pub(super) fn patch_status_rule(kind: &Kind) -> Value {
    rule(kind.group, &format!("{}/status", kind.plural), "patch")
}
