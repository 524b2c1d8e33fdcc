//! The kind Host, which describes one machine: its schema, and how it is read into the model.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::network::{self, NetworkSpec};
use super::{host_part, provisioning, vars};
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::api::{Kind, POLICY};
use crate::document::{DocNode, Field, Level, Report, Schema, shown};
use crate::ignition;
use crate::model::{
    Bmc, Boot, Host, Identifier, MAX_HOSTNAME_BYTES, Registration, Vars, is_object_name,
};

pub(crate) const HOST: Kind = Kind {
    group: POLICY.group,
    version: POLICY.version,
    name: "Host",
    plural: "hosts",
    short_names: &[],
    description: "One machine. Its name is its hostname and its Node's name.",
    schema: Schema::Object(&meta::manifest(SPEC)),
    status: &[
        Field::text("fault").about("Why the controller cannot use the Host."),
        Field::object("part", &[Field::text("name"), Field::text("inputs")]).about(
            "The HostPart that the node should run, if that depends on more than the Host, and a \
             hash of what it took from the Host.",
        ),
        Field::integer("version"),
        Field::text("stage").about("How far the machine has come."),
        Field::text("message").about("What the stage means, or what holds the machine up."),
        Field::text("os"),
        Field::text("kubelet"),
        Field::text("drainedFor").about("The `since` of the outage that the node is drained for."),
        Field::text("uid").about("The UID of the Host that the fields below refer to."),
        Field::new("install", Schema::Free)
            .about("The request from `pilotlight hosts install`, and its progress."),
        Field::new("boot", Schema::Free).about("The request from `pilotlight hosts boot`."),
        Field::new("running", Schema::Free)
            .about("The last report from `converge` on the machine."),
        Field::new("outage", Schema::Free).about("The request to take the machine out of service."),
        Field::new("parked", Schema::Free),
        Field::new("claim", Schema::Free).about("The Machine that has the Host."),
        Field::text("retired"),
        Field::new("power", Schema::Free).about("What the BMC said when it was last asked."),
        Field::text("refusedLogin").about("Identifies credentials that the BMC has refused."),
        Field::integer("starts"),
        Field::new("hardware", Schema::Free).about("What the installer has found."),
        Field::text("installedOn"),
        Field::boolean("isDiskReleased"),
        Field::list(
            "timeline",
            &Schema::Object(&[Field::text("at"), Field::text("text")]),
        ),
    ],
    columns: &[
        ("Pool", "string", ".spec.pool"),
        ("Install", "string", ".status.install.stage"),
        ("Stage", "string", ".status.stage"),
        ("Power", "string", ".status.power.state"),
        ("Machine", "string", ".status.claim.machine.name"),
        ("OS", "string", ".status.os"),
        ("Kubelet", "string", ".status.kubelet"),
        ("Message", "string", ".status.message"),
    ],
};

const SPEC: &[Field] = &[
    Field::text("pool").required(),
    Field::object(
        "match",
        &[
            Field::new("mac", Schema::OneOrMore),
            Field::new("uuid", Schema::OneOrMore),
            Field::new("serial", Schema::OneOrMore),
        ],
    )
    .about("Identifiers of the machine; any one is enough to match. Each is a string or a list."),
    provisioning::NODE_LABELS,
    provisioning::NODE_TAINTS,
    Field::object("boot", &provisioning::boot(Field::text("kernel")))
        .about("Overrides the pool's network boot settings. `args` are appended to the pool's."),
    vars::FIELD,
    network::FIELD,
    Field::object(
        "bmc",
        &[
            Field::text("address")
                .required()
                .about("redfish://HOST, with the system's path if the BMC has several."),
            Field::text("credentialsName")
                .about("The secret with its `username` and `password`. No config can refer to it."),
            Field::text("fingerprint").about("The hash of its certificate, as sha256-HEX."),
        ],
    )
    .about("The machine's management controller."),
    Field::boolean("claimable")
        .about("A Machine may take the Host, and install it. The default is false."),
    Field::texts("kernelArguments")
        .about("Kernel arguments, appended to those of the pool's configs."),
    Field::new("config", Schema::Embedded(&ignition::SHAPE))
        .about("An Ignition config, merged last."),
];

/// The spec without `config`, which the Ignition reader takes from the manifest itself.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HostSpec {
    pool: String,
    r#match: BTreeMap<String, Vec<String>>,
    boot: Option<Box<Boot>>,
    vars: Vars,
    network: Option<NetworkSpec>,
    bmc: Option<Box<Bmc>>,
    claimable: bool,
    kernel_arguments: Option<Vec<String>>,
    #[serde(flatten)]
    registration: Registration,
}

pub(crate) fn read_host(node: &DocNode<'_>, file: Option<&Arc<Path>>) -> Parsed<Host> {
    let (mut parser, mut spec) = ObjectParser::start::<HostSpec>(&HOST, node, file);
    let is_identified = parser.is_identified();
    parser.check_name(Level::Error);
    if parser.origin.name.len() > MAX_HOSTNAME_BYTES {
        let message = format!("a hostname has at most {MAX_HOSTNAME_BYTES} characters");
        parser.report.error("metadata.name", message, "shorten it");
    }
    let identifiers = parser.report.within("spec", |report| {
        report.skip_invalid_fields(|report| {
            spec.check(report);
            report.within("match", |report| spec.read_identifiers(report))
        })
    });
    check_match_has_values(node, &mut parser.report);
    vars::check(&mut parser.report, node, &mut spec.vars);
    if let Some(bmc) = &mut spec.bmc
        && let Some(name) = &mut bmc.credentials_name
    {
        *name = ignition::secret::for_host(name, Some(&parser.origin.name));
    }
    let macs = spec.macs();
    let network = network::of_host(&mut parser.report, spec.network);
    let labels = std::mem::take(&mut parser.labels);
    let (own_overlay, diagnostics) = host_part::from_host(parser, node, spec.kernel_arguments);
    let object = Host {
        pool: spec.pool,
        identifiers,
        macs,
        network: network.map(Box::new),
        boot: spec.boot,
        registration: spec.registration,
        labels,
        vars: spec.vars,
        bmc: spec.bmc,
        is_claimable: spec.claimable,
        own_overlay,
    };
    Parsed {
        object,
        diagnostics,
        is_identified,
    }
}

/// Warns of what would stop a power command. The machine gets its config all the same.
fn check_bmc(report: &mut Report, bmc: &Bmc) {
    let help = "correct it; until then, no power command can be sent";
    match bmc.redfish_address() {
        Err(message) => _ = report.warn("address", message, help),
        Ok(address) if address.url.scheme() == "http" => {
            let message = "the BMC's password is sent with no encryption";
            report.warn("address", message, "remove `+http`, and give a fingerprint");
        }
        Ok(_) => {}
    }
    if let Err(message) = bmc.pinned_hash() {
        report.warn("fingerprint", message, help);
    }
}

/// Reports a `match` that has keys, all of them blank.
fn check_match_has_values(manifest: &DocNode<'_>, report: &mut Report) {
    let Some(block) = manifest.get("spec").and_then(|spec| spec.get("match")) else {
        return;
    };
    if block.is_blank() && !block.members().is_empty() {
        let help = "give one, or remove `match`";
        let finding = report.error("spec.match", "no identifier has a value", help);
        finding.line = Some(block.line);
    }
}

impl HostSpec {
    fn check(&self, report: &mut Report) {
        if !is_object_name(&self.pool) {
            report.error(
                "pool",
                format!("{} is not a valid pool name", shown(&self.pool)),
                "name a MachineConfigPool, such as `worker`",
            );
        }
        report.field("boot", &self.boot, |report, boot| {
            provisioning::check_boot(report, boot)
        });
        provisioning::check_registration(report, &self.registration);
        report.field("bmc", &self.bmc, |report, bmc| check_bmc(report, bmc));
    }

    /// Returns the valid MAC addresses in `match`, in their order and without repeats.
    fn macs(&self) -> Vec<String> {
        let texts = self.r#match.get("mac").into_iter().flatten();
        let macs = texts.filter_map(|text| read_identifier("mac", text).ok());
        let mut macs: Vec<String> = macs.map(|mac| mac.value().to_owned()).collect();
        let mut seen = HashSet::new();
        macs.retain(|mac| seen.insert(mac.clone()));
        macs.shrink_to_fit();
        macs
    }

    /// Returns the valid identifiers in `match`, sorted and without repeats, and reports the
    /// others.
    fn read_identifiers(&self, report: &mut Report) -> Vec<Identifier> {
        let mut identifiers = Vec::new();
        for key in Identifier::KEYS {
            for text in self.r#match.get(key).into_iter().flatten() {
                match read_identifier(key, text) {
                    Ok(identifier) => identifiers.push(identifier),
                    Err((message, help)) => {
                        report.error(key, format!("{message}: {}", shown(text)), help);
                    }
                }
            }
        }
        identifiers.sort();
        identifiers.dedup();
        identifiers.shrink_to_fit();
        identifiers
    }
}

/// Parses one value of `match`. The error is a message and its help.
fn read_identifier(key: &str, text: &str) -> Result<Identifier, (&'static str, &'static str)> {
    if text.contains(['“', '”', '‘', '’', '\u{200b}']) {
        return Err((
            "this has curly quotes or a hidden character",
            "text pasted from a document has them; retype it",
        ));
    }
    let identifier = Identifier::parse(key, text)?;
    if identifier.is_placeholder() {
        return Err((
            "many machines share this value",
            "match the machine by another identifier",
        ));
    }
    Ok(identifier)
}

/// Returns the manifest of a new Host that matches a machine by these identifiers.
pub(crate) fn manifest(name: &str, pool: &str, identifiers: &[Identifier]) -> Value {
    let mut matched = json!({});
    for identifier in identifiers {
        matched[identifier.key()] = match identifier {
            Identifier::Mac(mac) => json!([mac]),
            _ => json!(identifier.value()),
        };
    }
    json!({
        "apiVersion": HOST.api_version(),
        "kind": HOST.name,
        "metadata": {"name": name},
        "spec": {"pool": pool, "match": matched},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::schema_check::unread_fields;

    #[test]
    fn the_spec_struct_reads_every_field_of_the_schema() {
        let unread = unread_fields::<HostSpec>(&HOST);
        assert!(unread.is_empty(), "{unread:?}");
    }
}
