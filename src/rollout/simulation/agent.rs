//! A simulated agent.
//!
//! A revision whose name ends in `1`, `3` or `d` needs a drain. One that ends in `bad` fails.

use super::World;
use crate::rollout::{Node, Phase};

impl World {
    /// Takes one step of the agent's side of the protocol.
    pub(super) fn run_agent(&mut self, mut node: Node) {
        if self.without_agent.contains(&node.name) || self.run_outage(node.clone()) {
            return;
        }
        let Some(revision) = node.target_revision().map(str::to_owned) else {
            return;
        };
        let before = node.agent.clone();
        if node.agent.phase == Phase::Working {
            continue_update(&mut node, revision);
        } else {
            start_update_if_needed(&mut node, &revision);
        }
        if node.agent.phase != Phase::Failed {
            node.agent.failed_revision = None;
        }
        if node.agent != before {
            self.store(node);
        }
    }
}

fn continue_update(node: &mut Node, revision: String) {
    let awaits_controller = node.agent.request != node.desired.last_applied_request;
    if awaits_controller {
        return;
    }
    let drain = Some(format!("drain-{revision}"));
    let uncordon = Some(format!("uncordon-{revision}"));
    let needs_drain = node.has_pending_update() && revision.ends_with(['1', '3', 'd']);
    if node.agent.request == uncordon {
        node.agent.phase = Phase::Done;
        node.agent.current = Some(revision);
    } else if needs_drain && node.agent.request != drain {
        node.agent.request = drain;
    } else if revision.ends_with("bad") {
        node.agent.phase = Phase::Failed;
        node.agent.failed_revision = Some(revision);
    } else {
        node.agent.request = uncordon;
    }
}

fn start_update_if_needed(node: &mut Node, revision: &str) {
    let has_failed = node.agent.phase == Phase::Failed;
    if has_failed && node.agent.failed_revision.as_deref() == Some(revision) {
        return;
    }
    let requested_uncordon = node.agent.request == Some(format!("uncordon-{revision}"));
    if has_failed && !node.has_pending_update() && requested_uncordon {
        node.agent.phase = Phase::Done;
    } else if !node.is_paused && (node.has_pending_update() || has_failed) {
        node.agent.phase = Phase::Working;
    }
}
