//! Whether a pool's target is still on its canary, has proved itself, or has failed.

use jiff::{SignedDuration, Timestamp};

use super::fleet::Fleet;
use super::node::{Node, Phase};
use super::node_index::Standing;
use super::record::{Failure, RolloutState, Soak, whole_seconds};
use crate::model::{OnFailure, RolloutGuards, split_revision};

/// How far a target may go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RolloutPhase {
    #[default]
    Open,
    Canary {
        nodes: usize,
        soak_ends: Option<Timestamp>,
    },
    Halted,
}

/// What a pool's nodes show of its target's rendered config.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Health {
    pub members: usize,
    /// They have it, or are on their way to it.
    pub reached: usize,
    pub healthy: usize,
    /// A check has failed on them, and may yet pass.
    pub unsure: usize,
    pub waiting: usize,
    pub updating: usize,
    /// A node whose agent blames it, and why.
    pub blame: Option<(String, String)>,
    /// One that has it and is not Ready.
    pub unready: Option<String>,
}

impl RolloutPhase {
    pub fn in_words(self) -> Option<String> {
        match self {
            Self::Open => None,
            Self::Canary {
                soak_ends: Some(end),
                ..
            } => Some(format!("the canary soaks until {end:.0}")),
            Self::Canary { nodes, .. } => Some(format!("a canary of {nodes} goes first")),
            Self::Halted => Some("the rollout is halted".to_owned()),
        }
    }
}

impl Fleet {
    pub fn evidence(&self, pool: &str, target: &str) -> Option<Health> {
        let (_, rosters) = self
            .pools
            .get(pool)
            .filter(|(goal, _)| goal.target.as_deref() == Some(target))?;
        let roster = &rosters.members;
        let counts = rosters.members.counts;
        let out = || {
            Standing::OUT
                .into_iter()
                .flat_map(|standing| roster.names(standing))
                .filter_map(|name| self.node(name))
        };
        Some(Health {
            members: counts.all,
            reached: counts.reached.saturating_sub(
                out()
                    .filter(|node| node.agent.phase == Phase::Silent && node.has_reached(target))
                    .count(),
            ),
            healthy: counts.healthy,
            unsure: counts.on_trial,
            waiting: roster.count(Standing::Waiting),
            updating: roster.count(Standing::Updating) + roster.count(Standing::Asking),
            blame: out()
                .find(|node| node.blames(target))
                .map(|node| (node.name.clone(), node.agent.reason.clone())),
            unready: out()
                .find(|node| node.runs(target) && !node.holds_slot() && !node.is_ready)
                .map(|node| node.name.clone()),
        })
    }
}

impl Node {
    pub(super) fn runs(&self, rendered: &str) -> bool {
        self.agent
            .current
            .as_deref()
            .is_some_and(|revision| split_revision(revision).0 == rendered)
    }

    pub(super) fn has_reached(&self, rendered: &str) -> bool {
        self.runs(rendered)
            || self
                .heading()
                .is_some_and(|revision| split_revision(revision).0 == rendered)
    }

    /// A node that had the rendered config already has failed at its Host's part.
    fn blames(&self, rendered: &str) -> bool {
        let failed = self
            .agent
            .failed
            .as_deref()
            .filter(|failed| split_revision(failed).0 == rendered);
        let is_about_it = if self.has_order() {
            !self.runs(rendered)
        } else {
            self.orders.is_canary
        };
        self.agent.phase == Phase::Failed
            && failed.is_some()
            && failed == self.heading()
            && is_about_it
    }
}

impl RolloutState {
    pub fn has_failed(&self, name: &str) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.name == name)
    }

    /// A way back has nothing to prove.
    pub fn is_trusted(&self, name: &str) -> bool {
        self.proven.as_deref() == Some(name)
            || self.pin.as_ref().is_some_and(|pin| pin.name == name)
    }

    pub fn is_way_back(&self, from: &str, to: &str) -> bool {
        self.is_trusted(to)
            && self
                .history
                .iter()
                .any(|era| era.name == from && era.is_abandoned)
    }

    /// It needs nothing to have been written for a new target, so no node can be quicker than the record.
    pub fn pace(&self, target: &str, safety: &RolloutGuards) -> RolloutPhase {
        let soak = self.soak.as_ref().filter(|soak| soak.name == target);
        match safety.canary {
            _ if self.has_failed(target) => RolloutPhase::Halted,
            Some(canary) if !self.is_trusted(target) && !soak.is_some_and(|soak| soak.is_over) => {
                let length = SignedDuration::from_secs(canary.soak_seconds.into());
                RolloutPhase::Canary {
                    nodes: canary.nodes,
                    soak_ends: soak.and_then(|soak| soak.since?.checked_add(length).ok()),
                }
            }
            _ => RolloutPhase::Open,
        }
    }

    /// Takes in what the nodes show. A failure is noted without the configs that have changed.
    pub fn judge(
        &mut self,
        target: &str,
        evidence: &Health,
        safety: &RolloutGuards,
        now: Timestamp,
    ) {
        self.failure
            .take_if(|failure| failure.name != target && self.pin.is_none());
        let pace = self.pace(target, safety);
        let canaries = if let RolloutPhase::Canary { nodes, .. } = pace {
            nodes
        } else {
            0
        };
        let unready = evidence
            .unready
            .clone()
            .filter(|_| evidence.reached <= canaries);
        let fault = evidence
            .blame
            .clone()
            .or(unready.map(|node| (node, "it is not Ready during the soak".to_owned())));
        if let Some((node, reason)) = fault
            .filter(|_| safety.has_checks() && pace != RolloutPhase::Halted && self.pin.is_none())
        {
            return self.fail(
                Failure {
                    name: target.to_owned(),
                    node,
                    reason,
                    configs: Vec::new(),
                    since: whole_seconds(now),
                },
                safety,
            );
        }
        match pace {
            RolloutPhase::Canary { nodes, soak_ends } => {
                let known = self.soak.take().filter(|soak| soak.name == target);
                // Nothing is left to protect in an empty pool, nor where more than a canary has it already.
                let is_moot = evidence.members == 0 || known.is_none() && evidence.reached > nodes;
                let are_all_there =
                    evidence.reached >= nodes || evidence.waiting == 0 && evidence.reached > 0;
                let are_well = are_all_there && evidence.healthy >= evidence.reached;
                // Rounded up, so that no soak is short.
                let since = known
                    .and_then(|soak| soak.since)
                    .or(Some(whole_seconds(now + SignedDuration::from_millis(999))));
                let is_over = is_moot
                    || are_well && evidence.unsure == 0 && soak_ends.is_some_and(|end| now >= end);
                self.soak = Some(Soak {
                    name: target.to_owned(),
                    since: since.filter(|_| are_well),
                    is_over,
                });
            }
            RolloutPhase::Open => {
                self.soak
                    .take_if(|soak| soak.name != target || !soak.is_over);
                if evidence.waiting + evidence.updating == 0
                    && (evidence.healthy > 0 || evidence.members == 0)
                {
                    self.proven = Some(target.to_owned());
                    self.soak = None;
                    self.fallback = None;
                }
            }
            RolloutPhase::Halted => {}
        }
    }

    fn fail(&mut self, failure: Failure, safety: &RolloutGuards) {
        if safety.on_failure == Some(OnFailure::Revert)
            && let Some(last_good) = self.last_good().map(str::to_owned)
        {
            self.pin_to(&last_good, &failure.name, failure.since);
        }
        self.failure = Some(failure);
        self.soak = None;
    }

    /// Gives the revision that is tried again.
    pub fn retry(&mut self) -> Option<String> {
        let name = self.failure.take()?.name;
        self.pin.take_if(|pin| pin.over == name);
        Some(name)
    }
}
