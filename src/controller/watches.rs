//! One stream of everything that the controller watches.

use crate::k8s::ApiError;
use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};

use crate::api::pilotlight::join_record::JoinRecord;
use crate::api::{Dialect, Kind, NodeObject, OWN_KINDS};
use crate::generate::cluster_info::CONFIG_MAPS;
use crate::k8s::kubernetes;

/// A watch's event, or why the watch has failed.
type Outcome<K> = Box<Result<Event<K>, ApiError>>;

pub(super) enum Sighting {
    Node(Outcome<NodeObject>),
    Object(&'static Kind, Outcome<DynamicObject>),
    /// By its place in `CONFIG_MAPS`.
    JoinFact(usize, Outcome<DynamicObject>),
    JoinRecord(Outcome<ConfigMap>),
}

pub(super) fn kinds(dialect: Dialect) -> impl Iterator<Item = &'static Kind> {
    dialect.kinds().iter().copied().chain(OWN_KINDS)
}

pub(super) fn all(client: &Client, dialect: Dialect) -> SelectAll<BoxStream<'static, Sighting>> {
    let nodes = kubernetes::watch(Api::all(client.clone()), Config::default().page_size(250));
    let mut all = of_kinds(client, dialect, kinds(dialect));
    all.push(nodes.map(|event| Sighting::Node(event.into())).boxed());
    all
}

pub(super) fn of_kinds(
    client: &Client,
    dialect: Dialect,
    kinds: impl Iterator<Item = &'static Kind>,
) -> SelectAll<BoxStream<'static, Sighting>> {
    let is_essential = |kind: &Kind| {
        [
            dialect.config_kind(),
            dialect.pool_kind(),
            dialect.rendered_kind(),
        ]
        .iter()
        .any(|each| each.name == kind.name)
    };
    stream::select_all(kinds.map(|kind| objects(client.clone(), kind, is_essential(kind))))
}

/// Watches each of `CONFIG_MAPS`, and the records of joined nodes.
pub(super) fn for_joins(client: &Client) -> Vec<BoxStream<'static, Sighting>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "ConfigMap"));
    let mut watches = Vec::new();
    for (index, (namespace, name)) in CONFIG_MAPS.into_iter().enumerate() {
        let api = Api::namespaced_with(client.clone(), namespace, &resource);
        let events = kubernetes::watch(
            api,
            Config::default().fields(&format!("metadata.name={name}")),
        );
        watches.push(
            events
                .map(move |event| Sighting::JoinFact(index, event.into()))
                .boxed(),
        );
    }
    let by_label = Config::default().labels(&JoinRecord::label_selector());
    let records = kubernetes::watch(Api::default_namespaced(client.clone()), by_label);
    watches.push(
        records
            .map(|event| Sighting::JoinRecord(event.into()))
            .boxed(),
    );
    watches
}

/// After an error the kind is looked for again, so that deleting an optional CRD is no lasting failure.
fn objects(
    client: Client,
    kind: &'static Kind,
    is_essential: bool,
) -> BoxStream<'static, Sighting> {
    let begin =
        move || kubernetes::watch_kind(client.clone(), kind, is_essential, kubernetes::DISCOVERY);
    let sightings = stream::unfold(
        (begin(), begin, false),
        move |(mut events, begin, has_failed)| async move {
            if has_failed {
                tokio::time::sleep(kubernetes::RETRY).await;
                events = begin();
            }
            let event = events.next().await?;
            let has_failed = event.is_err();
            Some((
                Sighting::Object(kind, event.into()),
                (events, begin, has_failed),
            ))
        },
    );
    sightings.boxed()
}
