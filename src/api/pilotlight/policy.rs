//! PoolPolicy, of our own `pilotlight.dev/v1alpha1`. It goes with either dialect.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::disruption::{self, WrittenRule};
use super::{provisioning, safety};
use crate::api::Kind;
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::boot::hostname;
use crate::document::{Field as F, Level, Node, Report, Schema};
use crate::model::{
    Access, Drift, Join, Policy, Provisioning, RebootSettings, Registration, RolloutGuards,
    Strictness, Timings,
};

pub(crate) const POLICY: Kind = Kind {
    group: "pilotlight.dev",
    version: "v1alpha1",
    name: "PoolPolicy",
    plural: "poolpolicies",
    short_names: &[],
    about: "Settings for the pool of the same name. A field that the pool itself sets wins.",
    shape: Schema::Object(&meta::manifest(SPEC)),
    status: &[],
    columns: &[],
};

const DAY: i64 = 86400;

const SPEC: &[F] = &[
    F::object("rollout", ROLLOUT),
    F::new("drift", Schema::Choice(&["Revert", "Degrade", "Report"]))
        .about("What a machine does when something else changes what it manages. Default Revert."),
    F::list("disruption", &disruption::RULE)
        .about("What a change costs. The first match wins; the built-in rules come after."),
    F::object(
        "reboot",
        &[
            F::new("strategy", Schema::Choice(&["IfRequired", "Never"]))
                .about("With Never, a needed reboot waits for you."),
            F::new("minIntervalSeconds", Schema::Range(0, i32::MAX as i64))
                .about("The least time between two reboots of a node."),
        ],
    ),
    F::new("access", Schema::Choice(&["Token", "Identifier", "Open"]))
        .about("Who gets the config: a request with a token, also a Host's network boot, or anyone. Default Token."),
    F::new("agent", Schema::Choice(&["None", "Converge", "Cluster"]))
        .about("What a new machine is given to keep it on its config. Default None."),
    F::text("hostname")
        .about("For machines that have no Host. `{pool}`, `{mac}`, `{uuid}` and `{serial}` are filled in."),
    provisioning::NODE_LABELS,
    provisioning::NODE_TAINTS,
    F::object("join", JOIN).about("New machines join this kubeadm cluster."),
    F::object("boot", &provisioning::boot(F::text("kernel").required()))
        .about("What the pool's machines boot from the network."),
];

const JOIN: &[F] = &[
    F::text("apiServer")
        .required()
        .about("Its URL, as the machines reach it."),
    F::new("runtime", Schema::Choice(&["containerd", "crio", "cri-o"]))
        .about("Which the image has. Default containerd."),
    F::object(
        "kubelet",
        &[F::text("source").required(), F::text("hash").required()],
    )
    .about("The program's URL and its sha256-HEX or sha512-HEX, unless the image has a kubelet."),
];

const ROLLOUT: &[F] = &[
    F::new("debounceSeconds", Schema::Range(0, 3600))
        .about("The wait between an edit and its render."),
    F::new("applyTimeoutSeconds", Schema::Range(1, DAY))
        .about("After this, a node that is still applying counts as degraded."),
    F::new("drainTimeoutSeconds", Schema::Range(1, DAY))
        .about("After this, a drain is reported as stuck. It goes on."),
    F::new("drainRetrySeconds", Schema::Range(1, 1800))
        .about("The wait after an eviction was refused."),
    F::new("historyLimit", Schema::Range(0, 10_000))
        .about("How many old rendered configs to keep; 0 keeps all."),
    safety::CHECKS,
    safety::TRIAL,
    safety::CANARY,
    safety::ON_FAILURE,
    safety::WINDOWS,
    safety::ZONES,
];

#[derive(Default, Deserialize)]
struct Rollout {
    #[serde(flatten)]
    timings: Timings,
    #[serde(flatten)]
    safety: RolloutGuards,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PolicySpec {
    rollout: Rollout,
    drift: Drift,
    disruption: Option<Vec<WrittenRule>>,
    reboot: RebootSettings,
    access: Option<Access>,
    #[serde(flatten)]
    provisioning: Provisioning,
}

pub(crate) fn read_policy(node: &Node<'_>, file: Option<&Arc<Path>>) -> Parsed<Policy> {
    let (mut reading, spec) = ObjectParser::start::<PolicySpec>(&POLICY, node, file);
    reading.check_name(Level::Error);
    let is_identified = reading.is_identified();
    safety::check(&mut reading.report, node, &spec.rollout.safety);
    reading.report.within("spec", |report| {
        report.past_blanks(|report| {
            check_provisioning(report, &spec.provisioning, &reading.origin.name)
        });
    });
    let mut rules = Vec::new();
    reading.report.within("spec", |report| {
        report.past_blanks(|report| {
            report.each("disruption", &spec.disruption, |report, rule| {
                rules.extend(rule.to_model(report))
            })
        });
    });
    let diagnostics = reading.diagnostics(|_| None, Strictness::Strict);
    let object = Policy {
        origin: reading.origin,
        timings: spec.rollout.timings,
        safety: spec.rollout.safety,
        drift: spec.drift,
        rules,
        rebooting: spec.reboot,
        access: spec.access,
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
    if settings
        .hostname
        .as_deref()
        .is_some_and(|pattern| !hostname::is_pattern(pattern, pool))
    {
        let help =
            "use lower-case letters, digits, `-`, `.`, and {pool}, {mac}, {uuid} or {serial}";
        report.error(
            "hostname",
            "this gives no hostname of at most 64 characters",
            help,
        );
    }
    report.field("join", &settings.join, check_join);
    let Registration {
        node_labels,
        node_taints,
    } = &settings.registration;
    for (key, is_empty) in [
        ("nodeLabels", node_labels.is_empty()),
        ("nodeTaints", node_taints.is_empty()),
    ] {
        if !is_empty && settings.join.is_none() {
            report.warn(
                key,
                "this is only for machines that `join` brings into a cluster",
                "add `join`",
            );
        }
    }
}

fn check_join(report: &mut Report, join: &Join) {
    let is_url = |text: &str, scheme: &str| {
        let rest = text.strip_prefix(scheme).unwrap_or_default();
        !rest.is_empty()
            && !rest.starts_with('/')
            && rest.bytes().all(|byte| byte.is_ascii_graphic())
    };
    if !is_url(&join.api_server, "https://") {
        report.error(
            "apiServer",
            "this is not an https URL",
            "write https://HOST:6443",
        );
    }
    report.field("kubelet", &join.kubelet, |report, kubelet| {
        if !["http://", "https://"]
            .iter()
            .any(|scheme| is_url(&kubelet.source, scheme))
        {
            report.error(
                "source",
                "this is not an http or https URL",
                "give the URL of the kubelet program",
            );
        }
        let (function, digits) = kubelet.hash.split_once('-').unwrap_or_default();
        if !matches!(
            (function, hex::decode(digits).map(|it| it.len())),
            ("sha256", Ok(32)) | ("sha512", Ok(64))
        ) {
            report.error(
                "hash",
                "this is not a hash",
                "write sha256- or sha512-, and then all its hex digits",
            );
        }
    });
}
