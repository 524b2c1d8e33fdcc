//! Fills a [`HostTable`] from a directory and its state, or from a cluster.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use kube::api::DynamicObject;
use kube::{Api, Client};
use serde_json::Value;

use super::HostTable;
use crate::api::pilotlight::stored;
use crate::api::{Dialect, HOST, Kind, NodeObject, POLICY};
use crate::k8s::{self, custom_api, parse_spec};
use crate::lifecycle::progress::HostState;
use crate::manifests::file::ParsedFile;
use crate::manifests::files;
use crate::manifests::loaded::LoadedManifests;
use crate::render;
use crate::render::host::HostRenderer;
use crate::render::secrets::mark_overlay;
use crate::rollout::Node;
use crate::store::hosts::HostStore;
use crate::sys::disk::require_readable_directory;

/// What is kept of a Host in a cluster.
pub(crate) struct HostObject {
    name: String,
    pub spec: ParsedFile,
    /// As stored. `api::pilotlight::stored` reads it.
    pub status: Value,
    pub state: HostState,
}

impl HostObject {
    pub fn new(host: DynamicObject) -> Self {
        let status = host.data["status"].clone();
        Self {
            spec: parse_spec(&HOST, &host),
            state: stored::host_state(host.metadata.uid.as_deref(), &status).unwrap_or_default(),
            status,
            name: host.metadata.name.unwrap_or_default(),
        }
    }
}

impl HostTable {
    /// Reads the Hosts in a directory of manifests, and their state from `store`.
    pub async fn from_directory(
        directory: &Path,
        files_dir: Option<&Path>,
        store: HostStore,
    ) -> Result<Self> {
        require_readable_directory(directory)?;
        Self::from_manifests(files::load_paths([directory], files_dir, None), store).await
    }

    /// Builds the table from a directory's manifests that the caller has read already.
    pub async fn from_manifests(loaded: LoadedManifests, store: HostStore) -> Result<Self> {
        let mut table = Self::new(loaded, store).await?;
        table.loaded.manifests.secret_marks = Arc::new(table.store.secret_marks()?);
        let empty_state = Arc::new(HostState::default());
        for name in table.loaded.hosts.all.keys() {
            let state = match table.store.state(name).await {
                Ok(state) if state == *empty_state => empty_state.clone(),
                Ok(state) => Arc::new(state),
                Err(error) => {
                    let first_error = table.errors.entry(name.clone());
                    first_error.or_insert(format!("{error:#}"));
                    empty_state.clone()
                }
            };
            table.states.insert(name.clone(), state);
        }
        table.check_overlays();
        Ok(table)
    }

    /// Records the name of each Host's overlay, or why the Host does not go with its pool's config. In
    /// a cluster the controller does this, and writes the result to the Host's status.
    fn check_overlays(&mut self) {
        let manifests = self.loaded.valid_only();
        // None for a pool that does not render.
        let mut pools: HashMap<&str, Option<HostRenderer>> = HashMap::new();
        for (name, host) in &self.loaded.hosts.all {
            let pool = pools.entry(&host.pool).or_insert_with(|| {
                let rendered = render::pool(&manifests, &host.pool).ok()?;
                Some(HostRenderer::new(Arc::new(rendered)))
            });
            let overlay = match pool {
                Some(pool) => pool.checked_overlay(host),
                None => Ok(host.own_overlay.clone()),
            };
            match overlay {
                Ok(overlay) => {
                    let marks = &manifests.secret_marks;
                    let overlay = mark_overlay(overlay, marks);
                    let mut secrets = overlay.secrets.require_marks();
                    let state = self.states.get(name);
                    if let Some(pool) = pool
                        && state.is_none_or(|state| state.running.is_none())
                    {
                        secrets = secrets
                            .and(overlay.secrets.require_disk_keys(marks))
                            .and(pool.builder.shared_secrets().require_disk_keys(marks));
                    }
                    if let Err(missing) = secrets {
                        self.errors
                            .entry(name.clone())
                            .or_insert(missing.to_string());
                    }
                    self.overlay_names.insert(name.clone(), overlay.name);
                }
                Err(errors) => {
                    self.errors.entry(name.clone()).or_insert(errors.summary());
                }
            }
        }
    }

    /// Reads a cluster's Hosts, policies and nodes once.
    pub async fn from_cluster(client: Client) -> Result<Self> {
        let hosts = list_required(&client, &HOST).await?;
        let hosts: Vec<HostObject> = hosts.into_iter().map(HostObject::new).collect();
        let policies = list_required(&client, &POLICY).await?;
        let policies: Vec<ParsedFile> = policies
            .iter()
            .map(|policy| parse_spec(&POLICY, policy))
            .collect();
        let nodes = list_nodes_if_allowed(&client).await;
        let specs = hosts.iter().map(|host| &host.spec).chain(&policies);
        let loaded = LoadedManifests::from_cluster(specs, None);
        Self::from_objects(client, loaded, hosts.iter(), nodes.into_iter()).await
    }

    /// Builds the table from a cluster's objects that the caller has read already.
    pub async fn from_objects(
        client: Client,
        loaded: LoadedManifests,
        hosts: impl Iterator<Item = &HostObject>,
        nodes: impl Iterator<Item = Node>,
    ) -> Result<Self> {
        let mut table = Self::new(loaded, HostStore::Cluster(client)).await?;
        for host in hosts {
            if let Some(error) = stored::host_error(&host.status) {
                table.errors.insert(host.name.clone(), error);
            }
            table
                .states
                .insert(host.name.clone(), Arc::new(host.state.clone()));
        }
        table.nodes = nodes.map(|node| (node.name.clone(), node)).collect();
        Ok(table)
    }

    /// Returns a table that still lacks the Hosts' states and the nodes.
    async fn new(loaded: LoadedManifests, store: HostStore) -> Result<Self> {
        let invalid_hosts = loaded.hosts.broken.iter();
        let errors = invalid_hosts.map(|(name, error)| (name.clone(), format!("{error:#}")));
        Ok(Self {
            errors: errors.collect(),
            last_seen: store.last_seen().await?,
            slots: store.slots()?,
            loaded,
            store,
            overlay_names: HashMap::new(),
            states: HashMap::new(),
            nodes: HashMap::new(),
        })
    }
}

/// Lists the objects of a kind, and fails if its CRD is not installed.
async fn list_required(client: &Client, kind: &Kind) -> Result<Vec<DynamicObject>> {
    match k8s::list(custom_api(client, kind)).await {
        Ok(Some(objects)) => Ok(objects),
        Ok(None) => bail!(
            "the CRD of {} is not installed; run `pilotlight crds | kubectl apply -f -`",
            kind.name
        ),
        Err(error) => bail!("cannot list {}: {error}", kind.plural),
    }
}

/// Lists the nodes, or none on an error: a user who may only request installs cannot read nodes.
async fn list_nodes_if_allowed(client: &Client) -> Vec<Node> {
    match k8s::list(Api::<NodeObject>::all(client.clone())).await {
        Ok(Some(objects)) => objects.iter().filter_map(read_in_any_dialect).collect(),
        Ok(None) | Err(_) => Vec::new(),
    }
}

/// Reads a node in the dialect in which its agent has reported a revision, if there is one.
pub(crate) fn read_in_any_dialect(object: &NodeObject) -> Option<Node> {
    Dialect::ALL
        .into_iter()
        .map(|dialect| dialect.protocol().read_node(object.clone()))
        .max_by_key(|node| node.agent.current.is_some())
}
