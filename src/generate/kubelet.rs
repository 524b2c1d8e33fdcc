//! Checks a KubeletConfig, and turns it into settings for the kubelet.
//!
//! A bad setting keeps the kubelet from starting on every node of a pool. So each field that we
//! know is checked here for its type, and against the fields that it must agree with.

use serde_json::{Value, json};

use super::object::{Settings, merge_settings};
use super::{kubelet_keys, tls};
use crate::api::openshift::kubelet_fields;
use crate::document::{DocNode, Report, shown};

pub(super) const STATIC_POD_PATH: &str = "staticPodPath";
pub(super) const SYSTEM_RESERVED: &str = "systemReserved";
/// A field of the `spec`, not of the kubelet. It stays among the settings until objects combine.
pub(super) const AUTO_SIZING: &str = "autoSizingReserved";

/// Fields that may not be set, because a node that differs from its cluster in them does not work.
const CLUSTER_WIDE_FIELDS: [&str; 5] = [
    "cgroupDriver",
    "clusterDNS",
    "clusterDomain",
    "featureGates",
    "failSwapOn",
];

/// Checks an object's `spec`, and returns its settings. `spec_node` supplies the line numbers.
pub(super) fn settings(spec: &Value, spec_node: &DocNode<'_>, report: &mut Report) -> Settings {
    let config_node = spec_node.get("kubeletConfig").unwrap_or(spec_node);
    let mut settings = report.within("kubeletConfig", |report| {
        read_kubelet_config(&spec["kubeletConfig"], config_node, report)
    });
    if let Some(level) = spec.get("logLevel") {
        let logging = Settings::from_iter([("logging".to_owned(), json!({"verbosity": level}))]);
        merge_settings(&mut settings, &logging);
    }
    if let Some(profile) = spec.get("tlsSecurityProfile") {
        let tls = report.within("tlsSecurityProfile", |report| {
            tls::settings(profile, report)
        });
        settings.extend(tls);
    }

    let has_fixed_sizes = settings.contains_key(SYSTEM_RESERVED);
    if let Some(is_automatic) = spec[AUTO_SIZING].as_bool() {
        if is_automatic && has_fixed_sizes {
            let message = "`systemReserved` gives fixed sizes as well";
            report.error(AUTO_SIZING, message, "remove one of the two");
        }
        settings.insert(AUTO_SIZING.to_owned(), is_automatic.into());
    } else if has_fixed_sizes {
        settings.insert(AUTO_SIZING.to_owned(), false.into());
    }
    settings
}

fn read_kubelet_config(config: &Value, node: &DocNode<'_>, report: &mut Report) -> Settings {
    let line_of = |key: &str| node.get(key).map(|member| member.line);
    let mut settings = Settings::new();
    for (key, value) in config.as_object().into_iter().flatten() {
        let first_new_finding = report.findings.len();
        if let Some((name, value)) = read_field(key, value, report) {
            settings.insert(name, value);
        }
        for finding in &mut report.findings[first_new_finding..] {
            finding.line = line_of(key);
        }
    }
    if let Some(reserved_cgroup) = settings.get("systemReservedCgroup")
        && let Some(system_cgroup) = settings.get("systemCgroups")
        && reserved_cgroup != system_cgroup
    {
        let finding = report.error(
            "systemReservedCgroup",
            "this differs from `systemCgroups`",
            "give both the same cgroup",
        );
        finding.line = line_of("systemReservedCgroup");
    }
    for (field, other) in conflicting_fields(&settings) {
        let message = format!(
            "the kubelet does not start unless its `{other}` is consistent with this field"
        );
        let help = format!("set `{other}` here too, so that the two agree");
        let finding = report.warn(field, message, help);
        finding.line = line_of(field);
    }
    settings
}

/// Returns each field that conflicts with another field's value or default, and that other field.
/// These are only warnings, because the node's main configuration may set the other field.
fn conflicting_fields(settings: &Settings) -> Vec<(&'static str, &'static str)> {
    const GC_LOW: &str = "imageGCLowThresholdPercent";
    const GC_HIGH: &str = "imageGCHighThresholdPercent";
    let number = |key: &str| settings.get(key).and_then(Value::as_i64);
    let mut conflicts = Vec::new();

    // The kubelet fixes this default before it reads drop-ins. So the default does not follow the
    // number of parallel pulls, as it would in a single file.
    let pulls_serially = settings.get("serializeImagePulls") != Some(&Value::Bool(false));
    if pulls_serially && number("maxParallelImagePulls").is_some_and(|pulls| pulls > 1) {
        conflicts.push(("maxParallelImagePulls", "serializeImagePulls"));
    }
    // The thresholds are 80 and 85 by default.
    match (number(GC_LOW), number(GC_HIGH)) {
        (low, Some(high)) if high <= low.unwrap_or(80) => conflicts.push((GC_HIGH, GC_LOW)),
        (Some(low), None) if low >= 85 => conflicts.push((GC_LOW, GC_HIGH)),
        _ => {}
    }
    if let Some(Value::Object(signals)) = settings.get("evictionSoft") {
        let grace_periods = settings
            .get("evictionSoftGracePeriod")
            .unwrap_or(&Value::Null);
        if signals
            .keys()
            .any(|signal| grace_periods.get(signal).is_none())
        {
            conflicts.push(("evictionSoft", "evictionSoftGracePeriod"));
        }
    }
    if settings.contains_key("shutdownGracePeriodCriticalPods")
        && !settings.contains_key("shutdownGracePeriod")
    {
        conflicts.push(("shutdownGracePeriodCriticalPods", "shutdownGracePeriod"));
    }
    conflicts
}

/// Checks one key of `kubeletConfig`. Returns the setting's name and value, unless it is left out.
fn read_field(key: &str, written: &Value, report: &mut Report) -> Option<(String, Value)> {
    // The kubelet may read a key in any case, so another case must not get around the checks.
    let known = kubelet_fields::all().find(|(name, _)| name.eq_ignore_ascii_case(key));
    let Some((name, field_type)) = known else {
        kubelet_keys::report_unknown(key, report);
        if key == AUTO_SIZING {
            return None;
        }
        return Some((key.to_owned(), without_unset_values(key, written)?));
    };
    kubelet_keys::check_mapping(name, written, report);
    if name == "apiVersion" || name == "kind" {
        return None;
    }
    let value = without_unset_values(name, written)?;
    if CLUSTER_WIDE_FIELDS.contains(&name) && value == json!([]) {
        return None;
    }
    if let Some(field) = forbidden_field(name, &value) {
        let help = "set it in the kubelet's main configuration";
        report.error(field, "a KubeletConfig may not set this field", help);
        return None;
    }
    let typed = field_type.read(&value);
    let unmet_expectation = match &typed {
        Some(typed) => kubelet_fields::expected(name, typed),
        None => Some(field_type.description()),
    };
    if let Some(expected) = unmet_expectation {
        let help = "correct it; the kubelet would not start";
        let found = match &value {
            // These headers may have credentials.
            _ if name == "staticPodURLHeader" => String::new(),
            Value::String(text) => format!(", and not {}", shown(text)),
            Value::Number(_) | Value::Bool(_) => format!(", and not `{value}`"),
            _ => String::new(),
        };
        report.error(name, format!("expected {expected}{found}"), help);
    }
    Some((name.to_owned(), typed?))
}

/// Returns the path of the field, in or below `name`, that a KubeletConfig may not set.
fn forbidden_field(name: &'static str, value: &Value) -> Option<&'static str> {
    match name {
        _ if CLUSTER_WIDE_FIELDS.contains(&name) => Some(name),
        STATIC_POD_PATH if value != "" => Some(name),
        "memorySwap" if value.get("swapBehavior").is_some() => Some("memorySwap.swapBehavior"),
        _ => None,
    }
}

/// Removes the values that Go writes for fields that nobody set, which would undo a node's own
/// settings. Returns `None` if nothing is left.
///
/// Go omits an unset `false`, `0` or `[]` almost everywhere, so those are taken as intended.
fn without_unset_values(key: &str, value: &Value) -> Option<Value> {
    let is_zero = *value == 0 || *value == "0";
    if is_zero && ["flushFrequency", "verbosity", "infoBufferSize"].contains(&key) {
        return None;
    }
    match value {
        Value::Null => None,
        Value::String(text)
            if text.is_empty() && ![STATIC_POD_PATH, "resolvConf"].contains(&key) =>
        {
            None
        }
        // Keys with dots are eviction signals, for which a grace period of 0s is a real choice.
        Value::String(text) if text == "0s" && !key.contains('.') => None,
        Value::Array(items) => {
            let kept = items
                .iter()
                .filter_map(|item| without_unset_values("", item));
            Some(kept.collect())
        }
        Value::Object(members) => {
            let mut kept = Settings::new();
            for (key, member) in members {
                if let Some(member) = without_unset_values(key, member) {
                    kept.insert(key.clone(), member);
                }
            }
            (!kept.is_empty()).then_some(kept.into())
        }
        // An API server returns 1.0 as 1, and a directory must give the same bytes.
        Value::Number(number)
            if number.is_f64()
                && let Some(float) = number.as_f64()
                && let Ok(whole) = float.to_string().parse::<i64>() =>
        {
            Some(whole.into())
        }
        _ => Some(value.clone()),
    }
}
