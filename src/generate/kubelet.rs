//! A KubeletConfig, as drop-ins for the kubelet and its unit.

use serde_json::{Value, json};

use super::files::{drop_in, file, literal};
use super::object::{Settings, overlay};
use super::{kubelet_keys, tls};
use crate::api::dialect::BUILT_IN_POOLS;
use crate::api::openshift::kubelet_fields;
use crate::document::{Node, Report};

pub(super) const STATIC_PODS: &str = "staticPodPath";
const RESERVED: &str = "systemReserved";
/// Kept among the settings until objects have combined. The kubelet has no such field.
const AUTO_SIZING: &str = "autoSizingReserved";

const DIRECTORY: &str = "/etc/kubernetes/kubelet.conf.d";
const SCRIPT: &str = "/etc/kubernetes/pilotlight-auto-size.sh";
/// Reached through a link, so that no stale sizes stay in force when the link's config is removed.
const SIZES: &str = "/run/pilotlight-auto-size.conf";

/// A node that differs from its cluster in these does not work.
const REFUSED: [&str; 5] = [
    "cgroupDriver",
    "clusterDNS",
    "clusterDomain",
    "featureGates",
    "failSwapOn",
];

pub(super) fn settings(spec: &Value, node: &Node<'_>, report: &mut Report) -> Settings {
    let node = node.get("kubeletConfig").unwrap_or(node);
    let mut settings = report.within("kubeletConfig", |report| {
        configuration(&spec["kubeletConfig"], node, report)
    });
    if let Some(level) = spec.get("logLevel") {
        overlay(
            &mut settings,
            &Settings::from_iter([("logging".to_owned(), json!({"verbosity": level}))]),
        );
    }
    report.field(
        "tlsSecurityProfile",
        &spec.get("tlsSecurityProfile"),
        |report, profile| {
            settings.extend(tls::settings(profile, report));
        },
    );
    let is_automatic = spec[AUTO_SIZING].as_bool();
    let is_fixed = settings.contains_key(RESERVED);
    if is_automatic == Some(true) && is_fixed {
        report.error(
            AUTO_SIZING,
            "`systemReserved` gives fixed sizes as well",
            "remove one of the two",
        );
    }
    settings.extend(
        is_automatic
            .or(is_fixed.then_some(false))
            .map(|is_on| (AUTO_SIZING.to_owned(), is_on.into())),
    );
    settings
}

fn configuration(written: &Value, node: &Node<'_>, report: &mut Report) -> Settings {
    let mut settings = Settings::new();
    for (key, value) in written.as_object().into_iter().flatten() {
        let first = report.findings.len();
        settings.extend(field(key, value, report));
        let line = node.get(key).map(|member| member.line);
        report.findings[first..]
            .iter_mut()
            .for_each(|finding| finding.line = line);
    }
    let cgroups = settings
        .get("systemReservedCgroup")
        .zip(settings.get("systemCgroups"));
    if cgroups.is_some_and(|(reserved, system)| reserved != system) {
        report
            .error(
                "systemReservedCgroup",
                "this differs from `systemCgroups`",
                "give both the same cgroup",
            )
            .line = node.get("systemReservedCgroup").map(|member| member.line);
    }
    for (field, other) in unmatched(&settings) {
        let message = format!("the kubelet does not start unless its `{other}` goes with this");
        report
            .warn(
                field,
                message,
                format!("set `{other}` here too, so that the two agree"),
            )
            .line = node.get(field).map(|member| member.line);
    }
    settings
}

/// Fields that clash with another, as that is given here or by default. The node's own file may have set it.
fn unmatched(settings: &Settings) -> impl Iterator<Item = (&'static str, &'static str)> {
    let number = |key: &str| settings.get(key).and_then(Value::as_i64);
    let low = "imageGCLowThresholdPercent";
    let high = "imageGCHighThresholdPercent";
    let mut soft = settings
        .get("evictionSoft")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let has_grace = |signal: &str| {
        settings
            .get("evictionSoftGracePeriod")
            .is_some_and(|all| all.get(signal).is_some())
    };
    // The default is fixed before drop-ins are read, so it does not follow the number as it would in one file.
    let is_serial = settings.get("serializeImagePulls") != Some(&Value::Bool(false));
    let rules = [
        (
            "maxParallelImagePulls",
            "serializeImagePulls",
            is_serial && number("maxParallelImagePulls") > Some(1),
        ),
        (
            high,
            low,
            number(high).is_some_and(|high| high <= number(low).unwrap_or(80)),
        ),
        (low, high, number(high).is_none() && number(low) >= Some(85)),
        (
            "evictionSoft",
            "evictionSoftGracePeriod",
            soft.any(|(signal, _)| !has_grace(signal)),
        ),
        (
            "shutdownGracePeriodCriticalPods",
            "shutdownGracePeriod",
            !settings.contains_key("shutdownGracePeriod"),
        ),
    ];
    rules
        .into_iter()
        .filter(|(field, _, clashes)| *clashes && settings.contains_key(*field))
        .map(|(field, other, _)| (field, other))
}

fn field(key: &str, written: &Value, report: &mut Report) -> Option<(String, Value)> {
    // The kubelet may read a key in any case, so another case is no way around the checks.
    let Some((name, its_type)) =
        kubelet_fields::all().find(|(name, _)| name.eq_ignore_ascii_case(key))
    else {
        kubelet_keys::report_unknown(key, report);
        if key == AUTO_SIZING {
            return None;
        }
        return Some((key.to_owned(), meant(key, written)?));
    };
    kubelet_keys::check_mapping(name, written, report);
    let value = meant(name, written).filter(|_| !["apiVersion", "kind"].contains(&name))?;
    let refused = match name {
        _ if REFUSED.contains(&name) && value != json!([]) => Some(name),
        _ if REFUSED.contains(&name) => return None,
        STATIC_PODS if value != "" => Some(name),
        "memorySwap" if value.get("swapBehavior").is_some() => Some("memorySwap.swapBehavior"),
        _ => None,
    };
    if let Some(field) = refused {
        report.error(
            field,
            "a KubeletConfig may not set this field",
            "set it in the kubelet's main configuration",
        );
        return None;
    }
    let typed = its_type.read(&value);
    if let Some(expected) = typed.as_ref().map_or(Some(its_type.description()), |it| {
        kubelet_fields::expected(name, it)
    }) {
        report.error(
            name,
            format!("expected {expected}"),
            "correct it; the kubelet would not start",
        );
    }
    Some((name.to_owned(), typed?))
}

/// Without what Go writes for fields that nobody set, which would undo the node's own settings.
/// It leaves out an unset `false`, `0` or `[]` almost everywhere, so those are meant.
fn meant(key: &str, value: &Value) -> Option<Value> {
    let is_zero = *value == 0 || *value == "0";
    match value {
        Value::Null => None,
        _ if is_zero && ["flushFrequency", "verbosity", "infoBufferSize"].contains(&key) => None,
        Value::String(text) if text.is_empty() => [STATIC_PODS, "resolvConf"]
            .contains(&key)
            .then(|| value.clone()),
        // The keys with dots are eviction signals, where a grace period of none is a choice.
        Value::String(text) if text == "0s" && !key.contains('.') => None,
        Value::Array(items) => Some(items.iter().filter_map(|item| meant("", item)).collect()),
        Value::Object(members) => {
            let kept: Settings = members
                .iter()
                .filter_map(|(key, it)| Some((key.clone(), meant(key, it)?)))
                .collect();
            (!kept.is_empty()).then_some(kept.into())
        }
        // An API server returns 1.0 as 1.
        Value::Number(number) if number.is_f64() => {
            let whole = number
                .as_f64()
                .and_then(|number| number.to_string().parse::<i64>().ok());
            Some(whole.map_or_else(|| value.clone(), Value::from))
        }
        _ => Some(value.clone()),
    }
}

pub(super) fn storage<'a>(pool: &str, objects: impl Iterator<Item = &'a Settings>) -> Value {
    let mut settings = Settings::new();
    for later in objects {
        if later.get(AUTO_SIZING) == Some(&Value::Bool(true)) {
            settings.remove(RESERVED);
        }
        overlay(&mut settings, later);
    }
    let mut files = Vec::new();
    let mut links = Vec::new();
    let mut unit = String::new();
    // A `--v` flag beats the configuration, and OpenShift's unit makes one from this variable.
    if let Some(level) = settings
        .get("logging")
        .and_then(|logging| logging["verbosity"].as_u64())
    {
        unit += &format!("Environment=KUBELET_LOG_LEVEL={level}\n");
    }
    match settings
        .remove(AUTO_SIZING)
        .and_then(|is_on| is_on.as_bool())
    {
        Some(true) => {
            unit += &format!("ExecStartPre=/bin/sh {SCRIPT} {SIZES}\n");
            files.push(file(SCRIPT, 0o644, include_str!("auto-size.sh")));
            // After the fixed sizes of `worker`, and before those of a pool that builds on it.
            let path = format!("{DIRECTORY}/55-pilotlight-auto-size.conf");
            links.push(json!({"path": path, "target": SIZES, "overwrite": true}));
        }
        // The pool may have the script from `worker`, and a config cannot take a file away.
        Some(false) if !BUILT_IN_POOLS.contains(&pool) => {
            unit += "Environment=PILOTLIGHT_AUTO_SIZE=false\n"
        }
        _ => {}
    }
    if !unit.is_empty() {
        files.push(file(
            &drop_in("/etc/systemd/system/kubelet.service.d", pool),
            0o644,
            &format!("[Service]\n{unit}"),
        ));
    }
    if !settings.is_empty() {
        settings.insert(
            "apiVersion".to_owned(),
            "kubelet.config.k8s.io/v1beta1".into(),
        );
        settings.insert("kind".to_owned(), "KubeletConfiguration".into());
        files.push(file(
            &drop_in(DIRECTORY, pool),
            0o600,
            &literal(settings.into()),
        ));
    }
    let lists = [("files", files), ("links", links)];
    lists
        .into_iter()
        .filter(|(_, entries)| !entries.is_empty())
        .collect()
}
