//! What each component may do. `docs/installing.md` gives the reasons.

use serde_json::{Value, json};

use super::{Installation, WEBHOOK_CONFIGURATION, name, object};
use crate::api::drop_in::{CA_BUNDLE, CONTROLLER_CONFIG};
use crate::api::join::{CONFIG_MAPS, bootstrap};
use crate::api::stored::{AUTHORITY_SECRET, KEYS_SECRET, LEASE, SIGHTINGS_MAP};
use crate::api::{HOST, HOST_PART, Kind, MACHINE_CONFIGURATION, POLICY};

const RBAC: &str = "rbac.authorization.k8s.io";
const READ: &str = "get list watch";
const KEEP: &str = "get list watch create update patch delete";

/// `resources` and `verbs` are each separated by spaces.
fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |text: &str| Value::from_iter(text.split(' '));
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

fn on(kind: &Kind, verbs: &str) -> Value {
    rule(kind.group, kind.plural, verbs)
}

fn status_of(kind: &Kind) -> Value {
    rule(kind.group, &format!("{}/status", kind.plural), "patch")
}

fn only(names: &[&str], mut rule: Value) -> Value {
    rule["resourceNames"] = names.into();
    rule
}

impl Installation {
    pub(super) fn roles(&self) -> Vec<Value> {
        let accounts = ["server", "controller", "agent"].map(|component| self.account(component));
        [accounts.to_vec(), self.server_roles(), self.controller_roles(), self.agent_roles()].concat()
    }

    fn server_roles(&self) -> Vec<Value> {
        let read = [self.dialect.pool_kind(), self.dialect.rendered_kind(), &POLICY, &HOST, &MACHINE_CONFIGURATION];
        let everywhere = read
            .map(|kind| on(kind, READ))
            .into_iter()
            .chain([status_of(&HOST), rule("", "nodes", "list watch")])
            .collect();
        let at_home = vec![
            only(&[AUTHORITY_SECRET, KEYS_SECRET, bootstrap::PUBLISHED], rule("", "secrets", READ)),
            only(&[SIGHTINGS_MAP], rule("", "configmaps", "get update")),
            rule("", "configmaps", "create"),
        ];
        [self.grant("server", None, everywhere), self.grant("server", Some(&self.namespace), at_home)].concat()
    }

    fn controller_roles(&self) -> Vec<Value> {
        let (dialect, read_only) = (self.dialect, [&POLICY, &HOST, &MACHINE_CONFIGURATION]);
        let mut everywhere: Vec<_> = dialect.kinds().iter().chain(&read_only).map(|kind| on(kind, READ)).collect();
        let with_status =
            dialect.kinds().iter().filter(|kind| !kind.status.is_empty() && kind.name != dialect.rendered_kind().name);
        everywhere.extend(with_status.chain(&[&HOST]).map(|kind| status_of(kind)));
        everywhere.extend([
            on(dialect.rendered_kind(), "create update patch delete"),
            on(dialect.pool_kind(), "create patch"),
            on(&HOST_PART, "get list watch create delete"),
            rule("", "nodes", "get list watch patch"),
            rule("", "pods/eviction", "create"),
            rule("policy", "poddisruptionbudgets", "get"),
            rule("certificates.k8s.io", "certificatesigningrequests", "list watch"),
            rule("cluster.x-k8s.io", "machines", "get patch"),
            only(
                &[WEBHOOK_CONFIGURATION],
                rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", "get update"),
            ),
        ]);
        everywhere.extend(self.rivals());
        let at_home = vec![
            rule("", "secrets", KEEP),
            only(&[LEASE], rule("coordination.k8s.io", "leases", "get update")),
            rule("coordination.k8s.io", "leases", "create"),
        ];
        let mut elsewhere = CONFIG_MAPS
            .map(|(namespace, name)| (namespace, vec![only(&[name], rule("", "configmaps", READ))]))
            .to_vec();
        elsewhere.extend([
            ("kube-system", vec![rule("", "secrets", "create")]),
            ("default", vec![rule("", "events", "create")]),
        ]);
        let mut by_namespace = std::collections::BTreeMap::from([(self.namespace.as_str(), at_home)]);
        elsewhere.into_iter().for_each(|(namespace, rules)| by_namespace.entry(namespace).or_default().extend(rules));
        let local =
            by_namespace.into_iter().flat_map(|(namespace, rules)| self.grant("controller", Some(namespace), rules));
        self.grant("controller", None, everywhere).into_iter().chain(local).collect()
    }

    /// The configs are a role of their own, since an agent that uses its kubelet's identity needs only that.
    fn agent_roles(&self) -> Vec<Value> {
        let fetched = [self.dialect.pool_kind(), self.dialect.rendered_kind(), &HOST_PART, &MACHINE_CONFIGURATION];
        let configs = fetched.map(|kind| on(kind, "get")).into_iter().chain([on(&POLICY, READ)]).collect();
        let node = [rule("", "nodes", "get list watch patch")].into_iter().chain(self.rivals()).collect();
        let mut reader = self.grant("agent", None, configs);
        reader.iter_mut().for_each(|object| object["metadata"]["name"] = name("config-reader").into());
        reader[1]["roleRef"]["name"] = name("config-reader").into();
        let events = self.grant("agent", Some("default"), vec![rule("", "events", "create")]);
        let heartbeats =
            self.grant("agent", Some("kube-node-lease"), vec![rule("coordination.k8s.io", "leases", "get")]);
        [reader, self.grant("agent", None, node), events, heartbeats].concat()
    }

    /// For the operator that is replaced. Drains list pods too.
    fn rivals(&self) -> [Value; 2] {
        let (lease, _) = self.dialect.protocol().originals;
        [rule("", "pods", "list watch"), only(&[lease], rule("coordination.k8s.io", "leases", "list watch"))]
    }

    pub(super) fn drop_in_roles(&self) -> Vec<Value> {
        let everywhere =
            [self.dialect.pool_kind(), self.dialect.rendered_kind(), &CONTROLLER_CONFIG].map(|kind| on(kind, READ));
        let at_home = vec![
            only(&[CA_BUNDLE.0], rule("", "configmaps", "get")),
            only(&["hostnetwork-v2"], rule("security.openshift.io", "securitycontextconstraints", "use")),
        ];
        let roles =
            [self.grant("server", None, everywhere.to_vec()), self.grant("server", Some(&self.namespace), at_home)];
        [self.account("server")].into_iter().chain(roles.concat()).collect()
    }

    fn account(&self, component: &str) -> Value {
        self.namespaced("v1", "ServiceAccount", component, json!({}))
    }

    /// A role and its binding, in a namespace or else for the whole cluster.
    fn grant(&self, component: &str, namespace: Option<&str>, rules: Vec<Value>) -> Vec<Value> {
        let (version, kind) = (format!("{RBAC}/v1"), if namespace.is_some() { "Role" } else { "ClusterRole" });
        let binding = json!({
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name(component)},
            "subjects": [{"kind": "ServiceAccount", "name": name(component), "namespace": self.namespace}],
        });
        let mut both = vec![
            object(&version, kind, component, json!({"rules": rules})),
            object(&version, &format!("{kind}Binding"), component, binding),
        ];
        if let Some(namespace) = namespace {
            both.iter_mut().for_each(|object| object["metadata"]["namespace"] = namespace.into());
        }
        both
    }
}
