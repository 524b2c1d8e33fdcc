//! Merges the controller's watches into one stream of events.

use std::time::Duration;

use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};

use crate::api::pilotlight::join_record::JoinRecord;
use crate::api::{Dialect, Kind, NodeObject, OWN_KINDS};
use crate::generate::cluster_info::CONFIG_MAPS;
use crate::k8s::{self, ApiError, Crd};
use crate::plan::kubelet::KubernetesVersion;

const NODES_PER_PAGE: u32 = 250;
const VERSION_INTERVAL: Duration = Duration::from_secs(60);

/// One watch's event, or why that watch has failed.
pub(super) type WatchResult<K> = Result<Event<K>, ApiError>;

pub(super) type Watch = BoxStream<'static, WatchEvent>;

pub(super) enum WatchEvent {
    Node(Box<WatchResult<NodeObject>>),
    /// A custom resource of this kind.
    Object(&'static Kind, Box<WatchResult<DynamicObject>>),
    /// The ConfigMap at this index of `CONFIG_MAPS`, which tells a node how to join the cluster.
    ClusterInfo(usize, Box<WatchResult<ConfigMap>>),
    JoinRecord(Box<WatchResult<ConfigMap>>),
    /// None if the API server has not answered.
    ApiServerVersion(Option<KubernetesVersion>),
}

/// The custom kinds that the leader watches.
pub(super) fn kinds(dialect: Dialect) -> impl Iterator<Item = &'static Kind> {
    dialect.kinds().iter().copied().chain(OWN_KINDS)
}

/// Watches the Nodes, all of [`kinds`], and the API server's version.
pub(super) fn for_leader(client: &Client, dialect: Dialect) -> SelectAll<Watch> {
    let config = Config::default().page_size(NODES_PER_PAGE);
    let nodes = k8s::watch(Api::all(client.clone()), config);
    let mut watches = for_kinds(client, dialect, kinds(dialect));
    watches.push(nodes.map(|event| WatchEvent::Node(event.into())).boxed());
    watches.push(poll_version(client.clone()));
    watches
}

/// Asks for the API server's version at once, and again after each pause.
fn poll_version(client: Client) -> Watch {
    let versions = stream::unfold(Duration::ZERO, move |pause| {
        let client = client.clone();
        async move {
            tokio::time::sleep(pause).await;
            let version = k8s::api_server_version(&client).await;
            let pause = if version.is_some() {
                VERSION_INTERVAL
            } else {
                k8s::RETRY
            };
            Some((WatchEvent::ApiServerVersion(version), pause))
        }
    });
    versions.boxed()
}

/// Watches the given custom kinds. Only configs, pools and rendered configs must be installed.
pub(super) fn for_kinds(
    client: &Client,
    dialect: Dialect,
    kinds: impl Iterator<Item = &'static Kind>,
) -> SelectAll<Watch> {
    let required = [
        dialect.config_kind().name,
        dialect.pool_kind().name,
        dialect.rendered_kind().name,
    ];
    stream::select_all(kinds.map(|kind| {
        let crd = if required.contains(&kind.name) {
            Crd::Required
        } else {
            Crd::Optional
        };
        watch_kind(client.clone(), kind, crd)
    }))
}

/// Watches each of `CONFIG_MAPS`, and the records of joined nodes.
pub(super) fn for_joins(client: &Client) -> Vec<Watch> {
    let mut watches = Vec::new();
    for (index, (namespace, name)) in CONFIG_MAPS.into_iter().enumerate() {
        let api = Api::namespaced(client.clone(), namespace);
        let by_name = Config::default().fields(&format!("metadata.name={name}"));
        let events = k8s::watch(api, by_name);
        let events = events.map(move |event| WatchEvent::ClusterInfo(index, event.into()));
        watches.push(events.boxed());
    }
    let by_label = Config::default().labels(&JoinRecord::label_selector());
    let records = k8s::watch(Api::default_namespaced(client.clone()), by_label);
    let records = records.map(|event| WatchEvent::JoinRecord(event.into()));
    watches.push(records.boxed());
    watches
}

/// Watches one custom kind. After an error it looks for the CRD again, so that deleting an
/// optional CRD is not a lasting failure.
fn watch_kind(client: Client, kind: &'static Kind, crd: Crd) -> Watch {
    let start = move || k8s::watch_custom(client.clone(), kind, crd, k8s::DISCOVERY_INTERVAL);
    // The state is the running watch, or None if that has just failed.
    let events = stream::unfold(Some(start()), move |running| {
        let start = start.clone();
        async move {
            let mut events = match running {
                Some(events) => events,
                None => {
                    tokio::time::sleep(k8s::RETRY).await;
                    start()
                }
            };
            let event = events.next().await?;
            let running = event.is_ok().then_some(events);
            Some((WatchEvent::Object(kind, event.into()), running))
        }
    });
    events.boxed()
}
