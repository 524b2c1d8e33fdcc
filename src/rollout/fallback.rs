//! The revision that a pool falls back on: the proven one, or until there is one, the one that its nodes run.

use std::cmp::Reverse;

use super::fleet::Fleet;
use super::record::RolloutState;

impl Fleet {
    /// Each rendered config that nodes of the pool run, with the number of those nodes.
    pub fn running_configs(&self, pool: &str) -> impl Iterator<Item = (&str, usize)> {
        let tallies = self
            .pools
            .get(pool)
            .into_iter()
            .map(|(_, rosters)| &rosters.members.revisions.0);
        tallies
            .flatten()
            .map(|(name, count)| (name.as_str(), *count))
    }
}

impl RolloutState {
    /// The revision that new machines get while the target is in doubt, and that `Revert` goes back to.
    pub fn last_good(&self) -> Option<&str> {
        self.proven.as_deref().or(self.fallback.as_deref())
    }

    /// Remembers what the nodes run, before the target has replaced it on all of them.
    ///
    /// `running` must hold only rendered configs of this pool that still exist.
    pub fn note_fallback<'a>(
        &mut self,
        target: &str,
        running: impl Iterator<Item = (&'a str, usize)>,
    ) {
        if self.proven.is_some() {
            return;
        }
        if self
            .fallback
            .as_deref()
            .is_some_and(|name| self.is_ruled_out(name))
        {
            self.fallback = None;
        }
        let usable: Vec<(&str, usize)> = running
            .filter(|(name, _)| !self.is_ruled_out(name))
            .collect();
        let on_target = usable
            .iter()
            .find(|(name, _)| *name == target)
            .map_or(0, |(_, count)| *count);
        let others = usable.iter().filter(|(name, _)| *name != target);
        match others.max_by_key(|(name, count)| (*count, Reverse(*name))) {
            // Once most nodes have the target, the stragglers no longer show what the pool ran.
            Some((name, count)) if self.fallback.is_none() || *count >= on_target => {
                self.fallback = Some((*name).to_owned());
            }
            // The next target may reach every node before the controller looks again.
            None if self.fallback.is_none() && on_target > 0 => {
                self.fallback = Some(target.to_owned())
            }
            _ => {}
        }
    }

    fn is_ruled_out(&self, name: &str) -> bool {
        self.has_failed(name)
            || self
                .history
                .iter()
                .any(|era| era.name == name && era.is_abandoned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::tests::at;
    use crate::rollout::verdict::Health;

    fn fallback_after(steps: &[(&str, &[(&str, usize)])]) -> RolloutState {
        let mut record = RolloutState::default();
        for (target, running) in steps {
            record.note_target(target, at(0));
            record.note_fallback(target, running.iter().copied());
        }
        record
    }

    #[test]
    fn with_nothing_proven_the_pool_falls_back_on_what_most_nodes_ran_before_the_target() {
        assert_eq!(fallback_after(&[("a", &[])]).last_good(), None);
        assert_eq!(
            fallback_after(&[("c", &[("a", 1), ("b", 5), ("c", 1)])]).last_good(),
            Some("b")
        );
        assert_eq!(
            fallback_after(&[("b", &[("a", 1), ("b", 9)])]).last_good(),
            Some("a")
        );
        assert_eq!(
            fallback_after(&[("a", &[("a", 1)]), ("b", &[("b", 1)])]).last_good(),
            Some("a")
        );
        let with_a_straggler =
            fallback_after(&[("c", &[("a", 1), ("b", 5)]), ("c", &[("a", 1), ("c", 5)])]);
        assert_eq!(with_a_straggler.last_good(), Some("b"));
    }

    #[test]
    fn a_target_that_is_also_the_fallback_still_has_to_soak() {
        assert!(!fallback_after(&[("a", &[("a", 1)])]).is_trusted("a"));
    }

    #[test]
    fn revert_goes_to_the_fallback_and_a_failed_revision_never_becomes_one() {
        let safety = serde_json::from_str(r#"{"onFailure": "Revert"}"#).unwrap();
        let mut record = fallback_after(&[("a", &[("a", 3)]), ("b", &[("a", 1), ("b", 2)])]);
        record.judge(
            "b",
            &Health {
                blame: Some(Default::default()),
                ..Health::default()
            },
            &safety,
            at(1),
        );
        assert_eq!(record.pin.as_ref().map(|pin| pin.name.as_str()), Some("a"));
        record.note_fallback("a", [("a", 1), ("b", 2)].into_iter());
        assert_eq!(record.last_good(), Some("a"));
    }
}
