//! Holds what the watches of a cluster have reported, and builds a snapshot from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use kube::api::{DynamicObject, PartialObjectMeta};
use kube::runtime::watcher::Event;

use super::Scope;
use super::hosts::HostCache;
use super::outage::Outage;
use super::policies::Policies;
use super::rendered::{RenderedObjects, ServedConfig};
use crate::api::core::bootstrap::{self, Tokens};
use crate::api::{Dialect, Revisions};
use crate::k8s::{ApiError, Cache, parse_spec};
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::UpdatePolicy;
use crate::source::snapshot::PolicySettings;
use crate::source::{PoolState, Snapshot};
use crate::sys::warn_once::WarnOnce;

/// An event or an error from one of the watches.
pub(super) enum WatchEvent {
    Pool(Result<Event<DynamicObject>, ApiError>),
    Rendered(Result<Event<PartialObjectMeta<DynamicObject>>, ApiError>),
    PoolPolicy(Result<Event<DynamicObject>, ApiError>),
    MachineConfiguration(Result<Event<DynamicObject>, ApiError>),
    Host(Result<Event<DynamicObject>, ApiError>),
    BootstrapTokens(Box<Result<Event<Secret>, ApiError>>),
}

pub(super) struct ClusterState {
    pub outage: Outage,
    dialect: Dialect,
    scope: Scope,
    pools: Cache<Arc<PoolObject>>,
    rendered: RenderedObjects,
    policies: Policies,
    hosts: HostCache,
    /// Holds at most one Secret, since it is watched by name.
    bootstrap_tokens: Cache<Arc<Tokens>>,
    bootstrap_tokens_warning: WarnOnce,
    /// What each pool was given in the last snapshot.
    served: BTreeMap<String, ServedPool>,
}

/// What is kept of a MachineConfigPool.
struct PoolObject {
    revisions: Result<Revisions, String>,
    spec: ParsedFile,
}

/// The last good value of each thing that a pool is served. Each survives an invalid edit.
#[derive(Default)]
struct ServedPool {
    config: ServedConfig,
    update_policy: Option<UpdatePolicy>,
    settings: PolicySettings,
}

impl ClusterState {
    pub fn new(client: &Client, dialect: Dialect, scope: Scope) -> Self {
        Self {
            outage: Outage::default(),
            dialect,
            scope,
            pools: Cache::default(),
            rendered: RenderedObjects::new(client, dialect),
            policies: Policies::new(dialect),
            hosts: HostCache::default(),
            bootstrap_tokens: Cache::default(),
            bootstrap_tokens_warning: WarnOnce::default(),
            served: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::Pool(Ok(event)) => self.apply_pool(event),
            WatchEvent::Rendered(Ok(event)) => self.rendered.apply(event),
            WatchEvent::Pool(Err(error)) | WatchEvent::Rendered(Err(error)) => {
                self.outage.record_failure(&error);
            }
            WatchEvent::PoolPolicy(event) => self.policies.pool_policies.apply(event, &self.outage),
            WatchEvent::MachineConfiguration(event) => {
                let configurations = &mut self.policies.machine_configurations;
                configurations.apply(event, &self.outage);
            }
            WatchEvent::Host(event) => self.hosts.apply(event),
            WatchEvent::BootstrapTokens(event) => self.apply_bootstrap_tokens(*event),
        }
    }

    fn apply_pool(&mut self, event: Event<DynamicObject>) {
        self.pools.apply(event, |pool| {
            Arc::new(PoolObject {
                revisions: self.dialect.pool_revisions(&pool),
                spec: parse_spec(self.dialect.pool_kind(), &pool),
            })
        });
    }

    fn apply_bootstrap_tokens(&mut self, event: Result<Event<Secret>, ApiError>) {
        match event {
            Ok(event) => {
                let read_tokens = |secret: Secret| Arc::new(bootstrap::published_tokens(&secret));
                self.bootstrap_tokens.apply(event, read_tokens);
            }
            Err(_) if self.bootstrap_tokens.has_synced => {}
            Err(error) => {
                let message = format!("cannot watch the bootstrap tokens: {error}");
                self.bootstrap_tokens_warning.warn(message);
            }
        }
    }

    /// Builds a snapshot, and fetches the rendered configs that it needs. Returns None until the
    /// first lists have arrived.
    pub async fn snapshot(&mut self) -> Option<Snapshot> {
        if !self.is_ready() {
            return None;
        }
        let bootstrap_tokens = self.bootstrap_tokens.objects.values().next();
        let mut snapshot = Snapshot {
            hosts: self.hosts.index(),
            host_states: Some(self.hosts.requests()),
            bootstrap_tokens: bootstrap_tokens.cloned().unwrap_or_default(),
            ..Snapshot::default()
        };
        let mut served_before = std::mem::take(&mut self.served);
        for (name, pool) in self.pools.objects.clone() {
            let mut served = served_before.remove(&name).unwrap_or_default();
            let state = self.update_pool(&name, &pool, &mut served).await;
            snapshot.pools.insert(name.clone(), state);
            self.served.insert(name, served);
        }
        snapshot.compute_inheritance(self.dialect);
        Some(snapshot)
    }

    /// Returns true once pools and rendered configs have been listed. For policies and Hosts a
    /// failed attempt is enough, since a snapshot can say that they are unknown.
    fn is_ready(&self) -> bool {
        if !self.pools.has_synced || !self.rendered.has_synced() {
            return false;
        }
        match self.scope {
            Scope::ConfigsOnly => true,
            Scope::Everything => {
                self.policies.pool_policies.has_answered() && self.hosts.has_answered()
            }
        }
    }

    /// Brings `served` up to date as far as the pool's objects are valid, and returns the result.
    async fn update_pool(
        &mut self,
        name: &str,
        pool: &PoolObject,
        served: &mut ServedPool,
    ) -> PoolState {
        let refreshed = self.refresh_config(name, pool, &mut served.config).await;
        if let Some(update_policy) = self.policies.update_policy(name, &pool.spec) {
            served.update_policy = Some(update_policy);
        }
        let settings = self.refresh_settings(name, &mut served.settings);
        let update_policy = served.update_policy.clone();
        let mut loaded =
            LoadedManifests::from_cluster([&pool.spec].into_iter(), Some(self.dialect));
        PoolState {
            rendered: served.config.last_good.clone(),
            config_names: served.config.config_names.clone(),
            error: refreshed.err(),
            update_policy: update_policy.map(|policy| (self.dialect, policy)),
            pool: loaded.manifests.pools.pop(),
            access: settings.access,
            provisioning: settings.provisioning,
            ..PoolState::default()
        }
    }

    async fn refresh_config(
        &mut self,
        name: &str,
        pool: &PoolObject,
        config: &mut ServedConfig,
    ) -> Result<(), String> {
        let revisions = pool
            .revisions
            .as_ref()
            .map_err(|error| format!("the pool cannot be read: {error}"))?;
        let rendered_name = revisions
            .to_serve()
            .ok_or("the controller has not rendered the pool yet")?;
        self.rendered
            .refresh(config, name, rendered_name, &mut self.outage)
            .await
    }

    /// Returns the settings that apply to a pool now, and keeps them in `last` if they are certain.
    fn refresh_settings(&self, pool: &str, last: &mut PolicySettings) -> PolicySettings {
        if self.scope == Scope::ConfigsOnly {
            return PolicySettings::default();
        }
        match self.policies.settings(pool) {
            Some(settings) => {
                *last = settings.clone();
                settings
            }
            None => last.while_unreadable(),
        }
    }
}
