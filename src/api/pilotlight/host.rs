//! Host, of our own `pilotlight.dev/v1alpha1`. It goes with either dialect.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{host_part, provisioning};
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::api::{Kind, POLICY};
use crate::document::{Field as F, Level, Node, Report, Schema};
use crate::ignition;
use crate::model::{Boot, Host, Identifier, MAX_HOSTNAME_BYTES, Registration, is_object_name};

pub(crate) const HOST: Kind = Kind {
    group: POLICY.group,
    version: POLICY.version,
    name: "Host",
    plural: "hosts",
    short_names: &[],
    about: "One machine. Its name is its hostname and its Node's name.",
    shape: Schema::Object(&meta::manifest(SPEC)),
    status: &[
        F::text("fault").about("Why the controller cannot use the Host."),
        F::integer("version"),
        F::text("uid").about("The uid of the Host that `install`, `boot` and `running` are about."),
        F::new("install", Schema::Free)
            .about("What `pilotlight hosts install` has asked for, and how far that is."),
        F::new("boot", Schema::Free).about("What `pilotlight hosts boot` has asked for."),
        F::new("running", Schema::Free).about("What the machine's `converge` has last reported."),
    ],
    columns: &[
        ("Pool", "string", ".spec.pool"),
        ("Install", "string", ".status.install.stage"),
    ],
};

const SPEC: &[F] = &[
    F::text("pool").required(),
    F::object(
        "match",
        &[
            F::new("mac", Schema::OneOrMore),
            F::new("uuid", Schema::OneOrMore),
            F::new("serial", Schema::OneOrMore),
        ],
    )
    .about("A machine that has any of these is this Host. Each is one text, or a list."),
    provisioning::NODE_LABELS,
    provisioning::NODE_TAINTS,
    F::object("boot", &provisioning::boot(F::text("kernel")))
        .about("Over the pool's. Its `args` follow the pool's."),
    F::texts("kernelArguments").about("After those of the pool's configs."),
    F::new("config", Schema::Embedded(&ignition::SHAPE)).about("An Ignition config, merged last."),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HostSpec {
    pool: String,
    r#match: BTreeMap<String, Vec<String>>,
    boot: Option<Box<Boot>>,
    kernel_arguments: Option<Vec<String>>,
    #[serde(flatten)]
    registration: Registration,
}

pub(crate) fn read_host(node: &Node<'_>, file: Option<&Arc<Path>>) -> Parsed<Host> {
    let (mut reading, spec) = ObjectParser::start::<HostSpec>(&HOST, node, file);
    let is_identified = reading.is_identified();
    reading.check_name(Level::Error);
    if reading.origin.name.len() > MAX_HOSTNAME_BYTES {
        let message = format!("a hostname has at most {MAX_HOSTNAME_BYTES} characters");
        reading.report.error("metadata.name", message, "shorten it");
    }
    let identifiers = reading.report.within("spec", |report| {
        report.past_blanks(|report| spec.check(report))
    });
    let matched = node.get("spec").and_then(|spec| spec.get("match"));
    if matched.is_some_and(|it| it.is_blank() && !it.members().is_empty()) {
        reading
            .report
            .error(
                "spec.match",
                "no identifier has a value",
                "give one, or remove `match`",
            )
            .line = matched.map(|it| it.line);
    }
    let config = node.get("spec").and_then(|spec| spec.get("config"));
    let (part, diagnostics) = host_part::read(reading, config, spec.kernel_arguments);
    let object = Host {
        pool: spec.pool,
        identifiers,
        boot: spec.boot,
        registration: spec.registration,
        part,
    };
    Parsed {
        object,
        diagnostics,
        is_identified,
    }
}

impl HostSpec {
    /// Gives the identifiers that could be read.
    fn check(&self, report: &mut Report) -> Vec<Identifier> {
        if !is_object_name(&self.pool) {
            report.error(
                "pool",
                "this is no pool's name",
                "name a MachineConfigPool, such as `worker`",
            );
        }
        report.field("boot", &self.boot, |report, boot| {
            provisioning::check_boot(report, boot)
        });
        provisioning::check_registration(report, &self.registration);
        let mut identifiers = Vec::new();
        for key in Identifier::KEYS {
            for text in self.r#match.get(key).into_iter().flatten() {
                if text.contains(['“', '”', '‘', '’', '\u{200b}']) {
                    let help = "text pasted from a document has them; retype it";
                    report.within("match", |report| {
                        _ = report.error(key, "this has curly quotes or a hidden character", help)
                    });
                    continue;
                }
                let shared = (
                    "many machines have this very value",
                    "match the machine by another identifier",
                );
                match Identifier::read(key, text).and_then(|it| {
                    if it.is_placeholder() {
                        Err(shared)
                    } else {
                        Ok(it)
                    }
                }) {
                    Ok(identifier) => identifiers.push(identifier),
                    Err((message, help)) => {
                        report.within("match", |report| _ = report.error(key, message, help))
                    }
                }
            }
        }
        identifiers.sort();
        identifiers.dedup();
        identifiers
    }
}

/// A Host for a machine that has been seen.
pub(crate) fn manifest(name: &str, pool: &str, identifiers: &[Identifier]) -> Value {
    let matched: Value = identifiers
        .iter()
        .map(|it| {
            (
                it.key(),
                if let Identifier::Mac(mac) = it {
                    json!([mac])
                } else {
                    json!(it.value())
                },
            )
        })
        .collect();
    json!({"apiVersion": HOST.api_version(), "kind": HOST.name, "metadata": {"name": name}, "spec": {"pool": pool, "match": matched}})
}
