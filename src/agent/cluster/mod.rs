//! The agent in a cluster: it follows the orders on its Node, and reports there.
//!
//! The loop blocks its thread while it works on the machine, so a signal never cuts an update short.

mod client;
mod decide;
mod health;
mod identity;
mod policies;
mod work;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use jiff::Timestamp;
use kube::Client;
use tokio::net::TcpListener;

use self::client::Cluster;
use self::health::Witness;
use self::work::Worker;
use super::monitor::Monitor;
use super::update::updater::{Access, Updater};
use crate::api::{AgentMetrics, Dialect, Protocol};
use crate::http::admin;
use crate::k8s::conflict::{self, OtherOperator};
use crate::k8s::kubernetes;
use crate::sys::shutdown::Signals;
use crate::sys::systemd;

/// So long the machine waits to hear whether another agent has it, before it is guarded all the same.
const SILENCE: Duration = Duration::from_secs(2);

pub(crate) struct Settings {
    pub node: String,
    pub root: PathBuf,
    pub dialect: Option<Dialect>,
    pub access: kubernetes::KubeArgs,
}

/// What the admin port shows, once the dialect is known.
type Shown = Arc<Mutex<Option<(&'static Protocol, AgentMetrics)>>>;

/// Runs until a signal comes.
pub(crate) async fn run(
    client: Client,
    admin_port: Option<TcpListener>,
    settings: Settings,
) -> Result<()> {
    let mut signals = Signals::catch()?;
    let shown = Shown::default();
    admin_port
        .map(|socket| admin::spawn(socket, routes(shown.clone())))
        .transpose()?;
    systemd::notify("READY=1");
    let mut machine = Updater::open(&settings.root, Access::Resident)?;
    // A fault here comes up again in the loop, which can report it.
    _ = machine.resume(false);
    let keeper = Monitor::start(machine)?;
    let outcome = tokio::select! {
        outcome = follow(client, &settings, &keeper, &shown) => outcome,
        _ = signals.next(Duration::ZERO) => Ok(()),
    };
    keeper.stop();
    outcome
}

async fn follow(
    client: Client,
    settings: &Settings,
    keeper: &Monitor,
    shown: &Shown,
) -> Result<()> {
    // A machine that OpenShift's daemon had is not ours to guard until that is known to be gone.
    let silence_ends = Instant::now() + SILENCE;
    let is_ours = keeper.machine().is_surely_ours();
    let guard_unasked = async {
        tokio::time::sleep_until(silence_ends.into()).await;
        keeper.suspend(!is_ours);
        loop {
            keeper.has_looked.notified().await;
            keeper
                .machine()
                .news
                .drain(..)
                .for_each(|(_, message)| tracing::info!("{message}"));
        }
    };
    let found = async {
        let dialect = match settings.dialect {
            Some(dialect) => dialect,
            None => kubernetes::installed_dialect(&client).await?,
        };
        let cluster = Cluster::watch(client.clone(), dialect, settings);
        let mut rival = conflict::watch(&client, dialect, Some(&settings.node));
        _ = rival
            .wait_for(|rival| *rival != OtherOperator::NotKnownYet)
            .await;
        anyhow::Ok((cluster, rival))
    };
    let (cluster, mut rival) = tokio::select! {
        found = found => found?,
        () = guard_unasked => unreachable!("the loop has no end"),
    };
    let mut worker = Worker::new(
        cluster,
        keeper,
        Witness::new(settings.access.clone(), &settings.node),
    );
    loop {
        let now = rival.borrow_and_update().clone();
        let mut wake = None;
        match now {
            OtherOperator::Present(message) => worker.stand_back(message),
            _ => wake = worker.pass().await,
        }
        let unsent = worker.tell().await;
        *shown.lock().unwrap_or_else(PoisonError::into_inner) = Some((
            worker.cluster.dialect.protocol(),
            worker.measures(Timestamp::now()),
        ));
        let wake = wake.into_iter().chain(unsent).min();
        tokio::select! {
            _ = worker.cluster.node.changed() => {}
            _ = worker.cluster.policies.changed() => worker.doubt_conduct(),
            _ = rival.changed() => {}
            () = keeper.has_looked.notified() => {}
            () = tokio::time::sleep_until(wake.unwrap_or_else(Instant::now).into()), if wake.is_some() => {}
        }
    }
}

fn routes(shown: Shown) -> Router {
    let read = move || shown.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let is_ready = read.clone();
    let readiness = async move || match is_ready() {
        Some(_) => (StatusCode::OK, ""),
        None => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the cluster has not been reached yet\n",
        ),
    };
    let metrics = async move || {
        admin::metrics(
            &read()
                .map(|(protocol, measures)| protocol.agent_registry(&measures))
                .unwrap_or_default(),
        )
    };
    admin::probes(get(readiness), get(metrics))
}
