//! Who is asking: the machine's own word on itself, its token, and the Host that these lead to.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;
use jiff::Timestamp;

use super::State;
use super::catalog::Catalog;
use super::gate::{self, Purpose, Ticket};
use super::routes::{Refusal, bad, parameter, parameters, unavailable};
use crate::boot::ipxe;
use crate::boot::sightings::{Sighting, Step};
use crate::model::{Host, Identifier, is_object_name};
use crate::net::listener::Peer;

/// Of each kind, as for a machine with several cards.
const MAX_IDENTIFIERS: usize = 16;

#[derive(Default)]
pub(super) struct Asker {
    pub identifiers: Vec<Identifier>,
    pub host: Option<Arc<Host>>,
    pub ticket: Option<Ticket>,
    /// Unset, it has not said.
    pub architecture: Option<&'static str>,
    /// The id of the install that this boot follows.
    pub install: Option<i64>,
}

/// Each that the query gives, or why it is none. Those that many machines share are left out.
pub(super) fn identifiers(request: &Parts) -> impl Iterator<Item = Result<Identifier, &'static str>> {
    let of_kind = |key| {
        let texts = parameters(request, key).filter(|text| !text.trim().is_empty()).take(MAX_IDENTIFIERS + 1);
        texts.enumerate().map(move |(index, text)| match index {
            MAX_IDENTIFIERS => Err("the request has more than 16 identifiers of one kind"),
            _ => Identifier::read(key, &text).map_err(|(message, _)| message),
        })
    };
    Identifier::KEYS.into_iter().flat_map(of_kind).filter(|read| !read.as_ref().is_ok_and(Identifier::is_placeholder))
}

pub(super) fn architecture(request: &Parts) -> Result<Option<&'static str>, Refusal> {
    let read = |name: String| ipxe::architecture(&name).ok_or_else(|| bad("only x86-64 and arm64 are served"));
    parameter(request, "arch").map(read).transpose()
}

impl Asker {
    /// The gate comes first, so that nothing about a pool's Hosts is told to whoever may not have the pool.
    pub async fn admitted(
        state: &State,
        catalog: Option<&Catalog>,
        pool: &str,
        request: &Parts,
        purpose: Purpose,
    ) -> Result<Self, Refusal> {
        let ticket = gate::admit(state, catalog, pool, request, purpose).await?;
        let is_drop_in =
            catalog.and_then(|it| it.pools.get(pool)?.answers.as_ref()).is_some_and(|it| it.drop_in.is_some());
        let Some(catalog) = catalog.filter(|_| !is_drop_in && (ticket.is_some() || request.uri.query().is_some()))
        else {
            return Ok(Self::default());
        };
        // A slip in a pointer must not get the machine its pool's bare config.
        let identifiers = identifiers(request).collect::<Result<Vec<_>, _>>().map_err(bad)?;
        let (named, bound) = (parameter(request, "host"), ticket.as_ref().and_then(|it| it.claims.host.as_deref()));
        if named.as_deref().is_some_and(|name| !is_object_name(name)) {
            return Err(bad("that is no Host's name"));
        }
        let mut host = catalog.roll.find(named.as_deref(), &identifiers).map_err(unavailable)?;
        if bound.is_some() && host.is_none() {
            host = catalog.roll.find(bound, &[]).map_err(unavailable)?;
        }
        if bound.is_some() && host.map(|host| host.name()) != bound {
            return Err((StatusCode::UNAUTHORIZED, "the token is for another Host".to_owned()));
        }
        match host {
            // What a machine has done is worth knowing, whatever has become of its Host since.
            Some(host) if purpose != Purpose::Report && catalog.is_broken(host) => {
                return Err(unavailable("this machine's Host is broken; the server's log says how"));
            }
            Some(host) if host.pool != pool => {
                return Err((StatusCode::NOT_FOUND, "this machine's Host is in another pool".to_owned()));
            }
            _ => {}
        }
        let install = parameter(request, "install").and_then(|id| id.parse().ok());
        Ok(Self { identifiers, host: host.cloned(), ticket, architecture: architecture(request)?, install })
    }

    /// The query by which the machine says who it is in its next request.
    pub fn identity(&self) -> Vec<(&'static str, &str)> {
        match &self.host {
            Some(host) => vec![("host", host.name())],
            None => self.identifiers.iter().map(|it| (it.key(), it.value())).collect(),
        }
    }

    pub fn token(&self) -> Option<&str> {
        self.ticket.as_ref().map(|ticket| ticket.token.as_str())
    }

    pub fn is_nameless(&self) -> bool {
        self.host.is_none() && self.identifiers.is_empty()
    }

    /// `pool` must be one that exists.
    pub fn sighting(&self, request: &Parts, step: Step, pool: Option<&str>) -> Option<Sighting> {
        let Peer(peer) = request.extensions.get()?;
        let mut identifiers = if self.host.is_some() { Vec::new() } else { self.identifiers.clone() };
        identifiers.dedup_by_key(|identifier| identifier.key());
        Some(Sighting {
            host: self.host.as_ref().map(|host| host.name().to_owned()),
            identifiers,
            hostname: None,
            pool: pool.filter(|_| self.host.is_none()).map(str::to_owned),
            running: None,
            step,
            address: peer.ip().to_canonical(),
            at: Timestamp::now(),
        })
    }
}
