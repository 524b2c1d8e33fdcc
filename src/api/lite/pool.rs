//! MachineConfigPool.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{GROUP, POOL_LABEL, VERSION};
use crate::api::Kind;
use crate::api::core::budget::{self, MaxUnavailable};
use crate::api::core::selector::{self, LabelSelector};
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::document::{Field as F, Level, Node, Schema};
use crate::model::{Budget, Pool, RebootSettings, Strictness, Timings};

pub(crate) const POOL: Kind = Kind {
    group: GROUP,
    version: VERSION,
    name: "MachineConfigPool",
    plural: "machineconfigpools",
    short_names: &["mcp"],
    about: "Machines that share one rendered config.",
    shape: Schema::Object(&meta::manifest(SPEC)),
    status: STATUS,
    columns: &[
        ("Target", "string", ".status.targetRevision"),
        ("Current", "string", ".status.currentRevision"),
        ("Ready", "integer", ".status.readyMachineCount"),
        ("Updated", "integer", ".status.updatedMachineCount"),
        ("Degraded", "integer", ".status.degradedMachineCount"),
    ],
};

pub(crate) const COUNT: Schema = Schema::Range(0, i32::MAX as i64);

/// The schema fills in no timings: a value that the API server had filled in would pass for the pool's own.
const SPEC: &[F] = &[
    selector::field("machineConfigSelector").about("The MachineConfigs to merge. Without it, all."),
    selector::field("nodeSelector").about("The pool's nodes. Without it, all."),
    F::object("rollout", ROLLOUT),
    F::object(
        "reboot",
        &[
            STRATEGY,
            F::new("minIntervalSeconds", COUNT)
                .about("The least time between reboots. Default 1800."),
        ],
    ),
    F::object(
        "revisionHistory",
        &[F::new("limit", COUNT).about("How many old rendered configs to keep. Default 5.")],
    ),
    F::boolean("paused")
        .default("false")
        .about("While true, no node starts an update."),
];

pub(crate) const STRATEGY: F =
    F::new("strategy", Schema::Choice(&["Never", "IfRequired"])).about("Default Never.");

const ROLLOUT: &[F] = &[
    F::new("maxUnavailable", Schema::IntegerOrText)
        .about("How many nodes may be out at once, or a percentage. Default 1."),
    F::new("debounceSeconds", Schema::Range(0, 3600))
        .about("The wait between an edit and its render. Default 30."),
    F::new("applyTimeoutSeconds", Schema::Range(60, 3600)).about("Default 600."),
    F::new("drainTimeoutSeconds", Schema::Range(60, 86400)).about("Default 3600."),
    F::new("drainRetrySeconds", Schema::Range(10, 1800))
        .about("Default: a twelfth of the drain timeout, and at least 30."),
];

const STATUS: &[F] = &[
    F::integer("observedGeneration"),
    F::text("targetRevision"),
    F::text("currentRevision"),
    F::text("lastSuccessfulRevision"),
    F::integer("machineCount"),
    F::integer("readyMachineCount"),
    F::integer("updatedMachineCount"),
    F::integer("updatingMachineCount"),
    F::integer("degradedMachineCount"),
    F::integer("unavailableMachineCount"),
    F::integer("cordonedMachineCount"),
    F::integer("drainingMachineCount"),
    F::integer("pendingRebootCount"),
    meta::CONDITIONS,
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PoolSpec {
    machine_config_selector: Option<LabelSelector>,
    node_selector: Option<LabelSelector>,
    paused: bool,
    rollout: Rollout,
    reboot: RebootSettings,
    revision_history: History,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    max_unavailable: Option<MaxUnavailable>,
    #[serde(flatten)]
    timings: Timings,
}

#[derive(Default, Deserialize)]
struct History {
    limit: Option<u32>,
}

pub(crate) fn read_pool(node: &Node<'_>, file: Option<&Arc<Path>>) -> Parsed<Pool> {
    let (mut reading, spec) = ObjectParser::start::<PoolSpec>(&POOL, node, file);
    reading.check_name(Level::Error);
    let is_identified = reading.is_identified();
    let (nodes, configs) = reading.report.within("spec", |report| {
        let nodes = report.within("nodeSelector", |report| {
            spec.node_selector.unwrap_or_default().to_model(report)
        });
        (
            nodes,
            report.within("machineConfigSelector", |report| {
                spec.machine_config_selector
                    .unwrap_or_default()
                    .to_model(report)
            }),
        )
    });
    let budget = match spec
        .rollout
        .max_unavailable
        .map(|written| (written.parts(), written))
    {
        None => Budget::Nodes(1),
        Some((Some((count, _)), MaxUnavailable::Number(_))) => Budget::Nodes(count),
        // To Lite, any text is a percentage.
        Some((Some((percent, _)), MaxUnavailable::Text(_))) => Budget::PercentRoundedUp(percent),
        Some((None, _)) => {
            reading.report.warn(
                "spec.rollout.maxUnavailable",
                "this is not a budget, and counts as 1",
                budget::HELP,
            );
            Budget::Nodes(1)
        }
    };
    let timings = Timings {
        history_limit: spec.revision_history.limit,
        ..spec.rollout.timings
    };
    let diagnostics = reading.diagnostics(|_| None, Strictness::Strict);
    let object = Pool {
        origin: reading.origin,
        labels: reading.labels,
        configs,
        nodes,
        rank: 0,
        is_paused: spec.paused,
        budget,
        timings,
        rebooting: spec.reboot,
    };
    Parsed {
        object,
        diagnostics,
        is_identified,
    }
}

/// `master` or `worker`, as a directory has them.
pub(crate) fn built_in_pool(name: &str) -> Value {
    let spec = json!({"machineConfigSelector": {"matchLabels": {POOL_LABEL: name}}});
    json!({"apiVersion": POOL.api_version(), "kind": POOL.name, "metadata": {"name": name}, "spec": spec})
}
