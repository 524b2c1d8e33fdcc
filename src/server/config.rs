//! `GET /config/<pool>`.

use std::sync::Arc;

use axum::extract::{self, Request};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::Response;
use tracing::field::display;

use super::State;
use super::accept::{self, Asked};
use super::catalog::{Answers, Catalog};
use super::routes::refusal;
use crate::ignition::Spec;
use crate::net::listener::Peer;

type Refusal = (StatusCode, String);

pub(super) async fn answer(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let pool = request.uri().path().trim_start_matches("/config/").trim_end_matches('/');
    let headers = request.headers();
    let catalog = state.catalog.load_full();
    let (mut rendered, mut spec) = (None, None);
    let found = answers(catalog.as_deref(), pool).and_then(|answers| {
        rendered = Some(answers.rendered.name());
        let spec = *spec.insert(negotiate(headers, answers)?);
        answers.in_spec(spec).map_err(|reason| (StatusCode::NOT_ACCEPTABLE, reason.to_owned()))
    });
    let response = match found {
        Ok(body) => {
            let mut response = Response::new(axum::body::Body::new(body.stream()));
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            response
        }
        Err((status, reason)) => refusal(status, &reason),
    };
    let peer = request.extensions().get().map(|Peer(peer)| display(peer));
    let (pool, status) = (shortened(pool), response.status().as_u16());
    tracing::info!(peer, %pool, rendered = rendered.map(display), spec = spec.map(display), status, "request");
    response
}

fn answers<'a>(catalog: Option<&'a Catalog>, pool: &str) -> Result<&'a Answers, Refusal> {
    // The details stay in the log: they name the server's files, and anyone may ask here.
    let not_yet = |reason: &str| (StatusCode::SERVICE_UNAVAILABLE, reason.to_owned());
    let catalog = catalog.ok_or_else(|| not_yet("the source has not been read yet"))?;
    match catalog.pools.get(pool) {
        Some(entry) => entry
            .answers
            .as_deref()
            .ok_or_else(|| not_yet("the pool has no good config yet; the server's log says why")),
        None if catalog.is_partial => {
            Err(not_yet("the pool is unknown while a manifest is unreadable; the server's log says which"))
        }
        None => Err((StatusCode::NOT_FOUND, format!("there is no pool {}", shortened(pool)))),
    }
}

fn negotiate(headers: &HeaderMap, answers: &Answers) -> Result<Spec, Refusal> {
    match accept::spec(values(headers, header::ACCEPT)) {
        Asked::NoVersion => Ok(answers.default_spec),
        Asked::Spec(spec) => Ok(spec),
        Asked::Unserved => Err((
            StatusCode::BAD_REQUEST,
            format!("the Ignition spec in Accept is not served; ask for 2.2.0, or 3.0.0 to {}", Spec::NEWEST),
        )),
    }
}

fn values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
}

/// A client's text, cut to a length that is fit for the log.
pub(super) fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(253)]
}
