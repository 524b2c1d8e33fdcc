//! Checks a ContainerRuntimeConfig, and writes its settings as a drop-in for CRI-O.

use serde_json::{Value, json};

use super::files::{drop_in_path, file_entry, literal};
use super::object::{Settings, merge_settings};
use crate::api::core::quantity;
use crate::document::{Report, shown};

/// The settings that become items of CRI-O's `storage_option`, each with the suffix of its values.
/// They stay separate until objects have combined, since one list would replace another.
const STORAGE_OPTIONS: [(&str, &str); 3] = [
    ("overlay.size", ""),
    ("overlay.imagestore", ""),
    ("overlay.additionallayerstore", ":ref"),
];

/// The fields that list stores, each with its setting and the most stores that it may have.
const STORE_LISTS: [(&str, &str, usize); 3] = [
    ("additionalArtifactStores", "additional_artifact_stores", 10),
    ("additionalImageStores", "overlay.imagestore", 10),
    ("additionalLayerStores", "overlay.additionallayerstore", 5),
];

/// Checks an object's `spec`, and returns its settings under CRI-O's names.
pub(super) fn settings(spec: &Value, report: &mut Report) -> Settings {
    report.within("containerRuntimeConfig", |report| {
        read_runtime_config(&spec["containerRuntimeConfig"], report)
    })
}

fn read_runtime_config(config: &Value, report: &mut Report) -> Settings {
    let mut settings = Settings::new();
    for (field, setting) in [
        ("logLevel", "log_level"),
        ("defaultRuntime", "default_runtime"),
    ] {
        if let Some(text) = config[field].as_str()
            && !text.is_empty()
        {
            settings.insert(setting.to_owned(), text.into());
        }
    }
    if let Some(limit) = config["pidsLimit"].as_i64() {
        check_pids_limit(limit, report);
        settings.insert("pids_limit".to_owned(), limit.into());
    }
    if let Some(bytes) = read_size(config, "logSizeMax", report) {
        if (1..=8192).contains(&bytes) {
            let help = "give more than 8192 bytes, or -1 for no limit";
            report.error("logSizeMax", format!("the size {bytes} is too small"), help);
        }
        settings.insert("log_size_max".to_owned(), bytes.into());
    }
    if let Some(bytes) = read_size(config, "overlaySize", report) {
        check_overlay_size(bytes, report);
        settings.insert("overlay.size".to_owned(), json!([bytes.to_string()]));
    }
    for (field, setting, max_count) in STORE_LISTS {
        if let Some(paths) = read_store_paths(config, field, max_count, report) {
            settings.insert(setting.to_owned(), paths.into());
        }
    }
    settings
}

fn check_pids_limit(limit: i64, report: &mut Report) {
    if limit == 0 {
        let message = "runc 1.4 treats 0 as a limit of one process";
        report.warn("pidsLimit", message, "remove the field for no limit");
    } else if limit < 20 {
        let help = "give at least 20, or remove the field for no limit";
        report.error("pidsLimit", format!("the limit {limit} is too low"), help);
    }
}

fn check_overlay_size(bytes: i64, report: &mut Report) {
    if bytes < 0 {
        let help = "give one such as `10Gi`, or remove the field";
        report.error("overlaySize", format!("the size {bytes} is negative"), help);
    } else if bytes < 1 << 20 {
        let help = "give a unit, as in `10Gi`; `m` is a thousandth";
        report.warn("overlaySize", "this is less than a megabyte", help);
    }
}

/// Reads a quantity as bytes. 0 counts as unset, because Go writes an unset quantity that way.
fn read_size(config: &Value, field: &'static str, report: &mut Report) -> Option<i64> {
    let value = config.get(field)?;
    let bytes = match value.as_str() {
        Some(text) => quantity::parse(text),
        None => value.as_i64(),
    };
    if bytes.is_none() {
        let help = "write a number of bytes, or one such as `50Mi` or `10G`";
        let written = value.as_str().map_or(value.to_string(), str::to_owned);
        report.error(
            field,
            format!("{} is not a quantity", shown(&written)),
            help,
        );
    }
    bytes.filter(|bytes| *bytes != 0)
}

fn read_store_paths<'a>(
    config: &'a Value,
    field: &'static str,
    max_count: usize,
    report: &mut Report,
) -> Option<Vec<&'a str>> {
    let stores = config[field].as_array()?;
    let paths: Vec<&str> = stores
        .iter()
        .filter_map(|store| store["path"].as_str())
        .collect();
    if !(1..=max_count).contains(&paths.len()) {
        let help = format!("give from 1 to {max_count} stores");
        report.error(field, "the list is empty or too long", help);
    }
    report.each(field, &Some(paths.clone()), |report, path| {
        // The storage library splits its options at commas and colons.
        if !path.starts_with('/') || path.contains([',', ':']) || path.contains(char::is_control) {
            let help = "give an absolute one, with no `,` or `:`";
            report.error(
                "path",
                format!("CRI-O cannot use {} as a path", shown(path)),
                help,
            );
        }
    });
    Some(paths)
}

/// Combines the settings of a pool's objects, and returns Ignition's `storage` with the drop-in.
pub(super) fn storage<'a>(pool: &str, objects: impl Iterator<Item = &'a Settings>) -> Value {
    let mut settings = Settings::new();
    for later in objects {
        merge_settings(&mut settings, later);
    }
    let storage_options = take_storage_options(&mut settings);
    settings.sort_keys();

    let mut toml = String::new();
    if !storage_options.is_empty() {
        toml += &format!(
            "[crio]\nstorage_option = {}",
            literal(storage_options.into())
        );
    }
    if !settings.is_empty() {
        toml += "[crio.runtime]\n";
        for (key, value) in settings {
            toml += &format!("{key} = {}", literal(value));
        }
    }
    if toml.is_empty() {
        return json!({});
    }
    let path = drop_in_path("/etc/crio/crio.conf.d", pool);
    json!({"files": [file_entry(&path, 0o644, &toml)]})
}

/// Removes the [`STORAGE_OPTIONS`] from the settings, and returns them as `key=value` items.
fn take_storage_options(settings: &mut Settings) -> Vec<String> {
    let mut options = Vec::new();
    for (key, suffix) in STORAGE_OPTIONS {
        let Some(Value::Array(values)) = settings.remove(key) else {
            continue;
        };
        for value in values.iter().filter_map(Value::as_str) {
            options.push(format!("{key}={value}{suffix}"));
        }
    }
    options
}
