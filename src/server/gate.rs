//! Who may have a pool's config.

use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;

use super::catalog::Catalog;
use super::routes::{Refusal, parameter, unavailable};
use super::{AccessFlag, State};
use crate::boot::token::{Claims, Invalid};
use crate::model::Access;

/// A token that is good for the request.
pub(super) struct Ticket {
    pub token: String,
    pub claims: Claims,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Provisioning,
    Converging,
    Report,
}

impl State {
    /// None while the pool's policy cannot be read.
    pub(super) fn access(&self, catalog: Option<&Catalog>, pool: &str) -> Option<Access> {
        match catalog.and_then(|catalog| catalog.pools.get(pool)) {
            Some(entry) => entry.access.level,
            None if self.settings.access == Some(AccessFlag::TokenEverywhere) => Some(Access::Token),
            // There is nothing to get from a pool that is not known, and the route says so.
            None => Some(Access::Open),
        }
    }

    /// By the cluster's key if there is one, since other replicas have that too.
    pub(super) fn sign(&self, claims: &Claims) -> Option<String> {
        self.settings.keys.iter().rev().find_map(|keys| keys.borrow().as_ref()?.sign(claims))
    }
}

/// An open pool lets everyone in, and a good token may still get more there.
pub(super) async fn admit(
    state: &State,
    catalog: Option<&Catalog>,
    pool: &str,
    request: &Parts,
    purpose: Purpose,
) -> Result<Option<Ticket>, Refusal> {
    let bearer = request.headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
        // Zincati can send one only as the password in its URL.
        let password = || Some(String::from_utf8(STANDARD.decode(token).ok()?).ok()?.split_once(':')?.1.to_owned());
        match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(token.trim().to_owned()),
            "basic" => password(),
            _ => None,
        }
    });
    let (mut why, mut is_unsure) = (Invalid::Missing, false);
    for token in bearer.into_iter().chain(parameter(request, "token")) {
        for keys in &state.settings.keys {
            let checked = keys.borrow().as_ref().map(|keys| keys.check(&token, pool, Timestamp::now()));
            match checked {
                Some(Ok(claims)) if claims.renews && purpose == Purpose::Provisioning => why = Invalid::OnlyConverges,
                Some(Ok(claims)) if purpose != Purpose::Report && is_spent(state, catalog, &claims).await? => {
                    why = Invalid::Spent;
                }
                Some(Ok(claims)) => return Ok(Some(Ticket { token, claims })),
                Some(Err(Invalid::Forged)) if why != Invalid::Missing => {}
                Some(Err(invalid)) => why = invalid,
                None => is_unsure = true,
            }
        }
    }
    // Ignition gives up on a 401, so that is only for what will not mend by waiting.
    match state.access(catalog, pool) {
        _ if is_unsure => Err(unavailable("the keys for tokens have not been read yet")),
        Some(Access::Open) => Ok(None),
        None => Err(unavailable("the pool's policy cannot be read, so it needs a token for now")),
        Some(Access::Token | Access::Identifier) => Err((StatusCode::UNAUTHORIZED, why.to_string())),
    }
}

/// An install's token has no end in time, so its Host's state ends it.
async fn is_spent(state: &State, catalog: Option<&Catalog>, claims: &Claims) -> Result<bool, Refusal> {
    let Some((id, host)) = claims.install.zip(claims.host.as_deref()) else { return Ok(false) };
    let install = match catalog.and_then(|catalog| catalog.installs.as_ref()) {
        Some(watched) => watched.get(host).cloned(),
        None => state.progress(host).await?.install,
    };
    Ok(install.is_some_and(|install| install.ends(id)))
}
