//! `GET /config/<pool>` and `GET /converge/<pool>`.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{self, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::Response;

use super::State;
use super::accept::{self, Asked};
use super::asker::Asker;
use super::body::{Body, Encoded};
use super::catalog::{Answers, Catalog, UNREAD_POLICY};
use super::gate::Purpose;
use super::joinery::Misfit;
use super::metrics::RequestLabels;
use super::routes::{Refusal, refusal, unavailable};
use super::tailor::Tailor;
use crate::api;
use crate::boot::sightings::Step;
use crate::ignition::Spec;
use crate::model::Host;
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
    let mut told = Told::default();
    let outcome = configure(&state, catalog.as_deref(), pool, &request, timer, &mut told).await;
    let response = outcome.unwrap_or_else(|(status, reason)| refusal(status, &reason));

    let Told { rendered, host, spec } = told;
    let (spec, status) = (spec.map(Spec::as_str), response.status().as_u16());
    let known = Some(pool).filter(|pool| catalog.as_ref().is_some_and(|catalog| catalog.pools.contains_key(*pool)));
    let labels = RequestLabels { pool: known.unwrap_or_default().to_owned(), spec: spec.unwrap_or_default(), status };
    state.metrics.requests.get_or_create(&labels).inc();
    let client = |name| state.settings.logs_client.then(|| values(&request.headers, name).next().map_or("", shortened));
    tracing::info!(
        peer = request.extensions.get().map(|Peer(peer)| display(peer)),
        pool = display(shortened(pool)),
        host = host.as_ref().map(|host| display(host.name())),
        rendered = rendered.map(display),
        spec = spec.map(display),
        status,
        user_agent = client(header::USER_AGENT),
        accept = client(header::ACCEPT),
        "request"
    );
    response
}

/// How far a request came, for the log.
#[derive(Default)]
struct Told<'a> {
    rendered: Option<&'a str>,
    host: Option<Arc<Host>>,
    spec: Option<Spec>,
}

async fn configure<'a>(
    state: &State,
    catalog: Option<&'a Catalog>,
    pool: &str,
    request: &Parts,
    timer: Timer,
    told: &mut Told<'a>,
) -> Result<Response, Refusal> {
    let asker = Asker::admitted(state, catalog, pool, request, Purpose::Provisioning).await?;
    let (answers, part) = (answers(catalog, pool)?, asker.host.as_ref().map(|host| &host.part));
    (told.rendered, told.host) = (Some(answers.rendered.name()), asker.host.clone());
    let oldest = part.map_or(Spec::V2_2, |part| part.config.content.ignition.oldest_spec());
    let spec = negotiate(&request.headers, state.settings.default_spec.unwrap_or(answers.default_spec.max(oldest)))?;
    told.spec = Some(spec);
    let body = answers.in_spec(spec).map_err(|reason| (StatusCode::NOT_ACCEPTABLE, reason.to_owned()))?;
    let mut additions = None;
    if let Some(catalog) = catalog
        && let Some(entry) = catalog.pools.get(pool)
        && answers.drop_in.is_none()
    {
        let bootstrap_tokens = &catalog.bootstrap_tokens;
        additions = Tailor { state, pool: (pool, entry), answers, request, asker: &asker, bootstrap_tokens }
            .additions()
            .await?;
    }
    if !asker.is_nameless() && request.method == Method::GET {
        state.note(asker.sighting(request, Step::Config, Some(pool)));
    }
    if part.is_none() && additions.is_none() {
        return Ok(send_ready(body, &request.headers, timer).await);
    }
    match answers.joinery().join((spec, &body.plain), part, additions.unwrap_or_default()) {
        Ok(joined) => Ok(send(&joined, false, &request.headers, timer)),
        Err(Misfit::TooOld(refusal)) => Err((StatusCode::NOT_ACCEPTABLE, refusal.to_string())),
        Err(Misfit::Clash(message)) => {
            tracing::warn!("pool {pool} has a config that is in the way of what its policy adds: {message}");
            Err(unavailable("the pool's config and its policy clash; the server's log says how"))
        }
    }
}

/// Machines ask every few seconds, so only a refusal or a new answer is worth a line in the log.
pub(super) async fn converge(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let (timer, (request, _)) = (Timer(state.clone(), Instant::now()), request.into_parts());
    let (pool, catalog) = (request.uri.path()["/converge/".len()..].trim_end_matches('/'), state.catalog.load_full());
    let known = catalog.as_ref().and_then(|catalog| catalog.pools.get(pool)?.converge.as_ref());
    let outcome = async {
        let asker = Asker::admitted(&state, catalog.as_deref(), pool, &request, Purpose::Converging).await?;
        if answers(catalog.as_deref(), pool)?.drop_in.is_some() {
            return Err((StatusCode::NOT_FOUND, "only `pilotlight serve` has this route".to_owned()));
        }
        let not_yet = || unavailable(UNREAD_POLICY);
        let body = known.ok_or_else(not_yet)?.body().await.ok_or_else(not_yet)?;
        let Some(host) = asker.host else { return Ok(send_ready(body, &request.headers, timer).await) };
        let (pools, ending) = (&body.plain, api::converge::ending_with(&host.part));
        let joined = pools.derived(ending.into(), |own| pools.slice(0..pools.len() - 1).chain([own]).collect());
        Ok(send(&joined, false, &request.headers, timer))
    };
    let response = outcome.await.unwrap_or_else(|(status, reason)| refusal(status, &reason));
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

pub(super) fn answers<'a>(catalog: Option<&'a Catalog>, pool: &str) -> Result<&'a Answers, Refusal> {
    // The details stay in the log: they name the server's files, and anyone may ask here.
    let never = || (StatusCode::NOT_FOUND, format!("there is no pool {}", shortened(pool)));
    let catalog = catalog.ok_or_else(|| unavailable("the source has not been read yet"))?;
    let entry = catalog.pools.get(pool).ok_or_else(|| catalog.wait_for_unlisted.map_or_else(never, unavailable))?;
    entry.answers.as_deref().ok_or_else(|| match entry.is_absent {
        true => never(),
        false => unavailable("the pool has no good config yet; the server's log says why"),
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

async fn send_ready(body: &Body, headers: &HeaderMap, timer: Timer) -> Response {
    let gzipped =
        if accept::takes_gzip(values(headers, header::ACCEPT_ENCODING)) { body.gzipped().await } else { None };
    send(gzipped.unwrap_or(&body.plain), gzipped.is_some(), headers, timer)
}

fn send(encoded: &Encoded, is_gzipped: bool, headers: &HeaderMap, timer: Timer) -> Response {
    let mut held = values(headers, header::IF_NONE_MATCH).flat_map(|tags| tags.split(',')).map(str::trim);
    let is_held = held.any(|tag| tag == "*" || tag.trim_start_matches("W/") == encoded.tag);

    let mut response = Response::default();
    if is_held {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    } else {
        *response.body_mut() = axum::body::Body::new(encoded.stream(timer));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().extend(is_gzipped.then(|| (header::CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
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
