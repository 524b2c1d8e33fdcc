//! A pool's nodes one by one, for people: what each is doing, since when, and what it waits for.

use jiff::Timestamp;
use serde::Serialize;

use super::fleet::{Fleet, PoolTarget};
use super::node::{Node, Phase, Request};
use super::node_index::{Standing, ZONE};
use super::summary::QUORUM;
use super::verdict::RolloutPhase;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Failed,
    Draining,
    Applying,
    Rebooting,
    /// Its update is on trial, or it is a canary.
    Proving,
    Unavailable,
    /// It is kept out of the rollout.
    Held,
    Silent,
    Waiting,
    /// The node has the target and serves, but a reboot or a change is still to be made.
    Pending,
    Done,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeView {
    pub name: String,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Unless it is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<String>,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Fleet {
    /// The gravest first, and those that wait in their turn. `began` is when the pool got its target.
    pub fn view(&self, pool: &str, began: Option<Timestamp>) -> Vec<NodeView> {
        let Some((goal, rosters)) = self.pools.get(pool) else {
            return Vec::new();
        };
        let budget = goal.budget.of(rosters.members.counts.all);
        let out = rosters.members.counts.out + rosters.contested.counts.out;
        let zones = if goal.is_zone_by_zone {
            self.zones_out(&rosters.members)
        } else {
            Default::default()
        };
        let queue = |node: &Node| match () {
            () if goal.is_paused => Some("the pool is paused".to_owned()),
            () if goal.pace != RolloutPhase::Open => goal.pace.in_words(),
            () if out >= budget => Some(format!("its turn, with at most {budget} out at once")),
            () if zones.iter().any(|zone| *zone != node.zone()) => {
                Some("a node of another zone is out".to_owned())
            }
            () => (!self.may_give_a_slot_to(&node.name, &[])).then(|| QUORUM.to_owned()),
        };
        let members = rosters
            .members
            .all_names()
            .filter_map(|name| self.node(name))
            .map(|node| {
                let (state, blocked_by) = match (step_of(node, goal), goal.closed_until) {
                    (_, Some(opening)) if node.awaits_its_drain() => (
                        State::Waiting,
                        Some(format!("the next window opens at {opening:.0}")),
                    ),
                    ((State::Waiting, None), _) => (State::Waiting, queue(node)),
                    ((State::Draining, _), _)
                        if !self.may_confirm_the_drain_of(&node.name, &[]) =>
                    {
                        (State::Draining, Some(QUORUM.to_owned()))
                    }
                    (step, _) => step,
                };
                (node, state, blocked_by)
            });
        let contested = rosters
            .contested
            .all_names()
            .filter_map(|name| Some((self.node(name)?, State::Held, self.rivalry(name))));
        let view = |(node, state, blocked_by): (&Node, State, Option<String>)| NodeView {
            name: node.name.clone(),
            state,
            zone: node.labels.get(ZONE).cloned(),
            revision: node.agent.current.clone().filter(|_| state != State::Done),
            since: match state {
                State::Draining => node.orders.drain_since.or(node.orders.since),
                State::Waiting => began,
                State::Done | State::Pending | State::Unavailable | State::Held => None,
                _ => node.orders.since.filter(|_| node.holds_slot()),
            },
            blocked_by,
        };
        let mut all: Vec<NodeView> = members.chain(contested).map(view).collect();
        all.sort_by_key(|node| node.state);
        all
    }

    /// The nodes that are behind the target, in the waves in which they would go if each took as long as the others.
    /// With them come those that would not go. A node that is out for another reason makes each wave smaller.
    pub fn waves(&self, pool: &str) -> (Vec<Vec<&Node>>, Vec<NodeView>) {
        let Some((goal, rosters)) = self.pools.get(pool) else {
            return Default::default();
        };
        let roster = &rosters.members;
        let going = [
            Standing::Updating,
            Standing::Offered,
            Standing::Asking,
            Standing::Drifted,
            Standing::Waiting,
        ];
        let going = going
            .into_iter()
            .flat_map(|standing| roster.names(standing))
            .filter_map(|name| self.node(name));
        let mut going: Vec<&Node> = going
            .filter(|node| {
                node.is_behind(goal.target.as_deref()) && !node.is_paused && !node.is_held()
            })
            .collect();
        let size = goal.budget.of(roster.counts.all);
        let size =
            size.saturating_sub(roster.count(Standing::Unavailable) + rosters.contested.counts.out);
        going.retain(|node| goal.pace != RolloutPhase::Halted && (size > 0 || node.holds_slot()));
        let names: std::collections::HashSet<&str> =
            going.iter().map(|node| node.name.as_str()).collect();
        let mut staying = self.view(pool, None);
        staying.retain(|view| {
            !names.contains(&*view.name)
                && self
                    .node(&view.name)
                    .is_some_and(|node| node.is_behind(goal.target.as_deref()))
        });
        let canaries = if let RolloutPhase::Canary { nodes, .. } = goal.pace {
            nodes.saturating_sub(roster.counts.reached)
        } else {
            0
        };
        let mut waves: Vec<Vec<&Node>> = Vec::new();
        for (index, node) in going.into_iter().enumerate() {
            let has_room = |wave: &&mut Vec<&Node>| {
                let is_safe = !node.votes()
                    || wave.iter().filter(|other| other.votes()).count() < self.spare_voters();
                wave.len() < size
                    && index != canaries
                    && is_safe
                    && (!goal.is_zone_by_zone || wave[0].zone() == node.zone())
            };
            match waves.last_mut().filter(has_room) {
                Some(wave) => wave.push(node),
                None => waves.push(vec![node]),
            }
        }
        (waves, staying)
    }
}

fn step_of(node: &Node, goal: &PoolTarget) -> (State, Option<String>) {
    let (state, blocked_by) = match Standing::of(node, goal.target.as_deref()) {
        _ if node.agent.phase == Phase::Failed => (State::Failed, Some(node.agent.reason.as_str())),
        Standing::Updating if node.open_request() == Some(Request::Drain) => {
            (State::Draining, None)
        }
        Standing::Updating if node.agent.awaits_reboot => (
            State::Rebooting,
            Some("the pool's `reboot` or its windows hold it back; see `force-reboot`"),
        ),
        Standing::Updating if node.agent.is_on_trial => {
            (State::Proving, Some("it is on trial until it is Ready"))
        }
        Standing::Updating if node.agent.is_rebooting => (State::Rebooting, None),
        Standing::Updating if node.has_order() && node.agent.phase != Phase::Working => (
            State::Applying,
            Some("its agent has not taken up the order"),
        ),
        Standing::Updating => (State::Applying, None),
        Standing::Offered | Standing::Silent => (State::Silent, Some("its agent has not reported")),
        Standing::Unavailable if node.is_cordoned => {
            (State::Unavailable, Some("someone else has cordoned it"))
        }
        Standing::Unavailable => (State::Unavailable, Some("it is not Ready")),
        Standing::Paused => (State::Held, Some("it is paused")),
        Standing::Held => (State::Held, node.hold_reason()),
        Standing::Asking | Standing::Waiting | Standing::Drifted => (State::Waiting, None),
        Standing::Settled if goal.target.is_none() => {
            (State::Waiting, Some("the pool has no rendered config"))
        }
        Standing::Settled if matches!(goal.pace, RolloutPhase::Canary { .. }) => {
            return (State::Proving, goal.pace.in_words());
        }
        Standing::Settled => return settled_state(node),
    };
    (state, blocked_by.map(str::to_owned))
}

fn settled_state(node: &Node) -> (State, Option<String>) {
    let mut pending = Vec::new();
    if let Some(owed) = &node.agent.owed {
        pending.push(format!("a change is still owed: {owed}"));
    }
    if node.has_pending_reboot() {
        pending.push("a reboot is pending; reboot the node, or see `force-reboot`".to_owned());
    }
    if pending.is_empty() {
        (State::Done, None)
    } else {
        (State::Pending, Some(pending.join("; ")))
    }
}
