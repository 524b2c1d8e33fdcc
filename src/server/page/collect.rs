//! Collects what the fleet page shows, as JSON: pools, revisions, Hosts, recent boots and problems.
//!
//! For a directory, each round reads the files and the server's state. For a cluster, the collector
//! starts watches of its own, and ends them when it stops.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use super::problems::{self, DirectoryProblems};
use super::revisions::{MAX_REVISIONS, Revision, RevisionHistory, describe_changes};
use crate::api::Dialect;
use crate::boot::quote::for_shell;
use crate::k8s::reader::ClusterReader;
use crate::lifecycle::last_seen::{LastSeen, Step};
use crate::server::{Source, State};
use crate::status::hosts::{HostRow, HostTable};
use crate::status::pools::{PoolView, ServedPool, StatusWatcher, directory_pools, with_states};
use crate::store::hosts::HostStore;

const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(15);
/// The most boots that the page lists.
const MAX_BOOTS: usize = 20;

/// Collects and publishes the page's data, again and again, until nobody looks at the page.
pub(super) async fn run(state: &State, source: Source) {
    let mut cluster = None::<ClusterWatch>;
    let mut problems = DirectoryProblems::default();
    let mut fleet = json!({});
    while state.page.should_collect() {
        let started = Instant::now();
        let collected = match &source {
            Source::Directory {
                manifests,
                files_dir,
            } => collect_directory(state, manifests, files_dir.as_deref(), &mut problems).await,
            Source::Cluster(client, dialect) => {
                collect_cluster(&mut cluster, client, *dialect).await
            }
        };
        // A large fleet gets no more than a tenth of a core.
        let pause = (started.elapsed() * 10).clamp(MIN_PAUSE, MAX_PAUSE);
        match collected {
            Ok(collected) => fleet = collected,
            // The page goes on showing the last data, with the error above it.
            Err(error) => fleet["fault"] = format!("{error:#}").into(),
        }
        state.page.json.send_replace(Some(fleet.to_string().into()));
        match &mut cluster {
            Some(cluster) => cluster.watch_for(pause).await,
            None => tokio::time::sleep(pause).await,
        }
    }
}

fn fleet_json(
    source: &str,
    pools: &[PoolView],
    revisions: &RevisionHistory,
    hosts: &HostTable,
    rows: &[HostRow],
) -> Value {
    let boots: Vec<Value> = hosts
        .last_seen
        .iter()
        .filter(|seen| seen.step != Step::Report)
        .take(MAX_BOOTS)
        .map(boot_json)
        .collect();
    json!({
        "source": source,
        "pools": with_states(pools),
        "revisions": revisions,
        "hosts": rows,
        "boots": boots,
    })
}

fn boot_json(seen: &LastSeen) -> Value {
    let identifier = seen.identifiers.first().map(ToString::to_string);
    let name = seen.host.clone().or(seen.hostname.clone()).or(identifier);
    json!({"name": name, "step": seen.step, "address": seen.address, "at": seen.at})
}

async fn collect_directory(
    state: &State,
    directory: &Path,
    files_dir: Option<&Path>,
    problems: &mut DirectoryProblems,
) -> Result<Value> {
    let HostStore::Directory(state_directory, _) = &state.settings.host_store else {
        bail!("the server has no state directory")
    };
    let store = HostStore::in_directory(state_directory.clone());
    let cache = state.cache.load_full().unwrap_or_default();
    let mut hosts = HostTable::from_directory(directory, files_dir, store).await?;
    // Only the Hosts that can be read now are checked, as `check` would.
    let readable_hosts = hosts.loaded.hosts.all.clone();
    hosts.add_remembered_hosts(&cache.host_index.hosts);
    let rows = hosts.rows();
    let served = cache.pools.iter().map(|(pool, entry)| {
        let served = ServedPool {
            target: entry.rendered_name().map(str::to_owned),
            error: entry.error().map(str::to_owned),
        };
        (pool.clone(), served)
    });
    let pools = directory_pools(&hosts, &rows, &served.collect());
    let revisions = state.page.revisions().clone();
    let mut fleet = fleet_json("directory", &pools, &revisions, &hosts, &rows);
    hosts.loaded.hosts.all = readable_hosts;
    fleet["problems"] = problems.update(&cache, hosts.loaded, state.settings.check);
    fleet["commandFlags"] = format!(" --dir {}", for_shell(&directory.to_string_lossy())).into();
    Ok(fleet)
}

/// Starts the watches first, unless they run already.
async fn collect_cluster(
    watch: &mut Option<ClusterWatch>,
    client: &Client,
    dialect: Option<Dialect>,
) -> Result<Value> {
    let watch = match watch {
        Some(watch) => watch,
        None => watch.insert(ClusterWatch::start(client, dialect).await?),
    };
    watch.collect().await
}

/// The changes between two revisions, by their names. None if either revision has been deleted.
type ChangeCache = HashMap<[String; 2], Option<Vec<String>>>;

/// The collector's view of a cluster.
struct ClusterWatch {
    reader: ClusterReader,
    watcher: StatusWatcher,
    /// A rendered object never changes, so each pair is fetched and compared only once.
    changes: ChangeCache,
}

impl ClusterWatch {
    /// Starts the watches, and waits until they have listed the cluster.
    async fn start(client: &Client, dialect: Option<Dialect>) -> Result<Self> {
        let reader = ClusterReader::new(client.clone(), dialect).await?;
        let mut watcher = StatusWatcher::start(&reader);
        let listed = watcher.wait_for_change().await;
        listed.map_err(|error| anyhow!("cannot read the cluster: {error}"))?;
        Ok(Self {
            reader,
            watcher,
            changes: ChangeCache::new(),
        })
    }

    /// Takes in the cluster's changes for a while. Errors are left for `collect` to find.
    async fn watch_for(&mut self, duration: Duration) {
        let watch = async {
            loop {
                _ = self.watcher.wait_for_change().await;
            }
        };
        let _: Result<(), _> = tokio::time::timeout(duration, watch).await;
    }

    async fn collect(&mut self) -> Result<Value> {
        let manifests = self.watcher.manifests();
        let pools = self.watcher.pools(&manifests, Timestamp::now());
        let revisions = self.revisions(&pools).await?;
        let hosts = HostTable::from_objects(
            self.reader.client.clone(),
            manifests,
            self.watcher.hosts(),
            self.watcher.nodes(),
        )
        .await?;
        let rows = hosts.rows();
        let mut fleet = fleet_json("cluster", &pools, &revisions, &hosts, &rows);
        // The server may not read configs. An error in one is in its pool's message.
        fleet["problems"] = problems::as_json(&hosts.loaded.manifests.diagnostics);
        Ok(fleet)
    }

    /// Lists the latest revisions in each pool's rollout history.
    async fn revisions(&mut self, pools: &[PoolView]) -> Result<RevisionHistory> {
        let mut revisions = RevisionHistory::default();
        // Only the pairs that are still shown go back into the cache.
        let mut cached = std::mem::take(&mut self.changes);
        for pool in pools {
            let history = &pool.record.history;
            let first_shown = history.len().saturating_sub(MAX_REVISIONS);
            for (index, entry) in history.iter().enumerate().skip(first_shown) {
                let predecessor = &history[index.saturating_sub(1)];
                let names = [predecessor.name.clone(), entry.name.clone()];
                let changes = match cached.remove(&names) {
                    Some(changes) => changes,
                    None if index == 0 => None,
                    None => self.fetch_changes(&predecessor.name, &entry.name).await?,
                };
                self.changes.insert(names, changes.clone());
                let shown = revisions.by_pool.entry(pool.name.clone()).or_default();
                shown.push(Revision {
                    name: entry.name.clone(),
                    since: entry.since,
                    changes,
                });
            }
        }
        Ok(revisions)
    }

    async fn fetch_changes(&self, old_name: &str, new_name: &str) -> Result<Option<Vec<String>>> {
        let old = self.reader.rendered(old_name).await?;
        let new = self.reader.rendered(new_name).await?;
        match (old, new) {
            (Some((old, _)), Some((new, _))) => Ok(Some(describe_changes(&old, &new))),
            _ => Ok(None),
        }
    }
}
