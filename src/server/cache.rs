//! The response cache: one snapshot of the source, with the responses for each pool made ready.
//!
//! A cache never changes. Each new snapshot gets a new cache, which reuses the responses of the
//! pools that did not change.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::access::{AccessFlag, PoolAccess};
use super::config_json::EntryStore;
use super::error::HttpError;
use super::pool_responses::{ConvergeResponse, PoolConfigs};
use crate::api::core::bootstrap::Tokens;
use crate::lifecycle::progress::HostState;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{AgentMode, Boot, Host, HostOverlay, Provisioning, Rendered};
use crate::render::secrets::{mark_overlay, mark_pool};
use crate::secrets::Secrets;
use crate::source::{HostIndex, PoolState, Snapshot};

/// The module whose log lines say what each pool is served.
pub(crate) const POOL_STATE_LOG: &str = module_path!();

pub(super) const POLICY_NOT_READ: &str =
    "the pool's policy has not been read yet; the server's log says why";

#[derive(Default)]
pub(super) struct ResponseCache {
    pub pools: BTreeMap<String, PoolEntry>,
    /// Why a machine should wait for a pool that is not listed. If None, it gets a 404.
    pub wait_for_unlisted: Option<&'static str>,
    pub host_index: Arc<HostIndex>,
    /// The overlay of each valid Host whose pool is served, or why it has none.
    overlays: HashMap<String, BuiltOverlay>,
    /// Each Host's state as a cluster's watch shows it. None if the source is a directory.
    pub watched_host_states: Option<Arc<HashMap<String, HostState>>>,
    pub bootstrap_tokens: Arc<Tokens>,
    /// The files that a directory's snapshot was made from.
    files: Arc<[Arc<ParsedFile>]>,
    /// The secrets that machines may get.
    pub secrets: Secrets,
}

/// A Host's overlay or why it has none, with what that was built from.
#[derive(Clone)]
struct BuiltOverlay {
    host: Arc<Host>,
    configs: Arc<PoolConfigs>,
    result: Arc<Result<HostOverlay, String>>,
}

/// One pool as the source reports it, with what the server derives from that.
pub(super) struct PoolEntry {
    pub state: PoolState,
    pub access: PoolAccess,
    /// The source's config, before the marks of its secrets were set.
    unmarked: Option<Arc<Rendered>>,
    /// None until the pool has a valid rendered config.
    pub configs: Option<Arc<PoolConfigs>>,
    /// None until the pool has both a valid rendered config and an update policy.
    pub converge: Option<Arc<ConvergeResponse>>,
}

impl ResponseCache {
    /// Builds the cache for a new snapshot, and reuses what it can of the `previous` one.
    pub fn build(
        snapshot: &Snapshot,
        secrets: &Secrets,
        previous: &Self,
        access_flag: Option<AccessFlag>,
    ) -> Self {
        let secrets = secrets.without(&snapshot.hosts.hosts.bmc_credentials());
        let mut pools = BTreeMap::new();
        for (name, state) in &snapshot.pools {
            let access = PoolAccess::new(name, state, snapshot, access_flag);
            let entry = PoolEntry::new(state.clone(), access, &secrets, previous.pools.get(name));
            pools.insert(name.clone(), entry);
        }
        build_missing_configs(&mut pools);
        let mut cache = Self {
            pools,
            wait_for_unlisted: snapshot.wait_for_unlisted,
            host_index: snapshot.hosts.clone(),
            overlays: HashMap::new(),
            watched_host_states: snapshot.host_states.clone(),
            bootstrap_tokens: snapshot.bootstrap_tokens.clone(),
            files: snapshot.files.clone(),
            secrets,
        };
        cache.overlays = cache.build_overlays(previous);
        cache
    }

    /// A Host's overlay is built again only if the Host or its pool has changed.
    fn build_overlays(&self, previous: &Self) -> HashMap<String, BuiltOverlay> {
        let hosts = &self.host_index.hosts.all;
        let marks = &self.secrets.marks;
        let mut overlays = HashMap::with_capacity(hosts.len());
        for (name, host) in hosts {
            let Some(configs) = self.configs_of_valid_host(host) else {
                continue;
            };
            let mut built = match previous.overlays.get(name) {
                Some(old) if Arc::ptr_eq(&old.host, host) && Arc::ptr_eq(&old.configs, configs) => {
                    old.clone()
                }
                _ => {
                    let result = configs.host_configs().overlay_of(host);
                    BuiltOverlay {
                        host: host.clone(),
                        configs: configs.clone(),
                        result: Arc::new(result.map_err(|errors| errors.summary())),
                    }
                }
            };
            if let Ok(overlay) = &*built.result
                && !overlay.secrets.has_marks(marks)
            {
                built.result = Arc::new(Ok(mark_overlay(overlay.clone(), marks)));
            }
            overlays.insert(name.clone(), built);
        }
        overlays
    }

    /// Loads a directory's files as `check` would, with nothing kept from before an error.
    pub fn load_files(&self) -> LoadedManifests {
        LoadedManifests::from_files(self.files.iter().map(Arc::as_ref), None)
    }

    /// Returns None if the Host is broken, or its pool is not served.
    pub fn overlay(&self, host: &Host) -> Option<&HostOverlay> {
        let built = self.overlays.get(host.name())?;
        (*built.result).as_ref().ok()
    }

    /// Whether any machine's config refers to a secret.
    pub fn has_references(&self) -> bool {
        let mut configs = self.pools.values().flat_map(|entry| &entry.configs);
        let mut overlays = self.overlays.values().flat_map(|built| &*built.result);
        let states = self
            .watched_host_states
            .iter()
            .flat_map(|states| states.values());
        let mut claims = states.flat_map(|state| &state.claim);
        configs.any(|configs| configs.has_secrets)
            || overlays.any(|overlay| !overlay.secrets.is_empty())
            || claims.any(|claim| claim.has_bootstrap_data)
    }

    /// Whether the Host's config refers to a secret.
    pub fn needs_secrets(&self, host: &Host) -> bool {
        let configs = self.configs_of_valid_host(host);
        configs.is_some_and(|configs| configs.has_secrets)
            || self
                .overlay(host)
                .is_some_and(|overlay| !overlay.secrets.is_empty())
    }

    /// The configs of a Host's pool, if the Host's manifest is valid and the pool is served.
    fn configs_of_valid_host(&self, host: &Host) -> Option<&Arc<PoolConfigs>> {
        if self.host_index.hosts.broken.contains_key(host.name()) {
            return None;
        }
        self.pools.get(&host.pool)?.configs.as_ref()
    }

    pub fn has_host(&self, name: &str) -> bool {
        self.host_index.hosts.all.contains_key(name)
    }

    /// Whether the Host's manifest is invalid, or its overlay conflicts with its pool's config.
    pub fn is_broken(&self, host: &Host) -> bool {
        self.host_index.hosts.broken.contains_key(host.name())
            || self
                .overlays
                .get(host.name())
                .is_some_and(|built| built.result.is_err())
    }

    /// The error of each Host that is broken or lacks a secret, by name.
    pub fn broken_hosts(&self) -> BTreeMap<&str, String> {
        let mut errors = BTreeMap::new();
        for (name, error) in &self.host_index.hosts.broken {
            errors.insert(name.as_str(), format!("{error:#}"));
        }
        for (name, built) in &self.overlays {
            let error = match &*built.result {
                // In a cluster, the controller reports a missing secret.
                Ok(_) if self.watched_host_states.is_some() => None,
                Ok(overlay) => overlay
                    .secrets
                    .require_marks()
                    .err()
                    .map(|error| error.to_string()),
                Err(error) => Some(error.clone()),
            };
            errors.extend(error.map(|error| (name.as_str(), error)));
        }
        errors
    }

    /// What a pool's policy says about new machines. None if that is not known.
    pub fn provisioning(&self, pool: &str) -> Option<&Provisioning> {
        self.pools.get(pool)?.state.provisioning.as_deref()
    }

    /// A Host's network boot settings. None if it has none, or its pool's policy is not known.
    pub fn boot_settings(&self, host: &Host) -> Option<Boot> {
        host.merged_boot(self.provisioning(&host.pool)?.boot.as_ref())
    }

    /// The disk to install a Host on, as a request stores it.
    ///
    /// None if the Host runs in memory or has no boot settings.
    pub fn install_disk(&self, host: &Host) -> Option<String> {
        Some(self.boot_settings(host)?.install_disk?.to_string())
    }

    pub fn log_changes_since(&self, previous: &Self) {
        for (pool, entry) in &self.pools {
            entry.log_changes_since(previous.pools.get(pool), pool);
        }
        for pool in previous.pools.keys() {
            if !self.pools.contains_key(pool) {
                tracing::info!("pool {pool} is gone");
            }
        }
        let logged = previous.broken_hosts();
        for (host, error) in self.broken_hosts() {
            if logged.get(host) != Some(&error) {
                tracing::warn!("Host {host} is not served: {error}");
            }
        }
    }
}

impl PoolEntry {
    fn new(
        mut state: PoolState,
        access: PoolAccess,
        secrets: &Secrets,
        previous: Option<&Self>,
    ) -> Self {
        let unmarked = state.rendered.take();
        if let Some(unmarked) = &unmarked {
            let rendered = reuse_or_mark(unmarked, secrets, previous);
            if let Err(missing) = rendered.shared_secrets().require_marks() {
                state.error.get_or_insert(missing.to_string());
            }
            state.rendered = Some(rendered);
        }
        Self {
            configs: reusable_configs(&state, previous),
            converge: reuse_or_build_converge(&state, previous),
            state,
            access,
            unmarked,
        }
    }

    /// What the pool's policy says about new machines.
    ///
    /// It is an error not to know, since a machine would come up with no agent and join nothing.
    pub fn provisioning(&self) -> Result<&Provisioning, HttpError> {
        let provisioning = self.state.provisioning.as_deref();
        provisioning.ok_or_else(|| HttpError::unavailable(POLICY_NOT_READ))
    }

    /// The name of the rendered config that is served.
    pub fn rendered_name(&self) -> Option<&str> {
        self.state.rendered.as_ref().map(|rendered| rendered.name())
    }

    /// Why the pool is not up to date.
    pub fn error(&self) -> Option<&str> {
        self.state.error.as_deref()
    }

    /// Whether an error keeps the pool at its last valid config, or without one.
    pub fn is_stale(&self) -> bool {
        self.error().is_some() && !self.state.is_absent
    }

    fn log_changes_since(&self, previous: Option<&Self>, pool: &str) {
        // When it stands in for OpenShift's, the server has no policies and takes no tokens.
        let has_policy = self.state.provisioning.is_some() || self.access.level.is_none();
        let access_is_new =
            previous.is_none_or(|old| old.access != self.access || old.configs.is_none());
        if has_policy && self.configs.is_some() && access_is_new {
            self.access.log(pool);
        }

        let config_changed = previous.and_then(Self::rendered_name) != self.rendered_name();
        let error_changed = previous.is_none_or(|old| old.error() != self.error());
        if config_changed || error_changed {
            self.log_status(pool);
        }
        if config_changed {
            self.warn_of_unapplied_settings(pool);
        }
    }

    fn log_status(&self, pool: &str) {
        match (self.rendered_name(), self.error()) {
            (Some(name), None) => tracing::info!("pool {pool} is served as {name}"),
            (Some(name), Some(error)) => tracing::warn!("pool {pool} stays on {name}: {error}"),
            (None, Some(error)) if self.state.is_absent => {
                tracing::info!("pool {pool} is not served: {error}")
            }
            (None, Some(error)) => tracing::warn!("pool {pool} cannot be served yet: {error}"),
            (None, None) => {
                tracing::info!("pool {pool} is not served: it selects no MachineConfig")
            }
        }
    }

    /// Warns if the config has settings that need an agent, and the pool's machines get none.
    fn warn_of_unapplied_settings(&self, pool: &str) {
        let Some(rendered) = &self.state.rendered else {
            return;
        };
        let provisioning = self.state.provisioning.as_deref();
        let gets_our_agent = provisioning.is_some_and(|settings| settings.agent != AgentMode::None);
        let has_openshifts_daemon = self.state.mcs_compat.is_some();
        if gets_our_agent || has_openshifts_daemon {
            return;
        }
        let mut unapplied = Vec::from_iter(rendered.content.agent_only_settings());
        // The server turns FIPS mode on by itself.
        unapplied.retain(|setting| *setting != "fips");
        let boot = provisioning.and_then(|settings| settings.boot.as_ref());
        if boot.is_some_and(|boot| boot.install_disk.is_none()) {
            // A machine that runs in memory gets its kernel arguments from the iPXE script.
            unapplied.retain(|setting| *setting != "kernelArguments");
        }
        if !unapplied.is_empty() {
            tracing::warn!(
                "pool {pool} sets {}, which Ignition alone does not apply: \
                 that needs `pilotlight agent` or `converge` on the machines",
                unapplied.join(", ")
            );
        }
    }
}

/// Returns a directory's config with the marks of its secrets. A cluster's has them already.
fn reuse_or_mark(
    unmarked: &Arc<Rendered>,
    secrets: &Secrets,
    previous: Option<&PoolEntry>,
) -> Arc<Rendered> {
    let is_marked = |rendered: &Rendered| rendered.shared_secrets().has_marks(&secrets.marks);
    if unmarked.stored.is_some() || is_marked(unmarked) {
        return unmarked.clone();
    }
    if let Some(previous) = previous
        && let (Some(old_unmarked), Some(old)) = (&previous.unmarked, &previous.state.rendered)
        && Arc::ptr_eq(old_unmarked, unmarked)
        && is_marked(old)
    {
        return old.clone();
    }
    Arc::new(mark_pool(Rendered::clone(unmarked), &secrets.marks))
}

fn reusable_configs(state: &PoolState, previous: Option<&PoolEntry>) -> Option<Arc<PoolConfigs>> {
    let old = previous?.configs.as_ref()?;
    let is_same = Arc::ptr_eq(&old.rendered, state.rendered.as_ref()?);
    (is_same && old.mcs_compat == state.mcs_compat).then(|| old.clone())
}

/// Serialises each pool that is new or has changed. It shares what entries it can with the others.
fn build_missing_configs(pools: &mut BTreeMap<String, PoolEntry>) {
    let unchanged: Vec<Arc<PoolConfigs>> = pools
        .values()
        .filter_map(|entry| entry.configs.clone())
        .collect();
    let mut store = None;
    for entry in pools.values_mut() {
        if entry.configs.is_none()
            && let Some(rendered) = &entry.state.rendered
        {
            let store = store.get_or_insert_with(|| {
                EntryStore::sharing(unchanged.iter().flat_map(|configs| configs.entries()))
            });
            let configs = PoolConfigs::new(rendered.clone(), entry.state.mcs_compat.clone(), store);
            entry.configs = Some(Arc::new(configs));
        }
        // Every request to such a pool needs the builder, so the first one should not wait for it.
        if let Some(configs) = &entry.configs
            && entry.provisioning().is_ok_and(Provisioning::adds_anything)
        {
            configs.host_configs();
        }
    }
}

fn reuse_or_build_converge(
    state: &PoolState,
    previous: Option<&PoolEntry>,
) -> Option<Arc<ConvergeResponse>> {
    let rendered = state.rendered.as_ref()?;
    let (dialect, policy) = state.update_policy.as_ref()?;
    if let Some(old) = previous.and_then(|entry| entry.converge.as_ref())
        && Arc::ptr_eq(&old.rendered, rendered)
        && old.dialect == *dialect
        && old.policy == *policy
    {
        return Some(old.clone());
    }
    let response = ConvergeResponse::new(rendered.clone(), *dialect, policy.clone());
    Some(Arc::new(response))
}
