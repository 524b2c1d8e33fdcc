//! Builds Kubernetes events, logs each one, and queues it until the queue's owner sends it.
//!
//! These are `core/v1` events. kube's `Recorder` writes `events.k8s.io`, which needs other RBAC
//! rules and changes what users query.

use std::collections::VecDeque;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::{Api, Client};

use super::{ApiError, FIELD_MANAGER, post_params, send};
use crate::api::{EventKind, Kind, Protocol};
use crate::lifecycle::machines::task;
use crate::lifecycle::machines::world::ObjectVersion;
use crate::rollout::Node;

/// Events are best effort. Beyond this many unsent events, the oldest are dropped.
const MAX_UNSENT: usize = 2000;
const MAX_MESSAGE_BYTES: usize = 1024;
/// How much of an object's name goes into the name of an event about it.
const MAX_NAME_PREFIX_BYTES: usize = 200;
/// Kubernetes keeps events about cluster-scoped objects in this namespace.
const NAMESPACE: &str = "default";

/// The events that have been logged and not yet sent, oldest first.
pub(crate) struct EventQueue {
    /// Gives each kind of event its reason and severity in the cluster's dialect.
    protocol: &'static Protocol,
    unsent: VecDeque<Event>,
    /// Makes the names of events unique within a microsecond.
    serial: u16,
}

#[derive(Clone, Copy)]
enum Severity {
    Normal,
    Warning,
}

impl EventQueue {
    pub fn new(protocol: &'static Protocol) -> Self {
        Self {
            protocol,
            unsent: VecDeque::new(),
            serial: 0,
        }
    }

    /// Records an event about a Node, unless the dialect has no such event.
    pub fn about_node(&mut self, node: &Node, event_kind: EventKind, message: &str) {
        let object = reference("v1".to_owned(), "Node", &node.name, &node.uid);
        self.record(object, event_kind, message);
    }

    /// Records an event about an object of a custom kind, unless the dialect has no such event.
    pub fn about_object(
        &mut self,
        kind: &Kind,
        name: &str,
        uid: &str,
        event_kind: EventKind,
        message: &str,
    ) {
        let object = reference(kind.api_version(), kind.name, name, uid);
        self.record(object, event_kind, message);
    }

    /// Records a warning whose reason is the same in both dialects.
    pub fn warn_about(&mut self, kind: &Kind, name: &str, uid: &str, reason: &str, message: &str) {
        let object = reference(kind.api_version(), kind.name, name, uid);
        self.log_and_queue(object, Severity::Warning, reason, message);
    }

    /// Records an event about a Machine, a set or a check, in that object's namespace.
    pub fn about_namespaced(&mut self, kind: &Kind, object: &ObjectVersion, event: &task::Event) {
        let reference = ObjectReference {
            namespace: Some(object.namespace.clone()),
            ..reference(kind.api_version(), kind.name, &object.name, &object.uid)
        };
        let severity = Severity::of(event.is_warning);
        self.log_and_queue(reference, severity, event.reason, &event.message);
    }

    /// Removes the oldest unsent event, for [`send_event`].
    pub fn pop(&mut self) -> Option<Event> {
        self.unsent.pop_front()
    }

    /// Puts back an event that could not be sent. It is the next one that `pop` returns.
    pub fn requeue(&mut self, event: Event) {
        self.unsent.push_front(event);
    }

    fn record(&mut self, object: ObjectReference, event_kind: EventKind, message: &str) {
        let Some((reason, is_warning)) = self.protocol.event_reason(event_kind) else {
            return;
        };
        let severity = Severity::of(is_warning);
        self.log_and_queue(object, severity, reason, message);
    }

    fn log_and_queue(
        &mut self,
        object: ObjectReference,
        severity: Severity,
        reason: &str,
        message: &str,
    ) {
        let kind = object.kind.as_deref().unwrap_or_default();
        let name = object.name.as_deref().unwrap_or_default();
        let message = truncate(message, MAX_MESSAGE_BYTES).replace(char::is_control, " ");
        match severity {
            Severity::Normal => tracing::info!("{kind} {name}: {reason}: {message}"),
            Severity::Warning => tracing::warn!("{kind} {name}: {reason}: {message}"),
        }

        let now = Timestamp::now();
        let event = Event {
            metadata: ObjectMeta {
                name: Some(self.unique_name(name, now)),
                ..ObjectMeta::default()
            },
            involved_object: object,
            type_: Some(severity.as_str().to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message),
            source: Some(EventSource {
                component: Some(FIELD_MANAGER.to_owned()),
                host: None,
            }),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            ..Event::default()
        };
        if self.unsent.len() >= MAX_UNSENT {
            self.unsent.pop_front();
        }
        self.unsent.push_back(event);
    }

    /// Returns a name for a new event about the named object.
    fn unique_name(&mut self, object_name: &str, now: Timestamp) -> String {
        self.serial = self.serial.wrapping_add(1);
        let prefix = truncate(object_name, MAX_NAME_PREFIX_BYTES).trim_end_matches(['.', '-']);
        format!("{prefix}.{:x}{:04x}", now.as_microsecond(), self.serial)
    }
}

impl Severity {
    fn of(is_warning: bool) -> Self {
        if is_warning {
            Self::Warning
        } else {
            Self::Normal
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Normal => "Normal",
            Self::Warning => "Warning",
        }
    }
}

/// Creates an event in the cluster.
pub(crate) async fn send_event(client: &Client, event: &Event) -> Result<(), ApiError> {
    let namespace = event.involved_object.namespace.as_deref();
    let events = Api::<Event>::namespaced(client.clone(), namespace.unwrap_or(NAMESPACE));
    send(events.create(&post_params(), event)).await?;
    Ok(())
}

fn reference(api_version: String, kind: &str, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(api_version),
        kind: Some(kind.to_owned()),
        name: Some(name.to_owned()),
        uid: Some(uid.to_owned()),
        ..ObjectReference::default()
    }
}

fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
