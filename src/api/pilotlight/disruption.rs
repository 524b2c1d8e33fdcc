//! Rules on what a change costs: a PoolPolicy's, and those of OpenShift's MachineConfiguration.

use std::path::Path;
use std::sync::Arc;

use glob::Pattern;
use serde::Deserialize;

use crate::api::Kind;
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::document::{Field as F, Node, Report, Schema, quoted};
use crate::ignition::is_unit_name;
use crate::model::{Action, Policy, Rule, RuleTarget, Strictness, UnitJob, UnitOp};

pub(crate) const RULE: Schema = Schema::Object(&[
    F::text("path").about("A file, or a directory with all below it. `*` and `**` are wildcards."),
    F::text("unit").about("A unit, with its drop-ins. `*` is a wildcard."),
    F::new(
        "action",
        Schema::Choice(&["None", "Reload", "Restart", "Drain", "Reboot"]),
    )
    .required(),
    F::text("service")
        .about("What to reload or restart; after a drain, to restart. By default, the unit."),
]);

#[derive(Deserialize)]
pub(crate) struct WrittenRule {
    path: Option<String>,
    unit: Option<String>,
    action: Action,
    service: Option<String>,
}

impl WrittenRule {
    pub fn to_model(&self, report: &mut Report) -> Option<Rule> {
        let (key, pattern, subject): (_, _, fn(String) -> RuleTarget) =
            match (&self.path, &self.unit) {
                (Some(path), None) => ("path", path, RuleTarget::Path),
                (None, Some(unit)) => ("unit", unit, RuleTarget::Unit),
                _ => {
                    report.error(
                        "",
                        "a rule is about either a path or a unit",
                        "give one of `path` and `unit`",
                    );
                    return None;
                }
            };
        if key == "path" && !pattern.starts_with('/') {
            report.error(
                key,
                format!("{} is not an absolute path", quoted(pattern)),
                "start it with `/`",
            );
        } else if Pattern::new(pattern).is_err() {
            report.error(
                key,
                format!("{} is not a pattern", quoted(pattern)),
                "`**` stands alone between slashes",
            );
        } else if key == "unit" && !pattern.ends_with('*') {
            check_unit(key, pattern, report);
        }
        let verb = match (self.action, &self.service) {
            (Action::Reload, _) => Some(UnitOp::Reload),
            (Action::Restart, _) | (Action::Drain, Some(_)) => Some(UnitOp::Restart),
            _ => None,
        };
        match (&self.service, verb) {
            (Some(service), Some(_)) => check_unit("service", service, report),
            (Some(_), None) => {
                _ = report.warn(
                    "service",
                    "this action has no use for a service",
                    "remove it",
                )
            }
            (None, Some(_)) if key == "path" => {
                report.error(
                    "service",
                    "the rule names no service",
                    "add `service`, such as chronyd.service",
                );
            }
            (None, _) => {}
        }
        let jobs = verb
            .map(|verb| UnitJob::new(verb, self.service.as_deref().unwrap_or_default()))
            .into_iter()
            .collect();
        Some(Rule {
            subject: subject(pattern.clone()),
            action: self.action,
            jobs,
        })
    }
}

fn check_unit(key: &'static str, name: &str, report: &mut Report) {
    if !is_unit_name(name)
        || name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '/')
    {
        report.error(
            key,
            format!("{} is not a unit's name", quoted(name)),
            "end it in its type, such as .service",
        );
    }
}

/// Only read, and never defined by us.
pub(crate) const MACHINE_CONFIGURATION: Kind = Kind {
    group: "operator.openshift.io",
    version: "v1",
    name: "MachineConfiguration",
    plural: "machineconfigurations",
    short_names: &[],
    about: "",
    shape: Schema::Object(&meta::manifest(&[
        F::object(
            "nodeDisruptionPolicy",
            &[
                F::list(
                    "files",
                    &Schema::Object(&[F::text("path").required(), ACTIONS]),
                ),
                F::list(
                    "units",
                    &Schema::Object(&[F::text("name").required(), ACTIONS]),
                ),
                F::object("sshkey", &[ACTIONS]),
            ],
        ),
        ignored("managementState"),
        ignored("logLevel"),
        ignored("operatorLogLevel"),
        ignored("observedConfig"),
        ignored("unsupportedConfigOverrides"),
        ignored("forceRedeploymentReason"),
        ignored("failedRevisionLimit"),
        ignored("succeededRevisionLimit"),
        ignored("managedBootImages"),
        ignored("bootImageSkewEnforcement"),
        ignored("irreconcilableValidationOverrides"),
    ])),
    status: &[],
    columns: &[],
};

const SERVICE: &[F] = &[F::text("serviceName").required()];
const ACTIONS: F = F::list(
    "actions",
    &Schema::Object(&[
        F::new(
            "type",
            Schema::Choice(&[
                "None",
                "DaemonReload",
                "Reload",
                "Restart",
                "Drain",
                "Reboot",
            ]),
        )
        .required(),
        F::object("reload", SERVICE),
        F::object("restart", SERVICE),
    ]),
);

const fn ignored(name: &'static str) -> F {
    F::new(name, Schema::Ignored)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigurationSpec {
    node_disruption_policy: Sections,
}

#[derive(Default, Deserialize)]
struct Sections {
    files: Option<Vec<Section>>,
    units: Option<Vec<Section>>,
    sshkey: Option<Section>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Section {
    #[serde(alias = "path")]
    name: String,
    actions: Option<Vec<WrittenAction>>,
}

#[derive(Deserialize)]
struct WrittenAction {
    r#type: String,
    reload: Option<Service>,
    restart: Option<Service>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Service {
    service_name: String,
}

/// As a policy that has rules and nothing else.
pub(crate) fn read_configuration(node: &Node<'_>, file: Option<&Arc<Path>>) -> Parsed<Policy> {
    let (mut reading, spec) =
        ObjectParser::start::<ConfigurationSpec>(&MACHINE_CONFIGURATION, node, file);
    let is_identified = reading.is_identified();
    let Sections {
        files,
        units,
        sshkey,
    } = spec.node_disruption_policy;
    let mut rules = Vec::new();
    let mut add = |report: &mut Report, section: &Section, subject| {
        rules.extend(section.to_model(subject, report))
    };
    reading.report.within("spec", |report| {
        report.within("nodeDisruptionPolicy", |report| {
            report.past_blanks(|report| {
                report.each("files", &files, |report, it| {
                    add(report, it, RuleTarget::Path(Pattern::escape(&it.name)))
                });
                report.each("units", &units, |report, it| {
                    add(report, it, RuleTarget::Unit(Pattern::escape(&it.name)))
                });
                report.field("sshkey", &sshkey, |report, it| {
                    add(report, it, RuleTarget::Accounts)
                });
            });
        });
    });
    if is_identified && reading.origin.name != "cluster" {
        reading.report.warn(
            "metadata.name",
            "only the one named `cluster` has an effect",
            "rename it",
        );
        rules.clear();
    }
    let diagnostics = reading.diagnostics(|_| None, Strictness::Strict);
    Parsed {
        object: Policy {
            origin: reading.origin,
            rules,
            ..Policy::default()
        },
        diagnostics,
        is_identified,
    }
}

impl Section {
    fn to_model(&self, subject: RuleTarget, report: &mut Report) -> Option<Rule> {
        let mut action = None;
        let mut jobs = Vec::new();
        report.each("actions", &self.actions, |report, written| {
            let mut service = |key, service: &Option<Service>, verb| {
                let name = service.as_ref().map_or("", |service| &service.service_name);
                check_unit(key, name, report);
                Some(UnitJob::new(verb, name))
            };
            let (cost, job) = match written.r#type.as_str() {
                "None" => (Action::None, None),
                "DaemonReload" => (Action::Reload, Some(UnitJob::new(UnitOp::DaemonReload, ""))),
                "Reload" => (
                    Action::Reload,
                    service("reload", &written.reload, UnitOp::Reload),
                ),
                "Restart" => (
                    Action::Restart,
                    service("restart", &written.restart, UnitOp::Restart),
                ),
                "Drain" => (Action::Drain, None),
                _ => (Action::Reboot, None),
            };
            action = action.max(Some(cost));
            jobs.extend(job);
        });
        Some(Rule {
            subject,
            action: action?,
            jobs,
        })
    }
}
