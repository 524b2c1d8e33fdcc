//! Downloads the files that a config names by URL into the store.
//!
//! A download follows the config's `ignition` section, as Ignition does: its CAs, its proxy and
//! its timeouts. A URL may contain a password or a token, so no error here quotes one.

use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::MultiGzDecoder;
use ipnet::IpNet;
use sha2::Sha512;
use ureq::Proxy;
use ureq::http::Uri;
use ureq::tls::Certificate;

use super::{Root, Store};
use crate::boot::additions::CA_PATH;
use crate::http::client::{HttpClient, parse_certificates, system_ca_certs};
use crate::ignition::schema::{self, Resource};
use crate::ignition::{inline, list};
use crate::sys::disk::hash_of;

/// The size limit of a download, after unpacking. `docs/reference.md` states this limit.
const MAX_BYTES: u64 = 4 << 30;
/// The machine's CA bundles, which differ from the process's when the agent runs in a pod.
/// The last one is the pilotlight server's CA, which Ignition trusted too.
const CA_BUNDLES: [&str; 3] = [
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/certs/ca-certificates.crt",
    CA_PATH,
];

/// Downloads, unpacks and verifies a resource, and stages it in the store. Returns its SHA-256.
pub(in crate::agent) fn resource(
    root: &Root,
    store: &Store,
    settings: &schema::Ignition,
    resource: &Resource,
) -> Result<String> {
    let ca_certs = trusted_ca_certs(root, store, settings)?;
    download(store, settings, resource, &ca_certs)
}

/// Returns the CAs of this process, of the machine and of the config.
fn trusted_ca_certs(
    root: &Root,
    store: &Store,
    settings: &schema::Ignition,
) -> Result<Vec<Certificate<'static>>> {
    let mut ca_certs = system_ca_certs();
    for path in CA_BUNDLES {
        if let Ok(Some(pem)) = root.bytes(path) {
            ca_certs.extend(parse_certificates(&pem));
        }
    }
    let configured = settings
        .security
        .iter()
        .flat_map(|security| &security.tls)
        .flat_map(|tls| list(&tls.certificate_authorities));
    for bundle in configured {
        let pem = match inline::contents(bundle) {
            Some(pem) => pem,
            None => download(store, settings, bundle, &ca_certs)
                .and_then(|sha256| store.bytes(&sha256))
                .context("a certificate authority of the config")?,
        };
        ca_certs.extend(parse_certificates(&pem));
    }
    Ok(ca_certs)
}

fn download(
    store: &Store,
    settings: &schema::Ignition,
    resource: &Resource,
    ca_certs: &[Certificate<'static>],
) -> Result<String> {
    let url = resource.source.as_deref().unwrap_or_default();
    let uri = url
        .parse::<Uri>()
        .ok()
        .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
        .context("a running machine fetches by http and https only")?;
    let client = HttpClient::new(ca_certs, read_timeout(settings), proxy_for(settings, &uri)?);
    let headers: Vec<(&str, &str)> = list(&resource.http_headers)
        .iter()
        .filter_map(|header| Some((header.name.as_str(), header.value.as_deref()?)))
        .collect();
    let response = client.get(url, &headers)?;
    let status = response.status();
    ensure!(
        matches!(status.as_u16(), 200 | 204),
        "the server answered {status}"
    );

    let mut body: Box<dyn Read> = Box::new(response.into_body().into_reader());
    if resource.compression.as_deref() == Some("gzip") {
        body = Box::new(MultiGzDecoder::new(body));
    }
    let mut limited = body.take(MAX_BYTES + 1);
    let sha256 = store.stage(&mut limited)?;
    ensure!(
        limited.limit() > 0,
        "it is larger than the limit of {} GiB",
        MAX_BYTES >> 30
    );

    let verification = resource.verification.as_ref();
    let expected_hash = verification.and_then(|verification| verification.hash.as_deref());
    ensure!(
        matches_hash(store, &sha256, expected_hash)?,
        "the downloaded contents do not match the hash in the config"
    );
    Ok(sha256)
}

fn read_timeout(settings: &schema::Ignition) -> Option<Duration> {
    let seconds = settings.timeouts.as_ref()?.http_response_headers?;
    u64::try_from(seconds).ok().map(Duration::from_secs)
}

/// Returns true if the stored contents match a hash in Ignition's form, such as `sha512-…`.
/// With no hash, any contents match.
pub(in crate::agent) fn matches_hash(
    store: &Store,
    sha256: &str,
    hash: Option<&str>,
) -> Result<bool> {
    let Some(hash) = hash else {
        return Ok(true);
    };
    match hash.split_once('-') {
        None => Ok(false),
        Some(("sha256", expected)) => Ok(expected.eq_ignore_ascii_case(sha256)),
        Some((_, expected)) => {
            let actual = hash_of::<Sha512>(store.open(sha256)?)?;
            Ok(expected.eq_ignore_ascii_case(&actual))
        }
    }
}

/// Returns the config's proxy for a URL. As in Ignition, the environment's proxy is ignored, and
/// loopback addresses and the hosts in `noProxy` are reached directly.
fn proxy_for(settings: &schema::Ignition, uri: &Uri) -> Result<Option<Proxy>> {
    let Some(proxy) = &settings.proxy else {
        return Ok(None);
    };
    let host = uri.host().unwrap_or_default();
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    let is_excluded = list(&proxy.no_proxy)
        .iter()
        .any(|pattern| no_proxy_matches(pattern, &host, uri.port_u16()));
    if is_loopback(&host) || is_excluded {
        return Ok(None);
    }
    let url = match uri.scheme_str() {
        Some("https") => &proxy.https_proxy,
        _ => &proxy.http_proxy,
    };
    match url.as_deref() {
        None | Some("") => Ok(None),
        Some(url) => Proxy::new(url)
            .map(Some)
            .map_err(|_| anyhow!("the config's proxy is not a usable URL")),
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Matches one item of `noProxy`: `*`, an address range, or a domain with an optional port.
fn no_proxy_matches(pattern: &str, host: &str, port: Option<u16>) -> bool {
    if pattern.contains('/') {
        return match (pattern.parse::<IpNet>(), host.parse::<IpAddr>()) {
            (Ok(range), Ok(address)) => range.contains(&address),
            _ => false,
        };
    }
    let name = port
        .and_then(|port| pattern.strip_suffix(&format!(":{port}")))
        .unwrap_or(pattern)
        .to_ascii_lowercase();
    let domain = name.trim_start_matches(['*', '.']);
    name == "*" || name == host || host.ends_with(&format!(".{domain}"))
}

#[cfg(test)]
mod tests {
    use super::no_proxy_matches;

    #[test]
    fn no_proxy_matches_domains_ranges_and_ports() {
        for (pattern, host, expected) in [
            ("example.com", "example.com", true),
            ("example.com", "files.example.com", true),
            (".example.com", "example.com", false),
            ("example.com", "badexample.com", false),
            ("example.com:8080", "example.com", true),
            ("example.com:80", "example.com", false),
            ("10.0.0.0/8", "10.2.3.4", true),
            ("10.9.9.9/8", "10.2.3.4", true),
            ("10.0.0.0/8", "11.2.3.4", false),
            ("10.0.0.0/8", "example.com", false),
            ("0.0.0.0/0", "fd12::1", false),
            ("fd00::/8", "fd12::1", true),
            ("*", "anything", true),
        ] {
            let matches = no_proxy_matches(pattern, host, Some(8080));
            assert_eq!(matches, expected, "{pattern} {host}");
        }
    }
}
