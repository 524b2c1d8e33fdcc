//! FleetLock, by which Zincati and `converge --watch` ask before they disrupt a machine.
//!
//! `POST /v1/pre-reboot` takes one of a pool's slots, and `POST /v1/steady-state` releases it. The
//! protocol's "group" is a pool. A server of a directory has the slots itself. In a cluster, it
//! passes an OS updater's request on to the controller, and grants it once the node is drained.

use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::json;

use super::JSON;
use crate::boot::fleet_lock::{HEADER, LockRequest};
use crate::boot::token::Claims;
use crate::lifecycle::progress::{HostState, PendingRequest};
use crate::model::{OsUpdates, is_object_name};
use crate::rollout::HostOutage;
use crate::rollout::slots::{Holder, SlotLimits};
use crate::server::auth::{Caller, Gatekeeper, Purpose};
use crate::server::error::HttpError;
use crate::server::host_state::storage_error;
use crate::server::request::{peer, read_body};

/// An error in the protocol's own format.
pub(super) struct LockError(HttpError);

impl From<HttpError> for LockError {
    fn from(error: HttpError) -> Self {
        Self(error)
    }
}

impl IntoResponse for LockError {
    fn into_response(self) -> Response {
        let HttpError { status, reason } = self.0;
        let kind = match status {
            StatusCode::LOCKED => "failed_lock",
            StatusCode::NOT_IMPLEMENTED => "no_slots",
            StatusCode::NOT_FOUND => "unknown_group",
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            _ => "bad_request",
        };
        let body = json!({"kind": kind, "value": reason}).to_string();
        (status, [(header::CONTENT_TYPE, JSON)], body).into_response()
    }
}

/// `POST /v1/pre-reboot`: takes a slot.
pub(super) async fn post_pre_reboot(
    State(gatekeeper): State<Gatekeeper>,
    request: Parts,
    body: Body,
) -> Result<(), LockError> {
    let (caller, lock_request) = admit(&gatekeeper, &request, body).await?;
    let machine_name = match caller.host_name() {
        Some(host) => Some(host),
        None => lock_request
            .name
            .as_deref()
            .filter(|name| is_object_name(name)),
    };
    if let Some(name) = machine_name {
        check_no_pending_request(&caller, name).await?;
    }
    let policy = caller.pool_entry()?.converge.as_ref();
    let os_updates = policy.and_then(|converge| converge.policy.os_updates);
    if os_updates == Some(OsUpdates::Off) && !lock_request.is_not_os_update {
        return Err(locked("the pool's `osUpdates` is Off").into());
    }
    if !caller.state.settings.serves_directory() {
        return Ok(request_drain(&caller, &lock_request).await?);
    }
    // A machine that has changed pools may still hold a slot of its old pool.
    let id = &lock_request.client_params.id;
    release_slots(&caller, id, Some(&caller.pool)).await?;

    // Only a pool that is served gives out slots.
    caller.pool_configs()?;
    let limits = slot_limits(&caller, &lock_request)
        .ok_or_else(|| HttpError::unavailable("the pool's budget has not been read yet"))?;
    let address = peer(&request).map(|peer| peer.ip().to_canonical().to_string());
    let name = machine_name.map(str::to_owned).or(address);
    let holder = Holder {
        id: id.clone(),
        name: name.unwrap_or_default(),
        since: Timestamp::now(),
    };
    take_slot(&caller, &holder, limits).await?;
    Ok(())
}

/// `POST /v1/steady-state`: releases a slot.
pub(super) async fn post_steady_state(
    State(gatekeeper): State<Gatekeeper>,
    request: Parts,
    body: Body,
) -> Result<(), LockError> {
    let (caller, lock_request) = admit(&gatekeeper, &request, body).await?;
    if !caller.state.settings.serves_directory() {
        let end = |state: &mut HostState| state.end_outage(HostOutage::OsUpdate, Timestamp::now());
        let host = host_of_updater(&caller, &lock_request)?;
        let store = &caller.state.settings.host_store;
        store.update_state(host, end).await.map_err(storage_error)?;
        return Ok(());
    }
    release_slots(&caller, &lock_request.client_params.id, None).await?;
    Ok(())
}

/// Parses a request, and admits it to the pool that its group stands for.
async fn admit(
    gatekeeper: &Gatekeeper,
    request: &Parts,
    body: Body,
) -> Result<(Caller, LockRequest), HttpError> {
    let body = read_body(body, gatekeeper.request_timeout()).await?;
    let (header_name, expected_value) = HEADER;
    let header_value = request.headers.get(header_name);
    if header_value.is_none_or(|value| value != expected_value) {
        return Err(HttpError::bad_request(
            "the header `fleet-lock-protocol: true` is missing",
        ));
    }
    let lock_request = serde_json::from_slice::<LockRequest>(&body)
        .ok()
        .filter(|parsed| parsed.client_params.is_printable())
        .ok_or_else(|| HttpError::bad_request("give client_params, with an id and a group"))?;
    let pool = match lock_request.client_params.group.as_str() {
        // This is Zincati's group until it is given another.
        "default" if !gatekeeper.has_pool("default") => "worker",
        group => group,
    };
    let caller = gatekeeper.admit(pool, request, Purpose::Slot).await?;
    Ok((caller, lock_request))
}

fn locked(reason: impl Into<String>) -> HttpError {
    HttpError::new(StatusCode::LOCKED, reason.into())
}

/// In a cluster, returns the Host whose OS updater has sent the request.
fn host_of_updater<'a>(caller: &'a Caller, request: &LockRequest) -> Result<&'a str, HttpError> {
    // `converge` names its machine, and does without slots if the server has none.
    let is_from_converge =
        request.is_not_os_update || request.name.is_some() || request.does_not_reboot;
    let claims = caller.token.as_ref().map(|token| &token.claims);
    match caller.host_name() {
        Some(host) if !is_from_converge && claims.is_some_and(Claims::proves_host) => Ok(host),
        _ => Err(HttpError::new(
            StatusCode::NOT_IMPLEMENTED,
            "in a cluster, only an OS updater that has its Host's own token gets a slot",
        )),
    }
}

/// Asks the controller to drain the caller's node. Fails until it has.
async fn request_drain(caller: &Caller, request: &LockRequest) -> Result<(), HttpError> {
    let host = host_of_updater(caller, request)?;
    let ask = |state: &mut HostState| {
        if state.outage.is_none() {
            state.request_outage(HostOutage::OsUpdate, Timestamp::now());
        }
        state.outage_cause() == Some(HostOutage::OsUpdate) && state.is_drained()
    };
    let store = &caller.state.settings.host_store;
    if store.update_state(host, ask).await.map_err(storage_error)? {
        return Ok(());
    }
    Err(locked("the node has not been drained yet"))
}

/// Fails if `name` is a Host that is out of service, or has a pending install or network boot.
///
/// Any update that needs a slot can end in a reboot, if only to roll back. That reboot would start
/// the install.
async fn check_no_pending_request(caller: &Caller, name: &str) -> Result<(), HttpError> {
    if !caller.cache.has_host(name) {
        return Ok(());
    }
    let state = caller.state.cached_host_state(&caller.cache, name).await?;
    let pending = state.pending_request(Timestamp::now());
    let outage = state.outage_cause();
    let outage = outage.filter(|cause| *cause != HostOutage::OsUpdate);
    let reason = pending.map(PendingRequest::reason);
    match reason.or(outage.map(HostOutage::describe)) {
        Some(reason) => Err(locked(format!("{name} gets no slot, since {reason}"))),
        None => Ok(()),
    }
}

/// Releases the slots that the client `id` holds in every pool but `except_pool`.
///
/// A machine that has changed pools has only its new pool's token, so any pool's token will do.
async fn release_slots(
    caller: &Caller,
    id: &str,
    except_pool: Option<&str>,
) -> Result<(), HttpError> {
    let is_released = |pool: &str, holder: &Holder| holder.id == id && Some(pool) != except_pool;
    let store = &caller.state.settings.host_store;
    let released = store.update_slots(|slots| slots.release(is_released)).await;
    for pool in released.map_err(storage_error)? {
        tracing::info!("the slot of {id} in pool {pool} is released");
    }
    Ok(())
}

async fn take_slot(caller: &Caller, holder: &Holder, limits: SlotLimits) -> Result<(), HttpError> {
    let pool = &caller.pool;
    let store = &caller.state.settings.host_store;
    let taken = store
        .update_slots(|slots| slots.acquire(pool, holder, limits))
        .await
        .map_err(storage_error)?;
    taken.map_err(|error| locked(error.to_string()))?;
    let Holder { id, name, .. } = holder;
    tracing::info!("{name} ({id}) has a slot of pool {pool}");
    Ok(())
}

/// The limits on the slots of the caller's pool. None if the pool or its policy is not known yet.
fn slot_limits(caller: &Caller, lock_request: &LockRequest) -> Option<SlotLimits> {
    let entry = caller.cache.pools.get(&caller.pool)?;
    let pool = entry.state.pool.as_ref()?;
    let guards = &entry.converge.as_ref()?.policy.guards;
    // A budget in percent counts only Hosts, since anyone can make up other machines.
    let hosts = caller.cache.host_index.hosts.all.values();
    let host_count = hosts.filter(|host| host.pool == caller.pool).count();
    let closed_until = if lock_request.does_not_reboot {
        None
    } else {
        guards.closed_until(Timestamp::now())
    };
    Some(SlotLimits {
        budget: pool.budget.node_count(host_count),
        is_paused: pool.is_paused,
        closed_until,
        is_for_os_update: !lock_request.is_not_os_update,
    })
}
