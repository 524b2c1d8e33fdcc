//! Every route, of the boot ports and of the admin port.
//!
//! Ignition retries a 5xx for ever and gives up on a 4xx. It takes an empty 200 for "no config" and
//! boots bare, and it loses its headers on a redirect; so neither is ever an answer to it.

pub(crate) mod agent_binary;
mod assets;
pub(crate) mod config;
mod fleet_lock;
mod netboot;
pub(crate) mod report;

use std::sync::Arc;

use axum::extract::{self, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use jiff::Timestamp;

use super::auth::Gatekeeper;
use super::{State, metrics, page};
use crate::boot::fleet_lock::{GIVE_BACK, TAKE};
use crate::http::admin;
use crate::http::listener::Peer;

/// A status, and the line that says why.
pub(super) type Refusal = (StatusCode, String);

/// Among a request's extensions: the scheme of the port that it came by.
#[derive(Clone, Copy)]
pub(super) struct Scheme(pub &'static str);

pub(super) fn boot(state: Arc<State>, scheme: &'static str) -> Router {
    let public = probes()
        .route("/boot.ipxe", get(netboot::entry))
        .route("/assets/{*name}", get(assets::answer))
        .route("/agent/{*architecture}", get(agent_binary::answer))
        .with_state(state.clone());
    let guarded = Router::new()
        .route("/config/{*pool}", get(config::answer))
        .route("/converge/{*pool}", get(config::converge))
        .route("/ipxe", get(netboot::script))
        .route("/installer/{*pool}", get(netboot::first_config))
        .route("/pointer/{*pool}", get(netboot::first_config))
        .route("/report", post(report::answer))
        .route(TAKE, post(fleet_lock::answer))
        .route(GIVE_BACK, post(fleet_lock::answer))
        .with_state(Gatekeeper::new(state));
    let routes = public.merge(guarded);
    routes
        .method_not_allowed_fallback(no_route)
        .fallback(no_route)
        .layer(Extension(Scheme(scheme)))
}

pub(super) fn admin(state: Arc<State>) -> Router {
    let scrape = async |extract::State(state): extract::State<Arc<State>>| {
        admin::metrics(&metrics::registry(&state))
    };
    probes()
        .route("/metrics", get(scrape))
        .route("/", get(page::answer))
        .route("/fleet.json", get(page::answer))
        .with_state(state)
}

fn probes() -> Router<Arc<State>> {
    Router::new()
        .route("/healthz", get(readiness))
        .route("/readyz", get(readiness))
        .route("/livez", get(async || StatusCode::OK))
}

/// A status with one line that says why.
pub(super) fn refusal(status: StatusCode, reason: &str) -> Response {
    let mut response = (status, format!("{reason}\n")).into_response();
    let headers = response.headers_mut();
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    if status == StatusCode::SERVICE_UNAVAILABLE {
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

pub(super) fn bad(reason: &str) -> Refusal {
    (StatusCode::BAD_REQUEST, reason.to_owned())
}

pub(super) fn unavailable(reason: &str) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, reason.to_owned())
}

/// For a text that is made for one request, and may hold a token.
pub(super) fn reply(
    request: &Parts,
    pool: Option<&str>,
    kind: &'static str,
    text: Result<String, Refusal>,
) -> Response {
    let response = match text {
        Ok(text) => (
            [
                (header::CONTENT_TYPE, kind),
                (header::CACHE_CONTROL, "no-store"),
            ],
            text,
        )
            .into_response(),
        Err((status, reason)) => refusal(status, &reason),
    };
    logged(request, pool, response)
}

/// Without the query, which may hold a token.
pub(super) fn logged(request: &Parts, pool: Option<&str>, response: Response) -> Response {
    let peer = request
        .extensions
        .get()
        .map(|Peer(peer)| tracing::field::display(peer));
    let path = config::shortened(request.uri.path());
    let status = response.status().as_u16();
    tracing::info!(
        peer,
        path,
        pool = pool.map(config::shortened),
        status,
        "request"
    );
    response
}

/// The values of this name in the query.
pub(super) fn parameters<'a>(request: &'a Parts, name: &'a str) -> impl Iterator<Item = String> {
    let pairs = request.uri.query().unwrap_or_default().split('&');
    let values = pairs.filter_map(move |pair| pair.strip_prefix(name)?.strip_prefix('='));
    values.map(|value| {
        percent_encoding::percent_decode_str(value)
            .decode_utf8_lossy()
            .into_owned()
    })
}

/// The first of them, unless it is empty.
pub(super) fn parameter(request: &Parts, name: &str) -> Option<String> {
    parameters(request, name)
        .next()
        .filter(|value| !value.is_empty())
}

async fn readiness(extract::State(state): extract::State<Arc<State>>) -> Response {
    let expires = state.identity.expires();
    let reason = if state.shutdown.has_begun() {
        "the server is shutting down".to_owned()
    } else if expires < Timestamp::now() {
        format!("the certificate expired on {expires}")
    } else if state.catalog.load().is_none() {
        "the source has not been read yet".to_owned()
    } else {
        return StatusCode::OK.into_response();
    };
    refusal(StatusCode::SERVICE_UNAVAILABLE, &reason)
}

async fn no_route(request: Request) -> Response {
    let response = match *request.method() {
        _ if ["/report", TAKE, GIVE_BACK].contains(&request.uri().path()) => (
            [(header::ALLOW, "POST")],
            refusal(StatusCode::METHOD_NOT_ALLOWED, "this path takes only POST"),
        )
            .into_response(),
        Method::GET | Method::HEAD => refusal(
            StatusCode::NOT_FOUND,
            "no such path; configs are at /config/POOL",
        ),
        _ => (
            [(header::ALLOW, "GET, HEAD")],
            refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                "only GET and HEAD are served",
            ),
        )
            .into_response(),
    };
    let peer = request
        .extensions()
        .get()
        .map(|Peer(peer)| tracing::field::display(peer));
    let method = request.method();
    let path = config::shortened(request.uri().path());
    let status = response.status().as_u16();
    // Some load balancers probe the root.
    if path == "/" {
        tracing::debug!(peer, %method, path, status, "request");
    } else {
        tracing::info!(peer, %method, path, status, "request");
    }
    response
}
