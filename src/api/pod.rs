//! Pods and their disruption budgets, as far as a drain is concerned.

use serde::Deserialize;
use serde_json::Value;

use super::install;
use super::selector::LabelSelector;
use crate::document::Report;
use crate::model::{Labels, Selector};
use crate::rollout::drain::Pod;

pub(crate) fn read(pod: &Value) -> Pod {
    let metadata = &pod["metadata"];
    let [namespace, name, uid] =
        ["namespace", "name", "uid"].map(|key| metadata[key].as_str().unwrap_or_default().to_owned());
    let label = |key: &str, value: &str| metadata["labels"][key] == value;
    let is_ours = label(install::LABEL.0, install::LABEL.1) && label(install::COMPONENT, "controller");
    let is_lites = label("app.kubernetes.io/name", "machine-config") && label("control-plane", "controller-manager");
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    Pod {
        is_mirror: metadata["annotations"]["kubernetes.io/config.mirror"].is_string(),
        is_of_daemon_set: owners.any(|owner| owner["kind"] == "DaemonSet" && owner["controller"] == true),
        has_finished: matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")),
        is_terminating: !metadata["deletionTimestamp"].is_null(),
        is_controller: is_ours || is_lites,
        namespace,
        name,
        uid,
    }
}

/// A PodDisruptionBudget that allows no disruption now.
pub(crate) struct SpentBudget {
    pub namespace: String,
    pub name: String,
    pods: Selector,
    lets_unready_pods_go: bool,
}

impl SpentBudget {
    pub fn of(budget: &Value) -> Option<Self> {
        let (spec, count) = (&budget["spec"], |key: &str| budget["status"][key].as_i64().unwrap_or(0));
        let is_whole = count("desiredHealthy") > 0 && count("currentHealthy") >= count("desiredHealthy");
        Some(Self {
            namespace: budget["metadata"]["namespace"].as_str()?.to_owned(),
            name: budget["metadata"]["name"].as_str()?.to_owned(),
            pods: LabelSelector::deserialize(&spec["selector"]).ok()?.to_model(&mut Report::default()),
            lets_unready_pods_go: is_whole || spec["unhealthyPodEvictionPolicy"] == "AlwaysAllow",
        })
        .filter(|_| count("disruptionsAllowed") <= 0)
    }

    /// As the API server judges the eviction of a pod in the budget's namespace.
    pub fn holds(&self, pod: &Value) -> bool {
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        let is_ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        !matches!(pod["status"]["phase"].as_str(), Some("Pending" | "Succeeded" | "Failed"))
            && (is_ready || !self.lets_unready_pods_go)
            && self.pods.matches(&Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default())
    }
}
