//! Stores a pool's rollout state in its annotation, with events for a failed revision, for an
//! unknown one, and for the start and end of a canary's soak.

use crate::api::{EventKind, rollout_state_patch};
use crate::controller::objects::{Object, Objects};
use crate::controller::writes::Write;
use crate::rollout::RolloutState;

/// A failure names at most this many of the configs that changed.
const MAX_NAMED_CONFIGS: usize = 10;

/// Returns the write that changes the pool's rollout state from `before` to `after`.
pub(super) fn write(
    pool: &Object,
    before: &RolloutState,
    mut after: RolloutState,
    objects: &Objects,
) -> Write {
    let mut events = Vec::new();
    let last_good = after.last_good().map(str::to_owned);
    if let Some(failure) = &mut after.failure
        && !before.has_failed(&failure.name)
    {
        let changes = changed_configs(&failure.name, last_good.as_deref(), objects);
        failure.configs = changes.unwrap_or_default();
        let consequence = match &after.pin {
            Some(pin) => format!("the pool rolls back to {}", pin.name),
            None => "no further node starts to update".to_owned(),
        };
        events.push((
            EventKind::RevisionFailed,
            format!("{failure}; {consequence}"),
        ));
    }
    if before.unknown_revision.is_none()
        && let Some(reason) = after.describe_lost_state()
    {
        events.push((EventKind::UnknownRevision, reason));
    }
    if let Some(soak) = &after.soak
        && soak.since.is_some()
        && before.soak.as_ref() != Some(soak)
    {
        if soak.is_over {
            let message = format!("the canary has stayed healthy on {}", soak.name);
            events.push((EventKind::SoakEnded, message));
        } else {
            let message = format!("the canary runs {}", soak.name);
            events.push((EventKind::SoakBegan, message));
        }
    }

    let mut write = Write::patch(pool, rollout_state_patch(&after));
    for (kind, message) in events {
        write.add_event(pool.kind, pool.name(), kind, message);
    }
    write
}

/// Names the configs that differ between two revisions. None if the sources of either are unknown.
fn changed_configs(
    failed: &str,
    last_good: Option<&str>,
    objects: &Objects,
) -> Option<Vec<String>> {
    let failed_sources = objects.rendered(failed)?.sources()?;
    let good_sources = objects.rendered(last_good?)?.sources()?;
    let mut changes = failed_sources.changes_since(&good_sources);
    changes.truncate(MAX_NAMED_CONFIGS);
    Some(changes)
}
