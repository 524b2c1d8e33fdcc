//! FleetLock, by which Zincati and `converge --watch` ask before they disturb a machine. A group is a pool.

use std::sync::Arc;

use axum::extract::{self, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::json;

use super::State;
use super::catalog::Catalog;
use super::config::answers;
use super::gate::{self, Purpose};
use super::report::{body_of, cannot_keep};
use super::routes::{Refusal, bad, unavailable};
use crate::boot::lock::{self, Asking, Params};
use crate::model::is_object_name;
use crate::net::listener::Peer;
use crate::rollout::slots::{Holder, Terms};

pub(super) async fn answer(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let outcome = async { decide(&state, &request, &body_of(&state, body).await?).await };
    let Err((status, value)) = outcome.await else { return StatusCode::OK.into_response() };
    let kind = match status {
        StatusCode::LOCKED => "failed_lock",
        StatusCode::NOT_IMPLEMENTED => "no_slots",
        StatusCode::NOT_FOUND => "unknown_group",
        StatusCode::UNAUTHORIZED => "unauthorized",
        StatusCode::SERVICE_UNAVAILABLE => "unavailable",
        _ => "bad_request",
    };
    (status, [(header::CONTENT_TYPE, "application/json")], json!({"kind": kind, "value": value}).to_string())
        .into_response()
}

async fn decide(state: &State, request: &Parts, body: &[u8]) -> Result<(), Refusal> {
    let records = &state.settings.records;
    if !matches!(state.settings.source, Some(super::Source::Directory(_))) {
        return Err((StatusCode::NOT_IMPLEMENTED, "only a server of a directory has slots".to_owned()));
    }
    if request.headers.get(lock::HEADER.0).is_none_or(|value| value != lock::HEADER.1) {
        return Err(bad("the header `fleet-lock-protocol: true` is missing"));
    }
    let asking = serde_json::from_slice(body).ok().filter(|it: &Asking| it.client_params.is_plain());
    let Asking { client_params: Params { id, group }, name, does_not_reboot } =
        asking.ok_or_else(|| bad("give client_params, with an id and a group"))?;
    let catalog = state.catalog.load_full();
    // That is Zincati's group until it is given another.
    let is_unset = group == "default" && catalog.as_ref().is_some_and(|catalog| !catalog.pools.contains_key(&group));
    let pool = if is_unset { "worker" } else { &group };
    let ticket = gate::admit(state, catalog.as_deref(), pool, request, Purpose::Converging).await?;
    if request.uri.path() == lock::GIVE_BACK {
        let freed = records.change_slots(|slots| slots.free(|its, holder| its == pool && holder.id == id)).await;
        freed.map_err(cannot_keep)?.iter().for_each(|pool| tracing::info!("pool {pool} has the slot of {id} back"));
        return Ok(());
    }
    answers(catalog.as_deref(), pool)?;
    let terms = catalog.as_deref().and_then(|catalog| terms(catalog, pool, does_not_reboot));
    let terms = terms.ok_or_else(|| unavailable("the pool's budget has not been read yet"))?;
    let address = request.extensions.get().map(|Peer(peer)| peer.ip().to_canonical().to_string());
    let name = ticket.and_then(|ticket| ticket.claims.host).or(name.filter(|name| is_object_name(name))).or(address);
    let holder = Holder { id, name: name.unwrap_or_default(), since: Timestamp::now() };
    let taken = records.change_slots(|slots| slots.take(pool, &holder, terms)).await.map_err(cannot_keep)?;
    taken.map_err(|denial| (StatusCode::LOCKED, denial.to_string()))?;
    tracing::info!("{} ({}) holds a slot of pool {pool}", holder.name, holder.id);
    Ok(())
}

/// A percentage is of the pool's Hosts, since anyone can make up other machines.
fn terms(catalog: &Catalog, pool: &str, does_not_reboot: bool) -> Option<Terms> {
    let entry = catalog.pools.get(pool)?;
    let (own, safety) = (entry.pool.as_ref()?, &entry.converge.as_ref()?.conduct.1.safety);
    Some(Terms {
        budget: own.budget.of(catalog.roll.hosts.all.values().filter(|host| host.pool == pool).count()),
        is_paused: own.is_paused,
        closed_until: safety.closed_until(Timestamp::now()).filter(|_| !does_not_reboot),
    })
}
