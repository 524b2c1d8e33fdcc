//! Leader election. The leader holds two Leases.
//!
//! The one in `kube-system` is the same for every controller of the cluster, whatever its namespace. The one in
//! the controller's own namespace shows `doctor` and `plan` that this installation leads, and is the only one
//! that an older controller takes. The leader stops well before either runs out, so two never act at
//! once, however the clocks are set.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::admin::Admin;
use crate::api::pilotlight::stored::{CLUSTER_LEASE, LEASE};
use crate::k8s::lease::{DURATION, Lease};

const RENEWAL_DEADLINE: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Election {
    admin: Arc<Admin>,
    identity: String,
    /// It is taken first and released last.
    of_cluster: Lease,
    of_namespace: Lease,
    /// When the last successful renewal was begun.
    renewed: Instant,
}

impl Election {
    pub fn new(client: &Client, admin: Arc<Admin>) -> Self {
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        // In a pod, the host's name and the process id repeat after a restart.
        let identity = format!(
            "{host}_{}_{:x}",
            std::process::id(),
            Timestamp::now().as_microsecond()
        );
        let namespace = client.default_namespace();
        Self {
            admin,
            of_cluster: Lease::new(
                client,
                CLUSTER_LEASE.0,
                CLUSTER_LEASE.1,
                format!("{namespace}/{identity}"),
            ),
            of_namespace: Lease::new(client, namespace, LEASE, identity.clone()),
            identity,
            renewed: Instant::now(),
        }
    }

    pub async fn acquire(&mut self) {
        let mut said = String::new();
        loop {
            let mut pause = RETRY;
            let obstacle = match self.try_to_take().await {
                Ok(None) => break,
                Ok(Some(holder)) => format!("{holder} leads"),
                Err(error) => {
                    // A controller that cannot lead, such as one whose namespace is misspelt, must let another.
                    if self.of_cluster.was_ours() && self.of_cluster.release().await.is_ok() {
                        pause = 3 * RETRY;
                    }
                    format!("{error:#}")
                }
            };
            if obstacle != said {
                tracing::info!("standing by: {obstacle}");
                said = obstacle;
            }
            sleep(pause).await;
        }
        self.admin.is_informed.store(false, Relaxed);
        self.admin.is_leader.store(true, Relaxed);
        tracing::info!("leading as {}", self.identity);
    }

    /// Returns when a lease is lost, or can no longer be known to be ours.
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
        let was_leader = self.admin.is_leader.swap(false, Relaxed);
        if !was_leader && !self.of_cluster.was_ours() {
            return;
        }
        let release = async {
            self.of_namespace.release().await?;
            self.of_cluster.release().await
        };
        match timeout(3 * RETRY, release).await {
            Ok(Ok(())) => tracing::info!("released the lease"),
            _ => tracing::warn!(
                "the lease could not be released, and runs out within {} s",
                DURATION.as_secs()
            ),
        }
    }

    /// Takes or renews both leases, or else says who has one.
    async fn try_to_take(&mut self) -> Result<Option<String>> {
        let begun = Instant::now();
        let trouble = |lease: &Lease| format!("the lease {} cannot be had", lease.full_name());
        let mut holder = self
            .of_cluster
            .try_to_take()
            .await
            .with_context(|| trouble(&self.of_cluster))?;
        if holder.is_some() {
            // Reading it now lets both leases of a dead leader run out together.
            self.of_namespace
                .read()
                .await
                .with_context(|| trouble(&self.of_namespace))?;
        } else {
            holder = self
                .of_namespace
                .try_to_take()
                .await
                .with_context(|| trouble(&self.of_namespace))?;
        }
        if holder.is_none() {
            self.renewed = begun;
        }
        self.admin.note_contact();
        Ok(holder)
    }
}
