//! Reads the pools of a directory or a cluster for `status`, as often as it asks, and decides when
//! `--wait` is over.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;

use crate::cli::installation::{Opened, StateDir};
use crate::cli::output;
use crate::k8s::reader::ClusterReader;
use crate::manifests::loaded::LoadedManifests;
use crate::model::Selector;
use crate::rollout::view::State;
use crate::status::hosts::HostTable;
use crate::status::pools::{
    PoolView, SELECTS_NO_CONFIG, ServedPool, StatusWatcher, build_fleet, directory_pools,
    unassigned_nodes_note,
};

const CLUSTER_REFRESH: Duration = Duration::from_millis(500);
const DIRECTORY_REFRESH: Duration = Duration::from_secs(2);
/// How long we reuse an answer that costs the API server a list: the blocked drains, or all configs.
const LIST_REUSE: Duration = Duration::from_secs(5);

pub(super) enum PoolSource<'a> {
    Directory {
        manifests: &'a Path,
        files_dir: Option<&'a Path>,
        state: &'a StateDir,
    },
    Cluster(Box<ClusterSource>),
}

pub(super) struct ClusterSource {
    reader: ClusterReader,
    watcher: StatusWatcher,
    /// Set while the watches fail, so that an outage is reported once.
    is_unreachable: bool,
    /// When pods were last listed, and what then blocked the drain of each node.
    drain_blockers: Option<(Instant, BTreeMap<String, String>)>,
    last_comparison: Option<Comparison>,
}

/// A comparison of the pools' targets with our own render of the cluster's configs.
struct Comparison {
    at: Instant,
    /// The targets of that time, unless they matched. They are not compared again at once.
    stale_targets: Vec<Option<String>>,
}

impl<'a> PoolSource<'a> {
    pub async fn start(
        opened: Opened<'a>,
        files_dir: Option<&'a Path>,
        state: &'a StateDir,
    ) -> Result<Self> {
        match opened {
            Opened::Directory(manifests) => Ok(Self::Directory {
                manifests,
                files_dir,
                state,
            }),
            Opened::Cluster(reader) => {
                Ok(Self::Cluster(Box::new(ClusterSource::start(reader).await?)))
            }
        }
    }

    /// Returns the pools, and the names of the machines whose Host or Node matches `selector`.
    pub async fn pools(
        &mut self,
        selector: Option<&Selector>,
    ) -> Result<(Vec<PoolView>, HashSet<String>)> {
        match self {
            Self::Cluster(cluster) => {
                let loaded = cluster.watcher.manifests();
                let mut labelled = hosts_matching(&loaded, selector);
                if let Some(selector) = selector {
                    labelled.extend(cluster.watcher.nodes_matching(selector));
                }
                Ok((cluster.pools(&loaded).await, labelled))
            }
            Self::Directory {
                manifests,
                files_dir,
                state,
            } => {
                let store = state.host_store(manifests)?;
                let table = HostTable::from_directory(manifests, *files_dir, store).await?;
                let pools = directory_pools(&table, &table.rows(), &served_pools(&table.loaded));
                Ok((pools, hosts_matching(&table.loaded, selector)))
            }
        }
    }

    /// Waits until it is time to show the pools again.
    pub async fn wait_for_refresh(&mut self) {
        match self {
            Self::Directory { .. } => tokio::time::sleep(DIRECTORY_REFRESH).await,
            Self::Cluster(cluster) => {
                _ = tokio::time::timeout(CLUSTER_REFRESH, cluster.follow_watches()).await
            }
        }
    }

    /// Returns true if every node runs what the configs say. Fails if that will not happen by itself.
    pub async fn has_finished(&mut self, pools: &[PoolView]) -> Result<bool> {
        for pool in pools {
            let mut nodes = pool.nodes.iter();
            let stopped = nodes.find(|node| pool.hosts_needing_attention.contains(&node.name));
            if let Some(node) = stopped {
                let reason = node.blocked_by.as_deref().unwrap_or_default();
                bail!("pool {}: the Host {}: {reason}", pool.name, node.name);
            }
        }
        match self {
            Self::Cluster(_) if pools.is_empty() => Ok(false),
            Self::Cluster(cluster) => cluster.has_finished(pools).await,
            Self::Directory { .. } => match pools.iter().find(|pool| pool.is_refused) {
                Some(pool) => bail!("pool {}: {}", pool.name, pool.message),
                None => Ok(pools.iter().all(|pool| pool.is_finished)),
            },
        }
    }
}

fn hosts_matching(loaded: &LoadedManifests, selector: Option<&Selector>) -> HashSet<String> {
    let hosts = loaded.hosts.all.values();
    let matching = hosts.filter(|host| selector.is_some_and(|labels| labels.matches(&host.labels)));
    matching.map(|host| host.name().to_owned()).collect()
}

/// Works out what a server of these manifests serves for each pool.
fn served_pools(loaded: &LoadedManifests) -> BTreeMap<String, ServedPool> {
    // An unreadable file, or an object that belongs to no pool, affects every pool of a directory.
    let unreadable_file = loaded.unreadable_files().next();
    let global_error = unreadable_file
        .cloned()
        .or(loaded.unattached_errors().into_iter().next());
    let mut served = BTreeMap::new();
    for pool in loaded.manifests.pools() {
        let mut entry = ServedPool {
            target: None,
            error: None,
        };
        match (&global_error, loaded.render_if_valid(pool.name())) {
            (Some(error), _) => entry.error = Some(format!("{error:#}")),
            (None, Err(errors)) => entry.error = Some(errors.summary()),
            (None, Ok(_)) if !loaded.manifests.has_configs(pool) => {}
            (None, Ok(rendered)) => {
                let missing = rendered.shared_secrets().require_marks().err();
                entry.error = missing.map(|missing| missing.to_string());
                entry.target = Some(rendered.name);
            }
        }
        served.insert(pool.name().to_owned(), entry);
    }
    served
}

impl ClusterSource {
    async fn start(reader: ClusterReader) -> Result<Self> {
        let mut watcher = StatusWatcher::start(&reader);
        watcher
            .wait_for_change()
            .await
            .map_err(|error| anyhow!("cannot read the cluster: {error}"))?;
        let loaded = watcher.manifests();
        if loaded.manifests.pools().next().is_none() {
            output::note(
                "note: there is no pool yet; the controller creates `master` and `worker` when it starts",
            );
        } else if let Some(note) = unassigned_nodes_note(&build_fleet(
            &loaded,
            watcher.nodes(),
            None,
            |_| None,
            |_| None,
        )) {
            output::note(format_args!("note: {note}"));
        }
        Ok(Self {
            reader,
            watcher,
            is_unreachable: false,
            drain_blockers: None,
            last_comparison: None,
        })
    }

    /// Takes in the events of the watches, until the future is dropped.
    async fn follow_watches(&mut self) {
        loop {
            let result = self.watcher.wait_for_change().await;
            if let Err(error) = &result
                && !self.is_unreachable
            {
                output::note(format_args!(
                    "warning: cannot read the cluster, retrying: {error}"
                ));
            }
            self.is_unreachable = result.is_err();
        }
    }

    async fn pools(&mut self, loaded: &LoadedManifests) -> Vec<PoolView> {
        let mut pools = self.watcher.pools(loaded, Timestamp::now());
        // A pool's status names only the first few blocked drains, so we look up the others.
        for node in pools.iter_mut().flat_map(|pool| &mut pool.nodes) {
            if node.state == State::Draining && node.blocked_by.is_none() {
                node.blocked_by = self.drain_blocker(&node.name).await;
            }
        }
        pools
    }

    async fn drain_blocker(&mut self, node: &str) -> Option<String> {
        let is_outdated = self
            .drain_blockers
            .as_ref()
            .is_none_or(|(listed_at, _)| listed_at.elapsed() > LIST_REUSE);
        if is_outdated {
            let mut by_node = BTreeMap::new();
            for (node, blockers) in self.reader.drain_blockers().await.unwrap_or_default() {
                if let Some(blocker) = blockers.first() {
                    by_node.insert(node, format!("the drain {blocker}"));
                }
            }
            self.drain_blockers = Some((Instant::now(), by_node));
        }
        let (_, by_node) = self.drain_blockers.as_ref()?;
        by_node.get(node).cloned()
    }

    /// Just after an edit, a pool still looks finished. So this also compares each pool's target
    /// with our own render of the configs.
    async fn has_finished(&mut self, pools: &[PoolView]) -> Result<bool> {
        let targets: Vec<_> = pools.iter().map(|pool| pool.target.clone()).collect();
        let all_updated = pools.iter().all(|pool| pool.updated);
        if let Some(last) = &self.last_comparison {
            let is_known_stale = last.stale_targets == targets && last.at.elapsed() < LIST_REUSE;
            let has_failure = pools
                .iter()
                .any(|pool| pool.record.failure.is_some() || pool.is_refused);
            let is_rolling_out = !has_failure && !all_updated;
            if is_known_stale || is_rolling_out {
                return Ok(false);
            }
        }
        let mut all_current = true;
        match self.reader.stored_manifests().await {
            Ok(loaded) => {
                for pool in pools {
                    all_current &= self.has_current_target(pool, &loaded)?;
                }
            }
            Err(error) => {
                output::note(format_args!("warning: {error:#}"));
                all_current = false;
            }
        }
        let stale_targets = if all_current { Vec::new() } else { targets };
        self.last_comparison = Some(Comparison {
            at: Instant::now(),
            stale_targets,
        });
        Ok(all_current && all_updated)
    }

    /// Returns true if the pool's target is what its configs give. Fails if it never will be.
    fn has_current_target(&self, pool: &PoolView, loaded: &LoadedManifests) -> Result<bool> {
        let has_configs = loaded.manifests.require_configs(&pool.name).is_ok();
        if !has_configs && !loaded.broken_pools.contains_key(&pool.name) {
            // The controller refuses a pool that has lost its configs, and ignores one that never had any.
            ensure!(!pool.is_refused, "pool {}: {}", pool.name, pool.message);
            return Ok(pool.message.starts_with(SELECTS_NO_CONFIG));
        }
        let rendered = loaded.render_if_valid(&pool.name)?;
        if let Some(failure) = &pool.record.failure
            && failure.name == rendered.name
        {
            bail!("pool {}: {failure}", pool.name);
        }
        // At the first comparison, the refusal may still be about the configs before the last edit.
        if pool.is_refused && self.last_comparison.is_some() {
            bail!("pool {}: {}", pool.name, pool.message);
        }
        if pool.record.failure.is_some() {
            return Ok(false);
        }
        let target = pool.target.as_deref().unwrap_or_default();
        Ok(match &pool.record.pin {
            Some(pin) => target == pin.name && pin.replaces == rendered.name,
            // The controller adds a suffix to a name that another config has taken.
            None => target.starts_with(rendered.name()),
        })
    }
}
