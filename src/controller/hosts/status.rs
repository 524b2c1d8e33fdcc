//! Writes each Host's status: its error, its node's overlay, and what `shown` decides.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{HostReconciler, MAX_WRITES_PER_PASS, TrackedHost, shown};
use crate::api::HOST;
use crate::controller::objects::Objects;
use crate::controller::writes::Write;
use crate::lifecycle::stage::{HostFacts, HostStage};
use crate::model::Manifests;
use crate::rollout::Fleet;

const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(100);
const LAST_RETRY: SignedDuration = SignedDuration::from_mins(5);

/// What has been decided, and tried, about one Host's status.
#[derive(Default)]
pub(super) struct StatusWrites {
    stage: Option<HostStage>,
    last_attempt: Option<Attempt>,
}

/// An older CRD drops fields with no error, so the writes to one version of a Host slow down.
struct Attempt {
    version: u64,
    at: Timestamp,
    pause: SignedDuration,
}

impl StatusWrites {
    /// Returns true, and counts an attempt, if this version of the Host may be written now.
    fn begin_attempt(&mut self, version: u64, now: Timestamp) -> bool {
        let pause = match &self.last_attempt {
            Some(last) if last.version != version => FIRST_RETRY,
            Some(last) if now.duration_since(last.at) < last.pause => return false,
            Some(last) => LAST_RETRY.min(last.pause * 2),
            None => FIRST_RETRY,
        };
        self.last_attempt = Some(Attempt {
            version,
            at: now,
            pause,
        });
        true
    }
}

impl HostReconciler {
    /// Returns a write for the first few Hosts whose status is out of date.
    pub fn status_writes(
        &mut self,
        manifests: &Manifests,
        objects: &Objects,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Vec<Write> {
        let hosts = self.hosts.values_mut();
        let writes = hosts.filter_map(|host| host.status_write(manifests, objects, fleet, now));
        writes.take(MAX_WRITES_PER_PASS).collect()
    }

    /// Returns each Host's pool, and its stage at the last `status_writes`.
    pub fn stages(&self) -> impl Iterator<Item = (&str, HostStage)> {
        let hosts = self.hosts.values().filter(|tracked| !tracked.is_deleted);
        hosts.filter_map(|tracked| Some((tracked.host.pool.as_str(), tracked.status_writes.stage?)))
    }
}

impl TrackedHost {
    fn status_write(
        &mut self,
        manifests: &Manifests,
        objects: &Objects,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Option<Write> {
        let name = self.host.name();
        let stored = objects.get(&HOST, name)?;
        let stored_status = stored.status.host.as_ref()?;
        let node = fleet.node(name);
        let overlay = node.and(self.status.as_ref());
        let mut error = self.error.clone().or_else(|| self.skew_error(objects));
        if node.is_none() {
            error = error.or(self.missing_disk_key.clone());
        }
        let facts = HostFacts {
            error: error.as_deref(),
            ..HostFacts::in_cluster(&self.host, manifests, &stored_status.state, node)
        };
        let (stage, shown) = shown::decide(&facts, fleet, now);
        self.status_writes.stage = Some(stage);

        let is_current = stored.status.error == error
            && stored.status.overlay.as_ref() == overlay
            && stored_status.shown == shown;
        if is_current || !self.status_writes.begin_attempt(stored.version, now) {
            return None;
        }
        let mut status = json!(shown);
        status["fault"] = json!(error);
        status["part"] = json!(overlay);
        let mut write = Write::patch_status(stored, status);
        if shown.stage != stored_status.shown.stage
            && let Some((kind, message)) = shown::event(stage, &shown)
        {
            write.add_event(&HOST, name, kind, message);
        }
        Some(write)
    }
}
