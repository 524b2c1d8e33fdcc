//! Which of the leader's watches are failing, for the log and for `/readyz`.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::runtime::watcher::Event;
use tokio::time::Instant;

/// A watch that may list but not watch fails right after each list. So a failure within this time of a list
/// is part of the same outage, and is not logged again.
const SETTLING: Duration = Duration::from_secs(2);

/// The outages, by what is watched.
#[derive(Default)]
pub(super) struct WatchHealth(BTreeMap<String, Outage>);

struct Outage {
    reason: String,
    /// When the watch has listed again, if it has not failed since.
    listed: Option<Instant>,
}

impl WatchHealth {
    /// Logs an error unless it is the same as the last of this outage. Returns the event if there is one.
    pub fn note<K>(&mut self, subject: &str, event: Result<Event<K>, String>) -> Option<Event<K>> {
        match event {
            Ok(event) => {
                if let (Event::InitDone, Some(outage)) = (&event, self.0.get_mut(subject)) {
                    outage.listed.get_or_insert_with(Instant::now);
                }
                Some(event)
            }
            Err(reason) => {
                if self.0.get(subject).is_none_or(|outage| outage.reason != reason) {
                    tracing::warn!("cannot watch {subject}: {reason}");
                }
                self.0.insert(subject.to_owned(), Outage { reason, listed: None });
                None
            }
        }
    }

    /// Ends the outages that are over, and says whether every watch has listed since its last failure.
    pub fn is_healthy(&mut self) -> bool {
        self.0.retain(|subject, outage| {
            let is_over = outage.listed.is_some_and(|listed| listed.elapsed() >= SETTLING);
            if is_over {
                tracing::info!("{subject} can be watched again");
            }
            !is_over
        });
        self.0.values().all(|outage| outage.listed.is_some())
    }
}
