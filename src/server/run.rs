//! Starts the listeners, keeps the catalog in step with the source, and stops in good order.

use std::net::SocketAddr;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::metrics::Metrics;
use super::routes::agent_binary::Programs;
use super::routes::{self, report};
use super::{Ports, Settings, Source, State, page, startup_hint};
use crate::http::admin;
use crate::http::listener::Listener;
use crate::source::SnapshotReceiver;
use crate::sys::shutdown::{Shutdown, Signals};
use crate::sys::systemd;
use crate::tls::config;
use crate::tls::server_cert::ServerCert;

/// For responses in flight. With the default delay, it is within the 30 s that Kubernetes gives a pod.
const LAST_RESPONSES: Duration = Duration::from_secs(25);

/// Serves until a signal comes, or `source` ends with an error.
pub(crate) async fn run(
    ports: Ports,
    settings: Settings,
    identity: Arc<ServerCert>,
    feed: SnapshotReceiver,
    source: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut signals = Signals::catch()?;
    let address = ports.tls.local_addr()?;
    let secure = (
        ports.tls,
        Some(config::server_config(identity.clone(), &settings.tls)?),
    );
    let (notes, queue) = tokio::sync::mpsc::channel(report::QUEUE);
    let state = State {
        catalog: None.into(),
        feed,
        identity,
        metrics: Metrics::new(),
        notes,
        page: page::Page::default(),
        programs: Programs::new(settings.assets.clone()),
        token_requests: super::join::TokenRequests::start(settings.source.as_ref()),
        settings,
        secure_port: address.port(),
        shutdown: Shutdown::default(),
    };
    let state = Arc::new(state);
    let mut listeners = Vec::new();
    for (socket, tls) in [secure]
        .into_iter()
        .chain(ports.plain.map(|socket| (socket, None)))
    {
        let scheme = if tls.is_some() { "https" } else { "http" };
        tracing::info!("listening on {scheme}://{}", socket.local_addr()?);
        let routes = routes::boot(state.clone(), scheme);
        let limits = state.settings.limits;
        let counters = state.metrics.connections.clone();
        listeners.push(tokio::spawn(
            Listener {
                socket,
                tls,
                routes,
                limits,
                counters,
            }
            .run(state.shutdown.clone()),
        ));
    }
    if let Some(socket) = ports.admin {
        admin::spawn(socket, routes::admin(state.clone()))?;
    }
    tokio::spawn(report::keep_notes(state.clone(), queue));
    tokio::spawn(state.identity.clone().keep_up());

    let outcome = tokio::select! {
        outcome = source => outcome,
        outcome = follow(&state, address) => outcome,
        () = until_told_to_stop(&state, &mut signals) => Ok(()),
    };
    state.shutdown.close();
    if timeout(LAST_RESPONSES, join_all(listeners)).await.is_err() {
        tracing::warn!(
            "stopping with {} connections still open",
            state.metrics.connections.open.get()
        );
    }
    outcome
}

/// Readiness fails at once, and requests are served for the delay. A second signal cuts that short.
async fn until_told_to_stop(state: &State, signals: &mut Signals) {
    let delay = signals.next(state.settings.shutdown_delay).await;
    state.shutdown.begin();
    systemd::notify("STOPPING=1");
    tracing::info!("shutting down: no longer ready, and taking requests for {delay:?} more");
    tokio::select! {
        () = sleep(delay) => {}
        _ = signals.next(delay) => {}
    }
}

async fn follow(state: &Arc<State>, address: SocketAddr) -> Result<()> {
    let mut snapshots = state.feed.snapshots.clone();
    loop {
        snapshots
            .changed()
            .await
            .context("the source is no longer followed")?;
        let snapshot = snapshots.borrow_and_update().clone();
        let last = state.catalog.load_full();
        let is_first = last.is_none();
        let last = last.unwrap_or_default();
        let before = last.clone();
        let access_flag = state.settings.access;
        let catalog = Arc::new(
            tokio::task::spawn_blocking(move || before.next(&snapshot, access_flag)).await?,
        );
        state.metrics.note_catalog(&catalog, &last);
        if catalog.installs.is_none() {
            let deleted = last
                .roll
                .hosts
                .all
                .keys()
                .filter(|name| !catalog.roll.hosts.all.contains_key(*name));
            report::disarm(state, deleted).await;
        }
        state.catalog.store(Some(catalog.clone()));
        catalog.log_changes_since(&last);
        let own = state.clone();
        let new = catalog.clone();
        let tidied = tokio::task::spawn_blocking(move || {
            if own.settings.audience != page::PageAccess::Off
                && matches!(own.settings.source, Some(Source::Directory(_)))
            {
                own.page
                    .revisions
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .note(&new, &last);
            }
            drop(last);
        });
        if is_first {
            tracing::info!(
                "try: {}",
                startup_hint::curl_line(
                    &catalog,
                    &state.identity,
                    address,
                    &state.settings.token_command
                )
            );
            systemd::notify("READY=1");
        }
        tidied.await?;
    }
}
