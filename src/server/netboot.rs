//! `/boot.ipxe`, `/ipxe` and `/pointer/<pool>`.
//!
//! Stock iPXE and Ignition's first fetch do not know our CA. So they come by plain HTTP, and the
//! pointer gives Ignition the CA with which it fetches the config itself.

use std::sync::Arc;

use axum::extract::{self, Request};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::config::{answers, negotiate, shortened};
use super::routes::{Refusal, parameter, refusal};
use super::{State, gate};
use crate::boot::{ipxe, pointer, token};
use crate::ignition::Spec;
use crate::model::is_object_name;
use crate::net::listener::Peer;
use crate::net::pem;

/// Among a request's extensions: the scheme of the port that it came by.
#[derive(Clone, Copy)]
pub(super) struct Scheme(pub &'static str);

fn reply(
    request: &Parts,
    pool: Option<&str>,
    content_type: &'static str,
    outcome: Result<String, Refusal>,
) -> Response {
    let response = match outcome {
        // Either may hold a token.
        Ok(text) => ([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "no-store")], text).into_response(),
        Err((status, reason)) => refusal(status, &reason),
    };
    let peer = request.extensions.get().map(|Peer(peer)| tracing::field::display(peer));
    let (path, status) = (shortened(request.uri.path()), response.status().as_u16());
    tracing::info!(peer, path, pool = pool.map(shortened), status, "request");
    response
}

fn bad(reason: &str) -> Refusal {
    (StatusCode::BAD_REQUEST, reason.to_owned())
}

/// The values go into a script, so they must be nothing but what they claim to be.
fn pool_and_token(request: &Parts) -> Result<(Option<String>, Option<String>), Refusal> {
    match (parameter(request, "pool"), parameter(request, "token")) {
        (Some(pool), _) if !is_object_name(&pool) => Err(bad("that is no pool's name")),
        (_, Some(token)) if !token::is_well_formed(&token) => {
            Err((StatusCode::UNAUTHORIZED, token::Invalid::Forged.to_string()))
        }
        both => Ok(both),
    }
}

/// The name by which the machine has reached us.
fn authority(request: &Parts) -> Result<Authority, Refusal> {
    let is_plain = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
    let host = request.headers.get(header::HOST).and_then(|host| host.to_str().ok()).filter(is_plain);
    host.and_then(|host| host.parse().ok()).ok_or_else(|| bad("the Host header is missing, or is no host's name"))
}

fn base(request: &Parts) -> Result<String, Refusal> {
    Ok(format!("{}://{}", request.extensions.get().map_or("http", |Scheme(scheme)| scheme), authority(request)?))
}

pub(super) async fn entry(request: Request) -> Response {
    let (request, _) = request.into_parts();
    let script = pool_and_token(&request).and_then(|(pool, token)| {
        let passed_on = [("pool", pool), ("token", token)]
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key}={}&", value?)));
        Ok(ipxe::entry(&base(&request)?, &passed_on.collect::<String>()))
    });
    reply(&request, None, "text/plain", script)
}

pub(super) async fn script(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let script = pool_and_token(&request).and_then(|(pool, _)| match pool {
        Some(pool) => of_pool(&state, &pool, &request),
        None => Ok(ipxe::LOCAL_DISK.to_owned()),
    });
    reply(&request, parameter(&request, "pool").as_deref(), "text/plain", script)
}

fn of_pool(state: &State, pool: &str, request: &Parts) -> Result<String, Refusal> {
    let catalog = state.catalog.load_full();
    let boot = catalog.as_ref().and_then(|catalog| catalog.pools.get(pool)?.boot.as_ref());
    // A disk is written only when someone has asked, and booting it gives nothing away.
    if boot.is_some_and(|boot| boot.install_disk.is_some()) {
        return Ok(ipxe::LOCAL_DISK.to_owned());
    }
    let token = gate::admit(state, catalog.as_deref(), pool, request)?;
    let content = &answers(catalog.as_deref(), pool)?.rendered.content;
    let boot = boot.ok_or((StatusCode::NOT_FOUND, format!("the PoolPolicy {pool} has no `boot`")))?;
    let architecture = ipxe::architecture(&parameter(request, "arch").unwrap_or_default())
        .ok_or_else(|| bad("only x86-64 and arm64 are booted"))?;
    let base = base(request)?;
    let pointer = format!("{base}/pointer/{pool}{}", token.map(|token| format!("?token={token}")).unwrap_or_default());
    ipxe::live(boot, content, &ipxe::Request { base: &base, architecture, pointer: &pointer })
        .map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason))
}

pub(super) async fn pointer(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let pool = request.uri.path()["/pointer/".len()..].trim_end_matches('/');
    reply(&request, Some(pool), "application/json", pointer_to(&state, pool, &request))
}

fn pointer_to(state: &State, pool: &str, request: &Parts) -> Result<String, Refusal> {
    let catalog = state.catalog.load_full();
    let token = gate::admit(state, catalog.as_deref(), pool, request)?;
    answers(catalog.as_deref(), pool)?;
    let spec = negotiate(&request.headers, Spec::V3_2)?.min(Spec::V3_2);
    let base = match &state.settings.url {
        Some(url) => url.clone(),
        None => format!("https://{}:{}", authority(request)?.host(), state.secure_port),
    };
    let unavailable = |reason: String| (StatusCode::SERVICE_UNAVAILABLE, reason);
    let authorities = pem::authorities(&state.identity.trust_anchor())
        .map_err(|_| unavailable("the server's CA cannot be read".to_owned()))?;
    pointer::text(&format!("{base}/config/{pool}"), &authorities, token.as_deref(), spec)
        .map_err(|error| unavailable(error.to_string()))
}
