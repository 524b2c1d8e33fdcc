//! What the server says once it is ready: a command that works.

use std::net::SocketAddr;

use super::cache::Catalog;
use crate::boot::quote::for_shell;
use crate::model::Access;
use crate::tls::server_cert::ServerCert;

/// A command that fetches a config from this host, by a name that the certificate has.
///
/// `token_command` prints a token for the pool whose name follows it.
pub(super) fn curl_line(
    catalog: &Catalog,
    identity: &ServerCert,
    address: SocketAddr,
    token_command: &str,
) -> String {
    let served = catalog
        .pools
        .iter()
        .filter(|(_, entry)| entry.answers.is_some())
        .map(|(pool, _)| pool.as_str());
    let pool = served
        .min_by_key(|pool| *pool != "worker")
        .unwrap_or("worker");
    let bracketed = |host: &str| {
        if host.contains(':') {
            format!("[{host}]")
        } else {
            host.to_owned()
        }
    };
    let facts = identity.facts();
    let port = address.port();
    let ip = address.ip();
    let is_localhost = ip.is_unspecified() || ip == std::net::Ipv4Addr::LOCALHOST;
    let local = if ip.is_unspecified() {
        "127.0.0.1".to_owned()
    } else {
        ip.to_string()
    };
    let reach = match ["localhost", &local]
        .into_iter()
        .skip(usize::from(!is_localhost))
        .find(|host| facts.covers(host))
    {
        Some(host) => format!("https://{}:{port}", bracketed(host)),
        None => {
            let name = facts.names.first().map_or("localhost".to_owned(), |name| {
                bracketed(&name.replace('*', "any"))
            });
            format!(
                "--connect-to {} https://{name}:{port}",
                for_shell(&format!("::{}:", bracketed(&local)))
            )
        }
    };
    let ca = for_shell(&identity.trust_anchor().display().to_string());
    let needs_token = catalog
        .pools
        .get(pool)
        .is_some_and(|entry| entry.access.level != Some(Access::Open));
    if needs_token {
        let pool = for_shell(pool);
        return format!(
            "curl --cacert {ca} --oauth2-bearer \"$({token_command} {pool})\" {reach}/config/{pool}"
        );
    }
    format!("curl --cacert {ca} {reach}/config/{pool}")
}
