//! The main loop of `pilotlight agent`, the agent of a Kubernetes node.
//!
//! The controller writes the desired config to the Node's annotations. The agent applies that
//! config, and reports in other annotations. The loop blocks its thread while it changes the
//! machine, so a signal never interrupts an update.

mod client;
mod decide;
mod health;
mod identity;
mod node_watch;
mod policies;
mod work;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use jiff::Timestamp;
use kube::Client;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::client::Cluster;
use self::health::HealthProbe;
use self::work::Worker;
use super::monitor::Monitor;
use super::update::progress::{Network, Trigger};
use super::update::updater::{Access, Updater};
use crate::api::{AgentMetrics, Dialect, Protocol};
use crate::http::admin;
use crate::k8s::conflict::{self, OtherOperator};
use crate::k8s::{ClientOptions, wait_for_dialect};
use crate::sys::shutdown::Signals;
use crate::sys::systemd;

/// How long the agent waits to learn whether another operator manages the node. After that it
/// starts to repair drift without the cluster.
const CONNECT_WAIT: Duration = Duration::from_secs(2);

/// The command line of `pilotlight agent`.
pub(crate) struct Settings {
    /// The name of the Node.
    pub node: String,
    /// The directory at which the machine's `/` is mounted.
    pub root: PathBuf,
    /// None to use the dialect whose CRDs are installed.
    pub dialect: Option<Dialect>,
    pub client_options: ClientOptions,
}

/// What the admin port reports. It is empty until the cluster has been reached.
#[derive(Clone, Default)]
struct AdminState(Arc<Mutex<Option<LatestMetrics>>>);

#[derive(Clone)]
struct LatestMetrics {
    /// The names of the metrics depend on the dialect's protocol.
    protocol: &'static Protocol,
    values: AgentMetrics,
}

impl AdminState {
    fn lock(&self) -> MutexGuard<'_, Option<LatestMetrics>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs the agent until a signal stops it.
pub(crate) async fn run(
    client: Client,
    admin_port: Option<TcpListener>,
    settings: Settings,
) -> Result<()> {
    let mut signals = Signals::catch()?;
    let admin_state = AdminState::default();
    if let Some(socket) = admin_port {
        admin::spawn(socket, admin_routes(&admin_state))?;
    }
    systemd::notify("READY=1");
    let mut updater = Updater::open(&settings.root, Access::Resident)?;
    // An error here happens again in the loop, which can report it.
    _ = updater.advance(Trigger::Resume(Network::Unavailable));
    let monitor = Monitor::start(updater)?;
    let result = tokio::select! {
        result = reconcile_loop(client, &settings, &monitor, &admin_state) => result,
        _ = signals.next(Duration::ZERO) => Ok(()),
    };
    monitor.stop();
    result
}

/// Reconciles the machine with its Node whenever either changes. Returns only with an error.
async fn reconcile_loop(
    client: Client,
    settings: &Settings,
    monitor: &Monitor,
    admin_state: &AdminState,
) -> Result<()> {
    let offline_from = Instant::now() + CONNECT_WAIT;
    let is_ours = monitor.lock().is_known_to_be_managed();
    let (cluster, mut other_operator) = tokio::select! {
        connected = connect(client, settings) => connected?,
        never = monitor_offline(monitor, offline_from, is_ours) => match never {},
    };
    let probe = HealthProbe::new(settings.client_options.clone(), &settings.node);
    let mut worker = Worker::new(cluster, monitor, probe);
    loop {
        let operator = other_operator.borrow_and_update().clone();
        let next_pass = match operator {
            OtherOperator::Present(message) => {
                worker.yield_to_other_operator(message);
                None
            }
            _ => worker.pass().await,
        };
        let next_event_retry = worker.send_events().await;
        let metrics = LatestMetrics {
            protocol: worker.cluster.dialect.protocol(),
            values: worker.collect_metrics(Timestamp::now()),
        };
        *admin_state.lock() = Some(metrics);

        let wake_at = [next_pass, next_event_retry].into_iter().flatten().min();
        tokio::select! {
            _ = worker.cluster.node.changed() => {}
            _ = worker.cluster.policies.changed() => worker.invalidate_policy(),
            _ = other_operator.changed() => {}
            () = monitor.scan_done.notified() => {}
            () = sleep_until(wake_at) => {}
        }
    }
}

/// Starts the watches, and waits until it is known whether another operator manages the node.
async fn connect(
    client: Client,
    settings: &Settings,
) -> Result<(Cluster, watch::Receiver<OtherOperator>)> {
    let dialect = match settings.dialect {
        Some(dialect) => dialect,
        None => wait_for_dialect(&client).await?,
    };
    let cluster = Cluster::watch(client.clone(), dialect, settings);
    let mut other_operator = conflict::watch(&client, dialect, Some(&settings.node));
    _ = other_operator
        .wait_for(|operator| *operator != OtherOperator::NotKnownYet)
        .await;
    Ok((cluster, other_operator))
}

/// While the cluster cannot be reached, lets the monitor repair drift from `start` on, and logs
/// the monitor's events.
async fn monitor_offline(monitor: &Monitor, start: Instant, is_ours: bool) -> Infallible {
    tokio::time::sleep_until(start.into()).await;
    // A machine that OpenShift's daemon managed is left alone until that daemon is known to be
    // gone.
    monitor.set_suspended(!is_ours);
    loop {
        monitor.scan_done.notified().await;
        monitor.lock().log_events();
    }
}

/// Sleeps until the deadline, or for ever if there is none.
async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

fn admin_routes(admin_state: &AdminState) -> Router {
    let state = admin_state.clone();
    let readiness = async move || {
        if state.lock().is_some() {
            return (StatusCode::OK, "");
        }
        let reason = "the cluster has not been reached yet\n";
        (StatusCode::SERVICE_UNAVAILABLE, reason)
    };
    let state = admin_state.clone();
    let metrics = async move || {
        let latest = state.lock().clone();
        let registry = latest.map(|latest| latest.protocol.agent_registry(&latest.values));
        admin::metrics(&registry.unwrap_or_default())
    };
    admin::probes(get(readiness), get(metrics))
}
