//! Sends single requests to one BMC, and to no other address.
//!
//! This is apart from `http::client`, which blocks a thread for each request and cannot pin a
//! certificate. It logs in with each request: a BMC has few sessions, and a command that is killed
//! would leak one.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use jiff::SignedDuration;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::error::BmcError;
use super::trust;
use crate::secrets::bmc::Credentials;
use crate::sys::disk::io_error_text;

/// `docs/reference.md` states this.
const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub(super) struct Connection {
    /// Every request goes to this URL's scheme, host and port.
    base: Url,
    tls: Arc<ClientConfig>,
    authorization: HeaderValue,
    /// The time limit of one request, from connecting to the end of its response.
    timeout: Duration,
    /// A BMC can take a second for a TLS handshake, so reads share a connection.
    idle: Option<SendRequest<Body>>,
}

/// A request that changes something.
pub(super) struct Write<'a> {
    pub method: Method,
    pub body: &'a Value,
    pub if_match: Option<&'a str>,
}

pub(super) struct Response {
    pub status: StatusCode,
    pub etag: Option<String>,
    pub location: Option<String>,
    pub retry_after: Option<Duration>,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Connection {
    pub fn new(base: Url, tls: Arc<ClientConfig>, login: &Credentials, timeout: Duration) -> Self {
        let pair = format!("{}:{}", login.username, login.password.expose_secret());
        let basic = format!("Basic {}", STANDARD.encode(pair));
        let mut authorization = HeaderValue::try_from(basic).expect("base64 is a valid header");
        authorization.set_sensitive(true);
        Self {
            base,
            tls,
            authorization,
            timeout,
            idle: None,
        }
    }

    /// Resolves a link or a redirect that the BMC has given. Fails if it leads to another address.
    pub fn resolve(&self, link: &str) -> Result<Url, BmcError> {
        match self.base.join(link) {
            Ok(url) if url.origin() == self.base.origin() => Ok(url),
            _ => Err(BmcError::OtherAddress),
        }
    }

    /// Sends a write, or else a GET, to the path of `url`.
    pub async fn send(
        &mut self,
        url: &Url,
        write: Option<&Write<'_>>,
    ) -> Result<Response, BmcError> {
        let limit = self.timeout;
        match tokio::time::timeout(limit, self.send_without_limit(url, write)).await {
            Ok(result) => result,
            Err(_) => Err(BmcError::TimedOut(
                SignedDuration::try_from(limit).unwrap_or_default(),
            )),
        }
    }

    async fn send_without_limit(
        &mut self,
        url: &Url,
        write: Option<&Write<'_>>,
    ) -> Result<Response, BmcError> {
        // The BMC may have closed an idle connection. Only a read may be repeated to find that out.
        if let Some(sender) = self.idle.take()
            && write.is_none()
            && let Ok(response) = self.exchange(sender, url, None).await
        {
            return Ok(response);
        }
        let sender = self.connect().await?;
        self.exchange(sender, url, write).await
    }

    async fn connect(&self) -> Result<SendRequest<Body>, BmcError> {
        #[cfg(fuzzing)]
        if self.base.host_str() == Some(super::fuzz::HOST) {
            return start_http(super::fuzz::connect()).await;
        }
        let unreachable = |error| BmcError::Unreachable(io_error_text(&error));
        let host = self.base.host_str().unwrap_or_default();
        let host = host.trim_matches(['[', ']']);
        let port = self.base.port_or_known_default().unwrap_or_default();
        let stream = TcpStream::connect((host, port)).await;
        let stream = stream.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        if self.base.scheme() == "http" {
            return start_http(stream).await;
        }
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| BmcError::Unusable("the BMC's host name is not valid".to_owned()))?;
        match TlsConnector::from(self.tls.clone())
            .connect(name, stream)
            .await
        {
            Ok(stream) => start_http(stream).await,
            Err(error) => {
                Err(trust::certificate_error(&error).unwrap_or_else(|| unreachable(error)))
            }
        }
    }

    async fn exchange(
        &mut self,
        mut sender: SendRequest<Body>,
        url: &Url,
        write: Option<&Write<'_>>,
    ) -> Result<Response, BmcError> {
        let request = self.request(url, write);
        let request = request.map_err(|_| BmcError::Unusable("a link is malformed".to_owned()))?;
        sender.ready().await.map_err(broken)?;
        let response = sender.send_request(request).await.map_err(broken)?;
        let (head, body) = response.into_parts();
        let Ok(body) = to_bytes(Body::new(body), MAX_RESPONSE_BYTES).await else {
            let reason = "the BMC's answer is cut short, or larger than 1 MiB";
            return Err(BmcError::Unusable(reason.to_owned()));
        };
        self.idle = Some(sender);
        let text = |name: HeaderName| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
        let seconds = text(header::RETRY_AFTER).and_then(|text| text.parse().ok());
        Ok(Response {
            status: head.status,
            etag: text(header::ETAG),
            location: text(header::LOCATION),
            retry_after: seconds.map(Duration::from_secs),
            json: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    fn request(&self, url: &Url, write: Option<&Write<'_>>) -> hyper::http::Result<Request<Body>> {
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, self.base.authority())
            .header(header::AUTHORIZATION, self.authorization.clone())
            .header(header::ACCEPT, "application/json")
            // Compression makes a BMC's ETags weak.
            .header(header::ACCEPT_ENCODING, "identity")
            .header("OData-Version", "4.0");
        let Some(write) = write else {
            return request.body(Body::empty());
        };
        request = request
            .method(write.method.clone())
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(etag) = write.if_match {
            request = request.header(header::IF_MATCH, etag);
        }
        request.body(Body::from(write.body.to_string()))
    }
}

async fn start_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<SendRequest<Body>, BmcError> {
    // Some BMCs read the names of headers only in their usual case.
    let mut builder = http1::Builder::new();
    let handshake = builder
        .title_case_headers(true)
        .handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(broken)?;
    // The task ends when the sender is dropped.
    tokio::spawn(connection);
    Ok(sender)
}

fn broken(error: hyper::Error) -> BmcError {
    BmcError::Unreachable(error.to_string())
}
