//! The steps that the controller takes on a node, and the one that a node needs next.
//!
//! Nothing here takes a node out of service that was in it, unless the node holds a slot already.
//! Slots are given in `admit`.

use jiff::Timestamp;

use super::fleet::{Member, Membership, PoolTarget, Settings};
use super::node::{DRAIN, Node, Phase, Request, ScaleDownLock};
use super::verdict::RolloutPhase;

/// In the order of urgency.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    /// Tell it to run the pool's target.
    Order,
    Cordon,
    ConfirmDrain,
    Uncordon,
    /// Undo all that we did to a node that has finished.
    Release,
    /// Take back an order that the node has not started on.
    Withdraw,
    CountDrainRetry,
    /// Tell it whether it is a canary.
    Mark,
    /// Remove a pool's marks from a node that has left it.
    Disown,
    Untaint,
    Taint,
}

#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub step: Step,
    pub before: Node,
    pub after: Node,
    /// The pool whose budget it spends, if the node was not out before.
    pub(super) spends: Option<String>,
}

/// `goal` is that of the node's one pool; `has_left` says that the pool which gave its order no longer matches it.
pub(super) fn needed(
    member: &Member,
    goal: Option<&PoolTarget>,
    has_left: bool,
    settings: &Settings,
    is_alone: bool,
) -> Option<Step> {
    let Member {
        node, place, drain, ..
    } = member;
    let is_contested = matches!(place, Membership::Contested(_));
    let target = goal
        .filter(|goal| !goal.is_paused)
        .and_then(|goal| goal.target.as_deref());
    let is_behind = node.is_behind(target) && !node.is_paused && !node.is_held();
    let has_marks =
        node.orders.cordoned || node.orders.hold.is_some() || node.orders.drain_since.is_some();

    if node.open_request() == Some(Request::Uncordon) {
        return Some(Step::Uncordon);
    }
    if node.has_finished() && has_marks {
        return Some(Step::Release);
    }
    if node.is_paused && node.has_order() && node.agent.phase != Phase::Working {
        return Some(Step::Withdraw);
    }
    let (pace, pools_target) = goal.map_or((RolloutPhase::Open, None), |goal| {
        (goal.pace, goal.target.as_deref())
    });
    let has_not_begun = node.agent.phase != Phase::Working
        || node.open_request() == Some(Request::Drain)
        || node.agent.awaits_reboot;
    let is_on_its_way =
        node.has_order() && pools_target.is_some_and(|it| node.has_reached(it) && !node.runs(it));
    // Also the node that has failed, which has gone back by itself and can serve again.
    if pace == RolloutPhase::Halted && is_on_its_way && has_not_begun {
        return Some(Step::Withdraw);
    }
    if node.must_not_reboot() && node.has_order() && has_not_begun {
        return Some(Step::Withdraw);
    }
    // A newer target overtakes an older one, and so a node that failed gets the corrected config.
    if is_behind && node.holds_slot() && pace == RolloutPhase::Open {
        return Some(Step::Order);
    }
    let is_too_early =
        goal.is_some_and(|goal| goal.closed_until.is_some()) && node.awaits_its_drain();
    let may_drain = !is_contested && !is_too_early && !node.must_not_reboot();
    if node.open_request() == Some(Request::Drain) && !node.asks_unbidden() && may_drain {
        return match drain {
            // A lone node's pods have nowhere to go, and the controller is one of them.
            _ if is_alone => Some(Step::ConfirmDrain),
            None => Some(Step::Cordon),
            Some(drain) if drain.progress.is_done => Some(Step::ConfirmDrain),
            Some(drain)
                if settings.counts_drain_retries && drain.retries() > node.orders.drain_retries =>
            {
                Some(Step::CountDrainRetry)
            }
            Some(_) => None,
        };
    }
    if was_uncordoned_too_soon(node) && !is_alone && !is_contested {
        return Some(Step::Cordon);
    }
    if has_left && node.has_finished() {
        return Some(Step::Disown);
    }
    if node.orders.is_canary
        != (pace != RolloutPhase::Open && pools_target.is_some_and(|it| node.runs(it)))
    {
        return Some(Step::Mark);
    }
    let is_frozen = goal.is_some_and(|goal| goal.is_paused);
    match (
        node.is_tainted,
        is_behind && node.agent.phase != Phase::Silent && pace != RolloutPhase::Halted,
    ) {
        (true, false) if !is_frozen => Some(Step::Untaint),
        (false, true) => Some(Step::Taint),
        _ => None,
    }
}

/// The agent believes that the node is drained, and pods may be landing on it.
fn was_uncordoned_too_soon(node: &Node) -> bool {
    let is_for_this_order = node.has_order()
        && node
            .agent
            .request
            .as_deref()
            .and_then(|text| text.strip_prefix(DRAIN))
            == node.heading();
    // After a failure, an operator who uncordons the node wants it back in service.
    let is_under_way =
        node.agent.phase != Phase::Failed && (node.orders.cordoned || is_for_this_order);
    node.request() == Some(Request::Drain)
        && node.open_request().is_none()
        && !node.is_cordoned
        && is_under_way
}

impl Step {
    /// `goal` is the node's pool, by its name.
    pub(super) fn on(
        self,
        member: &Member,
        goal: Option<(&str, &PoolTarget)>,
        now: Timestamp,
    ) -> Change {
        let mut node = member.node.clone();
        let target = goal.and_then(|(_, goal)| Some(node.wanted(goal.target.as_deref()?)));
        match self {
            Self::Order => {
                node.orders.desired = target;
                node.orders.pool = goal.map(|(pool, _)| pool.to_owned());
                node.orders.since = Some(now);
                node.orders.unanswered = None;
                node.is_tainted = false;
                hold(&mut node);
            }
            Self::Cordon => {
                node.orders.cordoned |= !node.is_cordoned;
                node.is_cordoned = true;
                node.orders
                    .answer
                    .take_if(|answer| Some(&*answer) == node.agent.request.as_ref());
                node.orders.drain_since.get_or_insert(now);
                hold(&mut node);
            }
            Self::ConfirmDrain => {
                node.orders.answer = node.agent.request.clone();
                node.orders.since = Some(now);
                node.orders.drain_since = None;
                node.orders.drain_retries = 0;
            }
            Self::Uncordon => {
                node.orders.answer = node.agent.request.clone();
                uncordon(&mut node);
            }
            Self::Release => {
                uncordon(&mut node);
                node.is_guarded &= node.orders.hold.take() != Some(ScaleDownLock::WithGuard);
            }
            Self::Withdraw => {
                node.orders.desired = node.agent.current.clone();
                node.orders.unanswered = target.filter(|_| node.agent.phase == Phase::Silent);
            }
            Self::CountDrainRetry => {
                node.orders.drain_retries = member.drain.as_ref().map_or(0, |drain| drain.retries())
            }
            Self::Mark => node.orders.is_canary ^= true,
            Self::Disown => {
                (node.orders.pool, node.orders.desired, node.orders.since) = (None, None, None)
            }
            Self::Untaint => node.is_tainted = false,
            Self::Taint => node.is_tainted = true,
        }
        Change {
            step: self,
            before: member.node.clone(),
            after: node,
            spends: None,
        }
    }
}

fn hold(node: &mut Node) {
    node.orders.hold.get_or_insert(if node.is_guarded {
        ScaleDownLock::Bare
    } else {
        ScaleDownLock::WithGuard
    });
    node.is_guarded |= node.orders.hold == Some(ScaleDownLock::WithGuard);
}

fn uncordon(node: &mut Node) {
    node.is_cordoned &= !std::mem::take(&mut node.orders.cordoned);
    node.orders.drain_since = None;
    node.orders.drain_retries = 0;
}
