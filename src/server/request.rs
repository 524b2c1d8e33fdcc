//! Reads the parts of a request that several routes need: its query, headers, body and addresses.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use percent_encoding::percent_decode_str;

use super::error::HttpError;
use crate::http::listener::Peer;

/// `docs/reference.md` states this limit.
const MAX_BODY_BYTES: usize = 32 << 10;
/// The most of a client's text that is repeated in the log or in an error.
const MAX_QUOTED_BYTES: usize = 253;

/// The scheme of the port that a request came to. It is among the request's extensions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

pub(super) fn is_tls(request: &Parts) -> bool {
    request.extensions.get() == Some(&Scheme::Https)
}

/// The client's address.
pub(super) fn peer(request: &Parts) -> Option<SocketAddr> {
    request.extensions.get().map(|Peer(address)| *address)
}

/// The name and port by which the client reached the server, from the `Host` header.
///
/// The result goes into scripts, so only the characters of a host name or an address are accepted.
pub(super) fn authority(request: &Parts) -> Result<Authority, HttpError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
    if let Some(value) = request.headers.get(header::HOST)
        && let Ok(text) = value.to_str()
        && text.chars().all(is_allowed)
        && let Ok(authority) = text.parse()
    {
        return Ok(authority);
    }
    Err(HttpError::bad_request(
        "the Host header is missing, or is not a valid host name",
    ))
}

/// The URL of the port that the request came to, with no path.
pub(super) fn base_url(request: &Parts) -> Result<String, HttpError> {
    let scheme = if is_tls(request) { "https" } else { "http" };
    Ok(format!("{scheme}://{}", authority(request)?))
}

/// Every value of the query parameter `name`, decoded.
pub(super) fn query_values<'a>(request: &'a Parts, name: &'a str) -> impl Iterator<Item = String> {
    let query = request.uri.query().unwrap_or_default();
    query
        .split('&')
        .filter_map(move |pair| pair.strip_prefix(name)?.strip_prefix('='))
        .map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned())
}

/// The first value of the query parameter `name`, unless that is empty.
pub(super) fn query_value(request: &Parts, name: &str) -> Option<String> {
    let first = query_values(request, name).next();
    first.filter(|value| !value.is_empty())
}

/// Every value of the header `name` that is ASCII text.
pub(super) fn header_values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter();
    values.filter_map(|value| value.to_str().ok())
}

/// Reads a request's whole body, which must be small and arrive within `timeout`.
pub(super) async fn read_body(body: Body, timeout: Duration) -> Result<Bytes, HttpError> {
    match tokio::time::timeout(timeout, axum::body::to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => Err(HttpError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body has at most {MAX_BODY_BYTES} bytes"),
        )),
        Err(_) => Err(HttpError::unavailable(
            "the request body did not arrive in time",
        )),
    }
}

/// Cuts a client's text to a length that is fit for the log.
pub(super) fn truncate(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]
}
