//! `pointer --verify`: asks the server whether it would answer the machine.
//!
//! The request is a HEAD, which uses up no boot request and records no machine as seen.

use anyhow::{Result, anyhow, bail};
use axum::http::StatusCode;

use crate::cli::output;
use crate::http::client::{HttpClient, without_secrets};

/// Fails if a machine with this pointer would not reach the server, or would be turned away.
///
/// `ca_certs` are the pointer's own. The token is sent only to a server that one of them has signed.
pub(super) fn ask_server(
    url: &str,
    pool: &str,
    ca_certs: &[String],
    token: Option<&str>,
) -> Result<()> {
    let shown_url = without_secrets(url);
    let has_own_ca = !ca_certs.is_empty();
    let bundle = ca_certs.join("\n");
    let client = HttpClient::trusting(has_own_ca.then_some(bundle.as_bytes()));
    let authorization = token.map(|token| format!("Bearer {token}"));
    let mut headers = Vec::new();
    if has_own_ca && let Some(value) = &authorization {
        headers.push(("Authorization", value.as_str()));
    }
    let response = client.head(url, &headers).map_err(|error| {
        anyhow!("cannot ask {shown_url}: {error}; check the name and the port in --url, and the server's certificate")
    })?;
    match response.status() {
        StatusCode::OK => output::note(format_args!(
            "note: the server has a config for pool {pool}"
        )),
        StatusCode::NOT_FOUND => bail!(
            "the server has no pool {pool}: {shown_url} is not found; check the pool's name, and the port in --url"
        ),
        StatusCode::UNAUTHORIZED if token.is_none() => {
            bail!("the server wants a token for pool {pool}; leave out --no-token")
        }
        StatusCode::UNAUTHORIZED if has_own_ca => bail!(
            "the server refuses the token; it must be for pool {pool}, unexpired, and signed with the server's key"
        ),
        StatusCode::UNAUTHORIZED => output::note(
            "warning: the server answers, but the pool and the token are not checked, since the \
             pointer has no CA to prove that the server is yours",
        ),
        StatusCode::SERVICE_UNAVAILABLE => output::note(
            "warning: the server has no config for this machine yet, so the machine would wait; \
             `pilotlight status` says why",
        ),
        status => bail!("{shown_url} answers {status}; check --url and --host"),
    }
    Ok(())
}
