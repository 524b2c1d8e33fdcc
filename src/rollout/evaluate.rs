//! Moves a pool's target through its canary and soak, until it is proven or has failed.
//!
//! With a canary, a new target first goes to a few nodes only. Once those have been healthy for
//! the soak time, the rollout opens to the rest. A failure halts the rollout and, with
//! `onFailure: Revert`, pins the pool to its last good revision.

use jiff::{SignedDuration, Timestamp};

use super::health::{FailedNode, Health};
use super::state::{Failure, RolloutState, Soak, whole_seconds};
use crate::model::{OnFailure, RolloutGuards};

/// How many of a pool's nodes may be given its target.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RolloutPhase {
    /// All nodes.
    #[default]
    Open,
    /// At most `nodes`. `soak_ends` is set while all of those are healthy.
    Canary {
        nodes: usize,
        soak_ends: Option<Timestamp>,
    },
    /// No more nodes, because the target has failed.
    Halted,
}

impl RolloutPhase {
    /// Returns what holds the rollout back, as a clause. An open rollout has none.
    pub fn describe(self) -> Option<String> {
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

impl RolloutState {
    pub fn has_failed(&self, name: &str) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.name == name)
    }

    /// Whether the revision is proven or pinned. A rollback to such a revision needs no canary.
    pub fn is_trusted(&self, name: &str) -> bool {
        let is_proven = self.proven.as_deref() == Some(name);
        let is_pinned = self.pin.as_ref().is_some_and(|pin| pin.name == name);
        is_proven || is_pinned
    }

    /// Whether an update leaves an abandoned revision for a trusted one.
    pub fn is_rollback(&self, from: &str, to: &str) -> bool {
        self.is_trusted(to) && self.is_abandoned(from)
    }

    /// Returns the phase of the rollout of `target`.
    ///
    /// A target that the state does not mention is in its canary phase. So nodes cannot get ahead
    /// of the canary while the state is still being written.
    pub fn phase(&self, target: &str, guards: &RolloutGuards) -> RolloutPhase {
        if self.has_failed(target) {
            return RolloutPhase::Halted;
        }
        let Some(canary) = guards.canary else {
            return RolloutPhase::Open;
        };
        let soak = self.soak_for(target);
        if self.is_trusted(target) || soak.is_some_and(|soak| soak.is_over) {
            return RolloutPhase::Open;
        }
        let soak_time = SignedDuration::from_secs(canary.soak_seconds.into());
        let healthy_since = soak.and_then(|soak| soak.since);
        RolloutPhase::Canary {
            nodes: canary.nodes,
            soak_ends: healthy_since.and_then(|since| since.checked_add(soak_time).ok()),
        }
    }

    /// Updates the state from what the nodes report about `target`.
    ///
    /// A new failure is recorded with no `configs`. The caller fills those in.
    pub fn evaluate(
        &mut self,
        target: &str,
        health: &Health,
        guards: &RolloutGuards,
        now: Timestamp,
    ) {
        // An earlier target's failure is kept for as long as the pool is pinned.
        if self.pin.is_none() && !self.has_failed(target) {
            self.failure = None;
        }
        let phase = self.phase(target, guards);
        let can_fail = guards.has_checks() && phase != RolloutPhase::Halted && self.pin.is_none();
        if can_fail && let Some(node) = find_failed_node(health, phase) {
            let failure = Failure {
                name: target.to_owned(),
                node: node.name,
                reason: node.reason,
                configs: Vec::new(),
                since: whole_seconds(now),
            };
            self.record_failure(failure, guards);
            return;
        }
        match phase {
            RolloutPhase::Canary { nodes, soak_ends } => {
                let is_time_up = soak_ends.is_some_and(|end| now >= end);
                self.update_soak(target, health, nodes, is_time_up, now);
            }
            RolloutPhase::Open => self.update_proven(target, health),
            RolloutPhase::Halted => {}
        }
    }

    /// Clears the failure, and any pin that replaces the failed revision. Returns that revision.
    pub fn retry(&mut self) -> Option<String> {
        let name = self.failure.take()?.name;
        self.pin.take_if(|pin| pin.replaces == name);
        Some(name)
    }

    fn soak_for(&self, target: &str) -> Option<&Soak> {
        self.soak.as_ref().filter(|soak| soak.name == target)
    }

    /// Starts, resets or ends the soak of a target that is in its canary phase.
    fn update_soak(
        &mut self,
        target: &str,
        health: &Health,
        canary_size: usize,
        is_time_up: bool,
        now: Timestamp,
    ) {
        let previous = self.soak_for(target);
        // A canary protects nothing in an empty pool, or if more nodes already have the target.
        let is_pointless =
            health.members == 0 || (previous.is_none() && health.assigned > canary_size);
        let is_complete =
            health.assigned >= canary_size || (health.waiting == 0 && health.assigned > 0);
        let is_healthy = is_complete && health.healthy >= health.assigned;
        let has_passed = is_healthy && health.on_trial == 0 && is_time_up;

        let since = if is_healthy {
            // The start is rounded up, so that no soak is too short.
            let rounded_up = whole_seconds(now + SignedDuration::from_millis(999));
            Some(previous.and_then(|soak| soak.since).unwrap_or(rounded_up))
        } else {
            None
        };
        self.soak = Some(Soak {
            name: target.to_owned(),
            since,
            is_over: is_pointless || has_passed,
        });
    }

    /// Marks the target of an open rollout as proven, once no node is left to update.
    fn update_proven(&mut self, target: &str, health: &Health) {
        // Only this target's finished soak is worth keeping: it is what holds the rollout open.
        self.soak
            .take_if(|soak| soak.name != target || !soak.is_over);
        let is_finished = health.waiting + health.updating == 0;
        if is_finished && (health.healthy > 0 || health.members == 0) {
            self.proven = Some(target.to_owned());
            self.soak = None;
            self.fallback = None;
        }
    }

    fn record_failure(&mut self, failure: Failure, guards: &RolloutGuards) {
        if guards.on_failure == Some(OnFailure::Revert)
            && let Some(last_good) = self.last_good().map(str::to_owned)
        {
            self.pin_to(&last_good, &failure.name, failure.since);
        }
        self.failure = Some(failure);
        self.soak = None;
    }
}

/// Returns a node that reports a failure of the target, or else a canary that is not Ready.
fn find_failed_node(health: &Health, phase: RolloutPhase) -> Option<FailedNode> {
    if let Some(node) = &health.failed_node {
        return Some(node.clone());
    }
    let canary_size = match phase {
        RolloutPhase::Canary { nodes, .. } => nodes,
        RolloutPhase::Open | RolloutPhase::Halted => 0,
    };
    if health.assigned > canary_size {
        return None;
    }
    Some(FailedNode {
        name: health.unready_node.clone()?,
        reason: "it is not Ready during the soak".to_owned(),
    })
}
