//! The parts of writing and reading a status that both dialects share: the messages that describe a
//! pool, and conditions that keep their `lastTransitionTime` while their value stays the same.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::lenient::{self, or_default, valid_items};
use super::{EventKind, truncate};
use crate::rollout::{RolloutPhase, RolloutState, Summary};

/// Well below Kubernetes' limit on a condition's message, which is 32 KiB.
const MAX_MESSAGE_BYTES: usize = 4096;

/// How the message of a pool starts once its rollout is complete. The target revision follows.
const ALL_NODES_RUN: &str = "all nodes run ";

/// What the controller knows of a pool. A dialect turns this into the pool's status.
pub(crate) struct PoolReport<'a> {
    pub summary: &'a Summary,
    /// Why the pool's configs do not become its target.
    pub render_error: Option<&'a str>,
    /// A rendered config that becomes the target revision once the edits stop, or the hold is removed.
    pub upcoming: Option<&'a str>,
    /// The pool has the annotation `pilotlight.dev/hold`.
    pub is_held: bool,
    pub has_configs: bool,
    pub rollout_state: &'a RolloutState,
}

impl PoolReport<'_> {
    /// Returns true if the pool has never had a config, like `master` in a new cluster.
    pub(super) fn is_unused(&self) -> bool {
        !self.has_configs && self.summary.target.is_none() && self.render_error.is_none()
    }

    /// Says what the pool is waiting for, or else that it is finished.
    pub(super) fn progress_message(&self) -> String {
        if self.is_unused() {
            return "the pool selects no MachineConfig, so its nodes are left as they are"
                .to_owned();
        }
        let summary = self.summary;
        let mut clauses = vec![progress_clause(summary)];
        for clause in [&summary.pending_reboots, &summary.owed_changes] {
            if !clause.is_empty() {
                clauses.push(clause.clone());
            }
        }
        clauses.extend(self.rollout_state.describe_lost_state());
        if let Some(failure) = &self.rollout_state.failure {
            clauses.push(format!("{failure}; `pilotlight retry` tries it again"));
        }
        if let Some(pin) = &self.rollout_state.pin {
            clauses.push(pin.to_string());
        }
        if let Some(name) = self.upcoming {
            let until = if self.is_held {
                "the pool's annotation pilotlight.dev/hold is removed"
            } else {
                "the edits have stopped"
            };
            clauses.push(format!("{name} becomes the target revision once {until}"));
        }
        if let Some(error) = self.render_error {
            clauses.push(format!("the configs cannot be rendered: {error}"));
        }
        clauses.join("; ")
    }

    /// Describes the revision that has failed. Empty if none has.
    pub(super) fn failed_revision_message(&self) -> String {
        match &self.rollout_state.failure {
            Some(failure) => failure.to_string(),
            None => String::new(),
        }
    }

    /// Describes the failed revision if it has halted the rollout, and is empty otherwise. A pool
    /// that has rolled back is healthy, and only its condition `RevisionFailed` shows the failure.
    pub(super) fn halted_message(&self) -> String {
        if self.summary.phase == RolloutPhase::Halted {
            self.failed_revision_message()
        } else {
            String::new()
        }
    }

    /// Describes the drains that have passed their timeout. Empty if none has.
    pub(super) fn stuck_drain_message(&self) -> String {
        match &self.summary.stuck_drains[..] {
            [] => String::new(),
            [first, ..] if self.summary.drain_blockers.is_empty() => {
                format!("the drain of node {first} has passed its timeout")
            }
            _ => self.summary.drain_blockers.clone(),
        }
    }
}

fn progress_clause(summary: &Summary) -> String {
    if !summary.waiting.is_empty() {
        return summary.waiting.clone();
    }
    finished_message(summary.target.as_deref().unwrap_or_default())
}

/// The message of a pool whose rollout is complete.
pub(crate) fn finished_message(target: &str) -> String {
    format!("{ALL_NODES_RUN}{target}")
}

fn is_about_progress(clause: &str) -> bool {
    clause.starts_with(ALL_NODES_RUN)
        || clause.starts_with("waiting for ")
        || clause.contains(" more to go")
}

/// A new status for an object.
pub(crate) struct Status {
    /// The fields to write under `status`.
    pub fields: Value,
    /// The events to emit, with their messages, if this status replaces the stored one.
    pub events: Vec<(EventKind, String)>,
}

impl Status {
    /// Returns the status of a KubeletConfig or a ContainerRuntimeConfig. Its one condition says
    /// whether a config could be generated from it.
    pub fn for_generator(object: &Value, error: Option<&str>, now: Timestamp) -> Self {
        let mut builder = StatusBuilder::new(object, now);
        match error {
            Some(error) => builder.set("Failure", true, "", &format!("Error: {error}")),
            None => builder.set("Success", true, "", "Success"),
        }
        let generation = lenient::metadata(object).generation;
        builder.finish(json!({"observedGeneration": generation}))
    }

    /// Returns true if the object has all of these fields already, so that no write is needed.
    pub fn is_stored_in(&self, object: &Value) -> bool {
        let mut fields = self.fields.as_object().into_iter().flatten();
        fields.all(|(key, value)| lenient::status_field(object, key) == value)
    }
}

/// Builds the conditions of a new status, and the events for those that have changed.
pub(super) struct StatusBuilder<'a> {
    stored: StoredConditions<'a>,
    now: Timestamp,
    conditions: Vec<Value>,
    events: Vec<(EventKind, String)>,
}

impl<'a> StatusBuilder<'a> {
    /// Starts a status that is to replace the one in `object`.
    pub fn new(object: &'a Value, now: Timestamp) -> Self {
        Self {
            stored: lenient::status(object),
            now,
            conditions: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Returns true if the condition is true in the stored status.
    pub fn was_true(&self, kind: &str) -> bool {
        self.stored.is_true(kind)
    }

    /// Adds a condition.
    pub fn set(&mut self, kind: &str, is_true: bool, reason: &str, message: &str) {
        let status = if is_true { "True" } else { "False" };
        let unchanged = self
            .stored
            .get(kind)
            .filter(|stored| stored.status == status);
        let since = match unchanged.and_then(|stored| stored.last_transition_time) {
            Some(time) => time.to_owned(),
            None => format!("{:.0}", self.now),
        };
        self.conditions.push(json!({
            "type": kind,
            "status": status,
            "lastTransitionTime": since,
            "reason": reason,
            "message": truncate(message, MAX_MESSAGE_BYTES),
        }));
    }

    /// Sets `observedGeneration` on every condition that has been added.
    pub fn set_observed_generation(&mut self, generation: Option<i64>) {
        for condition in &mut self.conditions {
            condition["observedGeneration"] = generation.into();
        }
    }

    pub fn emit(&mut self, event: EventKind, message: &str) {
        self.events.push((event, message.to_owned()));
    }

    /// Returns the status: these fields, and the conditions.
    pub fn finish(self, mut fields: Value) -> Status {
        fields["conditions"] = self.conditions.into();
        Status {
            fields,
            events: self.events,
        }
    }
}

/// What a controller has written into a pool's status, in either dialect.
pub(crate) struct StoredStatus<'a> {
    /// The message that says what the pool is waiting for, or that it is finished.
    pub message: Option<&'a str>,
    pub is_degraded: bool,
    /// The pool's configs do not become its target.
    pub is_render_failing: bool,
}

impl<'a> StoredStatus<'a> {
    /// Reads the status of a pool. A `DynamicObject`'s `data` will do, since it holds the status.
    pub fn from_pool(pool: &'a Value) -> Self {
        let conditions: StoredConditions<'a> = lenient::status(pool);
        let message = ["Ready", "Updating", "Updated"]
            .into_iter()
            .filter_map(|kind| conditions.get(kind))
            .map(|condition| condition.message)
            .find(|message| !message.is_empty());
        let degraded_reason = conditions.get("Degraded").map(|condition| condition.reason);
        Self {
            message,
            is_degraded: conditions.is_true("Degraded"),
            is_render_failing: conditions.is_true("RenderDegraded")
                || degraded_reason == Some("RenderFailed"),
        }
    }

    /// Returns the message, with the rollout's progress as `summary` has it. The controller writes a
    /// pool's status a moment after its target revision and its nodes have changed.
    pub fn current_message(&self, summary: &Summary) -> Option<String> {
        let message = self.message?;
        let current = progress_clause(summary);
        let mut clauses = Vec::from_iter(current.split("; "));
        let (stored_progress, others): (Vec<&str>, Vec<&str>) = message
            .split("; ")
            .partition(|clause| is_about_progress(clause));
        let current_progress = clauses.iter().filter(|clause| is_about_progress(clause));
        if current_progress.eq(&stored_progress) {
            return Some(message.to_owned());
        }
        for clause in others {
            if !clauses.contains(&clause) {
                clauses.push(clause);
            }
        }
        Some(clauses.join("; "))
    }

    /// Returns what blocks the node's drain. This is taken from the message, because only the
    /// controller sees the replies to its evictions.
    pub fn drain_blocker(&self, node: &str) -> Option<String> {
        let prefix = format!("the drain of node {node} ");
        let (_, rest) = self.message?.split_once(&prefix)?;
        let blocker = rest.split("; ").next()?;
        Some(format!("the drain {blocker}"))
    }
}

/// The conditions in a stored status.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredConditions<'a> {
    #[serde(borrow, deserialize_with = "valid_items")]
    conditions: Vec<StoredCondition<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredCondition<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(deserialize_with = "or_default")]
    status: &'a str,
    #[serde(deserialize_with = "or_default")]
    reason: &'a str,
    #[serde(deserialize_with = "or_default")]
    message: &'a str,
    #[serde(borrow, deserialize_with = "or_default")]
    last_transition_time: Option<&'a str>,
}

impl<'a> StoredConditions<'a> {
    fn get(&self, kind: &str) -> Option<&StoredCondition<'a>> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }

    fn is_true(&self, kind: &str) -> bool {
        self.get(kind)
            .is_some_and(|condition| condition.status == "True")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_message_gets_the_present_progress_and_keeps_what_only_the_controller_knows() {
        for (stored, target, waiting, expected) in [
            ("all nodes run a; held", "a", "", "all nodes run a; held"),
            ("all nodes run a; held", "b", "", "all nodes run b; held"),
            ("all nodes run a", "b", "2 more to go", "2 more to go"),
            ("all nodes run a", "b", "it is paused", "it is paused"),
            ("waiting for node x", "b", "", "all nodes run b"),
            (
                "x is blocked; waiting for node x; 1 more to go",
                "b",
                "waiting for node x",
                "waiting for node x; x is blocked",
            ),
        ] {
            let pool = json!({"status": {"conditions": [{"type": "Updated", "message": stored}]}});
            let summary = Summary {
                target: Some(target.to_owned()),
                waiting: waiting.to_owned(),
                ..Summary::default()
            };
            let message = StoredStatus::from_pool(&pool).current_message(&summary);
            assert_eq!(message.unwrap(), expected);
        }
    }
}
