//! systemd units and their drop-ins.

use std::collections::HashMap;

use super::unique;
use crate::document::{Report, quoted};
use crate::ignition::config::filled;
use crate::ignition::schema::Systemd;
use crate::ignition::{list, unit_file};

const SUFFIXES: [&str; 12] = [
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
    unique("units", &systemd.units, report);
    let with_contents = list(&systemd.units)
        .iter()
        .filter_map(|unit| Some((unit.name.as_str(), filled(&unit.contents)?)));
    let templates: HashMap<&str, &str> = with_contents
        .filter(|(name, _)| name.contains("@."))
        .collect();
    report.each("units", &systemd.units, |report, unit| {
        if !is_unit_name(&unit.name) {
            let help = "end the name in its type, such as .service, .timer or .mount";
            report.error(
                "name",
                format!("{} is not a unit's name", quoted(&unit.name)),
                help,
            );
        }
        file_name(&unit.name, report);
        let installable = match filled(&unit.contents) {
            Some(contents) => syntax(contents, report),
            None => template_of(&unit.name)
                .and_then(|template| templates.get(template.as_str()))
                .and_then(|contents| unit_file::is_installable(contents).ok()),
        };
        if unit.enabled == Some(true) && installable == Some(false) {
            let help = "add `[Install]` with `WantedBy=multi-user.target`, or remove `enabled`";
            report.warn(
                "enabled",
                "the unit has no [Install] section, so enabling it does nothing",
                help,
            );
        }
        unique("dropins", &unit.dropins, report);
        report.each("dropins", &unit.dropins, |report, dropin| {
            if !dropin.name.ends_with(".conf") {
                report.error(
                    "name",
                    "systemd reads only drop-ins whose names end in .conf",
                    "add `.conf`",
                );
            }
            file_name(&dropin.name, report);
            syntax(filled(&dropin.contents).unwrap_or_default(), report);
        });
    });
}

pub(crate) fn is_unit_name(name: &str) -> bool {
    SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Ignition joins the name onto a path, and writes it into a preset file, unchecked.
fn file_name(name: &str, report: &mut Report) {
    if name.contains(|c: char| c == '/' || c.is_control())
        || name.starts_with('-') && !name.starts_with("-.")
        || name.len() > 255
    {
        let help = "give a bare name of at most 255 bytes, with no `/` and no `-` at its start";
        report.strict(
            "name",
            format!("{} is not a plain file name", quoted(name)),
            help,
        );
    }
}

fn syntax(contents: &str, report: &mut Report) -> Option<bool> {
    unit_file::is_installable(contents)
        .map_err(|fault| report.error("contents", fault.to_string(), fault.help()))
        .ok()
}

/// `a@.service` for `a@b.service`.
pub(crate) fn template_of(name: &str) -> Option<String> {
    let (prefix, instance) = name.split_once('@')?;
    Some(format!("{prefix}@{}", &instance[instance.rfind('.')?..]))
}
