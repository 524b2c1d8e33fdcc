//! Pauses a pool that has lost its rollout state, as happens in a restore without etcd.
//!
//! The lost state may have had a pause or a pin, which kept the pool's configs from its nodes. The
//! only trace of that is a node that runs a revision which the cluster knows nothing of.

use super::fleet::Fleet;
use super::state::RolloutState;

/// How the name of each rendered config starts. MCO Lite's own names do not, and it has no pins.
const RENDERED_PREFIX: &str = "rendered-";

impl RolloutState {
    /// Pauses a pool that has no proven revision, if one of its nodes runs an unknown one.
    ///
    /// A pool is paused only once, so it stays running after `resume`. `is_known` says whether the
    /// cluster has a rendered config of that name.
    pub fn pause_if_lost(&mut self, pool: &str, fleet: &Fleet, is_known: impl Fn(&str) -> bool) {
        let running = fleet.running_configs(pool).map(|(name, _)| name);
        self.pause_for_unknown(running.filter(|name| !is_known(name)));
    }

    fn pause_for_unknown<'a>(&mut self, mut missing: impl Iterator<Item = &'a str>) {
        if self.proven.is_some() {
            if !self.is_paused {
                self.unknown_revision = None;
            }
            return;
        }
        if self.unknown_revision.is_some() {
            return;
        }
        let is_in_history = |name| self.history.iter().any(|entry| entry.name == name);
        let unknown =
            missing.find(|name| name.starts_with(RENDERED_PREFIX) && !is_in_history(*name));
        if let Some(name) = unknown {
            self.unknown_revision = Some(name.to_owned());
            self.is_paused = true;
        }
    }

    /// Says why the controller has paused the pool, if it has.
    pub fn describe_lost_state(&self) -> Option<String> {
        if !self.is_paused {
            return None;
        }
        let name = self.unknown_revision.as_deref()?.escape_debug();
        Some(format!(
            "the pool has paused itself, since a node ran {name}, which this cluster does not \
             have (check the configs, and then run `pilotlight resume`)"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::tests::at;

    #[test]
    fn an_unknown_revision_pauses_a_pool_once() {
        let mut state = RolloutState::default();
        state.pause_for_unknown(["rendered-worker-a"].into_iter());
        assert!(state.is_paused);
        let reason = state.describe_lost_state().unwrap();
        assert!(reason.contains("rendered-worker-a"), "{reason}");

        state.is_paused = false;
        state.pause_for_unknown(["rendered-worker-a", "rendered-worker-b"].into_iter());
        assert!(!state.is_paused);
        assert_eq!(state.describe_lost_state(), None);
    }

    #[test]
    fn the_reason_lasts_as_long_as_the_pause_and_is_not_given_for_a_later_one() {
        let mut state = RolloutState::default();
        state.pause_for_unknown(["rendered-worker-a"].into_iter());
        state.proven = Some("rendered-worker-a".to_owned());
        state.pause_for_unknown([].into_iter());
        assert!(state.describe_lost_state().is_some());

        state.is_paused = false;
        state.pause_for_unknown([].into_iter());
        state.is_paused = true;
        assert_eq!(state.describe_lost_state(), None);
    }

    #[test]
    fn a_pool_that_has_kept_its_state_is_not_paused() {
        let mut state = RolloutState::default();
        state.record_target("rendered-worker-a", at(0));
        state.pause_for_unknown(["rendered-worker-a", "worker-0123abcd"].into_iter());
        assert!(!state.is_paused);

        state.proven = Some("rendered-worker-a".to_owned());
        state.pause_for_unknown(["rendered-worker-b"].into_iter());
        assert!(!state.is_paused);
    }
}
