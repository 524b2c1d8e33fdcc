//! The admin port, which serves metrics and health probes. Operators and Prometheus reach it, and
//! machines do not.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::address::Address;
use super::listener::{Counters, Limits, Listener};
use crate::sys::shutdown::Shutdown;

/// The most connections that the admin port has open at once.
pub(crate) const CONNECTIONS: usize = 16;

const LIMITS: Limits = Limits {
    connections: CONNECTIONS,
    request: Duration::from_secs(10),
    idle: Duration::from_secs(120),
    stall: Duration::from_secs(10),
};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Binds the `requested` address, or else `default_port` on loopback.
///
/// Only a failure with the requested address is an error. The process can do its work without an
/// admin port, so if the default port is taken this warns and returns None.
pub(crate) fn bind(requested: Option<Address>, default_port: u16) -> Result<Option<TcpListener>> {
    if let Some(address) = requested {
        return address.bind().map(Some);
    }
    match Address::One(([127, 0, 0, 1], default_port).into()).bind() {
        Ok(socket) => Ok(Some(socket)),
        Err(error) => {
            tracing::warn!("{error}; there are no metrics unless --admin-listen is given");
            Ok(None)
        }
    }
}

/// Serves `routes` in the background until the process ends.
pub(crate) fn spawn(socket: TcpListener, routes: Router) -> Result<()> {
    tracing::info!("listening on admin port {}", socket.local_addr()?);
    let listener = Listener {
        socket,
        tls: None,
        routes,
        limits: LIMITS,
        counters: Counters::default(),
    };
    tokio::spawn(listener.run(Shutdown::default()));
    Ok(())
}

/// The admin routes of a process that counts as healthy for as long as it answers.
pub(crate) fn probes<S: Clone + Send + Sync + 'static>(
    readiness: MethodRouter<S>,
    metrics: MethodRouter<S>,
) -> Router<S> {
    let alive = get(async || StatusCode::OK);
    Router::new()
        .route("/healthz", alive.clone())
        .route("/livez", alive)
        .route("/readyz", readiness)
        .route("/metrics", metrics)
}

/// The response to a scrape of `/metrics`.
pub(crate) fn metrics(registry: &Registry) -> Response {
    let mut page = String::new();
    text::encode(&mut page, registry).expect("writing to a string does not fail");
    ([(CONTENT_TYPE, OPENMETRICS)], page).into_response()
}
