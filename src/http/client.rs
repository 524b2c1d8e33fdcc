//! The blocking HTTP client for every outgoing request that is not to Kubernetes.
//!
//! A URL may contain a password or a token, so no error from this module quotes one.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use ureq::http::Response;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body, Proxy};
use url::Url;

use crate::sys::disk::io_error_text;

const MAX_REDIRECTS: usize = 10;
/// The time limit for resolving a name, for connecting, and for each read.
const TIMEOUT: Duration = Duration::from_secs(30);

/// An HTTP client that keeps no idle connections. A 4xx or 5xx status is a response, not an error.
pub(crate) struct HttpClient(Agent);

impl HttpClient {
    /// Creates a client that trusts the CAs in `pem`, or the system's CAs if there is no `pem`.
    /// The client uses the proxy that the environment names.
    pub fn trusting(pem: Option<&[u8]>) -> Self {
        let ca_certs = match pem {
            Some(pem) => parse_certificates(pem),
            None => system_ca_certs(),
        };
        Self::new(&ca_certs, None, Proxy::try_from_env())
    }

    /// Creates a client. `read_timeout` can only lengthen the default limit for each read.
    pub fn new(
        ca_certs: &[Certificate<'static>],
        read_timeout: Option<Duration>,
        proxy: Option<Proxy>,
    ) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(ca_certs))
            .unversioned_rustls_crypto_provider(crate::tls::config::provider().into())
            .build();
        let read_timeout = TIMEOUT.max(read_timeout.unwrap_or_default());
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(proxy)
            .http_status_as_error(false)
            .user_agent(concat!("pilotlight/", env!("CARGO_PKG_VERSION")))
            .max_idle_connections(0)
            .timeout_resolve(Some(TIMEOUT))
            .timeout_connect(Some(TIMEOUT))
            .timeout_per_read(Some(read_timeout))
            .build();
        Self(config.new_agent())
    }

    /// Sends a GET request and follows redirects. As in Ignition, `headers` are dropped at the
    /// first redirect, even if it leads to the same server.
    pub fn get(&self, url: &str, headers: &[(&str, &str)]) -> Result<Response<Body>> {
        self.follow_redirects(url, headers, &[])
    }

    /// Asks for a file from `offset` on, also after a redirect. The server may still send all of it.
    pub fn get_from(&self, url: &str, offset: u64) -> Result<Response<Body>> {
        if offset == 0 {
            return self.get(url, &[]);
        }
        let range = format!("bytes={offset}-");
        let headers = [("Range", range.as_str())];
        self.follow_redirects(url, &headers, &headers)
    }

    fn follow_redirects<'a>(
        &self,
        url: &str,
        mut headers: &'a [(&'a str, &'a str)],
        headers_after_redirect: &'a [(&'a str, &'a str)],
    ) -> Result<Response<Body>> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            // ureq would resolve some relative locations differently from Ignition.
            let mut request = self.0.get(&url).config().max_redirects(0).build();
            for (name, value) in headers {
                request = request.header(*name, *value);
            }
            let response = request.call().map_err(error_without_url)?;
            let is_redirect = matches!(response.status().as_u16(), 301 | 302 | 303 | 307 | 308);
            match response.headers().get("location") {
                Some(location) if is_redirect => {
                    url = redirect_target(&url, &String::from_utf8_lossy(location.as_bytes()))?;
                    headers = headers_after_redirect;
                }
                _ => return Ok(response),
            }
        }
        bail!("the server redirects more than {MAX_REDIRECTS} times")
    }

    /// Sends a HEAD request. Redirects are not followed.
    pub fn head(&self, url: &str, headers: &[(&str, &str)]) -> Result<Response<Body>> {
        let mut request = self.0.head(url).config().max_redirects(0).build();
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        request.call().map_err(error_without_url)
    }

    /// Sends a POST request with a JSON body. Redirects are not followed.
    pub fn post(&self, url: &str, headers: &[(&str, &str)], json: &[u8]) -> Result<Response<Body>> {
        let request = self.0.post(url).content_type("application/json");
        let mut request = request.config().max_redirects(0).build();
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        request.send(json).map_err(error_without_url)
    }
}

fn error_without_url(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::Io(error) => anyhow!(io_error_text(&error)),
        ureq::Error::BadUri(_) | ureq::Error::Http(_) | ureq::Error::Protocol(_) => {
            anyhow!("the URL, a header or the answer is malformed")
        }
        other => anyhow!(other.to_string()),
    }
}

/// Returns a URL without its login and its query, for a message.
pub(crate) fn without_secrets(url: &str) -> String {
    match Url::parse(url) {
        Ok(url) => format!("{}{}", url.origin().ascii_serialization(), url.path()),
        Err(_) => "a malformed URL".to_owned(),
    }
}

/// Resolves a `Location` header against the URL that was requested.
fn redirect_target(requested: &str, location: &str) -> Result<String> {
    let mut target = Url::parse(requested)
        .and_then(|requested| requested.join(location))
        .map_err(|_| anyhow!("the server redirects to a malformed URL"))?;
    target.set_fragment(None);
    Ok(target.into())
}

/// Returns the certificates in a PEM bundle, and ignores anything else in it.
pub(crate) fn parse_certificates(pem: &[u8]) -> Vec<Certificate<'static>> {
    parse_pem(pem)
        .filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        })
        .collect()
}

/// Returns the CA certificates of the system, or the container, that this process runs in.
pub(crate) fn system_ca_certs() -> Vec<Certificate<'static>> {
    rustls_native_certs::load_native_certs()
        .certs
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect()
}
