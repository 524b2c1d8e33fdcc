use serde_json::json;

use super::*;

const ROLE: &str = "machineconfiguration.openshift.io/role";

fn manifest(kind: &str, name: &str, role: &str, spec: serde_json::Value) -> String {
    let metadata = json!({"name": name, "labels": {ROLE: role}});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    )
}

fn config(name: &str, role: &str) -> String {
    manifest(
        "MachineConfig",
        name,
        role,
        json!({"kernelArguments": [name]}),
    )
}

fn broken(name: &str, role: &str) -> String {
    manifest("MachineConfig", name, role, json!({"kernelType": "fast"}))
}

fn pool(name: &str, role: &str) -> String {
    manifest(
        "MachineConfigPool",
        name,
        "",
        json!({"machineConfigSelector": {"matchLabels": {ROLE: role}}}),
    )
}

struct Directory {
    files: BTreeMap<&'static str, Arc<ParsedFile>>,
    pools: Pools,
    last: Snapshot,
}

impl Directory {
    fn with(files: &[(&'static str, &str)]) -> Self {
        let mut directory = Self {
            files: BTreeMap::new(),
            pools: Pools::new(None),
            last: Snapshot::default(),
        };
        directory.change(files, &[]);
        directory
    }

    /// Returns each pool with its configs: `?` for a pool that is not served, and `!` after one that is held.
    fn change(&mut self, written: &[(&'static str, &str)], removed: &[&str]) -> String {
        self.files.retain(|name, _| !removed.contains(name));
        for (name, text) in written {
            self.files.insert(
                name,
                Arc::new(ParsedFile::of(Path::new(name).into(), text.as_bytes())),
            );
        }
        self.last = self
            .pools
            .update(&self.files.values().cloned().collect::<Vec<_>>());
        let describe = |(name, state): (&String, &PoolState)| match &state.rendered {
            Some(rendered) => {
                format!(
                    "{name}={}{}",
                    rendered.sources().collect::<String>(),
                    state.fault.as_ref().map_or("", |_| "!")
                )
            }
            None => format!("{name}=?"),
        };
        self.last
            .pools
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[test]
fn a_broken_config_holds_the_pools_that_select_it_or_did_and_no_other() {
    let mut directory =
        Directory::with(&[("one", &(config("a", "worker") + &config("m", "master")))]);
    assert_eq!(
        directory.change(
            &[("one", &(broken("a", "worker") + &config("n", "master")))],
            &[]
        ),
        "master=n worker=a!"
    );
    let relabelled = broken("a", "infra") + &pool("infra", "infra") + &config("o", "master");
    assert_eq!(
        directory.change(&[("one", &relabelled)], &[]),
        "infra=? master=o worker=a!"
    );
    assert_eq!(
        directory.change(
            &[("one", &(config("b", "worker") + &config("p", "master")))],
            &[]
        ),
        "master=p worker=b"
    );
    assert_eq!(
        Directory::with(&[("one", &broken("a", "worker"))]).change(&[], &[]),
        "master=? worker=?"
    );
}

#[test]
fn a_file_that_cannot_be_read_holds_the_pools_that_it_last_fed() {
    for text in [
        "",
        "spec: [",
        "apiVer",
        "apiVersion: v1",
        "note: to do",
        &config("", "worker"),
    ] {
        let mut directory = Directory::with(&[
            ("one", &config("a", "worker")),
            ("two", &config("m", "master")),
        ]);
        assert_eq!(
            directory.change(
                &[
                    ("one", text),
                    ("three", &(config("b", "worker") + &config("n", "master")))
                ],
                &["two"]
            ),
            "master=n worker=a!",
            "{text}"
        );
        assert_eq!(directory.change(&[], &[]), "master=n worker=a!", "{text}");
        assert_eq!(directory.change(&[], &["one"]), "master=n worker=b");
    }
}

#[test]
fn while_a_new_file_is_unreadable_pools_may_grow_but_not_shrink_or_start() {
    let mut directory = Directory::with(&[("one", &config("a", "worker"))]);
    let edits = [
        ("moved", "spec: ["),
        ("two", &config("m", "master")),
        ("pool", &pool("infra", "master")),
    ];
    assert_eq!(
        directory.change(&edits, &["one"]),
        "infra=? master=m worker=a!"
    );
    assert!(directory.last.wait_for_unlisted.is_some());
    assert_eq!(
        directory.change(&[("moved", &config("a", "worker"))], &[]),
        "infra=m master=m worker=a"
    );
}

#[test]
fn a_pool_outlives_a_fault_in_its_own_file_and_ends_with_the_file() {
    let configs = config("i", "infra");
    let mut directory = Directory::with(&[
        (
            "pools",
            &(pool("infra", "infra") + &pool("worker", "infra")),
        ),
        ("configs", &configs),
    ]);
    assert_eq!(
        directory.change(&[("pools", "")], &[]),
        "infra=i! master=? worker=i!"
    );
    assert_eq!(
        directory.change(&[("configs", &config("a", "worker"))], &["pools"]),
        "master=? worker=a"
    );
}

#[test]
fn a_second_config_of_one_name_or_a_second_dialect_changes_nothing() {
    let mut directory = Directory::with(&[("one", &config("a", "worker"))]);
    assert_eq!(
        directory.change(&[("copy", &config("a", "worker"))], &[]),
        "master=? worker=a!"
    );
    let lite = "{apiVersion: mco.in-cloud.io/v1alpha1, kind: MachineConfig, metadata: {name: x}}";
    assert_eq!(
        directory.change(&[("lite", lite)], &["copy"]),
        "master=? worker=a!"
    );
}

#[test]
fn a_pool_that_loses_all_its_configs_is_held_until_it_gets_one_even_an_empty_one() {
    let mut directory = Directory::with(&[
        ("one", &config("a", "worker")),
        ("two", &config("m", "master")),
    ]);
    assert_eq!(directory.change(&[], &["one"]), "master=m worker=a!");
    assert_eq!(directory.change(&[], &["two"]), "master=m! worker=a!");
    let empty = manifest("MachineConfig", "e", "worker", json!({}));
    assert_eq!(
        directory.change(&[("one", &empty)], &[]),
        "master=m! worker=e"
    );
}

#[test]
fn a_config_or_a_policy_that_belongs_to_no_pool_holds_every_pool() {
    let policy = "{apiVersion: pilotlight.dev/v1alpha1, kind: PoolPolicy, metadata: {name: workers}, spec: {}}";
    for slip in [&config("b", "workers"), policy] {
        let mut directory = Directory::with(&[
            ("one", &config("a", "worker")),
            ("two", &config("m", "master")),
        ]);
        assert_eq!(
            directory.change(&[("slip", slip), ("two", &config("n", "master"))], &[]),
            "master=m! worker=a!"
        );
        assert_eq!(directory.change(&[], &["slip"]), "master=n worker=a");
        let at_start_up = [("one", &*config("a", "worker")), ("slip", slip)];
        assert_eq!(
            Directory::with(&at_start_up).change(&[], &[]),
            "master=? worker=?"
        );
    }
}

#[test]
fn an_edit_renders_only_the_pools_that_it_touches() {
    let mut directory = Directory::with(&[
        ("one", &config("a", "worker")),
        ("two", &config("m", "master")),
    ]);
    let before = directory.last.clone();
    directory.change(&[("two", &config("n", "master"))], &[]);
    let is_same = |pool: &str| {
        Arc::ptr_eq(
            before.pools[pool].rendered.as_ref().unwrap(),
            directory.last.pools[pool].rendered.as_ref().unwrap(),
        )
    };
    assert_eq!((is_same("worker"), is_same("master")), (true, false));
}

#[test]
fn what_was_moved_into_a_file_that_no_longer_parses_is_not_lost() {
    let mut directory = Directory::with(&[
        ("one", &config("a", "worker")),
        ("two", &config("m", "master")),
    ]);
    let both = config("m", "master") + &config("a", "worker") + "---\n[";
    assert_eq!(
        directory.change(&[("two", &both)], &["one"]),
        "master=m! worker=a!"
    );
    assert!(directory.last.wait_for_unlisted.is_none());
    directory.change(&[("two", &(pool("new", "worker") + &both))], &[]);
    assert!(directory.last.wait_for_unlisted.is_some());
}

fn kubelet(name: &str, settings: serde_json::Value) -> String {
    let pools =
        json!({"matchLabels": {"pools.operator.machineconfiguration.openshift.io/worker": ""}});
    manifest(
        "KubeletConfig",
        name,
        "",
        json!({"machineConfigPoolSelector": pools, "kubeletConfig": settings}),
    )
}

const GENERATED: &str = "master=? worker=99-worker-generated-kubelet";

impl Directory {
    fn worker(&self) -> Arc<Rendered> {
        self.last.pools["worker"].rendered.clone().unwrap()
    }
}

#[test]
fn an_invalid_generator_keeps_its_last_good_settings_and_holds_nothing() {
    let good = kubelet("a", json!({"maxPods": 1}));
    let other = kubelet("b", json!({"podsPerCore": 2}));
    let mut directory = Directory::with(&[("one", &good)]);
    let before = directory.worker();
    assert_eq!(
        directory.change(&[("one", &kubelet("a", json!({"maxPods": "x"})))], &[]),
        GENERATED
    );
    assert!(Arc::ptr_eq(&before, &directory.worker()));
    directory.change(&[("two", &other)], &[]);
    assert_eq!(
        directory.worker().name(),
        Directory::with(&[("one", &good), ("two", &other)])
            .worker()
            .name()
    );
    assert_eq!(
        directory.change(&[("three", &config("a", "worker"))], &["one", "two"]),
        "master=? worker=a"
    );
}

#[test]
fn a_generator_in_a_file_that_cannot_be_read_holds_its_pools_and_is_remembered() {
    let good = kubelet("a", json!({"maxPods": 1}));
    for (file, removed) in [("one", &[][..]), ("moved", &["one"])] {
        let mut directory = Directory::with(&[("one", &good)]);
        let before = directory.worker();
        assert_eq!(
            directory.change(&[(file, "spec: [")], removed),
            format!("{GENERATED}!")
        );
        assert_eq!(
            directory.change(&[(file, &kubelet("a", json!({"maxPods": "x"})))], &[]),
            GENERATED
        );
        assert!(Arc::ptr_eq(&before, &directory.worker()));
    }
}

#[test]
fn a_restart_or_a_misspelt_selector_takes_no_kubelet_settings_away() {
    let good = kubelet("a", json!({"maxPods": 1}));
    let invalid = kubelet("a", json!({"maxPods": "x"}));
    let mut restarted = Directory::with(&[("one", &invalid), ("two", &config("b", "worker"))]);
    assert_eq!(restarted.change(&[], &[]), "master=? worker=?");
    assert_eq!(
        restarted.change(&[("one", &good)], &[]),
        format!("{GENERATED}b")
    );
    assert_eq!(
        restarted.change(&[("one", &good.replace("/worker", "/workers"))], &[]),
        format!("{GENERATED}b!")
    );
}
