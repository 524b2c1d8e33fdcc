//! Keeps the cluster's ServiceAccounts, roles and bindings for nodes equal to what the leader has decided.
//!
//! This is done only on a cluster that has the namespace for nodes, which `install` prints.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::api::Dialect;
use crate::api::core::grants::{self, Grants, NODES_NAMESPACE, RIVAL_MAP};
use crate::controller::watch_health::WatchHealth;
use crate::install::{COMPONENT, LABEL};
use crate::k8s::ApiError;
use crate::k8s::calls::Call;
use crate::k8s::conflict::OtherOperator;
use crate::k8s::kubernetes::{self, Cache, DISCOVERY};
use crate::sys::warn_once::WarnOnce;

/// The group, kind and plural of each. A binding cannot be written before its role, so roles come first.
const KINDS: [(&str, &str, &str); 3] = [
    ("rbac.authorization.k8s.io", "ClusterRole", "clusterroles"),
    (
        "rbac.authorization.k8s.io",
        "ClusterRoleBinding",
        "clusterrolebindings",
    ),
    ("", "ServiceAccount", "serviceaccounts"),
];
const WRITES_AT_ONCE: usize = 16;
/// After so many writes the plan is made again, so that a pool's new config does not wait for thousands of nodes.
const BATCH: usize = 500;
const RETRY: Duration = Duration::from_secs(2);

struct Stored {
    uid: String,
    digest: u64,
}

struct Write {
    /// A place in `KINDS`.
    kind: usize,
    name: String,
    /// None for a deletion.
    digest: Option<u64>,
    call: Call,
}

/// Whether the cluster has the namespace for nodes. A controller that may not read it was not set up by `install`.
async fn is_installed(client: &Client) -> Result<bool, ApiError> {
    match Call::get(format!("/api/v1/namespaces/{NODES_NAMESPACE}"))
        .send::<Value>(client)
        .await
    {
        Ok(namespace) => Ok(namespace["metadata"]["deletionTimestamp"].is_null()),
        Err(failure @ ApiError::Rejected(_)) if !failure.is_throttled() => Ok(false),
        Err(failure) => Err(failure),
    }
}

/// Keeps `in_use` up to date. It is None until the API server has answered.
pub(crate) async fn detect(client: &Client, in_use: watch::Sender<Option<bool>>) -> ! {
    loop {
        let answer = is_installed(client).await.ok();
        if answer.is_some() && *in_use.borrow() != answer {
            in_use.send_replace(answer);
        }
        sleep(if answer.is_some() {
            DISCOVERY
        } else {
            kubernetes::RETRY
        })
        .await;
    }
}

/// `wanted` is None while the leader has not decided, or the cluster has no namespace for nodes.
pub(crate) async fn keep(
    client: &Client,
    dialect: Dialect,
    mut wanted: watch::Receiver<Option<Arc<Grants>>>,
) -> ! {
    _ = wanted.wait_for(Option::is_some).await;
    let mut events = watches(client);
    let mut stored: [Cache<Stored>; 3] = Default::default();
    let mut health = WatchHealth::default();
    let mut complaint = WarnOnce::default();
    let mut has_more = false;
    loop {
        let mut next = tokio::select! {
            event = events.next() => event,
            Ok(()) = wanted.changed() => None,
            () = std::future::ready(()), if has_more => None,
        };
        health.is_healthy();
        while let Some((kind, event)) = next
            .take()
            .or_else(|| events.next().now_or_never().flatten())
        {
            if let Some(event) = health.note(KINDS[kind].1, event) {
                stored[kind].apply(event, |object| Stored {
                    uid: object.metadata.uid.unwrap_or_default(),
                    digest: digest(&object.data),
                });
            }
        }
        has_more = false;
        let grants = wanted.borrow_and_update().clone();
        let Some(grants) = grants.filter(|_| stored.iter().all(|mirror| mirror.has_synced)) else {
            continue;
        };

        let started = Instant::now();
        let writes = plan(grants.objects(dialect), &stored);
        // A large fleet's plan takes a while, and must leave most of the time to the rollout.
        let rest = started.elapsed() * 3;
        has_more = writes.len() == BATCH;
        let failure = apply(client, writes, &mut stored).await;
        has_more |= failure.is_some();
        let pause = if failure.is_some() { RETRY } else { rest };
        let failure = failure.filter(|failure| !failure.is_stale_write());
        complaint.about(
            failure.map(|failure| format!("cannot let nodes read their configs: {failure}")),
        );
        sleep(pause).await;
    }
}

fn resource(kind: usize) -> ApiResource {
    let (group, name, plural) = KINDS[kind];
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", name), plural)
}

fn url(kind: usize, name: &str) -> String {
    match KINDS[kind] {
        ("", _, plural) => format!("/api/v1/namespaces/{NODES_NAMESPACE}/{plural}/{name}"),
        (group, _, plural) => format!("/apis/{group}/v1/{plural}/{name}"),
    }
}

/// A watch's event, with its kind's place in `KINDS`.
type Sighting = (usize, Result<Event<DynamicObject>, ApiError>);

fn watches(client: &Client) -> SelectAll<BoxStream<'static, Sighting>> {
    let ours = Config::default().labels(&format!(
        "{}={},{COMPONENT}={}",
        LABEL.0,
        LABEL.1,
        grants::COMPONENT
    ));
    stream::select_all((0..KINDS.len()).map(|kind| {
        let api = match KINDS[kind] {
            ("", ..) => Api::namespaced_with(client.clone(), NODES_NAMESPACE, &resource(kind)),
            _ => Api::all_with(client.clone(), &resource(kind)),
        };
        kubernetes::watch(api, ours.clone())
            .map(move |event| (kind, event))
            .boxed()
    }))
}

/// Covers the fields that grant something.
fn digest(object: &Value) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new()
        .hash_one(["rules", "roleRef", "subjects"].map(|key| &object[key]))
}

/// The next batch of writes: deletions, which take access away, and then the objects in their order.
fn plan(objects: Vec<Value>, stored: &[Cache<Stored>; 3]) -> Vec<Write> {
    let mut wanted: [HashSet<String>; 3] = Default::default();
    let mut changes = Vec::new();
    for object in objects {
        let Some(kind) = KINDS
            .iter()
            .position(|(_, name, _)| object["kind"] == *name)
        else {
            continue;
        };
        let name = object["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let digest = digest(&object);
        if changes.len() < BATCH
            && stored[kind]
                .objects
                .get(&name)
                .is_none_or(|it| it.digest != digest)
        {
            let call = Call::apply(url(kind, &name), object);
            changes.push(Write {
                kind,
                name: name.clone(),
                digest: Some(digest),
                call,
            });
        }
        wanted[kind].insert(name);
    }
    let mut writes = Vec::new();
    for (kind, mirror) in stored.iter().enumerate() {
        for (name, object) in mirror
            .objects
            .iter()
            .filter(|(name, _)| !wanted[kind].contains(*name))
        {
            let call = Call::delete(url(kind, name), &object.uid);
            writes.push(Write {
                kind,
                name: name.clone(),
                digest: None,
                call,
            });
        }
    }
    writes.extend(changes);
    writes.truncate(BATCH);
    writes
}

/// Notes each success in `stored`, without waiting for the watch. Returns one of the failures.
async fn apply(
    client: &Client,
    writes: Vec<Write>,
    stored: &mut [Cache<Stored>; 3],
) -> Option<ApiError> {
    let mut by_kind: BTreeMap<usize, Vec<Write>> = BTreeMap::new();
    for write in writes {
        by_kind.entry(write.kind).or_default().push(write);
    }
    let mut last_failure = None;
    for (kind, writes) in by_kind {
        let send = async |write: Write| {
            (
                write.name,
                write.digest,
                write.call.send::<Value>(client).await,
            )
        };
        let mut outcomes = stream::iter(writes)
            .map(send)
            .buffer_unordered(WRITES_AT_ONCE);
        while let Some((name, digest, outcome)) = outcomes.next().await {
            match (digest, outcome) {
                (Some(digest), Ok(object)) => {
                    let uid = object["metadata"]["uid"]
                        .as_str()
                        .unwrap_or_default()
                        .to_owned();
                    stored[kind].objects.insert(name, Stored { uid, digest });
                }
                (None, Ok(_)) => _ = stored[kind].objects.remove(&name),
                (None, Err(failure)) if failure.is_not_found() => {
                    _ = stored[kind].objects.remove(&name)
                }
                (_, Err(failure)) => last_failure = Some(failure),
            }
        }
    }
    last_failure
}

/// Tells the agents, which may not read pods, whether the operator that pilotlight replaces is running.
pub(crate) async fn publish_rival(client: &Client, mut rival: watch::Receiver<OtherOperator>) -> ! {
    let mut complaint = WarnOnce::default();
    loop {
        let message = rival.borrow_and_update().published().map(str::to_owned);
        if let Some(message) = message {
            let failure = write_rival(client, &message).await.err();
            complaint.about(
                failure.map(|failure| format!("cannot write the ConfigMap {RIVAL_MAP}: {failure}")),
            );
        }
        tokio::select! {
            Ok(()) = rival.changed() => {}
            () = sleep(DISCOVERY) => {}
        }
    }
}

async fn write_rival(client: &Client, message: &str) -> Result<(), ApiError> {
    if !is_installed(client).await? {
        return Ok(());
    }
    let url = format!("/api/v1/namespaces/{NODES_NAMESPACE}/configmaps/{RIVAL_MAP}");
    let data = json!({OtherOperator::KEY: message});
    match Call::get(url.clone()).send::<Value>(client).await {
        Ok(stored) if stored["data"] == data => return Ok(()),
        Err(failure) if !failure.is_not_found() => return Err(failure),
        _ => {}
    }
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": RIVAL_MAP}, "data": data});
    Call::apply(url, object)
        .send::<IgnoredAny>(client)
        .await
        .map(drop)
}
