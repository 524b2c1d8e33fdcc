//! What a change costs. The first of these decides: a config's own word, the pool's policy, the
//! longest match among the cluster's and the built-in rules, and the dialect.

use glob::{MatchOptions, Pattern};

use super::declared::{DesiredState, Unit};
use super::difference::{self, Contents};
use super::{Change, Edit, Plan, built_in};
use crate::ignition::{Entry, UNIT_DIRECTORY};
use crate::model::{Action, Rule, RuleTarget, UnitJob, UnitOp, UnitState, UpdatePolicy};

#[derive(Clone, Copy)]
pub(crate) struct DisruptionRules<'a> {
    /// None for a machine that has run no config.
    pub old: Option<&'a DesiredState>,
    pub new: &'a DesiredState,
    pub conduct: &'a UpdatePolicy,
    pub contents: Contents<'a>,
}

impl DisruptionRules<'_> {
    pub fn plan(self) -> Plan {
        let nothing = DesiredState::default();
        let edits = difference::edits(self.old.unwrap_or(&nothing), self.new);
        let mut changes: Vec<Change> = edits
            .into_iter()
            .map(|(entry, edit)| self.change(entry, edit))
            .collect();
        if !changes.is_empty() {
            self.add_unit_states(&mut changes);
        }
        Plan {
            changes,
            refusal: self.old.and_then(|old| self.refusal(old)),
        }
    }

    /// Of a file that the new config holds whole.
    pub fn new_text(self, path: &str) -> Option<String> {
        difference::text_at(self.new, path, self.contents)
    }

    pub fn change(self, entry: Entry, edit: Edit) -> Change {
        let author = self
            .old
            .filter(|_| edit == Edit::Removed)
            .unwrap_or(self.new);
        let is_flagged = if self.old.is_some() {
            author.flags(&entry)
        } else {
            self.new.asks_for_reboot
        };
        let (action, jobs, reason) = match entry {
            Entry::KernelArgument(_) | Entry::Extension(_) | Entry::Setting(_) => (
                Action::Reboot,
                Vec::new(),
                "it takes effect only at boot".to_owned(),
            ),
            _ if is_flagged => (
                Action::Reboot,
                Vec::new(),
                "its config asks for a reboot".to_owned(),
            ),
            _ => self.by_rule(&entry, edit),
        };
        Change {
            entry,
            edit,
            action,
            jobs,
            reason,
        }
    }

    /// What the rules say, with no regard to a config's own word.
    pub fn by_rule(self, entry: &Entry, edit: Edit) -> (Action, Vec<UnitJob>, String) {
        let path = path_of(entry);
        let unit = unit_of(entry);
        let covers = |rule: &&Rule| match &rule.subject {
            RuleTarget::Path(pattern) => path
                .as_deref()
                .is_some_and(|path| covers_path(pattern, path)),
            RuleTarget::Unit(pattern) => {
                unit.is_some_and(|unit| pattern == unit || matches(pattern, unit))
            }
            RuleTarget::Accounts => matches!(entry, Entry::User(_) | Entry::Group(_)),
        };
        let longest = || {
            let cluster = self
                .conduct
                .cluster_rules
                .iter()
                .map(|rule| (rule, "nodeDisruptionPolicy's"));
            let all = built_in::RULES
                .iter()
                .map(|rule| (rule, "built-in"))
                .chain(cluster);
            all.filter(|(rule, _)| covers(rule))
                .max_by_key(|(rule, _)| rule.subject.name().len())
        };
        let first = self
            .conduct
            .rules
            .iter()
            .find(covers)
            .map(|rule| (rule, "PoolPolicy's"));
        let Some((rule, origin)) = first.or_else(longest) else {
            let reason = match self.conduct.otherwise {
                Action::None => "no config asks for more",
                _ => "no rule says that less will do",
            };
            return (self.conduct.otherwise, Vec::new(), reason.to_owned());
        };
        let jobs = rule
            .jobs
            .iter()
            .filter_map(|job| self.job_for(job, entry, edit))
            .collect();
        let exception = path
            .filter(|_| origin == "built-in")
            .and_then(|path| built_in::exception(&path, self));
        match exception.filter(|(action, _)| *action > rule.action) {
            Some((action, reason)) => (action, jobs, reason.to_owned()),
            None => (
                rule.action,
                jobs,
                format!("the {origin} rule for {} says so", rule.subject.name()),
            ),
        }
    }

    /// A unit that would not run after a reboot is stopped, and not restarted.
    fn job_for(self, job: &UnitJob, entry: &Entry, edit: Edit) -> Option<UnitJob> {
        if matches!(job.verb, UnitOp::DaemonReload | UnitOp::Run) {
            return Some(job.clone());
        }
        let name = Some(job.name.as_str())
            .filter(|name| !name.is_empty())
            .or(unit_of(entry))?;
        let unit = |config: Option<&DesiredState>| {
            config
                .and_then(|it| it.units.get(name).cloned())
                .unwrap_or_default()
        };
        let (old, new): (Unit, Unit) = (unit(self.old), unit(Some(self.new)));
        let has_file = |config: &DesiredState| {
            unit(Some(config)).contents.is_some()
                || config
                    .paths
                    .contains_key(&format!("{UNIT_DIRECTORY}/{name}"))
        };
        let is_leaving = edit == Edit::Removed && unit_of(entry) == Some(name)
            || self.old.is_some_and(has_file) && !has_file(self.new);
        let is_disabled = new.enabled == Some(false) && old.enabled != Some(false);
        let verb = match job.verb {
            _ if new.mask == Some(true) || is_disabled || new.state == Some(UnitState::Stopped) => {
                UnitOp::Stop
            }
            UnitOp::Restart if is_leaving || new.enabled == Some(false) => UnitOp::TryRestart,
            UnitOp::Reload if is_leaving || new.enabled == Some(false) => UnitOp::TryReload,
            verb => verb,
        };
        // systemctl takes no job for a template, but takes a pattern for its instances that are loaded.
        Some(UnitJob::new(verb, &name.replace("@.", "@*.")))
    }

    /// As in MCO Lite, a unit's `state` is acted on with every revision.
    fn add_unit_states(self, changes: &mut Vec<Change>) {
        for (name, state) in self
            .new
            .units
            .iter()
            .filter_map(|(name, unit)| Some((name, unit.state?)))
        {
            let (verb, action) = match state {
                UnitState::Restarted => (UnitOp::Restart, Action::Restart),
                UnitState::Reloaded => (UnitOp::Reload, Action::Reload),
                UnitState::Started | UnitState::Stopped => continue,
            };
            let entry = Entry::Unit(name.clone());
            let index = changes
                .iter()
                .position(|change| change.entry == entry)
                .unwrap_or_else(|| {
                    let edit = Edit::Changed;
                    let jobs = Vec::new();
                    let reason = String::new();
                    changes.push(Change {
                        entry,
                        edit,
                        action: Action::None,
                        jobs,
                        reason,
                    });
                    changes.len() - 1
                });
            let change = &mut changes[index];
            change.jobs.push(UnitJob::new(verb, name));
            if change.action < action {
                change.action = action;
                change.reason = "its `state` asks for that with every revision".to_owned();
            }
        }
        changes.sort_by(|a, b| a.entry.cmp(&b.entry));
    }

    fn refusal(self, old: &DesiredState) -> Option<String> {
        let references = (old.references != self.new.references).then(|| {
            "the config changes spec.config.ignition.config, which only Ignition follows; \
             put those configs' entries into MachineConfigs"
                .to_owned()
        });
        old.foundation
            .refusal(&self.new.foundation, |_| "the config".to_owned())
            .or(references)
    }
}

impl RuleTarget {
    fn name(&self) -> &str {
        match self {
            Self::Path(pattern) | Self::Unit(pattern) => pattern,
            Self::Accounts => "users and groups",
        }
    }
}

fn path_of(entry: &Entry) -> Option<String> {
    match entry {
        Entry::Path(path) => Some(path.clone()),
        Entry::Unit(name) => Some(format!("{UNIT_DIRECTORY}/{name}")),
        Entry::Dropin(unit, name) => Some(format!("{UNIT_DIRECTORY}/{unit}.d/{name}")),
        _ => None,
    }
}

/// The unit that an entry is part of. Lite's units are written as plain files.
pub(crate) fn unit_of(entry: &Entry) -> Option<&str> {
    match entry {
        Entry::Unit(name) | Entry::Dropin(name, _) => Some(name),
        Entry::Path(path) => {
            let below = path.strip_prefix(UNIT_DIRECTORY)?.strip_prefix('/')?;
            let name = below
                .split_once('/')
                .map_or(Some(below), |(directory, _)| directory.strip_suffix(".d"))?;
            Some(name).filter(|name| crate::ignition::is_unit_name(name))
        }
        _ => None,
    }
}

pub(super) fn covers_path(pattern: &str, path: &str) -> bool {
    let pattern = pattern.trim_end_matches('/');
    if !pattern.contains(['*', '?', '[']) {
        return path
            .strip_prefix(pattern)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    }
    // `/etc/app/**` is meant to cover the directory's own entry too.
    let pattern = pattern.strip_suffix("/**").unwrap_or(pattern);
    path.match_indices('/')
        .map(|(end, _)| &path[..end])
        .chain([path])
        .any(|path| matches(pattern, path))
}

fn matches(pattern: &str, text: &str) -> bool {
    let options = MatchOptions {
        require_literal_separator: true,
        ..MatchOptions::new()
    };
    Pattern::new(pattern).is_ok_and(|pattern| pattern.matches_with(text, options))
}
