//! The fields of KubeletConfig and ContainerRuntimeConfig.

use super::{GROUP, VERSION, kubelet_fields};
use crate::api::core::selector;
use crate::api::{Kind, meta};
use crate::document::{Field as F, Schema};

const POOLS: F = selector::field("machineConfigPoolSelector")
    .about("The pools to apply it to, by their labels.");
const STATUS: &[F] = &[F::integer("observedGeneration"), meta::CONDITIONS];

pub(crate) const KUBELET: Kind = Kind {
    group: GROUP,
    version: VERSION,
    name: "KubeletConfig",
    plural: "kubeletconfigs",
    short_names: &[],
    about: "Settings of the kubelet, for the pools that it selects.",
    shape: Schema::Object(&meta::manifest(&[
        POOLS,
        F::new("kubeletConfig", Schema::Free)
            .inner_keys(kubelet_fields::names)
            .about("Fields of a KubeletConfiguration."),
        F::new("logLevel", Schema::Range(0, 10)).about("The kubelet's verbosity."),
        F::boolean("autoSizingReserved")
            .about("Reserve memory and CPU for the system by the node's size."),
        F::object("tlsSecurityProfile", TLS_PROFILE)
            .about("The TLS versions and ciphers that the kubelet serves."),
    ])),
    status: STATUS,
    columns: &[],
};

const TLS_PROFILE: &[F] = &[
    F::new(
        "type",
        Schema::Choice(&["Intermediate", "Old", "Modern", "Custom"]),
    ),
    F::object("old", &[]),
    F::object("intermediate", &[]),
    F::object("modern", &[]),
    F::object("custom", &[F::texts("ciphers"), F::text("minTLSVersion")]),
];

pub(crate) const CONTAINER_RUNTIME: Kind = Kind {
    group: GROUP,
    version: VERSION,
    name: "ContainerRuntimeConfig",
    plural: "containerruntimeconfigs",
    short_names: &["ctrcfg"],
    about: "Settings of CRI-O, for the pools that it selects.",
    shape: Schema::Object(&meta::manifest(&[
        POOLS,
        F::object("containerRuntimeConfig", RUNTIME).required(),
    ])),
    status: STATUS,
    columns: &[],
};

const STORE: Schema = Schema::Object(&[F::text("path").required()]);

const RUNTIME: &[F] = &[
    F::new(
        "logLevel",
        Schema::Choice(&[
            "", "fatal", "panic", "error", "warn", "info", "debug", "trace",
        ]),
    ),
    F::integer("pidsLimit").about("The most processes in a container: 0, or at least 20."),
    F::new("logSizeMax", Schema::IntegerOrText)
        .about("The size of a container's log, above 8192; negative for no limit."),
    F::new("overlaySize", Schema::IntegerOrText).about("The size of a container's writable layer."),
    F::new("defaultRuntime", Schema::Choice(&["", "crun", "runc"])),
    F::list("additionalArtifactStores", &STORE).keywords(r#"{"minItems": 1, "maxItems": 10}"#),
    F::list("additionalImageStores", &STORE).keywords(r#"{"minItems": 1, "maxItems": 10}"#),
    F::list("additionalLayerStores", &STORE).keywords(r#"{"minItems": 1, "maxItems": 5}"#),
];
