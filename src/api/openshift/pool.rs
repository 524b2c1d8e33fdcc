//! OpenShift's MachineConfigPool: its schema, how it is read, and the built-in pools.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{GROUP, ROLE, VERSION};
use crate::api::Kind;
use crate::api::core::budget::{self, MaxUnavailable};
use crate::api::core::selector::{self, LabelSelector};
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::document::{DocNode, Field, Level, Report, Schema, shown};
use crate::model::{Budget, Pool, RebootSettings, Requirement, Selector, Strictness, Timings};

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
/// The older name of that role.
const MASTER_ROLE: &str = "node-role.kubernetes.io/master";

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

const SPEC: &[Field] = &[
    selector::field("machineConfigSelector")
        .about("Selects the MachineConfigs to merge. If unset, none are selected."),
    selector::field("nodeSelector")
        .about("Selects the pool's nodes. If unset or empty, none are selected."),
    Field::boolean("paused").about("While true, no node starts an update."),
    Field::new("maxUnavailable", Schema::IntegerOrText).about(
        "How many nodes may be unavailable at once, as a number or a percentage. Default 1.",
    ),
    Field::object("configuration", &CONFIGURATION)
        .about("The target revision, which the pool's nodes should run. The controller sets it."),
    Field::list("pinnedImageSets", &Schema::Object(NAMED))
        .keywords(r#"{"maxItems": 100}"#)
        .about("Accepted for compatibility, and ignored."),
    Field::object("osImageStream", NAMED).about("Accepted for compatibility, and ignored."),
];

/// The message for a selector that is `{}`.
pub(super) const SELECTS_ALL: &str =
    "an empty selector would select everything, including what belongs to `master`";
const SELECTOR_HELP: &str = "give it `matchLabels` or `matchExpressions`";

const NAMED: &[Field] = &[Field::text("name").required()];

/// Kubernetes' ObjectReference.
const REFERENCE: [Field; 7] = [
    Field::text("apiVersion"),
    Field::text("kind"),
    Field::text("name"),
    Field::text("namespace"),
    Field::text("uid"),
    Field::text("resourceVersion"),
    Field::text("fieldPath"),
];

/// A reference to a rendered config, with references to the configs that it was rendered from.
const CONFIGURATION: [Field; 8] = {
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
        Field::list("source", &Schema::Object(&REFERENCE)),
    ]
};

const STATUS: &[Field] = &[
    Field::integer("observedGeneration"),
    Field::object("configuration", &CONFIGURATION)
        .about("The last revision that the whole pool ran."),
    Field::integer("machineCount"),
    Field::integer("updatedMachineCount"),
    Field::integer("readyMachineCount"),
    Field::integer("unavailableMachineCount"),
    Field::integer("degradedMachineCount"),
    meta::CONDITIONS,
    Field::list(
        "certExpirys",
        &Schema::Object(&[
            Field::text("bundle"),
            Field::text("subject"),
            Field::text("expiry"),
        ]),
    ),
    Field::list("poolSynchronizersStatus", &SYNCHRONIZER),
    Field::object("osImageStream", NAMED),
];

const SYNCHRONIZER: Schema = Schema::Object(&[
    Field::text("poolSynchronizerType"),
    Field::integer("machineCount"),
    Field::integer("updatedMachineCount"),
    Field::integer("readyMachineCount"),
    Field::integer("availableMachineCount"),
    Field::integer("unavailableMachineCount"),
    Field::integer("observedGeneration"),
]);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PoolSpec {
    machine_config_selector: Option<LabelSelector>,
    node_selector: Option<LabelSelector>,
    paused: bool,
    max_unavailable: Option<MaxUnavailable>,
}

pub(crate) fn read_pool(node: &DocNode<'_>, file: Option<&Arc<Path>>) -> Parsed<Pool> {
    let (mut parser, spec) = ObjectParser::start::<PoolSpec>(&POOL, node, file);
    parser.check_name(Level::Error);
    let is_identified = parser.is_identified();
    let is_built_in = parser.labels.contains_key(&built_in_label());
    let is_built_in_master = is_built_in && parser.origin.name == "master";
    let report = &mut parser.report;
    let mut nodes = report.within("spec", |report| spec.read_node_selector(report));
    if is_built_in_master {
        nodes = with_older_role(nodes);
    }
    let budget = report.within("spec", |report| spec.read_budget(report));
    let configs = report.within("spec", |report| spec.read_config_selector(report));
    let diagnostics = parser.diagnostics(|_| None, Strictness::Strict);
    let object = Pool {
        rank: rank(&parser.origin.name),
        origin: parser.origin,
        labels: parser.labels,
        configs,
        nodes,
        is_paused: spec.paused,
        budget,
        timings: Timings::default(),
        reboot: RebootSettings::default(),
    };
    Parsed {
        object,
        diagnostics,
        is_identified,
    }
}

/// Ranks the pools that match one node: `master` wins over a custom pool, and that over `worker`.
fn rank(pool: &str) -> u8 {
    match pool {
        "worker" => 0,
        "master" => 2,
        _ => 1,
    }
}

/// The label that marks a pool as one of the two that exist without being declared.
fn built_in_label() -> String {
    format!("{GROUP}/mco-built-in")
}

/// Makes the built-in `master` select the role `master` too, unless its selector has been edited.
///
/// Otherwise a worker that has only that older role would get `worker`'s config. A manifest cannot
/// ask for one of two labels, so this is done on reading, which also reaches the stored pools.
fn with_older_role(nodes: Selector) -> Selector {
    let has_role = |role: &str| {
        let is_empty = Requirement::In(vec![String::new()]);
        Selector::All(vec![(role.to_owned(), is_empty)])
    };
    if nodes != Selector::ExceptWindows(has_role(CONTROL_PLANE_ROLE).into()) {
        return nodes;
    }
    let either = Selector::Any(vec![has_role(CONTROL_PLANE_ROLE), has_role(MASTER_ROLE)]);
    Selector::ExceptWindows(either.into())
}

impl PoolSpec {
    /// A missing or empty selector matches no node. No selector matches a Windows node.
    fn read_node_selector(&self, report: &mut Report) -> Selector {
        let Some(selector) = &self.node_selector else {
            return Selector::Nothing;
        };
        let selector = report.within("nodeSelector", |report| selector.to_model(report));
        let Selector::All(requirements) = selector else {
            return Selector::Nothing;
        };
        if requirements.is_empty() {
            report.warn("nodeSelector", SELECTS_ALL, SELECTOR_HELP);
            return Selector::Nothing;
        }
        Selector::ExceptWindows(Selector::All(requirements).into())
    }

    fn read_budget(&self, report: &mut Report) -> Budget {
        let Some(max_unavailable) = &self.max_unavailable else {
            return Budget::Nodes(1);
        };
        report.within("maxUnavailable", |report| match max_unavailable.number() {
            Some(0) => {
                let help = "to stop a rollout, set `paused: true`";
                report.warn("", "0 is treated as 1", help);
                Budget::Nodes(1)
            }
            Some(percent) if max_unavailable.has_percent_sign() => {
                Budget::PercentRoundedDown(percent)
            }
            Some(count) => Budget::Nodes(count),
            None => {
                report.error(
                    "",
                    format!(
                        "{} is not a number of nodes or a percentage",
                        shown(&max_unavailable.to_string())
                    ),
                    budget::HELP,
                );
                Budget::Nodes(1)
            }
        })
    }

    /// A missing selector matches no config. An empty one is an error.
    fn read_config_selector(&self, report: &mut Report) -> Selector {
        const KEY: &str = "machineConfigSelector";
        let Some(selector) = &self.machine_config_selector else {
            let message = "with no selector, the pool's config is empty";
            report.warn(KEY, message, SELECTOR_HELP);
            return Selector::Nothing;
        };
        let selector = report.within(KEY, |report| selector.to_model(report));
        if selector == Selector::All(Vec::new()) {
            report.error(KEY, SELECTS_ALL, SELECTOR_HELP);
        }
        selector
    }
}

/// Returns the manifest of `master` or `worker`. A directory has these pools without declaring
/// them, and the controller creates them in a cluster.
pub(crate) fn built_in_pool(name: &str) -> Value {
    let role = if name == "master" {
        CONTROL_PLANE_ROLE.to_owned()
    } else {
        format!("node-role.kubernetes.io/{name}")
    };
    let labels = json!({
        built_in_label(): "",
        format!("pools.operator.{GROUP}/{name}"): "",
    });
    json!({
        "apiVersion": POOL.api_version(),
        "kind": POOL.name,
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "machineConfigSelector": {"matchLabels": {ROLE: name}},
            "nodeSelector": {"matchLabels": {role: ""}},
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::schema_check::unread_fields;
    use crate::document;
    use crate::model::Labels;

    fn selects(manifest: &Value, labels: &[(&str, &str)]) -> bool {
        let pool = read_pool(&document::from_value(manifest).unwrap(), None).object;
        let pairs = labels
            .iter()
            .map(|&(key, value)| (key.into(), value.into()));
        pool.nodes.matches(&Labels::from_iter(pairs))
    }

    #[test]
    fn the_default_master_selects_either_name_of_its_role_also_as_the_first_release_stored_it() {
        let objects = include_str!("../../../tests/fixtures/release-1/cluster.json");
        let objects: Vec<Value> = serde_json::from_str(objects).unwrap();
        let is_master = |object: &Value| object["metadata"]["name"] == "master";
        let stored = objects.into_iter().find(is_master).unwrap();
        let worker = ("node-role.kubernetes.io/worker", "");
        for master in [stored, built_in_pool("master")] {
            assert!(selects(&master, &[(CONTROL_PLANE_ROLE, "")]));
            assert!(selects(&master, &[(MASTER_ROLE, ""), worker]));
            assert!(!selects(&master, &[worker]));
            let windows = ("kubernetes.io/os", "windows");
            assert!(!selects(&master, &[(MASTER_ROLE, ""), windows]));
        }
    }

    #[test]
    fn a_master_pool_of_the_users_own_selects_what_it_says() {
        let mut declared = built_in_pool("master");
        declared["metadata"]["labels"] = json!({});
        let mut edited = built_in_pool("master");
        edited["spec"]["nodeSelector"]["matchLabels"]["rack"] = json!("a");
        for master in [declared, edited] {
            assert!(selects(&master, &[(CONTROL_PLANE_ROLE, ""), ("rack", "a")]));
            assert!(!selects(&master, &[(MASTER_ROLE, ""), ("rack", "a")]));
        }
    }

    #[test]
    fn the_spec_struct_skips_only_these_fields_of_the_schema() {
        let unread = unread_fields::<PoolSpec>(&POOL);
        assert_eq!(
            unread,
            ["/configuration", "/pinnedImageSets", "/osImageStream"]
        );
    }
}
