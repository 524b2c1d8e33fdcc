//! Old names for items that `k8s` now exports itself.

use std::time::Duration;

use futures::stream::BoxStream;
use kube::Client;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;

use super::{ApiError, Crd};
pub(crate) use super::{
    Cache, ClientOptions as KubeArgs, DISCOVERY_INTERVAL as DISCOVERY, RETRY,
    detect_dialect as dialect_now, is_installed, parse_spec as read,
    wait_for_dialect as installed_dialect, watch, watch_with_retry as watch_with_pauses,
};
use crate::api::Kind;
use crate::model::is_object_name;

pub(crate) fn namespace(text: &str) -> Result<String, &'static str> {
    if is_object_name(text) && text.len() <= 63 && !text.contains('.') {
        Ok(text.to_owned())
    } else {
        Err("such a name has at most 63 lower-case letters, digits and `-`")
    }
}

pub(crate) fn watch_kind(
    client: Client,
    kind: &'static Kind,
    is_essential: bool,
    discovery: Duration,
) -> BoxStream<'static, Result<Event<DynamicObject>, ApiError>> {
    let crd = if is_essential {
        Crd::Required
    } else {
        Crd::Optional
    };
    super::watch_custom(client, kind, crd, discovery)
}
