//! Keeps the rendered objects that are needed, and prunes the oldest of the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::targets::Target;
use crate::api::Dialect;
use crate::controller::objects::{Body, Object, Objects, Write};
use crate::rollout::Fleet;
use crate::rollout::history::{Old, surplus};

pub(crate) const FINALIZER: &str = "pilotlight.dev/in-use";

pub(crate) fn decide(
    objects: &Objects,
    targets: &BTreeMap<String, Target>,
    fleet: &Fleet,
) -> Vec<Write> {
    let dialect = objects.dialect;
    let mut writes = Vec::new();
    let revisions: BTreeMap<&str, _> = objects
        .of(dialect.pool_kind())
        .map(|pool| {
            (
                pool.name(),
                dialect.revisions(&pool.value).unwrap_or_default(),
            )
        })
        .collect();
    let named = revisions
        .values()
        .flat_map(|revisions| {
            [
                &revisions.target,
                &revisions.proven,
                &revisions.record.proven,
                &revisions.record.fallback,
            ]
        })
        .flatten()
        .map(String::as_str);
    let named = named.chain(
        revisions
            .values()
            .filter_map(|it| Some(it.record.pin.as_ref()?.name.as_str())),
    );
    // What has just been stored is not a target yet.
    let named: BTreeSet<&str> = named
        .chain(
            targets
                .values()
                .filter_map(|target| Some(target.rendered()?.name())),
        )
        .collect();
    let is_needed = |name: &str| named.contains(name) || fleet.uses(name);

    let mut old: BTreeMap<&str, Vec<Old<'_, _>>> = BTreeMap::new();
    for object in objects
        .of(dialect.rendered_kind())
        .filter(|object| matches!(object.body, Body::Rendered(_)))
    {
        let name = object.name();
        let metadata = &object.value["metadata"];
        writes.extend(finalizer_change(object, is_needed(name)));
        let pool = pool_of(object, dialect);
        if revisions
            .get(pool)
            .is_some_and(|revisions| revisions.target.as_deref() != Some(name))
            && !object.is_being_deleted()
        {
            // One that has been the target again lately is the likeliest to be gone back to.
            let number = revisions[pool]
                .record
                .history
                .iter()
                .find(|era| era.name == name)
                .map(|era| era.number);
            let age = (
                number,
                metadata["creationTimestamp"].as_str(),
                object.version,
            );
            old.entry(pool).or_default().push(Old {
                age,
                name,
                is_needed: is_needed(name),
            });
        }
    }
    for (pool, old) in old {
        let limit = targets
            .get(pool)
            .and_then(|target| target.timings.history_limit)
            .unwrap_or(0);
        writes.extend(
            surplus(old, limit as usize)
                .into_iter()
                .filter_map(|name| Some(objects.get(dialect.rendered_kind(), name)?.delete())),
        );
    }
    writes
}

/// The name of the pool that a rendered object belongs to. It is empty if the object does not say.
pub(crate) fn pool_of(rendered: &Object, dialect: Dialect) -> &str {
    let metadata = &rendered.value["metadata"];
    let owner = metadata["ownerReferences"][0]["name"].as_str();
    owner
        .or(metadata["labels"][dialect.pool_label()].as_str())
        .unwrap_or_default()
}

/// The finalizer stays until the object is both deleted and unneeded, so there is no moment at which a needed one lacks it.
fn finalizer_change(object: &Object, is_needed: bool) -> Option<Write> {
    let mut finalizers: Vec<Value> = object.value["metadata"]["finalizers"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    match (
        finalizers
            .iter()
            .position(|finalizer| finalizer == FINALIZER),
        is_needed,
        object.is_being_deleted(),
    ) {
        (None, true, false) => finalizers.push(FINALIZER.into()),
        (Some(position), false, true) => _ = finalizers.remove(position),
        _ => return None,
    }
    Some(object.patch(json!({"metadata": {"finalizers": finalizers}})))
}
