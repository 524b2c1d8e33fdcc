//! Unknown keys in `kubeletConfig`.
//!
//! A newer kubelet has fields that are not known here, so an unknown key is passed on with a warning.
//! A key that is misspelt or misplaced is an error.

use serde_json::Value;

use crate::api::openshift::kubelet_fields;
use crate::document::{Level, Report, nearest, quoted};

/// The fields of a KubeletConfig's `spec`. `logLevel` is not among them: published manifests have it inside
/// `kubeletConfig`, and ignoring it there changes only the log.
const SPEC_FIELDS: [&str; 4] = [
    "autoSizingReserved",
    "kubeletConfig",
    "machineConfigPoolSelector",
    "tlsSecurityProfile",
];

/// Reports a key that is not a field of the kubelet's configuration.
pub(super) fn report_unknown(key: &str, report: &mut Report) {
    if let Some(field) = nearest(key, SPEC_FIELDS) {
        refuse(
            key,
            format!("`{field}` belongs under `spec`; check its indentation"),
            report,
        );
    } else if let Some(field) = nearest(key, kubelet_fields::names()) {
        refuse(key, format!("did you mean `{field}`?"), report);
    } else if let Some(mapping) = mapping_that_has(key) {
        refuse(
            key,
            format!("it belongs under `{mapping}`; check its indentation"),
            report,
        );
    } else {
        let is_word = key.len() <= 48 && key.chars().all(|c| c.is_ascii_alphanumeric());
        let shown = if is_word {
            quoted(key)
        } else {
            "a key".to_owned()
        };
        let help = if key == "logLevel" {
            "move it up, into `spec`"
        } else {
            "check that your kubelet has it"
        };
        report.warn(
            "",
            format!("{shown} is unknown, and is passed on unchecked"),
            help,
        );
    }
}

/// Reports the misspelt and misplaced keys inside the field at `path`, such as `authentication.webhook`.
pub(super) fn check_mapping(path: &str, value: &Value, report: &mut Report) {
    let known = kubelet_fields::keys_of(path);
    if known.is_empty() {
        return;
    }
    for (key, inner) in value.as_object().into_iter().flatten() {
        if known.contains(&key.as_str()) {
            check_mapping(&format!("{path}.{key}"), inner, report);
        } else if let Some(near) = nearest(key, known.iter().copied()) {
            refuse(key, format!("did you mean `{near}`, in `{path}`?"), report);
        } else if kubelet_fields::names().contains(&key.as_str())
            || SPEC_FIELDS.contains(&key.as_str())
        {
            refuse(
                key,
                format!("it does not belong under `{path}`; check its indentation"),
                report,
            );
        }
    }
}

fn mapping_that_has(key: &str) -> Option<&'static str> {
    kubelet_fields::names()
        .into_iter()
        .find(|mapping| kubelet_fields::keys_of(mapping).contains(&key))
}

fn refuse(key: &str, help: String, report: &mut Report) {
    report
        .add(
            Level::Strict,
            "",
            format!("unknown key {}", quoted(key)),
            help,
        )
        .is_unknown_key = true;
}
