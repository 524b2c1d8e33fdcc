//! A cluster as a source: each pool is served the rendered config that its controller names.
//!
//! This file starts the watches and runs the loop that publishes snapshots. `state` holds what the
//! watches have reported and builds a snapshot from it, with the help of `hosts`, `policies` and
//! `rendered`. While the API server is unreachable, the last snapshot stays in service.

mod hosts;
mod outage;
mod policies;
mod rendered;
mod state;

use std::time::Duration;

use anyhow::Result;
use futures::stream::{BoxStream, SelectAll};
use futures::{FutureExt, Stream, StreamExt};
use kube::api::ListParams;
use kube::runtime::watcher;
use kube::{Api, Client};
use tokio::time::Instant;

use self::state::{ClusterState, WatchEvent};
use super::{Publisher, Snapshot};
use crate::api::core::bootstrap;
use crate::api::{Dialect, HOST, MACHINE_CONFIGURATION, POLICY};
use crate::k8s::{self, Crd, DISCOVERY_INTERVAL, RETRY, custom_api, send_optional};

/// A quiet watch and a dead one look alike, so the API server also gets a request this often.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// Even an object's metadata can hold kubectl's copy of the whole object, so pages are small.
const PAGE_SIZE: u32 = 50;

/// Which kinds the source reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    /// Pools, rendered configs, policies and Hosts.
    Everything,
    /// Only pools and rendered configs.
    ConfigsOnly,
}

/// Publishes the cluster's snapshots until the future is dropped.
///
/// With no dialect given, it first waits for one to be installed, and fails if both are.
pub(crate) async fn watch(
    client: Client,
    dialect: Option<Dialect>,
    publisher: Publisher,
) -> Result<()> {
    let dialect = match dialect {
        Some(dialect) => dialect,
        None => k8s::wait_for_dialect(&client).await?,
    };
    run(client, dialect, Scope::Everything, publisher).await
}

/// Like [`watch`], for machines that run OpenShift's agent and so have no policies or Hosts.
pub(super) async fn watch_configs_only(
    client: Client,
    dialect: Dialect,
    publisher: Publisher,
) -> Result<()> {
    run(client, dialect, Scope::ConfigsOnly, publisher).await
}

async fn run(client: Client, dialect: Dialect, scope: Scope, publisher: Publisher) -> Result<()> {
    let mut watches = Watches::start(&client, dialect, scope);
    let mut state = ClusterState::new(&client, dialect, scope);
    let pools = custom_api(&client, dialect.pool_kind());
    let one_object = ListParams::default().limit(1);
    let mut next_probe = Instant::now();
    loop {
        tokio::select! {
            Some(event) = watches.events.next() => {
                state.apply(event);
                // One snapshot covers all the events that have arrived.
                while let Some(Some(event)) = watches.events.next().now_or_never() {
                    state.apply(event);
                }
            }
            () = tokio::time::sleep_until(next_probe) => {
                match send_optional(pools.list_metadata(&one_object)).await {
                    Ok(Some(_)) => {
                        state.outage.record_success();
                        if !state.outage.is_ongoing() {
                            publisher.mark_fresh();
                        }
                    }
                    Ok(None) => {}
                    Err(error) => state.outage.record_failure(&error),
                }
                next_probe = Instant::now() + PROBE_INTERVAL;
            }
        }
        if let Some(snapshot) = state.snapshot().await {
            if has_joining_pool(&snapshot) {
                watches.add_bootstrap_tokens(&client);
            }
            publisher.publish(snapshot);
        }
        if state.outage.is_ongoing() {
            next_probe = next_probe.min(Instant::now() + RETRY);
        }
    }
}

/// Returns true if the new machines of some pool join the cluster, which takes a bootstrap token.
fn has_joining_pool(snapshot: &Snapshot) -> bool {
    let pools = snapshot.pools.values();
    pools
        .filter_map(|pool| pool.provisioning.as_ref())
        .any(|provisioning| provisioning.join.is_some())
}

/// All the source's watches, merged into one stream.
#[derive(Default)]
struct Watches {
    events: SelectAll<BoxStream<'static, WatchEvent>>,
    has_bootstrap_tokens: bool,
}

impl Watches {
    fn start(client: &Client, dialect: Dialect, scope: Scope) -> Self {
        let mut watches = Self::default();
        let config = watcher::Config::default().page_size(PAGE_SIZE);
        let pools = custom_api(client, dialect.pool_kind());
        watches.add(k8s::watch(pools, config.clone()).map(WatchEvent::Pool));
        let rendered = Api::all_with(client.clone(), &k8s::resource(dialect.rendered_kind()));
        watches.add(k8s::watch(rendered, config).map(WatchEvent::Rendered));
        if scope == Scope::ConfigsOnly {
            return watches;
        }

        let optional =
            |kind, interval| k8s::watch_custom(client.clone(), kind, Crd::Optional, interval);
        // A policy that requires tokens may arrive together with its CRD, and must not go unseen
        // for long. So the CRD is looked for at the shorter interval.
        watches.add(optional(&POLICY, RETRY).map(WatchEvent::PoolPolicy));
        let configurations = optional(&MACHINE_CONFIGURATION, DISCOVERY_INTERVAL);
        watches.add(configurations.map(WatchEvent::MachineConfiguration));
        watches.add(optional(&HOST, RETRY).map(WatchEvent::Host));
        watches
    }

    /// Starts watching the Secret with the bootstrap tokens, unless that watch runs already.
    fn add_bootstrap_tokens(&mut self, client: &Client) {
        if self.has_bootstrap_tokens {
            return;
        }
        self.has_bootstrap_tokens = true;
        let secrets = Api::default_namespaced(client.clone());
        let events = k8s::watch(secrets, k8s::select_name(bootstrap::PUBLISHED));
        self.add(events.map(|event| WatchEvent::BootstrapTokens(Box::new(event))));
    }

    fn add(&mut self, events: impl Stream<Item = WatchEvent> + Send + 'static) {
        self.events.push(events.boxed());
    }
}
