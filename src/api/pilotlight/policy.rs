//! The kind PoolPolicy, which holds pilotlight's own settings for the pool of the same name: its
//! schema, and how it is read into the model.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::disruption::{self, RuleSpec};
use super::network::{self, NetworkSpec};
use super::{provisioning, safety, vars};
use crate::api::Kind;
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::boot::hostname;
use crate::document::{DocNode, Field, Level, Report, Schema, shown};
use crate::model::{
    Access, Download, Drift, Join, Policy, Provisioning, RebootSettings, RolloutGuards, Strictness,
    Timings, Vars,
};

pub(crate) const POLICY: Kind = Kind {
    group: "pilotlight.dev",
    version: "v1alpha1",
    name: "PoolPolicy",
    plural: "poolpolicies",
    short_names: &[],
    description: "Settings for the pool of the same name. A field that the pool itself sets wins.",
    schema: Schema::Object(&meta::manifest(SPEC)),
    status: &[],
    columns: &[],
};

const DAY: i64 = 86400;

const SPEC: &[Field] = &[
    Field::object("rollout", ROLLOUT),
    Field::new("drift", Schema::Choice(&["Revert", "Degrade", "Report"])).about(
        "What a machine does about drift: outside changes to what it manages. Default Revert.",
    ),
    Field::list("disruption", &disruption::RULE).about(
        "Rules for the disruption that a change causes. The first match wins, and the \
             built-in rules come last.",
    ),
    Field::object(
        "reboot",
        &[
            Field::new("strategy", Schema::Choice(&["IfRequired", "Never"]))
                .about("With Never, a required reboot stays pending until you reboot the machine."),
            Field::new("minIntervalSeconds", Schema::Range(0, i32::MAX as i64))
                .about("The minimum time between two reboots of a node."),
        ],
    ),
    Field::new("access", Schema::Choice(&["Token", "Identifier", "Open"])).about(
        "Who may fetch the config: requests with a token (Token), those and a Host's \
         network boot (Identifier), or anyone (Open). Default Token.",
    ),
    Field::new("agent", Schema::Choice(&["None", "Converge", "Cluster"]))
        .about("The agent that a new machine gets, to keep it on its config. Default None."),
    Field::new("osUpdates", Schema::ChoiceOrOff(&["Coordinated", "Off"])).about(
        "With Coordinated, the OS's own updater downloads, and the agent reboots within the \
         pool's limits. With Off, it does nothing. If unset, it is left as it is.",
    ),
    Field::new("stageTimeoutSeconds", Schema::Range(1, DAY)).about(
        "How long each stage of an install may take before its Host shows as stuck. Writing \
         the disk gets three times as long. Default 1200.",
    ),
    Field::text("hostname").about(
        "The hostname template for machines that have no Host. `{pool}`, `{mac}`, `{uuid}` and \
         `{serial}` are filled in.",
    ),
    vars::FIELD,
    network::FIELD,
    provisioning::NODE_LABELS,
    provisioning::NODE_TAINTS,
    Field::object("join", JOIN).about("The kubeadm cluster that new machines join."),
    Field::object(
        "boot",
        &provisioning::boot(Field::text("kernel").required()),
    )
    .about("What the pool's machines boot from the network."),
];

const JOIN: &[Field] = &[
    Field::text("apiServer")
        .required()
        .about("The API server's URL, as the machines reach it."),
    Field::new("runtime", Schema::Choice(&["containerd", "crio", "cri-o"]))
        .about("The container runtime in the machines' image. Default containerd."),
    Field::object("kubelet", DOWNLOAD).about(
        "The kubelet's URL and hash (sha256-HEX or sha512-HEX), if the image has no kubelet.",
    ),
    Field::object("cniPlugins", DOWNLOAD).about(
        "The URL and hash of a tar archive of CNI plugins, which is unpacked into /opt/cni/bin.",
    ),
];

const DOWNLOAD: &[Field] = &[
    Field::text("source").required(),
    Field::text("hash").required(),
];

const ROLLOUT: &[Field] = &[
    Field::new("debounceSeconds", Schema::Range(0, 3600))
        .about("How long to wait after an edit before rendering."),
    Field::new("applyTimeoutSeconds", Schema::Range(1, DAY))
        .about("How long a node may take to apply a config before it counts as degraded."),
    Field::new("drainTimeoutSeconds", Schema::Range(1, DAY))
        .about("How long a drain may take before it is reported as stuck. The drain continues."),
    Field::new("drainRetrySeconds", Schema::Range(1, 1800))
        .about("How long to wait before retrying a refused eviction."),
    Field::new("historyLimit", Schema::Range(0, 10_000))
        .about("How many old revisions to keep; 0 keeps all."),
    safety::CHECKS,
    safety::TRIAL,
    safety::CANARY,
    safety::ON_FAILURE,
    safety::WINDOWS,
    safety::ZONES,
];

#[derive(Default, Deserialize)]
struct RolloutSpec {
    #[serde(flatten)]
    timings: Timings,
    #[serde(flatten)]
    guards: RolloutGuards,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PolicySpec {
    rollout: RolloutSpec,
    drift: Drift,
    disruption: Option<Vec<RuleSpec>>,
    reboot: RebootSettings,
    access: Option<Access>,
    vars: Vars,
    network: Option<NetworkSpec>,
    #[serde(flatten)]
    provisioning: Provisioning,
}

pub(crate) fn read_policy(node: &DocNode<'_>, file: Option<&Arc<Path>>) -> Parsed<Policy> {
    let (mut parser, mut spec) = ObjectParser::start::<PolicySpec>(&POLICY, node, file);
    parser.check_name(Level::Error);
    let is_identified = parser.is_identified();
    safety::check(&mut parser.report, node, &spec.rollout.guards);
    vars::check(&mut parser.report, node, &mut spec.vars);
    let network = network::of_pool(&mut parser.report, spec.network);
    let mut rules = Vec::new();
    parser.report.within("spec", |report| {
        report.skip_invalid_fields(|report| {
            check_provisioning(report, &spec.provisioning, &parser.origin.name)
        });
        report.skip_invalid_fields(|report| {
            report.each("disruption", &spec.disruption, |report, rule| {
                rules.extend(rule.to_model(report))
            })
        });
    });
    let diagnostics = parser.diagnostics(|_| None, Strictness::Strict);
    let object = Policy {
        origin: parser.origin,
        timings: spec.rollout.timings,
        guards: spec.rollout.guards,
        drift: spec.drift,
        rules,
        reboot: spec.reboot,
        access: spec.access,
        vars: spec.vars,
        network,
        provisioning: Arc::new(spec.provisioning),
    };
    Parsed {
        object,
        diagnostics,
        is_identified,
    }
}

fn check_provisioning(report: &mut Report, settings: &Provisioning, pool: &str) {
    report.field("boot", &settings.boot, |report, boot| {
        if boot.kernel.is_empty() {
            report.error(
                "kernel",
                "this has no value",
                "give a path below --assets, or a URL",
            );
        }
        provisioning::check_boot(report, boot);
    });
    provisioning::check_registration(report, &settings.registration);
    if let Some(pattern) = &settings.hostname
        && !hostname::is_valid_pattern(pattern, pool)
    {
        let help =
            "use lower-case letters, digits, `-`, `.`, and {pool}, {mac}, {uuid} or {serial}";
        report.error(
            "hostname",
            format!(
                "{} does not produce a valid hostname of at most 64 characters",
                shown(pattern)
            ),
            help,
        );
    }
    report.field("join", &settings.join, check_join);
    if settings.join.is_none() {
        let message = "this is only for machines that `join` brings into a cluster";
        if !settings.registration.node_labels.is_empty() {
            report.warn("nodeLabels", message, "add `join`");
        }
        if !settings.registration.node_taints.is_empty() {
            report.warn("nodeTaints", message, "add `join`");
        }
    }
}

fn check_join(report: &mut Report, join: &Join) {
    if !is_url(&join.api_server, "https://") {
        report.error(
            "apiServer",
            format!("{} is not an https URL", shown(&join.api_server)),
            "write https://HOST:6443",
        );
    }
    report.field("kubelet", &join.kubelet, |report, kubelet| {
        check_download(report, kubelet, "give the URL of the kubelet program");
    });
    report.field("cniPlugins", &join.cni_plugins, |report, plugins| {
        check_download(report, plugins, "give the URL of the plugins' tar archive");
    });
}

fn check_download(report: &mut Report, download: &Download, source_help: &'static str) {
    if !is_url(&download.source, "http://") && !is_url(&download.source, "https://") {
        report.error("source", "this is not an http or https URL", source_help);
    }
    if !is_hash(&download.hash) {
        report.error(
            "hash",
            format!("{} is not a hash", shown(&download.hash)),
            "write sha256- or sha512-, and then all its hex digits",
        );
    }
}

/// Returns true if the text is this scheme, then a host, and has only printable ASCII.
fn is_url(text: &str, scheme: &str) -> bool {
    let rest = text.strip_prefix(scheme).unwrap_or_default();
    !rest.is_empty() && !rest.starts_with('/') && rest.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Returns true for `sha256-HEX` or `sha512-HEX` with the right number of digits.
fn is_hash(text: &str) -> bool {
    let (function, digits) = text.split_once('-').unwrap_or_default();
    let length = hex::decode(digits).map(|bytes| bytes.len());
    matches!((function, length), ("sha256", Ok(32)) | ("sha512", Ok(64)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::schema_check::unread_fields;

    #[test]
    fn the_spec_struct_reads_every_field_of_the_schema() {
        let unread = unread_fields::<PolicySpec>(&POLICY);
        assert!(unread.is_empty(), "{unread:?}");
    }
}
