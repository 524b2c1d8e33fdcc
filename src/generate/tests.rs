use serde_json::{Value, json};

use super::GENERATED_FROM;
use crate::api::openshift::built_in_pool;
use crate::api::openshift::generator_kinds::KUBELET;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;

fn kubelet(name: &str, max_pods: Value) -> Value {
    let pools = json!({"matchLabels": {"machineconfiguration.openshift.io/mco-built-in": ""}});
    let spec = json!({"machineConfigPoolSelector": pools, "kubeletConfig": {"maxPods": max_pods}});
    json!({"apiVersion": KUBELET.api_version(), "kind": KUBELET.name, "metadata": {"name": name}, "spec": spec})
}

fn cluster(objects: &[Value]) -> LoadedManifests {
    let files: Vec<_> = objects
        .iter()
        .map(|object| ParsedFile::from_object(&object))
        .collect();
    LoadedManifests::from_cluster(files.iter(), None)
}

#[test]
fn a_cluster_generates_only_for_its_stored_pools() {
    let inventory = cluster(&[kubelet("a", 1.into())]);
    assert!(inventory.generated.is_empty());
    assert!(
        inventory.generators[0]
            .fault
            .as_ref()
            .unwrap()
            .contains("matches no pool")
    );

    let inventory = cluster(&[
        kubelet("b", 1.into()),
        kubelet("a", 2.into()),
        built_in_pool("master"),
    ]);
    let [generated] = &inventory.generated[..] else {
        panic!("{:?}", inventory.generated)
    };
    assert_eq!(
        (generated.name.as_str(), generated.kind.name),
        ("99-master-generated-kubelet", KUBELET.name)
    );
    assert_eq!(generated.sources, ["a", "b"]);
    assert!(
        inventory
            .generators
            .iter()
            .all(|outcome| outcome.fault.is_none())
    );
}

#[test]
fn a_stored_config_stands_in_for_an_invalid_object_and_not_for_one_that_is_gone() {
    let pool = built_in_pool("worker");
    let invalid = kubelet("a", "hunter2".into());
    let mut stored = cluster(&[pool.clone(), kubelet("a", 1.into())])
        .generated
        .remove(0)
        .manifest;
    let inventory = cluster(&[pool.clone(), invalid.clone(), stored.clone()]);
    assert_eq!(inventory.generated[0].manifest, stored);
    assert!(inventory.broken_configs.is_empty());
    assert!(inventory.broken_pools.is_empty());
    let outcome = &inventory.generators[0];
    assert_eq!(
        (outcome.kind.name, outcome.name.as_str()),
        (KUBELET.name, "a")
    );
    let fault = outcome.fault.as_ref().unwrap();
    assert!(fault.contains("spec.kubeletConfig.maxPods"), "{fault}");
    assert!(!fault.contains("hunter2"), "{fault}");

    let remembered = include_str!("../../tests/fixtures/generated-from-1.json").trim();
    assert_eq!(
        stored["metadata"]["annotations"][GENERATED_FROM], remembered,
        "clusters store this format"
    );

    assert!(
        cluster(&[pool.clone(), stored.clone()])
            .manifests
            .configs
            .is_empty()
    );
    stored["metadata"]["annotations"][GENERATED_FROM] = "{".into();
    assert!(cluster(&[pool, invalid, stored]).generated.is_empty());
}

/// Earlier releases passed such a key on, so a cluster may have it both in the object and in the stored record.
#[test]
fn settings_that_were_recorded_with_a_misspelt_key_stay_in_force() {
    let pool = built_in_pool("worker");
    let mut stored = cluster(&[pool.clone(), kubelet("a", 1.into())])
        .generated
        .remove(0)
        .manifest;
    let record = stored["metadata"]["annotations"][GENERATED_FROM]
        .as_str()
        .unwrap()
        .replace("maxPods", "maxPod");
    stored["metadata"]["annotations"][GENERATED_FROM] = record.into();
    let mut misspelt = kubelet("a", 1.into());
    misspelt["spec"]["kubeletConfig"] = json!({"maxPod": 1});

    let inventory = cluster(&[pool, misspelt, stored.clone()]);

    assert!(
        inventory.generators[0]
            .fault
            .as_ref()
            .unwrap()
            .contains("did you mean `maxPods`?")
    );
    assert_eq!(
        inventory.generated[0].manifest["metadata"],
        stored["metadata"]
    );
}
