//! The admin port, which operators and Prometheus reach and machines do not.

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

pub(crate) const CONNECTIONS: usize = 16;

/// A port that was asked for must be had. Without the default one, the work itself can still be done.
pub(crate) fn bind(asked: Option<Address>, default_port: u16) -> Result<Option<TcpListener>> {
    match asked {
        Some(address) => address.bind().map(Some),
        None => {
            let bound = Address::One(([127, 0, 0, 1], default_port).into()).bind();
            Ok(bound
                .inspect_err(|error| {
                    tracing::warn!("{error}; there are no metrics unless --admin-listen is given")
                })
                .ok())
        }
    }
}

/// Serves until the process ends.
pub(crate) fn spawn(socket: TcpListener, routes: Router) -> Result<()> {
    tracing::info!("listening on admin port {}", socket.local_addr()?);
    let patience = Duration::from_secs(10);
    let limits = Limits {
        connections: CONNECTIONS,
        request: patience,
        idle: 12 * patience,
        stall: patience,
    };
    tokio::spawn(
        Listener {
            socket,
            tls: None,
            routes,
            limits,
            counters: Counters::default(),
        }
        .run(Shutdown::default()),
    );
    Ok(())
}

/// For a process that is alive for as long as it answers.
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

pub(crate) fn metrics(registry: &Registry) -> Response {
    let mut page = String::new();
    text::encode(&mut page, registry).expect("writing to a string does not fail");
    (
        [(
            CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        page,
    )
        .into_response()
}
