//! Decides what the server adds to one new machine's config, besides its pool's config and its
//! Host's overlay: a hostname, the agent, credentials to join a cluster, and a report of the boot.

use axum::http::request::Parts;
use jiff::Timestamp;

use super::State;
use super::auth::{Caller, VerifiedToken};
use super::error::HttpError;
use super::join::JoinRequest;
use super::request::{authority, is_tls};
use crate::boot::additions::{self, ServerAddress};
use crate::boot::installer::InstallReporter;
use crate::boot::token::Claims;
use crate::boot::{hostname, os_updates};
use crate::ignition::Config;
use crate::model::AgentMode;

/// Returns the URL and the CA certificates with which the machine reaches the TLS port.
pub(super) fn server_address(state: &State, request: &Parts) -> Result<ServerAddress, HttpError> {
    let ca_certs = state.certificate.ca_certs();
    if ca_certs.is_empty() {
        return Err(HttpError::unavailable("the server's CA cannot be read"));
    }
    let url = match &state.settings.url {
        Some(url) => url.clone(),
        None => {
            let authority = authority(request)?;
            let port = match authority.port_u16() {
                Some(port) if is_tls(request) => port,
                _ => state.tls_port,
            };
            format!("https://{}:{port}", authority.host())
        }
    };
    Ok(ServerAddress { url, ca_certs })
}

/// Returns the additions for the calling machine, or None if it gets none.
pub(super) async fn additions(
    caller: &Caller,
    request: &Parts,
) -> Result<Option<Config>, HttpError> {
    let state = &*caller.state;
    let pool = caller.pool.as_str();
    let provisioning = caller.pool_entry()?.provisioning()?;
    if !provisioning.adds_anything() && caller.install_id.is_none() {
        return Ok(None);
    }
    // Credentials go only to a machine that has shown a token, and never over plain HTTP.
    let token = if is_tls(request) {
        caller.token.as_ref()
    } else {
        None
    };

    let mut config = Config::default();
    if caller.host.is_none()
        && let Some(pattern) = &provisioning.hostname
        && let Some(name) = hostname::expand(pattern, pool, &caller.identifiers)
    {
        additions::add_hostname(&mut config, &name);
    }
    os_updates::add_files(&mut config, provisioning.os_updates);
    if provisioning.agent != AgentMode::None {
        let server = server_address(state, request)?;
        add_agent(&mut config, caller, &server).await?;
        if let Some(extra) = &state.settings.first_boot_config {
            config.merge_unchecked(extra);
        }
        if provisioning.agent == AgentMode::Converge {
            add_converge(&mut config, caller, &server, token);
        }
    }
    if let Some(join) = &provisioning.join {
        let join_request = JoinRequest {
            pool,
            host: caller.host.as_deref(),
            join,
            registration: &provisioning.registration,
            rendered: &caller.pool_configs()?.rendered,
            bootstrap_tokens: &caller.cache.bootstrap_tokens,
            claims: token.map(|token| &token.claims),
            token_requests: state.token_requests.as_ref(),
        };
        join_request.add_to(&mut config)?;
    }
    if let Some(install_id) = caller.install_id
        && let Some(host) = caller.host_name()
    {
        let reporter = InstallReporter {
            server: &server_address(state, request)?,
            pool,
            host,
            install_id,
            token: caller.token_text(),
        };
        reporter.add_first_boot_report(&mut config);
    }
    Ok(Some(config))
}

/// Adds the agent's binary for the machine's architecture, or for ours if the machine gave none.
async fn add_agent(
    config: &mut Config,
    caller: &Caller,
    server: &ServerAddress,
) -> Result<(), HttpError> {
    let architecture = caller.architecture.unwrap_or(std::env::consts::ARCH);
    let Some(binary) = caller.state.agent_binaries.open(architecture).await else {
        return Err(HttpError::unavailable(format!(
            "the server has no agent for {architecture}; put one into --assets"
        )));
    };
    server.add_agent(config, architecture, &binary.sha512);
    Ok(())
}

/// Adds the unit that runs `converge --watch`. It gets a renewable token in exchange for `token`.
fn add_converge(
    config: &mut Config,
    caller: &Caller,
    server: &ServerAddress,
    token: Option<&VerifiedToken>,
) {
    let mut claims = Claims::for_converge(&caller.pool, caller.host_name(), Timestamp::now());
    claims.is_via_pool =
        claims.host.is_some() && token.is_some_and(|token| !token.claims.proves_host());
    let renewable_token = token.and_then(|token| token.exchange_for(&claims));
    let identity = caller.identity_query();
    server.add_converge(config, &caller.pool, &identity, renewable_token.as_deref());
}
