//! HTTP for a machine: the files that a config names by URL, and the config itself.
//!
//! A URL may hold a password or a token, so no error here quotes one.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::read::MultiGzDecoder;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body, Proxy};
use url::Url;

use super::{Root, Store};
use crate::boot::additions::AUTHORITY;
use crate::ignition::schema::{self, Resource};
use crate::ignition::{inline, list};
use crate::sys::disk::{io_error_text, sha512};

/// `docs/reference.md` states it.
const MAX_BYTES: u64 = 4 << 30;
const MAX_REDIRECTS: usize = 10;
const PATIENCE: Duration = Duration::from_secs(30);
/// In a pod, the machine's own CAs are not the process's.
/// The last is the server's, which Ignition trusted too.
const BUNDLES: [&str; 3] = [
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/certs/ca-certificates.crt",
    AUTHORITY,
];

pub(crate) struct HttpClient(Agent);

impl HttpClient {
    /// With no certificates given, it trusts those that this machine does.
    pub fn trusting(pem: Option<&[u8]>) -> Self {
        Self::new(
            pem.map_or_else(own_authorities, certificates),
            None,
            Proxy::try_from_env(),
        )
    }

    fn new(
        authorities: Vec<Certificate<'static>>,
        headers_within: Option<Duration>,
        proxy: Option<Proxy>,
    ) -> Self {
        let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&authorities));
        let tls = tls
            .unversioned_rustls_crypto_provider(crate::tls::config::provider().into())
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(proxy)
            .http_status_as_error(false);
        let config = config
            .user_agent(concat!("pilotlight/", env!("CARGO_PKG_VERSION")))
            .max_idle_connections(0);
        let config = config
            .timeout_resolve(Some(PATIENCE))
            .timeout_connect(Some(PATIENCE));
        Self(
            config
                .timeout_per_read(Some(PATIENCE.max(headers_within.unwrap_or_default())))
                .build()
                .new_agent(),
        )
    }

    /// Follows redirects. As in Ignition, no header follows one, not even to the same server.
    pub fn get(&self, url: &str, mut headers: &[(&str, &str)]) -> Result<Response<Body>> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            // The client would resolve some relative locations differently from Ignition.
            let request = self.0.get(&url).config().max_redirects(0).build();
            let request = headers.iter().fold(request, |request, (name, value)| {
                request.header(*name, *value)
            });
            let response = request.call().map_err(without_the_url)?;
            let is_redirect = matches!(response.status().as_u16(), 301 | 302 | 303 | 307 | 308);
            match response.headers().get("location") {
                Some(location) if is_redirect => {
                    url = redirect_target(&url, &String::from_utf8_lossy(location.as_bytes()))?;
                    headers = &[];
                }
                _ => return Ok(response),
            }
        }
        bail!("the server redirects more than {MAX_REDIRECTS} times")
    }

    pub fn post(&self, url: &str, headers: &[(&str, &str)], json: &[u8]) -> Result<Response<Body>> {
        let request = self
            .0
            .post(url)
            .content_type("application/json")
            .config()
            .max_redirects(0)
            .build();
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        request.send(json).map_err(without_the_url)
    }
}

fn without_the_url(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::Io(error) => anyhow!(io_error_text(&error)),
        ureq::Error::BadUri(_) | ureq::Error::Http(_) | ureq::Error::Protocol(_) => {
            anyhow!("the URL, a header or the answer is malformed")
        }
        other => anyhow!(other.to_string()),
    }
}

/// Resolves a `Location` header against the URL that was requested.
fn redirect_target(requested: &str, location: &str) -> Result<String> {
    let target = Url::parse(requested).and_then(|requested| requested.join(location));
    let mut target = target.map_err(|_| anyhow!("the server redirects to a malformed URL"))?;
    target.set_fragment(None);
    Ok(target.into())
}

fn certificates(pem: &[u8]) -> Vec<Certificate<'static>> {
    parse_pem(pem)
        .filter_map(|item| {
            if let Ok(PemItem::Certificate(it)) = item {
                Some(it)
            } else {
                None
            }
        })
        .collect()
}

fn own_authorities() -> Vec<Certificate<'static>> {
    rustls_native_certs::load_native_certs()
        .certs
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect()
}

/// Fetches, unpacks and checks a resource under a config's `ignition` settings. Gives its SHA-256 in the store.
pub(in crate::agent) fn resource(
    root: &Root,
    store: &Store,
    settings: &schema::Ignition,
    resource: &Resource,
) -> Result<String> {
    let mut authorities = own_authorities();
    authorities.extend(
        BUNDLES
            .iter()
            .filter_map(|path| root.bytes(path).ok()?)
            .flat_map(|pem| certificates(&pem)),
    );
    let listed = settings
        .security
        .iter()
        .flat_map(|security| &security.tls)
        .flat_map(|tls| list(&tls.certificate_authorities));
    for authority in listed {
        let fetched = || store.bytes(&download(store, settings, authority, authorities.clone())?);
        let pem = inline::contents(authority)
            .map_or_else(fetched, Ok)
            .context("a certificate authority of the config")?;
        authorities.extend(certificates(&pem));
    }
    download(store, settings, resource, authorities)
}

fn download(
    store: &Store,
    settings: &schema::Ignition,
    resource: &Resource,
    authorities: Vec<Certificate<'static>>,
) -> Result<String> {
    let url = resource.source.as_deref().unwrap_or_default();
    let uri = url
        .parse::<Uri>()
        .ok()
        .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let uri = uri.context("a running machine fetches by http and https only")?;
    let seconds = settings
        .timeouts
        .as_ref()
        .and_then(|timeouts| u64::try_from(timeouts.http_response_headers?).ok());
    let client = HttpClient::new(
        authorities,
        seconds.map(Duration::from_secs),
        proxy(settings, &uri)?,
    );
    let headers = resource
        .http_headers
        .iter()
        .flatten()
        .filter_map(|it| Some((it.name.as_str(), it.value.as_deref()?)));
    let response = client.get(url, &headers.collect::<Vec<_>>())?;
    ensure!(
        matches!(response.status().as_u16(), 200 | 204),
        "the server answered {}",
        response.status()
    );

    let mut body: Box<dyn Read> = Box::new(response.into_body().into_reader());
    if resource.compression.as_deref() == Some("gzip") {
        body = Box::new(MultiGzDecoder::new(body));
    }
    let mut limited = body.take(MAX_BYTES + 1);
    let sha256 = store.offer(&mut limited)?;
    ensure!(
        limited.limit() > 0,
        "it is larger than the limit of {} GiB",
        MAX_BYTES >> 30
    );
    if !has_hash(
        store,
        &sha256,
        resource
            .verification
            .as_ref()
            .and_then(|it| it.hash.as_deref()),
    )? {
        bail!("what was fetched does not have the hash that the config gives");
    }
    Ok(sha256)
}

/// `hash` is in Ignition's form. With none, any contents have it.
pub(in crate::agent) fn has_hash(store: &Store, sha256: &str, hash: Option<&str>) -> Result<bool> {
    let Some((function, expected)) = hash.and_then(|hash| hash.split_once('-')) else {
        return Ok(hash.is_none());
    };
    if function == "sha256" {
        return Ok(expected.eq_ignore_ascii_case(sha256));
    }
    Ok(expected.eq_ignore_ascii_case(&sha512(store.open(sha256)?)?))
}

/// Only the config's, as in Ignition; loopback and what `noProxy` names go direct.
fn proxy(settings: &schema::Ignition, uri: &Uri) -> Result<Option<Proxy>> {
    let Some(proxy) = &settings.proxy else {
        return Ok(None);
    };
    let host = uri
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_ascii_lowercase();
    let is_loopback = host == "localhost"
        || host
            .parse::<std::net::IpAddr>()
            .is_ok_and(|address| address.is_loopback());
    let is_direct = is_loopback
        || list(&proxy.no_proxy)
            .iter()
            .any(|exception| is_excepted(exception, &host, uri.port_u16()));
    let url = if uri.scheme_str() == Some("https") {
        &proxy.https_proxy
    } else {
        &proxy.http_proxy
    };
    let url = url.as_deref().filter(|url| !url.is_empty() && !is_direct);
    url.map(|url| Proxy::new(url).map_err(|_| anyhow!("the config's proxy is not a usable URL")))
        .transpose()
}

fn is_excepted(exception: &str, host: &str, port: Option<u16>) -> bool {
    let bits = |address: &str| match address.parse().ok()? {
        std::net::IpAddr::V4(v4) => Some((u128::from(v4.to_bits()) << 96, true)),
        std::net::IpAddr::V6(v6) => Some((v6.to_bits(), false)),
    };
    if let Some((network, length)) = exception.split_once('/') {
        let within = || Some((bits(network)?, bits(host)?, length.parse::<u32>().ok()?));
        return within().is_some_and(|(network, host, length)| {
            network.1 == host.1 && (network.0 ^ host.0).leading_zeros() >= length
        });
    }
    let name = port
        .and_then(|port| exception.strip_suffix(&format!(":{port}")))
        .unwrap_or(exception)
        .to_ascii_lowercase();
    name == "*"
        || name == host
        || host.ends_with(&format!(".{}", name.trim_start_matches(['*', '.'])))
}

#[cfg(test)]
mod tests {
    use super::is_excepted;

    #[test]
    fn no_proxy_takes_domains_networks_and_ports() {
        for (exception, host, expected) in [
            ("example.com", "example.com", true),
            ("example.com", "files.example.com", true),
            (".example.com", "example.com", false),
            ("example.com", "badexample.com", false),
            ("example.com:8080", "example.com", true),
            ("example.com:80", "example.com", false),
            ("10.0.0.0/8", "10.2.3.4", true),
            ("10.0.0.0/8", "11.2.3.4", false),
            ("fd00::/8", "fd12::1", true),
            ("*", "anything", true),
        ] {
            assert_eq!(
                is_excepted(exception, host, Some(8080)),
                expected,
                "{exception} {host}"
            );
        }
    }
}
