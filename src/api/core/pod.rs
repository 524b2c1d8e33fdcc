//! Pods and their disruption budgets, as far as a drain is concerned.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{Metadata, NamespaceResourceScope, Resource};
use serde::Deserialize;
use serde_json::json;

use super::labels::{APP_KEY, APP_NAME, COMPONENT_KEY};
use super::selector::LabelSelector;
use crate::document::Report;
use crate::model::Selector;
use crate::rollout::drain::{DrainBlocker, Pod};

/// The annotation of a pod that only mirrors a kubelet's static pod.
const MIRROR: &str = "kubernetes.io/config.mirror";

/// The few fields of a Pod that a drain reads. The rest, such as the containers, is never decoded.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodObject {
    metadata: ObjectMeta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    conditions: Vec<PodCondition>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct PodCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

impl Resource for PodObject {
    const API_VERSION: &'static str = "v1";
    const GROUP: &'static str = "";
    const KIND: &'static str = "Pod";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "pods";
    type Scope = NamespaceResourceScope;
}

impl Metadata for PodObject {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl PodObject {
    pub fn node_name(&self) -> Option<&str> {
        self.spec.node_name.as_deref()
    }

    pub fn to_model(&self) -> Pod {
        let metadata = &self.metadata;
        let namespace = metadata.namespace.clone().unwrap_or_default();
        let name = metadata.name.clone().unwrap_or_default();
        let mut owners = metadata.owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true));
        let annotations = metadata.annotations.as_ref();
        Pod {
            owner: match owner {
                Some(owner) => owner.uid.clone(),
                None => format!("{namespace}/{name}"),
            },
            is_mirror: annotations.is_some_and(|annotations| annotations.contains_key(MIRROR)),
            is_daemon_set_pod: owner.is_some_and(|owner| owner.kind == "DaemonSet"),
            has_finished: self.has_finished(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_controller: self.runs_a_controller(),
            uid: metadata.uid.clone().unwrap_or_default(),
            namespace,
            name,
        }
    }

    /// Predicts why the API server would refuse to evict this pod, given its namespace's budgets.
    pub fn eviction_blocker(&self, budgets: &[Budget]) -> Option<DrainBlocker> {
        if self.status.phase == "Pending" || self.has_finished() {
            return None;
        }
        let pod = self.to_model();
        let labels = self.metadata.labels.clone().unwrap_or_default();
        let mut matching = budgets.iter().filter(|budget| budget.pods.matches(&labels));
        let budget = matching.next()?;
        if let Some(second) = matching.next() {
            return Some(DrainBlocker::EvictionFailed {
                pod: pod.to_string(),
                reason: format!(
                    "it is under two disruption budgets, {} and {}",
                    budget.name, second.name
                ),
            });
        }
        let is_exempt = !self.is_ready() && budget.allows_evicting_unready;
        if !budget.is_spent || is_exempt {
            return None;
        }
        Some(DrainBlocker::Budget {
            pod: pod.to_string(),
            namespace: pod.namespace,
            budget: budget.name.clone(),
        })
    }

    /// Returns true for a pod of pilotlight's controller, or of MCO Lite's.
    fn runs_a_controller(&self) -> bool {
        let is_pilotlight = self.label(APP_KEY) == Some(APP_NAME)
            && self.label(COMPONENT_KEY) == Some("controller");
        let is_mco_lite = self.label("app.kubernetes.io/name") == Some("machine-config")
            && self.label("control-plane") == Some("controller-manager");
        is_pilotlight || is_mco_lite
    }

    fn label(&self, key: &str) -> Option<&str> {
        Some(self.metadata.labels.as_ref()?.get(key)?)
    }

    fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    fn is_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|condition| condition.kind == "Ready" && condition.status == "True")
    }
}

/// What a PodDisruptionBudget allows now.
pub(crate) struct Budget {
    pub namespace: String,
    name: String,
    /// The budget allows no further disruption.
    pub is_spent: bool,
    pods: Selector,
    allows_evicting_unready: bool,
}

impl Budget {
    /// Returns None for a budget without a selector, which covers no pod.
    pub fn new(budget: &PodDisruptionBudget) -> Option<Self> {
        let spec = budget.spec.as_ref()?;
        let selector = LabelSelector::deserialize(json!(spec.selector.as_ref()?)).ok()?;
        let status = budget.status.clone().unwrap_or_default();
        let has_enough_healthy =
            status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
        let always_allows = spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow");
        Some(Self {
            namespace: budget.metadata.namespace.clone()?,
            name: budget.metadata.name.clone()?,
            is_spent: status.disruptions_allowed <= 0,
            pods: selector.to_model(&mut Report::default()),
            allows_evicting_unready: has_enough_healthy || always_allows,
        })
    }
}
