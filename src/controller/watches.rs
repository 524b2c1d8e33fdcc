//! One stream of everything that the controller watches.

use futures::stream::{self, BoxStream, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};

use crate::api::{Dialect, Kind, NodeObject, POLICY};
use crate::source::kubernetes;

pub(super) enum Sighting {
    Node(Box<Event<NodeObject>>),
    Object(&'static Kind, Box<Event<DynamicObject>>),
    Failure(&'static str, String),
}

pub(super) fn kinds(dialect: Dialect) -> impl Iterator<Item = &'static Kind> {
    dialect.kinds().iter().copied().chain([&POLICY])
}

pub(super) fn all(client: &Client, dialect: Dialect) -> BoxStream<'static, Sighting> {
    let nodes = kubernetes::watch(Api::all(client.clone()), Config::default().page_size(250));
    let nodes = nodes
        .map(|event| event.map_or_else(|error| Sighting::Failure("Node", error), |event| Sighting::Node(event.into())));
    let is_essential = |kind: &Kind| {
        [dialect.config_kind(), dialect.pool_kind(), dialect.rendered_kind()].iter().any(|each| each.name == kind.name)
    };
    stream::select_all(
        kinds(dialect).map(|kind| objects(client.clone(), kind, is_essential(kind))).chain([nodes.boxed()]),
    )
    .boxed()
}

fn objects(client: Client, kind: &'static Kind, is_essential: bool) -> BoxStream<'static, Sighting> {
    let sighting = move |event: Result<Event<_>, _>| {
        event.map_or_else(|error| Sighting::Failure(kind.name, error), |event| Sighting::Object(kind, event.into()))
    };
    kubernetes::watch_kind(client, kind, is_essential, kubernetes::DISCOVERY).map(sighting).boxed()
}
