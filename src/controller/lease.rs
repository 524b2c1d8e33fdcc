//! Leader election by a Lease.
//!
//! A rival takes the lease once it has seen it unchanged for its whole duration, by the rival's own
//! clock. The leader stops well before that, so two never act at once, however the clocks are set.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::admin::Admin;
use crate::api::stored::LEASE as NAME;
use crate::source::calls::{Call, Failure};

const DURATION: Duration = Duration::from_secs(15);
const RENEWAL_DEADLINE: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Lease {
    client: Client,
    admin: Arc<Admin>,
    identity: String,
    /// The object as last read or written, and when that version was first seen.
    seen: Option<(Value, Instant)>,
    /// When the last successful renewal was sent.
    renewed: Instant,
}

impl Lease {
    pub fn new(client: Client, admin: Arc<Admin>) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        // In a pod, the host's name and the process id repeat after a restart.
        let identity = format!("{host}_{}_{:x}", std::process::id(), Timestamp::now().as_microsecond());
        Self { client, admin, identity, seen: None, renewed: Instant::now() }
    }

    pub async fn acquire(&mut self) {
        let mut said = String::new();
        loop {
            let obstacle = match self.try_to_take().await {
                Ok(None) => break,
                Ok(Some(holder)) => format!("{holder} leads"),
                Err(failure) => {
                    format!("the lease {}/{NAME} cannot be had: {failure}", self.client.default_namespace())
                }
            };
            if obstacle != said {
                tracing::info!("standing by: {obstacle}");
                said = obstacle;
            }
            sleep(RETRY).await;
        }
        self.admin.is_informed.store(false, Relaxed);
        self.admin.is_leader.store(true, Relaxed);
        tracing::info!("leading as {}", self.identity);
    }

    /// Returns when the lease is lost, or can no longer be known to be ours.
    pub async fn hold(&mut self) {
        let mut pause = RENEWAL_INTERVAL;
        let reason = loop {
            let deadline = self.renewed + RENEWAL_DEADLINE;
            let renewal = async {
                sleep(pause).await;
                self.try_to_take().await
            };
            pause = tokio::select! {
                biased;
                () = sleep_until(deadline) => break "it could not be renewed in time".to_owned(),
                outcome = renewal => match outcome {
                    Ok(None) => RENEWAL_INTERVAL,
                    Ok(Some(holder)) => break format!("{holder} has it"),
                    Err(_) => RETRY,
                },
            };
        };
        self.admin.is_leader.store(false, Relaxed);
        tracing::warn!("no longer acting, since the lease is lost: {reason}");
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        if !self.admin.is_leader.swap(false, Relaxed) {
            return;
        }
        let release = async {
            // A renewal that was cut off may have landed.
            let mut lease: Value = Call::get(self.url()).send(&self.client).await?;
            if lease["spec"]["holderIdentity"] == *self.identity {
                lease["spec"]["holderIdentity"] = "".into();
                Call::replace(self.url(), lease).send::<Value>(&self.client).await?;
            }
            Ok::<_, Failure>(())
        };
        match timeout(3 * RETRY, release).await {
            Ok(Ok(())) => tracing::info!("released the lease"),
            _ => tracing::warn!("the lease could not be released, and runs out within {} s", DURATION.as_secs()),
        }
    }

    /// Takes or renews the lease, or else says who has it.
    async fn try_to_take(&mut self) -> Result<Option<String>, Failure> {
        let sent = Instant::now();
        let stored = match Call::get(self.url()).send::<Value>(&self.client).await {
            Err(failure) if failure.is_missing() => None,
            other => Some(other?),
        };
        let mut lease = stored.clone().unwrap_or_else(
            || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": NAME}}),
        );
        // A lease that was deleted under its holder is waited out like any other.
        let (last, since) = match self.seen.take() {
            Some((last, since)) if stored.is_none() || last["spec"] == lease["spec"] => (last, since),
            _ => (lease.clone(), Instant::now()),
        };
        let holder = last["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned();
        let duration = last["spec"]["leaseDurationSeconds"].as_u64().map_or(DURATION, Duration::from_secs);
        self.seen = Some((last, since));
        if !holder.is_empty() && holder != self.identity && since.elapsed() < duration {
            self.admin.note_contact();
            return Ok(Some(holder));
        }

        let (spec, now) = (&mut lease["spec"], format!("{:.6}", Timestamp::now()));
        if spec["holderIdentity"] != *self.identity {
            spec["leaseTransitions"] = spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1).into();
            (spec["holderIdentity"], spec["acquireTime"]) = (self.identity.as_str().into(), now.as_str().into());
        }
        (spec["leaseDurationSeconds"], spec["renewTime"]) = (DURATION.as_secs().into(), now.into());
        let call =
            if stored.is_some() { Call::replace(self.url(), lease) } else { Call::create(self.collection(), lease) };
        self.seen = Some((call.send(&self.client).await?, Instant::now()));
        self.renewed = sent;
        self.admin.note_contact();
        Ok(None)
    }

    fn collection(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.client.default_namespace())
    }

    fn url(&self) -> String {
        format!("{}/{NAME}", self.collection())
    }
}
