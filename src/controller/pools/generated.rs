//! Stores the MachineConfigs that KubeletConfigs and ContainerRuntimeConfigs generate, and reports on those.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::Status;
use crate::controller::objects::{Objects, Write};
use crate::generate::GENERATED_FROM;
use crate::manifests::loaded::LoadedManifests;

pub(crate) fn decide(inventory: &LoadedManifests, objects: &Objects, now: Timestamp) -> Vec<Write> {
    let kind = objects.dialect.config_kind();
    let mut writes = Vec::new();
    for generated in &inventory.generated {
        let sources = generated
            .sources
            .iter()
            .filter_map(|name| objects.get(generated.kind, name));
        let owners: Value = sources
            .enumerate()
            .map(|(index, source)| source.owner_reference(index == 0))
            .collect();
        let mut manifest = generated.manifest.clone();
        manifest["metadata"]["ownerReferences"] = owners;
        match objects.get(kind, &generated.name) {
            None => writes.push(Write::create(kind, manifest)),
            Some(stored) if our_parts(&stored.value) == our_parts(&manifest) => {}
            Some(stored) => writes.push(stored.replace(manifest)),
        }
    }
    let ours = objects.of(kind).filter(|object| {
        object.value["metadata"]["annotations"][GENERATED_FROM].is_string()
            && !object.is_being_deleted()
    });
    writes.extend(
        ours.filter(|object| {
            inventory
                .generated
                .iter()
                .all(|generated| generated.name != object.name())
        })
        .map(|object| object.delete()),
    );

    for outcome in &inventory.generators {
        let Some(object) = objects.get(outcome.kind, &outcome.name) else {
            continue;
        };
        let status = Status::of_generator(&object.value, outcome.fault.as_deref(), now);
        writes.extend(
            (!status.is_stored_in(&object.value))
                .then(|| object.patch(json!({"status": status.fields}))),
        );
    }
    writes
}

fn our_parts(config: &Value) -> [&Value; 3] {
    let metadata = &config["metadata"];
    [
        &config["spec"],
        &metadata["ownerReferences"],
        &metadata["annotations"][GENERATED_FROM],
    ]
}
