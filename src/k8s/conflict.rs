//! Detects the operator that pilotlight replaces. Two operators would undo each other's work, so
//! the controller and the agent do nothing while the other one runs.
//!
//! The other operator counts as running while one of its pods exists or its Lease is held. An
//! agent that may not read pods reads the controller's finding from a ConfigMap instead.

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

use super::{ApiError, Cache, select_name, watch_with_retry};
use crate::api::Dialect;
use crate::api::core::grants::{NODES_NAMESPACE, OTHER_OPERATOR_MAP};

/// How far the other operator's clock may lag behind this one.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);
/// The delay before a failed watch starts again.
const RETRY: Duration = Duration::from_secs(5);
/// How often to check whether a held Lease has expired, which no watch event reports.
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Whether the operator that pilotlight replaces is running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum OtherOperator {
    NotKnownYet,
    Absent,
    /// Holds a message that says what was found, and what the user must do.
    Present(String),
}

impl OtherOperator {
    /// The key under which the controller publishes its finding to the agents, in a ConfigMap.
    pub const KEY: &str = "message";

    /// Returns the value for [`Self::KEY`], which is empty if no other operator runs.
    pub fn published(&self) -> Option<&str> {
        match self {
            Self::NotKnownYet => None,
            Self::Absent => Some(""),
            Self::Present(message) => Some(message),
        }
    }

    fn running(evidence: &str) -> Self {
        Self::Present(format!(
            "the operator that pilotlight replaces is still running ({evidence}); \
             nothing is done until it is removed"
        ))
    }
}

/// Starts a task that looks for the other operator until the receiver is dropped.
///
/// An agent passes its `node`, and then only the pods on that node count.
pub(crate) fn watch(
    client: &Client,
    dialect: Dialect,
    node: Option<&str>,
) -> watch::Receiver<OtherOperator> {
    watch_for(client, dialect.protocol().upstream_operator, node)
}

/// Like [`watch()`], for the program that holds this Lease, and whose pods have these labels.
pub(crate) fn watch_for(
    client: &Client,
    (lease_name, pod_labels): (&'static str, &str),
    node: Option<&str>,
) -> watch::Receiver<OtherOperator> {
    let (sender, receiver) = watch::channel(OtherOperator::NotKnownYet);
    let leases = watch_with_retry(Api::all(client.clone()), select_name(lease_name), RETRY)
        .map(|event| WatchEvent::Lease(Box::new(event)));
    let mut events = stream::select(watch_pods(client, pod_labels, node), leases.boxed());
    tokio::spawn(async move {
        let mut evidence = Evidence::default();
        loop {
            let finding = evidence.evaluate(lease_name);
            if *sender.borrow() != finding {
                sender.send_replace(finding);
            }
            tokio::select! {
                Some(event) = events.next() => evidence.apply(event),
                () = tokio::time::sleep(EXPIRY_CHECK_INTERVAL), if evidence.is_lease_held() => {}
                () = sender.closed() => return,
            }
        }
    });
    receiver
}

enum WatchEvent {
    Pod(Box<Result<Event<PartialObjectMeta<Pod>>, ApiError>>),
    Lease(Box<Result<Event<Lease>, ApiError>>),
    Published(Box<Result<Event<ConfigMap>, ApiError>>),
}

/// Watches the other operator's pods. If an agent is forbidden to, the stream continues with the
/// ConfigMap that the controller publishes.
fn watch_pods(client: &Client, labels: &str, node: Option<&str>) -> BoxStream<'static, WatchEvent> {
    let mut fields = "status.phase!=Succeeded,status.phase!=Failed".to_owned();
    if let Some(node) = node {
        fields.push_str(&format!(",spec.nodeName={node}"));
    }
    let running = Config::default().labels(labels).fields(&fields);
    let pods = watch_with_retry(Api::all(client.clone()), running, RETRY);
    if node.is_none() {
        return pods.map(|event| WatchEvent::Pod(Box::new(event))).boxed();
    }

    let until_forbidden = pods
        .take_while(|event| future::ready(!event.as_ref().is_err_and(ApiError::is_forbidden)))
        .map(|event| WatchEvent::Pod(Box::new(event)));
    let config_maps = Api::namespaced(client.clone(), NODES_NAMESPACE);
    let published = watch_with_retry(config_maps, select_name(OTHER_OPERATOR_MAP), RETRY)
        .map(|event| WatchEvent::Published(Box::new(event)));
    until_forbidden.chain(published).boxed()
}

/// What the watches have reported about the other operator.
#[derive(Default)]
struct Evidence {
    pods: Watched<()>,
    /// When each Lease expires.
    leases: Watched<Timestamp>,
    /// The controller's finding. It is set only for an agent that may not read pods.
    published: Option<Watched<String>>,
}

impl Evidence {
    fn apply(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::Pod(event) => self.pods.apply(*event, |_| ()),
            WatchEvent::Lease(event) => {
                let reduce = |lease| expiry(lease).unwrap_or(Timestamp::MIN);
                self.leases.apply(*event, reduce);
            }
            WatchEvent::Published(event) => self.apply_published(*event),
        }
    }

    fn apply_published(&mut self, event: Result<Event<ConfigMap>, ApiError>) {
        // The watch of pods has ended, so what it reported is out of date.
        self.pods = Watched::default();
        let ends_list = matches!(event, Ok(Event::InitDone));
        let published = self.published.get_or_insert_default();
        published.apply(event, |config_map| {
            let mut data = config_map.data.unwrap_or_default();
            data.remove(OtherOperator::KEY).unwrap_or_default()
        });
        if ends_list && published.cache.objects.is_empty() {
            tracing::info!("waiting for the controller to say whether another operator is running");
        }
    }

    fn is_lease_held(&self) -> bool {
        let mut expiries = self.leases.cache.objects.values();
        expiries.any(|expiry| Timestamp::now() < *expiry)
    }

    fn evaluate(&self, lease_name: &str) -> OtherOperator {
        if let Some(pod) = self.pods.cache.objects.keys().next() {
            return OtherOperator::running(&format!("the pod {pod}"));
        }
        if self.is_lease_held() {
            return OtherOperator::running(&format!("the holder of the Lease {lease_name}"));
        }
        let pods_are_known = match &self.published {
            None => self.pods.has_answered(),
            Some(published) => match published.cache.objects.values().next() {
                Some(message) if message.is_empty() => true,
                Some(message) => return OtherOperator::Present(message.clone()),
                None => published.is_forbidden,
            },
        };
        if pods_are_known && self.leases.has_answered() {
            OtherOperator::Absent
        } else {
            OtherOperator::NotKnownYet
        }
    }
}

/// The objects that one watch has reported, by `NAMESPACE/NAME`.
#[derive(Default)]
struct Watched<T> {
    cache: Cache<T>,
    is_forbidden: bool,
}

impl<T> Watched<T> {
    fn apply<K: Resource>(
        &mut self,
        event: Result<Event<K>, ApiError>,
        reduce: impl FnOnce(K) -> T,
    ) {
        match event {
            Ok(event) => self.cache.apply_namespaced(event, reduce),
            Err(error) if error.is_forbidden() && !self.is_forbidden => {
                self.is_forbidden = true;
                tracing::warn!("cannot tell whether another operator is running: {error}");
            }
            Err(_) => {}
        }
    }

    /// Returns true if the objects have been listed, or the API server has refused to list them.
    fn has_answered(&self) -> bool {
        self.cache.has_synced || self.is_forbidden
    }
}

/// Returns when a Lease expires, or None if nobody holds it.
fn expiry(lease: Lease) -> Option<Timestamp> {
    let spec = lease.spec?;
    if spec.holder_identity?.is_empty() {
        return None;
    }
    let renewed = spec.renew_time?.0;
    let duration = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    renewed.checked_add(duration + CLOCK_SKEW).ok()
}
