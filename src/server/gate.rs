//! Who may have a pool's config.

use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use jiff::Timestamp;

use super::State;
use super::catalog::Catalog;
use super::routes::{Refusal, parameter};
use crate::boot::token::Invalid;
use crate::source::Gate;

/// Gives the request's token if it is a good one for the pool.
pub(super) fn admit(
    state: &State,
    catalog: Option<&Catalog>,
    pool: &str,
    request: &Parts,
) -> Result<Option<String>, Refusal> {
    let own = catalog.and_then(|catalog| catalog.pools.get(pool)).map_or(Gate::Open, |entry| entry.gate);
    let gate = if state.settings.needs_tokens { Gate::Token } else { own };
    if gate == Gate::Open {
        return Ok(None);
    }
    let bearer = request.headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned())
    });
    let (mut why, mut is_unsure, now) = (Invalid::Missing, false, Timestamp::now());
    for token in bearer.into_iter().chain(parameter(request, "token")) {
        for keys in &state.settings.keys {
            match keys.borrow().as_ref().map(|keys| keys.check(&token, pool, now)) {
                Some(Ok(())) => return Ok(Some(token)),
                Some(Err(Invalid::Forged)) if why != Invalid::Missing => {}
                Some(Err(invalid)) => why = invalid,
                None => is_unsure = true,
            }
        }
    }
    // Ignition gives up on a 401, so that is only for what will not mend by waiting.
    Err(match gate {
        Gate::Unknown => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the pool's policy cannot be read, so it needs a token for now".to_owned(),
        ),
        _ if is_unsure => (StatusCode::SERVICE_UNAVAILABLE, "the keys for tokens have not been read yet".to_owned()),
        _ => (StatusCode::UNAUTHORIZED, why.to_string()),
    })
}
