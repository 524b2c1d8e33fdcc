//! Decides what to write next. This alone spends a pool's budget.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::fleet::{Fleet, Goal, Member, Place, Rosters};
use super::roster::Standing;
use super::step::{Change, Step};

/// How long a node with no sign of an agent may keep a slot that another node is waiting for.
pub(super) const OFFER: SignedDuration = SignedDuration::from_secs(10);

impl Fleet {
    /// At most `room` changes, the most urgent first. Taints get only half of it, so that they never delay the rest.
    pub fn decide(&self, now: Timestamp, room: usize, capacity: usize) -> Vec<Change> {
        let mut changes = Vec::new();
        for (pool, (goal, rosters)) in &self.pools {
            if goal.target.is_some() && !goal.is_paused {
                self.admit(pool, goal, rosters, now, room, &mut changes);
            }
        }
        let admitted: HashSet<String> = changes.iter().map(|change| change.before.name.clone()).collect();
        for (step, turn) in &self.chores {
            let kept_free = if *step >= Step::Untaint { capacity / 2 } else { 0 };
            if changes.len() + kept_free >= room {
                break;
            }
            if let Some(member) = self.idle_member(&turn.name, now).filter(|_| !admitted.contains(&turn.name)) {
                changes.push(step.on(member, self.goal_of(&member.place), now));
            }
        }
        changes
    }

    fn idle_member(&self, name: &str, now: Timestamp) -> Option<&Member> {
        self.members.get(name).filter(|_| !self.pending.get(name).is_some_and(|pending| pending.blocks(now)))
    }

    fn admit(
        &self,
        pool: &str,
        goal: &Goal,
        rosters: &Rosters,
        now: Timestamp,
        room: usize,
        changes: &mut Vec<Change>,
    ) {
        let roster = &rosters.members;
        // Writes that may have taken a slot, although the node does not show it yet.
        let spending = self.pending.iter().filter(|(name, pending)| {
            let is_here = self.place(name).is_some_and(|place| matches!(place, Place::In(its) if its == pool));
            pending.spends.as_ref().is_some_and(|(its, until)| (its == pool || is_here) && now < *until)
        });
        let spending: HashSet<&str> = spending.map(|(name, _)| name.as_str()).collect();
        let is_behind = |name: &&str| self.node(name).is_some_and(|node| node.is_behind(goal.target.as_deref()));
        let drifted = roster.count(Standing::Drifted);
        let spending_drifted = roster.names(Standing::Drifted).filter(|name| spending.contains(name)).count();
        // A drifted node is out already, but still serves; so several of them must not be drained at once either.
        let mut disturbed = roster.counts.out - drifted + rosters.contested.counts.out + spending.len();
        let mut resting = drifted - spending_drifted;
        let budget = goal.budget.of(roster.counts.all);

        let queue = [Standing::Asking, Standing::Drifted, Standing::Waiting].into_iter();
        let queue = queue.flat_map(|standing| roster.names(standing).map(move |name| (standing, name)));
        for (standing, name) in queue.filter(|(standing, name)| *standing != Standing::Drifted || is_behind(name)) {
            let has_slot = spending.contains(name);
            let counted = if standing == Standing::Waiting { disturbed + resting } else { disturbed };
            if changes.len() >= room {
                return;
            }
            if !has_slot && counted >= budget {
                return changes.extend(self.lapsed_offer(pool, goal, rosters, now));
            }
            // A node that cannot be written to must not hold up those behind it.
            let is_passed_over =
                self.pending.get(name).is_some_and(|pending| pending.was_refused() && pending.blocks(now));
            if !has_slot && !is_passed_over {
                disturbed += 1;
                resting -= usize::from(standing == Standing::Drifted);
            }
            if let Some(member) = self.idle_member(name, now) {
                let step = match standing {
                    Standing::Asking if self.is_single_node() => Step::ConfirmDrain,
                    Standing::Asking => Step::Cordon,
                    _ => Step::Order,
                };
                changes.push(Change { spends: Some(pool.to_owned()), ..step.on(member, Some((pool, goal)), now) });
            }
        }
    }

    fn lapsed_offer(&self, pool: &str, goal: &Goal, rosters: &Rosters, now: Timestamp) -> Option<Change> {
        let offered = rosters.members.names(Standing::Offered).filter_map(|name| self.idle_member(name, now));
        let mut lapsed =
            offered.filter(|member| member.node.orders.since.is_none_or(|since| now.duration_since(since) >= OFFER));
        Some(Step::Withdraw.on(lapsed.next()?, Some((pool, goal)), now))
    }
}
