//! Tracks which watches are failing, for the log and for `/readyz`.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::runtime::watcher::Event;
use tokio::time::Instant;

use super::watches::WatchResult;
use crate::sys::warn_once::WarnOnce;

/// With permission to list but not to watch, a watch fails right after each list. So a failure
/// within this time of a list is part of the same outage, and is not logged again.
const RECOVERY_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct WatchHealth {
    /// The current outages, by what is watched.
    outages: BTreeMap<String, Outage>,
}

#[derive(Default)]
struct Outage {
    warning: WarnOnce,
    /// When the watch listed again, if it has not failed since.
    listed: Option<Instant>,
}

impl WatchHealth {
    /// Records one result of the watch of `subject`. Returns the event, or None for an error.
    pub fn record<K>(&mut self, subject: &str, result: WatchResult<K>) -> Option<Event<K>> {
        match result {
            Ok(event) => {
                if matches!(event, Event::InitDone)
                    && let Some(outage) = self.outages.get_mut(subject)
                {
                    outage.listed.get_or_insert_with(Instant::now);
                }
                Some(event)
            }
            Err(error) => {
                let outage = self.outages.entry(subject.to_owned()).or_default();
                outage.listed = None;
                let message = format!("cannot watch {subject}: {error}");
                outage.warning.warn(message);
                None
            }
        }
    }

    /// Ends the outages of the watches that have recovered, and logs each.
    pub fn clear_recovered(&mut self) {
        self.outages.retain(|subject, outage| {
            let has_recovered = outage
                .listed
                .is_some_and(|listed| listed.elapsed() >= RECOVERY_TIME);
            if has_recovered {
                tracing::info!("{subject} can be watched again");
            }
            !has_recovered
        });
    }

    /// Returns true if some watch has not listed since its last failure.
    pub fn has_outage(&self) -> bool {
        self.outages.values().any(|outage| outage.listed.is_none())
    }
}
