//! One stream of everything that the controller watches.

use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};

use crate::api::join::{CONFIG_MAPS, bootstrap};
use crate::api::{Dialect, Kind, NodeObject, OWN_KINDS};
use crate::source::kubernetes;

pub(super) enum Sighting {
    Node(Box<Event<NodeObject>>),
    Object(&'static Kind, Box<Event<DynamicObject>>),
    /// By its place in `for_joins`.
    ForJoins(usize, Box<Result<Event<DynamicObject>, String>>),
    Failure(&'static str, String),
}

pub(super) fn kinds(dialect: Dialect) -> impl Iterator<Item = &'static Kind> {
    dialect.kinds().iter().copied().chain(OWN_KINDS)
}

pub(super) fn all(client: &Client, dialect: Dialect) -> SelectAll<BoxStream<'static, Sighting>> {
    let nodes = kubernetes::watch(Api::all(client.clone()), Config::default().page_size(250));
    let nodes = nodes
        .map(|event| event.map_or_else(|error| Sighting::Failure("Node", error), |event| Sighting::Node(event.into())));
    let mut all = of_kinds(client, dialect, kinds(dialect));
    all.push(nodes.boxed());
    all
}

pub(super) fn of_kinds(
    client: &Client,
    dialect: Dialect,
    kinds: impl Iterator<Item = &'static Kind>,
) -> SelectAll<BoxStream<'static, Sighting>> {
    let is_essential = |kind: &Kind| {
        [dialect.config_kind(), dialect.pool_kind(), dialect.rendered_kind()].iter().any(|each| each.name == kind.name)
    };
    stream::select_all(kinds.map(|kind| objects(client.clone(), kind, is_essential(kind))))
}

/// Each of `CONFIG_MAPS`, and then the requests for nodes' certificates.
pub(super) fn for_joins(client: &Client) -> impl Iterator<Item = BoxStream<'static, Sighting>> {
    let resource = |group, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    let config_maps = CONFIG_MAPS.map(|(namespace, name)| {
        (Api::namespaced_with(client.clone(), namespace, &resource("", "ConfigMap")), format!("metadata.name={name}"))
    });
    let requests = Api::all_with(client.clone(), &resource("certificates.k8s.io", "CertificateSigningRequest"));
    let all = config_maps.into_iter().chain([(requests, format!("spec.signerName={}", bootstrap::SIGNER))]);
    all.enumerate().map(|(index, (api, fields))| {
        let events = kubernetes::watch(api, Config::default().fields(&fields));
        events.map(move |event| Sighting::ForJoins(index, event.into())).boxed()
    })
}

fn objects(client: Client, kind: &'static Kind, is_essential: bool) -> BoxStream<'static, Sighting> {
    let sighting = move |event: Result<Event<_>, _>| {
        event.map_or_else(|error| Sighting::Failure(kind.name, error), |event| Sighting::Object(kind, event.into()))
    };
    kubernetes::watch_kind(client, kind, is_essential, kubernetes::DISCOVERY).map(sighting).boxed()
}
