//! The ready responses for one rendered config: its Ignition JSON in each spec, and its
//! `/converge` response. They are built once, and kept for as long as the config does not change.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use tokio::sync::OnceCell;

use super::body::CachedBody;
use super::config_json::{Entries, EntryStore};
use super::error::HttpError;
use super::host_config::HostConfigBuilder;
use crate::api::pilotlight::converge;
use crate::api::{Dialect, McsCompat};
use crate::boot::provisioned::ProvisionedRecord;
use crate::ignition::Spec;
use crate::model::{Rendered, UpdatePolicy};

/// A pool's Ignition config in every spec.
pub(super) struct PoolConfigs {
    pub rendered: Arc<Rendered>,
    /// Set when the server stands in for OpenShift's machine-config-server.
    pub mcs_compat: Option<McsCompat>,
    /// The config refers to a secret, so its ready bytes are never sent as they are.
    pub has_secrets: bool,
    /// The spec for a client that asks for no version.
    pub default_spec: Spec,
    /// In the order of `Spec::ALL`. An error says why the spec cannot express the config.
    ///
    /// The specs before 3.1 are serialised when they are first asked for. Few machines need them,
    /// and they cannot share the entries of the others, or compress their record.
    by_spec: Vec<OnceCell<Result<SpecConfig, String>>>,
    /// Built only for a pool whose machines do not all get the same config.
    host_configs: OnceLock<HostConfigBuilder>,
}

/// A pool's Ignition config in one spec.
pub(super) struct SpecConfig {
    pub spec: Spec,
    pub body: CachedBody,
    /// The files, directories, links and units in `body`, for reuse in one machine's config.
    pub entries: Entries,
}

impl PoolConfigs {
    pub fn new(
        rendered: Arc<Rendered>,
        mcs_compat: Option<McsCompat>,
        store: &mut EntryStore,
    ) -> Self {
        let mut configs = Self {
            has_secrets: !rendered.ignition().secret_references().is_empty(),
            default_spec: rendered.ignition().default_spec(),
            by_spec: Spec::ALL.iter().map(|_| OnceCell::new()).collect(),
            rendered,
            mcs_compat,
            host_configs: OnceLock::new(),
        };
        let record = ProvisionedRecord::new(&configs.rendered);
        // The first spec's entries end up side by side in a buffer, which makes them the cheapest
        // to send. So the newest goes first.
        for &spec in Spec::ALL.iter().rev().filter(|spec| **spec >= Spec::V3_1) {
            let config = configs.serialise(spec, &record, store);
            configs.by_spec[spec as usize] = OnceCell::from(config);
        }
        configs
    }

    /// Returns the config in `spec`, or why that spec cannot express it.
    pub async fn in_spec(self: &Arc<Self>, spec: Spec) -> Result<&SpecConfig, HttpError> {
        let start = || {
            let configs = self.clone();
            tokio::task::spawn_blocking(move || {
                let record = ProvisionedRecord::new(&configs.rendered);
                configs.serialise(spec, &record, &mut EntryStore::sharing(configs.entries()))
            })
        };
        match self.by_spec[spec as usize].get_or_try_init(start).await {
            Ok(Ok(config)) => Ok(config),
            Ok(Err(reason)) => Err(HttpError::not_acceptable(reason)),
            Err(_) => Err(HttpError::unavailable("the config could not be serialised")),
        }
    }

    /// The entries of each spec that has been serialised.
    pub fn entries(&self) -> impl Iterator<Item = &Entries> {
        let configs = self.by_spec.iter().filter_map(OnceCell::get).flatten();
        configs.map(|config| &config.entries)
    }

    pub fn host_configs(&self) -> &HostConfigBuilder {
        self.host_configs
            .get_or_init(|| HostConfigBuilder::new(self.rendered.clone()))
    }

    /// Serialises the config, with the files that the server adds for every machine.
    fn serialise(
        &self,
        spec: Spec,
        record: &ProvisionedRecord,
        store: &mut EntryStore,
    ) -> Result<SpecConfig, String> {
        let config = match &self.mcs_compat {
            Some(mcs_compat) => mcs_compat.config(&self.rendered, spec),
            None => record.added_to(self.rendered.ignition(), spec),
        };
        let mut json = config.to_value(spec).map_err(|error| error.to_string())?;
        let entries = store.take_entries(&mut json);
        Ok(SpecConfig {
            spec,
            body: CachedBody::new(entries.write_config(json, &BTreeSet::new())),
            entries,
        })
    }
}

/// A pool's response to `/converge`: the rendered object and the update policy.
pub(super) struct ConvergeResponse {
    pub rendered: Arc<Rendered>,
    pub dialect: Dialect,
    pub policy: UpdatePolicy,
    /// Serialised on the first request, since many servers never get one.
    body: OnceCell<CachedBody>,
}

impl ConvergeResponse {
    pub fn new(rendered: Arc<Rendered>, dialect: Dialect, policy: UpdatePolicy) -> Self {
        Self {
            rendered,
            dialect,
            policy,
            body: OnceCell::new(),
        }
    }

    /// Returns None if the task that serialises the body could not run.
    pub async fn body(self: &Arc<Self>) -> Option<&CachedBody> {
        let response = self.clone();
        let serialise = move || {
            let json = converge::write(response.dialect, &response.rendered, &response.policy);
            CachedBody::new(vec![json.into_bytes().into_boxed_slice().into()])
        };
        self.body
            .get_or_try_init(|| tokio::task::spawn_blocking(serialise))
            .await
            .ok()
    }
}
