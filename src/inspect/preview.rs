//! What a change of manifests does to each pool and Host, by the plan that the agent follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::diff;
use super::schedule::Schedule;
use crate::ignition::Entry;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{
    Action, HOSTNAME_PATH, HostOverlay, OnFailure, Rendered, RolloutGuards, Strategy, UpdatePolicy,
};
use crate::plan::fields::{self, Fields};
use crate::plan::{Change, Comparison, Edit, Plan};
use crate::render::host::apply_overlay;

/// An installation with its pools rendered.
pub(crate) struct Side {
    pub inventory: LoadedManifests,
    pub pools: BTreeMap<String, Arc<Rendered>>,
}

#[derive(Default, Serialize)]
pub(crate) struct Preview {
    pub pools: Vec<Subject>,
    /// Those whose own part changes.
    pub hosts: Vec<Subject>,
    pub notes: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subject {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
    pub action: Action,
    pub cause: Option<String>,
    /// Why running machines cannot take it.
    pub refusal: Option<String>,
    pub changes: Vec<Item>,
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub schedule: Option<Schedule>,
}

#[derive(Serialize)]
pub(crate) struct Item {
    pub kind: &'static str,
    pub entry: String,
    pub edit: &'static str,
    pub action: Action,
    pub reason: String,
    pub jobs: Vec<String>,
    /// Those that set it, or did.
    pub configs: Vec<String>,
    pub fields: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl Preview {
    pub fn between(old: &Side, new: &Side, shows_contents: bool) -> Self {
        let mut preview = Self::default();
        let manifests = &new.inventory.manifests;
        for (name, rendered) in &new.pools {
            let before = old.pools.get(name).map(Arc::as_ref);
            let mut subject = Subject::of(
                name,
                before,
                rendered,
                &manifests.conduct(name),
                shows_contents,
            );
            subject
                .notes
                .extend(before.is_none().then(|| "the pool is new".to_owned()));
            preview.pools.push(subject);
        }
        for (name, gone) in old
            .pools
            .iter()
            .filter(|(name, _)| !new.pools.contains_key(*name))
        {
            let note = match manifests.require_configs(name) {
                Err(error) => format!("{error:#}; it keeps its last good config"),
                Ok(()) => {
                    "the pool is removed; its nodes stay as they are, unless another pool selects them".to_owned()
                }
            };
            preview.pools.push(Subject {
                name: name.clone(),
                from: Some(gone.name.clone()),
                notes: vec![note],
                ..Subject::default()
            });
        }
        let [before, after] = [old, new].map(|side| &side.inventory.hosts.all);
        for (name, host) in after
            .iter()
            .chain(before.iter().filter(|(name, _)| !after.contains_key(*name)))
        {
            let [then, now] =
                [before, after].map(|all| all.get(name).map(|host| (&host.pool, &host.part)));
            if then.map(|(pool, part)| (pool, &part.name))
                == now.map(|(pool, part)| (pool, &part.name))
            {
                continue;
            }
            let whole = |side: &Side, own: Option<(&String, &HostOverlay)>| {
                with_any_part(
                    side.pools.get(own.map_or(&host.pool, |(pool, _)| pool))?,
                    own.map(|(_, part)| part),
                )
            };
            let Some(wanted) = whole(new, now) else {
                continue;
            };
            let conduct = manifests.conduct(wanted.pool());
            let mut subject = Subject::of(
                name,
                whole(old, then).as_ref(),
                &wanted,
                &conduct,
                shows_contents,
            );
            for item in &mut subject.changes {
                let mut own = then
                    .iter()
                    .chain(&now)
                    .flat_map(|(_, part)| &part.config.entries);
                item.configs.extend(
                    own.any(|(entry, _)| entry.kind_and_key().1 == item.entry)
                        .then(|| format!("Host {name}")),
                );
            }
            subject.notes.extend(
                then.is_none().then(|| {
                    "the Host is new; only a machine that runs already pays this".to_owned()
                }),
            );
            preview.hosts.push(subject);
        }
        preview
    }

    pub fn has_changes(&self) -> bool {
        self.pools
            .iter()
            .chain(&self.hosts)
            .any(Subject::changes_anything)
    }
}

pub(super) fn with_any_part(rendered: &Rendered, part: Option<&HostOverlay>) -> Option<Rendered> {
    part.map_or_else(
        || Some(rendered.clone()),
        |part| apply_overlay(rendered, part).ok(),
    )
}

/// A machine is taken to have the name of its Host, and keeps it when that goes.
pub(super) fn plan_of(comparison: &Comparison<'_>, conduct: &UpdatePolicy) -> Plan {
    let mut plan = comparison.plan(conduct);
    let has_host = comparison
        .revisions
        .iter()
        .any(|revision| crate::model::host_of_revision(&revision.name).is_some());
    let name = Entry::Path(HOSTNAME_PATH.to_owned());
    plan.changes
        .retain(|change| !(has_host && change.entry == name && change.edit != Edit::Changed));
    plan
}

/// What the nodes pay during the rollout. Under the strategy `Never`, the reboot is no part of that.
pub(super) fn disruption_of(plan: &Plan, conduct: &UpdatePolicy) -> Action {
    match conduct.strategy {
        Strategy::Never => plan.action_without_reboot(),
        Strategy::IfRequired => plan.action(),
    }
}

fn safeguards(
    safety: &RolloutGuards,
    action: Action,
    could_cut_off: bool,
) -> impl Iterator<Item = String> {
    let is_on_default_trial = could_cut_off && !safety.has_checks() && safety.requires_contact();
    let checks = Vec::from_iter(safety.checks.iter().map(ToString::to_string)).join(", ");
    let sequel = if safety.on_failure == Some(OnFailure::Revert) {
        "takes the pool back"
    } else {
        "halts the rollout"
    };
    let opening = safety
        .closed_until(jiff::Timestamp::now())
        .filter(|_| action >= Action::Drain);
    let all = [
        safety.canary.map(|it| {
            format!(
                "a canary of {} goes first, and soaks for {} s",
                it.nodes, it.soak_seconds
            )
        }),
        (!checks.is_empty()).then(|| format!("each node must pass its checks: {checks}")),
        safety
            .has_checks()
            .then(|| format!("a node that fails goes back, and {sequel}")),
        is_on_default_trial.then(|| {
            format!(
                "a node that loses contact with its server for {} s rolls back",
                safety.trial_seconds()
            )
        }),
        opening.map(|opening| {
            format!("no drain or reboot starts before the next window, at {opening:.0}")
        }),
    ];
    all.into_iter().flatten()
}

impl Subject {
    pub fn of(
        name: &str,
        old: Option<&Rendered>,
        new: &Rendered,
        conduct: &UpdatePolicy,
        shows_contents: bool,
    ) -> Self {
        let from = old.map(|old| old.name.clone());
        let to = Some(new.name.clone());
        let mut subject = Self {
            name: name.to_owned(),
            from,
            to,
            ..Self::default()
        };
        if subject.from == subject.to {
            return subject;
        }
        let nothing = Rendered::default();
        let comparison = Comparison::of(old.unwrap_or(&nothing), new);
        let plan = plan_of(&comparison, conduct);
        let changed = std::collections::BTreeSet::from_iter(plan.changes().map(Change::entry));
        let sides = comparison
            .revisions
            .each_ref()
            .map(|it| fields::by_entry(&it.content, |entry| changed.contains(entry)));
        let item = |change: &Change| {
            let none = Fields::new();
            let (kind, entry) = change.entry.kind_and_key();
            let kind = match (
                &change.entry,
                old.filter(|_| change.edit == Edit::Removed).unwrap_or(new),
            ) {
                (Entry::KernelArgument(it), side)
                    if side.ignition().kernel_arguments().1.contains(it) =>
                {
                    "ban on kernel argument"
                }
                (Entry::Path(path), side) if side.content.absent.contains_key(path) => {
                    "absence of path"
                }
                _ => kind,
            };
            let fields = sides
                .each_ref()
                .map(|side| side.get(&change.entry).unwrap_or(&none));
            let set = new
                .provenance(&change.entry)
                .or_else(|| old?.provenance(&change.entry));
            Item {
                kind,
                entry: if let (Entry::KernelArgument(whole), true) = (&change.entry, shows_contents)
                {
                    whole.clone()
                } else {
                    entry
                },
                edit: match change.edit {
                    Edit::Added => "added",
                    Edit::Changed => "changed",
                    Edit::Removed => "removed",
                },
                action: change.action,
                reason: change.reason.clone(),
                jobs: change.jobs.iter().map(ToString::to_string).collect(),
                configs: set
                    .iter()
                    .flat_map(|set| set.overrode().chain([set.config()]))
                    .map(str::to_owned)
                    .collect(),
                fields: if change.edit == Edit::Changed {
                    diff::in_words(fields)
                } else {
                    Vec::new()
                },
                diff: shows_contents
                    .then(|| diff::unified(fields, &comparison))
                    .filter(|diff| !diff.is_empty()),
            }
        };
        subject.changes = plan.changes().map(item).collect();
        subject.action = plan.action();
        subject.cause = plan
            .cause()
            .filter(|it| it.action > Action::None)
            .map(|it| format!("{}: {}", it.entry, it.reason));
        let safeguards = safeguards(
            &conduct.safety,
            disruption_of(&plan, conduct),
            plan.could_cut_off(),
        );
        subject.refusal = plan.refusal.filter(|_| old.is_some());
        let is_for_new_machines =
            subject.changes.is_empty() && subject.refusal.is_none() && old.is_some();
        subject
            .notes
            .extend(is_for_new_machines.then(|| "nothing changes on a running machine".to_owned()));
        let is_by_hand = subject.action == Action::Reboot && conduct.strategy == Strategy::Never;
        if is_by_hand {
            let note = "the pool's strategy is Never, so each reboot waits for you: it stays pending, and no node is drained for it";
            subject.notes.push(note.to_owned());
        }
        subject
            .notes
            .extend(safeguards.filter(|_| !subject.changes.is_empty()));
        subject
    }

    pub fn changes_anything(&self) -> bool {
        self.from != self.to
            || self
                .schedule
                .as_ref()
                .is_some_and(|schedule| !schedule.nodes.is_empty())
    }
}
