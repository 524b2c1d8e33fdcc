//! How far a pool has come, and what it is waiting for.

use jiff::Timestamp;

use super::fleet::{Fleet, Member, Membership, PoolTarget, Rosters};
use super::node::{Node, Phase, Request};
use super::node_index::{Counts, Roster, Standing};
use super::verdict::RolloutPhase;

/// How many nodes a sentence names.
const NAMED: usize = 3;
pub(super) const QUORUM: &str =
    "another node of the control plane is out, and etcd needs its majority";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    pub target: Option<String>,
    pub is_paused: bool,
    pub pace: RolloutPhase,
    pub closed_until: Option<Timestamp>,
    pub members: Counts,
    /// The nodes that another pool claims too.
    pub contested: Counts,
    /// The revision that most nodes run; of equals the target, or else the first by name.
    pub commonest: Option<String>,
    /// Nodes whose agent failed or ran out of time, with the reason.
    pub failures: Vec<(String, String)>,
    pub timed_out: Vec<String>,
    /// Nodes whose drain has passed its timeout.
    pub stuck: Vec<String>,
    /// What holds up drains. This and the rest are sentences, or empty.
    pub drains: String,
    pub overlap: String,
    pub waiting: String,
    /// The nodes that serve while their reboot is pending. The rollout does not wait for them.
    pub pending_reboots: String,
    /// The changes that agents could not make. The rollout does not wait for these either.
    pub owed_changes: String,
}

impl Summary {
    pub fn is_finished(&self) -> bool {
        self.target.is_some()
            && self.members.ready == self.members.all
            && self.members.out == 0
            && self.pace == RolloutPhase::Open
    }

    pub fn failures_sentence(&self) -> String {
        let each = self
            .failures
            .iter()
            .map(|(node, reason)| format!("node {node} reports: {reason}"));
        listed(each, self.failures.len(), "; ")
    }
}

impl Fleet {
    pub fn summary(&self, pool: &str, now: Timestamp) -> Option<Summary> {
        let (goal, rosters) = self.pools.get(pool)?;
        let Rosters { members, contested } = rosters;
        let having = |standing| {
            members
                .names(standing)
                .filter_map(|name| self.members.get(name))
        };
        let busy = || having(Standing::Updating).chain(having(Standing::Unavailable));
        let is_older = |since: Option<Timestamp>, limit| {
            since.is_some_and(|since| now.duration_since(since) > limit)
        };

        let is_late = |node: &&Node| {
            // Waiting for a drain or for an operator's reboot is not slowness of the agent.
            let is_applying = node.agent.phase == Phase::Working
                && !node.agent.awaits_reboot
                && node.open_request().is_none();
            is_applying
                && node.orders.hold.is_some()
                && goal
                    .apply_timeout
                    .is_some_and(|limit| is_older(node.orders.since, limit))
        };
        let timed_out: Vec<String> = having(Standing::Updating)
            .map(|member| &member.node)
            .filter(is_late)
            .map(|node| node.name.clone())
            .collect();
        let mut failures: Vec<_> = timed_out
            .iter()
            .map(|name| {
                (
                    name.clone(),
                    "it has not finished applying in time".to_owned(),
                )
            })
            .collect();
        if members.counts.failed > 0 {
            let all = busy().chain(
                [
                    Standing::Drifted,
                    Standing::Asking,
                    Standing::Paused,
                    Standing::Held,
                ]
                .into_iter()
                .flat_map(having),
            );
            let failed = all
                .map(|member| &member.node)
                .filter(|node| node.agent.phase == Phase::Failed);
            failures.extend(failed.map(|node| (node.name.clone(), node.agent.reason.clone())));
        }
        let draining = || {
            self.draining()
                .keys()
                .filter_map(|name| self.members.get(name))
                .filter(|member| {
                    self.goal_of(&member.place)
                        .is_some_and(|(its, _)| its == pool)
                })
        };
        let stuck = draining()
            .filter(|member| is_older(member.node.orders.drain_since, goal.drain_timeout));
        let obstacles: Vec<String> = draining().filter_map(obstacle).collect();
        let commonest = members.revisions.0.iter().max_by_key(|(name, count)| {
            (
                **count,
                Some(*name) == goal.target.as_ref(),
                std::cmp::Reverse(*name),
            )
        });

        let mut summary = Summary {
            target: goal.target.clone(),
            is_paused: goal.is_paused,
            pace: goal.pace,
            closed_until: goal.closed_until,
            members: members.counts,
            contested: contested.counts,
            commonest: commonest
                .map(|(name, _)| name.clone())
                .or_else(|| goal.target.clone()),
            stuck: stuck.map(|member| member.node.name.clone()).collect(),
            drains: listed(obstacles.iter().cloned(), obstacles.len(), "; "),
            overlap: listed(
                contested.all_names().filter_map(|name| self.rivalry(name)),
                contested.counts.all,
                "; ",
            ),
            waiting: String::new(),
            pending_reboots: self.pending_reboots(members),
            owed_changes: self.owed_changes(members),
            failures,
            timed_out,
        };
        summary.waiting = self.waiting(goal, rosters, &summary);
        Some(summary)
    }

    fn pending_reboots(&self, roster: &Roster) -> String {
        if roster.counts.awaiting_reboot == 0 {
            return String::new();
        }
        let pending = roster
            .all_names()
            .filter(|name| self.node(name).is_some_and(Node::has_pending_reboot));
        match pending.clone().count() {
            0 => String::new(),
            count => format!("a reboot is pending on {}", nodes(pending, count)),
        }
    }

    fn owed_changes(&self, roster: &Roster) -> String {
        if roster.counts.owing == 0 {
            return String::new();
        }
        let sentences = roster.all_names().filter_map(|name| {
            let owed = self.node(name)?.agent.owed.as_ref()?;
            Some(format!("node {name} still owes a change: {owed}"))
        });
        listed(sentences, roster.counts.owing, "; ")
    }

    pub(super) fn rivalry(&self, name: &str) -> Option<String> {
        let Membership::Contested(pools) = self.place(name)? else {
            return None;
        };
        Some(format!(
            "node {name} matches the pools {}, and is left alone",
            pools.join(" and ")
        ))
    }

    fn waiting(&self, goal: &PoolTarget, rosters: &Rosters, summary: &Summary) -> String {
        let roster = &rosters.members;
        let Some(target) = &goal.target else {
            return "the pool has no rendered config yet".to_owned();
        };
        let named = |standing| nodes(roster.names(standing), roster.count(standing));
        let updating = || {
            roster
                .names(Standing::Updating)
                .filter_map(|name| self.node(name))
        };
        let those = |test: &dyn Fn(&Node) -> bool| {
            nodes(
                updating()
                    .filter(|node| test(node))
                    .map(|node| node.name.as_str()),
                updating().filter(|node| test(node)).count(),
            )
        };
        let behind = roster.counts.all - roster.counts.on_target;
        let queued = roster.count(Standing::Waiting) + roster.count(Standing::Asking);
        let silent = roster
            .names(Standing::Offered)
            .chain(roster.names(Standing::Silent));
        let budget = goal.budget.of(roster.counts.all);

        let mut clauses = Vec::new();
        let mut say =
            |applies: bool, clause: &dyn Fn() -> String| clauses.extend(applies.then(clause));
        say(goal.is_paused && behind > 0, &|| {
            format!(
                "the pool is paused, and {behind} of {} nodes wait for {target}",
                roster.counts.all
            )
        });
        say(goal.pace != RolloutPhase::Open, &|| {
            goal.pace.in_words().unwrap_or_default()
        });
        let mut early = updating().chain(
            roster
                .names(Standing::Asking)
                .filter_map(|name| self.node(name)),
        );
        let opening = goal
            .closed_until
            .filter(|_| early.any(Node::awaits_its_drain));
        say(opening.is_some(), &|| {
            format!(
                "the next window opens at {:.0}",
                opening.unwrap_or_default()
            )
        });
        let is_held_back =
            |name: &String| match self.node(name).map(|node| Standing::of(node, Some(target))) {
                _ if self
                    .place(name)
                    .and_then(|place| self.goal_of(place))
                    .is_none_or(|(_, its)| its != goal) =>
                {
                    false
                }
                Some(Standing::Waiting) => {
                    roster.counts.out < budget && !self.may_give_a_slot_to(name, &[])
                }
                Some(Standing::Updating) => {
                    self.draining().contains_key(name) && !self.may_confirm_the_drain_of(name, &[])
                }
                _ => false,
            };
        say(self.voters.iter().any(is_held_back), &|| QUORUM.to_owned());
        say(!summary.drains.is_empty(), &|| summary.drains.clone());
        say(!summary.failures.is_empty(), &|| {
            summary.failures_sentence()
        });
        say(updating().any(|node| node.agent.awaits_reboot), &|| {
            format!(
                "waiting for a reboot of {}",
                those(&|node| node.agent.awaits_reboot)
            )
        });
        let is_garbled = |node: &Node| node.open_request() == Some(Request::Unknown);
        say(updating().any(is_garbled), &|| {
            format!(
                "the agent of {} asks for neither a drain nor an uncordon",
                those(&is_garbled)
            )
        });
        say(roster.count(Standing::Updating) > 0, &|| {
            format!(
                "waiting for {} to reach {target}",
                named(Standing::Updating)
            )
        });
        say(roster.count(Standing::Unavailable) > 0, &|| {
            format!(
                "waiting for {} to be Ready and uncordoned",
                named(Standing::Unavailable)
            )
        });
        let silent_count = roster.count(Standing::Offered) + roster.count(Standing::Silent);
        say(silent_count > 0, &|| {
            format!(
                "the agent has not reported on {}",
                nodes(silent.clone(), silent_count)
            )
        });
        say(roster.count(Standing::Paused) > 0, &|| {
            format!("waiting for {} to be unpaused", named(Standing::Paused))
        });
        say(roster.count(Standing::Held) > 0, &|| {
            let held = roster.names(Standing::Held).filter_map(|name| {
                let reason = self.node(name)?.hold_reason()?;
                Some(format!("node {name} is left as it is, since {reason}"))
            });
            listed(held, roster.count(Standing::Held), "; ")
        });
        say(
            queued > 0 && !goal.is_paused && goal.pace != RolloutPhase::Halted,
            &|| {
                format!(
                    "{queued} more to go, with at most {budget} out at once{}",
                    if goal.is_zone_by_zone {
                        ", all of one zone"
                    } else {
                        ""
                    }
                )
            },
        );
        say(!summary.overlap.is_empty(), &|| summary.overlap.clone());
        clauses.join("; ")
    }
}

fn obstacle(member: &Member) -> Option<String> {
    Some(format!(
        "the drain of node {} {}",
        member.node.name,
        member.drain.as_ref()?.progress.obstacle.as_ref()?
    ))
}

fn nodes<'a>(names: impl Iterator<Item = &'a str>, count: usize) -> String {
    format!(
        "node{} {}",
        if count == 1 { "" } else { "s" },
        listed(names.map(str::to_owned), count, ", ")
    )
}

fn listed(items: impl Iterator<Item = String>, count: usize, separator: &str) -> String {
    let more = (count > NAMED).then(|| format!("and {} more", count - NAMED));
    items
        .take(NAMED)
        .chain(more)
        .collect::<Vec<_>>()
        .join(separator)
}
