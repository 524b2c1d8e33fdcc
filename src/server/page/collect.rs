//! Collects what the fleet page shows, as JSON: pools, revisions, Hosts, recent boots and problems.
//!
//! For a directory, each round takes the files that the server has parsed, and reads its state. For a cluster, the collector
//! starts watches of its own, and ends them when it stops.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::problems::{self, DirectoryProblems};
use super::revisions::{MAX_REVISIONS, Revision, RevisionHistory, describe_changes};
use crate::api::Dialect;
use crate::boot::quote::for_shell;
use crate::k8s::reader::ClusterReader;
use crate::lifecycle::last_seen::{LastSeen, Step};
use crate::server::{Source, State};
use crate::status::hosts::{HostRow, HostTable};
use crate::status::pools::{
    PoolView, PoolWithState, ServedPool, StatusWatcher, directory_pools, with_states,
};
use crate::store::hosts::HostStore;

const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(15);
/// The most boots that the page lists.
const MAX_BOOTS: usize = 20;

/// Collects and publishes the page's data, again and again, until nobody looks at the page.
pub(super) async fn run(state: &State, source: Source) {
    let mut cluster = None::<ClusterWatch>;
    let mut problems = DirectoryProblems::default();
    let mut last_json = Bytes::from_static(b"{}");
    while state.page.should_collect() {
        let started = Instant::now();
        let collected = match &source {
            Source::Directory(directory) => {
                collect_directory(state, directory, &mut problems).await
            }
            Source::Cluster(client, dialect) => {
                collect_cluster(&mut cluster, client, *dialect).await
            }
        };
        // A large fleet gets no more than a tenth of a core.
        let pause = (started.elapsed() * 10).clamp(MIN_PAUSE, MAX_PAUSE);
        let json = match collected {
            Ok(json) => {
                last_json = json;
                last_json.clone()
            }
            Err(error) => with_fault(&last_json, &error),
        };
        state.page.json.send_replace(Some(json));
        let wait = async {
            match &mut cluster {
                Some(cluster) => cluster.watch_for(pause).await,
                None => tokio::time::sleep(pause).await,
            }
        };
        // This thread outlives the runtime, whose timers panic once it has stopped.
        tokio::select! {
            biased;
            () = state.shutdown.closing() => return,
            () = wait => {}
        }
    }
}

/// Returns the last data with an error, which the page shows above it.
fn with_fault(json: &[u8], error: &anyhow::Error) -> Bytes {
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
    let fault = to_raw_value(&format!("{error:#}")).expect("text can be serialised");
    fields.insert("fault", &fault);
    to_json(&fields)
}

/// The data of the page. It is written straight to text, since a tree of JSON values for a large
/// fleet would take several times the memory.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fleet<'a> {
    source: &'static str,
    pools: Vec<PoolWithState<'a>>,
    revisions: &'a RevisionHistory,
    hosts: &'a [HostRow],
    boots: Vec<Value>,
    problems: &'a Value,
    /// What a command needs in order to find this source.
    #[serde(skip_serializing_if = "Option::is_none")]
    command_flags: Option<String>,
}

fn to_json(data: &impl Serialize) -> Bytes {
    let json = serde_json::to_vec(data).expect("the page's data has only text keys");
    json.into_boxed_slice().into()
}

fn recent_boots(hosts: &HostTable) -> Vec<Value> {
    let requests = hosts.last_seen.iter();
    let boots = requests.filter(|seen| seen.step != Step::Report);
    boots.take(MAX_BOOTS).map(boot_json).collect()
}

fn boot_json(seen: &LastSeen) -> Value {
    let identifier = seen.identifiers.first().map(ToString::to_string);
    let name = seen.host.clone().or(seen.hostname.clone()).or(identifier);
    json!({"name": name, "step": seen.step, "address": seen.address, "at": seen.at})
}

async fn collect_directory(
    state: &State,
    directory: &Path,
    problems: &mut DirectoryProblems,
) -> Result<Bytes> {
    let HostStore::Directory(state_directory, _) = &state.settings.host_store else {
        bail!("the server has no state directory")
    };
    let store = HostStore::in_directory(state_directory.clone());
    let Some(cache) = state.cache.load_full() else {
        bail!("the directory is still being read")
    };
    let problems = problems.update(&cache, state.settings.check);
    let mut hosts = HostTable::from_manifests(cache.load_files(), store).await?;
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
    let directory = for_shell(&directory.to_string_lossy());
    Ok(to_json(&Fleet {
        source: "directory",
        pools: with_states(&pools),
        revisions: &revisions,
        hosts: &rows,
        boots: recent_boots(&hosts),
        problems,
        command_flags: Some(format!(" --dir {directory}")),
    }))
}

/// Starts the watches first, unless they run already.
async fn collect_cluster(
    watch: &mut Option<ClusterWatch>,
    client: &Client,
    dialect: Option<Dialect>,
) -> Result<Bytes> {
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

    async fn collect(&mut self) -> Result<Bytes> {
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
        Ok(to_json(&Fleet {
            source: "cluster",
            pools: with_states(&pools),
            revisions: &revisions,
            hosts: &hosts.rows(),
            boots: recent_boots(&hosts),
            // The server may not read configs. An error in one is in its pool's message.
            problems: &problems::as_json(&hosts.loaded.manifests.diagnostics),
            command_flags: None,
        }))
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
