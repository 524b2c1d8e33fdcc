//! The requests that write the records of joined nodes, which live in the controller's namespace.

use kube::Client;

use crate::api::pilotlight::join_record::JoinRecord;
use crate::k8s::calls::Call;

fn collection(client: &Client) -> String {
    format!(
        "/api/v1/namespaces/{}/configmaps",
        client.default_namespace()
    )
}

pub(crate) fn url(client: &Client, node: &str) -> String {
    format!("{}/{}", collection(client), JoinRecord::object_name(node))
}

/// Replaces this resource version of the record, or creates the record if there is no version.
pub(crate) fn store(client: &Client, record: &JoinRecord, version: Option<&str>) -> Call {
    match version {
        Some(_) => Call::replace(url(client, &record.node), record.object(version)),
        None => Call::create(collection(client), record.object(None)),
    }
}
