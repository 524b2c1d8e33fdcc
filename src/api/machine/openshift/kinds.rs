//! The three kinds, with their published fields and columns.

use serde_json::{Value, json};

use crate::api::core::selector;
use crate::api::machine::crds::{ADDRESSES, CONDITIONS, TEMPLATE_METADATA, namespaced};
use crate::api::{Kind, meta};
use crate::document::{Field, Schema};

const HOOKS: Schema = Schema::Object(&[
    Field::text("name").required(),
    Field::text("owner").required(),
]);

const MACHINE_SPEC: &[Field] = &[
    TEMPLATE_METADATA.about("The labels and annotations of the Machine's Node."),
    Field::list(
        "taints",
        &Schema::Object(&[
            Field::text("key").required(),
            Field::text("value"),
            Field::text("effect").required(),
            Field::text("timeAdded"),
        ]),
    ),
    Field::object(
        "lifecycleHooks",
        &[
            Field::list("preDrain", &HOOKS),
            Field::list("preTerminate", &HOOKS),
        ],
    )
    .about("A deletion waits before the drain, or before the power-off, while any is listed."),
    Field::object("providerSpec", &[Field::new("value", Schema::Free)]),
    Field::text("providerID"),
];

const REFERENCE: &[Field] = &[
    Field::text("apiVersion"),
    Field::text("kind"),
    Field::text("namespace"),
    Field::text("name"),
    Field::text("uid"),
];

pub(crate) const MACHINE: Kind = Kind {
    group: "machine.openshift.io",
    version: "v1beta1",
    name: "Machine",
    plural: "machines",
    short_names: &[],
    description: "Asks for one node. On bare metal it claims a Host, and installs it.",
    schema: Schema::Object(&meta::manifest(MACHINE_SPEC)),
    status: &[
        Field::text("phase"),
        Field::object("nodeRef", REFERENCE),
        ADDRESSES,
        CONDITIONS,
        Field::text("lastUpdated"),
        Field::text("errorReason"),
        Field::text("errorMessage"),
        Field::new("providerStatus", Schema::Free),
        Field::object(
            "lastOperation",
            &[
                Field::text("description"),
                Field::text("type"),
                Field::text("state"),
                Field::text("lastUpdated"),
            ],
        ),
    ],
    columns: &[
        ("Phase", "string", ".status.phase"),
        (
            "Type",
            "string",
            r".metadata.labels['machine\.openshift\.io/instance-type']",
        ),
        (
            "Region",
            "string",
            r".metadata.labels['machine\.openshift\.io/region']",
        ),
        (
            "Zone",
            "string",
            r".metadata.labels['machine\.openshift\.io/zone']",
        ),
    ],
};

const WIDE_COLUMNS: [(&str, &str); 3] = [
    ("Node", ".status.nodeRef.name"),
    ("ProviderID", ".spec.providerID"),
    (
        "State",
        r".metadata.annotations['machine\.openshift\.io/instance-state']",
    ),
];

const COUNT: Schema = Schema::Range(0, i32::MAX as i64);

pub(crate) const MACHINE_SET: Kind = Kind {
    name: "MachineSet",
    plural: "machinesets",
    description: "Keeps a number of Machines.",
    schema: Schema::Object(&meta::manifest(&[
        Field::new("replicas", COUNT).default("1"),
        Field::new("minReadySeconds", COUNT),
        Field::new(
            "deletePolicy",
            Schema::Choice(&["Random", "Newest", "Oldest"]),
        ),
        selector::field("selector"),
        Field::object(
            "template",
            &[TEMPLATE_METADATA, Field::object("spec", MACHINE_SPEC)],
        ),
    ])),
    status: &[
        Field::integer("replicas"),
        Field::integer("fullyLabeledReplicas"),
        Field::integer("readyReplicas"),
        Field::integer("availableReplicas"),
        Field::integer("observedGeneration"),
        Field::text("labelSelector"),
        CONDITIONS,
        Field::text("errorReason"),
        Field::text("errorMessage"),
    ],
    columns: &[
        ("Desired", "integer", ".spec.replicas"),
        ("Current", "integer", ".status.replicas"),
        ("Ready", "integer", ".status.readyReplicas"),
        ("Available", "string", ".status.availableReplicas"),
    ],
    ..MACHINE
};

pub(crate) const HEALTH_CHECK: Kind = Kind {
    name: "MachineHealthCheck",
    plural: "machinehealthchecks",
    short_names: &["mhc", "mhcs"],
    description: "Repairs or replaces the Machines whose Nodes are unhealthy.",
    schema: Schema::Object(&meta::manifest(&[
        selector::field("selector"),
        Field::list(
            "unhealthyConditions",
            &Schema::Object(&[
                Field::text("type"),
                Field::text("status"),
                Field::text("timeout"),
            ]),
        ),
        Field::new("maxUnhealthy", Schema::IntegerOrText).default(r#""100%""#),
        Field::text("nodeStartupTimeout")
            .default(r#""10m""#)
            .about("Counts from the claim of a Host. `0` turns it off."),
        Field::object("remediationTemplate", REFERENCE),
    ])),
    status: &[
        Field::integer("expectedMachines"),
        Field::integer("currentHealthy"),
        Field::integer("remediationsAllowed"),
        CONDITIONS,
    ],
    columns: &[
        ("MaxUnhealthy", "string", ".spec.maxUnhealthy"),
        ("ExpectedMachines", "integer", ".status.expectedMachines"),
        ("CurrentHealthy", "integer", ".status.currentHealthy"),
    ],
    ..MACHINE
};

pub(crate) fn crds() -> Vec<Value> {
    let mut machine = namespaced(&MACHINE);
    let columns = &mut machine["spec"]["versions"][0]["additionalPrinterColumns"];
    if let Some(columns) = columns.as_array_mut() {
        for (name, path) in WIDE_COLUMNS {
            columns.push(json!({"name": name, "type": "string", "jsonPath": path, "priority": 1}));
        }
    }
    let mut set = namespaced(&MACHINE_SET);
    set["spec"]["versions"][0]["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.labelSelector",
    });
    vec![machine, set, namespaced(&HEALTH_CHECK)]
}
