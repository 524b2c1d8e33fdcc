//! `GET /config/<pool>` and `GET /converge/<pool>`.

use std::time::Instant;

use axum::extract::{self, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use prometheus_client::metrics::histogram::Histogram;

use super::{Refusal, refusal, unavailable};
use crate::api;
use crate::http::listener::Peer;
use crate::ignition::Spec;
use crate::lifecycle::last_seen::Step;
use crate::server::accept::{self, Asked};
use crate::server::auth::caller::Caller;
use crate::server::auth::{Gatekeeper, Purpose};
use crate::server::body::{Body, Encoded};
use crate::server::cache::UNREAD_POLICY;
use crate::server::first_boot;
use crate::server::host_config::Misfit;
use crate::server::metrics::RequestLabels;

/// Records a request's latency when it is dropped.
struct Timer(Histogram, Instant);

impl Timer {
    fn start(gatekeeper: &Gatekeeper) -> Self {
        Self(gatekeeper.metrics().latency.clone(), Instant::now())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.observe(self.1.elapsed().as_secs_f64());
    }
}

pub(crate) async fn answer(
    extract::State(gatekeeper): extract::State<Gatekeeper>,
    request: Request,
) -> Response {
    let timer = Timer::start(&gatekeeper);
    let (request, _) = request.into_parts();
    let pool = request.uri.path()["/config/".len()..].trim_end_matches('/');
    let asker = gatekeeper
        .admit(pool, &request, Purpose::Provisioning)
        .await;
    let mut spec = None;
    let outcome = match &asker {
        Ok(asker) => configure(asker, &request, timer, &mut spec).await,
        Err(refused) => Err(refused.clone()),
    };
    let response = outcome.unwrap_or_else(|(status, reason)| refusal(status, &reason));

    let asker = asker.as_ref().ok();
    let spec = spec.map(Spec::as_str);
    let status = response.status().as_u16();
    let known_pool = if gatekeeper.has_pool(pool) { pool } else { "" };
    let labels = RequestLabels {
        pool: known_pool.to_owned(),
        spec: spec.unwrap_or_default(),
        status,
    };
    gatekeeper.metrics().requests.get_or_create(&labels).inc();
    let client = |name| {
        gatekeeper
            .logs_client()
            .then(|| values(&request.headers, name).next().map_or("", shortened))
    };
    tracing::info!(
        peer = request.extensions.get().map(|Peer(peer)| display(peer)),
        pool = display(shortened(pool)),
        host = asker
            .and_then(|asker| asker.host.as_ref())
            .map(|host| display(host.name())),
        rendered = asker.and_then(rendered_name).map(display),
        spec = spec.map(display),
        status,
        user_agent = client(header::USER_AGENT),
        accept = client(header::ACCEPT),
        "request"
    );
    response
}

fn rendered_name(asker: &Caller) -> Option<&str> {
    asker.entry().ok()?.name()
}

/// `chosen_spec` is set, for the log, as soon as it is known.
async fn configure(
    asker: &Caller,
    request: &Parts,
    timer: Timer,
    chosen_spec: &mut Option<Spec>,
) -> Result<Response, Refusal> {
    let answers = asker.answers()?;
    let part = asker.host.as_ref().map(|host| &host.part);
    let oldest = part.map_or(Spec::V2_2, |part| {
        part.config.content.ignition.oldest_spec()
    });
    let default_spec = asker
        .state
        .settings
        .default_spec
        .unwrap_or(answers.default_spec.max(oldest));
    let spec = negotiate(&request.headers, default_spec)?;
    *chosen_spec = Some(spec);
    let body = answers
        .in_spec(spec)
        .map_err(|reason| (StatusCode::NOT_ACCEPTABLE, reason.to_owned()))?;
    if request.method == Method::GET {
        asker.note(request, Step::Config);
        asker.use_up_boot_request().await?;
    }
    let additions = if answers.drop_in.is_none() {
        first_boot::additions(asker, request).await?
    } else {
        None
    };
    if part.is_none() && additions.is_none() {
        return Ok(send_ready(body, &request.headers, timer).await);
    }
    match answers
        .joinery()
        .join((spec, &body.plain), part, additions.unwrap_or_default())
    {
        Ok(joined) => Ok(send(&joined, false, &request.headers, timer)),
        Err(Misfit::TooOld(refusal)) => Err((StatusCode::NOT_ACCEPTABLE, refusal.to_string())),
        Err(Misfit::Clash(message)) => {
            tracing::warn!(
                "pool {} has a config that is in the way of what its policy adds: {message}",
                asker.pool
            );
            Err(unavailable(
                "the pool's config and its policy clash; the server's log says how",
            ))
        }
    }
}

/// Machines ask every few seconds, so only a refusal or a new answer is worth a line in the log.
pub(crate) async fn converge(
    extract::State(gatekeeper): extract::State<Gatekeeper>,
    request: Request,
) -> Response {
    let timer = Timer::start(&gatekeeper);
    let (request, _) = request.into_parts();
    let pool = request.uri.path()["/converge/".len()..].trim_end_matches('/');
    let asker = gatekeeper.admit(pool, &request, Purpose::Converging).await;
    let outcome = match &asker {
        Ok(asker) => converge_response(asker, &request, timer).await,
        Err(refused) => Err(refused.clone()),
    };
    let response = outcome.unwrap_or_else(|(status, reason)| refusal(status, &reason));
    if response.status() != StatusCode::NOT_MODIFIED {
        tracing::info!(
            peer = request.extensions.get().map(|Peer(peer)| display(peer)),
            pool = display(shortened(pool)),
            rendered = asker.as_ref().ok().and_then(rendered_name).map(display),
            status = response.status().as_u16(),
            "converge"
        );
    }
    response
}

async fn converge_response(
    asker: &Caller,
    request: &Parts,
    timer: Timer,
) -> Result<Response, Refusal> {
    if asker.answers()?.drop_in.is_some() {
        return Err((
            StatusCode::NOT_FOUND,
            "only `pilotlight serve` has this route".to_owned(),
        ));
    }
    let not_yet = || unavailable(UNREAD_POLICY);
    let body = asker
        .entry()?
        .converge
        .as_ref()
        .ok_or_else(not_yet)?
        .body()
        .await
        .ok_or_else(not_yet)?;
    let Some(host) = &asker.host else {
        return Ok(send_ready(body, &request.headers, timer).await);
    };
    let of_pool = &body.plain;
    let ending = api::pilotlight::converge::ending_with(&host.part);
    let joined = of_pool.derived(ending.into(), |own| {
        of_pool.slice(0..of_pool.len() - 1).chain([own]).collect()
    });
    Ok(send(&joined, false, &request.headers, timer))
}

pub(crate) fn negotiate(headers: &HeaderMap, default: Spec) -> Result<Spec, Refusal> {
    match accept::spec(values(headers, header::ACCEPT)) {
        Asked::NoVersion => Ok(default),
        Asked::Spec(spec) => Ok(spec),
        Asked::Unserved => Err((
            StatusCode::BAD_REQUEST,
            format!(
                "the Ignition spec in Accept is not served; ask for 2.2.0, or 3.0.0 to {}",
                Spec::NEWEST
            ),
        )),
    }
}

async fn send_ready(body: &Body, headers: &HeaderMap, timer: Timer) -> Response {
    let gzipped = if accept::takes_gzip(values(headers, header::ACCEPT_ENCODING)) {
        body.gzipped().await
    } else {
        None
    };
    send(
        gzipped.unwrap_or(&body.plain),
        gzipped.is_some(),
        headers,
        timer,
    )
}

fn send(encoded: &Encoded, is_gzipped: bool, headers: &HeaderMap, timer: Timer) -> Response {
    let mut held = values(headers, header::IF_NONE_MATCH)
        .flat_map(|tags| tags.split(','))
        .map(str::trim);
    let is_held = held.any(|tag| tag == "*" || tag.trim_start_matches("W/") == encoded.tag);

    let mut response = Response::default();
    if is_held {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    } else {
        *response.body_mut() = axum::body::Body::new(encoded.stream(timer));
        response.headers_mut().insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        response.headers_mut().extend(
            is_gzipped.then(|| (header::CONTENT_ENCODING, HeaderValue::from_static("gzip"))),
        );
    }
    let headers = response.headers_mut();
    headers.insert(header::ETAG, encoded.tag.clone());
    headers.insert(
        header::VARY,
        HeaderValue::from_static("Accept, Accept-Encoding"),
    );
    // A proxy must ask again each time, and must not keep a config's secrets for others.
    headers.insert(
        header::CACHE_CONTROL,
        HeaderValue::from_static("private, no-cache"),
    );
    response
}

fn values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
}

/// A client's text, cut to a length that is fit for the log.
pub(crate) fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(253)]
}
