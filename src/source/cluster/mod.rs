//! A cluster as a source: each pool is served the rendered object that its controller names.
//!
//! A cluster can hold hundreds of old rendered objects. So only their metadata is watched, and the
//! few that are served are fetched.

mod hosts;

use crate::k8s::ApiError;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, GetParams, ListParams, PartialObjectMeta};
use kube::core::Request;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::Instant;

use super::{AccessMode, HostIndex, PoolState, Publisher, Snapshot};
use crate::api::core::bootstrap::{self, Tokens};
use crate::api::{Dialect, HOST, Kind, MACHINE_CONFIGURATION, POLICY, Revisions, Sources};
use crate::k8s::kubernetes::{self, Cache, RETRY, read};
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Provisioning, Rendered, UpdatePolicy};
use crate::sys::warn_once::WarnOnce;

/// A quiet watch and a dead one look alike, so the API server is also asked this often.
const PROBE: Duration = Duration::from_secs(10);

const POLICIES: [&Kind; 2] = [&POLICY, &MACHINE_CONFIGURATION];

enum Change {
    Pool(Event<DynamicObject>),
    Rendered(Event<PartialObjectMeta<DynamicObject>>),
    /// By its place in `POLICIES`.
    Policy(usize, Result<Event<DynamicObject>, ApiError>),
    Host(Result<Event<DynamicObject>, ApiError>),
    BootstrapTokens(Box<Result<Event<Secret>, ApiError>>),
}

/// Runs until it is dropped, or fails if the dialect cannot be told. OpenShift's own machines, which have no agents of ours, have no policies.
pub(crate) async fn follow(
    client: Client,
    dialect: Option<Dialect>,
    has_agents: bool,
    publisher: Publisher,
) -> Result<()> {
    let dialect = match dialect {
        Some(dialect) => dialect,
        None => kubernetes::installed_dialect(&client).await?,
    };
    let pools = Api::all_with(client.clone(), &crate::k8s::resource(dialect.pool_kind()));
    let rendered = Api::all_with(
        client.clone(),
        &crate::k8s::resource(dialect.rendered_kind()),
    );
    // Metadata includes kubectl's copy of the whole object, so pages are kept small.
    let config = watcher::Config::default().page_size(50);
    let mut changes = stream::select_all([
        kubernetes::watch(pools.clone(), config.clone())
            .map(|event| event.map(Change::Pool))
            .boxed(),
        kubernetes::watch(rendered.clone(), config)
            .map(|event| event.map(Change::Rendered))
            .boxed(),
    ]);
    changes.extend(
        POLICIES
            .into_iter()
            .enumerate()
            .filter(|_| has_agents)
            .map(|(index, kind)| {
                // A policy that asks for tokens may come with its CRD, and must not go unseen for long.
                let events = kubernetes::watch_kind(
                    client.clone(),
                    kind,
                    false,
                    if index == 0 {
                        RETRY
                    } else {
                        kubernetes::DISCOVERY
                    },
                );
                events
                    .map(move |event| Ok(Change::Policy(index, event)))
                    .boxed()
            }),
    );
    if has_agents {
        let hosts = kubernetes::watch_kind(client.clone(), &HOST, false, RETRY);
        changes.push(hosts.map(|event| Ok(Change::Host(event))).boxed());
    }
    let mut is_watching_tokens = false;
    let mut cluster = Cluster {
        dialect,
        rendered_url: rendered.resource_url().to_owned(),
        client,
        pools: Cache::default(),
        versions: Cache::default(),
        has_agents,
        policies: Default::default(),
        hosts: hosts::Watched::default(),
        roll: Arc::default(),
        bootstrap_tokens: Default::default(),
        served: BTreeMap::new(),
        outage: None,
    };
    let mut next_probe = Instant::now();
    loop {
        tokio::select! {
            Some(first) = changes.next() => {
                cluster.take(first);
                while let Some(Some(change)) = changes.next().now_or_never() {
                    cluster.take(change);
                }
            }
            () = tokio::time::sleep_until(next_probe) => {
                match crate::k8s::send_optional(pools.list_metadata(&ListParams::default().limit(1))).await {
                    Ok(Some(_)) if cluster.recover() => publisher.confirm(),
                    Ok(_) => {}
                    Err(error) => cluster.fail(error.to_string()),
                }
                next_probe = Instant::now() + PROBE;
            }
        }
        if let Some(snapshot) = cluster.snapshot().await {
            let joins = snapshot
                .pools
                .values()
                .flat_map(|pool| &pool.provisioning)
                .any(|it| it.join.is_some());
            if joins && !std::mem::replace(&mut is_watching_tokens, true) {
                let own = watcher::Config::default()
                    .fields(&format!("metadata.name={}", bootstrap::PUBLISHED));
                let events =
                    kubernetes::watch(Api::default_namespaced(cluster.client.clone()), own);
                changes.push(
                    events
                        .map(|event| Ok(Change::BootstrapTokens(event.into())))
                        .boxed(),
                );
            }
            publisher.publish(snapshot);
        }
        if cluster.outage.is_some() {
            next_probe = next_probe.min(Instant::now() + RETRY);
        }
    }
}

struct Cluster {
    dialect: Dialect,
    client: Client,
    rendered_url: String,
    has_agents: bool,
    pools: Cache<(Result<Revisions, String>, Arc<ParsedFile>)>,
    /// Each with whether its watch is failing.
    policies: [(Cache<ParsedFile>, bool); 2],
    /// The resource version of each object that could be a rendered one.
    versions: Cache<String>,
    hosts: hosts::Watched,
    roll: Arc<HostIndex>,
    bootstrap_tokens: (Cache<Arc<Tokens>>, WarnOnce),
    served: BTreeMap<String, Served>,
    /// When a request last failed, until the cluster is well again.
    outage: Option<Instant>,
}

#[derive(Default)]
struct Served {
    /// The name and resource version that were last fetched, and why they could not be used.
    fetched: Option<((String, String), Option<String>)>,
    good: Option<Arc<Rendered>>,
    /// The names of the configs in `good`, if our controller has rendered it.
    config_names: Arc<BTreeSet<String>>,
    conduct: Option<UpdatePolicy>,
    gate: AccessMode,
    provisioning: Option<Arc<Provisioning>>,
}

impl Cluster {
    fn take(&mut self, change: Result<Change, ApiError>) {
        let dialect = self.dialect;
        match change {
            Ok(Change::Pool(event)) => self.pools.apply(event, |pool| {
                (
                    dialect.revisions(&json!(pool)),
                    Arc::new(read(dialect.pool_kind(), &pool)),
                )
            }),
            Ok(Change::Rendered(event)) => self.versions.apply(event, |object| {
                object.metadata.resource_version.unwrap_or_default()
            }),
            Ok(Change::Policy(index, event)) => {
                let kind = POLICIES[index];
                let (mirror, is_failing) = &mut self.policies[index];
                match event {
                    Ok(Event::Init) => mirror.apply(Event::Init, |object| read(kind, &object)),
                    Ok(event) => {
                        *is_failing = false;
                        mirror.apply(event, |object| read(kind, &object));
                    }
                    Err(_) if std::mem::replace(is_failing, true) || self.outage.is_some() => {}
                    Err(error) => {
                        tracing::warn!("cannot watch {}, so pools may be shut: {error}", kind.name)
                    }
                }
            }
            Ok(Change::Host(event)) => self.hosts.take(event),
            Ok(Change::BootstrapTokens(event)) => {
                let (mirror, complaint) = &mut self.bootstrap_tokens;
                match *event {
                    Ok(event) => mirror.apply(event, |secret| {
                        Arc::new(bootstrap::published(&json!(secret)))
                    }),
                    Err(_) if mirror.has_synced => {}
                    Err(error) => {
                        complaint.about(Some(format!("cannot watch the bootstrap tokens: {error}")))
                    }
                }
            }
            Err(error) => self.fail(error.to_string()),
        }
    }

    fn fail(&mut self, error: String) {
        if self.outage.replace(Instant::now()).is_none() {
            tracing::warn!(
                "cannot read the cluster, so the last good configs stay in service: {error}"
            );
        }
    }

    /// A watch that keeps failing does so once a `RETRY`, so a longer silence means that it works.
    fn recover(&mut self) -> bool {
        if self
            .outage
            .take_if(|failed| failed.elapsed() > RETRY * 2)
            .is_some()
        {
            tracing::info!("the cluster can be read again");
        }
        self.outage.is_none()
    }

    async fn snapshot(&mut self) -> Option<Snapshot> {
        let (policies, is_failing) = &self.policies[0];
        let knows_our_kinds = (policies.has_synced || *is_failing) && self.hosts.has_answered();
        if !self.pools.has_synced
            || !self.versions.has_synced
            || self.has_agents && !knows_our_kinds
        {
            return None;
        }
        let mut before = std::mem::take(&mut self.served);
        self.roll = self.hosts.roll(&self.roll);
        let mut snapshot = Snapshot {
            roll: self.roll.clone(),
            installs: Some(self.hosts.installs()),
            bootstrap_tokens: self
                .bootstrap_tokens
                .0
                .objects
                .values()
                .next()
                .cloned()
                .unwrap_or_default(),
            ..Snapshot::default()
        };
        for (name, (revisions, pool)) in self.pools.objects.clone() {
            let mut served = before.remove(&name).unwrap_or_default();
            let fault = self.refresh(&name, revisions, &mut served).await.err();
            if self.policies.iter().all(|(mirror, _)| mirror.has_synced) {
                let objects = self
                    .policies
                    .iter()
                    .flat_map(|(mirror, _)| mirror.objects.values())
                    .chain([&*pool]);
                served.conduct = LoadedManifests::conduct_in_cluster(self.dialect, &name, objects)
                    .ok()
                    .or(served.conduct);
            }
            let gate = self.gate(&name, &mut served);
            let provisioning = served.provisioning.clone();
            let conduct = served
                .conduct
                .clone()
                .map(|conduct| (self.dialect, conduct));
            snapshot.pools.insert(
                name.clone(),
                PoolState {
                    rendered: served.good.clone(),
                    fault,
                    conduct,
                    gate,
                    provisioning,
                    pool: LoadedManifests::from_cluster([&*pool].into_iter(), Some(self.dialect))
                        .manifests
                        .pools
                        .pop(),
                    config_names: served.config_names.clone(),
                    ..PoolState::default()
                },
            );
            self.served.insert(name, served);
        }
        snapshot.note_inheritance(self.dialect);
        Some(snapshot)
    }

    fn gate(&self, pool: &str, served: &mut Served) -> AccessMode {
        let (policies, _) = &self.policies[0];
        let inventory = LoadedManifests::from_cluster(
            policies.objects.get(pool).into_iter(),
            Some(self.dialect),
        );
        let policy = inventory.manifests.policy(pool);
        match () {
            () if !self.has_agents => {}
            () if !policies.has_synced || inventory.manifests.diagnostics.has_errors() => {
                return served.gate.in_doubt();
            }
            () => {
                served.gate = AccessMode::of(policy);
                served.provisioning = Some(
                    policy
                        .map(|policy| policy.provisioning.clone())
                        .unwrap_or_default(),
                );
            }
        }
        served.gate
    }

    async fn refresh(
        &mut self,
        pool: &str,
        revisions: Result<Revisions, String>,
        served: &mut Served,
    ) -> Result<(), String> {
        let revisions = revisions.map_err(|error| format!("the pool cannot be read: {error}"))?;
        let name = revisions
            .to_serve()
            .ok_or("the controller has not rendered the pool yet")?;
        let missing = || format!("the rendered config {} does not exist", name.escape_debug());
        let wanted = (
            name.to_owned(),
            self.versions.objects.get(name).ok_or_else(missing)?.clone(),
        );
        if served
            .fetched
            .as_ref()
            .is_none_or(|(fetched, _)| *fetched != wanted)
        {
            let json = self.fetch(name).await?.ok_or_else(missing)?;
            let read = self
                .dialect
                .read_rendered(&json, pool)
                .map_err(|errors| errors.summary());
            let outcome = read.map(|rendered| {
                if served.good.as_deref() != Some(&rendered) {
                    rendered
                        .warnings()
                        .for_each(|warning| tracing::warn!("{warning:#}"));
                    served.good = Some(Arc::new(rendered));
                    served.config_names = Arc::new(config_names(&json));
                }
            });
            served.fetched = Some((wanted, outcome.err()));
        }
        served
            .fetched
            .as_ref()
            .and_then(|(_, fault)| fault.clone())
            .map_or(Ok(()), Err)
    }

    /// As text, because the reader of manifests reports faults better than serde does.
    async fn fetch(&mut self, name: &str) -> Result<Option<String>, String> {
        let request = Request::new(&self.rendered_url)
            .get(name, &GetParams::default())
            .map_err(|error| error.to_string())?;
        let answer = crate::k8s::send_optional(self.client.request_text(request)).await;
        answer.map_err(|error| {
            self.fail(error.to_string());
            format!("cannot fetch {name}: {error}")
        })
    }
}

/// The names of the configs that a rendered object was made from.
fn config_names(rendered_json: &str) -> BTreeSet<String> {
    #[derive(Default, serde::Deserialize)]
    struct Head {
        metadata: serde_json::Value,
    }
    let head: Head = serde_json::from_str(rendered_json).unwrap_or_default();
    Sources::read(&head.metadata)
        .unwrap_or_default()
        .0
        .into_keys()
        .collect()
}
