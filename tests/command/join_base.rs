//! The base that `join` generates: what it does on a machine, and what `plan` and `doctor` say of it.

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::fake_root::*;
use crate::support::site::kubeadm_config_maps;
use crate::support::*;

const CA: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
const CNI_DROP_IN: &str = "etc/systemd/system/kubelet.service.d/20-pilotlight-cni.conf";
const ZRAM_CONFIG: &str = "etc/systemd/zram-generator.conf";

fn joining(fields: Value) -> Value {
    policy(json!({"join": with(json!({"apiServer": "https://a"}), fields)}))
}

/// A machine with a config and kubeadm's ConfigMaps among its manifests.
fn machine() -> FakeRoot {
    let machine = FakeRoot::new();
    for config_map in kubeadm_config_maps(CA) {
        machine.add(&config_map);
    }
    machine.set(files([file("/etc/motd", "a")]));
    machine
}

fn joined_machine() -> FakeRoot {
    let machine = machine();
    let marker = "etc/kubernetes/kubelet.conf.d/10-pilotlight-registration.conf";
    machine.write(marker, "{}");
    machine.add(&joining(json!({})));
    machine
}

/// Runs the step of a drop-in that has this word, with each of its paths inside the scratch root.
fn run_step(machine: &FakeRoot, drop_in: &str, word: &str) -> Output {
    let text = machine.read(drop_in);
    let mut steps = text
        .lines()
        .filter_map(|line| line.strip_prefix("ExecStartPre=/bin/sh "));
    let step = steps.find(|step| step.contains(word)).unwrap();
    let paths = step.split(' ').map(|path| machine.path(&path[1..]));
    Command::new("sh").args(paths).output().unwrap()
}

/// Returns a tar archive with these files, laid out as the CNI project's releases are.
fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let scratch = FakeRoot::new();
    for (name, text) in files {
        scratch.script(&format!("plugins/{name}"), text);
    }
    let mut tar = Command::new("tar");
    tar.args(["-czf", "-", "."]);
    tar.current_dir(scratch.path("plugins"));
    tar.output().unwrap().stdout
}

#[test]
fn the_cni_plugins_are_unpacked_beside_the_network_plugins_own_and_again_when_they_change() {
    let site = FakeRoot::new();
    site.directory("assets");
    let assets = site.path("assets");
    let server = site
        .set(json!({}))
        .serve(&["--assets", assets.to_str().unwrap()]);
    let address = server::listening(&server.process, "http://");
    let publish = |name: &str, bytes: &[u8]| {
        fs::write(assets.join(name), bytes).unwrap();
        let hash = format!("sha256-{}", hex::encode(Sha256::digest(bytes)));
        let source = format!("http://{address}/assets/{name}");
        joining(json!({"cniPlugins": {"source": source, "hash": hash}}))
    };

    for is_lite in [false, true] {
        let machine = joined_machine();
        if is_lite {
            machine.add(&lite_config("50-test", json!({})));
        }
        machine.script("opt/cni/bin/flannel", "own");
        let start_kubelet = || {
            if is_lite {
                let download = run_step(&machine, CNI_DROP_IN, "cni-plugins.source");
                assert!(download.status.success(), "{download:?}");
            }
            run_step(&machine, CNI_DROP_IN, "/opt/cni/bin")
        };
        for version in ["first", "second"] {
            let plugins = archive(&[("loopback", version), ("bridge", version)]);
            let outcome = machine.add(&publish(version, &plugins)).outcome(&[]);
            assert_eq!(outcome["action"], "Reboot");
            let unpacked = start_kubelet();
            assert!(unpacked.status.success(), "{unpacked:?}");
            assert!(machine.read("opt/cni/bin/loopback").contains(version));
            assert_eq!(machine.mode("opt/cni/bin/loopback"), 0o755);
            let names: Vec<String> = machine.tree_of("opt/cni/bin").into_keys().collect();
            let expected = ["bridge", "flannel", "loopback"];
            assert_eq!(names, expected.map(|name| format!("opt/cni/bin/{name}")));
        }

        let nested = archive(&[("bin/loopback", "third")]);
        machine.add(&publish("nested", &nested)).converge();
        let refused = start_kubelet();
        assert!(!refused.status.success());
        assert!(String::from_utf8_lossy(&refused.stderr).contains("has no plugins"));
        assert!(machine.read("opt/cni/bin/loopback").contains("second"));
    }
}

#[test]
fn swap_on_zram_is_turned_off_unless_the_kubelet_allows_swap() {
    let machine = joined_machine();
    machine.converge();
    let text = machine.read(ZRAM_CONFIG);
    assert!(text.lines().all(|line| line.starts_with('#')), "{text}");

    let [_, mut config_map] = kubeadm_config_maps(CA);
    let settings = config_map["data"]["kubelet"].as_str().unwrap();
    config_map["data"]["kubelet"] = format!("{settings}failSwapOn: false\n").into();
    machine.add(&config_map).converge();
    assert!(!machine.has(ZRAM_CONFIG));
}

#[test]
fn a_node_that_kubeadm_set_up_still_gets_the_mask_and_the_zram_config_of_other_configs() {
    let machine = machine();
    let zram = file(&format!("/{ZRAM_CONFIG}"), "[zram0]\n");
    let mask = json!({"name": "locksmithd.service", "mask": true});
    machine.set(spec(
        json!({"storage": {"files": [zram]}, "systemd": {"units": [mask]}}),
    ));
    let plugins = json!({"source": "https://a/b", "hash": format!("sha256-{}", "ab".repeat(32))});
    let stamps = machine.stamps();
    machine
        .add(&joining(json!({"cniPlugins": plugins})))
        .converge();
    assert_eq!(
        machine.written_since(&stamps),
        ["etc/systemd/system/locksmithd.service", ZRAM_CONFIG]
    );
}

#[test]
fn containerd_labels_containers_only_where_the_oss_own_config_has_it_do_so() {
    for (own_config, labels) in [
        (None, false),
        (Some("# enable_selinux = true\n"), false),
        (Some("[plugins.cri]\n  enable_selinux = true\n"), true),
    ] {
        let machine = joined_machine();
        machine.converge();
        machine.directory("run");
        if let Some(text) = own_config {
            machine.write("usr/share/containerd/config.toml", text);
        }
        let drop_in = "etc/systemd/system/containerd.service.d/50-pilotlight-join.conf";
        assert!(run_step(&machine, drop_in, "containerd").status.success());
        let text = machine.read(drop_in);
        let (_, path) = text.trim().split_once("--config /").unwrap();
        let config: toml::Table = machine.read(path).parse().unwrap();
        let cri = &config["plugins"]["io.containerd.grpc.v1.cri"];
        assert_eq!(cri.get("enable_selinux"), labels.then_some(&true.into()));
        assert_eq!(config["oom_score"], (-999).into());
    }
}

/// Returns what `plan --from` says of the pool when its policy changes from `old` to `new`.
fn plan(old: &Value, new: &Value) -> Value {
    let [before, after] = [machine(), machine()];
    let mut command = pilotlight();
    command.args(["plan", "-o", "json"]);
    command.arg(after.add(new).manifests());
    command.arg("--from").arg(before.add(old).manifests());
    let mut plan: Value = serde_json::from_str(&stdout_of(&mut command)).unwrap();
    plan["pools"].as_array_mut().unwrap().pop().unwrap()
}

#[test]
fn a_plan_between_files_says_what_each_sort_of_machine_then_does() {
    let without = policy(json!({}));
    let containerd = joining(json!({}));
    let crio = joining(json!({"runtime": "crio"}));
    let [other, joined] = [machine(), joined_machine()];
    other.converge();
    joined.converge();

    let added = plan(&without, &containerd);
    assert_eq!(
        added["action"],
        other.add(&containerd).outcome(&[])["action"]
    );
    assert_eq!(added["changes"], json!([]));
    assert!(added["notes"].to_string().contains("only for new machines"));

    let changed = plan(&containerd, &crio);
    assert_eq!(changed["action"], joined.add(&crio).outcome(&[])["action"]);
    assert_eq!(changed["action"], "Reboot");
    assert_eq!(other.add(&crio).outcome(&[])["action"], "None");
    let notes = changed["notes"].to_string();
    assert!(
        notes.contains("on any other, the action is None"),
        "{notes}"
    );

    let removed = plan(&crio, &without);
    assert_eq!(
        removed["action"],
        other.add(&without).outcome(&[])["action"]
    );
    let remedy = "give the PoolPolicy worker a `join`";
    assert!(removed["refusal"].as_str().unwrap().contains(remedy));
    assert!(joined.add(&without).refusal().contains(remedy));
}

#[test]
fn doctor_warns_of_locksmithd_until_something_turns_it_off() {
    let boot =
        json!({"boot": {"kernel": "flatcar_production_pxe.vmlinuz", "installDisk": "/dev/sda"}});
    let unit = |fields| {
        let unit = with(json!({"name": "locksmithd.service"}), fields);
        spec(json!({"systemd": {"units": [unit]}}))
    };
    let settings = |text| files([file("/etc/flatcar/update.conf", text)]);
    let site = machine();
    site.add(&policy(boot.clone()));
    for (config, verdict) in [
        (json!({}), "reboots"),
        (unit(json!({"enabled": false})), "reboots"),
        (unit(json!({"mask": true})), "is off"),
        (settings("REBOOT_STRATEGY=off\n"), "is off"),
        (settings("SERVER=\"disabled\"\n"), "is off"),
        (settings("#REBOOT_STRATEGY=off\n"), "reboots"),
        (settings("REBOOT_STRATEGY=etcd-lock\n"), "reboots"),
    ] {
        let text = site.set(config.clone()).operate(&["doctor"]);
        let expected = format!("locksmithd {verdict}");
        assert!(text.contains(&expected), "{config}\n{text}");
    }
    site.add(&policy(with(
        boot,
        json!({"join": {"apiServer": "https://a"}}),
    )));
    assert!(site.operate(&["doctor"]).contains("locksmithd is off"));
}

#[test]
fn convert_needs_no_copies_of_kubeadms_config_maps_and_prints_none() {
    let copies = tempfile::TempDir::new().unwrap();
    for (number, copy) in kubeadm_config_maps(CA).iter().enumerate() {
        let path = copies.path().join(format!("{number}.json"));
        fs::write(path, copy.to_string()).unwrap();
    }
    let mut convert = pilotlight();
    convert.args(["convert", "--all"]);
    let without_copies = stdout_of(convert.arg(example("kubeadm-fcos/manifests")));
    assert!(without_copies.contains("kind: PoolPolicy"));
    assert_eq!(stdout_of(convert.arg(copies.path())), without_copies);
}
