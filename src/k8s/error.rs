//! Why a request to the API server failed, in a form that callers can branch on and safely log.

use std::fmt;
use std::time::Duration;

use kube::core::Status;
use kube::runtime::watcher;

/// A request to the API server that failed.
#[derive(Debug, Clone)]
pub(crate) enum ApiError {
    /// The API server answered with a 4xx status, so the request had no effect.
    Rejected(Box<Status>),
    /// The API server answered with a 5xx status. The request may have had an effect.
    ServerError(Box<Status>),
    /// No usable answer came. The request may have had an effect, or may still have one.
    NoAnswer(String),
    /// The cluster lacks the CustomResourceDefinition of a kind that pilotlight needs.
    NotInstalled,
}

impl ApiError {
    pub fn timed_out(limit: Duration) -> Self {
        Self::NoAnswer(format!(
            "the API server did not answer within {} s",
            limit.as_secs()
        ))
    }

    /// The HTTP status of the answer, if there was an answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Rejected(status) | Self::ServerError(status) => Some(status.code),
            Self::NoAnswer(_) | Self::NotInstalled => None,
        }
    }

    /// Returns true if the request certainly had no effect.
    pub fn is_rejected(&self) -> bool {
        matches!(self, Self::Rejected(_))
    }

    pub fn is_unauthorized(&self) -> bool {
        self.code() == Some(401)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Returns true if the object exists already, or has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Returns true if the API server no longer has the resource version that was asked for.
    pub fn is_expired(&self) -> bool {
        self.code() == Some(410)
    }

    pub fn is_throttled(&self) -> bool {
        self.code() == Some(429)
    }

    /// Returns true if someone else changed or deleted the object first. A watch will report that.
    pub fn is_stale_write(&self) -> bool {
        self.is_not_found() || self.is_conflict()
    }

    fn from_status(status: Box<Status>) -> Self {
        if status.code < 500 {
            Self::Rejected(status)
        } else {
            Self::ServerError(status)
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::from_status(status),
            other => Self::NoAnswer(root_cause(&other)),
        }
    }
}

impl From<watcher::Error> for ApiError {
    fn from(error: watcher::Error) -> Self {
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error.into(),
            watcher::Error::WatchError(status) => Self::from_status(status),
            other => Self::NoAnswer(root_cause(&other)),
        }
    }
}

/// Describes an error in one line, by its innermost cause.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    // serde's message would quote the value, which may be a secret.
    if causes().any(|cause| cause.is::<serde_json::Error>()) {
        return "the API server's answer cannot be decoded".to_owned();
    }
    causes().last().unwrap_or(error).to_string()
}

impl std::error::Error for ApiError {}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // These two statuses quote the invalid value, which may be a file's contents.
            Self::Rejected(status) if matches!(status.code, 400 | 422) => {
                let causes = status.details.iter().flat_map(|details| &details.causes);
                let fields: Vec<&str> = causes.map(|cause| cause.field.as_str()).collect();
                write!(
                    f,
                    "the API server rejected it as invalid ({} {})",
                    status.code,
                    fields.join(", ")
                )
            }
            Self::Rejected(status) | Self::ServerError(status) => f.write_str(&status.message),
            Self::NoAnswer(reason) => f.write_str(reason),
            Self::NotInstalled => {
                f.write_str("its CRD is not installed; run `pilotlight crds | kubectl apply -f -`")
            }
        }
    }
}
