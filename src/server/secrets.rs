//! Decides whether the calling machine gets the secrets that its config refers to, and looks them up.
//!
//! A value goes only to a request with a token, over TLS, whatever the pool's access. A secret that
//! the whole pool does not share goes only to the Host's own token.

use axum::http::StatusCode;
use axum::http::request::Parts;

use super::auth::{Caller, Purpose};
use super::error::HttpError;
use super::request::is_tls;
use crate::boot::token::TokenError;
use crate::ignition::Config;
use crate::ignition::secret::{self, SecretError, SecretValues};

/// Returns the values that the machine needs. Fails unless it may have them all, and all are there.
pub(super) fn values_for<'a>(
    caller: &'a Caller,
    request: &Parts,
    purpose: Purpose,
) -> Result<SecretValues<'a>, HttpError> {
    let mut values = SecretValues {
        host: caller.host_name(),
        ..SecretValues::default()
    };
    let configs = caller.pool_configs()?;
    let overlay = caller.overlay()?;
    let own = overlay.map(|overlay| &overlay.secrets);
    if !configs.has_secrets && own.is_none_or(|own| own.is_empty()) {
        return Ok(values);
    }
    if configs.mcs_compat.is_some() {
        return Err(HttpError::unavailable(
            "the config refers to a secret, which only `pilotlight serve` hands out",
        ));
    }

    let content = configs.host_configs().with_secret_entries(overlay);
    let mut needed = Vec::new();
    for (place, reference) in content.ignition.secret_references() {
        if purpose == Purpose::Provisioning || !place.is_disk_key() {
            needed.push((place, secret::for_host(reference, values.host)));
        }
    }
    if needed.is_empty() {
        return Ok(values);
    }
    let shared = configs.rendered.shared_secrets();
    let mut secrets = needed.iter();
    let are_all_shared = secrets.all(|(place, reference)| shared.contains(place, reference));
    authorize(caller, request, are_all_shared)?;

    let secrets = &caller.cache.secrets;
    for (place, reference) in needed {
        let value = if place.is_disk_key() {
            secrets.present_value(&reference)
        } else {
            let mut uses = [shared].into_iter().chain(own);
            let mark = uses.find_map(|uses| uses.marks.get(&reference)?.as_deref());
            mark.and_then(|mark| secrets.value(mark))
        };
        let Some(value) = value else {
            return Err(SecretError::Missing(reference).into());
        };
        values.by_reference.insert(reference, value);
    }
    Ok(values)
}

/// Returns the bootstrap data of the Machine that the calling Host is being installed for, if that
/// has any. It goes only to the token of that very install.
pub(super) fn bootstrap_data(
    caller: &Caller,
    request: &Parts,
) -> Result<Option<Config>, HttpError> {
    let states = caller.cache.watched_host_states.as_ref();
    let state = states
        .zip(caller.host_name())
        .and_then(|(states, host)| states.get(host));
    let Some(claim) = state.and_then(|state| state.claim.as_ref()) else {
        return Ok(None);
    };
    if !claim.has_bootstrap_data || caller.install_id != claim.install {
        return Ok(None);
    }
    authorize(caller, request, false)?;
    if caller.token.as_ref().and_then(|token| token.claims.install) != claim.install {
        let reason = "the Machine's bootstrap data goes only to the token of its install";
        return Err(HttpError::new(StatusCode::FORBIDDEN, reason));
    }
    let data = caller.cache.secrets.bootstrap_data(&claim.machine.uid);
    match data.map(Config::parse) {
        Some(Ok(config)) => Ok(Some(config)),
        _ => Err(HttpError::unavailable(
            "the Machine's bootstrap data has not reached this server yet",
        )),
    }
}

fn authorize(caller: &Caller, request: &Parts, are_all_shared: bool) -> Result<(), HttpError> {
    if !is_tls(request) {
        let reason = "the config has a secret, so it is served only over HTTPS";
        return Err(HttpError::new(StatusCode::FORBIDDEN, reason));
    }
    let Some(token) = &caller.token else {
        let mut error = HttpError::unauthorized(TokenError::Missing, &caller.pool);
        error.reason.insert_str(0, "the config has a secret, so ");
        return Err(error);
    };
    if are_all_shared || token.claims.proves_host() {
        return Ok(());
    }
    Err(HttpError::new(
        StatusCode::FORBIDDEN,
        format!(
            "this Host has a secret, which goes only to its own token; \
             `pilotlight token {} --host {}` makes one",
            caller.pool,
            caller.host_name().unwrap_or_default()
        ),
    ))
}

/// The secret may yet be created or corrected, so the machine waits.
impl From<SecretError> for HttpError {
    fn from(error: SecretError) -> Self {
        Self::unavailable(error.to_string())
    }
}
