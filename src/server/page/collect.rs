//! What the page shows, as JSON.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use super::revisions::{self, Revision, SHOWN};
use crate::api::Dialect;
use crate::k8s::reader::ClusterReader;
use crate::lifecycle::last_seen::Step;
use crate::server::{Source, State};
use crate::status::hosts::{HostRow, HostTable};
use crate::status::pools::{PoolView, StatusWatcher, pools_of_machines};
use crate::store::hosts::HostStore;

const INTERVAL: Duration = Duration::from_secs(1);
const BOOTS: usize = 20;

struct Watched {
    reader: ClusterReader,
    observer: StatusWatcher,
    /// By the names of two revisions. A rendered object never changes.
    changes: HashMap<[String; 2], Option<Vec<String>>>,
}

pub(super) async fn while_wanted(state: &State, source: Source) {
    let mut watched = None::<Watched>;
    let mut last = json!({});
    while state.page.is_wanted() {
        let started = Instant::now();
        let gathered = match &source {
            Source::Directory(directory) => of_directory(state, directory).await,
            Source::Cluster(client, dialect) => of_cluster(&mut watched, client, *dialect).await,
        };
        // A large fleet gets no more than a tenth of a core.
        let pause = INTERVAL.max(started.elapsed() * 10).min(INTERVAL * 15);
        match gathered {
            Ok(fleet) => last = fleet,
            Err(error) => last["fault"] = format!("{error:#}").into(),
        }
        state
            .page
            .latest
            .send_replace(Some(last.to_string().into()));
        match &mut watched {
            Some(watched) => watched.follow_for(pause).await,
            None => tokio::time::sleep(pause).await,
        }
    }
    drop((watched, last));
}

fn whole(
    source: &str,
    pools: Vec<PoolView>,
    revisions: &BTreeMap<String, Vec<Revision>>,
    census: &HostTable,
    rows: &[HostRow],
) -> Value {
    let boots = census
        .sightings
        .iter()
        .filter(|sighting| sighting.step != Step::Report)
        .take(BOOTS)
        .map(|it| {
            let name = it
                .host
                .clone()
                .or(it.hostname.clone())
                .or(it.identifiers.first().map(ToString::to_string));
            json!({"name": name, "step": it.step, "address": it.address, "at": it.at})
        });
    json!({"source": source, "pools": pools, "revisions": revisions, "hosts": rows, "boots": Vec::from_iter(boots)})
}

async fn of_directory(state: &State, directory: &Path) -> Result<Value> {
    let HostStore::Directory(kept, _) = &state.settings.records else {
        anyhow::bail!("the server has no state directory")
    };
    let census = HostTable::of_directory(directory, HostStore::in_directory(kept.clone())).await?;
    let catalog = state.catalog.load_full().unwrap_or_default();
    let rows = census.rows();
    let served = catalog.pools.iter().map(|(name, entry)| {
        (
            name.clone(),
            (entry.name().map(str::to_owned), entry.fault.clone()),
        )
    });
    let pools = pools_of_machines(&census, &rows, served.collect());
    let revisions = state
        .page
        .revisions
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .0
        .clone();
    Ok(whole("directory", pools, &revisions, &census, &rows))
}

async fn of_cluster(
    watched: &mut Option<Watched>,
    client: &Client,
    dialect: Option<Dialect>,
) -> Result<Value> {
    match watched {
        Some(watched) => watched.gather().await,
        None => {
            watched
                .insert(Watched::start(ClusterReader::new(client.clone(), dialect).await?).await?)
                .gather()
                .await
        }
    }
}

impl Watched {
    async fn start(reader: ClusterReader) -> Result<Self> {
        let mut observer = StatusWatcher::start(&reader);
        observer
            .change()
            .await
            .map_err(|error| anyhow::anyhow!("cannot read the cluster: {error}"))?;
        Ok(Self {
            reader,
            observer,
            changes: HashMap::new(),
        })
    }

    /// If the API server is away, the next gathering says so.
    async fn follow_for(&mut self, time: Duration) {
        let follow = async {
            loop {
                _ = self.observer.change().await;
            }
        };
        let _: Result<(), _> = tokio::time::timeout(time, follow).await;
    }

    async fn gather(&mut self) -> Result<Value> {
        let inventory = self.observer.inventory();
        let pools = self.observer.pools(&inventory, Timestamp::now());
        let mut revisions = BTreeMap::<String, Vec<Revision>>::new();
        let mut known = std::mem::take(&mut self.changes);
        for pool in &pools {
            let eras = &pool.record.history;
            for (index, era) in eras
                .iter()
                .enumerate()
                .skip(eras.len().saturating_sub(SHOWN))
            {
                let names = [eras[index.saturating_sub(1)].name.clone(), era.name.clone()];
                let changes = match known.remove(&names) {
                    Some(changes) => changes,
                    None if index == 0 => None,
                    None => {
                        let old = self.reader.rendered(&names[0]).await?;
                        let new = self.reader.rendered(&names[1]).await?;
                        old.zip(new)
                            .map(|((old, _), (new, _))| revisions::changes(&old, &new))
                    }
                };
                self.changes.insert(names, changes.clone());
                revisions
                    .entry(pool.name.clone())
                    .or_default()
                    .push(Revision {
                        name: era.name.clone(),
                        since: era.since,
                        changes,
                    });
            }
        }
        let census = HostTable::of_objects(
            self.reader.client.clone(),
            inventory,
            self.observer.hosts(),
            self.observer.nodes(),
        )
        .await?;
        Ok(whole("cluster", pools, &revisions, &census, &census.rows()))
    }
}
