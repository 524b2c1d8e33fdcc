//! Pods and their disruption budgets, as far as a drain is concerned.

use serde::Deserialize;
use serde_json::Value;

use super::selector::LabelSelector;
use crate::document::Report;
use crate::install;
use crate::model::{Labels, Selector};
use crate::rollout::drain::{DrainBlocker, Pod};

pub(crate) fn read(pod: &Value) -> Pod {
    let metadata = &pod["metadata"];
    let [namespace, name, uid] = ["namespace", "name", "uid"]
        .map(|key| metadata[key].as_str().unwrap_or_default().to_owned());
    let label = |key: &str, value: &str| metadata["labels"][key] == value;
    let is_ours =
        label(install::LABEL.0, install::LABEL.1) && label(install::COMPONENT, "controller");
    let is_lites = label("app.kubernetes.io/name", "machine-config")
        && label("control-plane", "controller-manager");
    let owner = metadata["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|owner| owner["controller"] == true);
    Pod {
        family: owner
            .and_then(|owner| owner["uid"].as_str())
            .map_or_else(|| format!("{namespace}/{name}"), str::to_owned),
        is_mirror: metadata["annotations"]["kubernetes.io/config.mirror"].is_string(),
        is_of_daemon_set: owner.is_some_and(|owner| owner["kind"] == "DaemonSet"),
        has_finished: matches!(
            pod["status"]["phase"].as_str(),
            Some("Succeeded" | "Failed")
        ),
        is_terminating: !metadata["deletionTimestamp"].is_null(),
        is_controller: is_ours || is_lites,
        namespace,
        name,
        uid,
    }
}

/// A PodDisruptionBudget.
pub(crate) struct Budget {
    pub namespace: String,
    name: String,
    pub is_spent: bool,
    pods: Selector,
    lets_unready_pods_go: bool,
}

impl Budget {
    pub fn of(budget: &Value) -> Option<Self> {
        let spec = &budget["spec"];
        let count = |key: &str| budget["status"][key].as_i64().unwrap_or(0);
        let is_whole =
            count("desiredHealthy") > 0 && count("currentHealthy") >= count("desiredHealthy");
        Some(Self {
            namespace: budget["metadata"]["namespace"].as_str()?.to_owned(),
            name: budget["metadata"]["name"].as_str()?.to_owned(),
            is_spent: count("disruptionsAllowed") <= 0,
            pods: LabelSelector::deserialize(&spec["selector"])
                .ok()?
                .to_model(&mut Report::default()),
            lets_unready_pods_go: is_whole || spec["unhealthyPodEvictionPolicy"] == "AlwaysAllow",
        })
    }
}

/// As the API server judges the eviction of a pod, by the budgets of its namespace.
pub(crate) fn obstacle(object: &Value, budgets: &[Budget]) -> Option<DrainBlocker> {
    if matches!(
        object["status"]["phase"].as_str(),
        Some("Pending" | "Succeeded" | "Failed")
    ) {
        return None;
    }
    let pod = read(object);
    let labels = Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    let is_ready =
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    match Vec::from_iter(budgets.iter().filter(|budget| budget.pods.matches(&labels)))[..] {
        [] => None,
        [only] => (only.is_spent && (is_ready || !only.lets_unready_pods_go)).then(|| {
            DrainBlocker::Budget {
                pod: pod.to_string(),
                namespace: pod.namespace,
                budget: only.name.clone(),
            }
        }),
        [first, second, ..] => {
            let reason = format!(
                "it is under two disruption budgets, {} and {}",
                first.name, second.name
            );
            Some(DrainBlocker::Refusal {
                pod: pod.to_string(),
                reason,
            })
        }
    }
}
