//! `POST /report`, and the note that the server takes of each machine that it sees.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{self, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::{Refusal, bad, parameter, reply, unavailable};
use crate::boot::token::Claims;
use crate::lifecycle::last_seen::{LastSeen, Step};
use crate::lifecycle::progress::{HostState, Install, Report};
use crate::model::{Host, is_object_name, split_revision};
use crate::server::State;
use crate::server::auth::{Gatekeeper, Purpose};
use crate::server::cache::Catalog;
use crate::sys::warn_once::WarnOnce;

/// `docs/reference.md` states it.
const MAX_BYTES: usize = 4096;
/// Sightings past this many between two writes are dropped.
pub(crate) const QUEUE: usize = 4096;
const BETWEEN_WRITES: Duration = Duration::from_secs(1);

/// With whoever waits to hear that it is stored.
pub(crate) type Note = (LastSeen, Option<oneshot::Sender<()>>);

/// All that came meanwhile goes into one write, so no request waits for the disk or the cluster unless it has to.
pub(crate) async fn keep_notes(state: Arc<State>, mut queue: mpsc::Receiver<Note>) {
    let mut complaint = WarnOnce::default();
    loop {
        let mut notes = Vec::new();
        queue.recv_many(&mut notes, QUEUE).await;
        let (sightings, waiting): (Vec<_>, Vec<_>) = notes.into_iter().unzip();
        let stored = state.settings.records.add_sightings(&sightings).await;
        waiting
            .into_iter()
            .flatten()
            .filter(|_| stored.is_ok())
            .for_each(|waiter| _ = waiter.send(()));
        complaint.about(
            stored
                .err()
                .map(|error| format!("machines are not recorded: {error:#}")),
        );
        drop(sightings);
        tokio::time::sleep(BETWEEN_WRITES).await;
    }
}

/// A Host that is deleted and made again may be another machine. In a cluster, its status has gone with it.
pub(crate) async fn disarm(state: &State, deleted: impl Iterator<Item = &String>) {
    for host in deleted {
        if let Err(error) = state
            .settings
            .records
            .change(host, |progress| progress.disarm(Timestamp::now()))
            .await
        {
            tracing::error!("the deleted Host {host} may still be armed: {error:#}");
        }
    }
}

pub(crate) fn cannot_keep(error: anyhow::Error) -> Refusal {
    tracing::warn!("{error:#}");
    unavailable("the machines' state cannot be reached; the server's log says why")
}

impl State {
    /// The Host's state as a cluster's watch last showed it, which takes no call to the API server.
    pub(crate) async fn known_progress(
        &self,
        catalog: &Catalog,
        host: &str,
    ) -> Result<HostState, Refusal> {
        match &catalog.installs {
            Some(watched) => Ok(watched.get(host).cloned().unwrap_or_default()),
            None => self.progress(host).await,
        }
    }

    /// The Host's state as it is now.
    pub(crate) async fn progress(&self, host: &str) -> Result<HostState, Refusal> {
        self.settings
            .records
            .progress(host)
            .await
            .map_err(cannot_keep)
    }
}

pub(crate) async fn answer(
    extract::State(gatekeeper): extract::State<Gatekeeper>,
    request: Request,
) -> Response {
    let (request, body) = request.into_parts();
    let pool = parameter(&request, "pool").unwrap_or_default();
    let outcome = async {
        take(
            &gatekeeper,
            &pool,
            &request,
            &body_of(&gatekeeper, body).await?,
        )
        .await
    }
    .await;
    reply(&request, Some(&pool), "application/json", outcome)
}

pub(crate) async fn body_of(gatekeeper: &Gatekeeper, body: Body) -> Result<Bytes, Refusal> {
    let read = tokio::time::timeout(
        gatekeeper.request_timeout(),
        axum::body::to_bytes(body, MAX_BYTES),
    )
    .await;
    let whole = read.map_err(|_| unavailable("the body did not come in time"))?;
    whole.map_err(|_| {
        (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body has at most {MAX_BYTES} bytes"),
        )
    })
}

async fn take(
    gatekeeper: &Gatekeeper,
    pool: &str,
    request: &Parts,
    body: &[u8],
) -> Result<String, Refusal> {
    let asker = gatekeeper.admit(pool, request, Purpose::Report).await?;
    asker.answers()?;
    let report: Report = serde_json::from_slice(body)
        .ok()
        .filter(is_plain)
        .ok_or_else(|| bad("this is not a report"))?;
    let is_its_own = |Claims {
                          install, renews, ..
                      }: &Claims| match &report.install {
        Some(reported) => {
            !renews && install.is_none_or(|id| id == reported.id && report.running.is_none())
        }
        None => install.is_none(),
    };
    if !asker.ticket.iter().all(|ticket| is_its_own(&ticket.claims)) {
        return Err((
            StatusCode::UNAUTHORIZED,
            "the token is not for this report".to_owned(),
        ));
    }
    match &asker.host {
        Some(host) => {
            of_host(&asker.state, &asker.catalog, host, &report).await?;
            asker.note(request, Step::Report);
        }
        None if report.install.is_some() => {
            return Err((StatusCode::CONFLICT, "only a Host is installed".to_owned()));
        }
        None => {
            let (stored, heard) = oneshot::channel();
            let sighting = asker
                .sighting(request, Step::Report)
                .ok_or_else(|| bad("the request has no address"))?;
            let sighting = LastSeen {
                hostname: report.hostname,
                running: report.running,
                ..sighting
            };
            _ = asker.state.notes.try_send((sighting, Some(stored)));
            heard
                .await
                .map_err(|_| unavailable("the report could not be stored"))?;
        }
    }
    let renewed = asker
        .ticket
        .and_then(|ticket| ticket.sign(&ticket.claims.renewed(Timestamp::now())?));
    Ok(json!({"token": renewed}).to_string())
}

/// It ends up on an operator's terminal.
fn is_plain(
    Report {
        install,
        running,
        hostname,
    }: &Report,
) -> bool {
    let is_revision = |text: &str| {
        let (rendered, part) = split_revision(text);
        text.is_empty() || is_object_name(rendered) && part.is_none_or(is_object_name)
    };
    (install.is_some() || running.is_some())
        && install
            .iter()
            .all(|it| it.disk.len() <= 64 && it.disk.chars().all(|c| c.is_ascii_alphanumeric()))
        && running.iter().all(|it| is_revision(&it.revision))
        && hostname.as_deref().is_none_or(is_object_name)
}

async fn of_host(
    state: &State,
    catalog: &Catalog,
    host: &Host,
    report: &Report,
) -> Result<(), Refusal> {
    let disk = catalog
        .boot_of(host)
        .and_then(|boot| boot.install_disk)
        .filter(|_| !catalog.is_broken(host));
    let is_due = |install: &Install| {
        disk.as_ref()
            .is_some_and(|disk| install.is_due(&host.identifiers, disk, Timestamp::now()))
    };
    let change = |progress: &mut HostState| {
        progress.running = report.running.clone().or(progress.running.take());
        report
            .install
            .as_ref()
            .is_none_or(|install| progress.advance(install, is_due, Timestamp::now()))
    };
    if !state
        .settings
        .records
        .change(host.name(), change)
        .await
        .map_err(cannot_keep)?
    {
        return Err((
            StatusCode::CONFLICT,
            "this install is not asked for, or not any more".to_owned(),
        ));
    }
    report.install.iter().for_each(|install| {
        tracing::info!("the install of Host {}: {:?}", host.name(), install.stage)
    });
    Ok(())
}
