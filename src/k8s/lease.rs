//! One Lease, as a lock.
//!
//! A rival takes a Lease once it has seen it unchanged for its whole duration, by the rival's own clock.

use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::calls::Call;
use crate::k8s::ApiError;

pub(crate) const DURATION: Duration = Duration::from_secs(15);

pub(crate) struct Lease {
    client: Client,
    namespace: String,
    name: &'static str,
    identity: String,
    /// The object as last read or written, and when that version was first seen.
    seen: Option<(Value, Instant)>,
}

/// What a read of the Lease has shown.
pub(crate) enum Reading {
    HeldBy(String),
    /// The Lease is ours already, or can be taken. It has the stored object, if there is one.
    Available(Option<Value>),
}

impl Lease {
    pub fn new(client: &Client, namespace: &str, name: &'static str, identity: String) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            name,
            identity,
            seen: None,
        }
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn was_ours(&self) -> bool {
        self.seen
            .as_ref()
            .is_some_and(|(lease, _)| lease["spec"]["holderIdentity"] == *self.identity)
    }

    pub async fn read(&mut self) -> Result<Reading, ApiError> {
        let stored = match Call::get(self.url()).send::<Value>(&self.client).await {
            Err(failure) if failure.is_not_found() => None,
            other => Some(other?),
        };
        // A lease that was deleted under its holder is waited out like any other.
        let (last, since) = match (self.seen.take(), &stored) {
            (Some((last, since)), Some(stored)) if last["spec"] == stored["spec"] => (last, since),
            (Some(seen), None) => seen,
            (_, stored) => (stored.clone().unwrap_or_default(), Instant::now()),
        };
        let holder = last["spec"]["holderIdentity"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let duration = last["spec"]["leaseDurationSeconds"]
            .as_u64()
            .map_or(DURATION, Duration::from_secs);
        self.seen = Some((last, since));
        if !holder.is_empty() && holder != self.identity && since.elapsed() < duration {
            return Ok(Reading::HeldBy(holder));
        }
        Ok(Reading::Available(stored))
    }

    /// Takes or renews the lease, or else says who has it.
    pub async fn try_to_take(&mut self) -> Result<Option<String>, ApiError> {
        let stored = match self.read().await? {
            Reading::HeldBy(holder) => return Ok(Some(holder)),
            Reading::Available(stored) => stored,
        };
        let exists = stored.is_some();
        let mut lease = stored.unwrap_or_else(
            || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.name}}),
        );
        let spec = &mut lease["spec"];
        let now = format!("{:.6}", Timestamp::now());
        if spec["holderIdentity"] != *self.identity {
            spec["leaseTransitions"] = spec["leaseTransitions"]
                .as_i64()
                .map_or(0, |count| count + 1)
                .into();
            spec["holderIdentity"] = self.identity.as_str().into();
            spec["acquireTime"] = now.as_str().into();
        }
        spec["leaseDurationSeconds"] = DURATION.as_secs().into();
        spec["renewTime"] = now.into();
        let call = if exists {
            Call::replace(self.url(), lease)
        } else {
            Call::create(self.collection(), lease)
        };
        self.seen = Some((call.send(&self.client).await?, Instant::now()));
        Ok(None)
    }

    /// Lets another take the lease at once, if it is ours.
    pub async fn release(&mut self) -> Result<(), ApiError> {
        // A renewal that was cut off may have landed, so the Lease is read again.
        let mut lease: Value = match Call::get(self.url()).send(&self.client).await {
            Err(failure) if failure.is_not_found() => return Ok(()),
            other => other?,
        };
        if lease["spec"]["holderIdentity"] == *self.identity {
            lease["spec"]["holderIdentity"] = "".into();
            self.seen = Some((
                Call::replace(self.url(), lease).send(&self.client).await?,
                Instant::now(),
            ));
        }
        Ok(())
    }

    fn collection(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            self.namespace
        )
    }

    fn url(&self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }
}
