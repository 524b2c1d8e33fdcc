//! Events for objects that do not fit together, such as a config that no pool selects.
//!
//! In a cluster, objects arrive in any order. So a finding gets its event only once it has lasted a moment.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::POLICY;
use crate::controller::objects::Objects;
use crate::controller::watches;
use crate::k8s::events::EventQueue;
use crate::manifests::loaded::LoadedManifests;
use crate::model::Diagnostic;

const GRACE: Duration = Duration::from_secs(3);

/// Each finding with when its event is due. That is None once the event has been sent.
#[derive(Default)]
pub(crate) struct Findings(BTreeMap<Finding, Option<Instant>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    kind: &'static str,
    name: String,
    uid: String,
    reason: &'static str,
    message: String,
}

impl Findings {
    pub fn take_in(&mut self, inventory: &LoadedManifests, objects: &Objects) {
        let mut earlier = std::mem::take(&mut self.0);
        let mut add = |diagnostic: Diagnostic, reason| {
            if let Some(finding) = Finding::of(&diagnostic, reason, objects) {
                let due = earlier
                    .remove(&finding)
                    .unwrap_or_else(|| Some(Instant::now() + GRACE));
                self.0.insert(finding, due);
            }
        };
        for diagnostic in inventory.unattached() {
            let is_policy = diagnostic
                .places
                .first()
                .is_some_and(|place| place.kind == POLICY.name);
            add(
                diagnostic,
                if is_policy {
                    "NoSuchPool"
                } else {
                    "NotSelected"
                },
            );
        }
        for diagnostic in inventory.hosts_without_a_pool() {
            add(diagnostic, "NoSuchPool");
        }
        for diagnostic in inventory.access_conflicts() {
            add(diagnostic, "AccessConflict");
        }
    }

    pub fn send_due(&mut self, objects: &Objects, events: &mut EventQueue) {
        for (finding, due) in &mut self.0 {
            if due.take_if(|due| *due <= Instant::now()).is_some()
                && let Some(kind) =
                    watches::kinds(objects.dialect).find(|kind| kind.name == finding.kind)
            {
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

impl Finding {
    fn of(diagnostic: &Diagnostic, reason: &'static str, objects: &Objects) -> Option<Self> {
        let place = diagnostic.places.first()?;
        let kind = watches::kinds(objects.dialect).find(|kind| kind.name == place.kind)?;
        Some(Self {
            kind: kind.name,
            name: place.name.clone(),
            uid: objects.get(kind, &place.name)?.uid().to_owned(),
            reason,
            message: format!("{}; {}", diagnostic.message(), diagnostic.help()),
        })
    }
}
