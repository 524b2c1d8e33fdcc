//! The one place where requests are authenticated.
//!
//! The routes that hand out a config, take a report or give a slot are built with a `Gatekeeper` and
//! nothing else. They can reach the pools, the keys and the machines' state only through the `Caller`
//! that it returns, so none of them can skip a check.

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};

use self::caller::Caller;
use super::cache::Catalog;
use super::metrics::Metrics;
use super::routes::config::shortened;
use super::routes::{Refusal, parameter, unavailable};
use super::{AccessFlag, State};
use crate::boot::token::{Claims, Invalid, Keys};
use crate::lifecycle::progress::{BootStage, HostState};
use crate::model::Access;

pub(crate) mod caller;
mod network_boot;

pub(super) use self::network_boot::BootMode;

/// How long a replica's watch may take to show a request that another replica has already acted on.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone)]
pub(super) struct Gatekeeper(Arc<State>);

/// A token that is good for the request.
pub(super) struct Ticket {
    pub token: String,
    pub claims: Claims,
    /// The keys as they were when they accepted the token.
    keys: Keys,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Provisioning,
    Converging,
    Slot,
    Report,
}

impl Ticket {
    /// Signs a token that is handed out in exchange for this one.
    ///
    /// The same keys sign it, so a revocation that ends this token ends the new one too, however the two race.
    pub fn sign(&self, claims: &Claims) -> Option<String> {
        self.keys.sign(claims)
    }
}

impl Gatekeeper {
    pub fn new(state: Arc<State>) -> Self {
        Self(state)
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub fn logs_client(&self) -> bool {
        self.0.settings.logs_client
    }

    pub fn request_timeout(&self) -> Duration {
        self.0.settings.limits.request
    }

    pub fn has_pool(&self, pool: &str) -> bool {
        self.0
            .catalog
            .load()
            .as_ref()
            .is_some_and(|catalog| catalog.pools.contains_key(pool))
    }

    /// Checks that the request may have this pool, and only then finds out which machine it is.
    pub async fn admit(
        &self,
        pool: &str,
        request: &Parts,
        purpose: Purpose,
    ) -> Result<Caller, Refusal> {
        let catalog = self.catalog()?;
        let ticket = self.authorize(&catalog, pool, request, purpose).await?;
        let mut asker = Caller::new(self.0.clone(), catalog, pool, ticket);
        asker.identify(request, purpose)?;
        Ok(asker)
    }

    fn catalog(&self) -> Result<Arc<Catalog>, Refusal> {
        self.0
            .catalog
            .load_full()
            .ok_or_else(|| unavailable("the source has not been read yet"))
    }

    /// None while the pool's policy cannot be read.
    fn access(&self, catalog: &Catalog, pool: &str) -> Option<Access> {
        match catalog.pools.get(pool) {
            Some(entry) => entry.access.level,
            None if self.0.settings.access == Some(AccessFlag::TokenEverywhere) => {
                Some(Access::Token)
            }
            // There is nothing to get from a pool that is not known, and the route says so.
            None => Some(Access::Open),
        }
    }

    /// An open pool lets everyone in, and a good token may still get more there.
    async fn authorize(
        &self,
        catalog: &Catalog,
        pool: &str,
        request: &Parts,
        purpose: Purpose,
    ) -> Result<Option<Ticket>, Refusal> {
        let invalid = match self.authenticate(catalog, pool, request, purpose).await? {
            Ok(ticket) => return Ok(Some(ticket)),
            Err(invalid) => invalid,
        };
        // Ignition gives up on a 401, so that is only for what will not mend by waiting.
        match self.access(catalog, pool) {
            Some(Access::Open) => Ok(None),
            Some(Access::Token | Access::Identifier) => Err(unauthorized(invalid, pool)),
            None => Err(unavailable(
                "the pool's policy cannot be read, so it needs a token for now",
            )),
        }
    }

    /// Finds the request's good token. The outer error says that this cannot be decided now.
    async fn authenticate(
        &self,
        catalog: &Catalog,
        pool: &str,
        request: &Parts,
        purpose: Purpose,
    ) -> Result<Result<Ticket, Invalid>, Refusal> {
        let mut why = Invalid::Missing;
        let mut has_unread_keys = false;
        for token in header_token(request)
            .into_iter()
            .chain(parameter(request, "token"))
        {
            for source in &self.0.settings.keys {
                let Some(keys) = source.borrow().clone() else {
                    has_unread_keys = true;
                    continue;
                };
                let outcome = match keys.check(&token, pool, Timestamp::now()) {
                    Ok(claims) => self
                        .check_claims(catalog, &claims, purpose)
                        .await?
                        .map(|()| claims),
                    Err(invalid) => Err(invalid),
                };
                match outcome {
                    Ok(claims) => {
                        return Ok(Ok(Ticket {
                            token,
                            claims,
                            keys,
                        }));
                    }
                    // The keys that did sign the token have given a better reason.
                    Err(Invalid::Forged) if why != Invalid::Missing => {}
                    Err(invalid) => why = invalid,
                }
            }
        }
        if has_unread_keys {
            return Err(unavailable("the keys for tokens have not been read yet"));
        }
        Ok(Err(why))
    }

    /// Checks what a signature cannot tell: that the token's Host, and its install or boot, are still there.
    async fn check_claims(
        &self,
        catalog: &Catalog,
        claims: &Claims,
        purpose: Purpose,
    ) -> Result<Result<(), Invalid>, Refusal> {
        if claims.renews && purpose == Purpose::Provisioning {
            return Ok(Err(Invalid::OnlyConverges));
        }
        let Some(name) = claims.host.as_deref() else {
            return Ok(Ok(()));
        };
        // A Host that is missing may only be on its way, so its machine waits and does not give up.
        let host = catalog.roll.find(Some(name), &[]).map_err(unavailable)?;
        if host.is_some_and(|host| host.pool != claims.pool && !catalog.is_broken(host)) {
            return Ok(Err(Invalid::OtherPool));
        }
        // A report may come twice, and cannot open an install again.
        if purpose != Purpose::Report && !self.request_stands(catalog, name, claims).await? {
            return Ok(Err(Invalid::Spent));
        }
        Ok(Ok(()))
    }

    /// A token for an install or a boot is good only while the Host's state shows that request. So it stays
    /// spent when the state is lost.
    async fn request_stands(
        &self,
        catalog: &Catalog,
        host: &str,
        claims: &Claims,
    ) -> Result<bool, Refusal> {
        let Some(id) = claims.install.or(claims.boot) else {
            return Ok(true);
        };
        let now = Timestamp::now();
        let HostState { install, boot, .. } = self.0.known_progress(catalog, host).await?;
        let latest = match claims.install {
            Some(_) => install.map(|install| (install.id, install.accepts_its_token(now))),
            None => boot.map(|boot| (boot.id, boot.stage != BootStage::Cancelled)),
        };
        if let Some((latest_id, stands)) = latest
            && latest_id >= id
        {
            return Ok(latest_id == id && stands);
        }
        // A request's id is the time at which it was made.
        let is_recent = id > (now - WATCH_LAG).as_millisecond();
        if catalog.installs.is_some() && is_recent {
            return Err(unavailable(
                "this replica has not seen the token's request yet",
            ));
        }
        Ok(false)
    }
}

/// A 401 that says how to get a token.
pub(super) fn unauthorized(invalid: Invalid, pool: &str) -> Refusal {
    let pool = shortened(pool);
    let help =
        format!("`pilotlight token {pool}` makes one, to send as `Authorization: Bearer TOKEN`");
    (StatusCode::UNAUTHORIZED, format!("{invalid}; {help}"))
}

fn header_token(request: &Parts) -> Option<String> {
    let (scheme, value) = request
        .headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().to_owned()),
        // Zincati can send a token only as the password in its URL.
        "basic" => {
            let credentials = String::from_utf8(STANDARD.decode(value).ok()?).ok()?;
            Some(credentials.split_once(':')?.1.to_owned())
        }
        _ => None,
    }
}
