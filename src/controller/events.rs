//! Sends the reconcilers' Kubernetes events, a few at a time, and keeps their metric counters.

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::Client;

use crate::api::{Counters, Dialect};
use crate::k8s::ApiError;
use crate::k8s::events::{EventQueue, send_event};
use crate::sys::warn_once::WarnOnce;

const MAX_IN_FLIGHT: usize = 4;

pub(super) struct EventRecorder {
    /// The events that have been logged and not yet sent.
    pub queue: EventQueue,
    pub counters: Counters,
    client: Client,
    in_flight: FuturesUnordered<BoxFuture<'static, Result<(), ApiError>>>,
    warning: WarnOnce,
}

impl EventRecorder {
    pub fn new(client: &Client, dialect: Dialect) -> Self {
        Self {
            queue: EventQueue::new(dialect.protocol()),
            counters: Counters::default(),
            client: client.clone(),
            in_flight: FuturesUnordered::new(),
            warning: WarnOnce::default(),
        }
    }

    /// Starts sending as many queued events as there is room for.
    pub fn send_queued(&mut self) {
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some(event) = self.queue.pop()
        {
            let client = self.client.clone();
            let request = async move { send_event(&client, &event).await };
            self.in_flight.push(request.boxed());
        }
    }

    /// Waits for one event's request to end. Returns None at once if none is in flight.
    pub async fn finish_next(&mut self) -> Option<()> {
        match self.in_flight.next().await? {
            Ok(()) => self.warning.clear(),
            Err(error) => self.warning.warn(format!("cannot record events: {error}")),
        }
        Some(())
    }

    /// Counts one write to a pool. `result` is the metric's label: "success" or "error".
    pub fn count_pool_write(&self, pool: &str, result: &str, duration: Duration) {
        let mut labels = vec![("pool", pool.to_owned())];
        let durations = &self.counters.reconcile_seconds;
        durations
            .get_or_create(&labels)
            .observe(duration.as_secs_f64());
        labels.push(("result", result.to_owned()));
        self.counters.reconciles.get_or_create(&labels).inc();
    }
}
