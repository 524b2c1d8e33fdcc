//! Tells whether the dialect's original controller or agents are at work. Two masters would undo each other's steps.

use crate::k8s::ApiError;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, Resource};
use tokio::sync::watch;

use super::kubernetes::{self, Cache};
use crate::api::Dialect;
use crate::api::core::grants::{NODES_NAMESPACE, RIVAL_MAP};

/// Their clocks and ours may differ.
const LEEWAY: SignedDuration = SignedDuration::from_secs(5);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum OtherOperator {
    NotKnownYet,
    Absent,
    /// With a sentence that says who, and what to do.
    Present(String),
}

enum Sighting {
    Pod(Box<Result<Event<PartialObjectMeta<Pod>>, ApiError>>),
    Lease(Box<Result<Event<Lease>, ApiError>>),
    Published(Box<Result<Event<ConfigMap>, ApiError>>),
}

/// What one watch has shown, by namespace and name.
struct Watched<T> {
    mirror: Cache<T>,
    is_forbidden: bool,
}

#[derive(Default)]
struct Evidence {
    pods: Watched<()>,
    /// When each Lease runs out.
    leases: Watched<Timestamp>,
    /// What the controller has found, for an agent that may not read pods.
    published: Option<Watched<String>>,
}

impl OtherOperator {
    /// The key of the ConfigMap in which the controller tells the agents.
    pub const KEY: &str = "message";

    /// The value for that key, which is empty if there is no rival.
    pub fn published(&self) -> Option<&str> {
        match self {
            Self::NotKnownYet => None,
            Self::Absent => Some(""),
            Self::Present(message) => Some(message),
        }
    }

    fn running(who: &str) -> Self {
        Self::Present(format!(
            "the operator that pilotlight replaces is still running ({who}); nothing is done until it is removed"
        ))
    }
}

/// With a node, only the pods on it count. It ends when the receiver is dropped.
pub(crate) fn watch(
    client: &Client,
    dialect: Dialect,
    node: Option<&str>,
) -> watch::Receiver<OtherOperator> {
    let (sender, receiver) = watch::channel(OtherOperator::NotKnownYet);
    let (lease, labels) = dialect.protocol().originals;
    let by_name = Config::default().fields(&format!("metadata.name={lease}"));
    let leases = kubernetes::watch_with_pauses(Api::all(client.clone()), by_name, RETRY);
    let leases = leases.map(|event| Sighting::Lease(event.into()));
    let mut sightings = stream::select(pods(client, labels, node), leases.boxed());
    tokio::spawn(async move {
        let mut evidence = Evidence::default();
        loop {
            let rival = evidence.verdict(lease);
            if *sender.borrow() != rival {
                sender.send_replace(rival);
            }
            tokio::select! {
                Some(sighting) = sightings.next() => evidence.take(sighting),
                () = tokio::time::sleep(Duration::from_secs(1)), if evidence.is_lease_held() => {}
                () = sender.closed() => return,
            }
        }
    });
    receiver
}

/// Watches the rival's pods. An agent that is forbidden to goes on with what the controller publishes.
fn pods(client: &Client, labels: &str, node: Option<&str>) -> BoxStream<'static, Sighting> {
    let on_node = node
        .map(|node| format!(",spec.nodeName={node}"))
        .unwrap_or_default();
    let running = Config::default().labels(labels).fields(&format!(
        "status.phase!=Succeeded,status.phase!=Failed{on_node}"
    ));
    let pods = kubernetes::watch_with_pauses(Api::all(client.clone()), running, RETRY);
    if node.is_none() {
        return pods.map(|event| Sighting::Pod(event.into())).boxed();
    }
    let allowed =
        pods.take_while(|event| future::ready(!event.as_ref().is_err_and(|it| it.is_forbidden())));
    let by_name = Config::default().fields(&format!("metadata.name={RIVAL_MAP}"));
    let published = kubernetes::watch_with_pauses(
        Api::namespaced(client.clone(), NODES_NAMESPACE),
        by_name,
        RETRY,
    );
    let published = published.map(|event| Sighting::Published(event.into()));
    allowed
        .map(|event| Sighting::Pod(event.into()))
        .chain(published)
        .boxed()
}

impl Evidence {
    fn take(&mut self, sighting: Sighting) {
        match sighting {
            Sighting::Pod(event) => self.pods.take(*event, |_| ()),
            Sighting::Lease(event) => self.leases.take(*event, end_of),
            Sighting::Published(event) => {
                self.pods = Watched::default();
                let has_listed = matches!(*event, Ok(Event::InitDone));
                let published = self.published.get_or_insert_default();
                published.take(*event, |map| {
                    map.data
                        .unwrap_or_default()
                        .remove(OtherOperator::KEY)
                        .unwrap_or_default()
                });
                if has_listed && published.mirror.objects.is_empty() {
                    tracing::info!(
                        "waiting for the controller to say whether another operator is running"
                    );
                }
            }
        }
    }

    fn is_lease_held(&self) -> bool {
        self.leases
            .mirror
            .objects
            .values()
            .any(|ends| Timestamp::now() < *ends)
    }

    fn verdict(&self, lease: &str) -> OtherOperator {
        if let Some(pod) = self.pods.mirror.objects.keys().next() {
            return OtherOperator::running(&format!("the pod {pod}"));
        }
        if self.is_lease_held() {
            return OtherOperator::running(&format!("the holder of the Lease {lease}"));
        }
        let knows_pods = match &self.published {
            None => self.pods.has_answered(),
            Some(published) => match published.mirror.objects.values().next() {
                Some(message) if !message.is_empty() => {
                    return OtherOperator::Present(message.clone());
                }
                message => message.is_some() || published.is_forbidden,
            },
        };
        if knows_pods && self.leases.has_answered() {
            OtherOperator::Absent
        } else {
            OtherOperator::NotKnownYet
        }
    }
}

impl<T> Default for Watched<T> {
    fn default() -> Self {
        Self {
            mirror: Cache::default(),
            is_forbidden: false,
        }
    }
}

impl<T> Watched<T> {
    fn take<K: Resource>(
        &mut self,
        event: Result<Event<K>, ApiError>,
        reduce: impl FnOnce(K) -> T,
    ) {
        match event {
            // A mirror knows objects by name, and objects in different namespaces can have the same.
            Ok(event) => self.mirror.apply(event.modify(qualify_name), reduce),
            Err(error) if error.is_forbidden() && !self.is_forbidden => {
                self.is_forbidden = true;
                tracing::warn!("cannot tell whether another operator is running: {error}");
            }
            Err(_) => {}
        }
    }

    fn has_answered(&self) -> bool {
        self.mirror.has_synced || self.is_forbidden
    }
}

fn qualify_name<K: Resource>(object: &mut K) {
    let metadata = object.meta_mut();
    let namespace = metadata.namespace.as_deref().unwrap_or_default();
    metadata.name = Some(format!(
        "{namespace}/{}",
        metadata.name.as_deref().unwrap_or_default()
    ));
}

fn end_of(lease: Lease) -> Timestamp {
    let held = lease.spec.filter(|spec| {
        spec.holder_identity
            .as_ref()
            .is_some_and(|holder| !holder.is_empty())
    });
    let end = held.and_then(|spec| {
        spec.renew_time?
            .0
            .checked_add(SignedDuration::from_secs(spec.lease_duration_seconds?.into()) + LEEWAY)
            .ok()
    });
    end.unwrap_or(Timestamp::MIN)
}
