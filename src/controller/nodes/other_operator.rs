//! Tells the agents whether the operator that pilotlight replaces is still running.
//!
//! An agent may not read pods, so it cannot find that out. The leader writes the answer to a
//! ConfigMap in the namespace for nodes.

use std::collections::BTreeMap;
use std::convert::Infallible;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::sleep;

use super::grants::has_nodes_namespace;
use crate::api::core::grants::{NODES_NAMESPACE, OTHER_OPERATOR_MAP};
use crate::k8s::conflict::OtherOperator;
use crate::k8s::{ApiError, DISCOVERY_INTERVAL, apply_params, send, send_optional};
use crate::sys::warn_once::WarnOnce;

/// Keeps the ConfigMap equal to `other_operator`.
pub(in crate::controller) async fn publish_other_operator(
    client: &Client,
    mut other_operator: watch::Receiver<OtherOperator>,
) -> Infallible {
    let mut warning = WarnOnce::default();
    loop {
        let state = other_operator.borrow_and_update().clone();
        if let Some(message) = state.published() {
            match write_config_map(client, message).await {
                Ok(()) => warning.clear(),
                Err(error) => warning.warn(format!(
                    "cannot write the ConfigMap {OTHER_OPERATOR_MAP}: {error}"
                )),
            }
        }
        tokio::select! {
            Ok(()) = other_operator.changed() => {}
            () = sleep(DISCOVERY_INTERVAL) => {}
        }
    }
}

async fn write_config_map(client: &Client, message: &str) -> Result<(), ApiError> {
    if !has_nodes_namespace(client).await? {
        return Ok(());
    }
    let data = BTreeMap::from([(OtherOperator::KEY.to_owned(), message.to_owned())]);
    let mut wanted = ConfigMap::default();
    wanted.metadata.name = Some(OTHER_OPERATOR_MAP.to_owned());
    wanted.data = Some(data);

    let api: Api<ConfigMap> = Api::namespaced(client.clone(), NODES_NAMESPACE);
    let stored = send_optional(api.get(OTHER_OPERATOR_MAP)).await?;
    if stored.is_none_or(|stored| stored.data != wanted.data) {
        send(api.patch(OTHER_OPERATOR_MAP, &apply_params(), &Patch::Apply(wanted))).await?;
    }
    Ok(())
}
