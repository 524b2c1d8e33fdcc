//! The fleet page, at `/` of the admin port, and the data behind it, at `/fleet.json`.
//!
//! Nothing is watched or collected for the page unless someone has it open. The first request
//! starts the collector, which stops again a minute after the last request.

mod collect;
mod problems;
mod revisions;

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::{Router, extract};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tower_http::set_header::SetResponseHeaderLayer;

pub(crate) use self::problems::Check;
use self::revisions::RevisionHistory;
use super::error::HttpError;
use super::request::peer;
use super::{Source, State};
use crate::status::hosts::host_details;

const HTML: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// The parts share one scope, and `main.js` starts the page.
const SCRIPT: &str = concat!(
    include_str!("script/elements.js"),
    include_str!("script/address.js"),
    include_str!("script/pool.js"),
    include_str!("script/hosts.js"),
    include_str!("script/machine.js"),
    include_str!("script/main.js"),
);

/// How long the collector keeps running after the last request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a request waits for the collector's first result.
const FIRST_RESULT_TIMEOUT: Duration = Duration::from_secs(8);

/// Who may see the fleet page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PageAccess {
    /// Whoever reaches the admin port.
    All,
    /// Only clients on loopback, which includes `kubectl port-forward`.
    Local,
    /// Nobody.
    Off,
}

/// The state that the page's requests share with the collector.
#[derive(Default)]
pub(super) struct Page {
    /// The time of the last request. It is set for exactly as long as the collector runs.
    last_request: Mutex<Option<Instant>>,
    /// The collector's latest result.
    json: watch::Sender<Option<Bytes>>,
    revisions: Mutex<RevisionHistory>,
}

impl Page {
    /// The revisions of a directory's pools since the server started.
    pub fn revisions(&self) -> MutexGuard<'_, RevisionHistory> {
        self.revisions
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn last_request(&self) -> MutexGuard<'_, Option<Instant>> {
        self.last_request
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the collector should go on. After a no, the next request starts a new collector.
    fn should_collect(&self) -> bool {
        let mut last_request = self.last_request();
        if last_request.is_some_and(|time| time.elapsed() > IDLE_TIMEOUT) {
            *last_request = None;
            self.json.send_replace(None);
        }
        last_request.is_some()
    }
}

/// Adds the headers that keep the page out of caches, and allow only its own script and style to
/// run, whatever a name or a message contains.
pub(super) fn with_security_headers(routes: Router<Arc<State>>) -> Router<Arc<State>> {
    let script_hash = STANDARD.encode(Sha256::digest(SCRIPT));
    let style_hash = STANDARD.encode(Sha256::digest(STYLE));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; \
         connect-src 'self'; img-src data:; frame-ancestors 'none'"
    );
    let set = |name, value: &str| {
        let value = HeaderValue::from_str(value).expect("these values are printable ASCII");
        SetResponseHeaderLayer::overriding(name, value)
    };
    routes
        .route_layer(set(header::CACHE_CONTROL, "no-store"))
        .route_layer(set(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .route_layer(set(header::CONTENT_SECURITY_POLICY, &policy))
}

/// `GET /`: the page, with the present data in it.
pub(super) async fn get_page(
    extract::State(state): extract::State<Arc<State>>,
    request: Parts,
) -> Result<Html<String>, HttpError> {
    let source = authorize(&state, &request)?;
    let json = fleet_json(&state, source).await;
    // A `<` in the data could end the script element.
    let data = String::from_utf8_lossy(&json).replace('<', "\\u003c");
    let page = HTML
        .replace("{style}", STYLE)
        .replace("{script}", SCRIPT)
        .replace("{data}", &data);
    Ok(Html(page))
}

/// `GET /fleet.json`, which the page polls.
pub(super) async fn get_fleet_json(
    extract::State(state): extract::State<Arc<State>>,
    request: Parts,
) -> Result<Response, HttpError> {
    let source = authorize(&state, &request)?;
    let json = fleet_json(&state, source).await;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

/// `GET /hosts/NAME`: a Host's hardware, power and timeline, for the view of one machine.
pub(super) async fn get_host_details(
    extract::State(state): extract::State<Arc<State>>,
    request: Parts,
) -> Result<Response, HttpError> {
    authorize(&state, &request)?;
    let name = request.uri.path().trim_start_matches("/hosts/");
    let cache = state.cache.load_full().unwrap_or_default();
    if !cache.host_index.hosts.all.contains_key(name) {
        return Err(HttpError::not_found("there is no such Host"));
    }
    let host_state = state.settings.host_store.state(name).await;
    let host_state = host_state.map_err(|error| HttpError::unavailable(format!("{error:#}")))?;
    let json = host_details(&host_state).to_string();
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

/// Checks that the client may see the page, and returns the source that the page is about.
fn authorize(state: &State, request: &Parts) -> Result<Source, HttpError> {
    let is_local = peer(request).is_some_and(|peer| peer.ip().to_canonical().is_loopback());
    let source = match (state.settings.page_access, &state.settings.source) {
        (PageAccess::Local, _) if !is_local => {
            let reason = "the fleet page is local; \
                reach it with `kubectl port-forward`, or serve with --fleet-page all";
            return Err(HttpError::new(StatusCode::FORBIDDEN, reason));
        }
        (PageAccess::All | PageAccess::Local, Some(source)) => source.clone(),
        _ => return Err(HttpError::not_found("this server has no fleet page")),
    };
    if !is_addressed_to_us(state, request) {
        let reason = "the fleet page is served only as localhost, by an address, \
            or by a name that --san gives";
        return Err(HttpError::new(StatusCode::FORBIDDEN, reason));
    }
    Ok(source)
}

/// Guards against DNS rebinding: any web site can point its own name at this server, and then read
/// the page through the operator's browser. The `Host` header gives that away.
fn is_addressed_to_us(state: &State, request: &Parts) -> bool {
    let Some(value) = request.headers.get(header::HOST) else {
        return false;
    };
    let Ok(authority) = Authority::try_from(value.as_bytes()) else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok()
        || state.certificate.info().covers(host)
}

/// Returns the collector's latest result, and starts the collector if it is not running.
async fn fleet_json(state: &Arc<State>, source: Source) -> Bytes {
    let mut results = state.page.json.subscribe();
    let previous_request = state.page.last_request().replace(Instant::now());
    if previous_request.is_none() {
        // The collector has its own thread, so that ten thousand Hosts delay no machine's request.
        let state = state.clone();
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || runtime.block_on(collect::run(&state, source)));
    }
    let result = results.wait_for(Option::is_some);
    if let Ok(Ok(latest)) = tokio::time::timeout(FIRST_RESULT_TIMEOUT, result).await
        && let Some(json) = &*latest
    {
        return json.clone();
    }
    Bytes::from_static(br#"{"fault": "the fleet is still being read"}"#)
}
