//! The policies that limit each component where RBAC cannot, and the webhook that checks manifests.

use serde_json::{Value, json};

use super::grants::{NODES_NAMESPACE, PREFIX, TOKEN_SECONDS};
use super::roles::RBAC;
use super::workloads::WEBHOOK_PORT;
use super::{Installation, labels, name, object};
use crate::api::join::bootstrap;
use crate::api::stored::SIGHTINGS_MAP;
use crate::api::{HOST, HOST_PART, POLICY};

const VERSION: &str = "admissionregistration.k8s.io/v1";
pub(crate) const WEBHOOK_CONFIGURATION: &str = "pilotlight-webhook";
/// In CEL, the names of the node that a pod runs on: one, or none. The API server puts it into the pod's token.
const PODS_NODE: &str = "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])";

/// The name by which the API server asks the webhook.
pub(crate) fn webhook_host(namespace: &str) -> String {
    format!("{WEBHOOK_CONFIGURATION}.{namespace}.svc")
}

impl Installation {
    pub(super) fn policies(&self) -> Vec<Value> {
        [self.agent_policy(), self.node_token_policy(), self.grant_policy(), self.server_policy()].concat()
    }

    /// Keeps an agent to its own Node's annotations.
    fn agent_policy(&self) -> Vec<Value> {
        let is_same = |field: &str| format!("object.{field} == oldObject.{field}");
        let rest = ["?spec", "metadata.?labels", "metadata.?ownerReferences", "metadata.?finalizers"].map(is_same);
        let kept = |one: &str, other: &str| {
            format!(
                "variables.{one}.all(key, key in variables.own || key in variables.{other} && variables.{one}[key] == variables.{other}[key])"
            )
        };
        let validations = [
            (format!("object.metadata.name in {PODS_NODE}"), "an agent may change only the Node that it runs on"),
            (rest.join(" && "), "an agent may change only annotations"),
            (
                format!("{} && {}", kept("after", "before"), kept("before", "after")),
                "an agent may change only its own annotations",
            ),
        ];
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"], "scope": "*"});
        let variables = [
            ("own", json!(self.dialect.protocol().agents_annotations()).to_string()),
            ("before", "oldObject.metadata.?annotations.orValue({})".to_owned()),
            ("after", "object.metadata.?annotations.orValue({})".to_owned()),
        ];
        self.policy("agent", "agent", rule, &variables, &validations)
    }

    /// Lets an agent obtain a token for its own node's ServiceAccount, and for no other.
    fn node_token_policy(&self) -> Vec<Value> {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["serviceaccounts/token"], "scope": "*"});
        let validations = [
            (
                format!("request.namespace == '{NODES_NAMESPACE}' && request.name in {PODS_NODE}"),
                "an agent may have a token only for the node that it runs on",
            ),
            (format!("object.spec.expirationSeconds <= {TOKEN_SECONDS}"), "a node's token lasts an hour at most"),
        ];
        self.policy("node-tokens", "agent", rule, &[], &validations)
    }

    /// Keeps the controller's roles and bindings to what `grants` makes: nodes read named configs.
    fn grant_policy(&self) -> Vec<Value> {
        let operations = ["CREATE", "UPDATE", "DELETE"];
        let resources = ["clusterroles", "clusterrolebindings"];
        let rule = json!({"apiGroups": [RBAC], "apiVersions": ["v1"], "operations": operations, "resources": resources, "scope": "*"});
        let readable = [self.dialect.pool_kind(), self.dialect.rendered_kind(), &POLICY, &HOST_PART];
        let readable = json!(readable.map(|kind| [kind.group, kind.plural]));
        let is_read_rule = format!(
            "size(rule.resourceNames) > 0 && rule.apiGroups + rule.resources in {readable} \
             && rule.verbs.all(verb, verb in ['get', 'list', 'watch'])"
        );
        let is_node = format!(
            "it.kind == 'User' && it.name.startsWith('system:node:') \
             || it.kind == 'ServiceAccount' && it.namespace == '{NODES_NAMESPACE}'"
        );
        // A deletion is judged by its name alone, so that a grant which someone has edited can still be removed.
        let if_written = |check: String| format!("request.operation == 'DELETE' || ({check})");
        let validations = [
            (
                format!("(request.operation == 'DELETE' ? oldObject : object).metadata.name.startsWith('{PREFIX}')"),
                "the controller may write only its own grants",
            ),
            (
                // Such a label can make a role a part of one of Kubernetes' own.
                if_written("object.metadata.?labels.orValue({}).all(key, !key.contains('aggregate'))".to_owned()),
                "the controller may add to no other role",
            ),
            (
                if_written(format!("object.?rules.orValue([]).all(rule, has(rule.resourceNames) && {is_read_rule})")),
                "the controller may grant only the reading of named configs",
            ),
            (
                if_written(format!(
                    "object.?roleRef.name.orValue('{PREFIX}').startsWith('{PREFIX}') \
                     && object.?subjects.orValue([]).all(it, {is_node})"
                )),
                "the controller may bind only its own roles, and only to nodes",
            ),
        ];
        self.policy("grants", "controller", rule, &[], &validations)
    }

    /// RBAC cannot limit a creation to a name, and the controller labels Nodes by ConfigMaps in the same namespace.
    fn server_policy(&self) -> Vec<Value> {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"], "scope": "*"});
        let is_its_own = format!("object.metadata.name in {}", json!([SIGHTINGS_MAP, bootstrap::REQUESTS]));
        self.policy("server", "server", rule, &[], &[(is_its_own, "the server may create only its own ConfigMaps")])
    }

    /// A policy and its binding, for the requests of one component. Each validation is an expression and its message.
    fn policy(
        &self,
        policy: &str,
        component: &str,
        rule: Value,
        variables: &[(&str, String)],
        validations: &[(String, &str)],
    ) -> Vec<Value> {
        let is_component = format!("request.userInfo.username == '{}'", self.user(component));
        let validations = validations
            .iter()
            .map(|(expression, message)| json!({"expression": expression, "message": message, "reason": "Forbidden"}));
        let mut spec = json!({
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [rule], "matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}},
            "matchConditions": [{"name": format!("is-the-{component}"), "expression": is_component}],
            "validations": Value::from_iter(validations),
        });
        if !variables.is_empty() {
            spec["variables"] =
                variables.iter().map(|(name, expression)| json!({"name": name, "expression": expression})).collect();
        }
        let binding = json!({"spec": {"policyName": name(policy), "validationActions": ["Deny"]}});
        vec![
            object(VERSION, "ValidatingAdmissionPolicy", policy, json!({"spec": spec})),
            object(VERSION, "ValidatingAdmissionPolicyBinding", policy, binding),
        ]
    }

    /// The controller fills in the CA.
    pub(super) fn webhook(&self) -> Vec<Value> {
        let ports = json!([{"name": "https", "port": 443, "targetPort": WEBHOOK_PORT}]);
        let service = json!({"spec": {"selector": labels("controller"), "ports": ports}});
        let (config, rendered) = (self.dialect.config_kind().name, self.dialect.rendered_kind().name);
        let written = self.dialect.kinds().iter().filter(|kind| kind.name == config || kind.name != rendered);
        let rules = written.chain(&[&POLICY, &HOST]).map(|kind| {
            let operations = ["CREATE", "UPDATE", "DELETE"];
            json!({"apiGroups": [kind.group], "apiVersions": [kind.version], "operations": operations, "resources": [kind.plural], "scope": "*"})
        });
        let is_a_user = format!("request.userInfo.username != '{}'", self.user("controller"));
        let hook = json!({
            "name": "manifests.pilotlight.dev",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": self.namespace, "name": WEBHOOK_CONFIGURATION, "path": "/validate"}},
            // The fix for a broken fleet must never wait for this.
            "failurePolicy": "Ignore",
            "timeoutSeconds": 5,
            "sideEffects": "None",
            "matchConditions": [{"name": "is-not-the-controller", "expression": is_a_user}],
            "rules": Value::from_iter(rules),
        });
        vec![
            self.namespaced("v1", "Service", "webhook", service),
            object(VERSION, "ValidatingWebhookConfiguration", "webhook", json!({"webhooks": [hook]})),
        ]
    }
}
