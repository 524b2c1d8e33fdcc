//! A config that was written as Ignition, in the little that Lite's objects hold: texts, and the states of units.

use std::sync::Arc;

use serde_json::{Value, json};

use super::POOL_LABEL;
use super::config::{DEFAULT_PRIORITY, check_what_users_may_write};
use super::entries::Entries;
use crate::api::openshift::ROLE;
use crate::document::{FieldPath, Report};
use crate::ignition::{Entry, UNIT_DIRECTORY, inline, list};
use crate::model::{Config, Diagnostic, Strictness};

/// With an error for each entry that would be lost.
pub(crate) fn from_ignition(written: &Config) -> (Arc<Config>, Vec<Diagnostic>) {
    let mut config = written.clone();
    let ignition = &written.content.ignition;
    let mut faults = Vec::new();
    config.entries.clear();
    for (entry, field) in &written.entries {
        let unit = |name: &str| ignition.units().iter().find(|unit| unit.name == name);
        let text = match entry {
            Entry::Unit(name) => {
                unit(name).and_then(|unit| Some((name.clone(), unit.contents.as_ref()?)))
            }
            Entry::Dropin(of, name) => {
                let dropin = unit(of).and_then(|unit| {
                    list(&unit.dropins)
                        .iter()
                        .find(|dropin| dropin.name == *name)
                });
                dropin
                    .and_then(|dropin| Some((format!("{of}.d/{name}"), dropin.contents.as_ref()?)))
            }
            Entry::Path(path) if is_a_text(written, path) => None,
            _ => {
                let help = "it has only files with a text of their own, and units";
                let fault =
                    Diagnostic::error(format!("MCO Lite's dialect cannot hold the {entry}"), help);
                faults.push(fault.at(written.origin.place(field)));
                continue;
            }
        };
        if let Some((name, text)) = text {
            let path = format!("{UNIT_DIRECTORY}/{name}");
            config
                .content
                .ignition
                .put_file(inline::text_file(&path, 0o644, text));
            config.entries.push((Entry::Path(path), field.clone()));
        }
        config
            .entries
            .extend((!matches!(entry, Entry::Dropin(..))).then(|| (entry.clone(), field.clone())));
    }
    config
        .content
        .ignition
        .files_mut()
        .iter_mut()
        .for_each(|file| _ = file.mode.get_or_insert(0o644));
    let entries = Entries::of(&config.content);
    let mut report = Report::default();
    check_what_users_may_write(&entries, &mut report);
    config.content = entries.to_model(&mut report).0;
    for mut finding in report.findings {
        let entry = entries.entry_at(&finding.path.0);
        let field = config
            .entries
            .iter()
            .find(|(each, _)| Some(each) == entry.as_ref());
        finding.path = field.map_or_else(FieldPath::default, |(_, field)| field.clone());
        faults.push(written.origin.diagnose(finding, entry, Strictness::Strict));
    }
    let role = config.labels.remove(ROLE);
    config
        .labels
        .extend(role.map(|role| (POOL_LABEL.to_owned(), role)));
    config.priority = DEFAULT_PRIORITY;
    (Arc::new(config), faults)
}

fn is_a_text(config: &Config, path: &str) -> bool {
    let file = config
        .content
        .ignition
        .files()
        .iter()
        .find(|file| file.path == path);
    let bytes = file
        .filter(|file| list(&file.append).is_empty())
        .and_then(|file| inline::contents(file.contents.as_ref()?));
    bytes.is_some_and(|bytes| str::from_utf8(&bytes).is_ok())
}

pub(crate) fn spec_of(config: &Config) -> Value {
    let mut spec = json!(Entries::of(&config.content));
    spec["priority"] = config.priority.into();
    spec
}
