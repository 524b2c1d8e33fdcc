//! PoolPolicy, of our own `pilotlight.dev/v1alpha1`. It goes with either dialect.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::Kind;
use super::disruption::{self, WrittenRule};
use super::meta::{self, Read, Reading};
use crate::document::{Field as F, Finding, Level, Node, Report, Shape};
use crate::model::{Boot, Drift, Policy, Rebooting, Strictness, Timings};

pub(crate) const POLICY: Kind = Kind {
    group: "pilotlight.dev",
    version: "v1alpha1",
    name: "PoolPolicy",
    plural: "poolpolicies",
    short_names: &[],
    about: "Settings for the pool of the same name. A field that the pool itself sets wins.",
    shape: Shape::Object(&meta::manifest(SPEC)),
    status: &[],
    columns: &[],
};

const NO_EFFECT: &str = "Accepted, and has no effect in this release.";
const DAY: i64 = 86400;

const SPEC: &[F] = &[
    F::object("rollout", ROLLOUT),
    F::new("drift", Shape::Choice(&["Revert", "Degrade", "Report"]))
        .about("What a machine does when something else changes what it manages. Default Revert."),
    F::list("disruption", &disruption::RULE)
        .about("What a change costs. The first match wins; the built-in rules come after."),
    F::object(
        "reboot",
        &[
            F::new("strategy", Shape::Choice(&["IfRequired", "Never"]))
                .about("With Never, a needed reboot waits for you."),
            F::new("minIntervalSeconds", Shape::Range(0, i32::MAX as i64))
                .about("The least time between two reboots of a node."),
        ],
    ),
    F::new("access", Shape::Choice(&["Open", "Token"]))
        .about("Whether a machine needs a token to get the config. Default Open."),
    F::new("agent", Shape::Choice(&["None", "Converge", "Cluster"])).about(NO_EFFECT),
    F::text("hostname").about(NO_EFFECT),
    F::new("nodeLabels", Shape::TextMap).about(NO_EFFECT),
    F::list("nodeTaints", &TAINT).about(NO_EFFECT),
    F::object(
        "join",
        &[F::text("apiServer"), F::text("runtime"), F::object("kubelet", &[F::text("source"), F::text("hash")])],
    )
    .about(NO_EFFECT),
    F::object("boot", BOOT).about("What the pool's machines boot from the network. `{arch}` is filled in."),
];

const BOOT: &[F] = &[
    F::text("kernel").required().about("A file in the server's --assets, or a URL. So are the next two."),
    F::texts("initrd"),
    F::text("rootfs").about("For Fedora CoreOS and RHCOS."),
    F::texts("args").about("Kernel arguments for the network boot, before the configs' own."),
    F::text("installDisk").about("With it, machines boot their disk. This release does not install to it."),
];

const ROLLOUT: &[F] = &[
    F::new("debounceSeconds", Shape::Range(0, 3600)).about("The wait between an edit and its render."),
    F::new("applyTimeoutSeconds", Shape::Range(1, DAY))
        .about("After this, a node that is still applying counts as degraded."),
    F::new("drainTimeoutSeconds", Shape::Range(1, DAY)).about("After this, a drain is reported as stuck. It goes on."),
    F::new("drainRetrySeconds", Shape::Range(1, 1800)).about("The wait after an eviction was refused."),
    F::new("historyLimit", Shape::Range(0, 10_000)).about("How many old rendered configs to keep; 0 keeps all."),
    F::list("checks", &Shape::Object(&[F::text("unit"), F::texts("exec"), F::integer("timeoutSeconds")]))
        .about(NO_EFFECT),
    F::object("canary", &[F::integer("nodes"), F::integer("soakSeconds")]).about(NO_EFFECT),
    F::new("onFailure", Shape::Choice(&["Halt", "Revert"])).about(NO_EFFECT),
    F::list(
        "windows",
        &Shape::Object(&[F::texts("days"), F::text("start"), F::integer("minutes"), F::text("timeZone")]),
    )
    .about(NO_EFFECT),
];

const TAINT: Shape = Shape::Object(&[
    F::text("key").required(),
    F::text("value"),
    F::new("effect", Shape::Choice(&["NoSchedule", "PreferNoSchedule", "NoExecute"])).required(),
]);

#[derive(Default, Deserialize)]
#[serde(default)]
struct PolicySpec {
    rollout: Timings,
    drift: Drift,
    disruption: Option<Vec<WrittenRule>>,
    reboot: Rebooting,
    access: Option<String>,
    boot: Option<Boot>,
}

pub(super) fn read_policy(node: &Node<'_>, file: Option<&Arc<Path>>) -> Read<Policy> {
    let (mut reading, spec) = Reading::start::<PolicySpec>(&POLICY, node, file);
    reading.check_name(Level::Error);
    let is_identified = reading.is_identified();
    let spec_node = node.get("spec");
    // Someone who asks for tokens or a maintenance window must not believe that they have them.
    for (place, fields, written) in
        [("spec", SPEC, spec_node), ("spec.rollout", ROLLOUT, spec_node.and_then(|spec| spec.get("rollout")))]
    {
        let is_set = |field: &&F| written.and_then(|written| written.get(field.name)).is_some();
        for field in fields.iter().filter(|field| field.about == NO_EFFECT).filter(is_set) {
            let finding = reading.report.warn(
                place,
                format!("`{}` has no effect in this release", field.name),
                "do not rely on it",
            );
            finding.path = std::mem::take(&mut finding.path).key(field.name);
        }
    }
    check_access(&mut reading.report, spec_node);
    reading.report.within("spec", |report| report.past_blanks(|report| report.field("boot", &spec.boot, check_boot)));
    let mut rules = Vec::new();
    reading.report.within("spec", |report| {
        report.past_blanks(|report| {
            report.each("disruption", &spec.disruption, |report, rule| rules.extend(rule.to_model(report)))
        });
    });
    let diagnostics = reading.diagnostics(|_| None, Strictness::Ours);
    let object = Policy {
        origin: reading.origin,
        timings: spec.rollout,
        drift: spec.drift,
        rules,
        rebooting: spec.reboot,
        needs_token: spec.access.as_deref() == Some("Token"),
        boot: spec.boot,
    };
    Read { object, diagnostics, is_identified }
}

/// A slip here would leave the pool open, so what is a warning in other fields is an error.
fn check_access(report: &mut Report, spec: Option<&Node<'_>>) {
    let members = spec.map(Node::members).unwrap_or_default();
    let written: Vec<_> = members.iter().filter(|(key, _)| key.eq_ignore_ascii_case("access")).collect();
    match written[..] {
        [(_, value)] if value.is_blank() => {
            report.within("spec", |report| _ = report.error("access", "this has no value", "write Open or Token"));
        }
        [_] => {}
        // It may be misspelt, misplaced or given twice.
        _ => {
            let is_about_it =
                |finding: &&mut Finding| [&finding.message, &finding.help].iter().any(|text| text.contains("`access`"));
            report.findings.iter_mut().filter(is_about_it).for_each(|finding| finding.level = Level::Error);
        }
    }
}

/// These go into a script.
fn check_boot(report: &mut Report, boot: &Boot) {
    let is_unfit = |text: &String| text.contains("${") || text.contains(char::is_control);
    let is_no_file = |text: &String| {
        is_unfit(text) || text.is_empty() || text.contains(' ') || text.split('/').any(|part| part == "..")
    };
    let files =
        [("kernel", std::slice::from_ref(&boot.kernel)), ("initrd", &boot.initrd), ("rootfs", boot.rootfs.as_slice())];
    for (key, _) in files.into_iter().filter(|(_, all)| all.iter().any(is_no_file)) {
        report.error(
            key,
            "this is neither an asset's name nor a URL",
            "give a path below --assets, or a URL, with no spaces",
        );
    }
    if boot.args.iter().any(is_unfit) {
        report.error(
            "args",
            "an argument holds `${` or a control character",
            "iPXE's variables are not filled in here; remove it",
        );
    }
    if boot.install_disk.is_some() {
        report.warn(
            "installDisk",
            "this release installs nothing, and the pool's machines boot their disks",
            "install them by other means",
        );
    }
}
