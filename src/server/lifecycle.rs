//! Starts the listeners, keeps the catalog in step with the source, and stops in good order.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::catalog::Catalog;
use super::{State, routes};
use crate::net::identity::Identity;
use crate::net::listener::{Counters, Limits, Listener};
use crate::net::tls;
use crate::source::Feed;

pub(crate) struct Ports {
    pub tls: tokio::net::TcpListener,
    pub plain: Option<tokio::net::TcpListener>,
    pub limits: Limits,
}

/// Serves until a signal comes, or `source` ends with an error.
pub(crate) async fn run(
    ports: Ports,
    identity: Arc<Identity>,
    feed: Feed,
    source: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let state = Arc::new(State { catalog: None.into(), identity: identity.clone(), is_stopping: false.into() });
    let address = ports.tls.local_addr()?;
    let stop = CancellationToken::new();
    let mut listeners = Vec::new();
    let secure = (ports.tls, Some(tls::server_config(identity.clone())?));
    for (socket, tls) in [secure].into_iter().chain(ports.plain.map(|socket| (socket, None))) {
        tracing::info!("listening on {}://{}", if tls.is_some() { "https" } else { "http" }, socket.local_addr()?);
        let listener = Listener {
            socket,
            tls,
            routes: routes::boot(state.clone()),
            limits: ports.limits,
            counters: Counters::default(),
        };
        listeners.push(tokio::spawn(listener.run(stop.clone())));
    }
    tokio::spawn(identity.keep_up());
    tokio::select! {
        outcome = source => outcome?,
        outcome = follow(feed, &state, address) => outcome?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    state.is_stopping.store(true, Relaxed);
    stop.cancel();
    futures::future::join_all(listeners).await;
    Ok(())
}

async fn follow(mut feed: Feed, state: &State, address: SocketAddr) -> Result<()> {
    loop {
        feed.snapshots.changed().await.context("the source is no longer followed")?;
        let snapshot = feed.snapshots.borrow_and_update().clone();
        let last = state.catalog.load_full();
        let (is_first, last) = (last.is_none(), last.unwrap_or_default());
        let before = last.clone();
        let catalog = Arc::new(tokio::task::spawn_blocking(move || before.next(&snapshot)).await?);
        state.catalog.store(Some(catalog.clone()));
        catalog.log_changes_since(&last);
        if is_first {
            tracing::info!("try: {}", curl_line(&catalog, &state.identity, address));
        }
    }
}

/// A command that fetches a config from this host, by a name that the certificate has.
fn curl_line(catalog: &Catalog, identity: &Identity, address: SocketAddr) -> String {
    let served = catalog.pools.iter().filter(|(_, entry)| entry.answers.is_some()).map(|(pool, _)| &**pool);
    let pool = served.min_by_key(|pool| *pool != "worker").unwrap_or("worker");
    let bracketed = |host: &str| if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    let (facts, port, ip) = (identity.facts(), address.port(), address.ip());
    let is_localhost = ip.is_unspecified() || ip == std::net::Ipv4Addr::LOCALHOST;
    let local = if ip.is_unspecified() { "127.0.0.1".to_owned() } else { ip.to_string() };
    let reach = match ["localhost", &local].into_iter().skip(usize::from(!is_localhost)).find(|host| facts.covers(host))
    {
        Some(host) => format!("https://{}:{port}", bracketed(host)),
        None => {
            let name = facts.names.first().map_or("localhost".to_owned(), |name| bracketed(&name.replace('*', "any")));
            format!("--connect-to {} https://{name}:{port}", shell_word(&format!("::{}:", bracketed(&local))))
        }
    };
    format!("curl --cacert {} {reach}/config/{pool}", shell_word(&identity.trust_anchor().display().to_string()))
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
