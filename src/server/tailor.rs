//! Decides what one new machine gets besides its pool's config and its Host's part.

use axum::http::header;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use jiff::Timestamp;

use super::State;
use super::asker::Asker;
use super::catalog::{Answers, Entry};
use super::join::JoinRequest;
use super::routes::{Refusal, Scheme, bad, unavailable};
use crate::api::join::bootstrap::Tokens;
use crate::boot::additions::{self, Server};
use crate::boot::hostname;
use crate::boot::installer::Reporting;
use crate::boot::token::Claims;
use crate::ignition::Config;
use crate::model::AgentMode;

/// The name by which the machine has reached us. It goes into scripts.
fn authority(request: &Parts) -> Result<Authority, Refusal> {
    let is_plain = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
    let host = request.headers.get(header::HOST).and_then(|host| host.to_str().ok()).filter(is_plain);
    host.and_then(|host| host.parse().ok()).ok_or_else(|| bad("the Host header is missing, or is no host's name"))
}

fn is_secure(request: &Parts) -> bool {
    matches!(request.extensions.get(), Some(Scheme("https")))
}

/// The URL of the port that the request came by.
pub(super) fn base_url(request: &Parts) -> Result<String, Refusal> {
    Ok(format!("{}://{}", if is_secure(request) { "https" } else { "http" }, authority(request)?))
}

pub(super) fn server<'a>(state: &State, request: &Parts, authorities: &'a [String]) -> Result<Server<'a>, Refusal> {
    if authorities.is_empty() {
        return Err(unavailable("the server's CA cannot be read"));
    }
    let url = match (&state.settings.url, authority(request)) {
        (Some(url), _) => url.clone(),
        (None, reached) => {
            let reached = reached?;
            let port = reached.port_u16().filter(|_| is_secure(request)).unwrap_or(state.secure_port);
            format!("https://{}:{port}", reached.host())
        }
    };
    Ok(Server { url, authorities })
}

pub(super) struct Tailor<'a> {
    pub state: &'a State,
    pub pool: (&'a str, &'a Entry),
    pub answers: &'a Answers,
    pub request: &'a Parts,
    pub asker: &'a Asker,
    pub bootstrap_tokens: &'a Tokens,
}

impl Tailor<'_> {
    /// None if there are none.
    pub async fn additions(&self) -> Result<Option<Config>, Refusal> {
        let Self { state, pool: (pool, entry), request, asker, .. } = *self;
        let settings = entry.provisioning()?;
        if !settings.adds_anything() && asker.install.is_none() {
            return Ok(None);
        }
        let (mut config, authorities) = (Config::default(), state.identity.authorities());
        // No credential crosses the network in the clear, and none goes to a machine that has shown none.
        let ticket = asker.ticket.as_ref().filter(|_| is_secure(request));
        let pattern = settings.hostname.as_deref().filter(|_| asker.host.is_none());
        if let Some(name) = pattern.and_then(|pattern| hostname::of(pattern, pool, &asker.identifiers)) {
            additions::hostname(&mut config, &name);
        }
        if settings.agent != AgentMode::None {
            let architecture = asker.architecture.unwrap_or(std::env::consts::ARCH);
            let (program, server) = (state.programs.open(architecture).await, server(state, request, &authorities)?);
            let lack = || unavailable(&format!("the server has no agent for {architecture}; put one into --assets"));
            server.add_agent(&mut config, architecture, &program.ok_or_else(lack)?.sha512);
            if settings.agent == AgentMode::Converge {
                let claims = Claims::for_converge(pool, asker.host.as_ref().map(|host| host.name()), Timestamp::now());
                let token = ticket.and_then(|_| state.sign(&claims));
                server.add_converge(&mut config, pool, &asker.identity(), token.as_deref());
            }
        }
        if let Some(join) = &settings.join {
            let request = JoinRequest {
                pool,
                host: asker.host.as_deref(),
                join,
                registration: &settings.registration,
                rendered: &self.answers.rendered,
                bootstrap_tokens: self.bootstrap_tokens,
                may_join: ticket.is_some(),
            };
            request.add_to(&mut config)?;
        }
        if let Some((id, host)) = asker.install.zip(asker.host.as_ref()) {
            let (server, token) = (&server(state, request, &authorities)?, asker.token());
            Reporting { server, pool, host: host.name(), id, token }.add_first_boot(&mut config);
        }
        Ok(Some(config))
    }
}
