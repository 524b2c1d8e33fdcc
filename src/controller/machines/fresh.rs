//! Reads a task's objects from the API server itself, past every cache.

use anyhow::{Context, Result};
use kube::api::{DynamicObject, Patch};
use kube::{Api, Client};
use serde_json::Value;

use crate::api::machine::{self, resource_version};
use crate::api::patch::at_version;
use crate::api::{HOST, Kind, NodeObject};
use crate::k8s::{ApiError, custom_api, patch_params, resource, send, send_optional};
use crate::lifecycle::claim::MachineId;
use crate::lifecycle::machines::task::{Task, Versions};

pub(super) fn namespaced_api(client: &Client, kind: &Kind, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &resource(kind))
}

/// Merges a patch into one version of an object. A patch with `status` goes to that subresource.
pub(super) async fn patch_version(
    api: &Api<DynamicObject>,
    name: &str,
    version: u64,
    patch: Value,
) -> Result<DynamicObject, ApiError> {
    let is_for_status = patch.get("status").is_some();
    let patch = Patch::Merge(at_version(patch, &version.to_string()));
    if is_for_status {
        send(api.patch_status(name, &patch_params(), &patch)).await
    } else {
        send(api.patch(name, &patch_params(), &patch)).await
    }
}

/// Returns None if the Machine is gone, even if another has its name by now.
pub(super) async fn machine(client: &Client, id: &MachineId) -> Result<Option<DynamicObject>> {
    let api = namespaced_api(client, machine::kind_of(id.kind), &id.namespace);
    let object = send_optional(api.get(&id.name)).await;
    let object = object.with_context(|| format!("cannot read the {id}"))?;
    Ok(object.filter(|object| object.metadata.uid.as_ref() == Some(&id.uid)))
}

/// A task's objects as they are now.
#[derive(Default)]
pub(super) struct Fresh {
    pub machine: Option<DynamicObject>,
    pub host: Option<DynamicObject>,
    pub node: Option<NodeObject>,
}

impl Fresh {
    /// Returns None if any of the objects has changed since the task was decided on.
    pub async fn read(client: &Client, task: &Task) -> Result<Option<Self>> {
        let mut fresh = Self::default();
        if let Some(id) = &task.machine {
            fresh.machine = machine(client, id).await?;
        }
        if let Some(name) = &task.host {
            let host = send_optional(custom_api(client, &HOST).get(name)).await;
            fresh.host = host.with_context(|| format!("cannot read the Host {name}"))?;
            let node = send_optional(Api::<NodeObject>::all(client.clone()).get(name)).await;
            fresh.node = node.with_context(|| format!("cannot read the Node {name}"))?;
        }
        let version = |object: &DynamicObject| resource_version(&object.metadata);
        let versions = Versions {
            machine: fresh.machine.as_ref().map(version),
            host: fresh.host.as_ref().map(version),
            node: fresh
                .node
                .as_ref()
                .map(|node| resource_version(&node.metadata)),
        };
        Ok((versions == task.seen).then_some(fresh))
    }
}
