//! The error that a route returns: an HTTP status, and one line that says why.
//!
//! Ignition retries a 5xx for ever and gives up on a 4xx. So the status decides whether a machine
//! waits or fails its boot: use 503 for anything that may fix itself.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::request::truncate;
use crate::boot::token::TokenError;

#[derive(Debug, Clone)]
pub(super) struct HttpError {
    pub status: StatusCode,
    /// Any client may read this, so it has no secrets and none of the server's paths.
    pub reason: String,
}

impl HttpError {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
        }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn not_found(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, reason)
    }

    pub fn not_acceptable(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_ACCEPTABLE, reason)
    }

    pub fn conflict(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, reason)
    }

    /// A 503, which tells the client to try again.
    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    /// A 401 that says how to get a token for `pool`.
    pub fn unauthorized(error: TokenError, pool: &str) -> Self {
        let command = format!("pilotlight token {}", truncate(pool));
        let help = format!("`{command}` makes one, to send as `Authorization: Bearer TOKEN`");
        Self::new(StatusCode::UNAUTHORIZED, format!("{error}; {help}"))
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let mut response = (self.status, self.reason + "\n").into_response();
        let headers = response.headers_mut();
        headers.insert(
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        );
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
