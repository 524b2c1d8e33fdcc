//! Who is asking: the machine's own word on itself, its token, and the Host that these lead to.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;
use jiff::Timestamp;

use super::{Purpose, Ticket, unauthorized};
use crate::boot::ipxe;
use crate::boot::token::Invalid;
use crate::http::listener::Peer;
use crate::lifecycle::last_seen::{LastSeen, Step};
use crate::lifecycle::progress::BootStage;
use crate::model::{Host, Identifier, is_object_name};
use crate::server::State;
use crate::server::cache::{Answers, Catalog, Entry};
use crate::server::routes::config::shortened;
use crate::server::routes::report::cannot_keep;
use crate::server::routes::{Refusal, bad, parameter, parameters, unavailable};

/// Of each kind, as for a machine with several cards.
const MAX_IDENTIFIERS: usize = 16;

/// A request that the `Gatekeeper` has admitted to a pool.
pub(crate) struct Caller {
    pub state: Arc<State>,
    /// The catalog by which the request was admitted. A later one may have other access rules.
    pub catalog: Arc<Catalog>,
    pub pool: String,
    pub identifiers: Vec<Identifier>,
    pub host: Option<Arc<Host>>,
    pub ticket: Option<Ticket>,
    /// Unset, it has not said.
    pub architecture: Option<&'static str>,
    /// The id of the install that this boot follows.
    pub install: Option<i64>,
}

/// Each that the query gives, or why it is none. Those that many machines share are left out.
pub(crate) fn identifiers(
    request: &Parts,
) -> impl Iterator<Item = Result<Identifier, &'static str>> {
    let of_kind = |key| {
        let texts = parameters(request, key)
            .filter(|text| !text.trim().is_empty())
            .take(MAX_IDENTIFIERS + 1);
        texts.enumerate().map(move |(index, text)| match index {
            MAX_IDENTIFIERS => Err("the request has more than 16 identifiers of one kind"),
            _ => Identifier::read(key, &text).map_err(|(message, _)| message),
        })
    };
    Identifier::KEYS
        .into_iter()
        .flat_map(of_kind)
        .filter(|read| !read.as_ref().is_ok_and(Identifier::is_placeholder))
}

pub(crate) fn architecture(request: &Parts) -> Result<Option<&'static str>, Refusal> {
    let read = |name: String| {
        ipxe::architecture(&name).ok_or_else(|| bad("only x86-64 and arm64 are served"))
    };
    parameter(request, "arch").map(read).transpose()
}

impl Caller {
    pub fn new(
        state: Arc<State>,
        catalog: Arc<Catalog>,
        pool: &str,
        ticket: Option<Ticket>,
    ) -> Self {
        let pool = pool.to_owned();
        Self {
            state,
            catalog,
            pool,
            ticket,
            identifiers: Vec::new(),
            host: None,
            architecture: None,
            install: None,
        }
    }

    /// Finds the machine's Host, by what the request says and by its token.
    pub fn identify(&mut self, request: &Parts, purpose: Purpose) -> Result<(), Refusal> {
        let is_drop_in = self
            .answers()
            .is_ok_and(|answers| answers.drop_in.is_some());
        if is_drop_in || self.ticket.is_none() && request.uri.query().is_none() {
            return Ok(());
        }
        // A slip in a pointer must not get the machine its pool's bare config.
        self.identifiers = identifiers(request)
            .collect::<Result<_, _>>()
            .map_err(bad)?;
        let named = parameter(request, "host");
        if named.as_deref().is_some_and(|name| !is_object_name(name)) {
            return Err(bad("that is no Host's name"));
        }
        let roll = &self.catalog.roll;
        let mut host = roll
            .find(named.as_deref(), &self.identifiers)
            .map_err(unavailable)?;
        if let Some(tokens_host) = self
            .ticket
            .as_ref()
            .and_then(|ticket| ticket.claims.host.as_deref())
        {
            if host.is_some_and(|host| host.name() != tokens_host) {
                return Err(unauthorized(Invalid::OtherHost, &self.pool));
            }
            host = roll.find(Some(tokens_host), &[]).map_err(unavailable)?;
        }
        if let Some(host) = host {
            // What a machine has done is worth knowing, and its slot worth having back, even if its Host is broken.
            let needs_a_config = matches!(purpose, Purpose::Provisioning | Purpose::Converging);
            if needs_a_config && self.catalog.is_broken(host) {
                return Err(unavailable(
                    "this machine's Host is broken; the server's log says how",
                ));
            }
            if host.pool != self.pool {
                // `converge` takes a 404 for a server that has no slots, and would go on without one.
                let status = if purpose == Purpose::Slot {
                    StatusCode::CONFLICT
                } else {
                    StatusCode::NOT_FOUND
                };
                return Err((status, "this machine's Host is in another pool".to_owned()));
            }
        }
        self.host = host.cloned();
        self.architecture = architecture(request)?;
        self.install = parameter(request, "install").and_then(|id| id.parse().ok());
        Ok(())
    }

    pub fn entry(&self) -> Result<&Entry, Refusal> {
        let missing = || {
            self.catalog
                .wait_for_unlisted
                .map_or_else(|| self.no_such_pool(), unavailable)
        };
        self.catalog.pools.get(&self.pool).ok_or_else(missing)
    }

    /// The pool's config. Why there is none stays in the log, because that names the server's files.
    pub fn answers(&self) -> Result<&Answers, Refusal> {
        let entry = self.entry()?;
        match &entry.answers {
            Some(answers) => Ok(answers),
            None if entry.is_absent => Err(self.no_such_pool()),
            None if entry.fault.is_none() => {
                Err(unavailable("the pool selects no MachineConfig yet"))
            }
            None => Err(unavailable(
                "the pool has no good config yet; the server's log says why",
            )),
        }
    }

    fn no_such_pool(&self) -> Refusal {
        (
            StatusCode::NOT_FOUND,
            format!("there is no pool {}", shortened(&self.pool)),
        )
    }

    /// Uses up the boot request that the token was handed out for, so that it allows no second boot.
    ///
    /// A network boot gets here with its pointer, so its request for the config has nothing left to write.
    pub async fn use_up_boot_request(&self) -> Result<(), Refusal> {
        let id = self.ticket.as_ref().and_then(|ticket| ticket.claims.boot);
        let (Some(id), Some(host)) = (id, &self.host) else {
            return Ok(());
        };
        let known = self
            .state
            .known_progress(&self.catalog, host.name())
            .await?;
        if known
            .boot
            .is_some_and(|boot| boot.stage == BootStage::Requested)
        {
            let records = &self.state.settings.records;
            records
                .change(host.name(), |progress| progress.start_boot(id))
                .await
                .map_err(cannot_keep)?;
        }
        Ok(())
    }

    /// The query by which the machine says who it is in its next request.
    pub fn identity(&self) -> Vec<(&'static str, &str)> {
        match &self.host {
            Some(host) => vec![("host", host.name())],
            None => self
                .identifiers
                .iter()
                .map(|it| (it.key(), it.value()))
                .collect(),
        }
    }

    pub fn token(&self) -> Option<&str> {
        self.ticket.as_ref().map(|ticket| ticket.token.as_str())
    }

    /// Records that the machine has been seen, if it has said who it is. Nothing waits for that to be stored.
    pub fn note(&self, request: &Parts, step: Step) {
        let is_nameless = self.host.is_none() && self.identifiers.is_empty();
        if !is_nameless && let Some(sighting) = self.sighting(request, step) {
            _ = self.state.notes.try_send((sighting, None));
        }
    }

    pub fn sighting(&self, request: &Parts, step: Step) -> Option<LastSeen> {
        let Peer(peer) = request.extensions.get()?;
        let mut sighting = LastSeen {
            host: self.host.as_ref().map(|host| host.name().to_owned()),
            identifiers: Vec::new(),
            hostname: None,
            pool: None,
            running: None,
            step,
            address: peer.ip().to_canonical(),
            at: Timestamp::now(),
        };
        if self.host.is_none() {
            sighting.identifiers.clone_from(&self.identifiers);
            sighting
                .identifiers
                .dedup_by_key(|identifier| identifier.key());
            sighting.pool = self
                .catalog
                .pools
                .contains_key(&self.pool)
                .then(|| self.pool.clone());
        }
        Some(sighting)
    }
}
