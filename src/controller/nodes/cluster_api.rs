//! Keeps Cluster API's MachineHealthCheck from replacing a Machine whose node is only rebooting.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::api::machine::SKIP_REMEDIATION;
use crate::k8s::{ApiError, patch_params, send};
use crate::model::is_object_name;

const GROUP: &str = "cluster.x-k8s.io";
/// Cluster API only checks that the annotation is present, so its value can say who set it.
const OUR_VALUE: &str = "pilotlight";

#[derive(Clone, Copy)]
pub(super) enum Remediation {
    Skip,
    Allow,
}

/// Sets or removes the skip-remediation annotation of the Machine with this namespace and name.
///
/// An annotation that someone else has set stays. A Machine that is not found is no error, since
/// it may be in another cluster.
pub(super) async fn set_remediation(
    client: &Client,
    machine: Option<&(String, String)>,
    remediation: Remediation,
) -> Result<(), ApiError> {
    let Some((namespace, name)) = machine else {
        return Ok(());
    };
    if !is_object_name(namespace) || !is_object_name(name) {
        return Ok(());
    }
    match annotate(client, namespace, name, remediation).await {
        Err(error) if error.is_not_found() => Ok(()),
        // A missing permission must not stop every rollout.
        Err(error) if error.is_forbidden() => {
            tracing::warn!(
                "cannot protect the Machine {namespace}/{name} from remediation: {error}"
            );
            Ok(())
        }
        result => result,
    }
}

async fn annotate(
    client: &Client,
    namespace: &str,
    name: &str,
    remediation: Remediation,
) -> Result<(), ApiError> {
    let Some(resource) = discover_machines(client).await? else {
        return Ok(());
    };
    let machines: Api<DynamicObject> = Api::namespaced_with(client.clone(), namespace, &resource);
    let machine = send(machines.get(name)).await?;
    let current = machine.annotations().get(SKIP_REMEDIATION);
    let new_value = match remediation {
        Remediation::Skip if current.is_none() => Some(OUR_VALUE),
        Remediation::Allow if current.is_some_and(|value| value == OUR_VALUE) => None,
        _ => return Ok(()),
    };
    let patch = Patch::Merge(json!({
        "metadata": {
            "resourceVersion": machine.resource_version(),
            "annotations": {SKIP_REMEDIATION: new_value},
        },
    }));
    send(machines.patch(name, &patch_params(), &patch)).await?;
    Ok(())
}

/// Finds the preferred version of Machines. Returns None if Cluster API is not installed.
async fn discover_machines(client: &Client) -> Result<Option<ApiResource>, ApiError> {
    let groups = send(client.list_api_groups()).await?.groups;
    let group = groups.into_iter().find(|group| group.name == GROUP);
    let Some(preferred) = group.and_then(|group| group.preferred_version) else {
        return Ok(None);
    };
    let kind = GroupVersionKind::gvk(GROUP, &preferred.version, "Machine");
    Ok(Some(ApiResource::from_gvk(&kind)))
}
