//! Decides what one new machine gets besides its pool's config and its Host's part.

use axum::http::header;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use jiff::Timestamp;

use super::State;
use super::auth::caller::Caller;
use super::join::JoinRequest;
use super::routes::{Refusal, Scheme, bad, unavailable};
use crate::boot::additions::{self, Server};
use crate::boot::hostname;
use crate::boot::installer::Reporting;
use crate::boot::token::Claims;
use crate::ignition::Config;
use crate::model::AgentMode;

/// The name by which the machine has reached us. It goes into scripts.
fn authority(request: &Parts) -> Result<Authority, Refusal> {
    let is_plain = |text: &&str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c))
    };
    let host = request
        .headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok())
        .filter(is_plain);
    host.and_then(|host| host.parse().ok())
        .ok_or_else(|| bad("the Host header is missing, or is no host's name"))
}

fn is_secure(request: &Parts) -> bool {
    matches!(request.extensions.get(), Some(Scheme("https")))
}

/// The URL of the port that the request came by.
pub(super) fn base_url(request: &Parts) -> Result<String, Refusal> {
    Ok(format!(
        "{}://{}",
        if is_secure(request) { "https" } else { "http" },
        authority(request)?
    ))
}

pub(super) fn server<'a>(
    state: &State,
    request: &Parts,
    authorities: &'a [String],
) -> Result<Server<'a>, Refusal> {
    if authorities.is_empty() {
        return Err(unavailable("the server's CA cannot be read"));
    }
    let url = match (&state.settings.url, authority(request)) {
        (Some(url), _) => url.clone(),
        (None, reached) => {
            let reached = reached?;
            let port = reached
                .port_u16()
                .filter(|_| is_secure(request))
                .unwrap_or(state.secure_port);
            format!("https://{}:{port}", reached.host())
        }
    };
    Ok(Server { url, authorities })
}

/// None if the machine gets nothing more.
pub(super) async fn additions(asker: &Caller, request: &Parts) -> Result<Option<Config>, Refusal> {
    let state = &*asker.state;
    let pool = asker.pool.as_str();
    let settings = asker.entry()?.provisioning()?;
    if !settings.adds_anything() && asker.install.is_none() {
        return Ok(None);
    }
    let mut config = Config::default();
    let authorities = state.identity.authorities();
    // No credential crosses the network in the clear, and none goes to a machine that has shown none.
    let ticket = if is_secure(request) {
        asker.ticket.as_ref()
    } else {
        None
    };
    if asker.host.is_none()
        && let Some(pattern) = &settings.hostname
        && let Some(name) = hostname::of(pattern, pool, &asker.identifiers)
    {
        additions::hostname(&mut config, &name);
    }
    if settings.agent != AgentMode::None {
        let architecture = asker.architecture.unwrap_or(std::env::consts::ARCH);
        let server = server(state, request, &authorities)?;
        let lack = || {
            unavailable(&format!(
                "the server has no agent for {architecture}; put one into --assets"
            ))
        };
        let program = state.programs.open(architecture).await.ok_or_else(lack)?;
        server.add_agent(&mut config, architecture, &program.sha512);
        if settings.agent == AgentMode::Converge {
            let claims = Claims::for_converge(
                pool,
                asker.host.as_ref().map(|host| host.name()),
                Timestamp::now(),
            );
            let token = ticket.and_then(|ticket| ticket.sign(&claims));
            server.add_converge(&mut config, pool, &asker.identity(), token.as_deref());
        }
    }
    if let Some(join) = &settings.join {
        let request = JoinRequest {
            pool,
            host: asker.host.as_deref(),
            join,
            registration: &settings.registration,
            rendered: &asker.answers()?.rendered,
            bootstrap_tokens: &asker.catalog.bootstrap_tokens,
            claims: ticket.map(|ticket| &ticket.claims),
            token_requests: state.token_requests.as_ref(),
        };
        request.add_to(&mut config)?;
    }
    if let (Some(id), Some(host)) = (asker.install, &asker.host) {
        let server = &server(state, request, &authorities)?;
        Reporting {
            server,
            pool,
            host: host.name(),
            id,
            token: asker.token(),
        }
        .add_first_boot(&mut config);
    }
    Ok(Some(config))
}
