//! Validates systemd units and their drop-ins: their names, and the syntax of their contents.

use std::collections::HashMap;

use super::{MAX_NAME_LENGTH, check_unique};
use crate::document::{Report, quoted};
use crate::ignition::config::non_empty;
use crate::ignition::schema::{Dropin, Systemd, Unit};
use crate::ignition::{list, unit_file};

const UNIT_SUFFIXES: [&str; 12] = [
    ".service",
    ".socket",
    ".device",
    ".mount",
    ".automount",
    ".swap",
    ".target",
    ".path",
    ".timer",
    ".snapshot",
    ".slice",
    ".scope",
];

pub(super) fn check(systemd: &Systemd, report: &mut Report) {
    check_unique("units", &systemd.units, report);
    let templates: HashMap<&str, &str> = list(&systemd.units)
        .iter()
        .filter(|unit| unit.name.contains("@."))
        .filter_map(|unit| Some((unit.name.as_str(), non_empty(&unit.contents)?)))
        .collect();
    report.each("units", &systemd.units, |report, unit| {
        check_unit(unit, &templates, report)
    });
}

/// `templates` has the contents of the config's template units, by name.
fn check_unit(unit: &Unit, templates: &HashMap<&str, &str>, report: &mut Report) {
    if !is_unit_name(&unit.name) {
        let message = format!("{} is not a unit's name", quoted(&unit.name));
        let help = "end the name in its type, such as .service, .timer or .mount";
        report.error("name", message, help);
    }
    check_file_name(&unit.name, report);
    let is_installable = match non_empty(&unit.contents) {
        Some(contents) => check_syntax(contents, report),
        None => template_name(&unit.name)
            .and_then(|template| templates.get(template.as_str()))
            .and_then(|contents| unit_file::is_installable(contents).ok()),
    };
    if unit.enabled == Some(true) && is_installable == Some(false) {
        let message = "the unit has no [Install] section, so enabling it does nothing";
        let help = "add `[Install]` with `WantedBy=multi-user.target`, or remove `enabled`";
        report.warn("enabled", message, help);
    }
    check_unique("dropins", &unit.dropins, report);
    report.each("dropins", &unit.dropins, |report, dropin| {
        check_dropin(dropin, report)
    });
}

fn check_dropin(dropin: &Dropin, report: &mut Report) {
    if !dropin.name.ends_with(".conf") {
        let message = format!(
            "systemd reads only drop-ins whose names end in .conf, and not {}",
            quoted(&dropin.name)
        );
        report.error("name", message, "add `.conf`");
    }
    check_file_name(&dropin.name, report);
    check_syntax(dropin.contents.as_deref().unwrap_or_default(), report);
}

/// Ignition joins the name to a path, and writes it into a preset file, without checking it.
fn check_file_name(name: &str, report: &mut Report) {
    let has_forbidden_character = name.contains(|c: char| c == '/' || c.is_control());
    // `-.mount` and `-.slice` are real units.
    let looks_like_option = name.starts_with('-') && !name.starts_with("-.");
    if has_forbidden_character || looks_like_option || name.len() > MAX_NAME_LENGTH {
        let message = format!("{} is not a plain file name", quoted(name));
        let help = "give a bare name of at most 255 bytes, with no `/` and no `-` at its start";
        report.strict("name", message, help);
    }
}

/// Reports a syntax error. If there is none, returns whether the unit has `[Install]` options.
fn check_syntax(contents: &str, report: &mut Report) -> Option<bool> {
    match unit_file::is_installable(contents) {
        Ok(is_installable) => Some(is_installable),
        Err(error) => {
            report.error("contents", error.to_string(), error.help());
            None
        }
    }
}

/// Whether a name ends in one of systemd's unit types.
pub(crate) fn is_unit_name(name: &str) -> bool {
    UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Returns the template of an instance, such as `a@.service` for `a@b.service`.
pub(crate) fn template_name(name: &str) -> Option<String> {
    let (prefix, instance) = name.split_once('@')?;
    let suffix = &instance[instance.rfind('.')?..];
    Some(format!("{prefix}@{suffix}"))
}
