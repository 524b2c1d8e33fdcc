//! Tells whether the dialect's original controller or agents are at work. Two masters would undo each other's steps.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use tokio::sync::watch;

use super::kubernetes::{self, Mirror};
use crate::api::Dialect;

/// Their clocks and ours may differ.
const LEEWAY: SignedDuration = SignedDuration::from_secs(5);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Rival {
    NotKnownYet,
    Absent,
    /// With a sentence that says who, and what to do.
    Present(String),
}

enum Sighting {
    Pod(Box<Event<PartialObjectMeta<Pod>>>),
    Lease(Box<Event<Lease>>),
}

/// With a node, only the pods on it count. It ends when the receiver is dropped.
pub(crate) fn watch(client: &Client, dialect: Dialect, node: Option<&str>) -> watch::Receiver<Rival> {
    let (sender, receiver) = watch::channel(Rival::NotKnownYet);
    let (lease, labels) = dialect.protocol().originals;
    let on_node = node.map(|node| format!(",spec.nodeName={node}")).unwrap_or_default();
    let pods =
        Config::default().labels(labels).fields(&format!("status.phase!=Succeeded,status.phase!=Failed{on_node}"));
    let pods = kubernetes::watch_with_pauses(Api::all(client.clone()), pods, RETRY);
    let leases = kubernetes::watch_with_pauses(
        Api::all(client.clone()),
        Config::default().fields(&format!("metadata.name={lease}")),
        RETRY,
    );
    let mut sightings = stream::select(
        pods.map(|event| (0, event.map(|event| Sighting::Pod(event.into())))).boxed(),
        leases.map(|event| (1, event.map(|event| Sighting::Lease(event.into())))).boxed(),
    );
    tokio::spawn(async move {
        let (mut pods, mut leases, mut is_forbidden) = (Mirror::default(), Mirror::default(), [false; 2]);
        loop {
            let is_held = leases.objects.values().any(|ends: &Timestamp| Timestamp::now() < *ends);
            let who = pods
                .objects
                .values()
                .next()
                .map(|pod| format!("the pod {pod}"))
                .or(is_held.then(|| format!("the holder of the Lease {lease}")));
            let rival = match who {
                Some(who) => Rival::Present(format!(
                    "the operator that pilotlight replaces is still running ({who}); nothing is done until it is removed"
                )),
                None if (pods.is_filled || is_forbidden[0]) && (leases.is_filled || is_forbidden[1]) => Rival::Absent,
                None => Rival::NotKnownYet,
            };
            sender.send_if_modified(|known| std::mem::replace(known, rival.clone()) != rival);
            tokio::select! {
                Some((which, sighting)) = sightings.next() => match sighting {
                    Ok(Sighting::Pod(event)) => pods.apply(*event, |pod| [pod.metadata.namespace, pod.metadata.name].map(Option::unwrap_or_default).join("/")),
                    Ok(Sighting::Lease(event)) => leases.apply(*event, end_of),
                    Err(error) if kubernetes::is_forbidden(&error) && !std::mem::replace(&mut is_forbidden[which], true) => {
                        tracing::warn!("cannot tell whether another operator is running: {error}");
                    }
                    Err(_) => {}
                },
                () = tokio::time::sleep(Duration::from_secs(1)), if is_held => {}
                () = sender.closed() => return,
            }
        }
    });
    receiver
}

fn end_of(lease: Lease) -> Timestamp {
    let held = lease.spec.filter(|spec| spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()));
    let end = held.and_then(|spec| {
        spec.renew_time?.0.checked_add(SignedDuration::from_secs(spec.lease_duration_seconds?.into()) + LEEWAY).ok()
    });
    end.unwrap_or(Timestamp::MIN)
}
