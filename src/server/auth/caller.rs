//! The machine behind an admitted request: what it says about itself in the query, its token, and
//! the Host that these lead to.

use std::borrow::Cow;
use std::sync::Arc;

use axum::http::request::Parts;
use jiff::Timestamp;

use super::{Purpose, VerifiedToken};
use crate::boot::directives::Directives;
use crate::boot::ipxe;
use crate::boot::token::TokenError;
use crate::lifecycle::last_seen::{LastSeen, Step};
use crate::lifecycle::progress::BootStage;
use crate::model::{Content, Host, HostOverlay, Identifier, is_object_name};
use crate::server::State;
use crate::server::cache::{PoolEntry, ResponseCache};
use crate::server::error::HttpError;
use crate::server::host_state::storage_error;
use crate::server::pool_responses::PoolConfigs;
use crate::server::request::{peer, query_value, query_values, truncate};

/// The most identifiers of one kind in a request. A machine has a MAC address for each card.
const MAX_IDENTIFIERS: usize = 16;

const HOST_IS_BROKEN: &str = "this machine's Host is broken; the server's log says how";

/// A request that the `Gatekeeper` has admitted to a pool.
pub(in crate::server) struct Caller {
    pub state: Arc<State>,
    /// The cache by which the request was admitted. A later one may have other access rules.
    pub cache: Arc<ResponseCache>,
    pub pool: String,
    /// The MAC addresses, UUIDs and serial numbers in the query.
    pub identifiers: Vec<Identifier>,
    /// None if no Host describes the machine.
    pub host: Option<Arc<Host>>,
    pub token: Option<VerifiedToken>,
    /// None if the machine has not said.
    pub architecture: Option<&'static str>,
    /// The id of the install request that this boot belongs to.
    pub install_id: Option<i64>,
    /// Whether the machine runs in memory, where it has its kernel arguments from its boot script.
    pub is_live: bool,
}

/// Parses each identifier in the query. Placeholders, which many machines share, are left out.
pub(super) fn parse_identifiers(request: &Parts) -> Vec<Result<Identifier, &'static str>> {
    let mut identifiers = Vec::new();
    for key in Identifier::KEYS {
        let mut values = query_values(request, key).filter(|value| !value.trim().is_empty());
        for value in values.by_ref().take(MAX_IDENTIFIERS) {
            match Identifier::parse(key, &value) {
                Ok(identifier) if identifier.is_placeholder() => {}
                Ok(identifier) => identifiers.push(Ok(identifier)),
                Err((message, _)) => identifiers.push(Err(message)),
            }
        }
        if values.next().is_some() {
            identifiers.push(Err("the request has more than 16 identifiers of one kind"));
        }
    }
    identifiers
}

/// Parses the query's `arch`.
pub(super) fn parse_architecture(request: &Parts) -> Result<Option<&'static str>, HttpError> {
    let Some(name) = query_value(request, "arch") else {
        return Ok(None);
    };
    match ipxe::architecture(&name) {
        Some(architecture) => Ok(Some(architecture)),
        None => Err(HttpError::bad_request(
            "only x86-64 and arm64 are supported",
        )),
    }
}

impl Caller {
    pub(super) fn new(
        state: Arc<State>,
        cache: Arc<ResponseCache>,
        pool: &str,
        token: Option<VerifiedToken>,
    ) -> Self {
        Self {
            state,
            cache,
            pool: pool.to_owned(),
            token,
            identifiers: Vec::new(),
            host: None,
            architecture: None,
            install_id: None,
            is_live: false,
        }
    }

    /// Fills in who the machine is, from the request's query and its token.
    pub(super) fn identify(&mut self, request: &Parts, purpose: Purpose) -> Result<(), HttpError> {
        let configs = self.pool_configs();
        let is_mcs_compat = configs.is_ok_and(|configs| configs.mcs_compat.is_some());
        let is_anonymous = self.token.is_none() && request.uri.query().is_none();
        if is_mcs_compat || is_anonymous {
            return Ok(());
        }
        // A typo in a pointer config must fail, and not get the machine its pool's bare config.
        let identifiers: Result<_, _> = parse_identifiers(request).into_iter().collect();
        self.identifiers = identifiers.map_err(HttpError::bad_request)?;
        self.host = self.find_host(request)?;
        if let Some(host) = &self.host {
            self.check_host(host, purpose)?;
        }
        self.architecture = parse_architecture(request)?;
        self.install_id = query_value(request, "install").and_then(|id| id.parse().ok());
        self.is_live = query_value(request, "live").as_deref() == Some("1");
        Ok(())
    }

    /// Finds the Host that the query or the token names. They must not name different Hosts.
    fn find_host(&self, request: &Parts) -> Result<Option<Arc<Host>>, HttpError> {
        let name = query_value(request, "host");
        if name.as_deref().is_some_and(|name| !is_object_name(name)) {
            return Err(HttpError::bad_request("that is not a valid Host name"));
        }
        let index = &self.cache.host_index;
        let mut host = index
            .find(name.as_deref(), &self.identifiers)
            .map_err(HttpError::unavailable)?;
        if let Some(token) = &self.token
            && let Some(token_host) = token.claims.host.as_deref()
        {
            if host.is_some_and(|host| host.name() != token_host) {
                return Err(HttpError::unauthorized(TokenError::OtherHost, &self.pool));
            }
            host = index
                .find(Some(token_host), &[])
                .map_err(HttpError::unavailable)?;
        }
        Ok(host.cloned())
    }

    /// Checks that the Host is in the requested pool, and can be served for this purpose.
    fn check_host(&self, host: &Host, purpose: Purpose) -> Result<(), HttpError> {
        const OTHER_POOL: &str = "this machine's Host is in another pool";
        // A machine may still report, and release its slot, while its Host is broken.
        let needs_config = matches!(purpose, Purpose::Provisioning | Purpose::Converging);
        if needs_config && self.cache.is_broken(host) {
            return Err(HttpError::unavailable(HOST_IS_BROKEN));
        }
        if host.pool == self.pool {
            return Ok(());
        }
        match purpose {
            // `converge` takes a 404 for a server that has no slots, and would go on without one.
            Purpose::Slot => Err(HttpError::conflict(OTHER_POOL)),
            _ => Err(HttpError::not_found(OTHER_POOL)),
        }
    }

    /// The requested pool's entry in the response cache.
    pub fn pool_entry(&self) -> Result<&PoolEntry, HttpError> {
        if let Some(entry) = self.cache.pools.get(&self.pool) {
            return Ok(entry);
        }
        match self.cache.wait_for_unlisted {
            Some(reason) => Err(HttpError::unavailable(reason)),
            None => Err(self.no_such_pool()),
        }
    }

    /// The requested pool's config. An error leaves the cause out, as it names the server's files.
    pub fn pool_configs(&self) -> Result<&Arc<PoolConfigs>, HttpError> {
        let entry = self.pool_entry()?;
        match &entry.configs {
            Some(configs) => Ok(configs),
            None if entry.state.is_absent => Err(self.no_such_pool()),
            None if entry.error().is_none() => Err(HttpError::unavailable(
                "the pool selects no MachineConfig yet",
            )),
            None => Err(HttpError::unavailable(
                "the pool has no good config yet; the server's log says why",
            )),
        }
    }

    /// The machine's overlay, or None if it has no Host and needs none.
    pub fn overlay(&self) -> Result<Option<&HostOverlay>, HttpError> {
        let rendered = &self.pool_configs()?.rendered;
        match &self.host {
            Some(host) => match self.cache.overlay(host) {
                Some(overlay) => Ok(Some(overlay)),
                None => Err(HttpError::unavailable(HOST_IS_BROKEN)),
            },
            None if rendered.needs_host() => Err(HttpError::unavailable(
                "the pool's config differs for each Host, and this machine has no Host yet",
            )),
            None => Ok(None),
        }
    }

    /// The machine's content. For a Host, that is without the pool's files and units.
    pub fn settings(&self) -> Result<Cow<'_, Content>, HttpError> {
        let configs = self.pool_configs()?;
        Ok(match self.overlay()? {
            Some(overlay) => Cow::Owned(configs.host_configs().without_pool_entries(overlay)),
            None => Cow::Borrowed(&configs.rendered.content),
        })
    }

    fn no_such_pool(&self) -> HttpError {
        HttpError::not_found(format!("there is no pool {}", truncate(&self.pool)))
    }

    pub fn host_name(&self) -> Option<&str> {
        self.host.as_deref().map(Host::name)
    }

    pub fn token_text(&self) -> Option<&str> {
        self.token.as_ref().map(|token| token.text.as_str())
    }

    /// The query parameters with which the machine identifies itself in its next request.
    pub fn identity_query(&self) -> Vec<(&'static str, &str)> {
        if let Some(name) = self.host_name() {
            return vec![("host", name)];
        }
        let identifiers = self.identifiers.iter();
        identifiers
            .map(|identifier| (identifier.key(), identifier.value()))
            .collect()
    }

    /// Consumes the boot request that the token was issued for, so that it allows no second boot.
    ///
    /// A network boot does this when it fetches its pointer config, so its request for the config
    /// itself has nothing left to write.
    pub async fn consume_boot_request(&self) -> Result<(), HttpError> {
        let Some(id) = self.token.as_ref().and_then(|token| token.claims.boot) else {
            return Ok(());
        };
        let Some(host) = self.host_name() else {
            return Ok(());
        };
        let cached = self.state.cached_host_state(&self.cache, host).await?;
        if let Some(boot) = cached.boot
            && boot.stage == BootStage::Requested
        {
            let store = &self.state.settings.host_store;
            let stored = store.update_state(host, |state| state.start_boot(id)).await;
            stored.map_err(storage_error)?;
        }
        Ok(())
    }

    /// Returns what `converge --watch` on this machine is to do besides following its config.
    pub async fn directives(&self) -> Result<Directives, HttpError> {
        let mut directives = Directives::default();
        let slots = self.state.settings.host_store.slots();
        if slots.map_err(storage_error)?.paused.contains(&self.pool) {
            directives.hold = Some("the pool is paused".to_owned());
        }
        if let Some(host) = self.host_name() {
            let state = self.state.cached_host_state(&self.cache, host).await?;
            if let Some(cause) = state.outage_cause() {
                directives.hold = Some(cause.describe().to_owned());
            }
            directives.reboot = state.reboot;
        }
        Ok(directives)
    }

    /// Records that the machine was seen, if it has said who it is. Does not wait for the write.
    pub fn record_seen(&self, request: &Parts, step: Step) {
        let is_identified = self.host.is_some() || !self.identifiers.is_empty();
        if is_identified && let Some(record) = self.last_seen(request, step) {
            self.state.last_seen.enqueue(record);
        }
    }

    /// The record of this request. None if the client's address is not known.
    pub fn last_seen(&self, request: &Parts, step: Step) -> Option<LastSeen> {
        let mut record = LastSeen {
            host: self.host_name().map(str::to_owned),
            identifiers: Vec::new(),
            hostname: None,
            pool: None,
            running: None,
            step,
            address: peer(request)?.ip().to_canonical(),
            at: Timestamp::now(),
        };
        if self.host.is_none() {
            let mut first_of_each_kind = self.identifiers.clone();
            first_of_each_kind.dedup_by_key(|identifier| identifier.key());
            record.identifiers = first_of_each_kind;
            if self.cache.pools.contains_key(&self.pool) {
                record.pool = Some(self.pool.clone());
            }
        }
        Some(record)
    }
}
