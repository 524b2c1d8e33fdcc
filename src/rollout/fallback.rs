//! Finds a pool's last good revision: the proven one or, until there is one, what its nodes run.

use std::cmp::Reverse;

use super::fleet::Fleet;
use super::state::RolloutState;

impl Fleet {
    /// Returns each rendered config that the pool's nodes run, with the number of those nodes.
    pub fn running_configs(&self, pool: &str) -> impl Iterator<Item = (&str, usize)> {
        let pool = self.pools.get(pool);
        pool.into_iter()
            .flat_map(|pool| pool.members.running.iter())
    }
}

impl RolloutState {
    /// Returns the revision that `onFailure: Revert` rolls back to. New nodes also get it while
    /// the target is on its canary or has failed.
    pub fn last_good(&self) -> Option<&str> {
        self.proven.as_deref().or(self.fallback.as_deref())
    }

    /// Remembers what the nodes run, before the target has replaced it on all of them.
    ///
    /// `running` must contain only rendered configs of this pool that still exist.
    pub fn update_fallback<'a>(
        &mut self,
        target: &str,
        running: impl Iterator<Item = (&'a str, usize)>,
    ) {
        if self.proven.is_some() {
            return;
        }
        if let Some(fallback) = &self.fallback
            && !self.can_fall_back_to(fallback)
        {
            self.fallback = None;
        }
        let usable: Vec<(&str, usize)> = running
            .filter(|(name, _)| self.can_fall_back_to(name))
            .collect();
        let on_target = usable
            .iter()
            .find(|(name, _)| *name == target)
            .map_or(0, |(_, count)| *count);
        let most_common_other = usable
            .iter()
            .filter(|(name, _)| *name != target)
            .max_by_key(|(name, count)| (*count, Reverse(*name)));
        match most_common_other {
            // Once most nodes have the target, the stragglers no longer show what the pool ran.
            Some((name, count)) if self.fallback.is_none() || *count >= on_target => {
                self.fallback = Some((*name).to_owned());
            }
            // The next target may reach every node before the controller looks again.
            None if self.fallback.is_none() && on_target > 0 => {
                self.fallback = Some(target.to_owned());
            }
            _ => {}
        }
    }

    fn can_fall_back_to(&self, name: &str) -> bool {
        !self.has_failed(name) && !self.is_abandoned(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::health::{FailedNode, Health};
    use crate::rollout::tests::at;

    /// Each step is a target, and how many nodes run each rendered config at that time.
    fn state_after(steps: &[(&str, &[(&str, usize)])]) -> RolloutState {
        let mut state = RolloutState::default();
        for (target, running) in steps {
            state.record_target(target, at(0));
            state.update_fallback(target, running.iter().copied());
        }
        state
    }

    #[test]
    fn with_nothing_proven_the_pool_falls_back_on_what_most_nodes_ran_before_the_target() {
        let empty = state_after(&[("a", &[])]);
        assert_eq!(empty.last_good(), None);

        let mixed = state_after(&[("c", &[("a", 1), ("b", 5), ("c", 1)])]);
        assert_eq!(mixed.last_good(), Some("b"));

        let almost_done = state_after(&[("b", &[("a", 1), ("b", 9)])]);
        assert_eq!(almost_done.last_good(), Some("a"));

        let replaced_at_once = state_after(&[("a", &[("a", 1)]), ("b", &[("b", 1)])]);
        assert_eq!(replaced_at_once.last_good(), Some("a"));

        let with_a_straggler =
            state_after(&[("c", &[("a", 1), ("b", 5)]), ("c", &[("a", 1), ("c", 5)])]);
        assert_eq!(with_a_straggler.last_good(), Some("b"));
    }

    #[test]
    fn a_target_that_is_also_the_fallback_still_has_to_soak() {
        assert!(!state_after(&[("a", &[("a", 1)])]).is_trusted("a"));
    }

    #[test]
    fn revert_goes_to_the_fallback_and_a_failed_revision_never_becomes_one() {
        let guards = serde_json::from_str(r#"{"onFailure": "Revert"}"#).unwrap();
        let mut state = state_after(&[("a", &[("a", 3)]), ("b", &[("a", 1), ("b", 2)])]);
        let failing = Health {
            failed_node: Some(FailedNode::default()),
            ..Health::default()
        };
        state.evaluate("b", &failing, &guards, at(1));
        assert_eq!(state.pin.as_ref().map(|pin| pin.name.as_str()), Some("a"));
        state.update_fallback("a", [("a", 1), ("b", 2)].into_iter());
        assert_eq!(state.last_good(), Some("a"));
    }
}
