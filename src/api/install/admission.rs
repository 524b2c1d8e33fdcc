//! The policy that keeps an agent to its own Node's annotations, and the webhook that checks manifests.

use serde_json::{Value, json};

use super::workloads::WEBHOOK_PORT;
use super::{Installation, labels, name, object};
use crate::api::{HOST, POLICY};

const VERSION: &str = "admissionregistration.k8s.io/v1";
pub(crate) const WEBHOOK_CONFIGURATION: &str = "pilotlight-webhook";

/// The name by which the API server asks the webhook.
pub(crate) fn webhook_host(namespace: &str) -> String {
    format!("{WEBHOOK_CONFIGURATION}.{namespace}.svc")
}

impl Installation {
    pub(super) fn agent_policy(&self) -> Vec<Value> {
        let is_same = |field: &str| format!("object.{field} == oldObject.{field}");
        let rest = ["?spec", "metadata.?labels", "metadata.?ownerReferences", "metadata.?finalizers"].map(is_same);
        let kept = |one: &str, other: &str| {
            format!(
                "variables.{one}.all(key, key in variables.own || key in variables.{other} && variables.{one}[key] == variables.{other}[key])"
            )
        };
        let validations = [
            (
                // The API server puts this into the token of a pod.
                "object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])".to_owned(),
                "an agent may change only the Node that it runs on",
            ),
            (rest.join(" && "), "an agent may change only annotations"),
            (format!("{} && {}", kept("after", "before"), kept("before", "after")), "an agent may change only its own annotations"),
        ];
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"], "scope": "*"});
        let spec = json!({
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [rule], "matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}},
            "matchConditions": [{"name": "is-an-agent", "expression": format!("request.userInfo.username == '{}'", self.user("agent"))}],
            "variables": [
                {"name": "own", "expression": json!(self.dialect.protocol().agents_annotations()).to_string()},
                {"name": "before", "expression": "oldObject.metadata.?annotations.orValue({})"},
                {"name": "after", "expression": "object.metadata.?annotations.orValue({})"},
            ],
            "validations": validations.map(|(expression, message)| json!({"expression": expression, "message": message, "reason": "Forbidden"})),
        });
        let binding = json!({"spec": {"policyName": name("agent"), "validationActions": ["Deny"]}});
        vec![
            object(VERSION, "ValidatingAdmissionPolicy", "agent", json!({"spec": spec})),
            object(VERSION, "ValidatingAdmissionPolicyBinding", "agent", binding),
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
