//! A pool's revisions for the page, each with the entries that set it apart from the one before.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::model::{Rendered, UpdatePolicy};
use crate::plan::{Comparison, Edit};
use crate::server::cache::Catalog;

pub(super) const SHOWN: usize = 8;
const MAX_CHANGES: usize = 100;

#[derive(Clone, Serialize)]
pub(super) struct Revision {
    pub name: String,
    pub since: Timestamp,
    /// None where the one before is not at hand.
    pub changes: Option<Vec<String>>,
}

/// By pool, the oldest first.
#[derive(Default)]
pub(in crate::server) struct Revisions(pub(super) BTreeMap<String, Vec<Revision>>);

pub(super) fn changes(old: &Rendered, new: &Rendered) -> Vec<String> {
    let plan = Comparison::of(old, new).plan(&UpdatePolicy::default());
    let each = plan.changes().take(MAX_CHANGES).map(|change| {
        let sign = match change.edit {
            Edit::Added => '+',
            Edit::Changed => '~',
            Edit::Removed => '-',
        };
        match change.entry.kind_and_key() {
            ("path" | "unit", key) => format!("{sign} {key}"),
            (kind, key) => format!("{sign} {kind} {key}"),
        }
    });
    each.chain(
        (plan.changes.len() > MAX_CHANGES)
            .then(|| format!("and {} more", plan.changes.len() - MAX_CHANGES)),
    )
    .collect()
}

impl Revisions {
    /// Only the names of entries are kept, and no old config.
    pub fn note(&mut self, catalog: &Catalog, before: &Catalog) {
        self.0.retain(|pool, _| catalog.pools.contains_key(pool));
        for (pool, new) in catalog
            .pools
            .iter()
            .filter_map(|(pool, entry)| Some((pool, &entry.answers.as_ref()?.rendered)))
        {
            let old = before
                .pools
                .get(pool)
                .and_then(|entry| entry.answers.as_ref())
                .map(|answers| &answers.rendered);
            if old.is_none_or(|old| old.name != new.name) {
                let all = self.0.entry(pool.clone()).or_default();
                all.push(Revision {
                    name: new.name.clone(),
                    since: Timestamp::now(),
                    changes: old.map(|old| changes(old, new)),
                });
                all.drain(..all.len().saturating_sub(SHOWN));
            }
        }
    }
}
