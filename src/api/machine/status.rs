//! Compares what a status should say with what is stored, so that nothing is written twice.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::lifecycle::machines::report::MachineReport;
use crate::lifecycle::machines::task::Event;

/// A merge patch that brings an object up to date. One with `status` goes to that subresource.
pub(crate) struct Update {
    pub patch: Value,
    /// For when the patch has been stored.
    pub event: Option<Event>,
}

impl Update {
    pub(super) fn new(patch: Value) -> Self {
        Self { patch, event: None }
    }

    /// Returns None if `stored` has each field of `wanted` already. A null removes a field.
    pub(super) fn of_status(wanted: Value, stored: &Value) -> Option<Self> {
        let changes = changed_fields(wanted, stored)?;
        Some(Self::new(json!({"status": changes})))
    }
}

/// Returns those fields of `wanted` that `stored` lacks, or None if there are none.
pub(super) fn changed_fields(wanted: Value, stored: &Value) -> Option<Map<String, Value>> {
    let Value::Object(mut fields) = wanted else {
        return None;
    };
    fields.retain(|key, value| stored[key] != *value);
    (!fields.is_empty()).then_some(fields)
}

/// Kubernetes stores times in whole seconds.
pub(super) fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// Returns the addresses of a Machine's Node, or null if it has none.
pub(super) fn addresses(report: &MachineReport) -> Value {
    let all = report.node.iter().flat_map(|node| &node.addresses);
    let all = all.map(|(kind, address)| json!({"type": kind, "address": address}));
    json!(Some(Vec::from_iter(all)).filter(|all| !all.is_empty()))
}

pub(super) fn find_condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    let mut conditions = status["conditions"].as_array()?.iter();
    conditions.find(|condition| condition["type"] == kind)
}

/// The conditions of a status. Those that others have set stay.
pub(super) struct Conditions {
    all: Vec<Value>,
    now: Timestamp,
}

impl Conditions {
    pub fn of(status: &Value, now: Timestamp) -> Self {
        let all = status["conditions"].as_array().cloned();
        Self {
            all: all.unwrap_or_default(),
            now,
        }
    }

    /// `details` has the reason, the message and the severity, or some of them.
    pub fn set(&mut self, kind: &str, is_true: bool, mut details: Value) {
        details["type"] = kind.into();
        details["status"] = if is_true { "True" } else { "False" }.into();
        details["lastTransitionTime"] = time(self.now).into();
        let mut all = self.all.iter_mut();
        let Some(stored) = all.find(|condition| condition["type"] == kind) else {
            return self.all.push(details);
        };
        if stored["status"] == details["status"] {
            details["lastTransitionTime"] = stored["lastTransitionTime"].take();
        }
        *stored = details;
    }

    /// Sets a condition of the Machine API, which is true unless there is a reason and a message.
    pub fn set_unless(&mut self, kind: &str, problem: Option<(&str, &str)>) {
        let details = match problem {
            Some((reason, message)) => {
                json!({"reason": reason, "message": message, "severity": "Warning"})
            }
            None => json!({}),
        };
        self.set(kind, problem.is_none(), details);
    }

    pub fn into_json(self) -> Value {
        self.all.into()
    }
}
