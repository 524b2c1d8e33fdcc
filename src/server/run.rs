//! Runs the server: starts the listeners, keeps the response cache in step with the source, and
//! shuts down gracefully.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::cache::ResponseCache;
use super::join::TokenRequests;
use super::last_seen::{self, LastSeenWriter};
use super::metrics::Metrics;
use super::page::{Page, PageAccess};
use super::request::Scheme;
use super::routes::agent_binary::AgentBinaries;
use super::{Ports, Settings, Source, State, asset_list, routes, startup_hint};
use crate::http::admin;
use crate::http::listener::Listener;
use crate::secrets::{Secrets, cluster};
use crate::source::SnapshotReceiver;
use crate::sys::shutdown::{Shutdown, Signals};
use crate::sys::systemd;
use crate::tls::config;
use crate::tls::server_cert::ServerCert;

/// How long a shutdown waits for responses in flight. With the default delay before it, this is
/// within the 30 s that Kubernetes gives a pod.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

/// How long a shutdown then waits for a write of the server's state.
const LOOP_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves until a signal comes, or until `source`, which publishes the `snapshots`, ends.
pub(crate) async fn run(
    ports: Ports,
    settings: Settings,
    certificate: Arc<ServerCert>,
    snapshots: SnapshotReceiver,
    source: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut signals = Signals::catch()?;
    let tls_address = ports.tls.local_addr()?;
    let tls = config::server_config(certificate.clone(), &settings.tls)?;
    let (last_seen, last_seen_queue) = LastSeenWriter::new();
    let state = Arc::new(State {
        cache: None.into(),
        snapshots,
        certificate,
        metrics: Metrics::new(),
        last_seen,
        page: Page::default(),
        agent_binaries: AgentBinaries::new(settings.assets.clone()),
        token_requests: TokenRequests::start(settings.source.as_ref()),
        settings,
        tls_port: tls_address.port(),
        shutdown: Shutdown::default(),
    });

    let mut listeners = vec![spawn_boot_port(&state, ports.tls, Some(tls))?];
    if let Some(socket) = ports.plain {
        listeners.push(spawn_boot_port(&state, socket, None)?);
    }
    if let Some(socket) = ports.admin {
        admin::spawn(socket, routes::admin_routes(state.clone()))?;
    }
    let mut loops = JoinSet::new();
    loops.spawn(last_seen::flush_loop(state.clone(), last_seen_queue));
    loops.spawn(asset_list::publish_loop(state.clone()));
    loops.spawn(asset_list::warn_of_missing_files_loop(state.clone()));
    loops.spawn(state.certificate.clone().renew_loop());

    let result = tokio::select! {
        result = source => result,
        result = update_cache_loop(&state, tls_address) => result,
        () = wait_for_shutdown(&state, &mut signals) => Ok(()),
    };
    state.shutdown.close();
    if timeout(DRAIN_TIMEOUT, join_all(listeners)).await.is_err() {
        let open = state.metrics.connections.open.get();
        tracing::warn!("stopping with {open} connections still open");
    }
    // A loop that is writing a file would panic if it came back to a runtime that has stopped.
    _ = timeout(LOOP_TIMEOUT, loops.shutdown()).await;
    result
}

fn spawn_boot_port(
    state: &Arc<State>,
    socket: TcpListener,
    tls: Option<Arc<ServerConfig>>,
) -> Result<JoinHandle<()>> {
    let scheme = match tls {
        Some(_) => Scheme::Https,
        None => Scheme::Http,
    };
    let address = socket.local_addr()?;
    tracing::info!("listening on {}://{address}", scheme.as_str());
    let listener = Listener {
        socket,
        tls,
        routes: routes::boot_routes(state.clone(), scheme),
        limits: state.settings.limits,
        counters: state.metrics.connections.clone(),
    };
    Ok(tokio::spawn(listener.run(state.shutdown.clone())))
}

/// Waits for a signal, fails readiness at once, and returns after the shutdown delay.
/// A second signal cuts the delay short.
async fn wait_for_shutdown(state: &State, signals: &mut Signals) {
    let delay = signals.next(state.settings.shutdown_delay).await;
    state.shutdown.begin();
    systemd::notify("STOPPING=1");
    tracing::info!("shutting down: no longer ready, and taking requests for {delay:?} more");
    tokio::select! {
        () = sleep(delay) => {}
        _ = signals.next(delay) => {}
    }
}

/// Replaces the response cache each time that the source publishes a snapshot, or a secret changes.
async fn update_cache_loop(state: &Arc<State>, tls_address: SocketAddr) -> Result<()> {
    let mut snapshots = state.snapshots.snapshots.clone();
    let mut secrets = state.settings.secrets.clone();
    loop {
        let has_snapshot = state.cache.load().is_some();
        tokio::select! {
            changed = snapshots.changed() => changed.context("the watch on the source has stopped")?,
            Some(()) = secrets_changed(&mut secrets), if has_snapshot => {}
        }
        let snapshot = snapshots.borrow_and_update().clone();
        let previous = state.cache.load_full();
        let is_first = previous.is_none();
        let previous = previous.unwrap_or_default();

        let build = {
            let previous = previous.clone();
            let access_flag = state.settings.access;
            let secrets = secrets
                .as_mut()
                .map(|watch| watch.borrow_and_update().clone());
            let secrets = secrets.unwrap_or_default();
            move || ResponseCache::build(&snapshot, &secrets, &previous, access_flag)
        };
        let cache = Arc::new(spawn_blocking(build).await?);
        state.metrics.count_render_failures(&cache, &previous);
        state
            .cancel_requests_of_deleted_hosts(&cache, &previous)
            .await;
        if is_first || cache.secrets.marks != previous.secrets.marks {
            let store = &state.settings.host_store;
            if let Err(error) = store.record_secret_marks(&cache.secrets.marks).await {
                tracing::warn!("`status` cannot tell which secrets the server has: {error:#}");
            }
        }
        state.cache.store(Some(cache.clone()));
        cache.log_changes_since(&previous);
        if let Some(Source::Cluster(client, _)) = &state.settings.source
            && secrets.is_none()
            && cache.has_references()
        {
            secrets = Some(cluster::watch(client));
        }

        let retired = retire_cache(state.clone(), cache.clone(), previous);
        if is_first {
            let token_command = &state.settings.token_command;
            let command =
                startup_hint::curl_command(&cache, &state.certificate, tls_address, token_command);
            tracing::info!("try: {command}");
            systemd::notify("READY=1");
        }
        retired.await?;
    }
}

/// Returns None at once if the server follows no secrets.
async fn secrets_changed(secrets: &mut Option<watch::Receiver<Secrets>>) -> Option<()> {
    secrets.as_mut()?.changed().await.ok()
}

/// Records for the fleet page what has changed since `previous`, and then frees that cache.
/// Both can be slow, so they run on a blocking thread.
fn retire_cache(
    state: Arc<State>,
    cache: Arc<ResponseCache>,
    previous: Arc<ResponseCache>,
) -> JoinHandle<()> {
    spawn_blocking(move || {
        if state.settings.page_access != PageAccess::Off && state.settings.serves_directory() {
            state.page.revisions().record(&cache, &previous);
        }
        drop(previous);
    })
}
