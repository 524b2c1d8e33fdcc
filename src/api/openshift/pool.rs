//! MachineConfigPool.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{GROUP, ROLE, VERSION};
use crate::api::Kind;
use crate::api::core::budget::{self, MaxUnavailable};
use crate::api::core::selector::{self, LabelSelector};
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::document::{Field as F, Level, Node, Schema};
use crate::model::{Budget, Labels, Origin, Pool, Requirement, Selector, Strictness, Timings};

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
        ("Config", "string", ".status.configuration.name"),
        (
            "Updated",
            "string",
            r#".status.conditions[?(@.type=="Updated")].status"#,
        ),
        (
            "Updating",
            "string",
            r#".status.conditions[?(@.type=="Updating")].status"#,
        ),
        (
            "Degraded",
            "string",
            r#".status.conditions[?(@.type=="Degraded")].status"#,
        ),
        ("MachineCount", "number", ".status.machineCount"),
        ("ReadyMachineCount", "number", ".status.readyMachineCount"),
        (
            "UpdatedMachineCount",
            "number",
            ".status.updatedMachineCount",
        ),
        (
            "DegradedMachineCount",
            "number",
            ".status.degradedMachineCount",
        ),
    ],
};

const SPEC: &[F] = &[
    selector::field("machineConfigSelector")
        .about("The MachineConfigs to merge. Without it, none."),
    selector::field("nodeSelector").about("The pool's nodes. Without it, or if it is empty, none."),
    F::boolean("paused").about("While true, no node starts an update."),
    F::new("maxUnavailable", Schema::IntegerOrText)
        .about("How many nodes may be out at once, or a percentage. Default 1."),
    F::object("configuration", &CONFIGURATION)
        .about("The rendered config to reach. The controller sets it."),
    F::list("pinnedImageSets", &Schema::Object(NAMED))
        .keywords(r#"{"maxItems": 100}"#)
        .about("Accepted, and has no effect."),
    F::object("osImageStream", NAMED).about("Accepted, and has no effect."),
];

pub(crate) const SELECTS_ALL: &str =
    "an empty selector would take everything, what belongs to `master` too";

const NAMED: &[F] = &[F::text("name").required()];

const REFERENCE: [F; 7] = [
    F::text("apiVersion"),
    F::text("kind"),
    F::text("name"),
    F::text("namespace"),
    F::text("uid"),
    F::text("resourceVersion"),
    F::text("fieldPath"),
];

const CONFIGURATION: [F; 8] = {
    let [
        api_version,
        kind,
        name,
        namespace,
        uid,
        resource_version,
        field_path,
    ] = REFERENCE;
    [
        api_version,
        kind,
        name,
        namespace,
        uid,
        resource_version,
        field_path,
        F::list("source", &Schema::Object(&REFERENCE)),
    ]
};

const STATUS: &[F] = &[
    F::integer("observedGeneration"),
    F::object("configuration", &CONFIGURATION)
        .about("The last rendered config that the whole pool ran."),
    F::integer("machineCount"),
    F::integer("updatedMachineCount"),
    F::integer("readyMachineCount"),
    F::integer("unavailableMachineCount"),
    F::integer("degradedMachineCount"),
    meta::CONDITIONS,
    F::list(
        "certExpirys",
        &Schema::Object(&[F::text("bundle"), F::text("subject"), F::text("expiry")]),
    ),
    F::list("poolSynchronizersStatus", &SYNCHRONIZER),
    F::object("osImageStream", NAMED),
];

const SYNCHRONIZER: Schema = Schema::Object(&[
    F::text("poolSynchronizerType"),
    F::integer("machineCount"),
    F::integer("updatedMachineCount"),
    F::integer("readyMachineCount"),
    F::integer("availableMachineCount"),
    F::integer("unavailableMachineCount"),
    F::integer("observedGeneration"),
]);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PoolSpec {
    machine_config_selector: Option<LabelSelector>,
    node_selector: Option<LabelSelector>,
    paused: bool,
    max_unavailable: Option<MaxUnavailable>,
}

pub(crate) fn read_pool(node: &Node<'_>, file: Option<&Arc<Path>>) -> Parsed<Pool> {
    const CONFIGS: &str = "machineConfigSelector";
    const HELP: &str = "give it `matchLabels` or `matchExpressions`";
    let (mut reading, spec) = ObjectParser::start::<PoolSpec>(&POOL, node, file);
    reading.check_name(Level::Error);
    let is_identified = reading.is_identified();
    let mut configs = Selector::Nothing;
    let mut nodes = Selector::Nothing;
    let mut budget = Budget::Nodes(1);
    reading.report.within("spec", |report| {
        report.field("nodeSelector", &spec.node_selector, |report, selector| {
            nodes = selector.to_model(report)
        });
        if nodes == Selector::All(Vec::new()) {
            report.warn("nodeSelector", SELECTS_ALL, HELP);
        }
        report.field(
            "maxUnavailable",
            &spec.max_unavailable,
            |report, written| match written.parts() {
                Some((0, _)) => {
                    _ = report.warn(
                        "",
                        "0 is taken as 1",
                        "to stop a rollout, set `paused: true`",
                    )
                }
                Some((percent, true)) => budget = Budget::PercentRoundedDown(percent),
                Some((count, false)) => budget = Budget::Nodes(count),
                None => _ = report.error("", "this is not a budget", budget::HELP),
            },
        );
        report.field(
            CONFIGS,
            &spec.machine_config_selector,
            |report, selector| configs = selector.to_model(report),
        );
        match &configs {
            Selector::Nothing => {
                _ = report.warn(
                    CONFIGS,
                    "with no selector, the pool's config is empty",
                    HELP,
                )
            }
            Selector::All(requirements) if requirements.is_empty() => {
                report.error(CONFIGS, SELECTS_ALL, HELP);
            }
            Selector::All(_) => {}
        }
    });
    let diagnostics = reading.diagnostics(|_| None, Strictness::Strict);
    let object = Pool {
        is_paused: spec.paused,
        budget,
        ..pool(reading.origin, reading.labels, configs, nodes)
    };
    Parsed {
        object,
        diagnostics,
        is_identified,
    }
}

fn pool(origin: Origin, labels: Labels, configs: Selector, nodes: Selector) -> Pool {
    let nodes = match nodes {
        Selector::All(mut requirements) if !requirements.is_empty() => {
            requirements.push((
                "kubernetes.io/os".to_owned(),
                Requirement::NotIn(vec!["windows".to_owned()]),
            ));
            Selector::All(requirements)
        }
        _ => Selector::Nothing,
    };
    let rank = match origin.name.as_str() {
        "worker" => 0,
        "master" => 2,
        _ => 1,
    };
    Pool {
        origin,
        labels,
        configs,
        nodes,
        rank,
        is_paused: false,
        budget: Budget::Nodes(1),
        timings: Timings::default(),
        rebooting: Default::default(),
    }
}

/// `master` or `worker`, as a directory has them and as the controller makes them.
pub(crate) fn built_in_pool(name: &str) -> Value {
    let role = if name == "master" {
        "control-plane"
    } else {
        name
    };
    let labels =
        json!({format!("{GROUP}/mco-built-in"): "", format!("pools.operator.{GROUP}/{name}"): ""});
    json!({
        "apiVersion": POOL.api_version(),
        "kind": POOL.name,
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "machineConfigSelector": {"matchLabels": {ROLE: name}},
            "nodeSelector": {"matchLabels": {format!("node-role.kubernetes.io/{role}"): ""}},
        },
    })
}
