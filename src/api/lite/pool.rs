//! Lite's MachineConfigPool: its schema, and how it is read into the model's `Pool`.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{GROUP, POOL_LABEL, VERSION};
use crate::api::Kind;
use crate::api::core::budget::{self, MaxUnavailable};
use crate::api::core::selector::{self, LabelSelector};
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::document::{DocNode, Field, Level, Report, Schema, shown};
use crate::model::{Budget, Pool, RebootSettings, Strictness, Timings};

pub(crate) const POOL: Kind = Kind {
    group: GROUP,
    version: VERSION,
    name: "MachineConfigPool",
    plural: "machineconfigpools",
    short_names: &["mcp"],
    description: "Machines that share one target revision.",
    schema: Schema::Object(&meta::manifest(SPEC)),
    status: STATUS,
    columns: &[
        ("Target", "string", ".status.targetRevision"),
        ("Current", "string", ".status.currentRevision"),
        ("Ready", "integer", ".status.readyMachineCount"),
        ("Updated", "integer", ".status.updatedMachineCount"),
        ("Degraded", "integer", ".status.degradedMachineCount"),
    ],
};

/// A count that fits Go's `int32`.
pub(super) const COUNT: Schema = Schema::Range(0, i32::MAX as i64);

/// The schema has no defaults for timings. A value that the API server had filled in would look
/// like the pool's own, and override its PoolPolicy's.
const SPEC: &[Field] = &[
    selector::field("machineConfigSelector")
        .about("Selects the MachineConfigs to merge. If unset, all are selected."),
    selector::field("nodeSelector").about("Selects the pool's nodes. If unset, all are selected."),
    Field::object("rollout", ROLLOUT),
    Field::object(
        "reboot",
        &[
            STRATEGY,
            Field::new("minIntervalSeconds", COUNT)
                .about("The minimum time between reboots. Default 1800."),
        ],
    ),
    Field::object(
        "revisionHistory",
        &[Field::new("limit", COUNT).about("How many old revisions to keep. Default 5.")],
    ),
    Field::boolean("paused")
        .default("false")
        .about("While true, no node starts an update."),
];

pub(crate) const STRATEGY: Field =
    Field::new("strategy", Schema::Choice(&["Never", "IfRequired"])).about("Default Never.");

const ROLLOUT: &[Field] = &[
    Field::new("maxUnavailable", Schema::IntegerOrText).about(
        "How many nodes may be unavailable at once, as a number or a percentage. Default 1.",
    ),
    Field::new("debounceSeconds", Schema::Range(0, 3600))
        .about("How long to wait after an edit before rendering. Default 30."),
    Field::new("applyTimeoutSeconds", Schema::Range(60, 3600)).about(
        "How long a node may take to apply a config before it counts as degraded. Default 600.",
    ),
    Field::new("drainTimeoutSeconds", Schema::Range(60, 86400))
        .about("How long a drain may take before it is reported as stuck. Default 3600."),
    Field::new("drainRetrySeconds", Schema::Range(10, 1800)).about(
        "How long to wait before retrying a refused eviction. The default is a twelfth of \
                 the drain timeout, and at least 30.",
    ),
];

const STATUS: &[Field] = &[
    Field::integer("observedGeneration"),
    Field::text("targetRevision"),
    Field::text("currentRevision"),
    Field::text("lastSuccessfulRevision"),
    Field::integer("machineCount"),
    Field::integer("readyMachineCount"),
    Field::integer("updatedMachineCount"),
    Field::integer("updatingMachineCount"),
    Field::integer("degradedMachineCount"),
    Field::integer("unavailableMachineCount"),
    Field::integer("cordonedMachineCount"),
    Field::integer("drainingMachineCount"),
    Field::integer("pendingRebootCount"),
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

pub(crate) fn read_pool(node: &DocNode<'_>, file: Option<&Arc<Path>>) -> Parsed<Pool> {
    let (mut parser, spec) = ObjectParser::start::<PoolSpec>(&POOL, node, file);
    parser.check_name(Level::Error);
    let is_identified = parser.is_identified();
    let mut read_selector = |key: &'static str, selector: Option<LabelSelector>| {
        let selector = selector.unwrap_or_default();
        parser.report.within("spec", |report| {
            report.within(key, |report| selector.to_model(report))
        })
    };
    let nodes = read_selector("nodeSelector", spec.node_selector);
    let configs = read_selector("machineConfigSelector", spec.machine_config_selector);
    let budget = read_budget(spec.rollout.max_unavailable, &mut parser.report);
    let timings = Timings {
        history_limit: spec.revision_history.limit,
        ..spec.rollout.timings
    };
    let diagnostics = parser.diagnostics(|_| None, Strictness::Strict);
    let object = Pool {
        origin: parser.origin,
        labels: parser.labels,
        configs,
        nodes,
        rank: 0,
        is_paused: spec.paused,
        budget,
        timings,
        reboot: spec.reboot,
    };
    Parsed {
        object,
        diagnostics,
        is_identified,
    }
}

fn read_budget(max_unavailable: Option<MaxUnavailable>, report: &mut Report) -> Budget {
    let Some(max_unavailable) = max_unavailable else {
        return Budget::Nodes(1);
    };
    let Some(number) = max_unavailable.number() else {
        report.warn(
            "spec.rollout.maxUnavailable",
            format!(
                "{} is not a number of nodes or a percentage, and counts as 1",
                shown(&max_unavailable.to_string())
            ),
            budget::HELP,
        );
        return Budget::Nodes(1);
    };
    match max_unavailable {
        MaxUnavailable::Number(_) => Budget::Nodes(number),
        // In Lite, any text is a percentage, with or without a `%`.
        MaxUnavailable::Text(_) => Budget::PercentRoundedUp(number),
    }
}

/// Returns the manifest of `master` or `worker`, for a directory that does not declare them.
pub(crate) fn built_in_pool(name: &str) -> Value {
    json!({
        "apiVersion": POOL.api_version(),
        "kind": POOL.name,
        "metadata": {"name": name},
        "spec": {"machineConfigSelector": {"matchLabels": {POOL_LABEL: name}}},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::schema_check::unread_fields;

    #[test]
    fn the_spec_struct_reads_every_field_of_the_schema() {
        let unread = unread_fields::<PoolSpec>(&POOL);
        assert!(unread.is_empty(), "{unread:?}");
    }
}
