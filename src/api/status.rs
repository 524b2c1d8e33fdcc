//! What both dialects need to write a status: conditions that remember when they last changed.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::EventKind;
use crate::rollout::{RolloutPhase, RolloutState, Summary};

/// Kubernetes' limit on a condition's message is 32 KiB.
const MAX_MESSAGE_BYTES: usize = 4096;

pub(crate) struct PoolReport<'a> {
    pub summary: &'a Summary,
    /// Why the pool's configs do not become its target.
    pub render_fault: Option<&'a str>,
    /// A rendered config that waits for the edits to stop.
    pub upcoming: Option<&'a str>,
    pub is_held: bool,
    pub has_configs: bool,
    pub record: &'a RolloutState,
}

/// What a controller has written into a pool's status, in either dialect.
pub(crate) struct StoredStatus<'a> {
    pub sentence: Option<&'a str>,
    pub is_degraded: bool,
    /// Its configs do not become its target.
    pub is_refused: bool,
}

impl<'a> StoredStatus<'a> {
    pub fn by(pool: &'a Value) -> Self {
        let conditions = Conditions::after(pool, Timestamp::default());
        let message = |kind| {
            conditions.stored(kind)?["message"]
                .as_str()
                .filter(|text| !text.is_empty())
        };
        let sentence = ["Ready", "Updating", "Updated"]
            .into_iter()
            .find_map(message);
        let is_refused = conditions.was("RenderDegraded")
            || conditions
                .stored("Degraded")
                .is_some_and(|it| it["reason"] == "RenderFailed");
        Self {
            sentence,
            is_degraded: conditions.was("Degraded"),
            is_refused,
        }
    }

    /// Only the controller knows what an eviction has met with.
    pub fn of_the_drain_of(&self, node: &str) -> Option<String> {
        let rest = self
            .sentence?
            .split_once(&format!("the drain of node {node} "))?
            .1;
        rest.split("; ")
            .next()
            .map(|obstacle| format!("the drain {obstacle}"))
    }
}

/// A pool's status, and what has happened if it replaces the stored one.
pub(crate) struct Status {
    pub fields: Value,
    pub news: Vec<(EventKind, String)>,
}

pub(super) struct Conditions<'a> {
    stored: &'a Value,
    now: Timestamp,
    list: Vec<Value>,
    pub news: Vec<(EventKind, String)>,
}

impl PoolReport<'_> {
    /// Whether the pool has never had a config, like `master` in a new cluster.
    pub(super) fn is_unused(&self) -> bool {
        !self.has_configs && self.summary.target.is_none() && self.render_fault.is_none()
    }

    /// What the pool is waiting for, or else that it is finished.
    pub(super) fn sentence(&self) -> String {
        if self.is_unused() {
            return "the pool selects no MachineConfig, so its nodes are left as they are"
                .to_owned();
        }
        let Summary {
            target, waiting, ..
        } = self.summary;
        let until = if self.is_held {
            "the pool's annotation pilotlight.dev/hold is removed"
        } else {
            "the edits have stopped"
        };
        let upcoming = self
            .upcoming
            .map(|name| format!("{name} becomes the target once {until}"));
        let fault = self
            .render_fault
            .map(|fault| format!("the configs cannot be rendered: {fault}"));
        let progress = if waiting.is_empty() {
            format!("all nodes run {}", target.as_deref().unwrap_or_default())
        } else {
            waiting.clone()
        };
        let pin = self.record.pin.as_ref().map(|pin| {
            format!(
                "the pool is pinned to {} until the configs change",
                pin.name
            )
        });
        let failure = self
            .record
            .failure
            .as_ref()
            .map(|failure| format!("{failure}; `pilotlight retry` tries it again"));
        let mut clauses = vec![
            progress,
            self.summary.pending_reboots.clone(),
            self.summary.owed_changes.clone(),
        ];
        clauses.retain(|clause| !clause.is_empty());
        clauses.extend([failure, pin, upcoming, fault].into_iter().flatten());
        clauses.join("; ")
    }

    pub(super) fn failure_sentence(&self) -> String {
        self.record
            .failure
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default()
    }

    /// A pool that has gone back is well, and only the condition `RevisionFailed` says more.
    pub(super) fn halt_sentence(&self) -> String {
        if self.summary.pace == RolloutPhase::Halted {
            self.failure_sentence()
        } else {
            String::new()
        }
    }

    pub(super) fn stuck_sentence(&self) -> String {
        match &self.summary.stuck[..] {
            [] => String::new(),
            [first, ..] if self.summary.drains.is_empty() => {
                format!("the drain of node {first} has passed its timeout")
            }
            _ => self.summary.drains.clone(),
        }
    }
}

impl<'a> Conditions<'a> {
    pub fn after(object: &'a Value, now: Timestamp) -> Self {
        Self {
            stored: &object["status"]["conditions"],
            now,
            list: Vec::new(),
            news: Vec::new(),
        }
    }

    /// Whether the stored status has this condition as true.
    pub fn was(&self, kind: &str) -> bool {
        self.stored(kind)
            .is_some_and(|condition| condition["status"] == "True")
    }

    pub fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) -> &mut Value {
        let status = if holds { "True" } else { "False" };
        let unchanged = self
            .stored(kind)
            .filter(|stored| stored["status"] == status)
            .and_then(|stored| stored["lastTransitionTime"].as_str());
        let since = unchanged.map_or_else(|| format!("{:.0}", self.now), str::to_owned);
        let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        self.list.push_mut(
            json!({"type": kind, "status": status, "lastTransitionTime": since, "reason": reason, "message": message}),
        )
    }

    /// Notes a happening if the condition has just become true.
    pub fn on_rise(&mut self, kind: &str, holds: bool, happening: EventKind, message: &str) {
        self.news
            .extend((holds && !self.was(kind)).then(|| (happening, message.to_owned())));
    }

    pub fn into_status(self, mut fields: Value) -> Status {
        fields["conditions"] = self.list.into();
        Status {
            fields,
            news: self.news,
        }
    }

    fn stored(&self, kind: &str) -> Option<&'a Value> {
        self.stored
            .as_array()?
            .iter()
            .find(|condition| condition["type"] == kind)
    }
}

impl Status {
    /// That of a KubeletConfig or a ContainerRuntimeConfig, whose one condition is its outcome.
    pub fn of_generator(object: &Value, fault: Option<&str>, now: Timestamp) -> Self {
        let mut conditions = Conditions::after(object, now);
        match fault {
            Some(fault) => conditions.set("Failure", true, "", &format!("Error: {fault}")),
            None => conditions.set("Success", true, "", "Success"),
        };
        conditions.into_status(json!({"observedGeneration": object["metadata"]["generation"]}))
    }

    pub fn is_stored_in(&self, object: &Value) -> bool {
        self.fields
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, value)| object["status"][key] == *value)
    }
}
