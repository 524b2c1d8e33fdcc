//! The steps that the controller takes on a node: which one is next, and what each one writes.
//!
//! A usual update is `SetDesired`, `Cordon`, `ConfirmDrain`, `Uncordon` and `Release`. The steps
//! chosen here take a node out of service only if it already holds a slot. `admit` gives slots.
//! An outage is `BeginOutage`, `ConfirmOutage` and `EndOutage`.

use jiff::Timestamp;

use super::drain::DrainBlocker;
use super::evaluate::RolloutPhase;
use super::fleet::{Drain, Member};
use super::node::{DRAIN, HostTarget, Node, Phase, Request, ScaleDownLock};
use super::outage::Outage;
use super::pool::{IndexedPool, PoolTarget};

/// One write to a node. The variants are in order of urgency.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    /// Tells the node to run its pool's target.
    SetDesired,
    /// Cordons the node, which starts its drain.
    Cordon,
    /// Tells the agent that the drain is complete.
    ConfirmDrain,
    /// Carries out the agent's request for an uncordon.
    Uncordon,
    /// Removes the controller's cordon and scale-down lock from a node that has finished.
    Release,
    /// Cordons the node for an outage, which starts its drain.
    BeginOutage,
    /// Tells whoever wants the outage that the machine may go down.
    ConfirmOutage,
    /// Gives the node back to its pool after an outage.
    EndOutage,
    /// Takes back a desired revision that the node has not started to apply.
    Withdraw,
    /// Stores the count of the drain's failed attempts.
    CountDrainRetry,
    /// Sets or clears the flag that tells the agent that the node is a canary.
    SetCanary,
    /// Removes the pool and the desired revision from a node that has left its pool.
    ClearPool,
    Untaint,
    Taint,
}

/// A step, with the node before and after it.
#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub step: Step,
    pub before: Node,
    pub after: Node,
    /// The pool whose budget the change is charged to.
    pub(super) takes_slot_of: Option<String>,
}

/// All that the choice of a node's next step depends on.
pub(super) struct StepInputs<'a> {
    pub node: &'a Node,
    /// The node's pool, if it belongs to exactly one.
    pub pool: Option<&'a PoolTarget>,
    pub drain: Option<&'a Drain>,
    /// Several pools of equal rank match the node.
    pub is_overlapping: bool,
    /// No pool matches the node, although the pool that set its revision still exists.
    pub has_left_pool: bool,
    /// The cluster has no other node.
    pub is_only_node: bool,
    pub counts_drain_retries: bool,
}

impl StepInputs<'_> {
    /// Returns the step that the node needs next. The first rule that applies wins.
    pub fn next_step(&self) -> Option<Step> {
        let node = self.node;
        if let Some(step) = self.next_outage_step() {
            return Some(step);
        }
        if node.drains_for_outage() {
            return None;
        }
        if node.pending_request() == Some(Request::Uncordon) {
            return Some(Step::Uncordon);
        }
        let is_in_outage = node.desired.outage.is_some();
        if node.has_finished() && has_update_marks(node) && !is_in_outage {
            return Some(Step::Release);
        }
        if self.should_withdraw() {
            return Some(Step::Withdraw);
        }
        // A newer target replaces an older one. This is how a failed node gets a corrected config.
        let may_update = node.holds_slot() && (!is_in_outage || node.is_catching_up());
        if self.needs_update() && may_update && self.phase() == RolloutPhase::Open {
            return Some(Step::SetDesired);
        }
        if node.requests_drain() && !node.requests_drain_unprompted() && self.may_drain() {
            return self.next_drain_step();
        }
        if was_uncordoned_too_soon(node) && !self.is_only_node && !self.is_overlapping {
            return Some(Step::Cordon);
        }
        if self.has_left_pool && node.has_finished() {
            return Some(Step::ClearPool);
        }
        if node.desired.is_canary != self.should_be_canary() {
            return Some(Step::SetCanary);
        }
        self.next_taint_step()
    }

    fn next_outage_step(&self) -> Option<Step> {
        let node = self.node;
        let first_step = Step::first_of_outage(self.is_only_node);
        if node.desired.outage.is_none() {
            // A node in no pool has no budget to wait for.
            let has_no_pool = self.pool.is_none() && !self.is_overlapping;
            return (has_no_pool && node.outage_queue().is_some()).then_some(first_step);
        }
        if node.changes_outage() {
            return Some(first_step);
        }
        let Some(outage) = node.active_outage() else {
            return self.is_fit_for_work().then_some(Step::EndOutage);
        };
        if self.is_only_node {
            return (!outage.is_drained).then_some(Step::ConfirmOutage);
        }
        if !node.is_cordoned || (!outage.is_drained && node.desired.drain_since.is_none()) {
            return Some(Step::BeginOutage);
        }
        if node.skips_drain() {
            return (!outage.is_drained).then_some(Step::ConfirmOutage);
        }
        let progress = &self.drain?.progress;
        // The pods of a node that is down never finish terminating.
        let is_down_and_evicted =
            !node.is_ready && matches!(progress.blocker, Some(DrainBlocker::Terminating { .. }));
        let is_drained = progress.is_done || is_down_and_evicted;
        (is_drained && !outage.is_drained).then_some(Step::ConfirmOutage)
    }

    /// Whether a node whose outage is no longer wanted can be given back to its pool.
    fn is_fit_for_work(&self) -> bool {
        let node = self.node;
        let was_uncordoned_by_hand = !node.is_cordoned && !self.is_only_node;
        if was_uncordoned_by_hand {
            return true;
        }
        if !node.is_ready || node.agent.phase == Phase::Working {
            return false;
        }
        if !node.is_catching_up() {
            return true;
        }
        let knows_revision = !node.is_blocked() && node.host_target != HostTarget::Preparing;
        knows_revision && node.has_finished() && !node.is_outdated(self.target())
    }

    fn phase(&self) -> RolloutPhase {
        self.pool.map_or(RolloutPhase::Open, |pool| pool.phase)
    }

    fn target(&self) -> Option<&str> {
        self.pool?.target.as_deref()
    }

    fn is_pool_paused(&self) -> bool {
        self.pool.is_some_and(|pool| pool.is_paused)
    }

    fn needs_update(&self) -> bool {
        !self.is_pool_paused() && self.node.can_update_to(self.target())
    }

    fn should_withdraw(&self) -> bool {
        let node = self.node;
        if !node.has_pending_update() {
            return false;
        }
        let is_working = node.agent.phase == Phase::Working;
        if node.is_paused && !is_working {
            return true;
        }
        // This includes a node that has failed: it has rolled back by itself, and can serve again.
        let can_stop = !is_working || node.requests_drain() || node.agent.awaits_reboot;
        let is_moving_to_target = self
            .target()
            .is_some_and(|target| node.is_assigned(target) && !node.runs(target));
        let is_halted = self.phase() == RolloutPhase::Halted && is_moving_to_target;
        can_stop && (is_halted || node.must_not_reboot())
    }

    /// A drain that began inside a maintenance window, or before a pause, is finished.
    fn may_drain(&self) -> bool {
        let is_window_closed = self.pool.is_some_and(|pool| pool.closed_until.is_some());
        let must_wait =
            (is_window_closed || self.is_pool_paused()) && self.node.awaits_drain_start();
        !self.is_overlapping && !must_wait && !self.node.must_not_reboot()
    }

    fn next_drain_step(&self) -> Option<Step> {
        // The only node's pods have nowhere to go, and the controller is one of them.
        if self.is_only_node {
            return Some(Step::ConfirmDrain);
        }
        let Some(drain) = self.drain else {
            return Some(Step::Cordon);
        };
        if drain.progress.is_done {
            Some(Step::ConfirmDrain)
        } else if self.counts_drain_retries && drain.retries() > self.node.desired.drain_retries {
            Some(Step::CountDrainRetry)
        } else {
            None
        }
    }

    fn should_be_canary(&self) -> bool {
        let runs_target = self.target().is_some_and(|target| self.node.runs(target));
        self.phase() != RolloutPhase::Open && runs_target
    }

    /// A node is tainted while it waits for its update. Pausing a pool leaves its taints in place.
    fn next_taint_step(&self) -> Option<Step> {
        let should_be_tainted = self.needs_update()
            && self.node.agent.phase != Phase::Silent
            && self.phase() != RolloutPhase::Halted;
        if should_be_tainted && !self.node.is_tainted {
            Some(Step::Taint)
        } else if !should_be_tainted && self.node.is_tainted && !self.is_pool_paused() {
            Some(Step::Untaint)
        } else {
            None
        }
    }
}

/// Whether the node has anything that `Step::Release` removes.
fn has_update_marks(node: &Node) -> bool {
    node.desired.cordoned_by_us
        || node.desired.scale_down_lock.is_some()
        || node.desired.drain_since.is_some()
}

/// Whether someone has uncordoned a node whose agent believes that it is drained. New pods may be
/// starting there.
fn was_uncordoned_too_soon(node: &Node) -> bool {
    let request = node.agent.request.as_deref();
    let drained_for = request.and_then(|request| request.strip_prefix(DRAIN));
    let is_for_this_update = node.has_pending_update() && drained_for == node.target_revision();
    // After a failure, an administrator who uncordons the node wants it back in service.
    let is_in_progress =
        node.agent.phase != Phase::Failed && (node.desired.cordoned_by_us || is_for_this_update);
    node.request() == Some(Request::Drain)
        && node.pending_request().is_none()
        && !node.is_cordoned
        && is_in_progress
}

impl Step {
    /// A cluster's only node is neither cordoned nor drained, since its pods have nowhere to go.
    pub(super) fn first_of_outage(is_only_node: bool) -> Self {
        if is_only_node {
            Self::ConfirmOutage
        } else {
            Self::BeginOutage
        }
    }

    /// Whether the step lets the node's machine go down.
    pub(super) fn confirms(self) -> bool {
        matches!(self, Self::ConfirmDrain | Self::ConfirmOutage)
    }

    /// Returns the change that this step makes to a node. `pool` is the node's pool.
    pub(super) fn to_change(
        self,
        member: &Member,
        pool: Option<&IndexedPool>,
        now: Timestamp,
    ) -> Change {
        let mut node = member.node.clone();
        let target = pool.and_then(IndexedPool::target);
        let revision = target.map(|target| node.revision_for(target));
        match self {
            Self::SetDesired => {
                node.desired.revision = revision;
                node.desired.pool = pool.map(|pool| pool.name.clone());
                node.desired.since = Some(now);
                node.desired.ignored_revision = None;
                node.is_tainted = false;
                lock_scale_down(&mut node);
            }
            Self::Cordon => {
                // If the drain was confirmed before, it has to be done and confirmed again.
                if node.desired.last_applied_request == node.agent.request {
                    node.desired.last_applied_request = None;
                }
                cordon(&mut node, now);
                lock_scale_down(&mut node);
            }
            Self::ConfirmDrain => {
                node.desired.last_applied_request = node.agent.request.clone();
                node.desired.since = Some(now);
                node.desired.drain_since = None;
                node.desired.drain_retries = 0;
            }
            Self::Uncordon => {
                node.desired.last_applied_request = node.agent.request.clone();
                if node.desired.outage.is_none() {
                    uncordon(&mut node);
                }
            }
            Self::BeginOutage => {
                set_outage(&mut node, false);
                cordon(&mut node, now);
                lock_scale_down(&mut node);
            }
            Self::ConfirmOutage => {
                set_outage(&mut node, true);
                node.desired.since = Some(now);
                node.desired.drain_since = None;
                node.desired.drain_retries = 0;
            }
            Self::EndOutage => {
                node.desired.outage = None;
                // A drain that the agent has asked for is for the agent to end.
                if node.request() != Some(Request::Drain) {
                    uncordon(&mut node);
                }
                if !node.holds_slot() {
                    unlock_scale_down(&mut node);
                }
            }
            Self::Release => {
                uncordon(&mut node);
                unlock_scale_down(&mut node);
            }
            Self::Withdraw => {
                node.desired.revision = node.agent.current.clone();
                node.desired.ignored_revision = match node.agent.phase {
                    Phase::Silent => revision,
                    _ => None,
                };
            }
            Self::CountDrainRetry => {
                node.desired.drain_retries = member.drain.as_ref().map_or(0, Drain::retries);
            }
            Self::SetCanary => node.desired.is_canary = !node.desired.is_canary,
            Self::ClearPool => {
                node.desired.pool = None;
                node.desired.revision = None;
                node.desired.since = None;
            }
            Self::Untaint => node.is_tainted = false,
            Self::Taint => node.is_tainted = true,
        }
        Change {
            step: self,
            before: member.node.clone(),
            after: node,
            takes_slot_of: None,
        }
    }
}

fn cordon(node: &mut Node, now: Timestamp) {
    if !node.is_cordoned {
        node.is_cordoned = true;
        node.desired.cordoned_by_us = true;
    }
    node.desired.drain_since.get_or_insert(now);
}

fn set_outage(node: &mut Node, is_drained: bool) {
    let cause = node.wanted_outage();
    node.desired.outage = cause.map(|cause| Outage { cause, is_drained });
}

/// Ends the drain. Someone else's cordon stays.
fn uncordon(node: &mut Node) {
    if node.desired.cordoned_by_us {
        node.is_cordoned = false;
        node.desired.cordoned_by_us = false;
    }
    node.desired.drain_since = None;
    node.desired.drain_retries = 0;
}

fn lock_scale_down(node: &mut Node) {
    let lock = match node.desired.scale_down_lock {
        Some(lock) => lock,
        None if node.scale_down_disabled => ScaleDownLock::Theirs,
        None => ScaleDownLock::Ours,
    };
    node.desired.scale_down_lock = Some(lock);
    if lock == ScaleDownLock::Ours {
        node.scale_down_disabled = true;
    }
}

fn unlock_scale_down(node: &mut Node) {
    if node.desired.scale_down_lock == Some(ScaleDownLock::Ours) {
        node.scale_down_disabled = false;
    }
    node.desired.scale_down_lock = None;
}
