//! The hint that the server logs once it is ready: a `curl` command that fetches a config.

use std::net::{Ipv4Addr, SocketAddr};

use super::cache::ResponseCache;
use crate::boot::quote::for_shell;
use crate::model::Access;
use crate::tls::pem::CertInfo;
use crate::tls::server_cert::ServerCert;

/// Returns a command that works when it is run on the server's own machine.
///
/// `token_command` is a shell command that prints a token when a pool's name is appended.
pub(super) fn curl_command(
    cache: &ResponseCache,
    certificate: &ServerCert,
    address: SocketAddr,
    token_command: &str,
) -> String {
    let pool = example_pool(cache);
    let target = curl_target(&certificate.info(), address);
    let ca = for_shell(&certificate.trust_anchor().display().to_string());
    let entry = cache.pools.get(pool);
    // A pool whose access is not known, because its policy is broken, counts as needing a token.
    let needs_token = entry.is_some_and(|entry| entry.access.level != Some(Access::Open));
    if needs_token {
        let pool = for_shell(pool);
        let token = format!("\"$({token_command} {pool})\"");
        return format!("curl --cacert {ca} --oauth2-bearer {token} {target}/config/{pool}");
    }
    format!("curl --cacert {ca} {target}/config/{pool}")
}

/// `worker`, unless that pool is not served and another one is.
fn example_pool(cache: &ResponseCache) -> &str {
    let served: Vec<&str> = cache
        .pools
        .iter()
        .filter(|(_, entry)| entry.configs.is_some())
        .map(|(pool, _)| pool.as_str())
        .collect();
    match served.first() {
        Some(first) if !served.contains(&"worker") => first,
        _ => "worker",
    }
}

/// The arguments with which curl reaches `address` under a name that the certificate covers.
/// They end in the origin of the URL, so the caller can append a path.
fn curl_target(certificate: &CertInfo, address: SocketAddr) -> String {
    let port = address.port();
    let ip = if address.ip().is_unspecified() {
        Ipv4Addr::LOCALHOST.into()
    } else {
        address.ip()
    };
    if ip == Ipv4Addr::LOCALHOST && certificate.covers("localhost") {
        return format!("https://localhost:{port}");
    }
    let ip = ip.to_string();
    if certificate.covers(&ip) {
        return format!("https://{}:{port}", url_host(&ip));
    }
    // A wildcard name is made into one that it covers.
    let name = match certificate.names.first() {
        Some(name) => url_host(&name.replace('*', "any")),
        None => "localhost".to_owned(),
    };
    // curl's syntax is FROM_HOST:FROM_PORT:TO_HOST:TO_PORT, where an empty part matches or keeps any.
    let connect_to = for_shell(&format!("::{}:", url_host(&ip)));
    format!("--connect-to {connect_to} https://{name}:{port}")
}

/// Puts an IPv6 address in brackets.
fn url_host(host: &str) -> String {
    if host.contains(':') {
        format!("[{host}]")
    } else {
        host.to_owned()
    }
}
