//! Kubernetes events, and the log line that goes with each.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::calls::Call;
use crate::api::{EventKind, Kind, Protocol};
use crate::k8s::FIELD_MANAGER;
use crate::rollout::Node;

/// Events are a courtesy. Past this many unsent ones, the oldest are dropped.
const MAX_WAITING: usize = 2000;
const MAX_MESSAGE_BYTES: usize = 1024;

pub(crate) struct EventQueue {
    protocol: &'static Protocol,
    waiting: VecDeque<Call>,
    /// Makes names unique within a microsecond.
    serial: u16,
}

impl EventQueue {
    pub fn new(protocol: &'static Protocol) -> Self {
        Self {
            protocol,
            waiting: VecDeque::new(),
            serial: 0,
        }
    }

    pub fn about_node(&mut self, node: &Node, happening: EventKind, message: &str) {
        self.record(
            json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}),
            happening,
            message,
        );
    }

    pub fn about_named(
        &mut self,
        kind: &Kind,
        name: &str,
        uid: Value,
        happening: EventKind,
        message: &str,
    ) {
        self.record(
            json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": name, "uid": uid}),
            happening,
            message,
        );
    }

    /// Records a warning whose reason is the same in both dialects.
    pub fn warn_about(&mut self, kind: &Kind, name: &str, uid: &str, reason: &str, message: &str) {
        let subject =
            json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": name, "uid": uid});
        self.queue(subject, reason, true, message);
    }

    pub fn next(&mut self) -> Option<Call> {
        self.waiting.pop_front()
    }

    pub fn put_back(&mut self, call: Call) {
        self.waiting.push_front(call);
    }

    fn record(&mut self, subject: Value, happening: EventKind, message: &str) {
        if let Some((reason, is_warning)) = self.protocol.event(happening) {
            self.queue(subject, reason, is_warning, message);
        }
    }

    fn queue(&mut self, subject: Value, reason: &str, is_warning: bool, message: &str) {
        let [kind, name] = ["kind", "name"].map(|key| subject[key].as_str().unwrap_or_default());
        let message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
            .replace(char::is_control, " ");
        if is_warning {
            tracing::warn!("{kind} {name}: {reason}: {message}")
        } else {
            tracing::info!("{kind} {name}: {reason}: {message}")
        }
        let now = Timestamp::now();
        self.serial = self.serial.wrapping_add(1);
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{stem}.{:x}{:04x}", now.as_microsecond(), self.serial)},
            "involvedObject": subject,
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": {"component": FIELD_MANAGER},
            "count": 1,
            "firstTimestamp": format!("{now:.0}"),
            "lastTimestamp": format!("{now:.0}"),
        });
        if self.waiting.len() >= MAX_WAITING {
            self.waiting.pop_front();
        }
        // Events about objects that have no namespace go into `default`.
        self.waiting.push_back(Call::create(
            "/api/v1/namespaces/default/events".to_owned(),
            event,
        ));
    }
}
