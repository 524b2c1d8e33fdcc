//! The objects that put pilotlight on a cluster. They follow from the settings alone, and hold no secret.

mod admission;
mod roles;
mod workloads;

use serde_json::{Value, json};

use crate::api::core::grants;
pub(crate) use crate::api::core::webhook::{WEBHOOK_CONFIGURATION, webhook_host};
use crate::api::{Dialect, OWN_KINDS};

pub(crate) const NAMESPACE: &str = "pilotlight-system";
/// On every object but our own namespace and the CRDs, which outlast an uninstall.
pub(crate) const LABEL: (&str, &str) = ("app.kubernetes.io/name", "pilotlight");
pub(crate) const COMPONENT: &str = "app.kubernetes.io/component";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Expose {
    /// Port 22623 of the nodes that the server runs on
    Host,
    /// Port 32623 of those nodes, by a Service
    #[value(name = "nodeport")]
    NodePort,
    /// Port 22623 of a Service of the type LoadBalancer
    Lb,
}

pub(crate) struct Installation {
    pub dialect: Dialect,
    pub image: String,
    pub namespace: String,
    pub url: Option<String>,
    pub expose: Expose,
    pub netboot: bool,
}

impl Installation {
    /// In an order in which they can be applied.
    pub fn objects(&self) -> Vec<Value> {
        // The agent is privileged, and the server may be on the host's network.
        let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": labels}});
        let definitions = self
            .dialect
            .kinds()
            .iter()
            .chain(&OWN_KINDS)
            .map(|kind| kind.crd());
        let metadata = json!({"name": grants::NODES_NAMESPACE, "labels": self::labels("agent")});
        let for_nodes = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        // The policies limit what the roles allow, so they must be there first.
        let rest = [
            self.policies(),
            self.roles(),
            self.workloads(),
            self.webhook(),
        ];
        [namespace, for_nodes]
            .into_iter()
            .chain(definitions)
            .chain(rest.into_iter().flatten())
            .collect()
    }

    /// The server alone, beside OpenShift's operator.
    pub fn drop_in_objects(&self) -> Vec<Value> {
        [self.drop_in_roles(), self.drop_in_workloads()].concat()
    }

    fn namespaced(&self, api_version: &str, kind: &str, component: &str, fields: Value) -> Value {
        let mut object = object(api_version, kind, component, fields);
        object["metadata"]["namespace"] = self.namespace.as_str().into();
        object
    }

    fn user(&self, component: &str) -> String {
        format!(
            "system:serviceaccount:{}:{}",
            self.namespace,
            name(component)
        )
    }
}

fn name(component: &str) -> String {
    format!("pilotlight-{component}")
}

pub(crate) fn labels(component: &str) -> Value {
    json!({LABEL.0: LABEL.1, COMPONENT: component})
}

fn object(api_version: &str, kind: &str, component: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({"name": name(component), "labels": labels(component)});
    fields
}
