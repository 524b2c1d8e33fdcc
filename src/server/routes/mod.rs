//! Lists every route of the boot ports and of the admin port, and answers unknown paths.
//!
//! Ignition takes an empty 200 for "no config" and boots unconfigured, and it loses its headers on
//! a redirect. So no route ever sends it either.

pub(super) mod agent_binary;
pub(super) mod assets;
mod config;
mod fleet_lock;
mod netboot;
mod report;

#[cfg(fuzzing)]
pub(crate) use self::report::is_well_formed as is_well_formed_report;

use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router, extract};
use jiff::Timestamp;
use tracing::field::display;

use super::auth::Gatekeeper;
use super::error::HttpError;
use super::request::{Scheme, peer, truncate};
use super::{State, metrics, page};
use crate::boot::fleet_lock::{LOCK_PATH, UNLOCK_PATH};
use crate::http::admin;

const JSON: &str = "application/json";
const TEXT: &str = "text/plain";

/// The routes that machines use, on the TLS port and on the plain one.
pub(super) fn boot_routes(state: Arc<State>, scheme: Scheme) -> Router {
    let public = probe_routes()
        .route("/boot.ipxe", get(netboot::get_boot_ipxe))
        .route("/assets/{*name}", get(assets::get_asset))
        .route("/agent/{*architecture}", get(agent_binary::get_agent))
        .with_state(state.clone());
    let guarded = Router::new()
        .route("/config/{*pool}", get(config::get_config))
        .route("/converge/{*pool}", get(config::get_converge))
        .route("/ipxe", get(netboot::get_ipxe))
        .route("/installer/{*pool}", get(netboot::get_installer))
        .route("/pointer/{*pool}", get(netboot::get_pointer))
        .route("/report", post(report::post_report))
        .route(LOCK_PATH, post(fleet_lock::post_pre_reboot))
        .route(UNLOCK_PATH, post(fleet_lock::post_steady_state))
        .with_state(Gatekeeper::new(state));
    public
        .merge(guarded)
        .method_not_allowed_fallback(no_route)
        .fallback(no_route)
        .layer(Extension(scheme))
}

/// The routes that operators and Prometheus use.
pub(super) fn admin_routes(state: Arc<State>) -> Router {
    let fleet_page = Router::new()
        .route("/", get(page::get_page))
        .route("/fleet.json", get(page::get_fleet_json))
        .route("/hosts/{name}", get(page::get_host_details));
    probe_routes()
        .route("/metrics", get(get_metrics))
        .merge(page::with_security_headers(fleet_page))
        .with_state(state)
}

fn probe_routes() -> Router<Arc<State>> {
    Router::new()
        .route("/healthz", get(get_readyz))
        .route("/readyz", get(get_readyz))
        .route("/livez", get(async || StatusCode::OK))
}

async fn get_metrics(extract::State(state): extract::State<Arc<State>>) -> Response {
    let mut registry = metrics::registry(&state);
    metrics::register_hosts(&mut registry, &state).await;
    admin::metrics(&registry)
}

async fn get_readyz(extract::State(state): extract::State<Arc<State>>) -> Result<(), HttpError> {
    if state.shutdown.has_begun() {
        return Err(HttpError::unavailable("the server is shutting down"));
    }
    let expires = state.certificate.expires();
    if expires < Timestamp::now() {
        let reason = format!("the certificate expired on {expires}");
        return Err(HttpError::unavailable(reason));
    }
    if state.cache.load().is_none() {
        return Err(HttpError::unavailable("the source has not been read yet"));
    }
    Ok(())
}

/// Answers a request whose path or method has no route.
async fn no_route(request: Parts) -> Response {
    let method = &request.method;
    let response = if ["/report", LOCK_PATH, UNLOCK_PATH].contains(&request.uri.path()) {
        method_not_allowed("POST", "this path takes only POST")
    } else if method == Method::GET || method == Method::HEAD {
        HttpError::not_found("no such path; configs are at /config/POOL").into_response()
    } else {
        method_not_allowed("GET, HEAD", "only GET and HEAD are served")
    };
    let peer = peer(&request).map(display);
    let path = truncate(request.uri.path());
    let status = response.status().as_u16();
    // Some load balancers probe the root.
    if path == "/" {
        tracing::debug!(peer, %method, path, status, "request");
    } else {
        tracing::info!(peer, %method, path, status, "request");
    }
    response
}

fn method_not_allowed(allowed: &'static str, reason: &str) -> Response {
    let error = HttpError::new(StatusCode::METHOD_NOT_ALLOWED, reason);
    ([(header::ALLOW, allowed)], error).into_response()
}

/// The pool in a path of the form `/ROUTE/POOL`.
fn pool_in_path(request: &Parts) -> &str {
    let pool = request.uri.path().splitn(3, '/').nth(2);
    pool.unwrap_or_default().trim_end_matches('/')
}

/// A response that no cache may keep, since its text is for one request and may contain a token.
fn uncached(content_type: &'static str, text: Result<String, HttpError>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
    ];
    text.map(|text| (headers, text)).into_response()
}

/// Logs a request and its status. The query is left out, since it may contain a token.
fn log_request(request: &Parts, pool: Option<&str>, response: &Response) {
    tracing::info!(
        peer = peer(request).map(display),
        path = truncate(request.uri.path()),
        pool = pool.map(truncate),
        status = response.status().as_u16(),
        "request"
    );
}
