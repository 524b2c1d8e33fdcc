//! The controller's admin port: `/healthz`, `/readyz` and `/metrics`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::http::admin;

/// How long after the API server last answered the controller still counts as ready.
const CONTACT_TIMEOUT: Duration = Duration::from_secs(10);
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

/// Requests for the leader's metrics. The leader collects them only when asked.
pub(super) type Scrapes = mpsc::Receiver<oneshot::Sender<Registry>>;

/// The state that the admin port reports. The election and the leader's loop update it.
pub(super) struct Admin {
    pub is_leader: AtomicBool,
    /// The leader has listed everything that it watches.
    pub has_synced: AtomicBool,
    /// One of the leader's watches is failing, so what the leader knows may be old.
    pub has_failing_watch: AtomicBool,
    last_contact: Mutex<Option<Instant>>,
    scrapes: mpsc::Sender<oneshot::Sender<Registry>>,
}

impl Admin {
    /// Starts serving on `port`, if there is one.
    pub fn start(port: Option<TcpListener>) -> Result<(Arc<Self>, Scrapes)> {
        let (scrapes, receiver) = mpsc::channel(admin::CONNECTIONS);
        let state = Arc::new(Self {
            is_leader: AtomicBool::new(false),
            has_synced: AtomicBool::new(false),
            has_failing_watch: AtomicBool::new(false),
            last_contact: Mutex::new(None),
            scrapes,
        });
        if let Some(socket) = port {
            let routes = admin::probes(get(get_readiness), get(get_metrics));
            admin::spawn(socket, routes.with_state(state.clone()))?;
        }
        Ok((state, receiver))
    }

    /// Notes that the API server has just answered a request for the Leases.
    pub fn record_contact(&self) {
        *self.last_contact() = Some(Instant::now());
    }

    fn last_contact(&self) -> MutexGuard<'_, Option<Instant>> {
        self.last_contact
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn why_not_ready(&self) -> Option<&'static str> {
        let last_contact = *self.last_contact();
        if last_contact.is_none_or(|contact| contact.elapsed() > CONTACT_TIMEOUT) {
            return Some("the lease cannot be reached\n");
        }
        // A standby is ready too, or a rolling update of the controller could never finish.
        if !self.is_leader.load(Relaxed) {
            return None;
        }
        if !self.has_synced.load(Relaxed) {
            return Some("the cluster has not been read yet\n");
        }
        if self.has_failing_watch.load(Relaxed) {
            return Some("a watch is failing; the log says which\n");
        }
        None
    }

    /// Asks the leader's loop for its metrics. Returns None if it does not answer in time.
    async fn scrape_leader(&self) -> Option<Registry> {
        let (reply, answer) = oneshot::channel();
        self.scrapes.try_send(reply).ok()?;
        timeout(SCRAPE_TIMEOUT, answer).await.ok()?.ok()
    }
}

async fn get_readiness(State(state): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    match state.why_not_ready() {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
        None => (StatusCode::OK, ""),
    }
}

async fn get_metrics(State(state): State<Arc<Admin>>) -> Response {
    let is_leader = state.is_leader.load(Relaxed);
    let mut registry = if is_leader {
        state.scrape_leader().await.unwrap_or_default()
    } else {
        Registry::default()
    };
    registry.register(
        "pilotlight_leader",
        "1 while this controller holds the lease",
        ConstGauge::new(i64::from(is_leader)),
    );
    admin::metrics(&registry)
}
