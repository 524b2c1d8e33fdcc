//! The Hosts, as the machine reconciler has last heard of them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use serde::Deserialize;

use crate::api::HOST;
use crate::api::machine::resource_version;
use crate::api::pilotlight::stored::{self, ShownStatus};
use crate::k8s::{Cache, input_digest, parse_spec};
use crate::lifecycle::machines::world::{Capacity, Host, Location};
use crate::manifests::file::ParsedFile;
use crate::manifests::hosts::Hosts;
use crate::manifests::loaded::LoadedManifests;
use crate::model::Boot;

#[derive(Default)]
pub(super) struct HostCache {
    cache: Cache<CachedHost>,
    boot_settings: BTreeMap<String, Boot>,
    index: Rc<Hosts>,
    /// False if a spec or a pool has changed since the last `refresh`.
    are_specs_current: bool,
}

struct CachedHost {
    /// Changes with the spec, the labels and the annotations.
    digest: u64,
    spec: Arc<ParsedFile>,
    /// The leader has found an error in it, or its status cannot be read.
    has_error: bool,
    /// `refresh` fills in what comes from the spec.
    host: Host,
    is_complete: bool,
}

impl HostCache {
    /// Returns the name of a Host whose spec has changed, or which is gone.
    pub fn apply(&mut self, event: Event<DynamicObject>) -> Option<String> {
        let (name, unchanged_spec) = match &event {
            Event::Apply(object) | Event::InitApply(object) => {
                let known = self.cache.objects.get(&object.name_any());
                let known = known.filter(|known| known.digest == input_digest(&object.metadata));
                (
                    Some(object.name_any()),
                    known.map(|known| known.spec.clone()),
                )
            }
            Event::Delete(object) => (Some(object.name_any()), None),
            Event::Init | Event::InitDone => (None, None),
        };
        let has_changed = unchanged_spec.is_none();
        self.are_specs_current &= !has_changed;
        self.cache.apply(event, |object| {
            let spec = unchanged_spec.unwrap_or_else(|| Arc::new(parse_spec(&HOST, &object)));
            CachedHost::new(&object, spec)
        });
        if has_changed { name } else { None }
    }

    pub fn set_boot_settings(&mut self, settings: BTreeMap<String, Boot>) {
        self.are_specs_current &= self.boot_settings == settings;
        self.boot_settings = settings;
    }

    /// Brings the index, and each Host's view of its spec, up to date.
    pub fn refresh(&mut self) {
        if !self.are_specs_current {
            let specs = self.cache.objects.values().map(|cached| &*cached.spec);
            self.index = Rc::new(LoadedManifests::from_cluster(specs, None).hosts);
        }
        for cached in self.cache.objects.values_mut() {
            if !cached.is_complete || !self.are_specs_current {
                cached.complete(&self.index, &self.boot_settings);
            }
        }
        self.are_specs_current = true;
    }

    pub fn index(&self) -> &Rc<Hosts> {
        &self.index
    }

    pub fn by_name(&self) -> BTreeMap<&str, &Host> {
        let hosts = self.cache.objects.iter();
        let hosts = hosts.map(|(name, cached)| (name.as_str(), &cached.host));
        hosts.collect()
    }
}

impl CachedHost {
    fn new(object: &DynamicObject, spec: Arc<ParsedFile>) -> Self {
        let status = &object.data["status"];
        let state = stored::host_state(object.metadata.uid.as_deref(), status);
        let has_error = state.is_err() || stored::host_error(status).is_some();
        let mut state = state.unwrap_or_default();
        // No decision reads these, and they are most of a Host's size.
        state.timeline = Default::default();
        let hardware = state.hardware.take();
        let shown = ShownStatus::deserialize(status).unwrap_or_default();
        let progress = match (shown.stage, shown.message) {
            (Some(stage), Some(message)) => Some(format!("{stage}, and {message}")),
            (stage, _) => stage,
        };
        Self {
            digest: input_digest(&object.metadata),
            spec,
            has_error,
            host: Host {
                name: object.name_any(),
                version: resource_version(&object.metadata),
                state,
                progress,
                capacity: hardware.and_then(|hardware| Capacity::of(&hardware)),
                ..Host::default()
            },
            is_complete: false,
        }
    }

    fn complete(&mut self, index: &Hosts, boot_settings: &BTreeMap<String, Boot>) {
        self.is_complete = true;
        let host = &mut self.host;
        host.is_broken = self.has_error || index.broken.contains_key(&host.name);
        let Some(spec) = index.all.get(&host.name) else {
            return;
        };
        let boot = spec.merged_boot(boot_settings.get(&spec.pool));
        let disk = boot.and_then(|boot| boot.install_disk);
        let can_be_started = spec.bmc.is_some() && !spec.identifiers.is_empty();
        host.install_disk = match disk {
            Some(disk) if can_be_started => Some(disk.to_string()),
            _ => None,
        };
        host.pool.clone_from(&spec.pool);
        host.labels.clone_from(&spec.labels);
        host.identifiers.clone_from(&spec.identifiers);
        host.is_claimable = spec.is_claimable;
        host.location = Location::of(spec);
    }
}
