//! A pool's freshly rendered config, and how it is named and stored in the cluster.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::Value;

use super::retention::FINALIZER;
use crate::api::{Dialect, EventKind, Sources, too_large_error};
use crate::controller::objects::{Body, Object, Objects};
use crate::controller::writes::{Write, dynamic};
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Config, Pool, Rendered};
use crate::plan::kubelet::KubernetesVersion;
use crate::render;

/// How many numbered suffixes are tried when a different config has the name. The ten hex digits
/// of a name do collide, if rarely.
const SUFFIXES: usize = 10;

/// A rendered config that may become a pool's target.
pub(super) struct Candidate {
    pub rendered: Rendered,
    pub kubelet: Option<KubernetesVersion>,
    hash: String,
    unhashed: UnhashedFields,
}

/// The fields of a rendered object's spec that its name does not cover.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UnhashedFields {
    sources: Value,
    reboot_requirements: Value,
    config: Option<UnhashedConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UnhashedConfig {
    reboot: Value,
}

impl UnhashedFields {
    fn read(object: &Value) -> Self {
        Self::deserialize(&object["spec"]).unwrap_or_default()
    }

    fn reboot(&self) -> &Value {
        self.config
            .as_ref()
            .map_or(&Value::Null, |config| &config.reboot)
    }

    fn are_stored_in(&self, object: &Object) -> bool {
        let stored = Self::read(&object.json);
        // MCO Lite's own CRD drops `config.reboot`, so a missing one is not a difference.
        let reboot_matches = stored.reboot().is_null() || stored.reboot() == self.reboot();
        stored.sources == self.sources
            && stored.reboot_requirements == self.reboot_requirements
            && reboot_matches
    }
}

impl Candidate {
    /// Fails if the configs do not render, or the result is too large for a cluster to store.
    pub fn render(
        pool: &Pool,
        configs: &[Arc<Config>],
        loaded: &LoadedManifests,
    ) -> Result<Self, String> {
        let rules = &loaded.manifests.rules;
        let inputs = loaded.manifests.pool_inputs(pool.name());
        let rendered = render::configs(pool.name(), configs, inputs, rules)
            .map_err(|errors| errors.summary())?;
        let rendered = render::secrets::mark_pool(rendered, &loaded.manifests.secret_marks);
        let object = loaded.dialect.rendered_object(&rendered);
        if let Some(error) = too_large_error(&object, &rendered) {
            return Err(error);
        }
        Ok(Self {
            hash: render::rendered_hash(&rendered, rules.hash),
            kubelet: KubernetesVersion::of_kubelet(&rendered.content),
            unhashed: UnhashedFields::read(&object),
            rendered,
        })
    }

    /// Returns the first name for this config that no config with other content has.
    pub fn free_name(&self, objects: &Objects) -> Result<String, String> {
        let base = self.rendered.name();
        let suffixed = (1..=SUFFIXES).map(|suffix| format!("{base}-{suffix}"));
        for name in std::iter::once(base.to_owned()).chain(suffixed) {
            let stored = objects.rendered(&name);
            let stored_hash = stored.and_then(|stored| stored.spec.config_hash.as_ref());
            if stored_hash.is_none_or(|hash| *hash == self.hash) {
                return Ok(name);
            }
        }
        Err(format!(
            "the name {base} and its {SUFFIXES} alternatives are taken by different configs"
        ))
    }

    /// Returns the write that creates the rendered object, or that restores one which was edited or
    /// whose sources have changed. Returns None if the stored object is right.
    pub fn store(
        &self,
        name: &str,
        configs: &[Arc<Config>],
        pool: &Object,
        objects: &Objects,
    ) -> Option<Write> {
        let stored = objects.rendered(name);
        if stored.is_some_and(|stored| self.is_stored_in(stored, pool)) {
            return None;
        }
        let mut object = self.to_object(name, configs, pool, objects.dialect);
        if let Some(stored) = stored {
            object.metadata.finalizers = stored.metadata.finalizers.clone();
            return Some(Write::replace(stored, object));
        }

        object.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
        let kind = objects.dialect.rendered_kind();
        // During a burst of edits each pass has another candidate. Storing them all at once would
        // swamp the API server with large objects that no node will run.
        let mut write = Write::create(kind, object).in_group(format!("pool/{}", pool.name()));
        let sources: Vec<&str> = self.rendered.sources().collect();
        let message = format!("{name} was rendered from [{}]", sources.join(", "));
        write.add_event(pool.kind, pool.name(), EventKind::Rendered, message);
        if let Some(image) = &self.rendered.content.os.image {
            let message = format!("the image is {image}");
            write.add_event(kind, name, EventKind::ImageOverridden, message);
        }
        Some(write)
    }

    fn is_stored_in(&self, stored: &Object, pool: &Object) -> bool {
        let Body::Rendered(Some(content)) = &stored.body else {
            return false;
        };
        let is_owned = stored
            .first_owner()
            .is_some_and(|owner| owner.uid == pool.uid());
        content.hash == self.hash
            && self.unhashed.are_stored_in(stored)
            && (is_owned || stored.is_being_deleted())
    }

    fn to_object(
        &self,
        name: &str,
        configs: &[Arc<Config>],
        pool: &Object,
        dialect: Dialect,
    ) -> DynamicObject {
        let mut manifest = dialect.rendered_object(&self.rendered);
        (dialect.protocol().annotate)(&mut manifest, &self.rendered);
        Sources::from_configs(configs).annotate(&mut manifest);
        let mut object = dynamic(manifest);
        object.metadata.name = Some(name.to_owned());
        object.metadata.owner_references = Some(vec![pool.controller_reference()]);
        object
    }
}
