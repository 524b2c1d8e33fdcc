//! Builds the Kubernetes objects that `pilotlight install` prints.
//!
//! The objects follow from the `Installation` alone, and hold no secret. `roles` has the RBAC,
//! `admission` the admission policies and the webhook, and `workloads` the pods and their Service.
//! `machines` has what `--machines` adds, and the release files for `clusterctl`.

mod admission;
mod machines;
mod pod;
mod roles;
mod workloads;

use kube::api::ObjectMeta;
use serde_json::{Value, json};

pub(crate) use self::machines::ReleaseFile;
use crate::api::core::{grants, labels};
use crate::api::{Dialect, OWN_KINDS, machine};

/// The namespace to install into, unless another is given.
pub(crate) const NAMESPACE: &str = "pilotlight-system";

/// How machines reach the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expose {
    /// Port 22623 of the nodes that the server runs on
    Host,
    /// Port 32623 of those nodes, by a Service
    NodePort,
    /// Port 22623 of a Service of the type LoadBalancer
    Lb,
}

/// The settings of `pilotlight install`.
pub(crate) struct Installation {
    pub dialect: Dialect,
    pub image: String,
    pub namespace: String,
    /// The server's URL, as machines reach it.
    pub url: Option<String>,
    pub expose: Expose,
    /// The server also serves network boots, over plain HTTP.
    pub netboot: bool,
    /// The controller also acts on the kinds of the two machine APIs.
    pub machines: bool,
}

impl Installation {
    /// Returns all the objects, in an order in which they can be applied.
    pub fn objects(&self) -> Vec<Value> {
        // The agent is privileged, and the server may be on the host's network.
        let privileged = json!({"pod-security.kubernetes.io/enforce": "privileged"});
        let mut objects = vec![
            namespace(&self.namespace, privileged),
            namespace(
                grants::NODES_NAMESPACE,
                json!(labels::for_component("agent")),
            ),
        ];
        for kind in self.dialect.kinds().iter().chain(&OWN_KINDS) {
            objects.push(kind.crd());
        }
        if self.machines {
            objects.extend(machine::all_crds());
        }
        // The policies limit what the roles allow, so they must be there first.
        objects.extend(self.policies());
        objects.extend(self.roles());
        if self.machines {
            objects.extend(self.machine_roles());
        }
        objects.extend(self.workloads());
        objects.extend(self.webhook());
        objects
    }

    /// Returns the objects that run only the server, beside OpenShift's operator.
    pub fn mcs_compat_objects(&self) -> Vec<Value> {
        [self.mcs_compat_roles(), self.mcs_compat_workloads()].concat()
    }

    /// Like `object`, in the installation's namespace.
    fn namespaced(&self, api_version: &str, kind: &str, component: &str, fields: Value) -> Value {
        let metadata = ObjectMeta {
            namespace: Some(self.namespace.clone()),
            ..component_metadata(component)
        };
        object_with_metadata(api_version, kind, &metadata, fields)
    }

    /// Returns the name by which the API server knows a component's ServiceAccount.
    fn username(&self, component: &str) -> String {
        let account = object_name(component);
        format!("system:serviceaccount:{}:{account}", self.namespace)
    }
}

fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

/// Returns the name that a component's objects have.
fn object_name(component: &str) -> String {
    format!("pilotlight-{component}")
}

/// Completes `fields` to an object of this kind, with the component's name and labels.
fn object(api_version: &str, kind: &str, component: &str, fields: Value) -> Value {
    object_with_metadata(api_version, kind, &component_metadata(component), fields)
}

/// Returns the name and the labels that a component's objects have.
fn component_metadata(component: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(object_name(component)),
        labels: Some(labels::for_component(component)),
        ..ObjectMeta::default()
    }
}

/// Completes `fields`, a JSON object, to a Kubernetes object of this kind.
fn object_with_metadata(
    api_version: &str,
    kind: &str,
    metadata: &ObjectMeta,
    fields: Value,
) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    if let (Value::Object(object), Value::Object(fields)) = (&mut object, fields) {
        object.extend(fields);
    }
    object
}
