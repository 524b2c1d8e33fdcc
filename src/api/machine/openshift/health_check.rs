//! Reads a MachineHealthCheck, and writes its status.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::machine::status::{Conditions, Update, find_condition};
use crate::api::machine::{PAUSED, non_empty, object_version, read_selector};
use crate::lifecycle::machines::report::{CheckReport, Restriction};
use crate::lifecycle::machines::task::Event;
use crate::lifecycle::machines::world::{
    HealthCheck, HealthRules, MaxUnhealthy, Partition, Remedy, UnhealthyCondition,
};
use crate::model::Selector;

const STRATEGY: &str = "machine.openshift.io/remediation-strategy";
const POWER_CYCLE_STRATEGY: &str = "external-baremetal";
/// A template of this kind asks Metal3 for a reboot.
const POWER_CYCLE_TEMPLATE: &str = "Metal3RemediationTemplate";
const DEFAULT_STARTUP_TIMEOUT: &str = "10m";

const ALLOWED: &str = "RemediationAllowed";
/// This condition appears with the first suspected partition. Its time says when that ended.
const MOST_READY: &str = "MostNodesReady";

pub(crate) fn read_check(object: &DynamicObject) -> HealthCheck {
    let selector = read_selector("spec.selector", &object.data["spec"]["selector"]);
    let partition = match find_condition(&object.data["status"], MOST_READY) {
        None => Partition::NeverSeen,
        Some(condition) => match Timestamp::deserialize(&condition["lastTransitionTime"]) {
            Ok(ended) if condition["status"] == "True" => Partition::Ended(ended),
            _ => Partition::Suspected,
        },
    };
    HealthCheck {
        object: object_version(&object.metadata),
        is_paused: object.annotations().contains_key(PAUSED),
        rules: selector.clone().and_then(|_| read_rules(object)),
        selector: selector.unwrap_or(Selector::Nothing),
        partition,
    }
}

fn read_rules(object: &DynamicObject) -> Result<HealthRules, String> {
    let spec = &object.data["spec"];
    let mut conditions = Vec::new();
    for condition in spec["unhealthyConditions"].as_array().into_iter().flatten() {
        let field = |name: &str| {
            let missing = || format!("one of spec.unhealthyConditions has no {name}");
            non_empty(&condition[name]).ok_or_else(missing)
        };
        conditions.push(UnhealthyCondition {
            kind: field("type")?.to_owned(),
            status: field("status")?.to_owned(),
            timeout: read_duration("spec.unhealthyConditions", field("timeout")?)?,
        });
    }
    let startup_timeout = non_empty(&spec["nodeStartupTimeout"]);
    let startup_timeout = startup_timeout.unwrap_or(DEFAULT_STARTUP_TIMEOUT);
    let startup_timeout = read_duration("spec.nodeStartupTimeout", startup_timeout)?;
    Ok(HealthRules {
        conditions,
        max_unhealthy: read_max_unhealthy(&spec["maxUnhealthy"])?,
        startup_timeout: Some(startup_timeout).filter(|timeout| !timeout.is_zero()),
        remedy: read_remedy(object)?,
    })
}

/// A remedy that is not known must not turn into a replacement, which costs more.
fn read_remedy(object: &DynamicObject) -> Result<Remedy, String> {
    let template = non_empty(&object.data["spec"]["remediationTemplate"]["kind"]);
    let strategy = object.annotations().get(STRATEGY).map(String::as_str);
    match (template, strategy) {
        (Some(POWER_CYCLE_TEMPLATE), _) | (None, Some(POWER_CYCLE_STRATEGY)) => {
            Ok(Remedy::PowerCycle)
        }
        (None, None) => Ok(Remedy::Replacement),
        (Some(kind), _) => Err(format!(
            "spec.remediationTemplate: the kind {kind} is not supported; remove it, and for a \
             power cycle set the annotation {STRATEGY}: {POWER_CYCLE_STRATEGY}"
        )),
        (None, Some(_)) => Err(format!(
            "the annotation {STRATEGY} can only be {POWER_CYCLE_STRATEGY}"
        )),
    }
}

fn read_duration(field: &str, text: &str) -> Result<SignedDuration, String> {
    if text == "0" {
        return Ok(SignedDuration::ZERO);
    }
    let duration = text.parse::<SignedDuration>().ok();
    let duration = duration.filter(|duration| !duration.is_negative());
    duration.ok_or_else(|| format!("{field}: {text:?} is no time such as 300s, 1.5h or 2h45m"))
}

fn read_max_unhealthy(value: &Value) -> Result<MaxUnhealthy, String> {
    let limit = match value {
        Value::Null => Some(MaxUnhealthy::Percent(100)),
        Value::String(text) => match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().map(MaxUnhealthy::Percent),
            None => text.parse().ok().map(MaxUnhealthy::Count),
        },
        number => usize::deserialize(number).ok().map(MaxUnhealthy::Count),
    };
    limit.ok_or_else(|| format!("spec.maxUnhealthy: {value} is no count, and no percentage"))
}

/// Returns the write that makes the stored object show the report.
pub(crate) fn check_update(
    stored: &DynamicObject,
    report: &CheckReport,
    now: Timestamp,
) -> Option<Update> {
    let stored = &stored.data["status"];
    let restriction = report
        .restriction
        .as_ref()
        .map(|restriction| match restriction {
            Restriction::InvalidSpec(message) => ("InvalidConfiguration", message.as_str()),
            Restriction::TooManyUnhealthy(message) => ("TooManyUnhealthy", message.as_str()),
        });
    let mut conditions = Conditions::of(stored, now);
    conditions.set_unless(ALLOWED, restriction);
    if report.suspects_partition || find_condition(stored, MOST_READY).is_some() {
        let problem = ("NetworkPartitionSuspected", "most nodes are not Ready");
        conditions.set_unless(MOST_READY, report.suspects_partition.then_some(problem));
    }
    let status = json!({
        "expectedMachines": report.expected,
        "currentHealthy": report.healthy,
        "remediationsAllowed": report.repairs_allowed,
        "conditions": conditions.into_json(),
    });
    let mut update = Update::of_status(status, stored)?;
    let was_allowed = find_condition(stored, ALLOWED).is_none_or(|was| was["status"] == "True");
    if was_allowed && let Some((_, message)) = restriction {
        update.event = Some(Event::warning("RemediationRestricted", message.to_owned()));
    }
    Some(update)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_go_writes_them() {
        for (text, seconds) in [
            ("0", 0),
            ("0s", 0),
            ("300s", 300),
            ("1.5h", 5400),
            ("2h45m", 9900),
        ] {
            assert_eq!(read_duration("", text).unwrap().as_secs(), seconds);
        }
        for text in ["5", "-5m", "five"] {
            assert!(read_duration("", text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_limit_is_a_count_or_a_percentage() {
        let read = |value| read_max_unhealthy(&value).ok();
        assert_eq!(read(json!(3)), Some(MaxUnhealthy::Count(3)));
        assert_eq!(read(json!("3")), Some(MaxUnhealthy::Count(3)));
        assert_eq!(read(json!("40%")), Some(MaxUnhealthy::Percent(40)));
        assert_eq!(read(json!(-1)), None);
        assert_eq!(read(json!("half")), None);
    }
}
