//! What an agent says of its node, in annotations and in metrics.

use std::collections::BTreeMap;

use jiff::Timestamp;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde_json::{Map, Value, json};

use super::core::node::{CURRENT_PART, DESIRED_PART, FAILED, ON_TRIAL, OWED};
use super::metrics::gauges;
use super::{NodeObject, Protocol};
use crate::model::split_revision;

/// As in OpenShift.
const MAX_REASON_BYTES: usize = 2000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum AgentState {
    /// It has run no config yet.
    #[default]
    Idle,
    Working,
    Rebooting,
    Done,
    Degraded,
    /// The machine cannot take the config at all.
    Unreconcilable,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Report {
    pub stance: AgentState,
    pub current: Option<String>,
    pub reason: String,
    /// `drain-<revision>` or `uncordon-<revision>`. Unset, the last one stands.
    pub request: Option<String>,
    /// A reboot is needed, and is not the agent's to make yet.
    pub awaits_reboot: bool,
    /// The revision that is to blame, by its checks or its trial.
    pub failed: Option<String>,
    pub is_on_trial: bool,
    /// Why some changes of the current revision have not been made yet.
    pub owed: Option<String>,
    /// The machine has come with `current`, and no order of the controller's led to it.
    pub is_announcement: bool,
}

#[derive(Clone, Default)]
pub(crate) struct AgentMetrics {
    pub report: Report,
    /// The `ID` and `VERSION_ID` of the machine's os-release.
    pub system: (String, String),
    pub drifted_since: Option<Timestamp>,
    pub repairs: u64,
    pub failed_updates: u64,
    pub failed_stagings: u64,
    pub failed_reboots: u64,
}

impl NodeObject {
    fn annotations(&self) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        self.metadata.annotations.as_ref().unwrap_or(&NONE)
    }
}

impl Protocol {
    pub fn is_reboot_forced(&self, node: &NodeObject) -> bool {
        node.annotations()
            .get(self.keys.force_reboot)
            .is_some_and(|value| value == "true")
    }

    /// All that `report_patch` may write.
    pub(crate) fn agents_annotations(&self) -> Vec<&'static str> {
        let keys = &self.keys;
        let always = [
            keys.phase,
            keys.current,
            keys.reason,
            keys.request,
            keys.desired,
            keys.force_reboot,
        ];
        let others = [
            keys.first,
            keys.awaits_reboot,
            keys.rebooting,
            Some(CURRENT_PART),
            Some(DESIRED_PART),
        ];
        always
            .into_iter()
            .chain(others.into_iter().flatten())
            .chain([FAILED, ON_TRIAL, OWED])
            .collect()
    }

    /// The merge patch that makes this version of the Node say so, unless it does already.
    pub fn report_patch(&self, node: &NodeObject, report: &Report) -> Option<Value> {
        let keys = &self.keys;
        let present = node.annotations();
        let is_rebooting = report.stance == AgentState::Rebooting;
        let reason = &report.reason[..report.reason.floor_char_boundary(MAX_REASON_BYTES)];
        let (current, part) = report.current.as_deref().map(split_revision).unzip();
        let announced = current.filter(|_| report.is_announcement);
        // A key is left out, and not set to nothing, until it has had something to say.
        let once_set = |key: Option<&'static str>, is_set: bool, [yes, no]: [&'static str; 2]| {
            (
                key,
                if is_set {
                    Some(yes)
                } else {
                    key.filter(|key| present.contains_key(*key)).map(|_| no)
                },
            )
        };
        let wanted = [
            (Some(keys.phase), Some((self.stances)(report.stance))),
            (Some(keys.current), current),
            (
                Some(keys.reason),
                Some(reason).filter(|it| !it.is_empty() || present.contains_key(keys.reason)),
            ),
            (Some(keys.request), report.request.as_deref()),
            (Some(keys.desired), announced),
            (
                keys.first,
                announced.filter(|_| !keys.first.is_some_and(|key| present.contains_key(key))),
            ),
            once_set(keys.awaits_reboot, report.awaits_reboot, ["true", "false"]),
            once_set(keys.rebooting, is_rebooting, ["Rebooting", ""]),
        ];
        let differing = wanted
            .into_iter()
            .filter_map(|(key, value)| key.zip(value))
            .filter(|(key, value)| present.get(*key).is_none_or(|it| it != value));
        let mut annotations: Map<_, _> = differing
            .map(|(key, value)| (key.to_owned(), value.into()))
            .collect();
        // These are removed when they have nothing to say.
        for (key, value) in [
            (CURRENT_PART, part),
            (DESIRED_PART, part.filter(|_| report.is_announcement)),
            (FAILED, Some(report.failed.as_deref())),
            (ON_TRIAL, Some(report.is_on_trial.then_some("true"))),
            (
                OWED,
                Some(
                    report
                        .owed
                        .as_deref()
                        .map(|owed| &owed[..owed.floor_char_boundary(MAX_REASON_BYTES)]),
                ),
            ),
        ] {
            let differing = value.filter(|value| *value != present.get(key).map(String::as_str));
            annotations.extend(differing.map(|value| (key.to_owned(), value.into())));
        }
        annotations.extend(
            (is_rebooting && present.contains_key(keys.force_reboot))
                .then(|| (keys.force_reboot.to_owned(), Value::Null)),
        );
        (!annotations.is_empty()).then(
            || json!({"metadata": {"resourceVersion": node.metadata.resource_version, "annotations": annotations}}),
        )
    }

    pub fn agent_registry(&self, measures: &AgentMetrics) -> Registry {
        let mut registry = Registry::default();
        let report = &measures.report;
        let labels = vec![
            ("state", format!("{:?}", report.stance)),
            ("config", report.current.clone().unwrap_or_default()),
        ];
        gauges(
            &mut registry,
            "pilotlight_agent_state",
            "1 for the node's state and config",
            [(labels, 1)].into_iter(),
        );
        for (name, help, is_so) in [
            (
                "pilotlight_agent_reboot_pending",
                "1 while a needed reboot is held back",
                report.awaits_reboot,
            ),
            (
                "pilotlight_agent_on_trial",
                "1 while an update waits for the node to be Ready",
                report.is_on_trial,
            ),
            (
                "pilotlight_agent_changes_owed",
                "1 while a change could not be made yet",
                report.owed.is_some(),
            ),
            (
                "pilotlight_agent_drifted",
                "1 while there is drift that is not put back",
                measures.drifted_since.is_some(),
            ),
        ] {
            registry.register(name, help, ConstGauge::new(i64::from(is_so)));
        }
        registry.register(
            "pilotlight_agent_drift_repairs",
            "Paths that were put back",
            ConstCounter::new(measures.repairs),
        );
        registry.register(
            "pilotlight_agent_update_failures",
            "Tries that failed or were refused",
            ConstCounter::new(measures.failed_updates),
        );
        (self.agent_metrics)(measures, &mut registry);
        registry
    }
}
