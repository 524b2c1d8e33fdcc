//! Keeps Cluster API's MachineHealthCheck from replacing a machine that is only rebooting.

use kube::Client;
use serde_json::{Value, json};

use crate::k8s::ApiError;
use crate::k8s::calls::Call;
use crate::model::is_object_name;

const SKIP: &str = "cluster.x-k8s.io/skip-remediation";
/// Only its presence counts, so its value can say whose it is.
const OURS: &str = "pilotlight";

/// Sets or lifts the annotation. Someone else's stays, and a Machine in another cluster is out of reach.
pub(crate) async fn shield(
    client: &Client,
    machine: Option<&(String, String)>,
    is_wanted: bool,
) -> Result<(), ApiError> {
    let Some((namespace, name)) =
        machine.filter(|(namespace, name)| is_object_name(namespace) && is_object_name(name))
    else {
        return Ok(());
    };
    let change = async {
        let group: Value = Call::get("/apis/cluster.x-k8s.io".to_owned())
            .send(client)
            .await?;
        let version = group["preferredVersion"]["groupVersion"]
            .as_str()
            .unwrap_or_default();
        let url = format!("/apis/{version}/namespaces/{namespace}/machines/{name}");
        let metadata = Call::get(url.clone()).send::<Value>(client).await?["metadata"].take();
        let value = match (&metadata["annotations"][SKIP], is_wanted) {
            (Value::Null, true) => OURS.into(),
            (value, false) if value == OURS => Value::Null,
            _ => return Ok(()),
        };
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "annotations": {SKIP: value}}});
        Call::patch(url, patch)
            .send::<Value>(client)
            .await
            .map(drop)
    };
    match change.await {
        Err(failure) if failure.is_not_found() => Ok(()),
        // A role that was not granted must not stop every rollout.
        Err(ApiError::Rejected(status)) if status.code == 403 => {
            tracing::warn!(
                "the Machine {namespace}/{name} cannot be kept from remediation: {}",
                status.message
            );
            Ok(())
        }
        other => other,
    }
}
