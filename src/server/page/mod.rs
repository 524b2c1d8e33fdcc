//! The fleet page. Nothing is watched or gathered for it unless someone has it open.

mod collect;
mod revisions;

use std::net::IpAddr;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{self, Request};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use self::revisions::Revisions;
use super::State;
use super::routes::refusal;
use crate::http::listener::Peer;

const HTML: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
/// So long after the last request the gathering goes on.
const INTEREST: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(8);

/// Only the page's own script runs, whatever a name or a message holds.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [script, style] = [SCRIPT, STYLE].map(|text| STANDARD.encode(Sha256::digest(text)));
    format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; connect-src 'self'; img-src data:; frame-ancestors 'none'"
    )
});

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum PageAccess {
    /// Whoever reaches the admin port
    All,
    /// Only from this machine, or through `kubectl port-forward`
    Local,
    Off,
}

#[derive(Default)]
pub(super) struct Page {
    /// Set while the gathering runs.
    asked: Mutex<Option<Instant>>,
    latest: watch::Sender<Option<Bytes>>,
    /// Of a directory, since the server started.
    pub revisions: Mutex<Revisions>,
}

impl Page {
    /// Once this has said no, the next request starts anew.
    fn is_wanted(&self) -> bool {
        let mut asked = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        if asked.take_if(|asked| asked.elapsed() > INTEREST).is_some() {
            self.latest.send_replace(None);
        }
        asked.is_some()
    }
}

/// Any web site can point its own name at this server, and then read the page through the operator's browser.
/// The `Host` header gives that away.
fn is_addressed_to_us(state: &State, headers: &HeaderMap) -> bool {
    let authority = headers
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(authority) = authority else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok()
        || state.identity.facts().covers(host)
}

pub(super) async fn answer(
    extract::State(state): extract::State<Arc<State>>,
    request: Request,
) -> Response {
    let is_local = request
        .extensions()
        .get()
        .is_some_and(|Peer(peer)| peer.ip().to_canonical().is_loopback());
    let source = match (state.settings.audience, &state.settings.source) {
        (PageAccess::Local, _) if !is_local => {
            let reason = "the fleet page is local; reach it with `kubectl port-forward`, or serve with --fleet-page all";
            return refusal(StatusCode::FORBIDDEN, reason);
        }
        (PageAccess::All | PageAccess::Local, Some(source)) => source.clone(),
        _ => return refusal(StatusCode::NOT_FOUND, "this server has no fleet page"),
    };
    if !is_addressed_to_us(&state, request.headers()) {
        let reason = "the fleet page is served only as localhost, by an address, or by a name that --san gives";
        return refusal(StatusCode::FORBIDDEN, reason);
    }
    let mut latest = state.page.latest.subscribe();
    if state
        .page
        .asked
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .replace(Instant::now())
        .is_none()
    {
        // On a thread of its own, so that ten thousand Hosts delay no machine's request.
        let state = state.clone();
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || {
            runtime.block_on(collect::while_wanted(&state, source))
        });
    }
    let gathered = tokio::time::timeout(PATIENCE, latest.wait_for(Option::is_some)).await;
    let json = gathered.ok().and_then(|json| json.ok()?.clone());
    let json = json.unwrap_or(Bytes::from_static(
        br#"{"fault": "the fleet is still being read"}"#,
    ));
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, POLICY.as_str()),
    ];
    if request.uri().path() != "/" {
        return (headers, [(header::CONTENT_TYPE, "application/json")], json).into_response();
    }
    let data = String::from_utf8_lossy(&json).replace('<', "\\u003c");
    let page = HTML
        .replace("{style}", STYLE)
        .replace("{script}", SCRIPT)
        .replace("{data}", &data);
    (
        headers,
        [(header::CONTENT_TYPE, "text/html; charset=utf-8")],
        page,
    )
        .into_response()
}
