//! What a change of manifests does to each pool and Host. The changes and their disruption come from
//! the same plan that the agent follows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::diff;
use super::schedule::Schedule;
use crate::ignition::Entry;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{
    Action, HOSTNAME_PATH, HostOverlay, OnFailure, Rendered, SecretUses, Strategy, UpdatePolicy,
    host_of_revision,
};
use crate::plan::fields::{self, Fields};
use crate::plan::kubelet::KubernetesVersion;
use crate::plan::{Change, Comparison, Edit, Machines, Plan};
use crate::render::has_join_config;
use crate::render::host::apply_overlay;
use crate::render::overlay::OverlayBuilders;
use crate::render::secrets::mark_overlay;
use crate::rollout::Fleet;

/// The manifests before or after the change, with their pools rendered.
pub(crate) struct Side {
    pub loaded: LoadedManifests,
    pub pools: BTreeMap<String, Arc<Rendered>>,
}

/// Whether a preview shows file contents and the values of kernel arguments, which may be secrets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    Hidden,
    Shown,
}

#[derive(Default, Serialize)]
pub(crate) struct Preview {
    pub pools: Vec<Subject>,
    /// The Hosts whose overlay or pool changes.
    pub hosts: Vec<Subject>,
    pub notes: Vec<String>,
}

/// What happens to one pool or one Host.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subject {
    pub name: String,
    /// The name of the rendered config before the change.
    pub from: Option<String>,
    /// The name of the rendered config after the change.
    pub to: Option<String>,
    pub action: Action,
    /// The change that makes the action necessary.
    pub cause: Option<String>,
    /// Why running machines cannot take the change.
    pub refusal: Option<String>,
    pub changes: Vec<EntryChange>,
    pub notes: Vec<String>,
    /// The order of a pool's nodes. Only a preview against a cluster has one.
    #[serde(flatten)]
    pub schedule: Option<Schedule>,
}

/// The change of one file, unit, user or other entry.
#[derive(Serialize)]
pub(crate) struct EntryChange {
    pub kind: &'static str,
    pub entry: String,
    pub edit: &'static str,
    pub action: Action,
    pub reason: String,
    pub jobs: Vec<String>,
    /// The configs that set the entry, or that did before it was removed.
    pub configs: Vec<String>,
    pub fields: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl Preview {
    /// `fleet` has the nodes, each in its new pool. It is None where there is no cluster.
    pub fn between(old: &Side, new: &Side, fleet: Option<&Fleet>, contents: Contents) -> Self {
        let manifests = &new.loaded.manifests;
        let mut preview = Self::default();
        for (name, rendered) in &new.pools {
            let before = old.pools.get(name).map(Arc::as_ref);
            let mut subject = Subject::new(
                name,
                before,
                rendered,
                fleet.and_then(|fleet| {
                    Machines::of(fleet.members(name).map(|node| node.takes_base))
                }),
                &manifests.update_policy(name),
                contents,
            );
            if before.is_none() {
                subject.notes.push("the pool is new".to_owned());
            }
            preview.pools.push(subject);
        }
        for (name, rendered) in &old.pools {
            if !new.pools.contains_key(name) {
                preview.pools.push(removed_pool(name, rendered, new));
            }
        }
        let old_hosts = &old.loaded.hosts.all;
        let new_hosts = &new.loaded.hosts.all;
        let removed_hosts = old_hosts
            .keys()
            .filter(|name| !new_hosts.contains_key(*name));
        let old_builders = OverlayBuilders::new(&old.pools);
        let new_builders = OverlayBuilders::new(&new.pools);
        for name in new_hosts.keys().chain(removed_hosts) {
            let before = HostVersion::find(name, old, &old_builders);
            let after = HostVersion::find(name, new, &new_builders);
            preview.hosts.extend(changed_host(
                name,
                [before, after],
                old,
                new,
                fleet,
                contents,
            ));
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

/// Describes a pool that is gone from the new side, or has no config there.
fn removed_pool(name: &str, rendered: &Rendered, new: &Side) -> Subject {
    let note = match new.loaded.manifests.require_configs(name) {
        Err(error) => format!("{error:#}; it keeps serving its last good revision"),
        Ok(()) => {
            "the pool is removed; its nodes stay as they are, unless another pool selects them"
                .to_owned()
        }
    };
    Subject {
        name: name.to_owned(),
        from: Some(rendered.name.clone()),
        notes: vec![note],
        ..Subject::default()
    }
}

/// A Host on one side of the change.
struct HostVersion<'a> {
    pool: &'a String,
    overlay: HostOverlay,
}

impl<'a> HostVersion<'a> {
    /// Returns None if the side has no such Host, or if its templates cannot be expanded.
    fn find(name: &str, side: &'a Side, builders: &OverlayBuilders) -> Option<Self> {
        let host = side.loaded.hosts.all.get(name)?;
        Some(Self {
            pool: &host.pool,
            overlay: mark_overlay(
                builders.build(host).ok()?,
                &side.loaded.manifests.secret_marks,
            ),
        })
    }
}

/// Describes a Host that is added, removed, edited or moved to another pool. Returns None for any other.
fn changed_host(
    name: &str,
    versions: [Option<HostVersion<'_>>; 2],
    old: &Side,
    new: &Side,
    fleet: Option<&Fleet>,
    contents: Contents,
) -> Option<Subject> {
    let [before, after] = versions.each_ref().map(Option::as_ref);
    if let (Some(before), Some(after)) = (before, after)
        && before.pool == after.pool
        && before.overlay.name == after.overlay.name
    {
        return None;
    }
    // On the side that lacks the Host, its machine is taken to run the same pool with no overlay.
    let default_pool = after.or(before)?.pool;
    let machine_config = |side: &Side, host: Option<&HostVersion<'_>>| {
        let pool = host.map_or(default_pool, |host| host.pool);
        with_optional_overlay(side.pools.get(pool)?, host.map(|host| &host.overlay))
    };
    let wanted = machine_config(new, after)?;
    let current = machine_config(old, before);
    let policy = new.loaded.manifests.update_policy(wanted.pool());
    let node = fleet.and_then(|fleet| fleet.node(name));
    let machines = node.map(|node| Machines::one(node.takes_base));
    let mut subject = Subject::new(name, current.as_ref(), &wanted, machines, &policy, contents);

    let overlay_entries = before
        .iter()
        .chain(&after)
        .flat_map(|host| &host.overlay.config.entries);
    let overlay_keys: BTreeSet<String> = overlay_entries
        .map(|(entry, _)| entry.kind_and_key().1)
        .collect();
    for change in &mut subject.changes {
        if overlay_keys.contains(&change.entry) {
            change.configs.push(format!("Host {name}"));
        }
    }
    if before.is_none() {
        let note = "the Host is new; this disruption applies only if its machine is already \
                    running, and a machine that runs under another hostname also reboots";
        subject.notes.push(note.to_owned());
    }
    Some(subject)
}

/// Returns a pool's config with a Host's overlay, if there is one. Returns None if the two conflict.
pub(super) fn with_optional_overlay(
    rendered: &Rendered,
    overlay: Option<&HostOverlay>,
) -> Option<Rendered> {
    match overlay {
        Some(overlay) => apply_overlay(rendered, overlay).ok(),
        None => Some(rendered.clone()),
    }
}

/// Plans the changes of one machine.
pub(super) fn plan_for_machine(
    old: &Rendered,
    new: &Rendered,
    takes_base: bool,
    policy: &UpdatePolicy,
) -> Plan {
    let mut plan = Machines::one(takes_base).plan(old, new, policy);
    keep_hostname(&mut plan, old, new);
    plan
}

/// Gaining or losing a Host does not count as a change of the hostname. We assume that the machine
/// has its Host's name already, and it keeps that name when the Host is deleted.
fn keep_hostname(plan: &mut Plan, old: &Rendered, new: &Rendered) {
    let has_host = [old, new]
        .iter()
        .any(|rendered| host_of_revision(&rendered.name).is_some());
    if has_host {
        let hostname = Entry::Path(HOSTNAME_PATH.to_owned());
        plan.changes
            .retain(|change| change.entry != hostname || change.edit == Edit::Changed);
    }
}

/// If the base changes and some machines do not take it, returns a note that says what they do.
fn base_note(
    old: &Rendered,
    new: &Rendered,
    machines: Machines,
    policy: &UpdatePolicy,
) -> Option<String> {
    if !machines.has_others || !has_join_config(new) {
        return None;
    }
    let with_base = plan_for_machine(old, new, true, policy);
    let without_base = plan_for_machine(old, new, false, policy);
    if with_base == without_base {
        return None;
    }
    if !machines.has_joined {
        let note = "what `join` generates is only for new machines, since no running one was \
                    provisioned with it";
        return Some(note.to_owned());
    }
    Some(format!(
        "what `join` generates is only for the machines that were provisioned with it; on any \
         other, the action is {}",
        without_base.action()
    ))
}

/// Returns what the rollout does to a node. Under the strategy `Never`, that includes no reboot.
pub(super) fn rollout_action(plan: &Plan, policy: &UpdatePolicy) -> Action {
    match policy.strategy {
        Strategy::Never => plan.action_without_reboot(),
        Strategy::IfRequired => plan.action(),
    }
}

/// Returns a note for each canary, check, trial or window that applies to this plan.
fn safeguard_notes(plan: &Plan, policy: &UpdatePolicy) -> Vec<String> {
    let guards = &policy.guards;
    let mut notes = Vec::new();
    if let Some(canary) = guards.canary {
        notes.push(format!(
            "a canary of {} goes first, and soaks for {} s",
            canary.nodes, canary.soak_seconds
        ));
    }
    if !guards.checks.is_empty() {
        let checks: Vec<String> = guards.checks.iter().map(ToString::to_string).collect();
        notes.push(format!(
            "each node must pass its checks: {}",
            checks.join(", ")
        ));
    }
    if guards.has_checks() {
        let effect = match guards.on_failure {
            Some(OnFailure::Revert) => "rolls the pool back",
            _ => "halts the rollout",
        };
        notes.push(format!("a node that fails rolls back, and {effect}"));
    } else if plan.could_cut_off() && guards.requires_contact() {
        let seconds = guards.trial_seconds();
        notes.push(format!(
            "a node that loses contact with its server for {seconds} s rolls back"
        ));
    }
    if rollout_action(plan, policy) >= Action::Drain
        && let Some(opening) = guards.closed_until(Timestamp::now())
    {
        notes.push(format!(
            "no drain or reboot starts before the next window, at {opening:.0}"
        ));
    }
    notes
}

/// Names both versions of a kubelet that changes.
fn kubelet_note(old: &Rendered, new: &Rendered) -> Option<String> {
    let new = KubernetesVersion::of_kubelet(&new.content)?;
    match KubernetesVersion::of_kubelet(&old.content) {
        Some(old) if old == new => None,
        Some(old) => Some(format!("kubelet {old} → {new}")),
        None => Some(format!("kubelet {new}")),
    }
}

impl Subject {
    /// `machines` is None if no machine is known.
    fn new(
        name: &str,
        old: Option<&Rendered>,
        new: &Rendered,
        machines: Option<Machines>,
        policy: &UpdatePolicy,
        contents: Contents,
    ) -> Self {
        let mut subject = Self {
            name: name.to_owned(),
            from: old.map(|old| old.name.clone()),
            to: Some(new.name.clone()),
            ..Self::default()
        };
        if subject.from == subject.to {
            return subject;
        }
        let empty = Rendered::default();
        let before = old.unwrap_or(&empty);
        let machines = match (machines, old) {
            (Some(known), _) => known,
            (None, Some(old)) => Machines::that_could_run(old),
            (None, None) => Machines::one(true),
        };
        let [applied_old, applied_new] = machines.as_applied(before, new);
        let comparison = Comparison::new(&applied_old, &applied_new);
        let mut plan = comparison.plan(policy);
        keep_hostname(&mut plan, before, new);
        subject.changes =
            describe_changes(&plan, &comparison, [&applied_old, &applied_new], contents);
        subject
            .notes
            .extend(base_note(before, new, machines, policy));
        subject
            .notes
            .extend(kubelet_note(&applied_old, &applied_new));
        subject.action = plan.action();
        if let Some(cause) = plan.cause()
            && cause.action > Action::None
        {
            subject.cause = Some(format!("{}: {}", cause.entry, cause.reason));
        }
        // A new pool has no running machine that could refuse anything.
        if old.is_some() {
            subject.refusal = plan
                .refusal
                .clone()
                .or_else(|| machines.refusal(before, new));
            if canonical_per_host(before) != canonical_per_host(new) {
                let note = "what it gives each Host changes too; the Hosts are listed on their own";
                subject.notes.push(note.to_owned());
            } else if super::secrets::has_new_value(before, new) {
                let note = "a secret has a new value, which is not among these changes";
                subject.notes.push(note.to_owned());
            } else if subject.changes.is_empty() && subject.refusal.is_none() {
                subject
                    .notes
                    .push("nothing changes on a running machine".to_owned());
            }
        }
        if subject.action == Action::Reboot && policy.strategy == Strategy::Never {
            let note = "the pool's strategy is Never, so each reboot waits for you: it stays \
                        pending, and no node is drained for it";
            subject.notes.push(note.to_owned());
        }
        if !subject.changes.is_empty() {
            subject.notes.extend(safeguard_notes(&plan, policy));
        }
        subject
    }

    pub fn changes_anything(&self) -> bool {
        let updates_nodes = self
            .schedule
            .as_ref()
            .is_some_and(|schedule| !schedule.nodes.is_empty());
        self.from != self.to || updates_nodes
    }
}

fn canonical_per_host(rendered: &Rendered) -> Option<serde_json::Value> {
    let mut per_host = rendered.per_host.as_deref()?.clone();
    per_host.secrets.shared = SecretUses::default();
    Some(per_host.unless_empty()?.canonical())
}

fn describe_changes(
    plan: &Plan,
    comparison: &Comparison<'_>,
    [old, new]: [&Rendered; 2],
    contents: Contents,
) -> Vec<EntryChange> {
    let changed: BTreeSet<&Entry> = plan.changes().map(Change::entry).collect();
    let [old_entries, new_entries] = comparison
        .revisions
        .each_ref()
        .map(|revision| fields::by_entry(&revision.content, |entry| changed.contains(entry)));
    let no_fields = Fields::new();
    let mut descriptions = Vec::new();
    for change in plan.changes() {
        let entry = &change.entry;
        let old_fields = old_entries.get(entry).unwrap_or(&no_fields);
        let new_fields = new_entries.get(entry).unwrap_or(&no_fields);
        let side_with_entry = if change.edit == Edit::Removed {
            old
        } else {
            new
        };
        let mut description = EntryChange {
            kind: kind_in_words(entry, side_with_entry),
            entry: entry.kind_and_key().1,
            edit: match change.edit {
                Edit::Added => "added",
                Edit::Changed => "changed",
                Edit::Removed => "removed",
            },
            action: change.action,
            reason: change.reason.clone(),
            jobs: change.jobs.iter().map(ToString::to_string).collect(),
            configs: Vec::new(),
            fields: Vec::new(),
            diff: None,
        };
        if let Some(provenance) = new.provenance(entry).or(old.provenance(entry)) {
            description.configs = provenance.overrode().map(str::to_owned).collect();
            description.configs.push(provenance.config().to_owned());
        }
        if change.edit == Edit::Changed {
            description.fields = diff::changed_fields(old_fields, new_fields);
        }
        if contents == Contents::Shown {
            if let Entry::KernelArgument(with_value) = entry {
                description.entry = with_value.clone();
            }
            let diff = diff::unified(old_fields, new_fields, comparison);
            if !diff.is_empty() {
                description.diff = Some(diff);
            }
        }
        descriptions.push(description);
    }
    descriptions
}

/// Names the kind of an entry. An entry that says what must not exist gets a word of its own.
fn kind_in_words(entry: &Entry, rendered: &Rendered) -> &'static str {
    let (_, banned_arguments) = rendered.ignition().kernel_arguments();
    match entry {
        Entry::KernelArgument(argument) if banned_arguments.contains(argument) => {
            "ban on kernel argument"
        }
        Entry::Path(path) if rendered.content.absent.contains_key(path) => "absence of path",
        _ => entry.kind_and_key().0,
    }
}
