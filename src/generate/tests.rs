//! Tests generation from the objects of a cluster, where generated configs are stored.

use serde_json::{Value, json};

use super::GENERATED_FROM;
use crate::api::openshift::built_in_pool;
use crate::api::openshift::generator_kinds::KUBELET;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;

fn kubelet_config(name: &str, max_pods: Value) -> Value {
    let pools = json!({"matchLabels": {"machineconfiguration.openshift.io/mco-built-in": ""}});
    let spec = json!({"machineConfigPoolSelector": pools, "kubeletConfig": {"maxPods": max_pods}});
    json!({
        "apiVersion": KUBELET.api_version(),
        "kind": KUBELET.name,
        "metadata": {"name": name},
        "spec": spec,
    })
}

fn load_cluster(objects: &[Value]) -> LoadedManifests {
    let files: Vec<_> = objects.iter().map(ParsedFile::from_object).collect();
    LoadedManifests::from_cluster(files.iter(), None)
}

#[test]
fn a_cluster_generates_only_for_its_stored_pools() {
    let loaded = load_cluster(&[kubelet_config("a", 1.into())]);
    assert!(loaded.generated_manifests.is_empty());
    assert!(
        loaded.generators[0]
            .problem
            .as_ref()
            .unwrap()
            .contains("matches no pool")
    );

    let loaded = load_cluster(&[
        kubelet_config("b", 1.into()),
        kubelet_config("a", 2.into()),
        built_in_pool("master"),
    ]);
    let [generated] = &loaded.generated_manifests[..] else {
        panic!("{:?}", loaded.generated_manifests)
    };
    assert_eq!(generated.name, "99-master-generated-kubelet");
    assert_eq!(generated.kind.name, KUBELET.name);
    assert_eq!(generated.sources, ["a", "b"]);
    assert!(
        loaded
            .generators
            .iter()
            .all(|outcome| outcome.problem.is_none())
    );
}

#[test]
fn an_invalid_object_keeps_its_recorded_spec_and_a_deleted_one_does_not() {
    let pool = built_in_pool("worker");
    let invalid = kubelet_config("a", "many".into());
    let mut stored = load_cluster(&[pool.clone(), kubelet_config("a", 1.into())])
        .generated_manifests
        .remove(0)
        .manifest;
    let loaded = load_cluster(&[pool.clone(), invalid.clone(), stored.clone()]);
    assert_eq!(loaded.generated_manifests[0].manifest, stored);
    assert!(loaded.broken_configs.is_empty());
    assert!(loaded.broken_pools.is_empty());
    let outcome = &loaded.generators[0];
    assert_eq!(outcome.kind.name, KUBELET.name);
    assert_eq!(outcome.name, "a");
    let error = outcome.problem.as_ref().unwrap();
    assert!(error.contains("spec.kubeletConfig.maxPods"), "{error}");
    assert!(error.contains("and not `many`"), "{error}");

    let stored_format = include_str!("../../tests/fixtures/generated-from-1.json").trim();
    assert_eq!(
        stored["metadata"]["annotations"][GENERATED_FROM], stored_format,
        "clusters store this format"
    );

    assert!(
        load_cluster(&[pool.clone(), stored.clone()])
            .manifests
            .configs
            .is_empty()
    );
    stored["metadata"]["annotations"][GENERATED_FROM] = "{".into();
    assert!(
        load_cluster(&[pool, invalid, stored])
            .generated_manifests
            .is_empty()
    );
}

/// Earlier releases accepted a misspelt key, so a cluster may have one both in the object and in
/// the stored record.
#[test]
fn settings_that_were_recorded_with_a_misspelt_key_stay_in_force() {
    let pool = built_in_pool("worker");
    let mut stored = load_cluster(&[pool.clone(), kubelet_config("a", 1.into())])
        .generated_manifests
        .remove(0)
        .manifest;
    let record = stored["metadata"]["annotations"][GENERATED_FROM]
        .as_str()
        .unwrap()
        .replace("maxPods", "maxPod");
    stored["metadata"]["annotations"][GENERATED_FROM] = record.into();
    let mut misspelt = kubelet_config("a", 1.into());
    misspelt["spec"]["kubeletConfig"] = json!({"maxPod": 1});

    let loaded = load_cluster(&[pool, misspelt, stored.clone()]);

    assert!(
        loaded.generators[0]
            .problem
            .as_ref()
            .unwrap()
            .contains("did you mean `maxPods`?")
    );
    assert_eq!(
        loaded.generated_manifests[0].manifest["metadata"],
        stored["metadata"]
    );
}
