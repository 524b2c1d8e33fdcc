//! Decides what a machine may boot from the network, and whether it is issued a token.
//!
//! A MAC address, a UUID and a serial number are not secret. They get a token only while an install
//! or a boot of their Host has been requested, or in a pool with `access: Identifier`.

use axum::http::request::Parts;
use jiff::{SignedDuration, Timestamp};

use super::caller::{Caller, parse_architecture, parse_identifiers};
use super::{Gatekeeper, KEYS_NOT_READ, Purpose, VerifiedToken};
use crate::boot::token::Claims;
use crate::lifecycle::last_seen::Step;
use crate::lifecycle::progress::HostState;
use crate::model::{Access, AgentMode, Host};
use crate::server::cache::ResponseCache;
use crate::server::error::HttpError;

/// The lifetime of a token for a boot in memory. It must last from the iPXE script, through the
/// download of the system, until Ignition has the config.
const BOOT_TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::server) enum BootMode {
    /// Run the system in memory.
    InMemory,
    /// Run the installer, for the install request with this id.
    Install(i64),
    /// Run a system that erases the install disk, for the request with this id.
    Erase(i64),
}

/// Permission to boot from the network.
struct Grant {
    mode: BootMode,
    token: Option<VerifiedToken>,
}

impl Grant {
    fn in_memory(token: Option<VerifiedToken>) -> Self {
        Self {
            mode: BootMode::InMemory,
            token,
        }
    }
}

impl Gatekeeper {
    /// Admits a request for an iPXE script. `default_pool` is for a machine that has no Host.
    ///
    /// Returns None if the machine is to boot its local disk. That harms nothing and gives nothing
    /// away, so it is the answer in any doubt.
    pub async fn admit_network_boot(
        &self,
        default_pool: Option<&str>,
        request: &Parts,
    ) -> Result<Option<(Caller, BootMode)>, HttpError> {
        let cache = self.cache()?;
        let identifiers: Vec<_> = parse_identifiers(request).into_iter().flatten().collect();
        let architecture = parse_architecture(request)?;
        let host = match cache.host_index.find(None, &identifiers) {
            Ok(host) => host.cloned(),
            Err(reason) => {
                tracing::warn!("a machine boots its disk, since {reason}");
                return Ok(None);
            }
        };
        let pool = match &host {
            Some(host) => host.pool.as_str(),
            None => default_pool.unwrap_or_default(),
        };
        let mut caller = Caller::new(self.state.clone(), cache.clone(), pool, None);
        caller.identifiers = identifiers;
        caller.architecture = architecture;
        caller.host = host.clone();
        caller.record_seen(request, Step::Script);

        let grant = match &host {
            Some(host) => self.grant_for_host(&cache, host, request).await?,
            None if pool.is_empty() => None,
            None => self.grant_for_unknown(&cache, pool, request).await?,
        };
        log_decision(&caller, grant.as_ref());
        let Some(grant) = grant else {
            return Ok(None);
        };
        caller.token = grant.token;
        if let BootMode::Install(id) | BootMode::Erase(id) = grant.mode {
            caller.install_id = Some(id);
        }
        Ok(Some((caller, grant.mode)))
    }

    /// A machine that has no Host is never installed. It may only boot in memory.
    async fn grant_for_unknown(
        &self,
        cache: &ResponseCache,
        pool: &str,
        request: &Parts,
    ) -> Result<Option<Grant>, HttpError> {
        if let Some(provisioning) = cache.provisioning(pool)
            && let Some(boot) = &provisioning.boot
            && boot.install_disk.is_some()
        {
            return Ok(None);
        }
        let token = self
            .authorize(cache, pool, request, Purpose::Provisioning)
            .await?;
        Ok(Some(Grant::in_memory(token)))
    }

    /// A requested install goes first, and then a requested boot. With neither, only a Host that
    /// has no disk to install on boots from the network.
    async fn grant_for_host(
        &self,
        cache: &ResponseCache,
        host: &Host,
        request: &Parts,
    ) -> Result<Option<Grant>, HttpError> {
        let Some(boot) = cache.boot_settings(host) else {
            return Ok(None);
        };
        if cache.is_broken(host) {
            return Ok(None);
        }
        let now = Timestamp::now();
        let mut claims = Claims::for_pool(&host.pool, now + BOOT_TOKEN_LIFETIME);
        claims.host = Some(host.name().to_owned());
        // The state is read afresh, because the machine may have reported to another replica.
        let state = self.state.current_host_state(host.name()).await;
        let state = state.unwrap_or_default();

        if let Some(disk) = &boot.install_disk
            && let Some(install) = &state.install
            && install.is_due(&host.identifiers, &disk.to_string(), now)
        {
            claims.install = Some(install.id);
            claims.expires = Some(install.token_expires().as_millisecond());
            let is_open = self.access(cache, &host.pool) == Some(Access::Open);
            let token = if !is_open
                || hands_out_credentials(cache, &host.pool)
                || cache.needs_secrets(host)
                || state.claim.is_some()
            {
                Some(self.issue_token(claims)?)
            } else {
                None
            };
            let mode = if install.erases {
                BootMode::Erase(install.id)
            } else {
                BootMode::Install(install.id)
            };
            if install.fetched_script.is_none() {
                self.record_script(host, install.id).await;
            }
            return Ok(Some(Grant { mode, token }));
        }
        if state.reason_to_stay_off().is_some() {
            return Ok(None);
        }
        if let Some(boot_request) = state.boot
            && boot_request.is_due(&host.identifiers, now)
        {
            claims.boot = Some(boot_request.id);
            return Ok(Some(Grant::in_memory(Some(self.issue_token(claims)?))));
        }
        if boot.install_disk.is_some() {
            return Ok(None);
        }
        self.grant_for_diskless(cache, host, request, claims).await
    }

    /// The record only helps to tell why a machine is stuck, so a failed write stops no boot.
    async fn record_script(&self, host: &Host, install_id: i64) {
        let record = |state: &mut HostState| state.record_script(install_id, Timestamp::now());
        let store = &self.state.settings.host_store;
        if let Err(error) = store.update_state(host.name(), record).await {
            tracing::warn!("{error:#}");
        }
    }

    /// Decides for a diskless Host whose boot nobody has requested: by its token, or else by its
    /// pool's access. `claims` are for a new token, if one is issued.
    async fn grant_for_diskless(
        &self,
        cache: &ResponseCache,
        host: &Host,
        request: &Parts,
        claims: Claims,
    ) -> Result<Option<Grant>, HttpError> {
        let presented = self
            .authenticate(cache, &host.pool, request, Purpose::Provisioning)
            .await?;
        if let Ok(token) = presented {
            return Ok(Some(Grant::in_memory(Some(token))));
        }
        match self.access(cache, &host.pool) {
            Some(Access::Identifier) => Ok(Some(Grant::in_memory(Some(self.issue_token(claims)?)))),
            Some(Access::Open) => Ok(Some(Grant::in_memory(None))),
            Some(Access::Token) | None => {
                let name = host.name();
                tracing::warn!(
                    "no boot of Host {name} has been requested; `pilotlight hosts boot \
                     {name}` allows one"
                );
                Ok(None)
            }
        }
    }

    /// Signs a token. The cluster's keys come last in the list and are tried first, since the other
    /// replicas have them too.
    fn issue_token(&self, claims: Claims) -> Result<VerifiedToken, HttpError> {
        for key_source in self.state.settings.keys.iter().rev() {
            let Some(keys) = key_source.borrow().clone() else {
                return Err(HttpError::unavailable(KEYS_NOT_READ));
            };
            if let Some(text) = keys.sign(&claims) {
                return Ok(VerifiedToken { text, claims, keys });
            }
        }
        tracing::warn!(
            "a Host needs a token, and there is no key; `pilotlight token --rotate` makes one"
        );
        Err(HttpError::unavailable(
            "there is no key to sign this machine's token with",
        ))
    }
}

/// Whether a machine with a token gets more from the pool than one without.
fn hands_out_credentials(cache: &ResponseCache, pool: &str) -> bool {
    cache.provisioning(pool).is_some_and(|provisioning| {
        provisioning.join.is_some() || provisioning.agent == AgentMode::Converge
    })
}

fn log_decision(caller: &Caller, grant: Option<&Grant>) {
    let mut identifiers = caller.identifiers.iter();
    let mac = identifiers.find(|identifier| identifier.key() == "mac");
    let source = match grant {
        Some(_) => "from the network",
        None => "its disk",
    };
    tracing::info!(
        host = caller.host_name(),
        mac = mac.map(|mac| mac.value()),
        "a machine boots {source}"
    );
}
