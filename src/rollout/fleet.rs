//! Every node with its pool, as far as the controller knows, and the writes that it has under way.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::drain::Progress;
use super::node::{HostTarget, Node, Request};
use super::node_index::{Roster, Tally, Turn};
use super::record::RolloutState;
use super::step::{self, Change, Step};
use super::verdict::RolloutPhase;
use crate::model::{Budget, Pool, RolloutGuards, Selector, Timings, split_revision};

const RETRY: SignedDuration = SignedDuration::from_secs(2);
/// The API server gives a request up after a minute, so one that got no answer cannot land later than this.
const DOUBT: SignedDuration = SignedDuration::from_secs(90);

/// A pool, as far as its rollout goes.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PoolTarget {
    pub nodes: Selector,
    pub rank: u8,
    pub target: Option<String>,
    pub is_paused: bool,
    pub budget: Budget,
    pub apply_timeout: Option<SignedDuration>,
    pub drain_timeout: SignedDuration,
    pub pace: RolloutPhase,
    /// No drain starts before this.
    pub closed_until: Option<Timestamp>,
    pub is_zone_by_zone: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    /// The node that the controller runs on.
    pub own_node: Option<String>,
    /// The dialect keeps a count of a drain's failed attempts on the node.
    pub counts_drain_retries: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Membership {
    In(String),
    /// Pools of equal rank match it, so it is left alone.
    Contested(Vec<String>),
    Nowhere,
}

#[derive(Debug)]
pub(super) struct Member {
    pub node: Node,
    pub place: Membership,
    pub drain: Option<Drain>,
    turn: Arc<Turn>,
    step: Option<Step>,
}

/// One unbroken stretch in which a node is cordoned and asks for a drain.
#[derive(Debug)]
pub(super) struct Drain {
    /// The node's version at its start, which tells it from the next such stretch.
    run: u64,
    earlier_retries: u32,
    pub progress: Progress,
}

/// A write that has not been seen to land or fail. It lands on its version of the node or not at all.
#[derive(Debug)]
pub(super) struct Pending {
    version: u64,
    pub step: Step,
    /// The pool whose slot it may have taken, and until when that is possible.
    pub spends: Option<(String, Timestamp)>,
    /// None while the request is under way.
    retry: Option<Timestamp>,
    went_unanswered: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The node has changed, by this write or before it. The watch will show how.
    Superseded,
    Refused,
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Rosters {
    pub members: Roster,
    pub contested: Roster,
}

#[derive(Debug, Default)]
pub(crate) struct Fleet {
    pub(super) settings: Settings,
    pub(super) pools: BTreeMap<String, (PoolTarget, Rosters)>,
    pub(super) members: HashMap<String, Member>,
    pub(super) chores: BTreeSet<(Step, Arc<Turn>)>,
    pub(super) pending: BTreeMap<String, Pending>,
    /// The nodes of the control plane.
    pub(super) voters: BTreeSet<String>,
    draining: BTreeMap<String, u64>,
    in_use: Tally,
    /// By the name of a node, whether it exists or not.
    wishes: HashMap<String, HostTarget>,
    /// The nodes that have not been seen since a new list began. Any version of these is believed.
    awaiting_list: HashSet<String>,
}

impl PoolTarget {
    /// `timings` have the dialect's defaults. A pool whose budget or selector may be misread is stopped.
    pub fn of(pool: &Pool, timings: Timings, target: Option<String>, is_stopped: bool) -> Self {
        let duration = |seconds: u32| SignedDuration::from_secs(seconds.into());
        Self {
            nodes: pool.nodes.clone(),
            rank: pool.rank,
            target,
            is_paused: pool.is_paused || is_stopped,
            budget: pool.budget,
            apply_timeout: timings.apply_timeout_seconds.map(duration),
            drain_timeout: duration(timings.drain_timeout_seconds.unwrap_or_default()),
            pace: RolloutPhase::Open,
            closed_until: None,
            is_zone_by_zone: false,
        }
    }

    pub fn under(self, safety: &RolloutGuards, record: &RolloutState, now: Timestamp) -> Self {
        Self {
            pace: self
                .target
                .as_deref()
                .map_or(RolloutPhase::Open, |target| record.pace(target, safety)),
            closed_until: safety.closed_until(now),
            is_zone_by_zone: safety.one_zone_at_a_time,
            ..self
        }
    }
}

impl Drain {
    pub fn retries(&self) -> u32 {
        self.earlier_retries + self.progress.failed_attempts
    }
}

impl Pending {
    pub fn blocks(&self, now: Timestamp) -> bool {
        self.retry.is_none_or(|retry| now < retry)
    }

    /// The API server said no, and may well go on saying it.
    pub fn was_refused(&self) -> bool {
        self.retry.is_some() && self.spends.is_none()
    }
}

impl Fleet {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    pub fn set_goals(&mut self, goals: BTreeMap<String, PoolTarget>) {
        if !self
            .pools
            .iter()
            .map(|(name, (goal, _))| (name, goal))
            .eq(&goals)
        {
            self.pools = goals
                .into_iter()
                .map(|(name, goal)| (name, (goal, Rosters::default())))
                .collect();
            self.sort_again();
        }
    }

    pub fn set_wishes(&mut self, wishes: HashMap<String, HostTarget>) {
        let before = std::mem::replace(&mut self.wishes, wishes);
        let differs = |name: &&String| before.get(*name) != self.wishes.get(*name);
        let changed: BTreeSet<String> = before
            .keys()
            .chain(self.wishes.keys())
            .filter(differs)
            .cloned()
            .collect();
        for name in changed {
            if let Some(Member { node, drain, .. }) = self.take(&name) {
                self.put(node, drain);
            }
        }
    }

    /// Call this when the nodes are about to be listed again. After a restore of etcd, their versions are lower.
    pub fn forget_versions(&mut self) {
        self.awaiting_list = self.members.keys().cloned().collect();
    }

    /// Takes a node from a watch or from a write's answer, unless a later version is known. Returns the one replaced.
    pub fn observe(&mut self, node: Node) -> Option<Node> {
        let is_listed_again = self.awaiting_list.remove(&node.name);
        if !is_listed_again
            && self
                .node(&node.name)
                .is_some_and(|known| known.version >= node.version)
        {
            return None;
        }
        if self
            .pending
            .get(&node.name)
            .is_some_and(|pending| pending.version != node.version)
        {
            self.pending.remove(&node.name);
        }
        let (before, drain) = self
            .take(&node.name)
            .map(|member| (member.node, member.drain))
            .unzip();
        let is_same_request = before.as_ref().is_some_and(|before| {
            before.agent.request == node.agent.request && before.uid == node.uid
        });
        self.put(node, drain.flatten().filter(|_| is_same_request));
        if before.is_none() && self.members.len() <= 2 {
            self.sort_again();
        }
        before
    }

    pub fn forget(&mut self, name: &str) {
        self.pending.remove(name);
        self.awaiting_list.remove(name);
        if self.take(name).is_some() && self.members.len() == 1 {
            self.sort_again();
        }
    }

    pub fn begin(&mut self, change: &Change, now: Timestamp) {
        let earlier = self
            .pending
            .remove(&change.before.name)
            .filter(|earlier| earlier.went_unanswered);
        let went_unanswered = earlier.is_some();
        let spends = change
            .spends
            .clone()
            .map(|pool| (pool, now + DOUBT))
            .or(earlier.and_then(|earlier| earlier.spends));
        self.pending.insert(
            change.before.name.clone(),
            Pending {
                version: change.before.version,
                step: change.step,
                spends,
                retry: None,
                went_unanswered,
            },
        );
    }

    /// For a write that did not return a newer node.
    pub fn end(&mut self, change: &Change, outcome: Outcome, now: Timestamp) {
        let Some(pending) = self
            .pending
            .get_mut(&change.before.name)
            .filter(|pending| pending.version == change.before.version)
        else {
            return;
        };
        pending.retry = Some(now + RETRY);
        pending.went_unanswered |= outcome == Outcome::Unknown;
        pending
            .spends
            .take_if(|_| outcome == Outcome::Refused && !pending.went_unanswered);
    }

    /// The nodes whose pods are to be evicted now, each with the number of its run.
    pub fn draining(&self) -> &BTreeMap<String, u64> {
        &self.draining
    }

    pub fn report_drain(&mut self, name: &str, run: u64, progress: Progress) {
        if self.draining.get(name) == Some(&run)
            && let Some(Member { node, drain, .. }) = self.take(name)
        {
            self.put(node, drain.map(|drain| Drain { progress, ..drain }));
        }
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.members.get(name).map(|member| &member.node)
    }

    pub fn is_pending(&self, name: &str) -> bool {
        self.pending.contains_key(name)
    }

    pub fn is_single_node(&self) -> bool {
        self.members.len() == 1
    }

    pub fn failed_drain_attempts(&self, name: &str) -> u32 {
        self.members
            .get(name)
            .and_then(|member| member.drain.as_ref())
            .map_or(0, |drain| drain.progress.failed_attempts)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Node, &Membership)> {
        self.members
            .values()
            .map(|member| (&member.node, &member.place))
    }

    pub fn place(&self, name: &str) -> Option<&Membership> {
        self.members.get(name).map(|member| &member.place)
    }

    pub fn goals(&self) -> impl Iterator<Item = (&String, &PoolTarget)> {
        self.pools.iter().map(|(name, (goal, _))| (name, goal))
    }

    pub fn has_members(&self, pool: &str) -> bool {
        self.pools
            .get(pool)
            .is_some_and(|(_, rosters)| rosters.members.counts.all > 0)
    }

    /// Whether any node runs the rendered config or the Host's part, or is on its way to it.
    pub fn uses(&self, name: &str) -> bool {
        self.in_use.0.contains_key(name)
    }

    pub(super) fn goal_of(&self, place: &Membership) -> Option<(&str, &PoolTarget)> {
        let Membership::In(pool) = place else {
            return None;
        };
        self.pools
            .get_key_value(pool)
            .map(|(name, (goal, _))| (name.as_str(), goal))
    }

    fn place_for(&self, node: &Node) -> Membership {
        let matching: Vec<_> = self
            .goals()
            .filter(|(_, goal)| goal.nodes.matches(&node.labels))
            .collect();
        let has_peer = |rank| {
            matching
                .iter()
                .filter(|(_, other)| other.rank == rank)
                .count()
                > 1
        };
        let rivals: Vec<String> = matching
            .iter()
            .filter(|(_, goal)| has_peer(goal.rank))
            .map(|(name, _)| (*name).clone())
            .collect();
        match matching.iter().max_by_key(|(_, goal)| goal.rank) {
            None => Membership::Nowhere,
            Some((name, _)) if rivals.is_empty() => Membership::In((*name).clone()),
            Some(_) => Membership::Contested(rivals),
        }
    }

    fn sort_again(&mut self) {
        self.pools
            .values_mut()
            .for_each(|(_, rosters)| *rosters = Rosters::default());
        (self.chores, self.draining, self.in_use) = Default::default();
        let all = std::mem::take(&mut self.members);
        let is_alone = all.len() == 1;
        all.into_values()
            .for_each(|member| self.put_among(member.node, member.drain, is_alone));
    }

    fn put(&mut self, node: Node, drain: Option<Drain>) {
        self.put_among(node, drain, self.members.is_empty());
    }

    fn put_among(&mut self, mut node: Node, drain: Option<Drain>, is_alone: bool) {
        let place = self.place_for(&node);
        node.wish = match self.wishes.get(&node.name) {
            Some(HostTarget::Overlay { pool, .. }) if !matches!(&place, Membership::In(its) if its == pool) => {
                HostTarget::Blocked("its Host is in another pool")
            }
            wish => wish.cloned().unwrap_or_default(),
        };
        let is_draining = node.open_request() == Some(Request::Drain)
            && node.is_cordoned
            && node.orders.drain_since.is_some();
        let fresh = || Drain {
            run: node.version,
            earlier_retries: node.orders.drain_retries,
            progress: Progress::default(),
        };
        let drain = (is_draining && !is_alone && !matches!(place, Membership::Contested(_)))
            .then(|| drain.unwrap_or_else(fresh));
        let turn = Arc::new(Turn::of(
            &node,
            self.settings.own_node.as_ref() == Some(&node.name),
        ));
        let has_left = place == Membership::Nowhere
            && node
                .orders
                .pool
                .as_ref()
                .is_some_and(|pool| self.pools.contains_key(pool));
        let mut member = Member {
            node,
            place,
            drain,
            turn,
            step: None,
        };
        member.step = step::needed(
            &member,
            self.goal_of(&member.place).map(|(_, goal)| goal),
            has_left,
            &self.settings,
            is_alone,
        );

        self.each_roster(&member, Roster::enter);
        self.voters
            .extend(member.node.votes().then(|| member.node.name.clone()));
        self.chores
            .extend(member.step.map(|step| (step, member.turn.clone())));
        self.draining.extend(
            member
                .drain
                .as_ref()
                .map(|drain| (member.node.name.clone(), drain.run)),
        );
        names_in_use(&member.node).for_each(|name| self.in_use.add(name));
        self.members.insert(member.node.name.clone(), member);
    }

    fn take(&mut self, name: &str) -> Option<Member> {
        let member = self.members.remove(name)?;
        self.each_roster(&member, Roster::leave);
        if let Some(step) = member.step {
            self.chores.remove(&(step, member.turn.clone()));
        }
        self.draining.remove(name);
        self.voters.remove(name);
        names_in_use(&member.node).for_each(|name| self.in_use.remove(name));
        Some(member)
    }

    fn each_roster(
        &mut self,
        member: &Member,
        visit: fn(&mut Roster, &Node, &Arc<Turn>, Option<&str>),
    ) {
        let (pools, is_contested) = match &member.place {
            Membership::In(pool) => (std::slice::from_ref(pool), false),
            Membership::Contested(pools) => (pools.as_slice(), true),
            Membership::Nowhere => return,
        };
        for pool in pools {
            if let Some((goal, Rosters { members, contested })) = self.pools.get_mut(pool) {
                visit(
                    if is_contested { contested } else { members },
                    &member.node,
                    &member.turn,
                    goal.target.as_deref(),
                );
            }
        }
    }
}

fn names_in_use(node: &Node) -> impl Iterator<Item = Option<&str>> {
    let revisions = node
        .agent
        .current
        .iter()
        .chain(&node.orders.desired)
        .map(|revision| split_revision(revision));
    revisions.flat_map(|(rendered, part)| [Some(rendered), part])
}
