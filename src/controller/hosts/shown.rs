//! Decides what a Host's status shows of its machine, and whether its node is drained as requested.

use std::borrow::Cow;

use jiff::Timestamp;

use crate::api::EventKind;
use crate::api::pilotlight::stored::ShownStatus;
use crate::lifecycle::progress::HostState;
use crate::lifecycle::stage::{HostFacts, HostStage};
use crate::rollout::{Fleet, OutageCause};

pub(super) fn decide(
    facts: &HostFacts<'_>,
    fleet: &Fleet,
    now: Timestamp,
) -> (HostStage, ShownStatus) {
    let name = facts.host.name();
    let drained_for = drained_for(name, facts.state, fleet);
    let mut state = Cow::Borrowed(facts.state);
    if state.drained_for != drained_for {
        state.to_mut().drained_for = drained_for;
    }
    let facts = HostFacts {
        state: &state,
        ..*facts
    };
    let mut report = facts.stage(now);
    if state.outage.is_some()
        && !state.is_drained()
        && let Some(wait) = fleet.describe_outage_progress(name, now)
    {
        report.detail = Some(wait);
    }
    let versions = facts.versions();
    // The controller does not know when a machine has contacted a server.
    let is_known = report.stage != HostStage::Unseen;
    let status = ShownStatus {
        stage: is_known.then(|| report.stage.to_string()),
        message: report.detail,
        os: versions.os,
        kubelet: versions.kubelet,
        drained_for: state.drained_for,
    };
    (report.stage, status)
}

/// Returns the `since` of the Host's outage, if its machine may go down for that.
fn drained_for(name: &str, state: &HostState, fleet: &Fleet) -> Option<Timestamp> {
    let request = state.outage?;
    let Some(node) = fleet.node(name) else {
        return Some(request.since);
    };
    // A write that is in flight may be the one that ends an earlier outage with the same cause.
    let is_settled = state.is_drained() || !fleet.has_pending_write(name);
    let is_drained = node.is_drained_for(&OutageCause::Host(request.cause));
    (is_drained && is_settled).then_some(request.since)
}

/// Returns the event for a Host that has reached a stage, unless its Node's events tell of that.
pub(super) fn event(stage: HostStage, status: &ShownStatus) -> Option<(EventKind, String)> {
    let kind = match stage {
        _ if stage.needs_attention() => EventKind::HostNeedsAttention,
        HostStage::Ready | HostStage::Joined | HostStage::Unseen | HostStage::Broken => {
            return None;
        }
        _ => EventKind::HostProgressed,
    };
    let message = match &status.message {
        Some(message) => format!("{stage}: {message}"),
        None => stage.to_string(),
    };
    Some((kind, message))
}
