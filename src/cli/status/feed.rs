//! The pools of a cluster or a directory, again and again.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;

use crate::cli::installation::{Opened, StateDir};
use crate::cli::output;
use crate::k8s::reader::ClusterReader;
use crate::rollout::view::State;
use crate::status::hosts::HostTable;
use crate::status::pools::{
    PoolView, SELECTS_NO_CONFIG, StatusWatcher, fleet_of, of_strays, pools_of_machines,
};

const INTERVAL: Duration = Duration::from_millis(500);
/// For what needs more than the watches.
const SELDOM: Duration = Duration::from_secs(5);

pub(super) enum Feed<'a> {
    Directory {
        manifests: &'a Path,
        state: &'a StateDir,
    },
    Cluster(Box<Watched>),
}

pub(super) struct Watched {
    reader: ClusterReader,
    observer: StatusWatcher,
    outage: Option<String>,
    /// By node, with when it was asked.
    obstacles: Option<(Instant, BTreeMap<String, String>)>,
    /// The targets at the last look at the configs, and its time.
    compared: Option<(Vec<Option<String>>, Instant)>,
}

impl<'a> Feed<'a> {
    pub async fn start(opened: Opened<'a>, state: &'a StateDir) -> Result<Self> {
        let reader = match opened {
            Opened::Directory(manifests) => return Ok(Self::Directory { manifests, state }),
            Opened::Cluster(reader) => reader,
        };
        let mut observer = StatusWatcher::start(&reader);
        observer
            .change()
            .await
            .map_err(|error| anyhow!("cannot read the cluster: {error}"))?;
        if observer.inventory().manifests.pools().next().is_none() {
            output::note(format_args!(
                "note: there is no pool yet; the controller makes `master` and `worker` when it starts"
            ));
        } else if let Some(note) = of_strays(&fleet_of(
            &observer.inventory(),
            observer.nodes(),
            None,
            |_| None,
        )) {
            output::note(format_args!("note: {note}"));
        }
        Ok(Self::Cluster(Box::new(Watched {
            reader,
            observer,
            outage: None,
            obstacles: None,
            compared: None,
        })))
    }

    pub async fn pools(&mut self) -> Result<Vec<PoolView>> {
        let (manifests, state) = match self {
            Self::Cluster(watched) => return Ok(watched.pools().await),
            Self::Directory { manifests, state } => (*manifests, *state),
        };
        let census = HostTable::of_directory(manifests, state.records_of(manifests)?).await?;
        let inventory = &census.inventory;
        // These hold every pool of a directory.
        let unreadable = inventory
            .manifests
            .diagnostics
            .errors()
            .find(|fault| fault.object().is_none());
        let common_fault = unreadable
            .cloned()
            .or(inventory.unattached_errors().into_iter().next());
        let served = inventory.manifests.pools().map(|pool| {
            let name_and_fault = match (&common_fault, inventory.render_sound(pool.name())) {
                (Some(fault), _) => (None, Some(format!("{fault:#}"))),
                (None, Err(errors)) => (None, Some(errors.summary())),
                (None, Ok(_)) if !inventory.manifests.has_configs(pool) => (None, None),
                (None, Ok(rendered)) => (Some(rendered.name), None),
            };
            (pool.name().to_owned(), name_and_fault)
        });
        Ok(pools_of_machines(&census, &census.rows(), served.collect()))
    }

    pub async fn pause(&mut self) {
        let Self::Cluster(watched) = self else {
            return tokio::time::sleep(INTERVAL * 4).await;
        };
        let follow = async {
            loop {
                let outage = watched.observer.change().await.err();
                if let Some(error) = outage.as_ref().filter(|_| watched.outage.is_none()) {
                    output::note(format_args!(
                        "warning: cannot read the cluster, and goes on trying: {error}"
                    ));
                }
                watched.outage = outage.map(|error| error.to_string());
            }
        };
        let _: Result<(), _> = tokio::time::timeout(INTERVAL, follow).await;
    }

    /// Fails if the pools will not get there by themselves.
    pub async fn has_finished(&mut self, pools: &[PoolView]) -> Result<bool> {
        match self {
            Self::Cluster(_) if pools.is_empty() => Ok(false),
            Self::Cluster(watched) => watched.has_finished(pools).await,
            Self::Directory { .. } => match pools.iter().find(|pool| pool.is_refused) {
                Some(pool) => bail!("pool {}: {}", pool.name, pool.message),
                None => Ok(pools.iter().all(|pool| pool.updated)),
            },
        }
    }
}

impl Watched {
    /// A pool's status names only the first few drains that are blocked.
    async fn pools(&mut self) -> Vec<PoolView> {
        let mut pools = self
            .observer
            .pools(&self.observer.inventory(), Timestamp::now());
        let nodes = pools.iter_mut().flat_map(|pool| &mut pool.nodes);
        for node in nodes.filter(|node| node.state == State::Draining && node.blocked_by.is_none())
        {
            if self
                .obstacles
                .as_ref()
                .is_none_or(|(asked, _)| asked.elapsed() > SELDOM)
            {
                let all = self
                    .reader
                    .obstacles()
                    .await
                    .unwrap_or_default()
                    .into_iter();
                let first = all.filter_map(|(node, obstacles)| {
                    Some((node, format!("the drain {}", obstacles.first()?)))
                });
                self.obstacles = Some((Instant::now(), first.collect()));
            }
            node.blocked_by = self
                .obstacles
                .as_ref()
                .and_then(|(_, all)| all.get(&node.name).cloned());
        }
        pools
    }

    /// Just after an edit, a pool still looks finished. So its target is held against a render of our own.
    async fn has_finished(&mut self, pools: &[PoolView]) -> Result<bool> {
        let targets = Vec::from_iter(pools.iter().map(|pool| pool.target.clone()));
        let is_recent = self
            .compared
            .as_ref()
            .is_some_and(|(then, at)| *then == targets && at.elapsed() < SELDOM);
        let is_in_trouble = pools
            .iter()
            .any(|pool| pool.record.failure.is_some() || pool.is_refused);
        if is_recent
            || self.compared.is_some() && !is_in_trouble && !pools.iter().all(|pool| pool.updated)
        {
            return Ok(false);
        }
        let Ok(inventory) = self
            .reader
            .own_inventory()
            .await
            .inspect_err(|error| output::note(format_args!("warning: {error:#}")))
        else {
            self.compared = Some((targets, Instant::now()));
            return Ok(false);
        };
        let mut is_current = true;
        for pool in pools {
            let has_configs = inventory.manifests.require_configs(&pool.name).is_ok();
            if !has_configs && !inventory.broken_pools.contains_key(&pool.name) {
                // The controller refuses a pool that has lost its configs, and leaves one alone that never had any.
                ensure!(!pool.is_refused, "pool {}: {}", pool.name, pool.message);
                is_current &= pool.message.starts_with(SELECTS_NO_CONFIG);
                continue;
            }
            let rendered = inventory.render_sound(&pool.name)?;
            let target = pool.target.as_deref().unwrap_or_default();
            if let Some(failure) = pool
                .record
                .failure
                .as_ref()
                .filter(|failure| failure.name == rendered.name)
            {
                bail!("pool {}: {failure}", pool.name);
            }
            // At the first look, the refusal may be of the configs before the last edit.
            ensure!(
                !pool.is_refused || self.compared.is_none(),
                "pool {}: {}",
                pool.name,
                pool.message
            );
            is_current &= pool.record.failure.is_none()
                && match &pool.record.pin {
                    Some(pin) => target == pin.name && pin.over == rendered.name,
                    // A name that another config has taken gets a suffix.
                    None => target.starts_with(rendered.name()),
                };
        }
        self.compared = Some((
            if is_current { Vec::new() } else { targets },
            Instant::now(),
        ));
        Ok(is_current && pools.iter().all(|pool| pool.updated))
    }
}
