//! Events for objects that do not fit together, such as a config that no pool selects.
//!
//! In a cluster, objects arrive in any order. So a finding gets its event only once it has lasted
//! for a few seconds.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::{Kind, POLICY};
use crate::controller::objects::Objects;
use crate::controller::watches;
use crate::k8s::events::EventQueue;
use crate::manifests::loaded::LoadedManifests;
use crate::model::Diagnostic;

const GRACE_PERIOD: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Findings {
    current: BTreeMap<Finding, EventState>,
}

/// One problem with one object, as its event will state it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    kind: &'static str,
    name: String,
    uid: String,
    reason: &'static str,
    message: String,
}

enum EventState {
    DueAt(Instant),
    Sent,
}

impl Findings {
    /// Replaces the findings with those of `manifests`. One that was there before keeps its state.
    pub fn update(&mut self, manifests: &LoadedManifests, objects: &Objects) {
        let mut previous = std::mem::take(&mut self.current);
        for (reason, diagnostic) in diagnostics_with_reasons(manifests) {
            if let Some(finding) = Finding::new(&diagnostic, reason, objects) {
                let new_state = EventState::DueAt(Instant::now() + GRACE_PERIOD);
                let state = previous.remove(&finding).unwrap_or(new_state);
                self.current.insert(finding, state);
            }
        }
    }

    /// Queues an event for each finding whose grace period is over.
    pub fn report_due(&mut self, objects: &Objects, events: &mut EventQueue) {
        let now = Instant::now();
        for (finding, state) in &mut self.current {
            if !matches!(state, EventState::DueAt(due) if *due <= now) {
                continue;
            }
            *state = EventState::Sent;
            if let Some(kind) = watched_kind(finding.kind, objects) {
                events.warn_about(
                    kind,
                    &finding.name,
                    &finding.uid,
                    finding.reason,
                    &finding.message,
                );
            }
        }
    }
}

/// Lists what does not fit together, each with the reason for its event.
fn diagnostics_with_reasons(manifests: &LoadedManifests) -> Vec<(&'static str, Diagnostic)> {
    let mut all = Vec::new();
    for diagnostic in manifests.unattached() {
        let reason = match diagnostic.locations.first() {
            Some(location) if location.kind == POLICY.name => "NoSuchPool",
            _ => "NotSelected",
        };
        all.push((reason, diagnostic));
    }
    for diagnostic in manifests.hosts_without_a_pool() {
        all.push(("NoSuchPool", diagnostic));
    }
    for diagnostic in manifests.access_conflicts() {
        all.push(("AccessConflict", diagnostic));
    }
    all
}

impl Finding {
    /// Returns None if the diagnostic is not about an object in the cache.
    fn new(diagnostic: &Diagnostic, reason: &'static str, objects: &Objects) -> Option<Self> {
        let location = diagnostic.locations.first()?;
        let kind = watched_kind(location.kind, objects)?;
        let object = objects.get(kind, &location.name)?;
        Some(Self {
            kind: kind.name,
            name: location.name.clone(),
            uid: object.uid().to_owned(),
            reason,
            message: format!("{}; {}", diagnostic.message(), diagnostic.help()),
        })
    }
}

fn watched_kind(name: &str, objects: &Objects) -> Option<&'static Kind> {
    watches::kinds(objects.dialect).find(|kind| kind.name == name)
}
