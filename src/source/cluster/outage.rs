//! Tracks whether the cluster can be read, and logs once when an outage starts and once at its end.

use tokio::time::Instant;

use crate::k8s::{ApiError, RETRY};

#[derive(Default)]
pub(super) struct Outage {
    /// When a request or a watch last failed. None while there is no outage.
    last_failure: Option<Instant>,
}

impl Outage {
    pub fn is_ongoing(&self) -> bool {
        self.last_failure.is_some()
    }

    pub fn record_failure(&mut self, error: &ApiError) {
        if !self.is_ongoing() {
            tracing::warn!(
                "cannot read the cluster, so each pool is serving its last good revision: {error}"
            );
        }
        self.last_failure = Some(Instant::now());
    }

    /// Records that a request has succeeded. That ends the outage only if the watches work too. A
    /// failing watch fails once every [`RETRY`], so twice that time without a failure shows it.
    pub fn record_success(&mut self) {
        if let Some(last_failure) = self.last_failure
            && last_failure.elapsed() > RETRY * 2
        {
            self.last_failure = None;
            tracing::info!("the cluster can be read again");
        }
    }
}
