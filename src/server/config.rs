//! `GET /config/<pool>` and `GET /converge/<pool>`.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{self, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::Response;

use super::accept::{self, Asked};
use super::body::Body;
use super::catalog::{Answers, Catalog};
use super::metrics::RequestLabels;
use super::routes::{Refusal, refusal};
use super::{State, gate};
use crate::ignition::Spec;
use crate::net::listener::Peer;

/// Records a request's latency when it is dropped.
struct Timer(Arc<State>, Instant);

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.metrics.latency.observe(self.1.elapsed().as_secs_f64());
    }
}

pub(super) async fn answer(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let timer = Timer(state.clone(), Instant::now());
    let (request, _) = request.into_parts();
    let pool = request.uri.path()["/config/".len()..].trim_end_matches('/');
    let catalog = state.catalog.load_full();
    let (mut rendered, mut spec) = (None, None);
    let found = admitted(&state, catalog.as_deref(), pool, &request).and_then(|answers| {
        rendered = Some(answers.rendered.name());
        let spec =
            *spec.insert(negotiate(&request.headers, state.settings.default_spec.unwrap_or(answers.default_spec))?);
        answers.in_spec(spec).map_err(|reason| (StatusCode::NOT_ACCEPTABLE, reason.to_owned()))
    });
    let response = match found {
        Ok(body) => send(body, &request.headers, timer).await,
        Err((status, reason)) => refusal(status, &reason),
    };

    let (spec, status) = (spec.map(Spec::as_str), response.status().as_u16());
    let known = Some(pool).filter(|pool| catalog.as_ref().is_some_and(|catalog| catalog.pools.contains_key(*pool)));
    let labels = RequestLabels { pool: known.unwrap_or_default().to_owned(), spec: spec.unwrap_or_default(), status };
    state.metrics.requests.get_or_create(&labels).inc();
    let client = |name| state.settings.logs_client.then(|| values(&request.headers, name).next().map_or("", shortened));
    tracing::info!(
        peer = request.extensions.get().map(|Peer(peer)| display(peer)),
        pool = display(shortened(pool)),
        rendered = rendered.map(display),
        spec = spec.map(display),
        status,
        user_agent = client(header::USER_AGENT),
        accept = client(header::ACCEPT),
        "request"
    );
    response
}

/// Machines ask every few seconds, so only a refusal or a new answer is worth a line in the log.
pub(super) async fn converge(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let (timer, (request, _)) = (Timer(state.clone(), Instant::now()), request.into_parts());
    let (pool, catalog) = (request.uri.path()["/converge/".len()..].trim_end_matches('/'), state.catalog.load_full());
    let not_yet = || {
        refusal(StatusCode::SERVICE_UNAVAILABLE, "the pool's policy has not been read yet; the server's log says why")
    };
    let known = catalog.as_ref().and_then(|catalog| catalog.pools.get(pool)?.converge.as_ref());
    let response = match (admitted(&state, catalog.as_deref(), pool, &request), known) {
        (Err((status, reason)), _) => refusal(status, &reason),
        (Ok(answers), _) if answers.drop_in.is_some() => {
            refusal(StatusCode::NOT_FOUND, "only `pilotlight serve` has this route")
        }
        (Ok(_), None) => not_yet(),
        (Ok(_), Some(converge)) => match converge.body().await {
            Some(body) => send(body, &request.headers, timer).await,
            None => not_yet(),
        },
    };
    if response.status() != StatusCode::NOT_MODIFIED {
        let (peer, rendered) = (
            request.extensions.get().map(|Peer(peer)| tracing::field::display(peer)),
            known.map(|it| tracing::field::display(it.rendered.name())),
        );
        tracing::info!(
            peer,
            pool = display(shortened(pool)),
            rendered,
            status = response.status().as_u16(),
            "converge"
        );
    }
    response
}

fn admitted<'a>(
    state: &State,
    catalog: Option<&'a Catalog>,
    pool: &str,
    request: &Parts,
) -> Result<&'a Answers, Refusal> {
    gate::admit(state, catalog, pool, request).and_then(|_| answers(catalog, pool))
}

pub(super) fn answers<'a>(catalog: Option<&'a Catalog>, pool: &str) -> Result<&'a Answers, Refusal> {
    // The details stay in the log: they name the server's files, and anyone may ask here.
    let not_yet = |reason: &str| (StatusCode::SERVICE_UNAVAILABLE, reason.to_owned());
    let never = || (StatusCode::NOT_FOUND, format!("there is no pool {}", shortened(pool)));
    let catalog = catalog.ok_or_else(|| not_yet("the source has not been read yet"))?;
    let entry = catalog.pools.get(pool).ok_or_else(|| catalog.wait_for_unlisted.map_or_else(never, not_yet))?;
    entry.answers.as_deref().ok_or_else(|| match entry.is_absent {
        true => never(),
        false => not_yet("the pool has no good config yet; the server's log says why"),
    })
}

pub(super) fn negotiate(headers: &HeaderMap, default: Spec) -> Result<Spec, Refusal> {
    match accept::spec(values(headers, header::ACCEPT)) {
        Asked::NoVersion => Ok(default),
        Asked::Spec(spec) => Ok(spec),
        Asked::Unserved => Err((
            StatusCode::BAD_REQUEST,
            format!("the Ignition spec in Accept is not served; ask for 2.2.0, or 3.0.0 to {}", Spec::NEWEST),
        )),
    }
}

async fn send(body: &Body, headers: &HeaderMap, timer: Timer) -> Response {
    let gzipped =
        if accept::takes_gzip(values(headers, header::ACCEPT_ENCODING)) { body.gzipped().await } else { None };
    let encoded = gzipped.unwrap_or(&body.plain);
    let mut held = values(headers, header::IF_NONE_MATCH).flat_map(|tags| tags.split(',')).map(str::trim);
    let is_held = held.any(|tag| tag == "*" || tag.trim_start_matches("W/") == encoded.tag);

    let mut response = Response::default();
    if is_held {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    } else {
        *response.body_mut() = axum::body::Body::new(encoded.stream(timer));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().extend(gzipped.map(|_| (header::CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
    }
    let headers = response.headers_mut();
    headers.insert(header::ETAG, encoded.tag.clone());
    headers.insert(header::VARY, HeaderValue::from_static("Accept, Accept-Encoding"));
    // A proxy must ask again each time, and must not keep a config's secrets for others.
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    response
}

fn values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
}

/// A client's text, cut to a length that is fit for the log.
pub(super) fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(253)]
}
