//! The controller's probes and metrics.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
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

use crate::http::admin;

/// How long after the API server last answered the controller still counts as ready.
const CONTACT: Duration = Duration::from_secs(10);

/// The leader is asked for its metrics when someone wants them, so they cost nothing otherwise.
pub(super) type Scrapes = mpsc::Receiver<oneshot::Sender<Registry>>;

pub(super) struct Admin {
    pub is_leader: AtomicBool,
    /// The leader has read the cluster.
    pub is_informed: AtomicBool,
    /// One of the leader's watches is failing, so what it knows may be old.
    pub has_failing_watch: AtomicBool,
    last_contact: Mutex<Option<Instant>>,
    scrapes: mpsc::Sender<oneshot::Sender<Registry>>,
}

impl Admin {
    pub fn start(port: Option<TcpListener>) -> Result<(Arc<Self>, Scrapes)> {
        let (scrapes, receiver) = mpsc::channel(admin::CONNECTIONS);
        let admin = Arc::new(Self {
            is_leader: false.into(),
            is_informed: false.into(),
            has_failing_watch: false.into(),
            last_contact: None.into(),
            scrapes,
        });
        if let Some(socket) = port {
            admin::spawn(
                socket,
                admin::probes(get(readiness), get(metrics)).with_state(admin.clone()),
            )?;
        }
        Ok((admin, receiver))
    }

    pub fn note_contact(&self) {
        *self
            .last_contact
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }
}

/// A standby is ready too, or a rolling update of the controller could never finish.
async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    if admin
        .last_contact
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .is_none_or(|contact| contact.elapsed() > CONTACT)
    {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "the lease cannot be reached\n",
        )
    } else if admin.is_leader.load(Relaxed) && !admin.is_informed.load(Relaxed) {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "the cluster has not been read yet\n",
        )
    } else if admin.is_leader.load(Relaxed) && admin.has_failing_watch.load(Relaxed) {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "a watch is failing; the log says which\n",
        )
    } else {
        (StatusCode::OK, "")
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Response {
    let is_leader = admin.is_leader.load(Relaxed);
    let (reply, answer) = oneshot::channel();
    let mut registry = Registry::default();
    if is_leader && admin.scrapes.try_send(reply).is_ok() {
        registry = tokio::time::timeout(Duration::from_secs(5), answer)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
    }
    registry.register(
        "pilotlight_leader",
        "1 while this controller holds the lease",
        ConstGauge::new(i64::from(is_leader)),
    );
    admin::metrics(&registry)
}
