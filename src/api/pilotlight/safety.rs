//! The fields of a PoolPolicy's `rollout` that guard it. A slip in one is an error, since its author would feel safe.

use crate::document::{Data, Field as F, Node, Report, Schema, is_word, quoted};
use crate::ignition::is_unit_name;
use crate::model::{RolloutGuards, Window};

const WEEK_MINUTES: i64 = 7 * 24 * 60;
/// The agent waits two seconds before it asks, so a shorter trial would fail good updates.
const LEAST_TRIAL_SECONDS: u32 = 5;

pub(crate) const CHECKS: F = F::list(
    "checks",
    &Schema::Object(&[
        F::text("unit").about("It must be active."),
        F::texts("exec").about("A program and its arguments. It must succeed."),
        F::new("timeoutSeconds", Schema::Range(1, 3600))
            .about("So long it is tried again and again. Default 60."),
    ]),
)
.about("What must hold on a machine after an update, which is otherwise undone.");

pub(crate) const TRIAL: F = F::new("trialSeconds", Schema::Range(0, 86400)).about(
    "A machine rolls an update back unless it reaches its server within this time. Default 1200; 0 turns that off.",
);

pub(crate) const CANARY: F = F::object(
    "canary",
    &[
        F::new("nodes", Schema::Range(1, 10_000)).default("1"),
        F::new("soakSeconds", Schema::Range(0, WEEK_MINUTES * 240)).default("0"),
    ],
)
.about("So many nodes go first, and must stay healthy for so long.");

pub(crate) const ON_FAILURE: F = F::new("onFailure", Schema::Choice(&["Halt", "Revert"])).about(
    "Whether the nodes that have taken a failed revision stay on it, or go back. Default Halt.",
);

pub(crate) const WINDOWS: F = F::list(
    "windows",
    &Schema::Object(&[
        F::texts("days").about("Those on which it opens, such as Sat. Default all."),
        F::text("start").required().about("HH:MM."),
        F::new("minutes", Schema::Range(1, WEEK_MINUTES)).required(),
        F::text("timeZone").about("Such as Europe/Berlin. Default UTC."),
    ]),
)
.about("A drain or a reboot starts only inside one of these.");

pub(crate) const ZONES: F =
    F::boolean("oneZoneAtATime").about("Nodes of two zones are never out at once.");

const ALL: [F; 6] = [CHECKS, TRIAL, CANARY, ON_FAILURE, WINDOWS, ZONES];

/// `report` is at the top of the manifest.
pub(crate) fn check(report: &mut Report, manifest: &Node<'_>, safety: &RolloutGuards) {
    let written = manifest
        .get("spec")
        .and_then(|spec| spec.get("rollout"))
        .map(Node::members)
        .unwrap_or_default();
    report.within("spec", |report| {
        report.within("rollout", |report| {
            report.past_blanks(|report| {
                let guards = written
                    .iter()
                    .filter(|(key, _)| ALL.iter().any(|field| field.name == key));
                guards.for_each(|(key, value)| refuse_blanks(report, key, value));
                check_values(report, safety);
            });
        });
    });
}

/// A template that has failed leaves them, and the defaults guard less.
fn refuse_blanks(report: &mut Report, key: &str, value: &Node<'_>) {
    if value.data == Data::Null && is_word(key) || key == "days" && value.is_blank() {
        report
            .error(
                "",
                format!("`{key}` has no value"),
                "give it one, or remove the key",
            )
            .line = Some(value.line);
    }
    let members = value.items().iter().chain([value]).flat_map(Node::members);
    members.for_each(|(key, value)| refuse_blanks(report, key, value));
}

fn check_values(report: &mut Report, safety: &RolloutGuards) {
    if safety
        .trial_seconds
        .is_some_and(|seconds| (1..LEAST_TRIAL_SECONDS).contains(&seconds))
    {
        let help = format!("give at least {LEAST_TRIAL_SECONDS}, or 0 for no trial");
        report.error(
            "trialSeconds",
            "no update could pass so short a trial",
            help,
        );
    }
    report.each("checks", &Some(safety.checks.clone()), |report, check| {
        let is_program =
            |name: &String| !name.is_empty() && !name.contains(' ') && (name.starts_with('/') || !name.contains('/'));
        match (&check.unit, check.exec.first()) {
            (Some(unit), None) if !is_unit_name(unit) || unit.contains(|c: char| c.is_whitespace() || c == '/') => {
                report.error(
                    "unit",
                    format!("{} is not a unit's name", quoted(unit)),
                    "end it in its type, such as .service",
                );
            }
            (None, Some(program)) if !is_program(program) => {
                let help = "give a name or a whole path, and each argument as an item; for a shell, [sh, -c, LINE]";
                report.error("exec", "the first item is not a program", help);
            }
            (Some(_), None) | (None, Some(_)) => {}
            _ => _ = report.error("", "a check has either `unit` or `exec`", "give one of the two"),
        }
    });
    report.each(
        "windows",
        &Some(safety.windows.clone()),
        |report, window| {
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
            if let Some(name) = window
                .time_zone
                .as_ref()
                .filter(|_| window.zone().is_none())
            {
                report.error(
                    "timeZone",
                    format!("{} is not a time zone", quoted(name)),
                    "give its IANA name, such as Europe/Berlin",
                );
            }
        },
    );
}
