//! The two routes that serve a pool's config.
//!
//! `GET /config/POOL` gives a new machine its Ignition config. `GET /converge/POOL` gives a running
//! machine the rendered object and the update policy. Both send ready bytes from the response
//! cache, unless the machine has a Host or the pool's policy adds something for each machine.

use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::histogram::Histogram;

use super::{JSON, pool_in_path};
use crate::api::pilotlight::converge;
use crate::boot::fips;
use crate::ignition::{Config, Spec};
use crate::lifecycle::last_seen::Step;
use crate::server::accept::{self, RequestedSpec};
use crate::server::auth::{Caller, Gatekeeper, Purpose};
use crate::server::body::{CachedBody, Payload};
use crate::server::cache::POLICY_NOT_READ;
use crate::server::error::HttpError;
use crate::server::host_config::BuildError;
use crate::server::metrics::RequestLabels;
use crate::server::request::{header_values, peer, truncate};
use crate::server::{first_boot, secrets};

/// Records a request's latency when it is dropped.
struct Timer {
    histogram: Histogram,
    started: Instant,
}

impl Timer {
    fn start(gatekeeper: &Gatekeeper) -> Self {
        Self {
            histogram: gatekeeper.metrics().latency.clone(),
            started: Instant::now(),
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.histogram.observe(self.started.elapsed().as_secs_f64());
    }
}

/// `GET /config/POOL`.
pub(super) async fn get_config(State(gatekeeper): State<Gatekeeper>, request: Request) -> Response {
    let timer = Timer::start(&gatekeeper);
    let (request, _) = request.into_parts();
    let pool = pool_in_path(&request);
    let admitted = gatekeeper
        .admit(pool, &request, Purpose::Provisioning)
        .await;
    let mut chosen_spec = None;
    let result = match &admitted {
        Ok(caller) => match choose_spec(caller, &request) {
            Ok(spec) => {
                chosen_spec = Some(spec);
                config_response(caller, &request, spec, timer).await
            }
            Err(error) => Err(error),
        },
        Err(error) => Err(error.clone()),
    };
    let response = result.into_response();
    let caller = admitted.as_ref().ok();
    count_and_log(&gatekeeper, &request, caller, chosen_spec, &response);
    response
}

/// Chooses the spec that `Accept` asks for, or else one that can express the machine's config.
fn choose_spec(caller: &Caller, request: &Parts) -> Result<Spec, HttpError> {
    let mut needed = caller.pool_configs()?.default_spec;
    if let Some(overlay) = caller.overlay()? {
        needed = needed.max(overlay.config.content.ignition.oldest_spec());
    }
    if needs_fips_additions(caller)? {
        needed = needed.max(fips::OLDEST_SPEC);
    }
    let default = caller.state.settings.default_spec.unwrap_or(needed);
    negotiate_spec(&request.headers, default)
}

/// Returns the spec that `Accept` asks for, or `default` if it names no version.
pub(super) fn negotiate_spec(headers: &HeaderMap, default: Spec) -> Result<Spec, HttpError> {
    match accept::requested_spec(header_values(headers, header::ACCEPT)) {
        RequestedSpec::NoVersion => Ok(default),
        RequestedSpec::Spec(spec) => Ok(spec),
        RequestedSpec::Unsupported => Err(HttpError::bad_request(format!(
            "the Ignition spec in Accept is not served; ask for 2.2.0, or 3.0.0 to {}",
            Spec::NEWEST
        ))),
    }
}

async fn config_response(
    caller: &Caller,
    request: &Parts,
    spec: Spec,
    timer: Timer,
) -> Result<Response, HttpError> {
    let configs = caller.pool_configs()?;
    let pool_config = configs.in_spec(spec).await?;
    let secrets = secrets::values_for(caller, request, Purpose::Provisioning)?;
    if request.method == Method::GET {
        caller.record_seen(request, Step::Config);
        caller.consume_boot_request().await?;
    }
    let overlay = caller.overlay()?;
    let additions = match configs.mcs_compat {
        Some(_) => None,
        None => additions(caller, request, spec).await?,
    };
    let bootstrap = secrets::bootstrap_data(caller, request)?;
    let ignition = configs.rendered.ignition();
    let has_arguments_to_drop = caller.is_live && ignition.schema.kernel_arguments.is_some();
    if overlay.is_none() && additions.is_none() && !has_arguments_to_drop && !configs.has_secrets {
        return Ok(send_cached(&pool_config.body, &request.headers, timer).await);
    }
    let additions = additions.unwrap_or_default();
    match configs.host_configs().build(
        pool_config,
        overlay,
        additions,
        bootstrap.as_ref(),
        &secrets,
        caller.is_live,
    ) {
        Ok(payload) => Ok(send(&payload, Encoding::Plain, &request.headers, timer)),
        Err(BuildError::SpecTooOld(error)) => Err(HttpError::not_acceptable(error.to_string())),
        Err(BuildError::Secret(error)) => Err(error.into()),
        Err(BuildError::Conflict(_)) if bootstrap.is_some() => Err(HttpError::unavailable(
            "the Machine's bootstrap data conflicts with the pool's config, as a file does with a \
             link or a directory at the same path",
        )),
        Err(BuildError::Conflict(message)) => {
            tracing::warn!(
                "pool {} has a config that conflicts with what its policy adds: {message}",
                caller.pool
            );
            Err(HttpError::unavailable(
                "the pool's config conflicts with its policy; the server's log says how",
            ))
        }
    }
}

/// Returns all that the server adds to the calling machine's config, or None if it adds nothing.
async fn additions(
    caller: &Caller,
    request: &Parts,
    spec: Spec,
) -> Result<Option<Config>, HttpError> {
    let mut additions = first_boot::additions(caller, request).await?;
    if needs_fips_additions(caller)? {
        let content = caller.settings()?;
        fips::add_to(additions.get_or_insert_default(), &content, spec);
    }
    Ok(additions)
}

/// Whether the config must turn FIPS mode on. A boot script does that for a machine in memory, and
/// a server that stands in for OpenShift's sends what the original does.
fn needs_fips_additions(caller: &Caller) -> Result<bool, HttpError> {
    let configs = caller.pool_configs()?;
    Ok(configs.rendered.content.os.fips && configs.mcs_compat.is_none() && !caller.is_live)
}

/// Counts and logs a request for `/config`. `caller` is None if the request was not admitted.
fn count_and_log(
    gatekeeper: &Gatekeeper,
    request: &Parts,
    caller: Option<&Caller>,
    spec: Option<Spec>,
    response: &Response,
) {
    let pool = pool_in_path(request);
    let spec = spec.map(Spec::as_str);
    let status = response.status().as_u16();
    let known_pool = if gatekeeper.has_pool(pool) { pool } else { "" };
    let labels = RequestLabels {
        pool: known_pool.to_owned(),
        spec: spec.unwrap_or_default(),
        status,
    };
    gatekeeper.metrics().requests.get_or_create(&labels).inc();

    let client_header = |name| {
        if !gatekeeper.logs_client() {
            return None;
        }
        let value = header_values(&request.headers, name).next();
        Some(truncate(value.unwrap_or_default()))
    };
    tracing::info!(
        peer = peer(request).map(display),
        pool = display(truncate(pool)),
        host = caller.and_then(Caller::host_name).map(display),
        rendered = caller.and_then(rendered_name).map(display),
        spec = spec.map(display),
        status,
        user_agent = client_header(header::USER_AGENT),
        accept = client_header(header::ACCEPT),
        "request"
    );
}

fn rendered_name(caller: &Caller) -> Option<&str> {
    caller.pool_entry().ok()?.rendered_name()
}

/// `GET /converge/POOL`.
pub(super) async fn get_converge(
    State(gatekeeper): State<Gatekeeper>,
    request: Request,
) -> Response {
    let timer = Timer::start(&gatekeeper);
    let (request, _) = request.into_parts();
    let pool = pool_in_path(&request);
    let admitted = gatekeeper.admit(pool, &request, Purpose::Converging).await;
    let result = match &admitted {
        Ok(caller) => directed_response(caller, &request, timer).await,
        Err(error) => Err(error.clone()),
    };
    let response = result.into_response();
    // Machines ask every few seconds, so only an error or a new config is worth a line in the log.
    if response.status() != StatusCode::NOT_MODIFIED {
        tracing::info!(
            peer = peer(&request).map(display),
            pool = display(truncate(pool)),
            rendered = admitted.as_ref().ok().and_then(rendered_name).map(display),
            status = response.status().as_u16(),
            "converge"
        );
    }
    response
}

/// Returns the reply to `/converge`, with the machine's directives in its headers.
async fn directed_response(
    caller: &Caller,
    request: &Parts,
    timer: Timer,
) -> Result<Response, HttpError> {
    let directives = caller.directives().await?;
    let mut response = converge_response(caller, request, timer).await?;
    for (name, value) in directives.into_headers() {
        if let Ok(value) = value.try_into() {
            response.headers_mut().insert(name, value);
        }
    }
    Ok(response)
}

async fn converge_response(
    caller: &Caller,
    request: &Parts,
    timer: Timer,
) -> Result<Response, HttpError> {
    if caller.pool_configs()?.mcs_compat.is_some() {
        return Err(HttpError::not_found(
            "only `pilotlight serve` has this route",
        ));
    }
    let not_ready = || HttpError::unavailable(POLICY_NOT_READ);
    let cached = caller.pool_entry()?.converge.as_ref();
    let cached = cached.ok_or_else(not_ready)?;
    let body = cached.body().await.ok_or_else(not_ready)?;
    let overlay = caller.overlay()?;
    let secrets = secrets::values_for(caller, request, Purpose::Converging)?;
    if overlay.is_none() && secrets.by_reference.is_empty() {
        return Ok(send_cached(body, &request.headers, timer).await);
    }
    // The Host's overlay and the secrets go in as the last members of the object. The agent merges them.
    let ending = converge::machine_suffix(overlay, &secrets);
    let payload = body.plain.with_ending(ending.into());
    Ok(send(&payload, Encoding::Plain, &request.headers, timer))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Plain,
    Gzip,
}

/// Sends a body from the cache, compressed if the client accepts that.
async fn send_cached(body: &CachedBody, request_headers: &HeaderMap, timer: Timer) -> Response {
    if accept::accepts_gzip(header_values(request_headers, header::ACCEPT_ENCODING))
        && let Some(gzipped) = body.gzipped().await
    {
        return send(gzipped, Encoding::Gzip, request_headers, timer);
    }
    send(&body.plain, Encoding::Plain, request_headers, timer)
}

/// Sends a payload, or a 304 if the client has it already.
fn send(
    payload: &Payload,
    encoding: Encoding,
    request_headers: &HeaderMap,
    timer: Timer,
) -> Response {
    let mut response = Response::default();
    if is_not_modified(request_headers, payload.etag()) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    } else {
        *response.body_mut() = Body::new(payload.stream(timer));
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
        if encoding == Encoding::Gzip {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
    }
    let headers = response.headers_mut();
    headers.insert(header::ETAG, payload.etag().clone());
    headers.insert(
        header::VARY,
        HeaderValue::from_static("Accept, Accept-Encoding"),
    );
    // A proxy must ask again each time, and must not keep a config's secrets for other clients.
    headers.insert(
        header::CACHE_CONTROL,
        HeaderValue::from_static("private, no-cache"),
    );
    response
}

/// Whether `If-None-Match` lists `etag`.
fn is_not_modified(request_headers: &HeaderMap, etag: &HeaderValue) -> bool {
    header_values(request_headers, header::IF_NONE_MATCH)
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .any(|listed| listed == "*" || listed.trim_start_matches("W/") == *etag)
}
