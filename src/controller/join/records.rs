//! Reads and writes join records. Each is a ConfigMap in the controller's namespace, which says
//! what pool a node has joined, and what labels and taints it was last given.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};

use crate::api::pilotlight::join_record::{JoinRecord, StoredRecord};
use crate::controller::writes::typed;
use crate::k8s::{ApiError, delete_if_version, post_params, send, send_optional};

fn api(client: &Client) -> Api<ConfigMap> {
    Api::default_namespaced(client.clone())
}

pub(super) async fn get(client: &Client, node: &str) -> Result<Option<StoredRecord>, ApiError> {
    let name = JoinRecord::object_name(node);
    let config_map = send_optional(api(client).get(&name)).await?;
    Ok(config_map.map(StoredRecord::read))
}

/// Replaces this resource version of the record, or creates the record if there is no version.
pub(super) async fn store(
    client: &Client,
    record: &JoinRecord,
    version: Option<&str>,
) -> Result<(), ApiError> {
    let config_map: ConfigMap = typed(record.object(version))?;
    if version.is_some() {
        let name = JoinRecord::object_name(&record.node);
        send(api(client).replace(&name, &post_params(), &config_map)).await?;
    } else {
        send(api(client).create(&post_params(), &config_map)).await?;
    }
    Ok(())
}

/// Deletes a node's record, if it still has this resource version.
pub(super) async fn delete(client: &Client, node: &str, version: &str) -> Result<(), ApiError> {
    let name = JoinRecord::object_name(node);
    send(api(client).delete(&name, &delete_if_version(version))).await?;
    Ok(())
}
