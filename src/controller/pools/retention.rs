//! Protects the rendered configs that are needed with a finalizer, and deletes the oldest of the
//! others once a pool has more than its history limit.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::json;

use super::Targets;
use crate::api::{Dialect, Revisions};
use crate::controller::objects::{Object, Objects};
use crate::controller::writes::Write;
use crate::rollout::Fleet;
use crate::rollout::history::{OldConfig, configs_to_prune};

pub(super) const FINALIZER: &str = "pilotlight.dev/in-use";

/// Sorts rendered configs from the oldest to the newest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Age<Number> {
    /// The config's number in its pool's history. It counts most, because a config that has been
    /// the target again lately is the likeliest to be rolled back to.
    history_number: Option<Number>,
    created: Option<Timestamp>,
    resource_version: u64,
}

pub(super) fn writes(objects: &Objects, targets: &Targets, fleet: &Fleet) -> Vec<Write> {
    let dialect = objects.dialect;
    let mut revisions_by_pool = BTreeMap::new();
    for pool in objects.pools() {
        let revisions = dialect.revisions(&pool.json).unwrap_or_default();
        revisions_by_pool.insert(pool.name(), revisions);
    }
    let referenced = referenced_names(&revisions_by_pool, targets);

    let mut writes = Vec::new();
    let mut old_by_pool: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for object in objects.rendered_configs() {
        let name = object.name();
        let is_needed = referenced.contains(name) || fleet.is_config_in_use(name);
        if is_needed {
            writes.extend(add_finalizer(object));
        } else {
            writes.extend(remove_finalizer(object));
        }

        let pool = owning_pool(object, dialect);
        let Some(revisions) = revisions_by_pool.get(pool) else {
            continue;
        };
        if revisions.target.as_deref() == Some(name) || object.is_being_deleted() {
            continue;
        }
        let history_entry = revisions
            .rollout_state
            .history
            .iter()
            .find(|entry| entry.name == name);
        let age = Age {
            history_number: history_entry.map(|entry| entry.number),
            created: object
                .metadata
                .creation_timestamp
                .as_ref()
                .map(|time| time.0),
            resource_version: object.version,
        };
        old_by_pool.entry(pool).or_default().push(OldConfig {
            age,
            name,
            is_needed,
        });
    }

    for (pool, old) in old_by_pool {
        let limit = targets
            .get(pool)
            .and_then(|target| target.timings.history_limit);
        for name in configs_to_prune(old, limit.unwrap_or(0) as usize) {
            writes.extend(objects.rendered(name).map(Write::delete));
        }
    }
    writes
}

/// The names of the rendered configs that some pool runs, may roll back to, or is about to run.
fn referenced_names<'a>(
    revisions_by_pool: &'a BTreeMap<&str, Revisions>,
    targets: &'a Targets,
) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for revisions in revisions_by_pool.values() {
        let state = &revisions.rollout_state;
        names.extend(revisions.target.as_deref());
        names.extend(revisions.last_completed.as_deref());
        names.extend(state.proven.as_deref());
        names.extend(state.fallback.as_deref());
        names.extend(state.pin.as_ref().map(|pin| pin.name.as_str()));
    }
    // A config that has just been stored is not a target yet.
    for target in targets.values() {
        names.extend(target.rendered().map(|rendered| rendered.name()));
    }
    names
}

/// The name of the pool that a rendered config belongs to. It is empty if the object does not say.
pub(in crate::controller) fn owning_pool(rendered: &Object, dialect: Dialect) -> &str {
    match rendered.first_owner() {
        Some(owner) => &owner.name,
        None => rendered.label(dialect.pool_label()).unwrap_or_default(),
    }
}

/// Adds the finalizer to a needed config, unless it has it or is already being deleted.
fn add_finalizer(object: &Object) -> Option<Write> {
    let mut finalizers = object.metadata.finalizers.clone().unwrap_or_default();
    if object.is_being_deleted() || finalizers.iter().any(|name| name == FINALIZER) {
        return None;
    }
    finalizers.push(FINALIZER.to_owned());
    Some(set_finalizers(object, &finalizers))
}

/// Removes the finalizer from an unneeded config, but only once that is being deleted. So a config
/// that is needed again never lacks it, not even for a moment.
fn remove_finalizer(object: &Object) -> Option<Write> {
    if !object.is_being_deleted() {
        return None;
    }
    let mut finalizers = object.metadata.finalizers.clone()?;
    let position = finalizers.iter().position(|name| name == FINALIZER)?;
    finalizers.remove(position);
    Some(set_finalizers(object, &finalizers))
}

fn set_finalizers(object: &Object, finalizers: &[String]) -> Write {
    Write::patch(object, json!({"metadata": {"finalizers": finalizers}}))
}
