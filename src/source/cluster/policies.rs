//! A cluster's PoolPolicies and MachineConfigurations, and what they say about each pool.

use kube::api::DynamicObject;
use kube::runtime::watcher::Event;

use super::outage::Outage;
use crate::api::{Dialect, Kind, MACHINE_CONFIGURATION, POLICY};
use crate::k8s::{ApiError, Cache, parse_spec};
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::UpdatePolicy;
use crate::source::snapshot::PolicySettings;

pub(super) struct Policies {
    dialect: Dialect,
    pub pool_policies: PolicyCache,
    /// OpenShift's cluster-wide rules on which changes need a reboot.
    pub machine_configurations: PolicyCache,
}

impl Policies {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            pool_policies: PolicyCache::new(&POLICY),
            machine_configurations: PolicyCache::new(&MACHINE_CONFIGURATION),
        }
    }

    /// Returns how a pool's machines apply a change. None if an object that decides it is invalid,
    /// or has not been listed yet.
    pub fn update_policy(&self, name: &str, pool: &ParsedFile) -> Option<UpdatePolicy> {
        let policies = &self.pool_policies.cache;
        let configurations = &self.machine_configurations.cache;
        if !policies.has_synced || !configurations.has_synced {
            return None;
        }
        let objects = policies
            .objects
            .values()
            .chain(configurations.objects.values())
            .chain([pool]);
        LoadedManifests::update_policy_in_cluster(self.dialect, name, objects).ok()
    }

    /// Returns a pool's access mode and its settings for new machines. None if its policy is
    /// invalid, or the policies have not been listed yet.
    pub fn settings(&self, pool: &str) -> Option<PolicySettings> {
        let policies = &self.pool_policies.cache;
        let policy = policies.objects.get(pool);
        let loaded = LoadedManifests::from_cluster(policy.into_iter(), Some(self.dialect));
        if !policies.has_synced || loaded.manifests.diagnostics.has_errors() {
            return None;
        }
        Some(PolicySettings::new(loaded.manifests.policy(pool)))
    }
}

/// The parsed objects of one kind of policy.
pub(super) struct PolicyCache {
    kind: &'static Kind,
    cache: Cache<ParsedFile>,
    is_failing: bool,
}

impl PolicyCache {
    fn new(kind: &'static Kind) -> Self {
        Self {
            kind,
            cache: Cache::default(),
            is_failing: false,
        }
    }

    /// Applies an event of the watch. A new failure is logged, unless the whole cluster is down.
    pub fn apply(&mut self, event: Result<Event<DynamicObject>, ApiError>, outage: &Outage) {
        match event {
            Ok(event) => {
                // Each attempt starts with `Init`, even one that is going to fail.
                if !matches!(event, Event::Init) {
                    self.is_failing = false;
                }
                self.cache
                    .apply(event, |object| parse_spec(self.kind, &object));
            }
            Err(error) => {
                if !self.is_failing && !outage.is_ongoing() {
                    let kind = self.kind.name;
                    tracing::warn!("cannot watch {kind}, so pools may require a token: {error}");
                }
                self.is_failing = true;
            }
        }
    }

    /// Returns true if the objects have been listed, or the attempt has failed.
    pub fn has_answered(&self) -> bool {
        self.cache.has_synced || self.is_failing
    }
}
