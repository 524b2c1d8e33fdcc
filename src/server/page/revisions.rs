//! Each pool's recent revisions for the fleet page, with what changed from one to the next.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::model::{Rendered, UpdatePolicy};
use crate::plan::{Comparison, Edit};
use crate::server::cache::ResponseCache;

/// The most revisions that the page shows of one pool.
pub(super) const MAX_REVISIONS: usize = 8;
/// The most changes that the page lists for one revision.
const MAX_CHANGES: usize = 100;

#[derive(Clone, Serialize)]
pub(super) struct Revision {
    pub name: String,
    pub since: Timestamp,
    /// None if the revision before this one is not known.
    pub changes: Option<Vec<String>>,
}

/// Each pool's revisions, the oldest first. It keeps the names of changed entries, and no configs.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub(in crate::server) struct RevisionHistory {
    pub(super) by_pool: BTreeMap<String, Vec<Revision>>,
}

impl RevisionHistory {
    /// Adds a revision for each pool whose rendered config is new, and forgets pools that are gone.
    pub fn record(&mut self, cache: &ResponseCache, previous: &ResponseCache) {
        self.by_pool
            .retain(|pool, _| cache.pools.contains_key(pool));
        for (pool, entry) in &cache.pools {
            let Some(new) = &entry.state.rendered else {
                continue;
            };
            let old_entry = previous.pools.get(pool);
            let old = old_entry.and_then(|entry| entry.state.rendered.as_ref());
            if old.is_some_and(|old| old.name == new.name) {
                continue;
            }
            let revisions = self.by_pool.entry(pool.clone()).or_default();
            revisions.push(Revision {
                name: new.name.clone(),
                since: Timestamp::now(),
                changes: old.map(|old| describe_changes(old, new)),
            });
            revisions.drain(..revisions.len().saturating_sub(MAX_REVISIONS));
        }
    }
}

/// Returns a line for each entry that differs, such as `+ /etc/motd`.
pub(super) fn describe_changes(old: &Rendered, new: &Rendered) -> Vec<String> {
    let plan = Comparison::new(old, new).plan(&UpdatePolicy::default());
    let mut lines = Vec::new();
    for change in plan.changes().take(MAX_CHANGES) {
        let sign = match change.edit {
            Edit::Added => '+',
            Edit::Changed => '~',
            Edit::Removed => '-',
        };
        lines.push(match change.entry.kind_and_key() {
            ("path" | "unit", key) => format!("{sign} {key}"),
            (kind, key) => format!("{sign} {kind} {key}"),
        });
    }
    if plan.changes.len() > MAX_CHANGES {
        lines.push(format!("and {} more", plan.changes.len() - MAX_CHANGES));
    }
    lines
}
