//! Reports the unknown keys in a KubeletConfig's `kubeletConfig`.
//!
//! A newer kubelet has fields that are not known here, so an unknown key is passed on with a
//! warning. A key that is misspelt or misplaced is an error.

use serde_json::Value;

use crate::api::openshift::kubelet_fields;
use crate::document::{Report, nearest, quoted};

/// The fields of a KubeletConfig's `spec`. `logLevel` is left out: published manifests have it
/// inside `kubeletConfig`, and ignoring it there changes only the log.
const SPEC_FIELDS: [&str; 4] = [
    "autoSizingReserved",
    "kubeletConfig",
    "machineConfigPoolSelector",
    "tlsSecurityProfile",
];

/// Reports a key that is not a field of the kubelet's configuration.
pub(super) fn report_unknown(key: &str, report: &mut Report) {
    if let Some(help) = correction(key) {
        report_mistake(key, help, report);
        return;
    }
    // Any other key may be a stray line of text, which could be a secret.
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
    let message = format!("{shown} is unknown, and is passed on unchecked");
    report.warn("", message, help);
}

/// Reports the misspelt and misplaced keys inside a field, such as `authentication.webhook`.
pub(super) fn check_mapping(path: &str, value: &Value, report: &mut Report) {
    let known = kubelet_fields::allowed_keys(path);
    if known.is_empty() {
        return;
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        let key = key.as_str();
        if known.contains(&key) {
            check_mapping(&format!("{path}.{key}"), member, report);
        } else if let Some(similar) = nearest(key, known.iter().copied()) {
            let help = format!("did you mean `{similar}`, in `{path}`?");
            report_mistake(key, help, report);
        } else if kubelet_fields::names().contains(&key) || SPEC_FIELDS.contains(&key) {
            let help = format!("it does not belong under `{path}`; check its indentation");
            report_mistake(key, help, report);
        }
    }
}

/// Returns how to correct the key, if it seems to be a real field that is misspelt or misplaced.
fn correction(key: &str) -> Option<String> {
    if let Some(field) = nearest(key, SPEC_FIELDS) {
        return Some(format!(
            "`{field}` belongs under `spec`; check its indentation"
        ));
    }
    if let Some(field) = nearest(key, kubelet_fields::names()) {
        return Some(format!("did you mean `{field}`?"));
    }
    let parent = kubelet_fields::names()
        .into_iter()
        .find(|field| kubelet_fields::allowed_keys(field).contains(&key))?;
    Some(format!(
        "it belongs under `{parent}`; check its indentation"
    ))
}

fn report_mistake(key: &str, help: String, report: &mut Report) {
    let finding = report.strict("", format!("unknown key {}", quoted(key)), help);
    finding.is_unknown_key = true;
}
