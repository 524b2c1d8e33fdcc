//! FleetLock, by which Zincati and `converge --watch` ask before they disturb a machine. A group is a pool.

use axum::extract::{self, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::json;

use super::report::{body_of, cannot_keep};
use super::{Refusal, bad, unavailable};
use crate::boot::fleet_lock::{self, LockRequest, Params};
use crate::http::listener::Peer;
use crate::model::is_object_name;
use crate::rollout::slots::{Holder, SlotLimits};
use crate::server::auth::caller::Caller;
use crate::server::auth::{Gatekeeper, Purpose};
use crate::server::cache::Catalog;

pub(crate) async fn answer(
    extract::State(gatekeeper): extract::State<Gatekeeper>,
    request: Request,
) -> Response {
    let (request, body) = request.into_parts();
    let outcome = async { decide(&gatekeeper, &request, &body_of(&gatekeeper, body).await?).await };
    let Err((status, value)) = outcome.await else {
        return StatusCode::OK.into_response();
    };
    let kind = match status {
        StatusCode::LOCKED => "failed_lock",
        StatusCode::NOT_IMPLEMENTED => "no_slots",
        StatusCode::NOT_FOUND => "unknown_group",
        StatusCode::UNAUTHORIZED => "unauthorized",
        StatusCode::SERVICE_UNAVAILABLE => "unavailable",
        _ => "bad_request",
    };
    (
        status,
        [(header::CONTENT_TYPE, "application/json")],
        json!({"kind": kind, "value": value}).to_string(),
    )
        .into_response()
}

async fn decide(gatekeeper: &Gatekeeper, request: &Parts, body: &[u8]) -> Result<(), Refusal> {
    if request
        .headers
        .get(fleet_lock::HEADER.0)
        .is_none_or(|value| value != fleet_lock::HEADER.1)
    {
        return Err(bad("the header `fleet-lock-protocol: true` is missing"));
    }
    let asking = serde_json::from_slice(body)
        .ok()
        .filter(|it: &LockRequest| it.client_params.is_plain());
    let LockRequest {
        client_params: Params { id, group },
        name,
        does_not_reboot,
    } = asking.ok_or_else(|| bad("give client_params, with an id and a group"))?;
    // That is Zincati's group until it is given another.
    let is_unset = group == "default" && !gatekeeper.has_pool(&group);
    let pool = if is_unset { "worker" } else { &group };
    let asker = gatekeeper.admit(pool, request, Purpose::Slot).await?;
    let name = asker
        .host
        .as_ref()
        .map(|host| host.name().to_owned())
        .or(name.filter(|name| is_object_name(name)));
    let gives_back = request.uri.path() == fleet_lock::GIVE_BACK;
    if !gives_back && let Some(name) = &name {
        refuse_if_a_request_is_pending(&asker, name).await?;
    }
    if !matches!(
        asker.state.settings.source,
        Some(crate::server::Source::Directory(_))
    ) {
        return Err((
            StatusCode::NOT_IMPLEMENTED,
            "only a server of a directory has slots".to_owned(),
        ));
    }
    // A machine that has changed pools has only the new pool's token, so its id frees its slot in any pool.
    let records = &asker.state.settings.records;
    let is_given_up =
        |its_pool: &str, holder: &Holder| holder.id == id && (gives_back || its_pool != pool);
    for freed in records
        .change_slots(|slots| slots.free(is_given_up))
        .await
        .map_err(cannot_keep)?
    {
        tracing::info!("pool {freed} has the slot of {id} back");
    }
    if gives_back {
        return Ok(());
    }
    asker.answers()?;
    let terms = terms(&asker.catalog, pool, does_not_reboot);
    let terms = terms.ok_or_else(|| unavailable("the pool's budget has not been read yet"))?;
    let address = request
        .extensions
        .get()
        .map(|Peer(peer)| peer.ip().to_canonical().to_string());
    let holder = Holder {
        id,
        name: name.or(address).unwrap_or_default(),
        since: Timestamp::now(),
    };
    let taken = records
        .change_slots(|slots| slots.take(pool, &holder, terms))
        .await
        .map_err(cannot_keep)?;
    taken.map_err(|denial| (StatusCode::LOCKED, denial.to_string()))?;
    tracing::info!(
        "{} ({}) holds a slot of pool {pool}",
        holder.name,
        holder.id
    );
    Ok(())
}

/// Any update that needs a slot can end in a reboot, if only to roll back. That would start the install.
async fn refuse_if_a_request_is_pending(asker: &Caller, machine: &str) -> Result<(), Refusal> {
    if !asker.catalog.roll.hosts.all.contains_key(machine) {
        return Ok(());
    }
    match asker
        .state
        .known_progress(&asker.catalog, machine)
        .await?
        .pending_request(Timestamp::now())
    {
        Some(pending) => Err((
            StatusCode::LOCKED,
            format!("{machine} gets no slot, since {}", pending.reason()),
        )),
        None => Ok(()),
    }
}

/// A percentage is of the pool's Hosts, since anyone can make up other machines.
fn terms(catalog: &Catalog, pool: &str, does_not_reboot: bool) -> Option<SlotLimits> {
    let entry = catalog.pools.get(pool)?;
    let own = entry.pool.as_ref()?;
    let safety = &entry.converge.as_ref()?.conduct.1.safety;
    Some(SlotLimits {
        budget: own.budget.of(catalog
            .roll
            .hosts
            .all
            .values()
            .filter(|host| host.pool == pool)
            .count()),
        is_paused: own.is_paused,
        closed_until: safety
            .closed_until(Timestamp::now())
            .filter(|_| !does_not_reboot),
    })
}
