//! `POST /report`, where a machine says how far its install has come or which revision it runs.
//!
//! A Host's report goes into the Host's state. A machine that has no Host is only recorded as seen.
//! The response has a new token if the machine's renewable token is due for renewal.

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use jiff::Timestamp;
use serde_json::json;

use super::{JSON, log_request, uncached};
use crate::boot::token::Claims;
use crate::lifecycle::last_seen::Step;
use crate::lifecycle::progress::{HostState, Install, InstallStage};
use crate::lifecycle::report::{InstallReport, Report};
use crate::model::{Host, is_object_name, split_revision};
use crate::rollout::slots::Holder;
use crate::server::auth::{Caller, Gatekeeper, Purpose, VerifiedToken};
use crate::server::error::HttpError;
use crate::server::host_state::storage_error;
use crate::server::request::{query_value, read_body};

const MAX_DISK_ID_BYTES: usize = 64;

pub(super) async fn post_report(
    State(gatekeeper): State<Gatekeeper>,
    request: Parts,
    body: Body,
) -> Response {
    let pool = query_value(&request, "pool").unwrap_or_default();
    let result = accept_report(&gatekeeper, &pool, &request, body).await;
    let response = uncached(JSON, result);
    log_request(&request, Some(&pool), &response);
    response
}

/// Checks and stores a report, and returns the response's JSON.
async fn accept_report(
    gatekeeper: &Gatekeeper,
    pool: &str,
    request: &Parts,
    body: Body,
) -> Result<String, HttpError> {
    let body = read_body(body, gatekeeper.request_timeout()).await?;
    let caller = gatekeeper.admit(pool, request, Purpose::Report).await?;
    // Only a pool that is served takes reports.
    caller.pool_configs()?;
    let mut report: Report = match serde_json::from_slice(&body) {
        Ok(report) if is_well_formed(&report) => report,
        _ => return Err(HttpError::bad_request("this is not a report")),
    };
    if let Some(token) = &caller.token
        && !may_send(&token.claims, &report)
    {
        return Err(HttpError::new(
            StatusCode::UNAUTHORIZED,
            "the token is not for this report",
        ));
    }
    report.clean();
    update_slots(&caller, &report).await?;
    match &caller.host {
        Some(host) => {
            store_for_host(&caller, host, &report).await?;
            caller.record_seen(request, Step::Report);
        }
        None => store_for_unknown_machine(&caller, request, report).await?,
    }
    let renewed = caller.token.as_ref().and_then(renew);
    Ok(json!({"token": renewed}).to_string())
}

/// Whether a report says anything, and all of its text is safe to show on an operator's terminal.
pub(crate) fn is_well_formed(report: &Report) -> bool {
    let Report {
        install,
        running,
        hostname,
    } = report;
    (install.is_some() || running.is_some())
        && install.iter().all(has_valid_disks)
        && running.iter().all(|running| is_revision(&running.revision))
        && hostname.as_deref().is_none_or(is_object_name)
}

fn has_valid_disks(install: &InstallReport) -> bool {
    let is_printable = |line: &String| line.chars().all(|c| c == ' ' || c.is_ascii_graphic());
    is_disk_id(&install.disk) && install.found_disks.iter().flatten().all(is_printable)
}

fn is_disk_id(text: &str) -> bool {
    text.len() <= MAX_DISK_ID_BYTES && text.chars().all(|c| c.is_ascii_alphanumeric())
}

fn is_revision(text: &str) -> bool {
    let (rendered, overlay) = split_revision(text);
    text.is_empty() || (is_object_name(rendered) && overlay.is_none_or(is_object_name))
}

/// An install's token may report only on that install, and a running machine's on no install.
fn may_send(claims: &Claims, report: &Report) -> bool {
    let Some(install) = &report.install else {
        return claims.install.is_none();
    };
    if claims.renewable {
        return false;
    }
    match claims.install {
        Some(id) => id == install.id && report.running.is_none(),
        None => true,
    }
}

/// Updates the Host's state. Fails with a 409 if the installer must stop.
async fn store_for_host(caller: &Caller, host: &Host, report: &Report) -> Result<(), HttpError> {
    let disk = if caller.cache.is_broken(host) {
        None
    } else {
        caller.cache.install_disk(host)
    };
    let is_due = |install: &Install| match &disk {
        Some(disk) => install.is_due(&host.identifiers, disk, Timestamp::now()),
        None => false,
    };
    let apply = |state: &mut HostState| {
        if let Some(running) = &report.running {
            state.apply_running(running, Timestamp::now());
        }
        match &report.install {
            Some(install) => state.apply_report(install, is_due, Timestamp::now()),
            None => true,
        }
    };
    let store = &caller.state.settings.host_store;
    let stored = store.update_state(host.name(), apply).await;
    let may_continue = stored.map_err(storage_error)?;
    if !may_continue {
        return Err(HttpError::conflict(
            "this install was not requested, or is no longer pending",
        ));
    }
    if let Some(install) = &report.install {
        tracing::info!("the install of Host {}: {:?}", host.name(), install.stage);
    }
    Ok(())
}

/// In a directory, ends the slot of a reinstall that has booted, and records a failed OS update.
async fn update_slots(caller: &Caller, report: &Report) -> Result<(), HttpError> {
    let name = caller.host_name().or(report.hostname.as_deref());
    let Some(name) = name.filter(|_| caller.state.settings.serves_directory()) else {
        return Ok(());
    };
    let mut has_booted = false;
    if let Some(reported) = &report.install
        && reported.stage == InstallStage::Booted
        && caller.host.is_some()
    {
        let state = caller.state.current_host_state(name).await?;
        has_booted = state
            .install
            .is_some_and(|install| install.id == reported.id);
    }
    let store = &caller.state.settings.host_store;
    let updated = store.update_slots(|slots| {
        if has_booted {
            slots.release(|_, holder| holder.id == Holder::id_for_host(name));
        }
        if let Some(running) = &report.running {
            slots.set_failed_os_update(&caller.pool, name, running.failed_os_update.is_some());
        }
    });
    updated.await.map_err(storage_error)
}

/// Stores the report in the list of machines that have been seen, and waits for the write.
async fn store_for_unknown_machine(
    caller: &Caller,
    request: &Parts,
    report: Report,
) -> Result<(), HttpError> {
    if report.install.is_some() {
        return Err(HttpError::conflict("only a Host can be installed"));
    }
    let Some(mut record) = caller.last_seen(request, Step::Report) else {
        return Err(HttpError::bad_request("the request has no address"));
    };
    record.hostname = report.hostname;
    record.running = report.running;
    let is_stored = caller.state.last_seen.store(record).await;
    if !is_stored {
        return Err(HttpError::unavailable("the report could not be stored"));
    }
    Ok(())
}

/// Returns a new token, if this one is renewable and due.
fn renew(token: &VerifiedToken) -> Option<String> {
    let claims = token.claims.renewed(Timestamp::now())?;
    token.exchange_for(&claims)
}
