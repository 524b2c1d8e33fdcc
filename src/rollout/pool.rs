//! A pool as a rollout sees it: its target and limits, and which nodes belong to it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::evaluate::RolloutPhase;
use super::node::Node;
use super::node_index::NodeIndex;
use super::state::RolloutState;
use crate::model::{Budget, Pool, RolloutGuards, Selector, Timings};

/// What a pool's nodes should run, and the limits on updating them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PoolTarget {
    pub selector: Selector,
    /// A node that matches several pools belongs to the one with the highest rank.
    pub rank: u8,
    /// The name of the rendered config to roll out.
    pub target: Option<String>,
    pub is_paused: bool,
    /// `maxUnavailable`.
    pub budget: Budget,
    pub apply_timeout: Option<SignedDuration>,
    pub drain_timeout: SignedDuration,
    pub phase: RolloutPhase,
    /// When the next maintenance window opens. No drain starts before then.
    pub closed_until: Option<Timestamp>,
    pub one_zone_at_a_time: bool,
}

impl PoolTarget {
    /// Makes a target with no canary, windows or zone limit.
    ///
    /// `timings` must include the dialect's defaults. `is_stopped` pauses the rollout, and is for
    /// a pool whose budget or selector may have been misread.
    pub fn new(pool: &Pool, timings: Timings, target: Option<String>, is_stopped: bool) -> Self {
        let duration = |seconds: u32| SignedDuration::from_secs(seconds.into());
        Self {
            selector: pool.nodes.clone(),
            rank: pool.rank,
            target,
            is_paused: pool.is_paused || is_stopped,
            budget: pool.budget,
            apply_timeout: timings.apply_timeout_seconds.map(duration),
            drain_timeout: duration(timings.drain_timeout_seconds.unwrap_or_default()),
            phase: RolloutPhase::Open,
            closed_until: None,
            one_zone_at_a_time: false,
        }
    }

    /// Adds the pool's pause, canary, maintenance windows and zone limit, as they stand at `now`.
    pub fn with_guards(
        mut self,
        guards: &RolloutGuards,
        state: &RolloutState,
        now: Timestamp,
    ) -> Self {
        self.phase = match &self.target {
            Some(target) => state.phase(target, guards),
            None => RolloutPhase::Open,
        };
        self.is_paused |= state.is_paused;
        self.closed_until = guards.closed_until(now);
        self.one_zone_at_a_time = guards.one_zone_at_a_time;
        self
    }
}

/// A pool, with indexes of the nodes that match it.
#[derive(Debug)]
pub(super) struct IndexedPool {
    pub name: String,
    pub spec: PoolTarget,
    pub members: NodeIndex,
    /// The nodes that also match another pool of the same rank.
    pub overlapping: NodeIndex,
}

impl IndexedPool {
    pub fn new(name: String, spec: PoolTarget) -> Self {
        Self {
            name,
            spec,
            members: NodeIndex::default(),
            overlapping: NodeIndex::default(),
        }
    }

    /// Returns the name of the rendered config to roll out.
    pub fn target(&self) -> Option<&str> {
        self.spec.target.as_deref()
    }

    /// Returns the budget as a number of nodes.
    pub fn max_unavailable(&self) -> usize {
        self.spec.budget.node_count(self.members.counts.all)
    }
}

/// Which pool a node belongs to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Membership {
    In(String),
    /// These pools match the node and tie in rank, so the node is not updated.
    Multiple(Vec<String>),
    /// No pool matches the node.
    None,
}

impl Membership {
    /// Picks the matching pool with the highest rank. A tie at any rank means that none is picked.
    pub(super) fn resolve(node: &Node, pools: &BTreeMap<String, IndexedPool>) -> Self {
        let matching: Vec<&IndexedPool> = pools
            .values()
            .filter(|pool| pool.spec.selector.matches(&node.labels))
            .collect();
        let count_with_rank = |rank| {
            matching
                .iter()
                .filter(|pool| pool.spec.rank == rank)
                .count()
        };
        let tied: Vec<String> = matching
            .iter()
            .filter(|pool| count_with_rank(pool.spec.rank) > 1)
            .map(|pool| pool.name.clone())
            .collect();
        match matching.iter().max_by_key(|pool| pool.spec.rank) {
            None => Self::None,
            Some(highest) if tied.is_empty() => Self::In(highest.name.clone()),
            Some(_) => Self::Multiple(tied),
        }
    }

    pub(super) fn is_in(&self, pool: &str) -> bool {
        matches!(self, Self::In(name) if name == pool)
    }

    pub(super) fn is_overlapping(&self) -> bool {
        matches!(self, Self::Multiple(_))
    }
}
