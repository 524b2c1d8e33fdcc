//! What the agent does next, from its Node and the machine's own records.

use std::time::Instant;

use crate::agent::os::FORCE_FILE;
use crate::agent::state::Failed;
use crate::agent::update::retry::Backoff;
use crate::agent::update::updater::{LocalStatus, PendingReboot};
use crate::api::{AgentState, Report};
use crate::rollout::{DRAIN, Node, Phase, UNCORDON};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Move {
    Say(Report),
    Update(String),
    Reboot(PendingReboot),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Drain {
    NotAsked,
    Asked,
    Done,
    /// Answered with no cordon: the cluster's only node, or one that someone has just uncordoned.
    DoneWithoutCordon,
}

/// The revision to be on. An order counts until the Node shows that it was carried out.
pub(super) fn goal<'a>(node: &'a Node, standing: &'a LocalStatus) -> Option<&'a str> {
    let is_under_way =
        matches!(node.agent.phase, Phase::Working | Phase::Failed) && !standing.is_at_first_boot;
    let is_open = |desired: &&str| {
        // The Node may show a revision as done whose reboot came later, and failed.
        let is_rolled_back = standing
            .rejected
            .as_ref()
            .is_some_and(|failed| failed.name == *desired);
        is_under_way || is_rolled_back || node.agent.current.as_deref() != Some(desired)
    };
    node.orders
        .desired
        .as_deref()
        .filter(is_open)
        .or(current(node, standing))
}

/// The revision to report. One that was reported with its reboot pending stays so for as long as it is on the disk.
fn current<'a>(node: &'a Node, standing: &'a LocalStatus) -> Option<&'a str> {
    match &node.agent.current {
        Some(reported) if standing.uncommitted.contains(reported) => Some(reported),
        _ => standing.current.as_deref(),
    }
}

pub(super) fn was_drained(node: &Node) -> bool {
    node.agent
        .request
        .as_deref()
        .is_some_and(|request| request.starts_with(DRAIN))
}

/// The report of a node that has written a revision, and goes on serving until someone asks for its reboot.
pub(super) fn reboot_pending(node: &Node, standing: &LocalStatus, revision: &str) -> Report {
    let standing = LocalStatus {
        current: Some(revision.to_owned()),
        uncommitted: Vec::new(),
        ..standing.clone()
    };
    Report {
        awaits_reboot: true,
        ..at_rest(node, &standing, revision)
    }
}

fn at_rest(node: &Node, standing: &LocalStatus, goal: &str) -> Report {
    let (stance, reason) = match &standing.drift {
        Some(drift) => (AgentState::Degraded, drift.clone()),
        None => (
            if standing.current.is_some() {
                AgentState::Done
            } else {
                AgentState::Idle
            },
            String::new(),
        ),
    };
    let request = was_drained(node).then(|| format!("{UNCORDON}{goal}"));
    Report {
        stance,
        reason,
        request,
        ..base(node, standing)
    }
}

pub(super) fn next(
    node: &Node,
    standing: &LocalStatus,
    trouble: Option<&Backoff>,
    now: Instant,
) -> Move {
    let awaits_reboot = node.agent.awaits_reboot && !standing.uncommitted.is_empty();
    let report = |stance, reason: &str| Report {
        stance,
        reason: reason.to_owned(),
        awaits_reboot,
        ..base(node, standing)
    };
    let goal = goal(node, standing);
    if let Some(trouble) =
        trouble.filter(|trouble| Some(trouble.goal.as_str()) == goal && now < trouble.retry_at)
    {
        return Move::Say(report(
            if trouble.is_refusal {
                AgentState::Unreconcilable
            } else {
                AgentState::Degraded
            },
            &trouble.reason,
        ));
    }
    let Some(goal) = goal else {
        return Move::Say(report(
            if node.agent.current.is_some() {
                AgentState::Done
            } else {
                AgentState::Idle
            },
            "",
        ));
    };
    let is_there = standing.current.as_deref() == Some(goal)
        && !standing.is_at_first_boot
        && !standing.is_forced;
    match (&standing.pending, &standing.rejected) {
        (Some(pending), _)
            if pending.is_returning || pending.name == goal && !standing.is_forced =>
        {
            Move::Reboot(pending.clone())
        }
        (_, Some(failed)) if failed.name == goal && !standing.is_forced => {
            let reason = match failed.tried_by.is_some() && standing.is_guarded {
                true => format!("{}; the update has been undone", failed.reason),
                false => format!(
                    "{goal}: {}; it was undone, and waits for another config or for {FORCE_FILE}",
                    failed.reason
                ),
            };
            // It is as it was, and can serve while it waits.
            let request = (failed.tried_by.is_some() && was_drained(node))
                .then(|| format!("{UNCORDON}{goal}"));
            Move::Say(Report {
                request,
                ..report(AgentState::Degraded, &reason)
            })
        }
        (None, _) if is_there || node.is_paused && node.agent.phase != Phase::Working => {
            Move::Say(at_rest(node, standing, goal))
        }
        _ => Move::Update(goal.to_owned()),
    }
}

/// What every report says.
pub(super) fn base(node: &Node, standing: &LocalStatus) -> Report {
    let current = current(node, standing).map(str::to_owned);
    let is_unordered = goal(node, standing) == current.as_deref() && node.orders.desired != current;
    let is_blamed = |it: &&Failed| {
        it.tried_by.is_some() && it.doubt.is_none() && Some(&*it.name) == goal(node, standing)
    };
    let failed = standing
        .rejected
        .as_ref()
        .filter(is_blamed)
        .map(|failed| failed.name.clone());
    let is_announcement = is_unordered && node.agent.current != current;
    Report {
        is_announcement,
        current,
        failed,
        owed: standing.owed.clone(),
        ..Report::default()
    }
}

pub(super) fn drain(node: &Node, request: &str) -> Drain {
    match (
        node.agent.request.as_deref() == Some(request),
        node.orders.answer.as_deref() == Some(request),
    ) {
        (false, _) => Drain::NotAsked,
        (true, true) if node.is_cordoned => Drain::Done,
        // The controller's own cordon has been lifted, and it will drain again.
        (true, true) if !node.orders.cordoned => Drain::DoneWithoutCordon,
        (true, _) => Drain::Asked,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(current: &str, desired: &str, phase: Phase) -> Node {
        let mut node = Node::default();
        let name = |name: &str| Some(name.to_owned()).filter(|name| !name.is_empty());
        node.agent.current = name(current);
        node.orders.desired = name(desired);
        node.agent.phase = phase;
        node
    }

    fn on(current: &str) -> LocalStatus {
        LocalStatus {
            current: Some(current.to_owned()),
            ..LocalStatus::default()
        }
    }

    fn said(node: &Node, standing: &LocalStatus) -> Report {
        match next(node, standing, None, Instant::now()) {
            Move::Say(report) => report,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_machine_that_was_provisioned_anew_announces_its_config_and_does_not_follow_its_old_node() {
        let report = said(&node("a", "a", Phase::Done), &on("b"));
        assert_eq!(
            (
                report.stance,
                report.current.as_deref(),
                report.is_announcement
            ),
            (AgentState::Done, Some("b"), true)
        );
        assert!(!said(&node("a", "b", Phase::Working), &on("b")).is_announcement);
    }

    #[test]
    fn an_order_that_is_withdrawn_during_the_reboot_is_undone() {
        let update = Move::Update("a".to_owned());
        assert_eq!(
            next(
                &node("a", "a", Phase::Working),
                &on("b"),
                None,
                Instant::now()
            ),
            update
        );
        let waiting = LocalStatus {
            pending: Some(PendingReboot {
                name: "b".to_owned(),
                ..PendingReboot::default()
            }),
            ..on("a")
        };
        assert_eq!(
            next(
                &node("a", "a", Phase::Working),
                &waiting,
                None,
                Instant::now()
            ),
            update
        );
    }

    #[test]
    fn what_failed_after_a_reboot_waits_for_another_target_or_the_force_file() {
        let failed = LocalStatus {
            rejected: Some(Failed {
                name: "b".to_owned(),
                ..Failed::default()
            }),
            ..on("a")
        };
        assert_eq!(
            said(&node("a", "b", Phase::Working), &failed).stance,
            AgentState::Degraded
        );
        assert_eq!(
            said(&node("a", "a", Phase::Failed), &failed).stance,
            AgentState::Done
        );
        assert_eq!(
            next(
                &node("a", "c", Phase::Failed),
                &failed,
                None,
                Instant::now()
            ),
            Move::Update("c".to_owned())
        );
        let forced = LocalStatus {
            is_forced: true,
            ..failed
        };
        assert_eq!(
            next(
                &node("a", "b", Phase::Failed),
                &forced,
                None,
                Instant::now()
            ),
            Move::Update("b".to_owned())
        );
    }

    #[test]
    fn a_revision_whose_reboot_is_pending_stays_the_goal_until_it_has_booted_or_failed() {
        let pending = PendingReboot {
            name: "b".to_owned(),
            ..PendingReboot::default()
        };
        let written = LocalStatus {
            pending: Some(pending.clone()),
            uncommitted: vec!["b".to_owned()],
            ..on("a")
        };
        let report = reboot_pending(&node("a", "b", Phase::Working), &written, "b");
        assert_eq!(
            (report.stance, report.current.as_deref()),
            (AgentState::Done, Some("b"))
        );
        assert_eq!(
            (report.awaits_reboot, report.is_announcement),
            (true, false)
        );
        let mut drained = node("a", "b", Phase::Working);
        drained.agent.request = Some("drain-b".to_owned());
        assert_eq!(
            reboot_pending(&drained, &written, "b").request.as_deref(),
            Some("uncordon-b")
        );
        for desired in ["b", ""] {
            let next = next(
                &node("b", desired, Phase::Done),
                &written,
                None,
                Instant::now(),
            );
            assert_eq!(next, Move::Reboot(pending.clone()));
        }

        let failed = LocalStatus {
            rejected: Some(Failed {
                name: "b".to_owned(),
                ..Failed::default()
            }),
            ..on("a")
        };
        let report = said(&node("b", "b", Phase::Done), &failed);
        assert_eq!(
            (report.stance, report.current.as_deref()),
            (AgentState::Degraded, Some("a"))
        );
        assert!(!report.is_announcement);
    }

    #[test]
    fn a_drain_counts_only_while_its_cordon_holds() {
        let mut node = node("a", "b", Phase::Working);
        assert_eq!(drain(&node, "drain-b"), Drain::NotAsked);
        node.agent.request = Some("drain-b".to_owned());
        assert_eq!(drain(&node, "drain-b"), Drain::Asked);
        node.orders.answer = node.agent.request.clone();
        node.orders.cordoned = true;
        node.is_cordoned = true;
        assert_eq!(drain(&node, "drain-b"), Drain::Done);
        node.is_cordoned = false;
        assert_eq!(drain(&node, "drain-b"), Drain::Asked);
    }
}
