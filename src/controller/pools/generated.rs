//! Stores the MachineConfigs that KubeletConfigs and ContainerRuntimeConfigs generate, and writes
//! the status of those two kinds.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::DynamicObject;

use crate::api::Status;
use crate::controller::objects::{Object, Objects};
use crate::controller::writes::{Write, dynamic};
use crate::generate::GENERATED_FROM;
use crate::manifests::loaded::LoadedManifests;

pub(super) fn writes(manifests: &LoadedManifests, objects: &Objects, now: Timestamp) -> Vec<Write> {
    let mut writes = store_configs(manifests, objects);
    writes.extend(delete_unwanted_configs(manifests, objects));
    writes.extend(update_statuses(manifests, objects, now));
    writes
}

fn store_configs(manifests: &LoadedManifests, objects: &Objects) -> Vec<Write> {
    let kind = objects.dialect.config_kind();
    let mut writes = Vec::new();
    for generated in &manifests.generated_manifests {
        let names = generated.sources.iter();
        let sources = names.filter_map(|name| objects.get(generated.kind, name));
        let mut wanted = dynamic(generated.manifest.clone());
        wanted.metadata.owner_references = Some(owner_references(sources));
        match objects.get(kind, &generated.name) {
            None => writes.push(Write::create(kind, wanted)),
            Some(stored) if is_up_to_date(stored, &wanted) => {}
            Some(stored) => writes.push(Write::replace(stored, wanted)),
        }
    }
    writes
}

/// Makes every source an owner. An object can have only one controller, which is the first source.
fn owner_references<'a>(sources: impl Iterator<Item = &'a Object>) -> Vec<OwnerReference> {
    let mut owners: Vec<_> = sources.map(Object::controller_reference).collect();
    for owner in owners.iter_mut().skip(1) {
        owner.controller = Some(false);
    }
    owners
}

/// Compares only the fields that the controller decides.
fn is_up_to_date(stored: &Object, wanted: &DynamicObject) -> bool {
    let generated_from = wanted.annotations().get(GENERATED_FROM);
    stored.json.get("spec") == wanted.data.get("spec")
        && stored.metadata.owner_references == wanted.metadata.owner_references
        && stored.annotation(GENERATED_FROM) == generated_from.map(String::as_str)
}

fn delete_unwanted_configs(manifests: &LoadedManifests, objects: &Objects) -> Vec<Write> {
    let mut writes = Vec::new();
    for config in objects.list(objects.dialect.config_kind()) {
        if config.annotation(GENERATED_FROM).is_none() || config.is_being_deleted() {
            continue;
        }
        let mut wanted = manifests.generated_manifests.iter();
        if !wanted.any(|generated| generated.name == config.name()) {
            writes.push(Write::delete(config));
        }
    }
    writes
}

fn update_statuses(manifests: &LoadedManifests, objects: &Objects, now: Timestamp) -> Vec<Write> {
    let mut writes = Vec::new();
    for generator in &manifests.generators {
        let Some(object) = objects.get(generator.kind, &generator.name) else {
            continue;
        };
        let status = Status::for_generator(&object.json, generator.problem.as_deref(), now);
        if !status.is_stored_in(&object.json) {
            writes.push(Write::patch_status(object, status.fields));
        }
    }
    writes
}
