//! Fetches the rendered configs that pools are served.
//!
//! A cluster can hold hundreds of old rendered configs. So only their metadata is watched, and a
//! config is fetched when a pool needs it, once for each resource version.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::Client;
use kube::api::{DynamicObject, GetParams, ObjectMeta, PartialObjectMeta};
use kube::core::Request;
use kube::runtime::watcher::Event;
use serde::Deserialize;

use super::outage::Outage;
use crate::api::{Dialect, Sources};
use crate::k8s::{Cache, custom_api, send_optional};
use crate::model::Rendered;

/// The objects of the dialect's rendered kind.
pub(super) struct RenderedObjects {
    client: Client,
    dialect: Dialect,
    /// The resource version of each object, by name.
    versions: Cache<String>,
}

/// The rendered config of one pool.
#[derive(Default)]
pub(super) struct ServedConfig {
    pub last_good: Option<Arc<Rendered>>,
    /// The names of the configs in `last_good`. Empty unless pilotlight's controller rendered it.
    pub config_names: Arc<BTreeSet<String>>,
    last_fetch: Option<Fetch>,
}

/// A version of an object that has been fetched.
struct Fetch {
    name: String,
    resource_version: String,
    /// Whether the object was a valid config.
    result: Result<(), String>,
}

impl RenderedObjects {
    pub fn new(client: &Client, dialect: Dialect) -> Self {
        Self {
            client: client.clone(),
            dialect,
            versions: Cache::default(),
        }
    }

    pub fn apply(&mut self, event: Event<PartialObjectMeta<DynamicObject>>) {
        self.versions.apply(event, |object| {
            object.metadata.resource_version.unwrap_or_default()
        });
    }

    pub fn has_synced(&self) -> bool {
        self.versions.has_synced
    }

    /// Makes the object `name` the config that `pool` is served. On an error, the pool keeps its
    /// last good config.
    pub async fn refresh(
        &self,
        served: &mut ServedConfig,
        pool: &str,
        name: &str,
        outage: &mut Outage,
    ) -> Result<(), String> {
        let missing = || format!("the revision {} does not exist", name.escape_debug());
        let resource_version = self.versions.objects.get(name).ok_or_else(missing)?;
        if let Some(fetch) = &served.last_fetch
            && fetch.name == name
            && fetch.resource_version == *resource_version
        {
            return fetch.result.clone();
        }
        let json = self.fetch(name, outage).await?.ok_or_else(missing)?;
        let result = served.replace(self.dialect, pool, &json);
        served.last_fetch = Some(Fetch {
            name: name.to_owned(),
            resource_version: resource_version.clone(),
            result: result.clone(),
        });
        result
    }

    /// Fetches an object as text, because the manifest parser reports errors better than serde.
    async fn fetch(&self, name: &str, outage: &mut Outage) -> Result<Option<String>, String> {
        let api = custom_api(&self.client, self.dialect.rendered_kind());
        let request = Request::new(api.resource_url())
            .get(name, &GetParams::default())
            .map_err(|error| error.to_string())?;
        match send_optional(self.client.request_text(request)).await {
            Ok(json) => Ok(json),
            Err(error) => {
                outage.record_failure(&error);
                Err(format!("cannot fetch {name}: {error}"))
            }
        }
    }
}

impl ServedConfig {
    /// Parses a rendered object, and serves it if it is valid and differs from the last good one.
    fn replace(&mut self, dialect: Dialect, pool: &str, json: &str) -> Result<(), String> {
        let rendered = dialect
            .read_rendered(json, pool)
            .map_err(|errors| errors.summary())?;
        if self.last_good.as_deref() != Some(&rendered) {
            for warning in rendered.warnings() {
                tracing::warn!("{warning:#}");
            }
            self.last_good = Some(Arc::new(rendered));
            self.config_names = Arc::new(config_names(json));
        }
        Ok(())
    }
}

/// Returns the names of the configs that a rendered object was merged from.
fn config_names(rendered_json: &str) -> BTreeSet<String> {
    #[derive(Default, Deserialize)]
    struct Head {
        metadata: ObjectMeta,
    }

    let head: Head = serde_json::from_str(rendered_json).unwrap_or_default();
    let Sources(hashes_by_name) = Sources::from_metadata(&head.metadata).unwrap_or_default();
    hashes_by_name.into_keys().collect()
}
