//! Decides what to write next. This alone spends a pool's budget, and its canary's places.

use std::collections::{BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::fleet::{Fleet, Member, Membership, PoolTarget, Rosters};
use super::node::Node;
use super::node_index::{Roster, Standing};
use super::step::{Change, Step};
use super::verdict::RolloutPhase;

/// How long a node with no sign of an agent may keep a slot that another node is waiting for.
pub(super) const OFFER: SignedDuration = SignedDuration::from_secs(10);

impl Fleet {
    /// At most `room` changes, the most urgent first. Taints get only half of it, so that they never delay the rest.
    pub fn decide(&self, now: Timestamp, room: usize, capacity: usize) -> Vec<Change> {
        let mut changes = Vec::new();
        for (pool, (goal, rosters)) in &self.pools {
            if goal.target.is_some() && !goal.is_paused && goal.pace != RolloutPhase::Halted {
                self.admit(pool, goal, rosters, now, room, &mut changes);
            }
        }
        let admitted: HashSet<String> = changes
            .iter()
            .map(|change| change.before.name.clone())
            .collect();
        for (step, turn) in &self.chores {
            let kept_free = if *step >= Step::Untaint {
                capacity / 2
            } else {
                0
            };
            if changes.len() + kept_free >= room {
                break;
            }
            let is_due = !admitted.contains(&turn.name)
                && (*step != Step::ConfirmDrain
                    || self.may_confirm_the_drain_of(&turn.name, &changes));
            if let Some(member) = self.idle_member(&turn.name, now).filter(|_| is_due) {
                changes.push(step.on(member, self.goal_of(&member.place), now));
            }
        }
        changes
    }

    fn idle_member(&self, name: &str, now: Timestamp) -> Option<&Member> {
        self.members.get(name).filter(|_| {
            !self
                .pending
                .get(name)
                .is_some_and(|pending| pending.blocks(now))
        })
    }

    /// The nodes whose writes may have taken a slot, although they do not show it yet.
    fn spending(&self, pool: &str, now: Timestamp) -> HashSet<&str> {
        let spending = self.pending.iter().filter(|(name, pending)| {
            let is_here = self
                .place(name)
                .is_some_and(|place| matches!(place, Membership::In(its) if its == pool));
            pending
                .spends
                .as_ref()
                .is_some_and(|(its, until)| (its == pool || is_here) && now < *until)
        });
        spending.map(|(name, _)| name.as_str()).collect()
    }

    pub(super) fn zones_out(&self, roster: &Roster) -> BTreeSet<&str> {
        let names = roster
            .names(Standing::Updating)
            .chain(roster.names(Standing::Unavailable));
        names
            .filter_map(|name| self.node(name))
            .map(Node::zone)
            .collect()
    }

    fn admit(
        &self,
        pool: &str,
        goal: &PoolTarget,
        rosters: &Rosters,
        now: Timestamp,
        room: usize,
        changes: &mut Vec<Change>,
    ) {
        let roster = &rosters.members;
        let spending = self.spending(pool, now);
        let target = goal.target.as_deref();
        let drifted = roster.count(Standing::Drifted);
        let spending_drifted = roster
            .names(Standing::Drifted)
            .filter(|name| spending.contains(name))
            .count();
        // A drifted node is out already, but still serves; so several of them must not be drained at once either.
        let mut disturbed =
            roster.counts.out - drifted + rosters.contested.counts.out + spending.len();
        let mut resting = drifted - spending_drifted;
        let budget = goal.budget.of(roster.counts.all);
        let mut places = match goal.pace {
            RolloutPhase::Canary { nodes, .. } => {
                nodes.saturating_sub(roster.counts.reached + spending.len())
            }
            _ => usize::MAX,
        };
        let mut zones = goal.is_zone_by_zone.then(|| {
            let mut zones = self.zones_out(roster);
            zones.extend(
                spending
                    .iter()
                    .filter_map(|name| self.node(name))
                    .map(Node::zone),
            );
            zones
        });

        // With no canary, a node that holds a slot follows a newer target by itself.
        let overtaken = (goal.pace != RolloutPhase::Open).then_some(Standing::Updating);
        let asking = goal.closed_until.is_none().then_some(Standing::Asking);
        let queue = overtaken
            .into_iter()
            .chain(asking)
            .chain([Standing::Drifted, Standing::Waiting]);
        let queue = queue.flat_map(|standing| {
            roster
                .names(standing)
                .filter_map(move |name| Some((standing, self.node(name)?)))
        });
        let is_movable = |node: &Node| node.is_behind(target) && !node.is_paused && !node.is_held();
        for (standing, node) in
            queue.filter(|(standing, node)| *standing == Standing::Asking || is_movable(node))
        {
            let name = node.name.as_str();
            let is_updating = standing == Standing::Updating;
            let is_counted = spending.contains(name);
            let needs_slot = !is_counted && !is_updating;
            let needs_place = !is_counted
                && standing != Standing::Asking
                && !target.is_some_and(|it| node.has_reached(it));
            let counted = if standing == Standing::Waiting {
                disturbed + resting
            } else {
                disturbed
            };
            if changes.len() >= room {
                return;
            }
            if needs_slot && counted >= budget
                || needs_place && places == 0 && roster.count(Standing::Offered) > 0
            {
                return changes.extend(self.lapsed_offer(pool, goal, rosters, now));
            }
            let is_elsewhere = zones.iter().flatten().any(|zone| *zone != node.zone());
            if needs_place && places == 0
                || needs_slot && (is_elsewhere || !self.may_give_a_slot_to(name, changes))
            {
                continue;
            }
            // A node that cannot be written to must not hold up those behind it.
            let is_passed_over = self
                .pending
                .get(name)
                .is_some_and(|pending| pending.was_refused() && pending.blocks(now));
            if needs_slot && !is_passed_over {
                disturbed += 1;
                resting -= usize::from(standing == Standing::Drifted);
                zones
                    .iter_mut()
                    .for_each(|zones| _ = zones.insert(node.zone()));
            }
            places -= usize::from(needs_place && !is_passed_over);
            if let Some(member) = self.idle_member(name, now) {
                let step = match standing {
                    Standing::Asking if self.is_single_node() => Step::ConfirmDrain,
                    Standing::Asking => Step::Cordon,
                    _ => Step::Order,
                };
                changes.push(Change {
                    spends: Some(pool.to_owned()),
                    ..step.on(member, Some((pool, goal)), now)
                });
            }
        }
    }

    fn lapsed_offer(
        &self,
        pool: &str,
        goal: &PoolTarget,
        rosters: &Rosters,
        now: Timestamp,
    ) -> Option<Change> {
        let offered = rosters
            .members
            .names(Standing::Offered)
            .filter_map(|name| self.idle_member(name, now));
        let mut lapsed = offered.filter(|member| {
            member
                .node
                .orders
                .since
                .is_none_or(|since| now.duration_since(since) >= OFFER)
        });
        Some(Step::Withdraw.on(lapsed.next()?, Some((pool, goal)), now))
    }
}
