//! One stream of everything that the controller watches.

use std::borrow::Cow;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kube::api::{DynamicObject, ObjectMeta};
use kube::core::ClusterResourceScope;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, Resource};

use crate::api::{Dialect, Kind, NodeObject, POLICY};
use crate::source::kubernetes;

/// How often to look for a CRD that is not installed.
const DISCOVERY: Duration = Duration::from_secs(5);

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
    let api = Api::all_with(client.clone(), &kubernetes::resource(kind));
    // A config can be more than a megabyte.
    let events = kubernetes::watch(api, Config::default().page_size(20));
    let events = events.map(move |event| {
        event.map_or_else(|error| Sighting::Failure(kind.name, error), |event| Sighting::Object(kind, event.into()))
    });
    // Until its CRD is installed, an optional kind has no objects.
    let absence = stream::unfold(true, move |is_first| {
        let client = client.clone();
        async move {
            if !is_first {
                tokio::time::sleep(DISCOVERY).await;
            }
            let sightings = match kubernetes::is_installed(&client, kind).await {
                Ok(true) => return None,
                Ok(false) if is_essential => {
                    vec![Sighting::Failure(kind.name, "its CRD is not installed; run `pilotlight crds`".to_owned())]
                }
                Ok(false) => [Event::Init, Event::InitDone].map(|event| Sighting::Object(kind, event.into())).into(),
                Err(error) => vec![Sighting::Failure(kind.name, error)],
            };
            Some((stream::iter(sightings), false))
        }
    });
    absence.flatten().chain(events).boxed()
}

impl Resource for NodeObject {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Node".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "nodes".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
