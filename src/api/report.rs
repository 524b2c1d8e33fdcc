//! What an agent reports about its node, and how that becomes Node annotations and metrics.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde_json::{Map, Value, json};

use super::core::node::{
    CURRENT_OVERLAY, DESIRED_OVERLAY, FAILED_OS_UPDATE, FAILED_REVISION, ON_TRIAL, OWED_CHANGES,
    REBOOTED_FOR, REFUSED_REBOOT, TAKES_BASE, WANTED_REBOOT,
};
use super::metrics::register_info;
use super::{NodeObject, Protocol, truncate};
use crate::model::split_revision;
use crate::rollout::WantedReboot;

/// The longest reason that is written to a Node. OpenShift has the same limit.
const MAX_REASON_BYTES: usize = 2000;

/// What an agent is doing. The variants' names are values of a metric's label.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum AgentState {
    /// The agent has not applied any config yet.
    #[default]
    Idle,
    Working,
    Rebooting,
    Done,
    Degraded,
    /// The desired config cannot be applied to this node at all.
    Unreconcilable,
}

/// What an agent tells the controller.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct AgentReport {
    pub state: AgentState,
    /// The revision that the node runs.
    pub current: Option<String>,
    /// Why the agent has failed, or empty.
    pub reason: String,
    /// `drain-<revision>` or `uncordon-<revision>`. None leaves the last request in place.
    pub drain_request: Option<String>,
    /// A reboot is needed, and the agent may not make it yet.
    pub awaits_reboot: bool,
    /// The revision that has failed its checks or its trial.
    pub failed_revision: Option<String>,
    pub is_on_trial: bool,
    /// Why some changes of the current revision have not been made yet.
    pub owed_changes: Option<String>,
    /// The node came with `current`, and the controller did not ask for it. The agent then writes
    /// `current` as the desired config too.
    pub is_initial_config: bool,
    /// The node was provisioned with `join`. Nothing else in the cluster knows that of every node.
    pub takes_base: bool,
    pub wanted_reboot: Option<WantedReboot>,
    /// The id of the reboot request that has been carried out. None leaves the last one in place.
    pub rebooted_for: Option<String>,
    /// Why the agent will not make the reboot that has been requested.
    pub refused_reboot: Option<String>,
    /// Why the last OS update has failed.
    pub failed_os_update: Option<String>,
}

/// The values behind an agent's metrics.
#[derive(Clone, Default)]
pub(crate) struct AgentMetrics {
    pub report: AgentReport,
    /// The `ID` and `VERSION_ID` of the node's os-release.
    pub os_release: (String, String),
    pub drifted_since: Option<Timestamp>,
    pub repairs: u64,
    pub failed_updates: u64,
    pub failed_stagings: u64,
    pub failed_reboots: u64,
}

/// Collects the annotations of a merge patch, and leaves out those that would change nothing.
struct AnnotationPatch<'a> {
    stored: &'a BTreeMap<String, String>,
    changes: Map<String, Value>,
}

impl AnnotationPatch<'_> {
    fn is_stored(&self, key: &str) -> bool {
        self.stored.contains_key(key)
    }

    fn set(&mut self, key: &str, value: &str) {
        self.set_or_remove(key, Some(value));
    }

    fn set_or_remove(&mut self, key: &str, value: Option<&str>) {
        if self.stored.get(key).map(String::as_str) != value {
            self.changes.insert(key.to_owned(), value.into());
        }
    }

    /// Sets an annotation to its idle value, but does not create it just for that.
    fn reset(&mut self, key: &str, idle_value: &str) {
        if self.is_stored(key) {
            self.set(key, idle_value);
        }
    }
}

impl Protocol {
    /// Returns true if someone has asked, by annotation, for the node's pending reboot.
    pub fn is_reboot_forced(&self, node: &NodeObject) -> bool {
        let value = node.annotations().get(self.annotations.force_reboot);
        value.is_some_and(|value| value == "true")
    }

    /// Returns the key of every annotation that `report_patch` may write.
    pub fn agent_annotations(&self) -> Vec<&'static str> {
        let keys = &self.annotations;
        let mut all = vec![
            keys.state,
            keys.current_config,
            keys.reason,
            keys.desired_drain,
            keys.desired_config,
            keys.force_reboot,
        ];
        all.extend(keys.first_config);
        all.push(keys.reboot_pending);
        all.extend(keys.rebooting);
        all.extend([
            CURRENT_OVERLAY,
            DESIRED_OVERLAY,
            FAILED_REVISION,
            ON_TRIAL,
            OWED_CHANGES,
            TAKES_BASE,
            WANTED_REBOOT,
            REBOOTED_FOR,
            REFUSED_REBOOT,
            FAILED_OS_UPDATE,
        ]);
        all
    }

    /// Returns the merge patch that writes the report to this version of the Node, or None if the
    /// Node has it already.
    pub fn report_patch(&self, node: &NodeObject, report: &AgentReport) -> Option<Value> {
        let keys = &self.annotations;
        let mut patch = AnnotationPatch {
            stored: node.annotations(),
            changes: Map::new(),
        };
        patch.set(keys.state, (self.state_value)(report.state));
        self.write_revision(&mut patch, report);
        self.write_reboot(&mut patch, report);
        if report.reason.is_empty() {
            patch.reset(keys.reason, "");
        } else {
            patch.set(keys.reason, truncate(&report.reason, MAX_REASON_BYTES));
        }
        if let Some(request) = &report.drain_request {
            patch.set(keys.desired_drain, request);
        }
        patch.set_or_remove(FAILED_REVISION, report.failed_revision.as_deref());
        patch.set_or_remove(ON_TRIAL, report.is_on_trial.then_some("true"));
        patch.set_or_remove(TAKES_BASE, report.takes_base.then_some("true"));
        let owed = report.owed_changes.as_deref();
        patch.set_or_remove(
            OWED_CHANGES,
            owed.map(|owed| truncate(owed, MAX_REASON_BYTES)),
        );

        if patch.changes.is_empty() {
            return None;
        }
        Some(json!({"metadata": {
            "resourceVersion": node.metadata.resource_version,
            "annotations": patch.changes,
        }}))
    }

    fn write_revision(&self, patch: &mut AnnotationPatch<'_>, report: &AgentReport) {
        let keys = &self.annotations;
        let Some(revision) = &report.current else {
            return;
        };
        let (config, overlay) = split_revision(revision);
        patch.set(keys.current_config, config);
        patch.set_or_remove(CURRENT_OVERLAY, overlay);
        if !report.is_initial_config {
            return;
        }
        patch.set(keys.desired_config, config);
        patch.set_or_remove(DESIRED_OVERLAY, overlay);
        if let Some(key) = keys.first_config
            && !patch.is_stored(key)
        {
            patch.set(key, config);
        }
    }

    fn write_reboot(&self, patch: &mut AnnotationPatch<'_>, report: &AgentReport) {
        let keys = &self.annotations;
        if report.awaits_reboot {
            patch.set(keys.reboot_pending, "true");
        } else {
            patch.reset(keys.reboot_pending, "false");
        }
        let is_rebooting = report.state == AgentState::Rebooting;
        if let Some(key) = keys.rebooting {
            if is_rebooting {
                patch.set(key, "Rebooting");
            } else {
                patch.reset(key, "");
            }
        }
        if is_rebooting {
            patch.set_or_remove(keys.force_reboot, None);
        }
        let wanted = report.wanted_reboot.as_ref().map(WantedReboot::to_string);
        patch.set_or_remove(WANTED_REBOOT, wanted.as_deref());
        if let Some(request) = &report.rebooted_for {
            patch.set(REBOOTED_FOR, request);
        }
        patch.set_or_remove(REFUSED_REBOOT, report.refused_reboot.as_deref());
        let failure = report.failed_os_update.as_deref();
        let failure = failure.map(|reason| truncate(reason, MAX_REASON_BYTES));
        patch.set_or_remove(FAILED_OS_UPDATE, failure);
    }

    /// Returns the agent's metrics: pilotlight's own, and then the dialect's.
    pub fn agent_registry(&self, metrics: &AgentMetrics) -> Registry {
        let mut registry = Registry::default();
        let report = &metrics.report;
        let labels = vec![
            ("state", format!("{:?}", report.state)),
            ("config", report.current.clone().unwrap_or_default()),
        ];
        register_info(
            &mut registry,
            "pilotlight_agent_state",
            "1 for the node's state and config",
            [labels],
        );
        let flag = |is_set: bool| ConstGauge::new(i64::from(is_set));
        registry.register(
            "pilotlight_agent_reboot_pending",
            "1 while a needed reboot is waiting",
            flag(report.awaits_reboot),
        );
        registry.register(
            "pilotlight_agent_on_trial",
            "1 while an update waits for the node to be Ready",
            flag(report.is_on_trial),
        );
        registry.register(
            "pilotlight_agent_changes_owed",
            "1 while a change could not be made yet",
            flag(report.owed_changes.is_some()),
        );
        registry.register(
            "pilotlight_agent_drifted",
            "1 while there is drift that is not put back",
            flag(metrics.drifted_since.is_some()),
        );
        registry.register(
            "pilotlight_agent_drift_repairs",
            "Paths that were put back",
            ConstCounter::new(metrics.repairs),
        );
        registry.register(
            "pilotlight_agent_update_failures",
            "Tries that failed or were refused",
            ConstCounter::new(metrics.failed_updates),
        );
        (self.agent_metrics)(metrics, &mut registry);
        registry
    }
}
