//! A ContainerRuntimeConfig, as a drop-in for CRI-O.

use serde_json::{Value, json};

use super::files::{drop_in, file, literal};
use super::object::{Settings, overlay};
use crate::api::core::quantity;
use crate::document::Report;

/// Each with what follows its value. They share one list, so they are kept apart until objects have combined.
const STORAGE_OPTIONS: [(&str, &str); 3] = [
    ("overlay.size", ""),
    ("overlay.imagestore", ""),
    ("overlay.additionallayerstore", ":ref"),
];

pub(super) fn settings(spec: &Value, report: &mut Report) -> Settings {
    let written = &spec["containerRuntimeConfig"];
    report.within("containerRuntimeConfig", |report| {
        let word = |key: &str| {
            written[key]
                .as_str()
                .filter(|word| !word.is_empty())
                .map(Value::from)
        };
        let pids = written["pidsLimit"].as_i64();
        if pids.is_some_and(|pids| pids != 0 && pids < 20) {
            report.error(
                "pidsLimit",
                "the limit is too low",
                "give at least 20, or remove the field for no limit",
            );
        } else if pids == Some(0) {
            report.warn(
                "pidsLimit",
                "runc 1.4 takes 0 for a limit of one process",
                "remove the field for no limit",
            );
        }
        let log_size = size(written, "logSizeMax", report);
        if log_size.is_some_and(|bytes| (1..=8192).contains(&bytes)) {
            report.error(
                "logSizeMax",
                "the size is too small",
                "give more than 8192 bytes, or -1 for no limit",
            );
        }
        let layer_size = size(written, "overlaySize", report);
        if layer_size.is_some_and(i64::is_negative) {
            report.error(
                "overlaySize",
                "the size is negative",
                "give one such as `10Gi`, or remove the field",
            );
        } else if layer_size.is_some_and(|bytes| bytes < 1 << 20) {
            report.warn(
                "overlaySize",
                "this is less than a megabyte",
                "give a unit, as in `10Gi`; `m` is a thousandth",
            );
        }
        let settings = [
            ("log_level", word("logLevel")),
            ("default_runtime", word("defaultRuntime")),
            ("pids_limit", pids.map(Value::from)),
            ("log_size_max", log_size.map(Value::from)),
            (
                "additional_artifact_stores",
                stores(written, "additionalArtifactStores", 10, report),
            ),
            (
                "overlay.size",
                layer_size.map(|bytes| json!([bytes.to_string()])),
            ),
            (
                "overlay.imagestore",
                stores(written, "additionalImageStores", 10, report),
            ),
            (
                "overlay.additionallayerstore",
                stores(written, "additionalLayerStores", 5, report),
            ),
        ];
        settings
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect()
    })
}

/// In bytes. Go writes an unset quantity as 0.
fn size(written: &Value, key: &'static str, report: &mut Report) -> Option<i64> {
    let value = written.get(key)?;
    let bytes = value.as_i64().or_else(|| quantity::parse(value.as_str()?));
    if bytes.is_none() {
        report.error(
            key,
            "this is not a quantity",
            "write a number of bytes, or one such as `50Mi` or `10G`",
        );
    }
    bytes.filter(|bytes| *bytes != 0)
}

fn stores(written: &Value, key: &'static str, most: usize, report: &mut Report) -> Option<Value> {
    let items = written[key].as_array()?;
    let paths: Vec<&str> = items
        .iter()
        .filter_map(|item| item["path"].as_str())
        .collect();
    if !(1..=most).contains(&paths.len()) {
        report.error(
            key,
            "the list is empty or too long",
            format!("give from 1 to {most} stores"),
        );
    }
    report.each(key, &Some(paths.clone()), |report, path| {
        // The storage library splits its options at commas and colons.
        if !path.starts_with('/') || path.contains([',', ':']) || path.contains(char::is_control) {
            report.error(
                "path",
                "CRI-O cannot use this path",
                "give an absolute one, with no `,` or `:`",
            );
        }
    });
    Some(paths.into())
}

pub(super) fn storage<'a>(pool: &str, objects: impl Iterator<Item = &'a Settings>) -> Value {
    let mut runtime = Settings::new();
    objects.for_each(|later| overlay(&mut runtime, later));
    let mut options = Vec::new();
    for (key, ending) in STORAGE_OPTIONS {
        let values = runtime.remove(key).unwrap_or_default();
        let values = values
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        options.extend(values.map(|value| format!("{key}={value}{ending}")));
    }
    runtime.sort_keys();
    let mut text = String::new();
    if !options.is_empty() {
        text += &format!("[crio]\nstorage_option = {}", literal(options.into()));
    }
    if !runtime.is_empty() {
        text += "[crio.runtime]\n";
        text.extend(
            runtime
                .into_iter()
                .map(|(key, value)| format!("{key} = {}", literal(value))),
        );
    }
    if text.is_empty() {
        return json!({});
    }
    json!({"files": [file(&drop_in("/etc/crio/crio.conf.d", pool), 0o644, &text)]})
}
