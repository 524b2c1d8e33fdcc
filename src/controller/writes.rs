//! Sends the reconcilers' writes to custom resources.
//!
//! An object has at most one write in flight. A second write is dropped, and not queued: the
//! reconciler decides again on the next pass, when it knows how the first one ended.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::api::{DynamicObject, Patch, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::events::EventRecorder;
use super::objects::{Object, Objects};
use crate::api::patch::at_version;
use crate::api::{EventKind, Kind};
use crate::k8s::{
    ApiError, custom_api, delete_if_uid, patch_params, post_params, root_cause, send,
};
use crate::sys::warn_once::KeyedWarnOnce;

/// The wait after a write has failed.
const RETRY: Duration = Duration::from_secs(2);
/// The wait for the watch to show what a write's answer did not: a conflict, creation or deletion.
const WATCH_DELAY: Duration = Duration::from_millis(200);

/// One write to one custom resource.
pub(super) struct Write {
    kind: &'static Kind,
    name: String,
    /// Of the writes of one kind that have the same group, only one is in flight at a time. It is
    /// the object's name, unless `in_group` has replaced it.
    group: String,
    request: Request,
    /// The events to record once the write has succeeded.
    events: Vec<PendingEvent>,
}

enum Request {
    Create(Box<DynamicObject>, PostParams),
    Replace(Box<DynamicObject>),
    Patch(Value),
    PatchStatus(Value),
    Delete { uid: String },
}

struct PendingEvent {
    /// The kind and name of the object that the event is about.
    kind: &'static Kind,
    name: String,
    event: EventKind,
    message: String,
}

pub(super) struct FinishedWrite {
    kind: &'static Kind,
    name: String,
    group: String,
    events: Vec<PendingEvent>,
    /// The object as the API server has it now, or None if it is gone.
    result: Result<Option<DynamicObject>, ApiError>,
    duration: Duration,
}

impl Write {
    pub fn create(kind: &'static Kind, object: DynamicObject) -> Self {
        Self::create_with(kind, object, post_params())
    }

    pub fn create_with(kind: &'static Kind, object: DynamicObject, params: PostParams) -> Self {
        Self {
            kind,
            name: object.name_any(),
            group: object.name_any(),
            request: Request::Create(Box::new(object), params),
            events: Vec::new(),
        }
    }

    /// Replaces this version of `stored`.
    pub fn replace(stored: &Object, mut object: DynamicObject) -> Self {
        object.metadata.resource_version = Some(stored.version.to_string());
        Self::to_existing(stored, Request::Replace(Box::new(object)))
    }

    /// Merges `patch` into this version of `stored`. A status patch goes to its subresource.
    pub fn patch(stored: &Object, patch: Value) -> Self {
        let patch = at_version(patch, &stored.version.to_string());
        let request = if patch.get("status").is_some() {
            Request::PatchStatus(patch)
        } else {
            Request::Patch(patch)
        };
        Self::to_existing(stored, request)
    }

    /// Merges `status` into the status of this version of `stored`.
    pub fn patch_status(stored: &Object, status: Value) -> Self {
        Self::patch(stored, json!({"status": status}))
    }

    /// Deletes `stored`, and not a later object of the same name.
    pub fn delete(stored: &Object) -> Self {
        let uid = stored.uid().to_owned();
        Self::to_existing(stored, Request::Delete { uid })
    }

    fn to_existing(stored: &Object, request: Request) -> Self {
        Self {
            kind: stored.kind,
            name: stored.name().to_owned(),
            group: stored.name().to_owned(),
            request,
            events: Vec::new(),
        }
    }

    /// Makes this write wait for any other write of the same kind and group to end.
    pub fn in_group(self, group: String) -> Self {
        Self { group, ..self }
    }

    /// Adds an event about the named object, to be recorded once the write has succeeded.
    pub fn add_event(
        &mut self,
        kind: &'static Kind,
        name: &str,
        event: EventKind,
        message: String,
    ) {
        self.events.push(PendingEvent {
            kind,
            name: name.to_owned(),
            event,
            message,
        });
    }

    async fn send(self, client: Client) -> FinishedWrite {
        let started = Instant::now();
        let api = custom_api(&client, self.kind);
        let result = send(self.request.call(&api, &self.name)).await;
        FinishedWrite {
            kind: self.kind,
            name: self.name,
            group: self.group,
            events: self.events,
            result,
            duration: started.elapsed(),
        }
    }
}

impl Request {
    async fn call(
        self,
        api: &Api<DynamicObject>,
        name: &str,
    ) -> kube::Result<Option<DynamicObject>> {
        let object = match self {
            Self::Create(object, params) => api.create(&params, &object).await?,
            Self::Replace(object) => api.replace(name, &post_params(), &object).await?,
            Self::Patch(patch) => {
                let patch = Patch::Merge(patch);
                api.patch(name, &patch_params(), &patch).await?
            }
            Self::PatchStatus(patch) => {
                let patch = Patch::Merge(patch);
                api.patch_status(name, &patch_params(), &patch).await?
            }
            Self::Delete { uid } => {
                let object_or_status = api.delete(name, &delete_if_uid(&uid)).await?;
                return Ok(object_or_status.left());
            }
        };
        Ok(Some(object))
    }
}

/// The writes that are in flight, and what earlier writes have failed with.
pub(super) struct ObjectWriter {
    client: Client,
    in_flight: FuturesUnordered<BoxFuture<'static, FinishedWrite>>,
    /// By the kind's name and the write's group.
    backoff: Backoff<(&'static str, String)>,
    warnings: KeyedWarnOnce,
}

impl ObjectWriter {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            in_flight: FuturesUnordered::new(),
            backoff: Backoff::default(),
            warnings: KeyedWarnOnce::default(),
        }
    }

    /// Starts each write, unless its object is being written or is backing off.
    pub fn start(&mut self, writes: Vec<Write>) {
        self.backoff.clear_expired();
        for write in writes {
            let key = (write.kind.name, write.group.clone());
            if !self.backoff.blocks(&key) {
                self.backoff.begin_write(key);
                self.in_flight.push(write.send(self.client.clone()).boxed());
            }
        }
    }

    /// Waits for a write to end. Returns None at once if none is in flight.
    pub async fn next_finished(&mut self) -> Option<FinishedWrite> {
        self.in_flight.next().await
    }

    /// Puts a write's answer into the cache, records its events, and starts its object's backoff.
    pub fn finish(
        &mut self,
        write: FinishedWrite,
        objects: &mut Objects,
        events: &mut EventRecorder,
    ) {
        let error = error_unless_stale(&write.result);
        if objects.is_pool_kind(write.kind) {
            let result = if error.is_some() { "error" } else { "success" };
            events.count_pool_write(&write.name, result, write.duration);
        }
        let subject = error_subject(write.kind, &write.name);
        match error {
            Some(error) => self.warnings.warn(&subject, error),
            None => self.warnings.clear(&subject),
        }

        let delay = match write.result {
            Ok(Some(answer)) if answer.metadata.deletion_timestamp.is_none() => {
                for event in &write.events {
                    event.record(&answer, objects, events);
                }
                if objects.get(write.kind, &write.name).is_some() {
                    objects.observe(write.kind, answer);
                    Duration::ZERO
                } else {
                    // The answer must not bring back an object that has been deleted since.
                    // A new object arrives through the watch.
                    WATCH_DELAY
                }
            }
            // After a deletion, or the removal of a last finalizer, the object is gone.
            Ok(_) => WATCH_DELAY,
            Err(error) if error.is_stale_write() => WATCH_DELAY,
            Err(_) => RETRY,
        };
        self.backoff
            .end_write((write.kind.name, write.group), delay);
    }

    /// Says why the last write to the same object as `write` failed, if it did.
    pub fn last_error(&self, write: &Write) -> Option<String> {
        let subject = error_subject(write.kind, &write.name);
        let reason = self.warnings.reason(&subject)?;
        Some(format!("{subject}: {reason}"))
    }

    /// How soon the first backoff ends.
    pub fn next_retry(&self) -> Option<Duration> {
        self.backoff.shortest_wait()
    }
}

impl PendingEvent {
    fn record(&self, answer: &DynamicObject, objects: &Objects, events: &mut EventRecorder) {
        let uid = match objects.get(self.kind, &self.name) {
            Some(known) => known.uid(),
            // An object that is not in the cache is the one that the write has created.
            None => answer.metadata.uid.as_deref().unwrap_or_default(),
        };
        events
            .queue
            .about_object(self.kind, &self.name, uid, self.event, &self.message);
    }
}

fn error_subject(kind: &Kind, name: &str) -> String {
    format!("cannot write {} {name}", kind.name)
}

/// Returns a write's error, unless the write only lost a race with another writer.
pub(super) fn error_unless_stale<T>(result: &Result<T, ApiError>) -> Option<&ApiError> {
    let error = result.as_ref().err()?;
    (!error.is_stale_write()).then_some(error)
}

/// Converts a manifest that pilotlight has built into its Kubernetes type.
pub(super) fn typed<K: DeserializeOwned>(manifest: Value) -> Result<K, ApiError> {
    serde_json::from_value(manifest).map_err(|error| ApiError::NoAnswer(root_cause(&error)))
}

/// Converts a manifest that pilotlight has built into an object with typed metadata.
///
/// Malformed metadata would leave the object without a name, and the API server would reject it.
pub(super) fn dynamic(manifest: Value) -> DynamicObject {
    serde_json::from_value(manifest).unwrap_or_else(|_| DynamicObject {
        types: None,
        metadata: Default::default(),
        data: json!({}),
    })
}

/// The objects that must not be written now, because a write is in flight or has just ended.
pub(super) struct Backoff<K> {
    blocked: HashMap<K, Blocked>,
}

enum Blocked {
    InFlight,
    Until(Instant),
}

impl<K> Default for Backoff<K> {
    fn default() -> Self {
        Self {
            blocked: HashMap::new(),
        }
    }
}

impl<K: Eq + Hash> Backoff<K> {
    pub fn blocks(&self, key: &K) -> bool {
        self.blocked.contains_key(key)
    }

    pub fn begin_write(&mut self, key: K) {
        self.blocked.insert(key, Blocked::InFlight);
    }

    /// Keeps the object blocked for `delay` more.
    pub fn end_write(&mut self, key: K, delay: Duration) {
        let until = Instant::now() + delay;
        self.blocked.insert(key, Blocked::Until(until));
    }

    pub fn clear_expired(&mut self) {
        let now = Instant::now();
        self.blocked.retain(|_, blocked| match blocked {
            Blocked::InFlight => true,
            Blocked::Until(until) => *until > now,
        });
    }

    pub fn shortest_wait(&self) -> Option<Duration> {
        let ends = self.blocked.values().filter_map(|blocked| match blocked {
            Blocked::InFlight => None,
            Blocked::Until(until) => Some(*until),
        });
        Some(ends.min()?.saturating_duration_since(Instant::now()))
    }
}
