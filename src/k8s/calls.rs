//! Single requests to the API server, as plain JSON.

use axum::http::{Method, Request, header};
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{ApiError, FIELD_MANAGER, root_cause, send};
use crate::api::Kind;

#[derive(Debug, Clone)]
pub(crate) struct Call {
    method: Method,
    url: String,
    content_type: &'static str,
    body: Value,
}

pub(crate) fn collection(kind: &Kind) -> String {
    format!("/apis/{}/{}", kind.api_version(), kind.plural)
}

pub(crate) fn url(kind: &Kind, name: &str) -> String {
    format!("{}/{name}", collection(kind))
}

pub(crate) fn node_url(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

impl Call {
    pub fn get(url: String) -> Self {
        Self {
            method: Method::GET,
            url,
            content_type: "application/json",
            body: Value::Null,
        }
    }

    pub fn create(url: String, body: Value) -> Self {
        Self::write(Method::POST, url, body, "")
    }

    pub fn replace(url: String, body: Value) -> Self {
        Self::write(Method::PUT, url, body, "")
    }

    /// A merge patch. With a resource version in it, it applies to that version only.
    pub fn patch(url: String, body: Value) -> Self {
        Self {
            content_type: "application/merge-patch+json",
            ..Self::write(Method::PATCH, url, body, "")
        }
    }

    pub fn apply(url: String, body: Value) -> Self {
        Self {
            content_type: "application/apply-patch+yaml",
            ..Self::write(Method::PATCH, url, body, "&force=true")
        }
    }

    /// Only the object with this uid, and not a later one of its name.
    pub fn delete(url: String, uid: &str) -> Self {
        Self {
            method: Method::DELETE,
            body: serde_json::json!({"preconditions": {"uid": uid}}),
            ..Self::get(url)
        }
    }

    /// Deletes the object only if it still has this resource version.
    pub fn delete_version(url: String, version: &str) -> Self {
        let body = serde_json::json!({"preconditions": {"resourceVersion": version}});
        Self {
            method: Method::DELETE,
            body,
            ..Self::get(url)
        }
    }

    /// Moves the body out, since it can be large.
    pub fn take(&mut self) -> Self {
        Self {
            body: self.body.take(),
            ..self.clone()
        }
    }

    /// A write that the API server checks in full, and does not store.
    pub fn tried_out(self) -> Self {
        Self {
            url: format!("{}&dryRun=All", self.url),
            ..self
        }
    }

    pub fn managed_by(self, manager: &str) -> Self {
        Self {
            url: self.url.replace(
                &format!("fieldManager={FIELD_MANAGER}"),
                &format!("fieldManager={manager}"),
            ),
            ..self
        }
    }

    fn write(method: Method, url: String, body: Value, more: &str) -> Self {
        Self {
            method,
            body,
            ..Self::get(format!("{url}?fieldManager={FIELD_MANAGER}{more}"))
        }
    }

    pub async fn send<T: DeserializeOwned>(self, client: &Client) -> Result<T, ApiError> {
        let body = if self.body.is_null() {
            Vec::new()
        } else {
            self.body.to_string().into_bytes()
        };
        let request = Request::builder()
            .method(self.method)
            .uri(self.url)
            .header(header::CONTENT_TYPE, self.content_type);
        let request = request
            .header(
                header::USER_AGENT,
                concat!("pilotlight/", env!("CARGO_PKG_VERSION")),
            )
            .body(body);
        let request = request.map_err(|error| ApiError::NoAnswer(error.to_string()))?;
        let text = send(client.request_text(request)).await?;
        serde_json::from_str(&text).map_err(|error| ApiError::NoAnswer(root_cause(&error)))
    }
}
