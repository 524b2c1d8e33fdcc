//! The one place where requests are authenticated and authorised.
//!
//! The routes that hand out a config, take a report or give a slot are built with a `Gatekeeper`
//! and nothing else. They can reach the pools, the keys and the Hosts' state only through the
//! `Caller` that it returns, so none of them can skip a check.

mod caller;
mod network_boot;

use std::sync::Arc;
use std::time::Duration;

use axum::http::header;
use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};

pub(super) use self::caller::Caller;
pub(super) use self::network_boot::BootMode;
use super::cache::ResponseCache;
use super::error::HttpError;
use super::metrics::Metrics;
use super::request::query_value;
use super::{AccessFlag, State};
use crate::boot::token::{Claims, Keys, TokenError};
use crate::lifecycle::progress::BootStage;
use crate::model::Access;

/// How long a replica's watch may take to show a request that another replica has acted on.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(60);

const KEYS_NOT_READ: &str = "the keys for tokens have not been read yet";

/// Guards the server's state. A route gets at that state by having a request admitted.
#[derive(Clone)]
pub(super) struct Gatekeeper {
    state: Arc<State>,
}

/// What a request is for. Not every token is valid for every purpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To get a new machine's Ignition config, or something that leads to it.
    Provisioning,
    /// To get a running machine's config.
    Converging,
    /// To take or release a slot for an update.
    Slot,
    /// To report an install or the running revision.
    Report,
}

/// A token that is valid for the request.
pub(super) struct VerifiedToken {
    pub text: String,
    pub claims: Claims,
    /// The keys as they were when they verified the token.
    keys: Keys,
}

impl VerifiedToken {
    /// Signs a new token that is handed out in exchange for this one.
    ///
    /// The same keys sign it, so a revocation that ends this token ends the new one too, however
    /// the two race.
    pub fn exchange_for(&self, claims: &Claims) -> Option<String> {
        self.keys.sign(claims)
    }
}

impl Gatekeeper {
    pub fn new(state: Arc<State>) -> Self {
        Self { state }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.state.metrics
    }

    /// Whether each request's `User-Agent` and `Accept` are to be logged.
    pub fn logs_client(&self) -> bool {
        self.state.settings.logs_client_headers
    }

    pub fn request_timeout(&self) -> Duration {
        self.state.settings.limits.request
    }

    pub fn has_pool(&self, pool: &str) -> bool {
        match &*self.state.cache.load() {
            Some(cache) => cache.pools.contains_key(pool),
            None => false,
        }
    }

    /// Checks that the request may use this pool, and only then finds out which machine sent it.
    pub async fn admit(
        &self,
        pool: &str,
        request: &Parts,
        purpose: Purpose,
    ) -> Result<Caller, HttpError> {
        let cache = self.cache()?;
        let token = self.authorize(&cache, pool, request, purpose).await?;
        let mut caller = Caller::new(self.state.clone(), cache, pool, token);
        caller.identify(request, purpose)?;
        Ok(caller)
    }

    fn cache(&self) -> Result<Arc<ResponseCache>, HttpError> {
        let cache = self.state.cache.load_full();
        cache.ok_or_else(|| HttpError::unavailable("the source has not been read yet"))
    }

    /// Who may use a pool. None while the pool's policy cannot be read.
    fn access(&self, cache: &ResponseCache, pool: &str) -> Option<Access> {
        match cache.pools.get(pool) {
            Some(entry) => entry.access.level,
            None if self.state.settings.access == Some(AccessFlag::TokenEverywhere) => {
                Some(Access::Token)
            }
            // There is nothing to get from an unknown pool, and the route says so.
            None => Some(Access::Open),
        }
    }

    /// Fails unless the request has a valid token or the pool is open. Returns the token, if any,
    /// since a token gets a machine credentials even from an open pool.
    async fn authorize(
        &self,
        cache: &ResponseCache,
        pool: &str,
        request: &Parts,
        purpose: Purpose,
    ) -> Result<Option<VerifiedToken>, HttpError> {
        let error = match self.authenticate(cache, pool, request, purpose).await? {
            Ok(token) => return Ok(Some(token)),
            Err(error) => error,
        };
        // Ignition gives up on a 401, so that status is only for what waiting cannot fix.
        match self.access(cache, pool) {
            Some(Access::Open) => Ok(None),
            Some(Access::Token | Access::Identifier) => Err(HttpError::unauthorized(error, pool)),
            None => Err(HttpError::unavailable(
                "the pool's policy cannot be read, so it needs a token for now",
            )),
        }
    }

    /// Looks for a valid token in the request's `Authorization` header, and then in its query.
    ///
    /// The inner error says why there is none. The outer error says that we cannot tell just now.
    async fn authenticate(
        &self,
        cache: &ResponseCache,
        pool: &str,
        request: &Parts,
        purpose: Purpose,
    ) -> Result<Result<VerifiedToken, TokenError>, HttpError> {
        let mut reason = TokenError::Missing;
        let mut has_unread_keys = false;
        let candidates = [header_token(request), query_value(request, "token")];
        for text in candidates.into_iter().flatten() {
            for key_source in &self.state.settings.keys {
                let Some(keys) = key_source.borrow().clone() else {
                    has_unread_keys = true;
                    continue;
                };
                let error = match keys.check(&text, pool, Timestamp::now()) {
                    Ok(claims) => match self.check_claims(cache, &claims, purpose).await? {
                        Ok(()) => return Ok(Ok(VerifiedToken { text, claims, keys })),
                        Err(error) => error,
                    },
                    Err(error) => error,
                };
                // "Forged" must not hide the better reason from the keys that did sign the token.
                if error != TokenError::Forged || reason == TokenError::Missing {
                    reason = error;
                }
            }
        }
        if has_unread_keys {
            return Err(HttpError::unavailable(KEYS_NOT_READ));
        }
        Ok(Err(reason))
    }

    /// Checks what a signature cannot show: that the token fits the purpose, and that its Host and
    /// its install or boot request are still there. The two errors are as for `authenticate`.
    async fn check_claims(
        &self,
        cache: &ResponseCache,
        claims: &Claims,
        purpose: Purpose,
    ) -> Result<Result<(), TokenError>, HttpError> {
        if claims.renewable && purpose == Purpose::Provisioning {
            return Ok(Err(TokenError::OnlyConverges));
        }
        let Some(name) = claims.host.as_deref() else {
            return Ok(Ok(()));
        };
        // A missing Host may be about to appear, so its machine gets a 503 and waits.
        let host = cache.host_index.find(Some(name), &[]);
        let host = host.map_err(HttpError::unavailable)?;
        if host.is_some_and(|host| host.pool != claims.pool && !cache.is_broken(host)) {
            return Ok(Err(TokenError::OtherPool));
        }
        // A report may arrive twice, and cannot reopen an install, so a consumed token may report.
        if purpose != Purpose::Report && self.is_consumed(cache, name, claims).await? {
            return Ok(Err(TokenError::Consumed));
        }
        Ok(Ok(()))
    }

    /// Whether a token was issued for an install or a boot that is over.
    ///
    /// Such a token is valid only while the Host's state shows its request. So it stays consumed
    /// if the state is lost.
    async fn is_consumed(
        &self,
        cache: &ResponseCache,
        host: &str,
        claims: &Claims,
    ) -> Result<bool, HttpError> {
        let Some(id) = claims.install.or(claims.boot) else {
            return Ok(false);
        };
        let now = Timestamp::now();
        let state = self.state.cached_host_state(cache, host).await?;
        if claims.install.is_some() {
            if let Some(latest) = state.install
                && latest.id >= id
            {
                return Ok(latest.id != id || !latest.accepts_token(now));
            }
        } else if let Some(latest) = state.boot
            && latest.id >= id
        {
            return Ok(latest.id != id || latest.stage == BootStage::Cancelled);
        }
        // The state does not show the request. A request's id is the time at which it was made.
        let is_recent = id > (now - WATCH_LAG).as_millisecond();
        if cache.watched_host_states.is_some() && is_recent {
            return Err(HttpError::unavailable(
                "this replica has not seen the token's request yet",
            ));
        }
        Ok(true)
    }
}

/// The token in the request's `Authorization` header.
fn header_token(request: &Parts) -> Option<String> {
    let authorization = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, value) = authorization.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().to_owned()),
        // Zincati can send a token only as the password in its URL.
        "basic" => {
            let credentials = String::from_utf8(STANDARD.decode(value).ok()?).ok()?;
            let (_user, password) = credentials.split_once(':')?;
            Some(password.to_owned())
        }
        _ => None,
    }
}
