//! Writes the settings of a pool's KubeletConfigs as drop-ins for the kubelet and for its unit.
//!
//! With `autoSizingReserved`, a script works out the reserved memory and CPU each time the kubelet
//! starts, and writes them as one more drop-in.

use serde_json::{Map, Value, json};

use super::files::{drop_in_path, file_entry, literal};
use super::kubelet::{AUTO_SIZING, SYSTEM_RESERVED};
use super::object::{Settings, merge_settings};
use crate::api::dialect::BUILT_IN_POOLS;

const CONFIG_DIRECTORY: &str = "/etc/kubernetes/kubelet.conf.d";
const UNIT_DIRECTORY: &str = "/etc/systemd/system/kubelet.service.d";
const SIZING_SCRIPT: &str = "/etc/kubernetes/pilotlight-auto-size.sh";
/// The script's output. The kubelet reaches it through a link, so that no stale sizes stay in force
/// when the config that has the link is removed.
const SIZING_OUTPUT: &str = "/run/pilotlight-auto-size.conf";

/// Combines the settings of a pool's objects, and returns Ignition's `storage` with the drop-ins.
pub(super) fn storage<'a>(pool: &str, objects: impl Iterator<Item = &'a Settings>) -> Value {
    let mut settings = combine(objects);
    let mut files = Vec::new();
    let mut links = Vec::new();
    let mut unit_lines = String::new();

    // A `--v` flag overrides the configuration, and OpenShift's unit makes one from this variable.
    let log_level = settings
        .get("logging")
        .and_then(|logging| logging["verbosity"].as_u64());
    if let Some(level) = log_level {
        unit_lines += &format!("Environment=KUBELET_LOG_LEVEL={level}\n");
    }
    match settings.remove(AUTO_SIZING) {
        Some(Value::Bool(true)) => {
            unit_lines += &format!("ExecStartPre=/bin/sh {SIZING_SCRIPT} {SIZING_OUTPUT}\n");
            files.push(file_entry(
                SIZING_SCRIPT,
                0o644,
                include_str!("auto-size.sh"),
            ));
            // 55 sorts after the fixed sizes of `worker`, and before those of a custom pool.
            let path = format!("{CONFIG_DIRECTORY}/55-pilotlight-auto-size.conf");
            links.push(json!({"path": path, "target": SIZING_OUTPUT, "overwrite": true}));
        }
        // A custom pool may inherit the script from `worker`, and a config cannot remove a file.
        Some(Value::Bool(false)) if !BUILT_IN_POOLS.contains(&pool) => {
            unit_lines += "Environment=PILOTLIGHT_AUTO_SIZE=false\n";
        }
        _ => {}
    }
    if !unit_lines.is_empty() {
        let path = drop_in_path(UNIT_DIRECTORY, pool);
        files.push(file_entry(
            &path,
            0o644,
            &format!("[Service]\n{unit_lines}"),
        ));
    }
    if !settings.is_empty() {
        files.push(config_drop_in(pool, settings));
    }

    let mut storage = Map::new();
    if !files.is_empty() {
        storage.insert("files".to_owned(), files.into());
    }
    if !links.is_empty() {
        storage.insert("links".to_owned(), links.into());
    }
    storage.into()
}

/// Merges the objects' settings in order. Turning automatic sizing on drops earlier fixed sizes.
fn combine<'a>(objects: impl Iterator<Item = &'a Settings>) -> Settings {
    let mut settings = Settings::new();
    for later in objects {
        if later.get(AUTO_SIZING) == Some(&Value::Bool(true)) {
            settings.remove(SYSTEM_RESERVED);
        }
        merge_settings(&mut settings, later);
    }
    settings
}

fn config_drop_in(pool: &str, settings: Settings) -> Value {
    let mut config = Value::Object(settings);
    config["apiVersion"] = json!("kubelet.config.k8s.io/v1beta1");
    config["kind"] = json!("KubeletConfiguration");
    let path = drop_in_path(CONFIG_DIRECTORY, pool);
    file_entry(&path, 0o600, &literal(config))
}
