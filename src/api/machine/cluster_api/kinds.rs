//! PilotlightCluster, PilotlightMachine and PilotlightMachineTemplate.

use serde_json::{Value, json};

use crate::api::core::selector;
use crate::api::machine::crds::{ADDRESSES, CONDITIONS, TEMPLATE_METADATA, namespaced};
use crate::api::{Kind, meta};
use crate::document::{Field, Schema};

const MACHINE_SPEC: &[Field] = &[
    Field::text("pool")
        .default(r#""worker""#)
        .about("Only a Host of this pool is claimed."),
    selector::field("hostSelector").about("Only a Host with these labels is claimed."),
    Field::text("providerID").about("Is set once the Host has booted."),
];

pub(crate) const MACHINE: Kind = Kind {
    group: "infrastructure.cluster.x-k8s.io",
    version: "v1alpha1",
    name: "PilotlightMachine",
    plural: "pilotlightmachines",
    short_names: &[],
    description: "Claims and installs a Host for a Machine of Cluster API.",
    schema: Schema::Object(&meta::manifest(MACHINE_SPEC)),
    status: &[
        Field::object("initialization", &[Field::boolean("provisioned")]),
        Field::boolean("ready"),
        Field::text("failureDomain"),
        Field::text("failureReason"),
        Field::text("failureMessage"),
        ADDRESSES,
        CONDITIONS,
    ],
    columns: &[
        ("Pool", "string", ".spec.pool"),
        (
            "Host",
            "string",
            r".metadata.annotations['pilotlight\.dev/host']",
        ),
        (
            "Provisioned",
            "boolean",
            ".status.initialization.provisioned",
        ),
        (
            "Message",
            "string",
            r#".status.conditions[?(@.type=="Ready")].message"#,
        ),
    ],
};

pub(crate) const MACHINE_TEMPLATE: Kind = Kind {
    name: "PilotlightMachineTemplate",
    plural: "pilotlightmachinetemplates",
    description: "Says which Hosts the Machines of a MachineDeployment may claim.",
    schema: Schema::Object(&meta::manifest(&[Field::object(
        "template",
        &[TEMPLATE_METADATA, Field::object("spec", MACHINE_SPEC)],
    )
    .required()])),
    status: &[
        Field::new("capacity", Schema::TextMap),
        Field::object(
            "nodeInfo",
            &[Field::text("architecture"), Field::text("operatingSystem")],
        ),
    ],
    columns: &[("Pool", "string", ".spec.template.spec.pool")],
    ..MACHINE
};

pub(crate) const CLUSTER: Kind = Kind {
    name: "PilotlightCluster",
    plural: "pilotlightclusters",
    description: "A Cluster's infrastructure. As its controlPlaneRef too, it stands in for a \
                  control plane that Cluster API has not made.",
    schema: Schema::Object(&meta::manifest(&[Field::object(
        "controlPlaneEndpoint",
        &[
            Field::text("host").required(),
            Field::new("port", Schema::Range(1, 65535)).required(),
        ],
    )])),
    status: &[
        Field::object(
            "initialization",
            &[
                Field::boolean("provisioned"),
                Field::boolean("controlPlaneInitialized"),
            ],
        ),
        Field::boolean("ready"),
        Field::boolean("initialized"),
        Field::boolean("externalManagedControlPlane"),
        CONDITIONS,
    ],
    columns: &[
        ("Endpoint", "string", ".spec.controlPlaneEndpoint.host"),
        (
            "Provisioned",
            "boolean",
            ".status.initialization.provisioned",
        ),
    ],
    ..MACHINE
};

pub(crate) fn crds() -> Vec<Value> {
    let crd = |kind: &Kind| {
        let mut crd = namespaced(kind);
        crd["metadata"]["labels"] = json!({
            "cluster.x-k8s.io/v1beta1": kind.version,
            "cluster.x-k8s.io/v1beta2": kind.version,
        });
        crd["spec"]["names"]["categories"] = json!(["cluster-api"]);
        crd
    };
    [&CLUSTER, &MACHINE, &MACHINE_TEMPLATE].map(crd).into()
}
