//! A Kubernetes Lease, used as a lock.
//!
//! A contender takes a held Lease once it has seen the Lease unchanged for its whole duration. It
//! measures that time on its own clock, so the clocks of the contenders need not agree.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, Client};
use tokio::time::Instant;

use super::{ApiError, post_params, send, send_optional};

const DURATION_SECONDS: u16 = 15;
/// How long a Lease of ours lasts without a renewal.
pub(crate) const DURATION: Duration = Duration::from_secs(DURATION_SECONDS as u64);

pub(crate) struct LeaseLock {
    api: Api<Lease>,
    namespace: String,
    name: &'static str,
    identity: String,
    /// The Lease's spec as it was last read or written.
    last_spec: LeaseSpec,
    /// When `last_spec` was first seen.
    unchanged_since: Instant,
}

/// The result of trying to take or renew a Lease.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    Acquired,
    HeldBy(String),
}

impl LeaseLock {
    pub fn new(client: &Client, namespace: &str, name: &'static str, identity: String) -> Self {
        Self {
            api: Api::namespaced(client.clone(), namespace),
            namespace: namespace.to_owned(),
            name,
            identity,
            last_spec: LeaseSpec::default(),
            unchanged_since: Instant::now(),
        }
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Returns true if we held the Lease when it was last read or written.
    pub fn was_ours(&self) -> bool {
        self.is_holder(&self.last_spec)
    }

    /// Reads the Lease, and notes whether it has changed. Returns None if it does not exist.
    pub async fn observe(&mut self) -> Result<Option<Lease>, ApiError> {
        let stored = send_optional(self.api.get(self.name)).await?;
        // A Lease deleted under its holder keeps its last spec, and expires like any other.
        if let Some(lease) = &stored {
            let spec = lease.spec.clone().unwrap_or_default();
            if spec != self.last_spec {
                self.remember(spec);
            }
        }
        Ok(stored)
    }

    /// Takes or renews the Lease, unless someone else holds it.
    pub async fn try_acquire(&mut self) -> Result<Attempt, ApiError> {
        let stored = self.observe().await?;
        if let Some(holder) = self.other_holder() {
            return Ok(Attempt::HeldBy(holder.to_owned()));
        }
        let written = match stored {
            Some(mut lease) => {
                self.claim(&mut lease);
                send(self.api.replace(self.name, &post_params(), &lease)).await?
            }
            None => {
                let mut lease = Lease::default();
                lease.metadata.name = Some(self.name.to_owned());
                self.claim(&mut lease);
                send(self.api.create(&post_params(), &lease)).await?
            }
        };
        self.remember(written.spec.unwrap_or_default());
        Ok(Attempt::Acquired)
    }

    /// Clears the Lease's holder if that is us, so that a contender can take it at once.
    pub async fn release(&mut self) -> Result<(), ApiError> {
        // A renewal that was cut off may have been stored, so the Lease is read again.
        let Some(mut lease) = send_optional(self.api.get(self.name)).await? else {
            return Ok(());
        };
        let spec = lease.spec.get_or_insert_default();
        if self.is_holder(spec) {
            spec.holder_identity = Some(String::new());
            let written = send(self.api.replace(self.name, &post_params(), &lease)).await?;
            self.remember(written.spec.unwrap_or_default());
        }
        Ok(())
    }

    fn is_holder(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    /// Returns who holds the Lease, unless it is free, ours or expired.
    fn other_holder(&self) -> Option<&str> {
        let holder = self.last_spec.holder_identity.as_deref()?;
        if holder.is_empty() || holder == self.identity {
            return None;
        }
        let duration = match self.last_spec.lease_duration_seconds.map(u64::try_from) {
            Some(Ok(seconds)) => Duration::from_secs(seconds),
            _ => DURATION,
        };
        (self.unchanged_since.elapsed() < duration).then_some(holder)
    }

    /// Edits `lease` to say that we hold it as of now.
    fn claim(&self, lease: &mut Lease) {
        let spec = lease.spec.get_or_insert_default();
        let now = MicroTime(Timestamp::now());
        if !self.is_holder(spec) {
            let earlier = spec.lease_transitions;
            spec.lease_transitions = Some(earlier.map_or(0, |count| count.saturating_add(1)));
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
        }
        spec.lease_duration_seconds = Some(DURATION_SECONDS.into());
        spec.renew_time = Some(now);
    }

    fn remember(&mut self, spec: LeaseSpec) {
        self.last_spec = spec;
        self.unchanged_since = Instant::now();
    }
}
