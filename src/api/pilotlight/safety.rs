//! The schemas and checks for the guards in a PoolPolicy's `rollout`: health checks, the trial, the
//! canary, maintenance windows and zones.
//!
//! Any mistake in a guard is an error, since its author would otherwise believe that it protects
//! them.

use crate::document::{Data, DocNode, Field, Report, Schema, is_word, quoted};
use crate::ignition::is_unit_name;
use crate::model::{Check, RolloutGuards, Window};

const WEEK_MINUTES: i64 = 7 * 24 * 60;
/// The agent waits two seconds before it contacts its server, so a shorter trial would fail good
/// updates.
const MIN_TRIAL_SECONDS: u32 = 5;

pub(crate) const CHECKS: Field = Field::list(
    "checks",
    &Schema::Object(&[
        Field::text("unit").about("A unit that must be active."),
        Field::texts("exec").about("A program that must succeed, and its arguments."),
        Field::new("timeoutSeconds", Schema::Range(1, 3600))
            .about("How long the check is retried before it fails. Default 60."),
    ]),
)
.about("Health checks that a machine must pass after an update, or it rolls back.");

pub(crate) const TRIAL: Field = Field::new("trialSeconds", Schema::Range(0, 86400)).about(
    "A machine rolls an update back unless it reaches its server within this time. Default \
     1200; 0 turns that off.",
);

pub(crate) const CANARY: Field = Field::object(
    "canary",
    &[
        Field::new("nodes", Schema::Range(1, 10_000)).default("1"),
        Field::new("soakSeconds", Schema::Range(0, WEEK_MINUTES * 240)).default("0"),
    ],
)
.about("How many nodes are updated first, and how long they must stay healthy before the rest.");

pub(crate) const ON_FAILURE: Field = Field::new("onFailure", Schema::Choice(&["Halt", "Revert"]))
    .about(
        "Whether the nodes that have applied a failed revision stay on it or roll back. Default Halt.",
    );

pub(crate) const WINDOWS: Field = Field::list(
    "windows",
    &Schema::Object(&[
        Field::texts("days").about("The days on which the window opens, such as Sat. Default all."),
        Field::text("start")
            .required()
            .about("The time at which the window opens, as HH:MM."),
        Field::new("minutes", Schema::Range(1, WEEK_MINUTES)).required(),
        Field::text("timeZone").about("An IANA time zone, such as Europe/Berlin. Default UTC."),
    ]),
)
.about("Maintenance windows. A drain or a reboot starts only inside one of them.");

pub(crate) const ZONES: Field = Field::boolean("oneZoneAtATime")
    .about("If true, nodes in different zones are never unavailable at once.");

const ALL: [Field; 6] = [CHECKS, TRIAL, CANARY, ON_FAILURE, WINDOWS, ZONES];

/// Checks the guards of a PoolPolicy. `report` must be at the top of the manifest.
pub(crate) fn check(report: &mut Report, manifest: &DocNode<'_>, guards: &RolloutGuards) {
    let rollout = manifest.get("spec").and_then(|spec| spec.get("rollout"));
    let members = rollout.map(DocNode::members).unwrap_or_default();
    report.within("spec", |report| {
        report.within("rollout", |report| {
            report.skip_invalid_fields(|report| {
                for (key, value) in members {
                    if ALL.iter().any(|field| field.name == key) {
                        refuse_blanks(report, key, value);
                    }
                }
                check_values(report, guards);
            });
        });
    });
}

/// Reports every key that has no value, at any depth. A template that has failed leaves such keys,
/// and their defaults would guard less than was meant.
fn refuse_blanks(report: &mut Report, key: &str, value: &DocNode<'_>) {
    let is_null = value.data == Data::Null && is_word(key);
    let has_no_days = key == "days" && value.is_blank();
    if is_null || has_no_days {
        let help = "give it one, or remove the key";
        let finding = report.error("", format!("`{key}` has no value"), help);
        finding.line = Some(value.line);
    }
    for mapping in value.items().iter().chain([value]) {
        for (key, value) in mapping.members() {
            refuse_blanks(report, key, value);
        }
    }
}

fn check_values(report: &mut Report, guards: &RolloutGuards) {
    if let Some(seconds) = guards.trial_seconds
        && (1..MIN_TRIAL_SECONDS).contains(&seconds)
    {
        report.error(
            "trialSeconds",
            format!("a trial of {seconds} s is too short for any update to pass"),
            format!("give at least {MIN_TRIAL_SECONDS}, or 0 for no trial"),
        );
    }
    report.each("checks", &Some(guards.checks.clone()), check_health_check);
    report.each("windows", &Some(guards.windows.clone()), check_window);
}

fn check_health_check(report: &mut Report, check: &Check) {
    match (&check.unit, check.exec.first()) {
        (Some(unit), None) => {
            if !is_unit_name(unit) || unit.contains(|c: char| c.is_whitespace() || c == '/') {
                report.error(
                    "unit",
                    format!("{} is not a unit's name", quoted(unit)),
                    "end the name with the unit type, such as .service",
                );
            }
        }
        (None, Some(program)) => {
            if !is_program(program) {
                let help = "give a name or an absolute path, and each argument as an item; for a \
                            shell, [sh, -c, LINE]";
                report.error("exec", "the first item is not a program", help);
            }
        }
        (Some(_), Some(_)) | (None, None) => {
            report.error(
                "",
                "a check has either `unit` or `exec`",
                "give one of the two",
            );
        }
    }
}

/// Returns true for a bare name or an absolute path, without spaces.
fn is_program(name: &str) -> bool {
    !name.is_empty() && !name.contains(' ') && (name.starts_with('/') || !name.contains('/'))
}

fn check_window(report: &mut Report, window: &Window) {
    for day in window.days.iter().filter(|day| Window::day(day).is_none()) {
        report.error(
            "days",
            format!("{} is not a day", quoted(day)),
            "list each of them, as in [Mon, Tue]",
        );
    }
    if window.start().is_none() {
        report.error(
            "start",
            format!("{} is not a time of day", quoted(&window.start)),
            "write \"22:00\", from 00:00 to 23:59",
        );
    }
    if let Some(name) = &window.time_zone
        && window.zone().is_none()
    {
        report.error(
            "timeZone",
            format!("{} is not a time zone", quoted(name)),
            "give its IANA name, such as Europe/Berlin",
        );
    }
}
